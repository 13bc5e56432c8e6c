//! OffsetCommit, OffsetFetch and OffsetDelete.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::OptionFuture;
use klamm_coordinator::{Commit, MemberId, OffsetLookup, Position, Rigour, TopicPartitions};
use klamm_protocol::ErrorCode;
use klamm_protocol::messages::offset_commit_request::OffsetCommitRequestPartition;
use klamm_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use klamm_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use klamm_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use klamm_protocol::messages::{
    OffsetCommitRequest, OffsetCommitResponse, OffsetDeleteRequest, OffsetDeleteResponse,
    OffsetFetchRequest, OffsetFetchResponse,
};
use klamm_security::{Operation, Resource};
use klamm_types::{LeaderEpoch, Offset, PartitionIndex};
use tokio::time::{Instant, timeout};

use super::{code_of, identity, text, topic_name};
use crate::call::{Answer, Call};

const COMMIT_WITH_GROUP_NOT_FOUND: i16 = 9;
const COMMIT_WITH_MEMBER_EPOCHS: i16 = 9;
const FETCH_WITH_GROUP_ERROR: i16 = 2;
const FETCH_WITH_BATCHES: i16 = 8;
/// A member's heartbeats wait behind its lookup, and the replicas can vouch in the controller's place.
const CONTROLLER_PATIENCE: Duration = Duration::from_millis(200);

pub(crate) async fn commit(
    call: &Call<'_>,
    request: OffsetCommitRequest,
) -> Answer<OffsetCommitResponse> {
    let position = |asked: &OffsetCommitRequestPartition| {
        let (offset, epoch) = (asked.committed_offset, asked.committed_leader_epoch);
        (
            PartitionIndex(asked.partition_index),
            position_at(offset, epoch, asked.committed_metadata.as_deref()),
        )
    };
    let permits = Permits::new(
        call,
        call.rights.check_group(Operation::Read, &request.group_id),
        request.topics.iter().map(|t| (t.name.as_str(), t.partitions.len())),
    );
    let topics = permits.select(&request.topics);
    let commit = Commit {
        member: identity(&request.member_id, request.group_instance_id.as_ref()),
        generation: request.generation_id_or_member_epoch,
        knows_member_epochs: call.version >= COMMIT_WITH_MEMBER_EPOCHS,
        retention: request.retention_time_ms.try_into().ok().map(Duration::from_millis),
        topics: topics
            .map(|t| (t.name.as_str().into(), t.partitions.iter().map(position).collect()))
            .collect(),
    };
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|asked| {
            OffsetCommitResponsePartition::default().with_partition_index(asked.partition_index)
        });
        let entry = OffsetCommitResponseTopic::default().with_name(topic_name(&topic.name));
        entry.with_partitions(partitions.collect())
    });
    let mut response = OffsetCommitResponse::default().with_topics(topics.collect());

    let version = call.version;
    let outcomes = match permits.has_any() {
        true => Some(call.api.groups.commit(request.group_id.as_str().into(), commit).await),
        false => None,
    };
    Answer::later(async move {
        let outcomes = OptionFuture::from(outcomes).await.unwrap_or(Ok(Vec::new()));
        let entries = response.topics.iter_mut().flat_map(|topic| &mut topic.partitions);
        for (entry, outcome) in entries.zip(permits.merge(outcomes)) {
            entry.error_code = match outcome {
                Err(ErrorCode::GroupIdNotFound) if version < COMMIT_WITH_GROUP_NOT_FOUND => {
                    ErrorCode::IllegalGeneration.code()
                }
                outcome => code_of(&outcome),
            };
        }
        response
    })
}

/// For each topic of a request: whether the caller may use it, and how many partitions it names.
pub(super) struct Permits(Vec<(Result<(), ErrorCode>, usize)>);

impl Permits {
    pub fn new<'a>(
        call: &Call<'_>,
        admitted: Result<(), ErrorCode>,
        topics: impl Iterator<Item = (&'a str, usize)>,
    ) -> Self {
        let check = |name| admitted.and_then(|()| call.rights.check_topic(Operation::Read, name));
        Self(topics.map(|(name, count)| (check(name), count)).collect())
    }

    pub fn has_any(&self) -> bool {
        self.0.iter().any(|(permit, _)| permit.is_ok())
    }

