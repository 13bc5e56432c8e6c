//! What the log keeps of a group, and how the group comes back from that.

use std::sync::Arc;
use std::time::Duration;

use klamm_protocol::ErrorCode;
use klamm_types::Timestamp;

use super::members::Member;
use super::{ClassicGroup, Protocol};
use crate::group::embedded::CONSUMER;
use crate::group::record::GroupRecord;
use crate::group::{Blob, GroupId, GroupState, Identity, MemberId, Step, Text};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredGroup {
    pub protocol_type: Text,
    pub generation: i32,
    pub protocol: Option<Text>,
    pub leader: Option<MemberId>,
    pub stored_at: Option<Timestamp>,
    pub members: Vec<StoredMember>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredMember {
    pub identity: Identity,
    pub client_id: Text,
    pub client_host: Text,
    pub rebalance_timeout: Duration,
    pub session_timeout: Duration,
    /// For the group's protocol. What the member offered besides is not kept.
    pub metadata: Blob,
    pub assignment: Blob,
}

impl ClassicGroup {
    pub(super) fn store(&mut self, step: &mut Step) {
        let members = self.members.iter().map(|member| StoredMember {
            identity: member.identity.clone(),
            client_id: member.client_id.clone(),
            client_host: member.client_host.clone(),
            rebalance_timeout: member.rebalance_timeout,
            session_timeout: member.session_timeout,
            metadata: member.metadata(self.protocol.as_ref()),
            assignment: member.assignment.clone(),
        });
        let stored = Arc::new(StoredGroup {
            protocol_type: self.protocol_type.clone(),
            generation: self.generation,
            protocol: self.protocol.clone(),
            leader: self.members.leader().cloned(),
            stored_at: Some(step.timestamp),
            members: members.collect(),
        });
        self.write(Some(stored), step);
    }

    /// No session runs until [`Self::resume`].
    pub fn from_stored(id: GroupId, stored: Option<Arc<StoredGroup>>) -> Self {
        let mut group = Self::new(id);
        let Some(stored) = stored else { return group };
        for member in stored.members.iter().cloned() {
            let name = stored.protocol.clone().unwrap_or_default();
            group.members.insert(Member {
                identity: member.identity,
                client_id: member.client_id,
                client_host: member.client_host,
                session_timeout: member.session_timeout,
                rebalance_timeout: member.rebalance_timeout,
                protocols: vec![Protocol { name, metadata: member.metadata }],
                assignment: member.assignment,
                is_new: false,
            });
        }
        if let Some(leader) = &stored.leader {
            group.members.elect(leader);
        }
        Self {
            state: if stored.members.is_empty() { GroupState::Empty } else { GroupState::Stable },
            generation: stored.generation,
            protocol_type: stored.protocol_type.clone(),
            protocol: stored.protocol.clone(),
            stored: Some(stored),
            ..group
        }
    }

    /// For members that are left over from a group of the new protocol.
    pub fn take_over(id: GroupId, members: StoredGroup, is_settled: bool, step: &mut Step) -> Self {
        let mut group = Self { stored: None, ..Self::from_stored(id, Some(Arc::new(members))) };
        group.store(step);
        group.resume(usize::MAX, step);
        if !is_settled {
            group.rebalance("the last member of the new protocol has gone", step);
        }
        group
    }

    /// Keeps the time that offsets expire from, in case the members on their way in never arrive.
    pub fn store_emptied(&mut self, at: Timestamp, step: &mut Step) {
        if self.members.is_empty() {
            self.protocol_type = CONSUMER.into();
        }
        let stored = Arc::new(StoredGroup {
            protocol_type: CONSUMER.into(),
            generation: 0,
            protocol: None,
            leader: None,
            stored_at: Some(at),
            members: Vec::new(),
        });
        self.write(Some(stored), step);
    }

    fn write(&mut self, stored: Option<Arc<StoredGroup>>, step: &mut Step) {
        let previous = std::mem::replace(&mut self.stored, stored.clone());
        let record = |stored| GroupRecord::Classic(self.id.clone(), stored);
        step.write(record(stored), record(previous));
    }

    /// Removes the group's record and its members. Those that wait are told to join again.
    pub fn dissolve(&mut self, step: &mut Step) {
        for id in Vec::from_iter(self.members.iter().map(|member| member.id().clone())) {
            self.remove_member(&id, ErrorCode::RebalanceInProgress, step);
        }
        if self.stored.is_some() {
            self.write(None, step);
        }
        *self = Self::new(self.id.clone());
    }

    /// Gives every member a whole session in which to find this coordinator.
    pub fn resume(&mut self, size_max: usize, step: &mut Step) {
        for id in Vec::from_iter(self.members.iter().map(|member| member.id().clone())) {
            self.renew_session(&id, step.now);
        }
        if self.members.len() > size_max {
            self.rebalance("the group is larger than group.max.size", step);
        }
    }

    /// Takes back a write that was to replace `stored`.
    pub fn revert(&mut self, stored: Option<Arc<StoredGroup>>, step: &mut Step) {
        if self.state == GroupState::Empty {
            // The members come back, and are removed again when their sessions end.
            *self = Self::from_stored(self.id.clone(), stored);
            self.resume(usize::MAX, step);
        } else {
            // A rebalance voids the assignment, which nobody has seen. Going back to the stored
            // members instead would fence static ones that have restarted since.
            self.stored = stored;
            self.rebalance("the group could not be stored", step);
        }
    }
}
