//! Adds the lagged products of a new span to those of the frames before it.
//!
//! Each part's products are of samples that are standardized within that part. In the units of both
//! parts together, such a sample z is `factor * z + offset`. The merged products are those of each
//! part, converted in this way, plus those of the samples on opposite sides of their boundary.

use bytemuck::{Zeroable, zeroed_vec};
use corral_simd::batched_fft::{ComplexVector, RealVector};
use corral_simd::{LANES, RegisterOps, prefetch};

use super::span_summary::SpanSummary;
use crate::cpu::microkernel::SimdVector;

/// The lags whose products across the boundary are summed together in registers.
const GROUP_LAGS: usize = 4;
/// The largest [`RegisterOps::REGISTERS_PER_VECTOR`].
const MAX_PARTS: usize = 4;

/// The conversion of one part's products, for the channels of one panel.
struct PartConversion {
    factors: RealVector,
    offsets: RealVector,
    /// For each lag, the sum of the converted samples in a first channel's overlap.
    row_sums: Vec<RealVector>,
    /// For each lag, the sum of `factor * z` in a second channel's overlap.
    column_sums: Vec<RealVector>,
    /// The converted samples next to the boundary, from the nearest. Padded to whole groups of lags.
    boundary_samples: Vec<RealVector>,
}

/// The conversions of the earlier and of the later part of one panel.
pub(super) struct PanelConversion([PartConversion; 2]);

impl PanelConversion {
    /// The three slices have one summary for each channel of the panel.
    pub fn new(earlier: &[SpanSummary], later: &[SpanSummary], merged: &[SpanSummary]) -> Self {
        Self([
            PartConversion::new(earlier, merged, |part| &part.tail),
            PartConversion::new(later, merged, |part| &part.head),
        ])
    }
}

impl PartConversion {
    fn new(
        parts: &[SpanSummary],
        merged: &[SpanSummary],
        select_boundary: fn(&SpanSummary) -> &[f64],
    ) -> Self {
        let max_lag = parts[0].head.len() - 1;
        let mut conversion = Self {
            factors: [0.0; LANES],
            offsets: [0.0; LANES],
            row_sums: zeroed_vec(2 * max_lag + 1),
            column_sums: zeroed_vec(2 * max_lag + 1),
            boundary_samples: zeroed_vec(max_lag.next_multiple_of(GROUP_LAGS)),
        };
        for (lane, (part, merged)) in parts.iter().zip(merged).enumerate() {
            let scale = merged.compute_scale();
            let offset = part.subtract_mean_of(merged) * scale;
            conversion.factors[lane] = (part.compute_norm() * scale) as f32;
            conversion.offsets[lane] = offset as f32;
            let boundary = &select_boundary(part)[..max_lag];
            for (vector, &sample) in conversion.boundary_samples.iter_mut().zip(boundary) {
                vector[lane] = (merged.center_sample(sample) * scale) as f32;
            }
            // A first channel's overlap lacks its head at negative lags, and its tail at positive ones.
            for (direction, removed_samples) in [(-1, &part.head), (1, &part.tail)] {
                let mut sum = 0.0;
                for (lag, &sample) in removed_samples.iter().enumerate() {
                    let lag_index = max_lag.strict_add_signed(direction * lag as isize);
                    let overlap_frames = (part.frame_count - lag) as f64;
                    conversion.row_sums[lag_index][lane] = (sum + offset * overlap_frames) as f32;
                    conversion.column_sums[2 * max_lag - lag_index][lane] = sum as f32;
                    sum -= part.center_sample(sample) * scale;
                }
            }
        }
        conversion
    }
}

/// Merges one span, one row and column panel at a time.
pub(super) struct SpanMerger<'a> {
    max_lag: usize,
    /// Indexed by panel. Empty if the span is the first of its window.
    conversions: Vec<PanelConversion>,
    /// If true, the span's own products are stored for the next window, and not the merged ones.
    pub is_last_span: bool,
    /// Indexed by column panel, and then by row and lag.
    stored_products: &'a mut [Vec<SimdVector<f32>>],
    /// One row's samples next to the boundary, after `GROUP_LAGS - 1` zeros.
    row_samples: Vec<f32>,
    /// One row's products across the boundary at lags 1, 2 and so on, and then at -1, -2 and so on.
    boundary_products: [Vec<RealVector>; 2],
}

impl<'a> SpanMerger<'a> {
    pub fn new(
        max_lag: usize,
        conversions: Vec<PanelConversion>,
        is_last_span: bool,
        stored_products: &'a mut [Vec<SimdVector<f32>>],
    ) -> Self {
        let padded_len = max_lag.next_multiple_of(GROUP_LAGS);
        Self {
            max_lag,
            conversions,
            is_last_span,
            stored_products,
            row_samples: vec![0.0; GROUP_LAGS - 1 + padded_len],
            boundary_products: [zeroed_vec(padded_len), zeroed_vec(padded_len)],
        }
    }

