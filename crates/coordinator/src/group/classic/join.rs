//! JoinGroup: who may join, and whether that calls for a rebalance.

use std::time::Duration;

use klamm_config::GroupSettings;
use klamm_protocol::ErrorCode;

use super::members::Member;
use super::{ClassicGroup, Protocol, Timer};
use crate::group::{Blob, GroupState, Identity, MemberId, Step, Text};
use crate::runtime::Ticket;
use crate::wire::TEXT_BYTES_MAX;

/// A new member cannot send heartbeats while its join waits, and may have given up without our
/// knowing. This is how long it is kept; the figure is Kafka's.
const NEW_MEMBER_TIMEOUT: Duration = Duration::from_secs(300);
/// How much of a client's name goes into its member id.
const ID_PREFIX_BYTES_MAX: usize = 512;

#[derive(Clone, Debug)]
pub struct Join {
    pub member: Identity,
    pub client_id: Text,
    pub client_host: Text,
    pub session_timeout: Duration,
    pub rebalance_timeout: Duration,
    pub protocol_type: Text,
    /// The most preferred first.
    pub protocols: Vec<Protocol>,
    /// Whether the client understands [`JoinOutcome::MemberIdRequired`].
    pub can_retry_with_id: bool,
    /// Whether the client understands [`Joined::skip_assignment`].
    pub can_skip_assignment: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JoinOutcome {
    Joined(Joined),
    /// The client must join again with this id, so that its retries do not each add a member.
    MemberIdRequired(MemberId),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Joined {
    pub member_id: MemberId,
    pub generation: i32,
    pub protocol_type: Text,
    pub protocol: Text,
    pub leader: MemberId,
    /// Tells a static leader that has restarted that the assignment stands.
    pub skip_assignment: bool,
    /// Empty unless this member is the leader.
    pub members: Vec<JoinedMember>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JoinedMember {
    pub identity: Identity,
    pub metadata: Blob,
}

impl Join {
    /// What can be checked without the group.
    pub(in crate::group) fn check(&self, settings: &GroupSettings) -> Result<(), ErrorCode> {
        if !(settings.session_timeout_min..=settings.session_timeout_max)
            .contains(&self.session_timeout)
        {
            return Err(ErrorCode::InvalidSessionTimeout);
        }
        let mut stored = [&self.client_id, &self.client_host, &self.protocol_type]
            .into_iter()
            .chain([&self.member.member_id])
            .chain(&self.member.instance_id)
            .chain(self.protocols.iter().map(|protocol| &protocol.name));
        if stored.any(|text| text.len() > TEXT_BYTES_MAX) {
            return Err(ErrorCode::InvalidRequest);
        }
        Ok(())
    }

    pub(in crate::group) fn member_id_from(&self, random: u128) -> MemberId {
        let name = self.member.instance_id.as_ref().unwrap_or(&self.client_id);
        let prefix = &name[..name.floor_char_boundary(ID_PREFIX_BYTES_MAX)];
        let suffix = uuid::Builder::from_random_bytes(random.to_be_bytes()).into_uuid();
        format!("{prefix}-{suffix}").into()
    }

    fn into_member(self, member_id: MemberId) -> Member {
        Member {
            identity: Identity { member_id, ..self.member },
            client_id: self.client_id,
            client_host: self.client_host,
            session_timeout: self.session_timeout,
            rebalance_timeout: self.rebalance_timeout,
            protocols: self.protocols,
            assignment: Blob::default(),
            is_new: true,
        }
    }
}

impl ClassicGroup {
    /// `fresh_id` is used if the client has no member id.
    pub fn join(
        &mut self,
        join: Join,
        fresh_id: &MemberId,
        settings: &GroupSettings,
        ticket: Ticket<JoinOutcome>,
        step: &mut Step,
    ) {
        let Identity { member_id, instance_id } = join.member.clone();
        if let Err(error) = self.admit(&join, settings) {
            if error == ErrorCode::GroupMaxSizeReached {
                self.remove_member(&member_id, ErrorCode::GroupMaxSizeReached, step);
                self.forget_pending(&member_id, step);
            }
            return step.reply(ticket, Err(error));
        }
        if !member_id.is_empty() {
            return if instance_id.is_none() && self.pending.remove(&member_id) {
                self.timers.cancel(&Timer::Pending(member_id.clone()));
                self.add_member(join, member_id, settings, ticket, step);
            } else {
                self.rejoin(join, ticket, step);
            };
        }
        match instance_id.map(|instance_id| self.members.with_instance(&instance_id).cloned()) {
            Some(Some(old_id)) => self.replace_static(&old_id, join, fresh_id, ticket, step),
            None if join.can_retry_with_id => {
                self.pending.insert(fresh_id.clone());
                self.timers.set(Timer::Pending(fresh_id.clone()), step.now + join.session_timeout);
                step.reply(ticket, Ok(JoinOutcome::MemberIdRequired(fresh_id.clone())));
            }
            _ => self.add_member(join, fresh_id.clone(), settings, ticket, step),
        }
    }

    fn admit(&self, join: &Join, settings: &GroupSettings) -> Result<(), ErrorCode> {
        let id = &join.member.member_id;
        if self.is_vacant() && !id.is_empty() {
            return Err(ErrorCode::UnknownMemberId);
        }
        let has_room = match self.state {
            GroupState::Empty => true,
            // The first to join again keep their places, which is how a group shrinks to a limit.
            GroupState::PreparingRebalance => {
                self.joins.contains_key(id) || self.joins.len() < settings.size_max
            }
            GroupState::CompletingRebalance | GroupState::Stable => {
                self.members.get(id).is_some() || self.members.len() < settings.size_max
            }
        };
        if !has_room {
            return Err(ErrorCode::GroupMaxSizeReached);
        }
        let type_fits = match self.state {
            GroupState::Empty => !join.protocol_type.is_empty(),
            _ => join.protocol_type == self.protocol_type,
        };
        if !type_fits || !join.protocols.iter().any(|offered| self.members.all_offer(&offered.name))
        {
            return Err(ErrorCode::InconsistentGroupProtocol);
        }
        Ok(())
    }

    pub fn is_pending(&self, id: &str) -> bool {
        self.pending.contains(id)
    }

    pub fn forget_pending(&mut self, id: &MemberId, step: &mut Step) {
        self.pending.remove(id);
        self.timers.cancel(&Timer::Pending(id.clone()));
        self.end_joining_if_all_joined(step);
    }

    fn add_member(
        &mut self,
        join: Join,
        id: MemberId,
        settings: &GroupSettings,
        ticket: Ticket<JoinOutcome>,
        step: &mut Step,
    ) {
        self.protocol_type = join.protocol_type.clone();
        self.members.insert(join.into_member(id.clone()));
        self.timers.set(Timer::Session(id.clone()), step.now + NEW_MEMBER_TIMEOUT);
        self.gather(settings.initial_rebalance_delay, step.now);
        self.park_join(id, ticket, "a member joined", step);
    }

    fn rejoin(&mut self, join: Join, ticket: Ticket<JoinOutcome>, step: &mut Step) {
        let member = match self.members.identify(&join.member) {
            Ok(member) => member,
            Err(error) => return step.reply(ticket, Err(error)),
        };
        let id = member.id().clone();
        // A member that has nothing new to say has only lost our reply. But a leader joins a
        // stable group to have it rebalance, for example when a topic has grown.
        let is_retry = member.protocols == join.protocols
            && match self.state {
                GroupState::CompletingRebalance => true,
                GroupState::Stable => !self.members.is_leader(&id),
                GroupState::Empty | GroupState::PreparingRebalance => false,
            };
        if is_retry {
            return step.reply(ticket, Ok(JoinOutcome::Joined(self.joined(id))));
        }
        let (identity, is_new) = (member.identity.clone(), member.is_new);
        self.members.insert(Member { identity, is_new, ..join.into_member(id.clone()) });
        self.park_join(id, ticket, "a member joined again", step);
    }

    /// A restarted static member takes over its old self's place and assignment under a new id,
    /// which fences the old process if it still runs.
    fn replace_static(
        &mut self,
        old_id: &MemberId,
        join: Join,
        id: &MemberId,
        ticket: Ticket<JoinOutcome>,
        step: &mut Step,
    ) {
        let was_leader = self.members.is_leader(old_id);
        let can_skip_assignment = join.can_skip_assignment;
        if self.unsynced.contains(old_id) {
            self.unsynced.insert(id.clone());
        }
        let old = self.remove_member(old_id, ErrorCode::FencedInstanceId, step);
        let assignment = old.map(|old| old.assignment).unwrap_or_default();
        self.members.insert(Member { assignment, is_new: false, ..join.into_member(id.clone()) });
        if was_leader {
            self.members.elect(id);
        }
        self.renew_session(id, step.now);

        if self.state != GroupState::Stable || self.members.choose_protocol() != self.protocol {
            return self.park_join(id.clone(), ticket, "a static member restarted", step);
        }
        self.store(step);
        let mut joined = self.joined(id.clone());
        if was_leader && can_skip_assignment {
            joined.skip_assignment = true;
        } else if was_leader {
            // An older client would compute an assignment that nobody gets, so it must not learn
            // that it leads.
            joined.leader = old_id.clone();
            joined.members.clear();
        }
        step.reply(ticket, Ok(JoinOutcome::Joined(joined)));
    }

    fn park_join(&mut self, id: MemberId, ticket: Ticket<JoinOutcome>, why: &str, step: &mut Step) {
        if let Some(earlier) = self.joins.insert(id, ticket) {
            step.reply(earlier, Err(ErrorCode::RebalanceInProgress));
        }
        self.rebalance(why, step);
    }

    /// This generation, as one member is to see it.
    pub(super) fn joined(&self, member_id: MemberId) -> Joined {
        let describe = |member: &Member| JoinedMember {
            identity: member.identity.clone(),
            metadata: member.metadata(self.protocol.as_ref()),
        };
        let is_leader = self.members.is_leader(&member_id);
        Joined {
            member_id,
            generation: self.generation,
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone().unwrap_or_default(),
            leader: self.members.leader().cloned().unwrap_or_default(),
            skip_assignment: false,
            members: if is_leader {
                self.members.iter().map(describe).collect()
            } else {
                Vec::new()
            },
        }
    }
}
