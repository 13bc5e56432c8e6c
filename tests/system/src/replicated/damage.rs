//! Damaged segments and failed directories, when other brokers have a good copy.

use kafka_protocol::ResponseError::KafkaStorageError;

use super::*;
use crate::klamm_only::damage::*;
use crate::upkeep::directories::{break_directory, repair_directory};
use crate::upkeep::settles_at;

/// All the bytes of partition 0, unless the broker is just changing its files.
fn log_of(broker: &Broker, topic: &Topic) -> Option<Vec<u8>> {
    broker.segments(&topic.name, 0).ok().map(|segments| segments.concat())
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn a_damaged_replica_gives_up_leading_copies_the_log_again_and_rejoins() {
    let cluster = started(Cluster::separate(3, 1), &[CONSTANT_SCRUB]);
    // A follower, and then the leader.
    for (damaged, leader) in [(3, 1), (1, 2)] {
        let topic = &cluster.topic_on(&ALL, &[ROLLED_BY_THE_MINUTE]);
        write_three_segments(&mut cluster[1].client(), topic);
        let good = log_of(&cluster[2], topic).unwrap();

        let segment = damage_victim(&cluster[damaged], topic);
        assert_reports_victim(&cluster[damaged], &segment);
        wait_until("the copy is good again", || {
            log_of(&cluster[damaged], topic).as_ref() == Some(&good)
        });
        cluster.wait_for(topic, leader, &ALL);
        assert_eq!(write(&cluster[leader], topic, "after"), RECORDS);
        assert_eq!(cluster[leader].client().records(topic, 0).len() as i64, RECORDS + 1);
        assert_logs_converge(&cluster, topic, &ALL);
    }
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn a_damaged_leader_keeps_its_log_while_the_good_copy_is_down() {
    let mut cluster = started(Cluster::separate(2, 1), &[CONSTANT_SCRUB]);
    let topic = &cluster.topic_on(&[1, 2], &[ROLLED_BY_THE_MINUTE]);
    write_three_segments(&mut cluster[1].client(), topic);
    cluster[2].stop();
    let segment = damage_victim(&cluster[1], topic);
    assert_reports_victim(&cluster[1], &segment);
    assert_eq!(write(&cluster[1], topic, "only here"), RECORDS);

    cluster[2].start();
    cluster.wait_for(topic, 2, &[1, 2]);
    assert_logs_converge(&cluster, topic, &[1, 2]);
    assert_eq!(cluster[2].client().values(topic, 0)[RECORDS as usize], "only here");
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn a_follower_never_copies_damage_and_has_its_leader_find_it() {
    let mut cluster = started(Cluster::separate(3, 1), &[NO_SCRUB]);
    let topic = &cluster.topic_on(&ALL, &[ROLLED_BY_THE_MINUTE]);
    cluster[3].stop();
    write_three_segments(&mut cluster[1].client(), topic);
    let good = log_of(&cluster[2], topic).unwrap();
    let segment = damage_victim(&cluster[1], topic);

    cluster[3].start();
    wait_until("the follower has it all", || {
        let copied = log_of(&cluster[3], topic).unwrap_or_default();
        assert!(good.starts_with(&copied), "it has copied the damage");
        copied == good
    });
    assert_reports_victim(&cluster[1], &segment);
    cluster.wait_for(topic, 2, &ALL);
    assert_logs_converge(&cluster, topic, &ALL);
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn the_replicas_in_a_failed_directory_fail_over_and_return_once_it_is_repaired() {
    let mut cluster = Cluster::separate(3, 1);
    let [sound, failing] = cluster[1].with_two_directories();
    let mut cluster = started(cluster, &[]);
    let [led, followed, spared] =
        &[(ALL, &failing), ([2, 1, 3], &failing), (ALL, &sound)].map(|(replicas, directory)| {
            let topic = cluster.topic_on(&replicas, &[]);
            write(&cluster[replicas[0]], &topic, "before");
            cluster[1].client().move_replica(&topic, 0, directory);
            topic
        });
    let offline_replicas = |cluster: &Cluster, topic: &Topic| {
        let described = cluster[3].client().describe(&topic.name).unwrap();
        described.partitions[0].offline_replicas.iter().map(|id| id.0).collect::<Vec<_>>()
    };
    let offline_directories = |broker: &Broker| {
        broker.metrics().sum("kafka_log_logmanager_offlinelogdirectorycount", &[])
    };
    assert_eq!(offline_directories(&cluster[1]), Some(0.0));

    let away = break_directory(&failing);
    for topic in [led, followed] {
        cluster.wait_for(topic, 2, &[2, 3]);
        settles_at(vec![1], || offline_replicas(&cluster, topic));
        write(&cluster[2], topic, "during");
    }
    assert_eq!(cluster[1].client().directory_health(&failing), Err(KafkaStorageError));
    settles_at(Some(1.0), || offline_directories(&cluster[1]));
    cluster.wait_for(spared, 1, &ALL);
    assert_eq!(write(&cluster[1], spared, "during"), 1);
    assert!(offline_replicas(&cluster, spared).is_empty());

    cluster[1].stop();
    cluster[1].start();
    cluster.wait_for(spared, 2, &ALL);
    settles_at(Some(1.0), || offline_directories(&cluster[1]));
    assert_eq!(offline_replicas(&cluster, led), [1]);

    cluster[1].stop();
    repair_directory(&failing, &away);
    cluster[1].start();
    for topic in [led, followed] {
        cluster.wait_for(topic, 2, &ALL);
        assert!(offline_replicas(&cluster, topic).is_empty());
        assert_serves(&cluster[1], topic, &["before", "during"]);
    }
}
