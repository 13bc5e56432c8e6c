//! Committing and fetching offsets.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use klamm_protocol::ErrorCode;
use klamm_replication::Pass;
use klamm_types::{LeaderEpoch, Offset, PartitionIndex, Producer, Timestamp, TopicId, TopicName};

use super::places::visible_owner;
use super::record::GroupRecord;
use super::{Group, GroupId, Identity, Shard, Step, Text};
use crate::runtime::{KnownTopic, Topics, Transactional};
use crate::wire::TEXT_BYTES_MAX;

/// How much one commit may write to move offsets that the sweep has yet to reach.
const MOVED_BYTES_MAX: usize = 128 << 10;

/// A topic's name, and something for each of some of its partitions.
pub type TopicPartitions<T> = (Text, Vec<T>);
pub type FetchedOffset = (PartitionIndex, Option<Position>);

/// How far a group has read in one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Position {
    pub offset: Offset,
    pub leader_epoch: Option<LeaderEpoch>,
    pub metadata: Text,
}

#[derive(Debug)]
pub struct Commit {
    pub member: Identity,
    /// Or the member epoch. Negative from a client that is not a member.
    pub generation: i32,
    /// Whether the request's version is one that the new protocol may use.
    pub knows_member_epochs: bool,
    /// Only old versions of the request can ask for one.
    pub retention: Option<Duration>,
    pub topics: Vec<TopicPartitions<(PartitionIndex, Position)>>,
}

/// One for each partition of a request, in its order.
type Outcomes = Vec<Result<(), ErrorCode>>;

