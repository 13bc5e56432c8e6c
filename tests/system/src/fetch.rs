//! Fetch: what comes back, how much of it, and what is refused.

mod sessions;
mod waiting;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::*;
use klamm_harness::*;

const FIRST_WITH_TOPIC_IDS: i16 = 13;

/// Waits for one byte, and for longer than any test does: a reply means that something woke it.
pub fn long_poll(topic: &Topic, offsets: impl IntoIterator<Item = (i32, i64)>) -> FetchRequest {
    fetch_request(topic, offsets).with_min_bytes(1).with_max_wait_ms(600_000)
}

fn base_offsets(partition: &PartitionData) -> Vec<i64> {
    StoredBatch::decode_all(&partition.records).iter().map(|batch| batch.base_offset).collect()
}

/// The error, which must come with records that are empty and not null.
#[track_caller]
fn refusal(partition: PartitionData) -> Outcome {
    assert_eq!(partition.records.as_deref(), Some(&[][..]));
    assert_eq!((partition.high_watermark, partition.preferred_read_replica.0), (-1, -1));
    outcome(partition.error_code)
}

/// A topic with three batches of one record in each partition, and the size of one batch.
fn topic_of_equal_batches(client: &mut Client, partitions: i32) -> (Topic, i32) {
    let (topic, batch) = (client.topic(partitions), Batch::of_noise(1_000));
    for partition in (0..partitions).flat_map(|partition| [partition; 3]) {
        client.append(&topic, partition, &batch);
    }
    (topic, batch.encode().len() as i32)
}

/// How many whole batches each partition returns under the two limits.
fn batches_within(
    client: &mut Client,
    version: i16,
    mut request: FetchRequest,
    partition_max_bytes: i32,
) -> Vec<usize> {
    for partition in &mut request.topics[0].partitions {
        partition.partition_max_bytes = partition_max_bytes;
    }
    let partitions = client.call(version, &request).responses.remove(0).partitions;
    partitions.iter().map(|partition| base_offsets(partition).len()).collect()
}

#[test]
pub fn every_version_returns_the_records_and_the_partitions_offsets() {
    let mut client = shared().client();
    let topic = client.topic(2);
    let batches = [Batch::of(["a", "b"]), Batch::of(["c"]).compressed(Codec::Lz4)];
    for batch in &batches {
        client.append(&topic, 1, batch);
    }
    for version in versions::<FetchRequest>() {
        let reply = client.call(version, &fetch_request(&topic, [(1, 0)]));
        assert_eq!((outcome(reply.error_code), reply.session_id), (Ok(()), 0));
        let [found] = &reply.responses[..] else { panic!("{reply:?}") };
        if version < FIRST_WITH_TOPIC_IDS {
            assert_eq!(found.topic.as_str(), topic.name);
        } else {
            assert_eq!(found.topic_id, topic.id);
        }
        let [partition] = &found.partitions[..] else { panic!("{found:?}") };
        assert_eq!((partition.partition_index, outcome(partition.error_code)), (1, Ok(())));
        assert_eq!((partition.high_watermark, partition.last_stable_offset), (3, 3));
        assert!(version < 5 || partition.log_start_offset == 0);
        assert_eq!(partition.preferred_read_replica, -1);
        let stored = StoredBatch::decode_all(&partition.records);
        assert!(stored.iter().map(|b| &b.records).eq(batches.iter().map(|b| &b.records)));
    }
}

#[test]
fn one_request_reads_several_topics() {
    let mut client = shared().client();
    let topics = [client.topic(1), client.topic(1)];
    let mut request = FetchRequest::default();
    for topic in &topics {
        client.append(topic, 0, &Batch::of([&topic.name]));
        request.topics.extend(fetch_request(topic, [(0, 0)]).topics);
    }
    for version in versions::<FetchRequest>() {
        let reply = client.call(version, &request);
        let values = reply.responses.iter().map(|topic| {
            StoredBatch::decode_all(&topic.partitions[0].records)[0].records[0].text()
        });
        assert_eq!(values.collect::<Vec<_>>(), topics.clone().map(|topic| topic.name));
    }
}

#[test]
fn an_offset_inside_a_batch_returns_that_whole_batch() {
    let mut client = shared().client();
    let topic = client.topic(1);
    for _ in 0..3 {
        client.append(&topic, 0, &Batch::of(["a", "b", "c"]));
    }
    let reply = client.fetch(latest::<FetchRequest>(), &fetch_request(&topic, [(0, 5)]));
    assert_eq!(base_offsets(&reply), [3, 6]);
}

