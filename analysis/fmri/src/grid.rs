//! The geometry of a volume.

use std::array::from_fn;

use glam::{DAffine3, DMat3, DVec3};
use serde::{Deserialize, Serialize};

/// A volume's size, and its position in space.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct VoxelGrid {
    /// The number of voxels along x, y and z.
    pub size: [usize; 3],
    /// The rows of the affine map from voxel indices to millimetres.
    pub affine: [[f64; 4]; 3],
}

impl VoxelGrid {
    /// Returns the size of a voxel in millimetres, or `None` if the affine map is singular.
    pub fn spacing(&self) -> Option<[f64; 3]> {
        let axes = self.centred_affine().matrix3;
        if !axes.determinant().is_normal() {
            return None;
        }
        Some(from_fn(|axis| axes.col(axis).length()))
    }

    /// Returns the map from voxel indices to millimetres from the centre of the grid.
    pub(crate) fn centred_affine(&self) -> DAffine3 {
        let axes = DMat3::from_cols_array_2d(&from_fn(|axis| self.affine.map(|row| row[axis])));
        let centre = DVec3::from(self.size.map(|length| (length - 1) as f64 / 2.0));
        DAffine3::from_mat3_translation(axes, -axes * centre)
    }

    /// Yields every `stride`-th voxel along each axis, at least `margin` voxels from the edges.
    pub(crate) fn iter_voxels(
        &self,
        margin: [usize; 3],
        stride: usize,
    ) -> impl Iterator<Item = [usize; 3]> + use<> {
        let [xs, ys, zs] =
            from_fn(|axis| (margin[axis]..self.size[axis] - margin[axis]).step_by(stride));
        zs.flat_map(move |z| ys.clone().map(move |y| (y, z)))
            .flat_map(move |(y, z)| xs.clone().map(move |x| [x, y, z]))
    }
}
