//! One of `log.dirs`: its identity, its lock, and the partitions' folders in it.

mod identity;
#[cfg(test)]
mod tests;

use std::any::Any;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use klamm_types::{
    BrokerEpoch, ClusterId, DirectoryId, NodeId, PartitionIndex, Timestamp, TopicId, TopicName,
};
use parking_lot::Mutex;

pub use self::identity::Identity;
use crate::disk::{Disk, parent, read_whole, replace_durably};
use crate::error::{At, Result, StorageError};
use crate::files::FileCache;
use crate::folder::{Location, read_topic_id};
use crate::log::Checkpoint;
use crate::versioned::VersionedFile;

const IDENTITY_FILE: &str = "meta.properties";
const LOCK_FILE: &str = ".lock";
const PROBE_FILE: &str = ".probe";
/// There only while the node is stopped, and only if everything that it wrote is durable.
/// It names the registration that stopped, so that a restored backup does not pass for current.
const CLEAN_STOP_FILE: &str = "clean-stop";
const CLEAN_STOP_FORMAT: VersionedFile = VersionedFile { version: 1, bytes_max: 4096 };
/// Folders that wait to be removed.
const TRASH: &str = "trash";
/// Folders that the metadata does not explain. Only an operator removes them.
const SET_ASIDE: &str = "set-aside";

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

/// A folder that is named like a partition's.
pub struct FoundLog {
    pub topic: TopicName,
    pub index: PartitionIndex,
    /// Its `topic` is `None` if the folder does not say which topic of that name it belongs to.
    pub location: Location,
}

pub struct LogDirectory {
    disk: Arc<dyn Disk>,
    files: Arc<FileCache>,
    path: PathBuf,
    identity: Mutex<Identity>,
    clean_stop: Option<BrokerEpoch>,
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
        read_identity(&*disk, path, node)?;
        let lock = disk.lock(&path.join(LOCK_FILE)).at(path)?;
        let lock = lock.ok_or_else(|| refused(path, "is in use by another process"))?;

        let identity = match read_identity(&*disk, path, node)? {
            Some(identity) => identity,
            None => {
                let identity = Identity { node, directory: fresh_id, cluster: None };
                sync_ancestors(&*disk, path)?;
                write_identity(&*disk, path, &identity)?;
                identity
            }
        };
        let marker: Option<(_, u64)> =
            match CLEAN_STOP_FORMAT.read(&*disk, &path.join(CLEAN_STOP_FILE)) {
                Err(StorageError::Damaged { .. }) => None,
                marker => marker?,
            };
        let clean_stop = match marker {
            Some((epoch, left)) if fingerprint(&*disk, path)? == left => Some(epoch),
            Some(_) => {
                tracing::warn!("the partitions in {path:?} have changed since the clean stop");
                None
            }
            None => None,
        };
        let (identity, emptying) = (Mutex::new(identity), Mutex::new(()));
        Ok(Self { disk, files, path: path.into(), identity, clean_stop, emptying, _lock: lock })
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
        let mut identity = self.identity();
        match identity.cluster.replace(cluster.clone()) {
            Some(known) if known == *cluster => return Ok(()),
            Some(known) => {
                let reason = format!("belongs to cluster {known}, not to {cluster}");
                return Err(refused(&self.path, reason));
            }
            None => write_identity(&*self.disk, &self.path, &identity)?,
        }
        *self.identity.lock() = identity;
        Ok(())
    }

    /// Durably forgets the clean stop. Must come before the first write to any partition.
    pub fn begin_writing(&self) -> Result<()> {
        let marker = self.path.join(CLEAN_STOP_FILE);
        match self.disk.remove_file(&marker).at(&marker) {
            Err(error) if !error.is_not_found() => Err(error),
            _ => self.disk.sync_directory(&self.path).at(&self.path),
        }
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
        let marker = (epoch, fingerprint(&*self.disk, &self.path)?);
        CLEAN_STOP_FORMAT.write(&*self.disk, &self.path.join(CLEAN_STOP_FILE), &marker)
    }

    /// Writes through to the device, to show that it still answers.
    pub fn probe(&self) -> Result<()> {
        let path = self.path.join(PROBE_FILE);
        // Writing in place needs no journal commit, which would wait for everybody's data.
        let file = self.disk.open(&path).or_else(|_| self.disk.create(&path)).at(&path)?;
        file.write_at(&[0], &[], 0).and_then(|()| file.sync()).at(&path)
    }

    pub fn partition(&self, topic: &TopicName, id: TopicId, index: PartitionIndex) -> Location {
        Location { topic: Some(id), ..self.subfolder(&format!("{topic}-{index}")) }
    }

    /// A place for data that is not a partition's. The name must not end like a partition's.
    pub fn subfolder(&self, name: &str) -> Location {
        let (disk, files) = (self.disk.clone(), self.files.clone());
        Location { disk, files, path: self.path.join(name), topic: None }
    }

    pub fn find_logs(&self) -> Result<Vec<FoundLog>> {
        let mut found = Vec::new();
        for entry in self.disk.list(&self.path).at(&self.path)? {
            if let (None, Some((topic, index))) = (entry.size, parse_folder_name(&entry.name)) {
                let mut location = self.subfolder(&entry.name);
                location.topic = read_topic_id(&*self.disk, &location.path)?;
                found.push(FoundLog { topic, index, location });
            }
        }
        Ok(found)
    }

    /// Frees a deleted partition's name at once. [`Self::empty_trash`] frees its space.
    pub fn discard(&self, location: &Location) -> Result<()> {
        let name = location.path.file_name().unwrap_or_default().to_string_lossy();
        let index = name.rsplit('-').next().unwrap_or_default();
        let topic = location.topic.unwrap_or_default();
        let target = self.path.join(TRASH).join(format!("{topic}-{index}"));
        // The trash may hold the same partition already, or the disk be too full to move it.
        let removed = (self.move_folder(&location.path, &target))
            .or_else(|_| self.disk.remove_tree(&location.path).at(&location.path));
        match removed {
            Err(error) if error.is_not_found() => Ok(()),
            result => result,
        }
    }

    pub fn empty_trash(&self) -> Result<()> {
        let _turn = self.emptying.lock();
        let trash = self.path.join(TRASH);
        let entries = match self.disk.list(&trash).at(&trash) {
            Err(error) if error.is_not_found() => return Ok(()),
            entries => entries?,
        };
        entries.into_iter().try_for_each(|entry| {
            let path = trash.join(entry.name);
            match entry.size {
                Some(_) => self.disk.remove_file(&path).at(&path),
                None => self.disk.remove_tree(&path).at(&path),
            }
        })
    }

    /// Moves a folder out of the way without losing it, and says where to.
    pub fn set_aside(&self, location: &Location, now: Timestamp) -> Result<PathBuf> {
        let name = location.path.file_name().unwrap_or_default();
        let target = self.path.join(SET_ASIDE).join(now.to_string()).join(name);
        self.move_folder(&location.path, &target)?;
        for directory in target.ancestors().skip(1).take(3) {
            self.disk.sync_directory(directory).at(directory)?;
        }
        Ok(target)
    }

    fn move_folder(&self, from: &Path, to: &Path) -> Result<()> {
        self.disk.create_directory(parent(to)).at(to)?;
        self.disk.rename(from, to).at(from)
    }
}

