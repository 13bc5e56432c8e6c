//! The broker keys that change at run time, for one broker or for the whole cluster.

use std::collections::BTreeMap;

use crate::key::{Effect, Key};
use crate::load::{check_order, upkeep};
use crate::table::broker::*;
use crate::table::security::*;
use crate::table::{self, NODE_KEYS, topic as topic_keys};
use crate::values::{Dynamic, Lookup, Values};
use crate::{SettingError, Settings, Warning, limits, moves, topic};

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

/// Of [`Settings::limits`].
const LIMITS: &[&Key] = &[
    CONNECTIONS_MAX,
    CONNECTIONS_PER_IP,
    CONNECTIONS_BY_IP,
    CONNECTION_RATE,
    BATCH_BYTES_MAX,
    NEW_PARTITIONS_MAX,
    PARTITIONS_MAX,
];

/// Each with the limit that it must stay within. Without tiered storage Kafka only checks them too.
const LOCAL_RETENTION: [(&Key, &Key); 2] =
    [(LOCAL_RETENTION_MS, RETENTION_MS), (LOCAL_RETENTION_BYTES, RETENTION_BYTES)];
const UNLIMITED: i64 = -1;

/// Whether a broker key may change at run time.
pub(crate) fn is_dynamic(key: &Key) -> bool {
    let defaults = topic_keys::KEYS.iter().filter_map(|key| key.inherits);
    (defaults.filter(|key| matches!(key.effect, Effect::Full | Effect::Obsolete)))
        .chain([UPKEEP, LIMITS, STORES, moves::KEYS].into_iter().flatten().copied())
        .chain(LOCAL_RETENTION.map(|(local, _)| local))
        .chain([DELETED_RETENTION])
        .any(|dynamic| dynamic.name == key.name)
}

/// Whether the value of a node's key must not be shown. That of an unknown one may be a secret too.
pub fn is_secret(name: &str) -> bool {
    table::find_scoped(name).is_none_or(|(key, _)| key.is_sensitive())
}

/// Whether a node's key is about a key store or a trust store.
pub fn is_for_stores(name: &str) -> bool {
    table::find_scoped(name).is_some_and(|(key, _)| STORES.iter().any(|own| own.name == key.name))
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
        let lookup = self.values.for_broker().under(&dynamic);
        Self {
            upkeep: upkeep(lookup),
            moves: moves::read(lookup),
            limits: limits::read(lookup, &self.network.listeners)
                .unwrap_or_else(|_| self.limits.clone()),
            security: self.security.with_stores(lookup).unwrap_or_else(|_| self.security.clone()),
            log: topic::log_settings(self.values.for_topic(&Values::default()).under(&dynamic)),
            topics: crate::load::topics(lookup),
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
            find(name)
                .ok_or_else(|| not_dynamic(name))?
                .parse(value)
                .map_err(|error| error.written_as(name))?;
        }
        let settings = self.with_dynamic(cluster, own);
        let lookup = settings.lookup();
        limits::read(lookup, &self.network.listeners)?;
        check_order(lookup, COMPACTION_LAG_MIN, COMPACTION_LAG_MAX)?;
        LOCAL_RETENTION.iter().try_for_each(|(local, whole)| check_within(lookup, local, whole))
    }

    /// Fails if what was set at run time leaves one of this node's listeners without a key.
    pub fn check_stores(&self) -> Result<(), SettingError> {
        self.security.with_stores(self.lookup()).map(drop)
    }

    /// One for each key that was set at run time and does nothing.
    pub fn dynamic_warnings(&self) -> Vec<Warning> {
        let Dynamic { own, cluster } = &self.dynamic;
        let set = NODE_KEYS
            .iter()
            .filter(|key| own.explicit(key.name).or(cluster.explicit(key.name)).is_some());
        set.filter_map(|key| key.warning()).collect()
    }

    /// Reads the broker keys through all their layers.
    pub(crate) fn lookup(&self) -> Lookup<'_> {
        self.values.for_broker().under(&self.dynamic)
    }
}

fn find(name: &str) -> Option<&'static Key> {
    table::find_scoped(name).map(|(key, _)| key).filter(|key| is_dynamic(key))
}

fn not_dynamic(name: &str) -> SettingError {
    let stands_in_for = NODE_KEYS.iter().copied().find(|key| key.chain().any(|k| k.name == name));
    let for_all_topics = || table::find(topic_keys::KEYS, name)?.inherits;
    let misspelt = || table::find(&NODE_KEYS, table::nearest(&NODE_KEYS, name)?);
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
