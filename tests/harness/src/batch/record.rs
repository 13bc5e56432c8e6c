//! One record, and its form inside a batch.

use std::time::{SystemTime, UNIX_EPOCH};

use bytes::{Buf, BufMut, Bytes};

/// The time as record timestamps count it.
pub fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub timestamp: i64,
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    pub headers: Vec<(Bytes, Option<Bytes>)>,
}

impl Record {
    /// A record made now, with no key and no headers.
    pub fn new(value: impl AsRef<[u8]>) -> Self {
        let value = Some(Bytes::copy_from_slice(value.as_ref()));
        Self { timestamp: now_ms(), key: None, value, headers: vec![] }
    }

    pub fn keyed(key: &str, value: impl AsRef<[u8]>) -> Self {
        Self { key: Some(Bytes::copy_from_slice(key.as_bytes())), ..Self::new(value) }
    }

    pub fn tombstone(key: &str) -> Self {
        Self { value: None, ..Self::keyed(key, "") }
    }

    pub fn at(self, timestamp: i64) -> Self {
        Self { timestamp, ..self }
    }

    /// The value, which must be text.
    pub fn text(&self) -> String {
        String::from_utf8(self.value.as_ref().expect("a value").to_vec()).expect("text")
    }

    pub(super) fn encode(&self, offset_delta: i64, base_timestamp: i64, out: &mut Vec<u8>) {
        let mut body = vec![0]; // The attributes, all unused.
        put_varint(&mut body, self.timestamp - base_timestamp);
        put_varint(&mut body, offset_delta);
        put_field(&mut body, self.key.as_deref());
        put_field(&mut body, self.value.as_deref());
        put_varint(&mut body, self.headers.len() as i64);
        for (key, value) in &self.headers {
            put_field(&mut body, Some(key));
            put_field(&mut body, value.as_deref());
        }
        put_field(out, Some(&body));
    }

    /// Takes one record off `records`, and returns it with its offset delta.
    pub(super) fn decode(records: &mut Bytes, base_timestamp: i64) -> (i64, Self) {
        let body = &mut get_field(records).expect("a record's length");
        body.advance(1);
        let timestamp = base_timestamp + get_varint(body);
        let offset_delta = get_varint(body);
        let (key, value) = (get_field(body), get_field(body));
        let headers = (0..get_varint(body))
            .map(|_| (get_field(body).expect("a header's key"), get_field(body)))
            .collect();
        assert!(body.is_empty(), "bytes are left over in a record");
        (offset_delta, Self { timestamp, key, value, headers })
    }
}

pub(super) fn put_varint(out: &mut Vec<u8>, value: i64) {
    let mut zigzag = ((value << 1) ^ (value >> 63)) as u64;
    while zigzag >= 0x80 {
        out.put_u8(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.put_u8(zigzag as u8);
}

fn get_varint(bytes: &mut Bytes) -> i64 {
    let mut zigzag = 0;
    for shift in (0..64).step_by(7) {
        let byte = bytes.get_u8();
        zigzag |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            break;
        }
    }
    (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64)
}

fn put_field(out: &mut Vec<u8>, field: Option<&[u8]>) {
    put_varint(out, field.map_or(-1, |bytes| bytes.len() as i64));
    out.put_slice(field.unwrap_or_default());
}

fn get_field(bytes: &mut Bytes) -> Option<Bytes> {
    let length = usize::try_from(get_varint(bytes)).ok()?;
    Some(bytes.split_to(length))
}