/// Changes if a partition's folder, topic id or records go missing. Without it, a lost folder
/// would pass for an unwritten partition, and its replica would be trusted to lead.
fn fingerprint(disk: &dyn Disk, directory: &Path) -> Result<u64> {
    let mut sum = 0u64;
    for folder in disk.list(directory).at(directory)? {
        if folder.size.is_some() || parse_folder_name(&folder.name).is_none() {
            continue;
        }
        let path = directory.join(&folder.name);
        let files = disk.list(&path).at(&path)?;
        let segments = files.iter().filter(|file| file.name.ends_with(".log"));
        let bytes: u64 = segments.filter_map(|segment| segment.size).sum();
        // A folder without records may not be durable, and its loss is none.
        if bytes > 0 {
            let topic = read_topic_id(disk, &path)?.unwrap_or_default();
            let facts = format!("{} {topic} {bytes}", folder.name);
            sum = sum.wrapping_add(crc32c::crc32c(facts.as_bytes()).into());
        }
    }
    Ok(sum)
}

fn refused(path: &Path, reason: impl Into<String>) -> DirectoryError {
    DirectoryError::Refused { path: path.into(), reason: reason.into() }
}

/// `None` for a directory that holds nobody's data.
fn read_identity(
    disk: &dyn Disk,
    directory: &Path,
    node: NodeId,
) -> Result<Option<Identity>, DirectoryError> {
    let path = directory.join(IDENTITY_FILE);
    let text = match read_whole(disk, &path, 1 << 16).at(&path) {
        Err(error) if error.is_not_found() => {
            let entries = disk.list(directory).at(directory)?;
            let is_log =
                |e: &crate::Entry| e.size.is_none() && parse_folder_name(&e.name).is_some();
            if entries.iter().any(is_log) {
                return Err(refused(directory, "holds partitions but no meta.properties"));
            }
            return Ok(None);
        }
        text => text?,
    };
    match Identity::parse(&String::from_utf8_lossy(&text)) {
        Ok(identity) if identity.node == node => Ok(Some(identity)),
        Ok(Identity { node: other, .. }) => {
            Err(refused(directory, format!("belongs to node.id {other}, but this node is {node}")))
        }
        Err(reason) => Err(refused(directory, reason)),
    }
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

fn write_identity(disk: &dyn Disk, directory: &Path, identity: &Identity) -> Result<()> {
    let path = directory.join(IDENTITY_FILE);
    replace_durably(disk, &path, identity.to_string().as_bytes()).at(&path)
}

fn parse_folder_name(name: &str) -> Option<(TopicName, PartitionIndex)> {
    let (topic, digits) = name.rsplit_once('-')?;
    let index = PartitionIndex(digits.parse().ok()?);
    (index.to_string() == digits).then_some((topic.parse().ok()?, index))
}
