//! Integers with a meaning.

use std::fmt;
use std::ops::{Add, Sub};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize)]
        pub struct $name(pub $inner);

        impl $name {
            /// `None` for a negative number, which is how the wire says "unset".
            pub fn from_wire(value: $inner) -> Option<Self> {
                (value >= 0).then_some(Self(value))
            }

            /// `-1` for `None`.
            pub fn to_wire(value: Option<Self>) -> $inner {
                value.map_or(-1, |value| value.0)
            }

            #[must_use]
            pub fn next(self) -> Self {
                Self(self.0.saturating_add(1))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

number! {
    /// A record's position in its partition.
    Offset(i64)
}
number! {
    /// Grows whenever a partition's leader changes.
    LeaderEpoch(i32)
}
number! {
    /// Grows with every change to a partition's metadata.
    PartitionEpoch(i32)
}
number! {
    /// Names one registration of a broker; a later registration has a larger one.
    BrokerEpoch(i64)
}
number! {
    /// The `node.id` of a broker or controller.
    NodeId(i32)
}
number! {
    /// A partition's number within its topic.
    PartitionIndex(i32)
}
number! {
    /// Names an idempotent producer.
    ProducerId(i64)
}
number! {
    /// Grows when a producer restarts its sequence numbers.
    ProducerEpoch(i16)
}
number! {
    /// Milliseconds since the Unix epoch.
    Timestamp(i64)
}

// Offsets and timestamps arrive from peers and disks, so their arithmetic saturates.

impl Add<i64> for Offset {
    type Output = Self;

    fn add(self, records: i64) -> Self {
        Self(self.0.saturating_add(records))
    }
}

impl Sub for Offset {
    type Output = i64;

    fn sub(self, earlier: Self) -> i64 {
        self.0.saturating_sub(earlier.0)
    }
}

impl Timestamp {
    /// What a record without a timestamp carries.
    pub const NONE: Self = Self(-1);

    pub fn now() -> Self {
        Self(0) + SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
    }

    /// The time from `earlier` to `self`, or zero if `earlier` is the later one.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).max(0).unsigned_abs())
    }
}

fn millis(duration: Duration) -> i64 {
    i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(millis(duration)))
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(millis(duration)))
    }
}
