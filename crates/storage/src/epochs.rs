//! Which leader wrote which stretch of a log.
//!
//! Every batch carries its leader's epoch, so this is derived from the log and needs no file of
//! its own: a change of leader costs no disk write.

use klamm_types::{LeaderEpoch, Offset};
use serde::{Deserialize, Serialize};

/// Where one leader's records end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EpochEnd {
    pub epoch: LeaderEpoch,
    pub end: Offset,
}

/// Each epoch that wrote anything, with its first offset. Both rise strictly.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Epochs(Vec<(LeaderEpoch, Offset)>);

impl Epochs {
    pub fn last(&self) -> Option<LeaderEpoch> {
        self.0.last().map(|&(epoch, _)| epoch)
    }

    pub fn note(&mut self, epoch: LeaderEpoch, start: Offset) {
        if self.last() < Some(epoch) {
            self.0.push((epoch, start));
        }
    }

    /// Learns of a batch in the middle of the log, which was unreadable when the log was opened.
    pub fn insert(&mut self, epoch: LeaderEpoch, start: Offset) {
        match self.0.binary_search_by_key(&epoch, |&(known, _)| known) {
            Ok(at) => self.0[at].1 = self.0[at].1.min(start),
            Err(at) => self.0.insert(at, (epoch, start)),
        }
    }

    pub fn starts(&self) -> impl Iterator<Item = Offset> {
        self.0.iter().map(|&(_, start)| start)
    }

    /// The epoch that wrote the record at `offset`, or the nearest record before it.
    pub fn at(&self, offset: Offset) -> Option<LeaderEpoch> {
        let after = self.0.partition_point(|&(_, start)| start <= offset);
        Some(self.0[after.checked_sub(1)?].0)
    }

    /// The largest epoch that is at most `epoch`, and its end. If every record is from a later
    /// one, `epoch` itself ends where those begin.
    pub fn end_of(&self, epoch: LeaderEpoch, log_end: Offset) -> EpochEnd {
        let after = self.0.partition_point(|&(known, _)| known <= epoch);
        EpochEnd {
            epoch: after.checked_sub(1).map_or(epoch, |floor| self.0[floor].0),
            end: self.0.get(after).map_or(log_end, |&(_, start)| start),
        }
    }

    /// Forgets the epochs that ended at or before `start`, and all records before it.
    pub fn forget_before(&mut self, start: Offset) {
        let after = self.0.partition_point(|&(_, first)| first <= start);
        self.0.drain(..after.saturating_sub(1));
        if let Some((_, first)) = self.0.first_mut() {
            *first = start.max(*first);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_epoch_ends_where_the_next_one_that_wrote_begins() {
        let mut epochs = Epochs::default();
        for (epoch, start) in [(2, 10), (2, 15), (5, 20)] {
            epochs.note(LeaderEpoch(epoch), Offset(start));
        }
        let end_of = |epoch| {
            let EpochEnd { epoch, end } = epochs.end_of(LeaderEpoch(epoch), Offset(30));
            (epoch.0, end.0)
        };
        assert_eq!([1, 2, 4, 5, 9].map(end_of), [(1, 10), (2, 20), (2, 20), (5, 30), (5, 30)]);
        let at = |offset| epochs.at(Offset(offset)).map(|epoch| epoch.0);
        assert_eq!([9, 10, 19, 20, 99].map(at), [None, Some(2), Some(2), Some(5), Some(5)]);
    }
}
