//! Fetches as the Java consumer does by default, in a session, but looks at no record.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Args;
use klamm_protocol::messages::FetchRequest;
use klamm_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use klamm_records::{Batch, BatchError, batches};
use klamm_types::Offset;
use serde_json::{Value, json};

use crate::link::{Link, check};
use crate::side_by_side;
use crate::topic::{Leader, Target};

pub const FETCH_VERSION: i16 = 17;
const PARTITION_BYTES_MAX: i32 = 1 << 20;
const REPLY_BYTES_MAX: i32 = 50 << 20;
const WAIT_MS: i32 = 500;

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    target: Target,
    /// Each reads everything.
    #[arg(long)]
    consumers: usize,
    /// The most bytes a second that each reads, shared evenly by the leaders.
    #[arg(long)]
    rate: Option<f64>,
}

#[derive(Default)]
struct Position {
    next: Offset,
    /// `None` until the leader has said.
    end: Option<Offset>,
}

/// Reads one leader's partitions from offset zero on.
pub struct Reader<'a> {
    leader: &'a Leader,
    link: Link,
    session: (i32, i32),
    positions: BTreeMap<i32, Position>,
    /// The partitions whose position the leader has yet to hear.
    untold: Vec<i32>,
}

impl<'a> Reader<'a> {
    pub fn new(leader: &'a Leader) -> Result<Self> {
        let positions = leader.partitions.iter().map(|&index| (index, Position::default()));
        let (positions, untold) = (positions.collect(), leader.partitions.clone());
        Ok(Self { leader, link: leader.connect()?, session: (0, 0), positions, untold })
    }

    fn is_at_end(&self) -> bool {
        self.positions.values().all(|position| position.end == Some(position.next))
    }

    fn request(&mut self) -> FetchRequest {
        let partitions = self.untold.drain(..).map(|index| {
            let partition = FetchPartition::default().with_partition(index);
            let partition = partition.with_partition_max_bytes(PARTITION_BYTES_MAX);
            partition.with_fetch_offset(self.positions[&index].next.0)
        });
        let topic = FetchTopic::default().with_topic_id(self.leader.topic.into());
        let topic = Some(topic.with_partitions(partitions.collect()));
        FetchRequest::default()
            .with_session_id(self.session.0)
            .with_session_epoch(self.session.1)
            .with_max_wait_ms(WAIT_MS)
            .with_min_bytes(1)
            .with_max_bytes(REPLY_BYTES_MAX)
            .with_topics(topic.into_iter().filter(|topic| !topic.partitions.is_empty()).collect())
    }

    pub fn fetch(&mut self, mut visit: impl FnMut(&Batch<'_>) -> Result<()>) -> Result<()> {
        let request = self.request();
        let reply = self.link.call(FETCH_VERSION, &request)?;
        check(reply.error_code)?;
        ensure!(reply.session_id != 0, "the broker gives no session");
        self.session = (reply.session_id, self.session.1 + 1);
        for data in reply.responses.iter().flat_map(|topic| &topic.partitions) {
            check(data.error_code)?;
            let position = self.positions.get_mut(&data.partition_index);
            let position = position.context("the reply has another partition")?;
            position.end = Some(Offset(data.high_watermark));
            let before = position.next;
            // Kafka may end with a part of a batch.
            let all = batches(data.records.as_deref().unwrap_or_default());
            for batch in all.filter(|batch| !matches!(batch, Err(BatchError::Truncated))) {
                let batch = batch?;
                ensure!(batch.header().base_offset() == position.next, "the offsets have a gap");
                position.next = batch.header().next_offset();
                visit(&batch)?;
            }
            self.untold.extend((position.next > before).then_some(data.partition_index));
        }
        Ok(())
    }

    /// Lets the broker forget the session, so that it has room for those of later runs.
    pub fn close(mut self) -> Result<()> {
        let request = FetchRequest::default().with_session_id(self.session.0);
        self.link.call(FETCH_VERSION, &request.with_session_epoch(-1)).map(drop)
    }
}

pub fn run(options: &Options) -> Result<Value> {
    let leaders = options.target.leaders()?;
    let readers = leaders.iter().cycle().take(leaders.len() * options.consumers).map(Reader::new);
    let readers = readers.collect::<Result<Vec<_>>>()?;
    let started = Instant::now();
    let finished = side_by_side(readers, |mut reader| {
        let (mut records, mut bytes) = (0, 0);
        while !reader.is_at_end() {
            reader.fetch(|batch| {
                records += i64::from(batch.header().record_count());
                bytes += batch.header().size();
                Ok(())
            })?;
            if let Some(rate) = options.rate {
                let due = Duration::from_secs_f64((bytes * leaders.len()) as f64 / rate);
                sleep(due.saturating_sub(started.elapsed()));
            }
        }
        Ok((records, reader))
    })?;
    let seconds = started.elapsed().as_secs_f64();
    let (records, readers): (Vec<_>, Vec<_>) = finished.into_iter().unzip();
    readers.into_iter().try_for_each(Reader::close)?;
    Ok(json!({"records": records.iter().sum::<i64>(), "seconds": seconds}))
}
