//! What producers, consumers and group members see of a change of leader, and of followers.

use kafka_protocol::ResponseError::*;

use super::*;

const FIRST_PRODUCE_WITH_HINTS: i16 = 10;
const FIRST_FETCH_WITH_EPOCHS: i16 = 9;
const FIRST_FETCH_WITH_RACKS: i16 = 11;
const FIRST_FETCH_WITH_HINTS: i16 = 16;

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn a_broker_that_does_not_lead_says_who_does_and_where() {
    let mut cluster = three_brokers();
    let topic = cluster.topic_on(&[1, 2], &[]);
    cluster[1].stop();
    cluster[1].start();
    let epoch = cluster.wait_for(&topic, 2, &[1, 2]).leader_epoch;
    let leader = [(2, cluster[2].address().to_string())];

    // The former leader, and a broker that has no replica.
    for (broker, fetch_error) in [(1, FencedLeaderEpoch), (3, NotLeaderOrFollower)] {
        let mut client = cluster[broker].client();
        for version in versions_from::<ProduceRequest>(FIRST_PRODUCE_WITH_HINTS) {
            let reply = client.call(version, &produce_request(&topic, [(0, &Batch::of(["x"]))]));
            let found = &reply.responses[0].partition_responses[0];
            assert_eq!(outcome(found.error_code), Err(NotLeaderOrFollower));
            let hint = &found.current_leader;
            assert_eq!((hint.leader_id.0, hint.leader_epoch), (2, epoch));
            let nodes = reply.node_endpoints.iter();
            let nodes = nodes.map(|node| (node.node_id.0, format!("{}:{}", node.host, node.port)));
            assert_eq!(nodes.collect::<Vec<_>>(), leader);
        }
        for version in versions_from::<FetchRequest>(FIRST_FETCH_WITH_HINTS) {
            let reply = client.call(version, &fetch_in_epoch(&topic, 0, epoch - 1));
            let found = &reply.responses[0].partitions[0];
            assert_eq!(outcome(found.error_code), Err(fetch_error));
            let hint = &found.current_leader;
            assert_eq!((hint.leader_id.0, hint.leader_epoch), (2, epoch));
            let nodes = reply.node_endpoints.iter();
            let nodes = nodes.map(|node| (node.node_id.0, format!("{}:{}", node.host, node.port)));
            assert_eq!(nodes.collect::<Vec<_>>(), leader);
        }
    }
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn a_stale_leader_epoch_is_fenced_and_a_future_one_is_unknown() {
    let mut cluster = three_brokers();
    let topic = cluster.topic_on(&ALL, &[]);
    write(&cluster[1], &topic, "old");
    let epoch = depose_broker_1(&mut cluster, &topic).leader_epoch;
    write(&cluster[2], &topic, "new");

    let mut client = cluster[2].client();
    let stamped: Vec<_> =
        client.batches(&topic, 0).iter().map(|batch| batch.leader_epoch).collect();
    assert_eq!(stamped, [epoch - 1, epoch]);
    for (believed, expected) in [
        (epoch - 1, Err(FencedLeaderEpoch)),
        (epoch, Ok(())),
        (epoch + 1, Err(UnknownLeaderEpoch)),
        (-1, Ok(())),
    ] {
        for version in versions_from::<FetchRequest>(FIRST_FETCH_WITH_EPOCHS) {
            let reply = client.fetch(version, &fetch_in_epoch(&topic, 0, believed));
            assert_eq!(outcome(reply.error_code), expected);
        }
        let mut request = list_offsets_request(&topic, [0], timestamp::LATEST);
        request.topics[0].partitions[0].current_leader_epoch = believed;
        assert_eq!(outcome(client.ask(&request).topics[0].partitions[0].error_code), expected);
    }
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn parked_requests_wake_when_the_leader_changes() {
    let never = NEVER_MS.to_string();
    let mut cluster = started(Cluster::separate(3, 1), &[("broker.session.timeout.ms", &never)]);
    let topic = cluster.topic_on(&ALL, &[]);
    depose_broker_1(&mut cluster, &topic);
    cluster[3].freeze();
    let fetch = ParkedFetch::send(&cluster[2], &topic, 0);
    let write = ParkedWrite::send(&cluster[2], &topic, &Batch::of(["in doubt"]));

    cluster.client().elect(Election::Preferred, &topic, 0).unwrap();
    let woken = fetch.finish();
    assert_eq!(outcome(woken.error_code), Err(FencedLeaderEpoch));
    assert_eq!(woken.current_leader.leader_id, 1);
    assert_eq!(write.finish(), Err(NotLeaderOrFollower));
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn a_consumer_is_sent_to_the_in_sync_replica_in_its_rack() {
    let mut cluster = Cluster::separate(3, 1);
    for id in ALL {
        cluster[id].set("broker.rack", format!("rack-{id}"));
    }
    let selector = "org.apache.kafka.common.replica.RackAwareReplicaSelector";
    let mut cluster = started(cluster, &[("replica.selector.class", selector)]);
    let topic = cluster.topic_on(&ALL, &[]);
    write(&cluster[1], &topic, "first");

    let mut leader = cluster[1].client();
    let mut fetch_from = |rack, version| {
        let reply =
            leader.fetch(version, &fetch_request(&topic, [(0, 0)]).with_rack_id(text(rack)));
        assert_eq!(outcome(reply.error_code), Ok(()));
        (reply.preferred_read_replica.0, values_in(&reply).len())
    };
    for version in versions_from::<FetchRequest>(FIRST_FETCH_WITH_RACKS) {
        assert_eq!(fetch_from("rack-3", version), (3, 0));
        for rack in ["rack-1", "elsewhere", ""] {
            assert_eq!(fetch_from(rack, version), (-1, 1));
        }
    }

    assert_serves(&cluster[3], &topic, &["first"]);
    let parked = ParkedFetch::send(&cluster[3], &topic, 1);
    write(&cluster[1], &topic, "second");
    assert_eq!(values_in(&parked.finish()), ["second"]);
    let of_old_consumer =
        cluster[3].client().fetch(FIRST_FETCH_WITH_RACKS - 1, &fetch_request(&topic, [(0, 0)]));
    assert_eq!(outcome(of_old_consumer.error_code), Err(NotLeaderOrFollower));

    cluster[3].kill();
    cluster.wait_for(&topic, 1, &[1, 2]);
    assert_eq!(fetch_from("rack-3", latest::<FetchRequest>()), (-1, 2));
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn the_new_leader_knows_an_idempotent_producers_retry() {
    let mut cluster = three_combined_nodes();
    let topic = cluster.topic_on(&ALL, &[]);
    let producer = cluster[1].client().producer();
    let batch = |sequence: i32| Batch::of([sequence.to_string()]).sent_by(producer, sequence);
    for sequence in 0..3 {
        cluster[1].client().append(&topic, 0, &batch(sequence));
    }
    cluster[1].kill();
    cluster.wait_for(&topic, 2, &[2, 3]);

    let mut client = cluster[2].client();
    assert_eq!(client.try_append(&topic, 0, &batch(4)), Err(OutOfOrderSequenceNumber));
    for sequence in 1..4 {
        assert_eq!(client.append(&topic, 0, &batch(sequence)), i64::from(sequence));
    }
    assert_eq!(client.values(&topic, 0), ["0", "1", "2", "3"]);
    assert_ne!(client.producer().id, producer.id);
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn a_group_keeps_its_members_and_offsets_when_its_coordinator_is_killed() {
    let mut cluster = three_combined_nodes();
    let (topic, group) = (cluster.topic_on(&ALL, &[]), unique("group"));
    let first = cluster.coordinator(&group);
    assert_eq!(first.client().committed(&group, &topic, 0), -1);
    let mut member = Member::new(first, &group);
    member.settle();
    member.commit(&Commit::new(&topic, 0, 7)).unwrap();
    let first = first.id();
    cluster[first].kill();

    member.client = cluster.coordinator(&group).client();
    assert_eq!(member.client.committed(&group, &topic, 0), 7);
    assert_eq!(member.heartbeat(), Ok(()));
    assert_eq!(member.sync(&[]).unwrap(), "everything");
    member.commit(&Commit::new(&topic, 0, 8)).unwrap();

    // Back at the first coordinator, nothing may be left of what it once knew.
    cluster.start();
    cluster.wait_for_all(OFFSETS_TOPIC, "all are in sync", |state| state.isr == ALL);
    cluster.client().ask(&ElectLeadersRequest::default().with_topic_partitions(None));
    member.client = cluster[first].client();
    assert_eq!(member.client.committed(&group, &topic, 0), 8);
    assert_eq!(member.heartbeat(), Ok(()));
}
