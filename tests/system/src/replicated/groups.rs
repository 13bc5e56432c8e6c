//! Groups whose coordinator fails, or can't replicate.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopics,
};

use super::unawares::{ask_the_replaced, replace_unawares};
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
fn only_a_stable_lookup_at_the_wrong_broker_is_told_to_ask_again() {
    let (cluster, topic, coordinator) = with_one_coordinator();
    let mut client = cluster[others(coordinator)[0]].client();
    let mut mentions = |require_stable| {
        let asked = OffsetFetchRequestTopics::default().with_name(text(&topic.name));
        let topics = vec![asked.with_partition_indexes(vec![0, 1])];
        let group = OffsetFetchRequestGroup::default().with_group_id(text("any"));
        let request = OffsetFetchRequest::default()
            .with_groups(vec![group.with_topics(Some(topics))])
            .with_require_stable(require_stable);
        let found = client.ask(&request).groups.remove(0);
        assert_eq!(outcome(found.error_code), Err(NotCoordinator));
        let partitions = found.topics.iter().flat_map(|topic| &topic.partitions);
        Vec::from_iter(partitions.map(|it| (it.partition_index, outcome(it.error_code))))
    };
    assert_eq!(mentions(false), []);
    assert_eq!(mentions(true), [(-1, Err(UnstableOffsetCommit))]);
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

/// The one offset that a group has.
fn stable_offset(client: &mut Client, group: &str) -> Result<i64, kafka_protocol::ResponseError> {
    let group = OffsetFetchRequestGroup::default().with_group_id(text(group)).with_topics(None);
    let request = OffsetFetchRequest::default().with_groups(vec![group]).with_require_stable(true);
    let found = client.ask(&request).groups.remove(0);
    outcome(found.error_code).map(|()| found.topics[0].partitions[0].committed_offset)
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn a_replaced_coordinator_that_does_not_know_it_gives_no_stable_offset() {
    let (mut cluster, topic, first) = with_one_coordinator();
    let group = cluster[first].client().group();
    cluster[first].client().commit(&group, &Commit::new(&topic, 0, 7)).unwrap();
    replace_unawares(&mut cluster, first, |cluster| {
        let mut successor = cluster.coordinator(&group).client();
        eventually("a commit is taken", || successor.commit(&group, &Commit::new(&topic, 0, 8)));
    });

    let mut client = cluster[first].client();
    assert_eq!(client.committed(&group, &topic, 0), 7, "it still takes itself for the coordinator");
    let ask = || stable_offset(&mut client, &group);
    assert_eq!(ask_the_replaced(&mut cluster, first, OFFSETS_TOPIC, ask), Err(NotCoordinator));
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn a_replaced_coordinator_does_not_claim_to_have_deleted_its_successors_offset() {
    let (mut cluster, topic, first) = with_one_coordinator();
    let (later, mut client) = (cluster.topic_on(&others(first), &[]), cluster[first].client());
    let group = client.group();
    client.commit(&group, &Commit::new(&topic, 0, 7)).unwrap();
    eventually("it knows the topic", || client.delete_offset(&group, &later, 0));
    replace_unawares(&mut cluster, first, |cluster| {
        let mut successor = cluster.coordinator(&group).client();
        eventually("a commit is taken", || successor.commit(&group, &Commit::new(&later, 0, 8)));
    });

    let ask = || client.delete_offset(&group, &later, 0);
    assert_eq!(ask_the_replaced(&mut cluster, first, OFFSETS_TOPIC, ask), Err(NotCoordinator));
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn stable_offsets_need_no_controller() {
    let (mut cluster, topic, first) = with_one_coordinator();
    let mut client = cluster[first].client();
    let group = client.group();
    client.commit(&group, &Commit::new(&topic, 0, 7)).unwrap();
    cluster[Cluster::CONTROLLER].kill();
    let before = cluster[first].segments(OFFSETS_TOPIC, 0).unwrap();
    assert_eq!(stable_offset(&mut client, &group), Ok(7));
    assert!(cluster[first].segments(OFFSETS_TOPIC, 0).unwrap() != before);

    // The next coordinator replays the write that stood in for the controller's word.
    cluster[first].kill();
    cluster.start();
    let mut successor = cluster.coordinator(&group).client();
    assert_eq!(eventually("it has loaded", || stable_offset(&mut successor, &group)), 7);
    let listed = successor.ask(&ListGroupsRequest::default()).groups;
    assert_eq!(Vec::from_iter(listed.iter().map(|it| it.group_id.as_str())), [group]);
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn stable_offsets_cost_no_write_when_the_controller_answers() {
    let (cluster, topic, first) = with_one_coordinator();
    let mut client = cluster[first].client();
    let group = client.group();
    client.commit(&group, &Commit::new(&topic, 0, 7)).unwrap();
    let log_bytes = || cluster[first].segments(OFFSETS_TOPIC, 0).unwrap();
    // On a busy machine the controller may be too slow for some lookups.
    wait_until("a lookup writes nothing", || {
        let before = log_bytes();
        assert_eq!(stable_offset(&mut client, &group), Ok(7));
        log_bytes() == before
    });
}
