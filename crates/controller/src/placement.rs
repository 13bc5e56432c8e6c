//! Chooses the brokers for new partitions.

use fastrand::Rng;
use klamm_metadata::{Image, Load, Topic};
use klamm_types::NodeId;

struct Host<'a> {
    id: NodeId,
    rack: Option<&'a str>,
    /// A topic's partitions tend to be equally busy, so evenness within it comes first.
    in_topic: Load,
    in_cluster: Load,
}

impl Host<'_> {
    fn assign(&mut self, is_leader: bool) {
        for load in [&mut self.in_topic, &mut self.in_cluster] {
            load.replicas += 1;
            load.preferred_leaders += usize::from(is_leader);
        }
    }
}

/// Spreads one topic's replicas and leaders over the active brokers, and each partition's
/// replicas over as many racks as there are.
pub(crate) struct Placer<'a> {
    hosts: Vec<Host<'a>>,
}

impl<'a> Placer<'a> {
    pub fn new(image: &'a Image, existing: Option<&Topic>) -> Self {
        let host = |broker: &'a klamm_metadata::Broker| Host {
            id: broker.id(),
            rack: broker.rack(),
            in_topic: Load::default(),
            in_cluster: image.load(broker.id()),
        };
        let mut hosts: Vec<_> = image.brokers().filter(|b| b.is_active()).map(host).collect();
        for state in existing.into_iter().flat_map(|topic| topic.partitions.values()) {
            for host in hosts.iter_mut().filter(|host| state.replicas().contains(&host.id)) {
                let is_leader = state.assignment.preferred_leader() == Some(host.id);
                host.in_topic.replicas += 1;
                host.in_topic.preferred_leaders += usize::from(is_leader);
            }
        }
        Self { hosts }
    }

    pub fn brokers(&self) -> usize {
        self.hosts.len()
    }

    /// One more partition's replicas, leader first. There must be that many brokers.
    pub fn place(&mut self, replicas: usize, random: &mut Rng) -> Vec<NodeId> {
        // Ties fall at random, so that a dead broker's partitions fail over to many others.
        random.shuffle(&mut self.hosts);
        for taken in 0..replicas {
            let (chosen, free) = self.hosts.split_at(taken);
            let best = free.iter().enumerate().min_by_key(|(_, host)| {
                let Host { in_topic, in_cluster, .. } = host;
                let in_rack = chosen.iter().filter(|c| c.rack.is_some() && c.rack == host.rack);
                let [topic_leads, topic_holds, leads, holds, in_rack] = [
                    in_topic.preferred_leaders,
                    in_topic.replicas,
                    in_cluster.preferred_leaders,
                    in_cluster.replicas,
                    in_rack.count(),
                ]
                .map(usize::cast_signed);
                match taken {
                    0 => [0, topic_leads, topic_holds, leads, holds],
                    // One that leads less is about to get a replica as a leader.
                    _ => [in_rack, topic_holds, -topic_leads, holds, -leads],
                }
            });
            let (best, _) = best.expect("the caller counted the brokers");
            self.hosts.swap(taken, taken + best);
            self.hosts[taken].assign(taken == 0);
        }
        let mut chosen: Vec<_> = self.hosts[..replicas].iter().map(|host| host.id).collect();
        random.shuffle(&mut chosen[1..]);
        chosen
    }
}
