//! The faults under which nothing may be lost.
//!
//! A replica is *short* from when it loses records until it holds them again or is back in the
//! ISR. At no time may more than `min.insync.replicas - 1` replicas of a partition be short.
//! Nothing else is limited. Under `flush.messages=1` a replica holds only what it has flushed, so
//! there a power loss makes none short.

use std::collections::BTreeMap;

use klamm_storage::Log;
use klamm_types::{LeaderEpoch, NodeId, Offset, PartitionId};

use crate::ledger::holds;
use crate::plan::Plan;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    Power,
    Disk,
}

/// A replica as it was last seen.
#[derive(Default)]
struct Holding {
    last_record: Option<(Offset, LeaderEpoch)>,
    is_flushed: bool,
    /// The last record before each loss that is not yet made good.
    owed: Vec<(Offset, LeaderEpoch)>,
}

pub struct Budget {
    plan: Plan,
    holdings: BTreeMap<(NodeId, PartitionId), Holding>,
}

impl Budget {
    pub fn new(plan: Plan) -> Self {
        Self { plan, holdings: BTreeMap::new() }
    }

    /// `is_in_sync` must be about the process that has this log open.
    pub fn observe(&mut self, node: NodeId, id: PartitionId, log: &Log, is_in_sync: bool) {
        let holding = self.holdings.entry((node, id)).or_default();
        holding.last_record = log.last_epoch().map(|epoch| (log.end() + -1, epoch));
        holding.is_flushed = log.flushed() == log.end();
        let held = if self.plan.is_durable() { log.flushed() } else { log.end() };
        let is_back = |offset, epoch| offset < held && holds(log, offset, epoch);
        holding.owed.retain(|&(offset, epoch)| !is_in_sync && !is_back(offset, epoch));
    }

    pub fn stopped_cleanly(&mut self, node: NodeId) {
        let own = self.holdings.iter_mut().filter(|((owner, _), _)| *owner == node);
        own.for_each(|(_, holding)| holding.is_flushed = true);
    }

    /// Books the loss if there is room for it. Whatever it may take counts as taken, until the
    /// next process shows otherwise.
    pub fn spend(&mut self, node: NodeId, loss: Loss) -> bool {
        let is_safe = |holding: &Holding| {
            loss == Loss::Power && (holding.is_flushed || self.plan.is_durable())
        };
        let at_risk: Vec<_> = (self.holdings.iter())
            .filter(|&(&(owner, _), holding)| owner == node && !is_safe(holding))
            .filter_map(|(&(_, id), holding)| Some((id, holding.last_record?)))
            .collect();
        let fits = |&(id, _): &(PartitionId, _)| {
            let others_short = self.holdings.iter().filter(|&(&(owner, partition), holding)| {
                owner != node && partition == id && !holding.owed.is_empty()
            });
            others_short.count() + 1 < self.plan.min_isr
        };
        if !self.plan.is_reckless && !at_risk.iter().all(fits) {
            return false;
        }
        for (id, record) in at_risk {
            self.holdings.entry((node, id)).or_default().owed.push(record);
        }
        true
    }
}
