//! Fetches that wait for records.

use std::time::{Duration, Instant};

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::*;
use klamm_harness::*;

use super::{base_offsets, long_poll};

#[test]
fn a_write_to_any_of_its_partitions_wakes_a_fetch_of_every_version() {
    let mut producer = shared().client();
    let topic = producer.topic(2);
    let mut parked: Vec<_> = versions::<FetchRequest>()
        .map(|version| {
            let mut consumer = shared().client();
            (consumer.send(version, &long_poll(&topic, [(0, 0), (1, 0)])), consumer)
        })
        .collect();
    parked.last_mut().unwrap().1.assert_silent();

    producer.append(&topic, 1, &Batch::of(["wake"]));
    for (pending, mut consumer) in parked {
        let partitions = consumer.receive(pending).responses.remove(0).partitions;
        assert_eq!(partitions.iter().map(base_offsets).collect::<Vec<_>>(), [vec![], vec![0]]);
    }
}

#[test]
fn a_fetch_waits_until_its_partitions_together_have_min_bytes() {
    let (mut producer, mut consumer) = (shared().client(), shared().client());
    let (topic, batch) = (producer.topic(2), Batch::of_noise(1_000));
    producer.append(&topic, 0, &batch);
    let request = long_poll(&topic, [(0, 0), (1, 0)]).with_min_bytes(2_500);
    let pending = consumer.send(latest::<FetchRequest>(), &request);
    for partition in [1, 0] {
        consumer.assert_silent();
        producer.append(&topic, partition, &batch);
    }
    let partitions = consumer.receive(pending).responses.remove(0).partitions;
    assert_eq!(partitions.iter().map(base_offsets).collect::<Vec<_>>(), [vec![0, 1], vec![0]]);
}

#[test]
fn after_max_wait_a_fetch_returns_what_there_is() {
    let mut client = shared().client();
    let topic = client.topic(1);
    client.append(&topic, 0, &Batch::of(["too little"]));
    for (offset, expected) in [(0, vec![0]), (1, vec![])] {
        let request = long_poll(&topic, [(0, offset)]).with_min_bytes(1_000).with_max_wait_ms(200);
        let sent = Instant::now();
        let reply = client.fetch(latest::<FetchRequest>(), &request);
        // A broker's timers may round to the millisecond.
        assert!(sent.elapsed() >= Duration::from_millis(198));
        assert_eq!((outcome(reply.error_code), base_offsets(&reply)), (Ok(()), expected));
    }
}

#[test]
fn min_bytes_0_never_waits() {
    let mut client = shared().client();
    let request = long_poll(&client.topic(1), [(0, 0)]).with_min_bytes(0);
    assert!(base_offsets(&client.fetch(latest::<FetchRequest>(), &request)).is_empty());
}

#[test]
fn a_parked_fetch_wakes_when_its_topic_is_deleted() {
    let (mut admin, mut consumer) = (shared().client(), shared().client());
    let topic = admin.topic(1);
    let pending = consumer.send(latest::<FetchRequest>(), &long_poll(&topic, [(0, 0)]));
    consumer.assert_silent();
    admin.delete(&topic);
    let woken = outcome(consumer.receive(pending).responses[0].partitions[0].error_code);
    // Each of these sends a client back to Metadata.
    let gone = matches!(woken, Err(UnknownTopicOrPartition | UnknownTopicId | NotLeaderOrFollower));
    assert!(gone, "{woken:?}");
}
