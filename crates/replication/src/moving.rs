//! Which directory each replica is in, and moving one to another while it serves.
//!
//! The copy grows in the target directory. For the last of it the replica is away. The copy then
//! takes the partition's name, and only after the original is gone does the replica go on. So a
//! crash can leave two folders, but equal ones. If a failing disk keeps a stale one, the next start
//! sets that aside.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use klamm_config::SharedSettings;
use klamm_storage::{
    Capacity, Claim, Location, Log, LogDirectory, Mirror, Repair, SegmentLimits, StorageError,
};
use klamm_types::{PartitionId, Timestamp};
use tokio::sync::Semaphore;

use crate::guarded::{Guarded, Site, Slot};
use crate::pool::DiskPool;
use crate::upkeep::Throttle;
use crate::{Partition, Replica, Replicas};

/// Each holds a thread of its target directory.
const MOVES_AT_ONCE: usize = 2;
/// Between two looks at whether the move is still wanted.
const ROUND_BYTES: u64 = 16 << 20;
/// A round that copies no more than this has caught up.
const CAUGHT_UP_BYTES: u64 = 1 << 20;

pub(crate) struct Mover {
    throttle: Arc<Throttle>,
    turns: Semaphore,
}

impl Mover {
    pub fn new(settings: &SharedSettings) -> Arc<Self> {
        let throttle = Throttle::new(settings, Claim::Records, |upkeep| Some(upkeep.move_rate));
        Arc::new(Self { throttle, turns: Semaphore::new(MOVES_AT_ONCE) })
    }
}

pub(crate) struct Move {
    target: Arc<DiskPool>,
    copied_bytes: AtomicU64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MoveError {
    UnknownDirectory,
    NotHosted,
    /// The replica or the target.
    Offline,
}

pub struct DirectoryReport {
    pub path: PathBuf,
    /// `None` if the directory is offline.
    pub capacity: Option<Capacity>,
    pub replicas: Vec<ReplicaReport>,
}

pub struct ReplicaReport {
    pub id: PartitionId,
    pub size: u64,
    /// For a copy that is on its way here: about how many records it lacks.
    pub incoming_lag: Option<i64>,
}

impl Replicas {
    pub async fn describe_directories(&self) -> Vec<DirectoryReport> {
        let (view, mut reports) = (self.view(), Vec::new());
        for path in self.settings.current().node.log_dirs.clone() {
            let mut report = DirectoryReport { path, capacity: None, replicas: Vec::new() };
            if let Ok(pool) = self.pool_at(&report.path) {
                let directory = pool.directory.clone();
                report.capacity = pool.run(move || directory.capacity()).await.ok();
                report.replicas = view.partitions().filter_map(|p| p.report_in(pool)).collect();
            }
            report.path = std::path::absolute(&report.path).unwrap_or(report.path);
            reports.push(report);
        }
        reports
    }

    /// Starts a move, in place of any other. Naming the replica's own directory just ends that.
    pub fn move_replica(&self, id: Option<PartitionId>, path: &Path) -> Result<(), MoveError> {
        let (target, view) = (self.pool_at(path)?, self.view());
        let partition = id.and_then(|id| view.hosted(id)).ok_or(MoveError::NotHosted)?;
        let mut guarded = partition.guarded.lock();
        if matches!(guarded.slot, Slot::Failed) {
            return Err(MoveError::Offline);
        }
        if guarded.moving.as_ref().is_none_or(|moving| !Arc::ptr_eq(&moving.target, target)) {
            let wanted = Move { target: target.clone(), copied_bytes: AtomicU64::new(0) };
            guarded.moving = (!Arc::ptr_eq(&guarded.site.pool, target)).then(|| Arc::new(wanted));
            if !std::mem::replace(&mut guarded.running.moving, true) {
                tokio::spawn(partition.clone().move_as_wanted(self.mover.clone()));
            }
        }
        Ok(())
    }

    fn pool_at(&self, path: &Path) -> Result<&Arc<DiskPool>, MoveError> {
        let is_it =
            |known: &Path| known == path || std::path::absolute(known).is_ok_and(|k| k == path);
        if !self.settings.current().node.log_dirs.iter().any(|known| is_it(known)) {
            return Err(MoveError::UnknownDirectory);
        }
        let pool = self.pools.iter().find(|pool| is_it(pool.directory.path()));
        pool.filter(|pool| !pool.directory.has_failed()).ok_or(MoveError::Offline)
    }
}

impl Guarded {
    fn wants(&self, this: &Arc<Move>) -> bool {
        self.moving.as_ref().is_some_and(|wanted| Arc::ptr_eq(wanted, this))
    }
}

impl Partition {
    fn report_in(&self, pool: &Arc<DiskPool>) -> Option<ReplicaReport> {
        let guarded = self.guarded.lock();
        let Slot::Online(replica) = &guarded.slot else { return None };
        let log = replica.log();
        if Arc::ptr_eq(&guarded.site.pool, pool) {
            return Some(ReplicaReport { id: self.id, size: log.size(), incoming_lag: None });
        }
        let moving = guarded.moving.as_ref().filter(|moving| Arc::ptr_eq(&moving.target, pool))?;
        let size = moving.copied_bytes.load(Relaxed);
        let missing = log.size().saturating_sub(size) as f64 / log.size().max(1) as f64;
        let lag = (missing * (log.end() - log.start()) as f64).ceil() as i64;
        Some(ReplicaReport { id: self.id, size, incoming_lag: Some(lag) })
    }

