//! The group coordinator, as the handlers see it.

use std::sync::Arc;

use klamm_config::SharedSettings;
use klamm_protocol::ErrorCode;
use klamm_records::Marker;
use klamm_replication::{Dispatch, Pass, Replicas};
use klamm_types::{PartitionIndex, Producer, TopicName};
use tokio::time::{Instant, timeout_at};

use crate::group::{
    Beat, Census, Commit, ConsumerDescription, Description, GroupId, Heartbeat, Identity, Join,
    JoinOutcome, Listing, MemberId, Portrait, Position, Refusal, Shard, SyncRequest, Synced,
    TopicPartitions, partition_for,
};
use crate::runtime::{Machine, Pending, Runtime, Step, Ticket, Transactional};

type ShardStep = Step<<Shard as Machine>::Record>;

/// `Ok(None)` where the group has no offset.
pub type OffsetLookup = (PartitionIndex, Result<Option<Position>, ErrorCode>);

/// What a lookup of offsets must guard against.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rigour {
    /// Nothing: it gets the last commits that this broker knows.
    Lax,
    /// An offset that an open transaction may change is an error. The caller has made sure that
    /// this broker knows of any successor.
    Stable,
    /// The same, but there may be a successor with later commits. It costs a write to find out.
    StableAndProven,
}

/// Coordinates the groups of every partition of `__consumer_offsets` that this broker leads.
///
/// Each request is awaited twice. The first wait is for a place in its partition's queue, which
/// fixes the order in which requests take effect. The second, for the [`Pending`] answer, may
/// overlap with later requests.
pub struct GroupCoordinator {
    settings: SharedSettings,
    runtime: Runtime<Shard>,
}

impl GroupCoordinator {
    pub fn new(settings: SharedSettings, replicas: Arc<Replicas>) -> Self {
        let runtime =
            Runtime::new(TopicName::CONSUMER_OFFSETS, settings.clone(), replicas, |settings| {
                Shard::new(&settings.groups, fastrand::u64(..))
            });
        Self { settings, runtime }
    }

    /// Takes up and gives up partitions as their leadership moves. Never returns.
    pub async fn run(&self) {
        self.runtime.run().await;
    }

    pub async fn join(&self, group: GroupId, join: Join) -> Pending<JoinOutcome> {
        self.submit(group, |shard, group, ticket, step| shard.join(group, join, ticket, step)).await
    }

    pub async fn sync(&self, group: GroupId, sync: SyncRequest) -> Pending<Synced> {
        self.submit(group, |shard, group, ticket, step| shard.sync(group, sync, ticket, step)).await
    }

    pub async fn heartbeat(
        &self,
        group: GroupId,
        member: Identity,
        generation: i32,
    ) -> Pending<()> {
        self.ask(group, move |shard, group, step| shard.heartbeat(group, &member, generation, step))
            .await
    }

    /// Answers with an outcome for each member, in order.
    pub async fn leave(
        &self,
        group: GroupId,
        members: Vec<Identity>,
    ) -> Pending<Vec<Result<(), ErrorCode>>> {
        self.ask(group, move |shard, group, step| shard.leave(group, &members, step)).await
    }

    /// Answers with an outcome for each partition, in order.
    pub async fn commit(
        &self,
        group: GroupId,
        commit: Commit,
    ) -> Pending<Vec<Result<(), ErrorCode>>> {
        self.ask(group, |shard, group, step| Ok(shard.commit(group, commit, step))).await
    }

    /// As [`Self::commit`]. The pass is for the group's partition.
    pub async fn commit_in_transaction(
        &self,
        group: GroupId,
        commit: Commit,
        writer: (Producer, Option<Pass>),
    ) -> Pending<Vec<Result<(), ErrorCode>>> {
        self.ask(group, move |shard, group, step| {
            Ok(shard.commit_in_transaction(group, commit, writer, step))
        })
        .await
    }

    /// Goes through the partition's queue, so that its offsets change in the order of its log.
    pub(crate) async fn write_marker(
        &self,
        partition: PartitionIndex,
        marker: Marker,
        dispatch: Option<Dispatch>,
    ) -> Pending<()> {
        let write = move |_: &mut Shard, step: &mut ShardStep| {
            step.transactional = Some(Transactional::Marker(marker, dispatch));
            Ok(())
        };
        match self.runtime.actor_for(|_| partition) {
            Some(actor) => actor.ask(write).await,
            None => Pending::failed(ErrorCode::NotCoordinator),
        }
    }

