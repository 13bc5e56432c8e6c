use super::*;

#[test]
fn a_follower_keeps_what_lies_above_its_high_watermark_if_the_leader_has_it() {
    let mut trio = Trio::new();
    trio.write(2);
    [1, 2].into_iter().for_each(|follower| trio.fetch(follower));
    trio.elect(1);
    assert_eq!(trio.replicas[2].high_watermark(), Offset(0));
    [0, 2].into_iter().for_each(|follower| trio.fetch(follower));
    assert_eq!(trio.committed(), 2);
}

#[test]
fn a_follower_cuts_again_and_again_until_the_logs_agree() {
    let mut trio = Trio::new();
    trio.write(1);
    trio.sync(&[1, 2]);
    for leader in [0, 1, 0, 1] {
        trio.elect(leader);
        trio.write(2);
    }
    assert_eq!([0, 1].map(|index| trio.epochs(index)), [[0, 1, 1, 3, 3], [0, 2, 2, 4, 4]]);
    let steps = [(); 3].map(|()| {
        trio.fetch(0);
        trio.epochs(0)
    });
    assert_eq!(steps, [vec![0, 1, 1], vec![0], vec![0, 2, 2, 4, 4]]);
}

#[test]
fn a_diverged_follower_neither_counts_nor_takes_the_high_watermark() {
    let mut trio = Trio::new();
    trio.write(2);
    trio.elect(1);
    trio.write(2);
    trio.sync(&[2]);
    let asked = trio.replicas[0].fetch_position().unwrap();
    assert!(matches!(trio.serve_as(0, BrokerEpoch(0), asked), Served::Diverged(_)));
    assert_eq!(trio.committed(), 0);

    trio.set_isr(&[1, 2]);
    trio.fetch(0);
    assert_eq!((trio.committed(), trio.replicas[0].high_watermark()), (2, Offset(0)));
    assert!(trio.epochs(0).is_empty());
}

#[test]
fn a_followers_high_watermark_stops_at_its_end_and_never_falls() {
    let mut trio = Trio::new();
    trio.write(1);
    trio.fetch(1);
    for leaders in [5, 0] {
        assert!(trio.accept(1, LeaderEpoch(0), &[], leaders));
        assert_eq!(trio.replicas[1].high_watermark(), Offset(1));
    }
}

#[test]
fn a_late_or_repeated_answer_changes_nothing() {
    let mut trio = Trio::new();
    trio.write(1);
    let bytes = trio.leader().log().read_bytes(Offset(0)..Offset(1), usize::MAX).unwrap();
    assert_eq!([(); 2].map(|()| trio.accept(1, LeaderEpoch(0), &bytes, 0)), [true, false]);

    let asked = trio.replicas[1].fetch_position().unwrap();
    trio.elect(0);
    assert!(!trio.accept(2, LeaderEpoch(0), &bytes, 1));
    let leaders = EpochEnd { epoch: LeaderEpoch(0), end: Offset(0) };
    assert_eq!(trio.replicas[1].divergence(asked, leaders), None);
    assert_eq!([1, 2].map(|index| trio.epochs(index).len()), [1, 0]);
}

#[test]
fn a_log_is_reported_only_while_it_cannot_change() {
    let mut trio = Trio::new();
    trio.write(2);
    assert_eq!(trio.replicas[0].log_report(), None);
    trio.commit(|state| (state.leader, state.leader_epoch) = (None, LeaderEpoch(1)));
    let report = trio.replicas[0].log_report().unwrap();
    assert_eq!(
        (report.leader_epoch.0, report.last_epoch, report.end.0),
        (1, Some(LeaderEpoch(0)), 2)
    );
    assert_eq!(trio.replicas[1].fetch_position(), None);
}

#[test]
fn an_epoch_ends_where_the_largest_one_up_to_it_does() {
    let mut trio = Trio::new();
    for records in [2, 0, 1, 0] {
        trio.write(records);
        trio.elect(0);
    }
    let ends = [0, 1, 2, 3, 4, 5].map(|epoch| {
        let found = trio.leader().end_of_epoch(None, LeaderEpoch(epoch)).unwrap();
        found.map(|found| (found.epoch.0, found.end.0))
    });
    assert_eq!(ends, [Some((0, 2)), Some((0, 2)), Some((2, 3)), Some((2, 3)), Some((4, 3)), None]);
    assert_eq!(trio.replicas[1].end_of_epoch(None, LeaderEpoch(0)), Err(ReadError::NotLeader));
}
