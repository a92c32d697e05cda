//! Each pair's peak correlation over a range of lags, computed from cross-spectra.
//!
//! The window is split into blocks, as in the overlap-save method. Each block yields two spectra
//! per channel: the row spectrum, of the zero-padded block, and the column spectrum, of the block
//! extended by the maximum lag on both sides. At one frequency, a pair's cross-spectrum is then a
//! dot product over the blocks, which is a matrix product. One inverse FFT per pair yields all of
//! its lags, so the cost is almost independent of the number of lags.
//!
//! This module has the parts that all devices share.

use bytemuck::{Pod, Zeroable};
use corral_common::{Sign, TileShape};
use corral_simd::LANES;

use crate::series_sums::sum_terms;

/// A lag is skipped if its overlap has less than this fraction of a channel's variance.
const MIN_VARIANCE_FRACTION: f64 = 1e-10;
const MIN_FFT_SIZE: usize = 16;
/// Limits the rounding error of the sum over the blocks.
const MAX_BLOCK_COUNT: usize = 1024;

/// The dimensions of a search, which determine its rounding.
#[derive(Clone, Copy, PartialEq)]
pub struct LagPlan {
    /// The pairs to search.
    pub shape: TileShape,
    /// The window length.
    pub frame_count: usize,
    /// The lags are from `-max_lag` to `max_lag`.
    pub max_lag: usize,
    /// Which correlations count as strongest.
    pub sign: Sign,
    /// The number of real samples in an FFT, which is a power of two.
    pub fft_size: usize,
}

impl LagPlan {
    /// Plans the search of all pairs of a recording, with the FFT size that has the lowest
    /// estimated cost. `max_lag` must leave an overlap of at least two frames.
    pub fn new(channel_count: usize, frame_count: usize, max_lag: usize, sign: Sign) -> Self {
        let find_exponent = |length: usize| length.max(MIN_FFT_SIZE).next_power_of_two().ilog2();
        (find_exponent(2 * max_lag + 2)..=find_exponent(frame_count + 2 * max_lag))
            .map(|exponent| Self {
                shape: channel_count.into(),
                frame_count,
                max_lag,
                sign,
                fft_size: 1 << exponent,
            })
            .filter(|plan| plan.block_count() <= MAX_BLOCK_COUNT)
            .min_by_key(|plan| plan.estimate_cost())
            .expect("the largest FFT holds the window in one block")
    }

    /// Restricts the search to one tile. The FFT size stays the same, so the tile's results equal
    /// those of the whole matrix.
    pub fn with_shape(self, shape: TileShape) -> Self {
        Self { shape, ..self }
    }

    /// Returns the time per channel, in multiply-adds. The weights are fitted to measurements.
    fn estimate_cost(self) -> usize {
        let fft_cost = 3 * self.bin_count().ilog2() as usize;
        let pair_count = (self.shape.channel_count() + LANES) / 2;
        let pair_cost = 3 * self.block_count() + fft_cost + 30;
        let channel_cost = 2 * self.block_count() * (fft_cost + 30);
        self.bin_count() * (pair_count * pair_cost + channel_cost)
    }

    #[inline(always)]
    pub(crate) fn block_frames(self) -> usize {
        self.fft_size - 2 * self.max_lag
    }

    /// The number of blocks in the window.
    #[inline(always)]
    pub fn block_count(self) -> usize {
        self.frame_count.div_ceil(self.block_frames())
    }

    /// The number of complex values in a spectrum.
    #[inline(always)]
    pub fn bin_count(self) -> usize {
        self.fft_size / 2
    }

    #[inline(always)]
    pub(crate) fn lag_count(self) -> usize {
        2 * self.max_lag + 1
    }
}

/// Statistics of the samples that 16 consecutive channels have in the overlap at one lag, as the
/// first channel of a pair.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct OverlapStats {
    /// The reciprocal of the norm about the mean, or NaN if the lag is skipped.
    pub(crate) scales: [f32; LANES],
    /// The sum, multiplied by the scale and divided by the square root of the overlap's length.
    pub(crate) scaled_means: [f32; LANES],
}

/// Writes the statistics of `series` to `lane` of `stats`, which has one element for each lag from
/// `-max_lag` to `max_lag`.
///
/// Each lag removes one more sample: from the start for negative lags, and from the end for
/// positive lags.
#[inline(always)]
pub(crate) fn compute_overlap_stats(series: &[f32], lane: usize, stats: &mut [OverlapStats]) {
    let sums = [
        sum_terms(series, |sample| sample),
        sum_terms(series, |sample| sample * sample),
    ];
    let get_end_sample = |is_tail: bool, distance: usize| {
        let frame = if is_tail {
            series.len() - 1 - distance
        } else {
            distance
        };
        f64::from(series[frame])
    };
    write_overlap_stats(series.len(), sums, get_end_sample, lane, stats);
}

/// Like [`compute_overlap_stats`], from the sum and the sum of squares of `frame_count` samples.
/// `get_end_sample` takes whether to count from the last sample, and the distance from that end.
#[inline(always)]
pub(crate) fn write_overlap_stats(
    frame_count: usize,
    sums: [f64; 2],
    get_end_sample: impl Fn(bool, usize) -> f64,
    lane: usize,
    stats: &mut [OverlapStats],
) {
    let max_lag = stats.len() / 2;
    for is_positive in [false, true] {
        let [mut sum, mut square_sum] = sums;
        for lag in 0..=max_lag {
            let lag_index = if is_positive {
                max_lag + lag
            } else {
                max_lag - lag
            };
            let overlap_frames = (frame_count - lag) as f64;
            let variance = square_sum - sum * sum / overlap_frames;
            let scale = if variance > MIN_VARIANCE_FRACTION {
                variance.sqrt().recip()
            } else {
                f64::NAN
            };
            stats[lag_index].scales[lane] = scale as f32;
            stats[lag_index].scaled_means[lane] = (sum * scale / overlap_frames.sqrt()) as f32;

            let removed_sample = get_end_sample(is_positive, lag);
            sum -= removed_sample;
            square_sum -= removed_sample * removed_sample;
        }
    }
}
