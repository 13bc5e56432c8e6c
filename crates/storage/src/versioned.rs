//! The envelope of every small binary file of our own.
//!
//! ```text
//! crc: u32 (CRC-32C of the rest)   version: u16   payload (postcard)
//! ```

use std::io::ErrorKind;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::disk::{Disk, read_whole, replace_durably};
use crate::error::{At, Result, StorageError};

/// A kind of file, by the version that this build writes and reads.
#[derive(Clone, Copy, Debug)]
pub struct VersionedFile {
    pub version: u16,
    pub bytes_max: u64,
}

impl VersionedFile {
    /// `None` if there is no such file.
    pub fn read<T: DeserializeOwned>(self, disk: &dyn Disk, path: &Path) -> Result<Option<T>> {
        match read_whole(disk, path, self.bytes_max).at(path) {
            Ok(bytes) => self.decode(&bytes, path).map(Some),
            Err(error) if error.is_not_found() => Ok(None),
            Err(error) if error.is(ErrorKind::FileTooLarge) => {
                Err(StorageError::damaged(path, self.bytes_max, "it is too large for its kind"))
            }
            Err(error) => Err(error),
        }
    }

    /// Replaces the file atomically and durably.
    pub fn write(self, disk: &dyn Disk, path: &Path, value: &impl Serialize) -> Result<()> {
        let bytes = self.encode(value);
        if bytes.len() as u64 > self.bytes_max {
            return Err(StorageError::io(path, ErrorKind::FileTooLarge.into()));
        }
        replace_durably(disk, path, &bytes).at(path)
    }

    pub(crate) fn encode(self, value: &impl Serialize) -> Vec<u8> {
        let header = [&[0; 4][..], &self.version.to_be_bytes()].concat();
        let mut bytes = postcard::to_extend(value, header).expect("plain data serializes");
        let crc = crc32c::crc32c(&bytes[4..]);
        bytes[..4].copy_from_slice(&crc.to_be_bytes());
        bytes
    }

    fn decode<T: DeserializeOwned>(self, bytes: &[u8], path: &Path) -> Result<T> {
        let (version, payload) = bytes
            .split_first_chunk()
            .filter(|(crc, rest)| u32::from_be_bytes(**crc) == crc32c::crc32c(rest))
            .and_then(|(_, rest)| rest.split_first_chunk())
            .ok_or_else(|| StorageError::damaged(path, 0, "its checksum does not match"))?;
        match u16::from_be_bytes(*version) {
            version if version > self.version => {
                Err(StorageError::TooNew { path: path.into(), version })
            }
            _ => postcard::from_bytes(payload).map_err(|why| StorageError::damaged(path, 6, why)),
        }
    }
}
