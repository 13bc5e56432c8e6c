//! Incremental fetch sessions (KIP-227).

use std::ops::Range;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::fetch_request::ForgottenTopic;
use kafka_protocol::messages::*;
use klamm_harness::*;

use super::{FIRST_WITH_TOPIC_IDS, base_offsets, long_poll};

const FIRST_WITH_SESSIONS: i16 = 7;
const OPENING_EPOCH: i32 = 0;
const CLOSING_EPOCH: i32 = -1;

/// A session over partitions 0 and 1 of a new topic that has three.
struct Session {
    client: Client,
    topic: Topic,
    version: i16,
    id: i32,
    next_epoch: i32,
}

/// The partitions in a reply, each with the base offsets of its batches.
type News = Vec<(i32, Vec<i64>)>;

fn news(reply: &FetchResponse) -> News {
    assert_eq!(outcome(reply.error_code), Ok(()));
    let partitions = reply.responses.iter().flat_map(|topic| &topic.partitions);
    let mut news: News = partitions.map(|p| (p.partition_index, base_offsets(p))).collect();
    news.sort();
    news
}

impl Session {
    fn in_every_version() -> impl Iterator<Item = Self> {
        versions_from::<FetchRequest>(FIRST_WITH_SESSIONS).map(Self::open)
    }

    fn open(version: i16) -> Self {
        let mut client = shared().client();
        let topic = client.topic(3);
        let request = fetch_request(&topic, [(0, 0), (1, 0)]).with_session_epoch(OPENING_EPOCH);
        let reply = client.call(version, &request);
        assert_eq!(news(&reply), [(0, vec![]), (1, vec![])]);
        assert_ne!(reply.session_id, 0);
        Self { client, topic, version, id: reply.session_id, next_epoch: 1 }
    }

    fn write(&self, partition: i32) {
        shared().client().append(&self.topic, partition, &Batch::of(["x"]));
    }

    fn next(&mut self, request: FetchRequest) -> FetchRequest {
        self.next_epoch += 1;
        request.with_session_id(self.id).with_session_epoch(self.next_epoch - 1)
    }

    fn send(&mut self, request: FetchRequest) -> FetchResponse {
        let request = self.next(request);
        self.client.call(self.version, &request)
    }

    /// Fetches with no change to the session.
    fn poll(&mut self) -> News {
        let reply = self.send(FetchRequest::default());
        assert_eq!(reply.session_id, self.id);
        news(&reply)
    }

    fn seek(&mut self, partition: i32, offset: i64) -> News {
        news(&self.send(fetch_request(&self.topic, [(partition, offset)])))
    }

    fn forget(&mut self, partitions: Range<i32>) -> News {
        let forgotten = ForgottenTopic::default()
            .with_topic(text(&self.topic.name))
            .with_topic_id(self.topic.id)
            .with_partitions(partitions.collect());
        news(&self.send(FetchRequest::default().with_forgotten_topics_data(vec![forgotten])))
    }

    /// The error of a fetch with no change, which must come alone.
    fn refusal(&mut self) -> Outcome {
        let reply = self.send(FetchRequest::default());
        assert_eq!((reply.session_id, reply.responses), (0, vec![]));
        outcome(reply.error_code)
    }
}

#[test]
fn an_incremental_reply_holds_only_the_partitions_with_news() {
    for mut session in Session::in_every_version() {
        assert_eq!(session.poll(), []);
        session.write(1);
        session.write(2);
        assert_eq!(session.poll(), [(1, vec![0])]);
    }
}

#[test]
fn a_session_keeps_each_offset_until_the_client_moves_it() {
    for mut session in Session::in_every_version() {
        session.write(0);
        assert_eq!(session.poll(), [(0, vec![0])]);
        assert_eq!(session.poll(), [(0, vec![0])]);
        assert_eq!(session.seek(0, 1), []);
        session.write(0);
        assert_eq!(session.poll(), [(0, vec![1])]);
    }
}

