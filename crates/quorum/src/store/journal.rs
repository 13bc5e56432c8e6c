//! Raft entries in a partition log. Every call here blocks.
//!
//! An entry's index is the offset of a batch of one record, whose value is a `u16` version and
//! then the entry in postcard.

use std::ops::{ControlFlow, Range};

use klamm_records::{Batch, BatchBuilder, BatchError, batches};
use klamm_storage::{Access, AppendError, Location, Log, Repair, SegmentLimits, StorageError};
use klamm_types::{LeaderEpoch, Offset, Timestamp};

use super::{Folder, Result};
use crate::raft::{Entry, LogId, decode, encode};

const ENTRY_VERSION: u16 = 1;
/// So many entries at once mean that this voter is catching up.
const BACKLOG_ENTRIES: usize = 8;
const READ_BYTES: usize = 1 << 20;
/// Bounds what opening the log has to check.
const CHECKPOINT_BYTES: u64 = 1 << 20;

pub struct Journal {
    folder: Folder,
    /// `None` after a truncation has failed.
    log: Option<Log>,
}

impl Journal {
    pub fn open(folder: Folder, snapshot_bytes: u64) -> Result<Self> {
        let location = Location { path: folder.join("log"), ..folder.location().clone() };
        // The log shrinks by whole segments, so a snapshot should cover several.
        let bytes = (snapshot_bytes / 4).clamp(1 << 12, 1 << 28);
        let limits = SegmentLimits { bytes, ..SegmentLimits::default() };
        let mut log = Log::open(location, limits, Repair::CutTailOnly, Timestamp::now())?;
        // After a crash of the process alone, entries may be readable and yet not durable.
        log.flush()?;
        Ok(Self { folder, log: Some(log) })
    }

    pub fn start(&self) -> u64 {
        self.log.as_ref().map_or(0, |log| log.start().0.unsigned_abs())
    }

    pub fn end(&self) -> u64 {
        self.log.as_ref().map_or(0, |log| log.end().0.unsigned_abs())
    }

    pub fn size(&self) -> u64 {
        self.log.as_ref().map_or(0, Log::size)
    }

    /// Durably.
    pub fn append(&mut self, entries: &[Entry]) -> Result<()> {
        // A power loss can tear any of the writes that share an fsync, and only a torn last one
        // is told from damage. So only a voter that is far behind, and costs the quorum nothing
        // if it must start over, lets entries share.
        let per_flush = if entries.len() > BACKLOG_ENTRIES { entries.len() } else { 1 };
        for group in entries.chunks(per_flush) {
            group.iter().try_for_each(|entry| self.write(entry))?;
            self.log_mut()?.flush()?;
        }
        Ok(())
    }

    fn write(&mut self, entry: &Entry) -> Result<()> {
        let (index, end) = (entry.log_id.index, self.end());
        if index != end {
            return Err(self
                .folder
                .unreadable(format!("entry {index} cannot go where {end} is due")));
        }
        let (value, now) =
            ([&ENTRY_VERSION.to_be_bytes(), &*encode(entry)].concat(), Timestamp::now());
        let mut builder = BatchBuilder::new();
        builder.push(now, None, Some(&value));
        let bytes = builder.finish();
        let batch = Batch::parse(&bytes).expect("the batch was just built");
        let folder = self.folder.clone();
        let log = self.log_mut()?;
        folder.with_reserve(|| match log.append(&batch, LeaderEpoch(0), now, Access::Blocking) {
            Ok(_) => Ok(()),
            Err(AppendError::Storage(error)) => Err(error),
            Err(AppendError::Sequence(error)) => unreachable!("no producer wrote this: {error}"),
        })
    }

    /// Housekeeping, for after the appended entries have been reported.
    pub fn tidy(&mut self) -> Result<()> {
        let log = self.log_mut()?;
        if log.unchecked_bytes() < CHECKPOINT_BYTES {
            return Ok(());
        }
        self.checkpoint()
    }

