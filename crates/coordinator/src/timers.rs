//! Deadlines by name.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

/// Each key has at most one deadline. Keys that are due together come out in their own order.
#[derive(Debug)]
pub struct Timers<K> {
    by_key: BTreeMap<K, Instant>,
    by_time: BTreeSet<(Instant, K)>,
}

impl<K> Default for Timers<K> {
    fn default() -> Self {
        Self { by_key: BTreeMap::new(), by_time: BTreeSet::new() }
    }
}

impl<K: Ord + Clone> Timers<K> {
    pub fn set(&mut self, key: K, deadline: Instant) {
        match self.by_key.insert(key.clone(), deadline) {
            Some(earlier) if earlier == deadline => return,
            Some(earlier) => self.by_time.remove(&(earlier, key.clone())),
            None => false,
        };
        self.by_time.insert((deadline, key));
    }

    pub fn set_if_unset(&mut self, key: K, deadline: Instant) {
        if !self.by_key.contains_key(&key) {
            self.set(key, deadline);
        }
    }

    pub fn cancel(&mut self, key: &K) {
        if let Some((key, deadline)) = self.by_key.remove_entry(key) {
            self.by_time.remove(&(deadline, key));
        }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.by_time.first().map(|(deadline, _)| *deadline)
    }

    pub fn pop_due(&mut self, now: Instant) -> Option<K> {
        self.next_deadline().filter(|deadline| *deadline <= now)?;
        let (_, key) = self.by_time.pop_first()?;
        self.by_key.remove(&key);
        Some(key)
    }
}
