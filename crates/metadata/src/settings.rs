//! The settings that were changed at run time.

use std::collections::BTreeMap;

use klamm_types::NodeId;
use serde::{Deserialize, Serialize};

/// Keys, each with the text that it was set to.
pub type Overrides = BTreeMap<String, String>;

/// Which brokers a setting is for. A broker's own beats the cluster's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Scope {
    Cluster,
    Broker(NodeId),
}
