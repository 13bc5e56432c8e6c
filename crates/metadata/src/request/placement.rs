//! The requests that bear on where replicas are, and on which of them lead.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use klamm_types::{NodeId, PartitionId};
use serde::{Deserialize, Serialize};

use super::BrokerRef;
use crate::Duty;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reassign {
    /// Each with its new replicas, or `None` to cancel its move.
    pub partitions: Vec<(PartitionId, Option<Vec<NodeId>>)>,
    pub may_change_replication_factor: bool,
}

/// Gives the partitions of the topic with this name back to the balancer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unpin(pub String);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SetDuty {
    pub broker: NodeId,
    pub duty: Duty,
    pub validate_only: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReportUsage {
    pub broker: BrokerRef,
    pub usage: Arc<Usage>,
}

/// A broker's working log directories, taken together, in bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// Zero if the file systems do not say.
    pub capacity: u64,
    pub free: u64,
    /// Of its replicas, apart from the small ones.
    pub sizes: Vec<(PartitionId, u64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DescribeConditions;

/// All that the balancer's plan depends on, besides the metadata.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Conditions {
    pub is_enabled: bool,
    /// The brokers that have been fenced for `balancer.dead.broker.timeout.ms`.
    pub dead: BTreeSet<NodeId>,
    pub usage: BTreeMap<NodeId, Arc<Usage>>,
    /// Internal topics by name, each with the replication factor that it is to reach.
    pub growth: BTreeMap<String, usize>,
    /// For the topics that set none.
    pub observer_racks: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ElectLeaders {
    pub election: Election,
    pub partitions: Vec<PartitionId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Election {
    Preferred,
    /// Gives a leaderless partition to a live replica, whatever that one may lack.
    Unclean,
}
