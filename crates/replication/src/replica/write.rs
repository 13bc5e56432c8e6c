//! A leader takes records, and says when they may be acknowledged.

use klamm_records::Batch;
use klamm_storage::{Access, AppendError as LogError, StorageError};
use klamm_types::{LeaderEpoch, Offset, Timestamp};

use super::{Now, Replica};
use crate::AppendError;

/// What a writer waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acks {
    Leader,
    All,
}

/// A batch that is in the leader's log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Appended {
    pub base: Offset,
    /// Follows the batch's last record.
    pub end: Offset,
    pub max_timestamp: Timestamp,
    pub log_start: Offset,
    /// Whether it could be acknowledged at once.
    pub is_acknowledged: bool,
    epoch: LeaderEpoch,
    acks: Acks,
    needs_flush: bool,
}

impl Replica {
    /// With `epoch`, only that term of leadership takes the batch.
    pub fn append(
        &mut self,
        batch: &Batch<'_>,
        acks: Acks,
        epoch: Option<LeaderEpoch>,
        now: Now,
        access: Access,
    ) -> Result<Result<Appended, AppendError>, StorageError> {
        let epoch = match self.admit(batch, acks, epoch) {
            Ok(epoch) => epoch,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let end_before = self.log.end();
        let place = match self.log.append(batch, epoch, now.wall, access) {
            Ok(place) => place,
            Err(LogError::Sequence(refusal)) => return Ok(Err(AppendError::Sequence(refusal))),
            Err(LogError::Storage(error)) => return Err(error),
        };
        if let Some(leadership) = self.leadership.as_mut().filter(|_| place.end > end_before) {
            leadership.appended(place.end, now.instant);
        }
        let needs_flush = self.require_flush_of(place.end);
        self.advance_high_watermark();
        let mut appended = Appended {
            base: place.base,
            end: place.end,
            max_timestamp: place.max_timestamp,
            log_start: self.log.start(),
            is_acknowledged: false,
            epoch,
            acks,
            needs_flush,
        };
        appended.is_acknowledged = self.may_acknowledge(&appended) == Ok(true);
        Ok(Ok(appended))
    }

    fn admit(
        &self,
        batch: &Batch<'_>,
        acks: Acks,
        expected: Option<LeaderEpoch>,
    ) -> Result<LeaderEpoch, AppendError> {
        let epoch = self.leader_epoch().filter(|&epoch| expected.is_none_or(|e| e == epoch));
        let epoch = epoch.ok_or(AppendError::NotLeader)?;
        // This broker's own setting can only make it stricter than the controller's.
        let own_minimum = self.settings.min_insync_replicas.unwrap_or(0);
        let minimum = own_minimum.min(self.state.assignment.replication_factor());
        if acks == Acks::All && self.state.isr.len() < minimum.max(self.state.min_isr) {
            return Err(AppendError::TooFewReplicas);
        }
        if batch.header().size() as u64 > self.settings.segment_bytes {
            return Err(AppendError::LargerThanSegment);
        }
        Ok(epoch)
    }

    /// False while the batch has to wait. Only its own epoch can vouch for it: under a later one
    /// the high watermark may have passed over other records at those offsets.
    pub fn may_acknowledge(&self, appended: &Appended) -> Result<bool, AppendError> {
        if self.leader_epoch() != Some(appended.epoch) {
            return Err(AppendError::NotLeader);
        }
        if appended.needs_flush && self.log.flushed() < appended.end {
            return self.log.check_healthy().map(|()| false).map_err(|_| AppendError::Disk);
        }
        match appended.acks {
            Acks::All if self.high_watermark < appended.end && self.state.is_under_min_isr() => {
                Err(AppendError::TooFewReplicasAfterAppend)
            }
            Acks::All => Ok(self.high_watermark >= appended.end),
            Acks::Leader => Ok(true),
        }
    }
}
