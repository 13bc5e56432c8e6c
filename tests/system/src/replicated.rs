//! Clusters of several processes. Against Kafka these tests show up as ignored.

pub mod apis;
mod balancer;
mod clients;
mod controllers;
mod damage;
mod dev;
mod disaster;
#[cfg(target_os = "linux")]
mod disks;
mod elections;
pub mod features;
mod forming;
mod founder;
mod groups;
mod isr;
mod lag;
mod logs;
mod metrics;
pub mod moves;
mod observers;
mod placement;
mod quorum;
mod settings;
mod transactions;
mod unawares;
mod undo;
mod upkeep;
pub mod voters;

use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::*;
use klamm_harness::*;

const ALL: [i32; 3] = [1, 2, 3];
const OFFSETS_TOPIC: &str = "__consumer_offsets";
/// A timeout that no test sees run out.
const NEVER_MS: i32 = 600_000;

/// Starts a cluster in which leaders change only when a test makes them.
#[track_caller]
fn started(mut cluster: Cluster, settings: &[(&str, &str)]) -> Cluster {
    cluster.set("auto.leader.rebalance.enable", false);
    for (key, value) in settings {
        cluster.set(key, value);
    }
    cluster.start();
    cluster
}

#[track_caller]
fn three_combined_nodes() -> Cluster {
    started(Cluster::combined(), &[])
}

/// Their controller is a node of its own, so any number of them can fail.
#[track_caller]
fn three_brokers() -> Cluster {
    started(Cluster::separate(3, 1), &[])
}

/// The other two of three nodes, in order.
fn others(node: i32) -> [i32; 2] {
    let mut others = ALL.into_iter().filter(|&other| other != node);
    [others.next().unwrap(), others.next().unwrap()]
}

/// Writes one record to partition 0 with acks=all, and returns its offset.
#[track_caller]
fn write(leader: &Broker, topic: &Topic, value: &str) -> i64 {
    leader.client().append(topic, 0, &Batch::of([value]))
}

/// Writes one record to partition 0 with acks=1, and returns its offset.
#[track_caller]
fn write_to_leader_only(leader: &Broker, topic: &Topic, value: &str) -> i64 {
    let request = produce_request(topic, [(0, &Batch::of([value]))]).with_acks(1);
    let reply = leader.client().produce(latest::<ProduceRequest>(), &request);
    assert_eq!(outcome(reply.error_code), Ok(()));
    reply.base_offset
}

/// Waits until a consumer of partition 0 sees exactly these values.
#[track_caller]
fn assert_serves(broker: &Broker, topic: &Topic, expected: &[&str]) {
    let mut client = broker.client();
    eventually(&format!("broker {} serves {expected:?}", broker.id()), || {
        let reply = client.fetch(latest::<FetchRequest>(), &fetch_request(topic, [(0, 0)]));
        let is_there = reply.high_watermark >= expected.len() as i64;
        is_there.then_some(()).ok_or((outcome(reply.error_code), reply.high_watermark))
    });
    assert_eq!(client.values(topic, 0), expected);
}

/// Waits until these replicas of partition 0 hold the same bytes, however they are cut into files.
#[track_caller]
fn assert_logs_converge(cluster: &Cluster, topic: &Topic, replicas: &[i32]) {
    eventually("the replicas hold the same bytes", || {
        let log = |&id: &i32| cluster[id].segments(&topic.name, 0).ok().map(|all| all.concat());
        let logs: Vec<_> = replicas.iter().map(log).collect();
        let sizes: Vec<_> = logs.iter().map(|log| log.as_ref().map(Vec::len)).collect();
        logs.iter().all(|log| log.is_some() && *log == logs[0]).then_some(()).ok_or(sizes)
    });
}

/// Restarts broker 1. Of a topic on [`ALL`] it is then an in-sync follower of broker 2.
#[track_caller]
fn depose_broker_1(cluster: &mut Cluster, topic: &Topic) -> PartitionState {
    cluster[1].stop();
    cluster[1].start();
    cluster.wait_for(topic, 2, &ALL)
}

/// An acks=all write to partition 0 that has been seen to wait.
struct ParkedWrite(Client, Pending<ProduceRequest>);

impl ParkedWrite {
    #[track_caller]
    fn send(leader: &Broker, topic: &Topic, batch: &Batch) -> Self {
        let mut client = leader.client();
        let sent = client.send(latest::<ProduceRequest>(), &produce_request(topic, [(0, batch)]));
        client.assert_silent();
        Self(client, sent)
    }

    #[track_caller]
    fn finish(mut self) -> Outcome<i64> {
        let reply = self.0.receive(self.1).responses.remove(0).partition_responses.remove(0);
        outcome(reply.error_code).map(|()| reply.base_offset)
    }
}

/// A fetch of partition 0 that has been seen to wait, and that no timeout will end.
struct ParkedFetch(Client, Pending<FetchRequest>);

impl ParkedFetch {
    #[track_caller]
    fn send(broker: &Broker, topic: &Topic, offset: i64) -> Self {
        let mut client = broker.client();
        let request = fetch_in_epoch(topic, offset, client.state(topic).leader_epoch);
        let request = request.with_min_bytes(1).with_max_wait_ms(NEVER_MS);
        let sent = client.send(latest::<FetchRequest>(), &request);
        client.assert_silent();
        Self(client, sent)
    }

    #[track_caller]
    fn finish(mut self) -> PartitionData {
        self.0.receive(self.1).responses.remove(0).partitions.remove(0)
    }
}

/// The fetch of a consumer that believes partition 0 to be in this leader epoch.
fn fetch_in_epoch(topic: &Topic, offset: i64, leader_epoch: i32) -> FetchRequest {
    let mut request = fetch_request(topic, [(0, offset)]);
    request.topics[0].partitions[0].current_leader_epoch = leader_epoch;
    request
}

fn values_in(reply: &PartitionData) -> Vec<String> {
    let batches = StoredBatch::decode_all(&reply.records);
    batches.iter().flat_map(|batch| &batch.records).map(Record::text).collect()
}
