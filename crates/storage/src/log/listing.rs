//! What a log's folder holds, and removing from it in an order that a crash cannot spoil.

use std::collections::BTreeMap;

use klamm_types::Offset;

use crate::error::{At, Result};
use crate::folder::{FileKind, Folder};

/// The sizes of a log's files.
pub(super) struct Listing {
    files: BTreeMap<(FileKind, Offset), u64>,
    /// The names of checkpoints that were not finished.
    drafts: Vec<String>,
}

impl Listing {
    pub fn read(folder: &Folder) -> Result<Self> {
        let mut listing = Self { files: BTreeMap::new(), drafts: Vec::new() };
        for entry in folder.disk().list(folder.path()).at(folder.path())? {
            if let Some((file, size)) = FileKind::parse(&entry.name).zip(entry.size) {
                listing.files.insert(file, size);
            } else if entry.name.ends_with(".checkpoint.tmp") {
                listing.drafts.push(entry.name);
            }
        }
        Ok(listing)
    }

    /// In rising order.
    pub fn offsets(&self, kind: FileKind) -> Vec<Offset> {
        let range = self.files.range((kind, Offset(0))..=(kind, Offset(i64::MAX)));
        range.map(|(&(_, offset), _)| offset).collect()
    }

    /// Zero for a missing file.
    pub fn size(&self, kind: FileKind, offset: Offset) -> u64 {
        self.files.get(&(kind, offset)).copied().unwrap_or(0)
    }

    /// Removes what only a crash leaves: drafts, and indexes without a segment.
    pub fn remove_leftovers(&self, folder: &Folder) -> Result<()> {
        for path in self.drafts.iter().map(|name| folder.path().join(name)) {
            folder.disk().remove_file(&path).at(&path)?;
        }
        for &(kind, base) in self.files.keys() {
            let is_index = matches!(kind, FileKind::OffsetIndex | FileKind::TimeIndex);
            if is_index && !self.files.contains_key(&(FileKind::Log, base)) {
                folder.remove(kind, base)?;
            }
        }
        Ok(())
    }

    /// Durably, since a checkpoint that came back would claim records that are gone.
    pub fn remove_checkpoints(
        &self,
        folder: &Folder,
        doomed: impl Fn(Offset) -> bool,
    ) -> Result<()> {
        for offset in self.offsets(FileKind::Checkpoint).into_iter().filter(|&at| doomed(at)) {
            folder.remove(FileKind::Checkpoint, offset)?;
        }
        folder.sync_names()
    }

    /// Newest first and one at a time, so that a crash leaves a prefix of the log.
    pub fn remove_segments(&self, folder: &Folder, doomed: impl Fn(Offset) -> bool) -> Result<()> {
        for base in self.offsets(FileKind::Log).into_iter().rev().filter(|&base| doomed(base)) {
            for kind in [FileKind::Log, FileKind::OffsetIndex, FileKind::TimeIndex] {
                folder.remove(kind, base)?;
            }
            folder.sync_names()?;
        }
        Ok(())
    }
}
