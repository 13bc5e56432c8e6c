//! DescribeTopicPartitions.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::describe_topic_partitions_request::{Cursor, TopicRequest};
use kafka_protocol::messages::*;
use klamm_harness::*;

use crate::operations;

fn request(topics: &[&Topic]) -> DescribeTopicPartitionsRequest {
    let topic = |topic: &&Topic| TopicRequest::default().with_name(text(&topic.name));
    DescribeTopicPartitionsRequest::default().with_topics(topics.iter().map(topic).collect())
}

fn cursor(topic: &str, partition: i32) -> Option<Cursor> {
    Some(Cursor::default().with_topic_name(text(topic)).with_partition_index(partition))
}

/// Follows the cursor to the end, and returns each page's topic names and partition indexes.
fn pages(
    client: &mut Client,
    mut request: DescribeTopicPartitionsRequest,
) -> Vec<Vec<(String, i32)>> {
    let mut pages = vec![];
    loop {
        let reply = client.ask(&request);
        let page = reply.topics.iter().flat_map(|topic| {
            let name = topic.name.as_ref().unwrap();
            topic.partitions.iter().map(|partition| (name.to_string(), partition.partition_index))
        });
        pages.push(page.collect());
        let Some(next) = reply.next_cursor else { return pages };
        let next = cursor(&next.topic_name, next.partition_index);
        assert_ne!(next, request.cursor, "the cursor didn't move");
        request.cursor = next;
    }
}

#[test]
pub fn every_version_describes_the_partitions_in_order() {
    let mut client = shared().client();
    let topic = client.topic(3);
    for version in versions::<DescribeTopicPartitionsRequest>() {
        let reply = client.call(version, &request(&[&topic]));
        assert_eq!(reply.next_cursor, None);
        let [found] = &reply.topics[..] else { panic!("{reply:?}") };
        assert_eq!(outcome(found.error_code), Ok(()));
        assert_eq!((&found.name, found.topic_id), (&Some(text(&topic.name)), topic.id));
        assert_eq!((found.is_internal, found.partitions.len()), (false, 3));
        assert_eq!(found.topic_authorized_operations, operations::ALL_ON_TOPIC);
        for (index, partition) in (0..).zip(&found.partitions) {
            assert_eq!((partition.partition_index, outcome(partition.error_code)), (index, Ok(())));
            assert_eq!((partition.leader_id.0, partition.leader_epoch), (Broker::ID, 0));
            assert_eq!(partition.replica_nodes, [Broker::ID]);
            assert_eq!(partition.isr_nodes, [Broker::ID]);
            // The Java client fails on null.
            assert_eq!(partition.eligible_leader_replicas, Some(vec![]));
            assert_eq!(partition.last_known_elr, Some(vec![]));
            assert!(partition.offline_replicas.is_empty());
        }
    }
}

#[test]
fn the_cursor_pages_through_the_topics_in_the_order_of_their_names() {
    let mut client = shared().client();
    let (first, second) = (client.topic(3), client.topic(2));
    let all: Vec<_> = [&first, &second]
        .iter()
        .flat_map(|topic| (0..topic.partitions).map(|index| (topic.name.clone(), index)))
        .collect();
    for limit in 1..=6 {
        let request = request(&[&second, &first]).with_response_partition_limit(limit as i32);
        assert_eq!(pages(&mut client, request), all.chunks(limit).collect::<Vec<_>>());
    }
}

#[test]
fn an_empty_list_means_all_topics() {
    let mut client = shared().client();
    let topic = client.topic(1);
    let all = pages(&mut client, request(&[]).with_response_partition_limit(100)).concat();
    assert!(all.contains(&(topic.name, 0)));
    assert!(all.is_sorted());
}

#[test]
fn an_unknown_topic_is_reported_and_not_created() {
    let mut client = shared().client();
    let unknown = Topic::unknown();
    let illegal = Topic { name: "not/legal".to_owned(), ..Topic::unknown() };
    for (topic, error) in [(&unknown, UnknownTopicOrPartition), (&illegal, InvalidTopicException)] {
        let found = client.ask(&request(&[topic])).topics.remove(0);
        assert_eq!((outcome(found.error_code), found.partitions), (Err(error), vec![]));
    }
    client.create(new_topic(&unknown.name, 1, &[]));
}

#[test]
fn a_cursor_outside_the_requested_topics_is_an_invalid_request() {
    let mut client = shared().client();
    let topic = client.topic(1);
    for cursor in [cursor("another", 0), cursor(&topic.name, -1)] {
        let reply = client.ask(&request(&[&topic]).with_cursor(cursor));
        assert_eq!(outcome(reply.topics[0].error_code), Err(InvalidRequest));
    }
}
