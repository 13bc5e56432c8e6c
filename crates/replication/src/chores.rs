//! A partition's slow work. Each piece is a task that exists only while there is work for it.

use std::sync::Arc;

use klamm_storage::{Checkpoint, Chores, StorageError};
use klamm_types::{Offset, Timestamp};

use crate::partition::{Guarded, Slot};
use crate::{Partition, ReadError, Replica};

/// Below this, recovery reads a log's tail faster than a checkpoint syncs it.
const CHECKPOINT_WORTHY_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub(crate) struct Running {
    flushing: bool,
    tidying: bool,
}

impl Partition {
    pub(crate) fn start_chores(self: &Arc<Self>, guarded: &mut Guarded) {
        let Slot::Online(replica) = &guarded.slot else { return };
        let running = &mut guarded.running;
        if replica.wants_flush() && !std::mem::replace(&mut running.flushing, true) {
            tokio::spawn(self.clone().flush());
        }
        let chores = replica.log().chores();
        if chores != Chores::None && !std::mem::replace(&mut running.tidying, true) {
            tokio::spawn(self.clone().tidy(chores));
        }
    }

    /// One sync covers every write that came in during the last one.
    async fn flush(self: Arc<Self>) {
        let flush = self.guarded.lock().replica().map(|replica| replica.log().begin_flush());
        let outcome = match flush {
            Ok(Ok(flush)) => {
                let flushed = self.home.pool.run(move || flush.run().map(|()| flush)).await;
                flushed.and_then(|flush| self.finish(|replica| replica.finish_flush(&flush)))
            }
            Ok(Err(error)) => Err(error),
            Err(_) => Ok(()),
        };
        self.end_chore(outcome, |running| running.flushing = false).await;
    }

    async fn tidy(self: Arc<Self>, chores: Chores) {
        let outcome = if chores == Chores::Checkpoint {
            self.checkpoint().await
        } else {
            let _exclusive = self.exclusive.lock().await;
            let spill = self.guarded.lock().replica().map(|replica| replica.log().spill_indexes());
            match spill {
                Ok(spill) => self.home.pool.run(spill).await,
                Err(_) => Ok(()),
            }
        };
        self.end_chore(outcome, |running| running.tidying = false).await;
    }

    async fn end_chore(
        self: &Arc<Self>,
        outcome: Result<(), StorageError>,
        mark_done: impl FnOnce(&mut Running),
    ) {
        if outcome.is_err_and(|error| self.note_failure(error) == ReadError::Disk) {
            // What is left to try again after is a lack of space or descriptors.
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        }
        let mut guarded = self.guarded.lock();
        mark_done(&mut guarded.running);
        self.start_chores(&mut guarded);
    }

    async fn checkpoint(self: &Arc<Self>) -> Result<(), StorageError> {
        let _exclusive = self.exclusive.lock().await;
        let begun = self.guarded.lock().replica().map(|replica| replica.begin_checkpoint());
        let Some(job) = begun.unwrap_or(Ok(None))? else { return Ok(()) };
        let job = self.home.pool.run(move || job.run().map(|()| job)).await?;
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

    /// Cuts the log where `point` says, if it does. The replica is away meanwhile.
    pub(crate) async fn truncate(self: Arc<Self>, point: impl FnOnce(&Replica) -> Option<Offset>) {
        let _exclusive = self.exclusive.lock().await;
        let taken = self.update(|guarded| {
            let offset = point(guarded.replica().ok()?)?;
            Some((guarded.take_replica().ok()?, offset))
        });
        let Some((replica, offset)) = taken else { return };
        let (path, end) = (&self.home.location.path, replica.log().end());
        if offset < replica.high_watermark() {
            tracing::warn!("an unclean election discards {path:?} from offset {offset} to {end}");
        } else {
            tracing::info!(
                "cutting uncommitted records off {path:?}, from offset {offset} to {end}"
            );
        }
        let cut = self.home.pool.run(move || replica.truncate(offset, Timestamp::now())).await;
        self.update(|guarded| match cut {
            Ok(mut replica) => {
                replica.configure(self.id, guarded.settings.clone());
                replica.apply(guarded.state.clone(), std::time::Instant::now());
                guarded.slot = Slot::Online(replica);
            }
            Err(error) => {
                tracing::error!("{path:?} is offline until a restart: {error}");
                guarded.slot = Slot::Failed;
            }
        });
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
        let (directory, location) = (self.home.pool.directory.clone(), self.home.location.clone());
        let discard = move || {
            replica.map(|replica| replica.into_log().retire());
            directory.discard(&location)
        };
        if let Err(error) = self.home.pool.run(discard).await {
            tracing::error!("cannot remove a deleted partition: {error}");
        }
    }
}

impl Guarded {
    fn take_replica(&mut self) -> Result<Replica, ReadError> {
        self.replica()?;
        match std::mem::replace(&mut self.slot, Slot::Away) {
            Slot::Online(replica) => Ok(replica),
            Slot::Away | Slot::Failed => unreachable!("it was online just now"),
        }
    }
}
