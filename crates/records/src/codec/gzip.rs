//! gzip, with any number of members.

use std::io::{self, Read, Write};

use flate2::bufread::MultiGzDecoder;
use flate2::write::GzEncoder;

use super::{Failure, Output};

/// Any level but 1 to 9 stands for the default.
pub fn compress(level: Option<i32>, records: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    let level = match level {
        Some(level @ 1..=9) => flate2::Compression::new(level.unsigned_abs()),
        _ => flate2::Compression::default(),
    };
    let mut encoder = GzEncoder::new(out, level);
    encoder.write_all(records)?;
    encoder.try_finish()
}

pub fn decompress(body: &[u8], out: &mut Output) -> Result<(), Failure> {
    // A decoder borrows its input and so cannot be kept, but it costs little beside inflating.
    let mut decoder = MultiGzDecoder::new(body);
    let mut read = |room: &mut [u8]| decoder.read(room).map_err(|_| Failure::Malformed);
    loop {
        if out.room().is_empty() && out.grow().is_err() {
            return if read(&mut [0])? == 0 { Ok(()) } else { Err(Failure::TooLarge) };
        }
        if out.append(&mut read)? == 0 {
            return Ok(());
        }
    }
}
