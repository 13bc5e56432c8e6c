//! One of `log.dirs`: its identity, its lock, and the partitions' folders in it.

mod clean_stop;
mod folders;
mod identity;
mod space;
mod survey;
#[cfg(test)]
mod tests;

use std::any::Any;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use klamm_types::{BrokerEpoch, ClusterId, DirectoryId, NodeId};
use parking_lot::Mutex;

pub use self::folders::FoundLog;
pub use self::identity::Identity;
pub use self::space::{Claim, Space};
use crate::disk::{Capacity, Disk, parent};
use crate::error::{At, Result, StorageError, unless_gone};
use crate::files::FileCache;
use crate::log::Checkpoint;

const LOCK_FILE: &str = ".lock";
const PROBE_FILE: &str = ".probe";

#[derive(Debug, thiserror::Error)]
pub enum DirectoryError {
    #[error("the data directory {path:?} {reason}")]
    Refused { path: PathBuf, reason: String },
    #[error("cannot use the data directory: {0}")]
    Storage(StorageError),
}

impl From<StorageError> for DirectoryError {
    fn from(error: StorageError) -> Self {
        Self::Storage(error)
    }
}

pub struct LogDirectory {
    disk: Arc<dyn Disk>,
    files: Arc<FileCache>,
    path: PathBuf,
    identity: Mutex<Identity>,
    clean_stop: Option<BrokerEpoch>,
    pub space: Space,
    failed: AtomicBool,
    emptying: Mutex<()>,
    _lock: Box<dyn Any + Send + Sync>,
}

impl LogDirectory {
    /// Takes the directory for this process, creating it if need be. Somebody else's data is
    /// refused untouched. `fresh_id` names a directory that has no identity yet.
    pub fn open(
        disk: Arc<dyn Disk>,
        files: Arc<FileCache>,
        path: &Path,
        node: NodeId,
        fresh_id: DirectoryId,
    ) -> Result<Self, DirectoryError> {
        disk.create_directory(path).at(path)?;
        // Before the lock too, because taking it creates a file.
        identity::read(&*disk, path, node)?;
        let lock = disk.lock(&path.join(LOCK_FILE)).at(path)?;
        let lock = lock.ok_or_else(|| refused(path, "is in use by another process"))?;

        let identity = match identity::read(&*disk, path, node)? {
            Some(identity) => identity,
            None => {
                let identity = Identity { node, directory: fresh_id, cluster: None };
                sync_ancestors(&*disk, path)?;
                identity::write(&*disk, path, &identity)?;
                identity
            }
        };
        Ok(Self {
            clean_stop: clean_stop::read(&*disk, path)?,
            disk,
            files,
            path: path.into(),
            identity: Mutex::new(identity),
            space: Space::default(),
            failed: AtomicBool::new(false),
            emptying: Mutex::new(()),
            _lock: lock,
        })
    }

