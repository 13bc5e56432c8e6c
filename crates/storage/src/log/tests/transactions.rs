//! Random transactions through a log's whole life. A reader of committed records must see what a
//! plain model says, there and on a replica that copies the log from its start.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::time::Duration;

use fastrand::Rng;
use klamm_records::{BatchBuilder, Marker, batches};
use klamm_types::{LeaderEpoch, Offset, Outcome, Producer, ProducerId, Timestamp};

use crate::fixture::{NOW, Site, append, contents, run_pass};
use crate::folder::FileKind;
use crate::{Access, CompactionRules, Copied, Disk, Log, ReadLimit, StorageError};

#[derive(Clone, Copy, Debug)]
enum Entry {
    Record { producer: Option<i64>, key: u8 },
    Marker { producer: i64, outcome: Outcome },
}

/// The entry at each offset.
#[derive(Default)]
struct Model(Vec<Entry>);

impl Model {
    /// Where the record's marker is, and what it says.
    fn fate(&self, offset: usize, producer: i64) -> Option<(usize, Outcome)> {
        self.0.iter().enumerate().skip(offset).find_map(|(at, entry)| match *entry {
            Entry::Marker { producer: id, outcome } if id == producer => Some((at, outcome)),
            _ => None,
        })
    }

    fn last_stable(&self, committed: usize) -> usize {
        let is_open = |&offset: &usize| match self.0[offset] {
            Entry::Record { producer: Some(id), .. } => {
                self.fate(offset, id).is_none_or(|(at, _)| at >= committed)
            }
            _ => false,
        };
        (0..committed).find(is_open).unwrap_or(committed)
    }

    fn visible(&self, until: usize) -> BTreeMap<i64, u8> {
        let records =
            self.0[..until].iter().enumerate().filter_map(|(offset, entry)| match *entry {
                Entry::Record { producer, key } => {
                    let fate = producer.and_then(|id| self.fate(offset, id));
                    fate.is_none_or(|(_, outcome)| outcome == Outcome::Commit)
                        .then_some((offset as i64, key))
                }
                Entry::Marker { .. } => None,
            });
        records.collect()
    }
}

fn record(producer: Option<i64>, key: u8) -> Vec<u8> {
    let mut batch = BatchBuilder::new();
    if let Some(id) = producer {
        batch = batch.producer(ProducerId(id), Default::default(), -1).transactional();
    }
    batch.push(NOW, Some(&[key]), Some(b"value"));
    batch.finish()
}

fn marker(id: i64, outcome: Outcome) -> Vec<u8> {
    Marker { producer: Producer::new(id, 0), outcome, coordinator_epoch: LeaderEpoch(0) }
        .to_batch(NOW)
}

/// Reads as the Java consumer does, with each reply's list of aborted transactions.
fn consume(log: &Log, until: Offset, bytes: usize) -> Result<BTreeMap<i64, u8>, StorageError> {
    let (mut seen, mut next) = (BTreeMap::new(), log.start());
    while let Some(read) = log.read_committed(next..until) {
        let slice = read.run(ReadLimit { bytes, at_least_one_batch: true }, Access::Blocking)?;
        let (mut listed, mut aborting) = (slice.aborted.iter().peekable(), BTreeSet::new());
        for batch in batches(&slice.range.unwrap().read(Access::Blocking)?).map(Result::unwrap) {
            let header = batch.header();
            while let Some(aborted) =
                listed.next_if(|aborted| aborted.first <= header.last_offset())
            {
                aborting.insert(aborted.producer);
            }
            let producer = header.producer().map(|stamp| stamp.id);
            if let Some(marker) = Marker::read(header, batch.body()) {
                aborting
                    .retain(|&id| id != marker.producer.id || marker.outcome == Outcome::Commit);
            } else if !producer.is_some_and(|id| aborting.contains(&id)) {
                let visited = batch.for_each_record::<()>(usize::MAX, |record| {
                    seen.insert(record.offset.0, record.key.unwrap()[0]);
                    ControlFlow::Continue(())
                });
                visited.unwrap();
            }
            next = header.next_offset();
        }
    }
    Ok(seen)
}

