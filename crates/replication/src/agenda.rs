//! The partitions that wait for something, and come up again and again until they have it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use klamm_metadata::request::{Fitness, IsrProposal};
use klamm_types::PartitionId;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{Partition, Replicas};

/// What has not been settled by then comes up again.
const REPEAT_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(crate) struct Agendas {
    /// Those whose leader wants another ISR.
    pub isr: Agenda,
    /// Those whose fitness is not what the metadata says.
    pub fitness: Agenda,
    pub damaged: Agenda,
}

#[derive(Default)]
pub(crate) struct Agenda {
    standing: Mutex<BTreeSet<PartitionId>>,
    added: Notify,
}

impl Agenda {
    pub fn add(&self, id: PartitionId) {
        self.standing.lock().insert(id);
        self.added.notify_one();
    }

    /// Waits until some partition has `business`. Those that have none leave. For one caller.
    pub async fn next<T>(
        &self,
        replicas: &Replicas,
        business: impl Fn(&Arc<Partition>) -> Option<T>,
    ) -> Vec<(PartitionId, T)> {
        loop {
            let is_idle = self.standing.lock().is_empty();
            tokio::select! {
                () = self.added.notified() => {}
                () = tokio::time::sleep(REPEAT_INTERVAL), if !is_idle => {}
            }
            let ids = std::mem::take(&mut *self.standing.lock());
            // A partition comes up as soon as it has its new state, just before that is published.
            let view = replicas.settled_view().await;
            let of = |id| Some((id, business(view.hosted(id)?)?));
            let standing: Vec<_> = ids.into_iter().filter_map(of).collect();
            if !standing.is_empty() {
                self.standing.lock().extend(standing.iter().map(|(id, _)| *id));
                return standing;
            }
        }
    }
}

/// Each waits until there is something to tell the controller, and is for one caller.
impl Replicas {
    pub async fn next_isr_proposals(&self) -> Vec<(PartitionId, IsrProposal)> {
        let proposal = |partition: &Arc<Partition>| {
            partition.guarded.lock().replica().ok()?.isr_proposal().cloned()
        };
        self.agendas.isr.next(self, proposal).await
    }

    pub async fn next_fitness_reports(&self) -> Vec<(PartitionId, Fitness)> {
        let report = |partition: &Arc<Partition>| {
            partition.guarded.lock().unreported_fitness(partition.home.node)
        };
        self.agendas.fitness.next(self, report).await
    }
}
