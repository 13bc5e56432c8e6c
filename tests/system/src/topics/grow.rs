//! CreatePartitions.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::create_partitions_request::{
    CreatePartitionsAssignment, CreatePartitionsTopic,
};
use kafka_protocol::messages::*;
use klamm_harness::*;

pub fn request(topic: &Topic, count: i32) -> CreatePartitionsRequest {
    let topic = CreatePartitionsTopic::default()
        .with_name(text(&topic.name))
        .with_count(count)
        .with_assignments(None);
    CreatePartitionsRequest::default().with_topics(vec![topic]).with_timeout_ms(60_000)
}

/// With one replica for each new partition.
fn assigned_request(topic: &Topic, count: i32, brokers: &[i32]) -> CreatePartitionsRequest {
    let assignment =
        |&id| CreatePartitionsAssignment::default().with_broker_ids(vec![BrokerId(id)]);
    let mut request = request(topic, count);
    request.topics[0].assignments = Some(brokers.iter().map(assignment).collect());
    request
}

fn grow(client: &mut Client, version: i16, request: &CreatePartitionsRequest) -> Outcome {
    let result = client.call(version, request).results.remove(0);
    assert_eq!(result.name, request.topics[0].name);
    outcome(result.error_code)
}

#[test]
pub fn every_version_adds_empty_partitions_and_keeps_the_old_ones() {
    let mut client = shared().client();
    for version in versions::<CreatePartitionsRequest>() {
        let topic = client.topic(1);
        client.append(&topic, 0, &Batch::of(["kept"]));
        assert_eq!(grow(&mut client, version, &request(&topic, 3)), Ok(()));
        assert_eq!(grow(&mut client, version, &assigned_request(&topic, 4, &[Broker::ID])), Ok(()));

        assert_eq!(client.wait_for_topic(&topic.name, 4).id, topic.id);
        assert_eq!(client.values(&topic, 0), ["kept"]);
        assert_eq!(client.append(&topic, 3, &Batch::of(["new"])), 0);
    }
}

#[test]
fn validate_only_adds_nothing() {
    let mut client = shared().client();
    let topic = client.topic(1);
    for version in versions::<CreatePartitionsRequest>() {
        assert_eq!(
            grow(&mut client, version, &request(&topic, 5).with_validate_only(true)),
            Ok(())
        );
    }
    assert_eq!(grow(&mut client, 0, &request(&topic, 2)), Ok(()));
}

#[test]
fn impossible_growth_is_refused_with_and_without_validate_only() {
    let mut client = shared().client();
    let topic = client.topic(2);
    let mut repeated = request(&topic, 3);
    repeated.topics.extend_from_within(..);
    let cases = [
        (request(&topic, 2), InvalidPartitions),
        (request(&topic, 1), InvalidPartitions),
        (request(&Topic::unknown(), 3), UnknownTopicOrPartition),
        (assigned_request(&topic, 3, &[77]), InvalidReplicaAssignment),
        (assigned_request(&topic, 4, &[Broker::ID]), InvalidReplicaAssignment),
        (repeated, InvalidRequest),
    ];
    for version in versions::<CreatePartitionsRequest>() {
        for (request, error) in &cases {
            for validate_only in [true, false] {
                let request = request.clone().with_validate_only(validate_only);
                assert_eq!(grow(&mut client, version, &request), Err(*error), "{request:?}");
            }
        }
    }
    assert_eq!(client.describe(&topic.name).unwrap().partitions.len(), 2);
}
