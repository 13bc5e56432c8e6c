//! The series that stand in for kafka_exporter, on one broker.

use std::ops::RangeInclusive;

use klamm_harness::*;

use crate::MIB;

const LAG: &str = "kafka_consumergroup_lag";
const LAG_SECONDS: &str = "kafka_consumergroup_lag_seconds";
const MEMBERS: &str = "kafka_consumergroup_members";
const OMITTED: &str = "klamm_exporter_series_omitted";
const HOUR_MS: i64 = 3_600_000;

/// A scrape that no timeout has left gaps in.
#[track_caller]
fn scrape(broker: &Broker) -> Metrics {
    eventually("a scrape is complete", || {
        let metrics = broker.metrics();
        let failed = metrics.sum("klamm_exporter_lookups_failed", &[]);
        (failed == Some(0.0)).then_some(metrics).ok_or(failed)
    })
}

/// Commits in partition 0, and checks the lag and which time its age counts from.
#[track_caller]
fn assert_lag(broker: &Broker, topic: &Topic, offset: i64, lag: u32, since: RangeInclusive<i64>) {
    let mut client = broker.client();
    let group = client.group();
    client.commit(&group, &Commit::new(topic, 0, offset)).unwrap();
    let (before, metrics, after) = (now_ms(), scrape(broker), now_ms());
    let labels = [("consumergroup", &*group), ("topic", &topic.name), ("partition", "0")];
    assert_eq!(metrics.sum(LAG, &labels), Some(lag.into()));
    let age_ms = (metrics.sum(LAG_SECONDS, &labels).unwrap() * 1000.0).round() as i64;
    let possible = (before - since.end()).max(0)..=(after - since.start()).max(0);
    assert!(possible.contains(&age_ms), "{age_ms} is not in {possible:?}");
}

fn at(time: i64) -> RangeInclusive<i64> {
    time..=time
}

/// An age of 0.
const NONE: RangeInclusive<i64> = i64::MAX..=i64::MAX;

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn a_group_and_its_topic_have_kafka_exporters_series_until_the_topic_goes() {
    let broker = Broker::started();
    let (mut member, mut client) = (Member::alone(&broker), broker.client());
    let topic = client.topic(3);
    for (partition, offset) in [(0, 1), (1, 3)] {
        client.append(&topic, partition, &Batch::of(["a", "b", "c", "d", "e"]));
        member.commit(&Commit::new(&topic, partition, offset)).unwrap();
    }
    client.delete_records(&topic, 1, 2).unwrap();

    let (metrics, of_topic) = (scrape(&broker), ("topic", &*topic.name));
    for (name, expected) in [
        ("kafka_topic_partition_current_offset", [5, 5, 0]),
        ("kafka_topic_partition_oldest_offset", [0, 2, 0]),
        ("kafka_topic_partition_leader", [Broker::ID; 3]),
        ("kafka_topic_partition_leader_is_preferred", [1; 3]),
        ("kafka_topic_partition_replicas", [1; 3]),
        ("kafka_topic_partition_in_sync_replica", [1; 3]),
        ("kafka_topic_partition_under_replicated_partition", [0; 3]),
        ("kafka_consumergroup_current_offset", [1, 3, -1]),
        (LAG, [4, 2, -1]),
    ] {
        let found = ["0", "1", "2"].map(|at| metrics.sum(name, &[of_topic, ("partition", at)]));
        assert_eq!(found, expected.map(|value| Some(value.into())), "{name}");
    }
    let (id, address) = (Broker::ID.to_string(), broker.address().to_string());
    let of_group = ("consumergroup", &*member.group);
    for (name, labels, expected) in [
        ("kafka_brokers", &[][..], 1),
        ("kafka_broker_info", &[("id", &*id), ("address", &*address)], 1),
        ("kafka_topic_partitions", &[of_topic], 3),
        (MEMBERS, &[of_group], 1),
        ("kafka_consumergroup_current_offset_sum", &[of_group, of_topic], 4),
        ("kafka_consumergroup_lag_sum", &[of_group, of_topic], 6),
        (OMITTED, &[], 0),
    ] {
        assert_eq!(metrics.sum(name, labels), Some(expected.into()), "{name}");
    }

    client.delete(&topic);
    assert!(!broker.get("/metrics").body.contains(&topic.name));
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn lag_in_seconds_is_the_age_of_the_next_record_that_the_group_would_get() {
    let broker = Broker::started();
    let mut client = broker.client();
    let topic = client.topic(1);
    let times = [5, 4, 3, 2, 1, 0].map(|hours| now_ms() - hours * HOUR_MS - HOUR_MS / 2);
    let record = |value: &str, place: usize| Record::new(value).at(times[place]);
    let large = "x".repeat(MIB / 4);
    client.append(&topic, 0, &Batch::new([record("a", 0), record("b", 1)]));
    client.append(&topic, 0, &Batch::new([record("c", 2), record("d", 3)]).compressed(Codec::Gzip));
    client.append(&topic, 0, &Batch::new([record(&large, 4), record("f", 5)]));

    for offset in 0..5 {
        assert_lag(&broker, &topic, offset, 6 - offset as u32, at(times[offset as usize]));
    }
    // A large batch is dated by its first record.
    assert_lag(&broker, &topic, 5, 1, at(times[4]));
    assert_lag(&broker, &topic, 6, 0, NONE);
    assert_lag(&broker, &topic, 99, 0, NONE);

    client.delete_records(&topic, 0, 3).unwrap();
    assert_lag(&broker, &topic, 0, 6, at(times[3]));
    client.delete_records(&topic, 0, 6).unwrap();
    assert_lag(&broker, &topic, 0, 6, NONE);

    let stamped = client.topic_with(1, &[("message.timestamp.type", "LogAppendTime")]);
    let before = now_ms();
    client.append(&stamped, 0, &Batch::new([record("a", 0)]));
    assert_lag(&broker, &stamped, 0, 1, before..=now_ms());
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn the_limit_drops_idle_groups_first_and_leaves_room_for_partitions() {
    let mut broker = Broker::new();
    broker.set("exporter.series.max", 1000).start();
    let (mut member, mut client) = (Member::alone(&broker), broker.client());
    let topic = client.topic(200);
    let commit = Commit::new(&topic, 0, 0);
    let (idle, overlong) = (client.group(), "g".repeat(513));
    member.commit(&commit).unwrap();
    client.commit(&idle, &commit).unwrap();
    eventually("the overlong group commits", || client.commit(&overlong, &commit));

    let limited = scrape(&broker);
    assert!(limited.exported().count() <= 1000);
    assert_eq!(limited.sum(MEMBERS, &[("consumergroup", &member.group)]), Some(1.0));
    assert!(limited.sum(LAG, &[("consumergroup", &member.group)]).is_some());
    assert!(limited.sum(LAG, &[("consumergroup", &idle)]).is_none());
    assert!(limited.sum("kafka_topic_partition_leader", &[]).is_some());

    broker.stop();
    broker.unset("exporter.series.max").start();
    let total =
        |metrics: &Metrics| metrics.exported().count() as f64 + metrics.sum(OMITTED, &[]).unwrap();
    let whole = scrape(&broker);
    assert_eq!(total(&whole), total(&limited));
    assert!(whole.sum(LAG, &[("consumergroup", &idle)]).is_some());
    assert!(whole.sum(MEMBERS, &[("consumergroup", &overlong)]).is_none());

    broker.stop();
    broker.set("exporter.series.max", 0).start();
    assert_eq!(broker.metrics().exported().count(), 0);
}
