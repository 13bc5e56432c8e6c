//! Disks whose syncs hang.

use super::quorum::topic_led_by_the_controller;
use super::*;

#[track_caller]
fn with_stallable_disks(mut cluster: Cluster, failure_timeout_ms: i32) -> Cluster {
    for id in ALL {
        cluster[id].with_stallable_disk();
    }
    started(cluster, &[("log.dir.failure.timeout.ms", &failure_timeout_ms.to_string())])
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn with_flush_messages_1_a_write_waits_for_the_sync_of_every_replica() {
    let cluster = with_stallable_disks(Cluster::separate(3, 1), NEVER_MS);
    let synced = cluster.topic_on(&ALL, &[("flush.messages", "1")]);
    let unsynced = cluster.topic_on(&ALL, &[]);
    for topic in [&synced, &unsynced] {
        write(&cluster[1], topic, "makes the files");
    }
    for (offset, id) in (1..).zip(ALL) {
        cluster[id].stall_disk();
        assert_eq!(write(&cluster[1], &unsynced, "does not wait"), offset);
        let parked = ParkedWrite::send(&cluster[1], &synced, &Batch::of(["waits"]));
        cluster[id].release_disk();
        assert_eq!(parked.finish(), Ok(offset));
    }
    assert_logs_converge(&cluster, &synced, &ALL);
}

/// Stalls the disk of a topic's leader, given as the first of its replicas.
#[track_caller]
fn assert_leader_yields(cluster: &Cluster, [stalled, second, _]: [i32; 3], topic: &Topic) {
    cluster[stalled].stall_disk();
    let mut client = cluster[second].client();
    eventually("the others go on without it", || {
        let state = client.state(topic);
        (state.leader == Some(second) && state.isr == others(stalled)).then_some(()).ok_or(state)
    });
    write(&cluster[second], topic, "after");
    assert_eq!(cluster[stalled].get("/healthz").status, 200);

    cluster[stalled].release_disk();
    cluster.wait_for(topic, second, &ALL);
    assert_serves(&cluster[stalled], topic, &["before", "after"]);
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn a_leader_whose_disk_stalls_gives_up_its_partitions() {
    let cluster = with_stallable_disks(Cluster::separate(3, 1), 1000);
    let topic = cluster.topic_on(&ALL, &[]);
    write(&cluster[1], &topic, "before");
    assert_leader_yields(&cluster, ALL, &topic);
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn an_active_controller_whose_disk_stalls_gives_up_its_partitions_and_the_quorum() {
    let cluster = with_stallable_disks(Cluster::combined(), 1000);
    let (replicas, topic) = topic_led_by_the_controller(&cluster);
    assert_leader_yields(&cluster, replicas, &topic);
}
