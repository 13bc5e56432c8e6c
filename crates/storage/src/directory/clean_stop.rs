//! The file that is there only while the node is stopped, and only if all that it wrote is durable.

use std::path::Path;

use klamm_types::BrokerEpoch;

use super::survey;
use crate::disk::Disk;
use crate::error::{At, Result, StorageError, unless_gone};
use crate::folder::read_topic_id;
use crate::versioned::VersionedFile;

pub(super) const FILE: &str = "clean-stop";
/// It names the registration that stopped, so that a restored backup does not pass for current.
pub(super) const FORMAT: VersionedFile = VersionedFile { version: 1, bytes_max: 4096 };

pub(super) fn read(disk: &dyn Disk, directory: &Path) -> Result<Option<BrokerEpoch>> {
    let marker: Option<(_, u64)> = match FORMAT.read(disk, &directory.join(FILE)) {
        Err(StorageError::Damaged { .. }) => None,
        marker => marker?,
    };
    Ok(match marker {
        Some((epoch, left)) if fingerprint(disk, directory)? == left => Some(epoch),
        Some(_) => {
            tracing::warn!("the partitions in {directory:?} have changed since the clean stop");
            None
        }
        None => None,
    })
}

pub(super) fn write(disk: &dyn Disk, directory: &Path, epoch: BrokerEpoch) -> Result<()> {
    FORMAT.write(disk, &directory.join(FILE), &(epoch, fingerprint(disk, directory)?))
}

pub(super) fn forget(disk: &dyn Disk, directory: &Path) -> Result<()> {
    let path = directory.join(FILE);
    unless_gone(disk.remove_file(&path).at(&path))?;
    disk.sync_directory(directory).at(directory)
}

/// Changes if a partition's folder, topic id or records go missing. Without it, a lost folder
/// would pass for an unwritten partition, and its replica would be trusted to lead.
fn fingerprint(disk: &dyn Disk, directory: &Path) -> Result<u64> {
    let checksums = survey::visit(disk, directory, |folder| {
        let path = directory.join(&folder.name);
        let files = disk.list(&path).at(&path)?;
        let segments = files.iter().filter(|file| file.name.ends_with(".log"));
        let bytes: u64 = segments.filter_map(|segment| segment.size).sum();
        // A folder without records may not be durable, and its loss is none.
        if bytes == 0 {
            return Ok(0);
        }
        let topic = read_topic_id(disk, &path)?.unwrap_or_default();
        Ok(crc32c::crc32c(format!("{} {topic} {bytes}", folder.name).as_bytes()))
    })?;
    Ok(checksums.into_iter().map(u64::from).fold(0, u64::wrapping_add))
}
