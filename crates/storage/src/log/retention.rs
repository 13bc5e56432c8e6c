//! Deleting a log's oldest records.
//!
//! An empty file, `<offset>.start`, says where the log starts. Once its name is durable the
//! segments before it can go in any order, since opening the log ignores them.

use std::sync::Arc;
use std::time::Duration;

use klamm_types::{Offset, Timestamp};

use super::Log;
use crate::disk::Access;
use crate::error::Result;
use crate::files::FileHandle;
use crate::folder::{FileKind, Folder};
use crate::segment::{Segment, SegmentFiles};

/// How much of a log to keep at least. `None` sets no limit.
#[derive(Clone, Copy, Debug, Default)]
pub struct Retention {
    pub age: Option<Duration>,
    pub bytes: Option<u64>,
}

/// Moves the log's start forward. It may not overlap a checkpoint, a swap or another trim.
pub struct Trim {
    folder: Arc<Folder>,
    old_start: Offset,
    start: Offset,
    doomed: Vec<Segment>,
    /// Of the segment that becomes the first, whose name says where the files begin.
    first_kept: Arc<FileHandle>,
    has_synced_folder: bool,
}

/// Segments that have left their log. Their files stay until they are removed, or the log is
/// next opened, so that reads which were under way can finish.
#[derive(Default)]
#[must_use]
pub struct Discarded(Vec<Arc<SegmentFiles>>);

impl Log {
    /// Where the log starts without the whole segments that are too old or too many. Nothing at or
    /// after `committed` goes.
    pub fn retained_from(&self, retention: Retention, committed: Offset, now: Timestamp) -> Offset {
        let mut size = self.size();
        let expired = self.segments().map(|segment| &segment.summary).take_while(|summary| {
            size -= summary.size;
            let is_old = retention.age.is_some_and(|age| now.since(summary.newest) > age);
            let is_surplus = retention.bytes.is_some_and(|bytes| size >= bytes);
            summary.end <= committed && (is_old || is_surplus)
        });
        expired.last().map_or(self.start, |summary| summary.end.max(self.start))
    }

    /// `None` if there is nothing before `start`.
    pub fn begin_trim(&mut self, start: Offset) -> Result<Option<Trim>> {
        self.check_healthy()?;
        let start = start.clamp(self.start, self.end());
        if start == self.end() && !self.active.summary.is_empty() {
            self.roll();
        }
        let doomed = self.closed.partition_point(|segment| segment.summary.end <= start);
        Ok((start > self.start || doomed > 0).then(|| Trim {
            folder: self.folder.clone(),
            old_start: self.start,
            start,
            doomed: self.closed[..doomed].to_vec(),
            first_kept: self.closed.get(doomed).unwrap_or(&self.active).files.log.clone(),
            has_synced_folder: self.durability.has_synced_folder,
        }))
    }

    /// Only after [`Trim::run`] succeeded.
    pub fn finish_trim(&mut self, trim: Trim) -> Result<Discarded> {
        self.check_own(&trim.folder)?;
        self.start = trim.start;
        self.closed.drain(..trim.doomed.len());
        self.epochs.forget_before(self.start);
        Ok(Discarded::of(trim.doomed))
    }

    /// Removes the closed segments that end at or before `offset`, and before [`Self::flushed`].
    /// For callers that own the log and may block.
    pub fn remove_before(&mut self, offset: Offset) -> Result<()> {
        let limit = offset.min(self.flushed() + -1);
        let ends = self.closed.iter().map(|segment| segment.summary.end);
        let start = ends.take_while(|&end| end <= limit).last().unwrap_or_default();
        let Some(trim) = self.begin_trim(start)? else { return Ok(()) };
        trim.run()?;
        self.finish_trim(trim)?.remove()
    }
}

impl Trim {
    pub fn run(&self) -> Result<()> {
        let folder = &self.folder;
        let _inside = folder.enter()?;
        self.mark_start()?;
        // The log in memory must not go on with records that the disk calls deleted.
        self.clear_away().inspect_err(|_| folder.fail())
    }

    fn clear_away(&self) -> Result<()> {
        let folder = &self.folder;
        if self.old_start < self.start {
            folder.remove(FileKind::Start, self.old_start)?;
        }
        self.doomed.iter().try_for_each(|segment| segment.files.mark_deleted())
    }

    fn mark_start(&self) -> Result<()> {
        self.first_kept.open(Access::Blocking)?;
        if !self.has_synced_folder {
            self.folder.sync_once(|| self.folder.sync_identity())?;
        }
        self.folder.create_empty(&self.folder.file(FileKind::Start, self.start))
    }
}

impl Discarded {
    pub(super) fn of(segments: Vec<Segment>) -> Self {
        Self(segments.into_iter().map(|segment| segment.files).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Blocks.
    pub fn remove(self) -> Result<()> {
        self.0.iter().try_for_each(|files| files.remove())
    }
}
