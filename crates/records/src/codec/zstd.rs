//! Zstandard, with any number of frames.
//!
//! A frame is decompressed in one call, for which the output is the window. So no window is ever
//! allocated, whatever size the frame asks for.

use std::cell::RefCell;
use std::io;

use zstd::zstd_safe::zstd_sys::ZSTD_ErrorCode;
use zstd::zstd_safe::{self, CCtx, DCtx};

use super::{Failure, Output, require, take};

/// Streaming readers, as in Java clients, refuse a larger window. Level 22 uses this one.
const WINDOW_BYTES_MAX: u64 = 128 << 20;
/// A high level needs many times a batch's size for its tables, which no thread should keep.
const CONTEXT_BYTES_KEPT: usize = 8 << 20;
const SINGLE_SEGMENT: u8 = 0x20;
const OUTPUT_TOO_SMALL: zstd_safe::ErrorCode =
    (ZSTD_ErrorCode::ZSTD_error_dstSize_tooSmall as usize).wrapping_neg();

thread_local! {
    static COMPRESSOR: RefCell<CCtx<'static>> = RefCell::new(CCtx::create());
    static DECOMPRESSOR: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
}

pub fn compress(level: Option<i32>, records: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    let start = out.len();
    out.resize(start + zstd_safe::compress_bound(records.len()), 0);
    let length = COMPRESSOR
        .with_borrow_mut(|zstd| {
            let level = level.unwrap_or(zstd_safe::CLEVEL_DEFAULT);
            let length = zstd.compress(&mut out[start..], records, level);
            if zstd.sizeof() > CONTEXT_BYTES_KEPT {
                *zstd = CCtx::create();
            }
            length
        })
        .map_err(|code| io::Error::other(zstd_safe::get_error_name(code)))?;
    out.truncate(start + length);
    Ok(())
}

pub fn decompress(mut input: &[u8], out: &mut Output) -> Result<(), Failure> {
    while !input.is_empty() {
        let size = zstd_safe::find_frame_compressed_size(input).map_err(|_| Failure::Malformed)?;
        let frame = take(&mut input, size)?;
        require(window_bytes(frame).is_none_or(|window| window <= WINDOW_BYTES_MAX))?;
        out.append(|room| {
            DECOMPRESSOR.with_borrow_mut(|zstd| zstd.decompress(room, frame)).map_err(|code| {
                if code == OUTPUT_TOO_SMALL { Failure::TooLarge } else { Failure::Malformed }
            })
        })?;
    }
    Ok(())
}

/// `None` for a skippable frame, and for one whose window is simply its content.
fn window_bytes(frame: &[u8]) -> Option<u64> {
    let &[flags, window] =
        frame.strip_prefix(&zstd_safe::MAGICNUMBER.to_le_bytes())?.first_chunk()?;
    let (exponent, eighths) = (window >> 3, u64::from(window & 7));
    (flags & SINGLE_SEGMENT == 0).then(|| (8 + eighths) << (7 + exponent))
}
