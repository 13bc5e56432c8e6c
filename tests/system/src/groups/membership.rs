//! JoinGroup, SyncGroup, Heartbeat and LeaveGroup, in every version, for one member.

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::*;
use klamm_harness::*;

const FIRST_TO_REQUIRE_AN_ID: i16 = 4;
const FIRST_JOIN_WITH_INSTANCE_IDS: i16 = 5;

/// Runs `check` on members that are wrong in each of the usual ways, with the error to expect.
fn with_impostors(mut check: impl FnMut(&mut Member, ResponseError)) {
    let member = Member::alone(shared());
    let unused_group = shared().client().group();
    let impostors = [
        (&member.group, "stranger", member.generation, UnknownMemberId),
        (&unused_group, member.id.as_str(), member.generation, UnknownMemberId),
        (&member.group, member.id.as_str(), member.generation + 1, IllegalGeneration),
        (&member.group, member.id.as_str(), member.generation - 1, IllegalGeneration),
        (&String::new(), member.id.as_str(), member.generation, InvalidGroupId),
    ];
    for (group, id, generation, error) in impostors {
        check(&mut Member { id: id.to_owned(), generation, ..Member::new(shared(), group) }, error);
    }
}

#[test]
pub fn in_every_version_the_first_to_join_leads_generation_1() {
    for version in versions::<JoinGroupRequest>() {
        let mut member = Member::of_new_group(shared());
        let mut reply = member.client.call(version, &member.join_request());
        if version >= FIRST_TO_REQUIRE_AN_ID {
            assert_eq!(
                (outcome(reply.error_code), reply.generation_id),
                (Err(MemberIdRequired), -1)
            );
            member.id = reply.member_id.to_string();
            reply = member.client.call(version, &member.join_request());
            assert_eq!(reply.member_id.as_str(), member.id);
        }
        assert_eq!((outcome(reply.error_code), reply.generation_id), (Ok(()), 1));
        assert!(reply.member_id.starts_with(Client::ID), "{}", reply.member_id);
        assert_eq!(reply.leader, reply.member_id);
        assert_eq!(reply.protocol_name.as_deref(), Some(Member::PROTOCOL));
        assert!(version < 7 || reply.protocol_type.as_deref() == Some(Member::PROTOCOL_TYPE));
        let [listed] = &reply.members[..] else { panic!("{reply:?}") };
        assert_eq!((&listed.member_id, &listed.metadata), (&reply.member_id, &member.metadata));
    }
}

#[test]
fn a_member_with_an_instance_id_joins_without_first_asking_for_an_id() {
    for version in versions_from::<JoinGroupRequest>(FIRST_JOIN_WITH_INSTANCE_IDS) {
        let mut member = Member::of_new_group(shared());
        member.instance_id = Some("instance".to_owned());
        let reply = member.client.call(version, &member.join_request());
        assert_eq!((outcome(reply.error_code), reply.generation_id), (Ok(()), 1));
        assert_eq!(reply.members[0].group_instance_id.as_deref(), Some("instance"));
    }
}

#[test]
fn a_wrong_join_is_refused_and_disturbs_nobody() {
    let mut member = Member::alone(shared());
    let join = || Member::new(shared(), &member.group).join_request();
    let mut foreign_protocol = join();
    foreign_protocol.protocols[0].name = text("foreign");
    let cases = [
        (join().with_group_id(text("")), InvalidGroupId),
        (join().with_member_id(text("stranger")), UnknownMemberId),
        (join().with_session_timeout_ms(1), InvalidSessionTimeout),
        (join().with_session_timeout_ms(i32::MAX), InvalidSessionTimeout),
        (join().with_protocol_type(text("foreign")), InconsistentGroupProtocol),
        (join().with_protocols(vec![]), InconsistentGroupProtocol),
        (foreign_protocol, InconsistentGroupProtocol),
    ];
    for version in versions::<JoinGroupRequest>() {
        for (request, error) in &cases {
            let reply = member.client.call(version, request);
            assert_eq!(outcome(reply.error_code), Err(*error), "{request:?}");
            // Before version 7 the name is not nullable.
            assert!(version >= 7 || reply.protocol_name.as_deref() == Some(""));
        }
    }
    assert_eq!(member.heartbeat(), Ok(()));
}

#[test]
pub fn every_version_of_sync_returns_the_assignment_and_can_be_repeated() {
    for version in versions::<SyncGroupRequest>() {
        let mut member = Member::of_new_group(shared());
        member.join();
        for assignment in ["the first", "ignored once the group is stable"] {
            let reply =
                member.client.call(version, &member.sync_request(&[(&member.id, assignment)]));
            assert_eq!((outcome(reply.error_code), reply.assignment), (Ok(()), text("the first")));
            if version >= 5 {
                assert_eq!(reply.protocol_type.as_deref(), Some(Member::PROTOCOL_TYPE));
                assert_eq!(reply.protocol_name.as_deref(), Some(Member::PROTOCOL));
            }
        }
    }
}

