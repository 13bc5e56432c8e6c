//! Topic settings that Kafka lacks or whose effect it doesn't show, and the limits of compaction.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;

use kafka_protocol::ResponseError::InvalidTimestamp;
use klamm_harness::*;

use crate::restarts::resume;
use crate::upkeep::compaction::{close_segment, compacts_to, eager, survivors};
use crate::upkeep::*;
use crate::{MIB, concurrently};

/// Like [`set_either_way`], on brokers that have no other topic.
fn alone_either_way(settings: &[(&str, &str)], check: impl Fn(&mut Broker, &Topic) + Sync) {
    let ways = [(settings, &[][..]), (&[], settings)];
    concurrently(2, |way| {
        let (own, defaults) = ways[way];
        let mut broker = broker_with_defaults(defaults);
        let topic = broker.client().topic_with(1, own);
        check(&mut broker, &topic);
    });
}

/// Kafka saves start offsets once a minute.
#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn deleted_records_stay_deleted_after_a_kill_even_in_a_replica_that_was_moved() {
    delete_records::assert_start_survives(Broker::kill);
    directories::assert_move_survives(Broker::kill);
}

fn flushes(broker: &Broker) -> f64 {
    broker.metrics().sum("klamm_log_flushes_total", &[]).unwrap_or_default()
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn a_log_is_flushed_after_flush_messages_records_and_no_sooner() {
    alone_either_way(&[("flush.messages", "5")], |broker, topic| {
        let client = &mut broker.client();
        put(client, topic, Record::new("1"));
        let before = flushes(broker);
        client.append(topic, 0, &Batch::of(["2", "3", "4"]));
        for_a_while(|| assert_eq!(flushes(broker), before));
        put(client, topic, Record::new("5"));
        wait_until("the log is flushed", || flushes(broker) > before);
    });
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn flush_ms_flushes_a_record_that_no_other_follows_and_then_rests() {
    alone_either_way(&[("flush.ms", "50")], |broker, topic| {
        for value in ["first", "second"] {
            let before = flushes(broker);
            put(&mut broker.client(), topic, Record::new(value));
            wait_until("the log is flushed", || flushes(broker) > before);
        }
        let after = flushes(broker);
        for_a_while(|| assert_eq!(flushes(broker), after));
    });
}

#[test]
#[cfg(target_os = "linux")]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn preallocate_reserves_a_segments_blocks_and_leaves_its_length_true() {
    const BLOCK_BYTES: u64 = 512;
    let settings = [("preallocate", "true"), ("segment.bytes", &MIB.to_string())];
    alone_either_way(&settings, |broker, topic| {
        let batch = Batch::of(["small"]);
        broker.client().append(topic, 0, &batch);
        let segment = broker.partition_files(&topic.name, 0, "log").remove(0);
        let file = || segment.metadata().unwrap();
        wait_until("the blocks are reserved", || file().blocks() * BLOCK_BYTES >= MIB as u64);
        assert_eq!(file().len(), batch.encode().len() as u64);

        broker.kill();
        assert_eq!(resume(broker, topic).values(topic, 0), ["small"]);
    });
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn the_older_timestamp_difference_limits_both_directions() {
    set_either_way(1, &[("message.timestamp.difference.max.ms", "600000")], |broker, topic| {
        let client = &mut broker.client();
        let refused = Err(InvalidTimestamp);
        for (minutes, expected) in [(-15, refused), (-5, Ok(0)), (15, refused), (5, Ok(1))] {
            let batch = Batch::new([Record::new("").at(now_ms() + minutes * MINUTE_MS)]);
            assert_eq!(client.try_append(topic, 0, &batch), expected, "{minutes} minutes off");
        }
    });
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn a_topic_with_the_settings_of_old_message_formats_works() {
    let client = &mut shared().client();
    let old = [("message.format.version", "0.10.2"), ("message.downconversion.enable", "false")];
    let topic = client.topic_with(1, &old);
    put(client, &topic, Record::new("in format 2"));
    assert_eq!(client.values(&topic, 0), ["in format 2"]);
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn a_log_is_compacted_though_even_one_batch_has_more_keys_than_fit_in_memory() {
    const KEYS: i64 = 100;
    let mut broker = diligent_broker();
    broker.set("log.cleaner.dedupe.buffer.size", 1024).start();
    let client = &mut broker.client();
    let topic = &client.topic_with(1, &eager(&[]));
    let batch = Batch::new((0..KEYS).map(|key| Record::keyed(&key.to_string(), "value")));
    (0..3).for_each(|_| _ = client.append(topic, 0, &batch));
    compacts_to(client, topic, &Vec::from_iter(2 * KEYS..3 * KEYS));
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn kills_during_compaction_lose_no_keys_latest_value_and_revive_none() {
    let mut broker = diligent_broker();
    broker.set("log.cleaner.backoff.ms", 1).start();
    let topic = &broker.client().topic_with(1, &eager(&[("delete.retention.ms", "1")]));
    let mut table = BTreeMap::new();
    for round in 0..6 {
        let client = &mut broker.client();
        for step in round * 100..(round + 1) * 100 {
            let key = (step * step % 61).to_string();
            let record = match step % 7 {
                0 => Record::tombstone(&key),
                _ => Record::keyed(&key, step.to_string()),
            };
            table.insert(record.key.clone(), record.value.clone());
            put(client, topic, record);
        }
        close_segment(client, topic);
        broker.kill();

        let records = survivors(&mut resume(&mut broker, topic), topic).into_iter();
        let mut read: BTreeMap<_, _> = records.map(|(_, each)| (each.key, each.value)).collect();
        for table in [&mut table, &mut read] {
            table.retain(|_, value| value.is_some());
        }
        assert_eq!(read, table, "round {round}");
    }
}
