//! What a broker tells the controller about itself and its replicas.

use klamm_types::{
    BrokerEpoch, ClusterId, LeaderEpoch, NodeId, Offset, PartitionEpoch, PartitionId,
};
use serde::{Deserialize, Serialize};

use crate::{Registration, Revision};

/// One registration of a broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BrokerRef {
    pub id: NodeId,
    pub epoch: BrokerEpoch,
}

/// Safe to repeat: the same process gets the same epoch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Register {
    pub registration: Registration,
    /// The cluster that the broker's data belongs to.
    pub cluster: Option<ClusterId>,
    /// The registration that last wrote to the broker's disks, if it stopped cleanly.
    pub clean_stop: Option<BrokerEpoch>,
    /// Whether those disks hold any.
    pub has_partitions: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Heartbeat {
    pub broker: BrokerRef,
    /// What the broker has acted on.
    pub applied: Revision,
    pub wish: Wish,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Wish {
    Serve,
    /// Hand over what others can take: the broker is about to stop, or its disk has stalled.
    Yield,
    /// Be fenced, for good: the process is ending.
    Stop,
}

/// Leaders ask for new ISRs. They learn the result from the metadata, not from the answer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AlterIsr {
    pub leader: BrokerRef,
    pub proposals: Vec<(PartitionId, IsrProposal)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IsrProposal {
    /// The state that the proposal is based on. It lapses with that state.
    pub leader_epoch: LeaderEpoch,
    pub partition_epoch: PartitionEpoch,
    /// Each with the registration under which it caught up.
    pub add: Vec<BrokerRef>,
    pub remove: Vec<NodeId>,
}

/// A broker says which of its replicas can no longer, or can again, lead and be in sync.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReportFitness {
    pub broker: BrokerRef,
    pub replicas: Vec<(PartitionId, Fitness)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fitness {
    Fit,
    /// Damaged, or unable to write. It steps back only where another replica is in sync.
    Impaired,
    /// Out of use, and perhaps without records that it once held.
    Lost,
}

/// A broker says how far its copies of leaderless partitions reach.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReportLogs {
    pub broker: BrokerRef,
    pub logs: Vec<(PartitionId, LogReport)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogReport {
    /// The leaderless epoch, during which the log cannot change.
    pub leader_epoch: LeaderEpoch,
    pub last_epoch: Option<LeaderEpoch>,
    pub end: Offset,
}
