//! The checked text of the keys that are set, and how a key finds its value among synonyms,
//! broker-wide settings and defaults.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use crate::error::Quoted;
use crate::key::{Key, Preset, literal_trap};
use crate::sources::trim;
use crate::{SettingError, Source};

/// Invariant: every value came from [`Key::parse`] for its key.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Values(BTreeMap<&'static str, String>);

/// The broker keys that were set at run time, for this broker and for all.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Dynamic {
    pub own: Values,
    pub cluster: Values,
}

/// One place that has a value for a key.
pub(crate) struct Candidate<'a> {
    pub key: &'static Key,
    pub source: Source,
    /// `None` for a default that depends on the size of the cluster.
    pub text: Option<&'a str>,
}

impl Candidate<'_> {
    /// The value in the unit of `wanted`. Any negative time means "for ever", which is -1.
    pub fn value_for(&self, wanted: &Key) -> Option<String> {
        let text = self.text?;
        let (Some(from), Some(to)) = (self.key.unit_ms, wanted.unit_ms) else {
            return Some(text.into());
        };
        let time: i64 = text.parse().ok()?;
        Some(time.saturating_mul(from / to).max(-1).to_string())
    }
}

impl Values {
    /// Overrides are checked before they are stored. One that fails now was stored by another
    /// version, and must not take anything offline, so the next layer applies instead.
    pub fn usable(
        overrides: &BTreeMap<String, String>,
        find: fn(&str) -> Option<&'static Key>,
    ) -> Self {
        let mut values = Self::default();
        for (name, value) in overrides {
            _ = find(name).map(|key| values.set(key, value));
        }
        values
    }

    pub fn set(&mut self, key: &Key, text: &str) -> Result<(), SettingError> {
        self.0.insert(key.name, key.parse(text)?);
        Ok(())
    }

    /// The value that was given for exactly this key.
    pub fn explicit(&self, key: &Key) -> Option<&str> {
        self.0.get(key.name).map(String::as_str)
    }

    pub fn for_broker(&self) -> Lookup<'_> {
        Lookup { broker: self, dynamic: None, own: None }
    }

    pub fn for_topic<'a>(&'a self, topic: &'a Values) -> Lookup<'a> {
        Lookup { broker: self, dynamic: None, own: Some((Source::Topic, topic)) }
    }

    pub fn for_group<'a>(&'a self, group: &'a Values) -> Lookup<'a> {
        Lookup { broker: self, dynamic: None, own: Some((Source::Group, group)) }
    }
}

impl fmt::Debug for Values {
    /// Names only, since some values are secrets.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

/// Reads the values in force: those of broker keys, or else those of one topic or group.
#[derive(Clone, Copy)]
pub(crate) struct Lookup<'a> {
    broker: &'a Values,
    dynamic: Option<&'a Dynamic>,
    own: Option<(Source, &'a Values)>,
}

impl<'a> Lookup<'a> {
    pub fn under(self, dynamic: &'a Dynamic) -> Self {
        Self { dynamic: Some(dynamic), ..self }
    }

    /// Every value that `key` could take, the one in force first.
    pub fn candidates(self, key: &'static Key) -> impl Iterator<Item = Candidate<'a>> {
        let broker_key = if self.own.is_some() { key.inherits } else { Some(key) };
        let own = self.own.map(|(source, values)| (source, Some(values), Some(key)));
        let layers = [
            (Source::DynamicBroker, self.dynamic.map(|dynamic| &dynamic.own), broker_key),
            (Source::DynamicCluster, self.dynamic.map(|dynamic| &dynamic.cluster), broker_key),
            (Source::StaticBroker, Some(self.broker), broker_key),
        ];
        let set = own.into_iter().chain(layers).flat_map(|(source, values, key)| {
            key.into_iter().flat_map(Key::chain).filter_map(move |key| {
                Some(Candidate { key, source, text: Some(values?.explicit(key)?) })
            })
        });
        let defaults = broker_key.unwrap_or(key).chain().filter_map(|key| {
            let text = match key.preset {
                Preset::None => return None,
                Preset::Text(text) => Some(text),
                Preset::ReplicationFactor | Preset::MinInsyncReplicas => None,
            };
            Some(Candidate { key, source: Source::Default, text })
        });
        set.chain(defaults)
    }

    /// Whether the value in force is anything but a default.
    pub fn is_set(self, key: &'static Key) -> bool {
        self.candidates(key).next().is_some_and(|first| first.source != Source::Default)
    }

    /// `None` if the key has no value, or an empty one.
    pub fn text(self, key: &'static Key) -> Option<String> {
        self.candidates(key).next()?.value_for(key).filter(|text| !text.is_empty())
    }

    /// Leaves out empty items, such as the one after a trailing comma.
    pub fn list(self, key: &'static Key) -> Vec<String> {
        let text = self.text(key).unwrap_or_default();
        text.split(',').map(trim).filter(|item| !item.is_empty()).map(String::from).collect()
    }

    /// Parses a list whose items should look like `form`.
    pub fn items<T>(
        self,
        key: &'static Key,
        form: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Vec<T>, SettingError> {
        let malformed = |item: &str| {
            let hint = literal_trap(item).map(|trap| format!("; the value {trap}"));
            self.error(key, format!("write {} as {form}{}", Quoted(item), hint.unwrap_or_default()))
        };
        self.list(key).iter().map(|item| parse(item).ok_or_else(|| malformed(item))).collect()
    }

    /// `None` also where `T` cannot hold the value, as when -1 is read as an unsigned number.
    pub fn optional<T: FromStr>(self, key: &'static Key) -> Option<T> {
        self.text(key)?.parse().ok()
    }

    /// For a key that has a default, and whose check admits only what `T` can hold.
    pub fn get<T: FromStr>(self, key: &'static Key) -> T {
        self.optional(key).unwrap_or_else(|| panic!("the table leaves {} unreadable", key.name))
    }

    pub fn duration(self, key: &'static Key) -> Duration {
        Duration::from_millis(self.get(key))
    }

    /// Blames whichever synonym of `key` is in force.
    pub fn error(self, key: &'static Key, fix: impl Into<String>) -> SettingError {
        match self.candidates(key).next() {
            Some(first) => first.key.error(first.text, fix),
            None => key.error(None, fix),
        }
    }
}
