//! Fetches single batches from all over a partition, as readers that jump about do.

use anyhow::{Context, Result, ensure};
use clap::Args;
use klamm_protocol::messages::FetchRequest;
use klamm_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use klamm_records::batches;
use klamm_types::Offset;
use serde_json::{Value, json};

use crate::consume::FETCH_VERSION;
use crate::link::check;
use crate::topic::Target;

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    target: Target,
    /// The end offset of partition 0.
    #[arg(long)]
    end: i64,
    #[arg(long)]
    requests: u32,
    /// The same seed asks for the same offsets.
    #[arg(long)]
    seed: u64,
}

pub fn run(options: &Options) -> Result<Value> {
    let leaders = options.target.leaders()?;
    let leader = leaders.iter().find(|leader| leader.partitions.contains(&0));
    let leader = leader.context("there is no partition 0")?;
    let mut link = leader.connect()?;
    let mut random = fastrand::Rng::with_seed(options.seed);
    for _ in 0..options.requests {
        let offset = Offset(random.i64(0..options.end));
        let wanted = FetchPartition::default().with_fetch_offset(offset.0);
        let topic = FetchTopic::default().with_topic_id(leader.topic.into());
        let topics = vec![topic.with_partitions(vec![wanted.with_partition_max_bytes(1)])];
        let reply = link.call(FETCH_VERSION, &FetchRequest::default().with_topics(topics))?;
        let mut partitions = reply.responses.iter().flat_map(|topic| &topic.partitions);
        let data = partitions.next().context("the reply has no partition")?;
        check(data.error_code)?;
        let first = batches(data.records.as_deref().unwrap_or_default()).next();
        let header = *first.context("the reply has no batch")??.header();
        let holds_it = (header.base_offset()..header.next_offset()).contains(&offset);
        ensure!(holds_it, "the reply lacks offset {offset}");
    }
    Ok(json!({"requests": options.requests}))
}
