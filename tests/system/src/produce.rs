//! Produce: what is stored, and what is refused.

use bytes::{BufMut, Bytes};
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;
use klamm_harness::*;

use crate::MIB;
use crate::wire::bare_header;

const FIRST_WITH_ZSTD: i16 = 7;
const FIRST_WITH_TOPIC_IDS: i16 = 13;

/// Checks that every version refuses the request for partition 0, and that nothing is stored.
#[track_caller]
fn assert_refused(topic: &Topic, request: &ProduceRequest, error: ResponseError) {
    let mut client = shared().client();
    for version in versions::<ProduceRequest>() {
        let reply = client.produce(version, request);
        assert_eq!(outcome(reply.error_code), Err(error));
        assert_eq!((reply.base_offset, reply.log_append_time_ms), (-1, -1));
    }
    assert_eq!(client.end_offset(topic, 0), 0);
}

#[track_caller]
fn assert_flaws_refused(flaws: &[Flaw], error: ResponseError) {
    let topic = shared().client().topic(1);
    for &flaw in flaws {
        for codec in [Codec::None, Codec::Gzip] {
            println!("\n{flaw:?} with {codec:?}");
            let batch = Batch::of(["a", "b", "c"]).compressed(codec).flawed(flaw);
            assert_refused(&topic, &produce_request(&topic, [(0, &batch)]), error);
        }
    }
}

#[test]
pub fn every_version_appends_at_the_next_offset() {
    let mut client = shared().client();
    let topic = client.topic(2);
    let mut written = vec![];
    for version in versions::<ProduceRequest>() {
        for acks in [1, -1] {
            let batch = Batch::of([format!("v{version}"), format!("acks={acks}")]);
            let request = produce_request(&topic, [(1, &batch)]).with_acks(acks);
            let reply = client.call(version, &request).responses.remove(0);
            if version < FIRST_WITH_TOPIC_IDS {
                assert_eq!(reply.name.as_str(), topic.name);
            } else {
                assert_eq!(reply.topic_id, topic.id);
            }
            let [partition] = &reply.partition_responses[..] else { panic!("{reply:?}") };
            assert_eq!(outcome(partition.error_code), Ok(()));
            assert_eq!((partition.index, partition.base_offset), (1, written.len() as i64));
            assert_eq!(partition.log_append_time_ms, -1);
            assert!(version < 5 || partition.log_start_offset == 0);
            written.extend(batch.records);
        }
    }
    assert_eq!(client.records(&topic, 1), written);
    assert_eq!(client.records(&topic, 0), []);
}

#[test]
fn versions_0_to_2_close_the_connection_and_store_nothing() {
    let topic = shared().client().topic(1);
    for version in 0..=2 {
        let records = Batch::of(["too old"]).encode();
        let mut request = bare_header(ProduceRequest::KEY, version);
        request.put_i16(1); // acks
        request.put_i32(1_000); // timeout
        request.put_i32(1); // topics
        request.put_i16(topic.name.len() as i16);
        request.put_slice(topic.name.as_bytes());
        request.put_i32(1); // partitions
        request.put_i32(0);
        request.put_i32(records.len() as i32);
        request.put_slice(&records);
        let mut client = shared().client();
        client.send_frame(&request);
        client.assert_closed();
    }
    assert_eq!(shared().client().end_offset(&topic, 0), 0);
}

#[test]
fn keys_headers_tombstones_and_timestamps_come_back_unchanged_under_every_codec() {
    let mut client = shared().client();
    let bytes = |string: &str| -> Bytes { text(string) };
    let headers = vec![
        (bytes("repeated"), Some(bytes("first"))),
        (bytes("repeated"), Some(bytes(""))),
        (bytes("nüll"), None),
    ];
    let records = [
        Record { key: Some(bytes("key")), headers, ..Record::new("value") },
        Record { key: Some(bytes("tombstone")), value: None, ..Record::new("") },
        Record { key: Some(bytes("")), ..Record::new("") }.at(now_ms() - 60_000),
        Record::new("longer than a block of any codec ".repeat(10_000)),
    ];
    for codec in Codec::ALL {
        let topic = client.topic(1);
        client.append(&topic, 0, &Batch::new(records.clone()).compressed(codec));
        let [stored] = &client.batches(&topic, 0)[..] else { panic!("one batch, with {codec:?}") };
        assert!(stored.records == records, "the records differ with {codec:?}");
        assert_eq!((stored.codec, stored.leader_epoch), (codec, 0));
        assert!(!stored.has_log_append_time);
    }
}

