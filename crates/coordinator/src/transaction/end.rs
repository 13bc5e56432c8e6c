//! Deciding a transaction, and completing it once its markers are written.

use std::sync::Arc;

use klamm_protocol::ErrorCode;
use klamm_types::{Outcome, Producer, ProducerId, TransactionVersion};

use super::init::first_producer;
use super::{LAST_EPOCH, Shard, State, Step, Transaction, TransactionalId, is_exhausted};

#[derive(Clone, Copy, Debug)]
pub struct End {
    pub producer: Producer,
    pub outcome: Outcome,
    pub version: TransactionVersion,
    /// An unused id, if the producer [`is_exhausted`] and there is one to be had.
    pub fresh_id: Option<ProducerId>,
}

/// Why a transaction was decided.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    Asked,
    Fenced,
    TimedOut,
    /// By an earlier coordinator.
    Inherited,
}

impl Shard {
    /// Gives who the producer is from now on.
    pub fn end(
        &mut self,
        id: &TransactionalId,
        end: End,
        step: &mut Step,
    ) -> Result<Producer, ErrorCode> {
        let answer = self.find(id).cloned().and_then(|known| match end.version {
            TransactionVersion::One => self.end_in_epoch(id, known, end, step),
            TransactionVersion::Two if known.former == Some(end.producer) => {
                self.repeat(id, known, end, step)
            }
            TransactionVersion::Two => self.end_with_epoch(id, known, end, step),
        });
        self.stand_by(answer, step)
    }

    /// A late copy of such a request cannot be told from one for the next transaction.
    fn end_in_epoch(
        &mut self,
        id: &TransactionalId,
        known: Transaction,
        end: End,
        step: &mut Step,
    ) -> Result<Producer, ErrorCode> {
        known.check_producer(end.producer)?;
        match known.state {
            State::Ongoing => self.prepare(
                id,
                Transaction { version: end.version, ..known },
                end.outcome,
                Cause::Asked,
                step,
            ),
            State::Prepare(decided) if decided == end.outcome => {
                return Err(ErrorCode::ConcurrentTransactions);
            }
            State::Complete(decided) if decided == end.outcome => self.prove_leadership(step),
            State::Empty | State::Prepare(_) | State::Complete(_) => {
                return Err(ErrorCode::InvalidTxnState);
            }
        }
        Ok(end.producer)
    }

    /// The epoch ends with the transaction, so that nothing of it can reach the next one.
    fn end_with_epoch(
        &mut self,
        id: &TransactionalId,
        known: Transaction,
        end: End,
        step: &mut Step,
    ) -> Result<Producer, ErrorCode> {
        if matches!(known.state, State::Prepare(_)) && known.successor() == end.producer {
            return Err(ErrorCode::ConcurrentTransactions);
        }
        known.check_producer(end.producer)?;
        let started_at = match (known.state, end.outcome) {
            (State::Ongoing, _) => known.started_at,
            // The producer may not know whether any of its writes got here.
            (_, Outcome::Abort) => Some(step.timestamp),
            (_, Outcome::Commit) => return Err(ErrorCode::InvalidTxnState),
        };
        let next =
            is_exhausted(known.producer).then(|| first_producer(end.fresh_id)).transpose()?;
        let ending = Transaction {
            next_id: next.map(|next| next.id),
            started_at,
            version: end.version,
            ..with_next_epoch(known)
        };
        let successor = ending.successor();
        self.prepare(id, ending, end.outcome, Cause::Asked, step);
        Ok(successor)
    }

    /// For a producer that has not heard how its transaction ended.
    fn repeat(
        &mut self,
        id: &TransactionalId,
        known: Transaction,
        end: End,
        step: &mut Step,
    ) -> Result<Producer, ErrorCode> {
        match known.state {
            State::Empty | State::Ongoing => Err(ErrorCode::ProducerFenced),
            State::Prepare(decided) | State::Complete(decided) if decided != end.outcome => {
                Err(ErrorCode::InvalidTxnState)
            }
            State::Prepare(_) => Err(ErrorCode::ConcurrentTransactions),
            State::Complete(_) if known.producer.epoch <= LAST_EPOCH => Ok(known.producer),
            // A timeout took the last epoch.
            State::Complete(_) => first_producer(end.fresh_id)
                .inspect(|&producer| self.write(id, Some(Transaction { producer, ..known }), step)),
        }
    }

    /// Aborts an ongoing transaction over its producer's head. The markers carry a new epoch, so
    /// partitions refuse whatever it still sends. It `may_resume` under that epoch, if it asks.
    pub(super) fn fence(
        &mut self,
        id: &TransactionalId,
        open: Transaction,
        may_resume: bool,
        cause: Cause,
        step: &mut Step,
    ) {
        let mut fenced = with_next_epoch(open);
        fenced.former.take_if(|_| !may_resume);
        self.prepare(id, fenced, Outcome::Abort, cause, step);
    }

    fn prepare(
        &mut self,
        id: &TransactionalId,
        ending: Transaction,
        outcome: Outcome,
        cause: Cause,
        step: &mut Step,
    ) {
        let serial = self.outbox.add(id, &ending, outcome, cause, step);
        self.write(
            id,
            Some(Transaction { state: State::Prepare(outcome), serial, ..ending }),
            step,
        );
    }

    /// Every marker of the decision with this serial is replicated.
    pub fn complete(&mut self, id: &TransactionalId, serial: u64, step: &mut Step) {
        let Some(known) = self.transactions.get(id).filter(|known| known.serial == serial) else {
            return;
        };
        let State::Prepare(outcome) = known.state else { return };
        let complete = Transaction {
            producer: known.successor(),
            next_id: None,
            state: State::Complete(outcome),
            partitions: Arc::default(),
            serial: 0,
            ..known.clone()
        };
        self.write(id, Some(complete), step);
        self.unpark(id, step);
    }
}

fn with_next_epoch(transaction: Transaction) -> Transaction {
    let former = transaction.producer;
    let producer = Producer { epoch: former.epoch.next(), ..former };
    Transaction { producer, former: Some(former), ..transaction }
}
