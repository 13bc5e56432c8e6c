//! Slows long disk jobs down to a rate, and keeps them from filling the disk.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::{Duration, Instant};

use klamm_config::{SharedSettings, UpkeepSettings};
use klamm_storage::{Claim, Io, Pace, StorageError};
use parking_lot::Mutex;

use crate::pool::DiskPool;

/// Jobs may be this far ahead of the rate, which saves them many short sleeps.
const LEAD_MAX: Duration = Duration::from_millis(50);

/// The jobs that go through one throttle share its rate.
pub(crate) struct Throttle {
    settings: SharedSettings,
    bytes_per_second: fn(&UpkeepSettings) -> Option<u64>,
    claim: Claim,
    /// When the bytes so far are paid for.
    paid_at: Mutex<Instant>,
}

impl Throttle {
    pub fn new(
        settings: &SharedSettings,
        claim: Claim,
        bytes_per_second: fn(&UpkeepSettings) -> Option<u64>,
    ) -> Arc<Self> {
        let (settings, paid_at) = (settings.clone(), Mutex::new(Instant::now()));
        Arc::new(Self { settings, bytes_per_second, claim, paid_at })
    }

    pub async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        pool: &DiskPool,
        job: impl FnOnce(Pace<'_>) -> T + Send + 'static,
    ) -> T {
        let (throttle, directory) = (self.clone(), pool.directory.clone());
        let mut pace = move |io| {
            let (Io::Read(bytes) | Io::Write(bytes)) = io;
            if let Io::Write(_) = io {
                if !directory.space.has_room(throttle.claim) {
                    return Err(StorageError::io(directory.path(), ErrorKind::StorageFull.into()));
                }
                directory.space.used(bytes);
            }
            throttle.pay(bytes);
            Ok(())
        };
        pool.run(move || job(&mut pace)).await
    }

    fn pay(&self, bytes: u64) {
        let Some(rate) = (self.bytes_per_second)(&self.settings.current().upkeep) else { return };
        let now = Instant::now();
        let lead = {
            let mut paid_at = self.paid_at.lock();
            let cost = Duration::from_secs_f64(bytes as f64 / rate.max(1) as f64);
            *paid_at = (*paid_at).max(now) + cost;
            *paid_at - now
        };
        if lead > LEAD_MAX {
            std::thread::sleep(lead);
        }
    }
}
