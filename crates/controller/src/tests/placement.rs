use std::collections::BTreeMap;

use fastrand::Rng;

use super::*;

/// Brokers are numbered from zero, rack by rack.
fn in_racks(sizes: &[usize], seed: u64) -> Bench {
    let mut bench = Bench::new(seed);
    let racks = sizes.iter().enumerate().flat_map(|(rack, &size)| vec![rack.to_string(); size]);
    (0..).zip(racks).for_each(|(id, rack)| bench.join(id, Some(rack)));
    bench
}

fn assignments(bench: &Bench, topic: Option<&str>) -> Vec<Vec<NodeId>> {
    let topics = bench.image().topics().filter(|t| topic.is_none_or(|name| *t.name == *name));
    topics.flat_map(|topic| topic.partitions.values().map(|p| p.replicas().to_vec())).collect()
}

/// How far apart the busiest and the idlest broker are, in leaders and in replicas.
fn spreads(bench: &Bench, topic: Option<&str>) -> (usize, usize) {
    let all = assignments(bench, topic);
    let spread = |counts: &dyn Fn(&[NodeId], NodeId) -> bool| {
        let load = |id| all.iter().filter(|replicas| counts(replicas, id)).count();
        let loads: Vec<_> = bench.image().brokers().map(|broker| load(broker.id())).collect();
        loads.iter().max().unwrap() - loads.iter().min().unwrap()
    };
    (spread(&|replicas, id| replicas[0] == id), spread(&|replicas, id| replicas.contains(&id)))
}

fn racks_spanned(bench: &Bench) -> BTreeSet<usize> {
    let rack = |&id: &NodeId| bench.image().broker(id).unwrap().rack();
    let span = |replicas: &Vec<NodeId>| replicas.iter().map(rack).collect::<BTreeSet<_>>().len();
    assignments(bench, None).iter().map(span).collect()
}

#[test]
fn leaders_and_replicas_are_even_within_each_topic_and_across_topics() {
    for seed in 0..200 {
        let (mut bench, mut random) = (Bench::new(seed), Rng::with_seed(seed));
        let brokers = random.i32(2..=9);
        let replicas = random.i16(1..=4).min(brokers as i16);
        (0..brokers).for_each(|id| bench.join(id, None));
        for topic in 0..12 {
            let partitions = [1, 1, 2, 3, brokers, random.i32(1..30)][random.usize(..6)];
            let name = format!("t{topic}");
            bench.create(&name, counts(partitions, replicas)).unwrap();
            let (within, across) = (spreads(&bench, Some(&name)), spreads(&bench, None));
            assert!(within.0 <= 1 && within.1 <= 1, "seed {seed}: {within:?} in {name}");
            assert!(across.0 <= 2 && across.1 <= 2, "seed {seed}: {across:?} after {name}");
        }
        let is_distinct = |ids: &Vec<NodeId>| BTreeSet::from_iter(ids).len() == replicas as usize;
        assert!(assignments(&bench, None).iter().all(is_distinct), "seed {seed}");
    }
}

#[test]
fn each_replica_is_in_another_rack_and_the_load_stays_even() {
    for seed in 0..100 {
        let mut random = Rng::with_seed(seed);
        let mut bench = in_racks(&vec![random.usize(1..=3); random.usize(3..=4)], seed);
        let replicas = random.usize(2..=3);
        bench.create("t", counts(random.i32(1..60), replicas as i16)).unwrap();
        assert_eq!(racks_spanned(&bench), [replicas].into(), "seed {seed}");
        let (leaders, replicas) = spreads(&bench, None);
        assert!(leaders <= 1 && replicas <= 2, "seed {seed}: {leaders} and {replicas}");
    }
}

#[test]
fn uneven_racks_are_all_used_and_the_leaders_stay_even() {
    for seed in 0..20 {
        for sizes in [&[1, 4][..], &[1, 1, 5], &[1, 2, 3], &[3]] {
            let mut bench = in_racks(sizes, seed);
            bench.create("t", counts(40, 3)).unwrap();
            assert_eq!(racks_spanned(&bench), [sizes.len()].into(), "seed {seed}: {sizes:?}");
            assert!(spreads(&bench, None).0 <= 1, "seed {seed}: {sizes:?}");
        }
    }
}

#[test]
fn a_dead_brokers_partitions_fail_over_to_several_others() {
    for seed in 0..20 {
        for sizes in [&[6][..], &[2, 2, 2]] {
            let mut bench = in_racks(sizes, seed);
            bench.create("t", counts(180, 3)).unwrap();
            bench.wish(0, Wish::Stop);
            let mut heirs = BTreeMap::new();
            for (_, state) in bench.image().partitions_not_led_by_preferred() {
                *heirs.entry(state.leader.unwrap()).or_insert(0) += 1;
            }
            let is_spread = heirs.len() >= 4 && heirs.values().all(|&of_thirty| of_thirty <= 16);
            assert!(is_spread, "seed {seed}: {heirs:?}");
        }
    }
}

#[test]
fn added_partitions_go_to_the_brokers_that_have_least_of_the_topic() {
    let mut bench = Bench::with_brokers(2);
    bench.create("t", counts(2, 2)).unwrap();
    (3..=4).for_each(|id| bench.join(id, None));
    let topics = vec![NewPartitions { topic: "t".into(), count: 4, assignments: None }];
    assert_eq!(bench.ask(CreatePartitions { topics, validate_only: false }), [Ok(())]);
    assert_eq!(spreads(&bench, None), (0, 0));
}

#[test]
fn fenced_and_yielding_brokers_get_nothing() {
    let mut bench = Bench::with_brokers(3);
    bench.wish(1, Wish::Stop);
    bench.wish(2, Wish::Yield);
    bench.create("t", counts(3, 1)).unwrap();
    assert_eq!(assignments(&bench, None), vec![nodes(&[3]); 3]);
}
