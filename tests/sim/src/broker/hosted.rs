//! A replica with the requests that wait on it, its own fetch, its disk jobs and its coordinator.

use std::sync::Arc;
use std::time::Duration;

use klamm_metadata::request::{AlterIsr, BrokerRef, Request};
use klamm_metadata::{Image, PartitionState};
use klamm_protocol::ErrorCode;
use klamm_records::Batch;
use klamm_replication::{
    AppendError, Appended, Isolation, ReadError, Reader, Replica, Served, Terms,
};
use klamm_storage::{
    Access, Checkpoint, Chores, Copied, Flush, Location, ReadLimit, Slice, StorageError,
};
use klamm_types::{Offset, PartitionEpoch, PartitionId, TransactionVersion};

use super::Exit;
use super::admissions::{Admissions, Write};
use super::coordinator::Coordinator;
use crate::ledger::Invariant;
use crate::message::{Address, Fetch, Fetched, Mark, Message, Opaque, Produce, Ticket, Verdict};
use crate::milestone::Milestone;
use crate::plan::TRANSACTION_STATE;
use crate::world::{World, ms, pick};

const FETCH_WAIT: Duration = ms(200);
const FETCH_TIMEOUT: Duration = ms(600);
const FETCH_BACKOFF: Duration = ms(50);

/// What a partition has of its process.
pub struct Host {
    pub address: Address,
    pub broker: BrokerRef,
    pub image: Arc<Image>,
}

impl Host {
    pub fn ask(&self, request: impl Into<Request>, world: &mut World) {
        world.send(self.address, Address::Controller, Message::Ask(request.into()));
    }

    fn wait_for_disk(&self, step: Message, world: &mut World) {
        world.remind_within(world.plan.disk_latency, self.address, step);
    }
}

/// Anything may happen before a job runs, and again before the replica hears that it has.
enum Job<T> {
    Begun(T),
    Ran(T),
}

struct ParkedFetch {
    from: Address,
    fetch: Fetch,
    deadline: Duration,
}

pub struct Hosted {
    id: PartitionId,
    pub replica: Replica,
    /// `Some` while it leads a partition of the transactions' state.
    pub coordinator: Option<Coordinator>,
    admissions: Admissions,
    writers: Vec<(Address, Ticket, Appended)>,
    parked: Vec<ParkedFetch>,
    /// The partition's epoch, end and high watermark when the parked fetches last looked.
    seen: Option<(PartitionEpoch, Offset, Offset)>,
    /// What the last proposal that was sent is based on.
    proposed: Option<PartitionEpoch>,
    last_fetch: Ticket,
    next_fetch_at: Duration,
    flush: Option<Job<Flush>>,
    checkpoint: Option<Job<Checkpoint>>,
}

impl Hosted {
    pub fn new(id: PartitionId, replica: Replica) -> Self {
        Self {
            id,
            replica,
            coordinator: None,
            admissions: Admissions::default(),
            writers: Vec::new(),
            parked: Vec::new(),
            seen: None,
            proposed: None,
            last_fetch: 0,
            next_fetch_at: Duration::ZERO,
            flush: None,
            checkpoint: None,
        }
    }

    pub fn apply(&mut self, state: Arc<PartitionState>, host: &Host, world: &World) {
        if state.leader_epoch != self.replica.state().leader_epoch {
            self.next_fetch_at = world.time;
        }
        self.replica.apply(state, world.now().instant);
        self.review_isr(host, world);
    }

    /// Turns away whoever waits, and gives up the log's folder.
    pub fn retire(mut self, host: &Host, world: &mut World) -> Result<Location, Exit> {
        self.finish_checkpoint()?;
        self.coordinator.into_iter().for_each(|deposed| deposed.resign(host, world));
        for (writer, ticket, _) in self.writers {
            let refusal = Message::Produced(ticket, Err(ErrorCode::NotLeaderOrFollower));
            world.send(host.address, writer, refusal);
        }
        Ok(self.replica.into_log().retire())
    }

    pub fn review_isr(&mut self, host: &Host, world: &World) {
        self.replica.review_isr(&host.image, world.plan.lag_max, world.now().instant);
    }

