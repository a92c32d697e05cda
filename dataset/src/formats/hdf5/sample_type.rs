//! The number formats of a dataset. `hdf5_reader` reports only their size, sign and byte order, so
//! the bit fields are parsed here from the datatype message.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use hdf5_reader::io::Cursor;
use hdf5_reader::{ByteOrder, Dataset, Datatype};

use crate::dtype::{Dtype, Encoding, NumberKind};
use crate::storage::{Table, convert_table, widen_float16};

/// The bits of a float's class field that hold VAX byte order and the mantissa's normalization.
const FLOAT_FLAGS_MASK: u8 = 0x70;
/// No VAX byte order, and an implied leading bit.
const IEEE_FLOAT_FLAGS: u8 = 0x20;
const FLOAT16: FloatFields = FloatFields::new_ieee(5, 10);
const FLOAT32: FloatFields = FloatFields::new_ieee(8, 23);
const FLOAT64: FloatFields = FloatFields::new_ieee(11, 52);

/// How a dataset stores a number.
#[derive(Clone, Copy)]
pub struct SampleType {
    /// The stored word, which is the value itself only if there is no conversion.
    pub encoding: Encoding,
    conversion: Option<Conversion>,
}

#[derive(Clone, Copy)]
enum Conversion {
    Integer(BitField),
    Float16,
    Float(FloatFields),
}

#[derive(Clone, Copy, PartialEq)]
struct BitField {
    offset: u32,
    bit_count: u32,
}

#[derive(Clone, Copy, PartialEq)]
struct FloatFields {
    sign: BitField,
    exponent: BitField,
    mantissa: BitField,
    exponent_bias: u32,
}

impl SampleType {
    /// Fails unless `dataset` holds integers, enums or floats of 1, 2, 4 or 8 bytes.
    pub fn read(dataset: &Dataset) -> Result<Self> {
        Self::parse(dataset.dtype(), &dataset.raw_datatype()?)
            .with_context(|| format!("{} does not hold plain numbers", dataset.name()))
    }

    fn parse(datatype: &Datatype, message: &[u8]) -> Result<Self> {
        let mut cursor = Cursor::new(message);
        let [_, flags, sign_offset, ..] = cursor.read_u64_le()?.to_le_bytes();
        let &Datatype::FloatingPoint { size, byte_order } = datatype else {
            let encoding = parse_encoding(datatype)
                .context("its elements are not integers or floats of 1, 2, 4 or 8 bytes")?;
            if !matches!(datatype, Datatype::FixedPoint { .. }) {
                return Ok(Self::new(encoding, None));
            }
            let field = BitField::new(cursor.read_u16_le()?, cursor.read_u16_le()?);
            let word_bits = 8 * encoding.dtype.size_bytes() as u32;
            field.check_fits(word_bits)?;
            let conversion = (field.bit_count < word_bits).then_some(Conversion::Integer(field));
            return Ok(Self::new(encoding, conversion));
        };
        cursor.skip(4)?;
        let fields = FloatFields {
            sign: BitField::new(sign_offset, 1),
            exponent: BitField::new(cursor.read_u8()?, cursor.read_u8()?),
            mantissa: BitField::new(cursor.read_u8()?, cursor.read_u8()?),
            exponent_bias: cursor.read_u32_le()?,
        };
        let (kind, conversion) = match (size, fields) {
            (4, FLOAT32) | (8, FLOAT64) => (NumberKind::Float, None),
            (2, FLOAT16) => (NumberKind::Unsigned, Some(Conversion::Float16)),
            _ => (NumberKind::Unsigned, Some(Conversion::Float(fields))),
        };
        let encoding = create_encoding(kind, size, byte_order)
            .filter(|_| flags & FLOAT_FLAGS_MASK == IEEE_FLOAT_FLAGS)
            .with_context(|| format!("its {size}-byte floats are in an unsupported format"))?;
        for field in [fields.sign, fields.exponent, fields.mantissa] {
            field.check_fits(8 * u32::from(size))?;
        }
        Ok(Self::new(encoding, conversion))
    }

    fn new(encoding: Encoding, conversion: Option<Conversion>) -> Self {
        Self {
            encoding,
            conversion,
        }
    }

    /// Returns the lowest and the highest value of an integer that has fewer bits than its word.
    pub fn get_reduced_limits(self) -> Option<[f64; 2]> {
        let Some(Conversion::Integer(field)) = self.conversion else {
            return None;
        };
        let value_count = f64::from(field.bit_count).exp2();
        Some(match self.encoding.dtype.kind() {
            NumberKind::Signed => [-value_count / 2.0, value_count / 2.0 - 1.0],
            _ => [0.0, value_count - 1.0],
        })
    }

