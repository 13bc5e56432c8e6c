use fastrand::Rng;
use klamm_types::{Offset, PartitionIndex, TopicId};

use super::folders::TRASH;
use super::*;
use crate::fixture::{NOW, TOPIC, fill, limits, put, tree};
use crate::folder::Location;
use crate::versioned::VersionedFile;
use crate::{FakeDisk, Log, Repair};

const PATH: &str = "/var/lib/klamm";

fn open_as(disk: &FakeDisk, node: i32) -> Result<LogDirectory, DirectoryError> {
    let (disk, files) = (Arc::new(disk.clone()), FileCache::new(4));
    LogDirectory::open(disk, files, PATH.as_ref(), NodeId(node), DirectoryId::random())
}

fn open(disk: &FakeDisk) -> LogDirectory {
    open_as(disk, 1).unwrap()
}

fn partition(directory: &LogDirectory, index: i32) -> Location {
    directory.partition(&"my-topic".parse().unwrap(), TOPIC, PartitionIndex(index))
}

fn written(directory: &LogDirectory, index: i32) -> Log {
    let mut log = Log::unwritten(partition(directory, index), limits());
    fill(&mut log, 15);
    log
}

/// Runs `test` once for each of several power losses.
fn with_power_losses(test: impl Fn(&FakeDisk, &mut dyn FnMut())) {
    for seed in 0..32 {
        let (disk, mut random) = (FakeDisk::default(), Rng::with_seed(seed));
        test(&disk, &mut || disk.lose_power(&mut random));
    }
}

#[track_caller]
fn assert_refused_untouched(disk: &FakeDisk, node: i32, reason: &str) {
    let before = tree(disk, PATH.as_ref());
    let refusal = open_as(disk, node).err().unwrap().to_string();
    assert!(refusal.contains(PATH) && refusal.contains(reason), "{refusal}");
    assert_eq!(tree(disk, PATH.as_ref()), before);
}

#[test]
fn an_identity_survives_a_power_loss() {
    with_power_losses(|disk, lose_power| {
        let first = open(disk).identity();
        lose_power();
        assert_eq!(open(disk).identity(), first);

        let cluster = ClusterId::random();
        open(disk).join(&cluster).unwrap();
        lose_power();
        let directory = open(disk);
        assert_eq!(directory.identity(), Identity { cluster: Some(cluster.clone()), ..first });
        directory.join(&cluster).unwrap();
        assert!(matches!(
            directory.join(&ClusterId::random()),
            Err(DirectoryError::Refused { .. })
        ));
    });
}

#[test]
fn a_first_start_may_fail_at_any_call() {
    for calls in 0..20 {
        with_power_losses(|disk, lose_power| {
            disk.fail_after(Some(calls));
            drop(open_as(disk, 1));
            disk.fail_after(None);
            let directory = open(disk);
            directory.begin_writing().unwrap();
            let identity = directory.identity();
            drop(directory);
            lose_power();
            assert_eq!(open(disk).identity(), identity);
        });
    }
}

#[test]
fn a_directory_in_use_or_of_another_node_is_refused() {
    let disk = FakeDisk::default();
    let first = open(&disk);
    assert_refused_untouched(&disk, 1, "in use by another process");
    drop(first);
    assert_refused_untouched(&disk, 2, "belongs to node.id 1");
}

#[test]
fn data_that_is_not_ours_is_refused() {
    let kafka = "#\n#Mon Jan 05\ncluster.id=abc\nnode.id=1\nversion=1\n";
    let cases: [(&str, &[u8], &str); 5] = [
        (identity::FILE, kafka.as_bytes(), "Apache Kafka"),
        (identity::FILE, b"version=1\nklamm.layout.version=2\n", "newer Klamm"),
        (identity::FILE, b"klamm.layout.version=1\nnode.id=1\n", "directory.id"),
        (identity::FILE, b"\xff\0=\n=", "no valid"),
        ("orders-0/partition.metadata", b"", "no meta.properties"),
    ];
    for (name, contents, reason) in cases {
        let (disk, path) = (FakeDisk::default(), Path::new(PATH).join(name));
        disk.create_directory(parent(&path)).unwrap();
        put(&disk, &path, contents);
        assert_refused_untouched(&disk, 1, reason);
    }
}

