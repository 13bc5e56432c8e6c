//! Opens a log: loads its newest sound checkpoint, and checks every batch after that.

use klamm_types::{Offset, Timestamp};

use super::Log;
use super::durability::{CHECKPOINT_FILE, Snapshot};
use super::listing::Listing;
use super::reader::Reader;
use super::scan::Located;
use crate::damage::Damage;
use crate::disk::Access;
use crate::error::{At, Result, StorageError};
use crate::folder::{FileKind, Folder, Location};
use crate::segment::{Segment, SegmentLimits, Summary};

/// What to do about a bad batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repair {
    /// After the last checkpoint, cut the log there: a power loss can tear any write that was not
    /// flushed. Before it, cut nothing, and list it in [`Log::damage`].
    CutAnywhere,
    /// Cut it only if it is after the last checkpoint and nothing sound follows, and else fail
    /// with [`StorageError::Damaged`]. For a log that is flushed after every batch: of several
    /// unflushed ones, a power loss may tear the first and keep the next.
    CutTailOnly,
}

/// The most that a segment's offsets are taken to span where nothing else bounds them.
const SPAN_MAX: i64 = i32::MAX as i64;

impl Log {
    /// Opens the log at `location`, where there need not be one yet. Blocks.
    pub fn open(
        location: Location,
        limits: SegmentLimits,
        repair: Repair,
        now: Timestamp,
    ) -> Result<Self> {
        let folder = Folder::new(location.clone());
        let listing = match Listing::settle(&folder) {
            Err(error) if error.is_not_found() => return Ok(Self::unwritten(location, limits)),
            listing => listing?,
        };
        folder.adopt()?;
        if listing.has_gaps {
            folder.note_gaps();
        }
        let bases = listing.offsets(FileKind::Log);
        let base = bases.first().copied().unwrap_or(listing.marked_start());
        let start = base.max(listing.marked_start());
        let mut log = Self::empty(folder, base, limits);
        log.active = Segment::new(&log.folder, Summary::empty(base), !bases.is_empty());

        let checkpoints = listing.offsets(FileKind::Checkpoint);
        for &offset in checkpoints.iter().rev() {
            if log.restore(offset, &listing)? {
                break;
            }
        }
        let durable = checkpoints.last().copied().unwrap_or_default();
        let kept = if repair == Repair::CutAnywhere { durable } else { Offset(0) };
        let flaw = log.replay(&listing, kept, now)?;

        let damaged = |problem: &str| {
            StorageError::damaged(log.active.files.log.path(), log.active.summary.size, problem)
        };
        if log.end() < durable {
            let problem = flaw.as_deref().unwrap_or("the file ends");
            return Err(damaged(&format!("{problem}, but the log once reached offset {durable}")));
        }
        if log.end() < start {
            return log.restart_at(start);
        }
        if let Some(problem) = flaw {
            if repair == Repair::CutTailOnly && log.has_data_after_flaw(&listing)? {
                return Err(damaged(&problem));
            }
            let (path, end) = (log.folder.path(), log.end());
            tracing::warn!("cutting a torn write off {path:?} at offset {end}: {problem}");
            log.cut_files_at_end(&listing)?;
        }
        log.start = start;
        log.epochs.forget_before(start);
        log.close_if_damaged();
        listing.remove_leftovers(&log.folder)?;
        log.remove_outdated_aborted_indexes(&listing)?;
        log.replace_unusable_checkpoints(&listing)?;
        Ok(log)
    }

    /// Whether [`Self::rebuild`] is due. Until then, reads of committed records may fail.
    pub fn wants_rebuild(&self) -> bool {
        self.folder.wants_rebuild()
    }

    /// Blocks. Opens the log anew from its records alone. After an error the log is retired.
    pub fn rebuild(mut self, now: Timestamp) -> Result<Self> {
        let flushed = self.flush();
        self.folder.retire();
        flushed.and_then(|()| self.check_healthy())?;
        let (limits, end) = (self.limits, self.end());
        let folder = Folder::new(self.retire());
        // Without a checkpoint's name after it, damage would pass for a torn write.
        folder.create_empty(&folder.file(FileKind::Checkpoint, end))?;
        Listing::read(&folder)?.empty_checkpoints(&folder)?;
        Self::open(folder.location(), limits, Repair::CutAnywhere, now)
    }

