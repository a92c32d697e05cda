//! Converts samples to byte planes of their differences, and back.
//!
//! A difference is stored as its magnitude, shifted left by one, with its sign in the lowest bit.
//! The high bits of a small difference are then zero. Unlike in zigzag encoding, so are the low
//! bits that no sample uses, as when a 12-bit converter fills the top of a 16-bit word.

use anyhow::{Result, bail};
use corral_simd::Isa;

/// The number of samples in one step of a vectorised loop.
const LANES: usize = 16;

/// The conversions for one sample size.
///
/// In both, `samples` starts with one frame of `stride` samples, which only predicts the next.
/// `planes` has one equal part for each byte of a sample, least significant first. The parts may
/// have more bytes than there are differences, and those are not accessed.
pub struct DifferenceCoder {
    pub encode: fn(isa: Isa, samples: &[u8], stride: usize, planes: &mut [u8]),
    pub decode: fn(isa: Isa, planes: &[u8], stride: usize, samples: &mut [u8]),
}

/// Builds the [`DifferenceCoder`] for samples of type `$word`. Computing in that type, rather than
/// in `u64`, lets the loops vectorise.
macro_rules! create_coder {
    ($word:ty) => {{
        const SAMPLE_BYTES: usize = size_of::<$word>();
        const SIGN_BIT: $word = 1 << (<$word>::BITS - 1);
        type Sample = [u8; SAMPLE_BYTES];

        #[inline(always)]
        fn subtract_samples(sample: Sample, previous: Sample) -> $word {
            let difference =
                <$word>::from_le_bytes(sample).wrapping_sub(<$word>::from_le_bytes(previous));
            let magnitude = difference.cast_signed().unsigned_abs();
            (magnitude | difference & SIGN_BIT).rotate_left(1)
        }

        /// The most negative difference is stored as a negative zero.
        #[inline(always)]
        fn decode_difference(code: $word) -> Sample {
            let magnitude = code >> 1;
            let negative = magnitude.wrapping_neg() | SIGN_BIT;
            if code & 1 == 0 { magnitude } else { negative }.to_le_bytes()
        }

        #[inline(always)]
        fn add_samples(left: Sample, right: Sample) -> Sample {
            let sum = <$word>::from_le_bytes(left).wrapping_add(<$word>::from_le_bytes(right));
            sum.to_le_bytes()
        }

        #[inline(always)]
        fn encode(bytes: &[u8], stride: usize, planes: &mut [u8]) {
            const BLOCK_SAMPLES: usize = 1024;
            let (samples, _) = bytes.as_chunks::<SAMPLE_BYTES>();
            let plane_bytes = planes.len() / SAMPLE_BYTES;
            let mut codes = [0; BLOCK_SAMPLES];
            for (block_index, block) in samples[stride..].chunks(BLOCK_SAMPLES).enumerate() {
                let start = block_index * BLOCK_SAMPLES;
                let codes = &mut codes[..block.len()];
                for ((code, &sample), &previous) in
                    codes.iter_mut().zip(block).zip(&samples[start..])
                {
                    *code = subtract_samples(sample, previous);
                }
                for byte_index in 0..SAMPLE_BYTES {
                    let plane = &mut planes[byte_index * plane_bytes + start..];
                    for (byte, code) in plane.iter_mut().zip(&*codes) {
                        *byte = (code >> (8 * byte_index)) as u8;
                    }
                }
            }
        }

        #[inline(always)]
        fn decode(planes: &[u8], stride: usize, bytes: &mut [u8]) {
            let (samples, _) = bytes.as_chunks_mut::<SAMPLE_BYTES>();
            let differences = &mut samples[stride..];
            let plane_bytes = planes.len() / SAMPLE_BYTES;
            let planes: [&[u8]; SAMPLE_BYTES] =
                std::array::from_fn(|index| &planes[index * plane_bytes..][..differences.len()]);
            for (index, difference) in differences.iter_mut().enumerate() {
                let mut code = 0;
                for (byte_index, plane) in planes.iter().enumerate() {
                    code |= <$word>::from(plane[index]) << (8 * byte_index);
                }
                *difference = decode_difference(code);
            }

            let mut start = stride;
            while stride >= LANES && start + LANES <= samples.len() {
                let mut sums = [Sample::default(); LANES];
                sums.copy_from_slice(&samples[start - stride..][..LANES]);
                for (sum, &difference) in sums.iter_mut().zip(&samples[start..][..LANES]) {
                    *sum = add_samples(*sum, difference);
                }
                samples[start..][..LANES].copy_from_slice(&sums);
                start += LANES;
            }
            for index in start..samples.len() {
                samples[index] = add_samples(samples[index - stride], samples[index]);
            }
        }

        DifferenceCoder {
            encode: |isa, samples, stride, planes| {
                isa.dispatch_simd(
                    #[inline(always)]
                    || encode(samples, stride, planes),
                )
            },
            decode: |isa, planes, stride, samples| {
                isa.dispatch_simd(
                    #[inline(always)]
                    || decode(planes, stride, samples),
                )
            },
        }
    }};
}

impl DifferenceCoder {
    /// Fails unless `sample_bytes` is the size of an integer type.
    pub fn new(sample_bytes: usize) -> Result<Self> {
        Ok(match sample_bytes {
            1 => create_coder!(u8),
            2 => create_coder!(u16),
            4 => create_coder!(u32),
            8 => create_coder!(u64),
            other => bail!("unsupported sample size of {other} bytes: expected 1, 2, 4 or 8"),
        })
    }
}
