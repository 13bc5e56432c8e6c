//! One file of batches, with its indexes.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use klamm_records::Header;
use klamm_types::{Offset, Timestamp};
use serde::{Deserialize, Serialize};

use crate::aborted::Aborted;
use crate::damage::Damage;
use crate::error::Result;
use crate::files::FileHandle;
use crate::folder::{FileKind, Folder, Stage};
use crate::index::{Index, IndexEntry, OffsetEntry, Tally, TimeEntry};

/// When a segment is closed, and how densely it is indexed.
#[derive(Clone, Copy, Debug)]
pub struct SegmentLimits {
    pub bytes: u64,
    pub age: Duration,
    pub index_bytes: u64,
    pub index_interval_bytes: u64,
    /// Whether a new segment gets blocks for all its `bytes` at once.
    pub preallocate: bool,
}

impl Default for SegmentLimits {
    /// Kafka's defaults.
    fn default() -> Self {
        Self {
            bytes: 1 << 30,
            age: Duration::from_secs(7 * 24 * 3600),
            index_bytes: 10 << 20,
            index_interval_bytes: 4096,
            preallocate: false,
        }
    }
}

/// What is known of a segment without opening it. Checkpoints store this.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Summary {
    pub base: Offset,
    /// Follows the last batch.
    pub end: Offset,
    pub size: u64,
    pub max_timestamp: Timestamp,
    /// The last offset of the first batch that reached `max_timestamp`.
    offset_of_max_timestamp: Offset,
    /// The time that the segment's age counts from.
    pub born: Timestamp,
    /// Follows the last batch that holds a record.
    pub records_end: Offset,
    /// The time that retention counts from.
    pub newest: Timestamp,
    /// The earliest delete horizon, and the end of the last batch that has it.
    pub tombstones: Option<(Timestamp, Offset)>,
    /// Where the earliest of the transactions begins that are aborted here.
    pub aborted_from: Option<Offset>,
    aborted_index: Tally,
    offset_index: Tally,
    time_index: Tally,
    indexed_position: u64,
    indexed_timestamp: Timestamp,
}

impl Summary {
    pub fn empty(base: Offset) -> Self {
        Self {
            base,
            end: base,
            size: 0,
            max_timestamp: Timestamp::NONE,
            offset_of_max_timestamp: base,
            born: Timestamp::NONE,
            records_end: base,
            newest: Timestamp::NONE,
            tombstones: None,
            aborted_from: None,
            aborted_index: Tally::default(),
            offset_index: Tally::default(),
            time_index: Tally::default(),
            indexed_position: 0,
            indexed_timestamp: Timestamp::NONE,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.base == self.end
    }

    pub fn index_size(&self, kind: FileKind) -> u64 {
        match kind {
            FileKind::TimeIndex => u64::from(self.time_index.entries) * TimeEntry::SIZE,
            FileKind::AbortedIndex => u64::from(self.aborted_index.entries) * Aborted::SIZE,
            _ => u64::from(self.offset_index.entries) * OffsetEntry::SIZE,
        }
    }

    /// `None` where an index entry could not hold it.
    pub fn relative(&self, offset: Offset) -> Option<u32> {
        narrow(offset - self.base)
    }
}

/// Kafka reads index fields as signed.
fn narrow(number: impl TryInto<i32>) -> Option<u32> {
    number.try_into().ok()?.try_into().ok()
}

/// As in Kafka, age goes by the records' own clock where they have one.
fn time_of(header: &Header, now: Timestamp) -> Timestamp {
    Timestamp::from_wire(header.max_timestamp().0).unwrap_or(now)
}

pub(crate) struct SegmentFiles {
    pub log: Arc<FileHandle>,
    pub offsets: Index<OffsetEntry>,
    pub times: Index<TimeEntry>,
    pub aborted: Index<Aborted>,
    /// The size at which to set more blocks aside.
    pub blocks_due_at: AtomicU64,
}

impl SegmentFiles {
    pub fn wants_spill(&self) -> bool {
        self.offsets.wants_spill() || self.aborted.wants_spill()
    }

    pub fn spill(&self, closed: bool) -> Result<()> {
        if closed {
            self.log.end_preallocation()?;
        }
        if !self.aborted.is_empty() {
            self.aborted.spill(closed)?;
        }
        self.offsets.spill(closed)?;
        self.times.spill(closed)
    }

