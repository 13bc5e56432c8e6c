//! DeleteRecords, and reading a log whose start it has moved.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::*;

use super::*;
use crate::MIB;
use crate::restarts::resume;

const HIGH_WATERMARK: i64 = -1;

/// A topic whose partition 0 holds the batches a b c and d e f. Each record is a millisecond newer
/// than the last.
fn a_to_f(client: &mut Client) -> Topic {
    let (topic, start) = (client.topic(2), now_ms());
    let record = |(offset, value)| Record::new(value).at(start + offset);
    let records: Vec<_> = (0..).zip(["a", "b", "c", "d", "e", "f"]).map(record).collect();
    for batch in records.chunks(3) {
        client.append(&topic, 0, &Batch::new(batch.to_vec()));
    }
    topic
}

#[test]
pub fn every_version_moves_the_start_of_the_log() {
    let client = &mut shared().client();
    for version in versions::<DeleteRecordsRequest>() {
        let topic = a_to_f(client);
        let reply = client.call(version, &delete_records_request(&topic, [(0, 3)]));
        let [result] = &reply.topics[..] else { panic!("{reply:?}") };
        let [partition] = &result.partitions[..] else { panic!("{reply:?}") };
        assert_eq!((result.name.as_str(), partition.partition_index), (topic.name.as_str(), 0));
        assert_eq!((outcome(partition.error_code), partition.low_watermark), (Ok(()), 3));
        assert_starts_at(client, &topic, 3, &["d", "e", "f"]);
    }
}

#[test]
fn replies_to_fetch_and_produce_tell_the_new_start() {
    let client = &mut shared().client();
    let topic = a_to_f(client);
    assert_eq!(client.delete_records(&topic, 0, 3), Ok(3));
    let fetched = client.fetch(latest::<FetchRequest>(), &fetch_request(&topic, [(0, 3)]));
    let request = produce_request(&topic, [(0, &Batch::of(["g"]))]);
    let produced = client.produce(latest::<ProduceRequest>(), &request);
    assert_eq!((fetched.log_start_offset, produced.log_start_offset), (3, 3));
}

#[test]
fn a_start_inside_a_batch_serves_the_whole_batch_and_hides_its_deleted_offsets() {
    let client = &mut shared().client();
    let topic = a_to_f(client);
    let records = client.records(&topic, 0);
    assert_eq!(client.delete_records(&topic, 0, 4), Ok(4));
    assert_starts_at(client, &topic, 4, &["e", "f"]);
    assert_eq!(client.fetch_at(&topic, 0, 4).unwrap()[0].records, records[3..]);
    for (offset, record) in (0..).zip(records) {
        assert_eq!(client.offset_at(&topic, 0, record.timestamp), offset.max(4));
    }
    assert_eq!(client.offset_at(&topic, 0, timestamp::EARLIEST_LOCAL), 4);
}

#[test]
fn minus_1_deletes_up_to_the_high_watermark_and_writing_goes_on_from_there() {
    let client = &mut shared().client();
    let topic = a_to_f(client);
    assert_eq!(client.delete_records(&topic, 0, HIGH_WATERMARK), Ok(6));
    assert_starts_at(client, &topic, 6, &[]);
    assert_eq!(client.offset_at(&topic, 0, 0), -1);
    assert_eq!(put(client, &topic, Record::new("g")), 6);
    assert_starts_at(client, &topic, 6, &["g"]);
    assert_eq!(client.delete_records(&topic, 1, HIGH_WATERMARK), Ok(0), "never written");
}

#[test]
fn the_start_never_moves_back() {
    let client = &mut shared().client();
    let topic = a_to_f(client);
    for offset in [5, 5, 2, 0] {
        assert_eq!(client.delete_records(&topic, 0, offset), Ok(5));
    }
    assert_starts_at(client, &topic, 5, &["f"]);
}

