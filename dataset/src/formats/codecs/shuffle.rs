//! Reverses the shuffles that group the bytes or bits of samples by significance.
//!
//! The libraries' versions take as long as decompression, or longer.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x32, u32x8};

/// The sample sizes that this module supports.
pub const VECTORISED_SAMPLE_BYTES: [usize; 4] = [1, 2, 4, 8];
const LANE_COUNT: usize = 32;
/// This much of each row of bits is copied at once. In place, the rows compete for one cache set.
const STRIP_BYTES: usize = 256;

/// Appends the samples of `shuffled`, which has the first byte of each sample, then the second, and
/// so on. `sample_bytes` must be one of [`VECTORISED_SAMPLE_BYTES`].
pub fn unshuffle_bytes(shuffled: &[u8], sample_bytes: usize, output: &mut Vec<u8>) {
    match sample_bytes {
        1 => output.extend_from_slice(shuffled),
        2 => unshuffle::<2>(shuffled, output),
        4 => unshuffle::<4>(shuffled, output),
        8 => unshuffle::<8>(shuffled, output),
        _ => unreachable!("sample_bytes is {sample_bytes}"),
    }
}

fn unshuffle<const SAMPLE_BYTES: usize>(shuffled: &[u8], output: &mut Vec<u8>) {
    let sample_count = shuffled.len() / SAMPLE_BYTES;
    let rows: [&[u8]; SAMPLE_BYTES] =
        std::array::from_fn(|row| &shuffled[row * sample_count..][..sample_count]);
    output.reserve(shuffled.len());
    output.extend((0..sample_count).flat_map(|index| rows.map(|row| row[index])));
    output.extend_from_slice(&shuffled[sample_count * SAMPLE_BYTES..]);
}

/// Fills `output` with the samples of `shuffled`, which has the same length, and a row for each bit
/// of a sample. `sample_bytes` must be one of [`VECTORISED_SAMPLE_BYTES`].
pub fn unshuffle_bits(shuffled: &[u8], sample_bytes: usize, output: &mut [u8]) {
    match sample_bytes {
        1 => unshuffle_bit_rows::<8>(shuffled, output),
        2 => unshuffle_bit_rows::<16>(shuffled, output),
        4 => unshuffle_bit_rows::<32>(shuffled, output),
        8 => unshuffle_bit_rows::<64>(shuffled, output),
        _ => unreachable!("sample_bytes is {sample_bytes}"),
    }
}

fn unshuffle_bit_rows<const SAMPLE_BITS: usize>(shuffled: &[u8], output: &mut [u8]) {
    let row_bytes = shuffled.len() / SAMPLE_BITS;
    let (samples, remainder) = output.split_at_mut(SAMPLE_BITS * row_bytes);
    remainder.copy_from_slice(&shuffled[samples.len()..]);
    let level = Level::new();
    let mut strip = [[0; STRIP_BYTES]; SAMPLE_BITS];
    for (index, strip_samples) in samples.chunks_mut(SAMPLE_BITS * STRIP_BYTES).enumerate() {
        let width = strip_samples.len() / SAMPLE_BITS;
        for (strip_row, row) in strip.iter_mut().zip(shuffled.chunks_exact(row_bytes)) {
            strip_row[..width].copy_from_slice(&row[index * STRIP_BYTES..][..width]);
        }
        dispatch!(level, simd => unshuffle_strip(simd, &strip, strip_samples));
    }
}

/// Fills `output` with the first samples of `strip`.
#[inline(always)]
fn unshuffle_strip<S: Simd, const ROWS: usize>(
    simd: S,
    strip: &[[u8; STRIP_BYTES]; ROWS],
    output: &mut [u8],
) {
    let offsets = (0..STRIP_BYTES).step_by(LANE_COUNT);
    for (offset, target) in offsets.zip(output.chunks_mut(ROWS * LANE_COUNT)) {
        let mut bit_rows = [u8x32::splat(simd, 0); ROWS];
        for (vector, row) in bit_rows.iter_mut().zip(strip) {
            *vector = u8x32::from_slice(simd, &row[offset..][..LANE_COUNT]);
        }
        let samples = interleave_lanes(transpose_bits(simd, bit_rows));
        if target.len() == ROWS * LANE_COUNT {
            // Copying all vectors at once would store them on the stack, and then call `memcpy`.
            for (bytes, vector) in target.as_chunks_mut().0.iter_mut().zip(&samples) {
                *bytes = **vector;
            }
        } else {
            let samples = samples.map(|vector| *vector);
            target.copy_from_slice(&samples.as_flattened()[..target.len()]);
        }
    }
}

