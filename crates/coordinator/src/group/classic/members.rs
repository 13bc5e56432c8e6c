//! The members of a group, and what they have in common.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use klamm_protocol::ErrorCode;

use crate::group::{Blob, Identity, MemberId, Text};

/// A way to assign work, such as `range`, and what the leader needs to know of a member for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Protocol {
    pub name: Text,
    pub metadata: Blob,
}

#[derive(Debug)]
pub struct Member {
    pub identity: Identity,
    pub client_id: Text,
    pub client_host: Text,
    pub session_timeout: Duration,
    pub rebalance_timeout: Duration,
    /// The most preferred first.
    pub protocols: Vec<Protocol>,
    pub assignment: Blob,
    /// Whether it has yet to be part of a generation.
    pub is_new: bool,
}

impl Member {
    pub fn id(&self) -> &MemberId {
        &self.identity.member_id
    }

    pub fn metadata(&self, protocol: Option<&Text>) -> Blob {
        let offered = self.protocols.iter().find(|offered| Some(&offered.name) == protocol);
        offered.map(|offered| offered.metadata.clone()).unwrap_or_default()
    }

    fn protocol_names(&self) -> BTreeSet<&Text> {
        self.protocols.iter().map(|protocol| &protocol.name).collect()
    }
}

#[derive(Debug, Default)]
pub struct Members {
    by_id: BTreeMap<MemberId, Member>,
    by_instance: BTreeMap<Text, MemberId>,
    /// How many members offer each protocol. Invariant: one is offered by all.
    offers: BTreeMap<Text, usize>,
    /// Invariant: a member, if there is any.
    leader: Option<MemberId>,
}

impl Members {
    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Member> {
        self.by_id.values()
    }

    pub fn get(&self, id: &str) -> Option<&Member> {
        self.by_id.get(id)
    }

    pub fn with_instance(&self, instance_id: &str) -> Option<&MemberId> {
        self.by_instance.get(instance_id)
    }

    /// A static member is fenced once another process has joined under its instance id.
    pub fn identify(&self, identity: &Identity) -> Result<&Member, ErrorCode> {
        if let Some(instance_id) = &identity.instance_id
            && *self.with_instance(instance_id).ok_or(ErrorCode::UnknownMemberId)?
                != identity.member_id
        {
            return Err(ErrorCode::FencedInstanceId);
        }
        self.get(&identity.member_id).ok_or(ErrorCode::UnknownMemberId)
    }

    pub fn leader(&self) -> Option<&MemberId> {
        self.leader.as_ref()
    }

    pub fn is_leader(&self, id: &str) -> bool {
        self.leader.as_deref() == Some(id)
    }

    pub fn elect(&mut self, id: &MemberId) {
        if self.by_id.contains_key(id) {
            self.leader = Some(id.clone());
        }
    }

    /// Takes the place of any member with the same id.
    pub fn insert(&mut self, member: Member) {
        let id = member.id().clone();
        let leader = self.leader.take().unwrap_or_else(|| id.clone());
        self.remove(&id);
        for name in member.protocol_names() {
            *self.offers.entry(name.clone()).or_default() += 1;
        }
        if let Some(instance_id) = &member.identity.instance_id {
            self.by_instance.insert(instance_id.clone(), id.clone());
        }
        self.by_id.insert(id, member);
        self.leader = Some(leader);
    }

    pub fn remove(&mut self, id: &str) -> Option<Member> {
        let member = self.by_id.remove(id)?;
        for name in member.protocol_names() {
            match self.offers.get_mut(name) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(self.offers.remove(name)),
            }
        }
        if let Some(instance_id) = &member.identity.instance_id {
            self.by_instance.remove(instance_id);
        }
        if self.is_leader(id) {
            self.leader = self.by_id.keys().next().cloned();
        }
        Some(member)
    }

    /// Makes them all members of a new generation, which has no assignment yet.
    pub fn start_generation(&mut self) {
        for member in self.by_id.values_mut() {
            member.is_new = false;
            member.assignment = Blob::default();
        }
    }

    pub fn assign(&mut self, id: &str, assignment: Blob) {
        if let Some(member) = self.by_id.get_mut(id) {
            member.assignment = assignment;
        }
    }

    pub fn rebalance_timeout(&self) -> Duration {
        self.iter().map(|member| member.rebalance_timeout).max().unwrap_or_default()
    }

    pub fn all_offer(&self, protocol: &str) -> bool {
        self.offers.get(protocol).copied().unwrap_or(0) == self.len()
    }

    /// Each member votes for its favourite among the protocols that all offer.
    pub fn choose_protocol(&self) -> Option<Text> {
        let mut votes = BTreeMap::<&Text, usize>::new();
        for member in self.iter() {
            let favourite =
                member.protocols.iter().find(|offered| self.all_offer(&offered.name))?;
            *votes.entry(&favourite.name).or_default() += 1;
        }
        let winner = votes.into_iter().min_by_key(|&(_, votes)| Reverse(votes));
        winner.map(|(name, _)| name.clone())
    }
}
