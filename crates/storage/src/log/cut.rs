//! Removing records from either end of a log. Every call here blocks.

use klamm_types::{Offset, Timestamp};

use super::listing::Listing;
use super::scan::{Located, Scanner};
use super::{Log, Repair};
use crate::disk::Access;
use crate::error::{At, Result, StorageError};
use crate::folder::{FileKind, Folder, Location};
use crate::segment::Segment;

impl Log {
    /// Durably drops the batch that holds `offset` and all after it.
    ///
    /// The files are cut and the log is opened again, so its state is exactly what a restart
    /// would give. Appends then go to a new file, since the old bytes may still be on their way
    /// through a socket. After an error the log is retired.
    pub fn truncate(self, offset: Offset, now: Timestamp) -> Result<Self> {
        if offset >= self.end() {
            return Ok(self);
        }
        let first_cut = self.locate(offset);
        // Only now is it certain that no sync is about to fail, which the next log would retry.
        self.folder.retire();
        self.check_healthy()?;
        let Some((base, batch)) = first_cut? else { return self.restart_at(offset) };
        let (size, end) = (batch.position, batch.header.base_offset());
        if end <= self.start() {
            return self.restart_at(end);
        }

        let limits = self.limits;
        let folder = Folder::new(self.retire());
        let listing = Listing::read(&folder)?;
        listing.remove_checkpoints(&folder, |at| at > end)?;
        listing.remove_segments(&folder, |at| at >= end)?;
        if size > 0 {
            shorten(&folder, base, size)?;
        }
        let mut log = Self::open(folder.location.clone(), limits, Repair::CutAnywhere, now)?;
        log.roll();
        // A socket outlives its process, so the next process must find the new file too.
        log.active.files.log.open(Access::Blocking)?;
        Ok(log)
    }

    /// The batch that holds `offset` and its segment's base, unless that is the log's start or less.
    fn locate(&self, offset: Offset) -> Result<Option<(Offset, Located)>> {
        let Some(segment) = self.segments_from(offset).next().filter(|_| offset > self.start())
        else {
            return Ok(None);
        };
        let Segment { summary, files } = segment;
        let batch = Scanner::new(segment, Access::Blocking)?.seek(offset)?.ok_or_else(|| {
            let problem = format!("no batch holds offset {offset}");
            StorageError::damaged(files.log.path(), summary.size, problem)
        })?;
        Ok(Some((summary.base, batch)))
    }

    /// Durably drops everything, and gives the next record `offset`. A crash on the way leaves a
    /// prefix of the log, or an empty one at offset 0.
    pub fn restart_at(self, offset: Offset) -> Result<Self> {
        let limits = self.limits;
        let folder = Folder::new(self.retire());
        folder.create()?;
        let listing = Listing::read(&folder)?;
        listing.remove_checkpoints(&folder, |_| true)?;
        listing.remove_segments(&folder, |_| true)?;
        let log = Self::empty(folder, offset.max(Offset(0)), limits);
        // The empty file's name is what remembers the offset.
        log.active.files.log.sync()?;
        log.folder.sync_names()?;
        log.folder.sync_identity()?;
        Ok(log)
    }

    /// Removes the closed segments that end at or before `offset`, and before [`Self::flushed`].
    pub fn remove_before(&mut self, offset: Offset) -> Result<()> {
        // A durable file must remain to say where the log goes on.
        let limit = offset.min(self.flushed() + -1);
        let doomed = self.closed.partition_point(|segment| segment.summary.end <= limit);
        if doomed == 0 {
            return Ok(());
        }
        // One at a time, or a power loss could leave a hole after an older segment. That includes
        // one that an earlier process removed.
        let folder = self.folder.clone();
        let sync_names = || folder.sync_once(|| folder.sync_names());
        sync_names()?;
        for _ in 0..doomed {
            self.closed[0].files.log.remove()?;
            let files = self.closed.remove(0).files;
            self.epochs.forget_before(self.start());
            sync_names()?;
            files.offsets.file.remove()?;
            files.times.file.remove()?;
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
        listing.remove_segments(&self.folder, |base| base > summary.base)?;
        shorten(&self.folder, summary.base, summary.size)
    }
}

fn shorten(folder: &Folder, base: Offset, size: u64) -> Result<()> {
    let path = folder.file(FileKind::Log, base);
    let file = folder.disk().open(&path).at(&path)?;
    file.truncate(size).and_then(|()| file.sync()).at(&path)
}
