//! Changing the settings of one broker and of all, and log levels.

use super::*;

const ALL: &str = Client::ALL_BROKERS;
const ONE: &str = "1";

/// Waits until the broker refuses the batches that are larger than `limit`, and only those.
#[track_caller]
fn wait_for_limit(client: &mut Client, topic: &Topic, limit: usize, source: i8) {
    eventually("the limit is described", || {
        let result = client.ask(&request(TOPIC, &topic.name, None)).results.remove(0);
        let found = value_and_source(&result, "max.message.bytes");
        (found == (&limit.to_string(), source)).then_some(()).ok_or(format!("{found:?}"))
    });
    wait_for_write(client, topic, &Batch::of_noise(limit - 200), Ok(()));
    wait_for_write(client, topic, &Batch::of_noise(limit + 200), Err(MessageTooLarge));
}

#[test]
fn each_layer_beats_those_beneath_it_in_existing_topics_and_after_a_restart() {
    let mut broker = Broker::new();
    broker.set("message.max.bytes", 9_000).start();
    let mut client = broker.client();
    let topic = client.topic(1);
    let layers = [
        (BROKER, ALL, "message.max.bytes", 7_000, FROM_ALL_BROKERS),
        (BROKER, ONE, "message.max.bytes", 8_000, FROM_ONE_BROKER),
        (TOPIC, &topic.name, "max.message.bytes", 6_000, FROM_TOPIC),
    ];
    for (kind, name, key, limit, source) in layers {
        assert_eq!(client.edit(kind, name, &[Set(key, &limit.to_string())]), Ok(()));
        wait_for_limit(&mut client, &topic, limit, source);
    }
    let mut synonyms = |kind, name, key| {
        let request = request(kind, name, Some(&[key])).with_include_synonyms(true);
        let setting = client.ask(&request).results.remove(0).configs.remove(0);
        assert!(!setting.read_only);
        let all = setting.synonyms.into_iter();
        all.map(|s| format!("{}:{}={}", s.source, s.name, s.value.unwrap())).collect::<Vec<_>>()
    };
    let expected = [
        "1:max.message.bytes=6000",
        "2:message.max.bytes=8000",
        "3:message.max.bytes=7000",
        "4:message.max.bytes=9000",
        "5:message.max.bytes=1048588",
    ];
    assert_eq!(synonyms(TOPIC, &topic.name, "max.message.bytes"), expected);
    assert_eq!(synonyms(BROKER, ONE, "message.max.bytes"), expected[1..]);
    assert_eq!(synonyms(BROKER, ALL, "message.max.bytes"), expected[2..3]);

    client.edit(TOPIC, &topic.name, &[Delete("max.message.bytes")]).unwrap();
    broker.kill();
    broker.start();
    let mut client = broker.client();
    client.wait_for_topic(&topic.name, 1);
    assert_eq!(client.try_append(&topic, 0, &Batch::of_noise(8_500)), Err(MessageTooLarge));
    wait_for_limit(&mut client, &topic, 8_000, FROM_ONE_BROKER);
    for (name, limit, source) in [(ONE, 7_000, FROM_ALL_BROKERS), (ALL, 9_000, FROM_BROKER_FILE)] {
        assert_eq!(client.edit(BROKER, name, &[Delete("message.max.bytes")]), Ok(()));
        wait_for_limit(&mut client, &topic, limit, source);
    }

    // The same goes for what only the partition's log knows.
    client.edit(BROKER, ALL, &[Set("log.roll.ms", "1")]).unwrap();
    wait_until("a second segment is started", || {
        client.append(&topic, 0, &Batch::of(["x"]));
        broker.partition_files(&topic.name, 0, "log").len() > 1
    });
}

#[test]
fn alter_replaces_a_brokers_settings_and_a_list_is_edited() {
    let broker = Broker::started();
    let mut client = broker.client();
    let edits = [Append("log.cleanup.policy", "compact"), Set("log.cleaner.backoff.ms", "100")];
    assert_eq!(client.edit(BROKER, ONE, &edits), Ok(()));
    let expected = ["log.cleaner.backoff.ms=100", "log.cleanup.policy=delete,compact"];
    wait_for_own(&mut client, BROKER, ONE, &expected);

    let reply = client.ask(&replace_request(BROKER, ONE, &[("log.retention.ms", "5000")]));
    assert_eq!(outcome(reply.responses[0].error_code), Ok(()));
    wait_for_own(&mut client, BROKER, ONE, &["log.retention.ms=5000"]);
    let topic = client.topic(1);
    assert_eq!(client.topic_settings(&topic.name)["retention.ms"], "5000");
}

