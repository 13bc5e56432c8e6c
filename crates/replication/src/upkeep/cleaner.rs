//! Compacts the logs, one at a time and the most urgent first.
//!
//! A tombstone goes only once every assigned replica has compacted past it. Then no copy of what
//! it deleted is left anywhere, so no absence, election or rebuild can bring the key back.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Instant;

use futures_util::future::join_all;
use klamm_storage::{Claim, CompactionRules, StorageError};
use klamm_types::{NodeId, Offset, PartitionId, Timestamp};

use super::Throttle;
use crate::peers::{self, Finding, Question};
use crate::{Partition, Replica, Replicas, View};

impl Replicas {
    pub(super) async fn compact_logs(&self) {
        let throttle = Throttle::new(&self.settings, Claim::Upkeep, |s| Some(s.cleaner_rate));
        loop {
            self.pause(Instant::now(), |settings| settings.upkeep.cleaner_backoff).await;
            while self.settings.current().upkeep.cleaner_enabled && self.clean(&throttle).await {}
        }
    }

    /// One pass over each log that is due. Says whether one has more to do at once.
    async fn clean(&self, throttle: &Arc<Throttle>) -> bool {
        let view = self.view();
        let compacted = view.topics.values().filter(|topic| topic.settings.compacted);
        let partitions: Vec<_> = compacted.flat_map(|topic| topic.partitions.values()).collect();
        let needed_from = tombstones_needed_from(&view, &partitions).await;
        let rules = |id: PartitionId, replica: &Replica| {
            let needed_from = needed_from.get(&id).copied().unwrap_or_default();
            let map_bytes = self.settings.current().upkeep.cleaner_map_bytes;
            replica.compaction_rules(needed_from, map_bytes, Timestamp::now())
        };

        let mut due = Vec::new();
        for partition in partitions {
            let mut guarded = partition.guarded.lock();
            let Ok(replica) = guarded.replica() else { continue };
            let rules = rules(partition.id, replica);
            replica.roll_for_compaction(&rules);
            due.extend(
                replica.log().compaction_urgency(&rules).map(|urgency| (urgency, partition)),
            );
            partition.start_chores(&mut guarded);
        }
        due.sort_by(|(a, _), (b, _)| b.total_cmp(a));

        let mut has_more = false;
        for (_, partition) in due {
            match partition.compact(|replica| rules(partition.id, replica), throttle).await {
                Ok(is_complete) => has_more |= !is_complete,
                Err(error) => _ = partition.note_failure(error),
            }
        }
        has_more
    }
}

/// For each partition with expired tombstones, the offset from which some replica still needs them.
async fn tombstones_needed_from(
    view: &View,
    partitions: &[&Arc<Partition>],
) -> HashMap<PartitionId, Offset> {
    let (mut wanted, now) = (HashMap::new(), Timestamp::now());
    let mut questions = BTreeMap::<NodeId, Vec<_>>::new();
    for partition in partitions {
        let mut guarded = partition.guarded.lock();
        let expired = guarded.replica().ok().and_then(|r| r.log().expired_tombstones_end(now));
        let Some(offset) = expired else {
            guarded.tombstone_holders.clear();
            continue;
        };
        wanted.insert(partition.id, offset);
        for &peer in guarded.state.replicas().iter().filter(|&&id| id != partition.home.node) {
            questions.entry(peer).or_default().push((partition.id, Question::Compaction(offset)));
        }
    }

    let asked = questions.iter().map(|(&peer, questions)| peers::ask(view, peer, questions));
    let (mut needed_from, mut holders) = (wanted.clone(), HashMap::<_, Vec<_>>::new());
    for ((&peer, questions), findings) in questions.iter().zip(join_all(asked).await) {
        for (&(id, _), finding) in questions.iter().zip(findings) {
            let believed = || {
                let Finding::Compacted(compacted) = finding else { return None };
                Some(view.hosted(id)?.guarded.lock().replica().ok()?.believe_compaction(compacted))
            };
            let reached = believed().unwrap_or_default();
            needed_from.entry(id).and_modify(|offset| *offset = reached.min(*offset));
            holders.entry(id).or_default().extend((reached < wanted[&id]).then_some(peer));
        }
    }
    for (id, holders) in holders {
        view.hosted(id).inspect(|partition| partition.guarded.lock().tombstone_holders = holders);
    }
    needed_from
}

impl Partition {
    /// Runs one pass, if one is due. False if its memory did not hold all the new keys.
    async fn compact(
        self: &Arc<Self>,
        rules: impl Fn(&Replica) -> CompactionRules,
        throttle: &Arc<Throttle>,
    ) -> Result<bool, StorageError> {
        let begun = self.guarded.lock().replica().ok().and_then(|replica| {
            replica.log().begin_compaction(&rules(replica)).filter(|_| replica.settings().compacted)
        });
        let Some(mut pass) = begun else { return Ok(true) };
        loop {
            let rewritten;
            (rewritten, pass) =
                throttle.run(&self.pool(), move |pace| (pass.rewrite_next(pace), pass)).await;
            let Some(rewritten) = rewritten? else { break };
            self.swap(rewritten).await?;
            if !self.guarded.lock().settings.compacted {
                return Ok(true);
            }
        }
        _ = self.guarded.lock().replica().map(|replica| replica.finish_compaction(&pass));
        self.checkpoint().await.map(|()| pass.has_mapped_all())
    }
}
