//! What an operator's dashboard shows as nodes fail and return.

use super::*;

const ACTIVE_CONTROLLERS: &str = "kafka_controller_kafkacontroller_activecontrollercount";
const OFFLINE: &str = "kafka_controller_kafkacontroller_offlinepartitionscount";
const UNDER_REPLICATED: &str = "kafka_server_replicamanager_underreplicatedpartitions";
const UNDER_MIN_ISR: &str = "kafka_server_replicamanager_underminisrpartitioncount";
const SHRINKS: &str = "kafka_server_replicamanager_isrshrinks_total";
const EXPANDS: &str = "kafka_server_replicamanager_isrexpands_total";
const LAG: &str = "klamm_replica_lag_max_records";
const QUORUM_ELECTIONS: &str = "klamm_quorum_elections_total";
const FENCINGS: &str = "klamm_controller_fencings_total";
const LEADER_ELECTIONS: &str = "klamm_controller_leader_elections_total";

/// Waits until each metric, summed over the nodes that are up, has its value.
#[track_caller]
fn assert_sums(cluster: &Cluster, expected: &[(&str, u32)]) {
    for &(name, value) in expected {
        eventually(&format!("{name} is {value}"), || {
            let values = cluster.nodes_up().filter_map(|node| node.metrics().sum(name, &[]));
            let sum = values.reduce(|sum, value| sum + value);
            (sum == Some(value.into())).then_some(()).ok_or(sum)
        });
    }
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn partitions_are_counted_as_they_lose_and_regain_replicas() {
    let mut cluster = three_brokers();
    let topic = cluster.topic_on(&ALL, &[]);
    let only_on_3 = cluster.topic_on(&[3], &[]);
    write(&cluster[1], &topic, "on three");
    let healthy = [OFFLINE, UNDER_REPLICATED, UNDER_MIN_ISR, LAG].map(|name| (name, 0));
    assert_sums(&cluster, &healthy);
    assert_sums(&cluster, &[SHRINKS, EXPANDS, FENCINGS, LEADER_ELECTIONS].map(|name| (name, 0)));

    cluster[3].kill();
    cluster[1].client().append(&topic, 0, &Batch::of(["on", "two"]));
    assert_sums(&cluster, &[(UNDER_REPLICATED, 1), (UNDER_MIN_ISR, 0), (OFFLINE, 1), (LAG, 2)]);
    assert_sums(&cluster, &[(SHRINKS, 1), (FENCINGS, 1)]);
    cluster[2].kill();
    assert_sums(
        &cluster,
        &[(UNDER_MIN_ISR, 1), (UNDER_REPLICATED, 1), (SHRINKS, 2), (FENCINGS, 2)],
    );

    cluster[2].start();
    assert_sums(&cluster, &[(EXPANDS, 1), (UNDER_MIN_ISR, 0), (UNDER_REPLICATED, 1)]);
    cluster[3].start();
    cluster.wait_for(&only_on_3, 3, &[3]);
    assert_sums(&cluster, &healthy);
    assert_sums(&cluster, &[(EXPANDS, 2), (SHRINKS, 2), (LEADER_ELECTIONS, 1)]);
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn one_controller_is_active_and_a_failover_counts_as_an_election() {
    let mut cluster = three_combined_nodes();
    let ([active, second, _], _) = quorum::topic_led_by_the_controller(&cluster);
    let value = |node: &Broker, name| node.metrics().sum(name, &[]).expect(name);
    assert_sums(&cluster, &[(ACTIVE_CONTROLLERS, 1)]);
    assert_eq!(value(&cluster[active], ACTIVE_CONTROLLERS), 1.0);
    let elections = value(&cluster[second], QUORUM_ELECTIONS);

    cluster[active].kill();
    assert_sums(&cluster, &[(ACTIVE_CONTROLLERS, 1), (FENCINGS, 1), (LEADER_ELECTIONS, 1)]);
    assert_eq!(value(&cluster[cluster.quorum().leader], ACTIVE_CONTROLLERS), 1.0);
    wait_until("the election is counted", || value(&cluster[second], QUORUM_ELECTIONS) > elections);
}
