//! OffsetCommit and OffsetFetch.

use bytes::{Buf, BufMut};
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::*;
use klamm_harness::*;

const FIRST_FETCH_WITH_GROUPS: i16 = 8;

/// The sorted commits for one topic's partitions, or with `None` for all that the group has.
fn fetch(client: &mut Client, version: i16, group: &str, wanted: Option<&Topic>) -> Vec<Commit> {
    // The two generations of the API have types of the same shape.
    macro_rules! topics {
        ($type:ident) => {
            wanted.map(|topic| {
                let named = $type::default().with_name(text(&topic.name));
                vec![named.with_partition_indexes((0..topic.partitions).collect())]
            })
        };
    }
    macro_rules! commits {
        ($reply:expr) => {{
            assert_eq!(outcome($reply.error_code), Ok(()));
            let mut commits = vec![];
            for topic in &$reply.topics {
                for partition in &topic.partitions {
                    assert_eq!(outcome(partition.error_code), Ok(()));
                    commits.push(Commit {
                        topic: topic.name.to_string(),
                        partition: partition.partition_index,
                        offset: partition.committed_offset,
                        leader_epoch: partition.committed_leader_epoch,
                        metadata: partition.metadata.as_deref().expect("not null").to_owned(),
                    });
                }
            }
            commits.sort();
            commits
        }};
    }
    let request = OffsetFetchRequest::default();
    if version < FIRST_FETCH_WITH_GROUPS {
        let request =
            request.with_group_id(text(group)).with_topics(topics!(OffsetFetchRequestTopic));
        let reply = client.call(version, &request);
        commits!(reply)
    } else {
        let group = OffsetFetchRequestGroup::default()
            .with_group_id(text(group))
            .with_topics(topics!(OffsetFetchRequestTopics));
        let reply = client.call(version, &request.with_groups(vec![group]));
        commits!(reply.groups[0])
    }
}

fn fetch_latest(client: &mut Client, group: &str, wanted: Option<&Topic>) -> Vec<Commit> {
    fetch(client, latest::<OffsetFetchRequest>(), group, wanted)
}

fn annotated(topic: &Topic, offset: i64) -> Commit {
    Commit { leader_epoch: 0, metadata: format!("né {offset}"), ..Commit::new(topic, 0, offset) }
}

#[test]
pub fn every_version_of_commit_replaces_the_offset_even_with_a_lower_one() {
    let mut member = Member::alone(shared());
    let topic = member.client.topic(1);
    for version in versions::<OffsetCommitRequest>() {
        let mut commit = annotated(&topic, 100 - i64::from(version));
        assert_eq!(member.client.commit_with(version, &member.commit_request(&commit)), Ok(()));
        if version < 6 {
            commit.leader_epoch = -1;
        }
        assert_eq!(fetch_latest(&mut member.client, &member.group, Some(&topic)), [commit]);
    }
}

#[test]
pub fn every_version_of_fetch_returns_the_commit_or_else_minus_1_and_empty_metadata() {
    let mut client = shared().client();
    let (group, topic) = (client.group(), client.topic(2));
    let commit = annotated(&topic, 42);
    client.commit(&group, &commit).unwrap();
    for version in versions::<OffsetFetchRequest>() {
        let leader_epoch = if version < 5 { -1 } else { commit.leader_epoch };
        let expected = [Commit { leader_epoch, ..commit.clone() }, Commit::new(&topic, 1, -1)];
        assert_eq!(fetch(&mut client, version, &group, Some(&topic)), expected);
    }
}

#[test]
fn an_unknown_group_or_topic_has_no_offsets_and_is_no_error() {
    let mut client = shared().client();
    let (group, topic) = (client.group(), Topic::unknown());
    for version in versions::<OffsetFetchRequest>() {
        assert_eq!(fetch(&mut client, version, &group, Some(&topic)), [Commit::new(&topic, 0, -1)]);
    }
    assert_eq!(fetch_latest(&mut client, &group, None), []);
}

#[test]
fn a_null_list_of_topics_means_all_of_the_groups_offsets() {
    let mut client = shared().client();
    let (group, first, second) = (client.group(), client.topic(3), client.topic(1));
    let commits =
        [Commit::new(&first, 0, 1), Commit::new(&first, 2, 2), Commit::new(&second, 0, 3)];
    for commit in &commits {
        client.commit(&group, commit).unwrap();
    }
    for version in versions_from::<OffsetFetchRequest>(2) {
        assert_eq!(fetch(&mut client, version, &group, None), commits);
    }
}

