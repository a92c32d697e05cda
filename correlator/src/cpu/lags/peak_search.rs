//! Transforms the cross-spectra of each pair to lags, and finds the peak.

use std::ops::Range;

use bytemuck::cast;
use corral_common::Sign;
use corral_simd::batched_fft::{ComplexVector, Fft, RealVector};
use corral_simd::{LANES, RegisterOps, SimdKernel};

use super::cross_spectra::get_cross_spectrum_stride;
use super::span_merger::SpanMerger;
use crate::lag_search::{LagPlan, OverlapStats};

/// The SIMD kernel that finds the peaks of some rows with one column panel.
pub struct PeakSearch<'a, 'm> {
    pub plan: LagPlan,
    pub rows: Range<usize>,
    pub column_panel: usize,
    pub fft: &'a Fft,
    /// Indexed by row, and then by frequency bin. They are transformed in place.
    pub cross_spectra: &'a mut [ComplexVector],
    /// Indexed by panel, and then by lag.
    pub overlap_stats: &'a [OverlapStats],
    /// Set if the cross-spectra are those of one span of the window.
    pub merger: Option<&'a mut SpanMerger<'m>>,
    pub correlations: &'a mut [f64],
    pub lags: &'a mut [i32],
}

impl SimdKernel for PeakSearch<'_, '_> {
    #[inline(always)]
    fn run<S: RegisterOps>(mut self, simd: S) {
        let plan = self.plan;
        let lag_count = plan.lag_count();
        let get_stats = |panel: usize| &self.overlap_stats[panel * lag_count..][..lag_count];
        let cross_spectra = self
            .cross_spectra
            .chunks_mut(get_cross_spectrum_stride(plan));
        for (row, points) in self.rows.zip(cross_spectra) {
            let points = &mut points[..plan.bin_count()];
            self.fft.compute_inverse(simd, points);
            if let Some(merger) = &mut self.merger {
                merger.merge_row(simd, row, self.column_panel, points);
                if !merger.is_last_span {
                    continue;
                }
            }
            let stats = [get_stats(row / LANES), get_stats(self.column_panel)];
            let peaks = find_peaks(simd, plan, points, stats, row % LANES);

            let (columns, first_pair) = plan.shape.get_row(row);
            let first_column = self.column_panel * LANES;
            for column in columns.start.max(first_column)..columns.end.min(first_column + LANES) {
                let pair = first_pair + column - columns.start;
                self.correlations[pair] =
                    peaks.correlations[column % LANES].clamp(-1.0, 1.0).into();
                self.lags[pair] = cast(peaks.lag_bits[column % LANES]);
            }
        }
    }
}

/// The strongest correlation in each lane.
struct Peaks {
    correlations: RealVector,
    /// The bits of each `i32` lag.
    lag_bits: RealVector,
}

/// Normalizes the products in `points`, which are the inverse FFT of one row's cross-spectra, and
/// returns the peak of each column.
#[inline(always)]
fn find_peaks<S: RegisterOps>(
    simd: S,
    plan: LagPlan,
    points: &[ComplexVector],
    [row_stats, column_stats]: [&[OverlapStats]; 2],
    row_lane: usize,
) -> Peaks {
    let max_lag = plan.max_lag;
    let inverse_fft_gain = (points.len() as f32).recip();
    let mut peaks = Peaks {
        correlations: [f32::NAN; LANES],
        lag_bits: [0.0; LANES],
    };
    for part in 0..S::REGISTERS_PER_VECTOR {
        let mut peak_strength = simd.splat(f32::NEG_INFINITY);
        let mut peak_correlation = simd.splat(f32::NAN);
        let mut peak_lag = simd.splat(0.0);
        // Visit lags 0, 1, -1, 2, -2 and so on, so that the shortest wins a tie.
        for rank in 0..plan.lag_count() {
            let lag_index = if rank % 2 == 1 {
                max_lag + rank.div_ceil(2)
            } else {
                max_lag - rank / 2
            };
            let products = match points.get(lag_index) {
                Some(point) => &point.re,
                None => &points[lag_index - points.len()].im,
            };
            let row_scale = simd.splat(row_stats[lag_index].scales[row_lane] * inverse_fft_gain);
            let row_mean = simd.splat(row_stats[lag_index].scaled_means[row_lane]);
            // The second channel's overlap is that of a first channel at the opposite lag.
            let stats = &column_stats[2 * max_lag - lag_index];
            let scales = simd.mul(simd.load_register(&stats.scales, part), row_scale);
            let uncentered = simd.mul(simd.load_register(products, part), scales);
            let means = simd.load_register(&stats.scaled_means, part);
            let correlation = simd.sub_product(uncentered, means, row_mean);

            let strength = compute_strength(simd, plan.sign, correlation);
            let lag = simd.splat(cast(lag_index as i32 - max_lag as i32));
            peak_lag = simd.select_if_greater(strength, peak_strength, lag, peak_lag);
            peak_correlation =
                simd.select_if_greater(strength, peak_strength, correlation, peak_correlation);
            peak_strength =
                simd.select_if_greater(strength, peak_strength, strength, peak_strength);
        }
        simd.store_register(&mut peaks.correlations, part, peak_correlation);
        simd.store_register(&mut peaks.lag_bits, part, peak_lag);
    }
    peaks
}

/// Returns [`Sign::strength`] of each lane.
#[inline(always)]
fn compute_strength<S: RegisterOps>(simd: S, sign: Sign, correlation: S::Register) -> S::Register {
    let negated = simd.sub(simd.splat(0.0), correlation);
    match sign {
        Sign::Positive => correlation,
        Sign::Negative => negated,
        Sign::Both => simd.select_if_greater(correlation, negated, correlation, negated),
    }
}
