//! DescribeGroups and ListGroups.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::describe_groups_response::DescribedGroup;
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::*;
use klamm_harness::*;

use crate::{OPERATIONS_NOT_REQUESTED, operations};

fn request(group: &str) -> DescribeGroupsRequest {
    DescribeGroupsRequest::default().with_groups(vec![text(group)])
}

fn describe(version: i16, group: &str) -> DescribedGroup {
    shared().client().call(version, &request(group)).groups.remove(0)
}

fn listed(version: i16, request: &ListGroupsRequest, group: &str) -> Option<ListedGroup> {
    let mut client = shared().client();
    // The list is whole only once every partition of the offsets topic has been loaded.
    let groups = eventually("the groups are listed", || {
        let reply = client.call(version, request);
        outcome(reply.error_code).map(|()| reply.groups)
    });
    groups.into_iter().find(|listed| listed.group_id.as_str() == group)
}

#[test]
pub fn every_version_describes_a_stable_group_and_its_member() {
    let mut member = Member { instance_id: Some("one".into()), ..Member::of_new_group(shared()) };
    member.settle();
    for version in versions::<DescribeGroupsRequest>() {
        let group = describe(version, &member.group);
        assert_eq!(outcome(group.error_code), Ok(()));
        assert_eq!((group.group_id.as_str(), &*group.group_state), (&*member.group, "Stable"));
        assert_eq!(group.protocol_type.as_str(), Member::PROTOCOL_TYPE);
        assert_eq!(group.protocol_data.as_str(), Member::PROTOCOL);
        assert_eq!(group.authorized_operations, OPERATIONS_NOT_REQUESTED);
        let [found] = &group.members[..] else { panic!("{group:?}") };
        assert_eq!(found.member_id.as_str(), member.id);
        assert!(version < 4 || found.group_instance_id.as_deref() == Some("one"));
        assert_eq!((&*found.client_id, &*found.client_host), (Client::ID, "/127.0.0.1"));
        assert_eq!(found.member_metadata, member.metadata);
        assert_eq!(found.member_assignment, "everything");
    }
}

#[test]
fn the_state_follows_the_group_through_a_rebalance() {
    let mut first = Member::of_new_group(shared());
    let mut second = Member::new(shared(), &first.group);
    let group = first.group.clone();
    let assert_state = |state: &str, members: usize| {
        let group = describe(latest::<DescribeGroupsRequest>(), &group);
        assert_eq!((group.group_state.as_str(), group.members.len()), (state, members));
    };
    first.join();
    assert_state("CompletingRebalance", 1);
    first.sync(&[]).unwrap();
    assert_state("Stable", 1);
    let joining = second.start_join();
    first.wait_for_rebalance();
    assert_state("PreparingRebalance", 2);
    first.leave().unwrap();
    second.finish_join(joining);
    second.leave().unwrap();
    assert_state("Empty", 0);
}

#[test]
fn a_group_that_is_unknown_or_of_the_new_protocol_is_dead_and_from_version_6_also_not_found() {
    let consumer = Consumer::alone(shared(), &shared().client().topic(1));
    for group in [shared().client().group(), consumer.group] {
        for version in versions::<DescribeGroupsRequest>() {
            let found = describe(version, &group);
            let expected = if version < 6 { Ok(()) } else { Err(GroupIdNotFound) };
            assert_eq!((outcome(found.error_code), found.group_state.as_str()), (expected, "Dead"));
            assert_eq!(found.members, []);
        }
    }
}

#[test]
fn authorized_operations_are_given_on_request() {
    let mut member = Member::alone(shared());
    let reply = member.client.ask(&request(&member.group).with_include_authorized_operations(true));
    assert_eq!(reply.groups[0].authorized_operations, operations::ALL_ON_GROUP);
}

#[test]
pub fn every_version_lists_groups_with_members_and_groups_with_only_offsets() {
    let mut member = Member::alone(shared());
    let (only_offsets, topic) = (member.client.group(), member.client.topic(1));
    member.client.commit(&only_offsets, &Commit::new(&topic, 0, 1)).unwrap();
    let consumer = Consumer::alone(shared(), &topic);
    let groups = [
        (&member.group, Member::PROTOCOL_TYPE, "Stable", "classic"),
        (&only_offsets, "", "Empty", "classic"),
        (&consumer.group, "consumer", "Stable", "consumer"),
    ];
    for version in versions::<ListGroupsRequest>() {
        for (group, protocol_type, state, group_type) in groups {
            let found =
                listed(version, &ListGroupsRequest::default(), group).expect("it is listed");
            assert_eq!(found.protocol_type.as_str(), protocol_type);
            assert!(version < 4 || found.group_state.as_str() == state, "{found:?}");
            assert!(version < 5 || found.group_type.as_str() == group_type, "{found:?}");
        }
    }
}

#[test]
fn the_list_can_be_filtered_by_state_and_type_in_any_case() {
    let classic = Member::alone(shared()).group;
    let consumer = Consumer::alone(shared(), &shared().client().topic(1)).group;
    let passes = |group: &str, states: &[&str], types: &[&str]| {
        let request = ListGroupsRequest::default()
            .with_states_filter(states.iter().map(|state| text(state)).collect())
            .with_types_filter(types.iter().map(|kind| text(kind)).collect());
        listed(latest::<ListGroupsRequest>(), &request, group).is_some()
    };
    for (group, its_type, other_type) in
        [(classic, "Classic", "consumer"), (consumer, "CONSUMER", "classic")]
    {
        assert!(passes(&group, &["Empty", "STABLE"], &[]));
        assert!(passes(&group, &["Stable"], &[its_type]));
        assert!(passes(&group, &[], &[other_type, its_type]));
        assert!(!passes(&group, &["Empty"], &[its_type]));
        assert!(!passes(&group, &["Stable"], &[other_type]));
        assert!(!passes(&group, &["no such state"], &[]));
        assert!(!passes(&group, &[], &["no such type"]));
    }
}
