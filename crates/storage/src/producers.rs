//! The last batches of each idempotent producer, by which a retry is recognised.

use std::collections::{BTreeMap, VecDeque};

use klamm_records::{Header, ProducerStamp};
use klamm_types::{Offset, ProducerEpoch, ProducerId, Timestamp};
use serde::{Deserialize, Serialize};

use crate::log::Appended;

/// Clients keep at most this many batches in flight to a partition.
const BATCHES_KEPT: usize = 5;
/// Beyond this, the producers that wrote longest ago are forgotten before they expire.
const PRODUCERS_MAX: usize = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SequenceError {
    #[error("producer epoch {found} is older than {current}, the last one seen")]
    StaleEpoch { found: ProducerEpoch, current: ProducerEpoch },
    #[error("sequence number {found} is out of order: {expected} comes next")]
    OutOfOrder { found: i32, expected: i32 },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Producers(BTreeMap<ProducerId, Producer>);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Producer {
    epoch: ProducerEpoch,
    /// By this broker's clock, since records may carry any time or none.
    last_seen: Timestamp,
    /// Oldest first.
    batches: VecDeque<Written>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Written {
    first_sequence: i32,
    last_sequence: i32,
    appended: Appended,
}

impl Producers {
    /// Where the batch already is, if it is a retry.
    pub fn check(&self, stamp: &ProducerStamp) -> Result<Option<Appended>, SequenceError> {
        // A producer that was forgotten has no way to know it, so any sequence will do.
        let Some(producer) = self.0.get(&stamp.id) else { return Ok(None) };
        if stamp.epoch < producer.epoch {
            return Err(SequenceError::StaleEpoch { found: stamp.epoch, current: producer.epoch });
        }
        let mut expected = 0;
        if stamp.epoch == producer.epoch {
            for written in &producer.batches {
                if (written.first_sequence, written.last_sequence)
                    == (stamp.first_sequence, stamp.last_sequence)
                {
                    return Ok(Some(written.appended));
                }
                expected = written.last_sequence.checked_add(1).unwrap_or(0);
            }
        }
        match stamp.first_sequence {
            found if found == expected => Ok(None),
            found => Err(SequenceError::OutOfOrder { found, expected }),
        }
    }

    pub fn note(&mut self, header: &Header, now: Timestamp) {
        let Some(stamp) = header.producer() else { return };
        let producer = self.0.entry(stamp.id).or_default();
        if stamp.epoch != producer.epoch {
            producer.epoch = stamp.epoch;
            producer.batches.clear();
        }
        if producer.batches.len() >= BATCHES_KEPT {
            producer.batches.pop_front();
        }
        let ProducerStamp { first_sequence, last_sequence, .. } = stamp;
        let appended = Appended::of(header);
        producer.batches.push_back(Written { first_sequence, last_sequence, appended });
        producer.last_seen = now;
        if self.0.len() > PRODUCERS_MAX {
            self.forget_oldest_quarter();
        }
    }

    pub fn expire(&mut self, seen_before: Timestamp) {
        self.0.retain(|_, producer| producer.last_seen >= seen_before);
    }

    /// Where each producer's last batch ends.
    pub fn last_ends(&self) -> impl Iterator<Item = Offset> {
        self.0.values().filter_map(|producer| Some(producer.batches.back()?.appended.end))
    }

    /// Goes by offsets, so that every replica forgets the same ones.
    fn forget_oldest_quarter(&mut self) {
        let end = |producer: &Producer| producer.batches.back().map(|last| last.appended.end);
        let mut ends: Vec<_> = self.0.values().map(end).collect();
        let (_, &mut cut, _) = ends.select_nth_unstable(self.0.len() / 4);
        self.0.retain(|_, producer| end(producer) >= cut);
    }
}
