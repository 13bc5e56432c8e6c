//! A log directory, and the threads that may wait for it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use klamm_storage::{Claim, Discarded, LogDirectory, StorageError};
use klamm_types::PartitionId;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

/// A stalled disk ties up this many threads, and no more.
const THREADS_PER_DIRECTORY: usize = 16;
/// Of the spare room, which is half of the room.
const SET_ASIDE_DIVISOR: u64 = 50;

pub(crate) struct DiskPool {
    pub directory: Arc<LogDirectory>,
    threads: Arc<Semaphore>,
    /// The partitions placed here, written or not.
    pub residents: Mutex<BTreeSet<PartitionId>>,
    /// As the directory has them on file.
    recorded: tokio::sync::Mutex<Option<Vec<PartitionId>>>,
    /// Segments that have left their logs, each with the time to remove it.
    pub discarded: Mutex<Vec<(Instant, Discarded)>>,
    /// Folders that could not be renamed, and whose they are.
    pub stuck: Mutex<BTreeMap<PathBuf, PartitionId>>,
    /// Whether a replica here is marked unwritable.
    pub has_refused: AtomicBool,
}

impl DiskPool {
    pub fn new(directory: Arc<LogDirectory>) -> Arc<Self> {
        let threads = Arc::new(Semaphore::new(THREADS_PER_DIRECTORY));
        let (residents, recorded, discarded, stuck, has_refused) = Default::default();
        Arc::new(Self { directory, threads, residents, recorded, discarded, stuck, has_refused })
    }

    /// Puts the residents on file, so that a start without another directory can tell which
    /// partitions were never written from those that it has lost.
    pub async fn record_residents(&self) -> Result<(), StorageError> {
        let mut recorded = self.recorded.lock().await;
        let residents = {
            let residents = self.residents.lock();
            if recorded.as_ref().is_some_and(|recorded| recorded.iter().eq(&*residents)) {
                return Ok(());
            }
            Vec::from_iter(residents.iter().copied())
        };
        let directory = self.directory.clone();
        let write = move || directory.write_residents(&residents).map(|()| residents);
        *recorded = Some(self.run(write).await?);
        Ok(())
    }

    /// How far ahead of its records one partition may take blocks.
    pub fn share_to_set_aside(&self, claim: Claim) -> u64 {
        let residents = self.residents.lock().len().max(1) as u64;
        self.directory.space.spare(claim) / SET_ASIDE_DIVISOR / residents
    }

    pub fn empty_trash(self: Arc<Self>) {
        tokio::spawn(async move {
            let directory = self.directory.clone();
            if let Err(error) = self.run(move || directory.empty_trash()).await {
                tracing::error!("cannot free the space of a deleted partition: {error}");
            }
        });
    }

    /// Once it has started, a job runs to its end even if this future is dropped.
    pub async fn run<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> T {
        let permit = self.threads.clone().acquire_owned().await;
        let finished = tokio::task::spawn_blocking(move || (job(), permit).0);
        match finished.await.map_err(|error| error.try_into_panic()) {
            Ok(result) => result,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The runtime is shutting down, and is about to drop this task too.
            Err(Err(_)) => std::future::pending().await,
        }
    }
}
