//! Requests that create, grow, delete and restore topics.

use klamm_types::{NodeId, TopicId, TopicName};
use serde::{Deserialize, Serialize};

use crate::TopicSettings;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CreateTopics {
    pub topics: Vec<NewTopic>,
    pub validate_only: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NewTopic {
    /// Chosen by the asker, so that a repeated request is recognised.
    pub id: TopicId,
    pub name: TopicName,
    pub layout: Layout,
    pub settings: TopicSettings,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Layout {
    /// `None` stands for the controller's default.
    Counts { partitions: Option<i32>, replication_factor: Option<i16> },
    /// Each partition's replicas.
    Explicit(Vec<Vec<NodeId>>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CreatedTopic {
    pub partitions: i32,
    pub replication_factor: i16,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeleteTopics {
    pub topics: Vec<TopicRef>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum TopicRef {
    Name(String),
    Id(TopicId),
}

/// For how long the controller keeps hidden topics. Other nodes may have been given other values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReadDeletedRetention;

/// A hidden topic, with the name under which the asker judged who may touch it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HiddenRef {
    pub id: TopicId,
    pub former_name: TopicName,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RestoreTopic {
    pub topic: HiddenRef,
    pub name: TopicName,
    /// Whether a topic that has the name is deleted to make way.
    pub replace: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PurgeTopic(pub HiddenRef);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CreatePartitions {
    pub topics: Vec<NewPartitions>,
    pub validate_only: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NewPartitions {
    pub topic: String,
    /// How many partitions the topic has afterwards.
    pub count: i32,
    /// The replicas of each new one.
    pub assignments: Option<Vec<Vec<NodeId>>>,
}
