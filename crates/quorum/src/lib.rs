//! The Raft quorum that commits the controller's decisions.

mod error;
mod feed;
mod formation;
mod leader;
mod network;
mod node;
mod raft;
mod report;
mod store;
#[cfg(test)]
mod tests;
mod voter;
mod watchdog;

use std::collections::BTreeSet;
use std::sync::Arc;

use klamm_config::SharedSettings;
use klamm_metadata::request::{Question, Request};
use klamm_metadata::{Image, Revision};
use klamm_storage::LogDirectory;
use klamm_types::{HostPort, NodeId};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

pub use crate::error::{AskError, StartError};
use crate::formation::{Enrolment, Formation};
use crate::node::{Node, off_runtime, until};
use crate::raft::{Seat, VoterId};
use crate::store::{Folder, Stored};
use crate::voter::Voter;

/// The controller's answer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Answered<T> {
    pub answer: T,
    /// Includes the decision. This node's image may not have reached it yet.
    pub revision: Revision,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    pub leader: Option<NodeId>,
    pub is_active_controller: bool,
    /// The voters that are brokers too.
    pub broker_voters: BTreeSet<NodeId>,
}

/// A node's handle on the quorum, for use from any runtime.
#[derive(Clone)]
pub struct Quorum {
    node: Arc<Node>,
}

impl Quorum {
    /// Puts the quorum's tasks and sockets on the current runtime.
    pub async fn start(
        settings: SharedSettings,
        directory: Arc<LogDirectory>,
        controller_address: Option<HostPort>,
    ) -> Result<Self, StartError> {
        report::register();
        let node = Arc::new(Node::new(settings, directory, controller_address));
        let shared = node.clone();
        let (enrolment, stored) = off_runtime(move || open(&shared)).await?;
        Voter::start(node.clone(), enrolment, stored).await?;
        Ok(Self { node })
    }

    /// Committed images. Their revisions only grow.
    pub fn images(&self) -> watch::Receiver<Arc<Image>> {
        self.node.feed.images()
    }

    pub async fn ask<Q: Question>(
        &self,
        question: Q,
        deadline: Instant,
    ) -> Result<Answered<Q::Answer>, AskError> {
        let request: Request = question.into();
        let desk = timeout_at(deadline, until(&self.node.view, |view| view.desk.clone())).await;
        let desk = desk.map_err(|_| AskError::NoController)?;
        let verdict = timeout_at(deadline, desk.submit(request)).await;
        let Answered { answer, revision } = verdict.unwrap_or(Err(AskError::Unknown))?;
        Ok(Answered { answer: Q::answer(answer).ok_or(AskError::Unknown)?, revision })
    }

    pub fn status(&self) -> Status {
        let view = self.node.view.borrow();
        Status {
            leader: view.leader.as_ref().map(|leader| leader.node),
            is_active_controller: view.desk.is_some(),
            broker_voters: view.broker_voters.clone(),
        }
    }

    /// Resolves, with the cause, when the node must stop.
    pub async fn failed(&self) -> String {
        self.node.failed().await
    }

    /// A lone voter has nobody to hand over to.
    pub async fn hand_over(&self) {}

    /// Ends every task and closes the files.
    pub async fn stop(&self) {
        self.node.stopping.cancel();
        self.node.tasks.close();
        self.node.tasks.wait().await;
    }
}

fn open(node: &Node) -> Result<(Enrolment, Stored), StartError> {
    let (folder, identity) = (Folder::of(&node.directory), node.directory.identity());
    let settings = node.settings.current();
    let enrolment = match (folder.read_enrolment()?, identity.cluster) {
        (Some(enrolment), _) => enrolment,
        (None, Some(cluster)) => {
            return Err(StartError::LogMissing { cluster, path: folder.path().into() });
        }
        (None, None) => {
            let voter = VoterId { node: node.id, directory: identity.directory };
            let seat =
                Seat { address: node.address.clone(), is_broker: settings.node.roles.broker };
            let enrolment =
                Enrolment::new(voter, Formation::new(node.cluster(), [(voter, seat)].into()));
            folder.write_enrolment(&enrolment)?;
            enrolment
        }
    };
    node.check_cluster(&enrolment.formation.cluster)?;
    let stored = Stored::open(folder, &enrolment, settings.quorum.snapshot_bytes)?;
    Ok((enrolment, stored))
}