    /// Refuses what [`Self::open`] would, but for a directory in use, and writes nothing.
    pub fn inspect(
        disk: &dyn Disk,
        path: &Path,
        node: NodeId,
    ) -> Result<Option<Identity>, DirectoryError> {
        match identity::read(disk, path, node) {
            Err(DirectoryError::Storage(error)) if error.is_not_found() => Ok(None),
            identity => identity,
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn identity(&self) -> Identity {
        self.identity.lock().clone()
    }

    /// The registration of the last process to write here, if it made everything durable.
    pub fn clean_stop(&self) -> Option<BrokerEpoch> {
        self.clean_stop
    }

    /// Ties the directory to a cluster, or refuses if it belongs to another.
    pub fn join(&self, cluster: &ClusterId) -> Result<(), DirectoryError> {
        match self.identity().cluster {
            Some(known) if known == *cluster => Ok(()),
            Some(known) => {
                Err(refused(&self.path, format!("belongs to cluster {known}, not to {cluster}")))
            }
            None => self.transfer(cluster),
        }
    }

    /// Ties the directory to a cluster, whichever it belonged to.
    pub fn transfer(&self, cluster: &ClusterId) -> Result<(), DirectoryError> {
        let identity = Identity { cluster: Some(cluster.clone()), ..self.identity() };
        identity::write(&*self.disk, &self.path, &identity)?;
        *self.identity.lock() = identity;
        Ok(())
    }

    /// Durably forgets the clean stop, and drops the moves that were under way. Must come before
    /// the first write to any partition.
    pub fn begin_writing(&self) -> Result<()> {
        let incoming = self.path.join(folders::INCOMING);
        unless_gone(self.disk.remove_tree(&incoming).at(&incoming))?;
        clean_stop::forget(&*self.disk, &self.path)
    }

    /// Runs the last checkpoint of every log, with two syncs in all instead of several for each.
    /// No other job of those logs may be under way.
    pub fn checkpoint_all(&self, checkpoints: &[Checkpoint]) -> Result<()> {
        if checkpoints.is_empty() {
            return Ok(());
        }
        Checkpoint::run_together(checkpoints, || self.disk.sync_tree(&self.path).at(&self.path))
    }

    /// Promises the next process that nothing written here was lost.
    pub fn mark_clean_stop(&self, epoch: BrokerEpoch) -> Result<()> {
        clean_stop::write(&*self.disk, &self.path, epoch)
    }

    /// Makes everything written so far durable.
    pub fn sync(&self) -> Result<()> {
        self.disk.sync_tree(&self.path).at(&self.path)
    }

    /// Whether the directory is out of use, as it then is until a restart.
    pub fn has_failed(&self) -> bool {
        self.failed.load(Ordering::Acquire)
    }

    /// Takes the directory out of use, unless all that it lacks is space or descriptors.
    pub fn note_failure(&self, error: &StorageError) {
        let is_passing = error.is_out_of_space() || error.is_out_of_descriptors();
        if !is_passing && !self.failed.swap(true, Ordering::AcqRel) {
            tracing::error!(
                "the log directory {:?} is offline until a restart: {error}",
                self.path
            );
        }
    }

    /// Writes through to the device, to show that it still answers.
    pub fn probe(&self) {
        let path = self.path.join(PROBE_FILE);
        // Writing in place needs no journal commit, which would wait for everybody's data.
        let file = self.disk.open(&path).or_else(|_| self.disk.create(&path));
        let written = file.and_then(|file| file.write_at(&[0], &[], 0).and_then(|()| file.sync()));
        if let Err(error) = written.at(&path) {
            self.note_failure(&error);
        }
    }

    /// Sees whether the directory is still there, and how much room it has beyond `reserved_bytes`.
    pub fn check(&self, reserved_bytes: u64) {
        let identity = self.path.join(identity::FILE);
        match self.disk.open(&identity).at(&identity).and_then(|_| self.capacity()) {
            Ok(capacity) => self.space.measured(capacity, reserved_bytes),
            Err(error) => self.note_failure(&error),
        }
    }

    pub fn capacity(&self) -> Result<Capacity> {
        self.disk.capacity(&self.path).at(&self.path)
    }
}

fn refused(path: &Path, reason: impl Into<String>) -> DirectoryError {
    DirectoryError::Refused { path: path.into(), reason: reason.into() }
}

/// Makes the path to a new directory durable, however much of it is new.
fn sync_ancestors(disk: &dyn Disk, directory: &Path) -> Result<()> {
    // We made nothing in a directory that we may not read or that cannot be written.
    let not_ours =
        [ErrorKind::PermissionDenied, ErrorKind::ReadOnlyFilesystem, ErrorKind::InvalidInput];
    let named = directory.ancestors().filter(|ancestor| ancestor.file_name().is_some());
    named.map(parent).try_for_each(|above| match disk.sync_directory(above) {
        Err(error) if not_ours.contains(&error.kind()) => Ok(()),
        synced => synced.at(above),
    })
}
