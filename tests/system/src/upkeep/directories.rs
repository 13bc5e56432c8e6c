//! Several log directories: describing them, moving replicas between them, and losing one.

use std::fs;
use std::path::{Path, PathBuf};
use std::thread;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::*;

use super::*;
use crate::MIB;
use crate::restarts::resume;

const FIRST_DESCRIBE_WITH_CAPACITY: i16 = 4;
const FIRST_FETCH_WITH_STORAGE_ERROR: i16 = 6;

fn started_with_two_directories() -> (Broker, [PathBuf; 2]) {
    let mut broker = Broker::new();
    let directories = broker.with_two_directories();
    broker.set("log.segment.delete.delay.ms", 0).start();
    (broker, directories)
}

fn shared_with_two_directories() -> (Client, &'static [PathBuf; 2]) {
    static SHARED: LazyLock<(Broker, [PathBuf; 2])> = LazyLock::new(started_with_two_directories);
    (SHARED.0.client(), &SHARED.1)
}

fn folder(directory: &Path, topic: &Topic, partition: i32) -> PathBuf {
    directory.join(format!("{}-{partition}", topic.name))
}

/// Makes every use of a directory fail, even by root. Returns where its contents went.
pub fn break_directory(directory: &Path) -> PathBuf {
    let away = directory.with_extension("away");
    fs::rename(directory, &away).unwrap();
    fs::write(directory, "not a directory").unwrap();
    away
}

pub fn repair_directory(directory: &Path, away: &Path) {
    fs::remove_file(directory).unwrap();
    fs::rename(away, directory).unwrap();
}

#[test]
pub fn every_version_describes_each_directory_and_the_size_of_its_replicas() {
    let (mut client, directories) = shared_with_two_directories();
    let (topic, batch) = (client.topic(3), Batch::of_noise(1000));
    for partition in [1, 2, 2] {
        client.append(&topic, partition, &batch);
    }
    for version in versions::<DescribeLogDirsRequest>() {
        let reply = client.call(version, &log_dirs_request(&topic, &[0, 1, 2]));
        assert_eq!(outcome(reply.error_code), Ok(()));
        let mut listed: Vec<_> =
            reply.results.iter().map(|each| Path::new(&*each.log_dir)).collect();
        listed.sort();
        assert_eq!(listed, directories);
        for result in &reply.results {
            assert_eq!(outcome(result.error_code), Ok(()));
            let has_capacity = (1..=result.total_bytes).contains(&result.usable_bytes);
            assert_eq!(has_capacity, version >= FIRST_DESCRIBE_WITH_CAPACITY);
        }

        let replicas = StoredReplica::all_in(&reply, &topic);
        assert_eq!(replicas.len(), 3);
        for (partition, replica) in (0..).zip(replicas) {
            let bytes = i64::from(partition) * batch.encode().len() as i64;
            assert_eq!((replica.partition, replica.bytes), (partition, bytes));
            assert_eq!((replica.offset_lag, replica.is_future), (0, false));
            assert!(bytes == 0 || folder(&replica.directory, &topic, partition).is_dir());
        }
    }
}

#[test]
fn a_null_list_describes_every_replica_and_any_other_only_those_that_it_names() {
    let (mut client, _) = shared_with_two_directories();
    let topic = client.topic(2);
    let mut described = |request: DescribeLogDirsRequest| -> Vec<_> {
        let reply = client.ask(&request);
        assert_eq!(reply.results.len(), 2);
        StoredReplica::all_in(&reply, &topic).iter().map(|replica| replica.partition).collect()
    };
    assert_eq!(described(DescribeLogDirsRequest::default().with_topics(None)), [0, 1]);
    assert_eq!(described(DescribeLogDirsRequest::default().with_topics(Some(vec![]))), [0; 0]);
    assert_eq!(described(log_dirs_request(&topic, &[1, 7])), [1]);
    assert_eq!(described(log_dirs_request(&Topic::unknown(), &[0])), [0; 0]);
}

#[test]
fn new_partitions_are_spread_evenly_over_the_directories() {
    let (broker, directories) = started_with_two_directories();
    let client = &mut broker.client();
    let topic = client.topic(6);
    (0..6).for_each(|partition| _ = client.append(&topic, partition, &Batch::of(["x"])));
    for directory in directories {
        let held = (0..6).filter(|&partition| folder(&directory, &topic, partition).exists());
        assert_eq!(held.count(), 3);
    }
}

#[test]
pub fn every_version_moves_a_replica_and_leaves_nothing_behind() {
    let (mut client, [first, second]) = shared_with_two_directories();
    let topic = client.topic(1);
    client.append(&topic, 0, &Batch::of(["a", "b"]));
    for version in versions::<AlterReplicaLogDirsRequest>() {
        for (from, to) in [(first, second), (second, first)] {
            let reply = client.call(version, &move_request(&topic, &[0], to));
            let [result] = &reply.results[..] else { panic!("{reply:?}") };
            let [partition] = &result.partitions[..] else { panic!("{reply:?}") };
            assert_eq!(result.topic_name.as_str(), topic.name);
            assert_eq!((partition.partition_index, outcome(partition.error_code)), (0, Ok(())));

            client.wait_for_move(&topic, 0, to);
            assert!(folder(to, &topic, 0).is_dir());
            wait_until("the old copy is gone", || !folder(from, &topic, 0).exists());
            assert_eq!(client.values(&topic, 0), ["a", "b"]);
        }
    }
}

