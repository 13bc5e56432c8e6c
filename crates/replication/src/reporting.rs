//! The metrics of partitions and topics.

use std::sync::atomic::Ordering::Relaxed;

use klamm_metadata::PartitionState;
use klamm_types::NodeId;
use metrics::{counter, describe_counter, describe_gauge, gauge};

use crate::Replicas;
use crate::partition::Slot;

const ISR_SHRINKS: &str = "kafka_server_replicamanager_isrshrinks_total";
const ISR_EXPANDS: &str = "kafka_server_replicamanager_isrexpands_total";

/// Only the leader counts a change, so that a sum over brokers counts it once.
pub(crate) fn count_isr_change(node: NodeId, old: &PartitionState, new: &PartitionState) {
    if new.leader == Some(node) {
        if old.isr.iter().any(|member| !new.isr.contains(member)) {
            counter!(ISR_SHRINKS).increment(1);
        }
        if !old.isr.is_empty() && new.isr.iter().any(|member| !old.isr.contains(member)) {
            counter!(ISR_EXPANDS).increment(1);
        }
    }
}

/// Makes the counters appear before their first event.
pub(crate) fn declare_counters() {
    describe_counter!(ISR_SHRINKS, "Times that the ISR of a partition led here lost a member.");
    describe_counter!(ISR_EXPANDS, "Times that the ISR of a partition led here gained a member.");
    counter!(ISR_SHRINKS).increment(0);
    counter!(ISR_EXPANDS).increment(0);
}

#[derive(Default)]
struct Census {
    partitions: i64,
    leaders: i64,
    failed: i64,
    under_replicated: i64,
    at_min_isr: i64,
    under_min_isr: i64,
    lag_max: i64,
}

impl Replicas {
    /// Reports the present state to the current recorder. Meant for one that lasts one scrape.
    pub fn report_metrics(&self) {
        let view = self.view();
        let mut census = Census::default();
        for partition in view.partitions() {
            let guarded = partition.guarded.lock();
            census.partitions += 1;
            census.failed += i64::from(matches!(guarded.slot, Slot::Failed));
            if let Slot::Online(replica) = &guarded.slot
                && replica.leader_epoch().is_some()
            {
                let state = replica.state();
                census.leaders += 1;
                census.under_replicated += i64::from(state.is_under_replicated());
                census.at_min_isr += i64::from(state.isr.len() == state.min_isr);
                census.under_min_isr += i64::from(state.is_under_min_isr());
                census.lag_max = census.lag_max.max(replica.follower_lag().unwrap_or(0));
            }
        }
        for (name, value, help) in [
            ("partitioncount", census.partitions, "Partitions with a replica here."),
            ("leadercount", census.leaders, "Partitions led here."),
            ("offlinereplicacount", census.failed, "Replicas here whose log cannot be used."),
            (
                "underreplicatedpartitions",
                census.under_replicated,
                "Led here, with a replica out of sync.",
            ),
            (
                "atminisrpartitioncount",
                census.at_min_isr,
                "Led here, with no in-sync replica to spare.",
            ),
            ("underminisrpartitioncount", census.under_min_isr, "Led here, and unable to commit."),
        ] {
            let name = format!("kafka_server_replicamanager_{name}");
            describe_gauge!(name.clone(), help);
            gauge!(name).set(value as f64);
        }
        let lag = "klamm_replica_lag_max_records";
        describe_gauge!(lag, "The most records that a follower of a partition led here lacks.");
        gauge!(lag).set(census.lag_max as f64);

        for topic in view.topics.values() {
            let traffic = &topic.traffic;
            for (name, count, help) in [
                ("bytesin", &traffic.bytes_in, "Bytes of batches taken from producers."),
                ("messagesin", &traffic.records_in, "Records taken from producers."),
                ("bytesout", &traffic.bytes_out, "Bytes of batches sent to consumers."),
            ] {
                let name = format!("kafka_server_brokertopicmetrics_{name}_total");
                describe_counter!(name.clone(), help);
                counter!(name, "topic" => topic.name.to_string()).absolute(count.load(Relaxed));
            }
        }
    }
}
