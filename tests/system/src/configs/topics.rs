//! Changing a topic's settings, and the form of both requests.

use super::*;

/// Checks that the topic has no settings of its own, once a later change has shown.
#[track_caller]
fn assert_untouched(client: &mut Client, topic: &Topic) {
    client.edit(TOPIC, &topic.name, &[Set("flush.ms", "77")]).unwrap();
    wait_for_own(client, TOPIC, &topic.name, &["flush.ms=77"]);
}

#[test]
pub fn every_version_of_alter_replaces_all_of_a_topics_settings() {
    let mut client = shared().client();
    for version in versions::<AlterConfigsRequest>() {
        let topic = client.topic_with(1, &[("retention.ms", "1000"), ("segment.ms", "2000")]);
        let settings = [("retention.ms", "3000"), ("cleanup.policy", "compact")];
        let reply = client.call(version, &replace_request(TOPIC, &topic.name, &settings));
        let [result] = &reply.responses[..] else { panic!("{reply:?}") };
        assert_eq!((outcome(result.error_code), &result.error_message), (Ok(()), &None));
        assert_eq!((result.resource_type, &*result.resource_name), (TOPIC, &*topic.name));
        let expected = ["cleanup.policy=compact", "retention.ms=3000"];
        wait_for_own(&mut client, TOPIC, &topic.name, &expected);
    }
}

#[test]
pub fn every_version_of_incremental_alter_changes_only_the_keys_that_it_names() {
    let mut client = shared().client();
    for version in versions::<IncrementalAlterConfigsRequest>() {
        let topic = client.topic_with(1, &[("retention.ms", "1000"), ("segment.ms", "2000")]);
        let edits = [Set("flush.ms", "3000"), Delete("retention.ms"), Delete("no.such.key")];
        let reply = client.call(version, &edit_request(TOPIC, &topic.name, &edits));
        let [result] = &reply.responses[..] else { panic!("{reply:?}") };
        assert_eq!((outcome(result.error_code), &result.error_message), (Ok(()), &None));
        assert_eq!((result.resource_type, &*result.resource_name), (TOPIC, &*topic.name));
        wait_for_own(&mut client, TOPIC, &topic.name, &["flush.ms=3000", "segment.ms=2000"]);
    }
}

#[test]
fn a_list_is_edited_item_by_item_starting_from_its_default() {
    let mut client = shared().client();
    let topic = client.topic(1);
    for (edit, expected) in [
        (Append("cleanup.policy", "compact"), "cleanup.policy=delete,compact"),
        (Subtract("cleanup.policy", "delete,shred"), "cleanup.policy=compact"),
        (Append("cleanup.policy", "compact,delete"), "cleanup.policy=compact,delete"),
    ] {
        assert_eq!(client.edit(TOPIC, &topic.name, &[edit]), Ok(()));
        wait_for_own(&mut client, TOPIC, &topic.name, &[expected]);
    }
}

#[test]
fn a_change_governs_the_writes_that_follow() {
    let mut client = shared().client();
    let topic = client.topic(1);
    let large = Batch::of_noise(5_000);
    client.append(&topic, 0, &large);
    client.edit(TOPIC, &topic.name, &[Set("max.message.bytes", "4000")]).unwrap();
    wait_for_write(&mut client, &topic, &large, Err(MessageTooLarge));
    client.edit(TOPIC, &topic.name, &[Delete("max.message.bytes")]).unwrap();
    wait_for_write(&mut client, &topic, &large, Ok(()));

    client.edit(TOPIC, &topic.name, &[Set("segment.ms", "1")]).unwrap();
    wait_until("a second segment is started", || {
        client.append(&topic, 0, &Batch::of(["x"]));
        shared().partition_files(&topic.name, 0, "log").len() > 1
    });
}

#[test]
fn a_higher_compression_level_stores_fewer_bytes() {
    let mut client = shared().client();
    let squares = Batch::of((0..2_000).map(|n| format!("{n} squared is {}", n * n)));
    for (codec, levels) in [("gzip", ["1", "9"]), ("zstd", ["-50", "15"])] {
        let key = format!("compression.{codec}.level");
        let [loose, tight] = levels.map(|level| {
            let topic = client.topic_with(1, &[("compression.type", codec), (&key, level)]);
            client.append(&topic, 0, &squares);
            assert_eq!(client.values(&topic, 0)[1_999], "1999 squared is 3996001");
            shared().segments(&topic.name, 0).unwrap().concat().len()
        });
        assert!(tight < loose, "{codec}: {tight} bytes against {loose}");
    }
}

