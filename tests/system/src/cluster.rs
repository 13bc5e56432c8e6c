//! DescribeCluster and ListPartitionReassignments.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::list_partition_reassignments_request::ListPartitionReassignmentsTopics;
use kafka_protocol::messages::*;
use klamm_harness::*;

use crate::{OPERATIONS_NOT_REQUESTED, operations};

const BROKER_ENDPOINTS: i8 = 1;
const CONTROLLER_ENDPOINTS: i8 = 2;

#[test]
pub fn every_version_of_describe_cluster_agrees_with_metadata() {
    let mut client = shared().client();
    let metadata = client.ask(&metadata_request(&[]));
    for version in versions::<DescribeClusterRequest>() {
        let reply = client.call(version, &DescribeClusterRequest::default());
        assert_eq!(outcome(reply.error_code), Ok(()));
        assert_eq!(reply.endpoint_type, BROKER_ENDPOINTS);
        assert_eq!(Some(reply.cluster_id), metadata.cluster_id);
        assert_eq!(reply.controller_id, Broker::ID);
        assert_eq!(reply.cluster_authorized_operations, OPERATIONS_NOT_REQUESTED);
        let [broker] = &reply.brokers[..] else { panic!("{:?}", reply.brokers) };
        assert_eq!((broker.broker_id.0, broker.is_fenced), (Broker::ID, false));
        assert_eq!(format!("{}:{}", broker.host, broker.port), shared().address().to_string());
    }
}

#[test]
fn describe_cluster_gives_authorized_operations_on_request() {
    let request =
        DescribeClusterRequest::default().with_include_cluster_authorized_operations(true);
    let reply = shared().client().ask(&request);
    assert_eq!(reply.cluster_authorized_operations, operations::ALL_ON_CLUSTER);
}

#[test]
fn a_broker_listener_describes_only_broker_endpoints() {
    let mut client = shared().client();
    for version in versions_from::<DescribeClusterRequest>(1) {
        let mut describe = |endpoints| {
            let request = DescribeClusterRequest::default().with_endpoint_type(endpoints);
            outcome(client.call(version, &request).error_code)
        };
        assert_eq!(describe(CONTROLLER_ENDPOINTS), Err(MismatchedEndpointType));
        assert_eq!(describe(99), Err(UnsupportedEndpointType));
    }
}

#[test]
pub fn no_partition_of_a_single_node_is_being_reassigned() {
    let mut client = shared().client();
    let named = [client.topic(1), Topic::unknown()].map(|topic| {
        ListPartitionReassignmentsTopics::default()
            .with_name(text(&topic.name))
            .with_partition_indexes(vec![0, 5])
    });
    for version in versions::<ListPartitionReassignmentsRequest>() {
        for topics in [None, Some(named.to_vec())] {
            let request = ListPartitionReassignmentsRequest::default().with_topics(topics);
            let reply = client.call(version, &request);
            assert_eq!((outcome(reply.error_code), reply.topics), (Ok(()), vec![]));
        }
    }
}
