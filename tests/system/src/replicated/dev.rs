//! `klamm dev`.

use super::*;

/// Waits until `node` sees a leader with this many replicas in sync, and that leader agrees.
#[track_caller]
fn leader(dev: &DevCluster, node: i32, topic: &Topic, in_sync: usize) -> i32 {
    eventually("the partition has a leader", || {
        let state = dev.client(node).state(topic);
        let agrees = |&id: &i32| dev.client(id).partitions(&topic.name) == Ok(vec![state.clone()]);
        state.leader.filter(|_| state.isr.len() == in_sync).filter(agrees).ok_or(state)
    })
}

#[track_caller]
fn topic_with_a_record(dev: &DevCluster) -> Topic {
    let name = unique("topic");
    let created =
        dev.client(1).create_topic(latest::<CreateTopicsRequest>(), new_topic(&name, 1, &[]));
    assert_eq!((outcome(created.error_code), created.replication_factor), (Ok(()), 3));
    let topic = Topic { name, id: created.topic_id, partitions: 1 };
    dev.client(leader(dev, 1, &topic, 3)).append(&topic, 0, &Batch::of(["first"]));
    for node in ALL {
        eventually("every node knows the topic", || dev.client(node).partitions(&topic.name));
    }
    topic
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn it_serves_survives_the_loss_of_a_node_and_ends_with_ctrl_c() {
    let mut dev = DevCluster::started();
    for node in ALL {
        wait_until("the node is ready", || dev.get(node, "/readyz").status == 200);
    }
    let topic = topic_with_a_record(&dev);
    assert_eq!(dev.data_dir().read_dir().unwrap().count(), 3);

    let first = leader(&dev, 1, &topic, 3);
    dev.kill_node(first);
    let mut client = dev.client(leader(&dev, others(first)[0], &topic, 2));
    client.append(&topic, 0, &Batch::of(["second"]));
    assert_eq!(client.values(&topic, 0), ["first", "second"]);
    dev.interrupt();
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn its_nodes_end_when_it_is_killed_and_it_starts_again_with_their_data() {
    let mut dev = DevCluster::started();
    let topic = topic_with_a_record(&dev);
    dev.kill();

    dev.start();
    eventually("the record is served", || {
        let mut client = dev.client(leader(&dev, 1, &topic, 3));
        let reply = client.fetch(latest::<FetchRequest>(), &fetch_request(&topic, [(0, 0)]));
        outcome(reply.error_code).map_err(|error| vec![error.to_string()])?;
        let values = values_in(&reply);
        if values == ["first"] { Ok(()) } else { Err(values) }
    });
}
