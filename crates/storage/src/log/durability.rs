//! Flushes, which make records durable, and checkpoints, which spare recovery from reading them.
//!
//! A checkpoint is a file, `<offset>.checkpoint`, with the log's state as of that offset. It is
//! written only after everything that it counts is durable, so its name alone proves that the log
//! once reached that far. It is a cache otherwise: recovery rebuilds one that is missing or torn.
//!
//! Each job has three steps: take it from the log, run it without the log, and report back. At
//! most one checkpoint of a log may be under way.

use std::sync::Arc;

use klamm_types::Offset;
use serde::{Deserialize, Serialize};

use super::Log;
use crate::disk::replace_durably;
use crate::epochs::Epochs;
use crate::error::{At, Result, StorageError};
use crate::files::FileHandle;
use crate::folder::{FileKind, Folder};
use crate::producers::Producers;
use crate::segment::{Segment, SegmentFiles, Summary};
use crate::versioned::VersionedFile;

pub(super) const CHECKPOINT_FILE: VersionedFile = VersionedFile { version: 1, bytes_max: 1 << 28 };

#[derive(Serialize, Deserialize)]
pub(super) struct Snapshot {
    /// Those that hold anything, oldest first.
    pub segments: Vec<Summary>,
    pub epochs: Epochs,
    pub producers: Producers,
    pub committed: Offset,
}

/// Invariant: every checkpoint <= `flushed` <= the log's end.
pub(super) struct Durability {
    pub flushed: Offset,
    /// The offsets of the checkpoint files, oldest first.
    pub checkpoints: Vec<Offset>,
    /// What recovery would have to read.
    pub unchecked_bytes: u64,
    /// As the newest checkpoint has it.
    pub committed: Offset,
}

impl Durability {
    pub fn new(start: Offset) -> Self {
        let checkpoints = Vec::new();
        Self { flushed: start, checkpoints, unchecked_bytes: 0, committed: start }
    }

    fn checkpointed(&self) -> Option<Offset> {
        self.checkpoints.last().copied()
    }
}

/// Background work that appends have made due.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Chores {
    None,
    SpillIndexes,
    /// A segment was closed.
    Checkpoint,
}

/// Makes the records before [`Flush::end`] durable.
pub struct Flush {
    folder: Arc<Folder>,
    files: Vec<Arc<FileHandle>>,
    has_new_files: bool,
    is_first: bool,
    end: Offset,
}

/// Flushes, and then records the log's state.
pub struct Checkpoint {
    flush: Flush,
    /// The segments that changed since the last checkpoint, and whether each is closed.
    changed: Vec<(Arc<SegmentFiles>, bool)>,
    contents: Vec<u8>,
    /// An older checkpoint that stays, because a truncation may take this one away.
    fallback: Option<Offset>,
    obsolete: Vec<Offset>,
    committed: Offset,
    bytes_covered: u64,
}

impl Log {
    /// The records before this survive a power loss.
    pub fn flushed(&self) -> Offset {
        self.durability.flushed
    }

    /// The `committed` offset that the newest checkpoint was given.
    pub fn checkpointed_commit(&self) -> Offset {
        self.durability.committed.clamp(self.start(), self.end())
    }

    /// How much recovery would read after a crash now.
    pub fn unchecked_bytes(&self) -> u64 {
        self.durability.unchecked_bytes
    }

    pub fn check_healthy(&self) -> Result<()> {
        self.folder.check_healthy()
    }

    pub fn chores(&self) -> Chores {
        let last_closed = self.closed.last().map(|segment| segment.summary.end);
        if last_closed > self.durability.checkpointed() {
            Chores::Checkpoint
        } else if self.active.files.wants_spill() {
            Chores::SpillIndexes
        } else {
            Chores::None
        }
    }

    /// Moves the active segment's older index entries from memory to disk.
    pub fn spill_indexes(&self) -> impl FnOnce() -> Result<()> + Send + use<> {
        let (folder, files) = (self.folder.clone(), self.active.files.clone());
        move || folder.enter().and_then(|_inside| files.spill(false))
    }

    pub fn begin_flush(&self) -> Result<Flush> {
        self.check_healthy()?;
        let flushed = self.flushed();
        let unflushed = || self.segments_from(flushed);
        Ok(Flush {
            folder: self.folder.clone(),
            files: unflushed().map(|segment| segment.files.log.clone()).collect(),
            has_new_files: unflushed().any(|segment| segment.summary.base >= flushed),
            is_first: flushed <= self.start() && flushed < self.end(),
            end: self.end(),
        })
    }

