//! The assignors, and assignments that follow subscriptions and topics.

use klamm_harness::*;

use super::pair;
use crate::topics::grow;

fn indexes(member: &Consumer, topic: &Topic) -> Vec<i32> {
    member.owned.iter().filter(|(id, _)| *id == topic.id).map(|&(_, index)| index).collect()
}

#[test]
fn uniform_is_the_default_and_balances_over_all_topics_by_moving_as_little_as_it_can() {
    let mut client = shared().client();
    let topics = [&client.topic(3), &client.topic(3)];
    let (mut a, mut b) = pair(shared(), &topics, |_| {});
    assert_eq!(a.describe().assignor_name.as_str(), "uniform");
    assert_eq!([a.owned.len(), b.owned.len()], [3, 3]);

    let before = [a.owned.clone(), b.owned.clone()];
    let mut c = Consumer::new(shared(), &a.group, &topics);
    settle(&mut [&mut a, &mut b, &mut c], &topics);
    assert_eq!([a.owned.len(), b.owned.len(), c.owned.len()], [2, 2, 2]);
    assert!(a.owned.is_subset(&before[0]) && b.owned.is_subset(&before[1]));

    let before = [b.owned.clone(), c.owned.clone()];
    a.leave().unwrap();
    settle(&mut [&mut b, &mut c], &topics);
    assert_eq!([b.owned.len(), c.owned.len()], [3, 3]);
    assert!(b.owned.is_superset(&before[0]) && c.owned.is_superset(&before[1]));
}

#[test]
fn uniform_balances_members_with_different_subscriptions() {
    let mut client = shared().client();
    let (common, private) = (client.topic(4), client.topic(2));
    let mut wide = Consumer::of_new_group(shared(), &[&common, &private]);
    let mut narrow = Consumer::new(shared(), &wide.group, &[&common]);
    settle(&mut [&mut wide, &mut narrow], &[&common, &private]);
    assert_eq!(indexes(&wide, &private), [0, 1]);
    assert_eq!([wide.owned.len(), narrow.owned.len()], [3, 3]);
}

#[test]
fn range_gives_a_member_the_same_partitions_of_topics_of_the_same_size() {
    let mut client = shared().client();
    let topics = [&client.topic(5), &client.topic(5)];
    let (mut a, b) = pair(shared(), &topics, |member| member.assignor = Some("range"));
    assert_eq!(a.describe().assignor_name.as_str(), "range");
    let mut shares = [&a, &b].map(|member| topics.map(|topic| indexes(member, topic)));
    shares.sort();
    assert_eq!(shares, [[vec![0, 1, 2], vec![0, 1, 2]], [vec![3, 4], vec![3, 4]]]);
}

#[test]
fn the_group_uses_the_assignor_that_most_members_ask_for() {
    let topic = shared().client().topic(2);
    let group = shared().client().group();
    let [mut a, mut b, mut c] = ["uniform", "range", "range"].map(|assignor| Consumer {
        assignor: Some(assignor),
        ..Consumer::new(shared(), &group, &[&topic])
    });
    settle(&mut [&mut a, &mut b, &mut c], &[&topic]);
    assert_eq!(a.describe().assignor_name.as_str(), "range");
    b.leave().unwrap();
    c.leave().unwrap();
    settle(&mut [&mut a], &[&topic]);
    assert_eq!(a.describe().assignor_name.as_str(), "uniform");
}

#[test]
fn the_assignment_follows_the_subscription() {
    let mut client = shared().client();
    let (first, second) = (client.topic(1), client.topic(2));
    let mut member = Consumer::alone(shared(), &first);
    for topics in [&[&first, &second][..], &[&second], &[]] {
        member.topics = topics.iter().map(|topic| topic.name.clone()).collect();
        member.full_heartbeat().unwrap();
        settle(&mut [&mut member], topics);
    }
}

#[test]
fn the_assignment_follows_a_topic_that_comes_grows_goes_and_comes_again() {
    let mut client = shared().client();
    let missing = Topic::unknown();
    let mut member = Consumer::of_new_group(shared(), &[&missing]);
    settle(&mut [&mut member], &[]);
    assert!(client.describe(&missing.name).is_err(), "subscribing creates no topic");

    let created = client.create(new_topic(&missing.name, 1, &[]));
    settle(&mut [&mut member], &[&created]);
    client.ask(&grow::request(&created, 3));
    settle(&mut [&mut member], &[&client.wait_for_topic(&created.name, 3)]);
    client.delete(&created);
    settle(&mut [&mut member], &[]);
    let again = client.create(new_topic(&missing.name, 2, &[]));
    settle(&mut [&mut member], &[&again]);

    // Between two heartbeats, and with nothing different but its id.
    client.delete(&again);
    settle(&mut [&mut member], &[&client.create(new_topic(&missing.name, 2, &[]))]);
}

#[test]
fn a_regex_matches_whole_names_and_adds_to_the_topics_that_are_named() {
    let mut client = shared().client();
    let stem = unique("regex");
    let names =
        [format!("{stem}-a"), format!("{stem}-b"), format!("{stem}-ab"), format!("x{stem}-b")];
    let [a, b, named, _] = names.map(|name| client.create(new_topic(&name, 1, &[])));
    let mut member = Consumer::of_new_group(shared(), &[]);
    member.regex = Some(format!("{stem}-a|{stem}-b"));
    let join = member.full_request().with_subscribed_topic_names(None);
    member.send(1, &join).unwrap();
    settle(&mut [&mut member], &[&a, &b]);
    let described = member.describe().members.remove(0);
    assert_eq!(described.subscribed_topic_regex.as_deref(), member.regex.as_deref());
    assert!(described.subscribed_topic_names.is_empty());

    member.topics = vec![named.name.clone()];
    member.full_heartbeat().unwrap();
    settle(&mut [&mut member], &[&a, &b, &named]);

    // A null regex means no change, and an empty one means none.
    member.regex = Some(String::new());
    member.full_heartbeat().unwrap();
    settle(&mut [&mut member], &[&named]);
}

#[test]
fn a_regex_follows_topics_that_come_and_go() {
    let mut client = shared().client();
    let stem = unique("regex");
    let early = client.create(new_topic(&format!("{stem}-1"), 2, &[]));
    let mut member = Consumer::of_new_group(shared(), &[]);
    member.regex = Some(format!(r"{stem}-\d+"));
    settle(&mut [&mut member], &[&early]);

    let late = client.create(new_topic(&format!("{stem}-22"), 1, &[]));
    settle(&mut [&mut member], &[&early, &late]);
    client.delete(&early);
    settle(&mut [&mut member], &[&late]);
}
