//! The sample formats of SEG-Y, and their decoding.

use bytemuck::{Pod, bytes_of, pod_read_unaligned};
use fearless_simd::{Level, dispatch};
use serde::{Deserialize, Serialize};

use super::byte_order::ByteOrder;
use crate::dtype::{Dtype, convert_samples};

/// How a file stores each sample.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum SampleFormat {
    /// An integer or an IEEE float of 1, 2, 4 or 8 bytes.
    Native(Dtype),
    IbmFloat,
    FixedPointWithGain,
    Int24,
    Uint24,
}

impl SampleFormat {
    /// Returns `None` if the standard does not define `code`.
    pub fn from_code(code: u16) -> Option<Self> {
        Some(match code {
            1 => Self::IbmFloat,
            2 => Self::Native(Dtype::Int32),
            3 => Self::Native(Dtype::Int16),
            4 => Self::FixedPointWithGain,
            5 => Self::Native(Dtype::Float32),
            6 => Self::Native(Dtype::Float64),
            7 => Self::Int24,
            8 => Self::Native(Dtype::Int8),
            9 => Self::Native(Dtype::Int64),
            10 => Self::Native(Dtype::Uint32),
            11 => Self::Native(Dtype::Uint16),
            12 => Self::Native(Dtype::Uint64),
            15 => Self::Uint24,
            16 => Self::Native(Dtype::Uint8),
            _ => return None,
        })
    }

    /// Returns the type of a decoded sample.
    pub fn dtype(self) -> Dtype {
        match self {
            Self::Native(dtype) => dtype,
            Self::IbmFloat | Self::FixedPointWithGain => Dtype::Float32,
            Self::Int24 | Self::Uint24 => Dtype::Int32,
        }
    }

    /// Returns the size of a sample in the file.
    pub fn stored_bytes(self) -> usize {
        match self {
            Self::Int24 | Self::Uint24 => 3,
            _ => self.dtype().size_bytes(),
        }
    }

    /// Returns the minimum and the maximum of an integer format.
    pub fn saturation_limits(self) -> Option<[f64; 2]> {
        match self {
            Self::Int24 => Some([-8_388_608.0, 8_388_607.0]),
            Self::Uint24 => Some([0.0, 16_777_215.0]),
            _ => self.dtype().saturation_limits(),
        }
    }

    /// Fills `output` from the samples in `stored`.
    #[inline(always)]
    pub fn decode_to_f32(self, order: ByteOrder, stored: &[u8], output: &mut [f32]) {
        let read_high_24_bits = |sample: [u8; 3]| {
            let [high, middle, low] = order.convert_to_big_endian(sample);
            u32::from_be_bytes([high, middle, low, 0])
        };
        match self {
            Self::IbmFloat => decode_words(order, stored, output, convert_ibm_float),
            Self::FixedPointWithGain => decode_words(order, stored, output, convert_fixed_point),
            Self::Int24 => convert_samples(stored, output, |sample| {
                (read_high_24_bits(sample).cast_signed() >> 8) as f32
            }),
            Self::Uint24 => convert_samples(stored, output, |sample| {
                (read_high_24_bits(sample) >> 8) as f32
            }),
            Self::Native(dtype) => decode_native(dtype, order, stored, output),
        }
    }

    /// Converts stored samples to little-endian values of [`Self::dtype`]. Each 24-bit sample must
    /// be followed by one byte of padding.
    pub fn decode_in_place(self, order: ByteOrder, samples: &mut [u8]) {
        // Moves the padding to the low byte of a word.
        let padding_shift = if order == ByteOrder::LittleEndian {
            8
        } else {
            0
        };
        match self {
            Self::IbmFloat if order == ByteOrder::BigEndian => {
                // Nearly all IBM floats have this order. Swapping their bytes is slow without SSSE3.
                dispatch!(Level::new(), _simd => {
                    map_words(ByteOrder::BigEndian, samples, convert_ibm_float)
                })
            }
            Self::IbmFloat => map_words(order, samples, convert_ibm_float),
            Self::FixedPointWithGain => map_words(order, samples, convert_fixed_point),
            Self::Int24 => map_words(order, samples, |word: u32| {
                (word << padding_shift).cast_signed() >> 8
            }),
            Self::Uint24 => map_words(order, samples, |word: u32| (word << padding_shift) >> 8),
            Self::Native(dtype) => match dtype.size_bytes() {
                2 => map_words(order, samples, |word: u16| word),
                4 => map_words(order, samples, |word: u32| word),
                8 => map_words(order, samples, |word: u64| word),
                _ => {}
            },
        }
    }
}

