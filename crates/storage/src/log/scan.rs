//! Walks the batch headers of a segment.

use std::sync::Arc;

use klamm_records::{HEADER_BYTES, Header};
use klamm_types::Offset;

use super::check_follows;
use crate::disk::{Access, DiskFile};
use crate::error::{Result, StorageError};
use crate::index::OffsetEntry;
use crate::segment::Segment;

/// Covers the default distance between index entries, so most walks take one read.
const WINDOW_BYTES: usize = 4096 + HEADER_BYTES;
/// A larger length is believed only if a batch follows it, since readers allocate that much.
const PLAUSIBLE_BATCH_BYTES: usize = 2 << 20;

/// A batch and where it starts.
#[derive(Clone, Copy)]
pub(super) struct Located {
    pub position: u64,
    pub header: Header,
}

impl Located {
    pub fn end(&self) -> u64 {
        self.position + self.header.size() as u64
    }
}

pub(super) struct Scanner<'a> {
    segment: &'a Segment,
    file: Arc<dyn DiskFile>,
    access: Access,
    window: [u8; WINDOW_BYTES],
    /// The part of the file that `window` holds.
    held: std::ops::Range<u64>,
}

impl<'a> Scanner<'a> {
    pub fn new(segment: &'a Segment, access: Access) -> Result<Self> {
        let file = segment.files.log.open(access)?;
        Ok(Self { segment, file, access, window: [0; WINDOW_BYTES], held: 0..0 })
    }

    /// The batch that holds `offset`, or else the first one after it.
    pub fn seek(&mut self, offset: Offset) -> Result<Option<Located>> {
        let relative = offset - self.segment.summary.base;
        let start = self.indexed(|entry| i64::from(entry.offset) <= relative)?;
        self.find(start, |batch| batch.header.last_offset() >= offset)
    }

    /// The last boundary between batches at or before `position`. `known` is an earlier one.
    pub fn boundary(&mut self, known: u64, position: u64) -> Result<u64> {
        let start = self.indexed(|entry| u64::from(entry.position) <= position)?.max(known);
        let crossing = self.find(start, |batch| batch.end() > position)?;
        Ok(crossing.map_or(self.segment.summary.size, |batch| batch.position))
    }

    /// The batch just before the boundary at `position`.
    pub fn ending_at(&mut self, position: u64) -> Result<Option<Located>> {
        if position == 0 {
            return Ok(None);
        }
        let start = self.indexed(|entry| u64::from(entry.position) < position)?;
        self.find(start, |batch| batch.end() >= position)
    }

    /// The first batch from `position` on that is `wanted`. Passes over known damage.
    pub fn find(
        &mut self,
        mut position: u64,
        wanted: impl Fn(&Located) -> bool,
    ) -> Result<Option<Located>> {
        let Segment { summary, files, damage } = self.segment;
        let has_gaps = files.log.folder().has_gaps();
        let damage_at = |position| damage.iter().find(|known| known.positions.contains(&position));
        let mut due = (position == 0).then_some(summary.base);
        while position < summary.size {
            if let Some(known) = damage_at(position) {
                (position, due) = (known.positions.end, Some(known.offsets.end));
                continue;
            }
            let batch = self.batch_at(position)?;
            if let Some(due) = due {
                let follows = check_follows(&batch.header, due, has_gaps);
                follows.map_err(|problem| self.damaged(position, problem))?;
            }
            if wanted(&batch) {
                let is_followed = batch.end() < summary.size && damage_at(batch.end()).is_none();
                let next = batch.header.next_offset();
                let is_doubtful = has_gaps || batch.header.size() > PLAUSIBLE_BATCH_BYTES;
                let limit = match is_followed && is_doubtful {
                    true => self.batch_at(batch.end())?.header.base_offset(),
                    false => summary.end,
                };
                if next > limit {
                    return Err(self.damaged(position, "the batch overlaps those after it"));
                }
                return Ok(Some(batch));
            }
            (position, due) = (batch.end(), Some(batch.header.next_offset()));
        }
        Ok(None)
    }

    /// Where the index says to start. An entry that does not match the log is not believed.
    fn indexed(&mut self, is_before: impl Fn(&OffsetEntry) -> bool) -> Result<u64> {
        let Segment { summary, files, .. } = self.segment;
        let in_snapshot = |entry: &OffsetEntry| u64::from(entry.position) < summary.size;
        let floor = files.offsets.floor(|e| in_snapshot(e) && is_before(e), self.access)?;
        let Some(entry) = floor else { return Ok(0) };
        match self.batch_at(entry.position.into()) {
            Ok(batch) if batch.header.last_offset() == summary.base + entry.offset.into() => {
                Ok(batch.position)
            }
            Ok(_) | Err(StorageError::Damaged { .. }) => match self.access {
                Access::Inline => Err(StorageError::WouldBlock),
                Access::Blocking => Ok(0),
            },
            Err(error) => Err(error),
        }
    }

    fn batch_at(&mut self, position: u64) -> Result<Located> {
        let Segment { summary, files, .. } = self.segment;
        if position < self.held.start || position + HEADER_BYTES as u64 > self.held.end {
            let length = (summary.size - position).min(WINDOW_BYTES as u64);
            self.held = 0..0;
            self.file
                .read_at(&mut self.window[..length as usize], position, self.access)
                .map_err(|cause| files.log.error(cause))?;
            self.held = position..position + length;
        }
        let held = &self.window[..(self.held.end - self.held.start) as usize];
        let header = Header::parse(&held[(position - self.held.start) as usize..])
            .map_err(|problem| self.damaged(position, problem))?;
        let batch = Located { position, header };
        if batch.end() > summary.size {
            return Err(self.damaged(position, "the batch runs past the end of the segment"));
        }
        Ok(batch)
    }

    fn damaged(&self, position: u64, problem: impl ToString) -> StorageError {
        StorageError::damaged(self.segment.files.log.path(), position, problem)
    }
}
