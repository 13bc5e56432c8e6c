//! The new consumer protocol, in which the coordinator assigns the partitions.
//!
//! Kafka computes assignments in the background, so these tests wait for them and fix no epoch.

mod assignment;
pub mod describe;
pub mod membership;
mod offsets;
mod reconciliation;
mod static_members;

use klamm_harness::*;

/// The two members of a new, stable group. `prepare` adjusts each before it joins.
pub fn pair(
    broker: &Broker,
    topics: &[&Topic],
    prepare: impl Fn(&mut Consumer),
) -> (Consumer, Consumer) {
    let mut first = Consumer::of_new_group(broker, topics);
    let mut second = Consumer::new(broker, &first.group, topics);
    prepare(&mut first);
    prepare(&mut second);
    settle(&mut [&mut first], topics);
    settle(&mut [&mut first, &mut second], topics);
    (first, second)
}

pub fn make_static(consumer: &mut Consumer) {
    consumer.instance_id = Some(unique("instance"));
}
