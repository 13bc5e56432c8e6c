//! Rewrites a batch with only some of its records, for compaction.

use std::ops::ControlFlow;

use klamm_types::{Compression, Timestamp};

use crate::{Batch, BatchError, DECOMPRESSED_BYTES_MAX, Header, Record, codec};

impl Batch<'_> {
    /// The header and body of a batch with the records that `keep` accepts, which may be none.
    /// Their offsets and timestamps stay, and so do the batch's span and its producer's stamp.
    pub fn retain(
        &self,
        delete_horizon: Option<Timestamp>,
        mut keep: impl FnMut(&Record<'_>) -> bool,
    ) -> Result<(Header, Vec<u8>), BatchError> {
        let mut header = self.header;
        header.set_first_timestamp(Timestamp::NONE);
        header.set_delete_horizon(delete_horizon);
        let (mut records, mut count, mut newest) = (Vec::new(), 0, None);
        self.for_each_record::<()>(DECOMPRESSED_BYTES_MAX, |record| {
            if keep(&record) {
                if count == 0 && delete_horizon.is_none() {
                    header.set_first_timestamp(record.timestamp);
                }
                record.write(&header, &mut records);
                (count, newest) = (count + 1, newest.max(Some(record.timestamp)));
            }
            ControlFlow::Continue(())
        })?;

        header.set_records_left(count);
        match newest {
            Some(newest) => header.set_max_timestamp(header.timestamp_type(), newest),
            None => header.set_compression(Compression::None),
        }
        let mut body = Vec::new();
        codec::compress(header.compression(), &records, &mut body);
        header.seal(&body);
        Ok((header, body))
    }
}
