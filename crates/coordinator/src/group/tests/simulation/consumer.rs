//! A consumer, and its part in the new protocol.

use super::classic::Phase;
use super::*;

pub const SESSION: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub struct Consumer {
    pub identity: Identity,
    /// Or the generation.
    pub epoch: i32,
    pub owned: Partitions,
    /// When it sent the last request that confirmed its partitions.
    pub confirmed_at: Instant,
    pub frozen_until: Instant,
    /// `None` under the new protocol.
    pub classic: Option<Phase>,
    /// An assignment that it has yet to act on.
    assigned: Option<Partitions>,
    /// False after an error, which calls for a full heartbeat.
    is_in_touch: bool,
    owes_word: bool,
    assignor: Option<Text>,
    uses_regex: bool,
}

impl Consumer {
    /// Every second one is static.
    pub fn start(number: usize, is_classic: bool, world: &mut World) -> Self {
        let member_id = if is_classic { String::new() } else { world.random.u64(..).to_string() };
        let instance_id = (number % 2 == 1).then(|| format!("instance-{number}").into());
        Self {
            identity: Identity { member_id: member_id.into(), instance_id },
            epoch: 0,
            owned: Partitions::new(),
            confirmed_at: world.now(),
            frozen_until: world.now(),
            classic: is_classic.then_some(Phase::MustJoin),
            assigned: None,
            is_in_touch: false,
            owes_word: false,
            assignor: (world.random.u8(..4) == 0).then(|| "range".into()),
            uses_regex: world.random.bool(),
        }
    }

    /// A consumer that has had no word for a session stops work, and joins afresh.
    pub fn check_lease(&mut self, now: Instant) {
        if now >= self.confirmed_at + SESSION {
            self.confirmed_at = now;
            self.lose_partitions();
        }
    }

    pub fn lose_partitions(&mut self) {
        (self.owned, self.assigned, self.is_in_touch) = Default::default();
        match self.classic {
            None => self.epoch = Heartbeat::JOIN,
            Some(Phase::Working) => self.classic = Some(Phase::MustJoin),
            Some(_) => {}
        }
    }

    pub fn act(&mut self, world: &mut World) {
        if world.now() < self.frozen_until {
            return;
        }
        match (world.random.u8(..4), &self.classic) {
            (0, _) => self.commit(world),
            (_, Some(_)) => self.act_classic(world),
            (1, None) => self.take_assignment(),
            (_, None) => self.heartbeat(world),
        }
    }

    pub fn leave(&mut self, world: &mut World) {
        let member = self.identity.clone();
        self.owned.clear();
        if self.classic.is_some() {
            world.send(|bench, group| bench.ask(|shard, step| shard.leave(group, &[member], step)));
        } else {
            let epoch =
                if member.instance_id.is_some() { Heartbeat::STEP_OUT } else { Heartbeat::LEAVE };
            world.send(|bench, group| {
                bench.beat(group, Heartbeat { member, epoch, ..Default::default() })
            });
        }
    }

    /// Each assignment is acknowledged, even one that changes nothing.
    fn take_assignment(&mut self) {
        if let Some(assigned) = self.assigned.take() {
            (self.owned, self.owes_word) = (assigned, true);
        }
    }

    fn heartbeat(&mut self, world: &mut World) {
        let is_full = !self.is_in_touch;
        let heartbeat = Heartbeat {
            member: self.identity.clone(),
            epoch: self.epoch,
            rebalance_timeout: is_full.then_some(3 * SESSION),
            topics: (is_full && !self.uses_regex).then(|| TOPICS.map(Text::from).into()),
            regex: (is_full && self.uses_regex).then(|| "[t-w]".into()),
            assignor: self.assignor.clone().filter(|_| is_full),
            owned: (is_full || self.owes_word).then(|| self.owned.clone()),
            ..Heartbeat::default()
        };
        (self.is_in_touch, self.owes_word) = (false, false);
        match world.send(|bench, group| bench.beat(group, heartbeat)) {
            Some(Ok(beat)) => {
                (self.epoch, self.confirmed_at) = (beat.epoch, world.now());
                self.is_in_touch = true;
                self.assigned = beat.assignment.or(self.assigned.take());
            }
            // The next heartbeat says what it owns, and the protocol takes that for its last word.
            None | Some(Err(ErrorCode::CoordinatorNotAvailable)) => self.assigned = None,
            Some(Err(_)) => self.lose_partitions(),
        }
    }

    fn commit(&mut self, world: &mut World) {
        let Some(&(topic, index)) = world.random.choice(&self.owned) else { return };
        world.commits += 1;
        let mut commit =
            commit_request(world.bench.topics.with_id(topic).unwrap().name, index, world.commits);
        (commit.member, commit.generation) = (self.identity.clone(), self.epoch);
        if world.send(|bench, group| bench.commit(group, commit)) == Some(vec![Ok(())]) {
            world.acknowledged.insert((topic, index), world.commits);
        }
    }
}
