//! The steps of a life that delete, rewrite and copy.

use std::sync::Arc;
use std::time::Duration;

use klamm_types::Offset;

use super::Life;
use super::ledger::records_of;
use crate::error::Result;
use crate::fixture::{Site, contents, unpaced};
use crate::{
    Access, CompactionRules, Copied, Location, Log, Mirror, Repair, Retention, Rewritten,
    StorageError,
};

impl Life {
    pub(super) fn delete_records(&mut self) -> Result<()> {
        let start = self.log().start();
        let most = self.ledger.committed.min(start + 12).max(start);
        let offset = Offset(self.random.i64(start.0..=most.0));
        self.trim(offset)
    }

    pub(super) fn apply_retention(&mut self) -> Result<()> {
        let (age, bytes) = (Duration::from_millis(self.random.u64(..400)), self.random.u64(..6000));
        let (committed, now) = (self.ledger.committed, self.now);
        let by_age = self.random.bool();
        let retention = Retention { age: by_age.then_some(age), bytes: (!by_age).then_some(bytes) };
        let (start, size) = (self.log().start(), self.log().size());
        let offset = self.log().retained_from(retention, committed, now);
        assert!(offset <= committed.max(start));

        let fault = self.site.disk.pause_faults();
        let doomed = records_of(self.log()).into_iter().take_while(|(at, _)| *at < offset);
        assert!(doomed.into_iter().all(|(_, entry)| !by_age || now.since(entry.timestamp) > age));
        self.site.disk.fail_after(fault);
        self.trim(offset)?;
        assert!(by_age || offset == start || self.log().size() >= bytes.min(size));
        Ok(())
    }

    fn trim(&mut self, start: Offset) -> Result<()> {
        let Some(trim) = self.log().begin_trim(start)? else { return Ok(()) };
        self.start.1 = self.start.1.max(start);
        trim.run()?;
        let discarded = self.log().finish_trim(trim)?;
        self.discarded.push(discarded);
        self.start.0 = start;
        Ok(())
    }

    pub(super) fn compact(&mut self) -> Result<()> {
        let committed = self.ledger.committed;
        let rules = CompactionRules {
            committed,
            tombstones_needed_from: Offset(self.random.i64(committed.0 / 2..=committed.0)),
            urged_to: if self.random.bool() { committed } else { Offset(0) },
            tombstone_retention: Duration::from_millis(self.random.u64(..30)),
            lag_min: Duration::from_millis(self.random.choice([0, 0, 30]).unwrap()),
            lag_max: None,
            ratio_min: 0.1,
            map_bytes: self.random.choice([0, 1 << 12]).unwrap(),
            now: self.now,
        };
        self.log().roll_for_compaction(&rules);
        if self.random.bool() {
            self.checkpoint()?;
        }
        let Some(mut pass) = self.log().begin_compaction(&rules) else { return Ok(()) };
        let released = &mut self.ledger.tombstones_released;
        *released = rules.tombstones_needed_from.max(*released);
        let before = self.log().compacted();
        while let Some(rewritten) = pass.rewrite_next(&mut unpaced)? {
            match self.random.u8(..10) {
                0 => self.append()?,
                1 => self.delete_records()?,
                _ => {}
            }
            if !self.swap(rewritten)? {
                return Ok(());
            }
        }
        self.log().finish_compaction(&pass);
        assert!(pass.has_mapped_all() || self.log().compacted() > before, "it made no progress");
        Ok(())
    }

    /// False if the segments that it was made from are gone.
    fn swap(&mut self, rewritten: Rewritten) -> Result<bool> {
        let Ok(mut swap) = self.log().begin_swap(rewritten) else { return Ok(false) };
        swap.run()?;
        let discarded = self.log().finish_swap(swap)?;
        self.discarded.push(discarded);
        if self.random.bool() {
            self.checkpoint()?;
        }
        Ok(true)
    }

