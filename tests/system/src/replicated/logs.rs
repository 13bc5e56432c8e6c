//! What the replicas of a partition hold.

use kafka_protocol::ResponseError::{NotLeaderOrFollower, OffsetOutOfRange};
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};

use super::unawares::replace_unawares;
use super::*;
use crate::{MIB, concurrently};

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn every_replica_has_the_same_segments_byte_for_byte() {
    let cluster = three_combined_nodes();
    let topic = cluster.topic_on(&ALL, &[("segment.bytes", &MIB.to_string())]);
    let mut client = cluster[1].client();
    let producer = client.producer();
    let codecs = [Codec::None, Codec::Gzip, Codec::RawSnappy, Codec::Lz4, Codec::Zstd];
    for (sequence, codec) in (0..).zip(codecs) {
        client.append(&topic, 0, &Batch::of_noise(MIB / 3).compressed(codec));
        client.append(&topic, 0, &Batch::of(["small"]).sent_by(producer, sequence));
    }

    // With no wait: all of it has been acknowledged by all.
    let [leader, followers @ ..] = ALL.map(|id| cluster[id].segments(&topic.name, 0).unwrap());
    assert_eq!(leader.len(), 3);
    assert!(followers.iter().all(|follower| *follower == leader));
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn a_follower_that_was_down_copies_what_concurrent_writers_wrote() {
    let mut cluster = three_combined_nodes();
    let topic = cluster.topic_on(&ALL, &[("segment.bytes", &MIB.to_string())]);
    write(&cluster[1], &topic, "first");
    cluster[3].kill();
    let leader = &cluster[1];
    concurrently(4, |writer| {
        let (mut client, batch) = (leader.client(), Batch::of_noise(50_000 + writer));
        (0..20).for_each(|_| _ = client.append(&topic, 0, &batch));
    });

    cluster[3].start();
    cluster.wait_for(&topic, 1, &ALL);
    assert_logs_converge(&cluster, &topic, &ALL);
    assert_eq!(cluster[1].client().end_offset(&topic, 0), 81);
}

/// Broker 1 takes records that nobody copies, and fails. Its successor fills their offsets anew.
#[track_caller]
fn assert_tail_is_cut(fail: fn(&mut Broker), recover: fn(&mut Broker)) {
    let mut cluster = three_brokers();
    let topic = cluster.topic_on(&ALL, &[]);
    write(&cluster[1], &topic, "shared");
    cluster[3].stop();
    cluster[2].stop();
    write_to_leader_only(&cluster[1], &topic, "lost 1");
    write_to_leader_only(&cluster[1], &topic, "lost 2");
    fail(&mut cluster[1]);

    cluster[2].start();
    cluster[3].start();
    cluster.wait_for(&topic, 2, &[2, 3]);
    // More than the tail, so that only the epochs show where the logs part.
    let values = ["shared", "kept 1", "kept 2", "kept 3"];
    values[1..].iter().for_each(|value| _ = write(&cluster[2], &topic, value));

    recover(&mut cluster[1]);
    cluster.wait_for(&topic, 2, &ALL);
    assert_logs_converge(&cluster, &topic, &ALL);
    cluster.client().elect(Election::Preferred, &topic, 0).unwrap();
    assert_serves(&cluster[1], &topic, &values);
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn a_killed_leader_comes_back_and_cuts_its_unreplicated_tail() {
    assert_tail_is_cut(Broker::kill, Broker::start);
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn a_frozen_leader_wakes_up_and_cuts_its_unreplicated_tail() {
    assert_tail_is_cut(Broker::freeze, Broker::thaw);
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn a_replaced_leader_that_does_not_know_it_makes_no_consumer_reset_its_position() {
    let mut cluster = three_brokers();
    let topic = cluster.topic_on(&ALL, &[]);
    write(&cluster[1], &topic, "shared");
    let position = replace_unawares(&mut cluster, 1, |cluster| {
        cluster.wait_for(&topic, 2, &[2, 3]);
        write(&cluster[2], &topic, "unheard of") + 1
    });

    let mut client = cluster[1].client();
    assert_eq!(client.fetch_at(&topic, 0, position).err(), Some(NotLeaderOrFollower));
    let partition = OffsetForLeaderPartition::default().with_leader_epoch(1);
    let asked = OffsetForLeaderTopic::default().with_topic(text(&topic.name));
    let request = OffsetForLeaderEpochRequest::default()
        .with_topics(vec![asked.with_partitions(vec![partition])]);
    let reply = client.call(latest::<OffsetForLeaderEpochRequest>(), &request);
    assert_eq!(outcome(reply.topics[0].partitions[0].error_code), Err(NotLeaderOrFollower));

    cluster[Cluster::CONTROLLER].thaw();
    wait_until("the true leader refuses an offset that does not exist", || {
        let mut brokers = cluster.brokers_up();
        brokers
            .any(|it| it.client().fetch_at(&topic, 0, position + 1).err() == Some(OffsetOutOfRange))
    });
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn a_broker_that_was_down_learns_of_deleted_and_recreated_topics() {
    let mut cluster = three_combined_nodes();
    let [deleted, old] = [(); 2].map(|()| cluster.topic_on(&ALL, &[]));
    for topic in [&deleted, &old] {
        write(&cluster[1], topic, "old");
    }
    cluster[3].kill();
    cluster.wait_for(&old, 1, &[1, 2]);
    for topic in [&deleted, &old] {
        cluster.client().delete(topic);
    }
    cluster.client().purge(&deleted).unwrap();
    wait_until("both know", || cluster[2].client().partitions(&old.name).is_err());
    // The same name, epoch and offset, so that only the topic id tells the two logs apart.
    let new = cluster.create_on(&old.name, &[3, 1, 2], &[]);
    write(&cluster[1], &new, "new");

    cluster[3].start();
    cluster.wait_for(&new, 1, &ALL);
    assert_logs_converge(&cluster, &new, &ALL);
    cluster.client().elect(Election::Preferred, &new, 0).unwrap();
    assert_serves(&cluster[3], &new, &["new"]);
    for broker in cluster.brokers_up() {
        wait_until("the deleted topic is gone", || {
            [&deleted.name, &deleted.alias()]
                .iter()
                .all(|name| !broker.partition_dir(name, 0).exists())
        });
    }
}
