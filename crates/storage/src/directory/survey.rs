//! Looks at every partition's folder in a directory, on several threads if there are many.

use std::panic::resume_unwind;
use std::path::Path;
use std::thread;

use klamm_types::{PartitionIndex, TopicName};

use crate::disk::Disk;
use crate::error::{At, Result};

const THREADS_MAX: usize = 8;
/// So many folders are not worth a thread besides the caller's.
pub(super) const SHARE_MIN: usize = 256;

/// A folder that is named like a partition's.
pub(super) struct Named {
    pub name: String,
    pub topic: TopicName,
    pub index: PartitionIndex,
}

pub(super) fn list(disk: &dyn Disk, directory: &Path) -> Result<Vec<Named>> {
    let entries = disk.list(directory).at(directory)?;
    let names = entries.into_iter().filter(|entry| entry.size.is_none()).map(|entry| entry.name);
    let parse = |name: String| {
        let (topic, digits) = name.rsplit_once('-')?;
        let (topic, index) = (topic.parse().ok()?, PartitionIndex(digits.parse().ok()?));
        (index.to_string() == digits).then_some(Named { name, topic, index })
    };
    Ok(names.filter_map(parse).collect())
}

/// Gives what `look` finds in each folder, in the order of [`list`].
pub(super) fn visit<T: Send>(
    disk: &dyn Disk,
    directory: &Path,
    look: impl Fn(&Named) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let folders = list(disk, directory)?;
    let look_at = |share: &[Named]| share.iter().map(&look).collect::<Result<Vec<T>>>();
    let mut shares = folders.chunks(folders.len().div_ceil(THREADS_MAX).max(SHARE_MIN));
    let own = shares.next().unwrap_or_default();
    thread::scope(|scope| {
        let spawn =
            |share| (share, thread::Builder::new().spawn_scoped(scope, move || look_at(share)));
        let others: Vec<_> = shares.map(spawn).collect();
        let mut found = look_at(own)?;
        for (share, thread) in others {
            found.extend(match thread {
                Ok(thread) => thread.join().unwrap_or_else(|panic| resume_unwind(panic))?,
                // A lack of threads must not pass for a failed disk.
                Err(_) => look_at(share)?,
            });
        }
        Ok(found)
    })
}
