//! Settings from variables, and from files that Kafka would trip over.

use klamm_harness::*;

use super::{assert_works, variable_name};
use crate::settings::{MESSY, TIDY, settings_of_a_run, tidy_reference};

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn a_messy_utf_8_file_with_a_byte_order_mark_gives_the_same_broker_as_a_tidy_one() {
    let (mut broker, expected) = tidy_reference();
    let file = format!("\u{feff}{}{MESSY}", broker.properties());
    assert_eq!(settings_of_a_run(broker.use_file(file)), expected);
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn variables_alone_give_the_same_broker_as_a_file() {
    for prefix in ["KAFKA_", "KAFKA_CFG_"] {
        let (mut broker, expected) = tidy_reference();
        let tidy = TIDY.map(|(key, value)| (key.to_owned(), value.to_owned()));
        for (key, value) in broker.settings().clone().into_iter().chain(tidy) {
            broker.variable(&variable_name(prefix, &key), value);
        }
        assert_eq!(settings_of_a_run(broker.use_file("")), expected, "{prefix}");
    }
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn overrides_alone_give_the_same_broker_as_a_file() {
    let (mut broker, expected) = tidy_reference();
    let tidy = TIDY.map(|(key, value)| (key.to_owned(), value.to_owned()));
    for (key, value) in broker.settings().clone().into_iter().chain(tidy) {
        broker.override_with(&key, value);
    }
    assert_eq!(settings_of_a_run(broker.use_file("")), expected);
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn overrides_beat_variables_which_beat_the_file() {
    let mut broker = Broker::new();
    broker.set("num.partitions", 1).set("log.retention.hours", 1);
    broker.variable("KAFKA_NUM_PARTITIONS", 2).variable("KAFKA_LOG_RETENTION_HOURS", 2);
    let settings = settings_of_a_run(broker.override_with("num.partitions", 3));
    assert_eq!((&*settings["num.partitions"], &*settings["log.retention.hours"]), ("3", "2"));
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn the_variables_of_kubernetes_and_of_kafkas_scripts_change_nothing() {
    let mut broker = Broker::new();
    let expected = settings_of_a_run(&mut broker);
    let link = format!("tcp://{}", broker.address());
    broker.variable("KAFKA_PORT", &link).variable("KAFKA_PORT_9092_TCP", &link);
    broker.variable("KAFKA_SERVICE_HOST", "127.0.0.1").variable("KAFKA_SERVICE_PORT", 9092);
    broker.variable("KAFKA_OPTS", "-Dsome=flag").variable("KAFKA_HEAP_OPTS", "-Xmx1G");
    assert_eq!(settings_of_a_run(&mut broker), expected);
    assert!(!broker.log().contains("WARN"));
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn cluster_id_names_a_new_cluster() {
    const ID: &str = "Y2hvc2VuLWJ5LXRoZS1vcA";
    let mut broker = Broker::new();
    broker.variable("CLUSTER_ID", ID).start();
    assert_eq!(broker.client().ask(&metadata_request(&[])).cluster_id.as_deref(), Some(ID));
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn a_key_that_means_nothing_here_gets_one_warning_and_stops_nothing() {
    let keys = ["zookeeper.connect", "num.io.threads", "num.partitons"];
    let mut broker = Broker::new();
    for key in keys {
        broker.set(key, 8);
    }
    broker.start();
    assert_works(&broker);
    for key in keys {
        assert_eq!(broker.log().lines().filter(|line| line.contains(key)).count(), 1, "{key}");
    }
}
