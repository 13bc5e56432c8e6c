//! A replica as many tasks share it: the mutex, the waiting, and the trips to the disk pool.

use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use klamm_config::LogSettings;
use klamm_metadata::{Image, PartitionState};
use klamm_records::Batch;
use klamm_storage::{
    Access, Claim, EpochEnd, FileRange, Read, ReadLimit, Slice, StorageError, TimestampedOffset,
};
use klamm_types::{LeaderEpoch, NodeId, Offset, PartitionId};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use crate::agenda::Agendas;
use crate::guarded::{Guarded, Marks, Site, Slot};
use crate::pool::DiskPool;
use crate::replica::Lookup;
use crate::{
    AppendError, Appended, Bounds, FetchPosition, Now, OffsetQuery, ReadError, Reader, Replica,
    Served, Subscription, Terms, TopicTraffic,
};

pub struct Partition {
    pub(crate) id: PartitionId,
    pub(crate) home: Home,
    /// Never held across an await or a wait for the disk.
    pub(crate) guarded: Mutex<Guarded>,
    /// Wakes the writers that wait for an acknowledgement.
    progress: Notify,
    /// Held by whoever checkpoints the replica, changes which segments it has, or takes it out of
    /// its mutex.
    pub(crate) exclusive: tokio::sync::Mutex<()>,
}

/// What a partition has of its broker.
pub(crate) struct Home {
    pub node: NodeId,
    pub agendas: Arc<Agendas>,
    pub traffic: Arc<TopicTraffic>,
    /// How far its records may go in filling the disk.
    pub claim: Claim,
}

/// One partition's part of a fetch.
pub struct Fetched {
    /// `None` where the replica is not online.
    pub bounds: Option<Bounds>,
    pub served: Result<Served, ReadError>,
    /// Whether the records count against the broker's throttle for followers.
    pub is_throttled: bool,
    /// Whether the reader is one of the partition's observers.
    pub is_observer: bool,
}

impl Partition {
    pub(crate) fn new(
        id: PartitionId,
        home: Home,
        site: Site,
        state: Arc<PartitionState>,
        settings: Arc<LogSettings>,
        slot: Slot,
    ) -> Arc<Self> {
        let (running, consumers, followers, progress, exclusive) = Default::default();
        let (moving, tombstone_holders, named_at) = Default::default();
        let guarded = Guarded {
            slot: Slot::Away,
            site,
            state,
            settings,
            running,
            moving,
            tombstone_holders,
            named_at,
            consumers,
            followers,
        };
        let partition =
            Arc::new(Self { id, home, guarded: Mutex::new(guarded), progress, exclusive });
        partition.update(|guarded| guarded.slot = slot);
        partition
    }

    /// Every change goes through here, which wakes whoever it concerns and starts what is due.
    pub(crate) fn update<T>(self: &Arc<Self>, change: impl FnOnce(&mut Guarded) -> T) -> T {
        let mut guarded = self.guarded.lock();
        let before = guarded.marks(self.home.node);
        let result = change(&mut guarded);
        let after = guarded.marks(self.home.node);
        if after == before {
            return result;
        }
        let visible = |marks: Marks| (marks.epoch, marks.offsets.map(|at| at.bounds));
        if visible(after) != visible(before) {
            guarded.consumers.fire();
        }
        guarded.followers.fire();
        self.start_chores(&mut guarded);
        drop(guarded);
        self.progress.notify_waiters();
        if after.proposes && (!before.proposes || after.epoch != before.epoch) {
            self.home.agendas.isr.add(self.id);
        }
        if after.unreported_fitness.is_some()
            && after.unreported_fitness != before.unreported_fitness
        {
            self.home.agendas.fitness.add(self.id);
        }
        if after.is_damaged && !before.is_damaged {
            self.home.agendas.damaged.add(self.id);
        }
        result
    }

    pub fn id(&self) -> PartitionId {
        self.id
    }

    pub fn traffic(&self) -> &TopicTraffic {
        &self.home.traffic
    }

    /// The bytes of its log, while the replica is online.
    pub fn size(&self) -> Option<u64> {
        Some(self.guarded.lock().replica().ok()?.log().size())
    }

    /// `Some` while this broker leads the partition.
    pub fn leader_epoch(&self) -> Option<LeaderEpoch> {
        self.guarded.lock().replica().ok()?.leader_epoch()
    }

    /// Who leads, by the newest metadata that this partition has seen.
    pub fn leader(&self) -> Option<(NodeId, LeaderEpoch)> {
        let state = &self.guarded.lock().state;
        state.leader.map(|leader| (leader, state.leader_epoch))
    }

