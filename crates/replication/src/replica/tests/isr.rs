use super::*;

const TOO_LONG: Duration = LAG_MAX.saturating_add(Duration::from_millis(1));

/// Two records are committed, and broker 2 is out of the ISR with neither.
fn with_straggler() -> Trio {
    let mut trio = Trio::new();
    trio.set_isr(&[0, 1]);
    trio.write(2);
    trio.sync(&[1]);
    trio
}

#[test]
fn an_idle_follower_stays_in_sync_without_fetching() {
    let mut trio = Trio::new();
    trio.sync(&[1, 2]);
    trio.pass(LAG_MAX * 100);
    trio.write(1);
    trio.pass(LAG_MAX);
    assert_eq!(trio.proposed(), None);
}

#[test]
fn a_follower_that_keeps_pace_stays_in_sync_without_ever_reaching_the_end() {
    let mut trio = Trio::new();
    for _ in 0..20 {
        trio.write(1);
        [1, 2].into_iter().for_each(|follower| trio.fetch(follower));
        trio.pass(LAG_MAX / 3);
    }
    assert_eq!(trio.proposed(), None);
}

#[test]
fn commits_wait_for_a_laggard_until_the_controller_has_removed_it() {
    let mut trio = Trio::new();
    trio.write(1);
    trio.sync(&[1]);
    trio.pass(TOO_LONG);
    assert_eq!((trio.proposed(), trio.committed()), (Some((vec![], vec![2])), 0));
    trio.set_isr(&[0, 1]);
    assert_eq!((trio.proposed(), trio.committed()), (None, 1));
}

#[test]
fn a_follower_joins_at_the_high_watermark() {
    let mut trio = with_straggler();
    trio.fetch(2);
    assert_eq!(trio.proposed(), None);
    trio.fetch(2);
    assert_eq!(trio.proposed(), Some((vec![2], vec![])));
}

#[test]
fn a_follower_joins_a_new_leader_only_at_the_start_of_its_epoch() {
    let mut trio = Trio::new();
    trio.set_isr(&[0, 1]);
    trio.write(2);
    trio.fetch(1);
    trio.elect(1);
    trio.fetch(2);
    assert_eq!((trio.committed(), trio.proposed()), (0, None));
    trio.fetch(2);
    assert_eq!(trio.proposed(), Some((vec![2], vec![])));
}

#[test]
fn commits_wait_for_a_proposed_member_until_the_proposal_lapses() {
    let mut trio = with_straggler();
    trio.sync(&[2]);
    trio.register(2, 0, BrokerState::Fenced);
    trio.write(1);
    trio.sync(&[1]);
    trio.pass(TOO_LONG);
    assert_eq!((trio.proposed(), trio.committed()), (Some((vec![2], vec![])), 2));
    trio.commit(|_refused| {});
    assert_eq!((trio.proposed(), trio.committed()), (None, 3));
}

#[test]
fn a_follower_joins_under_constant_writes() {
    let mut trio = with_straggler();
    for _ in 0..3 {
        trio.write(1);
        trio.sync(&[1]);
        trio.fetch(2);
    }
    assert_eq!(trio.proposed(), Some((vec![2], vec![])));
}

#[test]
fn a_fenced_or_yielding_follower_joins_only_once_it_is_active() {
    for state in [BrokerState::Fenced, BrokerState::Yielding] {
        let mut trio = with_straggler();
        trio.register(2, 0, state);
        trio.sync(&[2]);
        assert_eq!(trio.proposed(), None);
        trio.register(2, 0, BrokerState::Active);
        trio.pass(Duration::ZERO);
        assert_eq!(trio.proposed(), Some((vec![2], vec![])));
    }
}

#[test]
fn what_an_earlier_process_held_lets_nobody_join() {
    let mut trio = with_straggler();
    trio.fetch(2);
    let caught_up = trio.replicas[2].fetch_position().unwrap();
    trio.register(2, 1, BrokerState::Active);
    trio.serve_as(2, BrokerEpoch(0), caught_up);
    assert_eq!(trio.proposed(), None);

    trio.serve_as(
        2,
        BrokerEpoch(1),
        FetchPosition { offset: Offset(0), last_epoch: None, ..caught_up },
    );
    trio.serve_as(2, BrokerEpoch(0), caught_up);
    assert_eq!((trio.proposed(), trio.leader().follower_lag()), (None, Some(2)));
    trio.serve_as(2, BrokerEpoch(1), caught_up);
    let add = &trio.leader().isr_proposal().unwrap().add;
    assert_eq!(add, &[BrokerRef { id: node(2), epoch: BrokerEpoch(1) }]);
}

#[test]
fn an_observer_neither_joins_nor_holds_up_commits() {
    let mut trio = with_straggler();
    trio.commit(|state| state.assignment.observers = vec![node(2)]);
    trio.sync(&[2]);
    trio.write(1);
    trio.sync(&[1]);
    assert_eq!((trio.proposed(), trio.committed()), (None, 3));
}
