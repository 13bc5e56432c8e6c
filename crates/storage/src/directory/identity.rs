//! `meta.properties`, which says whose data a directory holds.
//!
//! It has Kafka's keys, and one of our own that gives the version of the directory's layout.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use klamm_types::{ClusterId, DirectoryId, NodeId};

use super::survey;
use super::{DirectoryError, refused};
use crate::disk::{Disk, read_whole, replace_durably};
use crate::error::{At, StorageError};

pub(super) const FILE: &str = "meta.properties";
const LAYOUT_KEY: &str = "klamm.layout.version";
const LAYOUT_VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub node: NodeId,
    pub directory: DirectoryId,
    /// `None` until the node has joined a cluster.
    pub cluster: Option<ClusterId>,
}

impl Identity {
    /// The error completes a sentence about the directory.
    fn parse(text: &str) -> Result<Self, String> {
        let pairs = text.lines().filter_map(|line| line.split_once('='));
        let values: BTreeMap<_, _> = pairs.map(|(key, value)| (key.trim(), value.trim())).collect();
        let invalid = |key: &str| format!("has no valid {key} in its meta.properties");
        let value = |key| values.get(key).copied().ok_or_else(|| invalid(key));

        if !values.contains_key(LAYOUT_KEY) && values.contains_key("version") {
            return Err("holds Apache Kafka's data, which Klamm does not take over".into());
        }
        match value(LAYOUT_KEY)?.parse() {
            Ok(LAYOUT_VERSION) => {}
            Ok(other) => return Err(format!("has layout {other}, which needs a newer Klamm")),
            Err(_) => return Err(invalid(LAYOUT_KEY)),
        }
        let cluster = values.get("cluster.id").map(|id| id.parse()).transpose();
        Ok(Self {
            node: NodeId(value("node.id")?.parse().map_err(|_| invalid("node.id"))?),
            directory: value("directory.id")?.parse().map_err(|_| invalid("directory.id"))?,
            cluster: cluster.map_err(|_| invalid("cluster.id"))?,
        })
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "version=1")?;
        writeln!(f, "{LAYOUT_KEY}={LAYOUT_VERSION}")?;
        writeln!(f, "node.id={}", self.node)?;
        writeln!(f, "directory.id={}", self.directory)?;
        self.cluster.iter().try_for_each(|cluster| writeln!(f, "cluster.id={cluster}"))
    }
}

/// `None` for a directory that holds nobody's data.
pub(super) fn read(
    disk: &dyn Disk,
    directory: &Path,
    node: NodeId,
) -> Result<Option<Identity>, DirectoryError> {
    let path = directory.join(FILE);
    let text = match read_whole(disk, &path, 1 << 16).at(&path) {
        Err(error) if error.is_not_found() => {
            if !survey::list(disk, directory)?.is_empty() {
                return Err(refused(directory, "holds partitions but no meta.properties"));
            }
            return Ok(None);
        }
        text => text?,
    };
    match Identity::parse(&String::from_utf8_lossy(&text)) {
        Ok(identity) if identity.node == node => Ok(Some(identity)),
        Ok(Identity { node: other, .. }) => {
            Err(refused(directory, format!("belongs to node.id {other}, but this node is {node}")))
        }
        Err(reason) => Err(refused(directory, reason)),
    }
}

pub(super) fn write(
    disk: &dyn Disk,
    directory: &Path,
    identity: &Identity,
) -> Result<(), StorageError> {
    let path = directory.join(FILE);
    replace_durably(disk, &path, identity.to_string().as_bytes()).at(&path)
}
