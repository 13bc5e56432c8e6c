//! How many replicas a partition gets, and where.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError::*;

use super::*;

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn topics_and_offsets_get_three_replicas_of_which_two_must_be_in_sync() {
    let cluster = three_combined_nodes();
    let topic = cluster.create(new_topic(&unique("topic"), 6, &[]));
    let mentioned = unique("mentioned");
    cluster.client().ask(&metadata_request(&[&mentioned]));
    cluster.coordinator("any");

    for name in [&topic.name, &mentioned, OFFSETS_TOPIC] {
        let states = cluster.wait_for_all(name, "all are in sync", |state| state.isr == ALL);
        assert!(states.iter().all(|state| state.replicas.len() == 3), "{states:?}");
        assert_eq!(cluster.client().topic_settings(name)["min.insync.replicas"], "2");
    }
    let states = cluster.client().partitions(&topic.name).unwrap();
    let led = ALL.map(|id| states.iter().filter(|state| state.leader == Some(id)).count());
    assert_eq!(led, [2, 2, 2]);
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn with_a_broker_down_nothing_settles_for_fewer_replicas() {
    let mut cluster = three_combined_nodes();
    cluster[3].stop();
    cluster.wait_for_brokers(&[1, 2]);
    let (mut client, name) = (cluster.client(), unique("topic"));
    let refused = client.create_topic(latest::<CreateTopicsRequest>(), new_topic(&name, 1, &[]));
    assert_eq!(outcome(refused.error_code), Err(InvalidReplicationFactor));
    assert_eq!(client.coordinator("any"), Err(CoordinatorNotAvailable));
    client.ask(&metadata_request(&[&name]));
    assert_eq!(client.partitions(&name), Err(UnknownTopicOrPartition));
    assert_eq!(client.partitions(OFFSETS_TOPIC), Err(UnknownTopicOrPartition));
    cluster.create(new_topic(&unique("on-request"), 1, &[]).with_replication_factor(2));

    cluster.start();
    let topic = cluster.create(new_topic(&name, 1, &[]));
    assert_eq!(client.state(&topic).isr, ALL);
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn replicas_are_spread_over_racks_and_evenly_over_brokers() {
    let rack = |id| if id <= 2 { "east" } else { "west" };
    let mut cluster = Cluster::separate(4, 1);
    for id in 1..=4 {
        cluster[id].set("broker.rack", rack(id));
    }
    cluster.start();
    let topic = cluster.create(new_topic(&unique("topic"), 12, &[]).with_replication_factor(2));

    let states = cluster.client().partitions(&topic.name).unwrap();
    for state in &states {
        let racks: BTreeSet<_> = state.replicas.iter().map(|&id| rack(id)).collect();
        assert_eq!(racks.len(), 2, "{state:?}");
    }
    for broker in cluster.client().ask(&metadata_request(&[])).brokers {
        let id = broker.node_id.0;
        assert_eq!(broker.rack.as_deref(), Some(rack(id)));
        assert_eq!(states.iter().filter(|state| state.leader == Some(id)).count(), 3);
        let held = states.iter().filter(|state| state.replicas.contains(&id)).count();
        assert!((5..=7).contains(&held), "broker {id} holds {held} of 24 replicas");
    }
}
