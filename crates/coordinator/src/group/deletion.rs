//! Deleting groups and offsets: when an administrator asks, and when they have expired.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::time::Instant;

use klamm_protocol::ErrorCode;
use klamm_types::{PartitionIndex, Timestamp};

use super::consumer::ConsumerGroup;
use super::offsets::{Committed, OffsetKey, Partition, has_partition};
use super::places::visible_owner;
use super::sweep::{STEP_BYTES_MAX, tombstone_bytes};
use super::{Group, GroupId, GroupState, Shard, Step, Text, TopicPartitions, WRITE_BYTES_MAX};

/// How many groups one step of the search for expired offsets looks at.
const STEP_GROUPS_MAX: usize = 256;

/// The search for expired offsets, which goes through the groups in order.
#[derive(Debug, Default)]
pub struct Expiry {
    pub deadline: Option<Instant>,
    /// The last group that this round has finished.
    done: Option<GroupId>,
}

/// Which topics a group's members use, and so whose offsets must stay.
enum Use<'a> {
    Classic(Option<BTreeSet<Text>>),
    Consumer(&'a ConsumerGroup),
}

impl Use<'_> {
    fn includes(&self, topic: &str) -> bool {
        match self {
            Self::Classic(topics) => topics.as_ref().is_none_or(|topics| topics.contains(topic)),
            Self::Consumer(group) => group.subscribes_to(topic),
        }
    }
}

impl Group {
    fn topics_in_use(&self) -> Use<'_> {
        match self.consumer.exists() {
            true => Use::Consumer(&self.consumer),
            false => Use::Classic(self.classic.subscribed_topics()),
        }
    }

    /// When the last member left, if there is none now and ever was one.
    fn emptied_at(&self) -> Option<Timestamp> {
        match self.consumer.exists() {
            true => self.consumer.members().is_empty().then(|| self.consumer.target_epoch().at),
            false => self.classic.emptied_at(),
        }
    }

    /// In the middle of a rebalance, it is not known which topics are in use.
    fn is_at_rest(&self) -> bool {
        matches!(self.classic.state(), GroupState::Empty | GroupState::Stable)
    }
}

impl Shard {
    /// Removes as much of an empty group as one step may. Says whether that was all.
    pub fn delete(&mut self, id: &GroupId, step: &mut Step) -> Result<bool, ErrorCode> {
        match self.groups.get(id) {
            None if self.staged.partitions(id).next().is_none() => {
                return Err(ErrorCode::GroupIdNotFound);
            }
            Some(group) if group.member_count() > 0 => return Err(ErrorCode::NonEmptyGroup),
            _ => {}
        }
        let is_all = self.remove_offsets(id, |_| true, WRITE_BYTES_MAX, step);
        if is_all {
            self.dissolve(id, step);
        }
        Ok(is_all)
    }

    /// Returns an outcome for each partition, in the order of the request.
    pub fn delete_offsets(
        &mut self,
        id: &GroupId,
        doomed: &[TopicPartitions<PartitionIndex>],
        step: &mut Step,
    ) -> Result<Vec<Result<(), ErrorCode>>, ErrorCode> {
        if id.is_empty() {
            return Err(ErrorCode::InvalidGroupId);
        }
        let only_staged = self.staged.partitions(id).next().map(|_| Group::new(id.clone()));
        let group =
            self.groups.get(id).or(only_staged.as_ref()).ok_or(ErrorCode::GroupIdNotFound)?;
        if group.classic.member_count() > 0 && !group.classic.is_of_consumers() {
            return Err(ErrorCode::NonEmptyGroup);
        }
        let (in_use, mut keys, mut outcomes) = (group.topics_in_use(), BTreeSet::new(), Vec::new());
        for (name, indexes) in doomed {
            let (topic, is_in_use) = (step.topics.named(name), in_use.includes(name));
            outcomes.extend(indexes.iter().map(|&index| {
                let topic = topic.filter(|topic| has_partition(topic, index));
                let topic = topic.ok_or(ErrorCode::UnknownTopicOrPartition)?;
                if is_in_use {
                    return Err(ErrorCode::GroupSubscribedToTopic);
                }
                keys.extend(self.find_offset(id, topic, index).map(|(at, _)| at));
                keys.extend(self.find_staged(id, topic, index));
                Ok(())
            }));
        }
        if keys.is_empty() && outcomes.contains(&Ok(())) {
            // A successor may have the offset that this broker lacks.
            self.prove_leadership(step);
        }
        for partition in keys {
            self.write_offset(OffsetKey { group: id.clone(), partition }, None, step);
        }
        Ok(outcomes)
    }

