//! A member of a classic group that takes one step at a time.

use bytes::Bytes;
use kafka_protocol::ResponseError::{MemberIdRequired, RebalanceInProgress};
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    HeartbeatRequest, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest, OffsetCommitRequest,
    SyncGroupRequest,
};

use super::{Client, Commit, Outcome, Pending, latest, outcome, text};
use crate::{Broker, wait_until};

/// So long that only a test that lowers a timeout sees it run out.
pub(super) const LONG_TIMEOUT_MS: i32 = 600_000;

/// Its fields go into its requests as they are, so a test can make them wrong.
pub struct Member {
    pub client: Client,
    pub group: String,
    pub id: String,
    pub instance_id: Option<String>,
    pub generation: i32,
    pub session_timeout_ms: i32,
    pub rebalance_timeout_ms: i32,
    pub protocol_type: &'static str,
    /// In order of preference.
    pub protocols: Vec<&'static str>,
    /// What the group chose at the latest join.
    pub chosen_protocol: String,
    pub metadata: Bytes,
}

impl Member {
    /// Not `consumer`, so that a broker must treat metadata and assignments as plain bytes.
    pub const PROTOCOL_TYPE: &str = "test";
    pub const PROTOCOL: &str = "range";

    /// One that has yet to join, on a connection of its own.
    pub fn new(broker: &Broker, group: &str) -> Self {
        Self {
            client: broker.client(),
            group: group.to_owned(),
            id: String::new(),
            instance_id: None,
            generation: -1,
            session_timeout_ms: LONG_TIMEOUT_MS,
            rebalance_timeout_ms: LONG_TIMEOUT_MS,
            protocol_type: Self::PROTOCOL_TYPE,
            protocols: vec![Self::PROTOCOL],
            chosen_protocol: Self::PROTOCOL.to_owned(),
            metadata: Bytes::from_static(b"subscription"),
        }
    }

    /// One that has yet to join a group that nobody has used.
    pub fn of_new_group(broker: &Broker) -> Self {
        Self::new(broker, &broker.client().group())
    }

    /// The only member of a new, stable group.
    #[track_caller]
    pub fn alone(broker: &Broker) -> Self {
        let mut member = Self::of_new_group(broker);
        member.settle();
        member
    }

    /// Joins a group that has nobody else to wait for, and assigns itself `b"everything"`.
    #[track_caller]
    pub fn settle(&mut self) {
        self.join();
        let id = self.id.clone();
        self.sync(&[(&id, "everything")]).expect("the sync succeeds");
    }

    pub fn join_request(&self) -> JoinGroupRequest {
        let protocol = |name: &&str| {
            JoinGroupRequestProtocol::default()
                .with_name(text(name))
                .with_metadata(self.metadata.clone())
        };
        JoinGroupRequest::default()
            .with_group_id(text(&self.group))
            .with_member_id(text(&self.id))
            .with_group_instance_id(self.instance_id.as_deref().map(text))
            .with_session_timeout_ms(self.session_timeout_ms)
            .with_rebalance_timeout_ms(self.rebalance_timeout_ms)
            .with_protocol_type(text(self.protocol_type))
            .with_protocols(self.protocols.iter().map(protocol).collect())
    }

    #[track_caller]
    pub fn join(&mut self) -> JoinGroupResponse {
        let joining = self.start_join();
        self.finish_join(joining)
    }

    /// Sends the join that the coordinator parks, after getting an id if it needs one.
    #[track_caller]
    pub fn start_join(&mut self) -> Pending<JoinGroupRequest> {
        if self.id.is_empty() && self.instance_id.is_none() {
            let reply = self.client.ask(&self.join_request());
            assert_eq!(outcome(reply.error_code), Err(MemberIdRequired));
            self.id = reply.member_id.to_string();
        }
        self.client.send(latest::<JoinGroupRequest>(), &self.join_request())
    }

    #[track_caller]
    pub fn finish_join(&mut self, joining: Pending<JoinGroupRequest>) -> JoinGroupResponse {
        let reply = self.client.receive(joining);
        assert_eq!(outcome(reply.error_code), Ok(()));
        self.id = reply.member_id.to_string();
        self.generation = reply.generation_id;
        self.chosen_protocol = reply.protocol_name.as_deref().expect("a protocol").to_owned();
        reply
    }

    /// A leader passes each member's id and assignment; the others pass none.
    pub fn sync_request(&self, assignments: &[(&str, &str)]) -> SyncGroupRequest {
        let assignment = |&(member, share): &(&str, &str)| {
            SyncGroupRequestAssignment::default()
                .with_member_id(text(member))
                .with_assignment(text(share))
        };
        SyncGroupRequest::default()
            .with_group_id(text(&self.group))
            .with_member_id(text(&self.id))
            .with_group_instance_id(self.instance_id.as_deref().map(text))
            .with_generation_id(self.generation)
            .with_protocol_type(Some(text(self.protocol_type)))
            .with_protocol_name(Some(text(&self.chosen_protocol)))
            .with_assignments(assignments.iter().map(assignment).collect())
    }

    /// Returns this member's assignment.
    #[track_caller]
    pub fn sync(&mut self, assignments: &[(&str, &str)]) -> Outcome<Bytes> {
        let reply = self.client.ask(&self.sync_request(assignments));
        outcome(reply.error_code).map(|()| reply.assignment)
    }

    pub fn heartbeat_request(&self) -> HeartbeatRequest {
        HeartbeatRequest::default()
            .with_group_id(text(&self.group))
            .with_member_id(text(&self.id))
            .with_group_instance_id(self.instance_id.as_deref().map(text))
            .with_generation_id(self.generation)
    }

    #[track_caller]
    pub fn heartbeat(&mut self) -> Outcome {
        outcome(self.client.ask(&self.heartbeat_request()).error_code)
    }

    /// Sends heartbeats until the coordinator asks this member to rejoin.
    #[track_caller]
    pub fn wait_for_rebalance(&mut self) {
        wait_until("the group rebalances", || self.heartbeat().is_err());
        assert_eq!(self.heartbeat(), Err(RebalanceInProgress));
    }

    pub fn commit_request(&self, commit: &Commit) -> OffsetCommitRequest {
        commit
            .request(&self.group)
            .with_member_id(text(&self.id))
            .with_group_instance_id(self.instance_id.as_deref().map(text))
            .with_generation_id_or_member_epoch(self.generation)
    }

    #[track_caller]
    pub fn commit(&mut self, commit: &Commit) -> Outcome {
        self.client.commit_with(latest::<OffsetCommitRequest>(), &self.commit_request(commit))
    }

    #[track_caller]
    pub fn leave(&mut self) -> Outcome {
        self.leave_with(latest::<LeaveGroupRequest>())
    }

    /// The reply's own error if it has one, or else this member's.
    #[track_caller]
    pub fn leave_with(&mut self, version: i16) -> Outcome {
        let mut request = LeaveGroupRequest::default().with_group_id(text(&self.group));
        if version < 3 {
            request.member_id = text(&self.id);
            return outcome(self.client.call(version, &request).error_code);
        }
        let identity = MemberIdentity::default()
            .with_member_id(text(&self.id))
            .with_group_instance_id(self.instance_id.as_deref().map(text));
        let reply = self.client.call(version, &request.with_members(vec![identity]));
        outcome(reply.error_code)?;
        assert_eq!(reply.members[0].member_id.as_str(), self.id);
        outcome(reply.members[0].error_code)
    }
}
