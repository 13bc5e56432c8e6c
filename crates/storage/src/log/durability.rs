//! Flushes, which make records durable, and checkpoints, which spare recovery from reading them.
//!
//! A checkpoint is a file, `<offset>.checkpoint`, with the log's state as of that offset. It is
//! written only after everything that it counts is durable, so its name alone proves that the log
//! once reached that far. It is a cache otherwise: recovery rebuilds one that is missing or torn.
//!
//! Each job has three steps: take it from the log, run it without the log, and report back. At
//! most one checkpoint of a log may be under way.

use std::path::PathBuf;
use std::sync::Arc;

use klamm_types::Offset;
use serde::{Deserialize, Serialize};

use super::Log;
use crate::damage::Damage;
use crate::disk::replace_atomically;
use crate::epochs::Epochs;
use crate::error::{At, Result};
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
    pub compacted: Offset,
    pub damage: Vec<Damage>,
}

/// Invariant: every checkpoint <= `flushed` <= the log's end.
#[derive(Default)]
pub(super) struct Durability {
    pub flushed: Offset,
    /// The offsets of the checkpoint files, oldest first.
    pub checkpoints: Vec<Offset>,
    /// What recovery would have to read.
    pub unchecked_bytes: u64,
    /// As the newest checkpoint has it.
    pub committed: Offset,
    /// False until the first flush: a crash may have cut short whatever an earlier process synced.
    pub has_synced_folder: bool,
    /// Changes other than appends that no checkpoint has yet.
    pub revisions: u64,
}

impl Durability {
    pub fn new(start: Offset) -> Self {
        Self { flushed: start, committed: start, ..Self::default() }
    }

    fn checkpointed(&self) -> Option<Offset> {
        self.checkpoints.last().copied()
    }
}

/// Background work that appends have made due.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Chores {
    None,
    /// See [`Log::reserve_blocks`].
    ReserveBlocks,
    SpillIndexes,
    /// A segment was closed, rewritten or found damaged.
    Checkpoint,
    /// See [`Log::rebuild`].
    Rebuild,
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
    revisions_covered: u64,
}

impl Log {
    /// The records before this survive a power loss. Opening and truncating set it back to the
    /// newest checkpoint, until the next flush.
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
        let checkpointed = self.durability.checkpointed();
        // One that ends at the checkpoint may have been closed since, and hold unused blocks.
        let is_unfinished = |segment: &Segment| Some(segment.summary.end) >= checkpointed;
        let has_rolled =
            self.closed.last().is_some_and(is_unfinished) && Some(self.end()) > checkpointed;
        if self.wants_rebuild() {
            Chores::Rebuild
        } else if has_rolled || self.durability.revisions > 0 {
            Chores::Checkpoint
        } else if self.active.files.wants_spill() {
            Chores::SpillIndexes
        } else if self.wants_blocks() {
            Chores::ReserveBlocks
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
        let is_first = !self.durability.has_synced_folder && self.base() < self.end();
        // A segment that ends at `flushed` may have been shortened. Were its old tail to come
        // back, recovery would drop the segments after it.
        let is_due = is_first || flushed < self.end();
        let unflushed = || self.segments_from(flushed + -1).filter(|_| is_due);
        Ok(Flush {
            folder: self.folder.clone(),
            files: unflushed().map(|segment| segment.files.log.clone()).collect(),
            has_new_files: is_first || unflushed().any(|segment| segment.summary.base >= flushed),
            is_first,
            end: self.end(),
        })
    }

    /// Only after [`Flush::run`] succeeded.
    pub fn finish_flush(&mut self, flush: &Flush) -> Result<()> {
        self.check_own(&flush.folder)?;
        self.durability.flushed = self.flushed().max(flush.end);
        self.durability.has_synced_folder |= flush.is_first;
        Ok(())
    }

    /// All three steps, for callers that own the log and may block.
    pub fn flush(&mut self) -> Result<()> {
        let flush = self.begin_flush()?;
        flush.run()?;
        self.finish_flush(&flush)
    }

