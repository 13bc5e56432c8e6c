//! Reads a connection's frames into a buffer that it holds only while there are bytes in it.

#[cfg(test)]
mod tests;

use std::future::poll_fn;
use std::io;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use futures_util::FutureExt;
use klamm_protocol::{FrameError, SIZE_PREFIX_BYTES, frame_size};
use tokio::io::AsyncReadExt;
use tokio::net::tcp::ReadHalf;
use tokio::time::Instant;

use crate::budget::MemoryBudget;
use crate::buffer::{Buffer, FIRST_BYTES, KEPT_BYTES_MAX, reserve_now};

/// So little is cheaper to copy than to hold a buffer for.
const SMALL_BYTES: usize = 4 << 10;

pub(crate) struct Inbox {
    frame_bytes_max: usize,
    buffer: Option<Buffer>,
    /// Earlier buffers that requests still point into. They stay counted until then.
    lent: Vec<Buffer>,
    /// When the peer's time for its next bytes began.
    heard: Instant,
    is_waiting_for_budget: bool,
}

impl Inbox {
    pub fn new(frame_bytes_max: usize) -> Self {
        let (buffer, lent, is_waiting_for_budget) = Default::default();
        Self { frame_bytes_max, buffer, lent, heard: Instant::now(), is_waiting_for_budget }
    }

    fn bytes(&self) -> &[u8] {
        self.buffer.as_ref().map_or(&[], |buffer| &buffer.bytes)
    }

    pub fn is_empty(&self) -> bool {
        self.bytes().is_empty()
    }

    pub fn is_waiting_for_budget(&self) -> bool {
        self.is_waiting_for_budget
    }

    fn is_overdrawn(&self) -> bool {
        self.buffer.as_ref().is_some_and(|buffer| buffer.reservation.is_overdrawn())
    }

    /// Whether the peer has taken too long over a frame. Others queue behind one that overdraws
    /// the budget, so there `patience` is for the whole frame and not for its next bytes.
    pub fn is_stalled(&self, is_reading: bool, patience: Duration) -> bool {
        let is_peers_turn = is_reading && !self.is_empty() && !self.is_waiting_for_budget;
        (is_peers_turn || self.is_overdrawn()) && self.heard.elapsed() > patience
    }

    /// The size of the frame that is arriving, with its prefix, once that is known.
    fn expected(&self) -> Result<Option<usize>, FrameError> {
        let size = self.bytes().first_chunk().map(|&size| frame_size(size, self.frame_bytes_max));
        Ok(size.transpose()?.map(|size| SIZE_PREFIX_BYTES + size))
    }

    pub fn next_frame(&mut self) -> Result<Option<Bytes>, FrameError> {
        let complete = self.expected()?.filter(|&size| size <= self.bytes().len());
        Ok(complete.zip(self.buffer.as_mut()).map(|(size, Buffer { bytes, .. })| {
            if size > SMALL_BYTES {
                bytes.advance(SIZE_PREFIX_BYTES);
                return bytes.split_to(size - SIZE_PREFIX_BYTES).freeze();
            }
            // The requests that wait longest are small ones, and must not pin a buffer each.
            let frame = Bytes::copy_from_slice(&bytes[SIZE_PREFIX_BYTES..size]);
            bytes.advance(size);
            frame
        }))
    }

    /// Reads once, after [`Self::next_frame`] found none. False at the end of the stream. Loses
    /// nothing if it is dropped.
    pub async fn fill(
        &mut self,
        socket: &mut ReadHalf<'_>,
        budget: &MemoryBudget,
    ) -> io::Result<bool> {
        loop {
            poll_fn(|cx| {
                let ready = socket.as_ref().poll_read_ready(cx);
                if ready.is_pending() {
                    self.shrink(budget);
                }
                ready
            })
            .await?;
            let expected = self.expected().ok().flatten();
            // Whatever a read brings of the next frame may have to be moved. After a large frame
            // that is only its size, which lets the next read be exact too.
            let wanted = match expected {
                Some(size) if size > SMALL_BYTES => size - self.bytes().len() + SIZE_PREFIX_BYTES,
                _ => FIRST_BYTES,
            };
            self.make_room(expected.unwrap_or(SIZE_PREFIX_BYTES), budget).await;
            let was_waiting = std::mem::take(&mut self.is_waiting_for_budget);
            if was_waiting {
                self.heard = Instant::now();
            }
            let bytes = &mut self.buffer.as_mut().expect("there is room").bytes;
            if let Some(read) = socket.read_buf(&mut bytes.limit(wanted)).now_or_never() {
                if !self.is_overdrawn() {
                    self.heard = Instant::now();
                }
                return Ok(read? > 0);
            }
        }
    }

    /// Gives up an empty buffer, one that only an earlier frame needed, and those no longer lent.
    pub fn release_excess(&mut self, budget: &MemoryBudget) {
        if !self.lent.is_empty() {
            let lent = std::mem::take(&mut self.lent);
            self.lent = lent.into_iter().filter_map(Buffer::recycle).collect();
        }
        let is_oversized = self.buffer.as_ref().is_some_and(|held| held.size() > KEPT_BYTES_MAX);
        if self.is_empty() || is_oversized || self.is_overdrawn() {
            self.shrink(budget);
        }
    }

    /// Makes a few bytes cost no more than their size.
    fn shrink(&mut self, budget: &MemoryBudget) {
        let present = self.bytes().len();
        if present <= SMALL_BYTES && self.buffer.as_ref().is_some_and(|held| held.size() > present)
        {
            self.move_to((present > 0).then(|| Buffer::allocate(budget.charge(present))));
        }
    }

    /// A buffer grows when it is full, not when a frame claims that it `needs` more.
    async fn make_room(&mut self, needs: usize, budget: &MemoryBudget) {
        let present = self.bytes().len();
        if let Some(buffer) = self.buffer.as_mut().filter(|held| held.size() >= FIRST_BYTES) {
            let room = if needs > buffer.size() { 1 } else { needs - present };
            if buffer.bytes.try_reclaim(room) {
                return;
            }
        }
        let size = match needs {
            _ if needs <= FIRST_BYTES || present < FIRST_BYTES / 2 => FIRST_BYTES,
            ..=KEPT_BYTES_MAX => needs.next_power_of_two().min(KEPT_BYTES_MAX),
            _ => needs.min(KEPT_BYTES_MAX.max(2 * present)),
        };
        let next = if let Some(held) = self.buffer.as_mut().filter(|b| b.reservation.is_overdrawn())
        {
            Buffer::allocate(held.reservation.pass_overdraft(size))
        } else if let Some(spare) = Buffer::spare(size, budget) {
            spare
        } else if let Some(reservation) = reserve_now(size, budget) {
            Buffer::allocate(reservation)
        } else {
            self.is_waiting_for_budget = true;
            let mut reservation = budget.charge(0);
            reservation.grow(size).await;
            Buffer::allocate(reservation)
        };
        self.move_to(Some(next));
    }

    fn move_to(&mut self, mut next: Option<Buffer>) {
        if let Some(next) = &mut next {
            next.bytes.extend_from_slice(self.bytes());
        }
        let previous = std::mem::replace(&mut self.buffer, next);
        self.lent.extend(previous.and_then(Buffer::recycle));
    }
}
