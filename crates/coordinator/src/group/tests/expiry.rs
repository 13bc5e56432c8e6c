//! When offsets and groups expire, and what a deletion leaves behind.

use super::*;

const DAY: Duration = Duration::from_secs(24 * 3600);

fn bench() -> Bench {
    let mut bench = Bench::new();
    bench.configure(|settings| settings.consumer.timing.session_timeout = 100 * DAY);
    bench.fail_over();
    bench
}

fn topics_with_offsets(bench: &Bench, group: &str) -> Vec<String> {
    let offsets = bench.shard.fetch(group, None, &bench.topics);
    offsets.into_iter().map(|(topic, _)| topic.to_string()).collect()
}

fn assert_nothing_is_left(bench: &mut Bench) {
    assert_eq!(bench.shard.list(), []);
    bench.compact(bench.log.len());
    assert!(bench.log.iter().all(|record| crate::runtime::Record::value(record).is_none()));
}

fn member_of_t() -> Heartbeat {
    Heartbeat {
        member: Identity { member_id: "m".into(), instance_id: None },
        rebalance_timeout: Some(DAY),
        topics: Some(["t".into()].into()),
        owned: Some([].into()),
        ..Heartbeat::default()
    }
}

#[test]
fn without_members_each_offset_expires_a_retention_after_its_commit() {
    let (mut bench, group) = (bench(), &"g".into());
    bench.commit(group, commit_request("t", 0, 1));
    bench.advance(3 * DAY);
    bench.commit(group, commit_request("u", 0, 1));
    bench.advance(5 * DAY);
    assert_eq!(topics_with_offsets(&bench, group), ["u"]);
    bench.advance(3 * DAY);
    assert_nothing_is_left(&mut bench);
}

#[test]
fn a_subscribed_topic_keeps_its_offsets_until_a_retention_after_the_last_member_left() {
    let (mut bench, group) = (bench(), &"g".into());
    ["t", "u"].iter().for_each(|topic| _ = bench.commit(group, commit_request(topic, 0, 1)));
    bench.beat(group, member_of_t()).unwrap();
    bench.advance(30 * DAY);
    assert_eq!(topics_with_offsets(&bench, group), ["t"]);

    bench.beat(group, Heartbeat { epoch: Heartbeat::LEAVE, ..member_of_t() }).unwrap();
    bench.advance(3 * DAY);
    bench.join(group, Join { can_retry_with_id: true, ..join_request("one who never comes back") });
    bench.advance(3 * DAY);
    bench.fail_over();
    bench.advance(DAY / 2);
    assert_eq!(topics_with_offsets(&bench, group), ["t"]);
    bench.advance(DAY);
    assert_nothing_is_left(&mut bench);
}

#[test]
fn nothing_expires_in_the_middle_of_a_rebalance() {
    let (mut bench, group) = (bench(), &"g".into());
    bench.configure(|settings| settings.session_timeout_max = 100 * DAY);
    bench.commit(group, commit_request("t", 0, 1));
    let patient =
        Join { session_timeout: 50 * DAY, rebalance_timeout: 50 * DAY, ..join_request("a") };
    bench.join(group, patient);
    bench.advance(10 * DAY);
    assert_eq!(bench.shard.list()[0].state, GroupState::CompletingRebalance);
    assert_eq!(topics_with_offsets(&bench, group), ["t"]);
}

#[test]
fn a_group_with_many_offsets_is_deleted_in_small_writes() {
    let (mut bench, group) = (bench(), &"g".repeat(16_000).into());
    for topic in (0..100).map(|number| format!("t{number}")) {
        bench.topics.create(&topic);
        bench.commit(group, commit_request(&topic, 0, 1));
    }
    bench.beat(group, member_of_t()).unwrap();
    assert_eq!(bench.ask(|shard, step| shard.delete(group, step)), Err(ErrorCode::NonEmptyGroup));
    bench.beat(group, Heartbeat { epoch: Heartbeat::LEAVE, ..member_of_t() }).unwrap();
    while !bench.ask(|shard, step| shard.delete(group, step)).unwrap() {}
    assert!(bench.largest_write < 40);
    assert_nothing_is_left(&mut bench);
}
