//! Matches the folders on disk with the metadata, at start-up.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use klamm_config::Settings;
use klamm_metadata::Image;
use klamm_storage::{FoundLog, Location, Log, Repair, StorageError};
use klamm_types::{PartitionId, Timestamp};

use crate::dropping::{is_held_elsewhere, is_superseded};
use crate::guarded::Site;
use crate::pool::DiskPool;
use crate::{Replica, reporting};

const JOBS_AT_ONCE: usize = 8;
/// Handing a job to a thread costs about as much as opening a log that stopped cleanly.
const JOBS_PER_DIRECTORY_MAX: usize = 128;

/// What the directories say of a partition.
pub(crate) enum Stored {
    /// Its folder, and its log unless that cannot be opened.
    Folder(Site, Option<Box<Log>>),
    Unwritten(Arc<DiskPool>),
    /// It may be in a directory that is offline. An empty log in its place would hide that.
    Missing,
}

/// Opens the logs that `image` gives this broker. Only what it shows as deleted or moved is deleted.
pub(crate) async fn load(
    pools: &[Arc<DiskPool>],
    image: &Image,
    settings: &Settings,
) -> Result<HashMap<PartitionId, Stored>, StorageError> {
    let (mut stored, mut jobs) = (HashMap::new(), Vec::new());
    for pool in pools {
        match survey(pool, image, settings).await {
            Ok((found, residents)) => {
                jobs.extend(opening_jobs(pool, found, image, settings));
                stored
                    .extend(residents.into_iter().map(|id| (id, Stored::Unwritten(pool.clone()))));
            }
            Err(error) => {
                let is_contained = matches!(error, StorageError::Io { .. }) && pools.len() > 1;
                if is_contained {
                    pool.directory.note_failure(&error);
                }
                if !pool.directory.has_failed() {
                    return Err(error);
                }
            }
        }
    }

    let mut opened = stream::iter(jobs).buffer_unordered(JOBS_AT_ONCE).flat_map(stream::iter);
    while let Some(Opened { id, site, log }) = opened.next().await {
        let log = match log {
            Err(error @ StorageError::TooNew { .. }) => return Err(error),
            log => log.inspect_err(|error| tracing::error!("a partition stays offline: {error}")),
        };
        let mut folder = (site, log.ok());
        if let Some(log) = &folder.1 {
            reporting::report_damage(&folder.0.location.path, log.damage());
        }
        if let Some(Stored::Folder(site, log)) = stored.remove(&id) {
            folder = settle_twins(folder, (site, log)).await?;
        }
        stored.insert(id, Stored::Folder(folder.0, folder.1));
    }

    let working = pools.iter().filter(|pool| !pool.directory.has_failed()).count();
    if working < settings.node.log_dirs.len() {
        let own =
            image.partitions().filter(|(_, state)| state.replicas().contains(&settings.node.id));
        own.for_each(|(id, _)| _ = stored.entry(id).or_insert(Stored::Missing));
    }
    Ok(stored)
}

struct Opened {
    id: PartitionId,
    site: Site,
    log: Result<Box<Log>, StorageError>,
}

/// Shares out the logs of one directory. A job starts when it is polled.
fn opening_jobs(
    pool: &Arc<DiskPool>,
    found: Vec<(PartitionId, Location)>,
    image: &Image,
    settings: &Settings,
) -> Vec<impl Future<Output = Vec<Opened>> + use<>> {
    let mut shares = vec![Vec::new(); found.len().min(JOBS_PER_DIRECTORY_MAX)];
    let mut topic_settings = HashMap::new();
    for (number, (id, location)) in found.into_iter().enumerate() {
        let Some(topic) = image.stored_topic(id.topic) else { continue };
        let log_settings = topic_settings
            .entry(id.topic)
            .or_insert_with(|| settings.log_settings(&topic.settings));
        let site = Site { pool: pool.clone(), location };
        // In turn, since the partitions of one topic tend to take equally long.
        let share = &mut shares[number % JOBS_PER_DIRECTORY_MAX];
        share.push((id, site, Replica::segment_limits(id, log_settings)));
    }
    let open = |(id, site, limits): (_, Site, _)| {
        let log = Log::open(site.location.clone(), limits, Repair::CutAnywhere, Timestamp::now());
        Opened { id, site, log: log.map(Box::new) }
    };
    let job = |share: Vec<_>| {
        let pool = pool.clone();
        async move { pool.run(move || share.into_iter().map(open).collect()).await }
    };
    shares.into_iter().map(job).collect()
}

/// The folders that belong in a directory, after clearing the others away, and its residents.
async fn survey(
    pool: &DiskPool,
    image: &Image,
    settings: &Settings,
) -> Result<(Vec<(PartitionId, Location)>, Vec<PartitionId>), StorageError> {
    let (directory, node) = (pool.directory.clone(), settings.node.id);
    let list = move || {
        let residents = directory.read_residents()?;
        directory.begin_writing()?;
        Ok::<_, StorageError>((directory.find_logs()?, residents))
    };
    let (found, mut residents) = pool.run(list).await?;
    let is_own =
        |id: &PartitionId| image.partition(*id).is_some_and(|p| p.replicas().contains(&node));
    residents.retain(is_own);

    let mut own = Vec::new();
    for FoundLog { topic: name, index, location } in found {
        let topic = location.topic.and_then(|id| image.stored_topic(id));
        let directory = pool.directory.clone();
        if let Some(topic) = topic.filter(|topic| is_superseded(node, topic, index, settings)) {
            if is_held_elsewhere(image, topic.partition_id(index)) {
                tracing::info!("deleting {:?}, which other brokers hold by now", location.path);
                pool.run(move || directory.discard(&location)).await?;
            } else {
                let target =
                    pool.run(move || directory.set_aside(&location, Timestamp::now())).await?;
                tracing::warn!(
                    "{name}-{index} belongs on other brokers, but this may be its best copy; it is \
                     now in {target:?}"
                );
            }
        } else if let Some(id) = topic.map(|topic| topic.partition_id(index)).filter(is_own) {
            own.push((id, location));
        } else if location.topic.is_some_and(|id| image.deleted_topics().contains_key(&id)) {
            pool.run(move || directory.discard(&location)).await?;
        } else {
            let target = pool.run(move || directory.set_aside(&location, Timestamp::now())).await?;
            tracing::warn!("the metadata does not know {name}-{index}; it is now in {target:?}");
        }
    }
    Ok((pool.put_names_right(own, image).await?, residents))
}

type Folder = (Site, Option<Box<Log>>);

/// A move that was cut short leaves two equal folders. Of two that differ, the one that reaches
/// further stays, and the other is set aside.
async fn settle_twins(one: Folder, other: Folder) -> Result<Folder, StorageError> {
    let reach = |(_, log): &Folder| {
        log.as_ref().map(|log| (log.last_epoch(), log.end(), log.size(), !log.is_damaged()))
    };
    let order = reach(&one).cmp(&reach(&other));
    let are_equal = order == Ordering::Equal && one.1.is_some();
    let (kept, (Site { pool, location }, _)) =
        if order.is_ge() { (one, other) } else { (other, one) };
    let (directory, path) = (pool.directory.clone(), kept.0.location.path.clone());
    let remove = move || {
        if are_equal {
            return directory.discard(&location).and_then(|()| directory.sync_names());
        }
        let target = directory.set_aside(&location, Timestamp::now())?;
        tracing::warn!("{path:?} was also in another directory; that copy is now in {target:?}");
        Ok(())
    };
    pool.run(remove).await.map(|()| kept)
}
