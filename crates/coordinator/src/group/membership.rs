//! Takes members' requests to whichever protocol their group is under.

use std::collections::BTreeSet;
use std::time::Duration;

use klamm_protocol::ErrorCode;

use super::consumer::Heartbeat;
use super::{
    Beat, GroupId, GroupState, Identity, Join, JoinOutcome, MemberId, Refusal, Shard, Step,
    SyncRequest, Synced,
};
use crate::runtime::Ticket;
use crate::wire::TEXT_BYTES_MAX;

/// A member id that a client was told to come back with lapses after this many later ones, so
/// that clients that never come back cost a bounded amount of memory.
pub const PENDING_IDS_MAX: usize = 4096;

impl Shard {
    pub fn join(&mut self, id: &GroupId, join: Join, ticket: Ticket<JoinOutcome>, step: &mut Step) {
        let settings = self.settings.clone();
        if let Err(error) = check_id(id).and_then(|()| join.check(&settings)) {
            return step.reply(ticket, Err(error));
        }
        let fresh_id = join.member_id_from(self.random.u128(..));
        let is_pending = self.update(id, |group| {
            if !group.consumer.members().is_empty() {
                let outcome = group.consumer.join_classic(&join, &fresh_id, &settings, step);
                // It may have been the successor of the last member of the new protocol.
                if matches!(outcome, Ok(JoinOutcome::Joined(_))) {
                    let is_settled = group.consumer.state() == GroupState::Stable;
                    group.downgrade(id, is_settled, &settings, step);
                }
                step.reply(ticket, outcome);
                return false;
            }
            group.classic.join(join, &fresh_id, &settings, ticket, step);
            if group.consumer.exists() && !group.classic.is_vacant() {
                let emptied_at = group.consumer.target_epoch().at;
                group.consumer.dissolve(step);
                group.classic.store_emptied(emptied_at, step);
            }
            group.classic.is_pending(&fresh_id)
        });
        if is_pending {
            self.pending_ids.push_back((id.clone(), fresh_id));
        }
        self.trim_pending_ids(step);
    }

    fn trim_pending_ids(&mut self, step: &mut Step) {
        while let Some((id, member)) = self.pending_ids.front().cloned() {
            if self.groups.get(&id).is_some_and(|group| group.classic.is_pending(&member)) {
                if self.pending_ids.len() <= PENDING_IDS_MAX {
                    return;
                }
                self.update(&id, |group| group.classic.forget_pending(&member, step));
            }
            self.pending_ids.pop_front();
        }
    }

    pub fn sync(
        &mut self,
        id: &GroupId,
        sync: SyncRequest,
        ticket: Ticket<Synced>,
        step: &mut Step,
    ) {
        if let Err(error) = check_id(id) {
            return step.reply(ticket, Err(error));
        }
        let settings = self.settings.clone();
        self.update(id, |group| {
            if group.consumer.exists() {
                let synced = group.consumer.sync_classic(&sync, &settings, step);
                step.reply(ticket, synced);
            } else {
                group.classic.sync(sync, ticket, step);
            }
        });
    }

    pub fn heartbeat(
        &mut self,
        id: &GroupId,
        member: &Identity,
        generation: i32,
        step: &mut Step,
    ) -> Result<(), ErrorCode> {
        check_id(id)?;
        let settings = self.settings.clone();
        self.update(id, |group| match group.consumer.exists() {
            true => group.consumer.heartbeat_classic(member, generation, &settings, step),
            false => group.classic.heartbeat(member, generation, step.now),
        })
    }

    pub fn leave(
        &mut self,
        id: &GroupId,
        members: &[Identity],
        step: &mut Step,
    ) -> Result<Vec<Result<(), ErrorCode>>, ErrorCode> {
        check_id(id)?;
        let settings = self.settings.clone();
        Ok(self.update(id, |group| {
            if !group.consumer.exists() {
                return group.classic.leave(members, step);
            }
            let found: Vec<_> =
                members.iter().map(|member| group.consumer.find_leaver(member)).collect();
            let leavers: BTreeSet<MemberId> = found.iter().flatten().cloned().collect();
            group.remove_consumers(id, &Vec::from_iter(leavers), &settings, step);
            found.into_iter().map(|found| found.map(drop)).collect()
        }))
    }

    /// The heartbeat must have passed [`Heartbeat::check`].
    pub fn consumer_heartbeat(
        &mut self,
        id: &GroupId,
        mut heartbeat: Heartbeat,
        step: &mut Step,
    ) -> Result<Beat, Refusal> {
        if id.trim().is_empty() || id.len() > TEXT_BYTES_MAX {
            return Err(Refusal::new(
                ErrorCode::InvalidRequest,
                "The group id is empty or too long.",
            ));
        }
        if heartbeat.member.member_id.is_empty() {
            let random = self.random.u128(..).to_be_bytes();
            heartbeat.member.member_id =
                uuid::Builder::from_random_bytes(random).into_uuid().to_string().into();
        }
        let (settings, member) = (self.settings.clone(), &heartbeat.member);
        self.update(id, |group| {
            match heartbeat.epoch {
                _ if group.consumer.exists() => {}
                Heartbeat::JOIN => group.upgrade(&settings, step)?,
                _ => {
                    return Err(Refusal::new(
                        ErrorCode::GroupIdNotFound,
                        "There is no such consumer group.",
                    ));
                }
            }
            match heartbeat.epoch {
                Heartbeat::STEP_OUT => group.consumer.step_out(member, step)?,
                Heartbeat::LEAVE => {
                    let leaver = group.consumer.find_leaver(member)?;
                    group.remove_consumers(id, &[leaver], &settings, step);
                }
                _ => return Ok(group.consumer.heartbeat(&heartbeat, &settings, step)?),
            }
            let (member_id, epoch) = (member.member_id.clone(), heartbeat.epoch);
            Ok(Beat { member_id, epoch, interval: Duration::ZERO, assignment: None })
        })
    }
}

/// The empty id may have offsets, but no members.
fn check_id(id: &str) -> Result<(), ErrorCode> {
    if (1..=TEXT_BYTES_MAX).contains(&id.len()) { Ok(()) } else { Err(ErrorCode::InvalidGroupId) }
}
