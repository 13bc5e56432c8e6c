//! A cooperative consumer's part in the classic protocol.

use bytes::BufMut;

use super::*;
use crate::group::embedded::{Subscribed, encode_assignment, parse_assignment};
use crate::runtime::Pending;
use crate::wire::Writer;

#[derive(Debug)]
pub enum Phase {
    MustJoin,
    Joining(Pending<JoinOutcome>),
    /// With the time at which it asked.
    Syncing(Pending<Synced>, Instant),
    Working,
}

impl Consumer {
    pub fn ask_for_rebalance(&mut self) {
        self.classic = self.classic.take().map(|_| Phase::MustJoin);
    }

    pub fn act_classic(&mut self, world: &mut World) {
        let next = match self.classic.take().unwrap() {
            Phase::MustJoin => self.join(world),
            Phase::Joining(mut pending) => match poll(&mut pending) {
                None => Ok(Some(Phase::Joining(pending))),
                Some(outcome) => outcome.map(|outcome| self.sync(outcome, world)),
            },
            Phase::Syncing(mut pending, asked_at) => match poll(&mut pending) {
                None => Ok(Some(Phase::Syncing(pending, asked_at))),
                Some(synced) => synced.map(|synced| self.take_synced(&synced, asked_at, world)),
            },
            Phase::Working => self.beat_classic(world).map(|()| Some(Phase::Working)),
        };
        if let Err(
            error @ (ErrorCode::UnknownMemberId
            | ErrorCode::FencedInstanceId
            | ErrorCode::IllegalGeneration),
        ) = next
        {
            self.owned.clear();
            if error != ErrorCode::IllegalGeneration {
                self.identity.member_id = "".into();
            }
        }
        self.classic = Some(next.ok().flatten().unwrap_or(Phase::MustJoin));
    }

    fn join(&self, world: &mut World) -> Result<Option<Phase>, ErrorCode> {
        let mut metadata = 1i16.to_be_bytes().to_vec();
        metadata.put_length(TOPICS.len());
        TOPICS.iter().for_each(|topic| metadata.put_text(topic));
        metadata.put_i32(-1);
        // The partitions stand as in an assignment, between its version and its user data.
        let owned = encode_assignment(1, &self.owned, &world.bench.topics);
        metadata.put_slice(&owned[2..owned.len() - 4]);
        let join = Join {
            member: self.identity.clone(),
            protocols: vec![Protocol { name: "cooperative".into(), metadata: metadata.into() }],
            can_retry_with_id: true,
            can_skip_assignment: true,
            ..join_request("client")
        };
        Ok(world.send(|bench, group| bench.join(group, join)).map(Phase::Joining))
    }

    fn sync(&mut self, outcome: JoinOutcome, world: &mut World) -> Option<Phase> {
        let joined = match outcome {
            JoinOutcome::Joined(joined) => joined,
            JoinOutcome::MemberIdRequired(id) => {
                self.identity.member_id = id;
                return None;
            }
        };
        (self.identity.member_id, self.epoch) = (joined.member_id, joined.generation);
        let sync = SyncRequest {
            member: self.identity.clone(),
            generation: self.epoch,
            protocol_type: None,
            protocol: None,
            assignments: lead(&joined.members, world),
        };
        Some(Phase::Syncing(world.send(|bench, group| bench.sync(group, sync))?, world.now()))
    }

    /// Having given something up, it joins again so that another can take it.
    fn take_synced(&mut self, synced: &Synced, asked_at: Instant, world: &World) -> Option<Phase> {
        if world.now() >= asked_at + SESSION {
            return None;
        }
        let assigned = parse_assignment(&synced.assignment, &world.bench.topics).unwrap();
        let has_revoked = !self.owned.is_subset(&assigned);
        (self.owned, self.confirmed_at) = (assigned, asked_at);
        (!has_revoked).then_some(Phase::Working)
    }

    fn beat_classic(&mut self, world: &mut World) -> Result<(), ErrorCode> {
        let (member, generation) = (&self.identity, self.epoch);
        let answer = world.send(|bench, group| {
            bench.ask(|shard, step| shard.heartbeat(group, member, generation, step))
        });
        answer.map_or(Ok(()), |answer| answer.map(|()| self.confirmed_at = world.now()))
    }
}

/// Deals the partitions out in turn, holding back those that somebody else still owns.
fn lead(members: &[JoinedMember], world: &World) -> Vec<(MemberId, Blob)> {
    let topics = &world.bench.topics;
    let owned = |member: &JoinedMember| Subscribed::parse(&member.metadata).unwrap().owned(topics);
    let assignments = members.iter().enumerate().map(|(turn, member)| {
        let others = members.iter().filter(|other| other.identity != member.identity);
        let taken: Partitions = others.flat_map(owned).collect();
        let dealt = world.partitions().into_iter().skip(turn).step_by(members.len());
        let free = dealt.filter(|partition| !taken.contains(partition)).collect();
        (member.identity.member_id.clone(), encode_assignment(1, &free, topics))
    });
    assignments.collect()
}
