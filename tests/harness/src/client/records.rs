//! Writing, reading and deleting records.

use kafka_protocol::ResponseError::CoordinatorLoadInProgress;
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::{
    DeleteRecordsRequest, FetchRequest, InitProducerIdRequest, ListOffsetsRequest, ProduceRequest,
};

use super::{Client, Outcome, TIMEOUT_MS, Topic, latest, outcome, text};
use crate::{Batch, Producer, Record, StoredBatch, eventually};

/// The timestamps that have a meaning of their own in ListOffsets.
pub mod timestamp {
    pub const LATEST: i64 = -1;
    pub const EARLIEST: i64 = -2;
    pub const MAX: i64 = -3;
    pub const EARLIEST_LOCAL: i64 = -4;
    pub const LATEST_TIERED: i64 = -5;
}

/// Writes a batch to each partition, with acks=all.
pub fn produce_request<'a>(
    topic: &Topic,
    batches: impl IntoIterator<Item = (i32, &'a Batch)>,
) -> ProduceRequest {
    let partition = |(index, batch): (i32, &Batch)| {
        PartitionProduceData::default().with_index(index).with_records(Some(batch.encode()))
    };
    let topic = TopicProduceData::default()
        .with_name(text(&topic.name))
        .with_topic_id(topic.id)
        .with_partition_data(batches.into_iter().map(partition).collect());
    ProduceRequest::default().with_acks(-1).with_timeout_ms(TIMEOUT_MS).with_topic_data(vec![topic])
}

/// Reads up to 1 MiB from each partition at its offset, with no wait and no session.
pub fn fetch_request(topic: &Topic, offsets: impl IntoIterator<Item = (i32, i64)>) -> FetchRequest {
    let partition = |(index, offset)| {
        FetchPartition::default()
            .with_partition(index)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(1 << 20)
    };
    let topic = FetchTopic::default()
        .with_topic(text(&topic.name))
        .with_topic_id(topic.id)
        .with_partitions(offsets.into_iter().map(partition).collect());
    FetchRequest::default().with_topics(vec![topic])
}

/// Looks up one timestamp in each partition, as a consumer.
pub fn list_offsets_request(
    topic: &Topic,
    partitions: impl IntoIterator<Item = i32>,
    timestamp: i64,
) -> ListOffsetsRequest {
    let partition = |index| {
        ListOffsetsPartition::default().with_partition_index(index).with_timestamp(timestamp)
    };
    let topic = ListOffsetsTopic::default()
        .with_name(text(&topic.name))
        .with_partitions(partitions.into_iter().map(partition).collect());
    ListOffsetsRequest::default()
        .with_replica_id((-1).into())
        .with_timeout_ms(TIMEOUT_MS)
        .with_topics(vec![topic])
}

/// Deletes the records of each partition before its offset.
pub fn delete_records_request(
    topic: &Topic,
    offsets: impl IntoIterator<Item = (i32, i64)>,
) -> DeleteRecordsRequest {
    let partition = |(index, offset)| {
        DeleteRecordsPartition::default().with_partition_index(index).with_offset(offset)
    };
    let topic = DeleteRecordsTopic::default()
        .with_name(text(&topic.name))
        .with_partitions(offsets.into_iter().map(partition).collect());
    DeleteRecordsRequest::default().with_timeout_ms(TIMEOUT_MS).with_topics(vec![topic])
}

impl Client {
    /// Sends a request that names one partition, and returns that partition's reply.
    #[track_caller]
    pub fn produce(&mut self, version: i16, request: &ProduceRequest) -> PartitionProduceResponse {
        self.call(version, request).responses.remove(0).partition_responses.remove(0)
    }

    /// Writes a batch, and returns its base offset.
    #[track_caller]
    pub fn try_append(&mut self, topic: &Topic, partition: i32, batch: &Batch) -> Outcome<i64> {
        let request = produce_request(topic, [(partition, batch)]);
        let reply = self.produce(latest::<ProduceRequest>(), &request);
        outcome(reply.error_code).map(|()| reply.base_offset)
    }

    #[track_caller]
    pub fn append(&mut self, topic: &Topic, partition: i32, batch: &Batch) -> i64 {
        self.try_append(topic, partition, batch).expect("the batch is accepted")
    }

