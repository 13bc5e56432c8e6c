//! Compaction: what stays, what goes, and when.

use std::fs;

use kafka_protocol::ResponseError::*;

use super::*;
use crate::ENDINGS;
use crate::restarts::resume;

/// The key of the records that [`close_segment`] writes, which tests don't see.
const FILLER: &str = "filler";

/// The settings of a topic that is compacted whenever a segment is closed, with `changes` applied.
pub fn eager<'a>(changes: &[(&'a str, &'a str)]) -> Vec<(&'a str, &'a str)> {
    let mut settings = vec![
        ("cleanup.policy", "compact"),
        ("segment.ms", "1"),
        ("min.cleanable.dirty.ratio", "0"),
    ];
    settings.retain(|(key, _)| changes.iter().all(|(changed, _)| changed != key));
    settings.extend(changes);
    settings
}

/// Puts all that an [`eager`] topic holds within the cleaner's reach.
#[track_caller]
pub fn close_segment(client: &mut Client, topic: &Topic) {
    let now = now_ms();
    wait_until("the active segment is old enough", || now_ms() > now + 1);
    put(client, topic, Record::keyed(FILLER, ""));
}

/// The records of partition 0 with their offsets, without those of [`close_segment`].
#[track_caller]
pub fn survivors(client: &mut Client, topic: &Topic) -> Vec<(i64, Record)> {
    let mut records = eventually("retention leaves the start alone during a read", || {
        let start = client.start_offset(topic, 0);
        consume(client, topic, start)
    });
    records.retain(|(_, record)| record.key.as_deref() != Some(FILLER.as_bytes()));
    records
}

#[track_caller]
pub fn offsets_left(client: &mut Client, topic: &Topic) -> Vec<i64> {
    survivors(client, topic).into_iter().map(|(offset, _)| offset).collect()
}

/// Waits until only these offsets are left. It goes on closing segments, since a cleaner may rest
/// until there is something new.
#[track_caller]
pub fn compacts_to(client: &mut Client, topic: &Topic, offsets: &[i64]) {
    settles_at(offsets.to_vec(), || {
        close_segment(client, topic);
        offsets_left(client, topic)
    });
}

#[track_caller]
pub fn stays_at(client: &mut Client, topic: &Topic, offsets: &[i64]) {
    for_a_while(|| {
        close_segment(client, topic);
        assert_eq!(offsets_left(client, topic), offsets);
    });
}

/// One record for each key.
pub fn batch_of_keys(keys: &[&str]) -> Batch {
    Batch::new(keys.iter().map(|key| Record::keyed(key, "value")))
}

#[test]
fn the_latest_record_of_each_key_stays_as_it_was_and_at_its_offset_under_every_codec() {
    let start = now_ms() - MINUTE_MS;
    let record = |(offset, key): (i64, &str)| Record {
        headers: vec![(text("offset"), Some(text(&offset.to_string())))],
        ..Record::keyed(key, format!("value {offset}")).at(start + offset)
    };
    // The batches lose their two ends, everything, their middle, and nothing.
    let keys = ["a", "b", "c", "a", "c", "d", "a", "d", "", "c", "d", "e"];
    let records: Vec<_> = (0..).zip(keys).map(record).collect();
    let latest = [1, 6, 8, 9, 10, 11];

    set_either_way(1, &eager(&[]), |broker, topic| {
        let client = &mut broker.client();
        client.append(topic, 0, &Batch::new(records.clone()));
        compacts_to(client, topic, &latest);
    });
    let client = &mut diligent().client();
    for codec in Codec::ALL {
        let topic = &client.topic_with(1, &eager(&[]));
        for batch in records.chunks(3) {
            client.append(topic, 0, &Batch::new(batch.to_vec()).compressed(codec));
        }
        compacts_to(client, topic, &latest);
        let expected = latest.map(|offset| (offset, records[offset as usize].clone()));
        assert_eq!(survivors(client, topic), expected, "{codec:?}");
        assert_eq!(client.fetch_at(topic, 0, 1).unwrap()[0].codec.id(), codec.id());
    }
}

#[test]
fn an_offset_or_a_time_in_a_gap_leads_to_the_next_record() {
    let client = &mut diligent().client();
    let (topic, start) = (&client.topic_with(1, &eager(&[])), now_ms() - MINUTE_MS);
    let time_of = |offset| start + 10 * offset;
    for (offset, key) in (0..).zip(["a", "a", "b", "a", "a", "a"]) {
        put(client, topic, Record::keyed(key, "value").at(time_of(offset)));
    }
    compacts_to(client, topic, &[2, 5]);
    assert_eq!(client.start_offset(topic, 0), 0);
    for (offset, next) in (0..).zip([2, 2, 2, 5, 5, 5]) {
        assert_eq!(consume(client, topic, offset).unwrap()[0].0, next);
        assert_eq!(client.offset_at(topic, 0, time_of(offset)), next);
    }
}

