//! Consumer groups and their offsets.
//!
//! A group belongs to one partition of `__consumer_offsets`, and that partition's leader
//! coordinates it. `group` holds the rules, as a state machine that does no I/O. `runtime` runs one
//! such machine for each partition that this broker leads, and knows nothing of groups.

mod coordinator;
mod group;
mod runtime;
mod timers;
mod wire;

pub use coordinator::GroupCoordinator;
pub use group::{
    Beat, Blob, Commit, ConsumerDescription, ConsumerMemberDescription, Description, FetchedOffset,
    GroupId, GroupKind, GroupState, Heartbeat, Identity, Join, JoinOutcome, Joined, JoinedMember,
    Listing, MemberDescription, MemberId, NamedPartitions, Position, Protocol, Refusal,
    SyncRequest, Synced, Text, TopicPartitions, by_topic, partition_for,
};
pub use group::{Census, GroupCensus};
pub use runtime::Pending;
