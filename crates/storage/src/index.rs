//! A segment's sparse indexes, in Kafka's formats: fixed-size big-endian entries, in order.
//!
//! Appends only add to a tail in memory, which also answers lookups near the end of the log. The
//! file is written in the background, and is trusted only as far as a checkpoint counts it.

use std::collections::VecDeque;
use std::sync::Arc;

use klamm_types::Timestamp;
use parking_lot::Mutex;

use crate::disk::Access;
use crate::error::Result;
use crate::files::FileHandle;

/// Entries that stay in memory after they are written.
const RECENT_ENTRIES: usize = 128;
/// Unwritten entries at which the log asks for them to be written.
const SPILL_ENTRIES: usize = 1024;
/// If writing falls this far behind, entries are left out: lookups just scan further.
const TAIL_ENTRIES_MAX: usize = 16 * SPILL_ENTRIES;

pub(crate) trait IndexEntry: Copy {
    type Bytes: AsRef<[u8]> + AsMut<[u8]> + Default;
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
}

impl<E: IndexEntry> Index<E> {
    pub fn new(file: Arc<FileHandle>, written: u32) -> Self {
        let written = written as usize;
        Self { file, tail: Mutex::new(Tail { first: written, written, entries: VecDeque::new() }) }
    }

    /// Whether the entry was taken.
    pub fn push(&self, entry: E) -> bool {
        let mut tail = self.tail.lock();
        let fits = tail.entries.len() < TAIL_ENTRIES_MAX;
        if fits {
            tail.entries.push_back(entry);
        }
        fits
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
        let file = self.file.open(Access::Blocking)?;
        file.write_at(&bytes, &[], from as u64 * E::SIZE).map_err(|why| self.file.error(why))?;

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
        let (mut low, mut high) = {
            let tail = self.tail.lock();
            match tail.entries.partition_point(&is_before) {
                0 => (0, tail.first),
                after => return Ok(Some(tail.entries[after - 1])),
            }
        };
        let mut floor = None;
        while low < high {
            let middle = low.midpoint(high);
            let mut bytes = E::Bytes::default();
            self.file
                .open(access)?
                .read_at(bytes.as_mut(), middle as u64 * E::SIZE, access)
                .map_err(|cause| self.file.error(cause))?;
            let entry = E::decode(bytes);
            if is_before(&entry) {
                (floor, low) = (Some(entry), middle + 1);
            } else {
                high = middle;
            }
        }
        Ok(floor)
    }
}