fn compact(log: &mut Log, committed: Offset, map_bytes: usize, now: Timestamp) {
    let committed = log.last_stable(committed);
    let rules = CompactionRules {
        committed,
        tombstones_needed_from: committed,
        urged_to: committed,
        tombstone_retention: Duration::from_millis(1),
        lag_min: Duration::ZERO,
        lag_max: None,
        ratio_min: 0.0,
        map_bytes,
        now,
    };
    log.roll_for_compaction(&rules);
    log.flush().unwrap();
    let Some(pass) = log.begin_compaction(&rules) else { return };
    run_pass(log, pass);
}

fn copy_of(log: &Log) -> Log {
    let (mut copy, bytes) = (Site::new().open(), contents(log).unwrap());
    copy.permit_gaps()().unwrap();
    if !bytes.is_empty() {
        let mut copied = Copied::check(&bytes, LeaderEpoch(0)).unwrap();
        copy.append_copied(&mut copied, NOW, Access::Blocking).unwrap();
    }
    copy
}

fn check(log: &Log, model: &Model, committed: usize, bytes: usize, context: &str) {
    let stable = log.last_stable(Offset(committed as i64));
    assert_eq!(stable.0 as usize, model.last_stable(committed), "{context}");
    let (seen, expected) = (consume(log, stable, bytes).unwrap(), model.visible(stable.0 as usize));
    for (offset, key) in &seen {
        assert_eq!(expected.get(offset), Some(key), "{context}: offset {offset} is not committed");
    }
    let latest = |records: &BTreeMap<i64, u8>| {
        BTreeMap::from_iter(records.iter().map(|(&at, &key)| (key, at)))
    };
    assert_eq!(latest(&seen), latest(&expected), "{context}");
    assert!(log.has_gaps() || log.compacted() > Offset(0) || seen == expected, "{context}");
}

#[test]
fn readers_see_exactly_what_was_committed() {
    let seeds = std::env::var("KLAMM_SEEDS").map_or(60, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let (mut random, site) = (Rng::with_seed(seed), Site::new());
        let (mut log, mut model, mut committed) = (site.open(), Model::default(), 0);
        let compacts = seed % 3 > 0;
        for turn in 0..200 {
            let (producer, now) = (random.i64(0..4), Timestamp(NOW.0 + turn));
            match random.u8(..100) {
                0..50 => {
                    let (producer, key) = ((producer > 0).then_some(producer), random.u8(..12));
                    append(&mut log, &record(producer, key), 0).unwrap();
                    model.0.push(Entry::Record { producer, key });
                }
                50..75 => {
                    let outcome = Outcome::from_wire(random.bool());
                    append(&mut log, &marker(producer, outcome), 0).unwrap();
                    model.0.push(Entry::Marker { producer, outcome });
                }
                75..85 => {
                    committed = random.usize(committed..=model.0.len());
                    log.settle(Offset(committed as i64));
                }
                85..88 => log.checkpoint(Offset(committed as i64)).unwrap(),
                88..90 => {
                    model.0.truncate(random.usize(committed..=model.0.len()));
                    log = log.truncate(Offset(model.0.len() as i64), NOW).unwrap();
                }
                90..92 => {
                    log.retire();
                    log = site.open();
                }
                92 => log = log.rebuild(NOW).unwrap(),
                _ if compacts => {
                    compact(&mut log, Offset(committed as i64), random.usize(150..600), now)
                }
                _ => {}
            }
            let (context, bytes) = (format!("seed {seed}, turn {turn}"), random.usize(..600));
            check(&log, &model, committed, bytes, &context);
            if turn % 20 == 0 {
                check(&copy_of(&log), &model, committed, bytes, &format!("{context}, a copy"));
            }
        }
    }
}

