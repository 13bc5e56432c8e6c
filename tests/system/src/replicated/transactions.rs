//! Transactions across brokers, whose coordinator or leaders fail.

use kafka_protocol::ResponseError::*;

use super::unawares::{ask_the_replaced, replace_unawares};
use super::upkeep::{PREFERRING_3, hand_back_to_broker_3, stop_broker_3};
use super::*;
use crate::transactions::{STATE_TOPIC, log, partitions_in};
use crate::upkeep::DILIGENT;
use crate::upkeep::compaction::{compacts_to, eager, stays_at};

/// Three brokers with one partition of transaction state, and the broker that leads it.
#[track_caller]
fn with_one_coordinator(settings: &[(&str, &str)]) -> (Cluster, i32) {
    let single =
        [("transaction.state.log.num.partitions", "1"), ("offsets.topic.num.partitions", "1")];
    let cluster = started(Cluster::separate(3, 1), &[&single, settings].concat());
    let coordinator = coordinator(&cluster).id();
    cluster.wait_for_all(STATE_TOPIC, "all are in sync", |it| it.isr.len() == it.replicas.len());
    (cluster, coordinator)
}

#[track_caller]
fn coordinator(cluster: &Cluster) -> &Broker {
    cluster.transaction_coordinator("any")
}

/// A connection to a broker, once it serves the topic as its leader.
#[track_caller]
fn at(leader: &Broker, topic: &Topic) -> Client {
    let mut client = leader.client();
    client.wait_for_topic(&topic.name, 1);
    client
}

