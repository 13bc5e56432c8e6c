//! Partitions that span several segment files, and recovery of their tails.

use std::fs;

use kafka_protocol::messages::*;
use klamm_harness::*;

use crate::restarts::resume;
use crate::{ENDINGS, MIB};

/// A partition of about 3.5 MiB in segments of 1 MiB. Record `n` was made at `start + 10 * n`.
struct Rolled {
    topic: Topic,
    records: Vec<Record>,
}

impl Rolled {
    fn write(client: &mut Client) -> Self {
        let topic = client.topic_with(1, &[("segment.bytes", &MIB.to_string())]);
        let start = now_ms() - 60_000;
        let record = |number: i64| Record::new(format!("{number:>6000}")).at(start + 10 * number);
        let records: Vec<_> = (0..600).map(record).collect();
        for batch in records.chunks(3) {
            client.append(&topic, 0, &Batch::new(batch.to_vec()));
        }
        Self { topic, records }
    }

    fn assert_found_by_offset_and_time(&self, client: &mut Client) {
        assert!(client.records(&self.topic, 0) == self.records, "the records differ");
        for (offset, record) in (0..).zip(&self.records) {
            let request = fetch_request(&self.topic, [(0, offset)]).with_max_bytes(1);
            let reply = client.fetch(latest::<FetchRequest>(), &request);
            assert_eq!(StoredBatch::decode_all(&reply.records)[0].base_offset, offset / 3 * 3);
            assert_eq!(client.offset_at(&self.topic, 0, record.timestamp - 5), offset);
        }
        assert_eq!(client.offset_at(&self.topic, 0, timestamp::MAX), self.records.len() as i64 - 1);
    }
}

#[test]
fn a_segment_rolls_before_it_exceeds_segment_bytes_and_is_named_after_its_first_offset() {
    let Rolled { topic, .. } = Rolled::write(&mut shared().client());
    let segments = shared().partition_files(&topic.name, 0, "log");
    assert_eq!(segments.len(), 4);
    let mut offset = 0;
    for segment in segments {
        assert!(segment.ends_with(format!("{offset:020}.log")), "{segment:?}");
        let bytes = fs::read(segment).unwrap();
        assert!(bytes.len() <= MIB);
        offset = StoredBatch::decode_all(&Some(bytes.into())).last().unwrap().end_offset();
    }
    assert_eq!(offset, 600);
}

#[test]
fn offsets_and_times_are_found_across_segments() {
    let mut client = shared().client();
    Rolled::write(&mut client).assert_found_by_offset_and_time(&mut client);
}

#[test]
fn a_fetch_near_the_end_of_an_old_segment_does_not_wait_for_min_bytes() {
    let mut client = shared().client();
    let Rolled { topic, .. } = Rolled::write(&mut client);
    let second = &shared().partition_files(&topic.name, 0, "log")[1];
    let boundary: i64 = second.file_stem().unwrap().to_str().unwrap().parse().unwrap();
    let request = crate::fetch::long_poll(&topic, [(0, boundary - 1)]).with_min_bytes(100_000);
    let reply = client.fetch(latest::<FetchRequest>(), &request);
    assert_eq!(StoredBatch::decode_all(&reply.records)[0].end_offset(), boundary);
}

#[test]
fn offsets_and_times_are_found_after_a_restart_even_if_the_indexes_are_gone() {
    let mut broker = Broker::started();
    for end in ENDINGS {
        let [intact, unindexed] = [(); 2].map(|()| Rolled::write(&mut broker.client()));
        end(&mut broker);
        for extension in ["index", "timeindex"] {
            let indexes = broker.partition_files(&unindexed.topic.name, 0, extension);
            assert!(!indexes.is_empty());
            indexes.iter().for_each(|index| fs::remove_file(index).unwrap());
        }
        let mut client = resume(&mut broker, &intact.topic);
        client.wait_for_topic(&unindexed.topic.name, 1);
        intact.assert_found_by_offset_and_time(&mut client);
        unindexed.assert_found_by_offset_and_time(&mut client);
    }
}

#[test]
fn a_torn_tail_is_cut_at_start_up_and_what_it_held_can_be_written_again() {
    type Tear = fn(&mut Vec<u8>);
    // Each way to damage a log of three batches, and how many of them it leaves whole.
    let tears: [(Tear, usize); 5] = [
        (|log| log.truncate(log.len() - 1), 2),
        (|log| *log.last_mut().unwrap() ^= 1, 2),
        (|log| log.truncate(5), 0),
        (|log| log.extend([0; 4096]), 3),
        (|log| log.extend([0x7f; 100]), 3),
    ];
    let mut broker = Broker::started();
    let mut client = broker.client();
    let (topic, producer) = (client.topic(tears.len() as i32), client.producer());
    let values = ["a", "b", "c"];
    let write_from = |client: &mut Client, partition, first: usize| {
        for (sequence, value) in (0..).zip(values).skip(first) {
            let batch = Batch::of([value]).sent_by(producer, sequence);
            assert_eq!(client.append(&topic, partition, &batch), i64::from(sequence));
        }
    };
    (0..topic.partitions).for_each(|partition| write_from(&mut client, partition, 0));

    broker.kill();
    for (partition, (tear, _)) in (0..).zip(tears) {
        let segment = broker.partition_files(&topic.name, partition, "log").pop().unwrap();
        let mut log = fs::read(&segment).unwrap();
        tear(&mut log);
        fs::write(segment, log).unwrap();
    }

    let mut client = resume(&mut broker, &topic);
    for (partition, (_, whole)) in (0..).zip(tears) {
        assert_eq!(client.values(&topic, partition), values[..whole], "partition {partition}");
        // The last whole batch is a retry, and those after it are new again.
        write_from(&mut client, partition, whole.saturating_sub(1));
        assert_eq!(client.append(&topic, partition, &Batch::of(["d"])), 3);
        assert_eq!(client.values(&topic, partition), ["a", "b", "c", "d"]);
    }
}
