//! The quorum's folder, and the files in it that are replaced whole. Every call here blocks.

use std::error::Error;
use std::io;
use std::path::{Path, PathBuf};

use klamm_storage::{Disk, Location, LogDirectory, StorageError, VersionedFile};
use rustix::fs::FallocateFlags;

use super::Result;
use crate::formation::Enrolment;
use crate::raft::{Snapshot, Vote};

const FORMATION: &str = "formation";
const VOTE: &str = "vote";
const SNAPSHOT: &str = "snapshot";
const RESERVE: &str = "reserve";

const SMALL_FILE: VersionedFile = VersionedFile { version: 1, bytes_max: 1 << 20 };
const SNAPSHOT_FILE: VersionedFile = VersionedFile { version: 1, bytes_max: 1 << 30 };
/// Enough to record the deletions that make room again.
const RESERVE_BYTES: u64 = 8 << 20;
const RESERVE_SLICES: u64 = 64;

#[derive(Clone)]
pub struct Folder(Location);

impl Folder {
    pub fn of(directory: &LogDirectory) -> Self {
        Self(directory.subfolder("quorum"))
    }

    pub fn location(&self) -> &Location {
        &self.0
    }

    pub fn path(&self) -> &Path {
        &self.0.path
    }

    pub(super) fn disk(&self) -> &dyn Disk {
        &*self.0.disk
    }

    pub(super) fn join(&self, name: &str) -> PathBuf {
        self.path().join(name)
    }

    pub(super) fn damaged(&self, problem: &str) -> StorageError {
        StorageError::damaged(self.path(), 0, problem)
    }

    /// For what passes its checksum and still makes no sense. That is no damage: every other
    /// voter would hand us the same bytes.
    pub fn unreadable(&self, why: impl Into<Box<dyn Error + Send + Sync>>) -> StorageError {
        StorageError::io(self.path(), io::Error::other(why))
    }

    /// `None` if this node has never been a voter with this folder.
    pub fn read_enrolment(&self) -> Result<Option<Enrolment>> {
        let enrolment = SMALL_FILE.read(self.disk(), &self.join(FORMATION))?;
        let entries = self.disk().list(self.path()).unwrap_or_default();
        if enrolment.is_none() && entries.iter().any(|entry| !entry.name.starts_with(FORMATION)) {
            return Err(self.damaged("the formation is missing"));
        }
        Ok(enrolment)
    }

    /// Also creates the folder.
    pub fn write_enrolment(&self, enrolment: &Enrolment) -> Result<()> {
        let failed = |cause| StorageError::io(self.path(), cause);
        self.disk().create_directory(self.path()).map_err(failed)?;
        self.disk().sync_directory(self.path().parent().unwrap_or(self.path())).map_err(failed)?;
        SMALL_FILE.write(self.disk(), &self.join(FORMATION), enrolment)
    }

    pub fn read_vote(&self) -> Result<Option<Vote>> {
        SMALL_FILE.read(self.disk(), &self.join(VOTE))
    }

    pub fn write_vote(&self, vote: &Vote) -> Result<()> {
        self.with_reserve(|| SMALL_FILE.write(self.disk(), &self.join(VOTE), vote))
    }

    pub fn read_snapshot(&self) -> Result<Option<Snapshot>> {
        let stored = SNAPSHOT_FILE.read(self.disk(), &self.join(SNAPSHOT))?;
        Ok(stored.map(|(meta, snapshot)| Snapshot { meta, snapshot }))
    }

    pub fn write_snapshot(&self, Snapshot { meta, snapshot }: &Snapshot) -> Result<()> {
        let path = self.join(SNAPSHOT);
        self.with_reserve(|| SNAPSHOT_FILE.write(self.disk(), &path, &(meta, snapshot)))
    }

    /// Does what it can: a disk that is full already, or cannot allocate ahead, has no reserve.
    pub(super) fn reserve_space(&self) {
        let path = self.join(RESERVE);
        if let Ok(file) = self.disk().open(&path).or_else(|_| self.disk().create(&path))
            && file.size().is_ok_and(|size| size < RESERVE_BYTES)
            && let Some(descriptor) = file.descriptor()
            && let Err(why) =
                rustix::fs::fallocate(descriptor, FallocateFlags::empty(), 0, RESERVE_BYTES)
        {
            tracing::debug!("cannot reserve space in {path:?}: {why}");
        }
    }

    /// Repeats a write that found the disk full, in the reserved space. That is given up a slice at
    /// a time, since whatever filled the disk may take the rest.
    pub(super) fn with_reserve(&self, mut write: impl FnMut() -> Result<()>) -> Result<()> {
        loop {
            match write() {
                Err(error)
                    if error.is_out_of_space() && self.release_slice().is_ok_and(|any| any) =>
                {
                    tracing::warn!(
                        "the disk of {:?} is full; using the metadata's reserve",
                        self.path()
                    );
                }
                result => return result,
            }
        }
    }

    /// False if nothing was left.
    fn release_slice(&self) -> io::Result<bool> {
        let file = self.disk().open(&self.join(RESERVE))?;
        let size = file.size()?;
        file.truncate(size.saturating_sub(RESERVE_BYTES / RESERVE_SLICES)).map(|()| size > 0)
    }
}
