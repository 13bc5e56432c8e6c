//! An append-only sequence of batches, split into segments.

mod compaction;
mod copy;
mod cut;
mod durability;
mod growth;
mod inspection;
mod listing;
mod mending;
mod mirror;
mod read;
mod reader;
mod recovery;
mod retention;
mod rewrite;
mod scan;
#[cfg(test)]
mod tests;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use klamm_records::{Batch, Header, Marker};
use klamm_types::{LeaderEpoch, Offset, ProducerId, Timestamp};
use serde::{Deserialize, Serialize};

pub use self::compaction::{Compaction, CompactionRules};
pub use self::copy::Copied;
use self::durability::Durability;
pub use self::durability::{Checkpoint, Chores, Flush};
pub use self::inspection::Inspection;
pub use self::mending::Mending;
pub use self::mirror::{Mirror, MirrorPlan};
pub use self::read::{Read, ReadLimit, Slice, TimeSearch, TimestampedOffset};
pub use self::recovery::Repair;
pub use self::retention::{Discarded, Retention, Trim};
pub use self::rewrite::{Rewritten, Swap};
use crate::damage::Damage;
use crate::disk::Access;
use crate::epochs::{EpochEnd, Epochs};
use crate::error::{Result, StorageError};
use crate::files::FileHandle;
use crate::folder::{Folder, Location};
use crate::producers::{ProducerStatus, Producers, SequenceError};
use crate::segment::{Segment, SegmentLimits, Summary};

/// Where a batch is in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Appended {
    pub base: Offset,
    /// Follows the batch's last record.
    pub end: Offset,
    pub max_timestamp: Timestamp,
}