    pub fn tick(&mut self, host: &Host, world: &mut World) -> Result<(), Exit> {
        if world.random.bool() {
            self.review_isr(host, world);
        }
        if world.one_in(30) {
            self.begin_checkpoint(host, world)?;
        }
        self.admissions.expire(host, world);
        (self.proposed, self.seen) = (None, None);
        self.settle(host, world)
    }

    /// Does all that a change to the replica has made due.
    pub fn settle(&mut self, host: &Host, world: &mut World) -> Result<(), Exit> {
        self.coordinate(host, world)?;
        while self.seen.replace(self.marks()) != self.seen {
            for parked in std::mem::take(&mut self.parked) {
                self.serve(parked, host, world)?;
            }
        }
        self.writers.retain(|(writer, ticket, appended)| {
            let verdict = self.replica.may_acknowledge(appended);
            if verdict != Ok(false) {
                let answer = verdict.map(|_| appended.base).map_err(AppendError::code);
                world.send(host.address, *writer, Message::Produced(*ticket, answer));
            }
            verdict == Ok(false)
        });
        if let Some(proposal) = self.replica.isr_proposal()
            && self.proposed.replace(proposal.partition_epoch) != self.proposed
        {
            let proposals = vec![(self.id, proposal.clone())];
            host.ask(AlterIsr { leader: host.broker, proposals }, world);
        }
        if self.replica.wants_flush() && self.flush.is_none() {
            self.flush = Some(Job::Begun(self.replica.log().begin_flush()?));
            host.wait_for_disk(Message::FlushStep(self.id), world);
        }
        match self.replica.log().chores() {
            Chores::Checkpoint => self.begin_checkpoint(host, world)?,
            Chores::SpillIndexes if self.checkpoint.is_none() => {
                self.replica.log().spill_indexes()()?
            }
            Chores::ReserveBlocks | Chores::SpillIndexes | Chores::None => {}
            Chores::Rebuild => unreachable!("nothing is damaged"),
        }
        self.follow(host, world);
        Ok(())
    }

    fn coordinate(&mut self, host: &Host, world: &mut World) -> Result<(), Exit> {
        let epoch = self.replica.leader_epoch().filter(|_| self.id.topic == TRANSACTION_STATE);
        if let Some(deposed) = self.coordinator.take_if(|known| Some(known.epoch()) != epoch) {
            deposed.resign(host, world);
        }
        if let (Some(epoch), None) = (epoch, &self.coordinator) {
            self.coordinator = Some(Coordinator::load(self.id, &self.replica, epoch, world)?);
        }
        if let Some(coordinator) = &mut self.coordinator {
            coordinator.settle(&self.replica, host, world);
        }
        Ok(())
    }

    pub fn end_turn(&mut self, world: &mut World) -> Result<(), Exit> {
        self.coordinator.as_mut().map_or(Ok(()), |known| known.end_turn(&mut self.replica, world))
    }

    fn marks(&self) -> (PartitionEpoch, Offset, Offset) {
        (self.replica.state().epoch, self.replica.log().end(), self.replica.high_watermark())
    }

    pub fn produce(
        &mut self,
        from: Address,
        produce: Produce,
        host: &Host,
        world: &mut World,
    ) -> Result<(), Exit> {
        let write = Write { from, produce, pass: None };
        let admitted = self.admissions.seek(write, &mut self.replica, host, world);
        admitted.map_or(Ok(()), |write| self.append(write, host, world))
    }

    pub fn take_verdict(
        &mut self,
        ticket: Ticket,
        verdict: Verdict,
        host: &Host,
        world: &mut World,
    ) -> Result<(), Exit> {
        match (self.admissions.take(ticket), verdict) {
            (Some(write), Ok(_)) => self.append(write, host, world)?,
            (Some(write), Err(error)) => write.refuse(error, host, world),
            (None, _) => {}
        }
        Ok(())
    }

