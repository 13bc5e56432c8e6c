use super::*;
use crate::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
use crate::messages::produce_request::{PartitionProduceData, TopicProduceData};
use crate::messages::{
    BrokerHeartbeatRequest, FetchRequest, MetadataRequest, ProduceRequest, RequestHeader,
};
use crate::{Encodable, fetch::put_varint};

fn frame_of<R: Request>(version: i16, body: &[u8]) -> Bytes {
    let header = RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_correlation_id(7)
        .with_client_id(Some("me".into()));
    let mut frame = Vec::new();
    header.encode(&mut frame, R::header_version(version)).unwrap();
    frame.extend(body);
    frame.into()
}

fn encoded(request: &impl Encodable, version: i16) -> Vec<u8> {
    let mut body = Vec::new();
    request.encode(&mut body, version).unwrap();
    body
}

fn decode<R: Request>(version: i16, body: &[u8]) -> Result<Decoded<R>, DecodeError> {
    decode_request(frame_of::<R>(version, body), version)
}

fn produce(topic_count: usize) -> ProduceRequest {
    let partition = PartitionProduceData::default().with_records(Some("records".into()));
    let topic = TopicProduceData::default().with_partition_data(vec![partition]);
    ProduceRequest::default().with_topic_data(vec![topic; topic_count])
}

#[test]
fn records_are_slices_of_the_frame() {
    for version in 3..=13 {
        let frame = frame_of::<ProduceRequest>(version, &encoded(&produce(1), version));
        let head = RequestHead { api_key: 0, version, correlation_id: 7 };
        assert_eq!(RequestHead::parse(&frame), Ok(head));

        let decoded = decode_request::<ProduceRequest>(frame.clone(), version).unwrap();
        assert_eq!(
            decoded,
            Decoded { client_id: Some("me".into()), body: produce(1), elements: 2 }
        );
        let records = decoded.body.topic_data[0].partition_data[0].records.as_ref().unwrap();
        assert!(frame.as_ptr_range().contains(&records.as_ptr()));
    }
}

#[test]
fn a_hundred_thousand_partitions_pass() {
    let decoded = decode::<ProduceRequest>(13, &encoded(&produce(100_000), 13));
    assert_eq!(decoded.unwrap().elements, 200_000);

    let partition = FetchPartition::default().with_high_watermark(0);
    let fetch = FetchRequest::default()
        .with_topics(vec![FetchTopic::default().with_partitions(vec![partition]); 100_000])
        .with_forgotten_topics_data(vec![
            ForgottenTopic::default().with_partitions(vec![0]);
            100_000
        ]);
    assert_eq!(decode::<FetchRequest>(18, &encoded(&fetch, 18)).unwrap().elements, 400_000);
}

#[test]
fn a_huge_count_is_refused_by_name() {
    let error = decode::<MetadataRequest>(1, &i32::MAX.to_be_bytes()).unwrap_err();
    assert_eq!(error, DecodeError::TooManyElements { field: "Topics", claimed: i32::MAX as usize });
    let error = decode::<MetadataRequest>(1, &1000_i32.to_be_bytes()).unwrap_err();
    assert_eq!(error, DecodeError::Truncated("Name"));
    let error = decode::<MetadataRequest>(1, &i32::MIN.to_be_bytes()).unwrap_err();
    assert_eq!(error, DecodeError::NegativeLength("Topics"));
}

#[test]
fn a_huge_count_cannot_hide_in_a_tagged_field() {
    let mut body = encoded(&BrokerHeartbeatRequest::default(), 1);
    body.pop();
    // One tagged field, OfflineLogDirs, which says that it takes no bytes.
    body.extend([1, 0, 0]);
    put_varint(&mut body, 1 << 31);
    let error = decode::<BrokerHeartbeatRequest>(1, &body).unwrap_err();
    assert!(matches!(error, DecodeError::TooManyElements { field: "OfflineLogDirs", .. }));
}

#[test]
fn tiny_items_and_tags_spend_the_budget() {
    let empty_names =
        |count: usize| [&(count as i32).to_be_bytes()[..], &vec![0; 2 * count]].concat();
    assert!(decode::<MetadataRequest>(1, &empty_names(ELEMENTS_MAX)).is_ok());
    let error = decode::<MetadataRequest>(1, &empty_names(ELEMENTS_MAX + 1)).unwrap_err();
    assert!(matches!(error, DecodeError::TooManyElements { .. }));

    let mut empty_tags = vec![0, 0, 0];
    put_varint(&mut empty_tags, ELEMENTS_MAX);
    empty_tags.extend(vec![0; 2 * ELEMENTS_MAX]);
    assert_eq!(decode::<MetadataRequest>(12, &empty_tags), Err(DecodeError::TooManyTags));
}

/// librdkafka writes the null list of topics in four bytes, where one is due.
#[test]
fn bytes_after_the_body_are_ignored() {
    let decoded = decode::<MetadataRequest>(12, &[0, 0, 0, 0, 1, 0, 0]).unwrap();
    assert_eq!(decoded.body.topics, None);
}

#[test]
fn a_client_id_may_be_null_or_in_any_encoding() {
    let client_id = |id: &[u8]| {
        let frame = [&[0; RequestHead::BYTES], id, &[0; 4]].concat();
        decode_request::<MetadataRequest>(frame.into(), 0).unwrap().client_id
    };
    assert_eq!(client_id(b"\xff\xff"), None);
    assert_eq!(client_id(b"\0\x04caf\xe9"), Some("caf\u{fffd}".into()));
}

#[test]
fn other_faults_are_errors() {
    assert_eq!(RequestHead::parse(&[0; 7]), Err(DecodeError::Truncated("RequestHeader")));
    let unsupported = DecodeError::Unsupported { api_key: 0, version: 2 };
    assert_eq!(decode::<ProduceRequest>(2, &[]), Err(unsupported));
    let not_utf8 = decode::<MetadataRequest>(1, &[0, 0, 0, 1, 0, 1, 0xff]);
    assert!(matches!(not_utf8, Err(DecodeError::Value(_))));
}
