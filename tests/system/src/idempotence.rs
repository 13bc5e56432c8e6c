//! InitProducerId without a transactional id, and the sequences of idempotent producers.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::*;
use klamm_harness::*;

/// An idempotent producer with a topic of its own.
struct Writer {
    client: Client,
    topic: Topic,
    producer: Producer,
}

impl Writer {
    fn new() -> Self {
        let mut client = shared().client();
        Self { topic: client.topic(2), producer: client.producer(), client }
    }

    /// Writes two records to partition 0.
    fn write(&mut self, sequence: i32) -> Outcome<i64> {
        let batch = Batch::of(["a", "b"]).sent_by(self.producer, sequence);
        self.client.try_append(&self.topic, 0, &batch)
    }

    fn stored_records(&mut self) -> i64 {
        self.client.end_offset(&self.topic, 0)
    }
}

fn init_request() -> InitProducerIdRequest {
    InitProducerIdRequest::default().with_transactional_id(None)
}

#[test]
pub fn every_version_hands_out_a_new_id_with_epoch_0() {
    let mut client = shared().client();
    let mut ids = BTreeSet::from([client.producer().id]);
    for version in versions::<InitProducerIdRequest>() {
        let reply = client.call(version, &init_request());
        assert_eq!((outcome(reply.error_code), reply.producer_epoch), (Ok(()), 0));
        assert!(reply.producer_id.0 >= 0 && ids.insert(reply.producer_id.0), "{reply:?}");
    }
}

#[test]
fn a_producer_that_names_its_old_id_gets_a_new_one() {
    let mut client = shared().client();
    let old = client.producer();
    let request = init_request().with_producer_id(old.id.into()).with_producer_epoch(old.epoch);
    for version in versions_from::<InitProducerIdRequest>(3) {
        let reply = client.call(version, &request);
        assert_eq!((outcome(reply.error_code), reply.producer_epoch), (Ok(()), 0));
        assert_ne!(reply.producer_id, old.id);
    }
}

#[test]
fn an_id_without_an_epoch_or_an_empty_transactional_id_is_an_invalid_request() {
    let mut client = shared().client();
    let requests = [
        init_request().with_producer_id(5.into()),
        init_request().with_transactional_id(Some(text(""))),
    ];
    for request in requests {
        let reply = client.ask(&request);
        assert_eq!((outcome(reply.error_code), reply.producer_id.0), (Err(InvalidRequest), -1));
    }
}

#[test]
fn the_stored_batch_keeps_its_producer_and_sequence() {
    let mut writer = Writer::new();
    assert_eq!([writer.write(0), writer.write(2)], [Ok(0), Ok(2)]);
    let stored = writer.client.batches(&writer.topic, 0).remove(1);
    assert_eq!((stored.producer, stored.base_sequence), (writer.producer, 2));
}

#[test]
fn a_retry_of_one_of_the_last_five_batches_gets_its_first_offset_and_stores_nothing() {
    let mut writer = Writer::new();
    writer.client.append(&writer.topic, 0, &Batch::of(["from someone else"]));
    let offsets = [0, 2, 4, 6, 8, 10].map(|sequence| writer.write(sequence));
    assert_eq!(offsets, [1, 3, 5, 7, 9, 11].map(Ok));

    assert_eq!([2, 4, 6, 8, 10].map(|sequence| writer.write(sequence)), offsets[1..]);
    assert_eq!(writer.write(0), Err(OutOfOrderSequenceNumber));
    assert_eq!(writer.stored_records(), 13);
}

#[test]
fn a_gap_or_an_overlap_in_the_sequence_is_out_of_order() {
    let mut writer = Writer::new();
    assert_eq!(writer.write(0), Ok(0));
    assert_eq!(writer.write(3), Err(OutOfOrderSequenceNumber));
    assert_eq!(writer.write(1), Err(OutOfOrderSequenceNumber));
    assert_eq!(writer.write(2), Ok(2));
}

#[test]
fn a_refused_batch_does_not_use_up_its_sequence() {
    let mut writer = Writer::new();
    assert_eq!(writer.write(0), Ok(0));
    let corrupt = Batch::of(["a", "b"]).sent_by(writer.producer, 2).flawed(Flaw::WrongCrc);
    assert_eq!(writer.client.try_append(&writer.topic, 0, &corrupt), Err(CorruptMessage));
    assert_eq!(writer.write(2), Ok(2));
    assert_eq!(writer.stored_records(), 4);
}

#[test]
fn sequences_are_separate_for_each_producer_and_partition() {
    let Writer { mut client, topic, producer } = Writer::new();
    let other = client.producer();
    for (producer, partition, offset) in [(producer, 0, 0), (other, 0, 1), (producer, 1, 0)] {
        let batch = Batch::of(["x"]).sent_by(producer, 0);
        assert_eq!(client.append(&topic, partition, &batch), offset);
        assert_eq!(client.end_offset(&topic, partition), offset + 1);
    }
}

#[test]
fn a_producer_that_a_partition_does_not_know_may_start_at_any_sequence() {
    let mut writer = Writer::new();
    writer.client.append(&writer.topic, 0, &Batch::of(["from someone else"]));
    assert_eq!([writer.write(41), writer.write(43)], [Ok(1), Ok(3)]);
}

#[test]
fn a_partition_that_was_never_written_takes_any_sequence() {
    let mut writer = Writer::new();
    assert_eq!(writer.write(41), Ok(0));
}

#[test]
fn a_higher_epoch_must_start_at_sequence_0() {
    let mut writer = Writer::new();
    assert_eq!(writer.write(0), Ok(0));
    writer.producer.epoch += 1;
    assert_eq!(writer.write(2), Err(OutOfOrderSequenceNumber));
    assert_eq!(writer.write(0), Ok(2));
}

#[test]
fn a_lower_epoch_is_fenced() {
    let mut writer = Writer::new();
    writer.producer.epoch = 1;
    assert_eq!(writer.write(0), Ok(0));
    writer.producer.epoch = 0;
    assert_eq!([writer.write(0), writer.write(2)], [Err(InvalidProducerEpoch); 2]);
}

#[test]
fn sequences_wrap_to_0_between_batches_and_within_one() {
    for (last_before_wrap, next) in [(i32::MAX - 1, 0), (i32::MAX, 1)] {
        let mut writer = Writer::new();
        writer.client.append(&writer.topic, 0, &Batch::of(["from someone else"]));
        assert_eq!([writer.write(last_before_wrap), writer.write(next)], [Ok(1), Ok(3)]);
        assert_eq!(writer.write(last_before_wrap), Ok(1));
    }
}

#[test]
fn a_producer_id_with_a_negative_sequence_is_an_invalid_record() {
    assert_eq!(Writer::new().write(-1), Err(InvalidRecord));
}
