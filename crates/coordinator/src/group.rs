//! The groups of one partition of `__consumer_offsets`.

mod census;
mod classic;
mod describe;
mod offsets;
mod record;
mod shard;
mod sweep;

use std::collections::BTreeMap;
use std::sync::Arc;

use klamm_types::PartitionIndex;

pub use census::{Census, GroupCensus};
pub use classic::{Join, JoinOutcome, Joined, JoinedMember, Protocol, SyncRequest, Synced};
pub use describe::{Description, GroupState, Listing, MemberDescription};
pub use offsets::{Commit, FetchedOffset, Position, TopicPartitions};
pub use shard::Shard;

/// A client's string. Making one copies, so that no state keeps a request's buffer alive.
pub type Text = Arc<str>;
/// A client's bytes, copied for the same reason.
pub type Blob = Arc<[u8]>;
pub type GroupId = Text;
pub type MemberId = Text;

type Step = crate::runtime::Step<record::GroupRecord>;

/// Who a request claims to come from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Identity {
    /// Empty if the client has none.
    pub member_id: MemberId,
    /// The `group.instance.id` of a static member.
    pub instance_id: Option<Text>,
}

#[derive(Debug)]
struct Group {
    classic: classic::ClassicGroup,
    offsets: BTreeMap<offsets::Partition, offsets::Committed>,
}

impl Group {
    fn new(id: GroupId) -> Self {
        Self { classic: classic::ClassicGroup::new(id), offsets: BTreeMap::new() }
    }

    /// Whether the group is no different from one that does not exist.
    fn is_vacant(&self) -> bool {
        self.offsets.is_empty() && self.classic.is_vacant()
    }
}

/// The partition of `__consumer_offsets` that holds a group, as Kafka chooses it.
///
/// # Panics
/// If `partition_count` is 0.
pub fn partition_for(group_id: &str, partition_count: usize) -> PartitionIndex {
    let java_hash = group_id
        .encode_utf16()
        .fold(0i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    let hash = java_hash.checked_abs().unwrap_or(0);
    PartitionIndex(hash % i32::try_from(partition_count).unwrap_or(i32::MAX))
}

#[cfg(test)]
pub mod tests;
