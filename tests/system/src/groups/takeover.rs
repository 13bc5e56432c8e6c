//! A coordinator that has only `__consumer_offsets` to go by knows all that the last one knew.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::consumer_group_describe_response::DescribedGroup;
use klamm_harness::*;

use super::consumer::{make_static, pair};
use super::{classic_state, offsets_topic};
use crate::upkeep::{consume, diligent_broker};
use crate::{ENDINGS, MIB, concurrently};

/// Groups in each condition that a coordinator must pass on. One broker must coordinate them all.
pub struct Estate {
    topic: Topic,
    /// Of a group that was once of the new protocol.
    classic: ClassicConsumer,
    by_regex: Consumer,
    /// Of a group that was once classic.
    mixed: (Consumer, ClassicConsumer),
    /// The first has yet to give up a partition to the second.
    revoking: (Consumer, Consumer),
    /// The first is a static member that has stepped out.
    waiting: (Consumer, Consumer),
    deleted: String,
    descriptions: [DescribedGroup; 4],
}

impl Estate {
    /// `topic` has two partitions.
    pub fn build(broker: &Broker, topic: &Topic) -> Self {
        let mut client = broker.client();
        let commit = Commit::new(topic, 0, 7);

        let mut classic = ClassicConsumer::alone(broker, topic);
        let mut visitor = Consumer::new(broker, &classic.member.group, &[topic]);
        settle(&mut [&mut visitor, &mut classic], &[topic]);
        visitor.leave().unwrap();
        classic.take_everything();
        classic.member.commit(&commit).unwrap();

        let mut by_regex = Consumer {
            regex: Some(topic.name.clone()),
            assignor: Some("range"),
            ..Consumer::of_new_group(broker, &[])
        };
        client.commit(&by_regex.group, &Commit::new(topic, 1, 7)).unwrap();
        client.delete_offset(&by_regex.group, topic, 1).unwrap();
        settle(&mut [&mut by_regex], &[topic]);
        by_regex.commit(&commit).unwrap();

        let mut founder = ClassicConsumer::alone(broker, topic);
        let mut converter = Consumer::new(broker, &founder.member.group, &[topic]);
        settle(&mut [&mut converter, &mut founder], &[topic]);

        let mut waiting = pair(broker, &[topic], make_static);
        waiting.0.leave_with(Consumer::STEP_OUT).unwrap();

        let mut giver = Consumer::alone(broker, topic);
        let mut taker = Consumer::new(broker, &giver.group, &[topic]);
        taker.heartbeat().unwrap();
        giver.wait_for_revocation();
        taker.heartbeat().unwrap();

        let mut last = Consumer::alone(broker, topic);
        last.commit(&commit).unwrap();
        last.leave().unwrap();
        client.delete_group(&last.group).unwrap();

        let descriptions =
            [&mut by_regex, &mut converter, &mut waiting.1, &mut giver].map(Consumer::describe);
        Self {
            topic: topic.clone(),
            classic,
            by_regex,
            mixed: (converter, founder),
            revoking: (giver, taker),
            waiting,
            deleted: last.group,
            descriptions,
        }
    }

    /// Checks that `broker` has it all and forces no rebalance, and that each group can go on.
    pub fn assert_inherited_by(self, broker: &Broker) {
        let Self { topic, classic, mut by_regex, mut mixed, revoking, mut waiting, .. } = self;
        let (mut classic, (mut giver, mut taker)) = (classic.member, revoking);
        let mut client = broker.client();
        assert_eq!(client.committed(&classic.group, &topic, 0), 7);
        assert_eq!([0, 1].map(|index| client.committed(&by_regex.group, &topic, index)), [7, -1]);
        assert_eq!(client.committed(&self.deleted, &topic, 0), -1);
        assert_eq!(client.delete_group(&self.deleted), Err(GroupIdNotFound));

        for consumer in [&mut by_regex, &mut mixed.0, &mut waiting.1, &mut giver, &mut taker] {
            consumer.client = broker.client();
        }
        (classic.client, mixed.1.member.client) = (broker.client(), broker.client());
        for_a_while(|| {
            assert_eq!((classic.heartbeat(), mixed.1.member.heartbeat()), (Ok(()), Ok(())));
            for consumer in [&mut by_regex, &mut mixed.0, &mut waiting.1, &mut giver, &mut taker] {
                let before = (consumer.epoch, consumer.owned.clone());
                consumer.bare_heartbeat().unwrap();
                assert_eq!((consumer.epoch, consumer.owned.clone()), before);
            }
        });
        assert_eq!(classic_state(&mut client, &classic.group), "Stable");
        for before in self.descriptions {
            assert_eq!(client.consumer_group(&before.group_id), Ok(before));
        }

        assert_eq!(by_regex.commit(&Commit::new(&topic, 0, 8)), Ok(()));
        settle(&mut [&mut giver, &mut taker], &[&topic]);
        let (away, mut other) = waiting;
        let mut back = Consumer {
            instance_id: away.instance_id,
            ..Consumer::new(broker, &away.group, &[&topic])
        };
        settle(&mut [&mut back, &mut other], &[&topic]);
        assert_eq!(back.owned, away.owned);
        mixed.0.leave().unwrap();
        mixed.1.take_everything();
    }
}

fn coordinator_of_everything() -> Broker {
    let mut broker = diligent_broker();
    broker.set("offsets.topic.num.partitions", 1).set("offsets.topic.segment.bytes", MIB);
    broker.set("group.initial.rebalance.delay.ms", 0).start();
    broker
}

#[test]
fn groups_survive_a_restart() {
    concurrently(ENDINGS.len(), |ending| {
        let mut broker = coordinator_of_everything();
        let estate = Estate::build(&broker, &broker.client().topic(2));
        ENDINGS[ending](&mut broker);
        broker.start();
        estate.assert_inherited_by(&broker);
    });
}

#[test]
fn groups_survive_the_compaction_of_their_log() {
    /// Enough to fill two segments.
    const COMMITS: i64 = 600;
    let mut broker = coordinator_of_everything();
    let mut client = broker.client();
    let (busy, topic) = (client.group(), client.topic(2));
    let estate = Estate::build(&broker, &topic);
    for offset in 1..=COMMITS {
        let commit = Commit { metadata: "x".repeat(4_000), ..Commit::new(&topic, 0, offset) };
        client.commit(&busy, &commit).unwrap();
    }
    let offsets = offsets_topic(&mut client);
    wait_until("the log is compacted", || {
        consume(&mut client, &offsets, 0).unwrap().len() < COMMITS as usize / 2
    });

    broker.stop();
    broker.start();
    assert_eq!(broker.client().committed(&busy, &topic, 0), COMMITS);
    estate.assert_inherited_by(&broker);
}