#[inline(always)]
fn decode_native(dtype: Dtype, order: ByteOrder, stored: &[u8], output: &mut [f32]) {
    match dtype {
        Dtype::Int8 => convert_samples::<i8, _>(stored, output, f32::from),
        Dtype::Uint8 => convert_samples::<u8, _>(stored, output, f32::from),
        Dtype::Int16 => decode_words(order, stored, output, |word: u16| f32::from(word as i16)),
        Dtype::Uint16 => decode_words::<u16>(order, stored, output, f32::from),
        Dtype::Int32 => decode_words(order, stored, output, |word: u32| word as i32 as f32),
        Dtype::Uint32 => decode_words(order, stored, output, |word: u32| word as f32),
        Dtype::Int64 => decode_words(order, stored, output, |word: u64| word as i64 as f32),
        Dtype::Uint64 => decode_words(order, stored, output, |word: u64| word as f32),
        Dtype::Float32 => decode_words(order, stored, output, f32::from_bits),
        Dtype::Float64 => decode_words(order, stored, output, |word| f64::from_bits(word) as f32),
    }
}

/// An unsigned integer that holds the bits of one sample.
trait Word: Pod {
    /// Converts a word that was loaded from bytes in `order`.
    fn convert_to_native(self, order: ByteOrder) -> Self;
}

macro_rules! impl_word {
    ($($word:ty),*) => {$(
        impl Word for $word {
            #[inline(always)]
            fn convert_to_native(self, order: ByteOrder) -> Self {
                match order {
                    ByteOrder::BigEndian => Self::from_be(self),
                    ByteOrder::LittleEndian => Self::from_le(self),
                    ByteOrder::PairSwapped => {
                        Self::from_be_bytes(order.convert_to_big_endian(self.to_ne_bytes()))
                    }
                }
            }
        }
    )*};
}
impl_word!(u16, u32, u64);

/// Has one loop for each byte order, so that the compiler vectorises them.
#[inline(always)]
fn decode_words<W: Word>(
    order: ByteOrder,
    stored: &[u8],
    output: &mut [f32],
    convert: impl Fn(W) -> f32,
) {
    match order {
        ByteOrder::BigEndian => convert_samples(stored, output, |word: W| {
            convert(word.convert_to_native(ByteOrder::BigEndian))
        }),
        ByteOrder::LittleEndian => convert_samples(stored, output, |word: W| {
            convert(word.convert_to_native(ByteOrder::LittleEndian))
        }),
        ByteOrder::PairSwapped => convert_samples(stored, output, |word: W| {
            convert(word.convert_to_native(ByteOrder::PairSwapped))
        }),
    }
}

/// Replaces each word with the result of `convert`, which has the same size.
#[inline(always)]
fn map_words<W: Word, Value: Pod>(
    order: ByteOrder,
    samples: &mut [u8],
    convert: impl Fn(W) -> Value,
) {
    for sample in samples.chunks_exact_mut(size_of::<W>()) {
        let word = pod_read_unaligned::<W>(sample).convert_to_native(order);
        sample.copy_from_slice(bytes_of(&convert(word)));
    }
}

/// Converts an IBM System/360 float to an IEEE float.
#[inline(always)]
fn convert_ibm_float(word: u32) -> f32 {
    // The magnitude is fraction * 2^-24 * 16^(exponent - 64) = fraction * scale^2, where scale is
    // 2^(2 * exponent - 140). Only the second multiplication rounds.
    let sign = word & (1 << 31);
    let fraction = (word & 0xff_ffff) as i32 as f32;
    // An exponent up to 7 gives zero. With a lower one, `scale` would not be a normal number.
    let exponent_bits = (word & (0x7f << 24)).max(7 << 24);
    let scale = f32::from_bits(exponent_bits - ((140 - 127) << 23));
    f32::from_bits((fraction * scale * scale).to_bits() | sign)
}

/// Converts a zero byte, a gain G of 8 bits, a sign bit and a magnitude M of 15 bits to ±M * 2^-G.
#[inline(always)]
fn convert_fixed_point(word: u32) -> f32 {
    let sign = (word & 0x8000) << 16;
    let gain = (word >> 16) & 0xff;
    let scale = f64::from_bits(u64::from(1023 - gain) << 52);
    let magnitude = (f64::from(word & 0x7fff) * scale) as f32;
    f32::from_bits(magnitude.to_bits() | sign)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ibm_floats_of_every_exponent_are_rounded_once() {
        let fractions = [
            0, 1, 3, 0x10_0000, 0x17_ffff, 0x80_0001, 0xab_cdef, 0xff_ffff,
        ];
        for high_byte in 0..=u8::MAX {
            let words = fractions.map(|fraction| u32::from(high_byte) << 24 | fraction);
            let mut samples = words.map(u32::to_be_bytes);
            SampleFormat::IbmFloat
                .decode_in_place(ByteOrder::BigEndian, samples.as_flattened_mut());
            let sign = if high_byte < 0x80 { 1.0 } else { -1.0 };
            let scale = sign * 16_f64.powi(i32::from(high_byte & 0x7f) - 70);
            let expected = fractions.map(|fraction| (f64::from(fraction) * scale) as f32);
            assert_eq!(samples, expected.map(f32::to_le_bytes), "{high_byte:#x}");
        }
    }
}
