//! A group under the classic protocol, in which the members choose the assignment.
//!
//! ```text
//!            a join                     all have joined, or time is up
//!   Empty ──────────► PreparingRebalance ──────────────► CompletingRebalance
//!     ▲                  │   ▲    ▲                          │        │
//!     └──────────────────┘   │    └──── members change ──────┘        │ the leader syncs
//!        nobody joined       └───────── members change ───── Stable ◄─┘
//! ```
//!
//! Only `Stable` and `Empty` are written to the log. A new coordinator starts from the last of
//! them, and members that were further along join again.

mod join;
mod members;
mod rebalance;
mod session;
mod store;
mod sync;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use klamm_types::Timestamp;

pub use join::{Join, JoinOutcome, Joined, JoinedMember};
pub use members::Protocol;
pub use store::{StoredGroup, StoredMember};
pub use sync::{SyncRequest, Synced};

use self::members::Members;
use self::rebalance::Gathering;
use super::embedded::{CONSUMER, Subscribed};
use super::{
    Blob, Description, GroupId, GroupKind, GroupState, Listing, MemberDescription, MemberId, Step,
    Text,
};
use crate::runtime::Ticket;
use crate::timers::Timers;

/// The least by which a deadline is put off, so that a timeout of zero makes no busy loop.
const EXTENSION_MIN: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub struct ClassicGroup {
    id: GroupId,
    state: GroupState,
    generation: i32,
    /// Set by the first member, and kept when the group empties.
    protocol_type: Text,
    /// The choice of this generation. `None` if it has no members.
    protocol: Option<Text>,
    members: Members,
    /// Ids that clients were told to come back with. A rebalance waits for them too.
    pending: BTreeSet<MemberId>,
    /// Invariant: only of members, and only in `PreparingRebalance`.
    joins: BTreeMap<MemberId, Ticket<JoinOutcome>>,
    /// Invariant: only of members, and only in `CompletingRebalance`.
    syncs: BTreeMap<MemberId, Ticket<Synced>>,
    /// Members that have yet to ask for this generation's assignment.
    unsynced: BTreeSet<MemberId>,
    /// Set during the rebalance that follows `Empty`.
    gathering: Option<Gathering>,
    timers: Timers<Timer>,
    /// What the log holds.
    stored: Option<Arc<StoredGroup>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Session(MemberId),
    Pending(MemberId),
    /// The end of `PreparingRebalance`.
    Join,
    /// The time by which every member must have asked for its assignment.
    Sync,
}

impl ClassicGroup {
    pub fn new(id: GroupId) -> Self {
        Self {
            id,
            state: GroupState::Empty,
            generation: 0,
            protocol_type: Text::default(),
            protocol: None,
            members: Members::default(),
            pending: BTreeSet::new(),
            joins: BTreeMap::new(),
            syncs: BTreeMap::new(),
            unsynced: BTreeSet::new(),
            gathering: None,
            timers: Timers::default(),
            stored: None,
        }
    }

    pub fn is_vacant(&self) -> bool {
        self.state == GroupState::Empty && self.pending.is_empty() && self.stored.is_none()
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.timers.next_deadline()
    }

    pub fn expire(&mut self, step: &mut Step) {
        while let Some(timer) = self.timers.pop_due(step.now) {
            match timer {
                Timer::Session(member) => self.expire_session(&member, step),
                Timer::Pending(member) => self.forget_pending(&member, step),
                Timer::Join => self.expire_join(step),
                Timer::Sync => self.expire_sync(step),
            }
        }
    }

    pub fn generation(&self) -> i32 {
        self.generation
    }

    pub fn member_count(&self) -> usize {
        self.members.len()
    }

    /// Whether it has no members, and nobody is on the way in.
    pub fn is_idle(&self) -> bool {
        self.state == GroupState::Empty && self.pending.is_empty()
    }

    pub fn state(&self) -> GroupState {
        self.state
    }

    /// When an empty group lost its last member, if it ever had one.
    pub fn emptied_at(&self) -> Option<Timestamp> {
        self.stored.as_ref().filter(|_| self.state == GroupState::Empty)?.stored_at
    }

    /// `None` where that cannot be told, as for members that are not consumers.
    pub fn subscribed_topics(&self) -> Option<BTreeSet<Text>> {
        let mut topics = BTreeSet::new();
        for (join, _) in self.memberships() {
            let favourite = join.protocols.first().filter(|_| self.is_of_consumers())?;
            topics.extend(Subscribed::parse(&favourite.metadata).ok()?.topics);
        }
        Some(topics)
    }

    pub fn is_of_consumers(&self) -> bool {
        &*self.protocol_type == CONSUMER
    }

    /// Each member as the join that would make it, and its assignment.
    pub fn memberships(&self) -> impl Iterator<Item = (Join, Blob)> {
        self.members.iter().map(|member| {
            let join = Join {
                member: member.identity.clone(),
                client_id: member.client_id.clone(),
                client_host: member.client_host.clone(),
                session_timeout: member.session_timeout,
                rebalance_timeout: member.rebalance_timeout,
                protocol_type: self.protocol_type.clone(),
                protocols: member.protocols.clone(),
                can_retry_with_id: true,
                can_skip_assignment: true,
            };
            (join, member.assignment.clone())
        })
    }

    pub fn listing(&self) -> Listing {
        Listing {
            id: self.id.clone(),
            kind: GroupKind::Classic,
            state: self.state,
            protocol_type: self.protocol_type.clone(),
        }
    }

    pub fn describe(&self) -> Description {
        let protocol = self.protocol.as_ref().filter(|_| self.state == GroupState::Stable);
        let members = self.members.iter().map(|member| MemberDescription {
            identity: member.identity.clone(),
            client_id: member.client_id.clone(),
            client_host: member.client_host.clone(),
            metadata: member.metadata(protocol),
            assignment: protocol.map(|_| member.assignment.clone()).unwrap_or_default(),
        });
        Description {
            state: self.state,
            protocol_type: self.protocol_type.clone(),
            protocol: protocol.cloned().unwrap_or_default(),
            members: members.collect(),
        }
    }
}
