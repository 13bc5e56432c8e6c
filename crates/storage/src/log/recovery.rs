//! Opens a log: loads its newest sound checkpoint, and checks every batch after that.

use klamm_types::{Offset, Timestamp};

use super::Log;
use super::durability::{CHECKPOINT_FILE, Snapshot};
use super::listing::Listing;
use super::reader::Reader;
use crate::disk::Access;
use crate::error::{At, Result, StorageError};
use crate::folder::{FileKind, Folder, Location};
use crate::segment::{Segment, SegmentLimits, Summary};

/// What to do about a bad batch after the last checkpoint. One before it is always an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repair {
    /// Cut the log there: a power loss can tear any write that was not flushed.
    CutAnywhere,
    /// Cut it only if nothing sound follows. For a log that is flushed after every batch: of
    /// several unflushed ones, a power loss may tear the first and keep the next.
    CutTailOnly,
}

impl Log {
    /// Opens the log at `location`, where there need not be one yet. Blocks.
    ///
    /// Fails with [`StorageError::Damaged`], cutting nothing, if records that were durable are lost.
    pub fn open(
        location: Location,
        limits: SegmentLimits,
        repair: Repair,
        now: Timestamp,
    ) -> Result<Self> {
        let folder = Folder::new(location.clone());
        let listing = match Listing::read(&folder) {
            Err(error) if error.is_not_found() => return Ok(Self::unwritten(location, limits)),
            listing => listing?,
        };
        folder.create()?;
        let bases = listing.offsets(FileKind::Log);
        let start = bases.first().copied().unwrap_or_default();
        let mut log = Self::empty(folder, start, limits);
        log.active = Segment::new(&log.folder, Summary::empty(start), !bases.is_empty());

        let checkpoints = listing.offsets(FileKind::Checkpoint);
        for &offset in checkpoints.iter().rev() {
            if log.restore(offset, &listing)? {
                break;
            }
        }
        let flaw = log.replay(&listing, now)?;
        log.epochs.forget_before(start);

        let durable = checkpoints.last().copied().unwrap_or_default();
        let damaged = |problem: &str| {
            StorageError::damaged(log.active.files.log.path(), log.active.summary.size, problem)
        };
        if log.end() < durable {
            let problem = flaw.as_deref().unwrap_or("the file ends");
            return Err(damaged(&format!("{problem}, but the log once reached offset {durable}")));
        }
        if let Some(problem) = flaw {
            if repair == Repair::CutTailOnly && log.has_data_after_flaw(&listing)? {
                return Err(damaged(&problem));
            }
            let (path, end) = (log.folder.path(), log.end());
            tracing::warn!("cutting a torn write off {path:?} at offset {end}: {problem}");
            log.cut_files_at_end(&listing)?;
        }
        listing.remove_leftovers(&log.folder)?;
        log.replace_unusable_checkpoints(&checkpoints)?;
        Ok(log)
    }

    /// Takes the state from a checkpoint. False if it is torn or the files don't bear it out.
    fn restore(&mut self, offset: Offset, listing: &Listing) -> Result<bool> {
        let path = self.folder.file(FileKind::Checkpoint, offset);
        let mut snapshot: Snapshot = match CHECKPOINT_FILE.read(self.folder.disk(), &path) {
            Ok(Some(snapshot)) => snapshot,
            Ok(None) | Err(StorageError::Damaged { .. }) => return Ok(false),
            Err(error) => return Err(error),
        };
        // The oldest segments may have been removed since.
        snapshot.segments.retain(|summary| summary.base >= self.start());
        let is_on_disk = |summary: &Summary| {
            let size = |kind| listing.size(kind, summary.base);
            let indexed = |kind| size(kind) >= summary.index_size(kind);
            let may_have_grown = summary.end == offset && size(FileKind::Log) > summary.size;
            (size(FileKind::Log) == summary.size || may_have_grown)
                && indexed(FileKind::OffsetIndex)
                && indexed(FileKind::TimeIndex)
        };
        let end = snapshot.segments.iter().try_fold(self.start(), |end, summary| {
            (summary.base == end && is_on_disk(summary)).then_some(summary.end)
        });
        if end != Some(offset) {
            return Ok(false);
        }

        let segment = |summary| Segment::new(&self.folder, summary, true);
        if let Some(last) = snapshot.segments.pop() {
            self.active = segment(last);
            self.closed = snapshot.segments.into_iter().map(segment).collect();
        }
        self.epochs = snapshot.epochs;
        self.producers = snapshot.producers;
        self.durability.flushed = offset;
        self.durability.committed = snapshot.committed;
        self.durability.checkpoints.push(offset);
        self.drop_uncounted_index_entries(listing)?;
        Ok(true)
    }

