use std::time::Duration;

use klamm_metadata::request::{AllocateProducerIds, DeleteTopics, Request, TopicRef};
use klamm_types::NodeId;

use super::cluster::{Cluster, PATIENCE, eventually};
use crate::AskError;
use crate::peer::{Call, Errand, RaftMessage};

/// Three voters and a mere broker, all serving.
fn serving() -> Cluster {
    let mut cluster = Cluster::of(3);
    cluster.start(4);
    (1..=4).for_each(|id| cluster.node(id).serve_as_broker());
    cluster
}

fn await_fencing(cluster: &Cluster, broker: i32) {
    eventually("the broker is fenced", || cluster.node(4).image().is_fenced(NodeId(broker)));
}

#[test]
fn a_killed_leader_is_replaced_and_fenced() {
    let mut cluster = serving();
    for round in 0..3 {
        let old = cluster.controller();
        cluster.node(old).create(&format!("t{round}"), 4).unwrap();
        cluster.kill(old);
        await_fencing(&cluster, old);
        cluster.start(old);
        cluster.node(old).serve_as_broker();
    }
    assert_eq!(cluster.agreed_image().topics().count(), 3);
}

#[test]
fn a_closed_link_fences_a_broker_without_its_session_ending() {
    let mut cluster = Cluster::planned(1);
    cluster.extra.push(("broker.session.timeout.ms", "3600000"));
    cluster.start_voters();
    cluster.start(2);
    cluster.node(2).serve_as_broker();
    cluster.kill(2);
    eventually("the broker is fenced", || cluster.node(1).image().is_fenced(NodeId(2)));
}

#[test]
fn a_frozen_leader_is_replaced_and_follows_once_it_thaws() {
    let cluster = serving();
    let old = cluster.controller();
    let frozen = cluster.node(old).freeze();
    await_fencing(&cluster, old);
    cluster.node(4).create("meanwhile", 1).unwrap();
    drop(frozen);
    assert!(cluster.node(old).create("meanwhile", 1).is_err());
    eventually("it has the topic", || cluster.node(old).image().topic_named("meanwhile").is_some());
    assert!(!cluster.node(old).quorum.status().is_active_controller);
}

#[test]
fn a_leader_that_hears_no_answers_lets_the_others_elect() {
    let cluster = serving();
    let old = cluster.controller();
    for id in cluster.followers() {
        cluster.node(id).lose_answers(move |call| {
            matches!(call, Call::Raft { message: RaftMessage::Append(append), .. }
                if append.vote.leader_id.node_id.node.0 == old)
        });
    }
    // An entry in flight is sent again and again.
    let stuck = cluster.node(old).ask_within(AllocateProducerIds, Duration::from_millis(100));
    assert_eq!(stuck, Err(AskError::Unknown));
    cluster.controller_other_than(old);
    cluster.node(4).create("afterwards", 1).unwrap();
}

#[test]
fn a_leader_that_nobody_can_call_hands_over() {
    let cluster = Cluster::of(3);
    let old = cluster.controller();
    cluster.node(old).lose_answers(|_| true);
    cluster.node(cluster.controller_other_than(old)).ask(AllocateProducerIds);
}

#[test]
fn a_leader_hands_over_on_request() {
    let cluster = Cluster::of(3);
    cluster.await_full_membership();
    let old = cluster.controller();
    cluster.node(old).wait(cluster.node(old).quorum.hand_over());
    cluster.controller_other_than(old);
    assert_eq!(cluster.node(old).ask(AllocateProducerIds).start.0, 0);
}

#[test]
fn a_follower_that_restarts_causes_no_election() {
    let mut cluster = Cluster::of(3);
    cluster.await_full_membership();
    let term = |cluster: &Cluster| {
        cluster.node(1).wait(cluster.node(1).quorum.describe()).unwrap().leader_epoch
    };
    let first = term(&cluster);
    for id in cluster.followers() {
        cluster.kill(id);
        cluster.start(id);
        cluster.node(id).ask(AllocateProducerIds);
    }
    assert_eq!(term(&cluster), first);
}

#[test]
fn without_a_majority_requests_fail_until_it_returns() {
    let mut cluster = Cluster::of(3);
    let (leader, followers) = (cluster.controller(), cluster.followers());
    followers.iter().for_each(|&id| cluster.kill(id));
    let ask = |cluster: &Cluster| {
        cluster.node(leader).ask_within(AllocateProducerIds, Duration::from_millis(200))
    };
    assert_eq!(ask(&cluster), Err(AskError::Unknown));
    eventually("the leader steps aside", || cluster.node(leader).quorum.status().leader.is_none());
    assert_eq!(ask(&cluster), Err(AskError::NoController));

    // Only the old leader has the entry that was in flight, so only it can lead.
    cluster.start(followers[0]);
    assert_eq!(cluster.node(followers[0]).ask(AllocateProducerIds).start.0, 1000);
}

#[test]
fn only_what_is_safe_is_repeated_after_a_lost_answer() {
    let mut cluster = serving();
    cluster.node(4).create("doomed", 1).unwrap();
    let old = cluster.controller();
    cluster.node(old).lose_answers(|call| {
        matches!(call, Call::Errand { errand: Errand::Decide(request), .. }
        if !matches!(request, Request::Heartbeat(_)))
    });
    let broker = cluster.take(4);
    std::thread::scope(|scope| {
        let created = scope.spawn(|| broker.create("once", 1));
        let topics = vec![TopicRef::Name("doomed".into())];
        let deleted = scope.spawn(|| broker.ask_within(DeleteTopics { topics }, PATIENCE));
        eventually("both are committed", || {
            let image = broker.image();
            image.topic_named("once").is_some() && image.topic_named("doomed").is_none()
        });
        cluster.kill(old);
        assert!(created.join().unwrap().is_ok());
        assert_eq!(deleted.join().unwrap(), Err(AskError::Unknown));
    });
}
