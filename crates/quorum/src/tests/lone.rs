use std::fs;

use klamm_config::Settings;
use klamm_metadata::Record;
use klamm_metadata::request::AllocateProducerIds;
use klamm_types::{PartitionId, TopicId};

use super::cluster::{Cluster, eventually};
use crate::StartError;
use crate::raft::{Records, decode, encode};

#[test]
fn a_node_without_settings_is_a_whole_quorum() {
    let mut cluster = Cluster::planned(1);
    cluster.try_start(1, Settings::from_pairs(&[("node.id", "1")]).unwrap()).unwrap();
    cluster.node(1).serve_as_broker();
    assert_eq!(cluster.node(1).create("a", 2).unwrap().replication_factor, 1);
}

#[test]
fn decisions_survive_whatever_becomes_of_the_cache() {
    let mut cluster = Cluster::of(1);
    let state = cluster.path(1).join("quorum/state");
    let accidents: [&dyn Fn(); 5] = [
        &|| {},
        &|| fs::remove_dir_all(&state).unwrap(),
        &|| fs::write(state.join("db"), "rubbish").unwrap(),
        &|| fs::write(state.join("conf"), "rubbish").unwrap(),
        &|| fs::write(state.with_extension("loading"), "").unwrap(),
    ];
    for (round, accident) in (0..).zip(accidents) {
        assert_eq!(cluster.node(1).ask(AllocateProducerIds).start.0, 1000 * round);
        let image = cluster.node(1).image();
        cluster.stop(1);
        accident();
        cluster.start(1);
        assert_eq!(cluster.agreed_image(), image);
    }
}

#[test]
fn snapshots_keep_the_log_short() {
    let mut cluster = Cluster::planned(1);
    cluster.extra.push(("metadata.log.max.record.bytes.between.snapshots", "4096"));
    cluster.start_voters();
    let first_segment = cluster.path(1).join("quorum/log/00000000000000000000.log");
    let mut blocks = 0;
    eventually("the first segment is gone", || {
        blocks += 1;
        cluster.node(1).ask(AllocateProducerIds);
        !first_segment.exists()
    });
    cluster.kill(1);
    cluster.start(1);
    assert_eq!(cluster.node(1).ask(AllocateProducerIds).start.0, 1000 * blocks);
}

#[test]
fn a_lone_voter_never_starts_over() {
    let mut cluster = Cluster::of(1);
    cluster.stop(1);
    let start = |cluster: &mut Cluster| cluster.try_start(1, cluster.settings(1)).unwrap_err();

    cluster.extra.push(("cluster.id", "another"));
    assert!(matches!(start(&mut cluster), StartError::OtherCluster { .. }));
    cluster.extra.clear();

    let vote = cluster.path(1).join("quorum/vote");
    fs::write(&vote, "rubbish").unwrap();
    assert!(matches!(start(&mut cluster), StartError::Storage(_)));
    assert!(vote.exists());

    fs::remove_dir_all(cluster.path(1).join("quorum")).unwrap();
    assert!(matches!(start(&mut cluster), StartError::LogMissing { .. }));
}

#[test]
fn a_record_that_cannot_be_applied_stops_the_node() {
    let id = PartitionId { topic: TopicId::random(), index: <_>::default() };
    let impossible = Records::pack(&[Record::Partition(id, <_>::default())]);
    let unknown = decode(&encode(&[1_u8, 99].as_slice())).unwrap();
    for (records, cause) in [(impossible, "is impossible"), (unknown, "cannot read")] {
        let cluster = Cluster::of(1);
        let node = cluster.node(1);
        node.wait(node.quorum.0.voter.get().unwrap().raft.client_write_ff(records, None)).unwrap();
        let failure = node.wait(node.quorum.failed());
        assert!(failure.contains(cause), "{failure}");
    }
}
