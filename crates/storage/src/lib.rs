//! The partition log: segments, indexes, producer state and recovery.
//!
//! Everything here is synchronous and reaches the outside world only through [`Disk`]. A [`Log`]
//! lives behind its owner's mutex and does no slow work there. It hands out jobs instead
//! ([`Read`], [`TimeSearch`], [`Flush`], [`Checkpoint`]), which run once the mutex is released.

mod directory;
mod disk;
mod epochs;
mod error;
mod files;
#[cfg(test)]
mod fixture;
mod folder;
mod index;
mod log;
mod producers;
mod segment;
mod versioned;

pub use directory::{DirectoryError, FoundLog, Identity, LogDirectory};
pub use disk::{Access, Disk, DiskFile, Entry, FakeDisk, RealDisk};
pub use epochs::EpochEnd;
pub use error::StorageError;
pub use files::{FileCache, FileHandle, FileRange};
pub use folder::Location;
pub use log::{
    AppendError, Appended, Checkpoint, Chores, Copied, Flush, Log, Read, ReadLimit, Repair, Slice,
    TimeSearch, TimestampedOffset,
};
pub use producers::SequenceError;
pub use segment::SegmentLimits;
pub use versioned::VersionedFile;
