//! One pair's correlation at one circular lag, from a direct sum in `f64`.

use corral_simd::{Isa, Real};

use crate::normalizer::{Normalizer, compute_scaled_covariance};
use crate::series_sums::{sum_products, sum_terms};

/// A channel is sparse if all but one in this many of its samples have the same value.
pub const MIN_SPARSITY: usize = 32;

/// The samples of a sparse channel that differ from its baseline.
///
/// Most shifts of two sparse channels, such as spike rasters, give the same correlation. Estimates
/// cannot resolve those ties, so their exact sums must be cheap.
struct SparseSamples {
    baseline: f64,
    frames: Vec<u32>,
}

impl SparseSamples {
    /// Returns `None` unless `series` is sparse.
    fn find<V: Real>(series: &[V]) -> Option<Self> {
        // The Boyer-Moore majority vote.
        let mut baseline = series[0];
        let mut lead = 0;
        for &sample in series {
            if lead == 0 {
                baseline = sample;
            }
            lead += 2 * i32::from(sample == baseline) - 1;
        }
        let max_count = series.len() / MIN_SPARSITY;
        let frames: Vec<u32> = (0..)
            .zip(series)
            .filter_map(|(frame, &sample)| (sample != baseline).then_some(frame))
            .take(max_count + 1)
            .collect();
        (frames.len() <= max_count).then_some(Self {
            baseline: baseline.into(),
            frames,
        })
    }

    /// Returns the sum of `series[n] * other[n + lag]`, where `lag` is at most the length, and the
    /// index wraps around. `other_sum` is the sum of `other`.
    fn sum_products<V: Real>(&self, series: &[V], other: &[V], other_sum: f64, lag: usize) -> f64 {
        let products = self.frames.iter().map(|&frame| {
            let index = frame as usize + lag;
            let other_sample = other[index.checked_sub(other.len()).unwrap_or(index)];
            (series[frame as usize].into() - self.baseline) * other_sample.into()
        });
        self.baseline * other_sum + products.sum::<f64>()
    }
}

/// What the exact correlations need to know about each channel of a window.
#[derive(Default)]
pub struct ChannelStats {
    /// If true, the correlations have the same bytes as those of the integer back end.
    has_integer_samples: bool,
    frame_count: usize,
    sums: Vec<f64>,
    /// As in [`Normalizer`], for variances that are multiplied by the square of `frame_count`.
    scales: Vec<f64>,
    sparse_samples: Vec<Option<SparseSamples>>,
}

impl ChannelStats {
    pub fn new<V: Real>(all_series: &[Vec<V>], has_integer_samples: bool, isa: Isa) -> Self {
        let mut stats = Self {
            has_integer_samples,
            frame_count: all_series[0].len(),
            ..Self::default()
        };
        let mut variances = Vec::new();
        for series in all_series {
            let sum = sum_terms(series, |sample| sample);
            variances.push(stats.compute_covariance(sum_products(series, series, isa), sum, sum));
            stats.sums.push(sum);
            stats.sparse_samples.push(SparseSamples::find(series));
        }
        stats.scales = Normalizer::new(variances.into_iter()).scales;
        stats
    }

    /// Returns n·Σxy − Σx·Σy.
    fn compute_covariance(&self, sum_xy: f64, sum_x: f64, sum_y: f64) -> f64 {
        if self.has_integer_samples {
            let frame_count = self.frame_count as u64;
            compute_scaled_covariance(frame_count, sum_xy as i64, sum_x as i64, sum_y as i64)
        } else {
            self.frame_count as f64 * sum_xy - sum_x * sum_y
        }
    }

    /// Writes `series`, which is that of `channel`, with zero mean and unit norm. It becomes NaN if
    /// it is constant.
    pub fn standardize_series<V: Real>(&self, channel: usize, series: &[V], output: &mut [f32]) {
        let mean = self.sums[channel] / self.frame_count as f64;
        let scale = self.scales[channel] * (self.frame_count as f64).sqrt();
        for (target, &sample) in output.iter_mut().zip(series) {
            *target = ((sample.into() - mean) * scale) as f32;
        }
    }

    /// Returns the correlation of sample `n` of channel `row` with sample `n + lag` of channel
    /// `column`, where the index wraps around.
    pub fn correlate_pair<V: Real>(
        &self,
        all_series: &[Vec<V>],
        [row, column]: [usize; 2],
        lag: usize,
        isa: Isa,
    ) -> f64 {
        let x = &all_series[row];
        let y = &all_series[column];
        let opposite_lag = self.frame_count - lag;
        let sum_xy = if let Some(samples) = &self.sparse_samples[row] {
            samples.sum_products(x, y, self.sums[column], lag)
        } else if let Some(samples) = &self.sparse_samples[column] {
            samples.sum_products(y, x, self.sums[row], opposite_lag)
        } else {
            sum_products(&x[..opposite_lag], &y[lag..], isa)
                + sum_products(&x[opposite_lag..], &y[..lag], isa)
        };
        let covariance = self.compute_covariance(sum_xy, self.sums[row], self.sums[column]);
        (covariance * self.scales[row] * self.scales[column]).clamp(-1.0, 1.0)
    }
}
