//! Who holds and leads a partition, and elections on request.

use kafka_protocol::messages::describe_topic_partitions_request::TopicRequest;
use kafka_protocol::messages::describe_topic_partitions_response::DescribeTopicPartitionsResponsePartition;
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::{BrokerId, DescribeTopicPartitionsRequest, ElectLeadersRequest};

use super::{Client, Outcome, Topic, metadata_request, outcome, text};

/// `replicas` is in the order of the assignment, and the other lists are sorted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PartitionState {
    pub leader: Option<i32>,
    pub leader_epoch: i32,
    pub replicas: Vec<i32>,
    pub isr: Vec<i32>,
    pub eligible: Vec<i32>,
    pub last_eligible: Vec<i32>,
}

impl PartitionState {
    fn of(described: DescribeTopicPartitionsResponsePartition) -> Self {
        Self {
            leader: Some(described.leader_id.0).filter(|&id| id >= 0),
            leader_epoch: described.leader_epoch,
            replicas: described.replica_nodes.iter().map(|id| id.0).collect(),
            isr: sorted(described.isr_nodes),
            eligible: sorted(described.eligible_leader_replicas.into_iter().flatten()),
            last_eligible: sorted(described.last_known_elr.into_iter().flatten()),
        }
    }
}

fn sorted(ids: impl IntoIterator<Item = BrokerId>) -> Vec<i32> {
    let mut ids: Vec<_> = ids.into_iter().map(|id| id.0).collect();
    ids.sort();
    ids
}

#[derive(Clone, Copy)]
pub enum Election {
    Preferred = 0,
    Unclean = 1,
}

pub fn election_request(election: Election, topic: &Topic, partition: i32) -> ElectLeadersRequest {
    let topic =
        TopicPartitions::default().with_topic(text(&topic.name)).with_partitions(vec![partition]);
    ElectLeadersRequest::default()
        .with_election_type(election as i8)
        .with_topic_partitions(Some(vec![topic]))
}

impl Client {
    /// A topic's partitions in order, as this broker sees them.
    #[track_caller]
    pub fn partitions(&mut self, topic: &str) -> Outcome<Vec<PartitionState>> {
        let topics = vec![TopicRequest::default().with_name(text(topic))];
        let mut reply = self.ask(&DescribeTopicPartitionsRequest::default().with_topics(topics));
        let topic = reply.topics.remove(0);
        outcome(topic.error_code)?;
        Ok(topic.partitions.into_iter().map(PartitionState::of).collect())
    }

    /// The state of a topic's first partition.
    #[track_caller]
    pub fn state(&mut self, topic: &Topic) -> PartitionState {
        self.partitions(&topic.name).expect("the broker knows the topic").remove(0)
    }

    /// The ids of the brokers that clients are told of, sorted.
    #[track_caller]
    pub fn brokers(&mut self) -> Vec<i32> {
        sorted(self.ask(&metadata_request(&[])).brokers.iter().map(|broker| broker.node_id))
    }

    #[track_caller]
    pub fn elect(&mut self, election: Election, topic: &Topic, partition: i32) -> Outcome {
        let reply = self.ask(&election_request(election, topic, partition));
        outcome(reply.error_code)?;
        outcome(reply.replica_election_results[0].partition_result[0].error_code)
    }
}
