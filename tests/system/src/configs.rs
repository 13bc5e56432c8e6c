//! DescribeConfigs, and in the submodules, AlterConfigs and IncrementalAlterConfigs.

mod brokers;
pub mod groups;
pub mod topics;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::DescribeConfigsResult;
use kafka_protocol::messages::*;
use klamm_harness::Edit::*;
use klamm_harness::*;

const TOPIC: i8 = Client::TOPIC_RESOURCE;
const BROKER: i8 = Client::BROKER_RESOURCE;
const LOGGER: i8 = Client::LOGGER_RESOURCE;
const GROUP: i8 = Client::GROUP_RESOURCE;

pub const FROM_TOPIC: i8 = 1;
const FROM_ONE_BROKER: i8 = 2;
const FROM_ALL_BROKERS: i8 = 3;
const FROM_BROKER_FILE: i8 = 4;
pub const FROM_DEFAULT: i8 = 5;
const FROM_LOGGER: i8 = 6;
const FROM_GROUP: i8 = 8;
const TYPE_LONG: i8 = 5;

fn request(resource_type: i8, name: &str, keys: Option<&[&str]>) -> DescribeConfigsRequest {
    let resource = DescribeConfigsResource::default()
        .with_resource_type(resource_type)
        .with_resource_name(text(name))
        .with_configuration_keys(keys.map(|keys| keys.iter().map(|key| text(key)).collect()));
    DescribeConfigsRequest::default().with_resources(vec![resource])
}

fn replace_request(kind: i8, name: &str, settings: &[(&str, &str)]) -> AlterConfigsRequest {
    let config = |&(key, value): &(&str, &str)| {
        AlterableConfig::default().with_name(text(key)).with_value(Some(text(value)))
    };
    let resource = AlterConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(text(name))
        .with_configs(settings.iter().map(config).collect());
    AlterConfigsRequest::default().with_resources(vec![resource])
}

/// Waits until exactly these are set at run time for one topic, group or broker.
#[track_caller]
fn wait_for_own(client: &mut Client, kind: i8, name: &str, expected: &[&str]) {
    let source = match kind {
        TOPIC => FROM_TOPIC,
        GROUP => FROM_GROUP,
        _ => FROM_ONE_BROKER,
    };
    eventually(&format!("{name} has {expected:?}"), || {
        let all = client.ask(&request(kind, name, None)).results.remove(0).configs.into_iter();
        let own = all.filter(|key| key.config_source == source);
        let mut own: Vec<_> =
            own.map(|key| format!("{}={}", key.name, key.value.unwrap_or_default())).collect();
        own.sort();
        (own == expected).then_some(()).ok_or(own)
    });
}

/// Writes the batch again and again until the outcome is this.
#[track_caller]
fn wait_for_write(client: &mut Client, topic: &Topic, batch: &Batch, expected: Outcome) {
    eventually(&format!("a write gives {expected:?}"), || {
        let outcome = client.try_append(topic, 0, batch).map(drop);
        (outcome == expected).then_some(()).ok_or(outcome)
    });
}

#[track_caller]
fn value_and_source<'a>(result: &'a DescribeConfigsResult, key: &str) -> (&'a str, i8) {
    let found = result.configs.iter().find(|setting| setting.name.as_str() == key);
    let setting = found.unwrap_or_else(|| panic!("{key} is not described"));
    (setting.value.as_deref().expect("a value"), setting.config_source)
}