/// How many markers and other records are left.
fn census(log: &Log) -> (i32, i32) {
    let bytes = contents(log).unwrap();
    let count = |is_control| {
        let headers = batches(&bytes).map(|batch| *batch.unwrap().header());
        headers
            .filter(|header| header.is_control() == is_control)
            .map(|header| header.record_count())
            .sum()
    };
    (count(true), count(false))
}

#[test]
fn a_marker_goes_a_retention_after_the_last_of_its_records() {
    let mut log = Site::new().open();
    let both = [
        record(Some(1), 1),
        marker(1, Outcome::Commit),
        record(Some(2), 1),
        marker(2, Outcome::Abort),
    ];
    both.iter().for_each(|batch| _ = append(&mut log, batch, 0).unwrap());
    let pass = |log: &mut Log, time| {
        compact(log, log.end(), 1 << 10, Timestamp(NOW.0 + time));
        census(log)
    };
    assert_eq!([0, 10, 20].map(|time| pass(&mut log, time)), [(2, 1), (1, 1), (1, 1)]);
    append(&mut log, &record(None, 1), 0).unwrap();
    assert_eq!([30, 40].map(|time| pass(&mut log, time)), [(1, 1), (0, 1)]);
}

#[test]
fn a_lost_index_of_aborted_transactions_is_rebuilt_and_exposes_nothing() {
    for is_deleted in [false, true] {
        let site = Site::new();
        let mut log = site.open();
        for number in 0..2000 {
            append(&mut log, &record(Some(1), 0), 0).unwrap();
            append(&mut log, &marker(1, Outcome::from_wire(number == 1)), 0).unwrap();
        }
        log.checkpoint(log.end()).unwrap();
        log.retire();
        let (log, path) = (site.open(), site.path(FileKind::AbortedIndex, 0));
        match is_deleted {
            true => site.disk.remove_file(&path).unwrap(),
            false => site.edit(&path, |bytes| bytes[9] ^= 1),
        }
        assert!(consume(&log, log.end(), 500).is_err() && log.wants_rebuild());
        let log = log.rebuild(NOW).unwrap();
        assert_eq!(consume(&log, log.end(), 500).unwrap(), [(2, 0)].into());
    }
}

#[test]
fn a_long_index_of_aborted_transactions_is_read_from_disk_and_memory() {
    let mut log = Site::new().open();
    log.set_limits(Default::default());
    for number in 0..3000 {
        append(&mut log, &record(Some(1), 0), 0).unwrap();
        append(&mut log, &marker(1, Outcome::from_wire(number % 1000 == 7)), 0).unwrap();
        if log.chores() == crate::Chores::SpillIndexes {
            log.spill_indexes()().unwrap();
        }
    }
    log.settle(log.end());
    for bytes in [1000, usize::MAX] {
        assert_eq!(
            consume(&log, log.end(), bytes).unwrap(),
            [(14, 0), (2014, 0), (4014, 0)].into()
        );
    }
}

#[test]
fn records_whose_marker_may_be_among_damage_are_not_served_as_committed() {
    let site = Site::new();
    let mut log = site.open();
    let aborted = [record(None, 0), record(Some(1), 1), marker(1, Outcome::Abort)];
    for batch in aborted.iter().chain(&[record(Some(1), 2), marker(1, Outcome::Commit)]) {
        append(&mut log, batch, 0).unwrap();
    }
    site.edit_segment(0, |bytes| bytes[aborted.concat().len() - 2] ^= 1);
    let mut log = log.rebuild(NOW).unwrap();
    assert_eq!(consume(&log, log.end(), 500).unwrap(), [(0, 0)].into());
    assert_eq!([0, 1, 2, 3].map(|at| log.is_in_doubt(Offset(at))), [false, true, true, false]);
    let trim = log.begin_trim(Offset(3)).unwrap().unwrap();
    trim.run().unwrap();
    log.finish_trim(trim).unwrap().remove().unwrap();
    assert_eq!(consume(&log, log.end(), 500).unwrap(), [(3, 2)].into());
}
