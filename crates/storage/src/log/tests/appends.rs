//! What a log accepts, and what it costs.

use klamm_records::{BatchBuilder, HEADER_BYTES, Header};
use klamm_types::{LeaderEpoch, Offset, ProducerEpoch, ProducerId, Timestamp, TopicId};

use crate::fixture::{BATCH_BYTES, NOW, Site, append, batch, contents, fill, limits};
use crate::producers::Producers;
use crate::{
    Access, AppendError, Chores, Copied, FileCache, Location, Log, SegmentLimits, SequenceError,
};

fn sequenced(producer: i64, sequence: i32, records: usize) -> Vec<u8> {
    let mut builder =
        BatchBuilder::new().producer(ProducerId(producer), ProducerEpoch(0), sequence);
    for _ in 0..records {
        builder.push(NOW, None, None);
    }
    builder.finish()
}

fn stamped(mut bytes: Vec<u8>, base: i64, epoch: i32) -> Vec<u8> {
    let mut header = Header::parse(&bytes).unwrap();
    header.stamp(Offset(base), LeaderEpoch(epoch));
    bytes[..HEADER_BYTES].copy_from_slice(header.as_bytes());
    bytes
}

#[test]
fn an_unwritten_log_has_no_file() {
    let site = Site::new();
    let mut log = site.open().truncate(Offset(0), NOW).unwrap();
    log.flush().unwrap();
    log.checkpoint(Offset(0)).unwrap();
    log.remove_before(Offset(9)).unwrap();
    assert!(log.read(Offset(0)..Offset(1)).is_none() && log.search(Timestamp(0)).is_none());
    assert_eq!(log.chores(), Chores::None);
    assert_eq!(site.location.disk.list("/".as_ref()).unwrap(), []);
}

#[test]
fn many_logs_stay_within_the_bound_on_descriptors() {
    let site = Site::new();
    let (files, without_files) = (FileCache::new(8), site.disk.references());
    let location = |index| {
        let path = format!("/t-{index}").into();
        Location { files: files.clone(), path, ..site.location.clone() }
    };
    let mut logs: Vec<_> = (0..50).map(|index| Log::unwritten(location(index), limits())).collect();
    for round in 1..4 {
        for log in &mut logs {
            fill(log, 12);
            log.checkpoint(log.end()).unwrap();
            assert_eq!(contents(log).unwrap().len(), round * 1200);
            assert!(site.disk.references() - without_files <= 8);
        }
    }
}

#[test]
fn a_long_index_moves_to_disk_and_still_finds_every_batch() {
    let site = Site::new();
    let mut log = site.open();
    log.set_limits(SegmentLimits { bytes: 1 << 30, ..limits() });
    let mut spills = 0;
    for _ in 0..2500 {
        fill(&mut log, 1);
        if log.chores() == Chores::SpillIndexes {
            log.spill_indexes()().unwrap();
            spills += 1;
        }
    }
    assert_eq!(spills, 2);
    for log in [log, site.open()] {
        for offset in (0..2500).step_by(7) {
            let bytes = log.read_bytes(Offset(offset)..log.end(), 250).unwrap();
            assert_eq!(bytes[..8], offset.to_be_bytes());
            let found = log.search(Timestamp(offset)).unwrap().run().unwrap();
            assert_eq!(found.unwrap().offset, Offset(offset));
        }
    }
}

#[test]
fn an_index_that_waits_for_the_disk_thins_out_evenly() {
    const BATCHES: u64 = 50_000;
    let site = Site::new();
    let mut log = site.open();
    log.set_limits(SegmentLimits { bytes: BATCHES * BATCH_BYTES, ..limits() });
    fill(&mut log, BATCHES as usize);
    let index = &log.active.files.offsets;
    for position in (BATCH_BYTES..BATCHES * BATCH_BYTES).step_by(BATCH_BYTES as usize) {
        let floor = index.floor(|entry| u64::from(entry.position) <= position, Access::Inline);
        let walk = position - u64::from(floor.unwrap().unwrap().position);
        assert!(walk <= 4 * BATCH_BYTES, "{walk} bytes to reach {position}");
    }
}

