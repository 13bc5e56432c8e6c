//! Random operations, I/O errors and crashes, with the log compared to a model after each.
//!
//! `KLAMM_SEEDS` sets the number of runs.

mod writes;

use std::path::Path;
use std::time::Duration;

use fastrand::Rng;
use klamm_types::{LeaderEpoch, Offset};

use super::model::Model;
use crate::error::{At, Result};
use crate::fixture::{NOW, Site, contents};
use crate::{Access, Checkpoint, Disk, FileRange, Flush, Log, Repair, SegmentLimits, StorageError};

const STEPS: usize = 150;

#[test]
fn a_log_agrees_with_its_model() {
    let seeds = std::env::var("KLAMM_SEEDS").map_or(300, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let run = std::panic::catch_unwind(|| Simulation::new(seed).run());
        assert!(run.is_ok(), "seed {seed}");
    }
}

enum Work {
    Flush(Flush),
    Checkpoint(Checkpoint),
    Spill(Box<dyn FnOnce() -> Result<()>>),
}

struct Job {
    work: Work,
    end: Offset,
    has_run: bool,
    /// Whether the log was cut since the job was taken from it.
    is_stale: bool,
}

struct Simulation {
    random: Rng,
    site: Site,
    limits: SegmentLimits,
    repair: Repair,
    /// `None` after a cut that failed.
    log: Option<Log>,
    model: Model,
    jobs: Vec<Job>,
    handed_out: Vec<(FileRange, Vec<u8>)>,
    /// Where the log may have restarted, if that was cut short.
    restarting_at: Option<Offset>,
    epoch: LeaderEpoch,
    clock: i64,
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let limits = SegmentLimits {
            preallocate: false,
            bytes: random.choice([1, 400, 1500, 10_000]).unwrap(),
            age: Duration::from_millis(random.choice([150, 1 << 30]).unwrap()),
            index_bytes: random.choice([48, 1 << 20]).unwrap(),
            index_interval_bytes: random.choice([0, 250, 4096]).unwrap(),
        };
        let repair = if random.u8(..5) == 0 { Repair::CutTailOnly } else { Repair::CutAnywhere };
        let site = Site::new();
        let log = Some(Log::unwritten(site.location.clone(), limits));
        let (model, jobs, handed_out, restarting_at, epoch, clock) = Default::default();
        Self {
            random,
            site,
            limits,
            repair,
            log,
            model,
            jobs,
            handed_out,
            restarting_at,
            epoch,
            clock,
        }
    }

    fn log(&mut self) -> &mut Log {
        self.log.as_mut().unwrap()
    }

    fn run(mut self) {
        for _ in 0..STEPS {
            let failed = !self.survives_faults(Self::step);
            let is_lost = self.log.as_ref().is_none_or(|log| log.check_healthy().is_err());
            if is_lost || self.random.u8(..if failed { 2 } else { 20 }) == 0 {
                self.crash();
            }
            let range = self.model.compare(self.log.as_ref().unwrap(), &mut self.random);
            self.handed_out.extend(range.filter(|_| self.random.u8(..8) == 0));
            for (range, bytes) in &self.handed_out {
                match range.read(Access::Blocking) {
                    Ok(found) => assert!(found == *bytes, "a range was written over"),
                    Err(error) => assert!(matches!(error, StorageError::Retired), "{error}"),
                }
            }
        }
    }

    /// Runs `operation`, now and then with a call that fails. Nothing else may make it fail.
    fn survives_faults(&mut self, operation: impl FnOnce(&mut Self) -> Result<()>) -> bool {
        let calls_max = self.random.choice([4, 12, 40]).unwrap();
        let fault = (self.random.u8(..4) == 0).then(|| self.random.u64(..calls_max));
        self.site.disk.fail_after(fault);
        let outcome = operation(self);
        let has_struck = fault.is_some() && !self.site.disk.is_about_to_fail();
        self.site.disk.fail_after(None);
        if let Err(error) = &outcome {
            assert!(has_struck && matches!(error, StorageError::Io { .. }), "{error}");
        }
        outcome.is_ok()
    }

    fn step(&mut self) -> Result<()> {
        match self.random.u8(..100) {
            0..40 => self.append(),
            40..46 => self.repeat_or_skip_a_sequence(),
            46..56 => self.append_copied(),
            56..68 => self.begin_job(),
            68..84 => self.advance_job(),
            84..88 => self.flush(),
            88..93 => self.truncate(),
            93..97 => self.remove_before(),
            97..99 => self.stop_cleanly(),
            _ => self.restart(),
        }
    }

    fn flush(&mut self) -> Result<()> {
        self.log().flush()?;
        self.model.durable_end = self.model.end();
        assert_eq!(self.log().flushed(), self.model.end());
        Ok(())
    }

    fn begin_job(&mut self) -> Result<()> {
        let is_checkpoint = |job: &Job| matches!(job.work, Work::Checkpoint(_)) && !job.is_stale;
        let may_checkpoint = !self.jobs.iter().any(is_checkpoint);
        let committed = self.model.any_offset(&mut self.random);
        let work = match self.random.u8(..4) {
            0 => Some(Work::Spill(Box::new(self.log().spill_indexes()))),
            1 | 2 if may_checkpoint => {
                self.log().begin_checkpoint(committed)?.map(Work::Checkpoint)
            }
            _ => Some(Work::Flush(self.log().begin_flush()?)),
        };
        let end = self.model.end();
        self.jobs.extend(work.map(|work| Job { work, end, has_run: false, is_stale: false }));
        Ok(())
    }

    fn advance_job(&mut self) -> Result<()> {
        let Some(index) = self.random.choice(0..self.jobs.len()) else { return Ok(()) };
        let job = self.jobs.swap_remove(index);
        let check = |outcome: Result<()>| {
            assert_eq!(matches!(outcome, Err(StorageError::Retired)), job.is_stale, "{outcome:?}");
            if job.is_stale { Ok(()) } else { outcome }
        };
        match (job.has_run, &job.work) {
            (false, Work::Flush(flush)) => check(flush.run())?,
            (false, Work::Checkpoint(checkpoint)) => check(checkpoint.run())?,
            (true, Work::Flush(flush)) => return check(self.log().finish_flush(flush)),
            (true, Work::Checkpoint(done)) => return check(self.log().finish_checkpoint(done)),
            (_, Work::Spill(_)) => {}
        }
        match job.work {
            Work::Spill(spill) => check(spill())?,
            _ if job.is_stale => {}
            _ => {
                self.model.durable_end = self.model.durable_end.max(job.end);
                self.jobs.push(Job { has_run: true, ..job });
            }
        }
        Ok(())
    }

    fn truncate(&mut self) -> Result<()> {
        let near_end = self.model.end() + -self.random.i64(0..12);
        let anywhere = self.model.any_offset(&mut self.random);
        let offset = if self.random.u8(..4) == 0 { anywhere } else { near_end.max(Offset(0)) };
        let end = self.model.holding(offset).map_or(offset, |batch| batch.offsets().start);
        self.cut(end, offset < self.model.end(), |log| log.truncate(offset, NOW))
    }

    fn restart(&mut self) -> Result<()> {
        let offset = Offset(self.random.i64(0..self.model.end().0 + 20));
        self.replace_log(Some(offset), |log| log.restart_at(offset))
    }

    fn cut(
        &mut self,
        end: Offset,
        drops: bool,
        cut: impl FnOnce(Log) -> Result<Log>,
    ) -> Result<()> {
        if !drops {
            self.log = Some(cut(self.log.take().unwrap())?);
        } else if end <= self.model.start {
            self.replace_log(Some(end), cut)?;
        } else {
            self.model.durable_end = self.model.durable_end.min(end);
            self.replace_log(None, cut)?;
            self.model.cut_at(end);
        }
        Ok(())
    }

    fn replace_log(
        &mut self,
        restarting_at: Option<Offset>,
        cut: impl FnOnce(Log) -> Result<Log>,
    ) -> Result<()> {
        self.jobs.iter_mut().for_each(|job| job.is_stale = true);
        self.restarting_at = restarting_at;
        self.log = Some(cut(self.log.take().unwrap())?);
        if let Some(start) = self.restarting_at.take() {
            self.model = Model::starting_at(start);
        }
        Ok(())
    }

    fn remove_before(&mut self) -> Result<()> {
        let offset = self.model.any_offset(&mut self.random);
        let limit = offset.min(self.log().flushed() + -1);
        let kept = self.log().segments().map(|s| s.summary.base).rfind(|&base| base <= limit);
        let expected = kept.unwrap_or(self.model.start);
        let outcome = self.log().remove_before(offset);
        let start = self.log().start();
        assert!(start == expected || (outcome.is_err() && start == self.model.start));
        if outcome.is_ok() && start > self.model.start {
            self.model.durable_start = start;
        }
        self.model.start = start;
        self.model.furthest_start = self.model.furthest_start.max(expected);
        outcome
    }

    fn stop_cleanly(&mut self) -> Result<()> {
        self.jobs.clear();
        let end = self.model.end();
        let job = self.log().begin_checkpoint(end)?;
        let (disk, root) = (&self.site.disk, Path::new("/"));
        Checkpoint::run_together(job.as_slice(), || disk.sync_tree(root).at(root))?;
        self.model.durable_end = end;
        self.site.disk.fail_after(None);
        self.crash();
        Ok(())
    }

    fn crash(&mut self) {
        let mut was_cutting = self.log.take().is_none();
        let mut may_have_lost = was_cutting;
        self.jobs.clear();
        self.handed_out.clear();
        loop {
            if self.random.bool() {
                self.site.disk.lose_power(&mut self.random);
                (was_cutting, may_have_lost) = (false, true);
            }
            let open = |this: &mut Self| {
                let location = this.site.location.clone();
                this.log = Some(Log::open(location, this.limits, this.repair, NOW)?);
                Ok(())
            };
            if self.survives_faults(open) {
                break;
            }
            was_cutting = true;
        }
        self.accept_what_survived(may_have_lost);
        // Until the next flush, a power loss may undo a cut that never finished.
        if was_cutting {
            self.append().and_then(|()| self.flush()).unwrap();
            if self.random.bool() {
                self.crash();
            }
        }
    }

    fn accept_what_survived(&mut self, may_have_lost: bool) {
        let (log, model) = (self.log.as_ref().unwrap(), &mut self.model);
        let (start, end) = (log.start(), log.end());
        if let Some(target) = self.restarting_at.take() {
            model.durable_end = model.durable_start;
            if start == end && (start <= model.furthest_start || start == target) {
                *model = Model::starting_at(start);
            }
        }
        assert!(
            (model.durable_start..=model.furthest_start).contains(&start),
            "it starts at {start}"
        );
        let kept = if may_have_lost { model.durable_end } else { model.end() };
        assert!((kept..=model.end()).contains(&end), "it ends at {end}, and had {kept} safe");
        model.start = start;
        model.cut_at(end);
        if start == end {
            *model = Model::starting_at(start);
        }
        model.durable_end = model.durable_end.max(log.flushed());
        let expected: Vec<_> = model.batches().iter().flat_map(|b| &b.bytes).copied().collect();
        assert!(contents(log).unwrap() == expected, "it is no prefix of what was written");
    }
}
