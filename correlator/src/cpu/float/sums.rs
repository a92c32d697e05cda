//! Means and centered sums of products.

use bytemuck::{Pod, Zeroable};

use crate::cpu::packed_triangle::PackedTriangle;

/// Centered sums over a set of frames.
pub struct FloatSums {
    pub(super) frame_count: u64,
    pub(super) means: Vec<Mean>,
    /// Each pair's sum of products about the means, and each channel's own on the diagonal.
    pub(super) products: PackedTriangle<f64>,
}

/// A mean, represented as `anchor + shift`. The terms stay separate so that the difference of two
/// means loses no precision to a large DC offset.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Mean {
    pub anchor: f64,
    pub shift: f64,
}

impl FloatSums {
    /// Updates the means to include `frame_count` more frames whose means are `other_means`.
    ///
    /// Writes each channel's difference of means to `deltas` and returns `weight`. The caller must
    /// add `weight * deltas[i] * deltas[j]` to each sum of products (Chan, Golub and LeVeque's
    /// pairwise update).
    pub(super) fn merge_means(
        &mut self,
        frame_count: u64,
        other_means: &[Mean],
        deltas: &mut [f64],
    ) -> f64 {
        if self.frame_count == 0 {
            let channel_count = self.means.len();
            self.means.copy_from_slice(&other_means[..channel_count]);
        }
        let fraction = frame_count as f64 / (self.frame_count + frame_count) as f64;
        for ((mean, other), delta) in self.means.iter_mut().zip(other_means).zip(deltas) {
            *delta = (other.anchor - mean.anchor) + (other.shift - mean.shift);
            mean.shift += *delta * fraction;
        }
        let weight = self.frame_count as f64 * fraction;
        self.frame_count += frame_count;
        weight
    }
}