    /// Only after [`Flush::run`] succeeded.
    pub fn finish_flush(&mut self, flush: &Flush) -> Result<()> {
        if !Arc::ptr_eq(&flush.folder, &self.folder) {
            return Err(StorageError::Retired);
        }
        self.durability.flushed = self.flushed().max(flush.end);
        Ok(())
    }

    /// All three steps, for callers that own the log and may block.
    pub fn flush(&mut self) -> Result<()> {
        let flush = self.begin_flush()?;
        flush.run()?;
        self.finish_flush(&flush)
    }

    /// `committed` is an offset below which the owner does not expect to truncate.
    /// `None` if the last checkpoint is current.
    pub fn begin_checkpoint(&self, committed: Offset) -> Result<Option<Checkpoint>> {
        let flush = self.begin_flush()?;
        let committed = committed.min(self.end());
        let since = self.durability.checkpointed().unwrap_or(self.start());
        if since == self.end() && committed <= self.checkpointed_commit() {
            return Ok(None);
        }
        let written = || self.segments().filter(|segment| segment.summary.size > 0);
        let snapshot = Snapshot {
            segments: written().map(|segment| segment.summary).collect(),
            epochs: self.epochs.clone(),
            producers: self.producers.clone(),
            committed,
        };
        let is_closed = |segment: &Segment| segment.summary.base < self.active.summary.base;
        // One that ends at the last checkpoint may have been closed, and indexed, since.
        let changed = written().filter(|segment| segment.summary.end >= since);
        let older = || self.durability.checkpoints.iter().copied().filter(|&at| at < self.end());
        let fallback = older().rfind(|&at| at <= committed && committed < self.end());
        Ok(Some(Checkpoint {
            flush,
            changed: changed.map(|segment| (segment.files.clone(), is_closed(segment))).collect(),
            contents: CHECKPOINT_FILE.encode(&snapshot),
            fallback,
            obsolete: older().filter(|&at| Some(at) != fallback).collect(),
            committed,
            bytes_covered: self.durability.unchecked_bytes,
        }))
    }

    /// Only after [`Checkpoint::run`] succeeded.
    pub fn finish_checkpoint(&mut self, job: &Checkpoint) -> Result<()> {
        self.finish_flush(&job.flush)?;
        self.durability.committed = job.committed;
        self.durability.checkpoints = job.fallback.into_iter().chain([job.flush.end]).collect();
        self.durability.unchecked_bytes -= job.bytes_covered;
        Ok(())
    }

    /// All three steps, for callers that own the log and may block.
    pub fn checkpoint(&mut self, committed: Offset) -> Result<()> {
        match self.begin_checkpoint(committed)? {
            Some(job) => job.run().and_then(|()| self.finish_checkpoint(&job)),
            None => Ok(()),
        }
    }
}

impl Flush {
    pub fn end(&self) -> Offset {
        self.end
    }

    pub fn run(&self) -> Result<()> {
        let _inside = self.folder.enter()?;
        self.folder.sync_once(|| {
            self.files.iter().try_for_each(FileHandle::sync)?;
            if self.has_new_files {
                self.folder.sync_names()?;
            }
            if self.is_first {
                self.folder.sync_identity()?;
            }
            Ok(())
        })
    }
}

impl Checkpoint {
    pub fn run(&self) -> Result<()> {
        let folder = &self.flush.folder;
        let _inside = folder.enter()?;
        self.write_indexes()?;
        self.flush.run()?;
        for (files, _) in &self.changed {
            files.offsets.file.sync()?;
            files.times.file.sync()?;
        }
        let path = folder.file(FileKind::Checkpoint, self.flush.end);
        replace_durably(folder.disk(), &path, &self.contents).at(&path)?;
        self.remove_obsolete()
    }

    /// With [`Self::write_unsynced`], the two halves of [`Self::run`] without its syncs, for a
    /// caller that syncs many logs at once between and after them.
    pub(crate) fn write_indexes(&self) -> Result<()> {
        self.changed.iter().try_for_each(|(files, closed)| files.spill(*closed))
    }

    pub(crate) fn write_unsynced(&self) -> Result<()> {
        let folder = &self.flush.folder;
        let path = folder.file(FileKind::Checkpoint, self.flush.end);
        let file = folder.disk().create(&path).at(&path)?;
        file.write_at(&self.contents, &[], 0).at(&path)
    }

    pub(crate) fn remove_obsolete(&self) -> Result<()> {
        self.obsolete.iter().try_for_each(|&at| self.flush.folder.remove(FileKind::Checkpoint, at))
    }
}
