//! A segment's indexes, in Kafka's formats: fixed-size big-endian entries, in order.
//!
//! Appends only add to a tail in memory, which also answers lookups near the end of the log. The
//! file is written in the background, and is trusted only as far as a checkpoint counts it and
//! its checksum there holds. One that fails is removed, and opening the log rebuilds it.

use std::collections::VecDeque;
use std::io;
use std::ops::ControlFlow;
use std::sync::Arc;

use klamm_types::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::disk::{Access, DiskFile};
use crate::error::{Result, StorageError};
use crate::files::FileHandle;

/// Entries that stay in memory after they are written.
const RECENT_ENTRIES: usize = 128;
/// Unwritten entries at which the log asks for them to be written.
const SPILL_ENTRIES: usize = 1024;
/// If writing falls this far behind, a sparse index thins out: lookups just scan further.
const BEHIND_ENTRIES: usize = 4 * SPILL_ENTRIES;
const TAIL_ENTRIES_MAX: usize = 16 * SPILL_ENTRIES;
const VERIFY_BYTES: u64 = 256 << 10;
/// So many cost little more to read than one.
const SCAN_ENTRIES: usize = 128;

pub(crate) trait IndexEntry: Copy {
    type Bytes: AsRef<[u8]> + AsMut<[u8]>;
    const BLANK: Self::Bytes;
    const SIZE: u64 = size_of::<Self::Bytes>() as u64;

    fn encode(self) -> Self::Bytes;
    fn decode(bytes: Self::Bytes) -> Self;
}

/// The batch that ends with `offset`, counted from the segment's base, starts at `position`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct OffsetEntry {
    pub offset: u32,
    pub position: u32,
}

impl IndexEntry for OffsetEntry {
    type Bytes = [u8; 8];
    const BLANK: Self::Bytes = [0; 8];

    fn encode(self) -> [u8; 8] {
        (u64::from(self.offset) << 32 | u64::from(self.position)).to_be_bytes()
    }

    fn decode(bytes: [u8; 8]) -> Self {
        let both = u64::from_be_bytes(bytes);
        Self { offset: (both >> 32) as u32, position: both as u32 }
    }
}

/// The batch that ends with `offset` is the segment's first to reach `timestamp`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TimeEntry {
    pub timestamp: Timestamp,
    pub offset: u32,
}

impl IndexEntry for TimeEntry {
    type Bytes = [u8; 12];
    const BLANK: Self::Bytes = [0; 12];

    fn encode(self) -> [u8; 12] {
        let mut bytes = [0; 12];
        bytes[..8].copy_from_slice(&self.timestamp.0.to_be_bytes());
        bytes[8..].copy_from_slice(&self.offset.to_be_bytes());
        bytes
    }

    fn decode(bytes: [u8; 12]) -> Self {
        let [timestamp @ .., a, b, c, d] = bytes;
        let timestamp = Timestamp(i64::from_be_bytes(timestamp));
        Self { timestamp, offset: u32::from_be_bytes([a, b, c, d]) }
    }
}

/// How many entries an index has, and their checksum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Tally {
    pub entries: u32,
    crc: u32,
}

pub(crate) struct Index<E> {
    pub file: Arc<FileHandle>,
    /// Never held across a disk call.
    tail: Mutex<Tail<E>>,
}

/// Invariant: `first <= written <= first + entries.len()`.
struct Tail<E> {
    /// The number of `entries[0]` in the index.
    first: usize,
    written: usize,
    entries: VecDeque<E>,
    /// What the file held at the start, until a lookup needs it and checks it.
    unverified: Option<Tally>,
}

impl<E: IndexEntry> Index<E> {
    pub fn new(file: Arc<FileHandle>, on_disk: Tally) -> Self {
        let written = on_disk.entries as usize;
        let unverified = Some(on_disk).filter(|_| written > 0);
        let tail = Tail { first: written, written, entries: VecDeque::new(), unverified };
        Self { file, tail: Mutex::new(tail) }
    }

    /// Whether the entry was taken, and so added to `tally`.
    pub fn offer(&self, entry: E, tally: &mut Tally) -> bool {
        let fits = self.has_room();
        if fits {
            self.push(entry, tally);
        }
        fits
    }

    pub fn push(&self, entry: E, tally: &mut Tally) {
        self.tail.lock().entries.push_back(entry);
        tally.entries += 1;
        tally.crc = crc32c::crc32c_append(tally.crc, entry.encode().as_ref());
    }

    pub fn has_room(&self) -> bool {
        self.tail.lock().entries.len() < TAIL_ENTRIES_MAX
    }

    /// How far apart entries must be, for memory to hold those of `bytes` more of the log. A
    /// slow sync can hold up writing for a whole segment.
    pub fn spacing_for(&self, bytes: u64) -> u64 {
        match self.tail.lock().entries.len() {
            ..BEHIND_ENTRIES => 0,
            held => bytes / TAIL_ENTRIES_MAX.saturating_sub(held).max(1) as u64,
        }
    }

    pub fn is_empty(&self) -> bool {
        let tail = self.tail.lock();
        tail.first == 0 && tail.entries.is_empty()
    }

    pub fn wants_spill(&self) -> bool {
        let tail = self.tail.lock();
        tail.first + tail.entries.len() - tail.written >= SPILL_ENTRIES
    }