#[test]
pub fn every_version_gives_a_topics_own_settings_and_the_defaults() {
    let mut client = shared().client();
    let topic = client.topic_with(1, &[("retention.ms", "86400000")]);
    for version in versions::<DescribeConfigsRequest>() {
        let reply = client.call(version, &request(Client::TOPIC_RESOURCE, &topic.name, None));
        let [result] = &reply.results[..] else { panic!("{reply:?}") };
        assert_eq!(outcome(result.error_code), Ok(()));
        assert_eq!(result.resource_type, Client::TOPIC_RESOURCE);
        assert_eq!(result.resource_name.as_str(), topic.name);
        assert_eq!(value_and_source(result, "retention.ms"), ("86400000", FROM_TOPIC));
        assert_eq!(value_and_source(result, "cleanup.policy"), ("delete", FROM_DEFAULT));
        assert_eq!(value_and_source(result, "max.message.bytes"), ("1048588", FROM_DEFAULT));
        assert_eq!(value_and_source(result, "segment.bytes"), ("1073741824", FROM_DEFAULT));
        assert_eq!(value_and_source(result, "min.insync.replicas").0, "1");
        assert!(result.configs.iter().all(|setting| setting.synonyms.is_empty()));
    }
}

#[test]
fn every_version_gives_the_brokers_settings_and_their_sources() {
    let mut client = shared().client();
    let request = request(Client::BROKER_RESOURCE, &Broker::ID.to_string(), None);
    for version in versions::<DescribeConfigsRequest>() {
        let result = client.call(version, &request).results.remove(0);
        assert_eq!(outcome(result.error_code), Ok(()));
        assert_eq!(value_and_source(&result, "num.partitions"), ("2", FROM_BROKER_FILE));
        assert_eq!(value_and_source(&result, "auto.create.topics.enable"), ("true", FROM_DEFAULT));
    }
}

#[test]
fn a_null_or_empty_list_of_keys_means_all_and_any_other_filters() {
    let mut client = shared().client();
    let topic = client.topic(1);
    let mut described = |keys| {
        let mut reply = client.ask(&request(Client::TOPIC_RESOURCE, &topic.name, keys));
        let settings = reply.results.remove(0).configs;
        settings.iter().map(|setting| setting.name.to_string()).collect::<Vec<_>>()
    };
    assert!(described(None).len() > 1);
    assert_eq!(described(Some(&[])), described(None));
    assert_eq!(described(Some(&["retention.ms", "no.such.key"])), ["retention.ms"]);
}

#[test]
fn a_setting_comes_with_its_type_and_on_request_with_synonyms_and_documentation() {
    let mut client = shared().client();
    let topic = client.topic_with(1, &[("retention.bytes", "123456789")]);
    let request = request(Client::TOPIC_RESOURCE, &topic.name, Some(&["retention.bytes"]))
        .with_include_synonyms(true)
        .with_include_documentation(true);
    let setting = client.ask(&request).results.remove(0).configs.remove(0);
    assert_eq!((setting.config_type, setting.read_only), (TYPE_LONG, false));
    assert!(setting.documentation.is_some_and(|words| !words.is_empty()));
    let synonyms = setting.synonyms.iter();
    assert_eq!(
        synonyms.map(|s| (s.name.as_str(), s.value.as_deref(), s.source)).collect::<Vec<_>>(),
        [
            ("retention.bytes", Some("123456789"), FROM_TOPIC),
            ("log.retention.bytes", Some("-1"), FROM_DEFAULT)
        ]
    );
}

#[test]
fn a_resource_that_does_not_exist_here_gets_an_error_and_no_settings() {
    let mut client = shared().client();
    let cases = [
        (Client::TOPIC_RESOURCE, "no-such-topic", UnknownTopicOrPartition),
        (Client::TOPIC_RESOURCE, "not/legal", InvalidTopicException),
        (Client::BROKER_RESOURCE, "77", InvalidRequest),
        (Client::BROKER_RESOURCE, "not-a-number", InvalidRequest),
        (Client::LOGGER_RESOURCE, "77", InvalidRequest),
        (Client::LOGGER_RESOURCE, "", InvalidRequest),
    ];
    for version in versions::<DescribeConfigsRequest>() {
        for (kind, name, error) in cases {
            let result = client.call(version, &request(kind, name, None)).results.remove(0);
            assert_eq!(
                (outcome(result.error_code), result.configs),
                (Err(error), vec![]),
                "{name}"
            );
        }
    }
}
