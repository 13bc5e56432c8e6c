//! Files that are opened on demand, within a bound on descriptors.

use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use klamm_types::Offset;
use parking_lot::Mutex;

use crate::disk::{Access, DiskFile};
use crate::error::{At, Result, StorageError, unless_gone};
use crate::folder::{FileKind, Folder, Stage};

/// The most files that are closed at once, and the part of a smaller cache that is.
const CLOSED_AT_ONCE_MAX: usize = 64;
const CLOSED_AT_ONCE_DIVISOR: usize = 8;
/// A device delivers at least this much at once when a file is read in order.
const PROBE_INTERVAL_BYTES: usize = 128 << 10;

/// Bounds the open files by closing those that were not used lately (the clock algorithm).
///
/// Closing may block. So an open that may do so closes several, and inline ones use the room.
///
/// Using an open file takes only that file's own lock. A file that somebody holds is not closed,
/// so the bound can be passed by one file for each connection and each blocking job.
pub struct FileCache {
    capacity: usize,
    clock: Mutex<VecDeque<Weak<FileHandle>>>,
}

impl FileCache {
    pub fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self { capacity, clock: Mutex::default() })
    }

    fn has_room(&self) -> bool {
        self.clock.lock().len() < self.capacity
    }

    fn admit(&self, handle: &Arc<FileHandle>) {
        let mut clock = self.clock.lock();
        // The entry of a deleted file pins its handle's memory, so those go before the clock grows.
        if clock.len() == clock.capacity() {
            clock.retain(|handle| handle.strong_count() > 0);
            // As many admissions as there are entries then pay for the next sweep.
            let open = clock.len();
            clock.reserve_exact(open);
        }
        clock.push_back(Arc::downgrade(handle));
    }

    /// Blocks.
    fn close_excess(&self) {
        // Declared first, so that files are closed after the lock is released.
        let (mut closing, mut visited) = (Vec::new(), Vec::new());
        let mut clock = self.clock.lock();
        if clock.len() <= self.capacity {
            return;
        }
        let kept = self.capacity - (self.capacity / CLOSED_AT_ONCE_DIVISOR).min(CLOSED_AT_ONCE_MAX);
        // After one round nothing counts as used lately, so a second is the last that can help.
        let mut steps = 2 * clock.len();
        while clock.len() > kept && steps > 0 {
            steps -= 1;
            let Some(oldest) = clock.pop_front().and_then(|weak| weak.upgrade()) else { continue };
            let mut slot = oldest.slot.lock();
            let held = slot.file.as_ref().is_some_and(|file| Arc::strong_count(file) > 1);
            if std::mem::take(&mut slot.used) || held {
                clock.push_back(Arc::downgrade(&oldest));
            } else {
                closing.extend(slot.file.take());
            }
            drop(slot);
            visited.push(oldest);
        }
    }
}

/// A file of a log, which may be closed or not created yet.
pub struct FileHandle {
    folder: Arc<Folder>,
    kind: FileKind,
    base: Offset,
    /// Changed under `exists`, so that the handle follows its file to a new name.
    stage: Mutex<Stage>,
    /// Never held across a disk call.
    slot: Mutex<Slot>,
    /// Held while opening. A file is created only once: if it vanishes later, that is an error.
    exists: Mutex<bool>,
    /// Set under `exists`. Jobs that were handed out earlier may still name the file.
    removed: AtomicBool,
}

#[derive(Default)]
struct Slot {
    file: Option<Arc<dyn DiskFile>>,
    used: bool,
}

impl FileHandle {
    pub(crate) fn new(
        folder: &Arc<Folder>,
        kind: FileKind,
        base: Offset,
        stage: Stage,
        exists: bool,
    ) -> Arc<Self> {
        if exists && kind == FileKind::Log {
            folder.note_segment();
        }
        let (folder, stage, exists) = (folder.clone(), Mutex::new(stage), Mutex::new(exists));
        let (slot, removed) = Default::default();
        Arc::new(Self { folder, kind, base, stage, slot, exists, removed })
    }

    pub(crate) fn folder(&self) -> &Folder {
        &self.folder
    }

    /// The file stays open for as long as the result is held.
    pub fn open(self: &Arc<Self>, access: Access) -> Result<Arc<dyn DiskFile>> {
        if let Some(file) = self.cached() {
            return Ok(file);
        }
        match access {
            Access::Inline => self.reopen_inline().ok_or(StorageError::WouldBlock),
            Access::Blocking => self.open_or_create().inspect(|_| self.folder.files.close_excess()),
        }
    }

    fn open_or_create(self: &Arc<Self>) -> Result<Arc<dyn DiskFile>> {
        let _inside = self.folder.enter()?;
        let mut exists = self.exists.lock();
        if let Some(file) = self.cached() {
            return Ok(file);
        }
        if self.is_removed() {
            return Err(StorageError::Retired);
        }
        let file = if *exists {
            self.folder.disk().open(&self.path()).map_err(|cause| self.error(cause))?
        } else {
            self.create()?
        };
        *exists = true;
        self.keep_open(&file);
        Ok(file)
    }

