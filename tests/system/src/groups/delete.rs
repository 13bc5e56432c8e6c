//! DeleteGroups and OffsetDelete.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::*;
use klamm_harness::*;

use super::classic_state;

#[test]
pub fn every_version_deletes_an_empty_group_with_its_offsets() {
    let mut client = shared().client();
    let topic = client.topic(1);
    for version in versions::<DeleteGroupsRequest>() {
        let (mut classic, mut consumer) =
            (Member::alone(shared()), Consumer::alone(shared(), &topic));
        classic.leave().unwrap();
        consumer.leave().unwrap();
        for group in [classic.group, consumer.group, client.group()] {
            client.commit(&group, &Commit::new(&topic, 0, 7)).unwrap();
            let reply = client.call(version, &delete_groups_request(&[&group]));
            let [result] = &reply.results[..] else { panic!("{reply:?}") };
            assert_eq!((result.group_id.as_str(), outcome(result.error_code)), (&*group, Ok(())));

            assert_eq!(client.committed(&group, &topic, 0), -1);
            assert_eq!(classic_state(&mut client, &group), "Dead");
            assert_eq!(client.consumer_group(&group), Err(GroupIdNotFound));
            assert_eq!(client.delete_group(&group), Err(GroupIdNotFound));
        }
    }
}

#[test]
fn each_group_is_deleted_or_refused_by_itself() {
    let mut client = shared().client();
    let topic = client.topic(1);
    let commit = Commit::new(&topic, 0, 7);
    let (mut classic, mut consumer) = (Member::alone(shared()), Consumer::alone(shared(), &topic));
    let (empty, unknown) = (client.group(), client.group());
    classic.commit(&commit).unwrap();
    consumer.commit(&commit).unwrap();
    let cases = [
        (&*classic.group, Err(NonEmptyGroup)),
        (&*consumer.group, Err(NonEmptyGroup)),
        (&*empty, Ok(())),
        (&*unknown, Err(GroupIdNotFound)),
        ("", Err(GroupIdNotFound)),
    ];
    for version in versions::<DeleteGroupsRequest>() {
        client.commit(&empty, &commit).unwrap();
        let results =
            client.call(version, &delete_groups_request(&cases.map(|(id, _)| id))).results;
        assert_eq!(results.len(), cases.len());
        for (id, expected) in cases {
            let found = results.iter().find(|found| found.group_id.as_str() == id);
            assert_eq!(outcome(found.expect("it has an answer").error_code), expected, "{id:?}");
        }
    }
    assert_eq!((classic.heartbeat(), consumer.heartbeat()), (Ok(()), Ok(())));
    for group in [classic.group, consumer.group] {
        assert_eq!(client.committed(&group, &topic, 0), 7);
    }
}

#[test]
fn the_id_of_a_deleted_group_starts_afresh() {
    let mut member = Member::alone(shared());
    member.leave().unwrap();
    member.client.delete_group(&member.group).unwrap();
    assert_eq!(Member::new(shared(), &member.group).join().generation_id, 1);
}

#[test]
pub fn every_version_deletes_only_the_offsets_that_it_names() {
    let mut client = shared().client();
    let (group, bystander, topic) = (client.group(), client.group(), client.topic(2));
    for version in versions::<OffsetDeleteRequest>() {
        let offsets = [(&group, 0), (&group, 1), (&bystander, 0)];
        for (group, partition) in offsets {
            client.commit(group, &Commit::new(&topic, partition, 7)).unwrap();
        }
        let reply = client.call(version, &delete_offsets_request(&group, &[(&topic, 0)]));
        assert_eq!(
            (outcome(reply.error_code), reply.topics[0].name.as_str()),
            (Ok(()), &*topic.name)
        );
        let [result] = &reply.topics[0].partitions[..] else { panic!("{reply:?}") };
        assert_eq!((result.partition_index, outcome(result.error_code)), (0, Ok(())));
        let left = offsets.map(|(group, partition)| client.committed(group, &topic, partition));
        assert_eq!(left, [-1, 7, 7]);
        assert_eq!(client.delete_offset(&group, &topic, 0), Ok(()), "it can be repeated");
    }
}

#[test]
fn a_group_of_consumers_keeps_only_the_offsets_of_topics_that_it_subscribes_to() {
    let mut client = shared().client();
    let (subscribed, other, unknown) = (client.topic(1), client.topic(1), Topic::unknown());
    let mut classic = ClassicConsumer::alone(shared(), &subscribed).member;
    let mut by_name = Consumer::alone(shared(), &subscribed);
    let mut by_regex =
        Consumer { regex: Some(subscribed.name.clone()), ..Consumer::of_new_group(shared(), &[]) };
    settle(&mut [&mut by_regex], &[&subscribed]);
    for commit in [&subscribed, &other].map(|topic| Commit::new(topic, 0, 7)) {
        classic.commit(&commit).unwrap();
        by_name.commit(&commit).unwrap();
        by_regex.commit(&commit).unwrap();
    }

    let cases = [
        (&subscribed, Err(GroupSubscribedToTopic), 7),
        (&other, Ok(()), -1),
        (&unknown, Err(UnknownTopicOrPartition), -1),
    ];
    for group in [classic.group, by_name.group, by_regex.group] {
        let reply =
            client.ask(&delete_offsets_request(&group, &cases.map(|(topic, ..)| (topic, 0))));
        assert_eq!(outcome(reply.error_code), Ok(()));
        for (topic, expected, left) in cases {
            let found = reply.topics.iter().find(|found| found.name.as_str() == topic.name);
            assert_eq!(
                outcome(found.expect("it has an answer").partitions[0].error_code),
                expected
            );
            assert_eq!(client.committed(&group, topic, 0), left);
        }
    }
}

#[test]
fn a_group_of_another_protocol_type_keeps_all_offsets_while_it_has_members() {
    let mut client = shared().client();
    let (topic, mut member) = (client.topic(1), Member::alone(shared()));
    member.commit(&Commit::new(&topic, 0, 7)).unwrap();
    assert_eq!(client.delete_offset(&member.group, &topic, 0), Err(NonEmptyGroup));
    assert_eq!(client.committed(&member.group, &topic, 0), 7);
    member.leave().unwrap();
    assert_eq!(client.delete_offset(&member.group, &topic, 0), Ok(()));
    assert_eq!(client.committed(&member.group, &topic, 0), -1);
}

#[test]
fn deleting_an_offset_of_an_unknown_group_or_partition_is_refused() {
    let mut client = shared().client();
    let (group, topic) = (client.group(), client.topic(1));
    assert_eq!(client.delete_offset("", &topic, 0), Err(InvalidGroupId));
    assert_eq!(client.delete_offset(&group, &topic, 0), Err(GroupIdNotFound));
    client.commit(&group, &Commit::new(&topic, 0, 7)).unwrap();
    for partition in [-1, 1] {
        assert_eq!(client.delete_offset(&group, &topic, partition), Err(UnknownTopicOrPartition));
    }
    assert_eq!(client.committed(&group, &topic, 0), 7);
}
