//! The probes and the metrics.

use kafka_protocol::messages::*;
use klamm_harness::*;

const REQUESTS: &str = "kafka_network_requestmetrics_requests_total";
const ERRORS: &str = "kafka_network_requestmetrics_errors_total";

/// A request may be counted just after its reply has left.
#[track_caller]
fn assert_reaches(broker: &Broker, name: &str, labels: &[(&str, &str)], expected: usize) {
    let found = eventually(&format!("{name} {labels:?} is {expected}"), || {
        let found = broker.metrics().sum(name, labels);
        found.filter(|&value| value >= expected as f64).ok_or(found)
    });
    assert_eq!(found, expected as f64, "{name} {labels:?}");
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn a_serving_broker_is_alive_and_ready() {
    assert_eq!(shared().get("/healthz").status, 200);
    wait_until("the broker is ready", || shared().get("/readyz").status == 200);
    assert_eq!(shared().get("/no-such-page").status, 404);
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn an_empty_http_listener_means_no_http() {
    let mut broker = Broker::new();
    broker.override_with("http.listener", "").start();
    assert!(Port::is_free(broker.http_address()));
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn requests_are_counted_by_api_version_and_error_and_are_timed() {
    let broker = Broker::started();
    let mut client = broker.client();
    let topic = client.topic(1);
    let (good, corrupt) = (Batch::of(["x"]), Batch::of(["x"]).flawed(Flaw::WrongCrc));
    for (version, batch) in [(9, &good), (9, &good), (9, &corrupt), (12, &corrupt), (12, &good)] {
        client.produce(version, &produce_request(&topic, [(0, batch)]));
    }
    client.fetch(12, &fetch_request(&topic, [(0, 99)]));

    let (produce, fetch) = (("request", "Produce"), ("request", "Fetch"));
    assert_reaches(&broker, REQUESTS, &[produce, ("version", "9")], 3);
    assert_reaches(&broker, REQUESTS, &[produce, ("version", "12")], 2);
    assert_reaches(&broker, REQUESTS, &[fetch], 1);
    assert_reaches(&broker, ERRORS, &[produce, ("error", "CORRUPT_MESSAGE")], 2);
    assert_reaches(&broker, ERRORS, &[fetch, ("error", "OFFSET_OUT_OF_RANGE")], 1);
    assert_reaches(&broker, "klamm_request_duration_seconds_count", &[produce], 5);
    assert_reaches(&broker, "klamm_request_duration_seconds_bucket", &[produce, ("le", "+Inf")], 5);
    assert!(broker.metrics().sum("klamm_request_duration_seconds_sum", &[produce]) > Some(0.0));
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn bytes_and_records_are_counted_by_topic() {
    let mut client = shared().client();
    let batch = Batch::of(["a", "b", "c"]);
    let size = batch.encode().len();
    for (writes, reads) in [(2, 1), (1, 3)] {
        let topic = client.topic(2);
        for partition in 0..writes {
            client.append(&topic, partition as i32, &batch);
        }
        for _ in 0..reads {
            client.fetch(latest::<FetchRequest>(), &fetch_request(&topic, [(0, 0)]));
        }
        let totals =
            [("messagesin", 3 * writes), ("bytesin", size * writes), ("bytesout", size * reads)];
        for (what, expected) in totals {
            let name = format!("kafka_server_brokertopicmetrics_{what}_total");
            assert_reaches(shared(), &name, &[("topic", &topic.name)], expected);
        }
    }
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn a_topic_that_does_not_exist_gets_no_series() {
    let (mut client, topic) = (shared().client(), Topic::unknown());
    client.produce(9, &produce_request(&topic, [(0, &Batch::of(["x"]))]));
    client.fetch(12, &fetch_request(&topic, [(0, 0)]));
    assert!(!shared().get("/metrics").body.contains(&topic.name));
}
