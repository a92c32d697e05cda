//! The grid of a recording whose channels are pixels or voxels, and NIfTI output on that grid.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result};
use bytemuck::bytes_of;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};

use crate::dtype::Dtype;

/// The NIfTI `datatype` code of each sample type.
pub const NIFTI_DTYPES: [(i16, Dtype); 10] = [
    (2, Dtype::Uint8),
    (4, Dtype::Int16),
    (8, Dtype::Int32),
    (16, Dtype::Float32),
    (64, Dtype::Float64),
    (256, Dtype::Int8),
    (512, Dtype::Uint16),
    (768, Dtype::Uint32),
    (1024, Dtype::Int64),
    (1280, Dtype::Uint64),
];
/// The bits of the NIfTI `xyzt_units` field that hold the time unit.
pub const NIFTI_TIME_UNIT_MASK: u8 = 0x38;
const NIFTI_SPACE_UNIT_MASK: u8 = 0x07;
const NIFTI_UNIT_METRE: u8 = 1;
const NIFTI_UNIT_MILLIMETRE: u8 = 2;
const NIFTI_UNIT_MICROMETRE: u8 = 3;
const NIFTI_UNIT_SECOND: u8 = 8;
/// The `sform_code` of coordinates that are aligned with another image.
const NIFTI_ALIGNED_FORM_CODE: f64 = 2.0;
const NIFTI1_HEADER_BYTES: i32 = 348;
/// The header, and four bytes that say that no extensions follow.
const NIFTI1_DATA_OFFSET: usize = 352;

/// The pixel or voxel grid of one frame.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ImageGrid {
    /// The length along x, y and, for a volume, z. x varies fastest.
    pub size: Vec<usize>,
    /// Maps voxel coordinates to millimetres or, for a seismic model, to metres.
    pub affine: Option<[[f64; 4]; 3]>,
    /// Present if the input is a NIfTI file.
    pub geometry: Option<NiftiGeometry>,
    /// The voxel index ranges that a volume series is restricted to. `None` selects all voxels.
    pub mask: Option<Vec<Range<usize>>>,
}

/// The spatial fields of a NIfTI header, which are copied to output images.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NiftiGeometry {
    /// The handedness (`qfac`), followed by the voxel size along x, y and z.
    pub pixdim: [f64; 4],
    /// The `xyzt_units` field.
    pub units: u8,
    /// `qform_code` and `sform_code`.
    #[serde(rename = "codes")]
    pub(crate) form_codes: [f64; 2],
    /// `quatern_b` to `quatern_d`, and `qoffset_x` to `qoffset_z`.
    pub(crate) quaternion: [f64; 6],
    /// `srow_x`, `srow_y` and `srow_z`.
    #[serde(rename = "matrix")]
    pub(crate) sform: [f64; 12],
}

impl NiftiGeometry {
    const UNSPECIFIED: Self = Self {
        pixdim: [1.0; 4],
        units: 0,
        form_codes: [0.0; 2],
        quaternion: [0.0; 6],
        sform: [0.0; 12],
    };

    /// Returns the length of the spatial unit. An unspecified unit is a millimetre.
    pub fn millimetres_per_unit(&self) -> f64 {
        match self.units & NIFTI_SPACE_UNIT_MASK {
            NIFTI_UNIT_METRE => 1e3,
            NIFTI_UNIT_MICROMETRE => 1e-3,
            _ => 1.0,
        }
    }
}

impl ImageGrid {
    /// Creates a grid without spatial metadata.
    pub(crate) fn from_size(size: Vec<usize>) -> Self {
        Self {
            size,
            ..Self::default()
        }
    }

    /// Creates the grid of a volume. `affine` maps voxel coordinates to millimetres.
    pub fn from_affine(size: [usize; 3], affine: [[f64; 4]; 3]) -> Self {
        let [x, y, z] = [0, 1, 2].map(|axis| {
            let squares = affine.iter().map(|row| row[axis] * row[axis]);
            squares.sum::<f64>().sqrt()
        });
        let geometry = NiftiGeometry {
            pixdim: [1.0, x, y, z],
            units: NIFTI_UNIT_MILLIMETRE,
            form_codes: [0.0, NIFTI_ALIGNED_FORM_CODE],
            sform: bytemuck::cast(affine),
            ..NiftiGeometry::UNSPECIFIED
        };
        Self {
            size: size.into(),
            affine: Some(affine),
            geometry: Some(geometry),
            mask: None,
        }
    }

