//! Tells a waiting fetch which of its partitions changed, so that the idle ones cost it nothing.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::Notify;

#[derive(Default)]
pub struct Watcher {
    /// Bounded by the subscriptions, each of which fires once.
    changed: Mutex<Vec<usize>>,
    wake: Notify,
}

impl Watcher {
    /// The tokens of the subscriptions that have fired.
    pub fn take_changed(&self) -> Vec<usize> {
        std::mem::take(&mut self.changed.lock())
    }

    /// May return early.
    pub async fn changed(&self) {
        self.wake.notified().await;
    }
}

/// Asks to hear once of the next change that a reader of the partition could notice.
#[derive(Clone, Copy)]
pub struct Subscription<'a> {
    pub watcher: &'a Arc<Watcher>,
    pub token: usize,
}

impl Subscription<'_> {
    pub(crate) fn fire(self) {
        self.watcher.changed.lock().push(self.token);
        self.watcher.wake.notify_one();
    }
}

#[derive(Default)]
pub(crate) struct Subscribers(Vec<(Weak<Watcher>, usize)>);

impl Subscribers {
    pub fn add(&mut self, subscription: Subscription<'_>) {
        // Fetches that gave up leave their entries behind on a partition that never changes.
        if self.0.len() == self.0.capacity() {
            self.0.retain(|(watcher, _)| watcher.strong_count() > 0);
            // As many additions as there are entries then pay for the next sweep.
            self.0.reserve_exact(self.0.len());
        }
        self.0.push((Arc::downgrade(subscription.watcher), subscription.token));
    }

    pub fn fire(&mut self) {
        for (watcher, token) in self.0.drain(..) {
            if let Some(watcher) = watcher.upgrade() {
                Subscription { watcher: &watcher, token }.fire();
            }
        }
    }
}
