//! Copies the partitions that one other broker leads.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use klamm_client::{ClientError, Connection};
use klamm_config::SharedSettings;
use klamm_metadata::request::BrokerRef;
use klamm_protocol::ErrorCode;
use klamm_protocol::messages::fetch_request::ReplicaState;
use klamm_protocol::messages::fetch_response::PartitionData;
use klamm_protocol::messages::{BrokerId, FetchResponse};
use klamm_storage::{Access, Copied, EpochEnd};
use klamm_types::{LeaderEpoch, NodeId, Offset, PartitionId, PartitionIndex, Timestamp};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::Mailbox;
use super::session::Session;
use crate::{FetchPosition, Partition, Replica, View};

/// The first with the follower's broker epoch.
const FETCH_VERSION: i16 = 15;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// On top of the time that the leader may hold a fetch.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// For what the next metadata is likely to settle.
const SHORT_PAUSE: Duration = Duration::from_millis(25);
const RECONNECT_PAUSE: Duration = Duration::from_millis(100);
const LONG_PAUSE: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
enum Interruption {
    #[error("it has no address for other brokers")]
    NoAddress,
    #[error("it does not answer")]
    Silent,
    #[error(transparent)]
    Connection(#[from] ClientError),
}

pub(super) struct Fetcher {
    broker: BrokerRef,
    leader: NodeId,
    settings: SharedSettings,
    views: watch::Receiver<Arc<View>>,
    mailbox: Arc<Mailbox>,
    /// Each is in `session` or in `paused`.
    partitions: HashMap<PartitionId, Arc<Partition>>,
    session: Session,
    paused: BTreeSet<(Instant, PartitionId)>,
    connection: Option<Connection>,
}

impl Fetcher {
    pub fn new(
        broker: BrokerRef,
        leader: NodeId,
        settings: SharedSettings,
        views: watch::Receiver<Arc<View>>,
        mailbox: Arc<Mailbox>,
    ) -> Self {
        let (partitions, session, paused, connection) = Default::default();
        Self { broker, leader, settings, views, mailbox, partitions, session, paused, connection }
    }

    pub async fn run(mut self) {
        let mut is_reachable = true;
        loop {
            self.catch_up_on_changes();
            if self.session.is_empty() {
                let resume = self.paused.first().map(|&(at, _)| at);
                tokio::select! {
                    () = self.mailbox.delivered.notified() => {}
                    () = sleep_until(resume.unwrap_or_else(Instant::now)), if resume.is_some() => {}
                }
                continue;
            }
            match self.fetch().await {
                Ok(response) => {
                    is_reachable = true;
                    self.take_in(response).await;
                }
                Err(cause) => {
                    if std::mem::take(&mut is_reachable) {
                        tracing::warn!("cannot fetch from broker {}: {cause}", self.leader);
                    }
                    self.connection = None;
                    self.session.restart();
                    sleep(RECONNECT_PAUSE).await;
                }
            }
        }
    }

    fn catch_up_on_changes(&mut self) {
        let changes = std::mem::take(&mut *self.mailbox.changes.lock());
        for (id, change) in changes {
            match change {
                Some(partition) => self.partitions.insert(id, partition),
                None => self.partitions.remove(&id),
            };
            self.reposition(id);
        }
        while let Some(&(_, id)) = self.paused.first().filter(|(at, _)| *at <= Instant::now()) {
            self.paused.pop_first();
            self.reposition(id);
        }
    }

    /// Asks for what follows the partition's log as it is now.
    fn reposition(&mut self, id: PartitionId) {
        let Some(partition) = self.partitions.get(&id) else { return self.session.set(id, None) };
        let position = partition.guarded.lock().replica().map(|replica| {
            replica.fetch_position().filter(|_| replica.state().leader == Some(self.leader))
        });
        match position {
            Ok(Some(position)) => self.session.set(id, Some(position)),
            Ok(None) => self.pause(id, SHORT_PAUSE),
            Err(_) => self.pause(id, RECONNECT_PAUSE),
        }
    }

    fn pause(&mut self, id: PartitionId, duration: Duration) {
        self.session.set(id, None);
        self.paused.insert((Instant::now() + duration, id));
    }

