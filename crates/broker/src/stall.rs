//! Notices a disk that has stopped answering, which no write in progress could report.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use klamm_config::SharedSettings;
use klamm_metadata::request::Wish;
use klamm_quorum::Quorum;
use klamm_storage::LogDirectory;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use crate::membership::Membership;

const PROBE_INTERVAL: Duration = Duration::from_secs(1);

/// While a directory stalls, the node hands over all that it leads. Never returns.
pub(crate) async fn yield_while_stalled(
    directories: &[Arc<LogDirectory>],
    membership: &Membership,
    quorum: &Quorum,
    settings: &SharedSettings,
) {
    let images = quorum.images();
    loop {
        sleep(PROBE_INTERVAL).await;
        // With nobody to hand over to, the disk may as well rest.
        if images.borrow().brokers().nth(1).is_none() {
            continue;
        }
        let probe = |directory: Arc<LogDirectory>| spawn_blocking(move || directory.probe());
        let working = directories.iter().filter(|directory| !directory.has_failed());
        let mut probes = join_all(working.cloned().map(probe));
        let limit = settings.current().replication.stall_timeout;
        if timeout(limit, &mut probes).await.is_err() {
            tracing::error!(
                "a log directory has not answered for {limit:?}; handing over partitions"
            );
            membership.wish(Wish::Yield);
            quorum.hand_over().await;
            probes.await;
            tracing::info!("the log directories answer again");
            membership.wish(Wish::Serve);
        }
    }
}
