//! Pearson's r of each lane with one seed series.

use corral_simd::{Isa, LANES};

use crate::cascade::Vector;

/// One channel's correlation with the seed in one window.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SeedCorrelation {
    /// Pearson's r. It is NaN if the seed is constant or not finite.
    Value(f64),
    /// The channel is constant.
    Flat,
    /// The channel has a non-finite sample.
    NonFinite,
}

/// Correlates each lane of `window` with `seed`, which has the same length.
pub fn correlate_with_seed(window: &[Vector], seed: &[f64], isa: Isa) -> [SeedCorrelation; LANES] {
    // Subtracting the first frame keeps the sums precise, and makes those of a constant exactly 0.
    let origin = window[0];
    let mut totals: [Vector; 3] = [[0.0; LANES]; 3];
    let mut seed_sum = 0.0_f64;
    let mut seed_squares = 0.0_f64;
    isa.dispatch_simd(
        #[inline(always)]
        || {
            let [mut sums, mut squares, mut products] = totals;
            for (frame, seed_sample) in window.iter().zip(seed) {
                let seed_offset = seed_sample - seed[0];
                seed_sum += seed_offset;
                seed_squares += seed_offset * seed_offset;
                for lane in 0..LANES {
                    let offset = frame[lane] - origin[lane];
                    sums[lane] += offset;
                    squares[lane] = offset.mul_add(offset, squares[lane]);
                    products[lane] = offset.mul_add(seed_offset, products[lane]);
                }
            }
            totals = [sums, squares, products];
        },
    );
    let [sums, squares, products] = totals;
    let count = window.len() as f64;
    let seed_norm = (seed_squares - seed_sum * seed_sum / count).sqrt();
    std::array::from_fn(|lane| {
        if !squares[lane].is_finite() {
            return SeedCorrelation::NonFinite;
        }
        if squares[lane] == 0.0 {
            return SeedCorrelation::Flat;
        }
        let norm = (squares[lane] - sums[lane] * sums[lane] / count).sqrt();
        let covariance = products[lane] - sums[lane] * seed_sum / count;
        SeedCorrelation::Value((covariance / (norm * seed_norm)).clamp(-1.0, 1.0))
    })
}
