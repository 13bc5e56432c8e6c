//! What the tests of this crate share.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use klamm_records::{Batch, BatchBuilder, batches};
use klamm_types::{LeaderEpoch, Offset, Timestamp, TopicId};

use crate::disk::read_whole;
use crate::error::Result;
use crate::folder::FileKind;
use crate::{
    Access, AppendError, Appended, Compaction, Disk, FakeDisk, FileCache, Location, Log, Repair,
    SegmentLimits,
};

pub const NOW: Timestamp = Timestamp(1_000_000);
pub const TOPIC: TopicId = TopicId([7; 16]);
/// The size of what [`fill`] appends.
pub const BATCH_BYTES: u64 = 100;

/// Ten batches to a segment, nine of them indexed.
pub fn limits() -> SegmentLimits {
    SegmentLimits { bytes: 10 * BATCH_BYTES, index_interval_bytes: 0, ..SegmentLimits::default() }
}

pub fn unpaced(_: crate::Io) -> Result<()> {
    Ok(())
}

/// Takes a compaction to its end.
pub fn run_pass(log: &mut Log, mut pass: Compaction) {
    while let Some(rewritten) = pass.rewrite_next(&mut unpaced).unwrap() {
        let mut swap = log.begin_swap(rewritten).ok().unwrap();
        swap.run().unwrap();
        log.finish_swap(swap).unwrap().remove().unwrap();
    }
    log.finish_compaction(&pass);
}

pub fn batch(timestamp: i64, value: &[u8]) -> Vec<u8> {
    let mut builder = BatchBuilder::new();
    builder.push(Timestamp(timestamp), None, Some(value));
    builder.finish()
}

pub fn append(log: &mut Log, bytes: &[u8], epoch: i32) -> Result<Appended, AppendError> {
    log.append(&Batch::parse(bytes).unwrap(), LeaderEpoch(epoch), NOW, Access::Blocking)
}

/// Appends batches of one record, whose timestamp is its offset.
pub fn fill(log: &mut Log, count: usize) {
    for _ in 0..count {
        append(log, &batch(log.end().0, &[b'x'; 32]), 0).unwrap();
    }
}

/// Every batch of the log, back to back.
pub fn contents(log: &Log) -> Result<Vec<u8>> {
    let (mut all, mut next) = (Vec::new(), log.start());
    while next < log.end() {
        let bytes = log.read_bytes(next..log.end(), usize::MAX)?;
        next = batches(&bytes).last().unwrap().unwrap().header().next_offset();
        all.extend(bytes);
    }
    Ok(all)
}

/// The contents of every file below `directory`.
pub fn tree(disk: &dyn Disk, directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = BTreeMap::new();
    for entry in disk.list(directory).unwrap() {
        let path = directory.join(entry.name);
        match entry.size {
            Some(size) => files.extend([(path.clone(), read_whole(disk, &path, size).unwrap())]),
            None => files.extend(tree(disk, &path)),
        }
    }
    files
}

pub fn put(disk: &dyn Disk, path: &Path, contents: &[u8]) {
    disk.create(path).unwrap().write_at(contents, &[], 0).unwrap();
}

/// A place for one log, on a disk of its own.
pub struct Site {
    pub disk: FakeDisk,
    pub location: Location,
}

impl Site {
    pub fn new() -> Self {
        let disk = FakeDisk::default();
        let (files, path) = (FileCache::new(2), "/t-0".into());
        let location = Location { disk: Arc::new(disk.clone()), files, path, topic: Some(TOPIC) };
        Self { disk, location }
    }

    /// Holds `count` batches, all under a checkpoint.
    pub fn checkpointed(count: usize) -> Self {
        let site = Self::new();
        let mut log = site.filled(count);
        log.checkpoint(log.end()).unwrap();
        site
    }

    pub fn open_with(&self, repair: Repair) -> Result<Log> {
        Log::open(self.location.clone(), limits(), repair, NOW)
    }

    pub fn open(&self) -> Log {
        self.open_with(Repair::CutAnywhere).unwrap()
    }

    pub fn filled(&self, count: usize) -> Log {
        let mut log = self.open();
        fill(&mut log, count);
        log
    }

    pub fn path(&self, kind: FileKind, offset: i64) -> PathBuf {
        crate::folder::Folder::new(self.location.clone()).file(kind, Offset(offset))
    }

    pub fn files(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        tree(&self.disk, Path::new("/"))
    }

    pub fn edit(&self, path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = read_whole(&self.disk, path, u64::MAX).unwrap();
        change(&mut bytes);
        put(&self.disk, path, &bytes);
    }

    pub fn edit_segment(&self, base: i64, change: impl FnOnce(&mut Vec<u8>)) {
        self.edit(&self.path(FileKind::Log, base), change);
    }
}