#[test]
fn kafkas_directory_does_not_even_get_a_lock_file() {
    let root = tempfile::tempdir().unwrap();
    std::fs::write(root.path().join(identity::FILE), "version=1\nnode.id=1\n").unwrap();
    let (disk, files) = (Arc::new(crate::RealDisk::NATIVE), FileCache::new(1));
    assert!(
        LogDirectory::open(disk, files, root.path(), NodeId(1), DirectoryId::random()).is_err()
    );
    assert_eq!(std::fs::read_dir(root.path()).unwrap().count(), 1);
}

#[test]
fn a_clean_stop_is_remembered_until_the_first_write() {
    with_power_losses(|disk, lose_power| {
        let directory = open(disk);
        assert_eq!(directory.clean_stop(), None);
        let last =
            |index| written(&directory, index).begin_checkpoint(Offset(12)).unwrap().unwrap();
        directory.checkpoint_all(&[0, 1, 2].map(last)).unwrap();
        directory.mark_clean_stop(BrokerEpoch(7)).unwrap();
        drop(directory);
        lose_power();

        assert_eq!(open(disk).clean_stop(), Some(BrokerEpoch(7)));
        let directory = open(disk);
        assert_eq!(directory.clean_stop(), Some(BrokerEpoch(7)));
        let found = directory.find_logs().unwrap();
        assert_eq!(found.len(), 3);
        for FoundLog { location, .. } in found {
            assert_eq!(location.topic, Some(TOPIC));
            let log = Log::open(location, limits(), Repair::CutAnywhere, NOW).unwrap();
            assert_eq!((log.end(), log.checkpointed_commit()), (Offset(15), Offset(12)));
            assert_eq!(log.unchecked_bytes(), 0);
        }
        directory.begin_writing().unwrap();
        drop(directory);
        lose_power();
        assert_eq!(open(disk).clean_stop(), None);
    });
}

#[test]
fn a_stop_is_not_clean_once_a_partition_has_lost_something() {
    let losses: [fn(&FakeDisk, &Path); 3] = [
        |disk, folder| disk.remove_tree(folder).unwrap(),
        |disk, folder| put(disk, &folder.join("partition.metadata"), b""),
        |disk, folder| put(disk, &folder.join("00000000000000000000.log"), b""),
    ];
    for lose in losses {
        let disk = FakeDisk::default();
        let directory = open(&disk);
        let folders = [0, 1].map(|index| written(&directory, index).retire().path);
        directory.mark_clean_stop(BrokerEpoch(7)).unwrap();
        drop(directory);
        assert_eq!(open(&disk).clean_stop(), Some(BrokerEpoch(7)));
        lose(&disk, &folders[1]);
        assert_eq!(open(&disk).clean_stop(), None);
    }
}

#[test]
fn no_folder_is_overlooked_when_threads_share_them() {
    let (disk, count) = (FakeDisk::default(), 2 * survey::SHARE_MIN as i32 + 1);
    let directory = open(&disk);
    (0..count).for_each(|index| drop(written(&directory, index)));
    let found = directory.find_logs().unwrap();
    assert!(found.iter().all(|log| log.location.topic == Some(TOPIC)));
    let mut indexes: Vec<_> = found.iter().map(|log| log.index.0).collect();
    indexes.sort_unstable();
    assert_eq!(indexes, Vec::from_iter(0..count));

    let clean_stop = || clean_stop::read(&disk, PATH.as_ref()).unwrap();
    for log in found.iter().step_by(survey::SHARE_MIN) {
        directory.mark_clean_stop(BrokerEpoch(7)).unwrap();
        assert_eq!(clean_stop(), Some(BrokerEpoch(7)));
        put(&disk, &log.location.path.join("partition.metadata"), b"");
        assert_eq!(clean_stop(), None);
    }
}

