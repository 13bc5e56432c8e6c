//! Groups that move between the classic protocol and the new one, and that have members of both.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::*;
use klamm_harness::*;

use super::classic_state;

/// The members of a stable group of the new protocol, which the classic one joined second.
fn mixed(topic: &Topic) -> (Consumer, ClassicConsumer) {
    let mut new = Consumer::alone(shared(), topic);
    let mut classic = ClassicConsumer::new(shared(), &new.group, topic);
    settle(&mut [&mut new, &mut classic], &[topic]);
    (new, classic)
}

#[test]
fn a_live_group_moves_to_the_new_protocol_and_back_with_its_offsets() {
    let mut client = shared().client();
    let topic = client.topic(6);
    for is_cooperative in [false, true] {
        let mut a = ClassicConsumer::alone(shared(), &topic);
        let group = a.member.group.clone();
        let mut b = ClassicConsumer::new(shared(), &group, &topic);
        (a.is_cooperative, b.is_cooperative) = (is_cooperative, is_cooperative);
        rebalance_classically(&mut a, &mut b);
        a.member.commit(&Commit::new(&topic, 0, 7)).unwrap();

        let mut new = Consumer::new(shared(), &group, &[&topic]);
        new.heartbeat().unwrap();
        assert_eq!(new.owned, Partitions::new(), "the classic members still own everything");
        assert_eq!(classic_state(&mut client, &group), "Dead");
        assert_eq!(b.member.commit(&Commit::new(&topic, 3, 8)), Ok(()));
        settle(&mut [&mut new, &mut a, &mut b], &[&topic]);
        assert_eq!([new.owned.len(), a.owned.len(), b.owned.len()], [2, 2, 2]);
        assert!(a.owned.iter().all(|&index| index < 3) && b.owned.iter().all(|&index| index >= 3));
        let types = new.describe().members.into_iter().map(|member| member.member_type);
        assert_eq!(types.collect::<Vec<_>>(), [1, 0, 0]);

        new.leave().unwrap();
        assert_eq!(client.consumer_group(&group), Err(GroupIdNotFound));
        assert_eq!(a.member.heartbeat(), Err(RebalanceInProgress));
        assert_eq!(a.member.commit(&Commit::new(&topic, 1, 9)), Ok(()));
        rebalance_classically(&mut a, &mut b);
        assert_eq!(classic_state(&mut client, &group), "Stable");
        assert_eq!(
            [0, 3, 1].map(|partition| client.committed(&group, &topic, partition)),
            [7, 8, 9]
        );
    }
}

/// Both rejoin a classic group, whose leader gives `a` partitions 0 to 2, and `b` the rest.
fn rebalance_classically(a: &mut ClassicConsumer, b: &mut ClassicConsumer) {
    b.prepare_to_join();
    let joining = b.member.start_join();
    a.member.wait_for_rebalance();
    let leader = a.join().leader;
    b.member.finish_join(joining);

    let ids = [a.member.id.clone(), b.member.id.clone()];
    let (leader, follower) = if leader.as_str() == ids[0] { (a, b) } else { (b, a) };
    leader.sync(&[(&ids[0], &[0, 1, 2]), (&ids[1], &[3, 4, 5])]).unwrap();
    follower.sync(&[]).unwrap();
}

#[test]
fn a_cooperative_member_hands_over_a_partition_only_by_rejoining_without_it() {
    let topic = shared().client().topic(2);
    let mut classic = ClassicConsumer::alone(shared(), &topic);
    classic.is_cooperative = true;
    let mut new = Consumer::new(shared(), &classic.member.group, &[&topic]);
    wait_until("the classic member is asked for a partition", || {
        new.heartbeat().unwrap();
        classic.join();
        classic.sync(&[]).is_ok() && classic.owned.len() == 1
    });
    for_a_while(|| {
        assert_eq!(classic.member.heartbeat(), Err(RebalanceInProgress));
        new.heartbeat().unwrap();
        assert_eq!(new.owned, Partitions::new());
    });
    classic.join();
    new.heartbeat().unwrap();
    assert_eq!(new.owned.len(), 1);
}

