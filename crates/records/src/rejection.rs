//! Why a producer's batch is refused.

use crate::BatchError;

/// Each variant is one of Kafka's error codes.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", self.reason().message)]
pub enum Rejection {
    /// CORRUPT_MESSAGE: damaged on the way, so clients retry.
    Corrupt(Reason),
    /// INVALID_RECORD
    InvalidRecord(Reason),
    /// INVALID_TIMESTAMP
    InvalidTimestamp(Reason),
    /// MESSAGE_TOO_LARGE
    TooLarge(Reason),
    /// UNSUPPORTED_COMPRESSION_TYPE
    UnsupportedCompression(Reason),
}

/// The `error_message` and `record_errors` of a Produce response.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reason {
    pub message: String,
    /// The first of the records at fault. Empty if the fault lies with the batch as a whole.
    pub records: Vec<RecordError>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecordError {
    /// The record's position in its batch.
    pub index: i32,
    pub message: String,
}

impl Rejection {
    pub fn reason(&self) -> &Reason {
        match self {
            Self::Corrupt(reason)
            | Self::InvalidRecord(reason)
            | Self::InvalidTimestamp(reason)
            | Self::TooLarge(reason)
            | Self::UnsupportedCompression(reason) => reason,
        }
    }
}

impl Reason {
    pub(crate) fn new(message: impl ToString) -> Self {
        Self { message: message.to_string(), records: Vec::new() }
    }
}

impl From<BatchError> for Rejection {
    fn from(error: BatchError) -> Self {
        let reason = Reason::new(error);
        match error {
            BatchError::Truncated
            | BatchError::Magic(0 | 1)
            | BatchError::Decompression(_)
            | BatchError::Record { .. }
            | BatchError::RecordCount(_) => Self::InvalidRecord(reason),
            BatchError::Magic(_)
            | BatchError::Length(_)
            | BatchError::UnknownCompression(_)
            | BatchError::Crc { .. } => Self::Corrupt(reason),
            BatchError::DecompressedTooLarge { .. } => Self::TooLarge(reason),
        }
    }
}
