//! Members with an instance id, whose place outlives their process.

use kafka_protocol::ResponseError::*;
use klamm_harness::*;

use super::{make_static, pair};

/// The next process of the same instance.
fn successor(of: &Consumer, topic: &Topic) -> Consumer {
    Consumer { instance_id: of.instance_id.clone(), ..Consumer::new(shared(), &of.group, &[topic]) }
}

#[test]
fn a_member_that_steps_out_keeps_its_partitions_for_its_successor_and_disturbs_nobody() {
    let topic = shared().client().topic(4);
    let (mut old, mut other) = pair(shared(), &[&topic], make_static);
    let undisturbed = (other.epoch, other.owned.clone());
    old.leave_with(Consumer::STEP_OUT).unwrap();
    for_a_while(|| {
        other.heartbeat().unwrap();
        assert_eq!((other.epoch, other.owned.clone()), undisturbed);
    });
    let away = other.describe().members.remove(0);
    assert_eq!((away.member_id.as_str(), away.member_epoch), (&*old.id, Consumer::STEP_OUT));

    let mut new = successor(&old, &topic);
    new.heartbeat().unwrap();
    assert_eq!(new.owned, old.owned);
    settle(&mut [&mut new, &mut other], &[&topic]);
    assert_eq!((other.epoch, other.owned), undisturbed);
}

#[test]
fn an_instance_id_in_use_is_refused_to_a_newcomer() {
    let topic = shared().client().topic(2);
    let (mut holder, _other) = pair(shared(), &[&topic], make_static);
    let before = holder.describe();
    assert_eq!(successor(&holder, &topic).heartbeat(), Err(UnreleasedInstanceId));
    assert_eq!(holder.describe(), before);
    assert_eq!(holder.heartbeat(), Ok(()));
}

#[test]
fn a_member_that_was_replaced_is_fenced() {
    let topic = shared().client().topic(2);
    let (mut old, mut other) = pair(shared(), &[&topic], make_static);
    old.leave_with(Consumer::STEP_OUT).unwrap();
    let mut new = successor(&old, &topic);
    settle(&mut [&mut new, &mut other], &[&topic]);

    let before = new.describe();
    assert_eq!(old.heartbeat(), Err(FencedInstanceId));
    assert_eq!(old.leave_with(Consumer::STEP_OUT), Err(FencedInstanceId));
    assert_eq!(old.leave(), Err(FencedInstanceId));
    assert_eq!(old.commit(&Commit::new(&topic, 0, 1)), Err(UnknownMemberId));
    assert_eq!(new.describe(), before);
}

#[test]
fn a_member_that_leaves_for_good_frees_its_partitions_and_its_instance_id() {
    let topic = shared().client().topic(2);
    let (mut old, mut other) = pair(shared(), &[&topic], make_static);
    old.leave().unwrap();
    settle(&mut [&mut other], &[&topic]);
    settle(&mut [&mut other, &mut successor(&old, &topic)], &[&topic]);
}

#[test]
fn an_administrator_removes_a_member_by_its_instance_id() {
    let topic = shared().client().topic(2);
    let (mut removed, mut other) = pair(shared(), &[&topic], make_static);
    let mut admin =
        Member { instance_id: removed.instance_id.clone(), ..Member::new(shared(), &other.group) };
    assert_eq!(admin.leave(), Ok(()));
    assert_eq!(admin.leave(), Err(UnknownMemberId));
    assert_eq!(removed.heartbeat(), Err(UnknownMemberId));
    settle(&mut [&mut other], &[&topic]);
}