    /// Entries that go missing after this are damage, and no longer pass for a torn tail.
    pub fn checkpoint(&mut self) -> Result<()> {
        let folder = self.folder.clone();
        let log = self.log_mut()?;
        folder.with_reserve(|| log.checkpoint(log.end()))
    }

    /// The entries in `indexes` that the log has: at least one, and more up to about `bytes_max`.
    pub fn read(&self, indexes: Range<u64>, bytes_max: usize) -> Result<Vec<Entry>> {
        let log = self.log.as_ref().ok_or_else(|| self.failed())?;
        let (mut next, end) = (indexes.start.max(self.start()), indexes.end.min(self.end()));
        let (mut entries, mut bytes_read) = (Vec::new(), 0);
        while next < end && bytes_read < bytes_max {
            let bytes = log.read_bytes(offset(next)..offset(end), READ_BYTES.min(bytes_max))?;
            if bytes.is_empty() {
                return Err(self.folder.damaged(&format!("entry {next} is missing")));
            }
            for batch in batches(&bytes) {
                entries.push(self.parse(batch, next)?);
                next += 1;
            }
            bytes_read += bytes.len();
        }
        Ok(entries)
    }

    /// Opening trusts a checkpoint, and damage is better found now than when a follower needs it.
    pub fn check_from(&self, mut index: u64) -> Result<()> {
        while let Some(last) = self.read(index..u64::MAX, READ_BYTES)?.pop() {
            index = last.log_id.index + 1;
        }
        Ok(())
    }

    pub fn id_at(&self, index: u64) -> Result<Option<LogId>> {
        Ok(self.read(index..index.saturating_add(1), 1)?.first().map(|entry| entry.log_id))
    }

    fn parse(&self, batch: Result<Batch<'_>, BatchError>, index: u64) -> Result<Entry> {
        let damaged = |problem: String| self.folder.damaged(&format!("entry {index}: {problem}"));
        let parse_value = |value: Option<&[u8]>| {
            let (version, payload) = value
                .and_then(<[u8]>::split_first_chunk)
                .ok_or_else(|| damaged("it has no version".into()))?;
            match u16::from_be_bytes(*version) {
                ENTRY_VERSION => {
                    decode::<Entry>(payload).map_err(|why| self.folder.unreadable(why))
                }
                version => Err(StorageError::TooNew { path: self.folder.join("log"), version }),
            }
        };
        let first = batch.and_then(|batch| {
            batch
                .for_each_record(READ_BYTES, |record| ControlFlow::Break(parse_value(record.value)))
        });
        match first.map_err(|problem| damaged(problem.to_string()))?.transpose()? {
            Some(entry) if entry.log_id.index == index => Ok(entry),
            _ => Err(damaged("it is out of place".into())),
        }
    }

    /// Durably drops the entries from `index` on.
    pub fn truncate(&mut self, index: u64) -> Result<()> {
        let log = self.log.take().ok_or_else(|| self.failed())?;
        self.log.insert(log.truncate(offset(index), Timestamp::now())?).flush()
    }

    /// Durably drops everything.
    pub fn restart_at(&mut self, index: u64) -> Result<()> {
        let log = self.log.take().ok_or_else(|| self.failed())?;
        self.log = Some(log.restart_at(offset(index))?);
        Ok(())
    }

    /// Frees what it can of the entries before `index`, which a durable snapshot must cover.
    pub fn purge(&mut self, index: u64) -> Result<()> {
        if index >= self.end() {
            return self.restart_at(index);
        }
        self.checkpoint()?;
        self.log_mut()?.remove_before(offset(index))?;
        self.folder.reserve_space();
        Ok(())
    }

    fn log_mut(&mut self) -> Result<&mut Log> {
        let Self { folder, log } = self;
        log.as_mut().ok_or_else(|| StorageError::Failed(folder.path().into()))
    }

    fn failed(&self) -> StorageError {
        StorageError::Failed(self.folder.path().into())
    }
}

fn offset(index: u64) -> Offset {
    Offset(i64::try_from(index).unwrap_or(i64::MAX))
}
