//! Sends the same few requests again and again.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;
use bytes::Bytes;
use clap::{Args, ValueEnum};
use fastrand::Rng;
use klamm_protocol::messages::ProduceRequest;
use klamm_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use klamm_records::BatchBuilder;
use klamm_types::{Compression, Timestamp, TopicId};
use serde_json::{Value, json};

use crate::link::{Link, check, frame};
use crate::side_by_side;
use crate::topic::{Leader, Target};

const PRODUCE_VERSION: i16 = 13;
/// The clients' default for `max.request.size`.
const REQUEST_BYTES_MAX: usize = 1 << 20;

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    target: Target,
    #[arg(long)]
    record_bytes: usize,
    #[arg(long)]
    batch_records: u64,
    /// A request has one batch for each of this many partitions, as far as they fit in 1 MiB.
    #[arg(long)]
    request_batches: usize,
    #[arg(long, default_value = "none")]
    codec: Codec,
    /// Each is a thread for each leader.
    #[arg(long)]
    producers: usize,
    /// Of each thread, which uses them in turn.
    #[arg(long)]
    connections: usize,
    /// Requests, of each thread.
    #[arg(long)]
    in_flight: usize,
    /// It stops after this many, or after `--seconds`.
    #[arg(long)]
    records: u64,
    #[arg(long)]
    seconds: f64,
}

#[derive(Clone, Copy, ValueEnum)]
enum Codec {
    None,
    Lz4,
    Zstd,
}

pub fn request(topic: TopicId, batches: impl Iterator<Item = (i32, Bytes)>) -> Result<Bytes> {
    let data = batches.map(|(index, batch)| {
        PartitionProduceData::default().with_index(index).with_records(Some(batch))
    });
    let data =
        TopicProduceData::default().with_topic_id(topic.into()).with_partition_data(data.collect());
    let request = ProduceRequest::default().with_acks(-1).with_timeout_ms(60_000);
    frame(PRODUCE_VERSION, &request.with_topic_data(vec![data]))
}

/// Waits for the next reply, and gives how many batches it acknowledges.
pub fn acknowledged(link: &mut Link) -> Result<u64> {
    let reply = link.receive::<ProduceRequest>(PRODUCE_VERSION)?;
    let mut results = reply.responses.iter().flat_map(|topic| &topic.partition_responses);
    results.try_fold(0, |count, result| check(result.error_code).map(|()| count + 1))
}

/// Like a log's lines, so that it compresses as they do.
fn text(size: usize, random: &mut Rng) -> Vec<u8> {
    const FIELDS: [&str; 6] = ["customer", "order", "status", "warehouse", "quantity", "elapsed"];
    let mut text = Vec::new();
    while text.len() < size {
        let field = FIELDS[random.usize(..FIELDS.len())];
        text.extend(format!("\"{field}\":{},", random.u16(..)).bytes());
    }
    text.truncate(size);
    text
}

fn batch(options: &Options) -> Bytes {
    let (mut random, now) = (Rng::with_seed(0), Timestamp::now());
    let mut batch = BatchBuilder::new().compression(match options.codec {
        Codec::None => Compression::None,
        Codec::Lz4 => Compression::Lz4,
        Codec::Zstd => Compression::Zstd,
    });
    for _ in 0..options.batch_records {
        batch.push(now, None, Some(&text(options.record_bytes, &mut random)));
    }
    batch.finish().into()
}

/// A frame, and how many records it holds.
type Request = (Bytes, u64);

/// Together they have one batch for each of the leader's partitions.
fn requests(leader: &Leader, batch: &Bytes, options: &Options) -> Result<Vec<Request>> {
    let width = (REQUEST_BYTES_MAX / batch.len()).clamp(1, options.request_batches);
    let to = |partitions: &[i32]| {
        let frame = request(leader.topic, partitions.iter().map(|&index| (index, batch.clone())))?;
        Ok((frame, partitions.len() as u64 * options.batch_records))
    };
    leader.partitions.chunks(width).map(to).collect()
}

struct Producer<'a> {
    links: Vec<Link>,
    requests: &'a [Request],
    /// Producers begin far apart, as they would be by chance.
    first: usize,
}

impl Producer<'_> {
    /// Gives how many batches were acknowledged.
    fn run(mut self, in_flight: usize, may_send: impl Fn(u64) -> bool) -> Result<u64> {
        let (mut awaited, mut batches) = (VecDeque::new(), 0);
        let turns = (0..self.links.len()).cycle();
        for ((frame, records), link) in self.requests.iter().cycle().skip(self.first).zip(turns) {
            if awaited.len() == in_flight
                && let Some(oldest) = awaited.pop_front()
            {
                batches += acknowledged(&mut self.links[oldest])?;
            }
            if !may_send(*records) {
                break;
            }
            self.links[link].send(frame)?;
            awaited.push_back(link);
        }
        for link in awaited {
            batches += acknowledged(&mut self.links[link])?;
        }
        Ok(batches)
    }
}

pub fn run(options: &Options) -> Result<Value> {
    let (leaders, batch) = (options.target.leaders()?, batch(options));
    let requests = leaders.iter().map(|leader| requests(leader, &batch, options));
    let requests = requests.collect::<Result<Vec<_>>>()?;
    let mut producers = Vec::new();
    for (leader, requests) in leaders.iter().zip(&requests) {
        for number in 0..options.producers {
            let links = (0..options.connections).map(|_| leader.connect());
            let first = number * requests.len() / options.producers;
            producers.push(Producer { links: links.collect::<Result<_>>()?, requests, first });
        }
    }

    let (started, sent) = (Instant::now(), AtomicU64::new(0));
    let end = started + Duration::from_secs_f64(options.seconds);
    let may_send = |records| {
        let add = |sent| (sent < options.records).then_some(sent + records);
        Instant::now() < end && sent.fetch_update(Relaxed, Relaxed, add).is_ok()
    };
    let batches = side_by_side(producers, |producer| producer.run(options.in_flight, may_send))?;
    Ok(json!({
        "sent": sent.load(Relaxed),
        "records": batches.iter().sum::<u64>() * options.batch_records,
        "seconds": started.elapsed().as_secs_f64(),
        "request_bytes": requests[0][0].0.len(),
        "request_records": requests[0][0].1,
    }))
}
