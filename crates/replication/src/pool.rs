//! A log directory, and the threads that may wait for it.

use std::sync::Arc;

use klamm_storage::LogDirectory;
use tokio::sync::Semaphore;

/// A stalled disk ties up this many threads, and no more.
const THREADS_PER_DIRECTORY: usize = 16;

pub(crate) struct DiskPool {
    pub directory: Arc<LogDirectory>,
    threads: Arc<Semaphore>,
}

impl DiskPool {
    pub fn new(directory: Arc<LogDirectory>) -> Arc<Self> {
        Arc::new(Self { directory, threads: Arc::new(Semaphore::new(THREADS_PER_DIRECTORY)) })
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
