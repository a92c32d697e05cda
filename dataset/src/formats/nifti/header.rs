//! The header of NIfTI-1 and NIfTI-2.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};

use super::timing::{TimeOffset, TimeStep};
use crate::channel::Channel;
use crate::dtype::Dtype::{Float32, Float64, Int16, Int32, Int64, Uint8};
use crate::dtype::{Dtype, Encoding};
use crate::image::{ImageGrid, NIFTI_DTYPES, NIFTI_TIME_UNIT_MASK, NiftiGeometry};
use crate::storage::ReadAt;

const CIFTI_INTENT_CODES: Range<f64> = 3000.0..3100.0;

/// The offset and the element type of a header field, in NIfTI-1 and in NIfTI-2.
type Field = [(usize, Dtype); 2];
const DATATYPE: Field = [(70, Int16), (12, Int16)];
const DIM: Field = [(40, Int16), (16, Int64)];
const INTENT_CODE: Field = [(68, Int16), (504, Int32)];
const PIXDIM: Field = [(76, Float32), (104, Float64)];
const VOX_OFFSET: Field = [(108, Float32), (168, Int64)];
const SLOPE_AND_INTERCEPT: Field = [(112, Float32), (176, Float64)];
const XYZT_UNITS: Field = [(123, Uint8), (500, Int32)];
const TOFFSET: Field = [(136, Float32), (216, Float64)];
const FORM_CODES: Field = [(252, Int16), (344, Int32)];
const QUATERNION: Field = [(256, Float32), (352, Float64)];
const SFORM: Field = [(280, Float32), (400, Float64)];

fn replace_non_finite(value: f64) -> f64 {
    if value.is_finite() { value } else { 0.0 }
}

/// The discriminant is the index into a [`Field`].
#[derive(Clone, Copy, PartialEq)]
enum Version {
    Nifti1,
    Nifti2,
}

impl Version {
    /// The header size, which is also the value of its first field.
    fn header_bytes(self) -> u32 {
        match self {
            Self::Nifti1 => 348,
            Self::Nifti2 => 540,
        }
    }

    fn magic_offset(self) -> usize {
        match self {
            Self::Nifti1 => 344,
            Self::Nifti2 => 4,
        }
    }
}

pub struct Header {
    bytes: Vec<u8>,
    version: Version,
    big_endian: bool,
}

impl Header {
    pub fn read(source: &dyn ReadAt) -> Result<Self> {
        let size_field = source.read_to_vec(0, 4)?;
        let version = [Version::Nifti1, Version::Nifti2]
            .into_iter()
            .find(|version| {
                let size = version.header_bytes();
                size_field == size.to_le_bytes() || size_field == size.to_be_bytes()
            })
            .context("it does not start as a NIfTI file does")?;
        let bytes = source.read_to_vec(0, version.header_bytes().into())?;
        let has_magic = matches!(
            bytes[version.magic_offset()..],
            [b'n', b'+' | b'i', b'1' | b'2', 0, ..]
        );
        ensure!(
            has_magic,
            "it is an Analyze file, or corrupt\n  help: convert it to NIfTI"
        );
        Ok(Self {
            bytes,
            version,
            big_endian: size_field[0] == 0,
        })
    }

    /// The magic is `n+1` if the samples follow the header, and `ni1` if they are in an `.img` file.
    pub fn is_single_file(&self) -> bool {
        self.bytes[self.version.magic_offset() + 1] == b'+'
    }

    fn read_array<const LENGTH: usize>(&self, field: Field) -> [f64; LENGTH] {
        let (offset, dtype) = field[self.version as usize];
        let encoding = Encoding {
            dtype,
            big_endian: self.big_endian,
        };
        let values = encoding.decode_f64(&self.bytes[offset..][..LENGTH * dtype.size_bytes()]);
        std::array::from_fn(|index| values[index])
    }

    fn read_scalar(&self, field: Field) -> f64 {
        let [value] = self.read_array(field);
        value
    }

    pub fn parse_encoding(&self) -> Result<Encoding> {
        let code = self.read_scalar(DATATYPE) as i16;
        let Some(&(_, dtype)) = NIFTI_DTYPES
            .iter()
            .find(|(known_code, _)| *known_code == code)
        else {
            bail!("its voxels are of type {code}, which is not a plain number")
        };
        Ok(Encoding {
            dtype,
            big_endian: self.big_endian,
        })
    }

    pub fn is_cifti(&self) -> bool {
        self.version == Version::Nifti2
            && CIFTI_INTENT_CODES.contains(&self.read_scalar(INTENT_CODE))
    }

    /// Four bytes of extension flags follow the header.
    fn get_extensions_offset(&self) -> u64 {
        u64::from(self.version.header_bytes()) + 4
    }

    pub fn get_data_offset(&self) -> u64 {
        let offset = self.read_scalar(VOX_OFFSET) as u64;
        if self.is_single_file() {
            offset.max(self.get_extensions_offset())
        } else {
            offset
        }
    }

