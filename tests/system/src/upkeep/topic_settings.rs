//! The settings that shape what is written: codecs, timestamps, segments and indexes.

use std::collections::BTreeSet;
use std::path::PathBuf;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::*;

use super::*;

const OFFSET_INDEX_ENTRY_BYTES: u64 = 8;

/// The first offset of each of a partition's segments.
fn segment_starts(broker: &Broker, topic: &Topic, partition: i32) -> Vec<i64> {
    let base = |file: &PathBuf| file.file_stem()?.to_str()?.parse().ok();
    let files = broker.partition_files(&topic.name, partition, "log");
    files.iter().map(|file| base(file).expect("a segment is named after an offset")).collect()
}

/// The number of entries in the offset index of partition 0's first segment.
fn first_index_entries(broker: &Broker, topic: &Topic) -> Option<u64> {
    let index = broker.partition_dir(&topic.name, 0).join(format!("{:020}.index", 0));
    Some(index.metadata().ok()?.len() / OFFSET_INDEX_ENTRY_BYTES)
}

#[track_caller]
fn assert_stored_as(stored: Codec, broker: &Broker, topic: &Topic) {
    let client = &mut broker.client();
    let (producer, records) =
        (client.producer(), [Record::keyed("a", "b"), Record::tombstone("c")]);
    for (sequence, sent) in (0..).step_by(2).zip(Codec::ALL) {
        let batch = Batch::new(records.clone()).compressed(sent).sent_by(producer, sequence);
        let offset = client.append(topic, 0, &batch);
        let found = client.fetch_at(topic, 0, offset).unwrap().remove(0);
        assert_eq!(found.codec.id(), stored.id(), "{sent:?} as {stored:?}");
        assert_eq!((found.producer, found.base_sequence), (producer, sequence));
        assert_eq!(found.records, records);
    }
}

#[test]
fn compression_type_decides_the_stored_codec_whichever_was_sent() {
    let codecs = [
        ("uncompressed", Codec::None),
        ("gzip", Codec::Gzip),
        ("snappy", Codec::XerialSnappy),
        ("lz4", Codec::Lz4),
    ];
    for (name, codec) in codecs {
        let topic = diligent().client().topic_with(1, &[("compression.type", name)]);
        assert_stored_as(codec, diligent(), &topic);
    }
    set_either_way(1, &[("compression.type", "zstd")], |broker, topic| {
        assert_stored_as(Codec::Zstd, broker, topic);
    });
}

#[test]
fn max_message_bytes_also_limits_a_batch_as_it_would_be_stored() {
    let client = &mut diligent().client();
    let settings = [("compression.type", "uncompressed"), ("max.message.bytes", "5000")];
    let topic = client.topic_with(1, &settings);
    let batch = Batch::of([[0; 5000]]).compressed(Codec::Gzip);
    assert_eq!(client.try_append(&topic, 0, &batch), Err(MessageTooLarge));
}

#[test]
fn a_timestamp_too_far_before_or_after_now_fails_its_whole_batch() {
    let settings = [
        ("message.timestamp.before.max.ms", "3600000"),
        ("message.timestamp.after.max.ms", "600000"),
    ];
    set_either_way(1, &settings, |broker, topic| {
        let client = &mut broker.client();
        let refused = Err(InvalidTimestamp);
        for (minutes, expected) in [(-65, refused), (-55, Ok(0)), (15, refused), (5, Ok(2))] {
            let odd = Record::new("odd").at(now_ms() + minutes * MINUTE_MS);
            let batch = Batch::new([Record::new("timely"), odd]);
            assert_eq!(client.try_append(topic, 0, &batch), expected, "{minutes} minutes off");
        }
    });
}

#[test]
fn with_log_append_time_a_producers_timestamp_neither_is_checked_nor_expires() {
    let settings =
        [("message.timestamp.type", "LogAppendTime"), ("message.timestamp.before.max.ms", "1000")];
    set_either_way(1, &settings, |broker, topic| {
        let (client, before) = (&mut broker.client(), now_ms());
        put(client, topic, Record::new("ancient").at(1));
        for_a_while(|| {
            let stored = client.batches(topic, 0).remove(0);
            assert!(stored.has_log_append_time && stored.max_timestamp >= before, "{stored:?}");
        });
    });
}

#[test]
fn a_record_more_than_segment_ms_after_a_segments_first_starts_a_new_one() {
    set_either_way(1, &[("segment.ms", "60000")], |broker, topic| {
        let (client, start) = (&mut broker.client(), now_ms() - HOUR_MS);
        for after in [0, 60_000, 60_001, 100_000, 130_000] {
            put(client, topic, Record::new("").at(start + after));
        }
        assert_eq!(segment_starts(broker, topic, 0), [0, 2, 4]);
    });
}

#[test]
fn segment_jitter_ms_makes_some_partitions_roll_early() {
    let settings = [("segment.ms", "60000"), ("segment.jitter.ms", "60000")];
    set_either_way(32, &settings, |broker, topic| {
        let (client, start) = (&mut broker.client(), now_ms() - HOUR_MS);
        let segments_after_half_the_age = |partition| {
            for time in [start, start + 30_000] {
                client.append(topic, partition, &Batch::new([Record::new("").at(time)]));
            }
            segment_starts(broker, topic, partition).len()
        };
        let counts: BTreeSet<_> = (0..topic.partitions).map(segments_after_half_the_age).collect();
        assert_eq!(counts, [1, 2].into());
    });
}

#[test]
fn the_index_gets_an_entry_after_every_index_interval_bytes() {
    let settings = [("index.interval.bytes", "2500"), ("segment.ms", "60000")];
    set_either_way(1, &settings, |broker, topic| {
        let client = &mut broker.client();
        let third_of_the_interval = Record::new([0; 1000]).at(now_ms() - HOUR_MS);
        (0..20).for_each(|_| _ = put(client, topic, third_of_the_interval.clone()));
        put(client, topic, Record::new("closes the segment"));
        settles_at(Some(6), || first_index_entries(broker, topic));
    });
}

#[test]
fn a_segment_rolls_when_its_index_reaches_segment_index_bytes() {
    let settings = [("segment.index.bytes", "64"), ("index.interval.bytes", "0")];
    set_either_way(1, &settings, |broker, topic| {
        let (client, record) = (&mut broker.client(), Record::new(""));
        (0..20).for_each(|_| _ = put(client, topic, record.clone()));
        // A segment's first batch needs no entry.
        assert_eq!(segment_starts(broker, topic, 0), [0, 9, 18]);
        settles_at(Some(8), || first_index_entries(broker, topic));
    });
}

#[test]
fn tiered_storage_is_refused_and_local_retention_is_checked_but_deletes_nothing() {
    let client = &mut diligent().client();
    let wrong = [
        ("remote.storage.enable", "true"),
        ("local.retention.ms", "-3"),
        ("local.retention.bytes", "-3"),
    ];
    for setting in wrong {
        let topic = new_topic(&unique("tiered"), 1, &[setting]);
        let result = client.create_topic(latest::<CreateTopicsRequest>(), topic);
        assert_eq!(outcome(result.error_code), Err(InvalidConfig), "{setting:?}");
        assert!(result.error_message.is_some_and(|reason| !reason.is_empty()));
    }
    let topic =
        client.topic_with(1, &[("local.retention.ms", "1"), ("local.retention.bytes", "1")]);
    put(client, &topic, Record::new("kept"));
    for_a_while(|| assert_eq!(client.values(&topic, 0), ["kept"]));
}
