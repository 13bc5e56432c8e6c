//! Retention by time and by size.

use super::*;
use crate::restarts::resume;
use crate::{ENDINGS, MIB};

/// Records go after an hour, and those made over a minute apart are in different segments.
const AN_HOUR: [(&str, &str); 2] = [("retention.ms", "3600000"), ("segment.ms", "60000")];

fn aged(value: &str, minutes: i64) -> Record {
    Record::new(value).at(now_ms() - minutes * MINUTE_MS)
}

#[test]
fn a_segment_goes_once_its_newest_record_is_older_than_retention_ms() {
    set_either_way(1, &AN_HOUR, |broker, topic| {
        let client = &mut broker.client();
        put(client, topic, aged("expired", 300));
        put(client, topic, aged("expired too", 200));
        client.append(topic, 0, &Batch::new([aged("shielded", 100), aged("young", 30)]));
        put(client, topic, aged("new", 0));
        settles_at(2, || client.start_offset(topic, 0));
        for_a_while(|| assert_starts_at(client, topic, 2, &["shielded", "young", "new"]));
        assert_eq!(client.offset_at(topic, 0, 0), 2);
    });
}

#[test]
fn a_partition_that_expires_entirely_keeps_its_offsets_even_over_a_restart() {
    let mut broker = broker_with_defaults(&AN_HOUR);
    for end in ENDINGS {
        let client = &mut broker.client();
        let topic = &client.topic(1);
        client.append(topic, 0, &Batch::new([aged("a", 100), aged("b", 100)]));
        settles_at(2, || client.start_offset(topic, 0));
        assert_starts_at(client, topic, 2, &[]);

        end(&mut broker);
        let client = &mut resume(&mut broker, topic);
        assert_eq!(put(client, topic, aged("c", 0)), 2);
        assert_starts_at(client, topic, 2, &["c"]);
    }
}

#[test]
fn segments_go_as_long_as_the_rest_still_holds_retention_bytes() {
    let settings = [("retention.bytes", "1200000"), ("segment.bytes", &MIB.to_string())];
    set_either_way(1, &settings, |broker, topic| {
        let client = &mut broker.client();
        let half_a_segment = Batch::of_noise(400_000);
        (0..8).for_each(|_| _ = client.append(topic, 0, &half_a_segment));
        settles_at(4, || client.start_offset(topic, 0));
        for_a_while(|| assert_eq!(client.start_offset(topic, 0), 4));
        assert_eq!(client.batches_from(topic, 0, 4).unwrap().len(), 4);
        settles_at(2, || broker.partition_files(&topic.name, 0, "log").len());
    });
}

#[test]
fn nothing_expires_without_a_limit_or_without_the_delete_policy() {
    let client = &mut diligent().client();
    let [kept @ .., expiring] = [
        [("retention.ms", "-1"), ("cleanup.policy", "delete")],
        [("retention.ms", "1"), ("cleanup.policy", "compact")],
        [("retention.bytes", "1"), ("cleanup.policy", "compact")],
        [("retention.ms", "1"), ("cleanup.policy", "delete")],
    ]
    .map(|settings| {
        let topic = client.topic_with(1, &settings);
        put(client, &topic, Record::keyed("ancient", "").at(1));
        put(client, &topic, Record::keyed("new", ""));
        topic
    });
    settles_at(2, || client.start_offset(&expiring, 0));
    for_a_while(|| kept.iter().for_each(|topic| assert_eq!(client.records(topic, 0).len(), 2)));
}

#[test]
fn the_files_of_a_deleted_segment_stay_for_file_delete_delay_ms() {
    let settings = [AN_HOUR[0], AN_HOUR[1], ("file.delete.delay.ms", "1000")];
    set_either_way(1, &settings, |broker, topic| {
        let client = &mut broker.client();
        let lingers = || !broker.partition_files(&topic.name, 0, "deleted").is_empty();
        let before = now_ms();
        put(client, topic, aged("expired", 100));
        put(client, topic, aged("new", 0));
        wait_until("the files are renamed", lingers);
        wait_until("the files are gone", || !lingers());
        // The default is a minute.
        assert!((1000..MINUTE_MS).contains(&(now_ms() - before)));
        assert_starts_at(client, topic, 1, &["new"]);
    });
}