    /// A segment that is left without an aborted transaction would never write over its file.
    fn remove_outdated_aborted_indexes(&self, listing: &Listing) -> Result<()> {
        let (kind, on_disk) = (FileKind::AbortedIndex, listing.offsets(FileKind::AbortedIndex));
        let unused = self.segments().filter(|segment| segment.files.aborted.is_empty());
        let bases = unused.map(|segment| segment.summary.base);
        let mut outdated = bases.filter(|base| on_disk.binary_search(base).is_ok());
        outdated.try_for_each(|base| self.folder.remove(kind, base))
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
        snapshot.segments.retain(|summary| summary.base >= self.base());
        let is_on_disk = |summary: &Summary| {
            let size = |kind| listing.size(kind, summary.base);
            let indexed = |kind| size(kind) >= summary.index_size(kind);
            let may_have_grown = summary.end == offset && size(FileKind::Log) > summary.size;
            (size(FileKind::Log) == summary.size || may_have_grown)
                && FileKind::INDEXES.into_iter().all(indexed)
        };
        let end = snapshot.segments.iter().try_fold(self.base(), |end, summary| {
            (summary.base == end && is_on_disk(summary)).then_some(summary.end)
        });
        if end != Some(offset) {
            return Ok(false);
        }

        let segment = |summary: Summary| {
            let own = snapshot.damage.iter().filter(|damage| damage.segment == summary.base);
            Segment { damage: own.cloned().collect(), ..Segment::new(&self.folder, summary, true) }
        };
        if let Some(last) = snapshot.segments.pop() {
            self.active = segment(last);
            self.closed = snapshot.segments.into_iter().map(segment).collect();
        }
        self.epochs = snapshot.epochs;
        self.producers = snapshot.producers;
        self.compacted = snapshot.compacted;
        self.durability.flushed = offset;
        self.durability.committed = snapshot.committed;
        self.durability.checkpoints.push(offset);
        self.drop_uncounted_index_entries(listing)?;
        Ok(true)
    }

    /// Replaying adds them again, for those batches that survived.
    fn drop_uncounted_index_entries(&self, listing: &Listing) -> Result<()> {
        for kind in FileKind::INDEXES {
            let (base, counted) = (self.active.summary.base, self.active.summary.index_size(kind));
            if listing.size(kind, base) > counted {
                let path = self.folder.file(kind, base);
                self.folder.disk().open(&path).and_then(|file| file.truncate(counted)).at(&path)?;
            }
        }
        Ok(())
    }

    /// Takes in every sound batch after the current end, and says what is wrong with the rest.
    /// What is wrong before the offset `kept` is noted as damage and passed over.
    fn replay(
        &mut self,
        listing: &Listing,
        kept: Offset,
        now: Timestamp,
    ) -> Result<Option<String>> {
        let first = self.active.summary.base;
        let mut later = listing.offsets(FileKind::Log).into_iter().filter(|&base| base > first);
        loop {
            let (size, next) =
                (listing.size(FileKind::Log, self.active.summary.base), later.next());
            while let Some(problem) = self.replay_active(size, next, now)? {
                if self.end() >= kept {
                    return Ok(Some(problem));
                }
                let limit = next.unwrap_or(kept + SPAN_MAX);
                match self.find_sound_batch(size, limit)? {
                    Some(sound) => {
                        self.skip(sound.position, sound.header.base_offset(), problem, now)
                    }
                    None => self.skip(size, next.unwrap_or(kept), problem, now),
                }
            }
            if self.end() < kept && self.end() < next.unwrap_or(kept) {
                self.skip(size, next.unwrap_or(kept), "the file ends too soon".into(), now);
            }
            match next {
                None => return Ok(None),
                // A file can lose its tail at a batch boundary while the next one survives.
                Some(base) if base != self.end() => {
                    return Ok(Some(format!("the next segment starts at offset {base}")));
                }
                Some(base) => {
                    self.continue_in(Segment::new(&self.folder, Summary::empty(base), true))
                }
            }
        }
    }

