//! Groups as administrators see them.

use super::embedded::CONSUMER;
use super::{Blob, ConsumerDescription, GroupId, Identity, Shard, Text};
use crate::runtime::Topics;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupState {
    /// It has no members.
    Empty,
    /// It waits for its members to join again.
    PreparingRebalance,
    /// It waits for its leader's assignment.
    CompletingRebalance,
    /// Under the new protocol: it has no target assignment for its epoch yet.
    Assigning,
    /// Under the new protocol: members are on their way to their targets.
    Reconciling,
    Stable,
}

impl GroupState {
    /// As the protocol spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::PreparingRebalance => "PreparingRebalance",
            Self::CompletingRebalance => "CompletingRebalance",
            Self::Assigning => "Assigning",
            Self::Reconciling => "Reconciling",
            Self::Stable => "Stable",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupKind {
    Classic,
    Consumer,
}

impl GroupKind {
    /// As the protocol spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::Consumer => "consumer",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listing {
    pub id: GroupId,
    pub kind: GroupKind,
    pub state: GroupState,
    /// Empty if the group never had a member.
    pub protocol_type: Text,
}

/// The protocol, and the members' metadata and assignments, are empty unless the group is stable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Description {
    pub state: GroupState,
    pub protocol_type: Text,
    pub protocol: Text,
    pub members: Vec<MemberDescription>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberDescription {
    pub identity: Identity,
    pub client_id: Text,
    pub client_host: Text,
    pub metadata: Blob,
    pub assignment: Blob,
}

impl Shard {
    /// `None` unless there is a classic group of that id.
    pub fn describe(&self, id: &str) -> Option<Description> {
        let group = self.groups.get(id).filter(|group| !group.consumer.exists())?;
        Some(group.classic.describe())
    }

    /// `None` unless there is a group of the new protocol.
    pub fn describe_consumers(&self, id: &str, topics: &dyn Topics) -> Option<ConsumerDescription> {
        let group = self.groups.get(id).filter(|group| group.consumer.exists())?;
        Some(group.consumer.describe(&self.settings, topics))
    }

    pub fn list(&self) -> Vec<Listing> {
        let listings = self.groups.iter().map(|(id, group)| match group.consumer.exists() {
            true => Listing {
                id: id.clone(),
                kind: GroupKind::Consumer,
                state: group.consumer.state(),
                protocol_type: CONSUMER.into(),
            },
            false => group.classic.listing(),
        });
        listings.collect()
    }
}
