//! A partition's slow work. Each piece is a task that exists only while there is work for it.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use klamm_storage::{Checkpoint, Chores, Discarded, Log, Rewritten, StorageError};
use klamm_types::{Offset, Timestamp};
use tokio::time::sleep;

use crate::guarded::{Guarded, Site, Slot};
use crate::{Partition, ReadError, Replica, reporting};

/// A wait for `flush.ms` looks this often whether the setting has changed.
const SETTING_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// As good as for ever, and within what an [`Instant`] can hold.
const DELETE_DELAY_MAX: Duration = Duration::from_secs(1 << 32);
/// Below this, recovery reads a log's tail faster than a checkpoint syncs it.
const CHECKPOINT_WORTHY_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub(crate) struct Running {
    flushing: bool,
    awaiting_flush: bool,
    tidying: bool,
    trimming: bool,
    pub inspecting: bool,
    pub moving: bool,
}

impl Partition {
    pub(crate) fn start_chores(self: &Arc<Self>, guarded: &mut Guarded) {
        let Slot::Online(replica) = &guarded.slot else { return };
        let running = &mut guarded.running;
        if replica.wants_flush() && !std::mem::replace(&mut running.flushing, true) {
            tokio::spawn(self.clone().flush());
        }
        if replica.settings().flush_interval.is_some()
            && replica.log().flushed() < replica.log().end()
            && !std::mem::replace(&mut running.awaiting_flush, true)
        {
            tokio::spawn(Self::flush_in_time(Arc::downgrade(self)));
        }
        let chores = replica.chores();
        if chores != Chores::None && !std::mem::replace(&mut running.tidying, true) {
            tokio::spawn(self.clone().tidy(chores));
        }
        if replica.wants_trim() && !std::mem::replace(&mut running.trimming, true) {
            tokio::spawn(self.clone().trim());
        }
    }

    /// One sync covers every write that came in during the last one.
    async fn flush(self: Arc<Self>) {
        let outcome = self.flush_now().await;
        self.end_chore(outcome, |running| running.flushing = false).await;
    }

    async fn flush_in_time(partition: Weak<Self>) {
        let dirty_since = Instant::now();
        while let Some(this) = partition.upgrade() {
            let interval =
                this.guarded.lock().replica().ok().and_then(|r| r.settings().flush_interval);
            let outcome = match interval.map(|interval| interval.checked_sub(dirty_since.elapsed()))
            {
                Some(Some(left)) => {
                    drop(this);
                    sleep(left.min(SETTING_CHECK_INTERVAL)).await;
                    continue;
                }
                Some(None) => this.flush_now().await,
                None => Ok(()),
            };
            return this.end_chore(outcome, |running| running.awaiting_flush = false).await;
        }
    }

    async fn flush_now(self: &Arc<Self>) -> Result<(), StorageError> {
        let Ok(flush) = self.guarded.lock().replica().map(|replica| replica.log().begin_flush())
        else {
            return Ok(());
        };
        let flush = flush?;
        let flush = self.pool().run(move || flush.run().map(|()| flush)).await?;
        reporting::count_flush();
        self.finish(|replica| replica.finish_flush(&flush))
    }

    async fn trim(self: Arc<Self>) {
        let outcome = async {
            let _exclusive = self.exclusive.lock().await;
            let begun = self.guarded.lock().replica().map(Replica::begin_trim);
            let Some(trim) = begun.unwrap_or(Ok(None))? else { return Ok(()) };
            let trim = self.pool().run(move || trim.run().map(|()| trim)).await?;
            self.discard(|replica| replica.finish_trim(trim))
        };
        self.end_chore(outcome.await, |running| running.trimming = false).await;
    }

    /// Puts a rewritten segment in the place of those that it was made from.
    pub(crate) async fn swap(self: &Arc<Self>, rewritten: Rewritten) -> Result<(), StorageError> {
        let exclusive = self.exclusive.lock().await;
        let begun = match self.guarded.lock().replica() {
            Ok(replica) => replica.begin_swap(rewritten),
            Err(_) => Err(Box::new(rewritten)),
        };
        // Whatever does not join the log removes its files as it is dropped, which blocks.
        let run = move || {
            let mut swap = begun.map_err(|_| StorageError::Retired)?;
            swap.run().map(|()| swap)
        };
        let swap = self.pool().run(run).await?;
        self.discard(|replica| replica.finish_swap(swap))?;
        drop(exclusive);
        self.checkpoint().await
    }

    /// Leaves the segments that `report` takes out of the log to the directory, for later removal.
    fn discard(
        self: &Arc<Self>,
        report: impl FnOnce(&mut Replica) -> Result<Discarded, StorageError>,
    ) -> Result<(), StorageError> {
        self.update(|guarded| {
            let replica = guarded.replica().map_err(|_| StorageError::Retired)?;
            let (discarded, delay) = (report(replica)?, replica.settings().delete_delay);
            if !discarded.is_empty() {
                let due = Instant::now() + delay.min(DELETE_DELAY_MAX);
                guarded.site.pool.discarded.lock().push((due, discarded));
            }
            Ok(())
        })
    }

    async fn tidy(self: Arc<Self>, chores: Chores) {
        let outcome = match chores {
            Chores::None => Ok(()),
            Chores::ReserveBlocks => {
                let bytes_max = self.pool().share_to_set_aside(self.home.claim);
                self.run_exclusively(|log| log.reserve_blocks(bytes_max)).await
            }
            Chores::SpillIndexes => self.run_exclusively(Log::spill_indexes).await,
            Chores::Checkpoint => self.checkpoint().await,
            Chores::Rebuild => {
                tracing::info!("reading {:?} again to find its transactions", self.path());
                let rebuild = |replica: Replica| replica.rebuild(Timestamp::now());
                self.reopen(|replica| replica.log().wants_rebuild().then_some(rebuild)).await;
                Ok(())
            }
        };
        self.end_chore(outcome, |running| running.tidying = false).await;
    }