    /// Waits for nothing that waits for the device. A failure is left for a blocking open to report.
    fn reopen_inline(self: &Arc<Self>) -> Option<Arc<dyn DiskFile>> {
        let _inside = self.folder.try_enter()?;
        let exists = self.exists.try_lock()?;
        if !*exists || self.is_removed() || !self.folder.files.has_room() {
            return None;
        }
        let reopen = || self.folder.disk().open_cached(&self.path());
        self.cached().or_else(|| reopen().inspect(|file| self.keep_open(file)))
    }

    fn keep_open(self: &Arc<Self>, file: &Arc<dyn DiskFile>) {
        self.slot.lock().file = Some(file.clone());
        self.folder.files.admit(self);
    }

    fn create(&self) -> Result<Arc<dyn DiskFile>> {
        let create = || self.folder.disk().create(&self.path()).map_err(|cause| self.error(cause));
        self.folder.create()?;
        if self.kind != FileKind::Log || *self.stage.lock() != Stage::Live {
            return create();
        }
        self.folder.prepare_for_segment()?;
        let file = create()?;
        self.folder.note_segment();
        self.folder.preallocate(&*file);
        Ok(file)
    }

    fn cached(&self) -> Option<Arc<dyn DiskFile>> {
        let mut slot = self.slot.lock();
        slot.used = true;
        slot.file.clone()
    }

    pub(crate) fn path(&self) -> PathBuf {
        self.stage.lock().apply(self.live_path())
    }

    pub(crate) fn live_path(&self) -> PathBuf {
        self.folder.file(self.kind, self.base)
    }

    /// Renames the file, if there is one.
    pub(crate) fn move_to(&self, stage: Stage) -> Result<()> {
        let _inside = self.folder.enter()?;
        let exists = self.exists.lock();
        if *exists && !self.is_removed() {
            let (from, to) = (self.path(), stage.apply(self.live_path()));
            let renamed = self.folder.disk().rename(&from, &to).at(&from);
            if matches!(stage, Stage::Deleted(_)) { unless_gone(renamed)? } else { renamed? }
        }
        *self.stage.lock() = stage;
        Ok(())
    }

    /// Gives back the blocks that a closed segment did not come to use. Beside an append, this
    /// could cut it off.
    pub(crate) fn end_preallocation(self: &Arc<Self>) -> Result<()> {
        let file = self.open_unless_removed()?.filter(|file| file.has_unused_blocks());
        let release = |file: Arc<dyn DiskFile>| file.truncate(file.size()?);
        file.map_or(Ok(()), release).map_err(|cause| self.error(cause))
    }

    pub(crate) fn error(&self, cause: io::Error) -> StorageError {
        // A job that fails because its log was cut under it has found no fault in the disk.
        match cause.kind() {
            io::ErrorKind::WouldBlock => StorageError::WouldBlock,
            _ => self.folder.enter().err().unwrap_or_else(|| StorageError::io(self.path(), cause)),
        }
    }

    /// Blocks. `None` once the file is removed, after which nothing in it matters.
    pub(crate) fn open_unless_removed(self: &Arc<Self>) -> Result<Option<Arc<dyn DiskFile>>> {
        match self.open(Access::Blocking) {
            _ if self.is_removed() => Ok(None),
            opened => opened.map(Some),
        }
    }

    pub(crate) fn sync(self: &Arc<Self>) -> Result<()> {
        let Some(file) = self.open_unless_removed()? else { return Ok(()) };
        file.sync().map_err(|cause| self.error(cause))
    }

    /// Readers that find the file open can finish. Others get [`StorageError::Retired`].
    pub(crate) fn remove(&self) -> Result<()> {
        let _inside = self.folder.enter()?;
        let _not_opening = self.exists.lock();
        self.folder.remove_path(&self.path())?;
        self.removed.store(true, Ordering::Release);
        Ok(())
    }

    pub(crate) fn is_removed(&self) -> bool {
        self.removed.load(Ordering::Acquire)
    }
}

/// Whole batches in a segment. It holds no descriptor, and its bytes are never written over.
#[derive(Clone)]
pub struct FileRange {
    pub file: Arc<FileHandle>,
    pub position: u64,
    pub length: usize,
}

impl FileRange {
    pub fn read(&self, access: Access) -> Result<Vec<u8>> {
        let file = self.file.open(access)?;
        let mut bytes = vec![0; self.length];
        file.read_at(&mut bytes, self.position, access).map_err(|cause| self.file.error(cause))?;
        Ok(bytes)
    }

    /// Sees to it that the range is in the page cache, since `sendfile` would wait for the device.
    /// Inline, that goes by a sample of its pages.
    pub fn warm(&self, access: Access) -> Result<()> {
        let (file, end) = (self.file.open(access)?, self.position + self.length as u64);
        if access == Access::Blocking {
            file.load(self.position..end);
        }
        let mut probes = (self.position..end).rev().step_by(PROBE_INTERVAL_BYTES);
        let probed = probes.try_for_each(|position| file.read_at(&mut [0], position, access));
        probed.map_err(|cause| self.file.error(cause))
    }
}

#[cfg(test)]
mod tests;
