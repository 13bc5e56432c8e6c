//! The operating system's file system.

use std::any::Any;
use std::fs::{self, File, TryLockError};
use std::io::{self, IoSlice};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;

use super::{Access, Capacity, Disk, DiskFile, Entry, sync_one_by_one};

#[derive(Clone, Copy, Debug)]
pub struct RealDisk {
    linux_calls: bool,
}

impl RealDisk {
    pub const NATIVE: Self = Self { linux_calls: cfg!(target_os = "linux") };
    /// Makes only the calls that every Unix has.
    pub const PORTABLE: Self = Self { linux_calls: false };

    fn file(&self, path: &Path, create: bool) -> io::Result<Arc<dyn DiskFile>> {
        let file =
            File::options().read(true).write(true).create(create).truncate(create).open(path)?;
        Ok(Arc::new(RealFile { file, linux_calls: self.linux_calls }))
    }
}

impl Disk for RealDisk {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        self.file(path, false)
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        self.file(path, true)
    }

    fn create_directory(&self, path: &Path) -> io::Result<()> {
        fs::create_dir_all(path)
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for entry in fs::read_dir(directory)? {
            let entry = entry?;
            // Every name of ours is ASCII.
            let Ok(name) = entry.file_name().into_string() else { continue };
            let size = match size_of_file(&entry) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                size => size?,
            };
            entries.push(Entry { name, size });
        }
        Ok(entries)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn remove_tree(&self, directory: &Path) -> io::Result<()> {
        fs::remove_dir_all(directory)
    }

    fn sync_directory(&self, directory: &Path) -> io::Result<()> {
        File::open(directory)?.sync_all()
    }

    fn capacity(&self, directory: &Path) -> io::Result<Capacity> {
        let facts = rustix::fs::statvfs(directory)?;
        let bytes = |blocks: u64| blocks.saturating_mul(facts.f_frsize);
        Ok(Capacity { total: bytes(facts.f_blocks), free: bytes(facts.f_bavail) })
    }

    fn lock(&self, path: &Path) -> io::Result<Option<Box<dyn Any + Send + Sync>>> {
        let file = File::options().write(true).create(true).truncate(false).open(path)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Box::new(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    #[cfg(target_os = "linux")]
    fn open_cached(&self, path: &Path) -> Option<Arc<dyn DiskFile>> {
        use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
        let flags = OFlags::RDWR | OFlags::CLOEXEC;
        let open = || openat2(CWD, path, flags, Mode::empty(), ResolveFlags::CACHED).ok();
        let file = self.linux_calls.then(open)??.into();
        Some(Arc::new(RealFile { file, linux_calls: true }))
    }

    fn sync_tree(&self, directory: &Path) -> io::Result<()> {
        #[cfg(target_os = "linux")]
        if self.linux_calls {
            return Ok(rustix::fs::syncfs(File::open(directory)?)?);
        }
        sync_one_by_one(self, directory)
    }
}

/// `None` for a directory, which the listing itself usually tells.
fn size_of_file(entry: &fs::DirEntry) -> io::Result<Option<u64>> {
    let metadata = match entry.file_type()? {
        kind if kind.is_dir() => return Ok(None),
        kind if kind.is_symlink() => fs::metadata(entry.path())?,
        // Asking by the entry spares walking the whole path, but follows no link.
        _ => entry.metadata()?,
    };
    Ok((!metadata.is_dir()).then_some(metadata.len()))
}

struct RealFile {
    file: File,
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    linux_calls: bool,
}

impl RealFile {
    /// Whether the page cache had all of it. Where the system cannot tell, it counts as a miss.
    #[cfg(target_os = "linux")]
    fn read_cached(&self, buffer: &mut [u8], position: u64) -> bool {
        use rustix::io::{ReadWriteFlags, preadv2};
        let wanted = buffer.len();
        let buffers = &mut [io::IoSliceMut::new(buffer)];
        self.linux_calls
            && preadv2(&self.file, buffers, position, ReadWriteFlags::NOWAIT) == Ok(wanted)
    }

    #[cfg(not(target_os = "linux"))]
    fn read_cached(&self, _buffer: &mut [u8], _position: u64) -> bool {
        false
    }
}

impl DiskFile for RealFile {
    fn read_at(&self, buffer: &mut [u8], position: u64, access: Access) -> io::Result<()> {
        match access {
            Access::Blocking => self.file.read_exact_at(buffer, position),
            Access::Inline if self.read_cached(buffer, position) => Ok(()),
            Access::Inline => Err(io::ErrorKind::WouldBlock.into()),
        }
    }

    fn write_at(&self, head: &[u8], body: &[u8], mut position: u64) -> io::Result<()> {
        let mut rest = &mut [IoSlice::new(head), IoSlice::new(body)][..];
        IoSlice::advance_slices(&mut rest, 0);
        while !rest.is_empty() {
            let written =
                rustix::io::retry_on_intr(|| rustix::io::pwritev(&self.file, rest, position))?;
            if written == 0 {
                return Err(io::ErrorKind::WriteZero.into());
            }
            IoSlice::advance_slices(&mut rest, written);
            position += written as u64;
        }
        Ok(())
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.file.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }

    #[cfg(target_os = "linux")]
    fn preallocate(&self, range: std::ops::Range<u64>) -> bool {
        use rustix::fs::{FallocateFlags, fallocate};
        let length = range.end - range.start;
        self.linux_calls
            && fallocate(&self.file, FallocateFlags::KEEP_SIZE, range.start, length).is_ok()
    }

    fn has_unused_blocks(&self) -> bool {
        const NOTABLE_BYTES: u64 = 128 << 10;
        self.file.metadata().is_ok_and(|facts| facts.blocks() * 512 > facts.len() + NOTABLE_BYTES)
    }

    /// ext4 otherwise books each block as it is written. XFS looks ahead by itself, and btrfs would
    /// stop compressing the file.
    #[cfg(target_os = "linux")]
    fn gains_by_preallocation(&self) -> bool {
        const EXT4: rustix::fs::FsWord = 0xef53;
        self.linux_calls && rustix::fs::fstatfs(&self.file).is_ok_and(|facts| facts.f_type == EXT4)
    }

    /// Sending to nowhere copies nothing. Unlike `fadvise`, it waits, covers a range of any
    /// length, and reads ahead in large pages.
    #[cfg(target_os = "linux")]
    fn load(&self, range: std::ops::Range<u64>) {
        if self.linux_calls
            && let Ok(nowhere) = File::options().write(true).open("/dev/null")
        {
            let length = (range.end - range.start) as usize;
            _ = rustix::fs::sendfile(nowhere, &self.file, Some(&mut { range.start }), length);
        }
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.file.as_fd())
    }
}
