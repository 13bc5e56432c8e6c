//! Slows long disk jobs down to a rate, and keeps them from filling the disk.

use std::mem::take;
use std::sync::Arc;
use std::time::{Duration, Instant};

use klamm_config::{SharedSettings, UpkeepSettings};
use klamm_storage::{Claim, Io, Pace, StorageError};
use parking_lot::Mutex;

use crate::pool::DiskPool;

/// Jobs may be this far ahead of the rate, which saves them many short sleeps.
const SLEEP: Duration = Duration::from_millis(50);

/// The jobs that go through one throttle share its rate.
pub(crate) struct Throttle {
    settings: SharedSettings,
    bytes_per_second: fn(&UpkeepSettings) -> Option<u64>,
    claim: Claim,
    debt: Mutex<Debt>,
}

/// How far the jobs were ahead of the rate.
struct Debt {
    bytes: f64,
    as_of: Instant,
}

impl Throttle {
    pub fn new(
        settings: &SharedSettings,
        claim: Claim,
        bytes_per_second: fn(&UpkeepSettings) -> Option<u64>,
    ) -> Arc<Self> {
        let debt = Mutex::new(Debt { bytes: 0.0, as_of: Instant::now() });
        Arc::new(Self { settings: settings.clone(), bytes_per_second, claim, debt })
    }

    pub async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        pool: &DiskPool,
        job: impl FnOnce(Pace<'_>) -> T + Send + 'static,
    ) -> T {
        let (throttle, directory) = (self.clone(), pool.directory.clone());
        let mut spare = directory.space.spare(self.claim);
        let mut pace = move |io| {
            let (Io::Read(bytes) | Io::Write(bytes)) = io;
            if let Io::Write(_) = io {
                let no_room = || StorageError::NoRoom(directory.path().into());
                spare = spare.checked_sub(bytes).ok_or_else(no_room)?;
                directory.space.used(bytes);
            }
            throttle.pay(bytes);
            Ok(())
        };
        pool.run(move || job(&mut pace)).await
    }

    /// Sleeps in short stretches, so that a new rate takes effect at once.
    fn pay(&self, bytes: u64) {
        let mut owed = bytes as f64;
        while let Some(rate) = (self.bytes_per_second)(&self.settings.current().upkeep) {
            let rate = rate.max(1) as f64;
            let lead = {
                let (mut debt, now) = (self.debt.lock(), Instant::now());
                let paid = now.saturating_duration_since(debt.as_of).as_secs_f64() * rate;
                *debt = Debt { bytes: (debt.bytes - paid).max(0.0) + take(&mut owed), as_of: now };
                debt.bytes / rate
            };
            if lead <= SLEEP.as_secs_f64() {
                return;
            }
            std::thread::sleep(SLEEP);
        }
    }
}
