//! The partitions' folders in a directory: naming, finding, moving and removing them.

use std::path::{Path, PathBuf};

use klamm_types::{PartitionId, PartitionIndex, Timestamp, TopicId, TopicName};

use super::{LogDirectory, survey};
use crate::disk::parent;
use crate::error::{At, Result, StorageError, unless_gone};
use crate::folder::{Location, read_topic_id};
use crate::versioned::VersionedFile;

/// On a broker with several directories: the partitions placed in this one, written or not.
const RESIDENTS_FILE: &str = "residents";
const RESIDENTS_FORMAT: VersionedFile = VersionedFile { version: 1, bytes_max: 1 << 26 };
/// Copies of partitions that are on their way here from another directory.
pub(super) const INCOMING: &str = "incoming";
/// Folders that wait to be removed.
pub(super) const TRASH: &str = "trash";
/// Folders that the metadata does not explain. Only an operator removes them.
const SET_ASIDE: &str = "set-aside";

/// A folder that is named like a partition's.
pub struct FoundLog {
    pub topic: TopicName,
    pub index: PartitionIndex,
    /// Its `topic` is `None` if the folder does not say which topic of that name it belongs to.
    pub location: Location,
}

impl LogDirectory {
    /// Empty if there is no sound list.
    pub fn read_residents(&self) -> Result<Vec<PartitionId>> {
        match RESIDENTS_FORMAT.read(&*self.disk, &self.path.join(RESIDENTS_FILE)) {
            Err(StorageError::Damaged { .. }) => Ok(Vec::new()),
            residents => residents.map(Option::unwrap_or_default),
        }
    }

    pub fn write_residents(&self, residents: &[PartitionId]) -> Result<()> {
        RESIDENTS_FORMAT.write(&*self.disk, &self.path.join(RESIDENTS_FILE), &residents)
    }

    /// Where a partition is to be in this directory, and where its copy grows until then. The copy
    /// goes by the topic's id, since another topic may take the name while it is being written.
    pub fn places_for(&self, elsewhere: &Location) -> (Location, Location) {
        let name = elsewhere.path.file_name().unwrap_or_default().to_string_lossy();
        let place = |name: &str| Location { topic: elsewhere.topic, ..self.subfolder(name) };
        (place(&name), place(&format!("{INCOMING}/{}", name_by_id(elsewhere))))
    }

    /// Durably puts a complete copy in its place, or else tries to leave nothing there.
    pub fn admit(&self, copy: &Location, place: &Location) -> Result<()> {
        self.move_folder(&copy.path, &place.path)?;
        let synced = self.disk.sync_directory(parent(&copy.path)).at(&copy.path);
        synced.and_then(|()| self.sync_names()).inspect_err(|_| _ = self.discard(place))
    }

    /// Makes it durable which partitions' folders are here.
    pub fn sync_names(&self) -> Result<()> {
        self.disk.sync_directory(&self.path).at(&self.path)
    }

    pub fn partition(&self, topic: &TopicName, id: TopicId, index: PartitionIndex) -> Location {
        Location { topic: Some(id), ..self.subfolder(&format!("{topic}-{index}")) }
    }

    /// A place for data that is not a partition's. The name must not end like a partition's.
    pub fn subfolder(&self, name: &str) -> Location {
        let (disk, files) = (self.disk.clone(), self.files.clone());
        Location { disk, files, path: self.path.join(name), topic: None }
    }

    pub fn has_logs(&self) -> Result<bool> {
        Ok(!survey::list(&*self.disk, &self.path)?.is_empty())
    }

    pub fn find_logs(&self) -> Result<Vec<FoundLog>> {
        survey::visit(&*self.disk, &self.path, |folder| {
            let mut location = self.subfolder(&folder.name);
            location.topic = read_topic_id(&*self.disk, &location.path)?;
            Ok(FoundLog { topic: folder.topic.clone(), index: folder.index, location })
        })
    }

    /// For a folder that no log has open. There need not be one.
    pub fn rename(&self, from: &Location, to: &Location) -> Result<()> {
        unless_gone(self.disk.rename(&from.path, &to.path).at(&from.path))
    }

    /// Frees a deleted partition's name at once. [`Self::empty_trash`] frees its space.
    pub fn discard(&self, location: &Location) -> Result<()> {
        let target = self.path.join(TRASH).join(name_by_id(location));
        // The trash may hold the same partition already, or the disk be too full to move it.
        let removed = (self.move_folder(&location.path, &target))
            .or_else(|_| self.disk.remove_tree(&location.path).at(&location.path));
        unless_gone(removed)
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

fn name_by_id(location: &Location) -> String {
    let name = location.path.file_name().unwrap_or_default().to_string_lossy();
    format!(
        "{}-{}",
        location.topic.unwrap_or_default(),
        name.rsplit('-').next().unwrap_or_default()
    )
}
