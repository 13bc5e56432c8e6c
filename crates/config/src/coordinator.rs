//! The settings of the group coordinator, which hold for all groups.

use std::time::Duration;

use crate::key::Key;
use crate::load::check_order;
use crate::table::broker::*;
use crate::values::Lookup;
use crate::{SettingError, Warning};

#[derive(Clone, Debug, PartialEq)]
pub struct GroupSettings {
    pub offsets_partitions: i32,
    /// `None` means the smaller of 3 and the cluster's size.
    pub offsets_replication_factor: Option<i16>,
    pub offsets_segment_bytes: u64,
    pub offsets_retention: Duration,
    /// How often expired offsets are looked for.
    pub offsets_retention_interval: Duration,
    pub commit_timeout: Duration,
    pub metadata_bytes_max: usize,
    pub initial_rebalance_delay: Duration,
    pub session_timeout_min: Duration,
    pub session_timeout_max: Duration,
    pub size_max: usize,
    pub consumer: ConsumerGroupSettings,
}

/// For groups of the consumer protocol, in which the broker assigns the partitions.
#[derive(Clone, Debug, PartialEq)]
pub struct ConsumerGroupSettings {
    pub enabled: bool,
    /// For a group that has no settings of its own.
    pub timing: GroupTiming,
    pub size_max: usize,
    /// Invariant: not empty, and without repeats. The first serves a group that asks for none.
    pub assignors: Vec<Assignor>,
    pub migration: MigrationPolicy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GroupTiming {
    pub session_timeout: Duration,
    pub heartbeat_interval: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Assignor {
    Uniform,
    Range,
}

impl Assignor {
    /// What a consumer asks for in `group.remote.assignor`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }

    fn from_setting(item: &str) -> Option<Self> {
        match item {
            "uniform" | "org.apache.kafka.coordinator.group.assignor.UniformAssignor" => {
                Some(Self::Uniform)
            }
            "range" | "org.apache.kafka.coordinator.group.assignor.RangeAssignor" => {
                Some(Self::Range)
            }
            _ => None,
        }
    }
}

/// Which ways a group with members may change its protocol. Up is from classic to consumer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MigrationPolicy {
    pub upgrades: bool,
    pub downgrades: bool,
}

impl MigrationPolicy {
    pub(crate) fn from_setting(word: &str) -> Option<Self> {
        let (upgrades, downgrades) = match word.to_ascii_lowercase().as_str() {
            "bidirectional" => (true, true),
            "upgrade" => (true, false),
            "downgrade" => (false, true),
            "disabled" => (false, false),
            _ => return None,
        };
        Some(Self { upgrades, downgrades })
    }
}

pub(crate) fn read(
    lookup: Lookup<'_>,
    warnings: &mut Vec<Warning>,
) -> Result<GroupSettings, SettingError> {
    check_order(lookup, GROUP_SESSION_MIN, GROUP_SESSION_MAX)?;
    Ok(GroupSettings {
        offsets_partitions: lookup.get(OFFSETS_PARTITIONS),
        offsets_replication_factor: lookup.optional(OFFSETS_REPLICATION_FACTOR),
        offsets_segment_bytes: lookup.get(OFFSETS_SEGMENT_BYTES),
        offsets_retention: Duration::from_secs(60 * lookup.get::<u64>(OFFSETS_RETENTION)),
        offsets_retention_interval: lookup.duration(OFFSETS_RETENTION_INTERVAL),
        commit_timeout: lookup.duration(COMMIT_TIMEOUT),
        metadata_bytes_max: lookup.get(OFFSET_METADATA_BYTES_MAX),
        initial_rebalance_delay: lookup.duration(INITIAL_REBALANCE_DELAY),
        session_timeout_min: lookup.duration(GROUP_SESSION_MIN),
        session_timeout_max: lookup.duration(GROUP_SESSION_MAX),
        size_max: lookup.get(GROUP_SIZE_MAX),
        consumer: ConsumerGroupSettings {
            enabled: offers_consumer_protocol(lookup, warnings)?,
            timing: timing(lookup)?,
            size_max: lookup.get(CONSUMER_SIZE_MAX),
            assignors: assignors(lookup)?,
            migration: MigrationPolicy::from_setting(&lookup.get::<String>(CONSUMER_MIGRATION))
                .expect("the table admits only policies"),
        },
    })
}

fn offers_consumer_protocol(
    lookup: Lookup<'_>,
    warnings: &mut Vec<Warning>,
) -> Result<bool, SettingError> {
    let protocols = lookup.list(REBALANCE_PROTOCOLS);
    let has = |name| protocols.iter().any(|protocol| protocol == name);
    if !has("classic") {
        return Err(lookup.error(REBALANCE_PROTOCOLS, "add classic, which cannot be turned off"));
    }
    if has("share") || has("streams") {
        let message = "names share or streams, which have no effect yet";
        warnings.push(Warning::new(REBALANCE_PROTOCOLS.name, message));
    }
    Ok(has("consumer"))
}

fn timing(lookup: Lookup<'_>) -> Result<GroupTiming, SettingError> {
    let within = |min, key: &'static Key, max| {
        check_order(lookup, min, max)?;
        check_order(lookup, min, key)?;
        check_order(lookup, key, max)?;
        Ok(lookup.duration(key))
    };
    let session_timeout = within(CONSUMER_SESSION_MIN, CONSUMER_SESSION, CONSUMER_SESSION_MAX)?;
    let heartbeat_interval =
        within(CONSUMER_HEARTBEAT_MIN, CONSUMER_HEARTBEAT, CONSUMER_HEARTBEAT_MAX)?;
    if heartbeat_interval >= session_timeout {
        let (limit, other) = (session_timeout.as_millis(), CONSUMER_SESSION.name);
        let fix = format!("use less than {limit}, or raise {other}");
        return Err(lookup.error(CONSUMER_HEARTBEAT, fix));
    }
    Ok(GroupTiming { session_timeout, heartbeat_interval })
}

fn assignors(lookup: Lookup<'_>) -> Result<Vec<Assignor>, SettingError> {
    let named = lookup.items(CONSUMER_ASSIGNORS, "uniform or range", Assignor::from_setting)?;
    let mut assignors = Vec::new();
    for assignor in named {
        if !assignors.contains(&assignor) {
            assignors.push(assignor);
        }
    }
    if assignors.is_empty() {
        return Err(lookup.error(CONSUMER_ASSIGNORS, "use uniform, range or both"));
    }
    Ok(assignors)
}
