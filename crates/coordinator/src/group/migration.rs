//! Moves a group between the two protocols while its members go on.
//!
//! The first member of the new protocol converts a group, and the last to leave converts it back.

use std::collections::BTreeMap;
use std::sync::Arc;

use klamm_config::GroupSettings;
use klamm_protocol::ErrorCode;

use super::classic::{ClassicGroup, StoredGroup, StoredMember};
use super::consumer::{Current, Entry, GroupEpoch, Member, Progress, TargetEpoch};
use super::embedded::{CONSUMER, parse_assignment};
use super::{Group, GroupId, Identity, MemberId, Refusal, Step, WRITE_BYTES_MAX};

/// More than a member takes in a downgrade, besides its names and its opaque fields.
const MEMBER_OVERHEAD_BYTES: usize = 128;

impl Group {
    /// Ends the classic group, if there is one, and takes its members over.
    pub(super) fn upgrade(
        &mut self,
        settings: &GroupSettings,
        step: &mut Step,
    ) -> Result<(), Refusal> {
        let refusal = |why: &str| {
            let message = format!("The group uses the classic protocol, and {why}.");
            Refusal::new(ErrorCode::GroupIdNotFound, message)
        };
        let (count, epoch) = (self.classic.member_count(), self.classic.generation().max(1));
        if count > 0 && !settings.consumer.migration.upgrades {
            return Err(refusal("group.consumer.migration.policy forbids converting it"));
        }
        if count >= settings.consumer.size_max {
            return Err(Refusal::from(ErrorCode::GroupMaxSizeReached));
        }

        let (mut members, mut claims) = (Vec::new(), BTreeMap::<_, usize>::new());
        for (join, assignment) in self.classic.memberships() {
            let (member, subscribed) = Member::of_classic(&join)
                .ok_or_else(|| refusal("its members are not consumers"))?;
            let target = parse_assignment(&assignment, &*step.topics)
                .map_err(|_| refusal("only its own assignor understands its assignment"))?;
            // In the middle of a rebalance, a cooperative member holds more than it is assigned.
            let held = &subscribed.owned(&*step.topics) | &target;
            held.iter().for_each(|&partition| *claims.entry(partition).or_default() += 1);
            members.push((join.member.member_id, member, target, held));
        }

        let mut entries = Vec::new();
        for (id, member, target, held) in members {
            // One that was away may claim what another has got since.
            let (assigned, revoking): (BTreeMap<_, _>, BTreeMap<_, _>) = (held.into_iter())
                .map(|partition| (partition, epoch))
                .partition(|(partition, _)| target.contains(partition) || claims[partition] == 1);
            let progress = if revoking.is_empty() { Progress::Settled } else { Progress::Revoking };
            let current = Current { epoch, previous_epoch: epoch, progress, assigned, revoking };
            entries.push(Entry::Member(id.clone(), Some(Arc::new(member))));
            entries.push(Entry::Target(id.clone(), Some(Arc::new(target))));
            entries.push(Entry::Current(id, Some(Arc::new(current))));
        }

        self.classic.dissolve(step);
        if count > 0 {
            entries.push(Entry::Group(Some(GroupEpoch { epoch, topics_hash: 0 })));
            entries.push(Entry::TargetEpoch(Some(TargetEpoch { epoch, at: step.timestamp })));
        }
        entries.into_iter().for_each(|entry| self.consumer.write(entry, step));
        self.consumer.resume(settings, step);
        Ok(())
    }

    /// Removes members from a group of the new protocol.
    pub(super) fn remove_consumers(
        &mut self,
        id: &GroupId,
        members: &[MemberId],
        settings: &GroupSettings,
        step: &mut Step,
    ) {
        members.iter().for_each(|member| self.consumer.remove_member(member, step));
        if !members.is_empty() && !self.downgrade(id, false, settings, step) {
            self.consumer.raise_epoch(step);
        }
    }

    /// Makes it a classic group if only classic members are left. Says whether it did.
    /// Unless the assignment `is_settled`, they rebalance.
    pub(super) fn downgrade(
        &mut self,
        id: &GroupId,
        is_settled: bool,
        settings: &GroupSettings,
        step: &mut Step,
    ) -> bool {
        let count = self.consumer.members().len();
        let may =
            settings.consumer.migration.downgrades && (1..=settings.size_max).contains(&count);
        if !may || self.consumer.members().values().any(|member| member.classic.is_none()) {
            return false;
        }
        let Some(stored) = self.as_classic(step) else { return false };
        let bytes = |member: &StoredMember| {
            let names = 4 * (id.len() + member.identity.member_id.len()) + member.client_id.len();
            MEMBER_OVERHEAD_BYTES + names + member.metadata.len() + member.assignment.len()
        };
        if stored.members.iter().map(bytes).sum::<usize>() > WRITE_BYTES_MAX {
            return false;
        }
        self.consumer.dissolve(step);
        self.classic = ClassicGroup::take_over(id.clone(), stored, is_settled, step);
        true
    }

    fn as_classic(&self, step: &Step) -> Option<StoredGroup> {
        let consumer = &self.consumer;
        let mut offers = BTreeMap::<_, usize>::new();
        for protocol in consumer.classics().flat_map(|classic| &classic.protocols) {
            *offers.entry(&protocol.name).or_default() += 1;
        }
        let mut favourites =
            consumer.classics().next()?.protocols.iter().map(|offered| &offered.name);
        let protocol = favourites.find(|name| offers[name] >= consumer.members().len())?;
        let members = consumer.members().iter().map(|(id, member)| {
            let classic = member.classic.as_ref()?;
            Some(StoredMember {
                identity: Identity {
                    member_id: id.clone(),
                    instance_id: member.instance_id.clone(),
                },
                client_id: member.client_id.clone(),
                client_host: member.client_host.clone(),
                rebalance_timeout: member.rebalance_timeout.unwrap_or(classic.session_timeout),
                session_timeout: classic.session_timeout,
                metadata: classic.protocols.iter().find(|p| p.name == *protocol)?.metadata.clone(),
                assignment: consumer.classic_assignment(id, &*step.topics),
            })
        });
        Some(StoredGroup {
            protocol_type: CONSUMER.into(),
            generation: consumer.epoch(),
            protocol: Some(protocol.clone()),
            leader: None,
            stored_at: None,
            members: members.collect::<Option<_>>()?,
        })
    }
}
