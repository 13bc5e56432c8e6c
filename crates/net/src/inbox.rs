//! Reads a connection's frames into a buffer that it holds only while there are bytes in it.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use futures_util::FutureExt;
use klamm_protocol::{FrameError, SIZE_PREFIX_BYTES, frame_size};
use tokio::io::AsyncReadExt;
use tokio::net::tcp::ReadHalf;

use crate::budget::{MemoryBudget, Reservation};

/// A buffer of this size never waits for the budget, so small requests always get through.
const FIRST_READ_BYTES: usize = 64 << 10;
/// How far a read may run past the current frame. What it brings may have to be moved.
const READ_AHEAD_BYTES: usize = 4 << 10;
/// Holds the largest request that clients send by default.
const KEPT_BUFFER_BYTES: usize = 1200 << 10;
const KEPT_BUFFERS_PER_THREAD: usize = 2;

thread_local! {
    static SPARE: RefCell<Vec<BytesMut>> = const { RefCell::new(Vec::new()) };
}

pub(crate) struct Inbox {
    frame_bytes_max: usize,
    buffer: BytesMut,
    /// Covers the buffer's whole allocation. `None` while there is no buffer.
    reservation: Option<Reservation>,
}

impl Inbox {
    pub fn new(frame_bytes_max: usize) -> Self {
        Self { frame_bytes_max, buffer: BytesMut::new(), reservation: None }
    }

    pub fn is_empty(&self) -> bool {
        self.buffer.is_empty()
    }

    /// The size of the frame that is arriving, with its prefix, once that is known.
    fn expected(&self) -> Result<Option<usize>, FrameError> {
        let size = self.buffer.first_chunk().map(|&size| frame_size(size, self.frame_bytes_max));
        Ok(size.transpose()?.map(|size| SIZE_PREFIX_BYTES + size))
    }

    /// Whether [`Self::next_frame`] has nothing to say until more is read.
    pub fn wants_bytes(&self) -> bool {
        self.expected().is_ok_and(|expected| expected.is_none_or(|size| size > self.buffer.len()))
    }

    pub fn next_frame(&mut self) -> Result<Option<Bytes>, FrameError> {
        let complete = self.expected()?.filter(|&size| size <= self.buffer.len());
        Ok(complete.map(|size| {
            self.buffer.advance(SIZE_PREFIX_BYTES);
            self.buffer.split_to(size - SIZE_PREFIX_BYTES).freeze()
        }))
    }

    /// Reads once. False at the end of the stream. Loses nothing if it is dropped.
    pub async fn fill(
        &mut self,
        socket: &mut ReadHalf<'_>,
        budget: &MemoryBudget,
    ) -> io::Result<bool> {
        loop {
            self.release_excess(budget);
            poll_fn(|cx| socket.as_ref().poll_read_ready(cx)).await?;
            let wanted = self.make_room(budget).await;
            if let Some(read) =
                socket.read_buf(&mut (&mut self.buffer).limit(wanted)).now_or_never()
            {
                return Ok(read? > 0);
            }
        }
    }

    /// Gives up an empty buffer, and one that only an earlier, larger frame needed.
    pub fn release_excess(&mut self, budget: &MemoryBudget) {
        let Some(reservation) = &self.reservation else { return };
        let held = reservation.bytes();
        let is_oversized = held > KEPT_BUFFER_BYTES || reservation.is_overdrawn();
        if self.buffer.is_empty() {
            let mut buffer = std::mem::take(&mut self.buffer);
            self.reservation = None;
            SPARE.with_borrow_mut(|spare| {
                // This fails while a request still holds a slice of it.
                let is_reusable = !is_oversized && buffer.try_reclaim(held);
                if is_reusable && spare.len() < KEPT_BUFFERS_PER_THREAD {
                    spare.push(buffer);
                }
            });
        } else if is_oversized && self.buffer.len() <= READ_AHEAD_BYTES {
            self.reservation = Some(budget.charge(FIRST_READ_BYTES));
            self.move_to_new_buffer(FIRST_READ_BYTES);
        }
    }

    /// Says how much to read. A buffer grows only when it is full, not when a frame claims a size.
    async fn make_room(&mut self, budget: &MemoryBudget) -> usize {
        let expected = self.expected().ok().flatten();
        let reservation = self.reservation.get_or_insert_with(|| {
            let spare = SPARE.with_borrow_mut(Vec::pop);
            self.buffer = spare.unwrap_or_else(|| BytesMut::with_capacity(FIRST_READ_BYTES));
            budget.charge(self.buffer.capacity())
        });
        let (held, present) = (reservation.bytes(), self.buffer.len());
        let missing = expected.unwrap_or(SIZE_PREFIX_BYTES) - present;
        if !self.buffer.try_reclaim(missing) && self.buffer.capacity() == present {
            let needed = present + missing;
            let size = match needed {
                _ if needed <= held => held,
                ..=KEPT_BUFFER_BYTES => needed.next_power_of_two().min(KEPT_BUFFER_BYTES),
                _ => needed.min(KEPT_BUFFER_BYTES.max(held).max(2 * present)),
            };
            reservation.grow(size - held).await;
            self.move_to_new_buffer(size);
        }
        if expected.is_some() { missing + READ_AHEAD_BYTES } else { FIRST_READ_BYTES }
    }

    fn move_to_new_buffer(&mut self, size: usize) {
        let mut buffer = BytesMut::with_capacity(size);
        buffer.extend_from_slice(&self.buffer);
        self.buffer = buffer;
    }
}
