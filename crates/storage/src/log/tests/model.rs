//! A log as a list of batches, and the comparison of a real one with it.

use std::ops::Range;

use fastrand::Rng;
use klamm_records::Header;
use klamm_types::{LeaderEpoch, Offset, ProducerId, Timestamp};

use crate::{Access, EpochEnd, FileRange, Log, ReadLimit, StorageError, TimestampedOffset};

#[derive(Clone)]
pub struct Stored {
    pub header: Header,
    pub bytes: Vec<u8>,
    pub timestamps: Vec<Timestamp>,
}

impl Stored {
    pub fn offsets(&self) -> Range<Offset> {
        self.header.base_offset()..self.header.next_offset()
    }

    fn epoch(&self) -> LeaderEpoch {
        self.header.leader_epoch().unwrap()
    }
}

#[derive(Default)]
pub struct Model {
    /// Includes those before `start`, which producer state may remember.
    pub history: Vec<Stored>,
    pub start: Offset,
    /// A power loss cannot bring back what lies before this...
    pub durable_start: Offset,
    /// ...nor take away what lies before this.
    pub durable_end: Offset,
    /// A trim that failed may still have moved the start up to here.
    pub furthest_start: Offset,
}

impl Model {
    pub fn starting_at(start: Offset) -> Self {
        Self {
            history: Vec::new(),
            start,
            durable_start: start,
            durable_end: start,
            furthest_start: start,
        }
    }

    pub fn end(&self) -> Offset {
        self.history.last().map_or(self.start, |last| last.offsets().end)
    }

    pub fn batches(&self) -> &[Stored] {
        &self.history[self.history.partition_point(|batch| batch.offsets().end <= self.start)..]
    }

    pub fn holding(&self, offset: Offset) -> Option<&Stored> {
        self.batches().iter().find(|batch| batch.offsets().contains(&offset))
    }

    pub fn cut_at(&mut self, end: Offset) {
        self.history.retain(|batch| batch.offsets().end <= end);
        self.durable_end = self.durable_end.min(end);
    }

    /// The batches of the producer's current epoch that a retry may repeat, newest first.
    pub fn recent(&self, id: ProducerId) -> Vec<&Stored> {
        let epoch = |batch: &Stored| Some(batch.header.producer().filter(|p| p.id == id)?.epoch);
        let current = self.history.iter().rev().find_map(epoch);
        let is_current = |batch: &&Stored| current.is_some() && epoch(batch) == current;
        self.history.iter().rev().filter(is_current).take(5).collect()
    }

    pub fn any_offset(&self, random: &mut Rng) -> Offset {
        Offset(random.i64(self.start.0..=self.end().0))
    }

    /// Returns a range that the log handed out, if the read that was tried gave one.
    pub fn compare(&self, log: &Log, random: &mut Rng) -> Option<(FileRange, Vec<u8>)> {
        assert_eq!(log.start()..log.end(), self.start..self.end());
        assert!(log.flushed() <= self.durable_end.max(self.start));
        assert_eq!(log.size(), self.batches().iter().map(|batch| batch.bytes.len() as u64).sum());
        self.compare_epochs(log, random);
        self.compare_search(log, random);
        self.compare_read(log, random)
    }

    fn compare_epochs(&self, log: &Log, random: &mut Rng) {
        let last = self.batches().last().map(Stored::epoch);
        assert_eq!(log.last_epoch(), last);
        let offset = self.any_offset(random);
        assert_eq!(log.epoch_at(offset), self.holding(offset).map(Stored::epoch).or(last));

        let asked = LeaderEpoch(random.i32(0..=last.unwrap_or_default().0 + 1));
        let floor = self.batches().iter().map(Stored::epoch).rfind(|&epoch| epoch <= asked);
        let later = self.batches().iter().find(|batch| batch.epoch() > asked);
        let end = later.map_or(self.end(), |batch| batch.offsets().start);
        assert_eq!(log.end_of_epoch(asked), EpochEnd { epoch: floor.unwrap_or(asked), end });
    }

    fn compare_search(&self, log: &Log, random: &mut Rng) {
        let timestamps = self.batches().iter().flat_map(|batch| &batch.timestamps);
        let latest = timestamps.copied().max().unwrap_or(Timestamp::NONE);
        assert_eq!(log.max_timestamp(), latest);

        let near = self.holding(self.any_offset(random)).map_or(latest, |b| b.timestamps[0]);
        let target = Timestamp((near.0 + random.i64(-2..=2)).max(0));
        let expected = self.batches().iter().find_map(|batch| {
            let index = batch.timestamps.iter().position(|&timestamp| timestamp >= target)?;
            let (offset, timestamp) =
                (batch.offsets().start + index as i64, batch.timestamps[index]);
            Some(TimestampedOffset { offset, timestamp, leader_epoch: Some(batch.epoch()) })
        });
        assert_eq!(log.search(target).and_then(|search| search.run().unwrap()), expected);
    }

    fn compare_read(&self, log: &Log, random: &mut Rng) -> Option<(FileRange, Vec<u8>)> {
        let from = self.any_offset(random);
        let bound = self.holding(self.any_offset(random)).filter(|_| random.bool());
        let to = bound.map_or(self.end(), |batch| batch.offsets().start);
        let read = log.read(from..to);
        assert_eq!(read.is_some(), from < to);
        let read = read?;

        let is_wanted = |batch: &&Stored| batch.offsets().end > from && batch.offsets().end <= to;
        let wanted: Vec<_> = self.batches().iter().filter(is_wanted).collect();
        let exact: usize = wanted.iter().take(random.usize(1..5)).map(|b| b.bytes.len()).sum();
        let sizes = [0, exact - 1, exact, exact + 1, random.usize(..2000), usize::MAX];
        let bytes = random.choice(sizes).unwrap();
        let limit = ReadLimit { bytes, at_least_one_batch: random.bool() };

        let segment_end = log.segments().map(|s| s.summary.end).find(|&end| end > from).unwrap();
        let (mut expected, mut taken) = (Vec::new(), 0);
        for batch in wanted.iter().take_while(|batch| batch.offsets().end <= segment_end) {
            let is_owed = taken == 0 && limit.at_least_one_batch;
            if expected.len() + batch.bytes.len() > limit.bytes && !is_owed {
                break;
            }
            expected.extend(&batch.bytes);
            taken += 1;
        }

        let slice = match read.run(limit, Access::Inline) {
            Err(StorageError::WouldBlock) => read.run(limit, Access::Blocking),
            slice => slice,
        };
        let slice = slice.unwrap();
        assert_eq!(slice.more, taken < wanted.len(), "{from}..{to} within {limit:?}");
        let found = slice.range.as_ref().map(|range| range.read(Access::Blocking).unwrap());
        assert!(found.unwrap_or_default() == expected, "{from}..{to} within {limit:?}");
        slice.range.map(|range| (range, expected))
    }
}
