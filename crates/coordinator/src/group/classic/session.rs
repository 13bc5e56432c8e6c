//! How members stay in a group, and how they leave it.

use std::time::Instant;

use klamm_protocol::ErrorCode;

use super::members::Member;
use super::{ClassicGroup, EXTENSION_MIN, Timer};
use crate::group::{GroupState, Identity, MemberId, Step};

impl ClassicGroup {
    pub(super) fn check_member(&self, member: &Identity, generation: i32) -> Result<(), ErrorCode> {
        self.members.identify(member)?;
        if generation == self.generation { Ok(()) } else { Err(ErrorCode::IllegalGeneration) }
    }

    pub fn heartbeat(
        &mut self,
        member: &Identity,
        generation: i32,
        now: Instant,
    ) -> Result<(), ErrorCode> {
        self.check_member(member, generation)?;
        self.renew_session(&member.member_id, now);
        match self.state {
            GroupState::PreparingRebalance => Err(ErrorCode::RebalanceInProgress),
            _ => Ok(()),
        }
    }

    /// A member's commit also counts as a heartbeat.
    pub fn admit_commit(
        &mut self,
        member: &Identity,
        generation: i32,
        now: Instant,
    ) -> Result<(), ErrorCode> {
        if generation < 0 && self.state == GroupState::Empty {
            return Ok(());
        }
        self.check_member(member, generation)?;
        // Members commit before they join again, but must not before they know their partitions.
        if self.state == GroupState::CompletingRebalance {
            return Err(ErrorCode::RebalanceInProgress);
        }
        self.renew_session(&member.member_id, now);
        Ok(())
    }

    pub fn leave(&mut self, members: &[Identity], step: &mut Step) -> Vec<Result<(), ErrorCode>> {
        let size = self.members.len();
        let outcomes = members.iter().map(|member| self.remove_leaver(member, step)).collect();
        if self.members.len() < size {
            self.rebalance("a member left", step);
        } else {
            self.end_joining_if_all_joined(step);
        }
        outcomes
    }

    fn remove_leaver(&mut self, member: &Identity, step: &mut Step) -> Result<(), ErrorCode> {
        if self.pending.remove(&member.member_id) {
            self.timers.cancel(&Timer::Pending(member.member_id.clone()));
            return Ok(());
        }
        let id = match &member.instance_id {
            // An administrator removes a static member by its instance id alone.
            Some(instance_id) if member.member_id.is_empty() => {
                self.members.with_instance(instance_id).ok_or(ErrorCode::UnknownMemberId)?
            }
            _ => self.members.identify(member)?.id(),
        };
        self.remove_member(&id.clone(), ErrorCode::UnknownMemberId, step);
        Ok(())
    }

    pub(super) fn renew_session(&mut self, id: &MemberId, now: Instant) {
        if let Some(member) = self.members.get(id) {
            self.timers.set(Timer::Session(member.id().clone()), now + member.session_timeout);
        }
    }

    pub(super) fn expire_session(&mut self, id: &MemberId, step: &mut Step) {
        // A member that waits for our answer sends no heartbeats.
        let is_waiting = self.joins.contains_key(id) || self.syncs.contains_key(id);
        if let Some(member) = self.members.get(id).filter(|member| is_waiting && !member.is_new) {
            let timeout = member.session_timeout.max(EXTENSION_MIN);
            return self.timers.set(Timer::Session(id.clone()), step.now + timeout);
        }
        tracing::info!(group = ?self.id, member = ?id, "removing a member whose session expired");
        self.remove_member(id, ErrorCode::UnknownMemberId, step);
        self.rebalance("a member's session expired", step);
    }

    /// Answers the member's waiting requests with `error`. The caller sees to the rebalance.
    pub(super) fn remove_member(
        &mut self,
        id: &MemberId,
        error: ErrorCode,
        step: &mut Step,
    ) -> Option<Member> {
        if let Some(ticket) = self.joins.remove(id) {
            step.reply(ticket, Err(error));
        }
        if let Some(ticket) = self.syncs.remove(id) {
            step.reply(ticket, Err(error));
        }
        self.unsynced.remove(id);
        self.timers.cancel(&Timer::Session(id.clone()));
        self.members.remove(id)
    }
}
