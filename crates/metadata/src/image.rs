//! The metadata as of one record.

mod replay;

use std::fmt;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use klamm_types::{
    DirectoryId, NodeId, PartitionId, ProducerId, Timestamp, TokenId, TopicId, TopicName,
};
use serde::{Deserialize, Serialize};

pub use self::replay::ImpossibleRecord;
use crate::acl::Acls;
use crate::{
    Broker, Cluster, Credentials, DeletedTopic, Hidden, Overrides, PartitionState, QuotaEntity,
    Quotas, Scope, Token, Topic,
};

/// How many records an image has applied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Revision(pub u64);

impl fmt::Display for Revision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What is assigned to a broker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub replicas: usize,
    pub preferred_leaders: usize,
}

/// Cheap to clone: a clone shares all that does not change afterwards.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Image {
    revision: Revision,
    pub(crate) cluster: Option<Cluster>,
    /// Invariant: none is empty.
    pub(crate) dismissals: OrdMap<NodeId, Vec<DirectoryId>>,
    pub(crate) brokers: OrdMap<NodeId, Arc<Broker>>,
    pub(crate) topics: OrdMap<TopicId, Arc<Topic>>,
    pub(crate) deleted: OrdMap<TopicId, DeletedTopic>,
    pub(crate) next_producer_id: ProducerId,
    pub(crate) broker_settings: OrdMap<Scope, Arc<Overrides>>,
    /// Invariant: none is empty.
    pub(crate) group_settings: OrdMap<String, Arc<Overrides>>,
    pub(crate) acls: Acls,
    pub(crate) credentials: OrdMap<Arc<str>, Arc<Credentials>>,
    pub(crate) quotas: OrdMap<QuotaEntity, Arc<Quotas>>,
    pub(crate) tokens: OrdMap<TokenId, Arc<Token>>,

    // Derived from the above, so that no common question needs a scan.
    names: OrdMap<TopicName, TopicId>,
    /// Names with `.` and `_` made alike, as they are in some metric systems.
    metric_names: OrdMap<String, TopicName>,
    /// These are in neither of the maps of names.
    hidden: OrdSet<(Timestamp, TopicId)>,
    hidden_partition_count: usize,
    loads: OrdMap<NodeId, Load>,
    not_preferred: OrdSet<PartitionId>,
    moving: OrdSet<PartitionId>,
    partition_count: usize,
}

static NOTHING: Overrides = Overrides::new();

fn metric_name(name: &str) -> String {
    name.replace('.', "_")
}

impl Image {
    pub fn revision(&self) -> Revision {
        self.revision
    }

    /// `None` until the first controller has founded it.
    pub fn cluster(&self) -> Option<&Cluster> {
        self.cluster.as_ref()
    }

    /// The directories with which a node has been removed from the voters.
    pub fn dismissals(&self, node: NodeId) -> &[DirectoryId] {
        self.dismissals.get(&node).map_or(&[], Vec::as_slice)
    }

    pub fn broker(&self, id: NodeId) -> Option<&Broker> {
        self.last_registration(id).filter(|broker| !broker.has_departed())
    }

    /// Also of a broker that has departed, whose epoch and disks still matter if its id returns.
    pub fn last_registration(&self, id: NodeId) -> Option<&Broker> {
        self.brokers.get(&id).map(|broker| &**broker)
    }

    /// By id, fenced ones too.
    pub fn brokers(&self) -> impl Iterator<Item = &Broker> {
        self.brokers.values().map(|broker| &**broker).filter(|broker| !broker.has_departed())
    }

    pub fn is_active(&self, id: NodeId) -> bool {
        self.broker(id).is_some_and(Broker::is_active)
    }

    pub fn is_serving(&self, id: NodeId) -> bool {
        self.broker(id).is_some_and(Broker::is_serving)
    }

    pub fn is_fenced(&self, id: NodeId) -> bool {
        self.broker(id).is_none_or(Broker::is_fenced)
    }

    /// The brokers that have a replica, registered or not.
    pub fn holders(&self) -> impl Iterator<Item = NodeId> {
        self.loads.keys().copied()
    }

    pub fn load(&self, id: NodeId) -> Load {
        self.loads.get(&id).copied().unwrap_or_default()
    }

