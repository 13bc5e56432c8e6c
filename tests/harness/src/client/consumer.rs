//! A member of a group of the new consumer protocol that takes one step at a time.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::consumer_group_describe_response::{Assignment, DescribedGroup};
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse,
    OffsetCommitRequest,
};
use uuid::Uuid;

use super::groups::LONG_TIMEOUT_MS;
use super::{Client, Commit, Outcome, Topic, latest, outcome, text, unique};
use crate::{Broker, eventually, wait_until};

/// Each is a topic's id and an index.
pub type Partitions = BTreeSet<(Uuid, i32)>;

pub fn partitions_of(topics: &[&Topic]) -> Partitions {
    topics.iter().flat_map(|topic| (0..topic.partitions).map(|index| (topic.id, index))).collect()
}

/// Its fields go into its requests as they are, so a test can make them wrong.
pub struct Consumer {
    pub client: Client,
    pub group: String,
    pub id: String,
    pub instance_id: Option<String>,
    pub epoch: i32,
    pub rebalance_timeout_ms: i32,
    pub topics: Vec<String>,
    pub regex: Option<String>,
    pub assignor: Option<&'static str>,
    /// The latest assignment that it was sent.
    pub owned: Partitions,
}

impl Consumer {
    /// The epochs with which a member joins, leaves, and leaves but keeps its place.
    pub const JOIN: i32 = 0;
    pub const LEAVE: i32 = -1;
    pub const STEP_OUT: i32 = -2;

    /// One that has yet to join, on a connection of its own.
    pub fn new(broker: &Broker, group: &str, topics: &[&Topic]) -> Self {
        Self {
            client: broker.client(),
            group: group.to_owned(),
            id: unique("member"),
            instance_id: None,
            epoch: Self::JOIN,
            rebalance_timeout_ms: LONG_TIMEOUT_MS,
            topics: topics.iter().map(|topic| topic.name.clone()).collect(),
            regex: None,
            assignor: None,
            owned: Partitions::new(),
        }
    }

    /// One that has yet to join a group that nobody has used.
    pub fn of_new_group(broker: &Broker, topics: &[&Topic]) -> Self {
        Self::new(broker, &broker.client().group(), topics)
    }

    /// The only member of a new, stable group.
    #[track_caller]
    pub fn alone(broker: &Broker, topic: &Topic) -> Self {
        let mut consumer = Self::of_new_group(broker, &[topic]);
        settle(&mut [&mut consumer], &[topic]);
        consumer
    }

    /// Says that nothing has changed, and so gives up no partition.
    pub fn bare_request(&self) -> ConsumerGroupHeartbeatRequest {
        ConsumerGroupHeartbeatRequest::default()
            .with_group_id(text(&self.group))
            .with_member_id(text(&self.id))
            .with_member_epoch(self.epoch)
            .with_instance_id(self.instance_id.as_deref().map(text))
    }

    /// What a client sends to join, and after an error.
    pub fn full_request(&self) -> ConsumerGroupHeartbeatRequest {
        self.request_with_partitions()
            .with_rebalance_timeout_ms(self.rebalance_timeout_ms)
            .with_subscribed_topic_names(Some(self.topics.iter().map(|name| text(name)).collect()))
            .with_subscribed_topic_regex(self.regex.as_deref().map(text))
            .with_server_assignor(self.assignor.map(text))
    }

    fn request_with_partitions(&self) -> ConsumerGroupHeartbeatRequest {
        let mut topics = BTreeMap::<_, Vec<_>>::new();
        for &(id, index) in &self.owned {
            topics.entry(id).or_default().push(index);
        }
        let topic =
            |(id, indexes)| TopicPartitions::default().with_topic_id(id).with_partitions(indexes);
        self.bare_request().with_topic_partitions(Some(topics.into_iter().map(topic).collect()))
    }

    /// Sends a heartbeat, and takes on the epoch and the assignment of its reply.
    #[track_caller]
    pub fn send(
        &mut self,
        version: i16,
        request: &ConsumerGroupHeartbeatRequest,
    ) -> Outcome<ConsumerGroupHeartbeatResponse> {
        let reply = self.client.call(version, request);
        outcome(reply.error_code)?;
        self.epoch = reply.member_epoch;
        if let Some(assignment) = &reply.assignment {
            let topics = assignment.topic_partitions.iter();
            self.owned = topics
                .flat_map(|topic| topic.partitions.iter().map(|&index| (topic.topic_id, index)))
                .collect();
        }
        Ok(reply)
    }

    #[track_caller]
    fn send_latest(&mut self, request: &ConsumerGroupHeartbeatRequest) -> Outcome {
        self.send(latest::<ConsumerGroupHeartbeatRequest>(), request).map(drop)
    }

