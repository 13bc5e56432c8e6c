//! A whole batch, and a run of them.

use std::ops::ControlFlow;

use crate::header::CRC_START;
use crate::{BatchError, HEADER_BYTES, Header, Record, codec, record};

/// Invariant: the header's length and CRC are those of the body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Batch<'a> {
    pub(crate) header: Header,
    pub(crate) body: &'a [u8],
}

impl<'a> Batch<'a> {
    /// Takes the first batch of `bytes` and checks its CRC.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, BatchError> {
        let header = Header::parse(bytes)?;
        let bytes = bytes.get(..header.size()).ok_or(BatchError::Truncated)?;
        let (stored, computed) = (header.crc(), crc32c::crc32c(&bytes[CRC_START..]));
        if stored != computed {
            return Err(BatchError::Crc { stored, computed });
        }
        Ok(Self { header, body: &bytes[HEADER_BYTES..] })
    }

    #[inline]
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// The records as they are stored, which may be compressed.
    #[inline]
    pub fn body(&self) -> &'a [u8] {
        self.body
    }

    /// Calls `visit` with each record until it breaks, and returns what it broke with.
    ///
    /// `limit` bounds the decompressed size; uncompressed records are read in place. An error can
    /// come after `visit` has seen the records before the fault.
    pub fn for_each_record<B>(
        &self,
        limit: usize,
        visit: impl FnMut(Record<'_>) -> ControlFlow<B>,
    ) -> Result<Option<B>, BatchError> {
        codec::with_decompressed(self.header.compression(), self.body, limit, |records| {
            record::walk(&self.header, records, visit)
        })?
    }
}

/// The batches that lie back to back in `bytes`. Ends after the first error.
pub fn batches(bytes: &[u8]) -> Batches<'_> {
    Batches { rest: bytes }
}

#[derive(Clone, Debug)]
pub struct Batches<'a> {
    rest: &'a [u8],
}

impl<'a> Iterator for Batches<'a> {
    type Item = Result<Batch<'a>, BatchError>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.rest.is_empty() {
            return None;
        }
        let batch = Batch::parse(self.rest);
        self.rest = batch.as_ref().map_or(&[], |batch| &self.rest[batch.header.size()..]);
        Some(batch)
    }
}
