//! Which partitions a transaction has. A partition is stored here before anything is written to it.

use std::collections::BTreeSet;
use std::sync::Arc;

use klamm_protocol::ErrorCode;
use klamm_types::{Producer, TransactionVersion};

use super::shard::Parked;
use super::{Partition, Shard, State, Step, Transaction, TransactionalId};
use crate::runtime::Ticket;

/// Safely below the default `max.message.bytes`: a transaction that began must be able to end.
const PARTITIONS_BYTES_MAX: usize = 512 << 10;
/// Its id and some lengths.
const TOPIC_OVERHEAD_BYTES: usize = 28;

#[derive(Clone, Debug)]
pub struct Enlist {
    pub producer: Producer,
    pub version: TransactionVersion,
    pub partitions: Vec<Partition>,
}

impl Shard {
    /// Begins a transaction, unless one is ongoing.
    pub fn enlist(
        &mut self,
        id: &TransactionalId,
        enlist: Enlist,
        ticket: Ticket<()>,
        step: &mut Step,
    ) {
        let is_next = |last: &Transaction| {
            matches!(last.state, State::Prepare(_)) && last.successor() == enlist.producer
        };
        if self.transactions.get(id).is_some_and(is_next) {
            return self.park(id, Parked::Enlist(enlist, ticket), step);
        }
        let version = enlist.version;
        let enlisted =
            self.ready_for(id, enlist.producer).and_then(|known| grow(known, enlist, step));
        let answer = enlisted.map(|grown| match grown {
            Some(new) => self.write(id, Some(new), step),
            None if version == TransactionVersion::One => self.prove_leadership(step),
            None => {}
        });
        let answer = self.stand_by(answer, step);
        step.reply(ticket, answer);
    }

    /// Says of each partition whether the producer's ongoing transaction has it.
    pub fn verify(
        &mut self,
        id: &TransactionalId,
        producer: Producer,
        partitions: Vec<Partition>,
        step: &mut Step,
    ) -> Result<Vec<bool>, ErrorCode> {
        let verdicts = self.match_by_name(id, producer, partitions, step);
        if verdicts.as_ref().is_ok_and(|each| each.contains(&false)) {
            self.prove_leadership(step);
        }
        self.stand_by(verdicts, step)
    }

    /// Producers add partitions by name, and do not add one again when its topic is replaced. So
    /// the new topic's joins the transaction here.
    fn match_by_name(
        &mut self,
        id: &TransactionalId,
        producer: Producer,
        mut partitions: Vec<Partition>,
        step: &mut Step,
    ) -> Result<Vec<bool>, ErrorCode> {
        let known = self.ready_for(id, producer)?;
        if partitions.iter().all(|partition| known.partitions.contains(partition)) {
            return Ok(vec![true; partitions.len()]);
        }
        let by_name = BTreeSet::from_iter(known.partitions.iter().map(|(t, at)| (&t.name, *at)));
        let is_in = |(topic, index): &Partition| by_name.contains(&(&topic.name, *index));
        let verdicts = partitions.iter().map(is_in).collect();
        partitions.retain(is_in);
        if !partitions.is_empty()
            && let Some(grown) =
                grow(known, Enlist { producer, version: known.version, partitions }, step)?
        {
            self.write(id, Some(grown), step);
        }
        Ok(verdicts)
    }

    fn ready_for(&self, id: &str, producer: Producer) -> Result<&Transaction, ErrorCode> {
        let known = self.find(id)?;
        known.check_producer(producer)?;
        match known.state {
            State::Prepare(_) => Err(ErrorCode::ConcurrentTransactions),
            State::Empty | State::Ongoing | State::Complete(_) => Ok(known),
        }
    }

    pub(super) fn find(&self, id: &str) -> Result<&Transaction, ErrorCode> {
        if id.is_empty() {
            return Err(ErrorCode::InvalidRequest);
        }
        self.transactions.get(id).ok_or(ErrorCode::InvalidProducerIdMapping)
    }
}

/// `None` if nothing changes.
fn grow(
    known: &Transaction,
    enlist: Enlist,
    step: &Step,
) -> Result<Option<Transaction>, ErrorCode> {
    let is_ongoing = known.state == State::Ongoing;
    if is_ongoing && enlist.partitions.iter().all(|partition| known.partitions.contains(partition))
    {
        return Ok(None);
    }
    let partitions: BTreeSet<_> =
        known.partitions.iter().cloned().chain(enlist.partitions).collect();
    if stored_bytes(&partitions) > PARTITIONS_BYTES_MAX {
        return Err(ErrorCode::PolicyViolation);
    }
    Ok(Some(Transaction {
        former: None,
        state: State::Ongoing,
        partitions: Arc::new(partitions),
        started_at: if is_ongoing { known.started_at } else { Some(step.timestamp) },
        version: enlist.version,
        ..known.clone()
    }))
}

fn stored_bytes(partitions: &BTreeSet<Partition>) -> usize {
    let mut last = None;
    let topics = partitions.iter().filter(|(topic, _)| last.replace(topic) != Some(topic));
    topics.map(|(topic, _)| topic.name.len() + TOPIC_OVERHEAD_BYTES).sum::<usize>()
        + 4 * partitions.len()
}
