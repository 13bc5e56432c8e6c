//! The committed image, for this node's readers and for the brokers that follow it.

use std::collections::VecDeque;
use std::sync::Arc;

use klamm_metadata::{Image, Revision};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::raft::Records;

/// A broker that is further behind gets a whole image.
const RECENT_BATCHES_MAX: usize = 1024;
const RECENT_BYTES_MAX: usize = 4 << 20;

#[derive(Default)]
pub struct Feed {
    images: watch::Sender<Arc<Image>>,
    /// The batches that led to the current image, each with the revision that it follows. Locked
    /// while an image is published.
    recent: Mutex<VecDeque<(Revision, Records)>>,
}

impl Feed {
    pub fn images(&self) -> watch::Receiver<Arc<Image>> {
        self.images.subscribe()
    }

    pub fn image(&self) -> Arc<Image> {
        self.images.borrow().clone()
    }

    /// For an image that was not reached batch by batch.
    pub fn publish(&self, image: Arc<Image>) {
        let mut recent = self.recent.lock();
        recent.clear();
        self.images.send_replace(image);
    }

    pub fn advance(&self, image: Arc<Image>, batches: Vec<(Revision, Records)>) {
        let mut recent = self.recent.lock();
        recent.extend(batches);
        let mut bytes: usize = recent.iter().map(|(_, batch)| batch.size()).sum();
        // The newest stays whatever its size, since every broker is about to ask for it.
        while recent.len() > RECENT_BATCHES_MAX || (recent.len() > 1 && bytes > RECENT_BYTES_MAX) {
            bytes -= recent.pop_front().map_or(0, |(_, batch)| batch.size());
        }
        self.images.send_replace(image);
    }

    /// `None` if they are no longer at hand.
    pub fn batches_after(&self, revision: Revision) -> Option<Vec<Records>> {
        let recent = self.recent.lock();
        if revision == self.image().revision() {
            return Some(Vec::new());
        }
        let first = recent.binary_search_by_key(&revision, |(follows, _)| *follows).ok()?;
        Some(recent.range(first..).map(|(_, batch)| batch.clone()).collect())
    }
}
