//! A change has taken effect by the time it is acknowledged. Kafka's brokers catch up later.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::*;
use klamm_harness::*;

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn a_topic_is_usable_grown_or_gone_as_soon_as_the_reply_says_so() {
    let (mut admin, mut user) = (shared().client(), shared().client());
    let batch = Batch::of(["at once"]);
    for _ in 0..20 {
        let name = unique("prompt");
        let created = admin.create_topic(latest::<CreateTopicsRequest>(), new_topic(&name, 1, &[]));
        let topic = Topic { name, id: created.topic_id, partitions: 1 };
        assert_eq!(user.try_append(&topic, 0, &batch), Ok(0));
        assert_eq!(user.describe(&topic.name).map(|found| found.topic_id), Ok(topic.id));

        admin.ask(&crate::topics::grow::request(&topic, 2));
        assert_eq!(user.try_append(&topic, 1, &batch), Ok(0));

        admin.call(5, &DeleteTopicsRequest::default().with_topic_names(vec![text(&topic.name)]));
        assert_eq!(user.describe(&topic.name), Err(UnknownTopicOrPartition));
    }
}