    fn replay_active(
        &mut self,
        size: u64,
        next_base: Option<Offset>,
        now: Timestamp,
    ) -> Result<Option<String>> {
        if self.active.summary.size == size {
            return Ok(None);
        }
        let files = self.active.files.clone();
        let mut reader = Reader::new(files.log.open(Access::Blocking)?, size);
        while self.active.summary.size < size {
            let position = self.active.summary.size;
            let checked = reader.check_next(position, self.end(), self.has_gaps());
            let checked = checked.map_err(|cause| files.log.error(cause))?;
            let last_epoch = self.last_epoch();
            let mut is_stray = |header: &_| reader.has_stray_epoch(position, header, last_epoch);
            match checked.and_then(|header| self.check_continues(&header).map(|()| header)) {
                Ok(header) if next_base.is_some_and(|base| header.next_offset() > base) => {
                    return Ok(Some("a batch reaches into the next segment".into()));
                }
                Ok(header) if is_stray(&header).map_err(|cause| files.log.error(cause))? => {
                    return Ok(Some("the batch has the wrong leader epoch".into()));
                }
                Ok(header) => {
                    let marker = reader.marker_in(&Located { position, header });
                    self.note(&header, marker.map_err(|cause| files.log.error(cause))?, now);
                }
                Err(problem) => return Ok(Some(problem)),
            }
            // On a full disk the entries stay in memory, as far as they fit.
            if files.wants_spill()
                && let Err(error) = files.spill(false)
                && !error.is_out_of_space()
            {
                return Err(error);
            }
        }
        Ok(None)
    }

    /// Looks beyond what stopped the replay, in the file of `size` bytes.
    fn find_sound_batch(&self, size: u64, limit: Offset) -> Result<Option<Located>> {
        let Segment { summary, files, .. } = &self.active;
        Reader::new(files.log.open(Access::Blocking)?, size)
            .find_sound_batch(summary.size, summary.end..limit)
            .map_err(|cause| files.log.error(cause))
    }

    /// Notes damage from the current end on, and goes on after it.
    fn skip(&mut self, position: u64, offset: Offset, problem: String, now: Timestamp) {
        let Summary { base, size, end, newest, .. } = &mut self.active.summary;
        let (positions, offsets) = (*size..position, *end..offset);
        // The age of what is lost is unknown, and retention must leave time to mend it.
        (*size, *end, *newest) = (position, offset, now.max(*newest));
        self.active.damage.push(Damage { segment: *base, positions, offsets, problem });
        self.producers.stability.note_damage(offset);
        self.durability.revisions += 1;
    }

    /// Whether what stopped the replay is more than the torn end of the last write.
    fn has_data_after_flaw(&self, listing: &Listing) -> Result<bool> {
        let Summary { base: active, end, .. } = self.active.summary;
        let size = |base| listing.size(FileKind::Log, base);
        let is_later_data = |base| base > active && size(base) > 0;
        Ok(listing.offsets(FileKind::Log).into_iter().any(is_later_data)
            || self.find_sound_batch(size(active), end + SPAN_MAX)?.is_some())
    }

    fn replace_unusable_checkpoints(&mut self, listing: &Listing) -> Result<()> {
        let on_disk = listing.offsets(FileKind::Checkpoint);
        let restored = self.durability.checkpoints.pop();
        let (usable, unusable): (Vec<_>, Vec<_>) =
            on_disk.iter().partition(|&&offset| Some(offset) <= restored);
        self.durability.checkpoints = usable;
        // One from before the log's start is merely out of date.
        if let Some(&newest) = unusable.last().filter(|&&newest| newest > self.start()) {
            // A swap or a truncation leaves an empty one on purpose.
            if listing.size(FileKind::Checkpoint, newest) > 0 {
                tracing::warn!("rebuilt the checkpoint and indexes of {:?}", self.folder.path());
            }
            self.durability.revisions += 1;
            match self.checkpoint(self.checkpointed_commit()) {
                // The old names go on saying how far the log reached, until there is room.
                Err(error) if error.is_out_of_space() => {
                    self.durability.checkpoints = on_disk;
                    return self.flush();
                }
                written => written?,
            }
        }
        let current = self.durability.checkpoints.last().copied();
        let mut stale = unusable.into_iter().filter(|&offset| Some(offset) != current);
        stale.try_for_each(|offset| self.folder.remove(FileKind::Checkpoint, offset))
    }
}
