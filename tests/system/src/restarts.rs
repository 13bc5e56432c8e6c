//! What must still hold after a clean stop and after `kill -9`.

use std::collections::{BTreeSet, VecDeque};

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::*;
use klamm_harness::*;

use crate::ENDINGS;

/// Starts the broker again, and connects once it serves `topic`.
pub fn resume(broker: &mut Broker, topic: &Topic) -> Client {
    broker.start();
    let mut client = broker.client();
    assert_eq!(&client.wait_for_topic(&topic.name, topic.partitions), topic);
    client
}

#[test]
fn the_cluster_id_and_every_change_to_topics_survive() {
    let mut broker = Broker::started();
    let cluster_id = broker.client().ask(&metadata_request(&[])).cluster_id;
    for end in ENDINGS {
        let mut client = broker.client();
        let small = client.topic_with(1, &[("max.message.bytes", "5000")]);
        client.ask(&crate::topics::grow::request(&small, 3));
        let grown = client.wait_for_topic(&small.name, 3);
        client.append(&grown, 2, &Batch::of(["kept"]));
        let [deleted, replaced] = [(); 2].map(|()| {
            let topic = client.topic(1);
            client.append(&topic, 0, &Batch::of(["deleted"]));
            client.delete(&topic);
            topic
        });
        let recreated = client.create(new_topic(&replaced.name, 1, &[]));

        end(&mut broker);
        let mut client = resume(&mut broker, &grown);
        assert_eq!(client.ask(&metadata_request(&[])).cluster_id, cluster_id);
        assert_eq!(client.values(&grown, 2), ["kept"]);
        assert_eq!(client.topic_settings(&grown.name)["max.message.bytes"], "5000");
        assert_eq!(client.try_append(&grown, 0, &Batch::of_noise(5_000)), Err(MessageTooLarge));
        assert_eq!(client.describe(&deleted.name), Err(UnknownTopicOrPartition));
        assert_eq!(client.wait_for_topic(&recreated.name, 1), recreated);
        assert_eq!(client.records(&recreated, 0), []);
    }
}

#[test]
fn retries_are_still_deduplicated_and_producer_ids_are_never_reused() {
    let mut broker = Broker::started();
    let mut ids = BTreeSet::new();
    let mut new_producer = |client: &mut Client| {
        let producer = client.producer();
        assert!(ids.insert(producer.id), "id {} was handed out twice", producer.id);
        producer
    };
    for end in ENDINGS {
        let mut client = broker.client();
        let topic = client.topic(1);
        let producer = Producer { epoch: 1, ..new_producer(&mut client) };
        let batch = |sequence: i32| Batch::of([sequence.to_string()]).sent_by(producer, sequence);
        for sequence in 0..5 {
            client.append(&topic, 0, &batch(sequence));
        }
        // This id is in no log, so only the cluster's metadata can keep it from being reused.
        new_producer(&mut client);

        end(&mut broker);
        let mut client = resume(&mut broker, &topic);
        new_producer(&mut client);
        assert_eq!(client.try_append(&topic, 0, &batch(6)), Err(OutOfOrderSequenceNumber));
        let zombie = batch(5).sent_by(Producer { epoch: 0, ..producer }, 5);
        assert_eq!(client.try_append(&topic, 0, &zombie), Err(InvalidProducerEpoch));
        assert_eq!(client.append(&topic, 0, &batch(4)), 4);
        assert_eq!(client.append(&topic, 0, &batch(5)), 5);
        assert_eq!(client.values(&topic, 0), ["0", "1", "2", "3", "4", "5"]);
    }
}

#[test]
fn committed_offsets_survive_and_are_never_reported_missing_while_they_load() {
    let mut broker = Broker::started();
    let topic = broker.client().topic(2);
    for end in ENDINGS {
        let mut member = Member::alone(&broker);
        let standalone = member.client.group();
        for offset in 1..=50 {
            member.commit(&Commit::new(&topic, 0, offset)).unwrap();
            member.client.commit(&standalone, &Commit::new(&topic, 1, 100 - offset)).unwrap();
        }

        end(&mut broker);
        broker.start();
        let mut client = broker.client();
        assert_eq!(client.committed(&member.group, &topic, 0), 50);
        assert_eq!(client.committed(&standalone, &topic, 1), 50);
        assert_eq!(client.committed(&standalone, &topic, 0), -1);
        member.client = client;
        assert_eq!(member.heartbeat(), Ok(()), "the member is still in its group");
    }
}

#[test]
fn after_a_kill_during_writes_every_record_is_there_once_and_in_order() {
    const IN_FLIGHT: usize = 5;
    let mut broker = Broker::started();
    let mut client = broker.client();
    let topic = client.topic_with(1, &[("segment.bytes", "1048576")]);
    let producer = client.producer();
    let value = |sequence: i32| format!("{sequence:>10000}");
    let batch = |sequence| Batch::of([value(sequence)]).sent_by(producer, sequence);

    let mut sent = 0;
    for acknowledged_at_kill in [150, 333] {
        let mut in_flight = VecDeque::new();
        loop {
            let request = produce_request(&topic, [(0, &batch(sent))]);
            in_flight.push_back((sent, client.send(latest::<ProduceRequest>(), &request)));
            sent += 1;
            if in_flight.len() == IN_FLIGHT {
                if in_flight[0].0 == acknowledged_at_kill {
                    break;
                }
                let (sequence, pending) = in_flight.pop_front().unwrap();
                let reply = client.receive(pending);
                assert_eq!(
                    reply.responses[0].partition_responses[0].base_offset,
                    i64::from(sequence)
                );
            }
        }
        broker.kill();
        client = resume(&mut broker, &topic);
        let stored = client.end_offset(&topic, 0) as i32;
        assert!((acknowledged_at_kill..=sent).contains(&stored), "{stored} records are left");
        // After a restart, Kafka recognises a retry only of the very last batch that it stored.
        for sequence in stored - 1..sent {
            assert_eq!(client.append(&topic, 0, &batch(sequence)), i64::from(sequence));
        }
        assert!(client.values(&topic, 0).into_iter().eq((0..sent).map(value)));
    }
}

#[test]
fn after_a_crash_the_old_leader_epoch_is_fenced_and_new_batches_carry_the_new_one() {
    let mut broker = Broker::started();
    let topic = broker.client().topic(1);
    broker.client().append(&topic, 0, &Batch::of(["before"]));
    broker.kill();
    let mut client = resume(&mut broker, &topic);
    client.append(&topic, 0, &Batch::of(["after"]));

    let epoch = client.describe(&topic.name).unwrap().partitions[0].leader_epoch;
    assert!(epoch > 0);
    assert!(client.batches(&topic, 0).iter().map(|batch| batch.leader_epoch).eq([0, epoch]));
    for (time, epoch) in [(timestamp::EARLIEST, 0), (timestamp::LATEST, epoch)] {
        let reply = client.ask(&list_offsets_request(&topic, [0], time));
        assert_eq!(reply.topics[0].partitions[0].leader_epoch, epoch);
    }

    let mut fetch = fetch_request(&topic, [(0, 0)]);
    fetch.topics[0].partitions[0].current_leader_epoch = 0;
    let mut list = list_offsets_request(&topic, [0], timestamp::LATEST);
    list.topics[0].partitions[0].current_leader_epoch = 0;
    let fetched = client.ask(&fetch).responses[0].partitions[0].error_code;
    let listed = client.ask(&list).topics[0].partitions[0].error_code;
    assert_eq!([fetched, listed].map(outcome), [Err(FencedLeaderEpoch); 2]);
}
