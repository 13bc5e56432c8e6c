//! The series that stand in for kafka_exporter, across brokers.

use std::collections::BTreeMap;

use super::*;

const LAG: &str = "kafka_consumergroup_lag";

/// Waits until no two brokers have the same series, and each of these has its value.
#[track_caller]
fn assert_once(cluster: &Cluster, expected: &[(String, i32)]) {
    eventually("each series comes from one broker", || {
        let mut all = BTreeMap::new();
        for metrics in cluster.nodes_up().map(Broker::metrics) {
            for (series, value) in metrics.exported() {
                if all.insert(series.to_owned(), value).is_some() {
                    return Err(format!("{series} comes twice"));
                }
            }
        }
        let differs =
            |(series, value): &&(String, i32)| all.get(series) != Some(&f64::from(*value));
        let wrong = expected.iter().find(differs);
        wrong.map_or(Ok(()), |(series, _)| Err(format!("{series} is {:?}", all.get(series))))
    });
}

fn of_partition(name: &str, topic: &Topic) -> String {
    format!(r#"kafka_topic_partition_{name}{{topic="{}",partition="0"}}"#, topic.name)
}

fn lag(group: &str, topic: &Topic) -> String {
    format!(r#"{LAG}{{consumergroup="{group}",topic="{}",partition="0"}}"#, topic.name)
}

fn group_coordinated_by(cluster: &Cluster, id: i32) -> String {
    eventually("a group falls to the broker", || {
        let group = unique("group");
        (cluster.coordinator(&group).id() == id).then_some(group).ok_or("another coordinates it")
    })
}

#[track_caller]
fn commit(cluster: &Cluster, group: &str, topic: &Topic, offset: i64) {
    let commit = Commit::new(topic, 0, offset);
    eventually("the group commits", || cluster.coordinator(group).client().commit(group, &commit));
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn each_series_comes_from_one_broker_and_moves_when_that_dies() {
    let mut cluster = three_brokers();
    let topics = [[1, 2, 3], [2, 3, 1], [3, 1, 2]].map(|on| cluster.topic_on(&on, &[]));
    let only_on_1 = cluster.topic_on(&[1], &[]);
    let groups = ALL.map(|id| group_coordinated_by(&cluster, id));
    let mut lasting = Vec::new();
    for (topic, leader) in topics.iter().zip(ALL) {
        cluster[leader].client().append(topic, 0, &Batch::of(["a", "b", "c", "d"]));
        lasting.push((of_partition("current_offset", topic), 4));
        lasting.push((format!(r#"kafka_topic_partitions{{topic="{}"}}"#, topic.name), 1));
        for (group, offset) in groups.iter().zip(1..) {
            commit(&cluster, group, topic, offset.into());
            lasting.push((lag(group, topic), 4 - offset));
        }
    }
    let changing = |brokers, leader, lone_leader| {
        let changing = [
            ("kafka_brokers".to_owned(), brokers),
            (of_partition("in_sync_replica", &topics[1]), brokers),
            (of_partition("under_replicated_partition", &topics[1]), 3 - brokers),
            (of_partition("leader", &topics[0]), leader),
            (of_partition("leader_is_preferred", &topics[0]), i32::from(leader == 1)),
            (of_partition("leader", &only_on_1), lone_leader),
        ];
        [&lasting[..], &changing].concat()
    };
    assert_once(&cluster, &changing(3, 1, 1));
    let remote = [("consumergroup", &*groups[0]), ("topic", &topics[1].name)];
    wait_until("another broker dates the record", || {
        cluster[1].metrics().sum("kafka_consumergroup_lag_seconds", &remote) > Some(0.0)
    });

    cluster[1].kill();
    assert_once(&cluster, &changing(2, 2, -1));
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn a_frozen_leader_costs_a_scrape_only_the_lag_in_its_partitions() {
    let never = NEVER_MS.to_string();
    let mut cluster = started(Cluster::separate(3, 1), &[("broker.session.timeout.ms", &never)]);
    let (healthy, frozen) = (cluster.topic_on(&[2], &[]), cluster.topic_on(&[3], &[]));
    let group = group_coordinated_by(&cluster, 1);
    for (topic, leader) in [(&healthy, 2), (&frozen, 3)] {
        write(&cluster[leader], topic, "unread");
        commit(&cluster, &group, topic, 0);
    }
    assert_once(&cluster, &[(lag(&group, &healthy), 1), (lag(&group, &frozen), 1)]);

    cluster[3].freeze();
    eventually("only the frozen leader's lag is missing", || {
        let metrics = cluster[1].metrics();
        let found = [
            metrics.sum(LAG, &[("topic", &healthy.name)]),
            metrics.sum(LAG, &[("topic", &frozen.name)]),
            metrics.sum("kafka_consumergroup_current_offset", &[("topic", &frozen.name)]),
            metrics.sum("klamm_exporter_lookups_failed", &[]),
        ];
        (found == [Some(1.0), None, Some(0.0), Some(1.0)]).then_some(()).ok_or(found)
    });
}
