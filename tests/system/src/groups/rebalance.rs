//! What the members of a group see while it changes.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::*;
use klamm_harness::*;

use super::{admit, pair};

#[test]
fn a_join_waits_for_the_others_and_only_the_leader_learns_the_members() {
    let mut leader = Member::alone(shared());
    let mut newcomer = Member { metadata: text("its own"), ..Member::new(shared(), &leader.group) };
    let joining = newcomer.start_join();
    leader.wait_for_rebalance();
    newcomer.client.assert_silent();

    let (to_leader, to_newcomer) = (leader.join(), newcomer.finish_join(joining));
    assert_eq!((leader.generation, newcomer.generation), (2, 2));
    assert_eq!([to_leader.leader.as_str(), to_newcomer.leader.as_str()], [&leader.id; 2]);
    assert_eq!(to_newcomer.members, []);
    assert_eq!(to_leader.members.len(), 2);
    for member in [&leader, &newcomer] {
        let listed = to_leader.members.iter().find(|listed| listed.member_id.as_str() == member.id);
        assert_eq!(listed.unwrap().metadata, member.metadata);
    }
}

#[test]
fn a_followers_sync_waits_for_the_leaders_assignment() {
    let mut leader = Member::alone(shared());
    let mut follower = Member::new(shared(), &leader.group);
    admit(&mut leader, &mut follower);
    let syncing = follower.client.send(latest::<SyncGroupRequest>(), &follower.sync_request(&[]));
    follower.client.assert_silent();

    // A member that the leader leaves out, here itself, gets an empty assignment.
    assert_eq!(leader.sync(&[(&follower.id, "its share")]), Ok(text("")));
    assert_eq!(follower.client.receive(syncing).assignment, "its share");
}

#[test]
fn while_members_rejoin_heartbeats_and_syncs_are_refused_but_commits_are_taken() {
    let mut leader = Member::alone(shared());
    let topic = leader.client.topic(1);
    let mut newcomer = Member::new(shared(), &leader.group);
    let _joining = newcomer.start_join();
    leader.wait_for_rebalance();

    assert_eq!(leader.sync(&[]), Err(RebalanceInProgress));
    assert_eq!(leader.commit(&Commit::new(&topic, 0, 5)), Ok(()));
    assert_eq!(leader.client.committed(&leader.group, &topic, 0), 5);
}

#[test]
fn while_the_assignment_is_awaited_heartbeats_succeed_but_commits_are_refused() {
    let mut member = Member::of_new_group(shared());
    let topic = member.client.topic(1);
    member.join();
    assert_eq!(member.heartbeat(), Ok(()));
    assert_eq!(member.commit(&Commit::new(&topic, 0, 5)), Err(RebalanceInProgress));
    assert_eq!(member.client.committed(&member.group, &topic, 0), -1);
}

#[test]
fn a_parked_sync_is_refused_when_the_next_rebalance_begins() {
    let mut leader = Member::alone(shared());
    let mut follower = Member::new(shared(), &leader.group);
    admit(&mut leader, &mut follower);
    let syncing = follower.client.send(latest::<SyncGroupRequest>(), &follower.sync_request(&[]));
    follower.client.assert_silent();
    assert_eq!(leader.leave(), Ok(()));
    assert_eq!(outcome(follower.client.receive(syncing).error_code), Err(RebalanceInProgress));
}

#[test]
fn the_group_uses_a_protocol_that_every_member_has() {
    let mut leader = Member { protocols: vec!["new", "old"], ..Member::of_new_group(shared()) };
    assert_eq!(leader.join().protocol_name.as_deref(), Some("new"));
    leader.sync(&[]).unwrap();

    let mut follower = Member { protocols: vec!["old"], ..Member::new(shared(), &leader.group) };
    let joining = follower.start_join();
    leader.wait_for_rebalance();
    assert_eq!(leader.join().protocol_name.as_deref(), Some("old"));
    assert_eq!(follower.finish_join(joining).protocol_name.as_deref(), Some("old"));
}

#[test]
fn a_follower_that_rejoins_causes_a_rebalance_only_if_its_metadata_changed() {
    let (mut leader, mut follower) = pair(|_| {});
    assert_eq!(follower.join().generation_id, leader.generation);
    assert_eq!(leader.heartbeat(), Ok(()));

    follower.metadata = text("another subscription");
    admit(&mut leader, &mut follower);
    assert_eq!(follower.generation, 3);
}

#[test]
fn when_the_leader_leaves_another_member_leads() {
    let (mut leader, mut follower) = pair(|_| {});
    assert_eq!(leader.leave(), Ok(()));
    assert_eq!(follower.heartbeat(), Err(RebalanceInProgress));
    let reply = follower.join();
    assert_eq!((reply.leader.as_str(), reply.members.len()), (follower.id.as_str(), 1));
}

#[test]
fn a_member_whose_heartbeats_stop_is_removed_after_its_session() {
    let (mut survivor, mut silent) = pair(|_| {});
    silent.session_timeout_ms = 300;
    silent.metadata = text("changed, so that its join counts");
    admit(&mut survivor, &mut silent);
    survivor.wait_for_rebalance();
    assert_eq!(survivor.join().members.len(), 1);
    assert_eq!(silent.heartbeat(), Err(UnknownMemberId));
}

#[test]
fn a_member_that_does_not_rejoin_is_removed_after_the_rebalance_timeout() {
    // The same timeout bounds the steps that form the pair, so it can't be much shorter.
    let (mut leader, mut idle) = pair(|member| member.rebalance_timeout_ms = 3_000);
    assert_eq!(leader.join().members.len(), 1);
    assert_eq!(idle.heartbeat(), Err(UnknownMemberId));
}

#[test]
fn a_leader_that_never_assigns_is_removed_after_the_rebalance_timeout() {
    let mut leader = Member { rebalance_timeout_ms: 300, ..Member::of_new_group(shared()) };
    leader.join();
    wait_until("the leader is removed", || leader.heartbeat() == Err(UnknownMemberId));
}
