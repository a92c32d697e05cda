//! A histogram of pair strengths, from which the tiles of a large matrix get a common threshold
//! for a density criterion.

use crate::edge_rule::EdgeRule;

/// A bin holds the strengths whose `f32` bits are equal after this right shift, which gives 512
/// bins per octave.
const BIN_SHIFT: u32 = 14;
/// The shifted bits of 1/256, the lower edge of bin 0.
const FIRST_BIN_BITS: u32 = (1.0_f32 / 256.0).to_bits() >> BIN_SHIFT;
/// Covers the 12 octaves from 1/256 to 16. Strengths outside that range go to the nearest bin.
const STRENGTH_BIN_COUNT: usize = 12 * 512;
const NAN_BIN: usize = STRENGTH_BIN_COUNT;
/// The length of a histogram: the strength bins, followed by one bin for NaN.
pub const HISTOGRAM_BIN_COUNT: usize = STRENGTH_BIN_COUNT + 1;

impl EdgeRule {
    /// Counts the `correlations` by strength.
    pub fn compute_histogram(&self, correlations: &[f32]) -> Vec<u32> {
        let mut counts = vec![0; HISTOGRAM_BIN_COUNT];
        for &r in correlations {
            // The bits are signed, so that negative strengths are clamped to bin 0.
            let bits = self.sign.strength(r).to_bits() as i32 >> BIN_SHIFT;
            let bin = (bits - FIRST_BIN_BITS as i32).clamp(0, STRENGTH_BIN_COUNT as i32 - 1);
            counts[if r.is_nan() { NAN_BIN } else { bin as usize }] += 1;
        }
        counts
    }

    /// Returns a strength that every edge exceeds, and few other pairs do.
    ///
    /// `histogram` is the sum of every tile's [`Self::compute_histogram`].
    pub fn find_density_threshold(&self, histogram: &[u64]) -> f32 {
        let counts = &histogram[..STRENGTH_BIN_COUNT];
        let pair_count = counts.iter().sum::<u64>();
        let edge_count = self.max_edge_count(pair_count as usize) as u64;
        let mut cumulative_count = 0;
        for bin in (1..STRENGTH_BIN_COUNT).rev() {
            cumulative_count += counts[bin];
            if cumulative_count >= edge_count {
                return f32::from_bits((FIRST_BIN_BITS + bin as u32) << BIN_SHIFT).next_down();
            }
        }
        0.0
    }
}
