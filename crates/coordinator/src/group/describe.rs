//! Groups as administrators see them.

use super::{Blob, GroupId, Identity, Shard, Text};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupState {
    /// It has no members.
    Empty,
    /// It waits for its members to join again.
    PreparingRebalance,
    /// It waits for its leader's assignment.
    CompletingRebalance,
    Stable,
}

impl GroupState {
    /// As the protocol spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::PreparingRebalance => "PreparingRebalance",
            Self::CompletingRebalance => "CompletingRebalance",
            Self::Stable => "Stable",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listing {
    pub id: GroupId,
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
    pub fn describe(&self, id: &str) -> Option<Description> {
        self.groups.get(id).map(|group| group.classic.describe())
    }

    pub fn list(&self) -> Vec<Listing> {
        self.groups.values().map(|group| group.classic.listing()).collect()
    }
}
