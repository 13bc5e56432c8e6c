//! A stretch of a segment that holds no sound batch.

use std::fmt;
use std::ops::Range;

use klamm_types::Offset;
use serde::{Deserialize, Serialize};

/// It lies between sound batches, or at an end of its segment. Its bytes are left as they are.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Damage {
    pub(crate) segment: Offset,
    /// Empty where the bytes are missing from the end of the file.
    pub(crate) positions: Range<u64>,
    pub offsets: Range<Offset>,
    pub(crate) problem: String,
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { segment, positions, offsets, problem } = self;
        write!(f, "{:020}.log is damaged at byte {}, ", segment.0, positions.start)?;
        write!(f, "from offset {} up to {}: {problem}", offsets.start, offsets.end)
    }
}
