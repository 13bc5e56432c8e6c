//! ConsumerGroupHeartbeat: joining, leaving, and what is refused.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::*;
use klamm_harness::*;

use super::pair;

const DEFAULT_INTERVAL_MS: i32 = 5_000;

#[test]
pub fn in_every_version_a_member_joins_gets_its_partitions_and_leaves() {
    let topic = shared().client().topic(3);
    for version in versions::<ConsumerGroupHeartbeatRequest>() {
        let mut member = Consumer::of_new_group(shared(), &[&topic]);
        let reply = member.send(version, &member.full_request()).unwrap();
        assert_eq!(reply.member_id.as_deref(), Some(&*member.id));
        assert!(reply.member_epoch > 0 && reply.assignment.is_some(), "{reply:?}");
        assert!((1..=DEFAULT_INTERVAL_MS).contains(&reply.heartbeat_interval_ms), "{reply:?}");
        wait_until("it owns the topic", || {
            member.send(version, &member.bare_request()).unwrap();
            member.owned == partitions_of(&[&topic])
        });

        let leave = member.bare_request().with_member_epoch(Consumer::LEAVE);
        let reply = member.client.call(version, &leave);
        assert_eq!((outcome(reply.error_code), reply.member_epoch), (Ok(()), Consumer::LEAVE));
        assert_eq!(member.heartbeat(), Err(UnknownMemberId));
        assert_eq!(member.leave(), Err(UnknownMemberId));
    }
}

#[test]
fn only_in_version_0_does_the_coordinator_make_up_a_members_id() {
    let topic = shared().client().topic(1);
    let mut member = Consumer { id: String::new(), ..Consumer::of_new_group(shared(), &[&topic]) };
    assert_eq!(member.send(1, &member.full_request()), Err(InvalidRequest));
    member.id = member.send(0, &member.full_request()).unwrap().member_id.unwrap().to_string();
    settle(&mut [&mut member], &[&topic]);
}

#[test]
fn a_settled_member_gets_the_configured_interval_and_its_assignment_only_after_a_full_request() {
    let mut member = Consumer::alone(shared(), &shared().client().topic(1));
    let version = latest::<ConsumerGroupHeartbeatRequest>();
    let reply = eventually("the interval is the configured one", || {
        let reply = member.send(version, &member.bare_request()).unwrap();
        let interval = reply.heartbeat_interval_ms;
        (interval == DEFAULT_INTERVAL_MS).then_some(reply).ok_or(interval)
    });
    assert_eq!(reply.assignment, None);

    let reply_to_full = member.send(version, &member.full_request()).unwrap();
    assert_eq!(reply_to_full.member_epoch, reply.member_epoch);
    assert_eq!(reply_to_full.assignment.unwrap().topic_partitions[0].partitions, [0]);
}

#[test]
fn a_wrong_heartbeat_is_refused_and_changes_nothing() {
    let topic = shared().client().topic(2);
    let mut member = Consumer::alone(shared(), &topic);
    let unused_group = member.client.group();
    let join = || Consumer::new(shared(), &member.group, &[&topic]).full_request();
    let beat = || member.full_request();
    let leave = || member.bare_request().with_member_epoch(Consumer::LEAVE);
    let cases = [
        (join().with_group_id(text("")), InvalidRequest),
        (join().with_instance_id(Some(text(""))), InvalidRequest),
        (join().with_rack_id(Some(text(""))), InvalidRequest),
        (join().with_rebalance_timeout_ms(-1), InvalidRequest),
        (join().with_subscribed_topic_names(None), InvalidRequest),
        (join().with_topic_partitions(None), InvalidRequest),
        (join().with_topic_partitions(beat().topic_partitions), InvalidRequest),
        (join().with_server_assignor(Some(text("foreign"))), UnsupportedAssignor),
        (beat().with_server_assignor(Some(text("foreign"))), UnsupportedAssignor),
        (beat().with_member_id(text("")), InvalidRequest),
        (beat().with_member_epoch(Consumer::STEP_OUT), InvalidRequest),
        (beat().with_member_epoch(-3), InvalidRequest),
        (beat().with_member_epoch(member.epoch + 1), FencedMemberEpoch),
        (beat().with_member_id(text("stranger")), UnknownMemberId),
        (beat().with_instance_id(Some(text("stranger"))), UnknownMemberId),
        (beat().with_group_id(text(&unused_group)), GroupIdNotFound),
        (leave().with_member_id(text("")), InvalidRequest),
        (leave().with_member_id(text("stranger")), UnknownMemberId),
        (leave().with_group_id(text(&unused_group)), GroupIdNotFound),
    ];
    let before = member.describe();
    for version in versions::<ConsumerGroupHeartbeatRequest>() {
        for (request, error) in &cases {
            assert_eq!(member.send(version, request), Err(*error), "{request:?}");
        }
    }
    assert_eq!(member.describe(), before);
    assert_eq!(member.client.consumer_group(&unused_group), Err(GroupIdNotFound));
}

#[test]
fn a_bad_regex_is_refused_and_changes_nothing() {
    let topic = shared().client().topic(1);
    let mut member = Consumer::alone(shared(), &topic);
    let mut newcomer = Consumer::new(shared(), &member.group, &[]);
    let mut founder = Consumer::of_new_group(shared(), &[]);
    let before = member.describe();
    // The syntax is RE2's, which has neither backreferences nor lookahead.
    for regex in ["[", "a)(b", "*", r"(a)\1", "a(?=b)"] {
        for consumer in [&mut member, &mut newcomer, &mut founder] {
            consumer.regex = Some(regex.to_owned());
            assert_eq!(consumer.full_heartbeat(), Err(InvalidRegularExpression), "{regex}");
        }
    }
    assert_eq!(member.describe(), before);
    assert_eq!(founder.client.consumer_group(&founder.group), Err(GroupIdNotFound));
}

#[test]
fn the_previous_epoch_is_forgiven_only_to_a_member_that_claims_nothing_but_its_own() {
    let topic = shared().client().topic(2);
    let mut member = Consumer::alone(shared(), &topic);
    let (oldest, with_both_partitions) = (member.epoch, member.full_request());
    let mut other = Consumer::new(shared(), &member.group, &[&topic]);
    settle(&mut [&mut member, &mut other], &[&topic]);
    let previous = member.epoch;
    assert_eq!(
        outcome(member.client.ask(&with_both_partitions).error_code),
        Err(FencedMemberEpoch)
    );

    let mut idle = Consumer::new(shared(), &member.group, &[&Topic::unknown()]);
    settle(&mut [&mut member, &mut other, &mut idle], &[&topic]);
    let current = member.epoch;
    assert!(oldest < previous && previous < current);
    member.epoch = oldest;
    assert_eq!(member.heartbeat(), Err(FencedMemberEpoch));
    // As if the reply with the current epoch had been lost.
    member.epoch = previous;
    assert_eq!(member.bare_heartbeat(), Err(FencedMemberEpoch));
    assert_eq!((member.heartbeat(), member.epoch), (Ok(()), current));
}

#[test]
fn a_member_that_starts_over_under_its_id_gets_its_partitions_back() {
    let topic = shared().client().topic(4);
    let (mut member, mut other) = pair(shared(), &[&topic], |_| {});
    let owned = std::mem::take(&mut member.owned);
    member.epoch = Consumer::JOIN;
    settle(&mut [&mut member, &mut other], &[&topic]);
    assert_eq!(member.owned, owned);
}