#[test]
fn a_join_that_is_parked_when_the_group_moves_is_told_to_try_again() {
    let topic = shared().client().topic(3);
    let mut leader = ClassicConsumer::alone(shared(), &topic);
    let mut parked = ClassicConsumer::new(shared(), &leader.member.group, &topic);
    let joining = parked.member.start_join();
    leader.member.wait_for_rebalance();

    let mut new = Consumer::new(shared(), &leader.member.group, &[&topic]);
    new.heartbeat().unwrap();
    assert_eq!(outcome(parked.member.client.receive(joining).error_code), Err(RebalanceInProgress));
    parked.join();
    assert!(matches!(parked.sync(&[]), Ok(()) | Err(RebalanceInProgress)));
    settle(&mut [&mut new, &mut leader, &mut parked], &[&topic]);
}

#[test]
fn a_classic_member_joins_the_new_protocol_in_every_version_and_never_leads() {
    let topic = shared().client().topic(2);
    let mut new = Consumer::alone(shared(), &topic);
    for version in versions::<JoinGroupRequest>() {
        let member = &mut ClassicConsumer::new(shared(), &new.group, &topic).member;
        let mut reply = member.client.call(version, &member.join_request());
        if version >= 4 {
            assert_eq!(outcome(reply.error_code), Err(MemberIdRequired));
            member.id = reply.member_id.to_string();
            reply = member.client.call(version, &member.join_request());
        }
        assert_eq!((outcome(reply.error_code), reply.leader.as_str()), (Ok(()), ""));
        assert_eq!(
            (reply.protocol_name.as_deref(), reply.members.len()),
            (Some(Member::PROTOCOL), 0)
        );
        member.id = reply.member_id.to_string();
        assert_eq!(new.describe().members.len(), 2);
        assert_eq!(member.leave(), Ok(()));
    }
}

#[test]
fn a_classic_member_gets_assignments_in_a_format_that_it_knows() {
    let topic = shared().client().topic(4);
    let mut new = Consumer::alone(shared(), &topic);
    let [mut a, mut b, mut c] = [0, 1, 2].map(|version| {
        let mut classic = ClassicConsumer::new(shared(), &new.group, &topic);
        classic.format_version = version;
        classic
    });
    settle(&mut [&mut new, &mut a, &mut b, &mut c], &[&topic]);
    assert_eq!([a, b, c].map(|classic| classic.owned.len()), [1, 1, 1]);
}

#[test]
fn a_wrong_classic_request_to_the_new_protocol_is_refused_and_changes_nothing() {
    let topic = shared().client().topic(2);
    let (mut new, ClassicConsumer { member: mut classic, .. }) = mixed(&topic);
    let before = new.describe();
    for (id, generation, error) in [
        ("stranger", classic.generation, UnknownMemberId),
        (&*new.id, new.epoch, UnknownMemberId),
        (&*classic.id, classic.generation + 1, IllegalGeneration),
    ] {
        let mut impostor = Member {
            id: id.to_owned(),
            generation,
            protocol_type: "consumer",
            ..Member::new(shared(), &new.group)
        };
        assert_eq!((impostor.heartbeat(), impostor.sync(&[])), (Err(error), Err(error)), "{id}");
    }
    let commit = classic.commit_request(&Commit::new(&topic, 0, 1));
    let commit = commit.with_generation_id_or_member_epoch(classic.generation + 1);
    for version in versions::<OffsetCommitRequest>() {
        assert_eq!(classic.client.commit_with(version, &commit), Err(IllegalGeneration));
    }
    let sync = classic.sync_request(&[]).with_protocol_name(Some(text("foreign")));
    assert_eq!(outcome(classic.client.ask(&sync).error_code), Err(InconsistentGroupProtocol));

    let join = || ClassicConsumer::new(shared(), &new.group, &topic).member.join_request();
    let mut foreign_protocol = join();
    foreign_protocol.protocols[0].name = text("foreign");
    for join in [join().with_protocol_type(text("connect")), foreign_protocol] {
        assert_eq!(outcome(classic.client.ask(&join).error_code), Err(InconsistentGroupProtocol));
    }
    assert_eq!(new.describe(), before);
}

