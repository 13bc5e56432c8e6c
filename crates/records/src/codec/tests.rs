use std::io::Write;

use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};

use super::*;

const CODECS: [Compression; 4] =
    [Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd];

/// Text, then noise, so that a large sample has both compressed and stored blocks.
fn sample(size: usize) -> Vec<u8> {
    let text = b"so it goes ".iter().copied().cycle().take(size / 2);
    let noise = (0u32..).map(|index| xxhash::xxh32(&index.to_le_bytes()) as u8);
    text.chain(noise).take(size).collect()
}

fn pack(compression: Compression, records: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    compress(compression, records, &mut out);
    out
}

fn unpack(compression: Compression, body: &[u8], limit: usize) -> Result<Vec<u8>, BatchError> {
    with_decompressed(compression, body, limit, <[u8]>::to_vec)
}

fn lz4_frame(info: FrameInfo, records: &[u8]) -> Vec<u8> {
    let mut encoder = FrameEncoder::with_frame_info(info, Vec::new());
    encoder.write_all(records).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn the_limit_is_exact() {
    for compression in CODECS {
        for size in [1, 1000, BUFFER_BYTES_MIN, 300_000] {
            let (records, limit) = (sample(size), size - 1);
            let body = pack(compression, &records);
            assert!(unpack(compression, &body, size) == Ok(records), "{compression:?} {size}");
            let refused = unpack(compression, &body, limit).err();
            assert_eq!(refused, Some(BatchError::DecompressedTooLarge { limit }));
        }
    }
}

#[test]
fn bombs_are_refused_and_leave_no_buffer_behind() {
    let limit = 2 * BUFFER_BYTES_KEPT;
    for compression in CODECS {
        let bomb = pack(compression, &vec![0; 2 * limit]);
        let refused = unpack(compression, &bomb, limit).err();
        assert_eq!(refused, Some(BatchError::DecompressedTooLarge { limit }));
        assert_eq!(BUFFER.take().capacity(), 0);
    }
}

#[test]
fn a_stream_that_is_cut_short_is_refused() {
    for compression in CODECS {
        let body = pack(compression, &sample(200));
        for end in body.len() - 20..body.len() {
            let result = unpack(compression, &body[..end], 1000);
            assert_eq!(result, Err(BatchError::Decompression(compression)), "{end}");
        }
    }
}

#[test]
fn gzip_members_and_zstd_frames_may_follow_one_another() {
    for compression in [Compression::Gzip, Compression::Zstd] {
        let body = [pack(compression, b"one "), pack(compression, b"two")].concat();
        assert_eq!(unpack(compression, &body, 100).unwrap(), b"one two");
    }
}

#[test]
fn snappy_is_read_raw_and_written_framed() {
    for records in [sample(100_000), vec![0; 100_000]] {
        let raw = snap::raw::Encoder::new().compress_vec(&records).unwrap();
        assert!(unpack(Compression::Snappy, &raw, 100_000) == Ok(records));
    }
    assert!(pack(Compression::Snappy, b"x").starts_with(b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01"));
}

#[test]
fn a_snappy_block_cannot_reserve_more_than_it_could_hold() {
    let claims_64_mib = b"\x80\x80\x80\x20\0x";
    let result = unpack(Compression::Snappy, claims_64_mib, DECOMPRESSED_BYTES_MAX);
    assert_eq!(result, Err(BatchError::Decompression(Compression::Snappy)));
    assert!(BUFFER.take().capacity() <= BUFFER_BYTES_MIN);
}

#[test]
fn lz4_sizes_and_checksums_are_verified() {
    for size in (1..70).chain([200_000]) {
        let records = sample(size);
        let info = FrameInfo::new().block_size(BlockSize::Max4MB).content_size(Some(size as u64));
        let mut frame = lz4_frame(info.block_checksums(true).content_checksum(true), &records);
        assert!(unpack(Compression::Lz4, &frame, size) == Ok(records), "{size}");

        // The checksums of the descriptor, the block and the content.
        for at in [14, frame.len() - 9, frame.len() - 1] {
            frame[at] ^= 1;
            assert!(unpack(Compression::Lz4, &frame, size).is_err(), "{size} {at}");
            frame[at] ^= 1;
        }
    }
}

#[test]
fn what_java_consumers_cannot_read_is_refused() {
    let linked = lz4_frame(FrameInfo::new().block_mode(BlockMode::Linked), b"x");
    assert!(unpack(Compression::Lz4, &linked, 100).is_err());

    let zstd_frame = |log: u8| [0x28, 0xb5, 0x2f, 0xfd, 0, (log - 10) << 3, 9, 0, 0, b'x'];
    assert_eq!(unpack(Compression::Zstd, &zstd_frame(27), 100).unwrap(), b"x");
    assert!(unpack(Compression::Zstd, &zstd_frame(28), 100).is_err());
}

#[test]
fn the_highest_level_packs_tighter_than_the_lowest() {
    let squares: String = (0..5_000).map(|n| format!("{n} squared is {}. ", n * n)).collect();
    for (compression, levels) in [(Compression::Gzip, [1, 9]), (Compression::Zstd, [-131_072, 22])]
    {
        let [loose, tight] = levels.map(|level| {
            let mut out = Vec::new();
            compress_at(compression, Some(level), squares.as_bytes(), &mut out);
            assert_eq!(unpack(compression, &out, squares.len()).unwrap(), squares.as_bytes());
            out.len()
        });
        assert!(tight < loose, "{compression:?}: {tight} against {loose}");
    }
}
