//! Settings that change while a cluster runs.

use kafka_protocol::ResponseError::*;
use klamm_harness::Edit::{Delete, Set};

use super::*;

#[track_caller]
fn edit_all_brokers(through: &Broker, edit: Edit) {
    through.client().edit(Client::BROKER_RESOURCE, Client::ALL_BROKERS, &[edit]).unwrap();
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn a_change_through_any_broker_reaches_those_that_it_is_for_even_if_they_are_down() {
    let mut cluster = three_brokers();
    cluster[3].stop();
    edit_all_brokers(&cluster[1], Set("message.max.bytes", "5000"));
    let own = [Set("message.max.bytes", "7000")];
    cluster[2].client().edit(Client::BROKER_RESOURCE, "3", &own).unwrap();
    cluster[3].start();

    for (id, limit) in [(1, 5_000), (2, 5_000), (3, 7_000)] {
        let (topic, mut client) = (cluster.topic_on(&[id], &[]), cluster[id].client());
        assert_eq!(client.broker_settings(id)["message.max.bytes"], limit.to_string());
        client.append(&topic, 0, &Batch::of_noise(limit - 200));
        assert_eq!(client.try_append(&topic, 0, &Batch::of_noise(limit)), Err(MessageTooLarge));
    }
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn a_new_minimum_holds_by_the_reply_and_an_unclean_election_follows_its_setting() {
    let mut cluster = three_brokers();
    let topic = cluster.topic_on(&ALL, &[]);
    write(&cluster[1], &topic, "on three");
    cluster[3].stop();
    let mut client = cluster[1].client();
    edit_all_brokers(&cluster[1], Set("min.insync.replicas", "3"));
    assert_eq!(client.try_append(&topic, 0, &Batch::of(["x"])), Err(NotEnoughReplicas));
    edit_all_brokers(&cluster[1], Delete("min.insync.replicas"));
    write(&cluster[1], &topic, "on two");

    cluster[2].stop();
    assert_eq!(cluster.wait_for(&topic, 1, &[1]).eligible, [2]);
    write_to_leader_only(&cluster[1], &topic, "on one");
    assert_eq!(client.end_offset(&topic, 0), 2);
    client.edit(Client::TOPIC_RESOURCE, &topic.name, &[Set("min.insync.replicas", "1")]).unwrap();
    assert_eq!((client.end_offset(&topic, 0), client.state(&topic).eligible), (3, vec![]));

    cluster[1].stop();
    cluster[3].start();
    assert_eq!(cluster[3].client().state(&topic).leader, None);
    edit_all_brokers(&cluster[3], Set("unclean.leader.election.enable", "true"));
    cluster.wait_for(&topic, 3, &[3]);
    assert_serves(&cluster[3], &topic, &["on three"]);
}
