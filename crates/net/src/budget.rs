//! A bound on the memory that requests and replies hold.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use tokio::sync::{Mutex, Notify, OwnedMutexGuard};

/// Memory that is about to be allocated waits for room. Memory that exists already is charged
/// regardless, which holds up those that wait.
///
/// Frames grow as their bytes arrive, so half-read ones could fill the budget and wait for each
/// other for ever. One reservation at a time may therefore overdraw.
#[derive(Clone)]
pub struct MemoryBudget(Arc<Shared>);

struct Shared {
    capacity: usize,
    used: AtomicUsize,
    /// Lets a release skip the lock in `freed` while nobody waits.
    waiting: AtomicUsize,
    freed: Notify,
    overdraft: Arc<Mutex<()>>,
}

/// Gives its bytes back when it is dropped.
pub struct Reservation {
    budget: Arc<Shared>,
    bytes: usize,
    overdraft: Option<OwnedMutexGuard<()>>,
}

impl MemoryBudget {
    pub fn new(capacity: usize) -> Self {
        let (used, waiting, freed, overdraft) = Default::default();
        Self(Arc::new(Shared { capacity, used, waiting, freed, overdraft }))
    }

    pub fn used(&self) -> usize {
        self.0.used.load(SeqCst)
    }

    /// Reserves without waiting, even beyond the capacity.
    pub fn charge(&self, bytes: usize) -> Reservation {
        self.0.used.fetch_add(bytes, SeqCst);
        Reservation { budget: self.0.clone(), bytes, overdraft: None }
    }
}

impl Reservation {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether this is the one reservation that may exceed the capacity.
    pub fn is_overdrawn(&self) -> bool {
        self.overdraft.is_some()
    }

    /// Reserves `bytes` for what replaces this memory, along with the right to overdraw.
    pub(crate) fn pass_overdraft(&mut self, bytes: usize) -> Self {
        self.budget.used.fetch_add(bytes, SeqCst);
        Self { budget: self.budget.clone(), bytes, overdraft: self.overdraft.take() }
    }

    /// Whether there was room.
    pub fn try_grow(&mut self, bytes: usize) -> bool {
        let limit = if self.is_overdrawn() { usize::MAX } else { self.budget.capacity };
        let grown = |used: usize| used.checked_add(bytes).filter(|&sum| sum <= limit);
        let fits = self.budget.used.fetch_update(SeqCst, SeqCst, grown).is_ok();
        self.bytes += if fits { bytes } else { 0 };
        fits
    }

    /// Waits for room. Nothing is reserved if the wait is dropped.
    pub async fn grow(&mut self, bytes: usize) {
        if self.try_grow(bytes) {
            return;
        }
        let budget = self.budget.clone();
        let _counted = Waiting::new(&budget);
        let mut overdraft = std::pin::pin!(budget.overdraft.clone().lock_owned());
        loop {
            let freed = budget.freed.notified();
            if self.try_grow(bytes) {
                return;
            }
            tokio::select! {
                () = freed => {}
                turn = &mut overdraft => self.overdraft = Some(turn),
            }
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(self.bytes, SeqCst);
        if self.bytes > 0 && self.budget.waiting.load(SeqCst) > 0 {
            self.budget.freed.notify_waiters();
        }
    }
}

struct Waiting<'a>(&'a Shared);

impl<'a> Waiting<'a> {
    fn new(budget: &'a Shared) -> Self {
        budget.waiting.fetch_add(1, SeqCst);
        Self(budget)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.waiting.fetch_sub(1, SeqCst);
    }
}
