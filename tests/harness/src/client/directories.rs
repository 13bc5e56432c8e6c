//! Which log directory holds a replica, and moving it to another.

use std::path::{Path, PathBuf};

use kafka_protocol::messages::alter_replica_log_dirs_request::{
    AlterReplicaLogDir, AlterReplicaLogDirTopic,
};
use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use kafka_protocol::messages::{
    AlterReplicaLogDirsRequest, DescribeLogDirsRequest, DescribeLogDirsResponse,
};

use super::{Client, Outcome, Topic, outcome, text};
use crate::eventually;

/// What DescribeLogDirs says of one copy of a partition.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct StoredReplica {
    pub partition: i32,
    pub directory: PathBuf,
    pub bytes: i64,
    pub offset_lag: i64,
    /// Whether it is the target of a move that is under way.
    pub is_future: bool,
}

impl StoredReplica {
    /// A topic's replicas in a reply, in the order of their partitions.
    pub fn all_in(reply: &DescribeLogDirsResponse, topic: &Topic) -> Vec<Self> {
        let mut replicas = vec![];
        for directory in &reply.results {
            let named = directory.topics.iter().filter(|found| found.name.as_str() == topic.name);
            replicas.extend(named.flat_map(|found| &found.partitions).map(|partition| Self {
                partition: partition.partition_index,
                directory: directory.log_dir.as_str().into(),
                bytes: partition.partition_size,
                offset_lag: partition.offset_lag,
                is_future: partition.is_future_key,
            }));
        }
        replicas.sort();
        replicas
    }
}

pub fn log_dirs_request(topic: &Topic, partitions: &[i32]) -> DescribeLogDirsRequest {
    let topic = DescribableLogDirTopic::default()
        .with_topic(text(&topic.name))
        .with_partitions(partitions.to_vec());
    DescribeLogDirsRequest::default().with_topics(Some(vec![topic]))
}

pub fn move_request(topic: &Topic, partitions: &[i32], to: &Path) -> AlterReplicaLogDirsRequest {
    let topic = AlterReplicaLogDirTopic::default()
        .with_name(text(&topic.name))
        .with_partitions(partitions.to_vec());
    let directory = AlterReplicaLogDir::default()
        .with_path(text(&to.to_string_lossy()))
        .with_topics(vec![topic]);
    AlterReplicaLogDirsRequest::default().with_dirs(vec![directory])
}

impl Client {
    /// This broker's copies of a partition: one, or two during a move.
    #[track_caller]
    pub fn stored_replicas(&mut self, topic: &Topic, partition: i32) -> Vec<StoredReplica> {
        StoredReplica::all_in(&self.ask(&log_dirs_request(topic, &[partition])), topic)
    }

    /// Whether the broker can use one of its log directories.
    #[track_caller]
    pub fn directory_health(&mut self, directory: &Path) -> Outcome {
        let reply = self.ask(&DescribeLogDirsRequest::default().with_topics(None));
        let mut results = reply.results.iter();
        let found = results.find(|result| Path::new(result.log_dir.as_str()) == directory);
        outcome(found.expect("the directory is listed").error_code)
    }

    #[track_caller]
    pub fn start_move(&mut self, topic: &Topic, partition: i32, to: &Path) -> Outcome {
        let reply = self.ask(&move_request(topic, &[partition], to));
        outcome(reply.results[0].partitions[0].error_code)
    }

    /// Waits until the broker's only copy of a partition is in this directory.
    #[track_caller]
    pub fn wait_for_move(&mut self, topic: &Topic, partition: i32, to: &Path) {
        eventually(&format!("the replica is in {to:?}"), || {
            match &self.stored_replicas(topic, partition)[..] {
                [only] if only.directory == to && !only.is_future => Ok(()),
                others => Err(others.to_vec()),
            }
        });
    }

    #[track_caller]
    pub fn move_replica(&mut self, topic: &Topic, partition: i32, to: &Path) {
        assert_eq!(self.start_move(topic, partition, to), Ok(()));
        self.wait_for_move(topic, partition, to);
    }
}
