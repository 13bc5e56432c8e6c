//! The corners of compaction that a random life is too short to reach.

use std::time::Duration;

use klamm_records::{Batch, BatchBuilder, HEADER_BYTES, Header, batches};
use klamm_types::{LeaderEpoch, Offset};

use crate::fixture::{NOW, Site, contents, run_pass};
use crate::{Access, CompactionRules, Copied, Log};

/// Copies a batch of one record to `offset`, as from a compacted leader.
fn copy(log: &mut Log, offset: i64, key: &str, value: Option<&[u8]>) {
    let mut builder = BatchBuilder::new();
    builder.push(NOW, Some(key.as_bytes()), value);
    let mut bytes = builder.finish();
    let mut header = Header::parse(&bytes).unwrap();
    header.stamp(Offset(offset), LeaderEpoch(0));
    bytes[..HEADER_BYTES].copy_from_slice(header.as_bytes());
    log.permit_gaps()().unwrap();
    let mut copied = Copied::check(&bytes, LeaderEpoch(0)).unwrap();
    log.append_copied(&mut copied, NOW, Access::Blocking).unwrap();
}

fn compact(log: &mut Log) {
    let rules = CompactionRules {
        committed: log.end(),
        tombstones_needed_from: log.end(),
        urged_to: log.end(),
        tombstone_retention: Duration::ZERO,
        lag_min: Duration::ZERO,
        lag_max: None,
        ratio_min: 0.0,
        map_bytes: 1 << 10,
        now: NOW,
    };
    log.roll_for_compaction(&rules);
    log.checkpoint(log.end()).unwrap();
    let pass = log.begin_compaction(&rules).unwrap();
    run_pass(log, pass);
}

/// Each batch's offset and number of records.
fn left(log: &Log) -> Vec<(i64, i32)> {
    let facts = |batch: Batch<'_>| (batch.header().base_offset().0, batch.header().record_count());
    batches(&contents(log).unwrap()).map(|batch| facts(batch.unwrap())).collect()
}

#[test]
fn segments_are_merged_only_as_far_as_an_index_can_span() {
    let site = Site::new();
    let (mut log, offsets) = (site.open(), [0, 1, 2, 3, 4, 5, 6, 7].map(|step| step << 30));
    for (offset, key) in offsets.into_iter().zip(["a", "a", "b", "c", "d", "e", "f", "g"]) {
        copy(&mut log, offset, key, Some(b"value"));
        log.roll();
    }
    compact(&mut log);
    assert!(log.segments().all(|s| s.summary.relative(s.summary.end).is_some()));
    for log in [log, site.open()] {
        assert_eq!(left(&log), Vec::from_iter(offsets[1..].iter().map(|&offset| (offset, 1))));
        for offset in &offsets[1..] {
            let bytes = log.read_bytes(Offset(offset - 5)..log.end(), 1).unwrap();
            assert_eq!(bytes[..8], offset.to_be_bytes());
        }
    }
}

#[test]
fn the_last_batch_of_a_pass_stays_even_if_it_is_empty() {
    let site = Site::new();
    let mut log = site.open();
    copy(&mut log, 0, "key", Some(b"value"));
    copy(&mut log, 1, "key", None);
    compact(&mut log);
    assert_eq!(left(&log), [(1, 1)]);
    compact(&mut log);
    assert_eq!((left(&site.open()), site.open().end()), (vec![(1, 0)], Offset(2)));
}
