//! Groups of both protocols, and their committed offsets.

pub mod consumer;
pub mod delete;
pub mod describe;
mod expiry;
pub mod find;
mod limits;
pub mod membership;
mod migration;
pub mod offsets;
mod rebalance;
pub mod takeover;

use kafka_protocol::messages::DescribeGroupsRequest;
use klamm_harness::*;

/// What DescribeGroups calls a classic group's state. Any other group is `Dead` to it.
fn classic_state(client: &mut Client, group: &str) -> String {
    let request = DescribeGroupsRequest::default().with_groups(vec![text(group)]);
    client.ask(&request).groups[0].group_state.to_string()
}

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
