//! The invariants, and the record of what is committed that they are checked against.
//!
//! A record is committed once any replica's high watermark has passed it. The ledger only grows.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};

use klamm_metadata::PartitionState;
use klamm_replication::Replica;
use klamm_storage::Log;
use klamm_types::{LeaderEpoch, NodeId, Offset, PartitionId};

#[derive(Clone, Copy, Debug)]
pub enum Invariant {
    /// What was acknowledged at acks=all is committed at the offset given, and never cut.
    AcknowledgedRecordsSurvive,
    /// A producer's records are committed at most once, in the order of their making.
    RecordsAreOnceAndInOrder,
    ReplicasAgreeBelowHighWatermark,
    /// They hold every committed record, unless they lost data and have yet to say so.
    InSyncAndEligibleAreComplete,
    ConsumedRecordsNeverChange,
    /// Once faults end there are leaders, full ISRs and progress, and all logs become the same.
    ClusterRecovers,
    /// No crash leaves a log that cannot be opened, written or read.
    LogsStayUsable,
}

impl Invariant {
    #[track_caller]
    pub fn require(self, holds: bool, evidence: impl FnOnce() -> String) {
        assert!(holds, "{self:?} is violated: {}", evidence());
    }
}

/// What a record carries. No two are alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Value {
    pub producer: u8,
    pub number: u32,
}

impl Value {
    pub fn to_bytes(self) -> [u8; 5] {
        let [a, b, c, d] = self.number.to_be_bytes();
        [self.producer, a, b, c, d]
    }

    fn from_bytes([producer, number @ ..]: [u8; 5]) -> Self {
        Self { producer, number: u32::from_be_bytes(number) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub offset: Offset,
    pub epoch: LeaderEpoch,
    value: Value,
}

pub fn entries(batches: &[u8]) -> Vec<Entry> {
    let mut entries = Vec::new();
    for batch in klamm_records::batches(batches) {
        let batch = batch.expect("a log gives sound batches");
        let epoch = batch.header().leader_epoch().expect("a leader has stamped it");
        let visited = batch.for_each_record(usize::MAX, |record| {
            let value = Value::from_bytes(record.value.unwrap().try_into().unwrap());
            entries.push(Entry { offset: record.offset, epoch, value });
            ControlFlow::<()>::Continue(())
        });
        visited.expect("a log gives sound records");
    }
    entries
}

pub fn read(log: &Log, mut offsets: Range<Offset>) -> Vec<Entry> {
    let mut all = Vec::new();
    while !offsets.is_empty() {
        let bytes = log.read_bytes(offsets.clone(), usize::MAX);
        Invariant::LogsStayUsable.require(bytes.as_ref().is_ok_and(|b| !b.is_empty()), || {
            format!("reading {offsets:?} gave {bytes:?}")
        });
        all.extend(entries(&bytes.unwrap()));
        offsets.start = all[all.len() - 1].offset.next();
    }
    all
}

/// Whether the log has the record at `offset` that the leader of `epoch` wrote, and therefore
/// all those before it.
pub fn holds(log: &Log, offset: Offset, epoch: LeaderEpoch) -> bool {
    offset < log.end() && log.epoch_at(offset) == Some(epoch)
}

/// It stays empty in a reckless run, where nothing is promised.
pub struct Ledger {
    is_kept: bool,
    committed: BTreeMap<PartitionId, Vec<Entry>>,
    last_numbers: BTreeMap<u8, u32>,
    /// How far each open log has been compared with `committed`.
    compared: BTreeMap<(NodeId, PartitionId), Offset>,
}

impl Ledger {
    pub fn new(is_kept: bool) -> Self {
        let (committed, last_numbers, compared) = Default::default();
        Self { is_kept, committed, last_numbers, compared }
    }

    pub fn committed(&self, id: PartitionId) -> &[Entry] {
        self.committed.get(&id).map_or(&[], Vec::as_slice)
    }

    /// The next process's logs are compared from their start.
    pub fn forget(&mut self, node: NodeId) {
        self.compared.retain(|&(owner, _), _| owner != node);
    }

    /// Reads what the replica's high watermark has newly passed. True if that commits anything.
    pub fn audit(&mut self, node: NodeId, id: PartitionId, replica: &Replica) -> bool {
        if !self.is_kept {
            return false;
        }
        let (index, high_watermark) = (id.index, replica.high_watermark());
        let compared = self.compared.insert((node, id), high_watermark).unwrap_or_default();
        Invariant::AcknowledgedRecordsSurvive.require(compared <= high_watermark, || {
            format!("broker {node} cut partition {index} from {compared} to {high_watermark}")
        });
        let committed = self.committed.entry(id).or_default();
        let known = committed.len();
        for entry in read(replica.log(), compared..high_watermark) {
            if let Some(first) = committed.get(entry.offset.0 as usize) {
                Invariant::ReplicasAgreeBelowHighWatermark.require(*first == entry, || {
                    format!("in partition {index}, broker {node} has {entry:?} for {first:?}")
                });
                continue;
            }
            let last = self.last_numbers.insert(entry.value.producer, entry.value.number);
            Invariant::RecordsAreOnceAndInOrder.require(last < Some(entry.value.number), || {
                format!("in partition {index}, {entry:?} follows number {last:?}")
            });
            committed.push(entry);
        }
        committed.len() > known
    }

    pub fn is_held_by(&self, id: PartitionId, log: &Log) -> bool {
        self.committed(id).last().is_none_or(|last| holds(log, last.offset, last.epoch))
    }

    /// For a replica whose registration is the current one.
    pub fn check_complete(&self, node: NodeId, id: PartitionId, log: &Log, state: &PartitionState) {
        let is_trusted = state.isr.contains(&node) || state.eligible.contains(&node);
        Invariant::InSyncAndEligibleAreComplete.require(
            !is_trusted || self.is_held_by(id, log),
            || {
                let (index, end, last) = (id.index, log.end(), self.committed(id).last());
                format!(
                    "in partition {index}, broker {node} ends at {end} without {last:?}: {state:?}"
                )
            },
        );
    }

    pub fn check_acknowledged(&self, id: PartitionId, base: Offset, values: &[Value]) {
        let found = self.committed(id).iter().skip(base.0 as usize).take(values.len());
        let found: Vec<_> = found.map(|entry| entry.value).collect();
        Invariant::AcknowledgedRecordsSurvive.require(found == values, || {
            format!("partition {} has {found:?} at offset {base}, not {values:?}", id.index)
        });
    }

    pub fn check_consumed(&self, id: PartitionId, entries: &[Entry]) {
        for entry in entries.iter().filter(|_| self.is_kept) {
            let committed = self.committed(id).get(entry.offset.0 as usize);
            Invariant::ConsumedRecordsNeverChange.require(committed == Some(entry), || {
                format!("{entry:?} was read from partition {}, which has {committed:?}", id.index)
            });
        }
    }
}
