//! Opens a log: loads its newest sound checkpoint, and checks every batch after that.

use std::collections::BTreeMap;
use std::sync::Arc;

use klamm_records::{Batch, HEADER_BYTES, Header};
use klamm_types::{Offset, Timestamp};

use super::Log;
use super::durability::{CHECKPOINT_FILE, Snapshot};
use crate::disk::{Access, DiskFile};
use crate::error::{At, Result, StorageError};
use crate::folder::{FileKind, Folder, Location};
use crate::segment::{Segment, SegmentLimits, Summary};

const READ_BYTES: usize = 1 << 20;

/// What to do about a bad batch after the last checkpoint. One before it is always an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repair {
    /// Cut the log there: a power loss can tear any write that was not flushed.
    CutAnywhere,
    /// Cut it only if nothing sound follows. For a log that is flushed after every write.
    CutTailOnly,
}

/// The sizes of a log's files.
pub(super) struct Listing(BTreeMap<(FileKind, Offset), u64>);

impl Listing {
    pub fn read(folder: &Folder) -> Result<Self> {
        let entries = folder.disk().list(folder.path()).at(folder.path())?;
        let mut files = BTreeMap::new();
        for entry in entries {
            if let Some((file, size)) = FileKind::parse(&entry.name).zip(entry.size) {
                files.insert(file, size);
            } else if entry.name.ends_with(".checkpoint.tmp") {
                let path = folder.path().join(entry.name);
                folder.disk().remove_file(&path).at(&path)?;
            }
        }
        Ok(Self(files))
    }

    /// In rising order.
    pub fn offsets(&self, kind: FileKind) -> Vec<Offset> {
        let range = self.0.range((kind, Offset(0))..=(kind, Offset(i64::MAX)));
        range.map(|(&(_, offset), _)| offset).collect()
    }

    fn size(&self, kind: FileKind, offset: Offset) -> Option<u64> {
        self.0.get(&(kind, offset)).copied()
    }
}

/// Why the rest of the log cannot be used.
struct Flaw {
    problem: String,
    /// Whether it is more than the torn end of the last write.
    sound_data_follows: bool,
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
        let folder = Folder::new(location.clone(), true);
        let listing = match Listing::read(&folder) {
            Err(error) if error.is_not_found() => return Ok(Self::unwritten(location, limits)),
            listing => listing?,
        };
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