    /// `points` is the inverse FFT of the span's cross-spectra of `row` with `column_panel`. Replaces
    /// its products with the merged ones.
    #[inline(always)]
    pub fn merge_row<S: RegisterOps>(
        &mut self,
        simd: S,
        row: usize,
        column_panel: usize,
        points: &mut [ComplexVector],
    ) {
        let max_lag = self.max_lag;
        let lag_count = 2 * max_lag + 1;
        let stored_rows = &mut self.stored_products[column_panel][row * lag_count..];
        let (stored, next_rows) = stored_rows.split_at_mut(lag_count);
        let fft_gain = simd.splat(points.len() as f32);
        let inverse_fft_gain = simd.splat((points.len() as f32).recip());
        if self.conversions.is_empty() {
            for (lag_index, stored) in stored.iter_mut().enumerate() {
                let products = select_products(points, lag_index);
                for part in 0..S::REGISTERS_PER_VECTOR {
                    let own = simd.mul(simd.load_register(products, part), inverse_fft_gain);
                    simd.store_register(&mut stored.0, part, own);
                }
            }
            return;
        }

        let lane = row % LANES;
        let rows = &self.conversions[row / LANES].0;
        let columns = &self.conversions[column_panel].0;
        for (side, products) in self.boundary_products.iter_mut().enumerate() {
            let targets = self.row_samples[GROUP_LAGS - 1..].iter_mut();
            for (target, vector) in targets.zip(&rows[side].boundary_samples) {
                *target = vector[lane];
            }
            let column_samples = &columns[1 - side].boundary_samples;
            convolve_samples(simd, &self.row_samples, column_samples, products);
        }

        for (lag_index, stored) in stored.iter_mut().enumerate() {
            prefetch(next_rows.get(lag_index..).unwrap_or_default());
            let products = select_products(points, lag_index);
            let side = usize::from(lag_index < max_lag);
            let boundary_products = match lag_index.abs_diff(max_lag) {
                0 => &[0.0; LANES],
                distance => &self.boundary_products[side][distance - 1],
            };
            for part in 0..S::REGISTERS_PER_VECTOR {
                let own = simd.mul(simd.load_register(products, part), inverse_fft_gain);
                let parts = [simd.load_register(&stored.0, part), own];
                let mut merged = simd.load_register(boundary_products, part);
                for (row, column) in rows.iter().zip(columns) {
                    let row_sum = simd.splat(row.row_sums[lag_index][lane]);
                    let column_offsets = simd.load_register(&column.offsets, part);
                    merged = simd.add_product(merged, row_sum, column_offsets);
                    let column_sums = simd.load_register(&column.column_sums[lag_index], part);
                    merged = simd.add_product(merged, simd.splat(row.offsets[lane]), column_sums);
                }
                for ((row, column), products) in rows.iter().zip(columns).zip(parts) {
                    let column_factors = simd.load_register(&column.factors, part);
                    let factors = simd.mul(simd.splat(row.factors[lane]), column_factors);
                    merged = simd.add_product(merged, factors, products);
                }
                let kept = if self.is_last_span { own } else { merged };
                simd.store_register(&mut stored.0, part, kept);
                simd.store_register(products, part, simd.mul(merged, fft_gain));
            }
        }
    }
}

/// Returns the products at `lag_index`. The real parts of `points` have the first lags.
#[inline(always)]
fn select_products(points: &mut [ComplexVector], lag_index: usize) -> &mut RealVector {
    match lag_index.checked_sub(points.len()) {
        None => &mut points[lag_index].re,
        Some(index) => &mut points[index].im,
    }
}

/// Writes the first terms of the convolution of one row's samples with each lane of `columns`.
/// `row` starts with `GROUP_LAGS - 1` zeros.
#[expect(
    clippy::needless_range_loop,
    reason = "index loops with constant bounds unroll into registers"
)]
#[inline(always)]
fn convolve_samples<S: RegisterOps>(
    simd: S,
    row: &[f32],
    columns: &[RealVector],
    output: &mut [RealVector],
) {
    for (group, targets) in output
        .as_chunks_mut::<GROUP_LAGS>()
        .0
        .iter_mut()
        .enumerate()
    {
        let end = (group + 1) * GROUP_LAGS;
        let mut sums = <[[S::Register; MAX_PARTS]; GROUP_LAGS]>::zeroed();
        let row_windows = row[..end + GROUP_LAGS - 1].array_windows::<GROUP_LAGS>();
        for (row_window, column) in row_windows.rev().zip(columns) {
            for index in 0..GROUP_LAGS {
                let factor = simd.splat(row_window[index]);
                for part in 0..S::REGISTERS_PER_VECTOR {
                    let samples = simd.load_register(column, part);
                    sums[index][part] = simd.add_product(sums[index][part], factor, samples);
                }
            }
        }
        for index in 0..GROUP_LAGS {
            for part in 0..S::REGISTERS_PER_VECTOR {
                simd.store_register(&mut targets[index], part, sums[index][part]);
            }
        }
    }
}