#[test]
fn an_offset_above_the_high_watermark_or_below_minus_1_is_out_of_range() {
    let client = &mut shared().client();
    let topic = a_to_f(client);
    for offset in [7, i64::MAX, -2, i64::MIN] {
        assert_eq!(client.delete_records(&topic, 0, offset), Err(OffsetOutOfRange), "{offset}");
    }
    assert_eq!(client.records(&topic, 0).len(), 6);
}

#[test]
fn a_topic_that_is_only_compacted_refuses() {
    let client = &mut shared().client();
    for (policy, expected) in [("compact", Err(PolicyViolation)), ("compact,delete", Ok(1))] {
        let topic = client.topic_with(1, &[("cleanup.policy", policy)]);
        put(client, &topic, Record::keyed("key", "value"));
        assert_eq!(client.delete_records(&topic, 0, 1), expected);
        assert_eq!(client.start_offset(&topic, 0), expected.unwrap_or(0));
    }
}

#[test]
fn the_offsets_topic_refuses() {
    let client = &mut shared().client();
    client.group();
    let offsets = Topic { name: "__consumer_offsets".into(), ..Topic::unknown() };
    assert_eq!(client.delete_records(&offsets, 0, HIGH_WATERMARK), Err(InvalidTopicException));
}

#[test]
fn each_partition_succeeds_or_fails_by_itself() {
    let client = &mut shared().client();
    let topic = a_to_f(client);
    let mut reply = client.ask(&delete_records_request(&topic, [(0, 2), (1, 2), (2, 0)]));
    let mut partitions = reply.topics.remove(0).partitions;
    partitions.sort_by_key(|partition| partition.partition_index);
    let results: Vec<_> =
        partitions.iter().map(|found| (outcome(found.error_code), found.low_watermark)).collect();
    let expected = [(Ok(()), 2), (Err(OffsetOutOfRange), -1), (Err(UnknownTopicOrPartition), -1)];
    assert_eq!(results, expected);
    assert_eq!(client.delete_records(&Topic::unknown(), 0, 0), Err(UnknownTopicOrPartition));
}

#[test]
fn an_idempotent_producer_goes_on_after_all_its_records_are_deleted() {
    let client = &mut shared().client();
    let (topic, producer) = (client.topic(1), client.producer());
    client.append(&topic, 0, &Batch::of(["a", "b"]).sent_by(producer, 0));
    assert_eq!(client.delete_records(&topic, 0, HIGH_WATERMARK), Ok(2));
    assert_eq!(client.append(&topic, 0, &Batch::of(["c"]).sent_by(producer, 2)), 2);
}

#[test]
fn the_segments_before_the_start_leave_the_disk() {
    let client = &mut diligent().client();
    let settings = [("segment.bytes", &*MIB.to_string()), ("retention.ms", "-1")];
    let topic = client.topic_with(1, &settings);
    (0..6).for_each(|_| _ = client.append(&topic, 0, &Batch::of_noise(400_000)));
    assert_eq!(client.delete_records(&topic, 0, 3), Ok(3));
    settles_at(2, || diligent().partition_files(&topic.name, 0, "log").len());
    assert_eq!(client.start_offset(&topic, 0), 3);
    assert_eq!(client.batches_from(&topic, 0, 3).unwrap().len(), 3);
}

pub fn assert_start_survives(end: fn(&mut Broker)) {
    let mut broker = Broker::started();
    let client = &mut broker.client();
    let [partly, wholly] = [4, 6].map(|start| {
        let topic = a_to_f(client);
        assert_eq!(client.delete_records(&topic, 0, start), Ok(start));
        topic
    });
    end(&mut broker);
    let client = &mut resume(&mut broker, &partly);
    client.wait_for_topic(&wholly.name, wholly.partitions);
    assert_starts_at(client, &partly, 4, &["e", "f"]);
    assert_starts_at(client, &wholly, 6, &[]);
}

#[test]
fn the_start_survives_a_clean_stop() {
    assert_start_survives(Broker::stop);
}
