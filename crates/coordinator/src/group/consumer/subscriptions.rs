//! Which topics the members of a group want.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use klamm_types::TopicId;
use regex::bytes::{Regex, RegexBuilder};

use crate::group::Text;
use crate::runtime::Topics;

/// Bounds a compiled pattern, and so the time that compiling and matching take.
const REGEX_BYTES_MAX: usize = 1 << 20;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subscription {
    pub names: BTreeSet<Text>,
    /// In RE2's syntax, and matched against whole names. Empty for none.
    pub regex: Text,
}

/// Topics, each with its number of partitions.
pub type Resolved = BTreeMap<TopicId, i32>;

pub fn compile(pattern: &str) -> Result<Regex, regex::Error> {
    let pattern = expand_quotes(pattern);
    // Names are ASCII. Unicode classes would be huge, and slow to compile whatever the size limit.
    let mut flags =
        pattern.split("(?").skip(1).filter_map(|rest| rest.split([':', ')', '<']).next());
    if flags.any(|flags| flags.contains('u')) {
        return Err(regex::Error::Syntax("there is no flag u".into()));
    }
    let build = |pattern: &str| {
        RegexBuilder::new(pattern).unicode(false).size_limit(REGEX_BYTES_MAX).build()
    };
    // By itself first, since the brackets around it could make up for unbalanced ones.
    build(&pattern).and_then(|_| build(&format!("^(?:{pattern})$")))
}

/// RE2 takes what stands between `\Q` and `\E` literally, which Java's `Pattern.quote` relies on.
fn expand_quotes(mut pattern: &str) -> String {
    let mut expanded = String::new();
    while let Some((before, escaped)) = pattern.split_once('\\') {
        expanded.push_str(before);
        if let Some(quoted) = escaped.strip_prefix('Q') {
            let literal;
            (literal, pattern) = quoted.split_once("\\E").unwrap_or((quoted, ""));
            expanded.push_str(&regex::escape(literal));
        } else {
            let mut rest = escaped.chars();
            expanded.extend(['\\'].into_iter().chain(rest.next()));
            pattern = rest.as_str();
        }
    }
    expanded + pattern
}

/// Members mostly want the same, so each distinct subscription is resolved once.
#[derive(Debug, Default)]
pub struct Subscriptions {
    distinct: BTreeMap<Arc<Subscription>, Shared>,
    /// The snapshot that all were resolved against, and the hash of the result.
    resolved: Option<(Weak<dyn Topics>, i64)>,
}

#[derive(Debug)]
struct Shared {
    members: usize,
    regex: Option<Regex>,
    topics: Resolved,
}

impl Subscriptions {
    pub fn add(&mut self, subscription: &Arc<Subscription>) {
        let shared = self.distinct.entry(subscription.clone()).or_insert_with(|| {
            self.resolved = None;
            let pattern = Some(&subscription.regex).filter(|pattern| !pattern.is_empty());
            let regex = pattern.and_then(|pattern| compile(pattern).ok());
            Shared { members: 0, regex, topics: Resolved::new() }
        });
        shared.members += 1;
    }

    pub fn remove(&mut self, subscription: &Subscription) {
        match self.distinct.get_mut(subscription) {
            Some(shared) if shared.members > 1 => shared.members -= 1,
            _ => {
                self.distinct.remove(subscription);
                self.resolved = None;
            }
        }
    }

    pub fn includes(&self, topic: &str) -> bool {
        self.distinct.iter().any(|(subscription, Shared { regex, .. })| {
            subscription.names.contains(topic)
                || regex.as_ref().is_some_and(|r| r.is_match(topic.as_bytes()))
        })
    }

    /// Brings them up to date with `topics`, and gives a hash that every broker would come to.
    pub fn resolve(&mut self, topics: &Arc<dyn Topics>) -> i64 {
        let snapshot = Arc::downgrade(topics);
        if let Some((_, hash)) = self.resolved.as_ref().filter(|(of, _)| of.ptr_eq(&snapshot)) {
            return *hash;
        }
        for (subscription, shared) in &mut self.distinct {
            let named = subscription.names.iter().filter_map(|name| topics.named(name));
            let matched = shared.regex.iter().flat_map(|regex| {
                topics.all().filter(|topic| regex.is_match(topic.name.as_bytes()))
            });
            let size = |count: usize| i32::try_from(count).unwrap_or(i32::MAX);
            shared.topics = named.chain(matched).map(|t| (t.id, size(t.partition_count))).collect();
        }
        let all: BTreeMap<_, _> =
            self.distinct.values().flat_map(|shared| &shared.topics).collect();
        let bytes = all.iter().flat_map(|(id, size)| id.0.into_iter().chain(size.to_be_bytes()));
        let hash = fnv1a(bytes);
        self.resolved = Some((snapshot, hash));
        hash
    }

    /// As of the last [`Self::resolve`].
    pub fn all(&self) -> impl Iterator<Item = (&Subscription, &Resolved)> {
        self.distinct.iter().map(|(subscription, shared)| (&**subscription, &shared.topics))
    }
}

fn fnv1a(bytes: impl Iterator<Item = u8>) -> i64 {
    let mix = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    bytes.fold(0xcbf2_9ce4_8422_2325, mix).cast_signed()
}

#[cfg(test)]
mod tests {
    use super::compile;

    #[test]
    fn a_pattern_matches_whole_names_as_in_re2() {
        let matches = |pattern, name: &str| compile(pattern).unwrap().is_match(name.as_bytes());
        assert!(matches(r"(?i)A[\w.-]{1,64}", "a.b"));
        assert!(matches("a|orders-\\d+", "orders-12") && !matches("a|orders", "my-orders"));
        assert!(matches(r"\Qa.b\E.*", "a.bc") && !matches(r"\Qa.b\E.*", "axbc"));
        for invalid in ["a)|(b", "[", "a\\", "(?=a)", "(?iu)a", "((a{1000}){1000}){1000}"] {
            assert!(compile(invalid).is_err(), "{invalid}");
        }
    }
}
