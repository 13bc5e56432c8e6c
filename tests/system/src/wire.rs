//! Framing, ordering and the choice of versions.

use bytes::{Buf, BufMut};
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, Request};
use klamm_harness::*;

/// A request header in its oldest form, with correlation id 7 and a null client id.
pub fn bare_header(key: i16, version: i16) -> Vec<u8> {
    let mut header = vec![];
    header.put_i16(key);
    header.put_i16(version);
    header.put_i32(7);
    header.put_i16(-1);
    header
}

pub fn api_versions_request() -> ApiVersionsRequest {
    ApiVersionsRequest::default()
        .with_client_software_name(text("klamm-tests"))
        .with_client_software_version(text("1.0"))
}

fn advertised(reply: &ApiVersionsResponse, key: ApiKey) -> (i16, i16) {
    let api = reply.api_keys.iter().find(|api| api.api_key == key as i16);
    let api = api.unwrap_or_else(|| panic!("{key:?} is not advertised"));
    (api.min_version, api.max_version)
}

#[test]
pub fn every_version_of_api_versions_lists_the_same_apis() {
    let mut client = shared().client();
    let newest = client.ask(&api_versions_request());
    for version in versions::<ApiVersionsRequest>() {
        let reply = client.call(version, &api_versions_request());
        assert_eq!(outcome(reply.error_code), Ok(()));
        assert_eq!(reply.api_keys, newest.api_keys);
    }
}

#[test]
fn the_old_versions_that_clients_take_as_signs_of_features_are_advertised() {
    let reply = shared().client().ask(&api_versions_request());
    for key in [ApiKey::Produce, ApiKey::FindCoordinator, ApiKey::JoinGroup, ApiKey::Metadata] {
        assert_eq!(advertised(&reply, key).0, 0, "{key:?}");
    }
}

#[test]
fn a_too_new_api_versions_gets_a_version_0_reply_and_the_connection_stays_open() {
    let mut client = shared().client();
    let mut request = bare_header(ApiVersionsRequest::KEY, 999);
    request.put_u8(0); // The header's tagged fields.
    request.put_slice(b"\xff\xff a body from the future");
    client.send_frame(&request);

    let mut frame = client.receive_frame().unwrap();
    assert_eq!(frame.get_i32(), 7);
    let reply = ApiVersionsResponse::decode(&mut frame, 0).unwrap();
    assert!(frame.is_empty());
    assert_eq!(outcome(reply.error_code), Err(UnsupportedVersion));

    let retried = client.ask(&api_versions_request());
    assert_eq!(advertised(&reply, ApiKey::ApiVersions), advertised(&retried, ApiKey::ApiVersions));
}

#[test]
fn a_malformed_client_software_name_is_an_invalid_request() {
    let request = api_versions_request().with_client_software_name(text("not valid!"));
    for version in versions_from::<ApiVersionsRequest>(3) {
        let reply = shared().client().call(version, &request);
        assert_eq!(outcome(reply.error_code), Err(InvalidRequest));
    }
}

#[test]
fn an_unknown_api_or_version_closes_the_connection() {
    let unknown = [
        (9_999, 0),
        (-1, 0),
        (MetadataRequest::KEY, 999),
        (MetadataRequest::KEY, -1),
        (FetchRequest::KEY, 3),
    ];
    for (key, version) in unknown {
        let mut client = shared().client();
        client.send_frame(&[bare_header(key, version), vec![0; 64]].concat());
        client.assert_closed();
    }
}

#[test]
fn a_frame_size_below_zero_or_over_the_limit_closes_the_connection() {
    for size in [-1, i32::MIN, 100 * 1024 * 1024 + 1, i32::MAX] {
        let mut client = shared().client();
        client.send_bytes(&size.to_be_bytes());
        client.assert_closed();
    }
}

#[test]
fn a_request_may_arrive_a_byte_at_a_time_and_without_a_client_id() {
    let mut client = shared().client();
    let request = bare_header(ApiVersionsRequest::KEY, 0);
    let frame = [&(request.len() as u32).to_be_bytes()[..], &request].concat();
    let (last, rest) = frame.split_last().unwrap();
    rest.iter().for_each(|&byte| client.send_bytes(&[byte]));
    client.assert_silent();
    client.send_bytes(&[*last]);

    let mut reply = client.receive_frame().unwrap();
    assert_eq!((reply.get_i32(), outcome(reply.get_i16())), (7, Ok(())));
}

#[test]
fn bytes_after_a_request_body_are_ignored() {
    let mut client = shared().client();
    for version in versions::<MetadataRequest>() {
        let mut body = vec![];
        metadata_request(&[]).encode(&mut body, version).unwrap();
        body.extend([0, 0, 0]);
        let pending = client.send_body::<MetadataRequest>(version, &body);
        assert_eq!(client.receive(pending).brokers.len(), 1);
    }
}

#[test]
fn unknown_tagged_fields_are_ignored() {
    let request = metadata_request(&[]).with_unknown_tagged_field(99, text("from the future"));
    assert_eq!(shared().client().ask(&request).brokers.len(), 1);
}

#[test]
fn api_versions_and_metadata_may_be_pipelined_in_version_0() {
    let mut client = shared().client();
    let probe = client.send(0, &ApiVersionsRequest::default());
    let metadata = client.send(0, &metadata_request(&[]));
    assert_eq!(outcome(client.receive(probe).error_code), Ok(()));
    assert_eq!(client.receive(metadata).brokers.len(), 1);
}

#[test]
fn pipelined_requests_take_effect_and_are_answered_in_order() {
    let mut client = shared().client();
    let topic = client.topic(1);
    let values: Vec<_> = (0..100).map(|number| number.to_string()).collect();
    let mut pipeline = vec![];
    for (value, acks) in values.iter().zip([-1, 1].into_iter().cycle()) {
        let request = produce_request(&topic, [(0, &Batch::of([value]))]).with_acks(acks);
        pipeline.push(client.send(latest::<ProduceRequest>(), &request));
    }
    let end = client.send(1, &list_offsets_request(&topic, [0], timestamp::LATEST));

    for (offset, pending) in (0..).zip(pipeline) {
        assert_eq!(client.receive(pending).responses[0].partition_responses[0].base_offset, offset);
    }
    assert_eq!(client.receive(end).topics[0].partitions[0].offset, 100);
    assert_eq!(client.values(&topic, 0), values);
}

#[test]
fn a_reply_never_overtakes_that_of_a_parked_request() {
    let (mut client, mut producer) = (shared().client(), shared().client());
    let topic = client.topic(1);
    let parked = client.send(latest::<FetchRequest>(), &crate::fetch::long_poll(&topic, [(0, 0)]));
    let quick = client.send(0, &ApiVersionsRequest::default());
    client.assert_silent();

    producer.append(&topic, 0, &Batch::of(["wake"]));
    assert_eq!(client.receive(parked).responses[0].partitions[0].high_watermark, 1);
    assert_eq!(outcome(client.receive(quick).error_code), Ok(()));
}
