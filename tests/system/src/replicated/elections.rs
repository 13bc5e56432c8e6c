//! Who leads a partition next.

use std::fs::File;

use kafka_protocol::ResponseError::*;

use super::*;

/// Waits until a partition has no leader and `holds`, and checks that it stays without one.
#[track_caller]
fn assert_offline(cluster: &Cluster, topic: &Topic, holds: impl Fn(&PartitionState) -> bool) {
    let is_offline = |state: &PartitionState| state.leader.is_none() && holds(state);
    cluster.wait_for_all(&topic.name, "the partition is offline", is_offline);
    let mut client = cluster.client();
    for_a_while(|| assert_eq!(client.state(topic).leader, None));
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn an_eligible_replica_leads_once_the_last_in_sync_one_is_killed() {
    let mut cluster = three_brokers();
    let topic = cluster.topic_on(&ALL, &[]);
    write(&cluster[1], &topic, "on three");
    cluster[2].stop();
    write(&cluster[1], &topic, "on two");
    cluster[3].stop();
    assert_eq!(cluster.wait_for(&topic, 1, &[1]).eligible, [3]);
    cluster[1].kill();

    cluster[2].start();
    assert_offline(&cluster, &topic, |state| state.eligible == [1, 3]);
    cluster[3].start();
    assert!(cluster.wait_for(&topic, 3, &[2, 3]).eligible.is_empty());
    assert_serves(&cluster[3], &topic, &["on three", "on two"]);
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn a_replica_whose_folder_vanished_after_a_clean_stop_is_not_trusted() {
    let mut cluster = three_brokers();
    let topic = cluster.topic_on(&ALL, &[]);
    write(&cluster[1], &topic, "on three");
    [3, 2, 1].into_iter().for_each(|id| cluster[id].stop());
    std::fs::remove_dir_all(cluster[1].data_dir().join(format!("{}-0", topic.name))).unwrap();

    cluster[1].start();
    assert_offline(&cluster, &topic, |state| state.last_eligible == [1]);
    cluster[2].start();
    cluster.wait_for(&topic, 2, &[1, 2]);
    assert_serves(&cluster[2], &topic, &["on three"]);
}

/// The brokers 1 and 2 acknowledge a record and are killed, and broker 1 loses it as if the power
/// had failed. They return in the given order.
#[track_caller]
fn assert_longest_log_wins(early: i32, late: i32) {
    let mut cluster = three_brokers();
    let topic = cluster.topic_on(&ALL, &[]);
    write(&cluster[1], &topic, "on three");
    let segment =
        File::options().write(true).open(&cluster[1].partition_files(&topic.name, 0, "log")[0]);
    let segment = segment.unwrap();
    let size = segment.metadata().unwrap().len();
    cluster[3].kill();
    write(&cluster[1], &topic, "on two");
    cluster[2].kill();
    cluster.wait_for(&topic, 1, &[1]);
    cluster[1].kill();
    segment.set_len(size).unwrap();

    cluster[3].start();
    cluster[early].start();
    assert_offline(&cluster, &topic, |state| state.last_eligible.contains(&early));
    cluster[late].start();
    cluster.wait_for(&topic, 2, &ALL);
    assert_serves(&cluster[2], &topic, &["on three", "on two"]);
    assert_logs_converge(&cluster, &topic, &ALL);
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn after_all_are_killed_the_last_leader_waits_for_a_longer_log() {
    assert_longest_log_wins(1, 2);
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn after_all_are_killed_the_longest_log_waits_for_the_others_and_wins() {
    assert_longest_log_wins(2, 1);
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn a_replica_that_lacks_records_leads_only_if_that_is_allowed_or_asked_for() {
    let mut cluster = three_brokers();
    let allowed = cluster.topic_on(&[1, 2], &[("unclean.leader.election.enable", "true")]);
    let careful = cluster.topic_on(&[1, 2], &[]);
    let topics = [&allowed, &careful];
    topics.iter().for_each(|topic| _ = write(&cluster[1], topic, "kept"));
    assert_eq!(cluster.client().elect(Election::Unclean, &careful, 0), Err(ElectionNotNeeded));
    cluster[2].stop();
    topics.iter().for_each(|topic| _ = write(&cluster[1], topic, "given up"));
    cluster[1].kill();
    cluster.wait_for_brokers(&[3]);
    let mut client = cluster[3].client();
    assert_eq!(client.elect(Election::Unclean, &careful, 0), Err(EligibleLeadersNotAvailable));

    cluster[2].start();
    cluster.wait_for(&allowed, 2, &[2]);
    assert_offline(&cluster, &careful, |state| state.isr.is_empty());
    assert_eq!(client.elect(Election::Preferred, &careful, 0), Err(PreferredLeaderNotAvailable));
    assert_eq!(client.elect(Election::Unclean, &careful, 0), Ok(()));
    cluster.wait_for(&careful, 2, &[2]);
    topics.iter().for_each(|topic| assert_eq!(write(&cluster[2], topic, "new"), 1));

    cluster[1].start();
    for topic in topics {
        cluster.wait_for(topic, 2, &[1, 2]);
        assert_logs_converge(&cluster, topic, &[1, 2]);
        assert_serves(&cluster[1], topic, &["kept", "new"]);
    }
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn leadership_returns_to_the_preferred_replica_by_itself() {
    let mut cluster = Cluster::combined();
    cluster.start();
    let topic = cluster.topic_on(&ALL, &[]);
    write(&cluster[1], &topic, "before");
    cluster[1].stop();
    cluster.wait_for(&topic, 2, &[2, 3]);
    write(&cluster[2], &topic, "meanwhile");

    cluster[1].start();
    cluster.wait_for(&topic, 1, &ALL);
    assert_serves(&cluster[1], &topic, &["before", "meanwhile"]);
}
