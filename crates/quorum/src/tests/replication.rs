use klamm_metadata::request::{AllocateProducerIds, Reason};
use klamm_types::NodeId;
use openraft::async_runtime::WatchReceiver;

use super::cluster::{Cluster, eventually};

#[test]
fn of_many_creations_of_one_name_one_succeeds() {
    let mut cluster = Cluster::of(3);
    cluster.start(4);
    (1..=4).for_each(|id| cluster.node(id).serve_as_broker());
    let outcomes = std::thread::scope(|scope| {
        let nodes = (0..16).map(|asker| cluster.node(1 + asker % 4));
        let askers: Vec<_> =
            nodes.map(|node| scope.spawn(|| node.create("contested", 3))).collect();
        askers.into_iter().map(|asker| asker.join().unwrap()).collect::<Vec<_>>()
    });
    let refusals: Vec<_> =
        outcomes.into_iter().filter_map(|outcome| Some(outcome.err()?.reason)).collect();
    assert_eq!(refusals, [Reason::TopicExists; 15]);
}

#[test]
fn a_mere_broker_finds_the_quorum_through_one_follower() {
    let mut cluster = Cluster::planned(3);
    cluster.by_bootstrap_servers = true;
    cluster.start_voters();
    let mut settings = cluster.settings(4);
    settings.quorum.bootstrap_servers = vec![cluster.address(cluster.followers()[0])];
    cluster.try_start(4, settings).unwrap();
    for _ in 0..3 {
        let block = cluster.node(4).ask(AllocateProducerIds);
        assert!(cluster.agreed_image().next_producer_id() >= block.end);
        let old = cluster.controller();
        cluster.kill(old);
        cluster.start(old);
    }
    assert_eq!(cluster.node(4).quorum.status().broker_voters.len(), 3);
    eventually("it is described as caught up", || {
        let quorum = cluster.node(4).wait(cluster.node(4).quorum.describe()).unwrap();
        let observers: Vec<_> = quorum.observers.iter().map(|it| (it.node, it.log_end)).collect();
        observers == [(NodeId(4), Some(quorum.high_watermark))]
    });
}

#[test]
fn large_entries_and_snapshots_reach_everybody() {
    let mut cluster = Cluster::planned(3);
    cluster.extra.push(("metadata.log.max.record.bytes.between.snapshots", "100000"));
    cluster.start_voters();
    (1..=3).for_each(|id| cluster.node(id).serve_as_broker());
    let (leader, absent) = (cluster.controller(), cluster.followers()[0]);
    let term = |cluster: &Cluster| {
        cluster.node(leader).quorum.0.voter.get().unwrap().vote().leader_id.term
    };
    let first_term = term(&cluster);
    for topic in 0..10 {
        cluster.node(leader).create(&format!("t{topic}"), 10_000).unwrap();
    }
    // Fencing it rewrites every partition in one entry.
    cluster.kill(absent);
    eventually("it is fenced", || cluster.node(leader).image().is_fenced(NodeId(absent)));
    let needed = cluster.node(leader).quorum.0.voter.get().unwrap().log.last();
    let raft = cluster.node(leader).quorum.0.voter.get().unwrap().raft.clone();
    // The newest entries outlive a snapshot.
    for _ in 0..70 {
        cluster.node(leader).ask(AllocateProducerIds);
    }
    eventually("the entries that it lacks are purged", || {
        cluster.node(leader).wait(raft.trigger().snapshot()).unwrap();
        raft.metrics().borrow_watched().purged >= needed
    });

    cluster.start(absent);
    cluster.start(4);
    assert_eq!(cluster.agreed_image().partitions().count(), 100_000);
    assert_eq!(term(&cluster), first_term);
    cluster.kill(absent);
    cluster.start(absent);
    assert_eq!(cluster.node(absent).image().partitions().count(), 100_000);
}