    /// Joins if it has yet to, or else reports what it owns.
    #[track_caller]
    pub fn heartbeat(&mut self) -> Outcome {
        match self.epoch {
            Self::JOIN => self.full_heartbeat(),
            _ => self.send_latest(&self.request_with_partitions()),
        }
    }

    #[track_caller]
    pub fn bare_heartbeat(&mut self) -> Outcome {
        self.send_latest(&self.bare_request())
    }

    #[track_caller]
    pub fn full_heartbeat(&mut self) -> Outcome {
        self.send_latest(&self.full_request())
    }

    /// Waits until it is asked for some of its partitions, and doesn't say that it has let them go.
    #[track_caller]
    pub fn wait_for_revocation(&mut self) -> Partitions {
        let before = self.owned.clone();
        wait_until("the member is asked to give up partitions", || {
            self.bare_heartbeat().expect("the heartbeat succeeds");
            !self.owned.is_superset(&before)
        });
        &before - &self.owned
    }

    /// `epoch` is [`Self::LEAVE`] or [`Self::STEP_OUT`].
    #[track_caller]
    pub fn leave_with(&mut self, epoch: i32) -> Outcome {
        let reply = self.client.ask(&self.bare_request().with_member_epoch(epoch));
        outcome(reply.error_code)?;
        assert_eq!((reply.member_id.as_deref(), reply.member_epoch), (Some(&*self.id), epoch));
        Ok(())
    }

    #[track_caller]
    pub fn leave(&mut self) -> Outcome {
        self.leave_with(Self::LEAVE)
    }

    pub fn commit_request(&self, commit: &Commit) -> OffsetCommitRequest {
        commit
            .request(&self.group)
            .with_member_id(text(&self.id))
            .with_generation_id_or_member_epoch(self.epoch)
    }

    #[track_caller]
    pub fn commit(&mut self, commit: &Commit) -> Outcome {
        self.client.commit_with(latest::<OffsetCommitRequest>(), &self.commit_request(commit))
    }

    /// Its group.
    #[track_caller]
    pub fn describe(&mut self) -> DescribedGroup {
        self.client.consumer_group(&self.group).expect("the group is described")
    }
}

impl Client {
    /// A group of the new protocol, with its members, topics and partitions in order.
    #[track_caller]
    pub fn consumer_group(&mut self, group: &str) -> Outcome<DescribedGroup> {
        let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![text(group)]);
        let mut group = self.ask(&request).groups.remove(0);
        group.members.sort_by(|a, b| a.member_id.cmp(&b.member_id));
        for member in &mut group.members {
            member.subscribed_topic_names.sort();
            for assignment in [&mut member.assignment, &mut member.target_assignment] {
                assignment.topic_partitions.sort_by_key(|topic| topic.topic_id);
                assignment.topic_partitions.iter_mut().for_each(|topic| topic.partitions.sort());
            }
        }
        outcome(group.error_code).map(|()| group)
    }
}

/// A member of a group of the new protocol, whichever protocol it speaks itself.
pub trait Owner {
    /// Does what a client does at each heartbeat, and returns its id and what it then owns.
    fn step(&mut self) -> (String, Partitions);

    fn group(&mut self) -> Outcome<DescribedGroup>;
}

impl Owner for Consumer {
    fn step(&mut self) -> (String, Partitions) {
        self.heartbeat().expect("the heartbeat succeeds");
        (self.id.clone(), self.owned.clone())
    }

    fn group(&mut self) -> Outcome<DescribedGroup> {
        self.client.consumer_group(&self.group)
    }
}

/// Lets the members take turns until their group is stable and they own exactly these topics.
/// Checks on the way that no partition ever has two owners.
#[track_caller]
pub fn settle(members: &mut [&mut dyn Owner], topics: &[&Topic]) {
    let mut shares = BTreeMap::<String, Partitions>::new();
    eventually("the group settles", || {
        for member in members.iter_mut() {
            let (id, share) = member.step();
            shares.remove(&id);
            assert!(
                shares.values().all(|other| other.is_disjoint(&share)),
                "{id} got {share:?} beside {shares:?}"
            );
            shares.insert(id, share);
        }
        let group = members[0].group().map_err(|error| error.to_string())?;
        let targets = group
            .members
            .iter()
            .map(|member| (member.member_id.to_string(), flatten(&member.target_assignment)));
        let is_settled = group.group_state.as_str() == "Stable"
            && targets.collect::<BTreeMap<_, _>>() == shares
            && shares.values().flatten().copied().collect::<Partitions>() == partitions_of(topics);
        is_settled.then_some(()).ok_or_else(|| format!("the members own {shares:?} in {group:?}"))
    });
}

fn flatten(assignment: &Assignment) -> Partitions {
    let topics = assignment.topic_partitions.iter();
    topics.flat_map(|topic| topic.partitions.iter().map(|&index| (topic.topic_id, index))).collect()
}
