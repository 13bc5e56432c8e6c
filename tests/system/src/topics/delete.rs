//! DeleteTopics.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::*;
use klamm_harness::*;

const FIRST_WITH_TOPIC_IDS: i16 = 6;

fn named(topic: &Topic) -> DeleteTopicState {
    DeleteTopicState::default().with_name(Some(text(&topic.name)))
}

fn identified(topic: &Topic) -> DeleteTopicState {
    DeleteTopicState::default().with_topic_id(topic.id)
}

/// Returns the one result that the request must get.
fn delete(
    client: &mut Client,
    version: i16,
    topics: Vec<DeleteTopicState>,
) -> DeletableTopicResult {
    let mut request = DeleteTopicsRequest::default().with_timeout_ms(60_000);
    if version < FIRST_WITH_TOPIC_IDS {
        request.topic_names = topics.into_iter().map(|topic| topic.name.unwrap()).collect();
    } else {
        request.topics = topics;
    }
    let [result] = client.call(version, &request).responses.try_into().expect("one result");
    result
}

#[test]
pub fn every_version_deletes_a_topic_by_name() {
    let mut client = shared().client();
    for version in versions::<DeleteTopicsRequest>() {
        let topic = client.topic(2);
        client.append(&topic, 0, &Batch::of(["doomed"]));
        let result = delete(&mut client, version, vec![named(&topic)]);
        assert_eq!((outcome(result.error_code), result.name), (Ok(()), Some(text(&topic.name))));
        assert!(version < FIRST_WITH_TOPIC_IDS || result.topic_id == topic.id);

        wait_until("the topic is gone", || client.describe(&topic.name).is_err());
        assert_eq!(client.describe(&topic.name), Err(UnknownTopicOrPartition));
        assert_eq!(client.try_append(&topic, 0, &Batch::of(["late"])), Err(UnknownTopicId));
    }
}

#[test]
fn deleting_by_id_tells_the_name() {
    let mut client = shared().client();
    let topic = client.topic(1);
    let result = delete(&mut client, FIRST_WITH_TOPIC_IDS, vec![identified(&topic)]);
    assert_eq!(outcome(result.error_code), Ok(()));
    assert_eq!((result.name, result.topic_id), (Some(text(&topic.name)), topic.id));
    wait_until("the topic is gone", || client.describe(&topic.name).is_err());
}

#[test]
fn an_unknown_name_or_id_is_refused() {
    let (mut client, topic) = (shared().client(), Topic::unknown());
    for version in versions::<DeleteTopicsRequest>() {
        let result = delete(&mut client, version, vec![named(&topic)]);
        assert_eq!(outcome(result.error_code), Err(UnknownTopicOrPartition));
    }
    let result = delete(&mut client, FIRST_WITH_TOPIC_IDS, vec![identified(&topic)]);
    assert_eq!((outcome(result.error_code), result.topic_id), (Err(UnknownTopicId), topic.id));
}

#[test]
fn an_ambiguous_request_deletes_nothing() {
    let mut client = shared().client();
    let topic = client.topic(1);
    let ambiguous = [
        vec![named(&topic), named(&topic)],
        vec![identified(&topic), identified(&topic)],
        vec![named(&topic).with_topic_id(topic.id)],
        vec![DeleteTopicState::default()],
    ];
    for topics in ambiguous {
        let result = delete(&mut client, FIRST_WITH_TOPIC_IDS, topics.clone());
        assert_eq!(outcome(result.error_code), Err(InvalidRequest), "{topics:?}");
    }
    client.delete(&topic);
}

#[test]
fn a_recreated_topic_is_empty_and_has_a_new_id_and_none_of_the_old_state() {
    let mut client = shared().client();
    let old = client.topic_with(2, &[("retention.ms", "3600000")]);
    let producer = client.producer();
    client.append(&old, 0, &Batch::of(["old"]).sent_by(producer, 0));
    client.delete(&old);

    let new = client.create(new_topic(&old.name, 1, &[]));
    assert_ne!(new.id, old.id);
    assert_eq!(client.records(&new, 0), []);
    assert_eq!(client.topic_settings(&new.name)["retention.ms"], "604800000");
    assert_eq!(client.try_append(&old, 0, &Batch::of(["stale"])), Err(UnknownTopicId));
    let stale = client.fetch(latest::<FetchRequest>(), &fetch_request(&old, [(0, 0)]));
    assert_eq!(outcome(stale.error_code), Err(UnknownTopicId));

    client.append(&new, 0, &Batch::of(["new"]).sent_by(producer, 0));
    assert_eq!(client.values(&new, 0), ["new"]);
}
