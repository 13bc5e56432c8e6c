use std::io;
use std::path::{Path, PathBuf};

use rustix::io::Errno;

#[derive(Debug, thiserror::Error)]
pub enum StorageError {
    /// Only under [`crate::Access::Inline`]: repeat the call where it may block.
    #[error("the call would wait for the disk")]
    WouldBlock,
    /// The job outlived its log, which has been truncated, closed or deleted since, or its segment.
    #[error("the log is gone")]
    Retired,
    #[error("{path:?}: {cause}")]
    Io { path: PathBuf, cause: io::Error },
    #[error("{path:?} is damaged at byte {position}: {problem}")]
    Damaged { path: PathBuf, position: u64, problem: String },
    #[error("{path:?} has format version {version}, which needs a newer Klamm")]
    TooNew { path: PathBuf, version: u16 },
    #[error("{0:?} has too little room to spare for a copy of a segment")]
    NoRoom(PathBuf),
    /// After a failed fsync the kernel may have dropped the data, and a retry would not say so.
    #[error("{0:?} takes no more writes after an earlier disk error")]
    Failed(PathBuf),
}

impl StorageError {
    pub fn io(path: impl Into<PathBuf>, cause: io::Error) -> Self {
        match cause.kind() {
            io::ErrorKind::WouldBlock => Self::WouldBlock,
            _ => Self::Io { path: path.into(), cause },
        }
    }

    pub fn damaged(path: impl Into<PathBuf>, position: u64, problem: impl ToString) -> Self {
        Self::Damaged { path: path.into(), position, problem: problem.to_string() }
    }

    pub fn is_out_of_descriptors(&self) -> bool {
        let Self::Io { cause, .. } = self else { return false };
        matches!(Errno::from_io_error(cause), Some(Errno::MFILE | Errno::NFILE))
    }

    pub fn is_out_of_space(&self) -> bool {
        self.is(io::ErrorKind::StorageFull) || self.is(io::ErrorKind::QuotaExceeded)
    }

    pub(crate) fn is_not_found(&self) -> bool {
        self.is(io::ErrorKind::NotFound)
    }

    pub(crate) fn is(&self, kind: io::ErrorKind) -> bool {
        matches!(self, Self::Io { cause, .. } if cause.kind() == kind)
    }
}

pub(crate) type Result<T, E = StorageError> = std::result::Result<T, E>;

/// Names the file that an I/O error is about.
pub(crate) trait At<T> {
    fn at(self, path: &Path) -> Result<T>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|cause| StorageError::io(path, cause))
    }
}

/// Takes a missing file for one that was removed.
pub(crate) fn unless_gone(removal: Result<()>) -> Result<()> {
    removal.or_else(|error| if error.is_not_found() { Ok(()) } else { Err(error) })
}
