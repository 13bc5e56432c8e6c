//! The seam between storage and the operating system.

mod fake;
mod real;
#[cfg(test)]
mod tests;

use std::any::Any;
use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::sync::Arc;

pub use fake::FakeDisk;
pub use real::RealDisk;

/// Whether a call may wait for the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// On a thread that serves connections: use open files and the page cache, or give up.
    Inline,
    Blocking,
}

/// One name in a directory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub name: String,
    /// `None` for a directory.
    pub size: Option<u64>,
}

/// A file system's size in bytes, and how much of it this process could still use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capacity {
    pub total: u64,
    pub free: u64,
}

/// A file system. Contents survive a power loss only once their file is synced, and names only
/// once their directory is.
pub trait Disk: Send + Sync {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>>;
    /// Opens an empty file, emptying one that is there.
    fn create(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>>;
    /// Also creates missing parents.
    fn create_directory(&self, path: &Path) -> io::Result<()>;
    fn list(&self, directory: &Path) -> io::Result<Vec<Entry>>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove_file(&self, path: &Path) -> io::Result<()>;
    fn remove_tree(&self, directory: &Path) -> io::Result<()>;
    fn sync_directory(&self, directory: &Path) -> io::Result<()>;
    fn capacity(&self, directory: &Path) -> io::Result<Capacity>;
    /// Keeps other processes out until the result is dropped. `None` if one holds the lock.
    fn lock(&self, path: &Path) -> io::Result<Option<Box<dyn Any + Send + Sync>>>;

    /// Opens a file only if the system can do so from memory.
    fn open_cached(&self, _path: &Path) -> Option<Arc<dyn DiskFile>> {
        None
    }

    /// Syncs every file and name below `directory`.
    fn sync_tree(&self, directory: &Path) -> io::Result<()> {
        sync_one_by_one(self, directory)
    }
}

pub trait DiskFile: Send + Sync {
    /// Fills all of `buffer`. Fails with `WouldBlock` where `access` forbids the wait.
    fn read_at(&self, buffer: &mut [u8], position: u64, access: Access) -> io::Result<()>;
    /// Writes `head` and then `body`, whole.
    fn write_at(&self, head: &[u8], body: &[u8], position: u64) -> io::Result<()>;
    fn size(&self) -> io::Result<u64>;
    fn truncate(&self, size: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;

    /// Sets blocks aside for a range, and leaves the size alone. False where the system cannot.
    /// Truncating gives back those past the end.
    fn preallocate(&self, _range: Range<u64>) -> bool {
        false
    }

    /// Whether notably more is set aside than the file's size needs.
    fn has_unused_blocks(&self) -> bool {
        false
    }

    /// Whether appends are known to cost less in blocks that were set aside.
    fn gains_by_preallocation(&self) -> bool {
        false
    }

    /// Waits for a range to come into the page cache. It is left to a read to report any error.
    fn load(&self, _range: Range<u64>) {}

    /// For `sendfile`, where there is a real file.
    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}

fn sync_one_by_one(disk: &(impl Disk + ?Sized), directory: &Path) -> io::Result<()> {
    for entry in disk.list(directory)? {
        let path = directory.join(&entry.name);
        let synced = match entry.size {
            Some(_) => disk.open(&path).and_then(|file| file.sync()),
            // A volume's root holds this, and only root may read it.
            None if entry.name == "lost+found" => Ok(()),
            None => sync_one_by_one(disk, &path),
        };
        match synced {
            // The trash may be emptied meanwhile.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            synced => synced?,
        }
    }
    disk.sync_directory(directory)
}

/// Reads a file that is known to be small.
pub(crate) fn read_whole(disk: &dyn Disk, path: &Path, bytes_max: u64) -> io::Result<Vec<u8>> {
    let file = disk.open(path)?;
    let size = file.size()?;
    if size > bytes_max {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    let mut contents = vec![0; size as usize];
    file.read_at(&mut contents, 0, Access::Blocking)?;
    Ok(contents)
}

/// After a power loss the file has its old or its new contents; after this returns, the new.
pub(crate) fn replace_durably(disk: &dyn Disk, path: &Path, contents: &[u8]) -> io::Result<()> {
    replace_atomically(disk, path, contents)?;
    disk.sync_directory(parent(path))
}

/// After a power loss the file has its old or its new contents, until its directory is synced.
pub(crate) fn replace_atomically(disk: &dyn Disk, path: &Path, contents: &[u8]) -> io::Result<()> {
    let draft = path.with_added_extension("tmp");
    let file = disk.create(&draft)?;
    file.write_at(contents, &[], 0)?;
    file.sync()?;
    disk.rename(&draft, path)
}

pub(crate) fn parent(path: &Path) -> &Path {
    match path.parent() {
        Some(parent) if parent.as_os_str().is_empty() => Path::new("."),
        Some(parent) => parent,
        None => path,
    }
}
