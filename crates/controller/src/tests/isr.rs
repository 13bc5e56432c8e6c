use super::*;

#[test]
fn a_leader_shrinks_and_grows_its_isr_within_one_leader_epoch() {
    let mut bench = Bench::with_partition(&[]);
    bench.alter(&[], &[3]);
    assert_eq!(bench.standing(), "1 isr=12");
    bench.alter(&[3], &[2]);
    assert_eq!(bench.standing(), "1 isr=13");
    assert_eq!((bench.state().leader_epoch.0, bench.state().epoch.0), (0, 2));
}

#[test]
fn a_proposal_lapses_with_the_state_that_it_is_based_on() {
    let mut bench = Bench::with_partition(&[]);
    let proposal = bench.proposal(&[], &[2]);
    bench.alter(&[], &[3]);
    assert_eq!(reason(bench.submit(proposal)), Reason::StalePartitionEpoch);

    let proposal = bench.proposal(&[], &[2]);
    bench.silence(&[1]);
    assert_eq!(reason(bench.submit(proposal.clone())), Reason::StaleLeaderEpoch);
    bench.restart(1, Found::CleanStop);
    assert_eq!(reason(bench.submit(proposal)), Reason::StaleBrokerEpoch);
    assert_eq!(bench.standing(), "2 isr=2 eligible=1");
}

#[test]
fn only_the_leader_changes_the_isr() {
    let mut bench = Bench::with_partition(&[]);
    let proposal = AlterIsr { leader: bench.broker(2), ..bench.proposal(&[], &[1]) };
    assert_eq!(reason(bench.submit(proposal)), Reason::StaleLeaderEpoch);
}

#[test]
fn a_fenced_stopping_or_restarted_replica_cannot_join() {
    let mishaps: [fn(&mut Bench); 3] = [
        |bench| bench.silence(&[3]),
        |bench| bench.wish(3, Wish::Yield),
        |bench| bench.restart(3, Found::Crash),
    ];
    for mishap in mishaps {
        let mut bench = Bench::with_partition(&[]);
        bench.alter(&[], &[3]);
        let proposal = bench.proposal(&[3], &[]);
        mishap(&mut bench);
        assert_eq!(reason(bench.submit(proposal)), Reason::IneligibleReplica);
        assert_eq!(bench.standing(), "1 isr=12");
    }
}

#[test]
fn a_refusal_voids_the_copies_of_a_proposal_that_are_still_on_their_way() {
    let mut bench = Bench::with_partition(&[]);
    bench.silence(&[3]);
    let proposal = bench.proposal(&[3], &[]);
    assert_eq!(reason(bench.submit(proposal.clone())), Reason::IneligibleReplica);
    bench.wish(3, Wish::Serve);
    assert_eq!(reason(bench.submit(proposal)), Reason::StalePartitionEpoch);
}

#[test]
fn a_lost_replica_is_not_elected_until_it_is_fit() {
    let mut bench = Bench::with_partition(&[]);
    bench.alter(&[], &[2, 3]);
    bench.report_fitness(1, Fitness::Lost);
    assert_eq!(bench.standing(), "2 isr=2 eligible=3 last=1");
}

#[test]
fn an_impaired_replica_steps_back_unless_it_is_the_last_in_sync() {
    let mut bench = Bench::with_partition(&[]);
    (1..=3).for_each(|broker| bench.report_fitness(broker, Fitness::Impaired));
    assert_eq!(bench.standing(), "3 isr=3 eligible=2");
    assert!(bench.submit(bench.proposal(&[1], &[])).is_err());
    bench.report_fitness(1, Fitness::Fit);
    bench.alter(&[1], &[]);
    assert_eq!(bench.standing(), "3 isr=13");
}

#[test]
fn min_isr_follows_the_replicas_and_is_capped_at_them() {
    let mut bench = Bench::with_brokers(3);
    for replicas in 1..=3 {
        bench.create(&format!("t{replicas}"), counts(1, replicas)).unwrap();
    }
    let minimums = |bench: &Bench| -> Vec<_> {
        bench.image().topics().map(|topic| topic.partitions[&PARTITION.index].min_isr).collect()
    };
    assert_eq!(minimums(&bench), [1, 1, 2]);
    bench.settings = Settings::from_pairs(&[("min.insync.replicas", "5")]).unwrap();
    bench.change_controller();
    assert_eq!(minimums(&bench), [1, 2, 3]);
}

#[test]
fn lowering_min_isr_ends_the_standing_of_those_that_will_miss_commits() {
    let mut bench = Bench::with_partition(&[]);
    bench.silence(&[2, 3]);
    assert_eq!(bench.standing(), "1 isr=1 eligible=23");
    bench.settings = Settings::from_pairs(&[("min.insync.replicas", "1")]).unwrap();
    bench.change_controller();
    assert_eq!(bench.standing(), "1 isr=1");
}
