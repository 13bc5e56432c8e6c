//! SyncGroup, the second half of a rebalance: passing on the leader's assignment.

use std::mem;

use klamm_protocol::ErrorCode;

use super::{ClassicGroup, Timer};
use crate::group::{Blob, GroupState, Identity, MemberId, Step, Text};
use crate::runtime::Ticket;

#[derive(Debug)]
pub struct SyncRequest {
    pub member: Identity,
    pub generation: i32,
    /// Checked if given.
    pub protocol_type: Option<Text>,
    /// Checked if given.
    pub protocol: Option<Text>,
    /// Only the leader's count. A member that it leaves out gets an empty one.
    pub assignments: Vec<(MemberId, Blob)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Synced {
    pub protocol_type: Text,
    pub protocol: Text,
    pub assignment: Blob,
}

impl ClassicGroup {
    pub fn sync(&mut self, sync: SyncRequest, ticket: Ticket<Synced>, step: &mut Step) {
        if let Err(error) = self.admit_sync(&sync) {
            return step.reply(ticket, Err(error));
        }
        let id = sync.member.member_id;
        self.unsynced.remove(&id);
        if self.unsynced.is_empty() {
            self.timers.cancel(&Timer::Sync);
        }
        if self.state == GroupState::Stable {
            return self.send_assignment(&id, ticket, step);
        }
        if let Some(earlier) = self.syncs.insert(id.clone(), ticket) {
            step.reply(earlier, Err(ErrorCode::RebalanceInProgress));
        }
        if self.members.is_leader(&id) {
            for (id, assignment) in sync.assignments {
                self.members.assign(&id, assignment);
            }
            self.state = GroupState::Stable;
            self.store(step);
            for (id, ticket) in mem::take(&mut self.syncs) {
                self.send_assignment(&id, ticket, step);
            }
        }
    }

    fn admit_sync(&self, sync: &SyncRequest) -> Result<(), ErrorCode> {
        self.check_member(&sync.member, sync.generation)?;
        let differs = |theirs: Option<&Text>, ours| theirs.zip(ours).is_some_and(|(a, b)| a != b);
        if differs(sync.protocol_type.as_ref(), Some(&self.protocol_type))
            || differs(sync.protocol.as_ref(), self.protocol.as_ref())
        {
            return Err(ErrorCode::InconsistentGroupProtocol);
        }
        if self.state == GroupState::PreparingRebalance {
            return Err(ErrorCode::RebalanceInProgress);
        }
        Ok(())
    }

    fn send_assignment(&mut self, id: &MemberId, ticket: Ticket<Synced>, step: &mut Step) {
        self.renew_session(id, step.now);
        let synced = self.members.get(id).map(|member| Synced {
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone().unwrap_or_default(),
            assignment: member.assignment.clone(),
        });
        step.reply(ticket, synced.ok_or(ErrorCode::UnknownMemberId));
    }

    /// Heartbeats alone must not let a member sit on partitions that it never asked for.
    pub(super) fn expire_sync(&mut self, step: &mut Step) {
        for id in mem::take(&mut self.unsynced) {
            tracing::info!(group = ?self.id, member = ?id, "removing a member that did not sync");
            self.remove_member(&id, ErrorCode::UnknownMemberId, step);
        }
        self.rebalance("a member did not sync", step);
    }
}
