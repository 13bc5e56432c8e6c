//! The applied state in sled, which saves a replay at start-up. Every call here blocks.
//!
//! sled's writes don't reach the device, so nothing depends on them: whatever is wrong with the
//! cache, it is discarded. It holds each entity's last record under its `EntityKey`, and a [`Head`].

use std::error::Error;
use std::sync::Arc;

use klamm_metadata::{Image, Record, Revision};
use serde::{Deserialize, Serialize};

use super::{Applied, Folder};
use crate::formation::FormationId;
use crate::raft::{LogId, SnapshotMeta, decode, encode};

const VERSION: u16 = 1;
const STATE: &str = "state";
/// There while sled is being read, so that damage that crashes it does so only once.
const LOADING: &str = "state.loading";
/// Sorts after every entity.
const HEAD_KEY: &[u8] = &[0xff];
const MEMORY_BYTES: u64 = 256 << 10;
/// sled frees none of the pages that a batch replaces until it ends, and they take KiB an entity.
const BATCH_ENTITIES_MAX: usize = 128;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// Written with the last of the entities that it describes, and absent while they are incomplete.
#[derive(Serialize, Deserialize)]
struct Head {
    version: u16,
    formation: FormationId,
    meta: SnapshotMeta,
    revision: Revision,
    entities: u64,
}

pub struct Cache {
    folder: Folder,
    formation: FormationId,
    /// `None` until there is something to write.
    tree: Option<sled::Db>,
    /// What the tree holds.
    saved: Applied,
    entities: u64,
}

impl Cache {
    /// Also gives the cached state, if `is_usable` accepts its last entry.
    pub fn open(
        folder: &Folder,
        formation: FormationId,
        is_usable: impl Fn(LogId) -> bool,
    ) -> (Self, Option<Applied>) {
        let folder = folder.clone();
        let mut cache =
            Self { folder, formation, tree: None, saved: Applied::default(), entities: 0 };
        let entries = cache.folder.disk().list(cache.folder.path()).unwrap_or_default();
        let has = |name| entries.iter().any(|entry| entry.name == name);
        if !has(STATE) {
            return (cache, None);
        }
        let loaded =
            if has(LOADING) { Err("reading it crashed".into()) } else { cache.load(is_usable) };
        if let Err(why) = &loaded {
            tracing::info!("replaying the metadata log, since its cache is unusable: {why}");
            cache.discard();
        }
        // If the marker stays, the next start replays too.
        let _ = cache.folder.disk().remove_file(&cache.folder.join(LOADING));
        let applied = loaded.ok().map(|()| cache.saved.clone());
        (cache, applied)
    }

    fn load(&mut self, is_usable: impl Fn(LogId) -> bool) -> Result<()> {
        self.folder.disk().create(&self.folder.join(LOADING))?;
        let tree = self.open_tree()?;
        let head: Head = decode(&tree.get(HEAD_KEY)?.ok_or("its last save did not finish")?)?;
        if (head.version, head.formation) != (VERSION, self.formation) {
            return Err("it is of another version or formation".into());
        }
        if !head.meta.last_log_id.is_some_and(is_usable) {
            return Err("its last entry is in neither the log nor the snapshot".into());
        }
        let records = tree.range(..HEAD_KEY).values().map(|value| Ok(decode(&value?)?));
        let records = records.collect::<Result<Vec<Record>>>()?;
        if records.len() as u64 != head.entities {
            return Err("it is incomplete".into());
        }
        let image = Arc::new(Image::restore(head.revision, records)?);
        (self.tree, self.entities) = (Some(tree), head.entities);
        self.saved = Applied { meta: head.meta, image };
        Ok(())
    }

    /// Writes what has changed since the last call.
    pub fn save(&mut self, applied: &Applied) {
        if applied.meta.last_log_id != self.saved.meta.last_log_id
            && let Err(why) = self.write(applied)
        {
            tracing::warn!("cannot cache the metadata in {:?}: {why}", self.folder.join(STATE));
            self.discard();
        }
    }

    fn write(&mut self, applied: &Applied) -> Result<()> {
        let tree = self.tree.take().map_or_else(|| self.open_tree(), Ok)?;
        let mut batch = self.write_all_but_last_batch(&tree, &applied.image)?;
        let head = Head {
            version: VERSION,
            formation: self.formation,
            meta: applied.meta.clone(),
            revision: applied.image.revision(),
            entities: self.entities,
        };
        batch.insert(HEAD_KEY, &*encode(&head));
        tree.apply_batch(batch)?;
        tree.flush()?;
        (self.tree, self.saved) = (Some(tree), applied.clone());
        Ok(())
    }

    fn write_all_but_last_batch(&mut self, tree: &sled::Db, image: &Image) -> Result<sled::Batch> {
        let mut batch = sled::Batch::default();
        let changes = image.entity_changes_since(&self.saved.image);
        for (done, (key, record)) in changes.into_iter().enumerate() {
            if done > 0 && done % BATCH_ENTITIES_MAX == 0 {
                batch.remove(HEAD_KEY);
                tree.apply_batch(std::mem::take(&mut batch))?;
            }
            let key = key.to_bytes();
            self.entities += u64::from(record.is_some());
            self.entities = self.entities.saturating_sub(tree.contains_key(&key)?.into());
            match record {
                Some(record) => batch.insert(key, &*encode(&record)),
                None => batch.remove(key),
            }
        }
        Ok(batch)
    }

    /// Leaves what a crash near the end of a save does.
    #[cfg(test)]
    pub fn save_in_part(&mut self, applied: &Applied) {
        let tree = self.tree.take().unwrap();
        self.write_all_but_last_batch(&tree, &applied.image).unwrap();
        tree.flush().unwrap();
    }

    fn open_tree(&self) -> sled::Result<sled::Db> {
        let config = sled::Config::new().path(self.folder.join(STATE));
        config.cache_capacity(MEMORY_BYTES).flush_every_ms(None).open()
    }

    /// If the files stay, their count of entities gives them away at the next start.
    fn discard(&mut self) {
        (self.tree, self.saved, self.entities) = (None, Applied::default(), 0);
        let _ = self.folder.disk().remove_tree(&self.folder.join(STATE));
    }
}
