//! The state machine: committed entries become images, and now and then a snapshot.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::{Stream, StreamExt};
use klamm_metadata::Image;
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::{EntryPayload, RaftSnapshotBuilder};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::Folder;
use crate::feed::Feed;
use crate::raft::{
    Entry, LogId, PackedImage, ReplayError, Snapshot, SnapshotMeta, StoredMembership, Types,
    size_of_entry,
};
use crate::wait::off_runtime;

/// How many entries of a backlog make one new image.
const ENTRIES_PER_IMAGE: usize = 512;

/// The state as of one entry.
#[derive(Clone, Default)]
pub struct Applied {
    pub meta: SnapshotMeta,
    pub image: Arc<Image>,
}

impl Applied {
    pub fn of(snapshot: &Snapshot) -> Result<Self, ReplayError> {
        Ok(Self { meta: snapshot.meta.clone(), image: Arc::new(snapshot.snapshot.unpack()?) })
    }

    pub fn snapshot(&self) -> Snapshot {
        Snapshot { meta: self.meta.clone(), snapshot: PackedImage::pack(&self.image) }
    }

    pub fn apply(&mut self, entry: &Entry) -> Result<(), ReplayError> {
        match &entry.payload {
            EntryPayload::Blank => {}
            EntryPayload::Normal(records) => records.apply_to(Arc::make_mut(&mut self.image))?,
            EntryPayload::Membership(membership) => {
                self.meta.last_membership =
                    StoredMembership::new(Some(entry.log_id), membership.clone());
            }
        }
        self.meta.last_log_id = Some(entry.log_id);
        Ok(())
    }
}

/// Clones share one state. Applying touches no disk.
#[derive(Clone)]
pub struct Machine(Arc<Shared>);

struct Shared {
    folder: Folder,
    feed: Arc<Feed>,
    applied: watch::Sender<Applied>,
    /// The last entry in the snapshot file. Locked while the file is replaced.
    snapshotted: Mutex<Option<LogId>>,
    bytes_since_snapshot: AtomicU64,
}

impl Machine {
    pub(super) fn new(
        folder: Folder,
        applied: Applied,
        snapshotted: Option<LogId>,
        feed: Arc<Feed>,
    ) -> Self {
        feed.publish(applied.image.clone());
        Self(Arc::new(Shared {
            folder,
            feed,
            applied: watch::Sender::new(applied),
            snapshotted: Mutex::new(snapshotted),
            bytes_since_snapshot: AtomicU64::new(0),
        }))
    }

    /// The feed already has the image of whatever this shows.
    pub fn applied(&self) -> watch::Receiver<Applied> {
        self.0.applied.subscribe()
    }

    pub fn bytes_since_snapshot(&self) -> u64 {
        self.0.bytes_since_snapshot.load(Ordering::Relaxed)
    }

    pub(super) fn note_growth(&self, bytes: u64) {
        self.0.bytes_since_snapshot.fetch_add(bytes, Ordering::Relaxed);
    }

    fn current(&self) -> Applied {
        self.0.applied.borrow().clone()
    }

    fn replay(&self, entries: Vec<Entry>) -> Result<(), ReplayError> {
        let (mut applied, mut batches) = (self.current(), Vec::new());
        for entry in entries {
            let follows = applied.image.revision();
            applied.apply(&entry)?;
            self.note_growth(size_of_entry(&entry) as u64);
            if let EntryPayload::Normal(records) = entry.payload {
                batches.push((follows, records));
            }
        }
        if !batches.is_empty() {
            self.0.feed.advance(applied.image.clone(), batches);
        }
        self.0.applied.send_replace(applied);
        Ok(())
    }

    /// One that was being built while a newer one arrived from the leader is dropped.
    fn store(&self, snapshot: &Snapshot) -> io::Result<()> {
        let mut snapshotted = self.0.snapshotted.lock();
        if snapshot.meta.last_log_id > *snapshotted {
            self.0.folder.write_snapshot(snapshot).map_err(io::Error::other)?;
            *snapshotted = snapshot.meta.last_log_id;
        }
        self.0.bytes_since_snapshot.store(0, Ordering::Relaxed);
        Ok(())
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = PackedImage;
    type SnapshotBuilder = SnapshotBuilder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        let SnapshotMeta { last_log_id, last_membership } = self.current().meta;
        Ok((last_log_id, last_membership))
    }

    async fn apply<S>(&mut self, entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let mut chunks = entries.ready_chunks(ENTRIES_PER_IMAGE);
        while let Some(chunk) = chunks.next().await {
            let (entries, responders): (Vec<_>, Vec<_>) =
                chunk.into_iter().collect::<io::Result<_>>()?;
            let machine = self.clone();
            off_runtime(move || machine.replay(entries)).await.map_err(io::Error::other)?;
            responders.into_iter().flatten().for_each(|responder| responder.send(()));
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder {
        SnapshotBuilder { machine: self.clone(), applied: self.current() }
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMeta,
        image: PackedImage,
    ) -> io::Result<()> {
        let (machine, snapshot) = (self.clone(), Snapshot { meta: meta.clone(), snapshot: image });
        off_runtime(move || {
            let applied = Applied::of(&snapshot).map_err(io::Error::other)?;
            machine.store(&snapshot)?;
            machine.0.feed.publish(applied.image.clone());
            machine.0.applied.send_replace(applied);
            Ok(())
        })
        .await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        let folder = self.0.folder.clone();
        off_runtime(move || folder.read_snapshot()).await.map_err(io::Error::other)
    }
}

pub struct SnapshotBuilder {
    machine: Machine,
    applied: Applied,
}

impl RaftSnapshotBuilder<Types> for SnapshotBuilder {
    type SnapshotData = PackedImage;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let (machine, applied) = (self.machine.clone(), self.applied.clone());
        off_runtime(move || {
            let snapshot = applied.snapshot();
            machine.store(&snapshot).map(|()| snapshot)
        })
        .await
    }
}