    pub fn indexes(&self) -> impl Iterator<Item = &Arc<FileHandle>> {
        let aborted = (!self.aborted.is_empty()).then_some(&self.aborted.file);
        [&self.offsets.file, &self.times.file].into_iter().chain(aborted)
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<FileHandle>> {
        self.indexes().chain([&self.log])
    }

    /// Renames the files, and those that are yet to be made. The log's goes last.
    pub fn move_to(&self, stage: Stage) -> Result<()> {
        let files = [&self.aborted.file, &self.offsets.file, &self.times.file, &self.log];
        files.iter().try_for_each(|file| file.move_to(stage))
    }

    /// Takes the files out of the log. Readers still find them, until they are removed.
    pub fn mark_deleted(&self) -> Result<()> {
        self.move_to(Stage::Deleted(self.log.folder().fresh_number()))
    }

    pub fn remove(&self) -> Result<()> {
        self.all().try_for_each(|file| file.remove())
    }
}

/// A clone is a snapshot: the bytes that its summary counts never change.
#[derive(Clone)]
pub(crate) struct Segment {
    pub summary: Summary,
    pub files: Arc<SegmentFiles>,
    /// In order. Reads go around these stretches.
    pub damage: Vec<Damage>,
}

impl Segment {
    /// Touches no file. Those that hold nothing which `summary` counts are created on first use,
    /// except the log file where it `exists`.
    pub fn new(folder: &Arc<Folder>, summary: Summary, exists: bool) -> Self {
        Self::at_stage(folder, summary, Stage::Live, exists)
    }

    pub fn draft(folder: &Arc<Folder>, base: Offset) -> Self {
        Self::at_stage(folder, Summary::empty(base), Stage::Draft(folder.fresh_number()), false)
    }

    fn at_stage(folder: &Arc<Folder>, summary: Summary, stage: Stage, exists: bool) -> Self {
        let file = |kind, exists| FileHandle::new(folder, kind, summary.base, stage, exists);
        let index_file = |kind| file(kind, summary.index_size(kind) > 0);
        let files = SegmentFiles {
            log: file(FileKind::Log, exists),
            offsets: Index::new(index_file(FileKind::OffsetIndex), summary.offset_index),
            times: Index::new(index_file(FileKind::TimeIndex), summary.time_index),
            aborted: Index::new(index_file(FileKind::AbortedIndex), summary.aborted_index),
            blocks_due_at: AtomicU64::new(0),
        };
        Self { summary, files: Arc::new(files), damage: Vec::new() }
    }

    /// Whether both are snapshots of the same files.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.files, &other.files)
    }

    /// Whether the batch belongs in a new segment.
    pub fn is_full(&self, header: &Header, limits: &SegmentLimits, now: Timestamp) -> bool {
        let summary = &self.summary;
        summary.size > 0
            && (summary.size + header.size() as u64 > limits.bytes
                || time_of(header, now).since(summary.born) > limits.age
                || summary.index_size(FileKind::OffsetIndex) + OffsetEntry::SIZE
                    > limits.index_bytes
                || summary.index_size(FileKind::TimeIndex) + TimeEntry::SIZE > limits.index_bytes
                || summary.relative(header.last_offset()).is_none())
    }

    /// Accounts for a batch that now ends the file.
    pub fn note(&mut self, header: &Header, limits: &SegmentLimits, now: Timestamp) {
        let summary = &mut self.summary;
        let position = summary.size;
        if position == 0 {
            summary.born = time_of(header, now);
        }
        summary.size += header.size() as u64;
        summary.end = header.next_offset();
        summary.newest = summary.newest.max(time_of(header, now));
        if let Some(horizon) = header.delete_horizon()
            && summary.tombstones.is_none_or(|(earliest, _)| horizon <= earliest)
        {
            summary.tombstones = Some((horizon, summary.end));
        }
        let has_records = header.record_count() > 0;
        if has_records {
            summary.records_end = summary.end;
        }
        if has_records && header.max_timestamp() > summary.max_timestamp {
            summary.max_timestamp = header.max_timestamp();
            summary.offset_of_max_timestamp = header.last_offset();
        }
        let unindexed = position.saturating_sub(summary.indexed_position);
        let to_come = limits.bytes.saturating_sub(summary.indexed_position);
        if unindexed > limits.index_interval_bytes
            && unindexed > self.files.offsets.spacing_for(to_come)
            && let Some(offset) = summary.relative(header.last_offset())
            && let Some(entry) = narrow(position).map(|position| OffsetEntry { offset, position })
            && self.files.offsets.offer(entry, &mut summary.offset_index)
        {
            summary.indexed_position = position;
            self.index_max_timestamp();
        }
    }

    /// For the marker that now ends the file.
    pub fn note_aborted(&mut self, aborted: Aborted) {
        let Summary { aborted_from, aborted_index, .. } = &mut self.summary;
        *aborted_from = Some(aborted_from.map_or(aborted.first, |from| from.min(aborted.first)));
        self.files.aborted.push(aborted, aborted_index);
    }

    /// Kafka's readers expect a closed segment's time index to end with its largest timestamp.
    pub fn index_max_timestamp(&mut self) {
        let summary = &mut self.summary;
        let timestamp = summary.max_timestamp;
        if timestamp > summary.indexed_timestamp
            && let Some(offset) = summary.relative(summary.offset_of_max_timestamp)
            && self.files.times.offer(TimeEntry { timestamp, offset }, &mut summary.time_index)
        {
            summary.indexed_timestamp = timestamp;
        }
    }
}
