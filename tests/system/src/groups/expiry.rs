//! Offsets that expire, and the groups that go with them.
//!
//! `offsets.retention.minutes` is a minute at least, so these commits bring their own retention.

use std::sync::LazyLock;

use kafka_protocol::messages::*;
use klamm_harness::*;

use super::classic_state;

const LAST_COMMIT_WITH_RETENTION: i16 = 4;

/// It looks for expired offsets all the time.
fn broker() -> &'static Broker {
    static SHARED: LazyLock<Broker> = LazyLock::new(|| {
        let mut broker = Broker::new();
        broker.set("offsets.retention.check.interval.ms", 50);
        broker.set("group.initial.rebalance.delay.ms", 0);
        broker.start();
        broker
    });
    &SHARED
}

/// A new group with an offset that stays. Without one it could go in the middle of a first join.
fn lasting_group(client: &mut Client) -> String {
    let (group, topic) = (client.group(), client.topic(1));
    client.commit(&group, &Commit::new(&topic, 0, 1)).unwrap();
    group
}

/// Commits offset 7 of partition 0, to be kept for a millisecond.
fn commit_briefly(member: &mut Member, topic: &Topic) {
    let request = member.commit_request(&Commit::new(topic, 0, 7)).with_retention_time_ms(1);
    member.client.commit_with(LAST_COMMIT_WITH_RETENTION, &request).unwrap();
}

#[track_caller]
fn assert_stays(member: &mut Member, topic: &Topic) {
    for_a_while(|| assert_eq!(member.client.committed(&member.group, topic, 0), 7));
}

#[track_caller]
fn assert_expires(member: &mut Member, topic: &Topic) {
    wait_until("the offset expires", || member.client.committed(&member.group, topic, 0) == -1);
}

#[test]
fn each_offset_expires_by_itself_and_an_empty_group_goes_with_its_last() {
    let mut client = broker().client();
    let (group, topic) = (client.group(), client.topic(3));
    let commit = |client: &mut Client, version, partition, retention_ms| {
        let request = Commit::new(&topic, partition, 7).request(&group);
        client.commit_with(version, &request.with_retention_time_ms(retention_ms)).unwrap();
    };
    for version in versions::<OffsetCommitRequest>()
        .take_while(|&version| version <= LAST_COMMIT_WITH_RETENTION)
    {
        for (partition, retention_ms) in [(0, 3_600_000), (1, -1), (2, 1)] {
            commit(&mut client, version, partition, retention_ms);
        }
        wait_until("the offset expires", || client.committed(&group, &topic, 2) == -1);
        assert_eq!([0, 1].map(|partition| client.committed(&group, &topic, partition)), [7, 7]);
    }
    for partition in [0, 1] {
        commit(&mut client, LAST_COMMIT_WITH_RETENTION, partition, 1);
    }
    wait_until("the group is gone", || classic_state(&mut client, &group) == "Dead");
}

#[test]
fn an_empty_group_of_the_new_protocol_goes_if_it_has_no_offsets() {
    let mut member = Consumer::alone(broker(), &broker().client().topic(1));
    member.leave().unwrap();
    wait_until("the group is gone", || member.client.consumer_group(&member.group).is_err());
}

#[test]
fn the_offsets_of_a_topic_stay_while_a_member_subscribes_to_it() {
    let mut client = broker().client();
    let (subscribed, other) = (client.topic(1), client.topic(1));
    for is_converted in [false, true] {
        let group = lasting_group(&mut client);
        let mut classic = ClassicConsumer::new(broker(), &group, &subscribed);
        classic.take_everything();
        if is_converted {
            let mut idle = Consumer::new(broker(), &group, &[]);
            settle(&mut [&mut idle, &mut classic], &[&subscribed]);
        }
        let member = &mut classic.member;
        commit_briefly(member, &subscribed);
        commit_briefly(member, &other);
        assert_expires(member, &other);
        assert_eq!(client.committed(&group, &subscribed, 0), 7);
        member.leave().unwrap();
        assert_expires(member, &subscribed);
    }
}

#[test]
fn nothing_expires_in_the_middle_of_a_rebalance() {
    let mut client = broker().client();
    let (group, subscribed, other) = (lasting_group(&mut client), client.topic(1), client.topic(1));
    let [mut leader, mut newcomer] =
        [(); 2].map(|()| ClassicConsumer::new(broker(), &group, &subscribed).member);
    leader.settle();
    let joining = newcomer.start_join();
    leader.wait_for_rebalance();
    commit_briefly(&mut leader, &other);
    assert_stays(&mut leader, &other);
    leader.join();
    newcomer.finish_join(joining);
    assert_stays(&mut leader, &other);
    leader.sync(&[]).unwrap();
    assert_expires(&mut leader, &other);
}

#[test]
fn nothing_expires_while_a_group_of_another_protocol_type_has_members() {
    let mut client = broker().client();
    let (mut member, topic) = (Member::new(broker(), &lasting_group(&mut client)), client.topic(1));
    member.settle();
    commit_briefly(&mut member, &topic);
    assert_stays(&mut member, &topic);
    member.leave().unwrap();
    assert_expires(&mut member, &topic);
}