    fn append(&mut self, write: Write, host: &Host, world: &mut World) -> Result<(), Exit> {
        let (batch, end) =
            (Batch::parse(&write.produce.batch.0).unwrap(), self.replica.log().end());
        let terms = Terms { pass: write.pass, ..write.produce.acks.into() };
        match self.replica.append(&batch, terms, world.now(), Access::Blocking)? {
            Ok(appended) => {
                if appended.end <= end {
                    world.reach(Milestone::RetryRecognised);
                }
                self.writers.push((write.from, write.produce.ticket, appended));
            }
            Err(error) => {
                if error == AppendError::NotInTransaction {
                    world.reach(Milestone::PassVoided);
                    let version = write.produce.transactor.map(|transactor| transactor.version);
                    Invariant::WritesJoinTheirTransaction
                        .require(version == Some(TransactionVersion::One), || {
                            format!("{:?} is refused", write.produce)
                        });
                }
                write.refuse(error.code(), host, world);
            }
        }
        Ok(())
    }

    pub fn mark(
        &mut self,
        from: Address,
        mark: Mark,
        host: &Host,
        world: &mut World,
    ) -> Result<(), Exit> {
        let Mark { ticket, marker, dispatch, .. } = mark;
        match self.replica.append_marker(marker, Some(dispatch), world.now(), Access::Blocking)? {
            Ok(appended) => {
                if appended.base == appended.end {
                    world.reach(Milestone::MarkerCopyTurnedAway);
                }
                if host.image.hidden_topic(self.id.topic).is_some() {
                    world.reach(Milestone::MarkedWhileHidden);
                }
                self.writers.push((from, ticket, appended));
            }
            Err(error) => {
                world.send(host.address, from, Message::Produced(ticket, Err(error.code())))
            }
        }
        Ok(())
    }

    pub fn fetch(
        &mut self,
        from: Address,
        fetch: Fetch,
        host: &Host,
        world: &mut World,
    ) -> Result<(), Exit> {
        self.serve(ParkedFetch { from, fetch, deadline: world.time + FETCH_WAIT }, host, world)
    }

    fn serve(&mut self, request: ParkedFetch, host: &Host, world: &mut World) -> Result<(), Exit> {
        let ParkedFetch { from, fetch, deadline } = request;
        let reader = match fetch.follower {
            Some((broker, _)) => Reader::Follower { broker, lag_max: world.plan.lag_max },
            None => {
                Reader::Consumer { accepts_follower: true, rack: None, isolation: fetch.isolation }
            }
        };
        let served = self.replica.serve(fetch.position, reader, &host.image, world.now().instant);
        let high_watermark = self.replica.high_watermark();
        let has_news = fetch.follower.is_some_and(|(_, known)| known < high_watermark);
        let answer = match served {
            Ok(Served::Records(None)) if !has_news && world.time < deadline => {
                self.parked.push(request);
                return Ok(());
            }
            Ok(Served::Records(read)) => {
                let limit = ReadLimit { bytes: fetch.bytes_max, at_least_one_batch: true };
                let slice = read.map(|read| read.run(limit, Access::Blocking)).transpose()?;
                let Slice { range, aborted, .. } = slice.unwrap_or_default();
                if range.is_some() && self.replica.leader_epoch().is_none() {
                    let observers = &self.replica.state().assignment.observers;
                    world.reach(if observers.contains(&host.broker.id) {
                        Milestone::ObserverRead
                    } else if aborted.is_empty() {
                        Milestone::FollowerRead
                    } else {
                        Milestone::AbortedReadFromFollower
                    });
                }
                let batches = range.map_or(Ok(Vec::new()), |range| range.read(Access::Blocking))?;
                Ok(Fetched::Records { batches: Opaque(batches), high_watermark, aborted })
            }
            Ok(Served::Diverged(ours)) => Ok(Fetched::Diverged(ours)),
            Ok(Served::Redirect(_)) => unreachable!("the reader named no rack"),
            Err(error) => Err(error),
        };
        world.send(host.address, from, Message::Fetched(fetch, answer));
        Ok(())
    }

