use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::messages::fetch_response::{
    self, EpochEndOffset, FetchableTopicResponse, LeaderIdAndEpoch, PartitionData,
};
use crate::messages::{BrokerId, FetchRequest, FetchResponse};
use crate::{Message, StrBytes, encode_response};

#[derive(Clone, Debug)]
struct Partition {
    fields: FetchedPartition<'static>,
    aborted: Option<Vec<AbortedTransaction>>,
    records: Vec<u8>,
    inline: bool,
}

type Topic = (String, [u8; 16], Vec<Partition>);

prop_compose! {
    fn any_partition()(
        (index, error, offsets, inline) in any::<(i32, i16, [i64; 3], bool)>(),
        aborted in option::of(vec(any::<(i64, i64)>(), 0..3)),
        replica in option::of(0..9),
        diverging in option::of((0..9, 0..9i64)),
        leader in option::of((0..9, 0..9)),
        records in prop_oneof![Just(Vec::new()), vec(any::<u8>(), 120..135)],
    ) -> Partition {
        let [high_watermark, last_stable_offset, log_start_offset] = offsets;
        let fields = FetchedPartition {
            high_watermark,
            last_stable_offset,
            log_start_offset,
            preferred_read_replica: replica.map(NodeId),
            diverging_epoch: diverging.map(|(epoch, end)| (LeaderEpoch(epoch), Offset(end))),
            current_leader: leader.map(|(id, epoch)| (NodeId(id), LeaderEpoch(epoch))),
            ..FetchedPartition::new(PartitionIndex(index), error)
        };
        let transaction = |(id, offset)| {
            AbortedTransaction { producer_id: ProducerId(id), first_offset: Offset(offset) }
        };
        let aborted = aborted.map(|list| list.into_iter().map(transaction).collect());
        Partition { fields, aborted, records, inline }
    }
}

/// What a peer would receive.
fn streamed(version: i16, topics: &[Topic], endpoints: &[NodeEndpoint]) -> Vec<u8> {
    let mut encoder = FetchEncoder::new(7, version, 70, 99, topics.len());
    let mut files = Vec::new();
    for (name, id, partitions) in topics {
        encoder.topic(name, TopicId(*id), partitions.len());
        for Partition { fields, aborted, records, inline } in partitions {
            let fields = FetchedPartition { aborted_transactions: aborted.as_deref(), ..*fields };
            if *inline {
                encoder.partition(&fields, FetchedRecords::Inline(records));
            } else {
                encoder.partition(&fields, FetchedRecords::Gap(records.len()));
                files.push(records);
            }
        }
    }
    let EncodedFetch { bytes, gaps } = encoder.finish(endpoints).unwrap();
    assert_eq!(gaps.len(), files.len());
    let mut sent = bytes.to_vec();
    for (gap, file) in gaps.iter().zip(files).rev() {
        sent.splice(gap.position..gap.position, file[..gap.length].iter().copied());
    }
    sent
}

fn message(version: i16, topics: &[Topic], endpoints: &[NodeEndpoint]) -> FetchResponse {
    let topics = topics.iter().map(|(name, id, partitions)| {
        FetchableTopicResponse::default()
            .with_topic(StrBytes::from(name.clone()).into())
            .with_topic_id(TopicId(*id).into())
            .with_partitions(partitions.iter().map(|each| partition_data(version, each)).collect())
    });
    FetchResponse::default()
        .with_error_code(70)
        .with_session_id(if version >= 7 { 99 } else { 0 })
        .with_responses(topics.collect())
        .with_node_endpoints(endpoints.to_vec())
}

fn partition_data(version: i16, partition: &Partition) -> PartitionData {
    let Partition { fields, aborted, records, .. } = partition;
    let transaction = |transaction: &AbortedTransaction| {
        fetch_response::AbortedTransaction::default()
            .with_producer_id(transaction.producer_id.0.into())
            .with_first_offset(transaction.first_offset.0)
    };
    let diverging = fields
        .diverging_epoch
        .map(|(epoch, end)| EpochEndOffset::default().with_epoch(epoch.0).with_end_offset(end.0));
    let leader = fields.current_leader.map(|(id, epoch)| {
        LeaderIdAndEpoch::default().with_leader_id(BrokerId(id.0)).with_leader_epoch(epoch.0)
    });
    let replica = fields.preferred_read_replica.filter(|_| version >= 11);
    PartitionData::default()
        .with_partition_index(fields.index.0)
        .with_error_code(fields.error)
        .with_high_watermark(fields.high_watermark)
        .with_last_stable_offset(fields.last_stable_offset)
        .with_log_start_offset(fields.log_start_offset)
        .with_aborted_transactions(
            aborted.as_ref().map(|all| all.iter().map(transaction).collect()),
        )
        .with_preferred_read_replica(BrokerId(NodeId::to_wire(replica)))
        .with_diverging_epoch(diverging.unwrap_or_default())
        .with_current_leader(leader.unwrap_or_default())
        .with_records(Some(records.clone().into()))
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_bytes_are_those_of_kafka_protocol(
        topics in vec(("[a-z]{0,140}", any::<[u8; 16]>(), vec(any_partition(), 0..3)), 0..3),
        hosts in vec("[a-z]{0,80}", 0..3),
    ) {
        let endpoint = |host: String| NodeEndpoint::default().with_host(host.into()).with_port(1);
        let endpoints: Vec<_> = hosts.into_iter().map(endpoint).collect();
        for version in FetchRequest::VERSIONS.min..=FetchRequest::VERSIONS.max {
            let expected = encode_response(7, version, &message(version, &topics, &endpoints))?;
            prop_assert_eq!(streamed(version, &topics, &endpoints), expected, "v{}", version);
        }
    }
}

#[test]
fn a_response_that_would_be_malformed_is_an_error() {
    let finish = |topic_count, partition_count, gaps: &[usize]| {
        let mut encoder = FetchEncoder::new(0, 12, 0, 0, topic_count);
        encoder.topic("t", TopicId::default(), partition_count);
        for &gap in gaps {
            let partition = FetchedPartition::new(PartitionIndex(0), 0);
            encoder.partition(&partition, FetchedRecords::Gap(gap));
        }
        encoder.finish(&[])
    };
    assert!(finish(1, 1, &[1 << 30]).is_ok());
    assert!(finish(1, 2, &[1 << 30, 1 << 30]).is_err());
    assert!(finish(1, 1, &[usize::MAX]).is_err());
    for (topic_count, partition_count) in [(0, 1), (2, 1), (1, 0), (1, 2)] {
        assert!(finish(topic_count, partition_count, &[0]).is_err());
    }
}
