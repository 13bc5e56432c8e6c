//! A consumer of one partition. It moves between the replicas, and now and then reads again.

use klamm_metadata::Image;
use klamm_replication::{FetchPosition, ReadError};
use klamm_types::{Offset, PartitionId};

use crate::ledger::{Invariant, Ledger, entries};
use crate::message::{Address, Fetch, Fetched, Message, Ticket};
use crate::world::{World, pick};

const BEGINNING: FetchPosition = FetchPosition::at(Offset(0));

pub struct Consumer {
    index: usize,
    pub partition: PartitionId,
    pub position: FetchPosition,
    /// Counts the moves of `position`, so that an answer to an earlier one is known.
    ticket: Ticket,
}

impl Consumer {
    pub fn start(index: usize, partition: PartitionId, world: &mut World) -> Self {
        world.remind_within(world.plan.pace, Address::Consumer(index), Message::Tick);
        Self { index, partition, position: BEGINNING, ticket: 0 }
    }

    pub fn handle(&mut self, message: Message, image: &Image, ledger: &Ledger, world: &mut World) {
        let Message::Fetched(fetch, answer) = message else { return self.tick(image, world) };
        match answer {
            Ok(Fetched::Records { batches, .. }) => {
                let entries = entries(&batches.0);
                ledger.check_consumed(self.partition, &entries);
                if let Some(last) = entries.last().filter(|_| fetch.ticket == self.ticket) {
                    let (offset, last_epoch) = (last.offset.next(), Some(last.epoch));
                    self.move_to(FetchPosition { offset, last_epoch, ..self.position });
                    self.fetch(image, world);
                }
            }
            Ok(Fetched::Diverged(_)) | Err(ReadError::OutOfRange) => {
                Invariant::ConsumedRecordsNeverChange.require(world.plan.is_reckless, || {
                    format!("the leader lacks what was read before {fetch:?}")
                });
                self.move_to(BEGINNING);
            }
            Err(_) => {}
        }
    }

    fn move_to(&mut self, position: FetchPosition) {
        self.position = position;
        self.ticket += 1;
    }

    fn tick(&mut self, image: &Image, world: &mut World) {
        world.remind_within(world.plan.pace * 2, Address::Consumer(self.index), Message::Tick);
        if world.network.is_stormy && world.one_in(30) {
            let offset = Offset(world.random.i64(0..=self.position.offset.0));
            self.move_to(FetchPosition { offset, last_epoch: None, ..self.position });
        }
        self.fetch(image, world);
    }

    fn fetch(&mut self, image: &Image, world: &mut World) {
        let Some(state) = image.partition(self.partition) else { return };
        let any = pick(&mut world.random, state.replicas());
        let source = state.leader.filter(|_| world.random.bool()).unwrap_or(any);
        self.position.leader_epoch = Some(state.leader_epoch);
        let fetch = Fetch {
            ticket: self.ticket,
            partition: self.partition,
            position: self.position,
            follower: None,
            bytes_max: 4096,
        };
        world.send(Address::Consumer(self.index), Address::Broker(source), Message::Fetch(fetch));
    }
}
