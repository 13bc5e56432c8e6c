//! The broker's limits on a group's size and on a member's silence.

use kafka_protocol::ResponseError::*;
use klamm_harness::*;

use super::admit;
use super::consumer::{make_static, pair};

#[test]
fn a_full_group_refuses_newcomers_but_not_its_own_members() {
    let mut broker = Broker::new();
    broker.set("group.max.size", 2).set("group.consumer.max.size", 2);
    broker.set("group.initial.rebalance.delay.ms", 0).start();

    let mut leader = Member::alone(&broker);
    let [mut follower, mut third] = [(); 2].map(|()| Member::new(&broker, &leader.group));
    admit(&mut leader, &mut follower);
    leader.sync(&[]).unwrap();
    assert_eq!(
        outcome(third.client.ask(&third.join_request()).error_code),
        Err(GroupMaxSizeReached)
    );
    assert_eq!(follower.join().generation_id, leader.generation);
    assert_eq!(leader.heartbeat(), Ok(()));

    let topic = broker.client().topic(2);
    let (mut first, mut second) = pair(&broker, &[&topic], |_| {});
    let before = first.describe();
    let mut third = Consumer::new(&broker, &first.group, &[&topic]);
    assert_eq!(third.heartbeat(), Err(GroupMaxSizeReached));
    let mut classic = ClassicConsumer::new(&broker, &first.group, &topic).member;
    assert_eq!(
        outcome(classic.client.ask(&classic.join_request()).error_code),
        Err(GroupMaxSizeReached)
    );
    assert_eq!(first.describe(), before);

    (second.epoch, second.owned) = (Consumer::JOIN, Partitions::new());
    assert_eq!(second.heartbeat(), Ok(()));
    second.leave().unwrap();
    settle(&mut [&mut first, &mut third], &[&topic]);
}

#[test]
fn a_consumer_that_falls_silent_or_stays_out_is_removed_after_its_session() {
    let mut broker = Broker::new();
    for (key, value) in [("session.timeout.ms", 2_000), ("heartbeat.interval.ms", 200)] {
        broker.set(&format!("group.consumer.{key}"), value);
        broker.set(&format!("group.consumer.min.{key}"), value);
    }
    broker.start();
    let topic = broker.client().topic(3);
    let (mut survivor, mut away) = pair(&broker, &[&topic], make_static);
    let mut silent = Consumer::new(&broker, &survivor.group, &[&topic]);
    settle(&mut [&mut survivor, &mut away, &mut silent], &[&topic]);

    away.leave_with(Consumer::STEP_OUT).unwrap();
    settle(&mut [&mut survivor], &[&topic]);
    assert_eq!(silent.heartbeat(), Err(UnknownMemberId));
    assert_eq!(away.heartbeat(), Err(UnknownMemberId));
}
