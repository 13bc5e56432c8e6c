//! Metadata, and the topics that it creates.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::*;
use klamm_harness::*;

use crate::{OPERATIONS_NOT_REQUESTED, operations};

fn lists(reply: &MetadataResponse, topic: &Topic) -> bool {
    reply.topics.iter().any(|listed| listed.name == Some(text(&topic.name)))
}

#[test]
pub fn every_version_describes_the_broker_and_a_topic() {
    let mut client = shared().client();
    let topic = client.topic(3);
    for version in versions::<MetadataRequest>() {
        let reply = client.call(version, &metadata_request(&[&topic.name]));
        assert_eq!(outcome(reply.error_code), Ok(()));
        let [broker] = &reply.brokers[..] else { panic!("{:?}", reply.brokers) };
        assert_eq!(broker.node_id, Broker::ID);
        assert_eq!(format!("{}:{}", broker.host, broker.port), shared().address().to_string());
        assert_eq!(broker.rack, None);
        assert!(version < 1 || reply.controller_id == Broker::ID);
        assert!(version < 2 || reply.cluster_id.is_some_and(|id| !id.is_empty()));

        let [found] = &reply.topics[..] else { panic!("{:?}", reply.topics) };
        assert_eq!(outcome(found.error_code), Ok(()));
        assert_eq!((&found.name, found.is_internal), (&Some(text(&topic.name)), false));
        assert!(version < 10 || (found.topic_id == topic.id && !topic.id.is_nil()));
        let mut indexes: Vec<_> = found.partitions.iter().map(|p| p.partition_index).collect();
        indexes.sort();
        assert_eq!(indexes, [0, 1, 2]);
        for partition in &found.partitions {
            assert_eq!(outcome(partition.error_code), Ok(()));
            assert_eq!(partition.leader_id, Broker::ID);
            assert!(version < 7 || partition.leader_epoch == 0);
            assert_eq!(partition.replica_nodes, [Broker::ID]);
            assert_eq!(partition.isr_nodes, [Broker::ID]);
            assert!(partition.offline_replicas.is_empty());
        }
    }
}

#[test]
fn a_null_list_means_all_topics() {
    let mut client = shared().client();
    let topic = client.topic(1);
    for version in versions_from::<MetadataRequest>(1) {
        let reply = client.call(version, &MetadataRequest::default().with_topics(None));
        assert!(lists(&reply, &topic));
    }
}

#[test]
fn an_empty_list_means_no_topics_except_in_version_0() {
    let mut client = shared().client();
    let topic = client.topic(1);
    assert!(lists(&client.call(0, &metadata_request(&[])), &topic));
    for version in versions_from::<MetadataRequest>(1) {
        assert_eq!(client.call(version, &metadata_request(&[])).topics, []);
    }
}

#[test]
fn a_topic_that_is_named_twice_is_described_once() {
    let mut client = shared().client();
    let topic = client.topic(1);
    assert_eq!(client.ask(&metadata_request(&[&topic.name, &topic.name])).topics.len(), 1);
}

#[test]
fn topics_can_be_looked_up_by_id() {
    let mut client = shared().client();
    let (known, unknown) = (client.topic(2), Topic::unknown());
    for version in versions_from::<MetadataRequest>(12) {
        let mut look_up = |topic: &Topic| {
            let by_id = MetadataRequestTopic::default().with_name(None).with_topic_id(topic.id);
            let request = MetadataRequest::default().with_topics(Some(vec![by_id]));
            let found = client.call(version, &request).topics.remove(0);
            assert_eq!(found.topic_id, topic.id);
            (outcome(found.error_code), found.name, found.partitions.len())
        };
        assert_eq!(look_up(&known), (Ok(()), Some(text(&known.name)), 2));
        assert_eq!(look_up(&unknown), (Err(UnknownTopicId), None, 0));
    }
}

#[test]
fn authorized_operations_are_given_only_on_request() {
    let mut client = shared().client();
    let topic = client.topic(1);
    for version in versions_from::<MetadataRequest>(8) {
        let request = metadata_request(&[&topic.name]);
        let reply = client.call(version, &request);
        assert_eq!(reply.cluster_authorized_operations, OPERATIONS_NOT_REQUESTED);
        assert_eq!(reply.topics[0].topic_authorized_operations, OPERATIONS_NOT_REQUESTED);

        let request = request
            .with_include_topic_authorized_operations(true)
            .with_include_cluster_authorized_operations(version <= 10);
        let reply = client.call(version, &request);
        assert!(version > 10 || reply.cluster_authorized_operations == operations::ALL_ON_CLUSTER);
        assert_eq!(reply.topics[0].topic_authorized_operations, operations::ALL_ON_TOPIC);
    }
}

#[test]
fn asking_about_an_unknown_topic_creates_it_with_the_default_partitions() {
    let mut client = shared().client();
    for version in versions::<MetadataRequest>() {
        let name = unique("automatic");
        let first = outcome(client.call(version, &metadata_request(&[&name])).topics[0].error_code);
        // Clients retry after either error.
        assert!(matches!(first, Ok(()) | Err(UnknownTopicOrPartition | LeaderNotAvailable)));
        let topic = client.wait_for_topic(&name, Broker::SHARED_DEFAULT_PARTITIONS);
        assert_eq!(client.append(&topic, 0, &Batch::of(["first"])), 0);
    }
}

#[test]
fn a_client_can_forbid_automatic_creation() {
    let mut client = shared().client();
    let name = unique("forbidden");
    for version in versions_from::<MetadataRequest>(4) {
        let request = metadata_request(&[&name]).with_allow_auto_topic_creation(false);
        let found = client.call(version, &request).topics.remove(0);
        assert_eq!(outcome(found.error_code), Err(UnknownTopicOrPartition));
        assert_eq!((found.name, found.partitions), (Some(text(&name)), vec![]));
    }
    client.create(new_topic(&name, 1, &[]));
}

#[test]
fn an_illegal_name_is_an_invalid_topic_whether_or_not_creation_is_allowed() {
    let mut client = shared().client();
    for allowed in [true, false] {
        let request = metadata_request(&["not/legal"]).with_allow_auto_topic_creation(allowed);
        assert_eq!(outcome(client.ask(&request).topics[0].error_code), Err(InvalidTopicException));
    }
}