    /// Writes what the file lacks. A closed segment's index then leaves memory altogether.
    pub fn spill(&self, closed: bool) -> Result<()> {
        let (from, bytes) = {
            let tail = self.tail.lock();
            let mut bytes = Vec::new();
            for entry in tail.entries.range(tail.written - tail.first..) {
                bytes.extend_from_slice(entry.encode().as_ref());
            }
            (tail.written, bytes)
        };
        if let Some(file) = self.file.open_unless_removed()? {
            let position = from as u64 * E::SIZE;
            file.write_at(&bytes, &[], position).map_err(|cause| self.file.error(cause))?;
        }

        let mut tail = self.tail.lock();
        tail.written = tail.written.max(from + bytes.len() / E::SIZE as usize);
        let keep = if closed { 0 } else { RECENT_ENTRIES };
        let forget = (tail.written - tail.first).saturating_sub(keep);
        tail.entries.drain(..forget);
        tail.entries.shrink_to_fit();
        tail.first += forget;
        Ok(())
    }

    /// The last entry that `is_before` holds for. It must hold for a prefix of the entries.
    pub fn floor(&self, is_before: impl Fn(&E) -> bool, access: Access) -> Result<Option<E>> {
        let on_disk = {
            let tail = self.tail.lock();
            match tail.entries.partition_point(&is_before) {
                0 => tail.first,
                after => return Ok(Some(tail.entries[after - 1])),
            }
        };
        if on_disk == 0 {
            return Ok(None);
        }
        let Some(file) = self.verified_file(access)? else { return Ok(None) };
        Ok(self.search(&*file, on_disk, is_before, access)?.map(|(_, floor)| floor))
    }

    /// Visits the entries after [`Self::floor`]. Fails rather than leave any out.
    pub fn scan(
        &self,
        is_before: impl Fn(&E) -> bool,
        access: Access,
        mut visit: impl FnMut(E) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>> {
        let (on_disk, recent): (_, Vec<_>) = {
            let tail = self.tail.lock();
            let after = tail.entries.partition_point(&is_before);
            (
                if after == 0 { tail.first } else { 0 },
                tail.entries.range(after..).copied().collect(),
            )
        };
        if on_disk > 0 {
            let file = self.whole_file(access)?;
            let floor = self.search(&*file, on_disk, is_before, access)?;
            for from in (floor.map_or(0, |(number, _)| number + 1)..on_disk).step_by(SCAN_ENTRIES) {
                let entries = self.read(&*file, from, SCAN_ENTRIES.min(on_disk - from), access)?;
                if entries.into_iter().try_for_each(&mut visit).is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
        }
        Ok(recent.into_iter().try_for_each(visit))
    }

    /// The last of the first `count` entries that `is_before` holds for, and its number.
    fn search(
        &self,
        file: &dyn DiskFile,
        count: usize,
        is_before: impl Fn(&E) -> bool,
        access: Access,
    ) -> Result<Option<(usize, E)>> {
        let (mut low, mut high, mut floor) = (0, count, None);
        while high - low > SCAN_ENTRIES {
            let middle = low.midpoint(high);
            let entry = self.read(file, middle, 1, access)?[0];
            if is_before(&entry) {
                (floor, low) = (Some((middle, entry)), middle + 1);
            } else {
                high = middle;
            }
        }
        let rest = self.read(file, low, high - low, access)?;
        let last = rest.partition_point(is_before).checked_sub(1);
        Ok(last.map(|last| (low + last, rest[last])).or(floor))
    }

    fn read(
        &self,
        file: &dyn DiskFile,
        from: usize,
        count: usize,
        access: Access,
    ) -> Result<Vec<E>> {
        let mut bytes = vec![0; count * E::SIZE as usize];
        file.read_at(&mut bytes, from as u64 * E::SIZE, access)
            .map_err(|cause| self.file.error(cause))?;
        let decode = |piece: &[u8]| {
            let mut entry = E::BLANK;
            entry.as_mut().copy_from_slice(piece);
            E::decode(entry)
        };
        Ok(bytes.chunks_exact(E::SIZE as usize).map(decode).collect())
    }

    /// For lookups that cannot do without the file. If it is lost, the log is to be rebuilt.
    fn whole_file(&self, access: Access) -> Result<Arc<dyn DiskFile>> {
        let was_removed = self.file.is_removed();
        match self.verified_file(access) {
            Ok(Some(file)) => return Ok(file),
            Ok(None) if was_removed => {}
            Ok(None) => self.file.folder().want_rebuild(),
            Err(error) if error.is_not_found() || error.is(io::ErrorKind::UnexpectedEof) => {
                self.file.folder().want_rebuild();
            }
            Err(error) => return Err(error),
        }
        Err(StorageError::Retired)
    }

    /// `None` if lookups have to do without it.
    fn verified_file(&self, access: Access) -> Result<Option<Arc<dyn DiskFile>>> {
        let unverified = self.tail.lock().unverified;
        if access == Access::Inline {
            // Without an index a lookup may read a whole segment.
            if unverified.is_some() || self.file.is_removed() {
                return Err(StorageError::WouldBlock);
            }
            return self.file.open(access).map(Some);
        }
        let Some(file) = self.file.open_unless_removed()? else { return Ok(None) };
        if let Some(Tally { entries, crc }) = unverified {
            let found = checksum(&*file, u64::from(entries) * E::SIZE);
            if found.map_err(|cause| self.file.error(cause))? != crc {
                self.file.remove()?;
                tracing::warn!("{:?} is damaged, and will be rebuilt", self.file.path());
                return Ok(None);
            }
            self.tail.lock().unverified = None;
        }
        Ok(Some(file))
    }
}

fn checksum(file: &dyn DiskFile, size: u64) -> io::Result<u32> {
    let mut buffer = vec![0; size.min(VERIFY_BYTES) as usize];
    (0..size).step_by(VERIFY_BYTES as usize).try_fold(0, |crc, position| {
        let piece = &mut buffer[..(size - position).min(VERIFY_BYTES) as usize];
        file.read_at(piece, position, Access::Blocking)?;
        Ok(crc32c::crc32c_append(crc, piece))
    })
}
