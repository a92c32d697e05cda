//! Vectors that hold one sample of several voxels, one voxel in each SIMD lane.

/// The number of voxels that are processed together.
pub const LANES: usize = 16;

/// One value for each of [`LANES`] voxels.
pub type LaneVector = [f64; LANES];

/// Unlike [`f64::min`], this compiles to one instruction. It returns `b` if either is NaN.
#[inline(always)]
pub fn min(a: f64, b: f64) -> f64 {
    if a < b { a } else { b }
}

/// Unlike [`f64::max`], this compiles to one instruction. It returns `b` if either is NaN.
#[inline(always)]
pub fn max(a: f64, b: f64) -> f64 {
    if a > b { a } else { b }
}