#[test]
fn a_move_to_an_unknown_directory_or_of_an_unknown_replica_is_refused() {
    let (mut client, [first, _]) = shared_with_two_directories();
    let topic = client.topic(1);
    let before = client.stored_replicas(&topic, 0);
    for unknown in [first.with_file_name("unknown"), first.join("below"), "data".into()] {
        assert_eq!(client.start_move(&topic, 0, &unknown), Err(LogDirNotFound), "{unknown:?}");
        assert!(!unknown.exists());
    }
    assert_eq!(client.start_move(&topic, 1, first), Err(UnknownTopicOrPartition));
    assert_eq!(client.start_move(&Topic::unknown(), 0, first), Err(UnknownTopicOrPartition));
    assert_eq!(client.start_move(&topic, 0, &before[0].directory), Ok(()), "it is there already");
    assert_eq!(client.stored_replicas(&topic, 0), before);
}

#[test]
fn moves_under_writes_lose_nothing_and_repeat_nothing() {
    let (mut writer, [first, second]) = shared_with_two_directories();
    let topic = &writer.topic_with(1, &[("segment.bytes", &MIB.to_string())]);
    let producer = writer.producer();
    let value = |number: i32| format!("{number:>5000}");
    let mut write = |number| {
        let batch = Batch::of([value(number)]).sent_by(producer, number);
        let offset = eventually("the write succeeds", || writer.try_append(topic, 0, &batch));
        assert_eq!(offset, i64::from(number));
    };
    let mut written = 500;
    (0..written).for_each(&mut write);

    thread::scope(|scope| {
        let mover = scope.spawn(|| {
            let (mut client, _) = shared_with_two_directories();
            [first, second, first].iter().for_each(|to| client.move_replica(topic, 0, to));
        });
        while !mover.is_finished() {
            write(written);
            written += 1;
        }
    });
    write(written);
    assert!(writer.values(topic, 0).into_iter().eq((0..=written).map(value)), "the values differ");
}

pub fn assert_move_survives(end: fn(&mut Broker)) {
    let (mut broker, directories) = started_with_two_directories();
    let client = &mut broker.client();
    let (topic, producer) = (&client.topic(1), client.producer());
    let batch = Batch::of(["a", "b", "c"]).sent_by(producer, 0);
    client.append(topic, 0, &batch);
    assert_eq!(client.delete_records(topic, 0, 1), Ok(1));
    let from = client.stored_replicas(topic, 0).remove(0).directory;
    let to = directories.iter().find(|&directory| *directory != from).unwrap();
    client.move_replica(topic, 0, to);
    assert_starts_at(client, topic, 1, &["b", "c"]);

    end(&mut broker);
    let client = &mut resume(&mut broker, topic);
    client.wait_for_move(topic, 0, to);
    assert_eq!(client.append(topic, 0, &batch), 0, "a retry");
    assert_starts_at(client, topic, 1, &["b", "c"]);
}

#[test]
fn a_moved_replica_keeps_its_place_start_and_producers_over_a_clean_stop() {
    assert_move_survives(Broker::stop);
}

/// Checks what clients learn of a partition whose only replica is in a failed directory.
#[track_caller]
fn assert_offline(client: &mut Client, topic: &Topic, partition: i32) {
    settles_at((-1, vec![Broker::ID.into()]), || {
        let partitions = client.describe(&topic.name).unwrap().partitions;
        let found = partitions.into_iter().find(|each| each.partition_index == partition).unwrap();
        (found.leader_id.0, found.offline_replicas)
    });
    for version in versions::<FetchRequest>() {
        let reply = client.fetch(version, &fetch_request(topic, [(partition, 0)]));
        let is_known = version >= FIRST_FETCH_WITH_STORAGE_ERROR;
        let expected = if is_known { KafkaStorageError } else { NotLeaderOrFollower };
        assert_eq!(outcome(reply.error_code), Err(expected));
    }
    assert_eq!(client.try_append(topic, partition, &Batch::of(["x"])), Err(KafkaStorageError));
}

#[test]
fn a_failed_directory_takes_only_its_own_partitions_offline_until_it_is_repaired() {
    let (mut broker, [sound, failing]) = started_with_two_directories();
    let client = &mut broker.client();
    let topic = &client.topic(2);
    for (partition, directory) in (0..).zip([&sound, &failing]) {
        client.append(topic, partition, &Batch::of(["before"]));
        client.move_replica(topic, partition, directory);
    }

    let away = break_directory(&failing);
    settles_at(Err(KafkaStorageError), || client.directory_health(&failing));
    assert_offline(client, topic, 1);
    assert_eq!(client.directory_health(&sound), Ok(()));
    assert_eq!(client.start_move(topic, 0, &failing), Err(KafkaStorageError));
    assert_eq!(put(client, topic, Record::new("during")), 1);
    let new = client.topic(2);
    (0..2).for_each(|partition| _ = client.append(&new, partition, &Batch::of(["new"])));

    broker.kill();
    broker.start();
    let client = &mut broker.client();
    eventually("the sound directory is served", || client.fetch_at(topic, 0, 0));
    assert_eq!(client.values(topic, 0), ["before", "during"]);
    assert_eq!(client.directory_health(&failing), Err(KafkaStorageError));
    assert!(client.try_append(topic, 1, &Batch::of(["not in a new, empty log"])).is_err());

    broker.stop();
    repair_directory(&failing, &away);
    assert_eq!(resume(&mut broker, topic).values(topic, 1), ["before"]);
}
