//! A classic member that speaks the `consumer` protocol type, whose bytes a coordinator can read.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::ResponseError::RebalanceInProgress;
use kafka_protocol::messages::consumer_group_describe_response::DescribedGroup;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, JoinGroupResponse,
    consumer_protocol_assignment, consumer_protocol_subscription,
};
use kafka_protocol::protocol::{Decodable, Encodable};

use super::{Member, Outcome, Owner, Partitions, Topic, outcome, text};
use crate::Broker;

/// It subscribes to one topic.
pub struct ClassicConsumer {
    pub member: Member,
    /// Of the subscription that it sends and the assignments that it makes.
    pub format_version: i16,
    /// Whether it keeps its partitions when it rejoins. An eager member gives them all up.
    pub is_cooperative: bool,
    pub owned: Vec<i32>,
    topic: Topic,
}

impl ClassicConsumer {
    /// An eager one that has yet to join, on a connection of its own.
    pub fn new(broker: &Broker, group: &str, topic: &Topic) -> Self {
        let member = Member { protocol_type: "consumer", ..Member::new(broker, group) };
        let mut consumer = Self {
            member,
            format_version: 3,
            is_cooperative: false,
            owned: vec![],
            topic: topic.clone(),
        };
        consumer.prepare_to_join();
        consumer
    }

    /// The only member of a new, stable, classic group.
    #[track_caller]
    pub fn alone(broker: &Broker, topic: &Topic) -> Self {
        let mut consumer = Self::new(broker, &broker.client().group(), topic);
        consumer.take_everything();
        consumer
    }

    /// Joins a classic group that has nobody else to wait for, and assigns itself the whole topic.
    #[track_caller]
    pub fn take_everything(&mut self) {
        self.join();
        let (id, all) = (self.member.id.clone(), Vec::from_iter(0..self.topic.partitions));
        self.sync(&[(&id, &all)]).expect("the sync succeeds");
    }

    /// Puts its subscription and what it keeps into the metadata of its next join.
    pub fn prepare_to_join(&mut self) {
        if !self.is_cooperative {
            self.owned.clear();
        }
        let owned = consumer_protocol_subscription::TopicPartition::default()
            .with_topic(text(&self.topic.name))
            .with_partitions(self.owned.clone());
        let subscription = ConsumerProtocolSubscription::default()
            .with_topics(vec![text(&self.topic.name)])
            .with_owned_partitions(vec![owned])
            .with_generation_id(self.member.generation);
        self.member.metadata = self.encode(&subscription);
    }

    #[track_caller]
    pub fn join(&mut self) -> JoinGroupResponse {
        self.prepare_to_join();
        self.member.join()
    }

    /// A leader passes each member's id and partitions; the others pass none.
    #[track_caller]
    pub fn sync(&mut self, shares: &[(&str, &[i32])]) -> Outcome {
        let share = |&(member, partitions): &(&str, &[i32])| {
            let topic = consumer_protocol_assignment::TopicPartition::default()
                .with_topic(text(&self.topic.name))
                .with_partitions(partitions.to_vec());
            let assignment =
                ConsumerProtocolAssignment::default().with_assigned_partitions(vec![topic]);
            SyncGroupRequestAssignment::default()
                .with_member_id(text(member))
                .with_assignment(self.encode(&assignment))
        };
        let request =
            self.member.sync_request(&[]).with_assignments(shares.iter().map(share).collect());
        let mut reply = self.member.client.ask(&request);
        outcome(reply.error_code)?;

        let version = reply.assignment.get_i16();
        assert!(version <= self.format_version, "an assignment of version {version}");
        let assignment = ConsumerProtocolAssignment::decode(&mut reply.assignment, version);
        let topics = assignment.expect("a well-formed assignment").assigned_partitions;
        assert!(topics.iter().all(|found| found.topic.as_str() == self.topic.name), "{topics:?}");
        self.owned = topics.into_iter().flat_map(|topic| topic.partitions).collect();
        self.owned.sort();
        Ok(())
    }

    fn encode(&self, message: &impl Encodable) -> Bytes {
        let mut bytes = BytesMut::new();
        bytes.put_i16(self.format_version);
        message.encode(&mut bytes, self.format_version).expect("the message fits its version");
        bytes.freeze()
    }

    /// In a group of the new protocol, where neither a join nor a sync waits for other members.
    fn rejoin(&mut self) {
        loop {
            self.join();
            let kept = self.owned.clone();
            match self.sync(&[]) {
                Ok(()) if kept.iter().all(|partition| self.owned.contains(partition)) => return,
                // Only another join tells the coordinator that it has given up partitions.
                Ok(()) | Err(RebalanceInProgress) => {}
                Err(error) => panic!("the sync failed with {error:?}"),
            }
        }
    }
}

impl Owner for ClassicConsumer {
    fn step(&mut self) -> (String, Partitions) {
        let is_new = self.member.id.is_empty();
        match if is_new { Err(RebalanceInProgress) } else { self.member.heartbeat() } {
            Ok(()) => {}
            Err(RebalanceInProgress) => self.rejoin(),
            Err(error) => panic!("the heartbeat failed with {error:?}"),
        }
        (self.member.id.clone(), self.owned.iter().map(|&index| (self.topic.id, index)).collect())
    }

    fn group(&mut self) -> Outcome<DescribedGroup> {
        self.member.client.consumer_group(&self.member.group)
    }
}
