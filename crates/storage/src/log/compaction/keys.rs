//! The last offset of each key, in a fixed amount of memory.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use klamm_types::Offset;

/// Stands for a key. Both halves are keyed by secrets, so no producer can arrange a collision.
type Digest = [u64; 2];

pub(super) struct KeyMap {
    hashers: [RandomState; 2],
    latest: HashMap<Digest, Offset>,
    keys_max: usize,
}

impl KeyMap {
    /// Takes at most `bytes`, and less if there are few `records`.
    pub fn new(bytes: usize, records: usize) -> Self {
        // The table has a power of two of slots, each with a control byte, and fills 7 of 8.
        let slots = (bytes / (size_of::<(Digest, Offset)>() + 1)).max(8);
        let keys_max = ((1 << slots.ilog2()) / 8 * 7).min(records.max(1));
        Self { hashers: Default::default(), latest: HashMap::with_capacity(keys_max), keys_max }
    }

    /// False if there is no room for the key. Offsets must rise.
    pub fn note(&mut self, key: &[u8], offset: Offset) -> bool {
        let digest = self.digest(key);
        if let Some(latest) = self.latest.get_mut(&digest) {
            *latest = offset;
        } else if self.latest.len() < self.keys_max {
            self.latest.insert(digest, offset);
        } else {
            return false;
        }
        true
    }

    pub fn is_superseded(&self, key: &[u8], offset: Offset) -> bool {
        self.latest.get(&self.digest(key)).is_some_and(|&latest| latest > offset)
    }

    fn digest(&self, key: &[u8]) -> Digest {
        self.hashers.each_ref().map(|hasher| hasher.hash_one(key))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_never_outgrows_its_memory() {
        let mut keys = KeyMap::new(100_000, usize::MAX);
        let taken = (0..100_000i64).filter(|&n| keys.note(&n.to_be_bytes(), Offset(n))).count();
        assert_eq!((taken, keys.latest.capacity()), (1792, 1792));
        assert!(keys.note(&0i64.to_be_bytes(), Offset(200_000)), "a known key always fits");
        assert!(keys.is_superseded(&0i64.to_be_bytes(), Offset(0)));
    }
}