    pub(crate) fn configure(self: &Arc<Self>, settings: Arc<LogSettings>) {
        let mut guarded = self.guarded.lock();
        guarded.settings = settings.clone();
        _ = guarded.replica().map(|replica| replica.configure(self.id, settings));
        self.start_chores(&mut guarded);
    }

    pub(crate) fn pool(&self) -> Arc<DiskPool> {
        self.guarded.lock().site.pool.clone()
    }

    pub(crate) fn path(&self) -> PathBuf {
        self.guarded.lock().site.location.path.clone()
    }

    pub async fn append(
        self: &Arc<Self>,
        batch: &Batch<'_>,
        terms: Terms,
    ) -> Result<Appended, AppendError> {
        let now = Now::read_clocks();
        let append = |replica: &mut Replica| replica.append(batch, terms, now, Access::Inline);
        let appended = self.write(batch.header().size(), self.home.claim, append).await??;
        self.home.traffic.produced(batch.header().size(), appended.end - appended.base);
        Ok(appended)
    }

    /// Runs an inline write of `bytes`, opening the file on the pool whenever it turns out to be
    /// closed. A replica that cannot write makes way for those that can.
    pub(crate) async fn write<T>(
        self: &Arc<Self>,
        bytes: usize,
        claim: Claim,
        mut write: impl FnMut(&mut Replica) -> Result<T, StorageError>,
    ) -> Result<T, AppendError> {
        let mut _held_open = None;
        let refusal = loop {
            let attempt = self.update(|guarded| {
                if bytes > 0 && !guarded.site.pool.directory.space.has_room(claim) {
                    return Err(AppendError::DiskFull);
                }
                let replica = guarded.writable()?;
                let written = write(replica).map_err(|error| (error, replica.log().active_file()));
                Ok(written.inspect(|_| guarded.site.pool.directory.space.used(bytes as u64)))
            });
            let error = match attempt {
                Ok(Ok(result)) => return Ok(result),
                Ok(Err((StorageError::WouldBlock, file))) => {
                    match self.pool().run(move || file.open(Access::Blocking)).await {
                        Ok(open) => {
                            _held_open = Some(open);
                            continue;
                        }
                        Err(error) => error,
                    }
                }
                Ok(Err((error, _))) => error,
                Err(refusal) => break refusal,
            };
            break match (error.is_out_of_space(), self.note_failure(error)) {
                (true, _) => AppendError::DiskFull,
                (_, ReadError::NotLeader) => AppendError::NotLeader,
                _ => AppendError::Disk,
            };
        };
        if refusal != AppendError::NotLeader {
            _ = self.update(|guarded| guarded.replica().map(|r| r.set_unwritable(true)));
            self.pool().has_refused.store(true, Relaxed);
        }
        Err(refusal)
    }

    /// Deletes the records before `offset`, or else all that are committed. Gives where the logs of
    /// the in-sync replicas start, once that is durable on all of them.
    pub async fn delete_records(
        self: Arc<Self>,
        offset: Option<Offset>,
        deadline: Instant,
    ) -> Result<Offset, ReadError> {
        let start = self.update(|guarded| guarded.replica()?.delete_records(offset))?;
        let deleted = self.wait_for(|guarded| {
            let low = guarded.replica().and_then(|r| r.low_watermark().ok_or(ReadError::NotLeader));
            Some(low).filter(|low| !low.is_ok_and(|low| low < start))
        });
        timeout_at(deadline, deleted).await.unwrap_or(Err(ReadError::TimedOut))
    }

    /// Waits until the batch is as safe as its writer asked for.
    pub async fn acknowledged(
        &self,
        appended: &Appended,
        deadline: Instant,
    ) -> Result<(), AppendError> {
        if appended.is_acknowledged {
            return Ok(());
        }
        let settled = self.wait_for(|guarded| {
            let ready = guarded.writable().and_then(|replica| replica.may_acknowledge(appended));
            (ready != Ok(false)).then_some(ready.map(drop))
        });
        timeout_at(deadline, settled).await.unwrap_or(Err(AppendError::TimedOut))
    }

    pub(crate) async fn wait_for<T>(&self, check: impl Fn(&mut Guarded) -> Option<T>) -> T {
        loop {
            let progress = pin!(self.progress.notified());
            if let Some(result) = check(&mut self.guarded.lock()) {
                return result;
            }
            progress.await;
        }
    }