    /// Returns the contents of the first extension with `code`.
    pub fn read_extension(&self, source: &dyn ReadAt, code: i32) -> Result<Option<Vec<u8>>> {
        let encoding = Encoding {
            dtype: Int32,
            big_endian: self.big_endian,
        };
        let mut offset = self.get_extensions_offset();
        while offset + 8 <= self.get_data_offset() {
            // An extension starts with its size, which includes these 8 bytes, and its code.
            let fields = encoding.decode_f64(&source.read_to_vec(offset, 8)?);
            let Some(content_bytes) = (fields[0] as u64).checked_sub(8) else {
                break;
            };
            if fields[1] == f64::from(code) {
                return source.read_to_vec(offset + 8, content_bytes).map(Some);
            }
            offset += 8 + content_bytes;
        }
        Ok(None)
    }

    /// Returns the lengths along x, y, z, time and three more axes.
    pub fn parse_lengths(&self) -> [u64; 7] {
        let [axis_count, lengths @ ..] = self.read_array::<8>(DIM);
        std::array::from_fn(|axis| {
            if (axis as f64) < axis_count {
                lengths[axis] as u64
            } else {
                1
            }
        })
    }

    /// Recovers the decimal that was typed: 1.35, and not the nearest float32.
    fn recover_decimal(&self, value: f64) -> Result<f64> {
        Ok(match self.version {
            Version::Nifti1 => (value as f32).to_string().parse()?,
            Version::Nifti2 => value,
        })
    }

    fn get_time_unit_code(&self) -> u8 {
        self.read_scalar(XYZT_UNITS) as u8 & NIFTI_TIME_UNIT_MASK
    }

    /// Returns `None` if the unit is unset, or is not a time.
    fn get_units_per_second(&self) -> Option<f64> {
        match self.get_time_unit_code() {
            8 => Some(1.0),
            16 => Some(1e3),
            24 => Some(1e6),
            _ => None,
        }
    }

    pub fn parse_time_offset(&self) -> Result<TimeOffset> {
        Ok(TimeOffset {
            value: self.recover_decimal(replace_non_finite(self.read_scalar(TOFFSET)))?,
            units_per_second: self.get_units_per_second(),
        })
    }

    pub fn parse_time_step(&self) -> Result<TimeStep> {
        let [.., length] = self.read_array::<5>(PIXDIM);
        let length = self.recover_decimal(length)?;
        Ok(match self.get_units_per_second() {
            _ if !length.is_normal() || length < 0.0 => TimeStep::Missing,
            Some(units_per_second) => TimeStep::Time {
                length,
                units_per_second,
            },
            None if self.get_time_unit_code() != 0 => TimeStep::OtherUnit,
            // Writers store 1 with no unit when they do not know the repetition time.
            None if length == 1.0 => TimeStep::Missing,
            None => TimeStep::WithoutUnit(length),
        })
    }

    /// Returns a channel with the calibration of every voxel.
    pub fn create_channel_template(&self) -> Channel {
        let [slope, intercept] = self.read_array(SLOPE_AND_INTERCEPT);
        Channel::new(0, "").with_calibration(slope, replace_non_finite(intercept), "")
    }

    pub fn create_grid(&self) -> ImageGrid {
        let [x, y, z, ..] = self.parse_lengths();
        ImageGrid {
            size: [x, y, z].map(|length| length as usize).into(),
            affine: self
                .compute_affine()
                .filter(|affine| affine.as_flattened().iter().all(|value| value.is_finite())),
            geometry: Some(self.parse_geometry()),
            mask: None,
        }
    }

    fn parse_geometry(&self) -> NiftiGeometry {
        NiftiGeometry {
            pixdim: self.read_array(PIXDIM).map(replace_non_finite),
            units: self.read_scalar(XYZT_UNITS) as u8,
            form_codes: self.read_array(FORM_CODES),
            quaternion: self.read_array(QUATERNION).map(replace_non_finite),
            sform: self.read_array(SFORM).map(replace_non_finite),
        }
    }

    /// Returns the sform matrix or, if the file has none, the matrix of its qform quaternion.
    fn compute_affine(&self) -> Option<[[f64; 4]; 3]> {
        let [has_qform, has_sform] = self.read_array(FORM_CODES).map(|code| code > 0.0);
        if has_sform {
            return Some(bytemuck::cast(self.read_array::<12>(SFORM)));
        }
        if !has_qform {
            return None;
        }
        // The names are the NIfTI standard's: a unit quaternion (a, b, c, d) and a translation.
        let [b, c, d, x, y, z] = self.read_array(QUATERNION);
        let a = (1.0 - b * b - c * c - d * d).max(0.0).sqrt();
        let [qfac, dx, dy, dz] = self.read_array(PIXDIM);
        let dz = if qfac < 0.0 { -dz } else { dz };
        Some([
            [
                (a * a + b * b - c * c - d * d) * dx,
                2.0 * (b * c - a * d) * dy,
                2.0 * (b * d + a * c) * dz,
                x,
            ],
            [
                2.0 * (b * c + a * d) * dx,
                (a * a + c * c - b * b - d * d) * dy,
                2.0 * (c * d - a * b) * dz,
                y,
            ],
            [
                2.0 * (b * d - a * c) * dx,
                2.0 * (c * d + a * b) * dy,
                (a * a + d * d - b * b - c * c) * dz,
                z,
            ],
        ])
    }
}
