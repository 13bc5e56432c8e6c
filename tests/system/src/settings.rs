//! server.properties and `--override`, as the running broker shows them.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::*;
use klamm_harness::*;

/// Settings of several types, none at its default.
pub const TIDY: [(&str, &str); 7] = [
    ("auto.create.topics.enable", "false"),
    ("broker.rack", "\"café\" #1"),
    ("log.message.timestamp.type", "LogAppendTime"),
    ("log.retention.hours", "48"),
    ("log.segment.bytes", "2097152"),
    ("message.max.bytes", "500000"),
    ("num.partitions", "3"),
];

/// [`TIDY`], with every liberty that Java's syntax allows.
pub const MESSY: &str = concat!(
    "# A comment doesn't continue \\\r\n",
    "  auto.create.topics.enable = FALSE  \r\n",
    "\t! num.partitions=99\r\n",
    "\r\n",
    "broker.rack=\"café\" #1\n",
    "log.message.timestamp.type:Log\\u0041ppendTime\r",
    "num.partitions=7\n",
    "log.retention.hours 48\t\n",
    "log\\.segment\\.bytes=2097\\\r\n",
    "        152\n",
    "message.max.bytes\t:\t500000\n",
    "a.key.of.some.plugin=true\n",
    "num.partitions=3",
);

/// Starts the broker, and stops it again once it has told its settings.
pub fn settings_of_a_run(broker: &mut Broker) -> BTreeMap<String, String> {
    broker.start();
    let settings = broker.client().broker_settings(Broker::ID);
    broker.stop();
    settings
}

/// A stopped broker without [`TIDY`], and the settings that it had when it ran with them.
pub fn tidy_reference() -> (Broker, BTreeMap<String, String>) {
    let mut broker = Broker::new();
    let tidy: String = TIDY.iter().map(|(key, value)| format!("{key}={value}\n")).collect();
    let file = broker.properties() + &tidy.replace('é', "\\u00e9");
    let settings = settings_of_a_run(broker.use_file(file));
    for (key, value) in TIDY {
        assert_eq!(settings[key], value);
    }
    (broker, settings)
}

#[test]
fn a_messy_latin_1_file_gives_the_same_broker_as_a_tidy_one() {
    let (mut broker, expected) = tidy_reference();
    let file = broker.properties().replace('\n', " \r\n") + MESSY;
    let latin_1: Vec<u8> = file.chars().map(|letter| letter.try_into().unwrap()).collect();
    assert_eq!(settings_of_a_run(broker.use_file(latin_1)), expected);
}

#[test]
fn overrides_beat_the_file() {
    let mut broker = Broker::new();
    broker.set("num.partitions", 7).override_with("num.partitions", 3);
    broker.override_with("broker.rack", "east");
    let settings = settings_of_a_run(&mut broker);
    assert_eq!((&*settings["num.partitions"], &*settings["broker.rack"]), ("3", "east"));
}

#[test]
fn the_brokers_settings_govern_its_topics() {
    let mut broker = Broker::new();
    broker.set("auto.create.topics.enable", false).set("delete.topic.enable", false);
    broker.set("num.partitions", 3).set("message.max.bytes", 5_000).set("broker.rack", "east");
    broker.start();
    let mut client = broker.client();

    let reply = client.ask(&metadata_request(&["wanted"]));
    assert_eq!(reply.brokers[0].rack.as_deref(), Some("east"));
    assert_eq!(outcome(reply.topics[0].error_code), Err(UnknownTopicOrPartition));
    let topic = client.create(new_topic("wanted", -1, &[]));
    assert_eq!(topic.partitions, 3);
    assert_eq!(client.topic_settings(&topic.name)["max.message.bytes"], "5000");
    assert_eq!(client.try_append(&topic, 0, &Batch::of_noise(5_000)), Err(MessageTooLarge));

    let deletion = DeleteTopicsRequest::default()
        .with_topic_names(vec![text(&topic.name)])
        .with_timeout_ms(60_000);
    let refused = client.call(5, &deletion).responses[0].error_code;
    assert_eq!(outcome(refused), Err(TopicDeletionDisabled));
}

#[test]
fn retention_in_milliseconds_beats_minutes_which_beat_hours_and_negative_is_forever() {
    let mut broker = Broker::new();
    let steps = [
        ("log.retention.hours", 2, "7200000"),
        ("log.retention.minutes", 3, "180000"),
        ("log.retention.ms", -5, "-1"),
    ];
    for (key, value, retention_ms) in steps {
        broker.set(key, value).start();
        let mut client = broker.client();
        let topic = client.topic(1);
        assert_eq!(client.topic_settings(&topic.name)["retention.ms"], retention_ms, "{key}");
        broker.stop();
    }
}

#[test]
fn log_dirs_beats_log_dir() {
    let mut broker = Broker::new();
    let ignored = broker.path("ignored");
    broker.set("log.dir", ignored.display()).start();
    let topic = broker.client().topic(1);
    broker.client().append(&topic, 0, &Batch::of(["x"]));
    assert_eq!(broker.partition_files(&topic.name, 0, "log").len(), 1);
    assert!(!ignored.exists());
}

#[test]
fn each_listener_advertises_its_own_address() {
    let mut broker = Broker::new();
    let (inside, outside) = (broker.address(), Port::reserve());
    let listeners = format!("{},OUTSIDE://{outside}", broker.settings()["listeners"]);
    broker.set("listeners", listeners);
    broker.set(
        "advertised.listeners",
        format!("PLAINTEXT://{inside},OUTSIDE://outside.invalid:1234"),
    );
    broker.set(
        "listener.security.protocol.map",
        "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,OUTSIDE:PLAINTEXT",
    );
    broker.start();

    let group = broker.client().group();
    let find = FindCoordinatorRequest::default().with_key(text(&group));
    let expected =
        [(inside, inside.to_string()), (outside.address(), "outside.invalid:1234".into())];
    for (listener, advertised) in expected {
        let mut client = Client::connect(listener);
        let node = client.ask(&metadata_request(&[])).brokers.remove(0);
        assert_eq!(format!("{}:{}", node.host, node.port), advertised);
        let coordinator = client.call(0, &find);
        assert_eq!(format!("{}:{}", coordinator.host, coordinator.port), advertised);
    }
}

#[test]
fn broker_id_stands_in_for_node_id() {
    let mut broker = Broker::new();
    broker.set("controller.quorum.voters", format!("7@{}", broker.controller_address()));
    broker.unset("node.id").set("broker.id", 7).start();
    let mut client = broker.client();
    assert_eq!(client.ask(&metadata_request(&[])).brokers[0].node_id, 7);
    assert_eq!(client.broker_settings(7)["node.id"], "7");
}