    pub fn select<'a, T>(&self, topics: &'a [T]) -> impl Iterator<Item = &'a T> {
        topics.iter().zip(&self.0).filter(|(_, (permit, _))| permit.is_ok()).map(|(topic, _)| topic)
    }

    /// From the outcomes of the partitions that were selected to those of all.
    pub fn merge(
        self,
        outcomes: Result<Vec<Result<(), ErrorCode>>, ErrorCode>,
    ) -> impl Iterator<Item = Result<(), ErrorCode>> {
        let mut outcomes = outcomes.map(Vec::into_iter);
        let permits =
            self.0.into_iter().flat_map(|(permit, count)| std::iter::repeat_n(permit, count));
        permits.map(move |permit| {
            permit?;
            outcomes.as_mut().map_err(|error| *error)?.next().expect("there is one for each")
        })
    }
}

pub(super) fn position_at(offset: i64, leader_epoch: i32, metadata: Option<&str>) -> Position {
    let (offset, leader_epoch) = (Offset(offset), LeaderEpoch::from_wire(leader_epoch));
    Position { offset, leader_epoch, metadata: metadata.unwrap_or_default().into() }
}

fn wanted(name: &str, indexes: &[i32]) -> TopicPartitions<PartitionIndex> {
    (name.into(), indexes.iter().copied().map(PartitionIndex).collect())
}

pub(crate) async fn fetch(call: &Call<'_>, mut request: OffsetFetchRequest) -> OffsetFetchResponse {
    let rigour = rigour_for(call, &request).await;
    if call.version < FETCH_WITH_BATCHES {
        return fetch_one_group(call, request, rigour).await;
    }
    // Answering each group once bounds the reply by what the coordinator holds.
    let mut seen = BTreeSet::new();
    request.groups.retain(|group| seen.insert(group.group_id.clone()));
    let mut groups = Vec::new();
    for group in request.groups {
        let asked: Option<Vec<_>> = group
            .topics
            .map(|all| all.iter().map(|t| wanted(&t.name, &t.partition_indexes)).collect());
        let is_member = group.member_id.is_some() || group.member_epoch >= 0;
        let member_id = group.member_id.as_deref().unwrap_or_default();
        let member = is_member.then(|| (member_id.into(), group.member_epoch));
        let outcome = look_up(call, &group.group_id, member, asked.clone(), rigour).await;
        let entry = OffsetFetchResponseGroup::default().with_error_code(code_of(&outcome));
        let offsets = outcome.unwrap_or_else(|error| beside_failure(call, error, asked, rigour));
        let topics = offsets.into_iter().map(describe_topic).collect();
        groups.push(entry.with_group_id(group.group_id).with_topics(topics));
    }
    OffsetFetchResponse::default().with_groups(groups)
}

/// After an abort, an application goes back to its stable offsets. Those of a coordinator that has
/// been replaced unawares would have it commit the same inputs again, through the successor.
async fn rigour_for(call: &Call<'_>, request: &OffsetFetchRequest) -> Rigour {
    if !request.require_stable {
        return Rigour::Lax;
    }
    match timeout(CONTROLLER_PATIENCE, call.api.freshness.reaches(Instant::now())).await {
        Ok(true) => Rigour::Stable,
        _ => Rigour::StableAndProven,
    }
}

/// A topic that the caller may not see is an error if it asks by name, and else is left out.
async fn look_up(
    call: &Call<'_>,
    group: &str,
    member: Option<(MemberId, i32)>,
    wanted: Option<Vec<TopicPartitions<PartitionIndex>>>,
    rigour: Rigour,
) -> Result<Vec<TopicPartitions<OffsetLookup>>, ErrorCode> {
    call.rights.check_group(Operation::Describe, group)?;
    let (mut wanted, mut refused) = (wanted, Vec::new());
    if let Some(wanted) = &mut wanted {
        wanted.retain(|(name, indexes)| {
            let Err(error) = call.rights.check_topic(Operation::Describe, name) else {
                return true;
            };
            refused
                .push((name.clone(), indexes.iter().map(|&index| (index, Err(error))).collect()));
            false
        });
    }
    let mut found = call.api.groups.fetch(group.into(), member, wanted, rigour).await.await?;
    found.retain(|(name, _)| call.rights.sees_topic(name));
    found.append(&mut refused);
    Ok(found)
}

