//! Tricubic Lagrange interpolation. A position outside the volume is clamped to its edge.

use glam::{Vec3A, Vec4};

/// A cubic uses one voxel before a position's own voxel, and two after it.
const PADDING_BEFORE: usize = 1;
const PADDING_AFTER: usize = 2;
const PADDING: usize = PADDING_BEFORE + PADDING_AFTER;

/// Interpolates the most recently loaded volume. Positions are in voxels.
pub struct Interpolator {
    size: [usize; 3],
    max_position: Vec3A,
    /// The volume, with its edge voxels repeated along each axis.
    padded: Vec<f32>,
}

impl Interpolator {
    pub fn new(size: [usize; 3]) -> Self {
        Self {
            size,
            max_position: Vec3A::from(size.map(|length| (length - 1) as f32)),
            padded: Vec::new(),
        }
    }

    pub fn load_volume(&mut self, volume: &[f32]) {
        let [width, height, depth] = self.size;
        let iter_source_indices = |length: usize| {
            (0..length + PADDING)
                .map(move |index| index.saturating_sub(PADDING_BEFORE).min(length - 1))
        };
        self.padded.clear();
        for z in iter_source_indices(depth) {
            for y in iter_source_indices(height) {
                let row = &volume[(z * height + y) * width..][..width];
                self.padded.push(row[0]);
                self.padded.extend_from_slice(row);
                self.padded.extend([row[width - 1]; PADDING_AFTER]);
            }
        }
    }

    /// Returns whether `position` is inside the volume, and at least `margin` from its edges.
    #[inline(always)]
    pub fn contains_position(&self, position: Vec3A, margin: Vec3A) -> bool {
        (position.cmpge(margin) & position.cmple(self.max_position - margin)).all()
    }

    #[inline(always)]
    pub fn interpolate_at(&self, position: Vec3A) -> f32 {
        let position = position.clamp(Vec3A::ZERO, self.max_position);
        let voxel = position.as_ivec3();
        let weights = compute_lagrange_weights(position - voxel.as_vec3a());
        let width = self.size[0] + PADDING;
        let height = self.size[1] + PADDING;
        let start = (voxel.z as usize * height + voxel.y as usize) * width + voxel.x as usize;
        // Reduces the 4 x 4 x 4 neighbourhood along y and z, with x in the vector's lanes.
        let mut sum = Vec4::ZERO;
        for (z, plane_weights) in weights.iter().enumerate() {
            let plane = &self.padded[start + z * height * width..][..3 * width + 4];
            let row = |y: usize| Vec4::from_slice(&plane[y * width..]) * weights[y].y;
            sum += ((row(0) + row(1)) + (row(2) + row(3))) * plane_weights.z;
        }
        sum.dot(Vec4::from(weights.map(|weight| weight.x)))
    }
}

/// Returns each axis's weights for the voxels at -1, 0, 1 and 2, given the fractional position `t`.
#[inline(always)]
fn compute_lagrange_weights(t: Vec3A) -> [Vec3A; 4] {
    let outer = (t + 1.0) * (t - 2.0) * 0.5;
    let inner = t * (t - 1.0) * (1.0 / 6.0);
    [
        inner * (2.0 - t),
        outer * (t - 1.0),
        -outer * t,
        inner * (t + 1.0),
    ]
}
