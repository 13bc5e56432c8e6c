//! The partitions whose leader wants another ISR.

use std::collections::BTreeSet;
use std::time::Duration;

use klamm_metadata::request::IsrProposal;
use klamm_types::PartitionId;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::Replicas;

/// A proposal that has not shown in the metadata by then is sent again.
const RESEND_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(crate) struct Proposals {
    standing: Mutex<BTreeSet<PartitionId>>,
    added: Notify,
}

impl Proposals {
    pub fn add(&self, id: PartitionId) {
        self.standing.lock().insert(id);
        self.added.notify_one();
    }
}

impl Replicas {
    /// Waits until there is something to ask the controller for. For one caller.
    pub async fn next_isr_proposals(&self) -> Vec<(PartitionId, IsrProposal)> {
        let proposals = &self.proposals;
        loop {
            let is_idle = proposals.standing.lock().is_empty();
            tokio::select! {
                () = proposals.added.notified() => {}
                () = tokio::time::sleep(RESEND_INTERVAL), if !is_idle => {}
            }
            let ids = std::mem::take(&mut *proposals.standing.lock());
            // A partition proposes as soon as it has its new state, just before that is published.
            let view = self.settled_view().await;
            let of = |id| Some((id, view.hosted(id)?.isr_proposal()?));
            let standing: Vec<_> = ids.into_iter().filter_map(of).collect();
            if !standing.is_empty() {
                proposals.standing.lock().extend(standing.iter().map(|(id, _)| *id));
                return standing;
            }
        }
    }
}