    /// Replaying adds them again, for those batches that survived.
    fn drop_uncounted_index_entries(&self, listing: &Listing) -> Result<()> {
        for kind in [FileKind::OffsetIndex, FileKind::TimeIndex] {
            let (base, counted) = (self.active.summary.base, self.active.summary.index_size(kind));
            if listing.size(kind, base) > counted {
                let path = self.folder.file(kind, base);
                self.folder.disk().open(&path).and_then(|file| file.truncate(counted)).at(&path)?;
            }
        }
        Ok(())
    }

    /// Takes in every sound batch after the current end, and says what is wrong with the rest.
    fn replay(&mut self, listing: &Listing, now: Timestamp) -> Result<Option<String>> {
        let first = self.active.summary.base;
        for base in listing.offsets(FileKind::Log).into_iter().filter(|&base| base >= first) {
            if base > first {
                // A file can lose its tail at a batch boundary while the next one survives.
                if base != self.end() {
                    return Ok(Some(format!("the next segment starts at offset {base}")));
                }
                self.continue_in(Segment::new(&self.folder, Summary::empty(base), true));
            }
            if let Some(flaw) = self.replay_active(listing.size(FileKind::Log, base), now)? {
                return Ok(Some(flaw));
            }
        }
        Ok(None)
    }

    fn replay_active(&mut self, size: u64, now: Timestamp) -> Result<Option<String>> {
        if self.active.summary.size == size {
            return Ok(None);
        }
        let files = self.active.files.clone();
        let mut reader = Reader::new(files.log.open(Access::Blocking)?, size);
        while self.active.summary.size < size {
            let checked = reader.check(self.active.summary.size);
            let checked = checked.map_err(|cause| files.log.error(cause))?;
            match checked.and_then(|header| self.check_continues(&header).map(|()| header)) {
                Ok(header) => self.note(&header, now),
                Err(problem) => return Ok(Some(problem)),
            }
            if files.wants_spill() {
                files.spill(false)?;
            }
        }
        Ok(None)
    }

    /// Whether what stopped the replay is more than the torn end of the last write.
    fn has_data_after_flaw(&self, listing: &Listing) -> Result<bool> {
        let Segment { summary, files } = &self.active;
        let size = |base| listing.size(FileKind::Log, base);
        let is_later_data = |base| base > summary.base && size(base) > 0;
        if listing.offsets(FileKind::Log).into_iter().any(is_later_data) {
            return Ok(true);
        }
        Reader::new(files.log.open(Access::Blocking)?, size(summary.base))
            .has_sound_batch_after(summary.size, summary.end)
            .map_err(|cause| files.log.error(cause))
    }

    fn replace_unusable_checkpoints(&mut self, on_disk: &[Offset]) -> Result<()> {
        let restored = self.durability.checkpoints.pop();
        let (usable, unusable): (Vec<_>, Vec<_>) =
            on_disk.iter().partition(|&&offset| Some(offset) <= restored);
        self.durability.checkpoints = usable;
        // One from before the log's start is merely out of date.
        if unusable.last().is_some_and(|&newest| newest > self.start()) {
            tracing::warn!("rebuilt the checkpoint and indexes of {:?}", self.folder.path());
            self.checkpoint(self.checkpointed_commit())?;
        }
        let current = self.durability.checkpoints.last().copied();
        let mut stale = unusable.into_iter().filter(|&offset| Some(offset) != current);
        stale.try_for_each(|offset| self.folder.remove(FileKind::Checkpoint, offset))
    }
}
