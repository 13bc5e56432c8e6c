//! XXH32 with seed 0, the checksum of LZ4 frames.

const PRIME_1: u32 = 0x9e37_79b1;
const PRIME_2: u32 = 0x85eb_ca77;
const PRIME_3: u32 = 0xc2b2_ae3d;
const PRIME_4: u32 = 0x27d4_eb2f;
const PRIME_5: u32 = 0x1656_67b1;

pub fn xxh32(bytes: &[u8]) -> u32 {
    let (words, odd_bytes) = bytes.as_chunks::<4>();
    let (stripes, odd_words) = words.as_chunks::<4>();

    let mut hash = if stripes.is_empty() { PRIME_5 } else { hash_stripes(stripes) };
    hash = hash.wrapping_add(bytes.len() as u32);
    for &word in odd_words {
        hash = mix(hash, u32::from_le_bytes(word).wrapping_mul(PRIME_3), 17, PRIME_4);
    }
    for &byte in odd_bytes {
        hash = mix(hash, u32::from(byte).wrapping_mul(PRIME_5), 11, PRIME_1);
    }
    hash = (hash ^ hash >> 15).wrapping_mul(PRIME_2);
    hash = (hash ^ hash >> 13).wrapping_mul(PRIME_3);
    hash ^ hash >> 16
}

fn hash_stripes(stripes: &[[[u8; 4]; 4]]) -> u32 {
    let mut lanes = [PRIME_1.wrapping_add(PRIME_2), PRIME_2, 0, PRIME_1.wrapping_neg()];
    for stripe in stripes {
        for (lane, &word) in lanes.iter_mut().zip(stripe) {
            *lane = mix(*lane, u32::from_le_bytes(word).wrapping_mul(PRIME_2), 13, PRIME_1);
        }
    }
    let rotated = lanes.into_iter().zip([1, 7, 12, 18]).map(|(lane, by)| lane.rotate_left(by));
    rotated.fold(0, u32::wrapping_add)
}

#[inline]
fn mix(state: u32, input: u32, rotation: u32, prime: u32) -> u32 {
    state.wrapping_add(input).rotate_left(rotation).wrapping_mul(prime)
}
