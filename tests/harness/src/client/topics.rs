//! Creating, describing and deleting topics.

use std::collections::BTreeMap;

use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::create_topics_response::CreatableTopicResult;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::{
    CreateTopicsRequest, DeleteTopicsRequest, DescribeConfigsRequest, MetadataRequest,
};
use uuid::Uuid;

use super::{Client, Outcome, TIMEOUT_MS, latest, outcome, text, unique};
use crate::{eventually, list_offsets_request, timestamp, wait_until};

/// Both ways to name a topic, so that one request suits every version.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topic {
    pub name: String,
    pub id: Uuid,
    pub partitions: i32,
}

impl Topic {
    /// A topic that no broker has.
    pub fn unknown() -> Self {
        Self { name: unique("unknown"), id: Uuid::new_v4(), partitions: 1 }
    }
}

/// A topic to create, with the default replication factor.
pub fn new_topic(name: &str, partitions: i32, settings: &[(&str, &str)]) -> CreatableTopic {
    let setting = |&(key, value): &(&str, &str)| {
        CreatableTopicConfig::default().with_name(text(key)).with_value(Some(text(value)))
    };
    CreatableTopic::default()
        .with_name(text(name))
        .with_num_partitions(partitions)
        .with_replication_factor(-1)
        .with_configs(settings.iter().map(setting).collect())
}

/// Asks about these topics, and allows them to be created, as versions before 4 always do.
pub fn metadata_request(names: &[&str]) -> MetadataRequest {
    let topic = |name: &&str| MetadataRequestTopic::default().with_name(Some(text(name)));
    MetadataRequest::default().with_topics(Some(names.iter().map(topic).collect()))
}

impl Client {
    /// Creates a topic with a name of its own, and waits until it can be used.
    #[track_caller]
    pub fn topic(&mut self, partitions: i32) -> Topic {
        self.topic_with(partitions, &[])
    }

    #[track_caller]
    pub fn topic_with(&mut self, partitions: i32, settings: &[(&str, &str)]) -> Topic {
        self.create(new_topic(&unique("topic"), partitions, settings))
    }

    /// Creates a topic, and waits until it can be used.
    #[track_caller]
    pub fn create(&mut self, topic: CreatableTopic) -> Topic {
        let created = self.create_topic(latest::<CreateTopicsRequest>(), topic);
        assert_eq!(outcome(created.error_code), Ok(()), "{:?}", created.error_message);
        self.wait_for_topic(&created.name, created.num_partitions)
    }

    #[track_caller]
    pub fn create_topic(&mut self, version: i16, topic: CreatableTopic) -> CreatableTopicResult {
        let request = CreateTopicsRequest::default().with_topics(vec![topic]);
        self.call(version, &request).topics.remove(0)
    }

    /// Waits until the topic has this many partitions and the broker serves them all.
    #[track_caller]
    pub fn wait_for_topic(&mut self, name: &str, partitions: i32) -> Topic {
        let topic = eventually("the topic has its partitions", || match self.describe(name) {
            Ok(found) if found.partitions.len() == partitions as usize => {
                Ok(Topic { name: name.to_owned(), id: found.topic_id, partitions })
            }
            other => Err(other.map(|found| found.partitions.len())),
        });
        let request = list_offsets_request(&topic, 0..partitions, timestamp::LATEST);
        eventually("every partition is served", || {
            let partitions = self.ask(&request).topics.remove(0).partitions;
            partitions.iter().try_for_each(|partition| outcome(partition.error_code))
        });
        topic
    }

    /// A topic's metadata. Never creates it.
    #[track_caller]
    pub fn describe(&mut self, name: &str) -> Outcome<MetadataResponseTopic> {
        let request = metadata_request(&[name]).with_allow_auto_topic_creation(false);
        let topic = self.ask(&request).topics.remove(0);
        outcome(topic.error_code).map(|()| topic)
    }

    /// Deletes a topic, and waits until it is gone.
    #[track_caller]
    pub fn delete(&mut self, topic: &Topic) {
        let request = DeleteTopicsRequest::default()
            .with_topics(vec![DeleteTopicState::default().with_topic_id(topic.id)])
            .with_timeout_ms(TIMEOUT_MS);
        assert_eq!(outcome(self.ask(&request).responses[0].error_code), Ok(()));
        wait_until("the topic is gone", || self.describe(&topic.name).is_err());
    }

    /// The topic's settings that have a value.
    #[track_caller]
    pub fn topic_settings(&mut self, name: &str) -> BTreeMap<String, String> {
        self.settings(Self::TOPIC_RESOURCE, name)
    }

    /// The broker's settings that have a value.
    #[track_caller]
    pub fn broker_settings(&mut self, id: i32) -> BTreeMap<String, String> {
        self.settings(Self::BROKER_RESOURCE, &id.to_string())
    }

    /// The resource types of DescribeConfigs.
    pub const TOPIC_RESOURCE: i8 = 2;
    pub const BROKER_RESOURCE: i8 = 4;

    #[track_caller]
    fn settings(&mut self, resource_type: i8, name: &str) -> BTreeMap<String, String> {
        let resource = DescribeConfigsResource::default()
            .with_resource_type(resource_type)
            .with_resource_name(text(name))
            .with_configuration_keys(None);
        let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
        let result = self.ask(&request).results.remove(0);
        assert_eq!(outcome(result.error_code), Ok(()), "{:?}", result.error_message);
        let settings = result.configs.into_iter();
        settings.filter_map(|key| Some((key.name.to_string(), key.value?.to_string()))).collect()
    }
}