#[test]
fn at_the_end_of_a_partition_the_records_are_empty_and_not_null() {
    let mut client = shared().client();
    let topic = client.topic(2);
    client.append(&topic, 1, &Batch::of(["only"]));
    for version in versions::<FetchRequest>() {
        for (partition, end) in [(0, 0), (1, 1)] {
            let reply = client.fetch(version, &fetch_request(&topic, [(partition, end)]));
            assert_eq!((outcome(reply.error_code), reply.high_watermark), (Ok(()), end));
            assert_eq!(reply.records.as_deref(), Some(&[][..]));
        }
    }
}

#[test]
fn only_read_committed_gets_a_list_of_aborted_transactions() {
    let mut client = shared().client();
    let topic = client.topic(1);
    client.append(&topic, 0, &Batch::of(["in no transaction"]));
    for version in versions::<FetchRequest>() {
        for (isolation, aborted) in [(0, None), (1, Some(vec![]))] {
            let request = fetch_request(&topic, [(0, 0)]).with_isolation_level(isolation);
            let reply = client.fetch(version, &request);
            assert_eq!((base_offsets(&reply), reply.aborted_transactions), (vec![0], aborted));
        }
    }
}

#[test]
fn partition_max_bytes_limits_each_partition() {
    let mut client = shared().client();
    let (topic, size) = topic_of_equal_batches(&mut client, 2);
    for version in versions::<FetchRequest>() {
        let request = fetch_request(&topic, [(0, 0), (1, 0)]);
        assert_eq!(batches_within(&mut client, version, request.clone(), 2 * size), [2, 2]);
        assert_eq!(batches_within(&mut client, version, request, 2 * size - 1), [1, 1]);
    }
}

#[test]
fn max_bytes_is_spent_on_the_partitions_in_the_order_of_the_request() {
    let mut client = shared().client();
    let (topic, size) = topic_of_equal_batches(&mut client, 3);
    for version in versions::<FetchRequest>() {
        let request = fetch_request(&topic, [(2, 0), (0, 0), (1, 0)]).with_max_bytes(4 * size);
        assert_eq!(batches_within(&mut client, version, request, i32::MAX), [3, 1, 0]);
    }
}

#[test]
fn only_the_first_partition_with_records_returns_a_batch_above_the_limits() {
    let mut client = shared().client();
    let (topic, _) = topic_of_equal_batches(&mut client, 3);
    for version in versions::<FetchRequest>() {
        for (max_bytes, partition_max_bytes) in [(10, 10), (10, i32::MAX), (i32::MAX, 10), (0, 0)] {
            let request = fetch_request(&topic, [(0, 3), (1, 0), (2, 0)]).with_max_bytes(max_bytes);
            let batches = batches_within(&mut client, version, request, partition_max_bytes);
            assert_eq!(batches, [0, 1, 0], "limits of {max_bytes} and {partition_max_bytes}");
        }
    }
}

#[test]
fn an_offset_outside_the_log_is_out_of_range() {
    let mut client = shared().client();
    let topic = client.topic(1);
    client.append(&topic, 0, &Batch::of(["only"]));
    for version in versions::<FetchRequest>() {
        for offset in [-1, 2, i64::MAX] {
            let reply = client.fetch(version, &long_poll(&topic, [(0, offset)]));
            assert_eq!(refusal(reply), Err(OffsetOutOfRange), "offset {offset}");
        }
    }
}

#[test]
fn an_unknown_topic_or_partition_is_refused_at_once() {
    let mut client = shared().client();
    let topic = client.topic(1);
    for version in versions::<FetchRequest>() {
        let reply = client.fetch(version, &long_poll(&Topic::unknown(), [(0, 0)]));
        let error =
            if version < FIRST_WITH_TOPIC_IDS { UnknownTopicOrPartition } else { UnknownTopicId };
        assert_eq!(refusal(reply), Err(error));
        for partition in [-1, 1] {
            let reply = client.fetch(version, &long_poll(&topic, [(partition, 0)]));
            assert_eq!(refusal(reply), Err(UnknownTopicOrPartition));
        }
    }
}

#[test]
fn a_leader_epoch_from_the_future_is_unknown() {
    let mut client = shared().client();
    let mut request = fetch_request(&client.topic(1), [(0, 0)]);
    for version in versions_from::<FetchRequest>(9) {
        for (epoch, expected) in [(-1, Ok(())), (0, Ok(())), (1, Err(UnknownLeaderEpoch))] {
            request.topics[0].partitions[0].current_leader_epoch = epoch;
            assert_eq!(outcome(client.fetch(version, &request).error_code), expected);
        }
    }
}
