//! The founding of a quorum, as each of its voters remembers it.

use std::collections::BTreeMap;

use klamm_types::{ClusterId, IncarnationId};
use openraft::EntryPayload;
use serde::{Deserialize, Serialize};

use crate::raft::{Entry, LeaderId, LogId, Membership, Seat, VoterId};

/// Tells one Raft history from every other, even of the same cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FormationId([u8; 16]);

impl FormationId {
    pub fn random() -> Self {
        Self(IncarnationId::random().0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Formation {
    pub id: FormationId,
    pub cluster: ClusterId,
    /// How many formations of this cluster came before. A later one supersedes them.
    pub rebuilds: u32,
    pub founders: BTreeMap<VoterId, Seat>,
}

/// What messages carry of a formation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lineage {
    pub id: FormationId,
    pub cluster: ClusterId,
    pub rebuilds: u32,
}

impl Lineage {
    pub fn supersedes(&self, other: &Self) -> bool {
        self.cluster == other.cluster && self.rebuilds > other.rebuilds
    }
}

impl Formation {
    pub fn new(cluster: Option<ClusterId>, founders: BTreeMap<VoterId, Seat>) -> Self {
        let cluster = cluster.unwrap_or_else(ClusterId::random);
        Self { id: FormationId::random(), cluster, rebuilds: 0, founders }
    }

    /// The formation that follows this one, with one voter.
    pub fn rebuilt(&self, survivor: VoterId, seat: Seat) -> Self {
        let next = Self::new(Some(self.cluster.clone()), [(survivor, seat)].into());
        Self { rebuilds: self.rebuilds.saturating_add(1), ..next }
    }

    pub fn lineage(&self) -> Lineage {
        Lineage { id: self.id, cluster: self.cluster.clone(), rebuilds: self.rebuilds }
    }

    /// The entry that starts the log. Every founder writes the very same one for itself, so each
    /// is a voter before it has heard from a leader. `None` for anybody else.
    pub fn first_entry(&self, voter: VoterId) -> Option<Entry> {
        let (&node_id, _) =
            self.founders.first_key_value().filter(|_| self.founders.contains_key(&voter))?;
        let payload = EntryPayload::Membership(Membership::from(self.founders.clone()));
        Some(Entry { log_id: LogId::new(LeaderId { term: 0, node_id }, 0), payload })
    }
}

/// Who this node is in which formation. It is stored before the node's first vote.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Enrolment {
    pub voter: VoterId,
    pub formation: Formation,
    /// While this is set, the other files may be of either formation.
    pub is_being_rebuilt: bool,
}

impl Enrolment {
    pub fn new(voter: VoterId, formation: Formation) -> Self {
        Self { voter, formation, is_being_rebuilt: false }
    }
}