#[test]
fn a_classic_member_that_leaves_or_falls_silent_loses_its_partitions() {
    let topic = shared().client().topic(2);
    let (mut new, mut classic) = mixed(&topic);
    classic.member.leave().unwrap();
    assert_eq!(classic.member.heartbeat(), Err(UnknownMemberId));
    settle(&mut [&mut new], &[&topic]);

    // Its own session timeout counts, and not the group's.
    let mut silent = ClassicConsumer::new(shared(), &new.group, &topic);
    silent.member.session_timeout_ms = 300;
    silent.join();
    settle(&mut [&mut new], &[&topic]);
    assert_eq!(silent.member.heartbeat(), Err(UnknownMemberId));
}

#[test]
fn a_static_member_changes_protocol_and_back_and_keeps_its_partitions() {
    let topic = shared().client().topic(4);
    let instance_id = Some("instance".to_owned());
    let mut other = ClassicConsumer::alone(shared(), &topic);
    let group = other.member.group.clone();
    let mut new =
        Consumer { instance_id: instance_id.clone(), ..Consumer::new(shared(), &group, &[&topic]) };
    settle(&mut [&mut new, &mut other], &[&topic]);
    let share: Vec<_> = new.owned.iter().map(|&(_, index)| index).collect();

    // It was the last of the new protocol, so the group is classic again.
    new.leave_with(Consumer::STEP_OUT).unwrap();
    let mut classic = ClassicConsumer::new(shared(), &group, &topic);
    classic.member.instance_id = instance_id.clone();
    classic.join();
    classic.sync(&[]).unwrap();
    assert_eq!(classic.owned, share);
    assert_eq!(classic_state(&mut classic.member.client, &group), "Stable");
    assert_eq!(other.member.heartbeat(), Ok(()));

    // A classic static member doesn't say that it leaves, so its instance id needs no release.
    let mut again = Consumer { instance_id, ..Consumer::new(shared(), &group, &[&topic]) };
    settle(&mut [&mut again, &mut other], &[&topic]);
    assert_eq!(again.owned, new.owned);
}

#[test]
fn a_live_group_whose_members_bytes_the_coordinator_cannot_read_stays_classic() {
    let topic = shared().client().topic(1);
    for protocol_type in ["connect", "consumer"] {
        let mut member = Member { protocol_type, ..Member::of_new_group(shared()) };
        member.settle();
        let mut new = Consumer::new(shared(), &member.group, &[&topic]);
        assert_eq!(new.heartbeat(), Err(GroupIdNotFound), "{protocol_type}");
        assert_eq!(member.heartbeat(), Ok(()));
        assert_eq!(classic_state(&mut member.client, &member.group), "Stable");
    }
}

#[test]
fn only_a_join_moves_a_group() {
    let topic = shared().client().topic(1);
    let mut classic = ClassicConsumer::alone(shared(), &topic).member;
    let mut stranger = Consumer { epoch: 1, ..Consumer::new(shared(), &classic.group, &[&topic]) };
    assert_eq!(
        (stranger.heartbeat(), stranger.leave()),
        (Err(GroupIdNotFound), Err(GroupIdNotFound))
    );
    assert_eq!(classic_state(&mut classic.client, &classic.group), "Stable");
}

#[test]
fn an_empty_group_takes_the_protocol_of_whoever_joins_and_keeps_its_offsets() {
    let topic = shared().client().topic(1);
    let mut first = Member::alone(shared());
    first.commit(&Commit::new(&topic, 0, 7)).unwrap();
    first.leave().unwrap();

    let mut second = Consumer::new(shared(), &first.group, &[&topic]);
    settle(&mut [&mut second], &[&topic]);
    assert_eq!(second.client.committed(&first.group, &topic, 0), 7);
    second.leave().unwrap();

    let mut third = Member::new(shared(), &first.group);
    third.settle();
    assert_eq!(classic_state(&mut third.client, &first.group), "Stable");
    assert_eq!(third.client.committed(&first.group, &topic, 0), 7);
}
