//! Files that change behind the back of a broker that has the only copy.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use kafka_protocol::ResponseError::CorruptMessage;
use klamm_harness::*;

use super::start_up::files;
use crate::ENDINGS;
use crate::restarts::resume;
use crate::upkeep::compaction::{close_segment, eager};
use crate::upkeep::{HOUR_MS, MINUTE_MS, consume, diligent_broker, put};

pub const CONSTANT_SCRUB: (&str, &str) = ("log.scrub.interval.ms", "50");
pub const NO_SCRUB: (&str, &str) = ("log.scrub.bytes.per.second", "0");

/// Lets [`write_three_segments`] do what it says.
pub const ROLLED_BY_THE_MINUTE: (&str, &str) = ("segment.ms", "60000");
pub const RECORDS: i64 = 30;
/// An offset in the middle of the second segment.
pub const VICTIM: i64 = 17;

fn value_at(offset: i64) -> String {
    format!("the value at offset {offset:02}")
}

fn record_at(offset: i64) -> Record {
    Record::keyed(&offset.to_string(), value_at(offset))
}

/// Writes [`RECORDS`] batches of one record, ten to a segment.
#[track_caller]
pub fn write_three_segments(client: &mut Client, topic: &Topic) {
    let start = now_ms() - HOUR_MS;
    for offset in 0..RECORDS {
        put(client, topic, record_at(offset).at(start + offset / 10 * 2 * MINUTE_MS));
    }
}

/// Changes one byte of the value at [`VICTIM`] in place, and returns its segment.
#[track_caller]
pub fn damage_victim(broker: &Broker, topic: &Topic) -> PathBuf {
    let value = value_at(VICTIM).into_bytes();
    for segment in broker.partition_files(&topic.name, 0, "log") {
        let bytes = fs::read(&segment).unwrap();
        if let Some(position) = bytes.windows(value.len()).position(|found| found == value) {
            let file = File::options().write(true).open(&segment).unwrap();
            file.write_all_at(b"?", position as u64).unwrap();
            return segment;
        }
    }
    panic!("no segment holds the victim");
}

/// Waits until the broker has counted damage, and has logged its file and offset.
#[track_caller]
pub fn assert_reports_victim(broker: &Broker, segment: &Path) {
    let found = || broker.metrics().sum("klamm_log_damage_total", &[]);
    wait_until("the damage is counted", || found() >= Some(1.0));
    let name = segment.file_name().unwrap().to_str().unwrap();
    wait_until("the damage is logged with its file and offset", || {
        broker.log().lines().any(|line| {
            let mut words = line
                .split([' ', '=', ',', ';', '(', ')'])
                .map(|word| word.trim_end_matches([':', '.']));
            let has_offset = words.any(|word| word == VICTIM.to_string());
            line.contains("damaged") && line.contains(name) && has_offset
        })
    });
}

