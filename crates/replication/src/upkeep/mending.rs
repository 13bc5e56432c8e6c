//! Refetches from the leader what a damaged replica has lost.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use klamm_client::{ClientError, Connection};
use klamm_protocol::ErrorCode;
use klamm_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ReplicaState};
use klamm_protocol::messages::{BrokerId, FetchRequest};
use klamm_storage::{Claim, Copied, StorageError};
use klamm_types::{LeaderEpoch, Offset, PartitionId, Timestamp};
use tokio::time::{sleep, timeout};

use super::Throttle;
use crate::following::FETCH_VERSION;
use crate::peers::{self, ANSWER_TIMEOUT};
use crate::{Partition, Replicas, View};

/// The replica id of one who may read any replica, and vouches for nothing by it.
const INSPECTOR: BrokerId = BrokerId(-2);
const FETCH_BYTES: i32 = 1 << 20;
/// After a failure. Each attempt may copy a segment.
const RETRY_PAUSE: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
enum Setback {
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error("cannot reach the leader: {0}")]
    Connection(#[from] ClientError),
    #[error("the leader does not answer")]
    Silent,
    #[error("the leader answers: {0}")]
    Refused(ErrorCode),
    #[error("the leader has no sound batch there either")]
    NoGoodCopy,
}

impl Replicas {
    pub(super) async fn mend_logs(&self) {
        let throttle = Throttle::new(&self.settings, Claim::Upkeep, |_| None);
        let damaged = |partition: &Arc<Partition>| {
            partition.guarded.lock().replica().ok()?.is_damaged().then(|| partition.clone())
        };
        loop {
            let mut has_failed = false;
            for (_, partition) in self.agendas.damaged.next(self, damaged).await {
                let Err(setback) = partition.mend(&self.view(), &throttle).await else { continue };
                tracing::warn!("cannot mend {:?} yet: {setback}", partition.path());
                if let Setback::Storage(error) = setback {
                    partition.note_failure(error);
                }
                has_failed = true;
            }
            if has_failed {
                sleep(RETRY_PAUSE).await;
            }
        }
    }
}

impl Partition {
    /// Mends the first damaged segment, if the time for that has come.
    async fn mend(self: &Arc<Self>, view: &View, throttle: &Arc<Throttle>) -> Result<(), Setback> {
        let begun =
            self.guarded.lock().replica().ok().and_then(|r| r.begin_mending(Timestamp::now()));
        let Some((mut job, leader, epoch)) = begun else { return Ok(()) };
        let (pool, mut records) = (self.pool(), Bytes::new());
        let mut connection = peers::connect(view, leader).await?;
        loop {
            let needed;
            (needed, job) = throttle
                .run(&pool, move |pace| {
                    let needed = match Copied::check(&records, epoch) {
                        Ok(good) if good.is_empty() == records.is_empty() => {
                            let supplied = job.supply(&good, pace);
                            supplied.and_then(|()| job.advance(pace)).map_err(Setback::from)
                        }
                        _ => Err(Setback::NoGoodCopy),
                    };
                    (needed, job)
                })
                .await;
            let Some(needed) = needed? else { break };
            records = fetch(&mut connection, self.id, needed.start, epoch).await?;
        }
        self.swap(throttle.run(&pool, move |pace| job.finish(pace)).await?).await?;
        tracing::info!("mended a segment of {:?} with records from broker {leader}", self.path());
        Ok(())
    }
}

async fn fetch(
    connection: &mut Connection,
    id: PartitionId,
    offset: Offset,
    epoch: LeaderEpoch,
) -> Result<Bytes, Setback> {
    let partition = FetchPartition::default()
        .with_partition(id.index.0)
        .with_fetch_offset(offset.0)
        .with_current_leader_epoch(epoch.0)
        .with_partition_max_bytes(FETCH_BYTES);
    let topic =
        FetchTopic::default().with_topic_id(id.topic.into()).with_partitions(vec![partition]);
    let request = FetchRequest::default()
        .with_replica_state(ReplicaState::default().with_replica_id(INSPECTOR))
        .with_max_bytes(FETCH_BYTES)
        .with_topics(vec![topic]);
    let answer = timeout(ANSWER_TIMEOUT, connection.send(FETCH_VERSION, &request)).await;
    let response = answer.map_err(|_| Setback::Silent)??;
    let data = response.responses.into_iter().flat_map(|topic| topic.partitions).next();
    let data = data.ok_or(Setback::Silent)?;
    if let Some(error) = ErrorCode::try_from_code(data.error_code) {
        return Err(Setback::Refused(error));
    }
    data.records.filter(|records| !records.is_empty()).ok_or(Setback::NoGoodCopy)
}
