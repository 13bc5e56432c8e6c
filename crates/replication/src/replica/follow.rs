//! A follower makes its log a prefix of the leader's, and keeps it one.

use klamm_storage::{Access, Copied, EpochEnd, StorageError};
use klamm_types::{LeaderEpoch, Offset, Timestamp};

use super::Replica;

/// Where a reader stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FetchPosition {
    pub offset: Offset,
    /// The epoch that the reader takes to be current.
    pub leader_epoch: Option<LeaderEpoch>,
    /// The epoch of the reader's last record, by which the leader sees whether their logs agree.
    pub last_epoch: Option<LeaderEpoch>,
}

impl Replica {
    /// What to ask the leader for. `None` unless this replica follows one and may vouch for its
    /// whole log.
    pub fn fetch_position(&self) -> Option<FetchPosition> {
        let follows = self.state.leader.is_some_and(|leader| leader != self.node);
        (follows && !self.wants_flush()).then(|| FetchPosition {
            offset: self.log.end(),
            leader_epoch: Some(self.state.leader_epoch),
            last_epoch: self.log.last_epoch(),
        })
    }

    /// Takes the answer of the leader of `epoch`, who found no divergence. False if it is stale.
    pub fn accept(
        &mut self,
        epoch: LeaderEpoch,
        copied: &mut Copied<'_>,
        high_watermark: Offset,
        now: Timestamp,
        access: Access,
    ) -> Result<bool, StorageError> {
        if !self.follows(epoch) || !copied.continues(&self.log) {
            return Ok(false);
        }
        let written = self.log.append_copied(copied, now, access);
        self.require_flush_of(self.log.end());
        self.high_watermark = self.high_watermark.max(high_watermark.min(self.log.end()));
        written.map(|()| true)
    }

    /// Where to cut the log, given where the leader's records of some epoch end. One cut may not
    /// be enough: the next fetch finds out. `None` if the answer is to another position.
    pub fn divergence(&self, asked: FetchPosition, leaders: EpochEnd) -> Option<Offset> {
        let own = self.log.end_of_epoch(leaders.epoch);
        (self.fetch_position() == Some(asked))
            .then(|| own.end.min(leaders.end).max(self.log.start()))
    }

    /// Blocks.
    pub fn truncate(self, offset: Offset, now: Timestamp) -> Result<Self, StorageError> {
        let log = self.log.truncate(offset, now)?;
        let high_watermark = self.high_watermark.min(log.end());
        let mut replica = Self { high_watermark, flush_due: log.flushed(), log, ..self };
        replica.require_flush_of(replica.log.end());
        Ok(replica)
    }

    fn follows(&self, epoch: LeaderEpoch) -> bool {
        self.state.leader_epoch == epoch && self.leadership.is_none()
    }
}
