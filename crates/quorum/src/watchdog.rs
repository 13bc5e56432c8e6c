//! Starts elections, and tells the node who leads.

use std::sync::Arc;
use std::time::Instant;

use klamm_types::NodeId;
use openraft::async_runtime::WatchReceiver;
use parking_lot::Mutex;

use crate::node::Leader;
use crate::voter::Voter;

#[derive(Default)]
pub struct Pulse(Mutex<Option<(NodeId, Instant)>>);

impl Pulse {
    /// The leader that this voter gave up on, and when it was last heard.
    pub fn take_lapsed(&self) -> Option<(NodeId, Instant)> {
        self.0.lock().take()
    }
}

pub async fn run(voter: Arc<Voter>) {
    let mut metrics = voter.raft.server_metrics();
    let _ = voter.raft.trigger().elect(true).await;
    while metrics.changed().await.is_ok() {
        let state = metrics.borrow_watched().clone();
        let brokers = state.membership_config.nodes().filter(|(_, seat)| seat.is_broker);
        voter.node.set_broker_voters(brokers.map(|(id, _)| id.node).collect());
        let (term, address) = (state.vote.leader_id.term, voter.node.address.clone());
        voter.node.set_leader(state.current_leader.map(|id| Leader {
            node: id.node,
            term,
            address,
        }));
    }
}