#[track_caller]
fn assert_serves_all_but_the_victim(client: &mut Client, topic: &Topic) {
    assert_eq!(client.fetch_at(topic, 0, VICTIM), Err(CorruptMessage));
    for offset in (0..RECORDS).filter(|&offset| offset != VICTIM) {
        // Decoding checks the CRC of every batch that comes along.
        let batches = client.fetch_at(topic, 0, offset).unwrap();
        assert_eq!(batches[0].records[0].text(), value_at(offset));
    }
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn the_scrub_reports_damage_and_the_only_copy_is_neither_cut_nor_served_there() {
    let mut broker = Broker::new();
    broker.set(CONSTANT_SCRUB.0, CONSTANT_SCRUB.1).start();
    let client = &mut broker.client();
    let topic = &client.topic_with(1, &[ROLLED_BY_THE_MINUTE]);
    write_three_segments(client, topic);
    let segment = damage_victim(&broker, topic);
    let damaged = fs::read(&segment).unwrap();
    assert_reports_victim(&broker, &segment);
    assert_serves_all_but_the_victim(client, topic);
    assert_eq!(put(client, topic, Record::new("goes on")), RECORDS);

    for (offset, end) in (RECORDS + 1..).zip(ENDINGS) {
        end(&mut broker);
        let client = &mut resume(&mut broker, topic);
        assert_serves_all_but_the_victim(client, topic);
        assert_eq!(put(client, topic, Record::new("goes on")), offset);
    }
    assert!(fs::read(&segment).unwrap() == damaged, "the segment was changed");
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn compaction_reports_damage_and_neither_drops_it_nor_gives_it_a_new_crc() {
    let mut broker = diligent_broker();
    broker.set(NO_SCRUB.0, NO_SCRUB.1).start();
    let client = &mut broker.client();
    let topic = &client.topic_with(1, &eager(&[]));
    // One timestamp keeps them all in the active segment, where the cleaner has not been.
    let now = now_ms();
    (0..RECORDS).for_each(|offset| _ = put(client, topic, record_at(offset).at(now)));
    let segment = damage_victim(&broker, topic);

    close_segment(client, topic);
    assert_reports_victim(&broker, &segment);
    for_a_while(|| close_segment(client, topic));
    assert_serves_all_but_the_victim(client, topic);
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn deleting_the_records_up_to_the_damage_leaves_a_sound_log() {
    let mut broker = Broker::new();
    broker.set(CONSTANT_SCRUB.0, CONSTANT_SCRUB.1).start();
    let client = &mut broker.client();
    let topic = &client.topic_with(1, &[ROLLED_BY_THE_MINUTE]);
    write_three_segments(client, topic);
    assert_reports_victim(&broker, &damage_victim(&broker, topic));
    assert_eq!(client.delete_records(topic, 0, VICTIM + 1), Ok(VICTIM + 1));
    assert_eq!(consume(client, topic, VICTIM + 1).unwrap().len() as i64, RECORDS - VICTIM - 1);
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn missing_and_damaged_indexes_checkpoints_and_sled_state_are_rebuilt() {
    type Harm = fn(Vec<u8>) -> Option<Vec<u8>>;
    let harms: [Harm; 3] = [
        |_| None,
        |bytes| Some(bytes[..bytes.len() / 2].to_vec()),
        |bytes| Some(bytes.iter().map(|byte| byte ^ 0x55).collect()),
    ];
    let mut broker = Broker::started();
    let client = &mut broker.client();
    let topic = &client.topic_with(1, &[ROLLED_BY_THE_MINUTE, ("index.interval.bytes", "0")]);
    write_three_segments(client, topic);
    let last = Batch::of(["last"]).sent_by(client.producer(), 0);
    client.append(topic, 0, &last);
    let (records, settings) = (client.records(topic, 0), client.topic_settings(&topic.name));

    for harm in harms {
        broker.stop();
        let mut derived = files(&broker.data_dir().join("quorum/state"));
        assert!(!derived.is_empty());
        for extension in ["index", "timeindex", "checkpoint"] {
            let found = broker.partition_files(&topic.name, 0, extension);
            assert!(!found.is_empty(), "no {extension} was written");
            derived.extend(found.into_iter().map(|file| (file.clone(), fs::read(file).unwrap())));
        }
        for (file, bytes) in derived {
            match harm(bytes) {
                Some(harmed) => fs::write(file, harmed).unwrap(),
                None => fs::remove_file(file).unwrap(),
            }
        }

        let client = &mut resume(&mut broker, topic);
        assert_eq!(client.topic_settings(&topic.name), settings);
        assert_eq!(client.append(topic, 0, &last), RECORDS, "a retry");
        assert_eq!(client.records(topic, 0), records);
        for (offset, record) in (0..).zip(&records) {
            assert_eq!(client.fetch_at(topic, 0, offset).unwrap()[0].base_offset, offset);
            assert_eq!(client.offset_at(topic, 0, record.timestamp), offset / 10 * 10);
        }
    }
}
