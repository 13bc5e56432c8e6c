//! Signs of life between a leader and its followers, noted where messages pass and read by the
//! watchdog. They decide only when an election is tried. Who may win one is up to Raft alone.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use klamm_types::NodeId;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::raft::{Vote, VoterId};

/// A follower repeats its complaint with every heartbeat.
const COMPLAINT_LIFE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Pulse {
    state: Mutex<State>,
    link_closed: Notify,
    /// A leader's message arrived while this voter wanted an election.
    heard_again: Notify,
}

#[derive(Default)]
struct State {
    last_heard: Option<Instant>,
    /// The leader's messages that wait for this voter's disk. It sends no others meanwhile.
    unanswered: usize,
    /// The vote under which this voter has run out of patience.
    impatient: Option<Vote>,
    /// The leader that this voter gave up on, and when it was last heard.
    lapsed: Option<(NodeId, Instant)>,
    /// The latest leader whose connection has closed, until the watchdog has looked into it.
    closed: Option<Vote>,
    cannot_call_back: bool,
    is_muted: bool,
    /// When each follower last said that it cannot connect to this leader.
    complaints: BTreeMap<VoterId, Instant>,
}

/// Counts as hearing the leader until it is dropped.
pub struct Listening<'a>(&'a Pulse);

impl Drop for Listening<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.unanswered -= 1;
        state.last_heard = Some(Instant::now());
    }
}

impl Pulse {
    /// For when the vote has changed, and with it this voter's role.
    pub fn begin_role(&self) {
        let mut state = self.state.lock();
        let State { unanswered, lapsed, closed, .. } = *state;
        *state = State {
            last_heard: Some(Instant::now()),
            unanswered,
            lapsed,
            closed,
            ..State::default()
        };
    }

    pub fn listen(&self) -> Listening<'_> {
        let mut state = self.state.lock();
        state.unanswered += 1;
        state.lapsed = None;
        if state.impatient.take().is_some() {
            self.heard_again.notify_one();
        }
        Listening(self)
    }

    pub fn last_heard(&self) -> Instant {
        let state = self.state.lock();
        state.last_heard.filter(|_| state.unanswered == 0).unwrap_or_else(Instant::now)
    }

    /// From now on this voter grants pre-votes, until it hears a leader or its vote changes.
    pub fn lose_patience(&self, vote: Vote) {
        let last_heard = self.last_heard();
        let mut state = self.state.lock();
        state.impatient = Some(vote);
        if vote.committed {
            state.lapsed = Some((vote.leader_id.node_id.node, last_heard));
        }
    }

    pub fn wants_election(&self, vote: Vote) -> bool {
        self.state.lock().impatient == Some(vote)
    }

    pub async fn patience_restored(&self) {
        while self.state.lock().impatient.is_some() {
            self.heard_again.notified().await;
        }
    }

    pub fn note_closed_link(&self, leader: Vote) {
        let mut state = self.state.lock();
        if state.closed.is_none_or(|closed| closed <= leader) {
            state.closed = Some(leader);
            self.link_closed.notify_one();
        }
    }

    pub async fn closed_link(&self, leader: Vote) {
        while self.state.lock().closed.take_if(|closed| *closed == leader).is_none() {
            self.link_closed.notified().await;
        }
    }

    pub fn take_lapsed(&self) -> Option<(NodeId, Instant)> {
        self.state.lock().lapsed.take()
    }

    pub fn can_call_back(&self) -> bool {
        !self.state.lock().cannot_call_back
    }

    pub fn set_can_call_back(&self, can: bool) {
        self.state.lock().cannot_call_back = !can;
    }

    pub fn is_muted(&self) -> bool {
        self.state.lock().is_muted
    }

    pub fn set_muted(&self, muted: bool) {
        self.state.lock().is_muted = muted;
    }

    pub fn note_follower(&self, follower: VoterId, can_call_back: bool) {
        if !can_call_back {
            self.state.lock().complaints.insert(follower, Instant::now());
        }
    }

    pub fn has_complained(&self, follower: VoterId) -> bool {
        self.state.lock().complaints.get(&follower).is_some_and(|at| at.elapsed() < COMPLAINT_LIFE)
    }
}