    /// Returns the affine of a NIfTI volume, converted from the header's unit to millimetres.
    pub(crate) fn compute_millimetre_affine(&self) -> Option<[[f64; 4]; 3]> {
        let scale = self.geometry.as_ref()?.millimetres_per_unit();
        Some(self.affine?.map(|row| row.map(|element| element * scale)))
    }

    /// Converts a flat voxel index to a coordinate along each axis.
    pub fn unravel_index(&self, voxel_index: usize) -> Vec<usize> {
        let mut remaining = voxel_index;
        let mut coordinates = Vec::with_capacity(self.size.len());
        for length in &self.size {
            coordinates.push(remaining % length);
            remaining /= length;
        }
        coordinates
    }

    /// Returns the number of voxels in the grid, regardless of the mask.
    pub fn voxel_count(&self) -> usize {
        self.size.iter().product()
    }

    /// Returns the flat indices of the voxels in the mask, or of all voxels if there is no mask.
    pub fn masked_voxels(&self) -> impl Iterator<Item = usize> + use<> {
        let all_voxels = 0..self.voxel_count();
        self.mask
            .clone()
            .unwrap_or_else(|| vec![all_voxels])
            .into_iter()
            .flatten()
    }

    /// Returns whether the grid is 3-D, and its lengths and `frame_count` fit NIfTI-1's `int16`.
    pub fn fits_nifti(&self, frame_count: u64) -> bool {
        let max_length = i16::MAX as u64;
        self.size.len() == 3
            && frame_count <= max_length
            && self.size.iter().all(|&length| length as u64 <= max_length)
    }

    /// Encodes a NIfTI-1 header. `interval_seconds` is the time between frames, if they are times.
    pub fn encode_nifti_header(
        &self,
        dtype: Dtype,
        frame_count: u64,
        interval_seconds: Option<f64>,
    ) -> Vec<u8> {
        let geometry = self
            .geometry
            .as_ref()
            .unwrap_or(&NiftiGeometry::UNSPECIFIED);
        let axis_count = if frame_count > 1 { 4 } else { 3 };
        let [x, y, z] = [0, 1, 2].map(|axis| self.size[axis] as i16);
        let dim = [axis_count, x, y, z, frame_count as i16, 1, 1, 1];
        let datatype = NIFTI_DTYPES
            .iter()
            .find(|entry| entry.1 == dtype)
            .map_or(0, |entry| entry.0);
        let bitpix = 8 * dtype.size_bytes() as i16;
        let [qfac, x_step, y_step, z_step] = geometry.pixdim;
        let pixdim = [
            qfac,
            x_step,
            y_step,
            z_step,
            interval_seconds.unwrap_or(1.0),
            1.0,
            1.0,
            1.0,
        ];
        let time_unit = if interval_seconds.is_some() {
            NIFTI_UNIT_SECOND
        } else {
            0
        };

        let mut header = vec![0; NIFTI1_DATA_OFFSET];
        let mut write_field =
            |offset: usize, bytes: &[u8]| header[offset..][..bytes.len()].copy_from_slice(bytes);
        write_field(0, bytes_of(&NIFTI1_HEADER_BYTES));
        write_field(40, bytes_of(&dim));
        write_field(70, bytes_of(&datatype));
        write_field(72, bytes_of(&bitpix));
        write_field(76, bytes_of(&pixdim.map(|value| value as f32)));
        write_field(108, bytes_of(&(NIFTI1_DATA_OFFSET as f32)));
        write_field(123, &[(geometry.units & NIFTI_SPACE_UNIT_MASK) | time_unit]);
        write_field(252, bytes_of(&geometry.form_codes.map(|code| code as i16)));
        write_field(
            256,
            bytes_of(&geometry.quaternion.map(|value| value as f32)),
        );
        write_field(280, bytes_of(&geometry.sform.map(|value| value as f32)));
        write_field(344, b"n+1");
        header
    }

    /// Writes a `.nii.gz` file. `write_samples` writes the samples that follow the header.
    pub fn write_nifti(
        &self,
        path: &Path,
        dtype: Dtype,
        frame_count: u64,
        write_samples: impl FnOnce(&mut dyn Write) -> Result<()>,
    ) -> Result<()> {
        let write_file = || -> Result<()> {
            let file = BufWriter::new(File::create(path)?);
            let mut encoder = GzEncoder::new(file, Compression::fast());
            encoder.write_all(&self.encode_nifti_header(dtype, frame_count, None))?;
            write_samples(&mut encoder)?;
            encoder.finish()?.flush()?;
            Ok(())
        };
        write_file().with_context(|| {
            format!(
                "cannot write {}",
                path.file_name().unwrap_or_default().display()
            )
        })
    }
}