/// Returns the first lane of each vector, then the second, and so on.
#[inline(always)]
fn interleave_lanes<S: Simd, const ROWS: usize>(mut vectors: [u8x32<S>; ROWS]) -> [u8x32<S>; ROWS] {
    for _ in 0..ROWS.ilog2() {
        let previous = vectors;
        for row in 0..ROWS / 2 {
            (vectors[2 * row], vectors[2 * row + 1]) =
                previous[row].interleave(previous[row + ROWS / 2]);
        }
    }
    vectors
}

/// In each lane, converts the rows of bits of eight samples to those samples' bytes, in order.
#[inline(always)]
fn transpose_bits<S: Simd, const ROWS: usize>(
    simd: S,
    bit_rows: [u8x32<S>; ROWS],
) -> [u8x32<S>; ROWS] {
    let sample_bytes = ROWS / 8;
    let mut byte_rows = bit_rows;
    for (byte_index, &(mut matrix)) in bit_rows.as_chunks::<8>().0.iter().enumerate() {
        swap_bit_blocks::<S, 1>(&mut matrix, u8x32::splat(simd, 0x55));
        swap_bit_blocks::<S, 2>(&mut matrix, u8x32::splat(simd, 0x33));
        swap_bit_blocks::<S, 4>(&mut matrix, u8x32::splat(simd, 0x0f));
        for (sample_index, &row) in matrix.iter().enumerate() {
            byte_rows[sample_index * sample_bytes + byte_index] = row;
        }
    }
    byte_rows
}

/// One step of transposing 8 x 8 bits: swaps the off-diagonal blocks of `SIZE` x `SIZE` bits.
/// `mask` selects the lower block's bits in a byte.
#[inline(always)]
fn swap_bit_blocks<S: Simd, const SIZE: usize>(matrix: &mut [u8x32<S>; 8], mask: u8x32<S>) {
    for pair in 0..4 {
        let row = pair / SIZE * 2 * SIZE + pair % SIZE;
        // x86 cannot shift single bytes. The mask removes the bits that cross into another.
        let shifted = matrix[row].bitcast::<u32x8<S>>() >> SIZE as u32;
        let difference = (shifted.to_bytes() ^ matrix[row + SIZE]) & mask;
        matrix[row] ^= (difference.bitcast::<u32x8<S>>() << SIZE as u32).to_bytes();
        matrix[row + SIZE] ^= difference;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the bit at `index`. The lowest bit of a byte is its first.
    fn get_bit(bytes: &[u8], index: usize) -> u8 {
        bytes[index / 8] >> (index % 8) & 1
    }

    #[test]
    fn each_bit_and_byte_returns_to_its_sample() {
        for sample_bytes in VECTORISED_SAMPLE_BYTES {
            for sample_count in [0, 8, 248, 256, 264, 8 * STRIP_BYTES + 40] {
                // An incomplete last sample is not shuffled.
                let whole_bytes = sample_count * sample_bytes;
                let shuffled: Vec<u8> = (0..whole_bytes + sample_bytes - 1)
                    .map(|index| crc32fast::hash(&index.to_le_bytes()) as u8)
                    .collect();
                let mut from_bytes = Vec::new();
                unshuffle_bytes(&shuffled, sample_bytes, &mut from_bytes);
                let mut from_bits = vec![0; shuffled.len()];
                unshuffle_bits(&shuffled, sample_bytes, &mut from_bits);
                for (index, &value) in from_bytes[..whole_bytes].iter().enumerate() {
                    let sample = index / sample_bytes;
                    let byte = index % sample_bytes;
                    assert_eq!(value, shuffled[byte * sample_count + sample]);
                    for bit in 0..8 {
                        let expected = get_bit(&shuffled, (8 * byte + bit) * sample_count + sample);
                        assert_eq!(get_bit(&from_bits, 8 * index + bit), expected);
                    }
                }
                assert_eq!(from_bytes[whole_bytes..], shuffled[whole_bytes..]);
                assert_eq!(from_bits[whole_bytes..], shuffled[whole_bytes..]);
            }
        }
    }
}