#[test]
fn the_active_segment_and_a_topic_without_the_policy_are_left_alone() {
    let client = &mut diligent().client();
    let [unrolled, uncompacted] =
        [("segment.ms", "3600000"), ("cleanup.policy", "delete")].map(|change| {
            let topic = client.topic_with(1, &eager(&[change]));
            put(client, &topic, Record::keyed("a", "closed").at(now_ms() - 2 * HOUR_MS));
            client.append(&topic, 0, &batch_of_keys(&["b", "b"]));
            close_segment(client, &topic);
            topic
        });
    for_a_while(|| {
        assert_eq!(offsets_left(client, &unrolled), [0, 1, 2]);
        assert_eq!(offsets_left(client, &uncompacted), [0, 1, 2]);
    });
}

#[test]
fn a_record_without_a_key_is_refused_with_its_whole_batch() {
    let client = &mut diligent().client();
    for policy in ["compact", "compact,delete"] {
        let topic = client.topic_with(1, &[("cleanup.policy", policy)]);
        for codec in [Codec::None, Codec::Lz4] {
            let batch = Batch::new([Record::keyed("a", ""), Record::new("")]).compressed(codec);
            assert_eq!(client.try_append(&topic, 0, &batch), Err(InvalidRecord));
        }
        assert_eq!(client.end_offset(&topic, 0), 0);
    }
}

#[test]
fn a_tombstone_removes_its_key_and_goes_after_delete_retention_ms() {
    set_either_way(1, &eager(&[("delete.retention.ms", "100")]), |broker, topic| {
        let client = &mut broker.client();
        client.append(topic, 0, &batch_of_keys(&["a", "b", "c"]));
        let shared_batch = Batch::new([Record::tombstone("a"), Record::keyed("d", "value")]);
        client.append(topic, 0, &shared_batch.compressed(Codec::Gzip));
        put(client, topic, Record::tombstone("b"));
        compacts_to(client, topic, &[2, 4]);
    });
}

#[test]
fn delete_retention_ms_runs_from_compaction_and_not_from_the_tombstones_time() {
    let client = &mut diligent().client();
    let topic = &client.topic_with(1, &eager(&[("delete.retention.ms", "3600000")]));
    let long_ago = now_ms() - 48 * HOUR_MS;
    let tombstone = Record::tombstone("a").at(long_ago);
    put(client, topic, Record::keyed("a", "value").at(long_ago));
    put(client, topic, tombstone.clone());
    compacts_to(client, topic, &[1]);
    stays_at(client, topic, &[1]);
    assert_eq!(survivors(client, topic), [(1, tombstone)]);
    assert_eq!(client.offset_at(topic, 0, long_ago), 1);
}

#[test]
fn records_younger_than_min_compaction_lag_ms_stay() {
    set_either_way(1, &eager(&[("min.compaction.lag.ms", "3600000")]), |broker, topic| {
        let client = &mut broker.client();
        for (key, age) in [("old", 2 * HOUR_MS), ("young", HOUR_MS / 2)] {
            let record = Record::keyed(key, "value").at(now_ms() - age);
            client.append(topic, 0, &Batch::new([record.clone(), record]));
        }
        compacts_to(client, topic, &[1, 2, 3]);
        stays_at(client, topic, &[1, 2, 3]);
    });
}

/// Leaves 100 kB that are compacted, at offset 1, and then a few bytes that are not. Returns the
/// offsets of those, which have one key.
#[track_caller]
fn write_mostly_clean_log(client: &mut Client, topic: &Topic) -> [i64; 2] {
    let large = Record::keyed("large", vec![0; 100_000]);
    client.append(topic, 0, &Batch::new([Record::keyed("large", ""), large]));
    compacts_to(client, topic, &[1]);
    let first = client.append(topic, 0, &batch_of_keys(&["small", "small"]));
    [first, first + 1]
}

#[test]
fn a_log_is_compacted_again_once_min_cleanable_dirty_ratio_of_it_is_new() {
    set_either_way(1, &eager(&[("min.cleanable.dirty.ratio", "0.2")]), |broker, topic| {
        let client = &mut broker.client();
        let [stale, latest] = write_mostly_clean_log(client, topic);
        stays_at(client, topic, &[1, stale, latest]);
        let a_quarter = put(client, topic, Record::keyed("more", vec![0; 33_000]));
        compacts_to(client, topic, &[1, latest, a_quarter]);
    });
}

#[test]
fn max_compaction_lag_ms_beats_the_ratio_and_the_age_of_segments() {
    let settings = [
        ("cleanup.policy", "compact"),
        ("min.cleanable.dirty.ratio", "0.99"),
        ("max.compaction.lag.ms", "200"),
    ];
    set_either_way(1, &settings, |broker, topic| {
        let client = &mut broker.client();
        let [_, latest] = write_mostly_clean_log(client, topic);
        compacts_to(client, topic, &[1, latest]);
    });
}