/// What the partitions say when the lookup of their group has failed.
fn beside_failure(
    call: &Call<'_>,
    error: ErrorCode,
    asked: Option<Vec<TopicPartitions<PartitionIndex>>>,
    rigour: Rigour,
) -> Vec<TopicPartitions<OffsetLookup>> {
    let asked = asked.into_iter().flatten();
    // There is no other place for the error than on each partition.
    if call.version < FETCH_WITH_GROUP_ERROR {
        let fail = |indexes: Vec<_>| indexes.into_iter().map(|index| (index, Err(error))).collect();
        return asked.map(|(name, indexes)| (name, fail(indexes))).collect();
    }
    let has_lost_coordinator =
        matches!(error, ErrorCode::NotCoordinator | ErrorCode::CoordinatorNotAvailable);
    if rigour == Rigour::Lax || !has_lost_coordinator {
        return Vec::new();
    }
    // librdkafka asks again only if some partition is unstable, and else leaves them all unread.
    // It must not be a real one: sarama would overlook the group's error, and librdkafka might
    // start it from `auto.offset.reset`.
    let hint = || (PartitionIndex(-1), Err(ErrorCode::UnstableOffsetCommit));
    asked.take(1).map(|(name, _)| (name, vec![hint()])).collect()
}

fn describe_topic((name, offsets): TopicPartitions<OffsetLookup>) -> OffsetFetchResponseTopics {
    let partitions = offsets.into_iter().map(|(index, found)| {
        let position = found.as_ref().ok().and_then(Option::as_ref);
        OffsetFetchResponsePartitions::default()
            .with_error_code(code_of(&found))
            .with_partition_index(index.0)
            .with_committed_offset(Offset::to_wire(position.map(|at| at.offset)))
            .with_committed_leader_epoch(LeaderEpoch::to_wire(
                position.and_then(|at| at.leader_epoch),
            ))
            .with_metadata(Some(text(position.map_or("", |at| &at.metadata))))
    });
    OffsetFetchResponseTopics::default()
        .with_name(topic_name(&name))
        .with_partitions(partitions.collect())
}

async fn fetch_one_group(
    call: &Call<'_>,
    request: OffsetFetchRequest,
    rigour: Rigour,
) -> OffsetFetchResponse {
    let asked: Option<Vec<_>> = request
        .topics
        .map(|all| all.iter().map(|t| wanted(&t.name, &t.partition_indexes)).collect());
    let outcome = look_up(call, &request.group_id, None, asked.clone(), rigour).await;
    let error_code = code_of(&outcome);
    let offsets = outcome.unwrap_or_else(|error| beside_failure(call, error, asked, rigour));
    let topics = offsets.into_iter().map(describe_topic).map(|topic| {
        let partitions = topic.partitions.into_iter().map(|partition| {
            OffsetFetchResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_committed_offset(partition.committed_offset)
                .with_committed_leader_epoch(partition.committed_leader_epoch)
                .with_metadata(partition.metadata)
                .with_error_code(partition.error_code)
        });
        OffsetFetchResponseTopic::default()
            .with_name(topic.name)
            .with_partitions(partitions.collect())
    });
    OffsetFetchResponse::default().with_error_code(error_code).with_topics(topics.collect())
}

pub(crate) async fn delete(call: &Call<'_>, request: OffsetDeleteRequest) -> OffsetDeleteResponse {
    if let Err(error) = call.rights.check_group(Operation::Delete, &request.group_id) {
        return OffsetDeleteResponse::default().with_error_code(error.code());
    }
    let permits = Permits::new(
        call,
        Ok(()),
        request.topics.iter().map(|t| (t.name.as_str(), t.partitions.len())),
    );
    let doomed = permits.select(&request.topics).map(|topic| {
        let indexes = topic.partitions.iter().map(|asked| PartitionIndex(asked.partition_index));
        (topic.name.as_str().into(), indexes.collect())
    });
    let deleted =
        call.api.groups.delete_offsets(request.group_id.as_str().into(), doomed.collect());
    let mut outcomes = match deleted.await.await {
        Ok(outcomes) => permits.merge(Ok(outcomes)),
        Err(error) => return OffsetDeleteResponse::default().with_error_code(error.code()),
    };
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut outcomes).map(|(asked, outcome)| {
            let change =
                format_args!("delete the offset of {}-{}", &*topic.name, asked.partition_index);
            call.rights.note_change(outcome.err(), Resource::group(&request.group_id), change);
            let partition = OffsetDeleteResponsePartition::default();
            partition.with_partition_index(asked.partition_index).with_error_code(code_of(&outcome))
        });
        let partitions = partitions.collect();
        OffsetDeleteResponseTopic::default().with_name(topic.name).with_partitions(partitions)
    });
    OffsetDeleteResponse::default().with_topics(topics.collect())
}
