//! Zigzag varints, and the byte strings that one of them prefixes.
//!
//! A reader advances its input, and returns `None` if that is malformed or too short.

#[inline(always)]
fn read_unsigned<const BYTES_MAX: usize>(input: &mut &[u8]) -> Option<u64> {
    // Nearly every number in a record takes one or two bytes.
    let (value, rest) = match **input {
        [low @ ..0x80, ref rest @ ..] => (u64::from(low), rest),
        [low, high @ ..0x80, ref rest @ ..] => (u64::from(low & 0x7f) | u64::from(high) << 7, rest),
        _ => read_long(input, BYTES_MAX)?,
    };
    *input = rest;
    Some(value)
}

fn read_long(input: &[u8], bytes_max: usize) -> Option<(u64, &[u8])> {
    let mut value = 0;
    for (index, &byte) in input.iter().take(bytes_max).enumerate() {
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            return Some((value, &input[index + 1..]));
        }
    }
    None
}

#[inline(always)]
pub fn read_i32(input: &mut &[u8]) -> Option<i32> {
    // Java drops the excess bits and other clients keep them, so they would read different records.
    let zigzag = u32::try_from(read_unsigned::<5>(input)?).ok()?;
    Some((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
}

#[inline(always)]
pub fn read_i64(input: &mut &[u8]) -> Option<i64> {
    let zigzag = read_unsigned::<10>(input)?;
    Some((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
}

#[inline(always)]
pub fn read_nullable<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    let Ok(length) = usize::try_from(read_i32(input)?) else { return Some(None) };
    let (bytes, rest) = input.split_at_checked(length)?;
    *input = rest;
    Some(Some(bytes))
}

#[inline(always)]
pub fn read_bytes<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    read_nullable(input)?
}

fn zigzag(value: i64) -> u64 {
    (value << 1 ^ value >> 63).cast_unsigned()
}

pub fn write(out: &mut Vec<u8>, value: i64) {
    let mut rest = zigzag(value);
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

pub fn size(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}

pub fn write_nullable(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    write(out, bytes.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(bytes.unwrap_or_default());
}

pub fn nullable_size(bytes: Option<&[u8]>) -> usize {
    bytes.map_or(size(-1), |bytes| size(bytes.len() as i64) + bytes.len())
}