    /// A log on a disk of its own, filled as a new follower's is.
    fn follower(&mut self) -> Log {
        let fault = self.site.disk.pause_faults();
        let (bytes, start) = (contents(self.log()).unwrap(), self.log().start());
        let mut copied = Copied::check(&bytes, self.epoch).unwrap();
        let base = copied.base_offset().map_or(start, |base| base.min(start));
        let mut follower =
            Log::unwritten(Site::new().location, self.limits).restart_at(base).unwrap();
        if self.log().has_gaps() {
            follower.permit_gaps()().unwrap();
        }
        follower.append_copied(&mut copied, self.now, Access::Blocking).unwrap();
        if let Some(trim) = follower.begin_trim(start).unwrap() {
            trim.run().unwrap();
            follower.finish_trim(trim).unwrap().remove().unwrap();
        }
        self.site.disk.fail_after(fault);
        follower
    }

    pub(super) fn copy_to_follower(&mut self) -> Result<()> {
        let mut follower = self.follower();
        follower.flush()?;
        let follower = Log::open(follower.retire(), self.limits, Repair::CutAnywhere, self.now)?;
        assert_eq!(follower.end(), self.log().end());
        self.ledger.check(&follower);
        Ok(())
    }

    pub(super) fn damage_and_mend(&mut self) -> Result<()> {
        self.checkpoint()?;
        let (good, start) = (self.follower(), self.log().start());
        let segments: Vec<_> = self.log().segments_from(start).cloned().collect();
        let Some(segment) = self.random.choice(segments) else { return Ok(()) };

        let fault = self.site.disk.pause_faults();
        let file = segment.files.log.open(Access::Blocking)?;
        let (size, whole) = (segment.summary.size, self.random.bool());
        let position = self.random.u64(..size);
        // A bad sector, or a file that has lost its end.
        let length = (size - position).min(self.random.u64(70..200)) as usize;
        let ruined = if whole {
            file.write_at(&vec![0xa5; length], &[], position)
        } else {
            file.truncate(position)
        };
        ruined.and_then(|()| file.sync()).unwrap();
        let job = self.log().inspect(segment.summary.base).unwrap();
        let found = job.run(&mut unpaced)?;
        self.log().finish_inspection(&job, found);
        self.site.disk.fail_after(fault);

        let outcome = self.mend_from(&good);
        if outcome.is_err() {
            self.crash(true);
            let now = self.now;
            let job = self.log().inspect(segment.summary.base).unwrap();
            let found = job.run(&mut unpaced)?;
            self.log().finish_inspection(&job, found);
            self.mend_from(&good).unwrap();
            assert!(self.log().begin_mending(now).is_none());
        }
        outcome
    }

    fn mend_from(&mut self, good: &Log) -> Result<()> {
        self.checkpoint()?;
        let now = self.now;
        while let Some(mut job) = self.log().begin_mending(now) {
            while let Some(needed) = job.advance(&mut unpaced)? {
                let bytes = good.read_bytes(needed.start..good.end(), self.random.usize(..500))?;
                job.supply(&Copied::check(&bytes, self.epoch).unwrap(), &mut unpaced)?;
            }
            assert!(self.swap(job.finish(&mut unpaced)?)?);
        }
        Ok(())
    }

    /// The copy is checked and dropped, and the log stays where it is.
    pub(super) fn move_away(&mut self) -> Result<()> {
        let disk = Site::new().disk;
        let target = Location { disk: Arc::new(disk.clone()), ..self.site.location.clone() };
        let mut mirror = Mirror::new(target.clone())?;
        for _ in 0..3 {
            let plan = self.log().plan_mirror();
            match self.random.u8(..3) {
                0 => self.append()?,
                1 => self.delete_records()?,
                _ => self.compact()?,
            }
            match mirror.catch_up(&plan, self.random.u64(..3000), &mut unpaced) {
                Err(StorageError::Retired) => {}
                copied => _ = copied?,
            }
        }
        mirror.complete(self.log.as_ref().unwrap(), &mut unpaced)?;
        target.disk.sync_directory("/".as_ref()).unwrap();
        disk.lose_power(&mut self.random);
        let moved = Log::open(target, self.limits, Repair::CutAnywhere, self.now)?;
        assert_eq!(moved.end(), self.log().end());
        assert!((self.log().start()..=self.start.1).contains(&moved.start()));
        self.ledger.check(&moved);
        Ok(())
    }
}
