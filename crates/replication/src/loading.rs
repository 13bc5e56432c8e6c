//! Matches the folders on disk with the metadata, at start-up.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use klamm_config::Settings;
use klamm_metadata::Image;
use klamm_storage::{FoundLog, Log, Repair, StorageError};
use klamm_types::{PartitionId, Timestamp};

use crate::Replica;
use crate::pool::DiskPool;

const OPENED_AT_ONCE: usize = 8;

/// A partition's folder, and its log unless that is damaged.
pub(crate) struct Stored {
    pub pool: Arc<DiskPool>,
    pub log: Option<Log>,
}

/// Opens the logs that `image` gives this broker. Only what it shows as deleted is deleted.
pub(crate) async fn load(
    pools: &[Arc<DiskPool>],
    image: &Image,
    settings: &Settings,
) -> Result<HashMap<PartitionId, Stored>, StorageError> {
    let mut assigned = HashMap::new();
    for pool in pools {
        let directory = pool.directory.clone();
        for found in pool.run(move || directory.find_logs()).await? {
            let FoundLog { topic: name, index, location } = found;
            let topic = location.topic.and_then(|id| image.topic(id)).filter(|t| t.name == name);
            let id = topic.map(|topic| topic.partition_id(index)).filter(|&id| {
                image
                    .partition(id)
                    .is_some_and(|state| state.replicas().contains(&settings.node.id))
            });
            let directory = pool.directory.clone();
            if let Some(id) = id {
                if let Some((_, twin)) = assigned.insert(id, (pool.clone(), location.clone())) {
                    let cause = format!("the same partition is also in {:?}", twin.path);
                    return Err(StorageError::io(location.path, std::io::Error::other(cause)));
                }
            } else if location.topic.is_some_and(|id| image.deleted_topics().contains_key(&id)) {
                pool.run(move || directory.discard(&location)).await?;
            } else {
                let moved = pool.run(move || directory.set_aside(&location, Timestamp::now()));
                let target = moved.await?;
                tracing::warn!(
                    "the metadata does not know {name}-{index}; it is now in {target:?}"
                );
            }
        }
    }

    let mut topic_settings = HashMap::new();
    let mut opening = Vec::new();
    for (id, (pool, location)) in assigned {
        let Some(topic) = image.topic(id.topic) else { continue };
        let log_settings = topic_settings
            .entry(id.topic)
            .or_insert_with(|| settings.log_settings(&topic.settings));
        let limits = Replica::segment_limits(id, log_settings);
        opening.push(async move {
            let open = move || Log::open(location, limits, Repair::CutAnywhere, Timestamp::now());
            (id, pool.run(open).await, pool)
        });
    }
    let mut opened = stream::iter(opening).buffer_unordered(OPENED_AT_ONCE);
    let mut stored = HashMap::new();
    while let Some((id, log, pool)) = opened.next().await {
        let log = match log {
            Err(error @ StorageError::TooNew { .. }) => return Err(error),
            log => log.inspect_err(|error| tracing::error!("a partition stays offline: {error}")),
        };
        stored.insert(id, Stored { pool, log: log.ok() });
    }
    Ok(stored)
}