        let durable = checkpoints.last().copied().unwrap_or_default();
        let damaged = |problem: &str| {
            StorageError::damaged(log.active.files.log.path(), log.active.summary.size, problem)
        };
        if log.end() < durable {
            let problem = flaw.as_ref().map_or("the file ends", |flaw| &flaw.problem);
            return Err(damaged(&format!("{problem}, but the log once reached offset {durable}")));
        }
        if let Some(flaw) = flaw {
            if repair == Repair::CutTailOnly && flaw.sound_data_follows {
                return Err(damaged(&flaw.problem));
            }
            let (path, end) = (log.folder.path(), log.end());
            tracing::warn!("cutting a torn write off {path:?} at offset {end}: {}", flaw.problem);
            log.cut_files_at_end(&listing)?;
        }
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
            let size = |kind| listing.size(kind, summary.base).unwrap_or(0);
            let indexed = |kind| size(kind) >= summary.index_size(kind);
            let may_have_grown = summary.end == offset && size(FileKind::Log) > summary.size;
            (size(FileKind::Log) == summary.size || may_have_grown)
                && indexed(FileKind::OffsetIndex)
                && indexed(FileKind::TimeIndex)
        };
        let end = snapshot.segments.last().map_or(self.start(), |last| last.end);
        if end != offset || !snapshot.segments.iter().all(is_on_disk) {
            return Ok(false);
        }

        let segment = |summary| Segment::new(&self.folder, summary, true);
        if let Some(last) = snapshot.segments.pop() {
            self.active = segment(last);
            self.closed = snapshot.segments.into_iter().map(segment).collect();
        }
        self.epochs = snapshot.epochs;
        self.epochs.forget_before(self.start());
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
            if listing.size(kind, base) > Some(counted) {
                let path = self.folder.file(kind, base);
                self.folder.disk().open(&path).and_then(|file| file.truncate(counted)).at(&path)?;
            }
        }
        Ok(())
    }

    /// Takes in every sound batch after the current end.
    fn replay(&mut self, listing: &Listing, now: Timestamp) -> Result<Option<Flaw>> {
        let mut bases = listing.offsets(FileKind::Log);
        bases.retain(|&base| base >= self.active.summary.base);
        let size = |base| listing.size(FileKind::Log, base).unwrap_or(0);
        for (number, &base) in bases.iter().enumerate() {
            let more_files = bases[number + 1..].iter().any(|&later| size(later) > 0);
            if base > self.active.summary.base {
                // A file can lose its tail at a batch boundary while the next one survives.
                if base != self.end() {
                    let problem = format!("the next segment starts at offset {base}");
                    let sound_data_follows = more_files || size(base) > 0;
                    return Ok(Some(Flaw { problem, sound_data_follows }));
                }
                self.continue_in(Segment::new(&self.folder, Summary::empty(base), true));
            }
            if let Some(mut flaw) = self.replay_active(size(base), now)? {
                flaw.sound_data_follows |= more_files;
                return Ok(Some(flaw));
            }
        }
        Ok(None)
    }

    fn replay_active(&mut self, size: u64, now: Timestamp) -> Result<Option<Flaw>> {
        if self.active.summary.size == size {
            return Ok(None);
        }
        let files = self.active.files.clone();
        let file = files.log.open(Access::Blocking)?;
        let mut reader = Reader { file, size, buffer: Vec::new(), buffer_start: 0 };
        while self.active.summary.size < size {
            let position = self.active.summary.size;
            let checked = reader.check(position).map_err(|cause| files.log.error(cause))?;
            match checked.and_then(|header| self.check_continues(header)) {
                Ok(header) => self.note(&header, now),
                Err(problem) => {
                    let follows = reader.has_sound_batch_after(position);
                    let sound_data_follows = follows.map_err(|cause| files.log.error(cause))?;
                    return Ok(Some(Flaw { problem, sound_data_follows }));
                }
            }
            if files.wants_spill() {
                files.spill(false)?;
            }
        }
        Ok(None)
    }

    /// A batch's offset and epoch are not under its CRC.
    fn check_continues(&self, header: Header) -> Result<Header, String> {
        if header.base_offset() != self.end() {
            Err(format!("offset {} stands where {} is due", header.base_offset(), self.end()))
        } else if header.leader_epoch() < self.last_epoch() {
            Err("the leader epoch goes backwards".into())
        } else {
            Ok(header)
        }
    }

    fn replace_unusable_checkpoints(&mut self, on_disk: &[Offset]) -> Result<()> {
        let restored = self.durability.checkpoints.pop();
        let (usable, unusable): (Vec<_>, Vec<_>) =
            on_disk.iter().partition(|&&offset| Some(offset) <= restored);
        self.durability.checkpoints = usable;
        if !unusable.is_empty() {
            tracing::warn!("rebuilt the checkpoint and indexes of {:?}", self.folder.path());
            self.checkpoint(self.checkpointed_commit())?;
        }
        let current = self.durability.checkpoints.last().copied();
        let mut stale = unusable.into_iter().filter(|&offset| Some(offset) != current);
        stale.try_for_each(|offset| self.folder.remove(FileKind::Checkpoint, offset))
    }
}

/// Reads a file forwards in large pieces.
struct Reader {
    file: Arc<dyn DiskFile>,
    size: u64,
    buffer: Vec<u8>,
    buffer_start: u64,
}

impl Reader {
    /// The header of the batch at `position` if its CRC holds, or else what is wrong with it.
    fn check(&mut self, position: u64) -> std::io::Result<Result<Header, String>> {
        let claimed = match Header::parse(self.bytes(position, HEADER_BYTES)?) {
            Ok(header) if position + header.size() as u64 <= self.size => header.size(),
            Ok(_) => return Ok(Err("the file ends inside a batch".into())),
            Err(problem) => return Ok(Err(problem.to_string())),
        };
        let batch = Batch::parse(self.bytes(position, claimed)?);
        Ok(batch.map(|batch| *batch.header()).map_err(|problem| problem.to_string()))
    }

    /// Tries every position nearby, since the damage may be in a length.
    fn has_sound_batch_after(&mut self, position: u64) -> std::io::Result<bool> {
        let claimed = Header::parse(self.bytes(position, HEADER_BYTES)?).map_or(0, |h| h.size());
        let nearby = position + 1..self.size.min(position + READ_BYTES as u64);
        let next = Some(position + claimed as u64).filter(|&next| claimed > 0 && next < self.size);
        for candidate in next.into_iter().chain(nearby) {
            let header = Header::parse(self.bytes(candidate, HEADER_BYTES)?);
            let is_cheap = header.is_ok_and(|header| header.size() <= READ_BYTES);
            if (is_cheap || Some(candidate) == next) && self.check(candidate)?.is_ok() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// `length` bytes, or as many as the file has left.
    fn bytes(&mut self, position: u64, length: usize) -> std::io::Result<&[u8]> {
        let left = usize::try_from(self.size - position).unwrap_or(usize::MAX);
        let length = length.min(left);
        let held = self.buffer_start..self.buffer_start + self.buffer.len() as u64;
        if position < held.start || position + length as u64 > held.end {
            self.buffer.resize(length.max(READ_BYTES).min(left), 0);
            self.buffer_start = position;
            self.file.read_at(&mut self.buffer, position, Access::Blocking)?;
        }
        Ok(&self.buffer[(position - self.buffer_start) as usize..][..length])
    }
}
