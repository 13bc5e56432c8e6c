//! What can be asked of the controller, and its answers.

mod access;
mod brokers;
mod cluster;
mod placement;
mod settings;
mod tokens;
mod topics;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use klamm_types::{BrokerEpoch, ProducerId, Timestamp, TopicId, TopicName};
use serde::{Deserialize, Serialize};

pub use self::access::*;
pub use self::brokers::*;
pub use self::cluster::*;
pub use self::placement::*;
pub use self::settings::*;
pub use self::tokens::*;
pub use self::topics::*;
use crate::Token;
use crate::acl::Acl;

/// A request, tied to the type of its answer.
pub trait Question: Into<Request> {
    type Answer;

    /// `None` if the reply is to another kind of request.
    fn answer(reply: Reply) -> Option<Self::Answer>;
}

macro_rules! questions {
    ($($name:ident -> $answer:ty,)*) => {
        #[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum Request {
            $($name($name),)*
        }

        #[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum Reply {
            $($name($answer),)*
        }

        $(
            impl From<$name> for Request {
                fn from(question: $name) -> Self {
                    Self::$name(question)
                }
            }

            impl Question for $name {
                type Answer = $answer;

                fn answer(reply: Reply) -> Option<$answer> {
                    if let Reply::$name(answer) = reply { Some(answer) } else { None }
                }
            }
        )*
    };
}

questions! {
    Register -> Outcome<BrokerEpoch>,
    Heartbeat -> Outcome<()>,
    AlterIsr -> Outcome<Vec<Outcome<()>>>,
    ReportLogs -> Outcome<()>,
    ReportFitness -> Outcome<()>,
    AllocateProducerIds -> Range<ProducerId>,
    CreateTopics -> Vec<Outcome<CreatedTopic>>,
    DeleteTopics -> Vec<Outcome<(TopicId, TopicName)>>,
    ReadDeletedRetention -> Duration,
    RestoreTopic -> Outcome<()>,
    PurgeTopic -> Outcome<()>,
    CreatePartitions -> Vec<Outcome<()>>,
    ElectLeaders -> Vec<Outcome<()>>,
    Reassign -> Vec<Outcome<()>>,
    Unpin -> Outcome<()>,
    SetDuty -> Outcome<()>,
    ReportUsage -> Outcome<()>,
    DescribeConditions -> Conditions,
    AlterSettings -> Vec<Outcome<()>>,
    CreateAcls -> Vec<Outcome<()>>,
    DeleteAcls -> Vec<Outcome<Vec<Acl>>>,
    AlterCredentials -> Vec<Outcome<()>>,
    AlterQuotas -> Vec<Outcome<()>>,
    UpdateFeatures -> Outcome<()>,
    Dismiss -> (),
    CreateToken -> Outcome<Arc<Token>>,
    AlterToken -> Outcome<Timestamp>,
}

pub type Outcome<T> = Result<T, Refusal>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub reason: Reason,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    /// The same request may succeed shortly.
    NotYet,
    OtherCluster,
    UnsupportedFeatureLevel,
    InvalidFeatureLevel,
    /// Another live process has that node id.
    DuplicateBroker,
    UnknownBroker,
    BrokerRemoved,
    StaleBrokerEpoch,
    StaleLeaderEpoch,
    StalePartitionEpoch,
    IneligibleReplica,
    UnknownTopic,
    UnknownTopicId,
    TopicExists,
    InvalidTopicName,
    InvalidPartitions,
    InvalidReplicationFactor,
    InvalidAssignment,
    InvalidSetting,
    InvalidRequest,
    TooManyPartitions,
    ElectionNotNeeded,
    PreferredLeaderUnavailable,
    NoEligibleLeader,
    NotMoving,
    UnknownCredential,
    /// The metadata holds as many of these as it may.
    Full,
    UnknownToken,
    /// The caller is neither its owner nor a renewer.
    ForeignToken,
    ExpiredToken,
}

impl Reason {
    pub fn because(self, message: impl Into<String>) -> Refusal {
        Refusal { reason: self, message: message.into() }
    }
}