#[test]
fn a_batch_that_recovery_would_cut_is_refused() {
    let site = Site::new();
    let mut log = site.open();
    append(&mut log, &batch(0, b"x"), 5).unwrap();
    assert!(append(&mut log, &batch(0, b"from an older leader"), 4).is_err());
    assert!(append(&mut log, &BatchBuilder::new().finish(), 5).is_err());
    append(&mut log, &batch(0, b"y"), 5).unwrap();
    assert_eq!(site.open().end(), Offset(2));
}

#[test]
fn copying_stops_before_a_batch_that_does_not_continue() {
    let one = |base, epoch| stamped(batch(0, b"x"), base, epoch);
    let empty = stamped(BatchBuilder::new().finish(), 1, 2);
    for rest in [one(2, 2), one(1, 1), one(1, 4), one(1, 2)[..65].to_vec(), empty] {
        let bytes = [one(0, 2), rest].concat();
        let mut copied = Copied::check(&bytes, LeaderEpoch(3)).unwrap();
        let mut log = Site::new().open();
        log.append_copied(&mut copied, NOW, Access::Blocking).unwrap();
        assert!(contents(&log).unwrap() == one(0, 2));
    }
}

#[test]
fn a_folder_of_another_topic_is_not_written_to() {
    let site = Site::checkpointed(1);
    let (before, topic) = (site.files(), Some(TopicId([8; 16])));
    let mut log = Log::unwritten(Location { topic, ..site.location.clone() }, limits());
    assert!(append(&mut log, &batch(0, b"x"), 0).is_err());
    assert!(site.files() == before);
}

#[test]
fn sequence_numbers_wrap_to_zero() {
    for (records, next) in [(2, 0), (5, 3)] {
        let site = Site::new();
        let wrapping = sequenced(1, i32::MAX - 1, records);
        let first = append(&mut site.open(), &wrapping, 0).unwrap();
        let mut log = site.open();
        let gap = append(&mut log, &sequenced(1, next + 1, 1), 0);
        let expected = SequenceError::OutOfOrder { found: next + 1, expected: next };
        assert!(matches!(gap, Err(AppendError::Sequence(error)) if error == expected));
        assert_eq!(append(&mut log, &sequenced(1, next, 1), 0).unwrap().base, first.end);
        assert_eq!(append(&mut log, &wrapping, 0).unwrap(), first);
    }
}

#[test]
fn producers_are_forgotten_when_silent_or_beyond_their_bound() {
    let header = |id| Header::parse(&stamped(sequenced(id, 0, 1), id, 0)).unwrap();
    let mut producers = Producers::default();
    for id in 0..=100_000 {
        producers.note(&header(id), None, Timestamp(id));
    }
    let knows = |producers: &Producers, id| producers.check(&header(id), None).unwrap().is_some();
    assert_eq!([0, 24_999, 25_000].map(|id| knows(&producers, id)), [false, false, true]);
    producers.expire(Timestamp(90_000));
    assert_eq!([89_999, 90_000].map(|id| knows(&producers, id)), [false, true]);
}

#[test]
fn a_retry_of_what_the_last_leader_took_is_recognised_however_many_batches_later() {
    let header = |sequence, epoch| {
        Header::parse(&stamped(sequenced(1, sequence, 1), sequence.into(), epoch)).unwrap()
    };
    let mut producers = Producers::default();
    for sequence in 0..30 {
        producers.note(&header(sequence, i32::from(sequence >= 10)), None, NOW);
    }
    let base_of = |sequence| Some(producers.check(&header(sequence, 1), None).ok()??.base.0);
    assert_eq!([4, 5, 9, 10, 24, 25].map(base_of), [None, Some(5), Some(9), None, None, Some(25)]);
}
