//! Ways to wait.

use std::fmt::Display;
use std::time::{Duration, Instant};

use tokio::sync::watch;

const REMINDER_INTERVAL: Duration = Duration::from_secs(10);

/// Waits until `pick` finds something in the watched value.
pub async fn until<T, U>(watched: &watch::Sender<T>, mut pick: impl FnMut(&T) -> Option<U>) -> U {
    let mut values = watched.subscribe();
    loop {
        if let Some(found) = pick(&values.borrow_and_update()) {
            return found;
        }
        values.changed().await.expect("the sender is borrowed");
    }
}

/// For I/O, and for work that grows with the metadata: the runtime's threads carry heartbeats.
pub async fn off_runtime<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and will drop the caller.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// Pauses that grow slowly, since what is awaited usually comes soon.
pub struct Backoff {
    next: Duration,
    longest: Duration,
}

impl Backoff {
    pub fn new(first: Duration, longest: Duration) -> Self {
        Self { next: first, longest }
    }

    pub async fn wait(&mut self) {
        tokio::time::sleep(self.next.mul_f32(0.75 + fastrand::f32() / 2.0)).await;
        self.next = self.longest.min(self.next * 9 / 8);
    }
}

/// Says now and then what a long wait is for.
pub struct Reminder {
    due: Instant,
}

impl Reminder {
    pub fn after(grace: Duration) -> Self {
        Self { due: Instant::now() + grace }
    }

    pub fn say(&mut self, line: impl Display) {
        if Instant::now() >= self.due {
            tracing::warn!("{line}");
            self.due = Instant::now() + REMINDER_INTERVAL;
        }
    }
}
