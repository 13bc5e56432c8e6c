use std::io;
use std::path::Path;

use klamm_storage::{FileCache, LogDirectory, RealDisk};
use klamm_types::{DirectoryId, NodeId};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::{EntryPayload, LogState};
use tempfile::TempDir;

use super::*;
use crate::formation::Formation;
use crate::raft::{Entry, Types, VoterId};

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
