//! What the log keeps of a group of the new protocol, in Kafka's formats. Keys have the group's id
//! and, where it applies, the member's. Values are flexible, at version 0.
//!
//! ```text
//! type 3   group     epoch; hash of its topics as tag 0
//! type 5   member    instance, rack, client id, host, topics, regex, rebalance timeout, assignor;
//!                    a classic member's session timeout and protocols as tag 0
//! type 6   group     the epoch of the target assignment; its time as tag 0
//! type 7   member    its target partitions
//! type 8   member    epoch, previous epoch, state, assigned partitions, those being revoked;
//!                    under each topic, the epoch at which it got each partition as tag 0
//! ```

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::BufMut;
use klamm_types::{Timestamp, TopicId};

use super::{Partition, Partitions, Subscription, by_topic};
use crate::group::{GroupId, MemberId, Protocol, Text};
use crate::wire::{Reader, RecordError, Writer};

const GROUP: i16 = 3;
const MEMBER: i16 = 5;
const TARGET_EPOCH: i16 = 6;
const TARGET: i16 = 7;
const CURRENT: i16 = 8;
const VERSION: i16 = 0;
const TAG: Option<usize> = Some(0);

/// `None` is a tombstone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    Group(Option<GroupEpoch>),
    Member(MemberId, Option<Arc<Member>>),
    TargetEpoch(Option<TargetEpoch>),
    Target(MemberId, Option<Arc<Partitions>>),
    Current(MemberId, Option<Arc<Current>>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GroupEpoch {
    pub epoch: i32,
    /// Of the subscribed topics and their sizes, by which a new coordinator sees a change.
    pub topics_hash: i64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TargetEpoch {
    pub epoch: i32,
    pub at: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Member {
    pub instance_id: Option<Text>,
    pub rack: Option<Text>,
    pub client_id: Text,
    pub client_host: Text,
    pub subscription: Arc<Subscription>,
    pub rebalance_timeout: Option<Duration>,
    pub assignor: Option<Text>,
    pub classic: Option<ClassicMember>,
}

/// Of a member that speaks the classic protocol.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClassicMember {
    pub session_timeout: Duration,
    pub protocols: Vec<Protocol>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Progress {
    /// It has all of its epoch's target.
    #[default]
    Settled = 0,
    /// It stays in its epoch until it has given partitions up.
    Revoking = 1,
    /// Others still hold some of its target.
    Waiting = 2,
}

/// Each partition with the member epoch at which its holder got it.
pub type Held = BTreeMap<Partition, i32>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Current {
    pub epoch: i32,
    pub previous_epoch: i32,
    pub progress: Progress,
    pub assigned: Held,
    pub revoking: Held,
}

impl Current {
    pub fn held(&self) -> impl Iterator<Item = Partition> {
        self.assigned.keys().chain(self.revoking.keys()).copied()
    }

    pub fn partitions(&self) -> Partitions {
        self.assigned.keys().copied().collect()
    }

    /// What is kept for a static member whose process is gone.
    pub fn set_aside(&self, epoch: i32) -> Self {
        let assigned = self.assigned.keys().map(|&partition| (partition, 0)).collect();
        Self { epoch, assigned, ..Self::default() }
    }
}

impl Entry {
    pub fn member(&self) -> Option<&MemberId> {
        match self {
            Self::Member(id, _) | Self::Target(id, _) | Self::Current(id, _) => Some(id),
            Self::Group(_) | Self::TargetEpoch(_) => None,
        }
    }

    pub fn put_key(&self, group: &str, out: &mut Vec<u8>) {
        out.put_i16(match self {
            Self::Group(_) => GROUP,
            Self::Member(..) => MEMBER,
            Self::TargetEpoch(_) => TARGET_EPOCH,
            Self::Target(..) => TARGET,
            Self::Current(..) => CURRENT,
        });
        out.put_text(group);
        self.member().inspect(|member| out.put_text(member));
    }

    pub fn value(&self) -> Option<Vec<u8>> {
        let mut out = VERSION.to_be_bytes().to_vec();
        match self {
            Self::Group(group) => put_epoch((*group)?.epoch, (*group)?.topics_hash, &mut out),
            Self::TargetEpoch(target) => put_epoch((*target)?.epoch, (*target)?.at.0, &mut out),
            Self::Member(_, member) => put_member(member.as_ref()?, &mut out),
            Self::Target(_, target) => {
                put_partitions(
                    target.as_ref()?.iter().map(|&partition| (partition, None)),
                    &mut out,
                );
                out.put_tagged_fields(None);
            }
            Self::Current(_, current) => put_current(current.as_ref()?, &mut out),
        }
        Some(out)
    }

    /// `key` is what follows the type.
    pub fn decode(kind: i16, mut key: Reader<'_>, value: Option<&[u8]>) -> Result<(GroupId, Self)> {
        if ![GROUP, MEMBER, TARGET_EPOCH, TARGET, CURRENT].contains(&kind) {
            return Err(RecordError::UnknownType(kind));
        }
        let group = key.text()?.into();
        let entry = match kind {
            GROUP => {
                let epoch = read(value, read_epoch)?;
                Self::Group(epoch.map(|(epoch, topics_hash)| GroupEpoch { epoch, topics_hash }))
            }
            TARGET_EPOCH => {
                let epoch = read(value, read_epoch)?;
                Self::TargetEpoch(epoch.map(|(epoch, at)| TargetEpoch { epoch, at: Timestamp(at) }))
            }
            MEMBER => Self::Member(key.text()?.into(), read(value, read_member)?.map(Arc::new)),
            TARGET => {
                let target = read(value, |value| read_partitions(value, 0))?;
                Self::Target(
                    key.text()?.into(),
                    target.map(|held| Arc::new(held.into_keys().collect())),
                )
            }
            _ => Self::Current(key.text()?.into(), read(value, read_current)?.map(Arc::new)),
        };
        Ok((group, entry))
    }
}

type Result<T> = std::result::Result<T, RecordError>;

fn flexible(bytes: &[u8]) -> Reader<'_> {
    let mut reader = Reader::new(bytes);
    reader.flexible = true;
    reader
}

fn read<T>(
    value: Option<&[u8]>,
    fields: impl Fn(&mut Reader<'_>) -> Result<T>,
) -> Result<Option<T>> {
    let Some(mut value) = value.map(flexible) else { return Ok(None) };
    match value.i16()? {
        VERSION => fields(&mut value).map(Some),
        unknown => Err(RecordError::UnknownVersion(unknown)),
    }
}

fn millis(timeout: Duration) -> i32 {
    timeout.as_millis().try_into().unwrap_or(i32::MAX)
}

fn read_millis(value: &mut Reader<'_>) -> Result<Option<Duration>> {
    Ok(value.i32()?.try_into().ok().map(Duration::from_millis))
}

fn put_epoch(epoch: i32, tagged: i64, out: &mut Vec<u8>) {
    out.put_i32(epoch);
    out.put_tagged_fields(Some(&tagged.to_be_bytes()));
}

fn read_epoch(value: &mut Reader<'_>) -> Result<(i32, i64)> {
    let epoch = value.i32()?;
    Ok((epoch, value.tagged_fields(TAG)?.map_or(Ok(0), |field| flexible(field).i64())?))
}

fn put_member(member: &Member, out: &mut Vec<u8>) {
    out.put_flexible_nullable_text(member.instance_id.as_deref());
    out.put_flexible_nullable_text(member.rack.as_deref());
    out.put_flexible_text(&member.client_id);
    out.put_flexible_text(&member.client_host);
    out.put_flexible_length(member.subscription.names.len());
    member.subscription.names.iter().for_each(|name| out.put_flexible_text(name));
    out.put_flexible_text(&member.subscription.regex);
    out.put_i32(member.rebalance_timeout.map_or(-1, millis));
    out.put_flexible_nullable_text(member.assignor.as_deref());
    let classic = member.classic.as_ref().map(|classic| {
        // A structure that may be null begins by saying that it is not.
        let mut field = vec![1];
        field.put_i32(millis(classic.session_timeout));
        field.put_flexible_length(classic.protocols.len());
        for Protocol { name, metadata } in &classic.protocols {
            field.put_flexible_text(name);
            field.put_flexible_length(metadata.len());
            field.put_slice(metadata);
            field.put_tagged_fields(None);
        }
        field.put_tagged_fields(None);
        field
    });
    out.put_tagged_fields(classic.as_deref());
}

fn read_member(value: &mut Reader<'_>) -> Result<Member> {
    Ok(Member {
        instance_id: value.nullable_text()?.map(Text::from),
        rack: value.nullable_text()?.map(Text::from),
        client_id: value.text()?.into(),
        client_host: value.text()?.into(),
        subscription: Arc::new(Subscription {
            names: value.list(|value| value.text().map(Text::from))?.into_iter().collect(),
            regex: value.nullable_text()?.unwrap_or_default().into(),
        }),
        rebalance_timeout: read_millis(value)?,
        assignor: value.nullable_text()?.map(Text::from),
        classic: value
            .tagged_fields(TAG)?
            .map_or(Ok(None), |field| read_classic(flexible(field)))?,
    })
}

fn read_classic(mut field: Reader<'_>) -> Result<Option<ClassicMember>> {
    if field.i8()? <= 0 {
        return Ok(None);
    }
    let session_timeout =
        read_millis(&mut field)?.ok_or(RecordError::Invalid("session timeout"))?;
    let protocols = field.list(|field| {
        let protocol = Protocol { name: field.text()?.into(), metadata: field.bytes()?.into() };
        field.tagged_fields(None).map(|_| protocol)
    })?;
    Ok(Some(ClassicMember { session_timeout, protocols }))
}

fn put_current(current: &Current, out: &mut Vec<u8>) {
    out.put_i32(current.epoch);
    out.put_i32(current.previous_epoch);
    out.put_i8(current.progress as i8);
    for held in [&current.assigned, &current.revoking] {
        put_partitions(held.iter().map(|(&partition, &since)| (partition, Some(since))), out);
    }
    out.put_tagged_fields(None);
}

fn read_current(value: &mut Reader<'_>) -> Result<Current> {
    let (epoch, previous_epoch) = (value.i32()?, value.i32()?);
    let progress = match value.i8()? {
        0 => Progress::Settled,
        1 => Progress::Revoking,
        2 => Progress::Waiting,
        _ => return Err(RecordError::Invalid("member state")),
    };
    let (assigned, revoking) = (read_partitions(value, epoch)?, read_partitions(value, epoch)?);
    Ok(Current { epoch, previous_epoch, progress, assigned, revoking })
}

fn put_partitions(partitions: impl Iterator<Item = (Partition, Option<i32>)>, out: &mut Vec<u8>) {
    let put_numbers = |numbers: Vec<i32>, out: &mut Vec<u8>| {
        out.put_flexible_length(numbers.len());
        numbers.into_iter().for_each(|number| out.put_i32(number));
    };
    let topics = by_topic(partitions.map(|((topic, index), since)| (topic, (index, since))));
    out.put_flexible_length(topics.len());
    for (TopicId(id), partitions) in topics {
        let (indexes, epochs): (Vec<_>, Vec<_>) = partitions.into_iter().unzip();
        out.put_slice(&id);
        put_numbers(indexes, out);
        let mut field = Vec::new();
        let epochs: Option<Vec<_>> = epochs.into_iter().collect();
        let has_epochs = epochs.map(|epochs| put_numbers(epochs, &mut field)).is_some();
        out.put_tagged_fields(has_epochs.then_some(&field[..]));
    }
}

/// Partitions without an epoch of their own get `epoch`.
fn read_partitions(value: &mut Reader<'_>, epoch: i32) -> Result<Held> {
    let mut held = Held::new();
    for _ in 0..value.length()? {
        let (topic, indexes) = (TopicId(value.array()?), value.list(Reader::i32)?);
        let epochs = value.tagged_fields(TAG)?.map(|field| flexible(field).list(Reader::i32));
        let epochs = epochs.transpose()?.into_iter().flatten().chain(std::iter::repeat(epoch));
        held.extend(indexes.into_iter().map(|index| (topic, index)).zip(epochs));
    }
    Ok(held)
}