    /// Sends a request that names one partition, and returns that partition's reply.
    #[track_caller]
    pub fn fetch(&mut self, version: i16, request: &FetchRequest) -> PartitionData {
        let mut reply = self.call(version, request);
        assert_eq!(outcome(reply.error_code), Ok(()));
        reply.responses.remove(0).partitions.remove(0)
    }

    /// The batches that one fetch at this offset gets.
    #[track_caller]
    pub fn fetch_at(
        &mut self,
        topic: &Topic,
        partition: i32,
        offset: i64,
    ) -> Outcome<Vec<StoredBatch>> {
        let request = fetch_request(topic, [(partition, offset)]);
        let reply = self.fetch(latest::<FetchRequest>(), &request);
        outcome(reply.error_code).map(|()| StoredBatch::decode_all(&reply.records))
    }

    /// The batches from the one that holds `offset`, or the next after it, to the high watermark.
    #[track_caller]
    pub fn batches_from(
        &mut self,
        topic: &Topic,
        partition: i32,
        mut offset: i64,
    ) -> Outcome<Vec<StoredBatch>> {
        let mut batches = vec![];
        loop {
            let request = fetch_request(topic, [(partition, offset)]);
            let reply = self.fetch(latest::<FetchRequest>(), &request);
            outcome(reply.error_code)?;
            if offset == reply.high_watermark {
                return Ok(batches);
            }
            let fetched = StoredBatch::decode_all(&reply.records);
            assert!(!fetched.is_empty(), "nothing at {offset}, below the high watermark");
            for batch in fetched {
                assert!(batch.end_offset() > offset, "a batch that ends before {offset}");
                offset = batch.end_offset();
                batches.push(batch);
            }
        }
    }

    /// All of a partition's batches. Checks that they run from offset 0 without a gap.
    #[track_caller]
    pub fn batches(&mut self, topic: &Topic, partition: i32) -> Vec<StoredBatch> {
        let batches = self.batches_from(topic, partition, 0).expect("the partition is served");
        let mut offset = 0;
        for batch in &batches {
            assert_eq!(batch.base_offset, offset);
            assert!(!batch.has_gaps(), "the batch at {offset} has {:?}", batch.offsets);
            offset = batch.end_offset();
        }
        batches
    }

    #[track_caller]
    pub fn records(&mut self, topic: &Topic, partition: i32) -> Vec<Record> {
        self.batches(topic, partition).into_iter().flat_map(|batch| batch.records).collect()
    }

    /// All of a partition's values, as text.
    #[track_caller]
    pub fn values(&mut self, topic: &Topic, partition: i32) -> Vec<String> {
        self.records(topic, partition).iter().map(Record::text).collect()
    }

    /// The offset that ListOffsets finds for a timestamp.
    #[track_caller]
    pub fn offset_at(&mut self, topic: &Topic, partition: i32, timestamp: i64) -> i64 {
        let reply = self.ask(&list_offsets_request(topic, [partition], timestamp));
        let found = &reply.topics[0].partitions[0];
        assert_eq!(outcome(found.error_code), Ok(()));
        found.offset
    }

    #[track_caller]
    pub fn start_offset(&mut self, topic: &Topic, partition: i32) -> i64 {
        self.offset_at(topic, partition, timestamp::EARLIEST)
    }

    #[track_caller]
    pub fn end_offset(&mut self, topic: &Topic, partition: i32) -> i64 {
        self.offset_at(topic, partition, timestamp::LATEST)
    }

    /// Deletes the records before `offset`, and returns the low watermark.
    #[track_caller]
    pub fn delete_records(&mut self, topic: &Topic, partition: i32, offset: i64) -> Outcome<i64> {
        let reply = self.ask(&delete_records_request(topic, [(partition, offset)]));
        let result = &reply.topics[0].partitions[0];
        outcome(result.error_code).map(|()| result.low_watermark)
    }

    /// A new idempotent producer. A broker may first have to fetch a block of ids.
    #[track_caller]
    pub fn producer(&mut self) -> Producer {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        let reply = eventually("the broker has producer ids", || {
            let reply = self.ask(&request);
            match outcome(reply.error_code) {
                Err(loading @ CoordinatorLoadInProgress) => Err(loading),
                _ => Ok(reply),
            }
        });
        assert_eq!(outcome(reply.error_code), Ok(()));
        Producer { id: reply.producer_id.0, epoch: reply.producer_epoch }
    }
}