    /// Plans a read. The subscription hears of every change after it, but not of the fetch's own.
    pub fn fetch(
        self: &Arc<Self>,
        position: FetchPosition,
        reader: Reader<'_>,
        image: &Image,
        subscription: Option<Subscription<'_>>,
    ) -> Fetched {
        let mut seen = None;
        let fetched = self.update(|guarded| {
            let now = std::time::Instant::now();
            let served = guarded.replica().and_then(|r| r.serve(position, reader, image, now));
            seen = Some(guarded.marks(self.home.node));
            let replica = guarded.replica().ok().map(|replica| &*replica);
            let (is_throttled, is_observer) = match (replica, reader) {
                (Some(replica), Reader::Follower { broker, .. }) => (
                    replica.throttles(self.id.index, broker.id),
                    replica.state().assignment.observers.contains(&broker.id),
                ),
                _ => (false, false),
            };
            Fetched { bounds: replica.map(Replica::bounds), served, is_throttled, is_observer }
        });
        if let Some(subscription) = subscription {
            let mut guarded = self.guarded.lock();
            let has_changed =
                seen != Some(guarded.marks(self.home.node)) || image.revision() < guarded.named_at;
            let subscribers = match reader {
                Reader::Consumer { .. } => &mut guarded.consumers,
                Reader::Follower { .. } | Reader::Inspector => &mut guarded.followers,
            };
            if has_changed { subscription.fire() } else { subscribers.add(subscription) }
        }
        fetched
    }

    /// Finds the bytes of a read: at once if the page cache has them, and else on the pool.
    pub async fn locate(
        self: &Arc<Self>,
        read: Read,
        limit: ReadLimit,
    ) -> Result<Slice, ReadError> {
        let locate = move |access| {
            let slice = read.run(limit, access)?;
            slice.range.iter().try_for_each(|range| range.warm(access)).map(|()| slice)
        };
        let located = match locate(Access::Inline) {
            Err(StorageError::WouldBlock) => {
                self.pool().run(move || locate(Access::Blocking)).await
            }
            located => located,
        };
        located.map_err(|error| self.note_failure(error))
    }

    pub async fn copy(self: &Arc<Self>, range: &FileRange) -> Result<Vec<u8>, ReadError> {
        let bytes = match range.read(Access::Inline) {
            Err(StorageError::WouldBlock) => {
                let range = range.clone();
                self.pool().run(move || range.read(Access::Blocking)).await
            }
            bytes => bytes,
        };
        bytes.map_err(|error| self.note_failure(error))
    }

    /// Whole batches from `from` on, committed or not. Empty at the end of the log.
    pub async fn replay(
        self: &Arc<Self>,
        from: Offset,
        bytes_max: usize,
    ) -> Result<Vec<u8>, ReadError> {
        let read = {
            let mut guarded = self.guarded.lock();
            let log = guarded.replica()?.log();
            log.read(from..log.end())
        };
        let Some(read) = read else { return Ok(Vec::new()) };
        let bytes = self.pool().run(move || read.bytes(bytes_max)).await;
        bytes.map_err(|error| self.note_failure(error))
    }

    pub async fn find_offset(
        self: &Arc<Self>,
        query: OffsetQuery,
        epoch: Option<LeaderEpoch>,
        reader: Reader<'_>,
    ) -> Result<Option<TimestampedOffset>, ReadError> {
        let lookup = self.guarded.lock().replica()?.look_up(query, epoch, reader)?;
        match lookup {
            Lookup::Answer(answer) => Ok(answer),
            Lookup::Search { search, visible, beyond } => {
                let found = self.pool().run(move || search.run()).await;
                match found.map_err(|error| self.note_failure(error))? {
                    Some(found) if found.offset < visible => Ok(Some(found)),
                    _ => beyond.map(|()| None),
                }
            }
        }
    }

    pub fn end_of_epoch(
        &self,
        current: Option<LeaderEpoch>,
        epoch: LeaderEpoch,
    ) -> Result<Option<EpochEnd>, ReadError> {
        self.guarded.lock().replica()?.end_of_epoch(current, epoch)
    }

    /// Logs a storage error, and takes the replica offline if its log can no longer be trusted.
    pub(crate) fn note_failure(self: &Arc<Self>, error: StorageError) -> ReadError {
        self.look_into(&error);
        match &error {
            StorageError::Retired => {
                // The job may have found that the log is to be rebuilt.
                _ = self.update(|guarded| guarded.replica().map(Replica::review_damage));
                self.start_chores(&mut self.guarded.lock());
                return ReadError::NotLeader;
            }
            StorageError::Damaged { .. } => return ReadError::Damaged,
            // The directory says once that it is full.
            _ if error.is_out_of_space() => self.pool().directory.space.ran_out(),
            _ => tracing::error!("{error}"),
        }
        self.update(|guarded| {
            if guarded.replica().is_ok_and(|replica| replica.log().check_healthy().is_err()) {
                tracing::error!("{:?} is offline until a restart", guarded.site.location.path);
                guarded.slot = Slot::Failed;
            }
        });
        ReadError::Disk
    }
}
