//! DescribeQuorum, ElectLeaders and OffsetForLeaderEpoch.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};

use super::*;

const FIRST_WITH_DIRECTORIES: i16 = 2;

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
pub fn every_version_of_describe_quorum_names_the_leader_and_the_voters() {
    let cluster = three_combined_nodes();
    let mut observer = Broker::with_id(4);
    cluster.invite(&mut observer);
    observer.start();
    let quorum = cluster.quorum();
    assert_eq!(quorum.voter_ids(), ALL);

    for version in versions::<DescribeQuorumRequest>() {
        for broker in cluster.brokers_up().chain([&observer]) {
            let reply = broker.client().call(version, &quorum_request());
            assert_eq!(outcome(reply.error_code), Ok(()));
            assert_eq!(reply.topics[0].topic_name.as_str(), Quorum::TOPIC);
            let [found] = &reply.topics[0].partitions[..] else { panic!("{reply:?}") };
            assert_eq!((outcome(found.error_code), found.partition_index), (Ok(()), 0));
            assert_eq!((found.leader_id.0, found.leader_epoch), (quorum.leader, quorum.epoch));

            let voters = &found.current_voters;
            let complete =
                voters.iter().filter(|voter| voter.log_end_offset >= found.high_watermark);
            assert!(found.high_watermark > 0 && complete.count() >= 2, "{found:?}");
            assert_eq!(voters.len(), 3);
            assert_eq!(found.observers.iter().map(|o| o.replica_id.0).collect::<Vec<_>>(), [4]);
            if version >= FIRST_WITH_DIRECTORIES {
                assert!(voters.iter().all(|voter| !voter.replica_directory_id.is_nil()));
                for id in ALL {
                    let node = reply.nodes.iter().find(|node| node.node_id == id);
                    let listener = &node.expect("each voter is among the nodes").listeners[0];
                    let address = format!("{}:{}", listener.host, listener.port);
                    assert_eq!(address, cluster[id].controller_address().to_string());
                }
            }
        }
    }
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn describe_quorum_knows_only_the_metadata_partition() {
    let mut client = shared().client();
    assert_eq!(client.quorum().map(|quorum| quorum.voter_ids()), Ok(vec![Broker::ID]));
    let mut request = quorum_request();
    request.topics[0].topic_name = text("another");
    let reply = client.ask(&request);
    let of_partition = || outcome(reply.topics[0].partitions[0].error_code);
    assert_eq!(
        outcome(reply.error_code).and_then(|()| of_partition()),
        Err(UnknownTopicOrPartition)
    );
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
pub fn every_version_of_elect_leaders_elects_the_preferred_replica() {
    let mut cluster = three_brokers();
    let topics: Vec<_> =
        versions::<ElectLeadersRequest>().map(|_| cluster.topic_on(&ALL, &[])).collect();
    let left_over = cluster.topic_on(&ALL, &[]);
    depose_broker_1(&mut cluster, &left_over);

    let mut client = cluster[3].client();
    let mut elect = |version, request: &ElectLeadersRequest| {
        let reply = client.call(version, request);
        assert_eq!(outcome(reply.error_code), Ok(()));
        let results = reply.replica_election_results.iter().flat_map(|topic| {
            let partitions = topic.partition_result.iter();
            partitions.map(|p| (topic.topic.to_string(), p.partition_id, outcome(p.error_code)))
        });
        results.collect::<Vec<_>>()
    };
    for (version, topic) in versions::<ElectLeadersRequest>().zip(&topics) {
        let before = cluster.wait_for(topic, 2, &ALL);
        let unknown = Topic::unknown();
        for (topic, partition, expected) in [
            (topic, 0, Ok(())),
            (topic, 0, Err(ElectionNotNeeded)),
            (topic, 1, Err(UnknownTopicOrPartition)),
            (&unknown, 0, Err(UnknownTopicOrPartition)),
        ] {
            let request = election_request(Election::Preferred, topic, partition);
            assert_eq!(elect(version, &request), [(topic.name.clone(), partition, expected)]);
        }
        assert_eq!(cluster.wait_for(topic, 1, &ALL).leader_epoch, before.leader_epoch + 1);
    }

    let everything = ElectLeadersRequest::default().with_topic_partitions(None);
    let elected = elect(latest::<ElectLeadersRequest>(), &everything);
    assert_eq!(elected, [(left_over.name.clone(), 0, Ok(()))]);
    cluster.wait_for(&left_over, 1, &ALL);
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
pub fn every_version_of_offset_for_leader_epoch_finds_where_an_epoch_ends() {
    let mut cluster = three_brokers();
    let topic = cluster.topic_on(&ALL, &[]);
    // Epoch 0 has two records, epoch 1 has none, and epoch 2 has one.
    cluster[1].client().append(&topic, 0, &Batch::of(["a", "b"]));
    depose_broker_1(&mut cluster, &topic);
    cluster.client().elect(Election::Preferred, &topic, 0).unwrap();
    assert_eq!(cluster.wait_for(&topic, 1, &ALL).leader_epoch, 2);
    write(&cluster[1], &topic, "c");

    for version in versions::<OffsetForLeaderEpochRequest>() {
        let end_of = |broker: i32, topic: &Topic, current, epoch| {
            let partition = OffsetForLeaderPartition::default()
                .with_current_leader_epoch(current)
                .with_leader_epoch(epoch);
            let topic = OffsetForLeaderTopic::default()
                .with_topic(text(&topic.name))
                .with_partitions(vec![partition]);
            let request = OffsetForLeaderEpochRequest::default().with_topics(vec![topic]);
            let found =
                cluster[broker].client().call(version, &request).topics[0].partitions[0].clone();
            outcome(found.error_code).map(|()| (found.leader_epoch, found.end_offset))
        };
        assert_eq!(end_of(1, &topic, 2, 0), Ok((0, 2)));
        assert_eq!(end_of(1, &topic, 2, 1), Ok((0, 2)));
        assert_eq!(end_of(1, &topic, -1, 2), Ok((2, 3)));
        assert_eq!(end_of(1, &topic, 2, 3), Ok((-1, -1)));
        assert_eq!(end_of(1, &topic, 1, 0), Err(FencedLeaderEpoch));
        assert_eq!(end_of(1, &topic, 3, 0), Err(UnknownLeaderEpoch));
        assert_eq!(end_of(2, &topic, 2, 0), Err(NotLeaderOrFollower));
        assert_eq!(end_of(1, &Topic::unknown(), -1, 0), Err(UnknownTopicOrPartition));
    }
}
