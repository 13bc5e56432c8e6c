//! Appending batches that another log has numbered.

use klamm_records::{Batch, BatchError, Header};
use klamm_types::{LeaderEpoch, Timestamp};

use super::Log;
use crate::disk::Access;
use crate::error::Result;

/// Consecutive batches from a leader, whose CRCs hold.
pub struct Copied<'a> {
    bytes: &'a [u8],
    headers: Vec<Header>,
}

impl<'a> Copied<'a> {
    /// Takes the whole batches at the start of `bytes`, as far as they continue each other and
    /// are from `epoch` or earlier. A later one was written after the leader cut its own log.
    pub fn check(bytes: &'a [u8], epoch: LeaderEpoch) -> Result<Self, BatchError> {
        let (mut headers, mut size) = (Vec::<Header>::new(), 0);
        while size < bytes.len() {
            let header = match Batch::parse(&bytes[size..]) {
                Ok(batch) => *batch.header(),
                Err(_) if size > 0 => break,
                Err(error) => return Err(error),
            };
            let continues = |last: &Header| {
                last.next_offset() == header.base_offset()
                    && last.leader_epoch() <= header.leader_epoch()
            };
            if header.leader_epoch() > Some(epoch)
                || header.next_offset() <= header.base_offset()
                || !headers.last().is_none_or(continues)
            {
                break;
            }
            size += header.size();
            headers.push(header);
        }
        Ok(Self { bytes: &bytes[..size], headers })
    }

    pub fn is_empty(&self) -> bool {
        self.headers.is_empty()
    }

    /// Whether the first batch is the next one that `log` needs.
    pub fn continues(&self, log: &Log) -> bool {
        self.headers.first().is_none_or(|first| log.check_continues(first).is_ok())
    }
}

impl Log {
    /// Writes batches as they are, with one call for each segment that they go to. What was
    /// written leaves `copied`, so that the rest can follow an error.
    pub fn append_copied(
        &mut self,
        copied: &mut Copied<'_>,
        now: Timestamp,
        access: Access,
    ) -> Result<()> {
        assert!(copied.continues(self), "the caller checks this under the same lock");
        while let Some(first) = copied.headers.first() {
            if self.active.is_full(first, &self.limits, now) {
                self.roll();
            }
            let room = self.limits.bytes.saturating_sub(self.active.summary.size);
            let (mut count, mut size) = (1, first.size());
            for next in &copied.headers[1..] {
                if (size + next.size()) as u64 > room {
                    break;
                }
                (count, size) = (count + 1, size + next.size());
            }
            let (run, rest) = copied.bytes.split_at(size);
            self.write(run, &[], access)?;
            copied.bytes = rest;
            copied.headers.drain(..count).for_each(|header| self.note(&header, now));
        }
        Ok(())
    }
}