#[test]
fn a_read_only_key_or_a_wrong_value_is_refused() {
    let mut client = shared().client();
    for name in [ONE, ALL] {
        for (wrong, error) in [
            (Set("log.dirs", "elsewhere"), InvalidRequest),
            (Set("auto.create.topics.enable", "false"), InvalidRequest),
            (Set("log.retention.hours", "1"), InvalidRequest),
            (Set("message.max.bytes", "large"), InvalidRequest),
            (Set("log.segment.bytes", "1"), InvalidRequest),
            (Set("log.local.retention.ms", "3600001"), InvalidRequest),
            (Set("log.local.retention.ms", "-1"), InvalidRequest),
            (Append("message.max.bytes", "1"), InvalidConfig),
        ] {
            let edits = [Set("log.retention.ms", "3600000"), wrong];
            assert_eq!(client.edit(BROKER, name, &edits), Err(error), "{wrong:?}");
        }
        let edits = [Set("log.retention.ms", "3600000"), Set("log.local.retention.ms", "3600000")];
        let reply = client.ask(&edit_request(BROKER, name, &edits).with_validate_only(true));
        assert_eq!(outcome(reply.responses[0].error_code), Ok(()));
    }
    assert_eq!(client.edit(BROKER, ONE, &[Set("min.insync.replicas", "1")]), Err(InvalidConfig));

    let topic = client.topic(1);
    assert_eq!(client.topic_settings(&topic.name)["retention.ms"], "604800000");
    let keys = ["log.dirs", "log.retention.hours"];
    let described = client.ask(&request(BROKER, ONE, Some(&keys))).results.remove(0).configs;
    assert_eq!(described.iter().map(|key| key.read_only).collect::<Vec<_>>(), [true, true]);
}

#[test]
fn a_wrong_change_of_log_levels_is_refused_as_a_whole() {
    let mut client = shared().client();
    let mut root = || {
        let result = client.ask(&request(LOGGER, ONE, None)).results.remove(0);
        let (level, source) = value_and_source(&result, "root");
        assert_eq!(source, FROM_LOGGER);
        level.to_owned()
    };
    let before = root();
    let mut other = shared().client();
    for (edits, error) in [
        (&[Set("root", "LOUD")][..], InvalidConfig),
        (&[Set("root", "TRACE"), Set("no.such.logger", "INFO")], InvalidConfig),
        (&[Delete("root")], InvalidRequest),
        (&[Append("root", "TRACE")], InvalidRequest),
    ] {
        assert_eq!(other.edit(LOGGER, ONE, edits), Err(error), "{edits:?}");
    }
    assert_eq!(other.edit(LOGGER, "77", &[Set("root", "TRACE")]), Err(InvalidRequest));
    let reply = other.ask(&replace_request(LOGGER, ONE, &[("root", "TRACE")]));
    assert_eq!(outcome(reply.responses[0].error_code), Err(InvalidRequest));
    let rehearsal = edit_request(LOGGER, ONE, &[Set("root", "TRACE")]).with_validate_only(true);
    assert_eq!(outcome(other.ask(&rehearsal).responses[0].error_code), Ok(()));
    assert_eq!(root(), before);
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn a_log_level_holds_until_the_broker_restarts() {
    let mut broker = Broker::started();
    let warns = |broker: &Broker| {
        let topic = broker.client().topic_with(1, &[("message.format.version", "2.8")]);
        broker.log().contains(&format!("topic {}: message.format.version", topic.name))
    };
    for (edit, expected) in [
        (Set("root", "ERROR"), false),
        (Set("klamm.replication", "WARN"), true),
        (Delete("klamm.replication"), false),
    ] {
        assert_eq!(broker.client().edit(LOGGER, ONE, &[edit]), Ok(()));
        assert_eq!(warns(&broker), expected, "{edit:?}");
    }
    broker.stop();
    broker.start();
    assert!(warns(&broker));
}
