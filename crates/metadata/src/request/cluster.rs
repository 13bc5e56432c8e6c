//! Requests about the whole cluster: its features, its voters and its producer ids.

use std::collections::BTreeMap;

use klamm_types::{DirectoryId, FeatureLevel, NodeId};
use serde::{Deserialize, Serialize};

/// Finalises features, by name, at new levels.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UpdateFeatures {
    pub updates: BTreeMap<String, (FeatureLevel, Direction)>,
    pub validate_only: bool,
}

/// Which way the asker expects a level to move.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Direction {
    Up,
    Down,
}

/// Replaces the directories with which a node gets no vote, whatever its settings say.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dismiss {
    pub node: NodeId,
    pub directories: Vec<DirectoryId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AllocateProducerIds;
