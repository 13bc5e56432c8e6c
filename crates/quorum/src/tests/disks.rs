//! Quorums on disks that are slow, fail and lose power.

use std::any::Any;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use klamm_metadata::request::AllocateProducerIds;
use klamm_storage::{Access, Disk, DiskFile, Entry, FakeDisk, RealDisk};
use klamm_types::ProducerId;
use tokio::time::Instant;

use super::cluster::{Cluster, PATIENCE};

/// A disk or a file whose every sync takes so many milliseconds longer.
struct Slow<T>(T, Arc<AtomicU64>);

impl<T> Slow<T> {
    fn dawdle(&self) {
        std::thread::sleep(Duration::from_millis(self.1.load(Ordering::Relaxed)));
    }
}

impl Disk for Slow<RealDisk> {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        Ok(Arc::new(Slow(self.0.open(path)?, self.1.clone())))
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        Ok(Arc::new(Slow(self.0.create(path)?, self.1.clone())))
    }

    fn create_directory(&self, path: &Path) -> io::Result<()> {
        self.0.create_directory(path)
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<Entry>> {
        self.0.list(directory)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.0.rename(from, to)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.0.remove_file(path)
    }

    fn remove_tree(&self, directory: &Path) -> io::Result<()> {
        self.0.remove_tree(directory)
    }

    fn sync_directory(&self, directory: &Path) -> io::Result<()> {
        self.dawdle();
        self.0.sync_directory(directory)
    }

    fn capacity(&self, directory: &Path) -> io::Result<klamm_storage::Capacity> {
        RealDisk::NATIVE.capacity(directory)
    }

    fn lock(&self, path: &Path) -> io::Result<Option<Box<dyn Any + Send + Sync>>> {
        self.0.lock(path)
    }
}

impl DiskFile for Slow<Arc<dyn DiskFile>> {
    fn read_at(&self, buffer: &mut [u8], position: u64, access: Access) -> io::Result<()> {
        self.0.read_at(buffer, position, access)
    }

    fn write_at(&self, head: &[u8], body: &[u8], position: u64) -> io::Result<()> {
        self.0.write_at(head, body, position)
    }

    fn size(&self) -> io::Result<u64> {
        self.0.size()
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.0.truncate(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.dawdle();
        self.0.sync()
    }
}

#[test]
fn slow_fsyncs_neither_cause_nor_prevent_an_election() {
    let (mut cluster, delay) = (Cluster::planned(3), Arc::new(AtomicU64::new(0)));
    cluster.disk = Arc::new(Slow(RealDisk::NATIVE, delay.clone()));
    cluster.start_voters();
    cluster.await_full_membership();
    let leader = cluster.controller();
    let vote = || cluster.node(leader).quorum.0.voter.get().unwrap().vote();
    let first = vote();
    // One of them is longer than the silence that a follower puts up with.
    for milliseconds in [600, 600, 0, 1400, 0] {
        delay.store(milliseconds, Ordering::Relaxed);
        cluster.node(leader).ask(AllocateProducerIds);
    }
    assert_eq!(vote(), first);

    delay.store(400, Ordering::Relaxed);
    cluster.kill(leader);
    assert_eq!(cluster.node(cluster.controller()).ask(AllocateProducerIds).start.0, 5000);
    delay.store(0, Ordering::Relaxed);
}

#[test]
fn no_answer_is_forgotten_when_the_disk_fails_and_loses_power() {
    for seed in 0..4 {
        let (mut random, disk) = (fastrand::Rng::with_seed(seed), FakeDisk::default());
        let mut cluster = Cluster::planned(1);
        disk.create_directory(&cluster.path(1))
            .and_then(|()| disk.sync_tree(Path::new("/")))
            .unwrap();
        cluster.disk = Arc::new(disk.clone());
        cluster.extra.push(("metadata.log.max.record.bytes.between.snapshots", "2000"));
        let mut handed_out = ProducerId(0);
        for _ in 0..12 {
            cluster.start(1);
            disk.fail_after(Some(random.u64(0..200)));
            let (node, quorum) = (cluster.node(1), &cluster.node(1).quorum);
            while disk.is_about_to_fail() {
                let answer = node.wait(async {
                    tokio::select! {
                        answer = quorum.ask(AllocateProducerIds, Instant::now() + PATIENCE) => answer.ok(),
                        _ = quorum.failed() => None,
                    }
                });
                let Some(block) = answer.map(|answered| answered.answer) else { break };
                assert!(block.start >= handed_out, "seed {seed}");
                handed_out = block.end;
            }
            cluster.kill(1);
            disk.fail_after(None);
            disk.lose_power(&mut random);
        }
        assert!(handed_out > ProducerId(0), "seed {seed}");
    }
}
