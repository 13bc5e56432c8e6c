//! A log's whole life, record by record: appends, truncation, retention, compaction, mending and
//! copying, with I/O errors and power losses. `KLAMM_SEEDS` sets the number of runs.

mod ledger;
mod upkeep;

use std::time::Duration;

use fastrand::Rng;
use klamm_records::{Batch, BatchBuilder};
use klamm_types::{Compression, LeaderEpoch, Offset, Timestamp};

use self::ledger::{Entry, Ledger};
use crate::error::Result;
use crate::fixture::Site;
use crate::{Access, AppendError, Discarded, Log, Repair, SegmentLimits, StorageError};

fn seeds(default: u64) -> std::ops::Range<u64> {
    0..std::env::var("KLAMM_SEEDS").map_or(default, |count| count.parse().unwrap())
}

#[test]
fn a_log_keeps_what_it_must_through_random_faults() {
    // 912 has deleted damage before an empty batch.
    for seed in seeds(150).chain([912]) {
        let run = std::panic::catch_unwind(|| {
            let mut life = Life::new(seed);
            for _ in 0..120 {
                let calls_max = life.random.choice([5, 20, 80]).unwrap();
                let fault = (life.random.u8(..4) == 0).then(|| life.random.u64(..calls_max));
                life.step(fault);
                life.check();
            }
        });
        assert!(run.is_ok(), "seed {seed}");
    }
}

#[test]
fn a_log_keeps_what_it_must_whichever_disk_call_fails() {
    for (seed, step) in seeds(60).map(|seed| (seed, 20 + seed % 20)) {
        for call in 0.. {
            let run = std::panic::catch_unwind(|| {
                let mut life = Life::new(seed);
                (0..step).for_each(|_| _ = life.step(None));
                let has_struck = life.step(Some(call));
                life.check();
                life.crash(true);
                life.check();
                has_struck
            });
            if !run.unwrap_or_else(|_| panic!("seed {seed}, call {call}")) {
                break;
            }
        }
    }
}

struct Life {
    random: Rng,
    site: Site,
    limits: SegmentLimits,
    /// As with `flush.messages=1`.
    flushes_each_batch: bool,
    /// `None` after a cut that failed.
    log: Option<Log>,
    ledger: Ledger,
    /// The start that must hold, and the furthest that may.
    start: (Offset, Offset),
    /// A power loss cannot take away what lies before this.
    durable_end: Offset,
    discarded: Vec<Discarded>,
    epoch: LeaderEpoch,
    now: Timestamp,
}

