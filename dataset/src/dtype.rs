//! Sample types and byte orders.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result};
use bytemuck::{Pod, pod_read_unaligned};
use serde::{Deserialize, Serialize};

/// The numeric type of a sample. The names are NumPy's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Dtype {
    /// `i8`.
    Int8,
    /// `u8`.
    Uint8,
    /// `i16`.
    Int16,
    /// `u16`.
    Uint16,
    /// `i32`.
    Int32,
    /// `u32`.
    Uint32,
    /// `i64`.
    Int64,
    /// `u64`.
    Uint64,
    /// `f32`.
    Float32,
    /// `f64`.
    Float64,
}

/// The class of a [`Dtype`], without its size.
#[derive(Clone, Copy, PartialEq)]
pub enum NumberKind {
    Signed,
    Unsigned,
    Float,
}

impl Dtype {
    const ALL: [Self; 10] = [
        Self::Int8,
        Self::Uint8,
        Self::Int16,
        Self::Uint16,
        Self::Int32,
        Self::Uint32,
        Self::Int64,
        Self::Uint64,
        Self::Float32,
        Self::Float64,
    ];

    pub(crate) fn from_kind(kind: NumberKind, size_bytes: usize) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|dtype| dtype.kind() == kind && dtype.size_bytes() == size_bytes)
    }

    /// Returns the size of one sample.
    #[inline]
    pub fn size_bytes(self) -> usize {
        match self {
            Self::Int8 | Self::Uint8 => 1,
            Self::Int16 | Self::Uint16 => 2,
            Self::Int32 | Self::Uint32 | Self::Float32 => 4,
            Self::Int64 | Self::Uint64 | Self::Float64 => 8,
        }
    }

    pub(crate) fn kind(self) -> NumberKind {
        match self {
            Self::Int8 | Self::Int16 | Self::Int32 | Self::Int64 => NumberKind::Signed,
            Self::Uint8 | Self::Uint16 | Self::Uint32 | Self::Uint64 => NumberKind::Unsigned,
            Self::Float32 | Self::Float64 => NumberKind::Float,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Int8 => "int8",
            Self::Uint8 => "uint8",
            Self::Int16 => "int16",
            Self::Uint16 => "uint16",
            Self::Int32 => "int32",
            Self::Uint32 => "uint32",
            Self::Int64 => "int64",
            Self::Uint64 => "uint64",
            Self::Float32 => "float32",
            Self::Float64 => "float64",
        }
    }

    /// Returns NumPy's code without a byte order, such as `i2`.
    fn short_code(self) -> String {
        let letter = match self.kind() {
            NumberKind::Signed => 'i',
            NumberKind::Unsigned => 'u',
            NumberKind::Float => 'f',
        };
        format!("{letter}{}", self.size_bytes())
    }

    /// Returns NumPy's code for the little-endian type, such as `<i2`.
    pub fn numpy_code(self) -> String {
        format!("<{}", self.short_code())
    }

    /// Returns the minimum and the maximum of an integer type, or `None` for a float type.
    pub fn saturation_limits(self) -> Option<[f64; 2]> {
        let value_count = 256f64.powi(self.size_bytes() as i32);
        match self.kind() {
            NumberKind::Signed => Some([-value_count / 2.0, value_count / 2.0 - 1.0]),
            NumberKind::Unsigned => Some([0.0, value_count - 1.0]),
            NumberKind::Float => None,
        }
    }

    /// Fills `output` from the little-endian samples in `bytes`.
    #[inline(always)]
    pub fn convert_to_f64(self, bytes: &[u8], output: &mut [f64]) {
        match self {
            Self::Int8 => convert_samples::<i8, _>(bytes, output, f64::from),
            Self::Uint8 => convert_samples::<u8, _>(bytes, output, f64::from),
            Self::Int16 => convert_samples::<i16, _>(bytes, output, f64::from),
            Self::Uint16 => convert_samples::<u16, _>(bytes, output, f64::from),
            Self::Int32 => convert_samples::<i32, _>(bytes, output, f64::from),
            Self::Uint32 => convert_samples::<u32, _>(bytes, output, f64::from),
            Self::Int64 => convert_samples(bytes, output, |sample: i64| sample as f64),
            Self::Uint64 => convert_samples(bytes, output, |sample: u64| sample as f64),
            Self::Float32 => convert_samples::<f32, _>(bytes, output, f64::from),
            Self::Float64 => convert_samples(bytes, output, |sample: f64| sample),
        }
    }
}

