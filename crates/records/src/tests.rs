use std::ops::ControlFlow;

use klamm_types::{Compression, LeaderEpoch, Offset, ProducerEpoch, ProducerId, Timestamp};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use proptest::{collection, option, sample};

use crate::*;

/// A record's timestamp, key and value.
pub type Contents = (i64, Option<Vec<u8>>, Option<Vec<u8>>);

pub fn seeded(cases: u32) -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(1);
    ProptestConfig { cases, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

pub fn any_codec() -> impl Strategy<Value = Compression> {
    sample::select(&Compression::ALL[..])
}

pub fn any_contents() -> impl Strategy<Value = Vec<Contents>> {
    let bytes = |max| option::of(collection::vec(0..4u8, 0..max));
    collection::vec((any::<i64>(), bytes(8), bytes(200)), 1..8)
}

pub fn build(compression: Compression, contents: &[Contents]) -> Vec<u8> {
    let mut builder = BatchBuilder::new().compression(compression);
    for (timestamp, key, value) in contents {
        builder.push(Timestamp(*timestamp), key.as_deref(), value.as_deref());
    }
    builder.finish()
}

pub fn read(batch: Batch<'_>) -> Result<Vec<(Offset, Contents)>, BatchError> {
    let mut records = Vec::new();
    batch.for_each_record(DECOMPRESSED_BYTES_MAX, |record| {
        let (key, value) = (record.key.map(Vec::from), record.value.map(Vec::from));
        records.push((record.offset, (record.timestamp.0, key, value)));
        ControlFlow::<()>::Continue(())
    })?;
    Ok(records)
}

/// Gives edited bytes the right CRC, so that a reader gets as far as the edit.
pub fn redo_crc(bytes: &mut [u8]) {
    let crc = crc32c::crc32c(&bytes[header::CRC_START..]);
    bytes[17..21].copy_from_slice(&crc.to_be_bytes());
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn batches_round_trip(compression in any_codec(), contents in any_contents()) {
        let bytes = build(compression, &contents);
        let batch = Batch::parse(&bytes)?;
        prop_assert_eq!(batch.header().size(), bytes.len());
        prop_assert_eq!(batch.header().compression(), compression);
        prop_assert_eq!(batch.header().next_offset(), Offset(contents.len() as i64));
        prop_assert_eq!(read(batch)?, (0..).map(Offset).zip(contents).collect::<Vec<_>>());
    }

    #[test]
    fn the_crc_covers_all_after_it(contents in any_contents(), at: Index, flip in 1..=255u8) {
        let mut bytes = build(Compression::None, &contents);
        *at.get_mut(&mut bytes[header::CRC_START..]) ^= flip;
        prop_assert!(Batch::parse(&bytes).is_err());
    }

    #[test]
    fn varints_round_trip(value: i64, shift in 0..64) {
        let value: i64 = value >> shift;
        let mut bytes = Vec::new();
        varint::write(&mut bytes, value);
        prop_assert_eq!(bytes.len(), varint::size(value));
        prop_assert_eq!(varint::read_i64(&mut &bytes[..]), Some(value));
        prop_assert_eq!(varint::read_i32(&mut &bytes[..]), i32::try_from(value).ok());
    }
}

#[test]
fn stamping_keeps_the_crc() {
    let bytes = build(Compression::None, &[(5, None, None), (9, None, None), (7, None, None)]);
    let batch = Batch::parse(&bytes).unwrap();
    let mut header = *batch.header();
    assert_eq!((header.leader_epoch(), header.producer()), (None, None));
    assert_eq!((header.first_timestamp(), header.max_timestamp()), (Timestamp(5), Timestamp(9)));

    header.stamp(Offset(40), LeaderEpoch(3));
    let stored = [header.as_bytes(), batch.body()].concat();
    let batch = Batch::parse(&stored).unwrap();
    assert_eq!(batch.header().leader_epoch(), Some(LeaderEpoch(3)));
    assert_eq!(batch.header().last_offset(), Offset(42));
    let found = batch.for_each_record(0, |record| match record.timestamp {
        Timestamp(8..) => ControlFlow::Break(record.offset),
        _ => ControlFlow::Continue(()),
    });
    assert_eq!(found, Ok(Some(Offset(41))));

    header.stamp(Offset(i64::MAX), LeaderEpoch(3));
    assert_eq!(header.next_offset(), Offset(i64::MAX));
}

#[test]
fn sequences_wrap_to_zero() {
    let mut builder = BatchBuilder::new().producer(ProducerId(7), ProducerEpoch(2), i32::MAX - 1);
    for _ in 0..4 {
        builder.push(Timestamp(0), None, None);
    }
    let expected = ProducerStamp {
        id: ProducerId(7),
        epoch: ProducerEpoch(2),
        first_sequence: i32::MAX - 1,
        last_sequence: 1,
    };
    assert_eq!(Header::parse(&builder.finish()).unwrap().producer(), Some(expected));
}

#[test]
fn a_run_of_batches_ends_at_its_first_error() {
    let one = build(Compression::None, &[(0, None, None)]);
    let three = one.repeat(3);
    for cut in 1..one.len() {
        let sizes = batches(&three[..three.len() - cut]).map(|batch| Ok(batch?.header().size()));
        let expected = [Ok(one.len()), Ok(one.len()), Err(BatchError::Truncated)];
        assert_eq!(sizes.collect::<Vec<_>>(), expected);
    }
    assert_eq!(batches(&three).count(), 3);
}

#[test]
fn record_headers_keep_their_order_and_repeats() {
    let record = b"\x1a\0\0\0\x01\x01\x04\x02k\x02a\x02k\x01";
    let mut header = Header::blank();
    header.set_record_count(1);
    header.seal(record);
    let visited = Batch { header, body: record }.for_each_record(0, |record| {
        let expected = [Some(&b"a"[..]), None].map(|value| RecordHeader { key: b"k", value });
        assert_eq!(record.headers.collect::<Vec<_>>(), expected);
        ControlFlow::Break(())
    });
    assert_eq!(visited, Ok(Some(())));
}

#[test]
fn a_visitor_may_read_another_batch() {
    let contents = |byte| [(0, None, Some(vec![byte; 100]))];
    let outer = build(Compression::Zstd, &contents(1));
    let inner = build(Compression::Zstd, &contents(2));
    let value = Batch::parse(&outer).unwrap().for_each_record(1000, |record| {
        assert_eq!(read(Batch::parse(&inner).unwrap()).unwrap()[0].1, contents(2)[0]);
        ControlFlow::Break(record.value.map(Vec::from))
    });
    assert_eq!(value, Ok(Some(Some(vec![1; 100]))));
}