    /// `None` asks for every offset of the group. A `member` comes with its epoch.
    pub async fn fetch(
        &self,
        group: GroupId,
        member: Option<(MemberId, i32)>,
        wanted: Option<Vec<TopicPartitions<PartitionIndex>>>,
        rigour: Rigour,
    ) -> Pending<Vec<TopicPartitions<OffsetLookup>>> {
        self.ask(group, move |shard, group, step| {
            member.map_or(Ok(()), |(member, epoch)| shard.admit_fetch(group, &member, epoch))?;
            if rigour == Rigour::StableAndProven {
                shard.prove_leadership(step);
            }
            let (topics, requires_stable) = (&*step.topics, rigour != Rigour::Lax);
            let check = |topic: &str, (index, position)| {
                let is_unstable = requires_stable && shard.is_unstable(group, topic, index, topics);
                (
                    index,
                    if is_unstable { Err(ErrorCode::UnstableOffsetCommit) } else { Ok(position) },
                )
            };
            let checked = shard.fetch(group, wanted, topics).into_iter().map(|(topic, offsets)| {
                let offsets = offsets.into_iter().map(|offset| check(&topic, offset)).collect();
                (topic, offsets)
            });
            Ok(checked.collect())
        })
        .await
    }

    /// Answers with an outcome for each partition, in order.
    pub async fn delete_offsets(
        &self,
        group: GroupId,
        doomed: Vec<TopicPartitions<PartitionIndex>>,
    ) -> Pending<Vec<Result<(), ErrorCode>>> {
        self.ask(group, move |shard, group, step| shard.delete_offsets(group, &doomed, step)).await
    }

    /// A group with many offsets takes several writes.
    pub async fn delete(&self, group: GroupId) -> Result<(), ErrorCode> {
        while !self.ask(group.clone(), Shard::delete).await.await? {}
        Ok(())
    }

    pub async fn consumer_heartbeat(
        &self,
        group: GroupId,
        heartbeat: Heartbeat,
    ) -> Result<Pending<Result<Beat, Refusal>>, Refusal> {
        let settings = self.settings.current();
        if !settings.groups.consumer.enabled {
            let message = "group.coordinator.rebalance.protocols leaves the consumer protocol out.";
            return Err(Refusal::new(ErrorCode::UnsupportedVersion, message));
        }
        heartbeat.check(&settings.groups)?;
        Ok(self
            .ask(group, |shard, group, step| Ok(shard.consumer_heartbeat(group, heartbeat, step)))
            .await)
    }

    /// Answers `None` unless the group is of the new protocol.
    pub async fn describe_consumers(&self, group: GroupId) -> Pending<Option<ConsumerDescription>> {
        self.ask(group, |shard, group, step| Ok(shard.describe_consumers(group, &*step.topics)))
            .await
    }

    /// Answers `None` unless the group is a classic one.
    pub async fn describe(&self, group: GroupId) -> Pending<Option<Description>> {
        self.ask(group, |shard, group, _| Ok(shard.describe(group))).await
    }

    /// Answers `None` if there is no such group.
    pub async fn portray(&self, group: GroupId, members_max: usize) -> Pending<Option<Portrait>> {
        self.ask(group, move |shard, group, step| {
            Ok(shard.portray(group, members_max, &*step.topics))
        })
        .await
    }

    /// Every group that this broker coordinates. Fails rather than leave out a partition that it
    /// leads but cannot answer for.
    pub async fn list(&self) -> impl Future<Output = Result<Vec<Listing>, ErrorCode>> + use<> {
        self.runtime.gather(list).await
    }

    /// The groups of every partition that answers by `deadline`.
    pub async fn census(&self, deadline: Instant) -> Census {
        let count = |shard: &mut Shard, ticket, step: &mut ShardStep| {
            let groups = shard.census(&*step.topics);
            step.reply(ticket, Ok(groups));
        };
        let Ok(shards) = timeout_at(deadline, self.runtime.submit_to_all(count)).await else {
            return Census { groups: Vec::new(), unanswered: 1 };
        };
        let mut census = Census::default();
        for shard in shards {
            match timeout_at(deadline, shard).await {
                Ok(Ok(groups)) => census.groups.extend(groups),
                Ok(Err(ErrorCode::NotCoordinator)) => {}
                Ok(Err(_)) | Err(_) => census.unanswered += 1,
            }
        }
        census
    }

    /// For a request that is answered in its own step.
    async fn ask<T: Send + Sync + 'static>(
        &self,
        group: GroupId,
        call: impl FnOnce(&mut Shard, &GroupId, &mut ShardStep) -> Result<T, ErrorCode> + Send + 'static,
    ) -> Pending<T> {
        self.submit(group, |shard, group, ticket, step| {
            let answer = call(shard, group, step);
            step.reply(ticket, answer);
        })
        .await
    }

    async fn submit<T: Send + 'static>(
        &self,
        group: GroupId,
        call: impl FnOnce(&mut Shard, &GroupId, Ticket<T>, &mut ShardStep) + Send + 'static,
    ) -> Pending<T> {
        match self.runtime.actor_for(|partition_count| partition_for(&group, partition_count)) {
            Some(actor) => {
                actor.submit(move |shard, ticket, step| call(shard, &group, ticket, step)).await
            }
            None => Pending::failed(ErrorCode::NotCoordinator),
        }
    }
}

fn list(shard: &Shard, _: &ShardStep) -> Vec<Listing> {
    shard.list()
}
