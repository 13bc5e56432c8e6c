//! Snappy, either as one raw block or in the framing of xerial's snappy-java: a magic, two
//! versions, then raw blocks that each follow their length. All numbers are big-endian.

use std::io;

use snap::raw::{Decoder, Encoder, decompress_len, max_compress_len};

use super::{Failure, Output, require, take, take_array};

const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
const XERIAL_VERSIONS: [u8; 8] = [0, 0, 0, 1, 0, 0, 0, 1];
const XERIAL_BLOCK_BYTES: usize = 32 << 10;
/// The densest element copies 64 bytes for 3 of its own.
const EXPANSION_MAX: usize = 22;

pub fn compress(records: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    out.extend_from_slice(XERIAL_MAGIC);
    out.extend_from_slice(&XERIAL_VERSIONS);
    let mut encoder = Encoder::new();
    for block in records.chunks(XERIAL_BLOCK_BYTES) {
        let start = out.len() + size_of::<u32>();
        out.resize(start + max_compress_len(block.len()), 0);
        let length = encoder.compress(block, &mut out[start..])?;
        out[start - size_of::<u32>()..start].copy_from_slice(&(length as u32).to_be_bytes());
        out.truncate(start + length);
    }
    Ok(())
}

pub fn decompress(body: &[u8], out: &mut Output) -> Result<(), Failure> {
    let Some(mut input) = body.strip_prefix(XERIAL_MAGIC) else {
        return decompress_block(body, out);
    };
    take(&mut input, XERIAL_VERSIONS.len())?;
    while !input.is_empty() {
        let length = u32::from_be_bytes(take_array(&mut input)?);
        decompress_block(take(&mut input, length as usize)?, out)?;
    }
    Ok(())
}

fn decompress_block(block: &[u8], out: &mut Output) -> Result<(), Failure> {
    let claimed = decompress_len(block).map_err(|_| Failure::Malformed)?;
    require(claimed / EXPANSION_MAX <= block.len())?;
    out.append(|room| {
        let room = room.get_mut(..claimed).ok_or(Failure::TooLarge)?;
        Decoder::new().decompress(block, room).map_err(|_| Failure::Malformed)
    })?;
    Ok(())
}
