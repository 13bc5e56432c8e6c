//! How a partition passes from one member to another.

use kafka_protocol::ResponseError::*;
use klamm_harness::*;

use super::pair;

#[test]
fn a_partition_goes_to_its_new_owner_only_after_the_old_one_has_given_it_up() {
    let topic = shared().client().topic(4);
    let mut old = Consumer::alone(shared(), &topic);
    let (epoch, still_owning_all) = (old.epoch, old.full_request());
    let mut new = Consumer::new(shared(), &old.group, &[&topic]);
    new.heartbeat().unwrap();
    let revoked = old.wait_for_revocation();
    assert_eq!(revoked.len(), 2);

    for_a_while(|| {
        old.bare_heartbeat().unwrap();
        let reply = old.client.ask(&still_owning_all);
        assert_eq!((outcome(reply.error_code), reply.member_epoch), (Ok(()), epoch));
        new.heartbeat().unwrap();
        assert_eq!(new.owned, Partitions::new());
    });
    assert_eq!(old.describe().group_state.as_str(), "Reconciling");

    old.heartbeat().unwrap();
    assert!(old.epoch > epoch);
    new.heartbeat().unwrap();
    assert_eq!((new.owned, new.epoch), (revoked, old.epoch));
}

#[test]
fn the_partitions_of_a_member_that_leaves_go_to_the_others() {
    let topic = shared().client().topic(4);
    let (mut leaver, mut stayer) = pair(shared(), &[&topic], |_| {});
    leaver.leave().unwrap();
    settle(&mut [&mut stayer], &[&topic]);
}

#[test]
fn a_member_that_leaves_in_the_middle_of_a_revocation_frees_all_that_it_had() {
    let topic = shared().client().topic(4);
    let mut old = Consumer::alone(shared(), &topic);
    let mut new = Consumer::new(shared(), &old.group, &[&topic]);
    new.heartbeat().unwrap();
    old.wait_for_revocation();
    old.leave().unwrap();
    settle(&mut [&mut new], &[&topic]);
}

#[test]
fn a_revoked_partition_returns_if_the_member_that_it_was_meant_for_leaves() {
    let topic = shared().client().topic(4);
    let mut old = Consumer::alone(shared(), &topic);
    let mut new = Consumer::new(shared(), &old.group, &[&topic]);
    new.heartbeat().unwrap();
    old.wait_for_revocation();
    new.leave().unwrap();
    settle(&mut [&mut old], &[&topic]);
}

#[test]
fn a_member_that_holds_on_to_a_partition_is_removed_after_its_rebalance_timeout() {
    let topic = shared().client().topic(2);
    let mut stubborn =
        Consumer { rebalance_timeout_ms: 300, ..Consumer::of_new_group(shared(), &[&topic]) };
    settle(&mut [&mut stubborn], &[&topic]);
    // The timeout runs only during a revocation.
    for_a_while(|| stubborn.heartbeat().unwrap());

    let mut new = Consumer::new(shared(), &stubborn.group, &[&topic]);
    wait_until("the member is removed", || {
        new.heartbeat().unwrap();
        stubborn.bare_heartbeat().is_err()
    });
    assert_eq!(stubborn.heartbeat(), Err(UnknownMemberId));
    settle(&mut [&mut new], &[&topic]);
}
