//! Resamples a velocity model onto the migration grid.

use serde::{Deserialize, Serialize};

use crate::grid::VolumeGrid;

/// The grid on which a velocity model is sampled. Arrays are `[x, y, z]`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct VelocityGrid {
    /// The position of the first sample.
    pub origin: [f64; 3],
    /// The distance between samples.
    pub spacing: [f64; 3],
    /// The number of samples.
    pub size: [usize; 3],
}

/// The two samples on either side of a position along one axis.
#[derive(Clone, Copy)]
struct Bracket {
    indices: [usize; 2],
    /// The weight of the second sample.
    weight: f32,
}

impl Bracket {
    /// Interpolates linearly between the values that `value_at` returns for the two indices.
    fn interpolate(self, value_at: impl Fn(usize) -> f32) -> f32 {
        let [first, second] = self.indices.map(value_at);
        first + (second - first) * self.weight
    }
}

impl VelocityGrid {
    /// A `position` outside the model is clamped to its edge.
    fn find_bracket(&self, axis: usize, position: f64) -> Bracket {
        let max_index = (self.size[axis] - 1) as f64;
        let index = ((position - self.origin[axis]) / self.spacing[axis]).clamp(0.0, max_index);
        Bracket {
            indices: [index as usize, index.ceil() as usize],
            weight: index.fract() as f32,
        }
    }

    /// Interpolates `slowness`, which is sampled on this grid, trilinearly at `depth_offset` depth
    /// steps below each node of `volume`.
    pub fn interpolate_slowness(
        &self,
        slowness: &[f32],
        volume: &VolumeGrid,
        depth_offset: f64,
    ) -> Vec<f32> {
        let surface = &volume.surface;
        let [width, height, _] = self.size;
        let [x_brackets, y_brackets]: [Vec<Bracket>; 2] = [0, 1].map(|axis| {
            (0..surface.size[axis])
                .map(|index| surface.origin[axis] + index as f64 * surface.spacing[axis])
                .map(|position| self.find_bracket(axis, position))
                .collect()
        });
        let mut output = Vec::with_capacity(volume.depth_count * surface.node_count());
        for depth_index in 0..volume.depth_count {
            let depth = (depth_index as f64 + depth_offset) * volume.depth_step;
            let z_bracket = self.find_bracket(2, depth);
            for y_bracket in &y_brackets {
                let interpolate_yz = |x: usize| {
                    z_bracket.interpolate(|z| {
                        y_bracket.interpolate(|y| slowness[(z * height + y) * width + x])
                    })
                };
                output.extend(
                    x_brackets
                        .iter()
                        .map(|x_bracket| x_bracket.interpolate(interpolate_yz)),
                );
            }
        }
        output
    }
}
