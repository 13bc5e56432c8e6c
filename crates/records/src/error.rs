//! Why bytes are not a batch.

use klamm_types::Compression;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    #[error("the batch is cut short")]
    Truncated,
    #[error("the batch has magic {0}, and only 2 is supported")]
    Magic(i8),
    #[error("a batch cannot have a length of {0}")]
    Length(i32),
    #[error("the batch names the unknown compression type {0}")]
    UnknownCompression(u8),
    #[error("the batch stores the CRC {stored:#010x}, but its bytes give {computed:#010x}")]
    Crc { stored: u32, computed: u32 },
    #[error("the records are not valid {0:?} data")]
    Decompression(Compression),
    #[error("the records decompress to more than {limit} bytes")]
    DecompressedTooLarge { limit: usize },
    #[error("record {index} of the batch is malformed")]
    Record { index: i32 },
    #[error("the batch does not hold the {0} records that it declares")]
    RecordCount(i32),
}
