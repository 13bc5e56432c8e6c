//! Questions that one replica asks of another. They travel in a tagged field of ListOffsets.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use klamm_client::{ClientError, Connection};
use klamm_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use klamm_protocol::messages::{BrokerId, ListOffsetsRequest};
use klamm_storage::TimestampedOffset;
use klamm_types::{LeaderEpoch, NodeId, Offset, PartitionId, PartitionIndex, Timestamp, TopicId};
use tokio::time::timeout;

use crate::replica::Compacted;
use crate::{Partition, ReadError, View};

/// The replica id of one who may read any replica, and vouches for nothing by it.
pub(crate) const INSPECTOR: BrokerId = BrokerId(-2);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
pub(crate) const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
const LIST_OFFSETS_VERSION: i16 = 7;
/// Far from the tags that Kafka gives out, which count from zero.
const QUESTION_TAG: i32 = 10_000;
const QUESTIONS_PER_REQUEST: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Subject {
    /// How far have you compacted? I wait for you to reach this offset.
    Compaction = 0,
    /// Is your log sound at this offset? What you sent does not look it.
    Soundness = 1,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PeerQuestion {
    pub partition: PartitionId,
    pub(crate) subject: Subject,
    pub(crate) offset: Offset,
}

impl PeerQuestion {
    /// `None` for an ordinary lookup.
    pub fn find_in(asked: &ListOffsetsPartition) -> Option<Self> {
        let (&subject, rest) = asked.unknown_tagged_fields.get(&QUESTION_TAG)?.split_first()?;
        let (topic, offset) = rest.split_first_chunk()?;
        let index = PartitionIndex(asked.partition_index);
        Some(Self {
            partition: PartitionId { topic: TopicId(*topic), index },
            subject: *[Subject::Compaction, Subject::Soundness].get(usize::from(subject))?,
            offset: Offset::from_wire(i64::from_be_bytes(offset.try_into().ok()?))?,
        })
    }

    fn encode(&self) -> ListOffsetsPartition {
        let mut field = vec![self.subject as u8];
        field.put_slice(&self.partition.topic.0);
        field.put_i64(self.offset.0);
        // A broker that does not know the question refuses this timestamp.
        let asked = ListOffsetsPartition::default().with_timestamp(i64::MIN);
        let asked = asked.with_partition_index(self.partition.index.0);
        asked.with_unknown_tagged_field(QUESTION_TAG, Bytes::from(field))
    }
}

impl Partition {
    pub async fn answer(
        self: &Arc<Self>,
        question: PeerQuestion,
    ) -> Result<TimestampedOffset, ReadError> {
        let (offset, leader_epoch) = match question.subject {
            Subject::Compaction => {
                self.guarded.lock().replica()?.report_compaction(question.offset)
            }
            Subject::Soundness => (self.verify(question.offset).await?, None),
        };
        Ok(TimestampedOffset { offset, timestamp: Timestamp::NONE, leader_epoch })
    }
}

pub(crate) async fn connect(view: &View, broker: NodeId) -> Result<Connection, ClientError> {
    let address = view.image().broker(broker).and_then(|broker| broker.peer_address());
    let missing = || io::Error::other("it has no address for other brokers");
    Connection::open(address.ok_or_else(missing)?, CONNECT_TIMEOUT).await
}

/// The answers, in the order of the questions. `None` where there is no good one.
pub(crate) async fn ask(
    view: &View,
    broker: NodeId,
    questions: &[PeerQuestion],
) -> Vec<Option<Compacted>> {
    let mut answers = Vec::new();
    let exchange = async {
        let mut connection = connect(view, broker).await?;
        for questions in questions.chunks(QUESTIONS_PER_REQUEST) {
            let of_topic = |question: &PeerQuestion| {
                let name = question.partition.topic.to_string();
                let topic = ListOffsetsTopic::default().with_partitions(vec![question.encode()]);
                topic.with_name(klamm_protocol::StrBytes::from_string(name).into())
            };
            let request = ListOffsetsRequest::default().with_replica_id(INSPECTOR);
            let request = request.with_topics(questions.iter().map(of_topic).collect());
            let response = connection.send(LIST_OFFSETS_VERSION, &request).await?;
            answers.extend(response.topics.iter().flat_map(|topic| &topic.partitions).map(
                |found| {
                    let offset =
                        Offset::from_wire(found.offset).filter(|_| found.error_code == 0)?;
                    Some((offset, LeaderEpoch::from_wire(found.leader_epoch)))
                },
            ));
        }
        Ok::<_, ClientError>(())
    };
    if let Ok(Err(error)) = timeout(ANSWER_TIMEOUT, exchange).await {
        tracing::debug!("cannot ask broker {broker} about its replicas: {error}");
    }
    answers.resize(questions.len(), None);
    answers
}