#[test]
fn compact_and_delete_together_also_drop_a_keys_only_record_when_it_expires() {
    let settings = eager(&[("cleanup.policy", "compact,delete"), ("retention.ms", "3600000")]);
    set_either_way(1, &settings, |broker, topic| {
        let client = &mut broker.client();
        put(client, topic, Record::keyed("expired", "value").at(now_ms() - 2 * HOUR_MS));
        // Or else the cleaner might merge it into a segment with younger records.
        settles_at(1, || client.start_offset(topic, 0));
        client.append(topic, 0, &batch_of_keys(&["a", "b", "a"]));
        compacts_to(client, topic, &[2, 3]);
    });
}

/// Removes a stopped broker's files of partition 0 that have one of these extensions.
fn remove_files(broker: &Broker, topic: &Topic, extensions: &[&str]) {
    for extension in extensions {
        let files = broker.partition_files(&topic.name, 0, extension);
        files.iter().for_each(|file| fs::remove_file(file).unwrap());
    }
}

/// What either broker can rebuild from the segments.
const DERIVED: [&str; 4] = ["index", "timeindex", "checkpoint", "snapshot"];

#[test]
fn a_producers_last_batch_stays_as_a_header_from_which_its_sequence_is_rebuilt() {
    let mut broker = broker_with_defaults(&eager(&[]));
    let client = &mut broker.client();
    let (topic, producer) = (&client.topic(1), client.producer());
    let numbered = |sequence| batch_of_keys(&["a", "b"]).sent_by(producer, sequence);
    client.append(topic, 0, &numbered(0));
    client.append(topic, 0, &numbered(2));
    client.append(topic, 0, &batch_of_keys(&["a", "b"]));
    compacts_to(client, topic, &[4, 5]);

    // As a tool that inspects replicas asks, since Klamm spares consumers a leading empty batch.
    let request = fetch_request(topic, [(0, 2)]).with_replica_id((-2).into());
    let header = StoredBatch::decode_all(&client.fetch(12, &request).records).remove(0);
    assert_eq!((header.producer, header.base_sequence), (producer, 2));
    assert_eq!((header.base_offset, header.end_offset(), header.records), (2, 4, vec![]));
    assert_eq!(client.append(topic, 0, &numbered(2)), 2, "a retry");

    broker.kill();
    remove_files(&broker, topic, &DERIVED);
    let client = &mut resume(&mut broker, topic);
    assert_eq!(offsets_left(client, topic), [4, 5]);
    assert_eq!(client.try_append(topic, 0, &numbered(6)), Err(OutOfOrderSequenceNumber));
    let end = client.end_offset(topic, 0);
    assert_eq!(client.append(topic, 0, &numbered(4)), end);
}

#[test]
fn a_compacted_log_survives_a_restart_and_is_compacted_further() {
    let mut broker = broker_with_defaults(&eager(&[]));
    for end in ENDINGS {
        let client = &mut broker.client();
        let topic = &client.topic(1);
        for key in ["a", "b", "a", "c", "c"] {
            put(client, topic, Record::keyed(key, "value"));
        }
        compacts_to(client, topic, &[1, 2, 4]);
        let (before, next) = (survivors(client, topic), client.end_offset(topic, 0));

        end(&mut broker);
        let client = &mut resume(&mut broker, topic);
        assert_eq!(survivors(client, topic), before);
        assert_eq!(put(client, topic, Record::keyed("a", "newer")), next);
        compacts_to(client, topic, &[1, 4, next]);
    }
}

/// No test can write that many records, so this one lays down what compaction would leave of them.
#[test]
fn segments_that_together_span_more_than_2_to_the_32_offsets_stay_readable() {
    const SPAN: i32 = 1_500_000_000;
    let mut broker = broker_with_defaults(&eager(&[("index.interval.bytes", "0")]));
    let topic = &broker.client().topic(1);
    put(&mut broker.client(), topic, Record::keyed("makes", "the folder"));
    broker.kill();
    remove_files(&broker, topic, &DERIVED);
    let bases = [0, 1, 2, 3].map(|segment| segment * i64::from(SPAN));
    for base in bases {
        let batch = batch_of_keys(&[&base.to_string(), "repeated"]);
        let mut bytes = batch.flawed(Flaw::LastOffsetDelta(SPAN - 1)).encode().to_vec();
        // The base offset and the leader epoch, which the CRC leaves out.
        bytes[..8].copy_from_slice(&base.to_be_bytes());
        bytes[12..16].fill(0);
        let segment = broker.partition_dir(&topic.name, 0).join(format!("{base:020}.log"));
        fs::write(segment, bytes).unwrap();
    }

    let latest = [&bases[..], &[bases[3] + 1]].concat();
    compacts_to(&mut resume(&mut broker, topic), topic, &latest);
    broker.kill();
    let client = &mut resume(&mut broker, topic);
    assert_eq!(offsets_left(client, topic), latest);
    for base in bases {
        assert_eq!(client.fetch_at(topic, 0, base + 1).unwrap()[0].base_offset, base);
    }
}