    /// Takes a job from the log, if the replica is online.
    async fn run_exclusively<J>(&self, take: impl FnOnce(&Log) -> J) -> Result<(), StorageError>
    where
        J: FnOnce() -> Result<(), StorageError> + Send + 'static,
    {
        let _exclusive = self.exclusive.lock().await;
        let job = self.guarded.lock().replica().map(|replica| take(replica.log()));
        match job {
            Ok(job) => self.pool().run(job).await,
            Err(_) => Ok(()),
        }
    }

    async fn end_chore(
        self: &Arc<Self>,
        outcome: Result<(), StorageError>,
        mark_done: impl FnOnce(&mut Running),
    ) {
        if outcome.is_err_and(|error| self.note_failure(error) == ReadError::Disk) {
            // What is left to try again after is a lack of space or descriptors.
            sleep(Duration::from_secs(1)).await;
        }
        let mut guarded = self.guarded.lock();
        mark_done(&mut guarded.running);
        self.start_chores(&mut guarded);
    }

    pub(crate) async fn checkpoint(self: &Arc<Self>) -> Result<(), StorageError> {
        let _exclusive = self.exclusive.lock().await;
        let begun = self.guarded.lock().replica().map(|replica| replica.begin_checkpoint());
        let Some(job) = begun.unwrap_or(Ok(None))? else { return Ok(()) };
        let job = self.pool().run(move || job.run().map(|()| job)).await?;
        self.finish(|replica| replica.finish_checkpoint(&job))
    }

    fn finish(
        self: &Arc<Self>,
        report: impl FnOnce(&mut Replica) -> Result<(), StorageError>,
    ) -> Result<(), StorageError> {
        self.update(|guarded| guarded.replica().map_or(Ok(()), report))
    }

    /// Forgets silent producers, and bounds what recovery would have to read.
    pub(crate) async fn maintain(self: &Arc<Self>, producers_seen_before: Timestamp) {
        let unchecked = self.guarded.lock().replica().map_or(0, |replica| {
            replica.expire_producers(producers_seen_before);
            replica.log().unchecked_bytes()
        });
        if unchecked >= CHECKPOINT_WORTHY_BYTES
            && let Err(error) = self.checkpoint().await
        {
            self.note_failure(error);
        }
    }

    /// Cuts the log where `point` says, if it does.
    pub(crate) async fn truncate(self: Arc<Self>, point: impl FnOnce(&Replica) -> Option<Offset>) {
        let path = self.path();
        self.reopen(|replica| {
            let (offset, end) = (point(replica)?, replica.log().end());
            if offset < replica.high_watermark() {
                tracing::warn!(
                    "an unclean election discards {path:?} from offset {offset} to {end}"
                );
            } else {
                tracing::info!(
                    "cutting uncommitted records off {path:?}, from offset {offset} to {end}"
                );
            }
            Some(move |replica: Replica| replica.truncate(offset, Timestamp::now()))
        })
        .await;
    }

    /// Drops the whole log for one that begins at `offset`, if that `is_due`.
    pub(crate) async fn restart_at(
        self: Arc<Self>,
        offset: Offset,
        is_due: impl FnOnce(&Replica) -> bool,
    ) {
        let path = self.path();
        self.reopen(|replica| {
            is_due(replica).then(|| {
                tracing::info!("{path:?} begins anew at offset {offset}, as its leader's log does");
                move |replica: Replica| replica.restart_at(offset)
            })
        })
        .await;
    }

    /// Runs the job that `plan` gives, if it gives one. The replica is away meanwhile.
    async fn reopen<J>(self: &Arc<Self>, plan: impl FnOnce(&Replica) -> Option<J>)
    where
        J: FnOnce(Replica) -> Result<Replica, StorageError> + Send + 'static,
    {
        let _exclusive = self.exclusive.lock().await;
        let taken = self.update(|guarded| {
            let job = plan(guarded.replica().ok()?)?;
            Some((guarded.take_replica().ok()?, job))
        });
        let Some((replica, job)) = taken else { return };
        let reopened = self.pool().run(move || job(replica)).await;
        self.update(|guarded| guarded.put_back(self.id, reopened));
    }

    /// Ends the replica for good, and gives its last checkpoint, if it needs one.
    pub(crate) async fn close(self: &Arc<Self>) -> Result<Option<Checkpoint>, ReadError> {
        let _exclusive = self.exclusive.lock().await;
        let replica = self.update(Guarded::take_replica)?;
        replica.begin_checkpoint().map_err(|error| self.note_failure(error))
    }

    /// Ends the replica for good, and frees its folder's name.
    pub(crate) async fn delete(self: Arc<Self>) {
        let _exclusive = self.exclusive.lock().await;
        let replica = self.update(Guarded::take_replica).ok();
        let Site { pool, location } = self.guarded.lock().site.clone();
        pool.residents.lock().remove(&self.id);
        let directory = pool.directory.clone();
        let discard = move || {
            replica.map(|replica| replica.into_log().retire());
            directory.discard(&location)
        };
        if let Err(error) = pool.run(discard).await {
            tracing::error!("cannot remove a deleted partition: {error}");
        }
    }
}
