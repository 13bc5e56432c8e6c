//! The simulation's producers and leader.

use klamm_records::{Batch, BatchBuilder, HEADER_BYTES, Header};
use klamm_types::{Offset, ProducerEpoch, ProducerId, Timestamp};

use super::Simulation;
use crate::error::Result;
use crate::fixture::NOW;
use crate::log::tests::model::Stored;
use crate::{Access, AppendError, Appended, Copied, Repair, SequenceError, StorageError};

impl Simulation {
    /// The batch that would come next, from `producer` if there is one.
    fn next_batch(&mut self, base: Offset, producer: Option<(ProducerId, i16, i32)>) -> Stored {
        let mut builder = BatchBuilder::new();
        if let Some((id, epoch, sequence)) = producer {
            builder = builder.producer(id, ProducerEpoch(epoch), sequence);
        }
        let mut timestamps = Vec::new();
        for _ in 0..self.random.usize(1..4) {
            self.clock += self.random.i64(0..8);
            let timestamp = Timestamp(self.clock + self.random.i64(0..30));
            let value: Vec<_> = (0..self.random.usize(..60)).map(|_| self.random.u8(..)).collect();
            builder.push(timestamp, None, Some(&value));
            timestamps.push(timestamp);
        }
        self.epoch.0 += i32::from(self.random.u8(..8) == 0);
        let mut bytes = builder.finish();
        let mut header = Header::parse(&bytes).unwrap();
        header.stamp(base, self.epoch);
        bytes[..HEADER_BYTES].copy_from_slice(header.as_bytes());
        Stored { header, bytes, timestamps }
    }

    fn next_in_sequence(&mut self) -> Option<(ProducerId, i16, i32)> {
        let id = ProducerId::from_wire(self.random.i64(-1..3))?;
        Some(match self.model.recent(id).first().and_then(|last| last.header.producer()) {
            Some(last) if self.random.u8(..10) == 0 => (id, last.epoch.0 + 1, 0),
            Some(last) => (id, last.epoch.0, last.last_sequence + 1),
            None => (id, 0, 0),
        })
    }

    fn offer(&mut self, bytes: &[u8]) -> Result<Result<Appended, SequenceError>> {
        let (batch, epoch) = (Batch::parse(bytes).unwrap(), self.epoch);
        let outcome = match self.log().append(&batch, epoch, NOW, Access::Inline) {
            Err(AppendError::Storage(StorageError::WouldBlock)) => {
                let _held = self.log().active_file().open(Access::Blocking)?;
                self.log().append(&batch, epoch, NOW, Access::Inline)
            }
            outcome => outcome,
        };
        match outcome {
            Ok(appended) => Ok(Ok(appended)),
            Err(AppendError::Sequence(error)) => Ok(Err(error)),
            Err(AppendError::Storage(error)) => Err(error),
        }
    }

    pub(super) fn append(&mut self) -> Result<()> {
        // `CutTailOnly` is for logs with at most one unflushed batch.
        if self.repair == Repair::CutTailOnly {
            self.flush()?;
        }
        let producer = self.next_in_sequence();
        let batch = self.next_batch(self.model.end(), producer);
        assert_eq!(self.offer(&batch.bytes)?, Ok(Appended::of(&batch.header)));
        self.model.history.push(batch);
        Ok(())
    }

    /// A producer must be known for as long as the log holds a batch of it.
    pub(super) fn repeat_or_skip_a_sequence(&mut self) -> Result<()> {
        let mut recent = self.model.recent(ProducerId(self.random.i64(0..3)));
        recent.retain(|batch| batch.offsets().start >= self.model.start);
        let Some(last) = recent.first().and_then(|last| last.header.producer()) else {
            return Ok(());
        };
        let retry = self.random.choice(recent).unwrap().clone();
        assert_eq!(self.offer(&retry.bytes)?, Ok(Appended::of(&retry.header)));

        let (expected, found) = (last.last_sequence + 1, last.last_sequence + 2);
        let gap = self.next_batch(Offset(0), Some((last.id, last.epoch.0, found)));
        assert_eq!(self.offer(&gap.bytes)?, Err(SequenceError::OutOfOrder { found, expected }));
        let stale = self.next_batch(Offset(0), Some((last.id, last.epoch.0 - 1, expected)));
        assert!(matches!(self.offer(&stale.bytes)?, Err(SequenceError::StaleEpoch { .. })));
        Ok(())
    }

    pub(super) fn append_copied(&mut self) -> Result<()> {
        if self.repair == Repair::CutTailOnly {
            return self.append();
        }
        let mut bytes = Vec::new();
        for _ in 0..self.random.usize(1..8) {
            let producer = self.next_in_sequence();
            let batch = self.next_batch(self.model.end(), producer);
            bytes.extend(&batch.bytes);
            self.model.history.push(batch);
        }
        let mut copied = Copied::check(&bytes, self.epoch).unwrap();
        let mut outcome = self.log().append_copied(&mut copied, NOW, Access::Inline);
        if matches!(outcome, Err(StorageError::WouldBlock)) {
            outcome = self.log().append_copied(&mut copied, NOW, Access::Blocking);
        }
        assert_eq!(copied.is_empty(), outcome.is_ok());
        if outcome.is_err() {
            let end = self.log().end();
            assert!(copied.continues(self.log()));
            self.model.history.retain(|batch| batch.offsets().end <= end);
        }
        outcome
    }
}