pub type Partition = (TopicName, PartitionIndex);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct OffsetKey {
    pub group: GroupId,
    pub partition: Partition,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Committed {
    pub position: Position,
    pub committed_at: Timestamp,
    /// The record that has room for this has none for the leader epoch.
    pub expires_at: Option<Timestamp>,
    pub topic_id: Option<TopicId>,
}

impl Committed {
    fn new(
        position: Position,
        topic: TopicId,
        retention: Option<Duration>,
        now: Timestamp,
    ) -> Self {
        Self {
            position: Position {
                leader_epoch: position.leader_epoch.filter(|_| retention.is_none()),
                ..position
            },
            committed_at: now,
            expires_at: retention.map(|retention| now + retention),
            topic_id: Some(topic),
        }
    }
}

impl Shard {
    pub fn commit(&mut self, id: &GroupId, commit: Commit, step: &mut Step) -> Outcomes {
        let admitted = self.admit_commit(id, &commit, false, step);
        let (outcomes, accepted) = self.check_offsets(id, commit, admitted, step);
        accepted.into_iter().for_each(|(key, value)| self.write_offset(key, Some(value), step));
        outcomes
    }

    /// As [`Self::commit`], but the offsets count only once the producer's transaction commits.
    pub fn commit_in_transaction(
        &mut self,
        id: &GroupId,
        commit: Commit,
        (producer, pass): (Producer, Option<Pass>),
        step: &mut Step,
    ) -> Outcomes {
        let admitted = self.admit_commit(id, &commit, true, step).map_err(|error| match error {
            // Producers know neither of these.
            ErrorCode::GroupIdNotFound | ErrorCode::StaleMemberEpoch => {
                ErrorCode::IllegalGeneration
            }
            error => error,
        });
        let (outcomes, accepted) = self.check_offsets(id, commit, admitted, step);
        if !accepted.is_empty() {
            let records = accepted.into_iter().map(|(key, at)| GroupRecord::Offset(key, Some(at)));
            step.transactional =
                Some(Transactional::Records { producer, pass, records: records.collect() });
        }
        outcomes
    }

    /// Frees the key of each offset that it accepts.
    fn check_offsets(
        &mut self,
        id: &GroupId,
        commit: Commit,
        admitted: Result<(), ErrorCode>,
        step: &mut Step,
    ) -> (Outcomes, Vec<(OffsetKey, Committed)>) {
        let metadata_bytes_max = self.settings.metadata_bytes_max.min(TEXT_BYTES_MAX);
        let (mut outcomes, mut accepted) = (Vec::new(), Vec::new());
        let (topics, mut moved_bytes) = (step.topics.clone(), 0);
        for (name, partitions) in commit.topics {
            let topic = topics.named(&name);
            outcomes.extend(partitions.into_iter().map(|(index, position)| {
                let topic = topic.filter(|topic| has_partition(topic, index));
                let topic = topic.ok_or(ErrorCode::UnknownTopicOrPartition)?;
                admitted?;
                if position.metadata.len() > metadata_bytes_max {
                    return Err(ErrorCode::OffsetMetadataTooLarge);
                }
                if !self.claim_key(id, (topic, index), (&mut moved_bytes, MOVED_BYTES_MAX), step) {
                    return Err(ErrorCode::CoordinatorNotAvailable);
                }
                let key = OffsetKey { group: id.clone(), partition: (topic.name.clone(), index) };
                let committed =
                    Committed::new(position, topic.id, commit.retention, step.timestamp);
                accepted.push((key, committed));
                Ok(())
            }));
        }
        (outcomes, accepted)
    }

    fn admit_commit(
        &mut self,
        id: &GroupId,
        commit: &Commit,
        is_transactional: bool,
        step: &Step,
    ) -> Result<(), ErrorCode> {
        if id.len() > TEXT_BYTES_MAX {
            return Err(ErrorCode::InvalidGroupId);
        }
        if commit.generation >= 0 && !self.groups.contains_key(id) {
            return Err(ErrorCode::GroupIdNotFound);
        }
        // Older producers cannot say for which member they commit, and rely on being fenced.
        if is_transactional && commit.generation < 0 && commit.member == Identity::default() {
            return Ok(());
        }
        let admitted = self.update(id, |group| match group.consumer.exists() {
            true => group.consumer.admit_commit(commit, step),
            false => group.classic.admit_commit(&commit.member, commit.generation, step.now),
        });
        match admitted {
            Err(ErrorCode::RebalanceInProgress) if is_transactional => Ok(()),
            admitted => admitted,
        }
    }

    /// Only the new protocol checks who asks for offsets.
    pub fn admit_fetch(&self, id: &str, member: &str, epoch: i32) -> Result<(), ErrorCode> {
        let group = self.groups.get(id).filter(|group| group.consumer.exists());
        group.map_or(Ok(()), |group| group.consumer.admit_fetch(member, epoch))
    }

    /// Deletes an offset that nobody can have. The step's replies then wait for every replica in
    /// sync, which they do in vain if another broker has taken over.
    pub fn prove_leadership(&mut self, step: &mut Step) {
        let topic = TopicName::CONSUMER_OFFSETS.parse().expect("it is a valid name");
        let key = OffsetKey { group: "".into(), partition: (topic, PartitionIndex(-1)) };
        self.write_offset(key, None, step);
    }

    pub(super) fn write_offset(
        &mut self,
        key: OffsetKey,
        value: Option<Committed>,
        step: &mut Step,
    ) {
        self.staged.supersede(&key);
        let previous = self.set_offset(&key, value.clone());
        step.write(GroupRecord::Offset(key.clone(), value), GroupRecord::Offset(key, previous));
    }

    /// The one way to change an offset. Returns what it replaced.
    pub(super) fn set_offset(
        &mut self,
        key: &OffsetKey,
        value: Option<Committed>,
    ) -> Option<Committed> {
        let (topic, _) = &key.partition;
        if let Some(committed) = &value {
            self.places.add(topic, committed.topic_id);
        }
        let previous = self.update(&key.group, |group| match value {
            Some(committed) => group.offsets.insert(key.partition.clone(), committed),
            None => group.offsets.remove(&key.partition),
        });
        if let Some(committed) = &previous {
            self.places.remove(topic, committed.topic_id);
        }
        previous
    }

    /// `None` asks for every offset of the group. Those of deleted topics are left out.
    pub fn fetch(
        &self,
        id: &str,
        wanted: Option<Vec<TopicPartitions<PartitionIndex>>>,
        topics: &dyn Topics,
    ) -> Vec<TopicPartitions<FetchedOffset>> {
        let Some(wanted) = wanted else { return self.fetch_all(id, topics) };
        let position = |topic: KnownTopic<'_>, index| {
            self.find_offset(id, topic, index).map(|(_, committed)| committed.position.clone())
        };
        // Answering repeats would let a small request ask for a huge reply.
        let mut answered = HashSet::new();
        let fetch_topic = |(name, indexes): TopicPartitions<PartitionIndex>| {
            let topic = topics.named(&name);
            let partitions = indexes
                .into_iter()
                .filter(|&index| topic.is_none_or(|topic| answered.insert((topic.id, index))))
                .map(|index| (index, topic.and_then(|topic| position(topic, index))))
                .collect();
            (name, partitions)
        };
        wanted.into_iter().map(fetch_topic).collect()
    }

    /// Whether an open transaction has an offset for the partition.
    pub fn is_unstable(
        &self,
        id: &str,
        topic: &str,
        index: PartitionIndex,
        topics: &dyn Topics,
    ) -> bool {
        topics.named(topic).is_some_and(|topic| self.find_staged(id, topic, index).is_some())
    }

    fn fetch_all(&self, id: &str, topics: &dyn Topics) -> Vec<TopicPartitions<FetchedOffset>> {
        let mut fetched: Vec<TopicPartitions<FetchedOffset>> = Vec::new();
        let offsets = self.groups.get(id).map(|group| group.visible_offsets(topics));
        for ((topic, index), (_, committed)) in offsets.unwrap_or_default() {
            let offset = (index, Some(committed.position.clone()));
            match fetched.last_mut() {
                Some((name, partitions)) if **name == **topic => partitions.push(offset),
                _ => fetched.push((topic.as_str().into(), vec![offset])),
            }
        }
        fetched
    }
}

impl Group {
    /// Those of topics that are not deleted, by the names that these have now.
    pub(super) fn visible_offsets<'a>(
        &'a self,
        topics: &'a dyn Topics,
    ) -> BTreeMap<(&'a TopicName, PartitionIndex), (TopicId, &'a Committed)> {
        let visible = self.offsets.iter().filter_map(|((name, index), committed)| {
            let topic = visible_owner(name, committed.topic_id, topics)?;
            Some(((topic.name, *index), (topic.id, committed)))
        });
        visible.collect()
    }
}

pub fn has_partition(topic: &KnownTopic<'_>, index: PartitionIndex) -> bool {
    usize::try_from(index.0).is_ok_and(|index| index < topic.partition_count)
}
