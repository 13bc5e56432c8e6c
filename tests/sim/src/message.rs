//! What the actors say to each other, and to themselves by timer.

use std::fmt;
use std::rc::Rc;
use std::sync::Arc;

use klamm_controller::Probe;
use klamm_metadata::Image;
use klamm_metadata::request::{BrokerRef, Reply, Request};
use klamm_replication::{Acks, AppendError, FetchPosition, ReadError};
use klamm_storage::EpochEnd;
use klamm_types::{NodeId, Offset, PartitionId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Address {
    Controller,
    /// Where committed metadata comes from. Its links fail apart from the controller's.
    MetadataLog,
    /// Whichever process runs as this broker.
    Broker(NodeId),
    /// One run of a broker. Its answers and timers end with it.
    Process(NodeId, u32),
    Producer(usize),
    Consumer(usize),
    /// Creates the topic, causes the faults, and watches the recovery.
    Operator,
}

#[derive(Clone)]
pub struct Envelope {
    pub from: Address,
    pub to: Address,
    pub message: Message,
}

#[derive(Clone, Debug)]
pub enum Message {
    Ask(Request),
    Answer(Reply),
    Metadata(Opaque<Arc<Image>>),
    LinkClosed(NodeId),
    Produce(Produce),
    Produced(Ticket, Result<Offset, AppendError>),
    Fetch(Fetch),
    Fetched(Fetch, Result<Fetched, ReadError>),

    // Timers.
    Tick,
    TermBegins(u32),
    DraftCommitted(u32),
    ProbeEnds(Opaque<Probe>),
    Boot,
    Refetch(PartitionId),
    FlushStep(PartitionId),
    CheckpointStep(PartitionId),
    Fault,
    Ambush(NodeId),
}

/// Pairs an answer with its request.
pub type Ticket = u64;

#[derive(Clone, Debug)]
pub struct Produce {
    pub ticket: Ticket,
    pub partition: PartitionId,
    pub acks: Acks,
    pub batch: Opaque<Rc<[u8]>>,
}

#[derive(Clone, Copy, Debug)]
pub struct Fetch {
    pub ticket: Ticket,
    pub partition: PartitionId,
    pub position: FetchPosition,
    /// With the high watermark that it knows. `None` for a consumer.
    pub follower: Option<(BrokerRef, Offset)>,
    pub bytes_max: usize,
}

#[derive(Clone, Debug)]
pub enum Fetched {
    Records { batches: Opaque<Vec<u8>>, high_watermark: Offset },
    Diverged(EpochEnd),
}

/// Left out of the trace, for its size or because it holds an `Instant`.
#[derive(Clone)]
pub struct Opaque<T>(pub T);

impl<T> fmt::Debug for Opaque<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}