    /// `committed` is an offset below which the owner does not expect to truncate.
    /// `None` if the last checkpoint is current, or the state is not worth keeping.
    pub fn begin_checkpoint(&self, committed: Offset) -> Result<Option<Checkpoint>> {
        let flush = self.begin_flush()?;
        let committed = committed.min(self.end());
        let since = self.durability.checkpointed().unwrap_or(self.base());
        let is_current = since == self.end() && self.durability.revisions == 0;
        if self.wants_rebuild() || (is_current && committed <= self.checkpointed_commit()) {
            return Ok(None);
        }
        let written = || self.segments().filter(|segment| !segment.summary.is_empty());
        let snapshot = Snapshot {
            segments: written().map(|segment| segment.summary).collect(),
            epochs: self.epochs.clone(),
            producers: self.producers.clone(),
            committed,
            compacted: self.compacted,
            damage: written().flat_map(|segment| &segment.damage).cloned().collect(),
        };
        let is_closed = |segment: &Segment| segment.summary.base < self.active.summary.base;
        // One that ends at the last checkpoint may have been closed, and indexed, since.
        let changed = written().filter(|segment| segment.summary.end >= since);
        let older = || self.durability.checkpoints.iter().copied().filter(|&at| at < self.end());
        // After a revision the older ones are wrong.
        let may_fall_back = committed < self.end() && self.durability.revisions == 0;
        let fallback = older().rfind(|&at| at <= committed && may_fall_back);
        Ok(Some(Checkpoint {
            flush,
            changed: changed.map(|segment| (segment.files.clone(), is_closed(segment))).collect(),
            contents: CHECKPOINT_FILE.encode(&snapshot),
            fallback,
            obsolete: older().filter(|&at| Some(at) != fallback).collect(),
            committed,
            bytes_covered: self.durability.unchecked_bytes,
            revisions_covered: self.durability.revisions,
        }))
    }

    /// Only after [`Checkpoint::run`] succeeded.
    pub fn finish_checkpoint(&mut self, job: &Checkpoint) -> Result<()> {
        self.finish_flush(&job.flush)?;
        self.durability.committed = job.committed;
        self.durability.checkpoints = job.fallback.into_iter().chain([job.flush.end]).collect();
        self.durability.unchecked_bytes -= job.bytes_covered;
        self.durability.revisions -= job.revisions_covered;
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
        let mut indexes = self.changed.iter().flat_map(|(files, _)| files.indexes());
        folder.sync_once(|| indexes.try_for_each(FileHandle::sync))?;
        let path = self.path();
        replace_atomically(folder.disk(), &path, &self.contents).at(&path)?;
        folder.sync_once(|| folder.sync_names())?;
        self.remove_obsolete()
    }

    /// Runs the jobs of many logs, with two calls of `sync_all` in place of all their syncs.
    /// Those whose logs are retired are left out.
    pub(crate) fn run_together(jobs: &[Self], sync_all: impl Fn() -> Result<()>) -> Result<()> {
        let (jobs, _inside): (Vec<_>, Vec<_>) =
            jobs.iter().filter_map(|job| Some((job, job.flush.folder.enter().ok()?))).unzip();
        let folders = || jobs.iter().map(|job| &job.flush.folder);
        let sync_once = || {
            sync_all().inspect_err(|_| folders().for_each(|folder| folder.fail()))?;
            // The kernel does not report again what it told a flush that failed.
            folders().try_for_each(|folder| folder.sync_once(|| Ok(())))
        };
        folders().try_for_each(|folder| folder.check_healthy())?;
        jobs.iter().try_for_each(|job| job.write_indexes())?;
        sync_once()?;
        jobs.iter().try_for_each(|job| job.write_unsynced())?;
        sync_once()?;
        jobs.iter().try_for_each(|job| job.remove_obsolete())
    }

    fn path(&self) -> PathBuf {
        self.flush.folder.file(FileKind::Checkpoint, self.flush.end)
    }

    fn write_indexes(&self) -> Result<()> {
        self.changed.iter().try_for_each(|(files, closed)| files.spill(*closed))
    }

    fn write_unsynced(&self) -> Result<()> {
        let path = self.path();
        let file = self.flush.folder.disk().create(&path).at(&path)?;
        file.write_at(&self.contents, &[], 0).at(&path)
    }

    fn remove_obsolete(&self) -> Result<()> {
        self.obsolete.iter().try_for_each(|&at| self.flush.folder.remove(FileKind::Checkpoint, at))
    }
}