/// Writes as a producer does while brokers learn where its coordinator is.
#[track_caller]
fn write_in(producer: &mut Transactor, leader: &Broker, topic: &Topic, value: &str) {
    at(leader, topic);
    if producer.protocol == Protocol::OLD {
        producer.add(topic, 0).unwrap();
    }
    let written = eventually("the leader reaches the coordinator", || {
        match producer.produce_at(leader, topic, Record::keyed(value, value)) {
            Err(NotEnoughReplicas) => Err(NotEnoughReplicas),
            answer => Ok(answer),
        }
    });
    written.unwrap();
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn a_transaction_spans_three_leaders_and_a_group_on_another_broker() {
    let (cluster, first) = with_one_coordinator(&[]);
    let group = &unique("group");
    let mut groups = cluster.coordinator(group).client();
    for protocol in Protocol::both() {
        let topics = ALL.map(|id| cluster.topic_on(&[[id].as_slice(), &others(id)].concat(), &[]));
        groups.committed(group, &topics[0], 0);
        let mut producer = Transactor::ready(&cluster[first], protocol);
        for (value, offset, verdict) in [("kept", 1, Verdict::Commit), ("no", 2, Verdict::Abort)] {
            for (leader, topic) in ALL.into_iter().zip(&topics) {
                write_in(&mut producer, &cluster[leader], topic, value);
            }
            producer.announce_group(group);
            let request = producer.offset_request(group, &Commit::new(&topics[0], 0, offset));
            assert_eq!(groups.commit_in_transaction(protocol.commit_offset, &request), Ok(()));
            producer.finish(verdict);
        }
        assert_eq!(groups.stably_committed(group, &topics[0], 0), Ok(1));

        for (leader, topic) in ALL.into_iter().zip(&topics) {
            let late = producer.produce_request(topic, 0, Record::new("late"));
            let client = &mut cluster[leader].client();
            let refused = outcome(client.produce(Protocol::OLD.produce, &late).error_code);
            assert_eq!(refused, Err(TransactionAbortable));
            assert_eq!(log(client, topic, 0), ["kept", "Commit", "no", "Abort"]);
            assert_eq!(client.committed_values(topic, 0), ["kept"]);
            assert_logs_converge(&cluster, topic, &ALL);
        }

        producer.client = cluster[others(first)[0]].client();
        assert_eq!(producer.add(&topics[0], 0), Err(NotCoordinator));
        assert_eq!(producer.add_offsets(group), Err(NotCoordinator));
        assert_eq!([producer.end(Verdict::Abort), producer.init()], [Err(NotCoordinator); 2]);
        assert_eq!(producer.client.transaction(&producer.id), Err(NotCoordinator));
        let abort = marker_request(&topics[0], 0, producer.producer, Verdict::Abort, 0);
        let follower = &mut cluster[2].client();
        let marked = follower.write_marker(latest::<WriteTxnMarkersRequest>(), &abort);
        assert_eq!(marked, Err(NotLeaderOrFollower));
    }
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn a_new_coordinator_sends_the_markers_of_a_prepared_transaction_and_keeps_an_open_one() {
    let (mut cluster, first) = with_one_coordinator(&[]);
    let [away, staying] = others(first);
    let [unreachable, reachable] = &[away, staying].map(|id| cluster.topic_on(&[id], &[]));
    let mut prepared = vec![];
    for protocol in Protocol::both() {
        let mut producer = Transactor::ready(&cluster[first], protocol);
        write_in(&mut producer, &cluster[away], unreachable, "prepared");
        write_in(&mut producer, &cluster[staying], reachable, "prepared");
        prepared.push(producer);
    }
    let mut open = Transactor::ready(&cluster[first], Protocol::V2);
    write_in(&mut open, &cluster[staying], reachable, "open");

    // No marker reaches a partition whose only replica is down, and the verdict stands meanwhile.
    cluster[away].stop();
    for producer in &mut prepared {
        let [same, other] = [Verdict::Commit, Verdict::Abort].map(|it| producer.end_request(it));
        producer.end(Verdict::Commit).unwrap();
        assert_eq!(producer.state(), "PrepareCommit");
        let retry = |it: EndTxnRequest| {
            outcome(producer.client.call(producer.protocol.end, &it).error_code)
        };
        let [same, other] = [same, other].map(retry);
        assert!(matches!(same, Ok(()) | Err(ConcurrentTransactions)), "{same:?}");
        assert!(matches!(other, Err(InvalidTxnState | ConcurrentTransactions)), "{other:?}");
    }
    cluster[first].kill();
    cluster[away].start();

    for producer in &mut prepared {
        producer.reconnect(coordinator(&cluster));
        producer.wait_for_state("CompleteCommit");
    }
    assert_eq!(at(&cluster[away], unreachable).committed_values(unreachable, 0), ["prepared"; 2]);
    open.reconnect(coordinator(&cluster));
    assert_eq!(partitions_in(&mut open), [(reachable.name.clone(), 0)]);
    eventually("enough replicas take the verdict", || open.end(Verdict::Commit));
    open.wait_for_state("CompleteCommit");
    let client = &mut cluster[staying].client();
    assert_eq!(client.committed_values(reachable, 0), ["prepared", "prepared", "open"]);

    // What the first coordinator may still have on its way can end nothing.
    let stale = marker_request(reachable, 0, open.producer, Verdict::Abort, 0);
    let marked = client.write_marker(latest::<WriteTxnMarkersRequest>(), &stale);
    assert_eq!(marked, Err(TransactionCoordinatorFenced));
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn neither_a_partition_nor_a_verdict_counts_before_it_is_replicated() {
    let (mut cluster, first) = with_one_coordinator(&[]);
    let topic = &cluster.topic_on(&[first], &[]);
    let [mut adding, mut ending] =
        [(); 2].map(|()| Transactor::ready(&cluster[first], Protocol::OLD));
    write_in(&mut ending, &cluster[first], topic, "value");
    let (add, end) = (adding.add_request(topic, &[0]), ending.end_request(Verdict::Commit));

    let follower = others(first)[0];
    cluster[follower].freeze();
    let added = adding.client.send(Protocol::OLD.add_partitions, &add);
    let ended = ending.client.send(Protocol::OLD.end, &end);
    adding.client.assert_silent();
    ending.client.assert_silent();
    assert_eq!(log(&mut cluster[first].client(), topic, 0), ["value"]);

    cluster[follower].thaw();
    let added = adding.client.receive(added).results_by_topic_v3_and_below.remove(0);
    assert_eq!(outcome(added.results_by_partition[0].partition_error_code), Ok(()));
    assert_eq!(outcome(ending.client.receive(ended).error_code), Ok(()));
    ending.wait_for_state("CompleteCommit");

    // What is refused for want of replicas leaves no trace.
    others(first).into_iter().for_each(|follower| cluster[follower].stop());
    cluster.wait_for_all(STATE_TOPIC, "too few are in sync", |state| state.isr == [first]);
    assert_eq!(ending.add(topic, 0), Err(CoordinatorNotAvailable));
    assert_eq!([adding.end(Verdict::Commit), ending.init()], [Err(CoordinatorNotAvailable); 2]);
    cluster.start();
    cluster.wait_for_all(STATE_TOPIC, "all are in sync", |state| state.isr == ALL);
    assert_eq!([adding.state(), ending.state()], ["Ongoing", "CompleteCommit"]);
    adding.finish(Verdict::Abort);
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn a_first_write_that_cannot_be_verified_gets_an_error_that_producers_retry() {
    let alone =
        [("transaction.state.log.replication.factor", "1"), ("transaction.state.log.min.isr", "1")];
    let (mut cluster, first) = with_one_coordinator(&alone);
    let leader = others(first)[0];
    let [verified, unverified] = &[(); 2].map(|()| cluster.topic_on(&[leader], &[]));
    let mut producers =
        [Protocol::OLD, Protocol::V2].map(|protocol| Transactor::ready(&cluster[first], protocol));
    for producer in &mut producers {
        write_in(producer, &cluster[leader], verified, "first");
    }

    cluster[first].kill();
    for producer in &mut producers {
        let mut write = |topic| producer.produce_at(&cluster[leader], topic, Record::new("second"));
        assert_eq!(write(unverified), Err(NotEnoughReplicas));
        assert!(write(verified).is_ok(), "only a first write needs the coordinator");
    }

    cluster[first].start();
    for producer in &mut producers {
        producer.reconnect(&cluster[first]);
        write_in(producer, &cluster[leader], unverified, "retried");
        producer.finish(Verdict::Commit);
    }
    assert_eq!(cluster[leader].client().committed_values(unverified, 0), ["retried"; 2]);
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn a_new_leader_knows_what_is_open_and_what_was_aborted() {
    let (mut cluster, first) = with_one_coordinator(&[]);
    let [old, new] = others(first);
    let topic = &cluster.topic_on(&[old, new, first], &[]);
    let [mut aborted, mut open, mut ending] = [Protocol::V2, Protocol::OLD, Protocol::V2]
        .map(|protocol| Transactor::ready(&cluster[first], protocol));
    write_in(&mut aborted, &cluster[old], topic, "aborted");
    aborted.finish(Verdict::Abort);
    write(&cluster[old], topic, "plain");
    write_in(&mut open, &cluster[old], topic, "open");
    write_in(&mut ending, &cluster[old], topic, "ending");
    let age = |broker: &Broker| broker.metrics().sum("klamm_oldest_open_transaction_seconds", &[]);
    assert_eq!(age(&cluster[new]), Some(0.0), "a follower's transactions don't count");

    // The marker is first sent to a leader that is gone.
    cluster[old].kill();
    ending.end(Verdict::Abort).unwrap();
    cluster.wait_for(topic, new, &[new, first]);
    ending.wait_for_state("CompleteAbort");
    let client = &mut at(&cluster[new], topic);
    assert_eq!(client.stable_offset(topic, 0), 3);
    let visible = client.fetch_committed(topic, 0, 0);
    assert_eq!(visible.values, ["plain"]);
    assert_eq!(visible.aborted[0], (0, aborted.producer.id));
    wait_until("the new leader reports it", || age(&cluster[new]) > Some(0.0));

    write_in(&mut open, &cluster[new], topic, "more");
    open.finish(Verdict::Commit);
    assert_eq!(client.committed_values(topic, 0), ["plain", "open", "more"]);
}

/// Without them it would take the next marker of each producer for the verdict.
#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn markers_wait_for_a_replica_that_is_away() {
    let (mut cluster, first) = with_one_coordinator(&DILIGENT);
    let topic = &cluster.topic_on(&PREFERRING_3, &eager(&[("delete.retention.ms", "1")]));
    let mut producer = Transactor::ready(&cluster[first], Protocol::OLD);
    write_in(&mut producer, &cluster[3], topic, "aborted");
    stop_broker_3(&mut cluster, &[topic]);

    producer.reconnect(coordinator(&cluster));
    producer.finish(Verdict::Abort);
    write_in(&mut producer, &cluster[1], topic, "kept");
    producer.finish(Verdict::Commit);
    let leader = &mut cluster[1].client();
    compacts_to(leader, topic, &[1, 2, 3]);
    stays_at(leader, topic, &[1, 2, 3]);

    cluster[3].start();
    cluster.wait_for(topic, 1, &ALL);
    compacts_to(leader, topic, &[2, 3]);
    let client = &mut hand_back_to_broker_3(&cluster, topic);
    assert_eq!(client.committed_values(topic, 0), ["kept"]);
    assert_eq!(client.stable_offset(topic, 0), client.end_offset(topic, 0));
}

#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn a_replaced_coordinator_takes_no_request_of_a_later_transaction_for_a_retry() {
    for knows_the_end in [true, false] {
        let (mut cluster, first) = with_one_coordinator(&[]);
        let topic = cluster.topic_on(&others(first), &[]);
        let mut producer = Transactor::ready(&cluster[first], Protocol::OLD);
        eventually("it knows the topic", || producer.add(&topic, 0));
        if knows_the_end {
            producer.finish(Verdict::Commit);
        }
        replace_unawares(&mut cluster, first, |cluster| {
            producer.client = coordinator(cluster).client();
            eventually("the successor goes on", || match knows_the_end {
                true => producer.add(&topic, 0),
                false => producer.end(Verdict::Commit).map(drop),
            });
        });

        producer.client = cluster[first].client();
        let ask = || match knows_the_end {
            true => producer.end(Verdict::Commit).map(drop),
            false => producer.add(&topic, 0),
        };
        let answer = ask_the_replaced(&mut cluster, first, STATE_TOPIC, ask);
        assert!(matches!(answer, Err(NotCoordinator | CoordinatorNotAvailable)), "{answer:?}");
    }
}

/// librdkafka takes some of these refusals for an abort, after which applications send again.
#[test]
#[cfg_attr(against_kafka, ignore = "only for Klamm")]
fn a_replaced_coordinator_refuses_nothing_for_what_only_its_successor_knows() {
    type Request = fn(&mut Transactor, &Topic) -> Outcome;
    let commit: Request = |producer, _| producer.end(Verdict::Commit).map(drop);
    let add: Request = |producer, topic| producer.add(topic, 0);
    let init: Request = |producer, _| producer.init().map(drop);
    let verify: Request = |producer, topic| {
        let addition = producer.addition(topic, &[0]).with_verify_only(true);
        let request = AddPartitionsToTxnRequest::default().with_transactions(vec![addition]);
        let results = producer.client.ask(&request).results_by_transaction.remove(0).topic_results;
        outcome(results[0].results_by_partition[0].partition_error_code)
    };
    let of_known_id = [commit, add, init, verify].map(|request| (request, true));
    for (request, knows_the_id) in of_known_id.into_iter().chain([(commit, false)]) {
        let (mut cluster, first) = with_one_coordinator(&[]);
        let topic = cluster.topic_on(&others(first), &[]);
        let mut producer = Transactor::ready(&cluster[first], Protocol::OLD);
        eventually("it knows the topic", || producer.add(&topic, 0));
        producer.finish(Verdict::Abort);
        replace_unawares(&mut cluster, first, |cluster| {
            let id = if knows_the_id { producer.id.clone() } else { unique("stranger") };
            producer = Transactor::new(coordinator(cluster), &id, Protocol::OLD);
            eventually("the successor has loaded", || producer.init());
            eventually("a transaction begins", || producer.add(&topic, 0));
            producer.finish(Verdict::Commit);
        });

        producer.client = cluster[first].client();
        let ask = || request(&mut producer, &topic);
        let answer = ask_the_replaced(&mut cluster, first, STATE_TOPIC, ask);
        assert!(matches!(answer, Err(NotCoordinator | CoordinatorNotAvailable)), "{answer:?}");
    }
}
