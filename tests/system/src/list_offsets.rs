//! ListOffsets: by time, and with each special timestamp.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::*;
use klamm_harness::timestamp::*;
use klamm_harness::*;

/// An offset and a timestamp that say "there is none".
const NOTHING: Outcome<(i64, i64)> = Ok((-1, -1));

/// A partition whose timestamps go back and forth.
struct Timeline {
    client: Client,
    topic: Topic,
    start: i64,
}

impl Timeline {
    /// Milliseconds after `start`, for the offsets 0 to 8.
    const BATCHES: [[i64; 3]; 3] = [[10, 30, 20], [40, 90, 90], [50, 60, 70]];

    fn new(codec: Codec) -> Self {
        let mut client = shared().client();
        let (topic, start) = (client.topic(1), now_ms() - 60_000);
        for times in Self::BATCHES {
            let records = times.map(|time| Record::new("x").at(start + time));
            client.append(&topic, 0, &Batch::new(records).compressed(codec));
        }
        Self { client, topic, start }
    }

    fn find(&mut self, version: i16, timestamp: i64) -> Outcome<(i64, i64)> {
        find(&mut self.client, version, &list_offsets_request(&self.topic, [0], timestamp))
    }
}

/// The offset and its timestamp.
fn find(client: &mut Client, version: i16, request: &ListOffsetsRequest) -> Outcome<(i64, i64)> {
    let found = client.call(version, request).topics.remove(0).partitions.remove(0);
    assert!(found.error_code == 0 || (found.offset, found.timestamp) == (-1, -1), "{found:?}");
    outcome(found.error_code).map(|()| (found.offset, found.timestamp))
}

#[test]
pub fn every_version_finds_the_earliest_and_the_latest_offset() {
    let mut timeline = Timeline::new(Codec::None);
    for version in versions::<ListOffsetsRequest>() {
        assert_eq!(timeline.find(version, EARLIEST), Ok((0, -1)));
        assert_eq!(timeline.find(version, LATEST), Ok((9, -1)));
    }
}

#[test]
fn without_transactions_read_committed_has_the_same_latest_offset() {
    let Timeline { mut client, topic, .. } = Timeline::new(Codec::None);
    let request = list_offsets_request(&topic, [0], LATEST).with_isolation_level(1);
    for version in versions_from::<ListOffsetsRequest>(2) {
        assert_eq!(find(&mut client, version, &request), Ok((9, -1)));
    }
}

#[test]
fn a_time_finds_the_first_record_that_is_not_older_even_inside_a_batch() {
    for codec in Codec::ALL {
        let mut timeline = Timeline::new(codec);
        let start = timeline.start;
        for version in versions::<ListOffsetsRequest>() {
            for (asked, offset, time) in
                [(0, 0, 10), (10, 0, 10), (20, 1, 30), (31, 3, 40), (60, 4, 90)]
            {
                let found = timeline.find(version, start + asked);
                assert_eq!(found, Ok((offset, start + time)), "{asked} with {codec:?}");
            }
            assert_eq!(timeline.find(version, 0), Ok((0, start + 10)));
        }
    }
}

#[test]
fn a_time_after_every_record_finds_nothing_and_is_no_error() {
    let mut timeline = Timeline::new(Codec::None);
    for version in versions::<ListOffsetsRequest>() {
        assert_eq!(timeline.find(version, timeline.start + 91), NOTHING);
    }
}

#[test]
fn the_max_timestamp_names_the_first_record_that_has_it() {
    for codec in Codec::ALL {
        let mut timeline = Timeline::new(codec);
        for version in versions_from::<ListOffsetsRequest>(7) {
            assert_eq!(timeline.find(version, MAX), Ok((4, timeline.start + 90)), "{codec:?}");
        }
    }
}

#[test]
fn without_tiered_storage_everything_is_local_and_nothing_is_tiered() {
    let mut timeline = Timeline::new(Codec::None);
    for version in versions_from::<ListOffsetsRequest>(8) {
        assert_eq!(timeline.find(version, EARLIEST_LOCAL), Ok((0, -1)));
    }
    for version in versions_from::<ListOffsetsRequest>(9) {
        assert_eq!(timeline.find(version, LATEST_TIERED), NOTHING);
    }
}

#[test]
fn a_special_timestamp_is_unsupported_before_the_version_that_added_it() {
    let mut timeline = Timeline::new(Codec::None);
    for (special, too_old) in [(MAX, 6), (EARLIEST_LOCAL, 7), (LATEST_TIERED, 8), (-99, 10)] {
        assert_eq!(timeline.find(too_old, special), Err(UnsupportedVersion), "{special}");
    }
}

#[test]
fn an_empty_partition_starts_and_ends_at_0_and_has_no_times() {
    let mut client = shared().client();
    let topic = client.topic(1);
    let found = [EARLIEST, LATEST, MAX, 0].map(|time| client.offset_at(&topic, 0, time));
    assert_eq!(found, [0, 0, -1, -1]);
}

#[test]
fn an_offset_comes_with_its_leader_epoch() {
    let Timeline { mut client, topic, start } = Timeline::new(Codec::None);
    for version in versions_from::<ListOffsetsRequest>(4) {
        for (time, epoch) in [(EARLIEST, 0), (LATEST, 0), (start, 0), (i64::MAX, -1)] {
            let reply = client.call(version, &list_offsets_request(&topic, [0], time));
            assert_eq!(reply.topics[0].partitions[0].leader_epoch, epoch, "timestamp {time}");
        }
    }
}

#[test]
fn a_leader_epoch_from_the_future_is_unknown() {
    let mut client = shared().client();
    let mut request = list_offsets_request(&client.topic(1), [0], LATEST);
    for version in versions_from::<ListOffsetsRequest>(4) {
        for (epoch, expected) in [(0, Ok((0, -1))), (1, Err(UnknownLeaderEpoch))] {
            request.topics[0].partitions[0].current_leader_epoch = epoch;
            assert_eq!(find(&mut client, version, &request), expected);
        }
    }
}

#[test]
fn an_unknown_or_repeated_partition_is_refused() {
    let mut client = shared().client();
    let (known, unknown) = (client.topic(1), Topic::unknown());
    for version in versions::<ListOffsetsRequest>() {
        let mut latest_of = |topic, partitions: &[i32]| {
            find(&mut client, version, &list_offsets_request(topic, partitions.to_vec(), LATEST))
        };
        assert_eq!(latest_of(&unknown, &[0]), Err(UnknownTopicOrPartition));
        assert_eq!(latest_of(&known, &[1]), Err(UnknownTopicOrPartition));
        assert_eq!(latest_of(&known, &[0, 0]), Err(InvalidRequest));
    }
}
