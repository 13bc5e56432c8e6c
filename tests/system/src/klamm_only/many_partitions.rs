//! A partition holds no descriptor of its own.

use klamm_harness::*;

const TOPICS: usize = 10;
const PARTITIONS: i32 = 1_000;

fn value(topic: &Topic, partition: i32, round: i64) -> String {
    format!("{}/{partition}/{round}", topic.name)
}

fn write_round(client: &mut Client, topic: &Topic, round: i64) {
    let batches: Vec<_> = (0..PARTITIONS).map(|p| Batch::of([value(topic, p, round)])).collect();
    let reply = client.ask(&produce_request(topic, (0..).zip(&batches))).responses.remove(0);
    assert_eq!(reply.partition_responses.len(), batches.len());
    for partition in reply.partition_responses {
        assert_eq!((outcome(partition.error_code), partition.base_offset), (Ok(()), round));
    }
}

/// Reads as a consumer does: each fetch names every unfinished partition, and may serve only some.
fn assert_rounds(client: &mut Client, topic: &Topic, rounds: i64) {
    let mut positions = vec![0; PARTITIONS as usize];
    while positions.iter().any(|&position| position < rounds) {
        let before = positions.clone();
        let unfinished = (0..).zip(before.clone()).filter(|&(_, position)| position < rounds);
        for reply in client.ask(&fetch_request(topic, unfinished)).responses.remove(0).partitions {
            assert_eq!((outcome(reply.error_code), reply.high_watermark), (Ok(()), rounds));
            let position = &mut positions[reply.partition_index as usize];
            for batch in StoredBatch::decode_all(&reply.records) {
                assert_eq!(batch.records[0].text(), value(topic, reply.partition_index, *position));
                *position = batch.end_offset();
            }
        }
        assert_ne!(positions, before, "a fetch brought nothing");
    }
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn ten_thousand_written_partitions_work_and_survive_restarts_within_1024_open_files() {
    let mut broker = Broker::new();
    broker.limit_open_files(1_024).start();
    let mut client = broker.client();
    let topics = [(); TOPICS].map(|()| client.topic(PARTITIONS));
    for (round, end) in (0..).zip(crate::ENDINGS) {
        topics.iter().for_each(|topic| write_round(&mut client, topic, round));
        topics.iter().for_each(|topic| assert_rounds(&mut client, topic, round + 1));

        end(&mut broker);
        broker.start();
        client = broker.client();
        for topic in &topics {
            client.wait_for_topic(&topic.name, PARTITIONS);
            assert_rounds(&mut client, topic, round + 1);
        }
    }
}
