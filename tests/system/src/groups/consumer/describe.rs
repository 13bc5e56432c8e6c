//! ConsumerGroupDescribe.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::consumer_group_describe_response::Assignment;
use kafka_protocol::messages::*;
use klamm_harness::*;

use crate::{OPERATIONS_NOT_REQUESTED, operations};

fn request(groups: &[&str]) -> ConsumerGroupDescribeRequest {
    ConsumerGroupDescribeRequest::default()
        .with_group_ids(groups.iter().map(|group| text(group)).collect())
}

fn size(assignment: &Assignment) -> usize {
    assignment.topic_partitions.iter().map(|topic| topic.partitions.len()).sum()
}

#[test]
pub fn every_version_describes_a_stable_group_and_its_member() {
    let topic = shared().client().topic(1);
    let mut member =
        Consumer { instance_id: Some("one".into()), ..Consumer::of_new_group(shared(), &[&topic]) };
    member.send(0, &member.full_request().with_rack_id(Some(text("rack")))).unwrap();
    settle(&mut [&mut member], &[&topic]);
    for version in versions::<ConsumerGroupDescribeRequest>() {
        let group = member.client.call(version, &request(&[&member.group])).groups.remove(0);
        assert_eq!(outcome(group.error_code), Ok(()));
        assert_eq!((group.group_id.as_str(), &*group.group_state), (&*member.group, "Stable"));
        assert_eq!([group.group_epoch, group.assignment_epoch], [member.epoch; 2]);
        assert_eq!(group.assignor_name.as_str(), "uniform");
        assert_eq!(group.authorized_operations, OPERATIONS_NOT_REQUESTED);

        let [found] = &group.members[..] else { panic!("{group:?}") };
        assert_eq!((found.member_id.as_str(), found.member_epoch), (&*member.id, member.epoch));
        assert_eq!(
            (found.instance_id.as_deref(), found.rack_id.as_deref()),
            (Some("one"), Some("rack"))
        );
        assert_eq!((&*found.client_id, &*found.client_host), (Client::ID, "/127.0.0.1"));
        assert_eq!(found.subscribed_topic_names, [text::<TopicName>(&topic.name)]);
        assert_eq!(found.subscribed_topic_regex.as_deref().unwrap_or_default(), "");
        assert_eq!(found.member_type, if version == 0 { -1 } else { 1 });
        assert_eq!(found.assignment, found.target_assignment);
        let [assigned] = &found.assignment.topic_partitions[..] else { panic!("{found:?}") };
        assert_eq!((assigned.topic_id, assigned.topic_name.as_str()), (topic.id, &*topic.name));
        assert_eq!(assigned.partitions, [0]);
    }
}

#[test]
fn the_state_and_the_assignments_follow_the_group_through_a_change() {
    let topic = shared().client().topic(2);
    let mut old = Consumer::alone(shared(), &topic);
    let mut new = Consumer::new(shared(), &old.group, &[&topic]);
    new.heartbeat().unwrap();
    old.wait_for_revocation();
    let group = old.describe();
    assert_eq!(group.group_state.as_str(), "Reconciling");
    assert!(old.epoch < group.assignment_epoch);
    // A partition that is being given up still counts for its old owner.
    let sizes =
        group.members.iter().map(|found| (size(&found.assignment), size(&found.target_assignment)));
    assert_eq!(sizes.collect::<Vec<_>>(), [(2, 1), (0, 1)]);

    old.leave().unwrap();
    new.leave().unwrap();
    let group = old.describe();
    assert_eq!((group.group_state.as_str(), group.members.len()), ("Empty", 0));
}

#[test]
fn each_group_succeeds_or_fails_by_itself() {
    let mut member = Consumer::alone(shared(), &shared().client().topic(1));
    let (classic, unknown) = (Member::alone(shared()).group, member.client.group());
    let cases = [
        (&*member.group, Ok(())),
        (&*classic, Err(GroupIdNotFound)),
        (&*unknown, Err(GroupIdNotFound)),
        ("", Err(InvalidGroupId)),
    ];
    for version in versions::<ConsumerGroupDescribeRequest>() {
        let groups = member.client.call(version, &request(&cases.map(|(id, _)| id))).groups;
        assert_eq!(groups.len(), cases.len());
        for (id, expected) in cases {
            let found = groups.iter().find(|found| found.group_id.as_str() == id);
            assert_eq!(outcome(found.expect("it has an answer").error_code), expected, "{id:?}");
        }
    }
}

#[test]
fn authorized_operations_are_given_on_request() {
    let mut member = Consumer::alone(shared(), &shared().client().topic(1));
    let reply =
        member.client.ask(&request(&[&member.group]).with_include_authorized_operations(true));
    assert_eq!(reply.groups[0].authorized_operations, operations::ALL_ON_GROUP);
}
