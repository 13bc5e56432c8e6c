//! ISR changes that leaders ask for.

use klamm_metadata::Image;
use klamm_metadata::request::{AlterIsr, BrokerRef, IsrProposal, Outcome, Reason};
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
    let outcome = proposal.add.iter().try_for_each(|&replica| check_may_join(image, replica));
    if outcome.is_ok() {
        change.set_isr(|state, replica| {
            (state.isr.contains(&replica) || proposal.add.iter().any(|added| added.id == replica))
                && !proposal.remove.contains(&replica)
        });
        // It resigns because it cannot use its log, so it must not be the one to take over.
        if proposal.remove.contains(&leader) {
            change.distrust(leader);
        }
        change.review(image);
    }
    change.emit(draft);
    outcome
}

/// What a replica held under an earlier registration says nothing about what it holds now.
fn check_may_join(image: &Image, replica: BrokerRef) -> Outcome<()> {
    if brokers::current(image, replica).is_ok_and(|broker| broker.is_active()) {
        return Ok(());
    }
    let message = format!("broker {} is fenced, stopping or has restarted", replica.id);
    Err(Reason::IneligibleReplica.because(message))
}
