//! Applies records to an image, and keeps what is derived from them in step.

use std::sync::Arc;

use klamm_types::{PartitionId, TopicId, TopicName};

use super::{Image, Revision, metric_name};
use crate::{Hidden, PartitionState, Record, Topic, TopicSettings};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("metadata record {revision} is impossible: {reason}")]
pub struct ImpossibleRecord {
    revision: Revision,
    reason: &'static str,
}

impl Image {
    /// Rebuilds an image from what [`Image::records`] gave, in that order.
    pub fn restore(
        revision: Revision,
        records: impl IntoIterator<Item = Record>,
    ) -> Result<Self, ImpossibleRecord> {
        let mut image = Self::default();
        records.into_iter().try_for_each(|record| image.apply(&record))?;
        Ok(Self { revision, ..image })
    }

    /// The only way that an image changes. After an error it is as it was.
    pub fn apply(&mut self, record: &Record) -> Result<(), ImpossibleRecord> {
        let revision = Revision(self.revision.0.saturating_add(1));
        self.change(record).map_err(|reason| ImpossibleRecord { revision, reason })?;
        self.revision = revision;
        Ok(())
    }

    fn change(&mut self, record: &Record) -> Result<(), &'static str> {
        match record {
            Record::Cluster(cluster) => self.cluster = Some(cluster.clone()),
            Record::Dismissal(node, all) if all.is_empty() => drop(self.dismissals.remove(node)),
            Record::Dismissal(node, all) => drop(self.dismissals.insert(*node, all.clone())),
            Record::Broker(broker) => drop(self.brokers.insert(broker.id(), broker.clone())),
            Record::Topic { id, name, settings } => {
                self.set_topic(*id, name.clone(), None, settings)?;
            }
            Record::TopicHidden { id, hidden, settings } => {
                self.set_topic(*id, TopicName::alias(*id), Some(hidden.clone()), settings)?;
            }
            Record::Partition(id, state) => {
                let topic = self.topics.get_mut(&id.topic).ok_or("the topic does not exist")?;
                if !usize::try_from(id.index.0).is_ok_and(|index| index <= topic.partitions.len()) {
                    return Err("the partition would leave a gap");
                }
                let old = Arc::make_mut(topic).partitions.insert(id.index, state.clone());
                self.hidden_partition_count += usize::from(old.is_none() && topic.hidden.is_some());
                self.index_partition(*id, old.as_deref(), Some(state));
            }
            Record::TopicDeleted(id, deleted) => {
                if let Some(topic) = self.take_topic(*id) {
                    for (&index, state) in &topic.partitions {
                        self.index_partition(topic.partition_id(index), Some(state), None);
                    }
                }
                self.deleted.insert(*id, deleted.clone());
            }
            Record::DeletionForgotten(id) => drop(self.deleted.remove(id)),
            Record::NextProducerId(next) => self.next_producer_id = *next,
            Record::BrokerSettings(scope, settings) => {
                self.broker_settings.insert(*scope, settings.clone());
            }
            Record::GroupSettings(group, settings) if settings.is_empty() => {
                self.group_settings.remove(group);
            }
            Record::GroupSettings(group, settings) => {
                self.group_settings.insert(group.clone(), settings.clone());
            }
            Record::Acls(key, rules) => self.acls.set(key, rules),
            Record::Credentials(user, all) if all.is_empty() => drop(self.credentials.remove(user)),
            Record::Credentials(user, all) => {
                drop(self.credentials.insert(user.clone(), all.clone()))
            }
            Record::Quotas(entity, all) if all.is_empty() => drop(self.quotas.remove(entity)),
            Record::Quotas(entity, all) => drop(self.quotas.insert(entity.clone(), all.clone())),
            Record::Token(id, None) => drop(self.tokens.remove(id)),
            Record::Token(id, Some(token)) => drop(self.tokens.insert(*id, token.clone())),
        }
        Ok(())
    }

    fn set_topic(
        &mut self,
        id: TopicId,
        name: TopicName,
        hidden: Option<Hidden>,
        settings: &Arc<TopicSettings>,
    ) -> Result<(), &'static str> {
        let is_named_so = self.topic(id).map(|topic| topic.name == name);
        let is_free = || !name.is_alias() && self.topic_colliding_with(&name).is_none();
        let may_have_name = hidden.is_some() || is_named_so.unwrap_or_else(is_free);
        if !may_have_name || self.deleted.contains_key(&id) {
            return Err("the topic's name or id is taken");
        }
        let partitions = self.take_topic(id).map(|old| old.partitions.clone()).unwrap_or_default();
        if let Some(hidden) = &hidden {
            self.hidden.insert((hidden.since, id));
            self.hidden_partition_count += partitions.len();
        } else {
            self.names.insert(name.clone(), id);
            self.metric_names.insert(metric_name(&name), name.clone());
        }
        let topic = Topic { id, name, hidden, settings: settings.clone(), partitions };
        self.topics.insert(id, Arc::new(topic));
        Ok(())
    }

    /// Leaves what [`Self::index_partition`] keeps as it is.
    fn take_topic(&mut self, id: TopicId) -> Option<Arc<Topic>> {
        let topic = self.topics.remove(&id)?;
        if let Some(hidden) = &topic.hidden {
            self.hidden.remove(&(hidden.since, id));
            self.hidden_partition_count -= topic.partitions.len();
        } else {
            self.names.remove(&topic.name);
            self.metric_names.remove(&metric_name(&topic.name));
        }
        Some(topic)
    }

    fn index_partition(
        &mut self,
        id: PartitionId,
        old: Option<&PartitionState>,
        new: Option<&PartitionState>,
    ) {
        self.partition_count += usize::from(new.is_some());
        self.partition_count -= usize::from(old.is_some());
        if new.is_some_and(|state| !state.has_preferred_leader()) {
            self.not_preferred.insert(id);
        } else {
            self.not_preferred.remove(&id);
        }
        let (old, new) = (old.map(|state| &state.assignment), new.map(|state| &state.assignment));
        if old == new {
            return;
        }
        if new.is_some_and(|assignment| assignment.moving.is_some()) {
            self.moving.insert(id);
        } else {
            self.moving.remove(&id);
        }
        for (assignment, step) in new.map(|new| (new, 1)).into_iter().chain(old.zip(Some(-1))) {
            for &replica in &assignment.replicas {
                let mut load = self.load(replica);
                load.replicas = load.replicas.saturating_add_signed(step);
                if assignment.preferred_leader() == Some(replica) {
                    load.preferred_leaders = load.preferred_leaders.saturating_add_signed(step);
                }
                match load.replicas {
                    0 => self.loads.remove(&replica),
                    _ => self.loads.insert(replica, load),
                };
            }
        }
    }
}