#[test]
fn one_request_fetches_the_separate_offsets_of_several_groups() {
    let mut client = shared().client();
    let topic = client.topic(1);
    let groups = [(client.group(), 1), (client.group(), 2)];
    let mut request = OffsetFetchRequest::default().with_require_stable(true);
    for (group, offset) in &groups {
        client.commit(group, &Commit::new(&topic, 0, *offset)).unwrap();
        let all = OffsetFetchRequestGroup::default().with_group_id(text(group)).with_topics(None);
        request.groups.push(all);
    }
    let reply = client.ask(&request);
    let found = reply
        .groups
        .iter()
        .map(|group| (group.group_id.to_string(), group.topics[0].partitions[0].committed_offset));
    assert_eq!(found.collect::<Vec<_>>(), groups);
}

#[test]
fn null_metadata_comes_back_empty() {
    let mut client = shared().client();
    let (group, topic) = (client.group(), client.topic(1));
    let commit = Commit::new(&topic, 0, 1);
    let mut request = commit.request(&group);
    request.topics[0].partitions[0].committed_metadata = None;
    assert_eq!(client.commit_with(latest::<OffsetCommitRequest>(), &request), Ok(()));
    assert_eq!(fetch_latest(&mut client, &group, None), [commit]);
}

#[test]
fn an_outsider_may_commit_only_while_the_group_is_empty() {
    let mut member = Member::alone(shared());
    let mut outsider = shared().client();
    let request = Commit::new(&outsider.topic(1), 0, 1).request(&member.group);
    for version in versions::<OffsetCommitRequest>() {
        assert_eq!(outsider.commit_with(version, &request), Err(UnknownMemberId));
    }
    member.leave().unwrap();
    for version in versions::<OffsetCommitRequest>() {
        assert_eq!(outsider.commit_with(version, &request), Ok(()));
    }
}

#[test]
fn a_wrong_commit_is_refused_and_stores_nothing() {
    let mut member = Member::alone(shared());
    let topic = member.client.topic(1);
    let good = Commit::new(&topic, 0, 1);
    let request = |commit: &Commit| member.commit_request(commit);
    let cases = [
        (request(&good).with_member_id(text("stranger")), UnknownMemberId),
        (request(&good).with_generation_id_or_member_epoch(2), IllegalGeneration),
        (request(&Commit::new(&topic, 1, 1)), UnknownTopicOrPartition),
        (request(&Commit::new(&Topic::unknown(), 0, 1)), UnknownTopicOrPartition),
        (request(&Commit { metadata: "x".repeat(4_097), ..good }), OffsetMetadataTooLarge),
    ];
    for version in versions::<OffsetCommitRequest>() {
        for (request, error) in &cases {
            assert_eq!(member.client.commit_with(version, request), Err(*error));
        }
    }
    assert_eq!(fetch_latest(&mut member.client, &member.group, None), []);
}

#[test]
fn a_member_of_a_group_that_does_not_exist_cannot_commit() {
    let mut member = Member { id: "ghost".into(), generation: 1, ..Member::of_new_group(shared()) };
    let commit = Commit::new(&member.client.topic(1), 0, 1);
    for version in versions::<OffsetCommitRequest>() {
        let error = if version < 9 { IllegalGeneration } else { GroupIdNotFound };
        assert_eq!(member.client.commit_with(version, &member.commit_request(&commit)), Err(error));
    }
}

#[test]
fn deleting_a_topic_deletes_its_offsets() {
    let mut client = shared().client();
    let (group, doomed, kept) = (client.group(), client.topic(1), client.topic(1));
    for topic in [&doomed, &kept] {
        client.commit(&group, &Commit::new(topic, 0, 7)).unwrap();
    }
    client.delete(&doomed);
    wait_until("its offset is gone", || client.committed(&group, &doomed, 0) == -1);
    assert_eq!(fetch_latest(&mut client, &group, None), [Commit::new(&kept, 0, 7)]);
}

#[test]
fn a_commit_is_stored_where_and_as_lag_tools_expect_it() {
    let mut client = shared().client();
    let (group, topic) = (client.group(), client.topic(1));
    let commit = annotated(&topic, 42);
    let before = now_ms();
    client.commit(&group, &commit).unwrap();

    let mut key = vec![0, 1]; // The type of an offset commit.
    for name in [&group, &topic.name] {
        key.put_i16(name.len() as i16);
        key.put_slice(name.as_bytes());
    }
    key.put_i32(0);
    let offsets = super::offsets_topic(&mut client);
    let java_hash =
        group.bytes().fold(0i32, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()));
    let records = client.records(&offsets, java_hash.abs() % offsets.partitions);
    let record = records.into_iter().find(|record| record.key.as_deref() == Some(&key[..]));

    let mut value = record.expect("the commit is in the group's partition").value.unwrap();
    let version = value.get_i16();
    assert_eq!((value.get_i64(), value.get_i32()), (commit.offset, commit.leader_epoch));
    let metadata_length = match version {
        3 => usize::from(value.get_u16()),
        4 => usize::from(value.get_u8()) - 1,
        _ => panic!("a value of version {version}"),
    };
    assert_eq!(value.split_to(metadata_length), commit.metadata);
    assert!((before..=now_ms()).contains(&value.get_i64()));
}
