//! A disk in memory that loses unsynced writes, for tests and simulations.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Component, Path};
use std::sync::{Arc, Weak};

use fastrand::Rng;
use parking_lot::{Mutex, MutexGuard};

use super::{Access, Capacity, Disk, DiskFile, Entry, parent};

/// Small, so that small logs get holes too, but like a real one too large to lose a lone field.
const SECTOR_BYTES: usize = 32;

/// What a running system sees, and what the device holds.
#[derive(Default)]
struct Cached<T> {
    live: T,
    durable: T,
}

enum Inode {
    File(Cached<Vec<u8>>),
    Directory(Cached<BTreeMap<String, usize>>),
}

struct State {
    /// The first is the root. Inodes are never freed, so open files outlive their names.
    inodes: Vec<Inode>,
    lock: Weak<()>,
    /// How many more calls succeed before one fails.
    calls_before_failure: Option<u64>,
    largest_read: usize,
    /// The part of every file that the page cache lacks.
    uncached: Range<u64>,
}

#[derive(Clone)]
pub struct FakeDisk(Arc<Mutex<State>>);

impl Default for FakeDisk {
    fn default() -> Self {
        let inodes = vec![Inode::Directory(Cached::default())];
        let (lock, calls_before_failure, largest_read, uncached) = Default::default();
        let state = State { inodes, lock, calls_before_failure, largest_read, uncached };
        Self(Arc::new(Mutex::new(state)))
    }
}

impl FakeDisk {
    /// Keeps what was synced, and a random part of what was not.
    pub fn lose_power(&self, random: &mut Rng) {
        for inode in &mut self.0.lock().inodes {
            match inode {
                Inode::File(contents) => settle_contents(contents, random),
                Inode::Directory(names) => settle_names(names, random),
            }
        }
    }

    /// Inline reads that begin in that part of any file would block, until it is loaded.
    pub fn evict(&self, positions: Range<u64>) {
        self.0.lock().uncached = positions;
    }

    /// Lets `calls` more calls succeed and fails the next. `None` calls that off.
    pub fn fail_after(&self, calls: Option<u64>) {
        self.0.lock().calls_before_failure = calls;
    }

    /// Calls a coming failure off, and gives what [`Self::fail_after`] needs to put it back.
    pub fn pause_faults(&self) -> Option<u64> {
        self.0.lock().calls_before_failure.take()
    }

    /// Whether the failure that [`Self::fail_after`] asked for is still to come.
    pub fn is_about_to_fail(&self) -> bool {
        self.0.lock().calls_before_failure.is_some()
    }

    /// The size of the largest buffer that was read into.
    pub fn largest_read(&self) -> usize {
        self.0.lock().largest_read
    }

    /// How many clones and open files there are.
    pub fn references(&self) -> usize {
        Arc::strong_count(&self.0)
    }

    fn call(&self) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.0.lock();
        let remaining = state.calls_before_failure;
        state.calls_before_failure = remaining.and_then(|calls| calls.checked_sub(1));
        if remaining == Some(0) { Err(io::Error::other("injected failure")) } else { Ok(state) }
    }

    fn file(&self, inode: usize) -> Arc<dyn DiskFile> {
        Arc::new(FakeFile { disk: self.clone(), inode })
    }
}

fn settle_contents(contents: &mut Cached<Vec<u8>>, random: &mut Rng) {
    let Cached { live, durable } = contents;
    if live == durable {
        return;
    }
    let common = live.iter().zip(durable.iter()).take_while(|(a, b)| a == b).count();
    match random.u8(..4) {
        0 => live.clone_from(durable),
        // A prefix of the new bytes, over whatever was there.
        1 => {
            live.truncate(random.usize(common..=live.len()));
            live.extend_from_slice(durable.get(live.len()..).unwrap_or_default());
        }
        // The new size, with a stretch that never reached the device.
        2 if live.len() > durable.len() => {
            let start = random.usize(durable.len()..live.len());
            let end = random.usize(live.len().min(start + SECTOR_BYTES)..=live.len());
            live[start..end].fill(0);
        }
        _ => {}
    }
    durable.clone_from(live);
}

fn settle_names(names: &mut Cached<BTreeMap<String, usize>>, random: &mut Rng) {
    let Cached { live, durable } = names;
    let all: BTreeSet<&String> = live.keys().chain(durable.keys()).collect();
    let survivors = all.into_iter().filter_map(|name| {
        let source = if random.bool() { &*live } else { &*durable };
        Some((name.clone(), *source.get(name)?))
    });
    let mut survivors: BTreeMap<_, _> = survivors.collect();
    // A rename may leave either name or both, but never neither.
    let is_half_renamed = |names: &BTreeMap<String, usize>, name: &String, inode: &usize| {
        let is_gone = |(old, known)| known == inode && names.get::<String>(old) != Some(inode);
        names.get(name) != Some(inode) && durable.iter().any(is_gone)
    };
    while let Some((name, inode)) =
        live.iter().find(|(name, inode)| is_half_renamed(&survivors, name, inode))
    {
        survivors.insert(name.clone(), *inode);
    }
    live.clone_from(&survivors);
    *durable = survivors;
}

fn names(path: &Path) -> impl Iterator<Item = String> {
    path.components().filter_map(|component| match component {
        Component::Normal(name) => Some(name.to_string_lossy().into_owned()),
        _ => None,
    })
}

impl State {
    fn find(&mut self, path: &Path) -> io::Result<usize> {
        names(path).try_fold(0, |inode, name| {
            self.directory(inode)?.live.get(&name).copied().ok_or(ErrorKind::NotFound.into())
        })
    }

