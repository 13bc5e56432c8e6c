//! OffsetCommit and OffsetFetch with member epochs.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::*;
use klamm_harness::*;

const FIRST_COMMIT_WITH_EPOCHS: i16 = 9;

#[test]
fn a_wrong_commit_is_refused_and_stores_nothing() {
    let topic = shared().client().topic(1);
    let mut member = Consumer::alone(shared(), &topic);
    member.commit(&Commit::new(&topic, 0, 1)).unwrap();

    let commit = Commit::new(&topic, 0, 2);
    let request = || member.commit_request(&commit);
    let oversized = Commit { metadata: "x".repeat(4_097), ..commit.clone() };
    let cases = [
        (request().with_member_id(text("stranger")), UnknownMemberId),
        (commit.request(&member.group), UnknownMemberId),
        (request().with_generation_id_or_member_epoch(member.epoch + 1), StaleMemberEpoch),
        (request().with_generation_id_or_member_epoch(member.epoch - 1), StaleMemberEpoch),
        (member.commit_request(&oversized), OffsetMetadataTooLarge),
    ];
    for (request, error) in &cases {
        let refusal = member.client.commit_with(FIRST_COMMIT_WITH_EPOCHS, request);
        assert_eq!(refusal, Err(*error), "{request:?}");
    }
    let request = member.commit_request(&commit);
    assert_eq!(
        member.client.commit_with(FIRST_COMMIT_WITH_EPOCHS - 1, &request),
        Err(UnsupportedVersion)
    );
    assert_eq!(member.client.committed(&member.group, &topic, 0), 1);
}

#[test]
fn an_older_epoch_commits_only_partitions_that_the_member_has_owned_ever_since() {
    let topic = shared().client().topic(2);
    let mut member = Consumer::alone(shared(), &topic);
    let older = member.epoch;
    let commit_in_older_epoch = |member: &mut Consumer, partition| {
        let request = member.commit_request(&Commit::new(&topic, partition, 1));
        let request = request.with_generation_id_or_member_epoch(older);
        member.client.commit_with(FIRST_COMMIT_WITH_EPOCHS, &request)
    };
    let mut other = Consumer::new(shared(), &member.group, &[&topic]);
    settle(&mut [&mut member, &mut other], &[&topic]);
    let [kept, lost] = [&member, &other].map(|owner| owner.owned.first().unwrap().1);
    assert_eq!(commit_in_older_epoch(&mut member, kept), Ok(()));
    assert_eq!(commit_in_older_epoch(&mut member, lost), Err(StaleMemberEpoch));

    other.leave().unwrap();
    settle(&mut [&mut member], &[&topic]);
    assert_eq!(commit_in_older_epoch(&mut member, kept), Ok(()));
    assert_eq!(commit_in_older_epoch(&mut member, lost), Err(StaleMemberEpoch));
    assert_eq!(member.client.committed(&member.group, &topic, lost), -1);
}

#[test]
fn a_member_commits_a_partition_that_it_is_giving_up() {
    let topic = shared().client().topic(2);
    let mut old = Consumer::alone(shared(), &topic);
    let mut new = Consumer::new(shared(), &old.group, &[&topic]);
    new.heartbeat().unwrap();
    let (_, partition) = old.wait_for_revocation().pop_first().unwrap();
    assert_eq!(old.commit(&Commit::new(&topic, partition, 5)), Ok(()));
    assert_eq!(new.client.committed(&new.group, &topic, partition), 5);
}

#[test]
fn an_outsider_may_commit_once_the_group_is_empty() {
    let topic = shared().client().topic(1);
    let mut member = Consumer::alone(shared(), &topic);
    member.leave().unwrap();
    assert_eq!(member.commit(&Commit::new(&topic, 0, 1)), Err(UnknownMemberId));
    for version in versions::<OffsetCommitRequest>() {
        let request = Commit::new(&topic, 0, version.into()).request(&member.group);
        assert_eq!(member.client.commit_with(version, &request), Ok(()));
        assert_eq!(member.client.committed(&member.group, &topic, 0), i64::from(version));
    }
}

#[test]
fn a_fetch_that_names_a_member_needs_its_current_epoch() {
    let topic = shared().client().topic(1);
    let mut member = Consumer::alone(shared(), &topic);
    member.commit(&Commit::new(&topic, 0, 7)).unwrap();
    let (id, epoch) = (Some(member.id.as_str()), member.epoch);
    for (id, epoch, expected) in [
        (id, epoch, Ok(7)),
        (None, -1, Ok(7)),
        (id, epoch - 1, Err(StaleMemberEpoch)),
        (id, epoch + 1, Err(StaleMemberEpoch)),
        (Some("stranger"), epoch, Err(UnknownMemberId)),
    ] {
        let group = OffsetFetchRequestGroup::default()
            .with_group_id(text(&member.group))
            .with_member_id(id.map(text))
            .with_member_epoch(epoch)
            .with_topics(None);
        let reply = member.client.ask(&OffsetFetchRequest::default().with_groups(vec![group]));
        let group = &reply.groups[0];
        let offset =
            outcome(group.error_code).map(|()| group.topics[0].partitions[0].committed_offset);
        assert_eq!(offset, expected, "{id:?} in epoch {epoch}");
    }
}
