//! Every record that was written, and the rules for which of them a log may lack.

use std::collections::{BTreeMap, HashSet};
use std::ops::ControlFlow;

use klamm_records::batches;
use klamm_types::{LeaderEpoch, Offset, Timestamp};

use crate::Log;
use crate::fixture::contents;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub key: u8,
    pub value: Option<Vec<u8>>,
    pub timestamp: Timestamp,
    pub epoch: LeaderEpoch,
}

pub type Records = BTreeMap<Offset, Entry>;

/// What a consumer would read.
pub fn records_of(log: &Log) -> Records {
    let mut records = Records::new();
    for batch in batches(&contents(log).unwrap()).map(Result::unwrap) {
        let epoch = batch.header().leader_epoch().unwrap();
        let walked = batch.for_each_record::<()>(usize::MAX, |record| {
            assert!(records.last_key_value().is_none_or(|(&last, _)| last < record.offset));
            let (key, value) = (record.key.unwrap()[0], record.value.map(<[u8]>::to_vec));
            records.insert(record.offset, Entry { key, value, timestamp: record.timestamp, epoch });
            ControlFlow::Continue(())
        });
        walked.unwrap();
    }
    records.split_off(&log.start())
}

#[derive(Default)]
pub struct Ledger {
    pub written: Records,
    /// Only records before this may supersede others.
    pub committed: Offset,
    /// Only tombstones before this may go.
    pub tombstones_released: Offset,
}

impl Ledger {
    pub fn check(&self, log: &Log) {
        assert_eq!(log.damage().next(), None);
        let held = records_of(log);
        assert!(held.iter().all(|(offset, entry)| self.written.get(offset) == Some(entry)));
        for (&offset, entry) in self.written.range(log.start()..log.end()) {
            assert_eq!(log.epoch_at(offset), Some(entry.epoch), "the epoch at {offset}");
            let is_accounted_for = held.contains_key(&offset) || self.may_lack(offset, log, &held);
            assert!(is_accounted_for, "the record at {offset} is lost");
        }
        let mut keys = HashSet::new();
        let is_compact = held.range(..log.compacted()).all(|(_, entry)| keys.insert(entry.key));
        assert!(is_compact, "a key comes twice before {}", log.compacted());

        for from in (log.start().0..log.end().0).step_by(5).map(Offset) {
            let bytes = log.read_records(from..log.end()).unwrap().bytes(1).unwrap();
            let header = *batches(&bytes).next().unwrap().unwrap().header();
            let next = held.range(from..).next().map(|(&offset, _)| offset);
            assert!(
                next.is_none_or(|next| header.base_offset() <= next && header.record_count() > 0)
            );
        }
        for target in held.values().step_by(7).map(|entry| entry.timestamp) {
            let expected = held.iter().find(|(_, entry)| entry.timestamp >= target);
            let found = log.search(target).and_then(|search| search.run().unwrap());
            assert_eq!(found.map(|found| found.offset), expected.map(|(&offset, _)| offset));
        }
    }

    fn may_lack(&self, offset: Offset, log: &Log, held: &Records) -> bool {
        let Entry { key, value, .. } = &self.written[&offset];
        let mut later = self.written.range(offset + 1..).take_while(|&(&at, _)| at < log.end());
        let is_superseded = later.any(|(&at, other)| other.key == *key && at < self.committed);
        let has_done_its_work = held.range(..offset).all(|(_, other)| other.key != *key);
        is_superseded || (value.is_none() && offset < self.tombstones_released && has_done_its_work)
    }
}