#[test]
fn log_append_time_stamps_the_batch_and_the_reply() {
    let mut client = shared().client();
    let topic = client.topic_with(1, &[("message.timestamp.type", "LogAppendTime")]);
    for codec in Codec::ALL {
        let before = now_ms();
        let batch = Batch::new([Record::new("old").at(before - 60_000)]).compressed(codec);
        let request = produce_request(&topic, [(0, &batch)]);
        let stamp = client.produce(latest::<ProduceRequest>(), &request).log_append_time_ms;
        assert!((before..=now_ms()).contains(&stamp), "{stamp} with {codec:?}");

        let stored = client.batches(&topic, 0).pop().unwrap();
        assert_eq!((stored.has_log_append_time, stored.max_timestamp), (true, stamp));
    }
    assert_eq!(client.offset_at(&topic, 0, now_ms() - 30_000), 0);
}

#[test]
fn an_unset_max_timestamp_is_computed_from_the_records() {
    let mut client = shared().client();
    let now = now_ms();
    let records = [now - 20, now, now - 10].map(|time| Record::new("x").at(time));
    for codec in Codec::ALL {
        let topic = client.topic(1);
        let batch = Batch::new(records.clone()).compressed(codec).flawed(Flaw::UnsetMaxTimestamp);
        client.append(&topic, 0, &batch);
        assert_eq!(client.batches(&topic, 0)[0].max_timestamp, now, "{codec:?}");
        assert_eq!(client.offset_at(&topic, 0, now), 1, "{codec:?}");
    }
}

#[test]
fn acks_0_stores_the_batch_and_gets_no_reply() {
    let mut client = shared().client();
    let topic = client.topic(1);
    for (count, version) in (1..).zip(versions::<ProduceRequest>()) {
        let request = produce_request(&topic, [(0, &Batch::of(["unacknowledged"]))]).with_acks(0);
        let _never_answered = client.send(version, &request);
        assert_eq!(client.end_offset(&topic, 0), count);
    }
}

#[test]
fn an_error_with_acks_0_closes_the_connection() {
    let corrupt = (shared().client().topic(1), Batch::of(["x"]).flawed(Flaw::WrongCrc));
    let misdirected = (Topic::unknown(), Batch::of(["x"]));
    for (topic, batch) in [corrupt, misdirected] {
        let mut client = shared().client();
        let request = produce_request(&topic, [(0, &batch)]).with_acks(0);
        let _never_answered = client.send(latest::<ProduceRequest>(), &request);
        client.assert_closed();
    }
}

#[test]
fn acks_other_than_0_1_and_all_are_refused() {
    let topic = shared().client().topic(1);
    for acks in [2, -2] {
        let request = produce_request(&topic, [(0, &Batch::of(["x"]))]).with_acks(acks);
        assert_refused(&topic, &request, InvalidRequiredAcks);
    }
}

#[test]
fn min_insync_replicas_is_capped_at_the_number_of_replicas() {
    let mut client = shared().client();
    let topic = client.topic_with(1, &[("min.insync.replicas", "2")]);
    assert_eq!(client.append(&topic, 0, &Batch::of(["safe enough"])), 0);
    assert_eq!(client.values(&topic, 0), ["safe enough"]);
}

#[test]
fn a_wrong_crc_is_a_corrupt_message() {
    assert_flaws_refused(&[Flaw::WrongCrc], CorruptMessage);
}

#[test]
fn anything_but_one_whole_batch_of_format_2_is_an_invalid_record() {
    assert_flaws_refused(&[Flaw::Doubled, Flaw::Truncated, Flaw::Magic(1)], InvalidRecord);

    let topic = shared().client().topic(1);
    let mut request = produce_request(&topic, [(0, &Batch::new([]))]);
    assert_refused(&topic, &request, InvalidRecord);
    request.topic_data[0].partition_data[0].records = Some(Bytes::new());
    assert_refused(&topic, &request, InvalidRecord);
}

#[test]
fn a_control_batch_or_a_base_offset_other_than_0_is_an_invalid_record() {
    assert_flaws_refused(&[Flaw::Control, Flaw::BaseOffset(5)], InvalidRecord);
}

