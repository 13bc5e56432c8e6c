//! A voter's files.
//!
//! ```text
//! quorum/formation   who this voter is, and in which formation
//! quorum/vote        its latest vote
//! quorum/log/        the Raft log
//! quorum/snapshot    the image as of one entry; the log before it may be gone
//! quorum/state/      sled: a newer image, which only saves a replay
//! quorum/reserve     space that is given up when the disk is full
//! ```

mod cache;
mod folder;
mod journal;
mod log;
mod machine;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use klamm_storage::StorageError;
use openraft::LogIdOptionExt;

pub use self::cache::Cache;
pub use self::folder::Folder;
pub use self::journal::Journal;
pub use self::log::LogStore;
pub use self::machine::{Applied, Machine};
use crate::feed::Feed;
use crate::formation::Enrolment;
use crate::raft::{LogId, Vote};

type Result<T, E = StorageError> = std::result::Result<T, E>;

/// What a voter finds on its disk, checked to fit together.
pub struct Stored {
    pub folder: Folder,
    pub vote: Option<Vote>,
    pub journal: Journal,
    /// The snapshot's last entry. The log goes on from there.
    pub purged: Option<LogId>,
    pub last: Option<LogId>,
    pub applied: Applied,
    pub cache: Cache,
}

impl Stored {
    /// Blocks. [`StorageError::Damaged`] means that the voter may have lost what it promised.
    pub fn open(folder: Folder, enrolment: &Enrolment, snapshot_bytes: u64) -> Result<Self> {
        let vote = folder.read_vote()?;
        let snapshot = folder.read_snapshot()?;
        let purged = snapshot.as_ref().and_then(|snapshot| snapshot.meta.last_log_id);
        let mut journal = Journal::open(folder.clone(), snapshot_bytes)?;

        if journal.start() > purged.next_index() {
            return Err(folder.damaged("the log starts after the snapshot ends"));
        }
        // A crash came between installing a snapshot and dropping the log that it replaces.
        if let Some(purged) = purged
            && journal.start() <= purged.index
            && journal.id_at(purged.index)? != Some(purged)
        {
            journal.restart_at(purged.index + 1)?;
        }
        if journal.end() == 0 && vote.is_some() {
            return Err(folder.damaged("the log is missing"));
        }
        if let Some(first) = enrolment.formation.first_entry(enrolment.voter)
            && journal.end() == 0
        {
            journal.append(&[first])?;
        }
        journal.check_from(purged.next_index())?;
        let last = journal.id_at(journal.end().saturating_sub(1))?.or(purged);
        if vote.is_none() && last.is_some_and(|last| last.leader_id.term > 0) {
            return Err(folder.damaged("the vote is missing"));
        }

        let is_usable = |id: LogId| {
            Some(id) == purged
                || (Some(id) > purged && journal.id_at(id.index).ok() == Some(Some(id)))
        };
        let (cache, cached) = Cache::open(&folder, enrolment.formation.id, is_usable);
        let applied = match (cached, snapshot) {
            (Some(cached), _) => cached,
            (None, Some(snapshot)) => {
                Applied::of(&snapshot).map_err(|why| folder.unreadable(why))?
            }
            (None, None) => Applied::default(),
        };
        folder.reserve_space();
        Ok(Self { folder, vote, journal, purged, last, applied, cache })
    }

    /// The two halves that openraft drives, and the cache that trails them.
    pub fn split(self, feed: Arc<Feed>) -> Result<(LogStore, Machine, Cache)> {
        let machine = Machine::new(self.folder.clone(), self.applied, self.purged, feed);
        machine.note_growth(self.journal.size());
        let log = LogStore::new(self.folder, self.journal, self.vote, self.purged, self.last)?;
        Ok((log, machine, self.cache))
    }
}
