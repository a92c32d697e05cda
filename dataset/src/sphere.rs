//! The voxels within a sphere, for `--seed-sphere`.

use std::fmt;
use std::str::FromStr;

use anyhow::Result;
use corral_common::bail_usage;
use serde::{Deserialize, Serialize};

use crate::grid_resampling::{apply_affine, invert_affine};
use crate::recording::Recording;

/// A sphere in the space of an image's affine, such as MNI space. Lengths are in millimetres.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sphere {
    /// The x, y and z of the centre.
    pub center: [f64; 3],
    /// The radius, which may be 0.
    pub radius: f64,
}

impl FromStr for Sphere {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse_cell = |cell: &str| {
            let number = cell.trim().replace('−', "-").parse::<f64>().ok()?;
            number.is_finite().then_some(number)
        };
        let numbers: Option<Vec<f64>> = text.split(',').map(parse_cell).collect();
        match numbers.as_deref() {
            Some(&[x, y, z, radius]) if radius >= 0.0 => Ok(Self {
                center: [x, y, z],
                radius,
            }),
            _ => Err("write x, y, z and a radius of 0 or more, in mm, such as 0,-52,26,8"),
        }
    }
}

impl fmt::Display for Sphere {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let [x, y, z] = self.center;
        write!(formatter, "{} mm of ({x}, {y}, {z})", self.radius)
    }
}

impl Sphere {
    /// Returns the indices of the channels of `recording` whose voxels have their centre in the
    /// sphere, or contain its centre. There is at least one.
    pub fn select_channels(&self, recording: &Recording) -> Result<Vec<usize>> {
        let grid = recording.image.as_ref();
        let (Some(grid), true) = (grid, recording.channels_are_voxels) else {
            bail_usage!(
                "--seed-sphere needs the voxels of a NIfTI file, and the input is {}",
                recording.format
            );
        };
        let affine = grid.compute_millimetre_affine();
        let Some((affine, inverse)) = affine.zip(affine.as_ref().and_then(invert_affine)) else {
            bail_usage!(
                "--seed-sphere is in millimetres, but the input has no valid sform or qform"
            );
        };
        let central_voxel = apply_affine(&inverse, self.center).map(f64::round_ties_even);
        let [width, height] = [grid.size[0], grid.size[1]];
        let mut indices = Vec::new();
        for (index, channel) in recording.info.channels.iter().enumerate() {
            let row = channel.column / width;
            let voxel = [channel.column % width, row % height, row / height];
            let voxel = voxel.map(|coordinate| coordinate as f64);
            let position = apply_affine(&affine, voxel);
            let [x, y, z] = [0, 1, 2].map(|axis| position[axis] - self.center[axis]);
            if x * x + y * y + z * z <= self.radius * self.radius || voxel == central_voxel {
                indices.push(index);
            }
        }
        if indices.is_empty() {
            bail_usage!(
                "--seed-sphere selects no voxel: none of the input, or of --mask, is within {self}, \
                 which is voxel {central_voxel:?} of {:?}\n  \
                 help: give millimetres in the space of the image, not voxel indices",
                grid.size
            );
        }
        Ok(indices)
    }
}
