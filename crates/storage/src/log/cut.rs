//! Removing records from either end of a log. Every call here blocks.

use klamm_types::{Offset, Timestamp};

use super::recovery::Listing;
use super::scan::Scanner;
use super::{Log, Repair};
use crate::disk::Access;
use crate::error::{At, Result};
use crate::folder::{FileKind, Folder, Location};

impl Log {
    /// Durably drops the batch that holds `offset` and all after it.
    ///
    /// The files are cut and the log is opened again, so its state is exactly what a restart
    /// would give. Appends then go to a new file, since the old bytes may still be on their way
    /// through a socket.
    pub fn truncate(self, offset: Offset, now: Timestamp) -> Result<Self> {
        if offset >= self.end() {
            return Ok(self);
        }
        self.check_healthy()?;
        let Some(segment) = self.segments_from(offset).next().filter(|_| offset > self.start())
        else {
            return self.restart_at(offset);
        };
        let first_cut = Scanner::new(segment, Access::Blocking)?.seek(offset)?;
        let (base, size) = (segment.summary.base, first_cut.map_or(0, |batch| batch.position));
        let end = first_cut.map_or(base, |batch| batch.header.base_offset());
        if end <= self.start() {
            return self.restart_at(end);
        }

        let limits = self.limits;
        let folder = Folder::new(self.retire(), true);
        let listing = Listing::read(&folder)?;
        remove_checkpoints(&folder, &listing, |at| at > end)?;
        remove_segments(&folder, &listing, |at| at > base || (at == base && size == 0))?;
        if size > 0 {
            shorten(&folder, base, size)?;
        }
        let mut log = Self::open(folder.location.clone(), limits, Repair::CutAnywhere, now)?;
        log.roll();
        Ok(log)
    }

    /// Durably drops everything, and gives the next record `offset`.
    pub fn restart_at(self, offset: Offset) -> Result<Self> {
        let limits = self.limits;
        let folder = Folder::new(self.retire(), false);
        folder.create()?;
        let listing = Listing::read(&folder)?;
        remove_checkpoints(&folder, &listing, |_| true)?;
        remove_segments(&folder, &listing, |_| true)?;
        let log = Self::empty(folder, offset, limits);
        // The empty file's name is what remembers the offset.
        log.active.files.log.sync()?;
        log.folder.sync_names()?;
        log.folder.sync_identity()?;
        Ok(log)
    }

    /// Removes the closed segments that end at or before `offset`.
    pub fn remove_before(&mut self, offset: Offset) -> Result<()> {
        // The active segment's file must be there to say where the log goes on.
        let limit = offset.min(self.flushed() + -1);
        while let Some(oldest) = self.closed.first().filter(|oldest| oldest.summary.end <= limit) {
            // One at a time, or a power loss could leave a hole after an older segment.
            self.folder.remove_segment(oldest.summary.base)?;
            self.closed.remove(0);
            self.epochs.forget_before(self.start());
            self.folder.sync_once(|| self.folder.sync_names())?;
        }
        Ok(())
    }

    /// Waits for the log's running jobs and turns later ones away, which frees its location.
    pub fn retire(self) -> Location {
        self.folder.retire();
        self.folder.location.clone()
    }

    /// Makes the files end where the log does.
    pub(super) fn cut_files_at_end(&self, listing: &Listing) -> Result<()> {
        let summary = &self.active.summary;
        remove_segments(&self.folder, listing, |base| base > summary.base)?;
        shorten(&self.folder, summary.base, summary.size)
    }
}

fn remove_checkpoints(
    folder: &Folder,
    listing: &Listing,
    doomed: impl Fn(Offset) -> bool,
) -> Result<()> {
    for offset in listing.offsets(FileKind::Checkpoint).into_iter().filter(|&at| doomed(at)) {
        folder.remove(FileKind::Checkpoint, offset)?;
    }
    folder.sync_names()
}

/// Newest first and one at a time, so that a crash leaves a prefix of the log.
fn remove_segments(
    folder: &Folder,
    listing: &Listing,
    doomed: impl Fn(Offset) -> bool,
) -> Result<()> {
    for base in listing.offsets(FileKind::Log).into_iter().rev().filter(|&base| doomed(base)) {
        folder.remove_segment(base)?;
        folder.sync_names()?;
    }
    Ok(())
}

fn shorten(folder: &Folder, base: Offset, size: u64) -> Result<()> {
    let path = folder.file(FileKind::Log, base);
    let file = folder.disk().open(&path).at(&path)?;
    file.truncate(size).and_then(|()| file.sync()).at(&path)
}