impl fmt::Display for Dtype {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

/// Fills `output` by applying `convert` to each sample in `bytes`, which need not be aligned.
#[inline(always)]
pub fn convert_samples<Input: Pod, Output>(
    bytes: &[u8],
    output: &mut [Output],
    convert: impl Fn(Input) -> Output,
) {
    for (value, sample) in output
        .iter_mut()
        .zip(bytes.chunks_exact(size_of::<Input>()))
    {
        *value = convert(pod_read_unaligned(sample));
    }
}

/// How a file stores a sample: its type and byte order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Encoding {
    /// The numeric type.
    pub dtype: Dtype,
    /// Whether the most significant byte is first.
    pub big_endian: bool,
}

impl Encoding {
    /// Creates the little-endian encoding of `dtype`.
    pub const fn little_endian(dtype: Dtype) -> Self {
        Self {
            dtype,
            big_endian: false,
        }
    }

    /// Converts samples in this encoding to little-endian, in place.
    pub(crate) fn convert_to_little_endian(self, bytes: &mut [u8]) {
        if !self.big_endian {
            return;
        }
        match self.dtype.size_bytes() {
            2 => map_in_place(bytes, |sample| u16::from_be_bytes(sample).to_le_bytes()),
            4 => map_in_place(bytes, |sample| u32::from_be_bytes(sample).to_le_bytes()),
            8 => map_in_place(bytes, |sample| u64::from_be_bytes(sample).to_le_bytes()),
            _ => {}
        }
    }

    /// Converts samples in this encoding to `f64`.
    pub(crate) fn decode_f64(self, bytes: &[u8]) -> Vec<f64> {
        let mut bytes = bytes.to_vec();
        self.convert_to_little_endian(&mut bytes);
        let mut values = vec![0.0; bytes.len() / self.dtype.size_bytes()];
        self.dtype.convert_to_f64(&bytes, &mut values);
        values
    }

    /// Decodes the field at `offset` in `header`.
    pub(crate) fn decode_field(self, header: &[u8], offset: usize) -> Result<f64> {
        let field = header.get(offset..offset + self.dtype.size_bytes()).with_context(|| {
            format!("its header is truncated: it has {} bytes, but a field starts at offset {offset}", header.len())
        })?;
        Ok(self.decode_f64(field)[0])
    }
}

fn map_in_place<const SIZE: usize>(bytes: &mut [u8], convert: impl Fn([u8; SIZE]) -> [u8; SIZE]) {
    for sample in bytes.as_chunks_mut().0 {
        *sample = convert(*sample);
    }
}

impl FromStr for Encoding {
    type Err = String;

    /// Parses names such as `int16` and `int16be`, and NumPy codes such as `>i2`.
    fn from_str(text: &str) -> Result<Self, String> {
        let lowercase = text.trim().to_ascii_lowercase();
        let big_endian_name = lowercase.strip_prefix('>').or(lowercase.strip_suffix("be"));
        let name = big_endian_name
            .or(lowercase.strip_prefix(['<', '|', '=']))
            .or(lowercase.strip_suffix("le"))
            .unwrap_or(&lowercase)
            .trim_end_matches(['-', '_']);
        match Dtype::ALL
            .into_iter()
            .find(|dtype| name == dtype.name() || name == dtype.short_code())
        {
            Some(dtype) => Ok(Self {
                dtype,
                big_endian: big_endian_name.is_some() && dtype.size_bytes() > 1,
            }),
            None => Err(format!(
                "{text:?} is not one of {}; add \"be\" for big-endian, as in int16be",
                Dtype::ALL.map(Dtype::name).join(", ")
            )),
        }
    }
}

impl fmt::Display for Encoding {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let suffix = if self.big_endian { "be" } else { "" };
        write!(formatter, "{}{suffix}", self.dtype)
    }
}
