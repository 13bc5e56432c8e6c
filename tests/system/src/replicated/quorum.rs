//! Voters that stop, fail and lose their disks, and life without a quorum.

use std::thread;

use kafka_protocol::ResponseError::*;

use super::*;

/// The active controller, the other two nodes, and a topic on them in that order with one record.
#[track_caller]
pub fn topic_led_by_the_controller(cluster: &Cluster) -> ([i32; 3], Topic) {
    let active = cluster.quorum().leader;
    let [second, third] = others(active);
    let topic = cluster.topic_on(&[active, second, third], &[]);
    write(&cluster[active], &topic, "before");
    ([active, second, third], topic)
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn sigterm_hands_over_partitions_and_the_quorum_before_the_process_ends() {
    let mut cluster = three_combined_nodes();
    let ([active, second, third], topic) = topic_led_by_the_controller(&cluster);
    let parked = ParkedFetch::send(&cluster[active], &topic, 1);
    let mut bystander = cluster[third].client();
    thread::scope(|scope| {
        let leaving = &mut cluster[active];
        scope.spawn(|| leaving.stop());
        // The stopping process itself names its successor, so it has not ended yet.
        assert_eq!(parked.finish().current_leader.leader_id, second);
        assert_ne!(bystander.quorum().unwrap().leader, active);
    });

    cluster.wait_for(&topic, second, &[second, third]);
    assert_eq!(write(&cluster[second], &topic, "after"), 1);
    for node in cluster.nodes_up() {
        assert_eq!(node.metrics().sum("klamm_controller_fencings_total", &[]), Some(0.0));
    }
}

#[track_caller]
fn assert_controller_is_replaced(fail: fn(&mut Broker), recover: fn(&mut Broker)) {
    let mut cluster = three_combined_nodes();
    let ([active, second, third], topic) = topic_led_by_the_controller(&cluster);
    let epoch = cluster.quorum().epoch;
    fail(&mut cluster[active]);
    cluster.wait_for(&topic, second, &[second, third]);
    assert!(cluster.quorum().epoch > epoch);
    write(&cluster[second], &topic, "after");

    recover(&mut cluster[active]);
    let stale = cluster[active].client().try_append(&topic, 0, &Batch::of(["stale"]));
    assert_eq!(stale, Err(NotLeaderOrFollower));
    cluster.wait_for(&topic, second, &ALL);
    assert_logs_converge(&cluster, &topic, &ALL);
    assert_serves(&cluster[second], &topic, &["before", "after"]);
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn a_killed_controller_that_led_a_partition_is_replaced_in_both_roles() {
    assert_controller_is_replaced(Broker::kill, Broker::start);
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn a_frozen_controller_that_led_a_partition_is_replaced_in_both_roles() {
    assert_controller_is_replaced(Broker::freeze, Broker::thaw);
}

#[track_caller]
fn assert_wiped_node_is_rebuilt(cluster: Cluster) {
    let mut cluster = started(cluster, &[]);
    let ([wiped, second, third], topic) = topic_led_by_the_controller(&cluster);
    let old = cluster.quorum().voters;
    cluster[wiped].kill();
    cluster[wiped].wipe();
    cluster[wiped].start();

    cluster.wait_for(&topic, second, &ALL);
    assert_logs_converge(&cluster, &topic, &ALL);
    wait_until("it is ready", || cluster[wiped].get("/readyz").status == 200);
    let quorum = cluster.quorum();
    assert_eq!(quorum.voter_ids(), ALL);
    assert_ne!(quorum.voters[&wiped], old[&wiped], "its new self has replaced the old one");

    // From here on, neither the quorum nor the partition can do without it.
    cluster[second].kill();
    cluster.wait_for(&topic, wiped, &[wiped, third]);
    write(&cluster[wiped], &topic, "after");
    assert_serves(&cluster[wiped], &topic, &["before", "after"]);
    cluster.topic_on(&[wiped, third], &[]);
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn a_wiped_node_is_rebuilt_as_a_replica_and_as_a_voter() {
    assert_wiped_node_is_rebuilt(Cluster::combined());
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn a_wiped_node_is_rebuilt_from_bootstrap_servers_too() {
    let mut cluster = Cluster::combined();
    cluster.use_bootstrap_servers();
    assert_wiped_node_is_rebuilt(cluster);
}

#[track_caller]
fn assert_creation_fails_clearly(broker: &Broker) {
    let topics = vec![new_topic(&unique("topic"), 1, &[]).with_replication_factor(1)];
    let request = CreateTopicsRequest::default().with_topics(topics).with_timeout_ms(1000);
    let refused = broker.client().ask(&request).topics.remove(0);
    assert_eq!(outcome(refused.error_code), Err(RequestTimedOut));
    let message = refused.error_message.expect("a message");
    assert!(["controller", "quorum"].iter().any(|word| message.contains(word)), "{message}");
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn without_a_quorum_a_leader_serves_reads_and_acks_1_and_admin_requests_fail() {
    let mut cluster = three_combined_nodes();
    let ([survivor, second, third], topic) = topic_led_by_the_controller(&cluster);
    cluster[second].freeze();
    cluster[third].kill();
    cluster[second].kill();

    assert_creation_fails_clearly(&cluster[survivor]);
    assert_eq!(write_to_leader_only(&cluster[survivor], &topic, "alone"), 1);
    assert_serves(&cluster[survivor], &topic, &["before"]);
    let request = produce_request(&topic, [(0, &Batch::of(["in doubt"]))]).with_timeout_ms(100);
    let reply = cluster[survivor].client().produce(latest::<ProduceRequest>(), &request);
    assert_eq!(outcome(reply.error_code), Err(RequestTimedOut));

    cluster.start();
    assert_serves(&cluster[survivor], &topic, &["before", "alone", "in doubt"]);
    cluster.topic_on(&ALL, &[]);
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn without_a_controller_a_whole_isr_goes_on_committing() {
    let mut cluster = three_brokers();
    let topic = cluster.topic_on(&ALL, &[]);
    let before = cluster.client().state(&topic);
    cluster[Cluster::CONTROLLER].kill();

    assert_creation_fails_clearly(&cluster[2]);
    write(&cluster[1], &topic, "unsupervised");
    assert_serves(&cluster[1], &topic, &["unsupervised"]);

    cluster.start();
    cluster.topic_on(&ALL, &[]);
    for_a_while(|| assert_eq!(cluster.client().state(&topic), before));
}