#[test]
fn an_added_partition_is_reported_once_even_if_it_is_empty() {
    for mut session in Session::in_every_version() {
        assert_eq!(session.seek(2, 0), [(2, vec![])]);
        assert_eq!(session.poll(), []);
        session.write(2);
        assert_eq!(session.poll(), [(2, vec![0])]);
    }
}

#[test]
fn a_forgotten_partition_is_no_longer_fetched() {
    for mut session in Session::in_every_version() {
        session.write(0);
        session.write(1);
        assert_eq!(session.forget(0..1), [(1, vec![0])]);
        assert_eq!(session.poll(), [(1, vec![0])]);
    }
}

#[test]
fn a_session_outlives_any_number_of_forgotten_partitions() {
    let mut session = Session::open(latest::<FetchRequest>());
    assert_eq!(session.forget(0..1), []);
    for (offset, first) in (0..5).zip((3..).step_by(500)) {
        let passing = first..first + 500;
        let request = fetch_request(&session.topic, passing.clone().map(|index| (index, 0)));
        assert_eq!(news(&session.send(request)).len(), passing.len());
        assert_eq!(session.forget(passing), []);

        let request = session.next(long_poll(&session.topic, []).with_topics(vec![]));
        let pending = session.client.send(session.version, &request);
        session.write(0);
        session.client.assert_silent();
        session.write(1);
        assert_eq!(news(&session.client.receive(pending)), [(1, vec![offset])]);
        assert_eq!(session.seek(1, offset + 1), []);
    }
}

#[test]
fn a_partitions_error_is_repeated_in_every_reply() {
    let mut session = Session::open(latest::<FetchRequest>());
    assert_eq!(session.seek(0, 99), [(0, vec![])]);
    let reply = session.send(FetchRequest::default());
    assert_eq!(outcome(reply.responses[0].partitions[0].error_code), Err(OffsetOutOfRange));
}

#[test]
fn partitions_take_turns_when_max_bytes_allows_only_one() {
    let mut session = Session::open(latest::<FetchRequest>());
    session.write(0);
    session.write(1);
    let mut served = [(); 2].map(|()| {
        let mut news = news(&session.send(FetchRequest::default().with_max_bytes(1)));
        news.retain(|(_, batches)| !batches.is_empty());
        news
    });
    served.sort();
    assert_eq!(served, [[(0, vec![0])], [(1, vec![0])]]);
}

#[test]
fn a_write_wakes_an_incremental_fetch_that_names_no_partition() {
    let mut session = Session::open(latest::<FetchRequest>());
    let request = session.next(long_poll(&session.topic, []).with_topics(vec![]));
    let pending = session.client.send(session.version, &request);
    session.client.assert_silent();
    session.write(1);
    assert_eq!(news(&session.client.receive(pending)), [(1, vec![0])]);
}

#[test]
fn closing_gives_a_full_reply_and_ends_the_session() {
    for mut session in Session::in_every_version() {
        let closing = fetch_request(&session.topic, [(0, 0)])
            .with_session_id(session.id)
            .with_session_epoch(CLOSING_EPOCH);
        let reply = session.client.call(session.version, &closing);
        assert_eq!((reply.session_id, news(&reply)), (0, vec![(0, vec![])]));
        assert_eq!(session.refusal(), Err(FetchSessionIdNotFound));
    }
}

#[test]
fn a_wrong_epoch_is_refused_and_the_session_lives_on() {
    for mut session in Session::in_every_version() {
        assert_eq!(session.poll(), []);
        for wrong in [1, 3] {
            session.next_epoch = wrong;
            assert_eq!(session.refusal(), Err(InvalidFetchSessionEpoch));
        }
        session.next_epoch = 2;
        assert_eq!(session.poll(), []);
    }
}

#[test]
fn a_session_cannot_switch_between_topic_names_and_ids() {
    let (by_name, by_id) = (FIRST_WITH_TOPIC_IDS - 1, FIRST_WITH_TOPIC_IDS);
    for (opened_with, continued_with) in [(by_name, by_id), (by_id, by_name)] {
        let mut session = Session { version: continued_with, ..Session::open(opened_with) };
        assert_eq!(session.refusal(), Err(FetchSessionTopicIdError));
    }
}
