//! Questions that one replica asks of another, in a message of Klamm's own on the brokers' listener.

use std::io;
use std::time::Duration;

use klamm_client::{ClientError, Connection};
use klamm_protocol::PeerRequest;
use klamm_types::{NodeId, Offset, PartitionId};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use crate::replica::Compacted;
use crate::{Replicas, View};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
pub(crate) const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
const QUESTIONS_PER_REQUEST: usize = 1000;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Question {
    /// How far have you compacted? I wait for you to reach this offset.
    Compaction(Offset),
    /// Is your log sound at this offset? What you sent does not look it.
    Soundness(Offset),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Finding {
    Compacted(Compacted),
    Sound,
    /// The replica is not there, not online, or not sound.
    Nothing,
}

#[derive(Serialize, Deserialize)]
pub struct PeerQuestions(Vec<(PartitionId, Question)>);

/// In the order of the questions.
#[derive(Serialize, Deserialize)]
pub struct PeerFindings(Vec<Finding>);

impl PeerRequest for PeerQuestions {
    const VERSION: i16 = 1;
    type Response = PeerFindings;
}

impl Replicas {
    pub async fn answer(&self, PeerQuestions(questions): PeerQuestions) -> PeerFindings {
        let (view, mut findings) = (self.view(), Vec::new());
        for (id, question) in questions.into_iter().take(QUESTIONS_PER_REQUEST) {
            let finding = match (view.hosted(id), question) {
                (None, _) => None,
                (Some(partition), Question::Compaction(wanted)) => {
                    let mut guarded = partition.guarded.lock();
                    guarded.replica().ok().map(|r| Finding::Compacted(r.report_compaction(wanted)))
                }
                (Some(partition), Question::Soundness(offset)) => {
                    partition.is_sound_at(offset).await.then_some(Finding::Sound)
                }
            };
            findings.push(finding.unwrap_or(Finding::Nothing));
        }
        PeerFindings(findings)
    }
}

pub(crate) async fn connect(view: &View, broker: NodeId) -> Result<Connection, ClientError> {
    let address = view.image().broker(broker).and_then(|broker| broker.peer_address());
    let missing = || io::Error::other("it has no address for other brokers");
    Connection::open(address.ok_or_else(missing)?, CONNECT_TIMEOUT).await
}

/// One finding for each question, whether or not the broker answers.
pub(crate) async fn ask(
    view: &View,
    broker: NodeId,
    questions: &[(PartitionId, Question)],
) -> Vec<Finding> {
    let mut findings = Vec::new();
    let exchange = async {
        // It may well be frozen, and make everybody wait.
        if view.image().is_fenced(broker) {
            return Ok(());
        }
        let mut connection = connect(view, broker).await?;
        for questions in questions.chunks(QUESTIONS_PER_REQUEST) {
            let mut found = connection.send_private(&PeerQuestions(questions.into())).await?.0;
            found.resize(questions.len(), Finding::Nothing);
            findings.extend(found);
        }
        Ok::<_, ClientError>(())
    };
    if let Ok(Err(error)) = timeout(ANSWER_TIMEOUT, exchange).await {
        tracing::debug!("cannot ask broker {broker} about its replicas: {error}");
    }
    findings.resize(questions.len(), Finding::Nothing);
    findings
}