    pub(super) fn schedule_expiry(&mut self, now: Instant) {
        let deadline = Some(now + self.settings.offsets_retention_interval);
        self.expiry = Expiry { deadline, done: None };
    }

    /// Goes on with the round, until it has removed something or looked at enough.
    pub(super) fn expire_offsets(&mut self, step: &mut Step) {
        for _ in 0..STEP_GROUPS_MAX {
            let after = self.expiry.done.clone().map_or(Bound::Unbounded, Bound::Excluded);
            let Some((id, _)) = self.groups.range((after, Bound::Unbounded)).next() else {
                return self.schedule_expiry(step.now);
            };
            let id = id.clone();
            if self.expire_group(&id, step) {
                self.expiry.done = Some(id);
            }
            if !step.writes.is_empty() {
                return;
            }
        }
    }

    /// An offset is kept while its topic is in use or hidden, or a transaction has one for it, and
    /// for the retention after both its commit and the last member's leaving.
    /// Says whether the group is done with.
    fn expire_group(&mut self, id: &GroupId, step: &mut Step) -> bool {
        let Some(group) = self.groups.get(id).filter(|group| group.is_at_rest()) else {
            return true;
        };
        let (in_use, emptied_at) = (group.topics_in_use(), group.emptied_at());
        let (retention, now) = (self.settings.offsets_retention, step.timestamp);
        let has_expired = |committed: &Committed| {
            let since =
                emptied_at.map_or(committed.committed_at, |at| at.max(committed.committed_at));
            committed.expires_at.unwrap_or(since + retention) <= now
        };
        let is_unused = |name: &str, committed: &Committed| {
            let topic = visible_owner(name, committed.topic_id, &*step.topics);
            topic.is_some_and(|topic| !in_use.includes(topic.name))
        };
        let offsets = group.offsets.iter();
        let expired = offsets.filter(|((name, _), at)| has_expired(at) && is_unused(name, at));
        let expired = expired.map(|(partition, _)| partition);
        let expired: BTreeSet<_> =
            expired.filter(|at| !self.staged.mentions(id, at)).cloned().collect();
        let is_done =
            self.remove_offsets(id, |partition| expired.contains(partition), STEP_BYTES_MAX, step);

        let is_spent = |group: &Group| {
            group.offsets.is_empty() && group.member_count() == 0 && group.classic.is_idle()
        };
        if self.groups.get(id).is_some_and(is_spent) && self.staged.partitions(id).next().is_none()
        {
            self.dissolve(id, step);
        }
        is_done
    }

    /// False if there are more than one step may remove.
    fn remove_offsets(
        &mut self,
        id: &GroupId,
        is_doomed: impl Fn(&Partition) -> bool,
        bytes_max: usize,
        step: &mut Step,
    ) -> bool {
        let committed = self.groups.get(id).into_iter().flat_map(|group| group.offsets.keys());
        let doomed = committed.chain(self.staged.partitions(id)).filter(|at| is_doomed(at));
        let mut bytes = 0;
        let keys =
            doomed.map(|partition| OffsetKey { group: id.clone(), partition: partition.clone() });
        let keys: Vec<_> = keys
            .take_while(|key| {
                let has_room = bytes < bytes_max;
                bytes += tombstone_bytes(key);
                has_room
            })
            .collect();
        let written: usize = keys.iter().map(tombstone_bytes).sum();
        keys.into_iter().for_each(|key| self.write_offset(key, None, step));
        written == bytes
    }

    fn dissolve(&mut self, id: &GroupId, step: &mut Step) {
        self.update(id, |group| {
            group.classic.dissolve(step);
            group.consumer.dissolve(step);
        });
    }
}