impl Life {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let limits = SegmentLimits {
            bytes: random.choice([1, 400, 1500]).unwrap(),
            index_interval_bytes: random.choice([0, 250]).unwrap(),
            ..SegmentLimits::default()
        };
        let (site, flushes_each_batch) = (Site::new(), random.bool());
        let log = Some(Log::unwritten(site.location.clone(), limits));
        let (ledger, start, durable_end, discarded, epoch) = Default::default();
        let now = Timestamp(1000);
        Self {
            random,
            site,
            limits,
            flushes_each_batch,
            log,
            ledger,
            start,
            durable_end,
            discarded,
            epoch,
            now,
        }
    }

    fn log(&mut self) -> &mut Log {
        self.log.as_mut().unwrap()
    }

    fn check(&self) {
        let log = self.log.as_ref().unwrap();
        assert!(
            (self.start.0..=self.start.1).contains(&log.start()),
            "it starts at {}",
            log.start()
        );
        self.ledger.check(log);
    }

    /// One operation, in which the disk call numbered `fault` fails. Says whether it came to that.
    fn step(&mut self, fault: Option<u64>) -> bool {
        self.now = self.now + Duration::from_millis(self.random.u64(..10));
        self.site.disk.fail_after(fault);
        let outcome = match self.random.u8(..100) {
            0..45 => (0..self.random.u8(1..4)).try_for_each(|_| self.append()),
            45..55 => self.checkpoint(),
            55..59 => self.truncate(),
            59..63 => self.delete_records(),
            63..66 => self.apply_retention(),
            66..70 => self.discarded.pop().map_or(Ok(()), Discarded::remove),
            70..88 => self.compact(),
            88..94 => self.damage_and_mend(),
            94..97 => self.move_away(),
            _ => self.copy_to_follower(),
        };
        let has_struck = fault.is_some() && !self.site.disk.is_about_to_fail();
        self.site.disk.fail_after(None);
        if let Err(error) = &outcome {
            assert!(has_struck && matches!(error, StorageError::Io { .. }), "{error}");
        }
        let is_lost = self.log.as_ref().is_none_or(|log| log.check_healthy().is_err());
        if is_lost || self.random.u8(..if outcome.is_err() { 2 } else { 15 }) == 0 {
            // What a failed sync covered may be gone, and a cut that failed may be undone.
            let loses_power = is_lost || self.random.bool();
            self.crash(loses_power);
        }
        has_struck
    }

    fn append(&mut self) -> Result<()> {
        self.epoch.0 += i32::from(self.random.u8(..10) == 0);
        let codec = self.random.choice([Compression::None, Compression::Snappy]).unwrap();
        let (mut builder, mut entries) = (BatchBuilder::new().compression(codec), Vec::new());
        for _ in 0..self.random.usize(1..5) {
            let value = (self.random.u8(..4) > 0).then(|| self.random.u64(..).to_be_bytes().into());
            let timestamp = Timestamp(self.now.0 + self.random.i64(-20..20));
            let entry = Entry { key: self.random.u8(..16), value, timestamp, epoch: self.epoch };
            builder.push(timestamp, Some(&[entry.key]), entry.value.as_deref());
            entries.push(entry);
        }
        let (bytes, epoch, now) = (builder.finish(), self.epoch, self.now);
        let base =
            match self.log().append(&Batch::parse(&bytes).unwrap(), epoch, now, Access::Blocking) {
                Ok(appended) => appended.base,
                Err(AppendError::Storage(error)) => return Err(error),
                Err(AppendError::Sequence(error)) => panic!("{error}"),
            };
        self.ledger.written.extend((base.0..).map(Offset).zip(entries));
        if self.flushes_each_batch {
            self.log().flush()?;
            self.durable_end = self.log().end();
        }
        if self.random.bool() {
            self.ledger.committed = self.log().end();
        }
        Ok(())
    }

    fn checkpoint(&mut self) -> Result<()> {
        let committed = self.ledger.committed;
        self.log().checkpoint(committed)?;
        self.durable_end = self.durable_end.max(self.log().flushed());
        Ok(())
    }

    fn truncate(&mut self) -> Result<()> {
        let (offset, now) = (self.ledger.committed, self.now);
        if offset > self.start.1 {
            self.durable_end = self.durable_end.min(offset);
            self.log = Some(self.log.take().unwrap().truncate(offset, now)?);
            assert_eq!(self.log().end(), offset);
            self.discarded.clear();
            self.ledger.written.split_off(&offset);
        }
        Ok(())
    }

    fn crash(&mut self, loses_power: bool) {
        let end_before = self.log.take().map(|log| log.end());
        self.discarded.clear();
        let (mut loses_power, mut kept) = (loses_power, end_before.unwrap_or_default());
        let log = loop {
            if loses_power {
                self.site.disk.lose_power(&mut self.random);
                kept = self.durable_end;
            }
            self.site.disk.fail_after(self.random.bool().then(|| self.random.u64(..40)));
            match Log::open(self.site.location.clone(), self.limits, Repair::CutAnywhere, self.now)
            {
                Ok(log) => break log,
                Err(error) => assert!(matches!(error, StorageError::Io { .. }), "{error}"),
            }
            loses_power = true;
        };
        self.site.disk.fail_after(None);
        assert!(log.end() >= kept, "it ends at {}, and had {kept} safe", log.end());
        self.ledger.written.split_off(&log.end());
        self.ledger.committed = self.ledger.committed.clamp(log.start(), log.end());
        self.ledger.tombstones_released = self.ledger.tombstones_released.min(log.end());
        self.log = Some(log);
    }
}
