//! The request that changes settings at run time.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Scope;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AlterSettings {
    pub alterations: Vec<Alteration>,
    pub validate_only: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Alteration {
    pub owner: Owner,
    /// Whether the keys that have no edit are deleted.
    pub replaces_all: bool,
    pub edits: BTreeMap<String, Edit>,
}

/// Whose settings are meant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Owner {
    Topic(String),
    Brokers(Scope),
    Group(String),
}

/// What happens to one key. The last two take items of a list, with commas between them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Edit {
    Set(String),
    Delete,
    Append(String),
    Subtract(String),
}
