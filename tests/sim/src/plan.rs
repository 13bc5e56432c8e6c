//! What a seed decides before its run begins.

use std::time::Duration;

use fastrand::Rng;
use klamm_config::Settings;
use klamm_metadata::request::{Layout, NewTopic};
use klamm_types::{NodeId, PartitionId, PartitionIndex, TopicId};

use crate::world::{ms, pick};

const TOPIC: TopicId = TopicId([7; 16]);

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub brokers: i32,
    pub partitions: i32,
    pub replicas: i16,
    pub min_isr: usize,
    pub flush_messages: Option<u8>,
    pub segment_bytes: u32,
    pub lag_max: Duration,
    /// The longest that a disk takes over one step of a job.
    pub disk_latency: Duration,
    /// The longest that a client waits between two requests.
    pub pace: Duration,
    pub faults_last: Duration,
    /// The faults exceed their budget, and elections may be unclean. All that is left to demand is
    /// that the cluster recovers, with replicas that agree.
    pub is_reckless: bool,
    pub elects_uncleanly: bool,
}

impl Plan {
    pub fn draw(random: &mut Rng) -> Self {
        let brokers = random.i32(3..=5);
        let shapes = [(3, 2), (3, 2), (3, 2), (3, 2), (3, 1), (3, 3), (2, 2), (4, 2), (5, 3)];
        let (replicas, min_isr) = pick(random, &shapes);
        let is_reckless = random.u8(..10) == 0;
        Self {
            brokers,
            partitions: random.i32(1..=3),
            replicas: i16::min(replicas, brokers as i16),
            min_isr,
            flush_messages: pick(random, &[None, None, None, None, Some(1), Some(1), Some(8)]),
            segment_bytes: pick(random, &[400, 1500, 6000, 20_000]),
            lag_max: ms(pick(random, &[600, 1500, 4000])),
            disk_latency: ms(pick(random, &[2, 20, 150])),
            pace: ms(pick(random, &[100, 250, 1000])),
            faults_last: ms(random.u64(6000..16_000)),
            is_reckless,
            elects_uncleanly: is_reckless && random.bool(),
        }
    }

    pub fn nodes(&self) -> impl Iterator<Item = NodeId> + use<> {
        (0..self.brokers).map(NodeId)
    }

    pub fn partition_ids(&self) -> impl Iterator<Item = PartitionId> + use<> {
        (0..self.partitions).map(|index| PartitionId { topic: TOPIC, index: PartitionIndex(index) })
    }

    /// Whether a replica has on its disk whatever it says that it holds.
    pub fn is_durable(&self) -> bool {
        self.flush_messages == Some(1)
    }

    pub fn settings(&self) -> Settings {
        let lag_max = self.lag_max.as_millis().to_string();
        Settings::from_pairs(&[("replica.lag.time.max.ms", &lag_max)]).unwrap()
    }

    pub fn topic(&self) -> NewTopic {
        let settings = [
            ("min.insync.replicas", self.min_isr.to_string()),
            ("internal.segment.bytes", self.segment_bytes.to_string()),
            ("index.interval.bytes", 300.to_string()),
            ("unclean.leader.election.enable", self.elects_uncleanly.to_string()),
        ];
        let flush = self.flush_messages.map(|count| ("flush.messages", count.to_string()));
        let (partitions, replication_factor) = (Some(self.partitions), Some(self.replicas));
        NewTopic {
            id: TOPIC,
            name: "events".parse().unwrap(),
            layout: Layout::Counts { partitions, replication_factor },
            settings: settings.into_iter().chain(flush).map(|(k, v)| (k.into(), v)).collect(),
        }
    }
}