    /// Never a hidden one, and neither are those of [`Self::topic_named`] and [`Self::topics`].
    pub fn topic(&self, id: TopicId) -> Option<&Topic> {
        self.stored_topic(id).filter(|topic| topic.hidden.is_none())
    }

    /// Hidden or not. For what keeps data, and not for what answers clients.
    pub fn stored_topic(&self, id: TopicId) -> Option<&Topic> {
        self.topics.get(&id).map(|topic| &**topic)
    }

    /// By id, hidden ones too.
    pub fn stored_topics(&self) -> impl Iterator<Item = &Topic> {
        self.topics.values().map(|topic| &**topic)
    }

    pub fn hidden_topic(&self, id: TopicId) -> Option<(&Topic, &Hidden)> {
        let topic = self.stored_topic(id)?;
        Some((topic, topic.hidden.as_ref()?))
    }

    /// The earliest deletion first.
    pub fn hidden_topics(&self) -> impl Iterator<Item = (&Topic, &Hidden)> {
        self.hidden.iter().filter_map(|&(_, id)| self.hidden_topic(id))
    }

    pub fn topic_named(&self, name: &str) -> Option<&Topic> {
        self.topic(*self.names.get(name)?)
    }

    /// An existing topic whose name differs from `name` at most by `.` for `_`.
    pub fn topic_colliding_with(&self, name: &str) -> Option<&TopicName> {
        self.metric_names.get(&metric_name(name))
    }

    /// By name.
    pub fn topics(&self) -> impl Iterator<Item = &Topic> {
        self.names.values().filter_map(|&id| self.topic(id))
    }

    /// This and the other questions about partitions cover those of hidden topics.
    pub fn partition(&self, id: PartitionId) -> Option<&Arc<PartitionState>> {
        self.stored_topic(id.topic)?.partitions.get(&id.index)
    }

    pub fn partitions(&self) -> impl Iterator<Item = (PartitionId, &Arc<PartitionState>)> {
        self.topics.values().flat_map(|topic| {
            topic.partitions.iter().map(|(&index, state)| (topic.partition_id(index), state))
        })
    }

    /// Those with another leader than the preferred one, or with none.
    pub fn partitions_not_led_by_preferred(
        &self,
    ) -> impl Iterator<Item = (PartitionId, &Arc<PartitionState>)> {
        self.not_preferred.iter().filter_map(|&id| Some((id, self.partition(id)?)))
    }

    pub fn moving_partitions(&self) -> impl Iterator<Item = (PartitionId, &Arc<PartitionState>)> {
        self.moving.iter().filter_map(|&id| Some((id, self.partition(id)?)))
    }

    pub fn deleted_topics(&self) -> &OrdMap<TopicId, DeletedTopic> {
        &self.deleted
    }

    pub fn next_producer_id(&self) -> ProducerId {
        self.next_producer_id
    }

    /// What was set at run time for exactly this scope.
    pub fn broker_settings(&self, scope: Scope) -> &Overrides {
        self.broker_settings.get(&scope).map_or(&NOTHING, |settings| settings)
    }

    pub fn group_settings(&self, group: &str) -> &Overrides {
        self.group_settings.get(group).map_or(&NOTHING, |settings| settings)
    }

    /// By id.
    pub fn groups_with_settings(&self) -> impl ExactSizeIterator<Item = &str> {
        self.group_settings.keys().map(String::as_str)
    }

    pub fn partition_count(&self) -> usize {
        self.partition_count
    }

    /// A part of [`Self::partition_count`].
    pub fn hidden_partition_count(&self) -> usize {
        self.hidden_partition_count
    }

    pub fn acls(&self) -> &Acls {
        &self.acls
    }

    /// By user.
    pub fn credentials(&self) -> &OrdMap<Arc<str>, Arc<Credentials>> {
        &self.credentials
    }

    pub fn quotas(&self) -> &OrdMap<QuotaEntity, Arc<Quotas>> {
        &self.quotas
    }

    /// Expired ones too, until the controller has removed them.
    pub fn tokens(&self) -> &OrdMap<TokenId, Arc<Token>> {
        &self.tokens
    }
}