#[test]
fn a_partition_is_discarded_even_if_the_trash_is_unusable() {
    let disk = FakeDisk::default();
    let directory = open(&disk);
    put(&disk, &Path::new(PATH).join(TRASH), b"");
    directory.discard(&written(&directory, 0).retire()).unwrap();
    assert!(directory.find_logs().unwrap().is_empty());
}

#[test]
fn a_damaged_marker_is_no_clean_stop_and_a_newer_one_is_refused() {
    let (disk, marker) = (FakeDisk::default(), Path::new(PATH).join(clean_stop::FILE));
    open(&disk).probe();
    for size in [0, 7, 5000] {
        put(&disk, &marker, &vec![1; size]);
        assert_eq!(open(&disk).clean_stop(), None);
    }
    VersionedFile { version: 2, ..clean_stop::FORMAT }.write(&disk, &marker, &7).unwrap();
    assert_refused_untouched(&disk, 1, "newer Klamm");
}

#[test]
fn only_folders_named_like_partitions_are_found() {
    let disk = FakeDisk::default();
    let directory = open(&disk);
    written(&directory, 3);
    for name in ["quorum", "lost+found", "a-01", "a-+1", "-1", "a b-1", "unsure-0"] {
        disk.create_directory(&Path::new(PATH).join(name)).unwrap();
    }
    put(&disk, &Path::new(PATH).join("file-1"), b"");
    put(&disk, &Path::new(PATH).join("unsure-0/partition.metadata"), &[b'x'; 5000]);
    let describe = |log: FoundLog| (format!("{} {}", log.topic, log.index), log.location.topic);
    let found: Vec<_> = directory.find_logs().unwrap().into_iter().map(describe).collect();
    assert_eq!(found, [("my-topic 3".into(), Some(TOPIC)), ("unsure 0".into(), None)]);
}

#[test]
fn a_partition_can_be_discarded_again_before_the_trash_is_emptied() {
    let root = tempfile::tempdir().unwrap();
    let (disk, files) = (Arc::new(crate::RealDisk::NATIVE), FileCache::new(4));
    let directory =
        LogDirectory::open(disk, files, root.path(), NodeId(1), DirectoryId::random()).unwrap();
    directory.empty_trash().unwrap();
    directory.discard(&partition(&directory, 0)).unwrap();
    for _ in 0..3 {
        directory.discard(&written(&directory, 0).retire()).unwrap();
        assert!(directory.find_logs().unwrap().is_empty());
    }
    let trash = root.path().join(TRASH);
    std::fs::write(trash.join(".DS_Store"), "").unwrap();
    // The later copies found their place in the trash taken, and were removed at once.
    assert_eq!(std::fs::read_dir(&trash).unwrap().count(), 2);
    directory.empty_trash().unwrap();
    assert_eq!(std::fs::read_dir(&trash).unwrap().count(), 0);
}

#[test]
fn a_folder_that_is_set_aside_keeps_its_records() {
    with_power_losses(|disk, lose_power| {
        let directory = open(disk);
        let mut log = written(&directory, 0);
        log.flush().unwrap();
        let location = log.retire();
        let path = directory.set_aside(&location, NOW).unwrap();
        directory.empty_trash().unwrap();
        lose_power();
        assert!(directory.find_logs().unwrap().is_empty());
        let log = Log::open(Location { path, ..location }, limits(), Repair::CutAnywhere, NOW);
        assert_eq!(log.unwrap().end(), Offset(15));
    });
}

#[test]
fn topics_of_one_name_are_copied_to_places_of_their_own() {
    let directory = open(&FakeDisk::default());
    let deleted = partition(&directory, 0);
    let successor = Location { topic: Some(TopicId([9; 16])), ..deleted.clone() };
    let [(_, one), (_, other)] = [deleted, successor].map(|it| directory.places_for(&it));
    assert_ne!(one.path, other.path);
}
