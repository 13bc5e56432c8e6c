//! The broker keys that change at run time, for one broker or for the whole cluster.

use std::collections::BTreeMap;

use crate::key::{Effect, Key};
use crate::load::{check_order, upkeep};
use crate::table::broker::*;
use crate::table::{self, topic as topic_keys};
use crate::values::{Dynamic, Lookup, Values};
use crate::{SettingError, Settings, Warning, topic};

/// The keys behind [`Settings::upkeep`], which is read anew for each round of work.
const UPKEEP: &[&Key] = &[
    RETENTION_CHECK_INTERVAL,
    CLEANER_ENABLE,
    CLEANER_BACKOFF,
    CLEANER_MAP_BYTES,
    CLEANER_RATE,
    SCRUB_RATE,
    SCRUB_INTERVAL,
    RESERVED_BYTES,
    MOVE_RATE,
];

/// Each with the limit that it must stay within. Without tiered storage Kafka only checks them too.
const LOCAL_RETENTION: [(&Key, &Key); 2] =
    [(LOCAL_RETENTION_MS, RETENTION_MS), (LOCAL_RETENTION_BYTES, RETENTION_BYTES)];
const UNLIMITED: i64 = -1;

/// Whether a broker key may change at run time.
pub(crate) fn is_dynamic(key: &Key) -> bool {
    let defaults = topic_keys::KEYS.iter().filter_map(|key| key.inherits);
    (defaults.filter(|key| matches!(key.effect, Effect::Full | Effect::Obsolete)))
        .chain(UPKEEP.iter().copied())
        .chain(LOCAL_RETENTION.map(|(local, _)| local))
        .any(|dynamic| dynamic.name == key.name)
}

impl Settings {
    /// These settings under what was set at run time for all brokers and for this one, in place of
    /// whatever they were under before.
    pub fn with_dynamic(
        &self,
        cluster: &BTreeMap<String, String>,
        own: &BTreeMap<String, String>,
    ) -> Self {
        let usable = |overrides| Values::usable(overrides, find);
        let dynamic = Dynamic { own: usable(own), cluster: usable(cluster) };
        Self {
            upkeep: upkeep(self.values.for_broker().under(&dynamic)),
            log: topic::log_settings(self.values.for_topic(&Values::default()).under(&dynamic)),
            dynamic,
            ..self.clone()
        }
    }

    /// Checks each of `own` on its own, and then all that would be in force against each other.
    pub fn check_dynamic(
        &self,
        cluster: &BTreeMap<String, String>,
        own: &BTreeMap<String, String>,
    ) -> Result<(), SettingError> {
        for (name, value) in own {
            find(name).ok_or_else(|| not_dynamic(name))?.parse(value)?;
        }
        let settings = self.with_dynamic(cluster, own);
        let lookup = settings.lookup();
        check_order(lookup, COMPACTION_LAG_MIN, COMPACTION_LAG_MAX)?;
        LOCAL_RETENTION.iter().try_for_each(|(local, whole)| check_within(lookup, local, whole))
    }

    /// One for each key that was set at run time and does nothing.
    pub fn dynamic_warnings(&self) -> Vec<Warning> {
        let Dynamic { own, cluster } = &self.dynamic;
        let set = KEYS.iter().filter(|key| own.explicit(key).or(cluster.explicit(key)).is_some());
        set.filter_map(|key| key.warning()).collect()
    }

    /// Reads the broker keys through all their layers.
    pub(crate) fn lookup(&self) -> Lookup<'_> {
        self.values.for_broker().under(&self.dynamic)
    }
}

fn find(name: &str) -> Option<&'static Key> {
    table::find(KEYS, name).filter(|key| is_dynamic(key))
}

fn not_dynamic(name: &str) -> SettingError {
    let stands_in_for = KEYS.iter().copied().find(|key| key.chain().any(|k| k.name == name));
    let for_all_topics = || table::find(topic_keys::KEYS, name)?.inherits;
    let misspelt = || table::find(KEYS, table::nearest(KEYS, name)?);
    let meant = stands_in_for.or_else(for_all_topics).or_else(misspelt);
    let nearest = meant.filter(|key| is_dynamic(key)).map(|key| key.name);
    SettingError::NotDynamic { key: name.into(), nearest }
}

fn check_within(
    lookup: Lookup<'_>,
    local: &'static Key,
    whole: &'static Key,
) -> Result<(), SettingError> {
    let (part, limit): (i64, i64) = (lookup.get(local), lookup.get(whole));
    if limit >= 0 && (part == UNLIMITED || part > limit) {
        return Err(lookup.error(local, format!("use 0 to {limit}, or raise {}", whole.name)));
    }
    Ok(())
}
