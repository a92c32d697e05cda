//! An orthonormal basis of the confounds, and the residuals of a regression on it.

use corral_simd::{Isa, LANES};

use crate::cascade::Vector;

/// A confound adds nothing if the earlier ones and the cleaning leave this fraction of its norm.
const DEPENDENCE_TOLERANCE: f64 = 1e-11;

/// Orthonormal vectors with zero mean, each with one value for each retained frame.
#[derive(Default)]
pub struct ConfoundBasis {
    vectors: Vec<Vec<f64>>,
}

impl ConfoundBasis {
    /// Extends the basis to span `confound`, minus its mean. `original_norm` is its norm before it
    /// was cleaned.
    pub(super) fn add_confound(&mut self, mut confound: Vec<f64>, original_norm: f64) {
        // The second pass of Gram-Schmidt removes the rounding errors of the first.
        for _ in 0..2 {
            let mean = confound.iter().sum::<f64>() / confound.len() as f64;
            confound.iter_mut().for_each(|value| *value -= mean);
            for vector in &self.vectors {
                let coefficient = compute_dot_product(vector, &confound);
                for (value, element) in confound.iter_mut().zip(vector) {
                    *value -= coefficient * element;
                }
            }
        }
        let norm = compute_dot_product(&confound, &confound).sqrt();
        if norm > DEPENDENCE_TOLERANCE * original_norm {
            self.vectors
                .push(confound.iter().map(|value| value / norm).collect());
        }
    }

    /// Returns the number of linearly independent confounds.
    pub fn rank(&self) -> usize {
        self.vectors.len()
    }

    /// Returns the vectors as [`SegmentCleaner::new`](super::SegmentCleaner::new) takes them: two
    /// at a time, interleaved. An odd one is paired with zeros.
    pub fn interleave_pairs(&self) -> Vec<[f64; 2]> {
        let mut values = Vec::new();
        for pair in self.vectors.chunks(2) {
            let get_second = |frame: usize| pair.get(1).map_or(0.0, |vector| vector[frame]);
            let first = pair[0].iter().enumerate();
            values.extend(first.map(|(frame, &value)| [value, get_second(frame)]));
        }
        values
    }
}

pub(super) fn compute_dot_product(left: &[f64], right: &[f64]) -> f64 {
    left.iter().zip(right).map(|(x, y)| x * y).sum()
}

/// Subtracts from `series` its projection on `basis`, a [`ConfoundBasis::interleave_pairs`].
pub(super) fn subtract_projection(basis: &[[f64; 2]], series: &mut [Vector], isa: Isa) {
    isa.dispatch_simd(
        #[inline(always)]
        || {
            // Two vectors at a time give enough independent sums to hide the latency of each.
            for pair in basis.chunks_exact(series.len()) {
                let mut first_sums: Vector = [0.0; LANES];
                let mut second_sums: Vector = [0.0; LANES];
                for (frame, &[first, second]) in series.iter().zip(pair) {
                    for lane in 0..LANES {
                        first_sums[lane] = frame[lane].mul_add(first, first_sums[lane]);
                    }
                    for lane in 0..LANES {
                        second_sums[lane] = frame[lane].mul_add(second, second_sums[lane]);
                    }
                }
                for (frame, &[first, second]) in series.iter_mut().zip(pair) {
                    for lane in 0..LANES {
                        let partial = first_sums[lane].mul_add(-first, frame[lane]);
                        frame[lane] = second_sums[lane].mul_add(-second, partial);
                    }
                }
            }
        },
    );
}
