use super::*;

#[test]
fn a_record_is_committed_once_every_in_sync_replica_says_that_it_has_it() {
    let mut trio = Trio::new();
    let appended = trio.produce(Acks::All).unwrap();
    trio.sync(&[1]);
    trio.fetch(2);
    assert_eq!((trio.committed(), trio.leader().may_acknowledge(&appended)), (0, Ok(false)));
    trio.fetch(2);
    assert_eq!((trio.committed(), trio.leader().may_acknowledge(&appended)), (1, Ok(true)));
}

#[test]
fn a_lone_replica_commits_at_once() {
    let mut trio = Trio::new();
    trio.commit(|state| {
        (state.assignment, state.isr) = (Assignment::of(vec![node(0)]), vec![node(0)]);
        state.min_isr = 1;
    });
    assert!(trio.produce(Acks::All).unwrap().is_acknowledged);
}

#[test]
fn under_min_isr_acks_all_is_refused_before_the_append_and_nothing_is_committed() {
    let mut trio = Trio::new();
    trio.set_isr(&[0]);
    assert_eq!(trio.produce(Acks::All), Err(AppendError::TooFewReplicas));
    assert!(trio.produce(Acks::Leader).unwrap().is_acknowledged);
    trio.sync(&[1]);
    assert_eq!((trio.leader().log().end(), trio.committed()), (Offset(1), 0));
    trio.set_isr(&[0, 1]);
    assert_eq!(trio.committed(), 1);
}

#[test]
fn a_writer_that_waits_is_told_when_the_isr_falls_below_its_minimum() {
    let mut trio = Trio::new();
    let committed = trio.produce(Acks::All).unwrap();
    trio.sync(&[1, 2]);
    let waiting = trio.produce(Acks::All).unwrap();
    trio.set_isr(&[0]);
    assert_eq!(trio.leader().may_acknowledge(&committed), Ok(true));
    assert_eq!(
        trio.leader().may_acknowledge(&waiting),
        Err(AppendError::TooFewReplicasAfterAppend)
    );
}

#[test]
fn a_brokers_own_minimum_is_capped_at_the_replica_count() {
    let mut trio = Trio::with(&[("min.insync.replicas", "5")]);
    assert!(trio.produce(Acks::All).is_ok());
    trio.set_isr(&[0, 1]);
    assert_eq!(trio.produce(Acks::All), Err(AppendError::TooFewReplicas));
}

#[test]
fn only_the_epoch_that_took_a_batch_acknowledges_it() {
    let mut trio = Trio::new();
    let lost = trio.produce(Acks::All).unwrap();
    trio.elect(1);
    assert_eq!(trio.append_to(0, BatchBuilder::new(), Acks::Leader), Err(AppendError::NotLeader));
    trio.write(1);
    trio.fetch(0);
    trio.sync(&[0, 2]);
    trio.elect(0);
    trio.sync(&[1, 2]);
    assert_eq!((trio.epochs(0), trio.committed()), (vec![1], 1));
    assert_eq!(trio.leader().may_acknowledge(&lost), Err(AppendError::NotLeader));
}

#[test]
fn a_new_leader_gives_a_retry_its_first_offset_once_that_is_committed() {
    let batch = || BatchBuilder::new().producer(ProducerId(7), ProducerEpoch(0), 0);
    let mut trio = Trio::new();
    trio.write(1);
    trio.append_to(0, batch(), Acks::All).unwrap();
    trio.fetch(1);
    trio.elect(1);
    let retry = trio.append_to(1, batch(), Acks::All).unwrap();
    assert_eq!((retry.base, retry.is_acknowledged), (Offset(1), false));
    trio.sync(&[0, 2]);
    assert_eq!((trio.epochs(1).len(), trio.leader().may_acknowledge(&retry)), (2, Ok(true)));
}

#[test]
fn under_flush_messages_a_replica_holds_only_what_it_has_flushed() {
    let mut trio = Trio::with(&[("log.flush.interval.messages", "1")]);
    let appended = trio.produce(Acks::Leader).unwrap();
    for follower in [1, 2] {
        trio.fetch(follower);
        assert_eq!(trio.replicas[follower].fetch_position(), None);
        trio.flush(follower);
        trio.fetch(follower);
    }
    assert_eq!((trio.committed(), trio.leader().may_acknowledge(&appended)), (0, Ok(false)));
    trio.flush(0);
    assert_eq!((trio.committed(), trio.leader().may_acknowledge(&appended)), (1, Ok(true)));
}
