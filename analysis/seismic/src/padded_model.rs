//! A velocity model with absorbing boundaries at its sides.

use corral_common::next_fast_len;

use crate::grid::VolumeGrid;

/// The minimum width of the absorbing boundary on each side, in cells.
const PADDING: usize = 32;
/// The attenuation exponent per depth step, `PADDING` cells into the boundary.
const DAMPING: f32 = 0.27;

/// The medium that wavefields are continued through.
///
/// A "node" indexes the surface grid, and a "cell" indexes a padded plane.
pub struct PaddedVelocityModel {
    pub(crate) volume: VolumeGrid,
    /// The number of cells of a padded plane along x and y.
    pub(crate) padded_size: [usize; 2],
    /// The x and y index of the first node in a padded plane.
    corner: [usize; 2],
    /// The slowness half a step below each node of `volume`.
    pub(crate) slowness: Vec<f32>,
    /// The factor by which each cell attenuates a wavefield at each depth step.
    pub(crate) damping: Vec<f32>,
}

impl PaddedVelocityModel {
    /// Returns the number of cells of a padded plane along x and y. A 2-D line is not padded in y.
    pub fn compute_padded_size(volume: &VolumeGrid) -> [usize; 2] {
        let [width, height] = volume.surface.size;
        let pad = |length: usize| next_fast_len(length + 2 * PADDING);
        [pad(width), if height == 1 { 1 } else { pad(height) }]
    }

    /// `slowness` has the value half a depth step below each node of `volume`.
    pub fn new(volume: VolumeGrid, slowness: Vec<f32>) -> Self {
        let size = volume.surface.size;
        let padded_size = Self::compute_padded_size(&volume);
        let corner = [0, 1].map(|axis| (padded_size[axis] - size[axis]) / 2);
        let [x_damping, y_damping] =
            [0, 1].map(|axis| compute_damping_profile(padded_size[axis], corner[axis], size[axis]));
        let damping = y_damping
            .iter()
            .flat_map(|y| x_damping.iter().map(move |x| y * x))
            .collect();
        Self {
            volume,
            padded_size,
            corner,
            slowness,
            damping,
        }
    }

    /// Returns the cell of a surface `node`.
    pub(crate) fn cell_index(&self, node: usize) -> usize {
        let width = self.volume.surface.size[0];
        (node / width + self.corner[1]) * self.padded_size[0] + node % width + self.corner[0]
    }

    /// Returns the slowness of each node at `depth_index`.
    pub(crate) fn slowness_plane(&self, depth_index: usize) -> &[f32] {
        let node_count = self.volume.surface.node_count();
        &self.slowness[depth_index * node_count..][..node_count]
    }

    /// Writes the slowness of each cell at `depth_index`. The padding repeats the edge values.
    pub(crate) fn fill_padded_slowness(&self, depth_index: usize, output: &mut [f32]) {
        let slowness = self.slowness_plane(depth_index);
        let [width, height] = self.volume.surface.size;
        let [left, top] = self.corner;
        for (y, output_row) in output.chunks_exact_mut(self.padded_size[0]).enumerate() {
            let row = &slowness[y.saturating_sub(top).min(height - 1) * width..][..width];
            output_row[..left].fill(row[0]);
            output_row[left..left + width].copy_from_slice(row);
            output_row[left + width..].fill(row[width - 1]);
        }
    }
}

/// Returns a factor for each of `cell_count` cells: 1 for the `node_count` cells from `first_node`,
/// and a Gaussian taper on both sides of them.
fn compute_damping_profile(cell_count: usize, first_node: usize, node_count: usize) -> Vec<f32> {
    (0..cell_count)
        .map(|cell| {
            let before = first_node.saturating_sub(cell);
            let after = (cell + 1).saturating_sub(first_node + node_count);
            (-DAMPING * (before.max(after) as f32 / PADDING as f32).powi(2)).exp()
        })
        .collect()
}