#[test]
fn sync_refuses_a_wrong_group_member_or_generation() {
    with_impostors(|impostor, error| {
        for version in versions::<SyncGroupRequest>() {
            let reply = impostor.client.call(version, &impostor.sync_request(&[]));
            assert_eq!((outcome(reply.error_code), reply.assignment), (Err(error), text("")));
        }
    });
}

#[test]
fn sync_refuses_a_protocol_that_the_group_did_not_choose() {
    let mut member = Member::alone(shared());
    let requests = [
        member.sync_request(&[]).with_protocol_type(Some(text("foreign"))),
        member.sync_request(&[]).with_protocol_name(Some(text("foreign"))),
        member.sync_request(&[]).with_protocol_name(None),
    ];
    for request in requests {
        assert_eq!(outcome(member.client.ask(&request).error_code), Err(InconsistentGroupProtocol));
    }
}

#[test]
pub fn every_version_of_heartbeat_succeeds_in_a_stable_group() {
    let mut member = Member::alone(shared());
    for version in versions::<HeartbeatRequest>() {
        let reply = member.client.call(version, &member.heartbeat_request());
        assert_eq!(outcome(reply.error_code), Ok(()));
    }
}

#[test]
fn heartbeat_refuses_a_wrong_group_member_or_generation() {
    with_impostors(|impostor, error| {
        for version in versions::<HeartbeatRequest>() {
            let reply = impostor.client.call(version, &impostor.heartbeat_request());
            assert_eq!(outcome(reply.error_code), Err(error));
        }
    });
}

#[test]
pub fn in_every_version_a_member_that_left_is_unknown() {
    for version in versions::<LeaveGroupRequest>() {
        let mut member = Member::alone(shared());
        assert_eq!(member.leave_with(version), Ok(()));
        assert_eq!(member.heartbeat(), Err(UnknownMemberId));
        assert_eq!(member.leave_with(version), Err(UnknownMemberId));
    }
}

#[test]
fn leaving_an_unknown_or_unnamed_group_is_refused() {
    for (group, error) in
        [(shared().client().group(), UnknownMemberId), (String::new(), InvalidGroupId)]
    {
        let mut stranger = Member { id: "stranger".to_owned(), ..Member::new(shared(), &group) };
        for version in versions::<LeaveGroupRequest>() {
            assert_eq!(stranger.leave_with(version), Err(error));
        }
    }
}

#[test]
fn a_static_member_that_returns_keeps_its_assignment_and_fences_its_old_self() {
    let topic = shared().client().topic(1);
    let instance_id = Some("instance".to_owned());
    let mut old = Member { instance_id: instance_id.clone(), ..Member::of_new_group(shared()) };
    old.settle();

    let mut new = Member { instance_id, ..Member::new(shared(), &old.group) };
    new.join();
    assert_ne!(new.id, old.id);
    assert_eq!(new.generation, old.generation);
    assert_eq!(new.sync(&[]), Ok(text("everything")));

    assert_eq!(old.heartbeat(), Err(FencedInstanceId));
    assert_eq!(old.sync(&[]), Err(FencedInstanceId));
    assert_eq!(old.commit(&Commit::new(&topic, 0, 1)), Err(FencedInstanceId));
    assert_eq!(outcome(old.client.ask(&old.join_request()).error_code), Err(FencedInstanceId));
    assert_eq!(old.leave(), Err(FencedInstanceId));
    assert_eq!(new.heartbeat(), Ok(()));
}

#[test]
fn a_static_leader_that_returns_is_told_not_to_assign() {
    let instance_id = Some("instance".to_owned());
    let mut old = Member { instance_id: instance_id.clone(), ..Member::of_new_group(shared()) };
    old.settle();
    let mut new = Member { instance_id, ..Member::new(shared(), &old.group) };
    let reply = new.join();
    assert_eq!(
        (reply.leader.as_str(), reply.members.len(), reply.skip_assignment),
        (&*new.id, 1, true)
    );

    // An older version has no such flag, so the member is told that its old self leads.
    let reply =
        new.client.call(FIRST_JOIN_WITH_INSTANCE_IDS, &new.join_request().with_member_id(text("")));
    assert_eq!(
        (outcome(reply.error_code), reply.leader.as_str(), reply.members.len()),
        (Ok(()), &*new.id, 0)
    );
}

#[test]
fn an_administrator_removes_a_static_member_by_its_instance_id() {
    let instance_id = Some("instance".to_owned());
    let mut member = Member { instance_id: instance_id.clone(), ..Member::of_new_group(shared()) };
    member.settle();
    let mut admin = Member { instance_id, ..Member::new(shared(), &member.group) };
    assert_eq!(admin.leave(), Ok(()));
    assert_eq!(admin.leave(), Err(UnknownMemberId));
    assert_eq!(member.heartbeat(), Err(UnknownMemberId));
}
