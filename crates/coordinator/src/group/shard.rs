//! Finds the group that a request, record or deadline is for.

use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

use klamm_config::GroupSettings;
use klamm_protocol::ErrorCode;

use super::classic::ClassicGroup;
use super::record::GroupRecord;
use super::sweep::Sweep;
use super::{Group, GroupId, Identity, Join, JoinOutcome, MemberId, Step, SyncRequest, Synced};
use crate::runtime::{Machine, Ticket};
use crate::timers::Timers;
use crate::wire::TEXT_BYTES_MAX;

/// A member id that a client was told to come back with lapses after this many later ones, so
/// that clients that never come back cost a bounded amount of memory.
pub const PENDING_IDS_MAX: usize = 4096;

#[derive(Debug)]
pub struct Shard {
    /// Invariant: none is vacant.
    pub(super) groups: BTreeMap<GroupId, Group>,
    pub(super) sweep: Sweep,
    /// The earliest deadline of each group.
    deadlines: Timers<GroupId>,
    /// Oldest first. Some may have been used or have lapsed since.
    pending_ids: VecDeque<(GroupId, MemberId)>,
    random: fastrand::Rng,
    /// Loaded groups with more members than this rebalance.
    loaded_size_max: usize,
}

impl Shard {
    pub fn new(settings: &GroupSettings, seed: u64) -> Self {
        Self {
            groups: BTreeMap::new(),
            sweep: Sweep::default(),
            deadlines: Timers::default(),
            pending_ids: VecDeque::new(),
            random: fastrand::Rng::with_seed(seed),
            loaded_size_max: settings.size_max,
        }
    }

    /// The one way to change a group, which exists at least for the call.
    pub(super) fn update<T>(&mut self, id: &GroupId, change: impl FnOnce(&mut Group) -> T) -> T {
        let group = self.groups.entry(id.clone()).or_insert_with(|| Group::new(id.clone()));
        let result = change(group);
        match group.classic.next_deadline() {
            Some(deadline) => self.deadlines.set(id.clone(), deadline),
            None => self.deadlines.cancel(id),
        }
        if group.is_vacant() {
            self.groups.remove(id);
        }
        result
    }

    pub fn join(
        &mut self,
        id: &GroupId,
        join: Join,
        settings: &GroupSettings,
        ticket: Ticket<JoinOutcome>,
        step: &mut Step,
    ) {
        if let Err(error) = check_id(id).and_then(|()| join.check(settings)) {
            return step.reply(ticket, Err(error));
        }
        let fresh_id = join.member_id_from(self.random.u128(..));
        let is_pending = self.update(id, |group| {
            group.classic.join(join, &fresh_id, settings, ticket, step);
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
        match check_id(id) {
            Ok(()) => self.update(id, |group| group.classic.sync(sync, ticket, step)),
            Err(error) => step.reply(ticket, Err(error)),
        }
    }

    pub fn heartbeat(
        &mut self,
        id: &GroupId,
        member: &Identity,
        generation: i32,
        step: &mut Step,
    ) -> Result<(), ErrorCode> {
        check_id(id)?;
        self.update(id, |group| group.classic.heartbeat(member, generation, step.now))
    }

    pub fn leave(
        &mut self,
        id: &GroupId,
        members: &[Identity],
        step: &mut Step,
    ) -> Result<Vec<Result<(), ErrorCode>>, ErrorCode> {
        check_id(id)?;
        Ok(self.update(id, |group| group.classic.leave(members, step)))
    }
}

/// The empty id may have offsets, but no members.
fn check_id(id: &str) -> Result<(), ErrorCode> {
    if (1..=TEXT_BYTES_MAX).contains(&id.len()) { Ok(()) } else { Err(ErrorCode::InvalidGroupId) }
}

impl Machine for Shard {
    type Record = GroupRecord;

    fn replay(&mut self, record: GroupRecord) {
        match record {
            GroupRecord::Offset(key, committed) => {
                self.set_offset(&key, committed);
            }
            GroupRecord::Classic(id, stored) => self.update(&id, |group| {
                group.classic = ClassicGroup::from_stored(id.clone(), stored);
            }),
        }
    }

    fn resume(&mut self, step: &mut Step) {
        let size_max = self.loaded_size_max;
        for id in Vec::from_iter(self.groups.keys().cloned()) {
            self.update(&id, |group| group.classic.resume(size_max, step));
        }
    }

    fn follow_topics(&mut self, step: &mut Step) {
        self.sweep.look_for_deleted(&self.groups, step);
    }

    fn revert(&mut self, previous: GroupRecord, step: &mut Step) {
        match previous {
            GroupRecord::Offset(key, committed) => {
                self.set_offset(&key, committed);
                self.sweep.recheck(key, &self.groups, step);
            }
            GroupRecord::Classic(id, stored) => {
                self.update(&id, |group| group.classic.revert(stored, step));
            }
        }
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.deadlines.next_deadline().into_iter().chain(self.sweep.next_deadline()).min()
    }

    fn expire(&mut self, step: &mut Step) {
        match self.deadlines.pop_due(step.now) {
            Some(id) => self.update(&id, |group| group.classic.expire(step)),
            None => self.remove_deleted_offsets(step),
        }
    }
}
