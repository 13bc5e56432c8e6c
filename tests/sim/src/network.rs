//! Loses, delays, repeats and reorders messages. Each direction of a link fails by itself.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;

use crate::message::Address;
use crate::world::{ms, pick, up_to};

const STRAGGLER_DELAY_MAX: Duration = ms(3000);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outage {
    Drops,
    /// Everything arrives once it is over.
    Holds,
}

pub struct Network {
    /// Until this is set, only outages disturb a message.
    pub is_stormy: bool,
    latency_max: Duration,
    /// Of each thousand messages.
    lost: u32,
    repeated: u32,
    straggling: u32,
    outages: BTreeMap<(Address, Address), (Outage, Duration)>,
}

fn host(address: Address) -> Address {
    if let Address::Process(node, _) = address { Address::Broker(node) } else { address }
}

impl Network {
    pub fn draw(random: &mut Rng) -> Self {
        Self {
            is_stormy: false,
            latency_max: ms(pick(random, &[1, 5, 30])),
            lost: pick(random, &[0, 5, 40]),
            repeated: pick(random, &[0, 10, 80]),
            straggling: pick(random, &[0, 10, 50]),
            outages: BTreeMap::new(),
        }
    }

    pub fn disrupt(&mut self, from: Address, to: Address, outage: Outage, until: Duration) {
        self.outages.insert((host(from), host(to)), (outage, until));
    }

    pub fn heal(&mut self) {
        self.is_stormy = false;
        self.outages.clear();
    }

    pub fn outage(&self, from: Address, to: Address, now: Duration) -> Option<(Outage, Duration)> {
        self.outages.get(&(host(from), host(to))).copied().filter(|&(_, until)| now < until)
    }

    /// When a message arrives, and when its duplicate does.
    pub fn arrivals(
        &self,
        from: Address,
        to: Address,
        now: Duration,
        random: &mut Rng,
    ) -> [Option<Duration>; 2] {
        let departure = match self.outage(from, to, now) {
            Some((Outage::Drops, _)) => return [None, None],
            Some((Outage::Holds, until)) => until,
            None => now,
        };
        let mut happens = |per_thousand| self.is_stormy && random.u32(..1000) < per_thousand;
        let (lost, repeated) = (happens(self.lost), happens(self.repeated));
        let delay = if happens(self.straggling) { STRAGGLER_DELAY_MAX } else { self.latency_max };
        [
            (!lost).then(|| departure + up_to(random, delay)),
            repeated.then(|| departure + up_to(random, STRAGGLER_DELAY_MAX)),
        ]
    }
}