    fn follow(&mut self, host: &Host, world: &mut World) {
        let source = self.replica.state().leader.zip(self.replica.fetch_position());
        let Some((leader, position)) = source.filter(|_| world.time >= self.next_fetch_at) else {
            return;
        };
        let is_new = self.replica.state().assignment.is_adding(host.broker.id);
        let is_slow = is_new && world.plan.has(|operations| operations.is_throttled);
        let is_throttled = world.network.is_stormy && (is_slow || world.random.bool());
        let bytes_max = if is_throttled { pick(&mut world.random, &[1, 500]) } else { 1 << 20 };
        self.last_fetch += 1;
        self.next_fetch_at = world.time + FETCH_TIMEOUT;
        let fetch = Fetch {
            ticket: self.last_fetch,
            partition: self.id,
            position,
            follower: Some((host.broker, self.replica.high_watermark())),
            isolation: Isolation::Uncommitted,
            bytes_max,
        };
        world.send(host.address, Address::Broker(leader), Message::Fetch(fetch));
    }

    /// Gives the replica any answer, however stale. Returns where to cut the log, if it must be.
    pub fn take_answer(
        &mut self,
        fetch: Fetch,
        answer: Result<Fetched, ReadError>,
        process: Address,
        world: &mut World,
    ) -> Result<Option<Offset>, Exit> {
        let (is_refused, mut cut) = (answer.is_err(), None);
        match answer {
            Ok(Fetched::Records { batches, high_watermark, .. }) => {
                let epoch = fetch.position.leader_epoch.expect("a follower names its epoch");
                let (copied, now) = (&mut Copied::check(&batches.0, epoch).unwrap(), world.now());
                self.replica.accept(epoch, copied, high_watermark, now.wall, Access::Blocking)?;
            }
            Ok(Fetched::Diverged(leaders)) => {
                self.finish_checkpoint()?;
                cut = self.replica.divergence(fetch.position, leaders);
            }
            Err(_) => {}
        }
        if fetch.ticket == self.last_fetch {
            self.next_fetch_at = world.time;
            if is_refused {
                self.next_fetch_at += FETCH_BACKOFF;
                world.remind(FETCH_BACKOFF, process, Message::Refetch(self.id));
            }
        }
        Ok(cut)
    }

    pub fn truncate(self, offset: Offset, world: &mut World) -> Result<Self, Exit> {
        world.reach(Milestone::Truncation);
        Ok(Self { replica: self.replica.truncate(offset, world.now().wall)?, ..self })
    }

    pub fn continue_flush(&mut self, host: &Host, world: &mut World) -> Result<(), Exit> {
        // The timer may be of a copy that was deleted.
        let Some(job) = self.flush.take() else { return Ok(()) };
        let outcome = match job {
            Job::Begun(flush) => flush.run().map(|()| {
                self.flush = Some(Job::Ran(flush));
                host.wait_for_disk(Message::FlushStep(self.id), world);
            }),
            Job::Ran(flush) => self.replica.finish_flush(&flush),
        };
        match outcome {
            // A truncation overtook it.
            Ok(()) | Err(StorageError::Retired) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    fn begin_checkpoint(&mut self, host: &Host, world: &mut World) -> Result<(), Exit> {
        if self.checkpoint.is_none()
            && let Some(checkpoint) = self.replica.begin_checkpoint()?
        {
            self.checkpoint = Some(Job::Begun(checkpoint));
            host.wait_for_disk(Message::CheckpointStep(self.id), world);
        }
        Ok(())
    }

    pub fn continue_checkpoint(&mut self, host: &Host, world: &mut World) -> Result<(), Exit> {
        if self.step_checkpoint()? {
            host.wait_for_disk(Message::CheckpointStep(self.id), world);
        }
        Ok(())
    }

    /// Whether there is another step.
    fn step_checkpoint(&mut self) -> Result<bool, Exit> {
        match self.checkpoint.take() {
            Some(Job::Begun(job)) => job.run().map(|()| self.checkpoint = Some(Job::Ran(job)))?,
            Some(Job::Ran(job)) => self.replica.finish_checkpoint(&job)?,
            None => {}
        }
        Ok(self.checkpoint.is_some())
    }

    /// Truncating and closing wait for a checkpoint that is under way.
    fn finish_checkpoint(&mut self) -> Result<(), Exit> {
        while self.step_checkpoint()? {}
        Ok(())
    }

    pub fn last_checkpoint(&mut self) -> Result<Option<Checkpoint>, Exit> {
        self.finish_checkpoint()?;
        Ok(self.replica.begin_checkpoint()?)
    }
}
