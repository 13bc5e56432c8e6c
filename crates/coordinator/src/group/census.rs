//! Groups as the metrics see them.

use klamm_types::{Offset, PartitionId, Timestamp};

use super::{GroupId, Shard};
use crate::runtime::Topics;

/// The groups that one broker coordinates.
#[derive(Debug, Default)]
pub struct Census {
    pub groups: Vec<GroupCensus>,
    /// The partitions of `__consumer_offsets` whose groups are missing.
    pub unanswered: usize,
}

#[derive(Debug)]
pub struct GroupCensus {
    pub id: GroupId,
    pub members: usize,
    pub last_commit: Option<Timestamp>,
    /// Only of topics that exist. Those of one topic lie together, in the order of its partitions.
    pub offsets: Vec<(PartitionId, Offset)>,
}

impl Shard {
    pub fn census(&self, topics: &dyn Topics) -> Vec<GroupCensus> {
        let counted = self.groups.iter().map(|(id, group)| {
            let offsets = group.offsets.iter().filter_map(|((name, index), committed)| {
                let (topic, offset) = (topics.named(name)?.id, committed.position.offset);
                let is_current = committed.topic_id.is_none_or(|id| id == topic);
                // A client commits -1 to say that it has no position.
                (is_current && offset >= Offset(0))
                    .then_some((PartitionId { topic, index: *index }, offset))
            });
            GroupCensus {
                id: id.clone(),
                members: group.member_count(),
                last_commit: group.offsets.values().map(|offset| offset.committed_at).max(),
                offsets: offsets.collect(),
            }
        });
        counted.collect()
    }
}
