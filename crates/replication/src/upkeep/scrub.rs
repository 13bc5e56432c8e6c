//! Looks for damage: slowly through every log, and at once where a read has stumbled.

use std::sync::Arc;
use std::time::{Duration, Instant};

use klamm_config::Settings;
use klamm_records::batches;
use klamm_storage::{Claim, Damage, Inspection, StorageError};
use klamm_types::{Offset, Timestamp};

use super::Throttle;
use crate::{Partition, Replicas, reporting};

/// The first round does not wait for the whole interval, or restarts could put it off for ever.
const FIRST_PAUSE_MAX: Duration = Duration::from_secs(600);
/// How much a replica checks for a follower that doubts what it was sent.
const VERIFIED_BYTES: usize = 1 << 20;

impl Replicas {
    pub(super) async fn scrub_logs(&self) {
        let throttle = Throttle::new(&self.settings, Claim::Upkeep, |upkeep| upkeep.scrub_rate);
        let is_on = || self.settings.current().upkeep.scrub_rate.is_some();
        let (mut began, mut pause_max) = (Instant::now(), FIRST_PAUSE_MAX);
        loop {
            let interval = move |settings: &Settings| match settings.upkeep.scrub_rate {
                Some(_) => settings.upkeep.scrub_interval.min(pause_max),
                None => Duration::MAX,
            };
            self.pause(began, interval).await;
            (began, pause_max) = (Instant::now(), Duration::MAX);

            // For the same reason, each round begins somewhere else.
            let mut partitions = self.partitions();
            let first = Timestamp::now().0.unsigned_abs() as usize % partitions.len().max(1);
            partitions.rotate_left(first);
            for partition in partitions {
                let Ok(end) = partition.guarded.lock().replica().map(|r| r.log().end()) else {
                    continue;
                };
                let mut offset = Offset(0);
                while let Some(job) = partition.begin_inspection(offset).filter(|_| is_on())
                    && offset < end
                {
                    offset = job.offsets().end;
                    let pool = partition.pool();
                    let (found, job) = throttle.run(&pool, move |pace| (job.run(pace), job)).await;
                    partition.finish_inspection(&job, found);
                }
            }
        }
    }
}

impl Partition {
    /// Measures the damage that `error` points to, unless there is none or it is known.
    pub(crate) fn look_into(self: &Arc<Self>, error: &StorageError) {
        let suspect = self.guarded.lock().replica().ok().and_then(|r| r.log().suspect(error));
        suspect.inspect(|&offset| self.inspect_now(offset));
    }

    /// Checks the batches from `offset` on, as far as a follower is sent at once.
    pub(crate) async fn is_sound_at(self: &Arc<Self>, offset: Offset) -> bool {
        let Ok(bytes) = self.replay(offset, VERIFIED_BYTES).await else { return false };
        let is_sound = batches(&bytes).all(|batch| batch.is_ok());
        if !is_sound {
            self.inspect_now(offset);
        }
        is_sound
    }

    fn inspect_now(self: &Arc<Self>, offset: Offset) {
        let Some(job) = self.begin_inspection(offset) else { return };
        if std::mem::replace(&mut self.guarded.lock().running.inspecting, true) {
            return;
        }
        let partition = self.clone();
        tokio::spawn(async move {
            let (found, job) = partition.pool().run(move || (job.run(&mut |_| Ok(())), job)).await;
            partition.finish_inspection(&job, found);
            partition.guarded.lock().running.inspecting = false;
        });
    }

    fn begin_inspection(&self, offset: Offset) -> Option<Inspection> {
        self.guarded.lock().replica().ok()?.log().inspect(offset)
    }

    fn finish_inspection(
        self: &Arc<Self>,
        job: &Inspection,
        found: Result<Vec<Damage>, StorageError>,
    ) {
        let found = match found {
            Ok(found) => found,
            Err(error) => {
                self.note_failure(error);
                return;
            }
        };
        self.update(|guarded| {
            let Ok(replica) = guarded.replica() else { return };
            let news = replica.finish_inspection(job, found);
            reporting::report_damage(&guarded.site.location.path, &news);
            self.start_chores(guarded);
        });
    }
}
