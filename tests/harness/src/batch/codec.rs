//! The compression formats that producers use.

use std::io::{Read, Write};

use bytes::{Buf, BufMut};

/// The magic bytes of xerial's snappy framing, then its version and its oldest compatible version.
const XERIAL_HEADER: &[u8; 16] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";
const XERIAL_BLOCK_BYTES: usize = 32 * 1024;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Codec {
    #[default]
    None,
    Gzip,
    /// One bare block, as librdkafka writes it.
    RawSnappy,
    /// Framed blocks, as the Java client writes them.
    XerialSnappy,
    Lz4,
    Zstd,
}

impl Codec {
    pub const ALL: [Self; 6] =
        [Self::None, Self::Gzip, Self::RawSnappy, Self::XerialSnappy, Self::Lz4, Self::Zstd];

    /// The low three bits of a batch's attributes.
    pub fn id(self) -> i16 {
        match self {
            Self::None => 0,
            Self::Gzip => 1,
            Self::RawSnappy | Self::XerialSnappy => 2,
            Self::Lz4 => 3,
            Self::Zstd => 4,
        }
    }

    pub(super) fn of(id: i16, payload: &[u8]) -> Self {
        if id == Self::XerialSnappy.id() && payload.starts_with(XERIAL_HEADER) {
            return Self::XerialSnappy;
        }
        Self::ALL.into_iter().find(|codec| codec.id() == id).expect("a known codec")
    }

    pub(super) fn compress(self, plain: &[u8]) -> Vec<u8> {
        match self {
            Self::None => plain.to_vec(),
            Self::Gzip => {
                let mut gzip = flate2::write::GzEncoder::new(vec![], flate2::Compression::fast());
                gzip.write_all(plain).unwrap();
                gzip.finish().unwrap()
            }
            Self::RawSnappy => snap::raw::Encoder::new().compress_vec(plain).unwrap(),
            Self::XerialSnappy => {
                let mut framed = XERIAL_HEADER.to_vec();
                for block in plain.chunks(XERIAL_BLOCK_BYTES) {
                    let block = Self::RawSnappy.compress(block);
                    framed.put_u32(block.len() as u32);
                    framed.put_slice(&block);
                }
                framed
            }
            Self::Lz4 => {
                let mut lz4 = lz4_flex::frame::FrameEncoder::new(vec![]);
                lz4.write_all(plain).unwrap();
                lz4.finish().unwrap()
            }
            Self::Zstd => zstd::encode_all(plain, 1).unwrap(),
        }
    }

    pub(super) fn decompress(self, packed: &[u8]) -> Vec<u8> {
        match self {
            Self::None => packed.to_vec(),
            Self::Gzip => read_all(flate2::read::GzDecoder::new(packed)),
            Self::RawSnappy => snap::raw::Decoder::new().decompress_vec(packed).unwrap(),
            Self::XerialSnappy => {
                let (mut blocks, mut plain) = (&packed[XERIAL_HEADER.len()..], vec![]);
                while blocks.has_remaining() {
                    let size = blocks.get_u32() as usize;
                    plain.extend(Self::RawSnappy.decompress(&blocks.copy_to_bytes(size)));
                }
                plain
            }
            Self::Lz4 => read_all(lz4_flex::frame::FrameDecoder::new(packed)),
            Self::Zstd => zstd::decode_all(packed).unwrap(),
        }
    }
}

fn read_all(mut decoder: impl Read) -> Vec<u8> {
    let mut plain = vec![];
    decoder.read_to_end(&mut plain).expect("a well-formed compressed stream");
    plain
}
