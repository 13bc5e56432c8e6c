//! One LZ4 frame of independent blocks, which is all that Java clients can read.
//!
//! The frame is read here because `lz4_flex`'s reader zeroes a buffer of the declared block size
//! for every frame, and Go clients declare 4 MiB however small the batch.

use std::io::{self, Write};

use lz4_flex::block::{DecompressError, decompress_into};
use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};

use super::xxhash::xxh32;
use super::{Failure, Output, require, take, take_array};

const MAGIC: u32 = 0x184d_2204;

/// Version 1, independent blocks and no dictionary.
const REQUIRED_FLAGS: u8 = 0x60;
const BLOCK_CHECKSUMS: u8 = 0x10;
const CONTENT_SIZE: u8 = 0x08;
const CONTENT_CHECKSUM: u8 = 0x04;

/// Set in the length of a block that is stored as it is.
const STORED: u32 = 1 << 31;

pub fn compress(records: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    let info = FrameInfo::new().block_size(BlockSize::Max64KB).block_mode(BlockMode::Independent);
    let mut encoder = FrameEncoder::with_frame_info(info, out);
    encoder.write_all(records)?;
    encoder.finish()?;
    Ok(())
}

pub fn decompress(mut input: &[u8], out: &mut Output) -> Result<(), Failure> {
    let input = &mut input;
    let Descriptor { flags, block_bytes_max, content_size } = Descriptor::read(input)?;
    while let length @ 1.. = take_u32(input)? {
        let block = take(input, (length & !STORED) as usize)?;
        require(flags & BLOCK_CHECKSUMS == 0 || take_u32(input)? == xxh32(block))?;
        let write = if length & STORED == 0 { decompress_block } else { copy_block };
        let written = out.append(|room| write(block, room))?;
        require(block.len().max(written) <= block_bytes_max)?;
    }
    require(flags & CONTENT_CHECKSUM == 0 || take_u32(input)? == xxh32(out.filled()))?;
    require(content_size.is_none_or(|size| size == out.filled().len() as u64))?;
    require(input.is_empty())
}

struct Descriptor {
    flags: u8,
    block_bytes_max: usize,
    content_size: Option<u64>,
}

impl Descriptor {
    fn read(input: &mut &[u8]) -> Result<Self, Failure> {
        require(take_u32(input)? == MAGIC)?;
        let start = *input;
        let [flags, block_size] = take_array(input)?;
        require(flags & !(BLOCK_CHECKSUMS | CONTENT_SIZE | CONTENT_CHECKSUM) == REQUIRED_FLAGS)?;
        let block_bytes_max = match block_size {
            0x40 => 64 << 10,
            0x50 => 256 << 10,
            0x60 => 1 << 20,
            0x70 => 4 << 20,
            _ => return Err(Failure::Malformed),
        };
        let content_size = match flags & CONTENT_SIZE {
            0 => None,
            // The reference library takes 0 to mean that the size is unknown.
            _ => Some(u64::from_le_bytes(take_array(input)?)).filter(|&size| size != 0),
        };
        let checksum = xxh32(&start[..start.len() - input.len()]);
        require(take_array(input)? == [(checksum >> 8) as u8])?;
        Ok(Self { flags, block_bytes_max, content_size })
    }
}

fn take_u32(input: &mut &[u8]) -> Result<u32, Failure> {
    take_array(input).map(u32::from_le_bytes)
}

fn copy_block(block: &[u8], room: &mut [u8]) -> Result<usize, Failure> {
    room.get_mut(..block.len()).ok_or(Failure::TooLarge)?.copy_from_slice(block);
    Ok(block.len())
}

fn decompress_block(block: &[u8], room: &mut [u8]) -> Result<usize, Failure> {
    decompress_into(block, room).map_err(|error| match error {
        DecompressError::OutputTooSmall { .. } => Failure::TooLarge,
        _ => Failure::Malformed,
    })
}
