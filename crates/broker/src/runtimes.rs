//! A node's two runtimes.

use std::io;
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};

const CONTROL_THREADS: usize = 2;
/// Tokio wakes its idle blocking threads in turn, so steady work keeps one alive for each job that
/// comes within this time. With its default of 10 s, the threads of a burst would never go.
const IDLE_THREAD_LIFETIME: Duration = Duration::from_millis(100);

/// For clients and replication.
pub(crate) fn data() -> io::Result<Runtime> {
    named("data").build()
}

/// For Raft, heartbeats and probes. It never takes a partition's lock, so that neither load nor a
/// stalled disk looks like death.
pub(crate) fn control() -> io::Result<Runtime> {
    named("control").worker_threads(CONTROL_THREADS).build()
}

fn named(name: &str) -> Builder {
    let mut builder = Builder::new_multi_thread();
    builder.thread_name(name).thread_keep_alive(IDLE_THREAD_LIFETIME).enable_all();
    builder
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::Relaxed;
    use std::sync::{Arc, Barrier};

    use futures_util::future::join_all;
    use tokio::task::spawn_blocking;
    use tokio::time::{interval, timeout};

    use super::*;

    #[test]
    fn the_threads_of_a_burst_end_although_work_goes_on() {
        const BURST: usize = 32;
        static ENDED: AtomicUsize = AtomicUsize::new(0);
        let runtime = named("test").on_thread_stop(|| _ = ENDED.fetch_add(1, Relaxed)).build();
        runtime.unwrap().block_on(async {
            let barrier = Arc::new(Barrier::new(BURST));
            let meet = |barrier: Arc<Barrier>| spawn_blocking(move || barrier.wait());
            join_all(std::iter::repeat_n(barrier, BURST).map(meet)).await;

            let trickle = async {
                let mut pace = interval(Duration::from_millis(20));
                while ENDED.load(Relaxed) < BURST / 2 {
                    pace.tick().await;
                    spawn_blocking(|| ()).await.unwrap();
                }
            };
            timeout(Duration::from_secs(60), trickle).await.expect("half of them end");
        });
    }
}
