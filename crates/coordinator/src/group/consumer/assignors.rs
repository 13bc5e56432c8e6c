//! The ways to share partitions out. They are pure functions.

use std::collections::{BTreeMap, BTreeSet};

use klamm_config::Assignor;
use klamm_types::TopicId;

use super::subscriptions::Resolved;
use super::{Partition, Partitions};

pub struct Candidate<'a> {
    /// Its place among the subscriptions.
    pub subscription: usize,
    pub previous: &'a Partitions,
}

/// Topics that exactly the same members want. With equal subscriptions there is just one.
struct Pool {
    members: Vec<usize>,
    topics: Resolved,
}

/// The partitions of each member, in the order of `members`.
pub fn assign(
    assignor: Assignor,
    subscriptions: &[&Resolved],
    members: &[Candidate<'_>],
) -> Vec<Partitions> {
    let pools = pools(subscriptions, members);
    match assignor {
        Assignor::Range => range(&pools, members.len()),
        Assignor::Uniform => uniform(&pools, members),
    }
}

fn pools(subscriptions: &[&Resolved], members: &[Candidate<'_>]) -> Vec<Pool> {
    let mut wanted_by = BTreeMap::<(TopicId, i32), Vec<usize>>::new();
    for (subscription, topics) in subscriptions.iter().enumerate() {
        topics
            .iter()
            .for_each(|(&id, &size)| wanted_by.entry((id, size)).or_default().push(subscription));
    }
    let mut topics_of = BTreeMap::<Vec<usize>, Resolved>::new();
    for ((id, size), subscriptions) in wanted_by {
        topics_of.entry(subscriptions).or_default().insert(id, size);
    }
    let mut subscribers = vec![Vec::new(); subscriptions.len()];
    members.iter().enumerate().for_each(|(at, member)| subscribers[member.subscription].push(at));
    let pools = topics_of.into_iter().map(|(subscriptions, topics)| {
        let mut members: Vec<_> =
            subscriptions.iter().flat_map(|&at| &subscribers[at]).copied().collect();
        members.sort_unstable();
        Pool { members, topics }
    });
    let mut pools: Vec<_> = pools.filter(|pool| !pool.members.is_empty()).collect();
    // Those with the least choice go first.
    pools.sort_by_key(|pool| pool.members.len());
    pools
}

/// A run of each topic for each member, so that topics of one size are split alike and can be joined.
fn range(pools: &[Pool], member_count: usize) -> Vec<Partitions> {
    let mut assigned = vec![Partitions::new(); member_count];
    for Pool { members, topics } in pools {
        for (&topic, &size) in topics {
            let (share, extra) = (size as usize / members.len(), size as usize % members.len());
            let mut partitions = (0..size).map(|index| (topic, index));
            for (rank, &member) in members.iter().enumerate().take(size as usize) {
                assigned[member]
                    .extend(partitions.by_ref().take(share + usize::from(rank < extra)));
            }
        }
    }
    assigned
}

/// Evens the counts out until no single move would help, and otherwise leaves partitions in place.
fn uniform(pools: &[Pool], members: &[Candidate<'_>]) -> Vec<Partitions> {
    let mut loads = vec![0; members.len()];
    let mut shares: Vec<_> =
        pools.iter().map(|pool| Shares::kept(pool, members, &mut loads)).collect();
    shares.iter_mut().for_each(|shares| shares.hand_out(&mut loads));
    // Each move lowers the sum of the squares of the loads, so this ends.
    while shares.iter_mut().map(|shares| shares.even_out(&mut loads)).sum::<usize>() > 0 {}

    let mut assigned = vec![Partitions::new(); members.len()];
    for (member, held) in shares.into_iter().flat_map(|shares| shares.held) {
        assigned[member].extend(held);
    }
    assigned
}

/// How one pool is shared out.
struct Shares {
    held: BTreeMap<usize, Vec<Partition>>,
    free: Partitions,
}

impl Shares {
    fn kept(pool: &Pool, members: &[Candidate<'_>], loads: &mut [usize]) -> Self {
        let all = pool.topics.iter().flat_map(|(&topic, &size)| (0..size).map(move |i| (topic, i)));
        let (mut free, mut held): (Partitions, _) = (all.collect(), BTreeMap::new());
        for &member in &pool.members {
            let previous = members[member].previous.iter().copied();
            let mut kept: Vec<_> = previous.filter(|partition| free.remove(partition)).collect();
            // Moves take from the end, and should take some of each topic.
            kept.sort_unstable_by_key(|&(topic, index)| (index, topic));
            loads[member] += kept.len();
            held.insert(member, kept);
        }
        Self { held, free }
    }

    fn by_load(&self, loads: &[usize]) -> BTreeSet<(usize, usize)> {
        self.held.keys().map(|&member| (loads[member], member)).collect()
    }

    fn hand_out(&mut self, loads: &mut [usize]) {
        let mut takers = self.by_load(loads);
        while let Some((partition, (_, taker))) = self.free.pop_first().zip(takers.pop_first()) {
            self.held.entry(taker).or_default().push(partition);
            loads[taker] += 1;
            takers.insert((loads[taker], taker));
        }
    }

    /// Says how many partitions it moved.
    fn even_out(&mut self, loads: &mut [usize]) -> usize {
        let (mut members, mut moves) = (self.by_load(loads), 0);
        while let Some((most, giver)) = members.pop_last()
            && let Some(&(least, taker)) = members.first()
            && most > least + 1
        {
            // One whose load is all from other pools has nothing to give here.
            let Some(partition) = self.held.entry(giver).or_default().pop() else { continue };
            self.held.entry(taker).or_default().push(partition);
            (loads[giver], loads[taker]) = (most - 1, least + 1);
            members.pop_first();
            members.extend([(most - 1, giver), (least + 1, taker)]);
            moves += 1;
        }
        moves
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    fn run(assignor: Assignor, wants: &[Resolved], previous: &[Partitions]) -> Vec<Partitions> {
        let members = previous.iter().enumerate();
        let members =
            members.map(|(at, previous)| Candidate { subscription: at % wants.len(), previous });
        assign(assignor, &Vec::from_iter(wants), &Vec::from_iter(members))
    }

    fn topics(random: &mut Rng) -> Resolved {
        (0..random.u8(1..6)).map(|id| (TopicId([id; 16]), random.i32(1..20))).collect()
    }

    #[test]
    fn every_partition_goes_to_one_subscriber_and_uniform_leaves_no_move_that_helps() {
        for (seed, assignor) in
            (0..400).zip([Assignor::Uniform, Assignor::Range].into_iter().cycle())
        {
            let mut random = Rng::with_seed(seed);
            let (all, mut assigned) = (topics(&mut random), Vec::new());
            for _ in 0..4 {
                let some = |random: &mut Rng| {
                    all.clone().into_iter().filter(|_| random.u8(..3) > 0).collect()
                };
                let wants: Vec<Resolved> =
                    (0..random.usize(1..4)).map(|_| some(&mut random)).collect();
                assigned.resize(random.usize(wants.len()..12), Partitions::new());
                assigned = run(assignor, &wants, &assigned);

                let wanted: Resolved =
                    wants.iter().flatten().map(|(&id, &size)| (id, size)).collect();
                let expected =
                    wanted.iter().flat_map(|(&id, &size)| (0..size).map(move |i| (id, i)));
                let mut given: Vec<_> = assigned.iter().flatten().copied().collect();
                given.sort();
                assert_eq!(given, Vec::from_iter(expected), "seed {seed}");
                let may_take =
                    |member: usize, topic| wants[member % wants.len()].contains_key(topic);
                for (member, held) in assigned.iter().enumerate() {
                    for (topic, _) in held {
                        let is_poorer = |(other, theirs): (usize, &Partitions)| {
                            may_take(other, topic) && theirs.len() + 1 < held.len()
                        };
                        let is_uneven = assigned.iter().enumerate().any(is_poorer);
                        assert!(may_take(member, topic), "seed {seed}");
                        assert!(assignor == Assignor::Range || !is_uneven, "seed {seed}");
                    }
                }
            }
        }
    }

    #[test]
    fn uniform_moves_only_what_a_new_member_takes_or_an_old_one_leaves() {
        for seed in 0..200 {
            let mut random = Rng::with_seed(seed);
            let wants = [topics(&mut random)];
            let before =
                run(Assignor::Uniform, &wants, &vec![Partitions::new(); random.usize(2..9)]);
            let grown =
                run(Assignor::Uniform, &wants, &[&before[..], &[Partitions::new()]].concat());
            assert!(before.iter().zip(&grown).all(|(old, new)| new.is_subset(old)), "seed {seed}");
            let shrunk = run(Assignor::Uniform, &wants, &before[1..]);
            assert!(
                before[1..].iter().zip(&shrunk).all(|(old, new)| old.is_subset(new)),
                "seed {seed}"
            );
        }
    }

    #[test]
    fn range_splits_topics_of_one_size_alike() {
        let (a, b) = (TopicId([1; 16]), TopicId([2; 16]));
        let assigned =
            run(Assignor::Range, &[[(a, 3), (b, 3)].into()], &vec![Partitions::new(); 2]);
        assert_eq!(
            assigned,
            [[(a, 0), (a, 1), (b, 0), (b, 1)].into(), Partitions::from([(a, 2), (b, 2)])]
        );
    }
}
