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
/// Nothing is set aside once less than this part of the disk is free.
const FREE_DIVISOR: u64 = 10;

impl Log {
    pub(super) fn wants_blocks(&self) -> bool {
        let due = self.active.files.blocks_due_at.load(Relaxed).max(GROWTH_BYTES_MIN);
        self.unchecked_bytes() >= GROWTH_BYTES_MIN && self.active.summary.size >= due
    }

    /// The job must end before the checkpoint that closes the segment begins.
    pub fn reserve_blocks(&self) -> impl FnOnce() -> Result<()> + Send + use<> {
        let (folder, files) = (self.folder.clone(), self.active.files.clone());
        let size = self.active.summary.size;
        let ahead = (size / 2).min(AHEAD_BYTES_MAX);
        let (end, is_last) =
            ((size + ahead).min(self.limits.bytes), size + ahead >= self.limits.bytes);
        move || {
            // Whatever stops this attempt, the segment does without.
            files.blocks_due_at.store(u64::MAX, Relaxed);
            let (_inside, file) = (folder.enter()?, files.log.open(Access::Blocking)?);
            let capacity = folder.disk().capacity(&folder.path());
            let has_room = capacity.is_ok_and(|disk| disk.free > disk.total / FREE_DIVISOR);
            if size < end && has_room && file.gains_by_preallocation() {
                files.log.note_preallocation();
                if file.preallocate(size..end) && !is_last {
                    files.blocks_due_at.store(end - ahead / 4, Relaxed);
                }
            }
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;
    use std::sync::Arc;

    use super::*;
    use crate::fixture::{append, batch};
    use crate::{Chores, FileCache, Location, RealDisk, SegmentLimits};

    const MIB: u64 = 1 << 20;

    #[test]
    fn blocks_stay_within_their_bound_and_come_back_with_the_segments_end() {
        let root = tempfile::tempdir().unwrap();
        let (disk, files) = (Arc::new(RealDisk::NATIVE), FileCache::new(4));
        let location = Location { disk, files, path: root.path().join("log"), topic: None };
        let mut log =
            Log::unwritten(location, SegmentLimits { bytes: 64 * MIB, ..Default::default() });
        let (segment, bytes) = (log.active_file(), batch(0, &vec![7; 100_000]));
        let spare = || {
            let facts = segment.path().metadata().unwrap();
            (facts.blocks() * 512).saturating_sub(facts.len())
        };
        let (mut jobs, mut most) = (0, 0);
        while log.size() < 40 * MIB {
            append(&mut log, &bytes, 0).unwrap();
            if log.chores() == Chores::ReserveBlocks {
                log.reserve_blocks()().unwrap();
                assert_eq!(log.chores(), Chores::None);
                assert_eq!(segment.path().metadata().unwrap().len(), log.size());
                (jobs, most) = (jobs + 1, most.max(spare()));
            }
        }
        // Where the file system gains nothing, or is short of room, one look settles it.
        assert!(jobs == 1 || (jobs < 15 && (8 * MIB..17 * MIB).contains(&most)), "{jobs}, {most}");

        log.set_limits(SegmentLimits { bytes: MIB, ..Default::default() });
        append(&mut log, &bytes, 0).unwrap();
        log.checkpoint(log.end()).unwrap();
        assert!(jobs == 1 || spare() < MIB / 4, "{} bytes are left", spare());
    }
}
