use super::*;

const UNCLEAN: &[(&str, &str)] = &[("unclean.leader.election.enable", "true")];

/// Broker 3 has missed commits, and the other two are down.
fn leaderless(settings: &[(&str, &str)]) -> Bench {
    let mut bench = Bench::with_partition(settings);
    bench.alter(&[], &[3]);
    bench.silence(&[1, 2]);
    assert_eq!(bench.standing(), "none eligible=12");
    bench
}

fn after_two_crashes(settings: &[(&str, &str)]) -> Bench {
    let mut bench = leaderless(settings);
    bench.restart(1, Found::Crash);
    bench.restart(2, Found::Crash);
    assert_eq!(bench.standing(), "none last=12");
    bench
}

#[test]
fn fencing_elects_from_the_isr_and_never_a_broker_that_died_too() {
    let mut bench = Bench::with_partition(&[]);
    bench.silence(&[1, 2]);
    assert_eq!(bench.standing(), "3 isr=3 eligible=12");
    assert_eq!(bench.state().leader_epoch, LeaderEpoch(1));
}

#[test]
fn a_replica_is_eligible_only_while_nothing_can_be_committed_without_it() {
    let mut bench = Bench::with_partition(&[]);
    bench.alter(&[], &[3]);
    bench.alter(&[], &[2]);
    assert_eq!(bench.standing(), "1 isr=1 eligible=2");
    bench.alter(&[3], &[]);
    assert_eq!(bench.standing(), "1 isr=13");
}

#[test]
fn the_last_in_sync_replica_does_not_lead_again_after_a_crash() {
    let mut bench = Bench::with_partition(&[]);
    bench.silence(&[3]);
    bench.silence(&[2]);
    bench.restart(1, Found::Crash);
    bench.restart(3, Found::CleanStop);
    bench.report(1, 0, 10);
    bench.report(3, 0, 10);
    assert_eq!(bench.standing(), "none eligible=2 last=1");
    bench.wish(2, Wish::Serve);
    assert_eq!(bench.standing(), "2 isr=2 last=1");
}

#[test]
fn only_a_clean_stop_of_the_last_registration_on_the_same_disks_is_trusted() {
    let standing_after = |change: fn(&mut Register)| {
        let mut bench = leaderless(&[]);
        let mut request = bench.registration(1, Found::CleanStop);
        change(&mut request);
        bench.ask(request).unwrap();
        bench.wish(1, Wish::Serve);
        bench.standing()
    };
    let distrusted = "none eligible=2 last=1";
    assert_eq!(standing_after(|_| {}), "1 isr=1 eligible=2");
    assert_eq!(standing_after(|request| request.clean_stop = None), distrusted);
    assert_eq!(standing_after(|request| request.clean_stop = Some(BrokerEpoch(7))), distrusted);
    assert_eq!(standing_after(|request| request.registration.directories[0].0[0] = 0), distrusted);
}

#[test]
fn the_last_eligible_are_compared_by_last_epoch_and_then_by_end() {
    for (first, second, standing) in [
        ((0, 10), (0, 11), "2 isr=2 last=1"),
        ((0, 11), (0, 10), "1 isr=1 last=2"),
        ((0, 99), (1, 10), "2 isr=2 last=1"),
    ] {
        let mut bench = after_two_crashes(&[]);
        bench.report(3, 9, 999);
        bench.report(1, first.0, first.1);
        assert_eq!(bench.standing(), "none last=12");
        bench.report(2, second.0, second.1);
        assert_eq!(bench.standing(), standing);
    }
}

#[test]
fn the_loser_of_a_comparison_counts_again_if_the_winner_loses_its_data() {
    let mut bench = after_two_crashes(&[]);
    bench.report(1, 0, 11);
    bench.report(2, 0, 10);
    bench.silence(&[1]);
    bench.restart(1, Found::NewDisk);
    bench.report(1, 0, 0);
    assert_eq!(bench.standing(), "none last=12");
    bench.report(2, 0, 10);
    assert_eq!(bench.standing(), "2 isr=2 last=1");
}