    async fn move_as_wanted(self: Arc<Self>, mover: Arc<Mover>) {
        let _turn = mover.turns.acquire().await;
        loop {
            let wanted = {
                let mut guarded = self.guarded.lock();
                guarded.running.moving = guarded.moving.is_some();
                guarded.moving.clone()
            };
            let Some(this) = wanted else { return };
            let (place, copy) =
                this.target.directory.places_for(&self.guarded.lock().site.location);
            if let Err(error) = self.move_to(&this, place, &copy, &mover.throttle).await {
                let (from, to) = (self.path(), this.target.directory.path());
                tracing::error!("cannot move {from:?} to {to:?}: {error}");
            }
            // What this leaves, the next start removes.
            _ = this.target.run(move || copy.disk.remove_tree(&copy.path)).await;
            self.guarded.lock().moving.take_if(|wanted| Arc::ptr_eq(wanted, &this));
        }
    }

    async fn move_to(
        self: &Arc<Self>,
        this: &Arc<Move>,
        place: Location,
        copy: &Location,
        throttle: &Arc<Throttle>,
    ) -> Result<(), StorageError> {
        let target = copy.clone();
        let mut mirror = this.target.run(move || Mirror::new(target)).await?;
        loop {
            // While this is held, a replica that is away is gone for good.
            let plan = {
                let _exclusive = self.exclusive.lock().await;
                let mut guarded = self.guarded.lock();
                let is_wanted = guarded.wants(this);
                guarded.replica().ok().filter(|_| is_wanted).map(|r| r.log().plan_mirror())
            };
            let Some(plan) = plan else { return Ok(()) };
            let copied;
            (copied, mirror) = throttle
                .run(&this.target, move |pace| (mirror.catch_up(&plan, ROUND_BYTES, pace), mirror))
                .await;
            this.copied_bytes.store(mirror.size(), Relaxed);
            match copied {
                Ok(bytes) if bytes <= CAUGHT_UP_BYTES => break,
                Ok(_) | Err(StorageError::Retired) => {}
                Err(error) => return Err(error),
            }
        }
        // This leaves little to sync while the replica is away.
        self.checkpoint().await?;
        self.switch(this, mirror, place, copy.clone()).await
    }

    async fn switch(
        self: &Arc<Self>,
        this: &Arc<Move>,
        mut mirror: Mirror,
        place: Location,
        copy: Location,
    ) -> Result<(), StorageError> {
        let _exclusive = self.exclusive.lock().await;
        let taken = self.update(|guarded| {
            let replica = guarded.wants(this).then(|| guarded.take_replica())?.ok()?;
            Some((replica, guarded.site.pool.clone()))
        });
        let Some((replica, source)) = taken else { return Ok(()) };
        let complete = move || (mirror.complete(replica.log(), &mut |_| Ok(())), replica);
        let (mut ready, replica) = this.target.run(complete).await;
        if ready.is_ok() {
            source.residents.lock().remove(&self.id);
            ready = source.record_residents().await;
        }
        if ready.is_ok() {
            let (to, place) = (this.target.directory.clone(), place.clone());
            ready = this.target.run(move || to.admit(&copy, &place)).await;
        }
        if ready.is_err() {
            source.residents.lock().insert(self.id);
            self.update(|guarded| guarded.put_back(self.id, Ok(replica)));
            return ready;
        }

        let site = Site { pool: this.target.clone(), location: place.clone() };
        let (from, limits) =
            (source.directory.clone(), Replica::segment_limits(self.id, replica.settings()));
        let commit = move || replica.with_log(|log| hand_over(log, &from, place, limits));
        let moved = this.target.run(commit).await;
        this.target.residents.lock().insert(self.id);
        tracing::info!("{:?} is now {:?}", self.path(), site.location.path);
        self.update(|guarded| {
            guarded.site = site;
            guarded.moving.take_if(|wanted| Arc::ptr_eq(&wanted.target, &this.target));
            guarded.put_back(self.id, moved);
        });
        source.empty_trash();
        Ok(())
    }
}

fn hand_over(
    log: Log,
    from: &LogDirectory,
    place: Location,
    limits: SegmentLimits,
) -> Result<Log, StorageError> {
    from.discard(&log.retire())?;
    from.sync_names()?;
    Log::open(place, limits, Repair::CutAnywhere, Timestamp::now())
}
