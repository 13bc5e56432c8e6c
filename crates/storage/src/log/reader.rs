//! Checks the batches of a file that nothing is known about.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use klamm_records::{BatchError, HEADER_BYTES, Header};
use klamm_types::Offset;

use crate::disk::{Access, DiskFile};

/// The most that is in memory at once, whatever length a batch claims.
const READ_BYTES: u64 = 1 << 20;
/// Where a batch keeps its CRC, which covers everything after it.
const CRC_FIELD: Range<usize> = 17..21;

/// Reads a file forwards in large pieces.
pub(super) struct Reader {
    file: Arc<dyn DiskFile>,
    size: u64,
    buffer: Vec<u8>,
    buffer_start: u64,
}

impl Reader {
    pub fn new(file: Arc<dyn DiskFile>, size: u64) -> Self {
        Self { file, size, buffer: Vec::new(), buffer_start: 0 }
    }

    /// The header of the batch at `position` if its CRC holds, or else what is wrong with it.
    pub fn check(&mut self, position: u64) -> io::Result<Result<Header, String>> {
        let header = match self.header(position)? {
            Ok(header) if position + header.size() as u64 <= self.size => header,
            Ok(_) | Err(BatchError::Truncated) => {
                return Ok(Err("the file ends inside a batch".into()));
            }
            Err(problem) => return Ok(Err(problem.to_string())),
        };
        let (mut next, end) = (position + CRC_FIELD.end as u64, position + header.size() as u64);
        let mut crc = 0;
        while next < end {
            let held = self.bytes_from(next, 1)?;
            let piece = &held[..held.len().min((end - next) as usize)];
            crc = crc32c::crc32c_append(crc, piece);
            next += piece.len() as u64;
        }
        let holds = header.as_bytes()[CRC_FIELD] == crc.to_be_bytes();
        Ok(if holds { Ok(header) } else { Err("a batch does not match its CRC".into()) })
    }

    /// Whether a sound batch follows the bad one at `position`, which should have begun with the
    /// offset `due`. Tries every byte, since the damage may be in a length.
    pub fn has_sound_batch_after(&mut self, position: u64, due: Offset) -> io::Result<bool> {
        let is_later =
            |header: Header| (1..=i32::MAX.into()).contains(&(header.base_offset() - due));
        for candidate in position + 1..self.size {
            if self.header(candidate)?.is_ok_and(is_later) && self.check(candidate)?.is_ok() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn header(&mut self, position: u64) -> io::Result<Result<Header, BatchError>> {
        self.bytes_from(position, HEADER_BYTES as u64).map(Header::parse)
    }

    /// At least `length` bytes, or as many as the file has left.
    fn bytes_from(&mut self, position: u64, length: u64) -> io::Result<&[u8]> {
        let left = self.size - position;
        let held = self.buffer_start..self.buffer_start + self.buffer.len() as u64;
        if position < held.start || position + length.min(left) > held.end {
            self.buffer.resize(left.min(READ_BYTES) as usize, 0);
            self.buffer_start = position;
            self.file.read_at(&mut self.buffer, position, Access::Blocking)?;
        }
        Ok(&self.buffer[(position - self.buffer_start) as usize..])
    }
}
