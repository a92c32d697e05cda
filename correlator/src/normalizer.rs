//! The last step from sums to correlations.

use std::ops::Range;

use corral_simd::Real;

use crate::backend::ChannelDefect;

/// Returns n·Σxy − Σx·Σy, computed in 128 bits.
pub(crate) fn compute_scaled_covariance(
    frame_count: u64,
    sum_xy: i64,
    sum_x: i64,
    sum_y: i64,
) -> f64 {
    (i128::from(frame_count) * i128::from(sum_xy) - i128::from(sum_x) * i128::from(sum_y)) as f64
}

/// Converts one pair's covariance to its correlation, given two of [`Normalizer::scales`].
#[inline(always)]
pub(crate) fn normalize_covariance<V: Real>(
    covariance: f64,
    row_scale: f64,
    column_scale: f64,
) -> V {
    let value = covariance * row_scale * column_scale;
    // CPUs differ in the bits of a computed NaN, so return the canonical one.
    if value.is_nan() {
        V::NAN
    } else {
        V::from_f64(value.clamp(-1.0, 1.0))
    }
}

/// Converts covariances to correlations.
pub struct Normalizer {
    /// Each channel's reciprocal standard deviation, or NaN if the channel is defective.
    pub scales: Vec<f64>,
    /// The defective channels, in ascending order.
    pub defects: Vec<(usize, ChannelDefect)>,
}

impl Normalizer {
    /// Creates the normalizer for each channel's variance, in the same unit as the covariances.
    pub fn new(variances: impl ExactSizeIterator<Item = f64>) -> Self {
        let mut scales = vec![f64::NAN; variances.len()];
        let mut defects = Vec::new();
        for (channel, variance) in variances.enumerate() {
            if !variance.is_finite() {
                defects.push((channel, ChannelDefect::NonFinite));
            } else if variance > 0.0 {
                scales[channel] = variance.sqrt().recip();
            } else {
                defects.push((channel, ChannelDefect::Constant));
            }
        }
        Self { scales, defects }
    }

    /// Normalizes the covariances of channel `row` with `columns` into the start of `correlations`.
    #[inline(always)]
    pub(crate) fn write_row<V: Real>(
        &self,
        row: usize,
        columns: Range<usize>,
        covariances: impl Iterator<Item = f64>,
        correlations: &mut [V],
    ) {
        let row_scale = self.scales[row];
        let pairs = correlations.iter_mut().zip(covariances);
        for ((correlation, covariance), column_scale) in pairs.zip(&self.scales[columns]) {
            *correlation = normalize_covariance(covariance, row_scale, *column_scale);
        }
    }
}
