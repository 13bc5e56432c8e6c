//! The real coordinator with modelled consumers of both protocols, from a seed. Requests and answers
//! are lost, writes are refused, consumers crash, the log is compacted and the coordinator moves.
//!
//! No partition may ever have two owners, no acknowledged commit may be lost, and once the faults
//! end every partition must find an owner. `KLAMM_SIM_SEEDS` sets the number of runs.

mod classic;
mod consumer;

use std::collections::BTreeMap;
use std::time::Instant;

use fastrand::Rng;

use self::consumer::{Consumer, SESSION};
use super::*;
use crate::group::consumer::{Partition, Partitions};
use crate::runtime::Topics;

const TOPICS: [&str; 4] = ["t", "u", "v", "w"];

#[test]
fn no_partition_is_owned_twice() {
    let seeds = std::env::var("KLAMM_SIM_SEEDS").map_or(300, |count| count.parse().unwrap());
    for seed in 0..seeds {
        assert!(std::panic::catch_unwind(|| run(seed)).is_ok(), "seed {seed}");
    }
}

/// What consumers meet.
struct World {
    bench: Bench,
    random: Rng,
    group: GroupId,
    has_faults: bool,
    acknowledged: BTreeMap<Partition, i64>,
    commits: i64,
}

impl World {
    fn strikes(&mut self, one_in: u32) -> bool {
        self.has_faults && self.random.u32(..one_in) == 0
    }

    /// `None` if the request or its answer is lost.
    fn send<T>(&mut self, request: impl FnOnce(&mut Bench, &GroupId) -> T) -> Option<T> {
        if self.strikes(15) {
            return None;
        }
        self.bench.refuse_next_write = self.strikes(15);
        let answer = request(&mut self.bench, &self.group);
        self.bench.refuse_next_write = false;
        Some(answer).filter(|_| !self.strikes(15))
    }

    fn now(&self) -> Instant {
        self.bench.now()
    }

    fn partitions(&self) -> Partitions {
        self.bench.topics.all().flat_map(|topic| [(topic.id, 0), (topic.id, 1)]).collect()
    }

    fn is_stable_with(&self, members: usize) -> bool {
        let shard = &self.bench.shard;
        shard.list().iter().all(|group| group.state == GroupState::Stable)
            && shard.groups.values().map(Group::member_count).sum::<usize>() == members
    }

    fn move_coordinator(&mut self) {
        self.bench.compact(self.random.usize(..=self.bench.log.len()));
        self.bench.fail_over();
        let mut stored = BTreeMap::new();
        for (name, offsets) in self.bench.shard.fetch(&self.group, None, &self.bench.topics) {
            let topic = self.bench.topics.named(&name).unwrap().id;
            stored.extend(
                offsets.into_iter().map(|(index, at)| ((topic, index.0), at.unwrap().offset.0)),
            );
        }
        assert!(
            self.acknowledged
                .iter()
                .all(|(partition, offset)| stored.get(partition) >= Some(offset))
        );
    }
}

fn run(seed: u64) {
    let mut bench = Bench::new();
    bench.configure(|settings| settings.consumer.timing.session_timeout = SESSION);
    bench.topics.create("v");
    let (random, group, acknowledged) = (Rng::with_seed(seed), "g".into(), BTreeMap::new());
    let mut world = World { bench, random, group, has_faults: true, acknowledged, commits: 0 };
    let classic_share = world.random.choice([0.0, 0.5, 0.8, 1.0]).unwrap();
    let start = |number, world: &mut World| {
        let is_classic = world.random.f64() < classic_share;
        Consumer::start(number, is_classic, world)
    };
    let mut consumers: Vec<_> =
        (0..world.random.usize(1..6)).map(|n| start(n, &mut world)).collect();

    for tick in 0.. {
        world.has_faults = tick < 1500;
        world.bench.refuse_next_write = world.strikes(30);
        world.bench.advance(Duration::from_millis(world.random.u64(..150)));
        world.bench.refuse_next_write = false;
        if world.strikes(150) {
            world.move_coordinator();
        }
        if tick == 700 {
            world.bench.change_topics(|topics| topics.create("w"));
            consumers.iter_mut().for_each(Consumer::ask_for_rebalance);
        }
        // A classic leader holds a partition back until its owner joins again, which one that has
        // crashed or lost it meanwhile never does. No coordinator can know that.
        if tick == 2500 && world.bench.shard.describe(&world.group).is_some() {
            consumers.iter_mut().for_each(Consumer::ask_for_rebalance);
        }
        let number = world.random.usize(..consumers.len());
        if world.strikes(80) {
            if world.random.bool() {
                consumers[number].leave(&mut world);
            }
            consumers[number] = start(number, &mut world);
        }
        if world.strikes(200) {
            consumers[number].frozen_until =
                world.now() + Duration::from_secs(world.random.u64(..20));
        }
        consumers.iter_mut().for_each(|consumer| consumer.check_lease(world.now()));
        consumers[number].act(&mut world);

        let mut owned = Partitions::new();
        let mut all = consumers.iter().flat_map(|consumer| &consumer.owned);
        assert!(all.all(|&partition| owned.insert(partition)), "owned twice at tick {tick}");
        if !world.has_faults && owned == world.partitions() && world.is_stable_with(consumers.len())
        {
            return world.move_coordinator();
        }
        assert!(tick < 4000, "it does not settle: {consumers:?}\n{:?}", world.bench.shard.list());
    }
}
