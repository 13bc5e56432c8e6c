//! Describing the metadata quorum.

use std::collections::BTreeMap;

use kafka_protocol::messages::DescribeQuorumRequest;
use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use uuid::Uuid;

use super::{Client, Outcome, outcome, text};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Quorum {
    pub leader: i32,
    pub epoch: i32,
    /// Each voter's node id and directory id.
    pub voters: BTreeMap<i32, Uuid>,
}

impl Quorum {
    /// The protocol addresses the quorum as partition 0 of this topic.
    pub const TOPIC: &str = "__cluster_metadata";

    pub fn voter_ids(&self) -> Vec<i32> {
        self.voters.keys().copied().collect()
    }
}

pub fn quorum_request() -> DescribeQuorumRequest {
    let topic = TopicData::default()
        .with_topic_name(text(Quorum::TOPIC))
        .with_partitions(vec![PartitionData::default()]);
    DescribeQuorumRequest::default().with_topics(vec![topic])
}

impl Client {
    #[track_caller]
    pub fn quorum(&mut self) -> Outcome<Quorum> {
        let reply = self.ask(&quorum_request());
        outcome(reply.error_code)?;
        let found = &reply.topics[0].partitions[0];
        outcome(found.error_code)?;
        let voters = found.current_voters.iter();
        Ok(Quorum {
            leader: found.leader_id.0,
            epoch: found.leader_epoch,
            voters: voters.map(|voter| (voter.replica_id.0, voter.replica_directory_id)).collect(),
        })
    }
}
