//! What recovery and reads make of files that are not as they were written.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use klamm_records::batches;
use klamm_types::{LeaderEpoch, Offset, Timestamp};

use crate::error::Result;
use crate::fixture::{NOW, Site, TOPIC, append, batch, contents, fill, put, unpaced};
use crate::folder::{FileKind, read_topic_id};
use crate::{Copied, Disk, Log, Repair, Retention, SegmentLimits, StorageError, VersionedFile};

#[track_caller]
fn assert_damaged<T>(outcome: Result<T>, site: &Site, base: i64, byte: u64) {
    match outcome.map(drop) {
        Err(StorageError::Damaged { path, position, .. }) => {
            assert_eq!((path, position), (site.path(FileKind::Log, base), byte));
        }
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_tail_torn_at_any_byte_is_cut() {
    for repair in [Repair::CutAnywhere, Repair::CutTailOnly] {
        for size in 401..500 {
            let site = Site::checkpointed(12);
            site.filled(3);
            site.edit_segment(10, |bytes| bytes.truncate(size));
            let mut log = site.open_with(repair).unwrap();
            assert_eq!(log.end(), Offset(14));
            assert_eq!(site.files()[&site.path(FileKind::Log, 10)].len(), 400);
            fill(&mut log, 1);
            assert_eq!(site.open().end(), Offset(15));
        }
    }
}

/// Opens a log of 25 batches that has lost `lost`, and reads all the others.
#[track_caller]
fn assert_goes_around(site: &Site, base: i64, position: u64, lost: Range<i64>) {
    let before = site.files();
    assert_damaged(site.open_with(Repair::CutTailOnly), site, base, position);
    assert!(site.files() == before);

    // The second time, the checkpoint knows of the damage.
    for end in [25, 26] {
        let mut log = site.open();
        let damage: Vec<_> = log.damage().map(|damage| damage.offsets.clone()).collect();
        assert_eq!((damage, log.end()), (vec![Offset(lost.start)..Offset(lost.end)], Offset(end)));
        for offset in 0..end {
            let read = log.read_bytes(Offset(offset)..log.end(), usize::MAX);
            match lost.contains(&offset) {
                true => assert_damaged(read, site, base, position),
                false => assert!(batches(&read.unwrap()).all(|batch| batch.is_ok())),
            }
        }
        fill(&mut log, 1);
    }
    let segment = site.path(FileKind::Log, base);
    assert!(site.files()[&segment] == before[&segment]);
}

#[test]
fn records_missing_below_a_checkpoint_are_reported_and_nothing_is_cut() {
    for (size, position) in [(350, 300), (300, 300), (0, 0)] {
        let site = Site::checkpointed(25);
        site.edit_segment(10, |bytes| bytes.truncate(size));
        assert_goes_around(&site, 10, position, 10 + position as i64 / 100..20);
    }
    let site = Site::checkpointed(25);
    site.disk.remove_file(&site.path(FileKind::Log, 20)).unwrap();
    assert_goes_around(&site, 10, 1000, 20..25);
}

#[test]
fn a_checkpoint_that_is_itself_damaged_still_forbids_a_cut() {
    let site = Site::checkpointed(25);
    site.edit(&site.path(FileKind::Checkpoint, 25), Vec::clear);
    site.edit_segment(10, |bytes| bytes[390] ^= 1);
    assert_goes_around(&site, 10, 300, 13..14);
}

#[test]
fn an_inspection_finds_a_flip_of_any_bit() {
    for bit in 300 * 8..400 * 8 {
        let site = Site::checkpointed(25);
        site.edit_segment(10, |bytes| bytes[bit / 8] ^= 1 << (bit % 8));
        let found = site.open().inspect(Offset(10)).unwrap().run(&mut unpaced).unwrap();
        let found: Vec<_> =
            found.into_iter().map(|damage| (damage.positions, damage.offsets)).collect();
        assert_eq!(found, [(300..400, Offset(13)..Offset(14))], "bit {bit}");
    }
}

#[test]
fn a_replay_blames_only_the_batch_whose_epoch_has_flipped() {
    let site = Site::checkpointed(25);
    site.edit(&site.path(FileKind::Checkpoint, 25), Vec::clear);
    site.edit_segment(10, |bytes| bytes[313] ^= 1);
    assert_goes_around(&site, 10, 300, 13..14);
}

#[test]
fn a_flipped_offset_does_not_pass_for_a_gap() {
    let site = Site::checkpointed(25);
    site.open().permit_gaps()().unwrap();
    site.edit_segment(10, |bytes| bytes[307] ^= 2);
    let log = site.open();
    assert_damaged(log.read_bytes(Offset(13)..log.end(), 1), &site, 10, 300);
    for bytes_max in [400, 1000] {
        let bytes = site.files()[&site.path(FileKind::Log, 10)][..bytes_max].to_vec();
        let copied = Copied::check(&bytes, LeaderEpoch(0)).unwrap().without_unconfirmed_end();
        assert_eq!(copied.batches().count(), 3);
    }
}

#[test]
fn retention_leaves_time_to_mend_a_segment_that_is_lost_whole() {
    let site = Site::checkpointed(25);
    site.edit_segment(0, Vec::clear);
    let (log, retention) =
        (site.open(), Retention { age: Some(Duration::from_secs(1)), bytes: None });
    assert_eq!(log.retained_from(retention, log.end(), NOW), Offset(0));
}

#[test]
fn a_truncation_after_damage_keeps_the_records_between() {
    let site = Site::checkpointed(19);
    site.edit_segment(10, |bytes| bytes[390] ^= 1);
    let log = site.open().truncate(Offset(17), NOW).unwrap();
    assert_eq!((log.end(), log.damage().count()), (Offset(17), 1));
    let log = log.truncate(Offset(14), NOW).unwrap();
    assert_eq!((log.end(), log.damage().count()), (Offset(13), 0));
}

#[test]
fn an_operator_can_keep_either_side_of_the_damage() {
    let damaged = || {
        let site = Site::checkpointed(25);
        site.edit_segment(10, |bytes| bytes.truncate(350));
        site
    };
    let site = damaged();
    site.disk.remove_file(&site.path(FileKind::Checkpoint, 25)).unwrap();
    let log = site.open();
    assert_eq!(log.start()..log.end(), Offset(0)..Offset(13));

    let site = damaged();
    for base in [0, 10] {
        site.disk.remove_file(&site.path(FileKind::Log, base)).unwrap();
    }
    let log = site.open();
    assert_eq!(log.start()..log.end(), Offset(20)..Offset(25));
    assert!(!site.files().contains_key(&site.path(FileKind::OffsetIndex, 10)));
}

#[test]
fn a_read_reports_a_damaged_header() {
    // A base offset, a length and a magic.
    for byte in [307, 308, 316] {
        let site = Site::checkpointed(25);
        site.edit_segment(10, |bytes| bytes[byte] ^= 0x40);
        assert_damaged(site.open().read_bytes(Offset(13)..Offset(25), 1), &site, 10, 300);
    }
}

#[test]
fn cut_tail_only_refuses_damage_that_sound_batches_follow() {
    // A length and a record in the last segment, and the end of an earlier one.
    for (base, byte) in [(10, 110), (10, 190), (0, 990)] {
        let site = Site::new();
        site.filled(15);
        site.edit_segment(base, |bytes| bytes[byte] ^= 1);
        let (before, position) = (site.files(), byte as u64 / 100 * 100);
        assert_damaged(site.open_with(Repair::CutTailOnly), &site, base, position);
        assert!(site.files() == before);
        assert_eq!(site.open().end(), Offset(base + byte as i64 / 100));
    }
}

fn large_log(site: &Site, values: &[usize]) -> Log {
    let mut log = Log::unwritten(site.location.clone(), SegmentLimits::default());
    for &size in values {
        append(&mut log, &batch(0, &vec![b'x'; size]), 0).unwrap();
    }
    log
}

#[test]
fn cut_tail_only_looks_past_a_large_batch_whose_length_is_lost() {
    let site = Site::new();
    large_log(&site, &[3 << 19, 3 << 19]);
    assert_eq!(site.open().end(), Offset(2));
    site.edit_segment(0, |bytes| bytes[8..12].fill(0));
    assert_damaged(site.open_with(Repair::CutTailOnly), &site, 0, 0);
}

#[test]
fn cut_tail_only_does_not_take_a_batch_inside_a_record_for_sound_data() {
    let site = Site::new();
    append(&mut site.filled(1), &batch(0, &batch(0, b"inner")), 0).unwrap();
    site.edit_segment(0, |bytes| bytes.truncate(bytes.len() - 1));
    assert_eq!(site.open_with(Repair::CutTailOnly).unwrap().end(), Offset(1));
}

#[test]
fn a_damaged_length_is_not_allocated() {
    let site = Site::new();
    let log = large_log(&site, &[1 << 20; 4]);
    let segment = site.disk.open(&site.path(FileKind::Log, 0)).unwrap();
    segment.write_at(&(3_u32 << 20).to_be_bytes(), &[], 8).unwrap();
    let read = log.read_bytes(Offset(0)..Offset(4), 1);
    assert!(matches!(read, Err(StorageError::Damaged { .. })));
    assert!(matches!(log.search(Timestamp(0)).unwrap().run(), Err(StorageError::Damaged { .. })));
    assert_eq!(site.open().end(), Offset(0));
    assert!(site.disk.largest_read() <= 1 << 20);
}

fn assert_finds_every_record(log: &Log) {
    for offset in log.start().0..log.end().0 {
        let bytes = log.read_bytes(Offset(offset)..log.end(), 1).unwrap();
        assert_eq!(bytes[..8], offset.to_be_bytes());
        let found = log.search(Timestamp(offset)).unwrap().run().unwrap();
        assert_eq!(found.unwrap().offset, Offset(offset));
    }
}

#[test]
fn missing_and_damaged_indexes_and_checkpoints_are_rebuilt() {
    let damages: [fn(&mut Vec<u8>); 4] =
        [Vec::clear, |b| b.truncate(b.len() - 1), |b| b.fill(0xee), |b| b[18] ^= 0x80];
    let indexes = [FileKind::OffsetIndex, FileKind::TimeIndex];
    let indexes = indexes.into_iter().flat_map(|kind| [(kind, 10), (kind, 20)]);
    for (kind, offset) in indexes.chain([(FileKind::Checkpoint, 25)]) {
        for damage in damages.map(Some).into_iter().chain([None]) {
            let site = Site::checkpointed(25);
            let (path, mut expected) = (site.path(kind, offset), site.files());
            match damage {
                Some(damage) => site.edit(&path, damage),
                None => site.disk.remove_file(&path).unwrap(),
            }
            // An index of the right size is found out by a lookup, and rebuilt by the next start.
            assert_finds_every_record(&site.open());
            let mut log = site.open();
            log.checkpoint(log.end()).unwrap();
            assert_finds_every_record(&log);
            expected.retain(|path, contents| site.files().get(path) != Some(contents));
            assert_eq!(expected.keys().next(), None, "after damage to {path:?}");
        }
    }
}

#[test]
fn a_newer_checkpoint_is_refused_untouched() {
    let site = Site::checkpointed(25);
    site.edit_segment(20, |bytes| bytes.extend(b"torn"));
    let path = site.path(FileKind::Checkpoint, 25);
    VersionedFile { version: 2, bytes_max: 100 }.write(&site.disk, &path, &"new").unwrap();
    put(&site.disk, &path.with_added_extension("tmp"), b"draft");
    let before = site.files();
    let refusal = site.open_with(Repair::CutAnywhere);
    assert!(matches!(refusal, Err(StorageError::TooNew { version: 2, .. })));
    assert!(site.files() == before);
}

#[test]
fn an_oversized_file_is_damaged_and_left_unread() {
    let site = Site::new();
    let path = "/file".as_ref();
    put(&site.disk, path, &[0; 101]);
    let read = VersionedFile { version: 1, bytes_max: 100 }.read::<u8>(&site.disk, path);
    assert!(matches!(read, Err(StorageError::Damaged { .. })));
    assert_eq!(site.disk.largest_read(), 0);
}

#[test]
fn a_folder_whose_making_was_cut_short_is_completed() {
    let site = Site::new();
    site.disk.create_directory(&site.location.path).unwrap();
    site.filled(1).flush().unwrap();
    assert_eq!(read_topic_id(&site.disk, &site.location.path).unwrap(), Some(TOPIC));
}

#[test]
fn random_bytes_in_any_file_cause_no_panic() {
    for seed in 0..1500 {
        let mut random = Rng::with_seed(seed);
        let site = Site::checkpointed(25);
        site.filled(10);
        for _ in 0..random.usize(1..4) {
            let path = random.choice(site.files().into_keys()).unwrap();
            site.edit(&path, |bytes| {
                if random.u8(..4) == 0 {
                    bytes.resize(random.usize(..1500), 0);
                }
                let start = random.usize(..=bytes.len());
                let length = random.choice([1, 4, 8, 2000]).unwrap();
                bytes.iter_mut().skip(start).take(length).for_each(|byte| *byte = random.u8(..));
                // Half of the checkpoints get a checksum that holds, so that they are decoded.
                if path.extension().unwrap() == "checkpoint" && bytes.len() > 4 && random.bool() {
                    let crc = crc32c::crc32c(&bytes[4..]);
                    bytes[..4].copy_from_slice(&crc.to_be_bytes());
                }
            });
        }
        let repair = random.choice([Repair::CutAnywhere, Repair::CutTailOnly]).unwrap();
        let exercise = || -> Result<()> {
            let mut log = site.open_with(repair)?;
            for offset in 0..35 {
                // Going on after an error reaches the rest of the damage.
                drop(log.read_bytes(Offset(offset)..log.end(), 250));
                drop(log.search(Timestamp(offset)).map(|search| search.run()));
            }
            drop(append(&mut log, &batch(0, b"more"), i32::MAX));
            log.checkpoint(log.end())?;
            log.truncate(Offset(seed as i64 % 35), NOW).map(drop)
        };
        let run = std::panic::catch_unwind(std::panic::AssertUnwindSafe(exercise));
        assert!(run.is_ok() && site.disk.largest_read() < 4096, "seed {seed}");
    }
}

#[test]
fn a_damaged_index_does_not_stop_appends_or_checkpoints() {
    let site = Site::checkpointed(5);
    site.edit(&site.path(FileKind::OffsetIndex, 0), |bytes| bytes.fill(1));
    let mut log = site.open();
    assert_finds_every_record(&log);
    fill(&mut log, 10);
    log.checkpoint(log.end()).unwrap();
    assert_finds_every_record(&log);
    assert!(contents(&site.open()).unwrap() == contents(&log).unwrap());
}
