//! Groups whose coordinator fails, or can't replicate.

use kafka_protocol::ResponseError::*;

use super::*;
use crate::groups::takeover::Estate;

/// Three brokers with one partition of offsets, a topic of two partitions, and the coordinator.
fn with_one_coordinator() -> (Cluster, Topic, i32) {
    let never = NEVER_MS.to_string();
    let settings = [("offsets.topic.num.partitions", "1"), ("offsets.commit.timeout.ms", &never)];
    let cluster = started(Cluster::separate(3, 1), &settings);
    let topic = cluster.create(new_topic(&unique("topic"), 2, &[]));
    let coordinator = cluster.coordinator("any").id();
    cluster.wait_for_all(OFFSETS_TOPIC, "all are in sync", |state| state.isr == ALL);
    (cluster, topic, coordinator)
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn a_new_coordinator_takes_over_groups_of_both_protocols() {
    let (mut cluster, topic, first) = with_one_coordinator();
    let estate = Estate::build(&cluster[first], &topic);
    cluster[first].kill();
    estate.assert_inherited_by(cluster.coordinator("any"));
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn a_broker_that_cannot_coordinate_gives_the_codes_that_make_clients_retry() {
    let (mut cluster, topic, coordinator) = with_one_coordinator();
    let mut member = Consumer::alone(&cluster[coordinator], &topic);
    member.commit(&Commit::new(&topic, 0, 7)).unwrap();
    let (group, commit) = (member.group.clone(), Commit::new(&topic, 0, 8));

    let bystander = &cluster[others(coordinator)[0]];
    let mut client = bystander.client();
    assert_eq!(Consumer::new(bystander, &group, &[&topic]).heartbeat(), Err(NotCoordinator));
    assert_eq!(client.consumer_group(&group), Err(NotCoordinator));
    assert_eq!(client.commit(&group, &commit), Err(NotCoordinator));
    assert_eq!(client.delete_offset(&group, &topic, 0), Err(NotCoordinator));
    assert_eq!(client.delete_group(&group), Err(NotCoordinator));

    for follower in others(coordinator) {
        cluster[follower].kill();
    }
    cluster.wait_for_all(OFFSETS_TOPIC, "too few are in sync", |state| state.isr == [coordinator]);
    assert_eq!(member.commit(&commit), Err(CoordinatorNotAvailable));
    let mut newcomer = Consumer::new(&cluster[coordinator], &group, &[&topic]);
    assert_eq!(newcomer.heartbeat(), Err(CoordinatorNotAvailable));

    // What was refused has left no trace, in the log or in memory.
    cluster.start();
    cluster.wait_for_all(OFFSETS_TOPIC, "all are in sync", |state| state.isr == ALL);
    assert_eq!(member.client.committed(&group, &topic, 0), 7);
    assert_eq!(member.describe().members.len(), 1);
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn a_deposed_coordinator_acknowledges_no_commit_that_its_successor_lacks() {
    let (mut cluster, topic, first) = with_one_coordinator();
    let group = cluster[first].client().group();
    for follower in others(first) {
        cluster[follower].freeze();
    }
    // The first commit answers the fetches that the followers have left, so none gets the second.
    let in_doubt = [0, 1].map(|partition| {
        let mut client = cluster[first].client();
        let request = Commit::new(&topic, partition, 7).request(&group);
        let sent = client.send(latest::<OffsetCommitRequest>(), &request);
        client.assert_silent();
        (partition, client, sent)
    });
    cluster[first].freeze();
    for follower in others(first) {
        cluster[follower].thaw();
    }

    // These take the high watermark past the place that the commits had in the first log.
    let mut successor = cluster.coordinator(&group).client();
    let other_group = successor.group();
    for offset in 0..5 {
        eventually("a commit is taken", || {
            successor.commit(&other_group, &Commit::new(&topic, 0, offset))
        });
    }
    cluster[first].thaw();
    for (partition, mut client, sent) in in_doubt {
        match outcome(client.receive(sent).topics[0].partitions[0].error_code) {
            Ok(()) => assert_eq!(successor.committed(&group, &topic, partition), 7),
            Err(error) => {
                assert!(matches!(error, NotCoordinator | CoordinatorNotAvailable), "{error:?}")
            }
        }
    }
}
