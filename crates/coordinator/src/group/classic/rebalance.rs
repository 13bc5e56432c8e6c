//! The first half of a rebalance: waiting for the members to join, and starting a generation.

use std::mem;
use std::time::{Duration, Instant};

use klamm_protocol::ErrorCode;

use super::{ClassicGroup, EXTENSION_MIN, JoinOutcome, Timer};
use crate::group::{GroupState, Step};

/// An empty group waits for as long as members keep arriving, so that an application that starts
/// many of them rebalances once.
#[derive(Debug)]
pub struct Gathering {
    delay: Duration,
    /// When the first member would give up.
    limit: Instant,
    has_grown: bool,
}

impl ClassicGroup {
    /// Notes that a member has been added.
    pub(super) fn gather(&mut self, delay: Duration, now: Instant) {
        if let Some(gathering) = &mut self.gathering {
            gathering.has_grown = true;
        } else if self.state == GroupState::Empty {
            let limit = now + self.members.rebalance_timeout();
            self.gathering = Some(Gathering { delay, limit, has_grown: false });
        }
    }

    /// Starts a rebalance, or moves along the one that has started.
    pub(super) fn rebalance(&mut self, why: &str, step: &mut Step) {
        if self.state != GroupState::PreparingRebalance {
            tracing::info!(group = ?self.id, generation = self.generation, "rebalancing: {why}");
            self.state = GroupState::PreparingRebalance;
            for (id, ticket) in mem::take(&mut self.syncs) {
                step.reply(ticket, Err(ErrorCode::RebalanceInProgress));
                self.renew_session(&id, step.now);
            }
            self.unsynced.clear();
            self.timers.cancel(&Timer::Sync);
            let wait = match &self.gathering {
                Some(gathering) => gathering.delay,
                None => self.members.rebalance_timeout(),
            };
            self.timers.set(Timer::Join, step.now + wait);
        }
        self.end_joining_if_all_joined(step);
    }

    pub(super) fn end_joining_if_all_joined(&mut self, step: &mut Step) {
        if self.state == GroupState::PreparingRebalance
            && self.gathering.is_none()
            && self.pending.is_empty()
            && self.joins.len() == self.members.len()
        {
            self.end_joining(step);
        }
    }

    pub(super) fn expire_join(&mut self, step: &mut Step) {
        if let Some(gathering) = &mut self.gathering
            && mem::take(&mut gathering.has_grown)
            && step.now < gathering.limit
        {
            return self.timers.set(Timer::Join, gathering.limit.min(step.now + gathering.delay));
        }
        self.gathering = None;

        // A static member keeps its place until its session ends.
        let late = self.members.iter().filter(|member| {
            member.identity.instance_id.is_none() && !self.joins.contains_key(member.id())
        });
        for id in Vec::from_iter(late.map(|member| member.id().clone())) {
            tracing::info!(group = ?self.id, member = ?id, "removing a member that did not rejoin");
            self.remove_member(&id, ErrorCode::UnknownMemberId, step);
        }
        if self.joins.is_empty() && !self.members.is_empty() {
            // Nobody is here who could lead.
            let extension = self.members.rebalance_timeout().max(EXTENSION_MIN);
            return self.timers.set(Timer::Join, step.now + extension);
        }
        self.end_joining(step);
    }

    fn end_joining(&mut self, step: &mut Step) {
        self.timers.cancel(&Timer::Join);
        // Negative generations mean "not a member".
        self.generation = self.generation.checked_add(1).unwrap_or(1);
        self.protocol = self.members.choose_protocol();
        let (generation, members) = (self.generation, self.members.len());
        tracing::info!(group = ?self.id, generation, members, "starting a generation");

        let joins = mem::take(&mut self.joins);
        let Some(first_joined) = joins.keys().next() else {
            self.state = GroupState::Empty;
            return self.store(step);
        };
        self.state = GroupState::CompletingRebalance;
        if !self.members.leader().is_some_and(|leader| joins.contains_key(leader)) {
            self.members.elect(first_joined);
        }
        self.members.start_generation();
        self.unsynced = self.members.iter().map(|member| member.id().clone()).collect();
        self.timers.set(Timer::Sync, step.now + self.members.rebalance_timeout());
        for (id, ticket) in joins {
            self.renew_session(&id, step.now);
            step.reply(ticket, Ok(JoinOutcome::Joined(self.joined(id))));
        }
    }
}
