//! The settings of all groups, and of one.

use std::time::Duration;

use klamm_config::{Assignor, GroupTiming, MigrationPolicy};

use crate::{assert_refused, overrides, settings, warnings};

const WIDE: &str = "group.consumer.min.session.timeout.ms=1000";

fn timing(session_ms: u64, heartbeat_ms: u64) -> GroupTiming {
    GroupTiming {
        session_timeout: Duration::from_millis(session_ms),
        heartbeat_interval: Duration::from_millis(heartbeat_ms),
    }
}

#[test]
fn the_consumer_protocol_is_read_in_kafkas_spellings() {
    let consumer = |text| settings(text).groups.consumer;
    assert!(consumer("").enabled);
    assert!(!consumer("group.coordinator.rebalance.protocols=classic").enabled);
    assert_eq!(warnings("group.coordinator.rebalance.protocols=classic,streams").len(), 1);
    assert_eq!(consumer("").timing, timing(45_000, 5_000));
    assert_eq!(consumer("").assignors, [Assignor::Uniform, Assignor::Range]);
    let by_class =
        "group.consumer.assignors=org.apache.kafka.coordinator.group.assignor.RangeAssignor,range";
    assert_eq!(consumer(by_class).assignors, [Assignor::Range]);
    let one_way = MigrationPolicy { upgrades: true, downgrades: false };
    assert_eq!(consumer("group.consumer.migration.policy=UPGRADE").migration, one_way);
    let retention = settings("offsets.retention.minutes=2").groups.offsets_retention;
    assert_eq!(retention, Duration::from_secs(120));
}

#[test]
fn a_consumer_protocol_that_cannot_work_is_refused() {
    for (setting, advice) in [
        ("group.coordinator.rebalance.protocols=consumer", "add classic"),
        ("group.consumer.assignors=", "uniform, range or both"),
        ("group.consumer.assignors=sticky", "uniform or range"),
        ("group.consumer.migration.policy=sideways", "one of bidirectional"),
        ("group.consumer.session.timeout.ms=6000", "use at least 45000"),
        ("group.consumer.heartbeat.interval.ms=20000", "use at most 15000"),
    ] {
        assert_refused(setting, setting.split_once('=').unwrap().0, advice);
    }
    let silent = format!("{WIDE} group.consumer.session.timeout.ms=5000");
    assert_refused(&silent, "group.consumer.heartbeat.interval.ms", "use less than 5000");
}

#[test]
fn a_groups_settings_are_checked_and_kept_short() {
    let check = |text| settings(WIDE).check_group_settings(&overrides(text));
    let padded = check("consumer.session.timeout.ms=+0006000");
    assert_eq!(padded, Ok(overrides("consumer.session.timeout.ms=6000")));
    for (text, advice) in [
        ("consumer.session.timeout.ms=999", "use 1000 to 60000"),
        ("consumer.session.timeout.ms=5000", "use more than 5000"),
        ("group.consumer.session.timeout.ms=6000", "did you mean consumer.session.timeout.ms?"),
    ] {
        let error = check(text).unwrap_err().to_string();
        assert!(error.contains(advice), "{error}");
    }
}

#[test]
fn a_groups_timing_stays_within_the_brokers_limits() {
    let default = timing(45_000, 5_000);
    let in_force = |broker, own| settings(broker).group_timing(&overrides(own), default);
    assert_eq!(in_force("", ""), default);
    assert_eq!(in_force(WIDE, "consumer.session.timeout.ms=6000"), timing(6_000, 5_000));
    assert_eq!(in_force("", "consumer.session.timeout.ms=6000"), default);
    assert_eq!(in_force("", "consumer.heartbeat.interval.ms=20000"), timing(45_000, 15_000));
    assert_eq!(in_force(WIDE, "consumer.session.timeout.ms=2000"), default);
}