    async fn fetch(&mut self) -> Result<FetchResponse, Interruption> {
        let connection = match &mut self.connection {
            Some(connection) => connection,
            vacant => {
                let view = self.views.borrow().clone();
                let address = view.image().broker(self.leader).and_then(|b| b.peer_address());
                let address = address.ok_or(Interruption::NoAddress)?;
                vacant.insert(Connection::open(address, CONNECT_TIMEOUT).await?)
            }
        };
        let settings = &self.settings.current().replication;
        let until_resume = self.paused.first().map(|(at, _)| at.duration_since(Instant::now()));
        let wait = until_resume.unwrap_or(Duration::MAX).min(settings.fetch_wait);
        let follower = ReplicaState::default()
            .with_replica_id(BrokerId(self.broker.id.0))
            .with_replica_epoch(self.broker.epoch.0);
        let request = (self.session.request(settings.fetch_partition_bytes))
            .with_replica_state(follower)
            .with_min_bytes(1)
            .with_max_bytes(settings.fetch_response_bytes)
            .with_max_wait_ms(wait.as_millis().max(1) as i32);
        let answer = timeout(wait + ANSWER_TIMEOUT, connection.send(FETCH_VERSION, &request)).await;
        Ok(answer.map_err(|_| Interruption::Silent)??)
    }

    async fn take_in(&mut self, response: FetchResponse) {
        if response.error_code != 0 {
            self.session.restart();
            return sleep(SHORT_PAUSE).await;
        }
        self.session.advance(response.session_id);
        let mut moved = Vec::new();
        for topic in response.responses {
            for data in topic.partitions {
                let id = PartitionId {
                    topic: topic.topic_id.into(),
                    index: PartitionIndex(data.partition_index),
                };
                let (Some(partition), Some(asked)) =
                    (self.partitions.get(&id), self.session.position(id))
                else {
                    continue;
                };
                match take_in_partition(partition, asked, &data).await {
                    Ok(()) => moved.push(partition.clone()),
                    Err(pause) => self.pause(id, pause),
                }
            }
        }
        // The next fetch vouches for what was written, so it waits for the flushes, which overlap.
        for partition in moved {
            partition
                .wait_for(|guarded| {
                    (!guarded.replica().is_ok_and(|r| r.wants_flush())).then_some(())
                })
                .await;
            self.reposition(partition.id());
        }
    }
}

/// The error says how long to leave the partition alone.
async fn take_in_partition(
    partition: &Arc<Partition>,
    asked: FetchPosition,
    data: &PartitionData,
) -> Result<(), Duration> {
    let complain = |cause: &dyn std::fmt::Display| {
        tracing::warn!(
            "cannot copy {:?} at offset {}: {cause}",
            partition.home.location.path,
            asked.offset
        );
        LONG_PAUSE
    };
    match ErrorCode::try_from_code(data.error_code) {
        None => {}
        Some(
            ErrorCode::NotLeaderOrFollower
            | ErrorCode::FencedLeaderEpoch
            | ErrorCode::UnknownTopicId
            | ErrorCode::UnknownTopicOrPartition,
        ) => return Err(SHORT_PAUSE),
        Some(error) => return Err(complain(&error)),
    }

    let diverged = &data.diverging_epoch;
    if let Some((epoch, end)) =
        LeaderEpoch::from_wire(diverged.epoch).zip(Offset::from_wire(diverged.end_offset))
    {
        let point = move |replica: &Replica| replica.divergence(asked, EpochEnd { epoch, end });
        // In a task of its own, because it must finish even if this fetcher is stopped.
        return tokio::spawn(partition.clone().truncate(point)).await.map_err(|_| LONG_PAUSE);
    }

    let epoch = asked.leader_epoch.ok_or(SHORT_PAUSE)?;
    let records = data.records.as_deref().unwrap_or_default();
    let mut copied = Copied::check(records, epoch).map_err(|damage| complain(&damage))?;
    let is_useless = copied.is_empty() && !records.is_empty();
    let (high_watermark, now) = (Offset(data.high_watermark), Timestamp::now());
    let accept = |replica: &mut Replica| {
        replica.accept(epoch, &mut copied, high_watermark, now, Access::Inline)
    };
    match partition.write(accept).await {
        Ok(true) if !is_useless => Ok(()),
        Ok(_) => Err(SHORT_PAUSE),
        Err(_) => Err(LONG_PAUSE),
    }
}
