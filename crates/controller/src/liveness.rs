//! Guesses which brokers are dead. Epochs keep a wrong guess harmless, so this is only about speed.
//!
//! A broker whose connection has closed, whose heartbeat is overdue and whose port refuses is dead
//! at once. One that is merely silent is dead when its session ends.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use klamm_metadata::{Image, Revision};
use klamm_types::{HostPort, NodeId};

use crate::Context;

pub const TICK_INTERVAL: Duration = Duration::from_millis(25);

/// A request to open a connection to a broker.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Probe {
    pub broker: NodeId,
    pub address: HostPort,
    /// The result is void if the broker is heard again meanwhile.
    last_heard: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProbeResult {
    /// The host is up and nothing listens on the port.
    Refused,
    /// Connected, or no answer in time. Neither proves that the process is alive.
    Inconclusive,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Link {
    Open,
    Closed,
    Probing,
    Refused,
}

struct Session {
    last_heard: Instant,
    link: Link,
    applied: Revision,
}

pub(crate) struct Liveness {
    sessions: BTreeMap<NodeId, Session>,
    last_check: Instant,
    /// Since when this controller has been able to hear anybody.
    listening_since: Instant,
}

impl Liveness {
    pub fn new(image: &Image, now: Instant) -> Self {
        let session = || Session { last_heard: now, link: Link::Closed, applied: Revision(0) };
        let sessions = image.brokers().map(|broker| (broker.id(), session())).collect();
        Self { sessions, last_check: now, listening_since: now }
    }

    pub fn heard(&mut self, broker: NodeId, applied: Revision, now: Instant) {
        self.sessions.insert(broker, Session { last_heard: now, link: Link::Open, applied });
    }

    pub fn applied(&self, broker: NodeId) -> Revision {
        self.sessions.get(&broker).map_or(Revision(0), |session| session.applied)
    }

    pub fn link_closed(&mut self, broker: NodeId) {
        if let Some(session) = self.sessions.get_mut(&broker).filter(|s| s.link == Link::Open) {
            session.link = Link::Closed;
        }
    }

    pub fn presume_silent(&mut self, broker: NodeId, since: Instant) {
        if let Some(session) = self.sessions.get_mut(&broker).filter(|s| s.link != Link::Open) {
            session.last_heard = session.last_heard.min(since);
            session.link = Link::Closed;
        }
    }

    pub fn probed(&mut self, probe: &Probe, result: ProbeResult) {
        if let Some(session) = self.sessions.get_mut(&probe.broker)
            && session.last_heard == probe.last_heard
        {
            session.link = match result {
                ProbeResult::Refused => Link::Refused,
                ProbeResult::Inconclusive => Link::Closed,
            };
        }
    }

    /// The unfenced brokers that are dead, and those to probe.
    pub fn check(&mut self, image: &Image, cx: Context<'_>) -> (Vec<NodeId>, Vec<Probe>) {
        let (now, quorum) = (cx.now, &cx.settings.quorum);
        let overdue = quorum.heartbeat_interval * 5 / 4;
        // Heartbeats that went unread while this controller stood still prove nothing.
        if now - self.last_check > quorum.session_timeout / 4 {
            self.listening_since = now;
        }
        self.last_check = now;
        let listened = now - self.listening_since;

        let (mut dead, mut probes) = (Vec::new(), Vec::new());
        for broker in image.brokers().filter(|broker| !broker.is_fenced()) {
            let Some(session) = self.sessions.get_mut(&broker.id()) else { continue };
            let silence = now - session.last_heard;
            let expired = silence > quorum.session_timeout && listened > quorum.session_timeout / 4;
            if expired || (session.link == Link::Refused && silence > overdue) {
                dead.push(broker.id());
            } else if let (Link::Closed, Some(address)) = (session.link, broker.peer_address()) {
                session.link = Link::Probing;
                let (address, last_heard) = (address.clone(), session.last_heard);
                probes.push(Probe { broker: broker.id(), address, last_heard });
            }
        }
        (dead, probes)
    }
}