    fn directory(&mut self, inode: usize) -> io::Result<&mut Cached<BTreeMap<String, usize>>> {
        match &mut self.inodes[inode] {
            Inode::Directory(names) => Ok(names),
            Inode::File(_) => Err(ErrorKind::NotADirectory.into()),
        }
    }

    fn contents(&mut self, inode: usize) -> io::Result<&mut Cached<Vec<u8>>> {
        match &mut self.inodes[inode] {
            Inode::File(contents) => Ok(contents),
            Inode::Directory(_) => Err(ErrorKind::IsADirectory.into()),
        }
    }

    fn link(&mut self, path: &Path, inode: usize) -> io::Result<()> {
        let directory = self.find(parent(path))?;
        let name = names(path).last().ok_or(ErrorKind::InvalidInput)?;
        self.directory(directory)?.live.insert(name, inode);
        Ok(())
    }

    fn unlink(&mut self, path: &Path) -> io::Result<usize> {
        let directory = self.find(parent(path))?;
        let name = names(path).last().ok_or(ErrorKind::InvalidInput)?;
        self.directory(directory)?.live.remove(&name).ok_or(ErrorKind::NotFound.into())
    }

    fn find_or_add(&mut self, path: &Path, new: Inode) -> io::Result<usize> {
        self.find(path).or_else(|_| {
            self.link(path, self.inodes.len())?;
            self.inodes.push(new);
            Ok(self.inodes.len() - 1)
        })
    }
}

impl Disk for FakeDisk {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        Ok(self.file(self.call()?.find(path)?))
    }

    /// Counts as no call, since its failures are not reported.
    fn open_cached(&self, path: &Path) -> Option<Arc<dyn DiskFile>> {
        let inode = self.0.lock().find(path).ok()?;
        Some(self.file(inode))
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        let mut state = self.call()?;
        let inode = state.find_or_add(path, Inode::File(Cached::default()))?;
        state.contents(inode)?.live.clear();
        Ok(self.file(inode))
    }

    fn create_directory(&self, path: &Path) -> io::Result<()> {
        let mut state = self.call()?;
        for ancestor in path.ancestors().collect::<Vec<_>>().into_iter().rev() {
            state.find_or_add(ancestor, Inode::Directory(Cached::default()))?;
        }
        Ok(())
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<Entry>> {
        let mut state = self.call()?;
        let directory = state.find(directory)?;
        let names = state.directory(directory)?.live.clone();
        let entry = |(name, inode)| {
            let size = state.contents(inode).ok().map(|contents| contents.live.len() as u64);
            Entry { name, size }
        };
        Ok(names.into_iter().map(entry).collect())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut state = self.call()?;
        let inode = state.find(from)?;
        let replaced = state.find(to).and_then(|target| state.directory(target));
        if replaced.is_ok_and(|names| !names.live.is_empty()) {
            return Err(ErrorKind::DirectoryNotEmpty.into());
        }
        state.link(to, inode)?;
        state.unlink(from).map(drop)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.call()?.unlink(path).map(drop)
    }

    fn remove_tree(&self, directory: &Path) -> io::Result<()> {
        self.remove_file(directory)
    }

    fn sync_directory(&self, directory: &Path) -> io::Result<()> {
        let mut state = self.call()?;
        let directory = state.find(directory)?;
        let names = state.directory(directory)?;
        names.durable.clone_from(&names.live);
        Ok(())
    }

    /// The whole disk has one lock.
    fn capacity(&self, _directory: &Path) -> io::Result<Capacity> {
        self.call().map(|_| Capacity { total: 1 << 40, free: 1 << 40 })
    }

    fn lock(&self, _path: &Path) -> io::Result<Option<Box<dyn Any + Send + Sync>>> {
        let mut state = self.call()?;
        if state.lock.strong_count() > 0 {
            return Ok(None);
        }
        let lock = Arc::new(());
        state.lock = Arc::downgrade(&lock);
        Ok(Some(Box::new(lock)))
    }
}

struct FakeFile {
    disk: FakeDisk,
    inode: usize,
}

impl FakeFile {
    fn with<T>(&self, call: impl FnOnce(&mut Cached<Vec<u8>>) -> T) -> io::Result<T> {
        self.disk.call()?.contents(self.inode).map(call)
    }
}

impl DiskFile for FakeFile {
    fn read_at(&self, buffer: &mut [u8], position: u64, access: Access) -> io::Result<()> {
        let range = position as usize..position as usize + buffer.len();
        let mut state = self.disk.call()?;
        if access == Access::Inline && state.uncached.contains(&position) {
            return Err(ErrorKind::WouldBlock.into());
        }
        state.largest_read = state.largest_read.max(buffer.len());
        let contents = &state.contents(self.inode)?.live;
        buffer.copy_from_slice(contents.get(range).ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    /// Two calls, so that an injected failure can leave half a write behind.
    fn write_at(&self, head: &[u8], body: &[u8], position: u64) -> io::Result<()> {
        let mut start = position as usize;
        for part in [head, body] {
            let end = start + part.len();
            self.with(|Cached { live, .. }| {
                live.resize(live.len().max(end), 0);
                live[start..end].copy_from_slice(part);
            })?;
            start = end;
        }
        Ok(())
    }

    fn size(&self) -> io::Result<u64> {
        self.with(|contents| contents.live.len() as u64)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.with(|contents| contents.live.resize(size as usize, 0))
    }

    fn sync(&self) -> io::Result<()> {
        self.with(|contents| contents.durable.clone_from(&contents.live))
    }

    fn load(&self, range: Range<u64>) {
        let uncached = &mut self.disk.0.lock().uncached;
        if range.start <= uncached.start && uncached.end <= range.end {
            *uncached = 0..0;
        }
    }
}
