//! Consumer groups, their offsets, and transactions.
//!
//! A group belongs to one partition of `__consumer_offsets`, a transactional id to one of
//! `__transaction_state`, and that partition's leader coordinates it. `group` and `transaction`
//! hold the rules, as state machines that do no I/O. `runtime` runs one such machine for each
//! partition that this broker leads, and knows nothing of either.

mod coordinator;
mod group;
mod pattern;
mod runtime;
mod timers;
pub mod transaction;
mod wire;

pub use coordinator::{GroupCoordinator, OffsetLookup, Rigour};
pub use group::{
    Beat, Blob, Commit, ConsumerDescription, ConsumerMemberDescription, Description, GroupId,
    GroupKind, GroupState, Heartbeat, Identity, Join, JoinOutcome, Joined, JoinedMember, Listing,
    MemberDescription, MemberId, NamedPartitions, Position, Protocol, Refusal, Sight, SyncRequest,
    Synced, Text, TopicPartitions, by_topic, partition_for,
};
pub use group::{Census, GroupCensus, MemberPortrait, Portrait};
pub use runtime::{KnownTopic, Machine, Pending, Record, Step, Ticket, Topics};