#[test]
fn one_wrong_edit_refuses_all_of_its_topics() {
    let mut client = shared().client();
    let topic = client.topic(1);
    for (wrong, error) in [
        (Set("no.such.key", "1"), InvalidConfig),
        (Set("log.retention.ms", "1"), InvalidConfig),
        (Set("retention.ms", "a week"), InvalidConfig),
        (Set("segment.bytes", "1048575"), InvalidConfig),
        (Set("local.retention.ms", "-3"), InvalidConfig),
        (Set("remote.storage.enable", "true"), InvalidConfig),
        (Set("max.compaction.lag.ms", "999"), InvalidConfig),
        (Append("retention.ms", "1"), InvalidConfig),
        (Subtract("no.such.key", "1"), InvalidConfig),
        (Append("cleanup.policy", "shred"), InvalidConfig),
        (Delete("min.compaction.lag.ms"), InvalidRequest),
    ] {
        let edits = [Set("min.compaction.lag.ms", "1000"), wrong];
        for validate_only in [true, false] {
            let request =
                edit_request(TOPIC, &topic.name, &edits).with_validate_only(validate_only);
            let result = client.ask(&request).responses.remove(0);
            assert_eq!(outcome(result.error_code), Err(error), "{wrong:?}");
            assert!(result.error_message.is_some_and(|message| !message.is_empty()));
        }
    }
    assert_untouched(&mut client, &topic);
}

#[test]
fn local_retention_may_exceed_retention_while_there_is_no_tiered_storage() {
    let mut client = shared().client();
    let topic = client.topic_with(1, &[("retention.ms", "1000")]);
    assert_eq!(client.edit(TOPIC, &topic.name, &[Set("local.retention.ms", "2000")]), Ok(()));
    wait_for_own(
        &mut client,
        TOPIC,
        &topic.name,
        &["local.retention.ms=2000", "retention.ms=1000"],
    );
}

#[test]
fn validate_only_and_a_null_value_change_nothing() {
    let mut client = shared().client();
    let topic = client.topic(1);
    let mut edit = edit_request(TOPIC, &topic.name, &[Set("retention.ms", "1000")]);
    let mut replace = replace_request(TOPIC, &topic.name, &[("retention.ms", "1000")]);
    for (validate_only, expected) in [(true, Ok(())), (false, Err(InvalidRequest))] {
        (edit.validate_only, replace.validate_only) = (validate_only, validate_only);
        assert_eq!(outcome(client.ask(&edit).responses[0].error_code), expected);
        assert_eq!(outcome(client.ask(&replace).responses[0].error_code), expected);
        edit.resources[0].configs[0].value = None;
        replace.resources[0].configs[0].value = None;
    }
    assert_untouched(&mut client, &topic);
}

#[test]
fn each_resource_of_a_request_has_its_own_result() {
    let mut client = shared().client();
    let [good, twice] = [(); 2].map(|()| client.topic(1));
    let cases = [
        (TOPIC, &*twice.name, Err(InvalidRequest)),
        (TOPIC, "no-such-topic", Err(UnknownTopicOrPartition)),
        (TOPIC, "not/legal", Err(InvalidTopicException)),
        (TOPIC, "", Err(InvalidRequest)),
        (TOPIC, &good.name, Ok(())),
        (TOPIC, &twice.name, Err(InvalidRequest)),
        (BROKER, "77", Err(InvalidRequest)),
        (BROKER, "not-a-number", Err(InvalidRequest)),
        (LOGGER, "", Err(InvalidRequest)),
        (99, "what", Err(InvalidRequest)),
    ];
    let edits = cases.iter().flat_map(|&(kind, name, _)| {
        edit_request(kind, name, &[Set("compression.type", "gzip")]).resources
    });
    let reply =
        client.ask(&IncrementalAlterConfigsRequest::default().with_resources(edits.collect()));
    let results = reply.responses.iter();
    let results = results.map(|r| (r.resource_type, &*r.resource_name, outcome(r.error_code)));
    assert_eq!(results.collect::<Vec<_>>(), cases);

    let replacements = cases.iter().flat_map(|&(kind, name, _)| {
        replace_request(kind, name, &[("compression.type", "zstd")]).resources
    });
    let reply = client.ask(&AlterConfigsRequest::default().with_resources(replacements.collect()));
    let results = reply.responses.iter();
    let results = results.map(|r| (r.resource_type, &*r.resource_name, outcome(r.error_code)));
    assert_eq!(results.collect::<Vec<_>>(), cases);

    wait_for_own(&mut client, TOPIC, &good.name, &["compression.type=zstd"]);
    assert_untouched(&mut client, &twice);
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn the_keys_of_old_scripts_are_taken_and_tiered_storage_is_refused_with_a_reason() {
    let mut client = shared().client();
    let topic = client.topic(1);
    let old = [
        Set("message.format.version", "2.8-IV1"),
        Set("message.downconversion.enable", "false"),
        Set("message.timestamp.difference.max.ms", "60000"),
    ];
    assert_eq!(client.edit(TOPIC, &topic.name, &old), Ok(()));
    assert_eq!(client.topic_settings(&topic.name)["message.format.version"], "2.8-IV1");
    for (off_by, expected) in
        [(-600_000, Err(InvalidTimestamp)), (600_000, Err(InvalidTimestamp)), (0, Ok(0))]
    {
        let mut batch = Batch::of(["x"]);
        batch.records[0].timestamp = now_ms() + off_by;
        assert_eq!(client.try_append(&topic, 0, &batch), expected);
    }

    let request = edit_request(TOPIC, &topic.name, &[Set("remote.storage.enable", "true")]);
    let message = client.ask(&request).responses.remove(0).error_message.unwrap();
    assert!(message.contains("no tiered storage"), "{message}");
}
