//! Sets blocks aside ahead of a log that grows fast, where that makes its appends cheaper.
//!
//! A file's length stays true, so nothing else knows of this. Closing the segment gives back the rest.

use std::sync::atomic::Ordering::Relaxed;

use super::Log;
use crate::disk::Access;
use crate::error::Result;

/// A log grows fast if it has taken this much since its last checkpoint.
const GROWTH_BYTES_MIN: u64 = 1 << 20;
const AHEAD_BYTES_MAX: u64 = 16 << 20;
/// Less would not repay the job.
const AHEAD_BYTES_MIN: u64 = 256 << 10;

impl Log {
    pub(super) fn wants_blocks(&self) -> bool {
        let due = self.active.files.blocks_due_at.load(Relaxed).max(GROWTH_BYTES_MIN);
        self.unchecked_bytes() >= GROWTH_BYTES_MIN && self.active.summary.size >= due
    }

    /// The job must end before the checkpoint that closes the segment begins. A log that stops
    /// growing keeps its blocks until then, so `bytes_max` must be little of the disk.
    pub fn reserve_blocks(&self, bytes_max: u64) -> impl FnOnce() -> Result<()> + Send + use<> {
        let (folder, files) = (self.folder.clone(), self.active.files.clone());
        let (size, is_due) = (self.active.summary.size, self.wants_blocks());
        let left = self.limits.bytes.saturating_sub(size);
        let ahead = (size / 2).min(AHEAD_BYTES_MAX).min(bytes_max).min(left);
        move || {
            if !is_due {
                return Ok(());
            }
            // Whatever stops this attempt, the segment does without.
            files.blocks_due_at.store(u64::MAX, Relaxed);
            let (_inside, file) = (folder.enter()?, files.log.open(Access::Blocking)?);
            let is_worthwhile = ahead >= AHEAD_BYTES_MIN && file.gains_by_preallocation();
            if is_worthwhile && file.preallocate(size..size + ahead) && ahead < left {
                files.blocks_due_at.store(size + ahead * 3 / 4, Relaxed);
            }
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;
    use std::path::Path;
    use std::sync::Arc;

    use super::*;
    use crate::fixture::{NOW, append, batch};
    use crate::{Chores, FileCache, Location, RealDisk, Repair, SegmentLimits};

    const MIB: u64 = 1 << 20;
    /// For the last block, and the file system's own.
    const SLACK: u64 = 64 << 10;

    fn open(root: &Path, segment_bytes: u64) -> Log {
        let (disk, files) = (Arc::new(RealDisk::NATIVE), FileCache::new(4));
        let location = Location { disk, files, path: root.join("log"), topic: None };
        let limits = SegmentLimits { bytes: segment_bytes, ..Default::default() };
        Log::open(location, limits, Repair::CutAnywhere, NOW).unwrap()
    }

    fn unused(segment: &Path) -> u64 {
        let facts = segment.metadata().unwrap();
        (facts.blocks() * 512).saturating_sub(facts.len())
    }

    #[test]
    fn blocks_stay_within_their_bound_and_come_back_after_a_restart_too() {
        for (bytes_max, expected) in [(100_000, 0), (MIB, MIB), (u64::MAX, AHEAD_BYTES_MAX)] {
            let root = tempfile::tempdir().unwrap();
            let mut log = open(root.path(), 1 << 30);
            let (segment, bytes) = (log.active_file().path(), batch(0, &vec![7; 100_000]));
            let mut most = 0;
            while log.size() < 46 * MIB {
                append(&mut log, &bytes, 0).unwrap();
                if log.chores() == Chores::ReserveBlocks {
                    log.reserve_blocks(bytes_max)().unwrap();
                    assert_eq!(log.chores(), Chores::None);
                    assert_eq!(segment.metadata().unwrap().len(), log.size());
                    most = most.max(unused(&segment));
                }
            }
            if log.active_file().open(Access::Blocking).unwrap().gains_by_preallocation() {
                assert!(most.abs_diff(expected) < SLACK, "{most} bytes, of at most {bytes_max}");
            }

            log.checkpoint(log.end()).unwrap();
            drop(log);
            let mut log = open(root.path(), MIB);
            append(&mut log, &bytes, 0).unwrap();
            assert_eq!(log.chores(), Chores::Checkpoint);
            log.checkpoint(log.end()).unwrap();
            assert_eq!(log.chores(), Chores::None);
            assert!(unused(&segment) <= 2 * SLACK, "{} bytes are left", unused(&segment));
        }
    }
}
