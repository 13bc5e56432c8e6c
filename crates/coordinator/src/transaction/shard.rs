//! Holds the transactions, with their deadlines and the requests that wait for them.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use klamm_config::TransactionSettings;
use klamm_protocol::ErrorCode;
use klamm_types::Producer;

use super::end::Cause;
use super::outbox::Outbox;
use super::{Enlist, Init, State, Step, Transaction, TransactionRecord, TransactionalId};
use crate::runtime::{Machine, Ticket};
use crate::timers::Timers;

/// How long a request waits for the markers of the last transaction. They usually take one round
/// of replication, which is far less than a client's pause before a retry.
const PARKED_TIME_MAX: Duration = Duration::from_millis(250);
/// For each transactional id.
const PARKED_MAX: usize = 64;
/// The pause after the log has refused an abort or a tombstone.
const RETRY_DELAY: Duration = Duration::from_secs(1);

pub struct Shard {
    pub(super) transactions: BTreeMap<TransactionalId, Transaction>,
    pub(super) outbox: Outbox,
    pub(super) settings: TransactionSettings,
    /// When each transaction times out, or its id expires.
    deadlines: Timers<TransactionalId>,
    parked: BTreeMap<TransactionalId, Vec<Parked>>,
    parked_until: Timers<TransactionalId>,
}

pub(super) enum Parked {
    Init(Init, Ticket<Producer>),
    Enlist(Enlist, Ticket<()>),
}

impl Parked {
    fn give_up(self, step: &mut Step) {
        let busy = ErrorCode::ConcurrentTransactions;
        match self {
            Self::Init(_, ticket) => step.reply(ticket, Err(busy)),
            Self::Enlist(_, ticket) => step.reply(ticket, Err(busy)),
        }
    }
}

impl Shard {
    pub fn new(settings: &TransactionSettings) -> Self {
        let (transactions, outbox, deadlines, parked, parked_until) = Default::default();
        Self { transactions, outbox, settings: settings.clone(), deadlines, parked, parked_until }
    }

    pub fn transaction(&self, id: &str) -> Option<&Transaction> {
        self.transactions.get(id)
    }

    pub fn transactions(&self) -> impl Iterator<Item = (&TransactionalId, &Transaction)> {
        self.transactions.iter()
    }

    /// The one way to change a transaction.
    pub(super) fn write(
        &mut self,
        id: &TransactionalId,
        new: Option<Transaction>,
        step: &mut Step,
    ) {
        let new = new.map(|new| Transaction { updated_at: step.timestamp, ..new });
        let old = self.set(id, new.clone());
        self.schedule(id, Duration::ZERO, step);
        step.write(TransactionRecord(id.clone(), new), TransactionRecord(id.clone(), old));
    }

    /// Deletes an id that nobody can have. The step's replies then wait for every replica in sync,
    /// which they do in vain if another broker has taken over.
    ///
    /// What looks like a retry needs it under the protocol whose transactions share an epoch: it
    /// may be of a later one that only a successor knows.
    pub(super) fn prove_leadership(&mut self, step: &mut Step) {
        self.write(&"".into(), None, step);
    }

    /// A producer that is refused for what the state says gives its transaction up, and may send
    /// the records again. So the state must be the latest, or a successor may have committed them.
    pub(super) fn stand_by<T>(
        &mut self,
        answer: Result<T, ErrorCode>,
        step: &mut Step,
    ) -> Result<T, ErrorCode> {
        use ErrorCode::{InvalidProducerIdMapping, InvalidTxnState, ProducerFenced};
        if matches!(answer, Err(InvalidProducerIdMapping | InvalidTxnState | ProducerFenced)) {
            self.prove_leadership(step);
        }
        answer
    }

    fn set(&mut self, id: &TransactionalId, new: Option<Transaction>) -> Option<Transaction> {
        match new {
            Some(new) => self.transactions.insert(id.clone(), new),
            None => self.transactions.remove(id),
        }
    }

    /// The times in a record are by some coordinator's clock, which may be ahead of this one.
    fn schedule(&mut self, id: &TransactionalId, soonest: Duration, step: &Step) {
        let lifetime = self.transactions.get(id).and_then(|known| match known.state {
            State::Ongoing => Some((known.started_at.unwrap_or(known.updated_at), known.timeout)),
            State::Prepare(_) => None,
            State::Empty | State::Complete(_) => Some((known.updated_at, self.settings.id_expiry)),
        });
        match lifetime {
            Some((since, span)) => {
                let left = span.saturating_sub(step.timestamp.since(since));
                self.deadlines.set(id.clone(), step.now + left.max(soonest));
            }
            None => self.deadlines.cancel(id),
        }
    }

    pub(super) fn park(&mut self, id: &TransactionalId, request: Parked, step: &mut Step) {
        let parked = self.parked.entry(id.clone()).or_default();
        if parked.len() >= PARKED_MAX {
            return request.give_up(step);
        }
        parked.push(request);
        self.parked_until.set_if_unset(id.clone(), step.now + PARKED_TIME_MAX);
    }

    pub(super) fn unpark(&mut self, id: &TransactionalId, step: &mut Step) {
        self.parked_until.cancel(id);
        for request in self.parked.remove(id).into_iter().flatten() {
            match request {
                Parked::Init(init, ticket) => self.init(id, init, ticket, step),
                Parked::Enlist(enlist, ticket) => self.enlist(id, enlist, ticket, step),
            }
        }
    }
}

impl Machine for Shard {
    type Record = TransactionRecord;

    fn replay(&mut self, TransactionRecord(id, transaction): TransactionRecord) {
        self.set(&id, transaction);
    }

    fn resume(&mut self, step: &mut Step) {
        for (id, transaction) in &mut self.transactions {
            if let State::Prepare(outcome) = transaction.state {
                transaction.serial =
                    self.outbox.add(id, transaction, outcome, Cause::Inherited, step);
            }
        }
        for id in Vec::from_iter(self.transactions.keys().cloned()) {
            self.schedule(&id, Duration::ZERO, step);
        }
    }

    /// The courier passes over the partitions of purged topics.
    fn follow_topics(&mut self, _: &mut Step) {}

    fn revert(&mut self, TransactionRecord(id, previous): TransactionRecord, step: &mut Step) {
        if let Some(refused) = self.set(&id, previous) {
            self.outbox.withdraw(refused.serial);
        }
        self.schedule(&id, RETRY_DELAY, step);
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.deadlines.next_deadline().into_iter().chain(self.parked_until.next_deadline()).min()
    }

    fn expire(&mut self, step: &mut Step) {
        if let Some(id) = self.parked_until.pop_due(step.now) {
            self.parked.remove(&id).into_iter().flatten().for_each(|request| request.give_up(step));
        } else if let Some(id) = self.deadlines.pop_due(step.now) {
            match self.transactions.get(&id) {
                Some(open) if open.state == State::Ongoing => {
                    let timeout = open.timeout;
                    tracing::info!("aborting the transaction of {id:?}, open for over {timeout:?}");
                    self.fence(&id, open.clone(), true, Cause::TimedOut, step);
                }
                _ => self.write(&id, None, step),
            }
        }
    }
}
