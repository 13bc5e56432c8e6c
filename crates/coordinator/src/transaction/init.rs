//! Gives a transactional id a new producer, and fences the last one.

use std::sync::Arc;
use std::time::Duration;

use klamm_protocol::ErrorCode;
use klamm_types::{Producer, ProducerEpoch, ProducerId, TransactionVersion};

use super::end::Cause;
use super::shard::Parked;
use super::{LAST_EPOCH, Shard, State, Step, Transaction, TransactionalId, is_exhausted};
use crate::runtime::Ticket;
use crate::wire::TEXT_BYTES_MAX;

#[derive(Clone, Copy, Debug)]
pub struct Init {
    /// Zero if the client's is not positive.
    pub timeout: Duration,
    /// Who the client is, if it wants to go on after an error and fence nobody.
    pub current: Option<Producer>,
    /// An unused id, in case that one is needed. `None` if there is none to be had.
    pub fresh_id: Option<ProducerId>,
}

impl Shard {
    pub fn init(
        &mut self,
        id: &TransactionalId,
        init: Init,
        ticket: Ticket<Producer>,
        step: &mut Step,
    ) {
        let known = self.transactions.get(id).cloned();
        let answer = match self.admit(id, init, known.as_ref()).map(|()| known) {
            Ok(Some(Transaction { state: State::Prepare(_), .. })) => {
                return self.park(id, Parked::Init(init, ticket), step);
            }
            Ok(Some(open)) if open.state == State::Ongoing => {
                self.fence(id, open, init.current.is_some(), Cause::Fenced, step);
                Err(ErrorCode::ConcurrentTransactions)
            }
            Ok(known) => next_producer(init, known.as_ref()).inspect(|&producer| {
                let empty = Transaction {
                    producer,
                    former: init.current,
                    next_id: None,
                    timeout: init.timeout,
                    state: State::Empty,
                    partitions: Arc::default(),
                    started_at: None,
                    updated_at: step.timestamp,
                    version: TransactionVersion::One,
                    serial: 0,
                };
                self.write(id, Some(empty), step);
            }),
            Err(error) => Err(error),
        };
        let answer = self.stand_by(answer, step);
        step.reply(ticket, answer);
    }

    fn admit(&self, id: &str, init: Init, known: Option<&Transaction>) -> Result<(), ErrorCode> {
        let is_zombie = |(known, client): (&Transaction, Producer)| {
            ![known.producer, known.successor()].contains(&client) && known.former != Some(client)
        };
        if id.is_empty() || id.len() > TEXT_BYTES_MAX {
            Err(ErrorCode::InvalidRequest)
        } else if init.timeout.is_zero() || init.timeout > self.settings.timeout_max {
            Err(ErrorCode::InvalidTransactionTimeout)
        } else if known.zip(init.current).is_some_and(is_zombie) {
            Err(ErrorCode::ProducerFenced)
        } else {
            Ok(())
        }
    }
}

fn next_producer(init: Init, known: Option<&Transaction>) -> Result<Producer, ErrorCode> {
    let is_retry =
        init.current.is_some() && known.is_some_and(|known| known.former == init.current);
    match known.map(|known| known.producer) {
        Some(producer) if is_retry && producer.epoch <= LAST_EPOCH => Ok(producer),
        Some(producer) if !is_exhausted(producer) => {
            Ok(Producer { epoch: producer.epoch.next(), ..producer })
        }
        _ => first_producer(init.fresh_id),
    }
}

pub(super) fn first_producer(fresh_id: Option<ProducerId>) -> Result<Producer, ErrorCode> {
    // Clients retry this one.
    let id = fresh_id.ok_or(ErrorCode::CoordinatorLoadInProgress)?;
    Ok(Producer { id, epoch: ProducerEpoch(0) })
}
