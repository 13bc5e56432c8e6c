//! Watches each log directory: whether it works, and how much room it has.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use klamm_storage::StorageError;
use tokio::time::sleep;

use crate::guarded::{Guarded, Slot};
use crate::pool::DiskPool;
use crate::{Partition, Replicas};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

impl Replicas {
    pub(super) async fn watch_directory(&self, pool: &Arc<DiskPool>) {
        let (directory, mut was_full) = (&pool.directory, false);
        while !directory.has_failed() {
            if self.settings.current().node.log_dirs.len() > 1
                && let Err(error) = pool.record_residents().await
            {
                directory.note_failure(&error);
            }
            remove_discarded(pool).await;
            self.check_directory(pool).await;

            let is_full = directory.space.is_full();
            match (std::mem::replace(&mut was_full, is_full), is_full) {
                (false, true) => tracing::error!("{:?} is full; refusing writes", directory.path()),
                (true, false) => tracing::info!("{:?} has room again", directory.path()),
                _ => {}
            }
            if !directory.has_failed() && pool.has_refused.swap(is_full, Relaxed) {
                self.update_residents(pool, |partition, guarded| {
                    if directory.space.has_room(partition.home.claim) {
                        _ = guarded.replica().map(|replica| replica.set_unwritable(false));
                    }
                });
            }
            if !directory.has_failed() {
                sleep(CHECK_INTERVAL).await;
            }
        }
        // Again and again, since a replica that is away now may come back.
        loop {
            self.update_residents(pool, |_, guarded| {
                if guarded.replica().is_ok() {
                    guarded.slot = Slot::Failed;
                }
            });
            sleep(CHECK_INTERVAL).await;
        }
    }

    pub(crate) async fn check_directory(&self, pool: &DiskPool) {
        let (directory, has_refused) = (pool.directory.clone(), pool.has_refused.load(Relaxed));
        let reserved_bytes = self.settings.current().upkeep.reserved_bytes;
        let check = move || {
            directory.check(reserved_bytes);
            if has_refused {
                directory.probe();
            }
        };
        pool.run(check).await;
    }

    fn update_residents(&self, pool: &DiskPool, change: impl Fn(&Partition, &mut Guarded)) {
        let (view, residents) = (self.view(), pool.residents.lock().clone());
        for partition in residents.into_iter().filter_map(|id| view.hosted(id)) {
            partition.update(|guarded| change(partition, guarded));
        }
    }
}

/// A full disk does not wait for `file.delete.delay.ms`.
async fn remove_discarded(pool: &DiskPool) {
    let (now, is_full) = (Instant::now(), pool.directory.space.is_full());
    let due: Vec<_> =
        pool.discarded.lock().extract_if(.., |(at, _)| is_full || *at <= now).collect();
    for (_, discarded) in due {
        match pool.run(move || discarded.remove()).await {
            // A log that was opened again, moved or deleted has seen to its files.
            Ok(()) | Err(StorageError::Retired) => {}
            Err(error) => tracing::error!("cannot remove a deleted segment: {error}"),
        }
    }
}
