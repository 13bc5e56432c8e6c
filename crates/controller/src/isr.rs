//! ISR changes that brokers ask for.

use klamm_metadata::request::{
    AlterIsr, BrokerRef, Fitness, IsrProposal, Outcome, Reason, ReportFitness,
};
use klamm_metadata::{Image, PartitionState};
use klamm_types::{NodeId, PartitionId};

use crate::partition::Change;
use crate::{Draft, brokers};

pub(crate) fn alter(draft: &mut Draft, request: AlterIsr) -> Outcome<Vec<Outcome<()>>> {
    let leader = brokers::current(draft.image(), request.leader)?.id();
    let proposals = request.proposals.iter();
    Ok(proposals.map(|(id, proposal)| decide(draft, leader, *id, proposal)).collect())
}

/// Even a refusal raises the partition epoch. That voids every copy of the proposal that is still
/// on its way, and tells the leader that it may stop waiting for the proposed members.
fn decide(
    draft: &mut Draft,
    leader: NodeId,
    id: PartitionId,
    proposal: &IsrProposal,
) -> Outcome<()> {
    let image = draft.image();
    let state = image.partition(id).ok_or(Reason::UnknownTopicId.because("no such partition"))?;
    if state.leader != Some(leader) || state.leader_epoch != proposal.leader_epoch {
        return Err(Reason::StaleLeaderEpoch.because("the partition has another leader epoch"));
    }
    if state.epoch != proposal.partition_epoch {
        return Err(Reason::StalePartitionEpoch.because("the partition has changed meanwhile"));
    }

    let mut change = Change::of(id, state);
    let outcome =
        proposal.add.iter().try_for_each(|&replica| check_may_join(image, state, replica));
    if outcome.is_ok() {
        change.set_isr(|state, replica| {
            (state.isr.contains(&replica) || proposal.add.iter().any(|added| added.id == replica))
                && !proposal.remove.contains(&replica)
        });
        change.review(image);
    }
    change.emit(draft);
    outcome
}

/// What a replica held under an earlier registration says nothing about what it holds now.
fn check_may_join(image: &Image, state: &PartitionState, replica: BrokerRef) -> Outcome<()> {
    let is_active = brokers::current(image, replica).is_ok_and(|broker| broker.is_active());
    if is_active && !state.offline.contains(&replica.id) {
        return Ok(());
    }
    let message = format!("broker {} is fenced, stopping, offline or has restarted", replica.id);
    Err(Reason::IneligibleReplica.because(message))
}

pub(crate) fn take_fitness(draft: &mut Draft, report: ReportFitness) -> Outcome<()> {
    let broker = brokers::current(draft.image(), report.broker)?.id();
    for (id, fitness) in report.replicas {
        let image = draft.image();
        let Some(state) = image.partition(id).filter(|state| state.replicas().contains(&broker))
        else {
            continue;
        };
        let has_stand_in = state.isr.iter().any(|&other| other != broker && image.is_active(other));
        if fitness == Fitness::Impaired && !has_stand_in {
            continue;
        }
        let mut change = Change::of(id, state);
        change.set_offline(broker, fitness != Fitness::Fit);
        if fitness == Fitness::Lost {
            change.distrust(broker);
        }
        change.review(image);
        change.emit_if_changed(draft);
    }
    Ok(())
}