#[test]
fn a_count_that_disagrees_with_the_records_is_an_invalid_record() {
    let flaws = [Flaw::Count(2), Flaw::Count(4), Flaw::Count(-1), Flaw::LastOffsetDelta(7)];
    assert_flaws_refused(&flaws, InvalidRecord);
}

#[test]
fn max_message_bytes_limits_the_batch_as_it_was_sent() {
    let mut client = shared().client();
    let at_limit = Batch::of_noise(1_000);
    let limit = at_limit.encode().len().to_string();
    let topic = client.topic_with(1, &[("max.message.bytes", &limit)]);
    let too_large = produce_request(&topic, [(0, &Batch::of_noise(1_001))]);
    assert_refused(&topic, &too_large, MessageTooLarge);

    assert_eq!(client.append(&topic, 0, &at_limit), 0);
    assert_eq!(client.append(&topic, 0, &Batch::of([[0; 50_000]]).compressed(Codec::Gzip)), 1);
}

#[test]
fn a_batch_larger_than_a_segment_is_refused() {
    let settings = [("segment.bytes", "1048576"), ("max.message.bytes", "4194304")];
    let topic = shared().client().topic_with(1, &settings);
    let request = produce_request(&topic, [(0, &Batch::of_noise(MIB))]);
    assert_refused(&topic, &request, RecordListTooLarge);
}

#[test]
fn zstd_needs_version_7() {
    let mut client = shared().client();
    let topic = client.topic(1);
    let request = produce_request(&topic, [(0, &Batch::of(["x"]).compressed(Codec::Zstd))]);
    for version in versions::<ProduceRequest>() {
        let expected =
            if version < FIRST_WITH_ZSTD { Err(UnsupportedCompressionType) } else { Ok(()) };
        assert_eq!(outcome(client.produce(version, &request).error_code), expected);
    }
}

#[test]
fn clients_may_not_write_to_the_offsets_topic() {
    let mut client = shared().client();
    let offsets = crate::groups::offsets_topic(&mut client);
    let forged = Batch::new([Record { key: Some(text("key")), ..Record::new("forged") }]);
    for version in versions::<ProduceRequest>() {
        let reply = client.produce(version, &produce_request(&offsets, [(0, &forged)]));
        assert_eq!(outcome(reply.error_code), Err(InvalidTopicException));
    }
}

#[test]
fn an_unknown_topic_is_refused_and_not_created() {
    let mut client = shared().client();
    let topic = Topic::unknown();
    for version in versions::<ProduceRequest>() {
        let reply = client.produce(version, &produce_request(&topic, [(0, &Batch::of(["x"]))]));
        let error =
            if version < FIRST_WITH_TOPIC_IDS { UnknownTopicOrPartition } else { UnknownTopicId };
        assert_eq!((outcome(reply.error_code), reply.base_offset), (Err(error), -1));
    }
    client.create(new_topic(&topic.name, 1, &[]));
}

#[test]
fn each_partition_of_a_request_succeeds_or_fails_by_itself() {
    let mut client = shared().client();
    let topic = client.topic(3);
    let (good, bad) = (Batch::of(["good"]), Batch::of(["bad"]).flawed(Flaw::WrongCrc));
    let batches = [(-1, &good), (0, &good), (1, &bad), (2, &good), (3, &good)];
    let reply = client.ask(&produce_request(&topic, batches)).responses.remove(0);

    let mut partitions = reply.partition_responses;
    partitions.sort_by_key(|partition| partition.index);
    let unknown = Err(UnknownTopicOrPartition);
    assert_eq!(
        partitions.iter().map(|partition| outcome(partition.error_code)).collect::<Vec<_>>(),
        [unknown, Ok(()), Err(CorruptMessage), Ok(()), unknown]
    );
    assert_eq!([0, 1, 2].map(|partition| client.end_offset(&topic, partition)), [1, 0, 1]);
}

#[test]
fn concurrent_producers_each_find_their_records_at_the_acknowledged_offsets() {
    let topic = shared().client().topic(1);
    let write = |writer: usize| {
        let mut client = shared().client();
        let values = (0..50).map(|number| format!("{writer}/{number}"));
        values.map(|value| (client.append(&topic, 0, &Batch::of([&value])), value)).collect()
    };
    let written: Vec<Vec<_>> = crate::concurrently(4, write);

    let stored = shared().client().values(&topic, 0);
    assert_eq!(stored.len(), 4 * 50);
    for (offset, value) in written.concat() {
        assert_eq!(stored[offset as usize], value);
    }
}
