//! Classic groups and their committed offsets.

pub mod describe;
pub mod find;
pub mod membership;
pub mod offsets;
mod rebalance;

use klamm_harness::*;

/// `__consumer_offsets`, which the first search for a coordinator creates.
pub fn offsets_topic(client: &mut Client) -> Topic {
    const NAME: &str = "__consumer_offsets";
    client.group();
    let partitions = client.describe(NAME).unwrap().partitions.len();
    client.wait_for_topic(NAME, partitions as i32)
}

/// Lets `newcomer` into the stable group of `leader`, up to where both have yet to sync.
fn admit(leader: &mut Member, newcomer: &mut Member) {
    let joining = newcomer.start_join();
    leader.wait_for_rebalance();
    leader.join();
    newcomer.finish_join(joining);
}

/// The leader and the other member of a new, stable group. `prepare` adjusts each before it joins.
fn pair(prepare: impl Fn(&mut Member)) -> (Member, Member) {
    let mut leader = Member::of_new_group(shared());
    let mut follower = Member::new(shared(), &leader.group);
    prepare(&mut leader);
    prepare(&mut follower);
    leader.settle();
    admit(&mut leader, &mut follower);
    leader.sync(&[]).unwrap();
    follower.sync(&[]).unwrap();
    (leader, follower)
}
