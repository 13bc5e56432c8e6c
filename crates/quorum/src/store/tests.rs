use std::io;
use std::path::Path;

use klamm_metadata::Record;
use klamm_storage::{FileCache, LogDirectory, RealDisk};
use klamm_types::{DirectoryId, NodeId, ProducerId};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::{EntryPayload, LogState};
use tempfile::TempDir;

use super::*;
use crate::formation::Formation;
use crate::raft::{Entry, LeaderId, Records, Seat, Types, VoterId, encode};

impl From<u64> for VoterId {
    fn from(number: u64) -> Self {
        Self { node: NodeId(number as i32), directory: DirectoryId::default() }
    }
}

fn folder(path: &Path) -> Folder {
    let (disk, files) = (Arc::new(RealDisk::NATIVE), FileCache::new(16));
    Folder::of(&LogDirectory::open(disk, files, path, NodeId(0), DirectoryId::random()).unwrap())
}

/// The suite starts logs at any index and skips some, which Raft never does and the store refuses.
struct Lenient(LogStore);

impl RaftLogStorage<Types> for Lenient {
    type LogReader = LogStore;

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        let mut dense: Vec<Entry> = Vec::new();
        for entry in entries.into_iter().collect::<Vec<_>>() {
            let index = entry.log_id.index;
            match dense.last().map(|entry| entry.log_id).or(self.0.last()) {
                Some(last) => dense.extend((last.index + 1..index).map(|index| Entry {
                    log_id: LogId { index, ..last },
                    payload: EntryPayload::Blank,
                })),
                None => self.0.run(move |journal| journal.restart_at(index)).await?,
            }
            dense.push(entry);
        }
        self.0.append(dense, flushed).await
    }

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        self.0.get_log_state().await
    }

    async fn get_log_reader(&mut self) -> LogStore {
        self.0.get_log_reader().await
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.0.save_vote(vote).await
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.0.truncate_after(last).await
    }

    async fn purge(&mut self, upto: LogId) -> io::Result<()> {
        self.0.purge(upto).await
    }
}

struct EmptyStores;

impl StoreBuilder<Types, Lenient, Machine, TempDir> for EmptyStores {
    async fn build(&self) -> Result<(TempDir, Lenient, Machine), openraft::StorageError<Types>> {
        let directory = TempDir::new().unwrap();
        let folder = folder(directory.path());
        let enrolment = Enrolment::new(0.into(), Formation::new(None, [].into()));
        folder.write_enrolment(&enrolment).unwrap();
        let stored = Stored::open(folder, &enrolment, 1 << 20).unwrap();
        let (log, machine, _) = stored.split(Arc::default()).unwrap();
        Ok((directory, Lenient(log), machine))
    }
}

#[tokio::test]
async fn the_stores_pass_the_conformance_suite() {
    Suite::test_all(EmptyStores).await.unwrap();
}

fn decision(term: u64, index: u64) -> Entry {
    let records = Records::pack(&[Record::NextProducerId(ProducerId(index as i64))]);
    let log_id = LogId::new(LeaderId { term, node_id: 1.into() }, index);
    Entry { log_id, payload: EntryPayload::Normal(records) }
}

/// A voter with entries 0 to 2, all of them cached.
fn three_entries() -> (TempDir, Stored, impl Fn() -> Stored) {
    let directory = TempDir::new().unwrap();
    let folder = folder(directory.path());
    let enrolment = Enrolment::new(0.into(), Formation::new(None, [].into()));
    folder.write_enrolment(&enrolment).unwrap();
    let open = move || Stored::open(folder.clone(), &enrolment, 1 << 20).unwrap();
    let mut stored = open();
    for entry in (0..3).map(|index| decision(1, index)) {
        stored.applied.apply(&entry).unwrap();
        stored.journal.append(&[entry]).unwrap();
        stored.cache.save(&stored.applied);
    }
    stored.folder.write_vote(&Vote::new(9, 1.into())).unwrap();
    (directory, stored, open)
}

