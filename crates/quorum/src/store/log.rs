//! The log and the vote, as openraft sees them.
//!
//! One thread does all their I/O, in order. Appends and purges don't wait for it, and the newest
//! entries are read from memory, so that a slow fsync delays a commit and never a heartbeat.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;

use klamm_storage::StorageError;
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogIdOptionExt, LogState, RaftLogReader};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::{Folder, Journal, Result};
use crate::raft::{Entry, LogId, Types, Vote, size_of_entry};

const JOBS_MAX: usize = 1024;
const TAIL_BYTES_MAX: usize = 256 << 10;
/// What one message to a follower carries, unless a single entry is larger.
const MESSAGE_BYTES: usize = 1 << 20;

/// An error ends the thread, since nothing may be written after a write that failed.
type Job = Box<dyn FnOnce(&mut Journal) -> Result<()> + Send>;

#[derive(Clone)]
pub struct LogStore {
    folder: Folder,
    memory: Arc<Mutex<Memory>>,
    jobs: mpsc::Sender<Job>,
}

/// The state once all queued jobs have run.
struct Memory {
    vote: Option<Vote>,
    purged: Option<LogId>,
    last: Option<LogId>,
    /// Ends with `last`, unless it is empty.
    tail: VecDeque<Entry>,
    tail_bytes: usize,
    failure: Option<String>,
}

impl Memory {
    fn push(&mut self, entry: Entry) {
        // The newest entry stays whatever its size, because it is about to be sent and applied.
        while self.tail_bytes > TAIL_BYTES_MAX {
            self.tail_bytes -= self.tail.pop_front().as_ref().map_or(0, size_of_entry);
        }
        self.last = Some(entry.log_id);
        self.tail_bytes += size_of_entry(&entry);
        self.tail.push_back(entry);
    }

    fn keep_only(&mut self, indexes: Range<u64>) {
        self.tail.retain(|entry| indexes.contains(&entry.log_id.index));
        self.tail_bytes = self.tail.iter().map(size_of_entry).sum();
    }

    /// `None` if the disk is needed.
    fn read(&self, indexes: &Range<u64>) -> Option<Vec<Entry>> {
        if indexes.is_empty() {
            return Some(Vec::new());
        }
        let skipped = indexes.start.checked_sub(self.tail.front()?.log_id.index)?;
        let wanted = self.tail.iter().skip(skipped as usize);
        Some(wanted.take_while(|entry| entry.log_id.index < indexes.end).cloned().collect())
    }
}

impl LogStore {
    pub(super) fn new(
        folder: Folder,
        mut journal: Journal,
        vote: Option<Vote>,
        purged: Option<LogId>,
        last: Option<LogId>,
    ) -> Result<Self> {
        let memory =
            Memory { vote, purged, last, tail: VecDeque::new(), tail_bytes: 0, failure: None };
        let memory = Arc::new(Mutex::new(memory));
        let (jobs, mut queue) = mpsc::channel::<Job>(JOBS_MAX);
        let shared = memory.clone();
        let work = move || {
            while let Some(job) = queue.blocking_recv() {
                if let Err(error) = job(&mut journal) {
                    shared.lock().failure = Some(error.to_string());
                    break;
                }
            }
        };
        let thread = std::thread::Builder::new().name("quorum-log".into()).spawn(work);
        thread.map_err(|cause| StorageError::io(folder.path(), cause))?;
        Ok(Self { folder, memory, jobs })
    }

    pub fn last(&self) -> Option<LogId> {
        self.memory.lock().last
    }

    /// Resolves once a write has failed.
    pub async fn failed(&self) -> io::Error {
        self.jobs.closed().await;
        let failure = self.memory.lock().failure.clone();
        io::Error::other(failure.unwrap_or_else(|| "the log is closed".into()))
    }

    /// Finishes the queued jobs and refuses later ones.
    pub async fn close(&self) {
        if self.queue(|journal| journal.checkpoint().and(Err(StorageError::Retired))).await.is_ok()
        {
            self.jobs.closed().await;
        }
    }

    async fn queue(
        &self,
        job: impl FnOnce(&mut Journal) -> Result<()> + Send + 'static,
    ) -> io::Result<()> {
        match self.jobs.send(Box::new(job)).await {
            Ok(()) => Ok(()),
            Err(_) => Err(self.failed().await),
        }
    }

    pub(super) async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Journal) -> Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (done, result) = oneshot::channel();
        self.queue(|journal| job(journal).map(|value| drop(done.send(value)))).await?;
        match result.await {
            Ok(value) => Ok(value),
            Err(_) => Err(self.failed().await),
        }
    }

    async fn read(&self, wanted: Range<u64>, bytes_max: usize) -> io::Result<Vec<Entry>> {
        let indexes = {
            let memory = self.memory.lock();
            let start = wanted.start.max(memory.purged.next_index());
            let indexes = start..wanted.end.min(memory.last.next_index());
            if let Some(entries) = memory.read(&indexes) {
                return Ok(entries);
            }
            indexes
        };
        self.run(move |journal| journal.read(indexes, bytes_max)).await
    }
}

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        let start = match range.start_bound() {
            Bound::Included(&first) => first,
            Bound::Excluded(&before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => u64::MAX,
        };
        self.read(start..end, usize::MAX).await
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.read(start..end, MESSAGE_BYTES).await
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.memory.lock().vote)
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let memory = self.memory.lock();
        Ok(LogState { last_purged_log_id: memory.purged, last_log_id: memory.last })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        // The promise is in the term and the candidate. That the candidate then won is learnt
        // again after a restart, which spares every election two rounds of fsyncs. The job is
        // queued all the same: openraft takes a saved vote to mean that earlier appends are done.
        let is_new = self.memory.lock().vote.is_none_or(|old| old.leader_id != vote.leader_id);
        let (folder, promise) = (self.folder.clone(), Vote { committed: false, ..*vote });
        self.run(move |_| if is_new { folder.write_vote(&promise) } else { Ok(()) }).await?;
        self.memory.lock().vote = Some(*vote);
        Ok(())
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        let entries: Vec<Entry> = entries.into_iter().collect();
        let written = entries.clone();
        self.queue(move |journal| {
            let result = journal.append(&written);
            let report = result.as_ref().map_err(|error| io::Error::other(error.to_string()));
            flushed.io_completed(report.copied());
            result.and_then(|()| journal.tidy())
        })
        .await?;
        let mut memory = self.memory.lock();
        entries.into_iter().for_each(|entry| memory.push(entry));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let end = last.next_index();
        {
            let mut memory = self.memory.lock();
            if end >= memory.last.next_index() {
                return Ok(());
            }
            memory.last = last.max(memory.purged);
            memory.keep_only(0..end);
        }
        self.run(move |journal| journal.truncate(end)).await
    }

    /// openraft calls this only once the snapshot that covers `upto` has been written.
    async fn purge(&mut self, upto: LogId) -> io::Result<()> {
        let start = upto.index.saturating_add(1);
        {
            let mut memory = self.memory.lock();
            memory.purged = Some(upto);
            if memory.last.next_index() <= start {
                memory.last = Some(upto);
            }
            memory.keep_only(start..u64::MAX);
        }
        self.queue(move |journal| journal.purge(start)).await
    }
}