#[test]
fn a_report_is_void_after_a_restart_or_under_another_leader_epoch() {
    let mut bench = after_two_crashes(&[]);
    bench.report(1, 0, 11);
    bench.restart(1, Found::Crash);
    bench.report(2, 0, 10);
    let mut stale = bench.log_report(1, 0, 11);
    stale.logs[0].1.leader_epoch = LeaderEpoch(0);
    bench.ask(stale).unwrap();
    assert_eq!(bench.standing(), "none last=12");
}

#[test]
fn the_only_replica_leads_again_without_a_report() {
    let mut bench = Bench::with_brokers(1);
    bench.create("alone", counts(1, 1)).unwrap();
    bench.restart(1, Found::Crash);
    let (_, state) = bench.image().partitions().next().unwrap();
    assert_eq!((state.leader, state.leader_epoch), (Some(NodeId(1)), LeaderEpoch(2)));
}

#[test]
fn a_replica_that_missed_commits_leads_only_by_the_setting_or_on_request() {
    let mut bench = leaderless(UNCLEAN);
    bench.report(3, 0, 5);
    assert_eq!(bench.standing(), "3 isr=3");

    let mut bench = leaderless(&[]);
    bench.report(3, 0, 5);
    assert_eq!(bench.standing(), "none eligible=12");
    bench.elect(Election::Unclean).unwrap();
    assert_eq!(bench.standing(), "3 isr=3");
    assert_eq!(reason(bench.elect(Election::Unclean)), Reason::ElectionNotNeeded);
}

#[test]
fn an_unclean_election_takes_the_longest_live_log() {
    let mut bench = leaderless(UNCLEAN);
    bench.restart(1, Found::Crash);
    bench.report(1, 0, 4);
    assert_eq!(bench.standing(), "none eligible=2 last=1");
    bench.report(3, 0, 5);
    assert_eq!(bench.standing(), "3 isr=3");

    bench.silence(&[1, 3]);
    assert_eq!(reason(bench.elect(Election::Unclean)), Reason::NoEligibleLeader);
}

#[test]
fn a_clean_election_goes_before_an_unclean_one() {
    let mut bench = after_two_crashes(UNCLEAN);
    bench.report(3, 9, 5);
    bench.report(1, 0, 10);
    bench.report(2, 0, 10);
    assert_eq!(bench.standing(), "1 isr=1 last=2");
}

/// In whole seconds, from the moment that the preferred leader is in sync again.
fn probation_after(bench: &mut Bench, outage: impl FnOnce(&mut Bench)) -> Option<u64> {
    outage(bench);
    bench.alter(&[1], &[]);
    let mut seconds = 0..40;
    seconds.find(|_| {
        bench.pass(ms(1000));
        bench.state().leader == Some(NodeId(1))
    })
}

#[test]
fn leadership_returns_later_to_a_broker_that_keeps_failing() {
    let mut bench = Bench::with_partition(&[]);
    let stop = |bench: &mut Bench| {
        bench.wish(1, Wish::Stop);
        bench.restart(1, Found::CleanStop);
    };
    let crash = |bench: &mut Bench| {
        bench.silence(&[1]);
        bench.restart(1, Found::Crash);
    };
    assert_eq!(probation_after(&mut bench, stop), Some(1));
    assert_eq!([(); 3].map(|()| probation_after(&mut bench, crash)), [4, 8, 16].map(Some));
    bench.pass(Duration::from_secs(600));
    assert_eq!(probation_after(&mut bench, crash), Some(4));
}

#[test]
fn a_preferred_election_needs_an_in_sync_replica_but_no_probation() {
    let mut bench = Bench::with_partition(&[]);
    bench.settings = Settings::from_pairs(&[("auto.leader.rebalance.enable", "false")]).unwrap();
    assert_eq!(reason(bench.elect(Election::Preferred)), Reason::ElectionNotNeeded);
    bench.restart(1, Found::Crash);
    assert_eq!(reason(bench.elect(Election::Preferred)), Reason::PreferredLeaderUnavailable);
    assert_eq!(probation_after(&mut bench, |_| {}), None);
    bench.restart(1, Found::Crash);
    bench.alter(&[1], &[]);
    bench.elect(Election::Preferred).unwrap();
    assert_eq!(bench.standing(), "1 isr=123");
}