impl Appended {
    pub(crate) fn of(header: &Header) -> Self {
        let (base, end) = (header.base_offset(), header.next_offset());
        Self { base, end, max_timestamp: header.max_timestamp() }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum AppendError {
    #[error(transparent)]
    Sequence(#[from] SequenceError),
    #[error(transparent)]
    Storage(#[from] StorageError),
}

/// What a long job is about to do to the disk, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Io {
    Read(u64),
    Write(u64),
}

/// Called by long jobs as they go. It may sleep to slow them down, or fail to end them.
pub type Pace<'a> = &'a mut dyn FnMut(Io) -> Result<()>;

pub struct Log {
    folder: Arc<Folder>,
    /// The first offset that is not deleted. It may lie inside a segment, or a batch.
    start: Offset,
    /// Among the records before this, each key has one at most.
    compacted: Offset,
    /// Oldest first. Each segment's base is the end of the one before.
    closed: Vec<Segment>,
    active: Segment,
    epochs: Epochs,
    producers: Producers,
    limits: SegmentLimits,
    durability: Durability,
}

impl Log {
    /// An empty log, which costs no file until it is written. Nothing may be at `location` yet.
    pub fn unwritten(location: Location, limits: SegmentLimits) -> Self {
        Self::empty(Folder::new(location), Offset(0), limits)
    }

    fn empty(folder: Arc<Folder>, start: Offset, limits: SegmentLimits) -> Self {
        let mut log = Self {
            active: Segment::new(&folder, Summary::empty(start), false),
            folder,
            start,
            compacted: start,
            closed: Vec::new(),
            epochs: Epochs::default(),
            producers: Producers::default(),
            limits,
            durability: Durability::new(start),
        };
        log.set_limits(limits);
        log
    }

    pub fn set_limits(&mut self, limits: SegmentLimits) {
        self.limits = limits;
        self.folder.set_preallocation(if limits.preallocate { limits.bytes } else { 0 });
    }

    /// A job that gives the folder another name in the same directory, while the log goes on. A
    /// crash may bring the old name back, until the directory's names are next synced.
    pub fn rename(&self, to: PathBuf) -> impl FnOnce() -> Result<()> + Send + use<> {
        let folder = self.folder.clone();
        move || folder.rename(to)
    }

    pub fn start(&self) -> Offset {
        self.start
    }

    /// Deleted or not.
    pub fn holds_records_before(&self, offset: Offset) -> bool {
        self.base() < offset.min(self.end())
    }

    /// The base of the first segment.
    fn base(&self) -> Offset {
        self.closed.first().unwrap_or(&self.active).summary.base
    }

    /// The offset that the next record gets.
    pub fn end(&self) -> Offset {
        self.active.summary.end
    }

    pub fn size(&self) -> u64 {
        self.segments().map(|segment| segment.summary.size).sum()
    }

    /// What is known to be lost, oldest first.
    pub fn damage(&self) -> impl Iterator<Item = &Damage> {
        let all = self.segments().flat_map(|segment| &segment.damage);
        all.filter(|damage| damage.offsets.end > self.start)
    }

    pub fn is_damaged(&self) -> bool {
        self.damage().next().is_some()
    }

    /// The epoch of the last batch.
    pub fn last_epoch(&self) -> Option<LeaderEpoch> {
        self.epochs.last()
    }

    /// The epoch that wrote the record at `offset`, or the nearest record before it.
    pub fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.epochs.at(offset)
    }

    /// The largest epoch in the log that is at most `epoch`, and where its records end.
    pub fn end_of_epoch(&self, epoch: LeaderEpoch) -> EpochEnd {
        self.epochs.end_of(epoch, self.end())
    }

    pub fn expire_producers(&mut self, seen_before: Timestamp) {
        self.producers.expire(seen_before);
    }

    pub fn producer(&self, id: ProducerId) -> Option<ProducerStatus> {
        self.producers.status(id)
    }

    pub fn producers(&self) -> impl Iterator<Item = ProducerStatus> {
        self.producers.statuses()
    }

    /// Every transaction that has records before this has a marker before `committed`.
    pub fn last_stable(&self, committed: Offset) -> Offset {
        self.producers.stability.last_stable(committed).max(self.start.min(committed))
    }

    /// Promises that [`Self::last_stable`] is not asked about an earlier offset from now on.
    pub fn settle(&mut self, committed: Offset) {
        self.producers.stability.settle(committed);
    }

    /// Whether damage hides how a transaction with records here ended.
    pub fn is_in_doubt(&self, offset: Offset) -> bool {
        self.doubt_from(offset) == Some(offset)
    }

    fn doubt_from(&self, offset: Offset) -> Option<Offset> {
        self.producers.stability.doubt_from(offset)
    }

    /// When the first record of the oldest open transaction came, or was last read in recovery.
    pub fn oldest_open_since(&self) -> Option<Timestamp> {
        self.producers.stability.oldest_open_since()
    }

    /// The file to open, and hold, when an inline append says that it would block.
    pub fn active_file(&self) -> Arc<FileHandle> {
        self.active.files.log.clone()
    }

    /// Gives the batch the next offsets and writes it. A producer's retry is not written again,
    /// and gets its first place back. After an error the log holds none of the batch.
    pub fn append(
        &mut self,
        batch: &Batch<'_>,
        epoch: LeaderEpoch,
        now: Timestamp,
        access: Access,
    ) -> Result<Appended, AppendError> {
        let mut header = *batch.header();
        let marker = Marker::read(&header, batch.body());
        if let Some(original) = self.producers.check(&header, marker)? {
            return Ok(original);
        }
        if header.is_transactional() && marker.is_none() && !self.active.files.aborted.has_room() {
            return Err(SequenceError::TooManyTransactions.into());
        }
        header.stamp(self.end(), epoch);
        // Recovery would take such a batch for a torn write, and cut the log there.
        self.check_continues(&header).map_err(|problem| {
            let cause = io::Error::new(io::ErrorKind::InvalidInput, problem);
            StorageError::io(self.folder.path(), cause)
        })?;
        if self.active.is_full(&header, &self.limits, now) {
            self.roll();
        }
        self.write(header.as_bytes(), batch.body(), access)?;
        self.note(&header, marker, now);
        Ok(Appended::of(&header))
    }

    /// Whether the batch may come next. Its offset and epoch are not under its CRC.
    fn check_continues(&self, header: &Header) -> Result<(), String> {
        check_follows(header, self.end(), self.folder.has_gaps())?;
        if header.leader_epoch() < self.last_epoch() {
            return Err("the leader epoch goes backwards".into());
        }
        Ok(())
    }

    /// Closes the active segment. The next one's file is created by its first write.
    fn roll(&mut self) {
        self.continue_in(Segment::new(&self.folder, Summary::empty(self.end()), false));
    }

    fn continue_in(&mut self, next: Segment) {
        self.active.index_max_timestamp();
        self.closed.push(std::mem::replace(&mut self.active, next));
    }

    fn write(&mut self, head: &[u8], body: &[u8], access: Access) -> Result<()> {
        self.check_healthy()?;
        let (handle, size) = (&self.active.files.log, self.active.summary.size);
        let file = handle.open(access)?;
        file.write_at(head, body, size).map_err(|cause| {
            // Recovery would stop at the remains, and drop whatever was written after them.
            if file.truncate(size).is_err() {
                self.folder.fail();
            }
            handle.error(cause)
        })
    }

    /// Accounts for a batch that now ends the active segment. Appends and recovery share this.
    fn note(&mut self, header: &Header, marker: Option<Marker>, now: Timestamp) {
        // Compaction keeps the last batch of each epoch, so a gap belongs to the epoch after it.
        if let Some(epoch) = header.leader_epoch() {
            self.epochs.note(epoch, self.end());
        }
        self.active.note(header, &self.limits, now);
        if let Some(aborted) = self.producers.note(header, marker, now) {
            self.active.note_aborted(aborted);
        }
        self.durability.unchecked_bytes += header.size() as u64;
    }

    fn segments(&self) -> impl DoubleEndedIterator<Item = &Segment> {
        self.closed.iter().chain([&self.active])
    }

    /// The segments that hold records at or after `offset`.
    fn segments_from(&self, offset: Offset) -> impl Iterator<Item = &Segment> {
        let first = self.closed.partition_point(|segment| segment.summary.end <= offset);
        self.closed[first..]
            .iter()
            .chain([&self.active])
            .filter(move |segment| !segment.summary.is_empty() && segment.summary.end > offset)
    }

    /// Fails unless a job was taken from this log, and not from one that it has replaced.
    fn check_own(&self, folder: &Folder) -> Result<()> {
        if std::ptr::eq(folder, &*self.folder) { Ok(()) } else { Err(StorageError::Retired) }
    }
}

/// Whether the batch may stand where the offset `due` comes next.
fn check_follows(header: &Header, due: Offset, may_skip: bool) -> Result<(), String> {
    let found = header.base_offset();
    if found < due || (found > due && !may_skip) {
        Err(format!("offset {found} stands where {due} is due"))
    } else if header.next_offset() <= found {
        Err("the batch spans no offset".into())
    } else {
        Ok(())
    }
}
