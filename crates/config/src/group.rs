//! A group's own settings: checking them, and laying them over the broker's.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use crate::key::Key;
use crate::table::group::*;
use crate::table::{self, broker};
use crate::values::Values;
use crate::{GroupTiming, SettingError, Settings};

/// Each key, with the broker keys for its least and its greatest value.
const LIMITS: [(&Key, [&Key; 2]); 2] = [(SESSION, SESSION_LIMITS), (HEARTBEAT, HEARTBEAT_LIMITS)];
const SESSION_LIMITS: [&Key; 2] = [broker::CONSUMER_SESSION_MIN, broker::CONSUMER_SESSION_MAX];
const HEARTBEAT_LIMITS: [&Key; 2] =
    [broker::CONSUMER_HEARTBEAT_MIN, broker::CONSUMER_HEARTBEAT_MAX];

impl Settings {
    /// Checks all the settings of a group: each on its own, against this node's limits, and
    /// against each other. Gives them in their canonical form, which is short.
    pub fn check_group_settings(
        &self,
        overrides: &BTreeMap<String, String>,
    ) -> Result<BTreeMap<String, String>, SettingError> {
        let canonical = |(name, value): (&String, &String)| -> Result<_, SettingError> {
            Ok((name.clone(), find(name)?.parse(value)?))
        };
        let overrides = overrides.iter().map(canonical).collect::<Result<_, _>>()?;
        let values = usable(&overrides);
        let lookup = self.values.for_group(&values);
        for (key, limits @ [min_key, max_key]) in LIMITS {
            let (min, max) = self.millis_between(limits).into_inner();
            if !(min..=max).contains(&lookup.get(key)) {
                let keys = format!("{} and {}", min_key.name, max_key.name);
                return Err(lookup.error(key, format!("use {min} to {max}, as {keys} say")));
            }
        }
        let (session, heartbeat): (u64, u64) = (lookup.get(SESSION), lookup.get(HEARTBEAT));
        if session <= heartbeat {
            let fix = format!("use more than {heartbeat}, or lower {}", HEARTBEAT.name);
            return Err(SESSION.error(Some(&session.to_string()), fix));
        }
        Ok(overrides)
    }

    /// `default` under a group's overrides. They passed the controller's limits when they were
    /// set, and this node's may be narrower.
    pub fn group_timing(
        &self,
        overrides: &BTreeMap<String, String>,
        default: GroupTiming,
    ) -> GroupTiming {
        let own = |key: &Key, limits| {
            let millis: u64 = overrides.get(key.name)?.parse().ok()?;
            let (min, max) = self.millis_between(limits).into_inner();
            Some(Duration::from_millis(millis.clamp(min, max)))
        };
        let session_timeout = own(SESSION, SESSION_LIMITS).unwrap_or(default.session_timeout);
        let heartbeat_interval =
            own(HEARTBEAT, HEARTBEAT_LIMITS).unwrap_or(default.heartbeat_interval);
        // Otherwise every member would be expelled between two heartbeats.
        if heartbeat_interval < session_timeout {
            GroupTiming { session_timeout, heartbeat_interval }
        } else {
            default
        }
    }

    /// Never empty, since loading checks the order.
    fn millis_between(&self, [min, max]: [&'static Key; 2]) -> RangeInclusive<u64> {
        self.lookup().get(min)..=self.lookup().get(max)
    }
}

pub(crate) fn usable(overrides: &BTreeMap<String, String>) -> Values {
    Values::usable(overrides, |name| table::find(KEYS, name))
}

fn find(name: &str) -> Result<&'static Key, SettingError> {
    table::find(KEYS, name).ok_or_else(|| SettingError::UnknownGroupKey {
        key: name.into(),
        nearest: table::meant(KEYS, name),
    })
}
