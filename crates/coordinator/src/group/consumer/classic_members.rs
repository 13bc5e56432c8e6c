//! Members that speak the classic protocol in a group of the new one, as during a rolling deploy.
//!
//! To them the member epoch is the generation, and the group has a leader that they never meet.
//! A join does what a heartbeat does for others, and a heartbeat only says when to join again.

use std::collections::BTreeSet;
use std::sync::Arc;

use klamm_config::GroupSettings;
use klamm_protocol::ErrorCode;

use super::{ClassicMember, ConsumerGroup, Member, Progress, Subscription, Timer};
use crate::group::embedded::{CONSUMER, Subscribed, encode_assignment};
use crate::group::{
    Blob, Identity, Join, JoinOutcome, Joined, MemberId, Step, SyncRequest, Synced,
};
use crate::runtime::Topics;

impl Member {
    /// `None` unless `join` is a consumer's.
    pub fn of_classic(join: &Join) -> Option<(Self, Subscribed)> {
        let favourite = join.protocols.first().filter(|_| &*join.protocol_type == CONSUMER)?;
        let subscribed = Subscribed::parse(&favourite.metadata).ok()?;
        let names = subscribed.topics.iter().cloned().collect();
        let (session_timeout, protocols) = (join.session_timeout, join.protocols.clone());
        let member = Self {
            instance_id: join.member.instance_id.clone(),
            rack: subscribed.rack.clone(),
            client_id: join.client_id.clone(),
            client_host: join.client_host.clone(),
            subscription: Arc::new(Subscription { names, ..Subscription::default() }),
            rebalance_timeout: Some(join.rebalance_timeout),
            assignor: None,
            classic: Some(ClassicMember { session_timeout, protocols }),
        };
        Some((member, subscribed))
    }
}

impl ConsumerGroup {
    /// `fresh_id` is used if the client has no member id.
    pub fn join_classic(
        &mut self,
        join: &Join,
        fresh_id: &MemberId,
        settings: &GroupSettings,
        step: &mut Step,
    ) -> Result<JoinOutcome, ErrorCode> {
        self.check_room(&join.member, settings)?;
        // The classic members must have a protocol in common, in case they are left to themselves.
        let mut shared: BTreeSet<_> = join.protocols.iter().map(|offered| &offered.name).collect();
        for classic in self.classics() {
            let names = classic.protocols.iter().map(|offered| &offered.name);
            shared = names.filter(|name| shared.contains(name)).collect();
        }
        let shared = shared.first();
        let ((member, subscribed), _) =
            Member::of_classic(join).zip(shared).ok_or(ErrorCode::InconsistentGroupProtocol)?;

        let is_new = join.member.member_id.is_empty();
        let id = if is_new { fresh_id } else { &join.member.member_id };
        match &join.member.instance_id {
            None if is_new && join.can_retry_with_id => {
                return Ok(JoinOutcome::MemberIdRequired(id.clone()));
            }
            None => {}
            Some(_) if !is_new => _ = self.identify(&join.member)?,
            Some(instance_id) => {
                if let Some(old_id) = self.with_instance(instance_id).cloned() {
                    self.replace_static(&old_id, id, step);
                }
            }
        }
        self.store_member(id, member, step);
        self.follow_topics(step);
        self.assign(settings, step);
        self.reconcile(id, Some(&subscribed.owned(&*step.topics)), step);
        self.renew_session(id, settings, step);
        self.timers.cancel(&Timer::Rebalance(id.clone()));
        self.await_rebalance(id, step.now);
        Ok(JoinOutcome::Joined(Joined {
            member_id: id.clone(),
            generation: self.current(id).epoch,
            protocol_type: CONSUMER.into(),
            protocol: join.protocols[0].name.clone(),
            leader: MemberId::default(),
            skip_assignment: false,
            members: Vec::new(),
        }))
    }

    pub fn sync_classic(
        &mut self,
        sync: &SyncRequest,
        settings: &GroupSettings,
        step: &Step,
    ) -> Result<Synced, ErrorCode> {
        let id = &sync.member.member_id;
        let protocols = &self.check_classic(&sync.member, sync.generation)?.protocols;
        let protocol = protocols.first().map(|first| first.name.clone()).unwrap_or_default();
        if sync.protocol_type.as_deref().is_some_and(|theirs| theirs != CONSUMER)
            || sync.protocol.as_ref().is_some_and(|theirs| *theirs != protocol)
        {
            return Err(ErrorCode::InconsistentGroupProtocol);
        }
        // One that is revoking learns here what to give up, and then joins again by itself.
        let current = self.current(id);
        if current.epoch != self.target_epoch().epoch && current.progress != Progress::Revoking {
            return Err(ErrorCode::RebalanceInProgress);
        }
        self.renew_session(id, settings, step);
        if current.progress != Progress::Revoking {
            self.timers.cancel(&Timer::Rebalance(id.clone()));
        }
        let assignment = self.classic_assignment(id, &*step.topics);
        Ok(Synced { protocol_type: CONSUMER.into(), protocol, assignment })
    }

    pub fn heartbeat_classic(
        &mut self,
        member: &Identity,
        generation: i32,
        settings: &GroupSettings,
        step: &mut Step,
    ) -> Result<(), ErrorCode> {
        let id = &member.member_id;
        self.check_classic(member, generation)?;
        self.renew_session(id, settings, step);
        self.follow_topics(step);
        let current = self.current(id);
        let is_blocked = || {
            let target = self.target(id);
            let mut missing = target.iter().filter(|p| !current.assigned.contains_key(p));
            missing.any(|partition| self.holders.contains_key(partition))
        };
        let may_stay = match current.progress {
            Progress::Settled => true,
            Progress::Revoking => false,
            Progress::Waiting => is_blocked(),
        };
        if may_stay && current.epoch == self.epoch() {
            return Ok(());
        }
        self.await_rebalance(id, step.now);
        Err(ErrorCode::RebalanceInProgress)
    }

    pub fn classics(&self) -> impl Iterator<Item = &ClassicMember> {
        self.members.values().filter_map(|member| member.classic.as_ref())
    }

    /// In the version of the member's own subscription.
    pub fn classic_assignment(&self, id: &str, topics: &dyn Topics) -> Blob {
        let favourite = self.members.get(id).and_then(|m| m.classic.as_ref()?.protocols.first());
        let subscribed = favourite.and_then(|protocol| Subscribed::parse(&protocol.metadata).ok());
        let version = subscribed.map_or(0, |subscribed| subscribed.version);
        encode_assignment(version, &self.current(id).partitions(), topics)
    }

    fn check_classic(
        &self,
        member: &Identity,
        generation: i32,
    ) -> Result<&ClassicMember, ErrorCode> {
        let classic = self.identify(member)?.classic.as_ref().ok_or(ErrorCode::UnknownMemberId)?;
        let is_current = self.current(&member.member_id).epoch == generation;
        if is_current { Ok(classic) } else { Err(ErrorCode::IllegalGeneration) }
    }
}
