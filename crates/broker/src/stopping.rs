//! The signals that ask a process to stop.

use std::io;
use std::time::{Duration, Instant};

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// Some supervisors send one signal twice: to the process, and to its group.
const SAME_SIGNAL_WITHIN: Duration = Duration::from_secs(1);

pub struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
}

impl StopSignals {
    /// From here on, SIGTERM and SIGINT no longer end the process by themselves.
    pub fn listen() -> io::Result<Self> {
        let terminate = signal(SignalKind::terminate())?;
        Ok(Self { terminate, interrupt: signal(SignalKind::interrupt())? })
    }

    /// The first signal cancels the result. A second ends the process as a crash would, which is
    /// the way out of a stop that waits for a stalled disk.
    pub(crate) fn stop_then_exit(mut self) -> CancellationToken {
        let signalled = CancellationToken::new();
        let stop = signalled.clone();
        tokio::spawn(async move {
            self.next().await;
            stop.cancel();
            let first = Instant::now();
            while first.elapsed() < SAME_SIGNAL_WITHIN {
                self.next().await;
            }
            tracing::warn!("ending at once, without a clean stop");
            std::process::exit(1);
        });
        signalled
    }

    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}