    /// Returns the values of `stored`, which is a table of stored words.
    pub fn convert_table(self, stored: Arc<dyn Table>) -> Arc<dyn Table> {
        let dtype = self.encoding.dtype;
        match self.conversion {
            None => stored,
            Some(Conversion::Float16) => widen_float16(stored),
            Some(Conversion::Integer(field)) => {
                let extract = move |words: &[u8], output: &mut [u8]| {
                    field.extract_integers(dtype, words, output);
                };
                convert_table(stored, dtype, Arc::new(extract))
            }
            Some(Conversion::Float(fields)) => {
                let decode = move |words: &[u8], output: &mut [u8]| {
                    let words = words.chunks_exact(dtype.size_bytes());
                    for (word, value) in words.zip(output.as_chunks_mut().0) {
                        *value = fields.decode_word(word).to_le_bytes();
                    }
                };
                convert_table(stored, Dtype::Float64, Arc::new(decode))
            }
        }
    }
}

impl BitField {
    fn new<T: Into<u32>>(offset: T, bit_count: T) -> Self {
        Self {
            offset: offset.into(),
            bit_count: bit_count.into(),
        }
    }

    fn check_fits(self, word_bits: u32) -> Result<()> {
        let Self { offset, bit_count } = self;
        ensure!(
            bit_count > 0 && offset + bit_count <= word_bits,
            "its datatype has a field of {bit_count} bits at bit {offset} of {word_bits}"
        );
        Ok(())
    }

    fn extract_bits(self, word: u64) -> u64 {
        word << (u64::BITS - self.offset - self.bit_count) >> (u64::BITS - self.bit_count)
    }

    /// Shifts the field of each word to bit 0, and extends its sign if `dtype` has one.
    fn extract_integers(self, dtype: Dtype, words: &[u8], output: &mut [u8]) {
        macro_rules! shift_words {
            ($word:ty) => {{
                let right_shift = <$word>::BITS - self.bit_count;
                let left_shift = right_shift - self.offset;
                for (word, value) in words.as_chunks().0.iter().zip(output.as_chunks_mut().0) {
                    let word = <$word>::from_le_bytes(*word);
                    *value = (word << left_shift >> right_shift).to_le_bytes();
                }
            }};
        }
        match dtype {
            Dtype::Int8 => shift_words!(i8),
            Dtype::Uint8 => shift_words!(u8),
            Dtype::Int16 => shift_words!(i16),
            Dtype::Uint16 => shift_words!(u16),
            Dtype::Int32 => shift_words!(i32),
            Dtype::Uint32 => shift_words!(u32),
            Dtype::Int64 => shift_words!(i64),
            Dtype::Uint64 => shift_words!(u64),
            Dtype::Float32 | Dtype::Float64 => unreachable!("{dtype} is not an integer type"),
        }
    }
}

impl FloatFields {
    const fn new_ieee(exponent_bits: u32, mantissa_bits: u32) -> Self {
        Self {
            sign: BitField {
                offset: exponent_bits + mantissa_bits,
                bit_count: 1,
            },
            exponent: BitField {
                offset: mantissa_bits,
                bit_count: exponent_bits,
            },
            mantissa: BitField {
                offset: 0,
                bit_count: mantissa_bits,
            },
            exponent_bias: (1 << (exponent_bits - 1)) - 1,
        }
    }

    /// Decodes one little-endian word by the rules of IEEE 754.
    fn decode_word(self, bytes: &[u8]) -> f64 {
        let word = bytes
            .iter()
            .rfold(0, |word, &byte| word << 8 | u64::from(byte));
        let exponent = self.exponent.extract_bits(word);
        let fraction =
            self.mantissa.extract_bits(word) as f64 / (1_u128 << self.mantissa.bit_count) as f64;
        let scale = (exponent.max(1) as f64 - f64::from(self.exponent_bias)).exp2();
        let magnitude = match exponent {
            0 => fraction * scale,
            _ if exponent < self.exponent.extract_bits(u64::MAX) => (1.0 + fraction) * scale,
            _ if fraction == 0.0 => f64::INFINITY,
            _ => f64::NAN,
        };
        if self.sign.extract_bits(word) == 1 {
            -magnitude
        } else {
            magnitude
        }
    }
}

/// Returns `None` unless `datatype` is an enum, or has the size and class of a [`Dtype`].
pub fn parse_encoding(datatype: &Datatype) -> Option<Encoding> {
    match *datatype {
        Datatype::FixedPoint {
            size,
            signed,
            byte_order,
        } if signed => create_encoding(NumberKind::Signed, size, byte_order),
        Datatype::FixedPoint {
            size, byte_order, ..
        }
        // PyTables stores booleans as bit fields.
        | Datatype::Bitfield { size, byte_order } => {
            create_encoding(NumberKind::Unsigned, size, byte_order)
        }
        Datatype::FloatingPoint { size, byte_order } => {
            create_encoding(NumberKind::Float, size, byte_order)
        }
        Datatype::Enum { ref base, .. } => parse_encoding(base),
        _ => None,
    }
}

fn create_encoding(kind: NumberKind, size: u8, byte_order: ByteOrder) -> Option<Encoding> {
    Some(Encoding {
        dtype: Dtype::from_kind(kind, usize::from(size))?,
        big_endian: byte_order == ByteOrder::BigEndian && size > 1,
    })
}