/// Drops a voter's files, and waits for sled's own threads to let go of theirs.
fn close(stored: Stored) {
    let database = std::fs::File::open(stored.folder.join("state/db")).unwrap();
    drop(stored);
    database.lock().unwrap();
}

#[test]
fn the_cache_saves_the_replay() {
    let (_directory, stored, open) = three_entries();
    let image = stored.applied.image.clone();
    close(stored);
    assert_eq!(open().applied.image, image);
}

/// Adds or changes one entity for each of `nodes`.
fn dismiss(stored: &mut Stored, index: u64, nodes: i32) {
    let dismissal = |node| Record::Dismissal(NodeId(node), vec![DirectoryId::random()]);
    let records = Records::pack(&Vec::from_iter((0..nodes).map(dismissal)));
    let entry = Entry { payload: EntryPayload::Normal(records), ..decision(1, index) };
    stored.applied.apply(&entry).unwrap();
    stored.journal.append(&[entry]).unwrap();
}

#[test]
fn a_change_of_many_entities_is_cached_whole() {
    for count in [127, 128, 129, 1000] {
        let (_directory, mut stored, open) = three_entries();
        dismiss(&mut stored, 3, count);
        stored.cache.save(&stored.applied);
        let image = stored.applied.image.clone();
        close(stored);
        assert_eq!(open().applied.image, image, "{count} entities");
    }
}

#[test]
fn a_cache_whose_save_stopped_short_is_discarded_though_its_count_is_right() {
    let (_directory, mut stored, open) = three_entries();
    dismiss(&mut stored, 3, 200);
    stored.cache.save(&stored.applied);
    dismiss(&mut stored, 4, 200);
    stored.cache.save_in_part(&stored.applied);
    close(stored);
    assert_eq!(open().applied.meta.last_log_id, None);
}

#[test]
fn a_cache_whose_last_entry_is_not_in_the_log_is_discarded() {
    for replacement in [&[][..], &[decision(2, 2)]] {
        let (_directory, mut stored, open) = three_entries();
        stored.journal.truncate(2).unwrap();
        stored.journal.append(replacement).unwrap();
        close(stored);
        assert_eq!(open().applied.meta.last_log_id, None);
    }
}

#[test]
fn a_log_that_an_installed_snapshot_contradicts_is_dropped() {
    let (_directory, stored, open) = three_entries();
    let mut installed = Applied::default();
    installed.apply(&decision(2, 1)).unwrap();
    stored.folder.write_snapshot(&installed.snapshot()).unwrap();
    close(stored);
    let stored = open();
    assert_eq!((stored.last, stored.journal.end()), (installed.meta.last_log_id, 2));
    assert_eq!(stored.applied.image, installed.image);
}

/// These types are openraft's. If an upgrade of it fails this test, the files need a new version.
#[test]
fn the_stored_layouts_are_as_they_were() {
    let voter = [&[2][..], &[0; 16]].concat();
    let log_id = [&[3][..], &voter, &[5]].concat();
    assert_eq!(encode(&Vote::new(3, 1.into())), [&[3][..], &voter, &[0]].concat());
    assert_eq!(encode(&decision(3, 5)), [&log_id[..], &[1, 3, 1, 6, 10]].concat());

    let founders = [(1.into(), Seat { is_broker: true, ..Seat::default() })].into();
    let first = Formation::new(None, founders).first_entry(1.into()).unwrap();
    let (entry, mut applied) =
        (Entry { payload: first.payload, ..decision(3, 5) }, Applied::default());
    applied.apply(&entry).unwrap();
    let membership = [&[1, 1][..], &voter, &[1], &voter, &[0, 1, 0, 0]].concat();
    assert_eq!(encode(&entry), [&log_id[..], &[2], &membership].concat());
    assert_eq!(
        encode(&applied.meta),
        [&[1][..], &log_id, &[1], &log_id, &membership, &[0]].concat()
    );
}
