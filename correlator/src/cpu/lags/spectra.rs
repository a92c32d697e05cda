//! The spectra of each block of one panel of channels.

use std::array::from_fn;

use corral_simd::batched_fft::{ComplexVector, Fft, RealVector, prefetch_vectors};
use corral_simd::{LANES, RegisterOps, SimdKernel};
use wide::f32x4;

use crate::lag_search::LagPlan;

/// The side of the square blocks in which channels are transposed into lanes.
const TRANSPOSE_SIDE: usize = 4;
/// The blocks that are transformed before their spectra are copied, so that the copy writes runs
/// of this many vectors.
const BLOCKS_PER_COPY: usize = 8;
const PREFETCH_DISTANCE_BINS: usize = 3;

/// The samples of a block that a spectrum covers.
#[derive(Clone, Copy, PartialEq)]
pub enum SpectrumKind {
    /// The block, followed by zeros.
    Row,
    /// The block, with `max_lag` more samples on each side.
    Column,
}

/// The SIMD kernel that computes the spectra of one panel.
pub struct PanelTransform<'a> {
    pub plan: LagPlan,
    pub kind: SpectrumKind,
    pub fft: &'a Fft,
    /// Each channel's samples, after `max_lag` zeros.
    pub padded_series: &'a [Vec<f32>; LANES],
    /// Space for `BLOCKS_PER_COPY` spectra and one more vector for each.
    pub scratch: &'a mut [ComplexVector],
    /// Indexed by frequency bin, and then by block.
    pub spectra: &'a mut [ComplexVector],
}

impl SimdKernel for PanelTransform<'_> {
    #[inline(always)]
    fn run<S: RegisterOps>(self, simd: S) {
        let plan = self.plan;
        let bin_count = plan.bin_count();
        let block_count = plan.block_count();
        // An odd stride spreads the spectra over the cache's sets.
        let stride = bin_count + 1;
        for first_block in (0..block_count).step_by(BLOCKS_PER_COPY) {
            let blocks = first_block..block_count.min(first_block + BLOCKS_PER_COPY);
            for (block, points) in blocks.clone().zip(self.scratch.chunks_mut(stride)) {
                let points = &mut points[..bin_count];
                load_block(plan, self.kind, self.padded_series, block, points);
                self.fft.compute_forward(simd, points);
            }
            for bin in 0..bin_count {
                let later_bin = (bin + PREFETCH_DISTANCE_BINS).min(bin_count - 1);
                prefetch_vectors(&self.spectra[later_bin * block_count..][blocks.clone()]);
                let vectors = &mut self.spectra[bin * block_count..];
                for (index, vector) in vectors[blocks.clone()].iter_mut().enumerate() {
                    let point = &self.scratch[index * stride + bin];
                    for part in 0..S::REGISTERS_PER_VECTOR {
                        vector.store_part(part, point.load_part(simd, part));
                    }
                }
            }
        }
    }
}

/// Writes the first half of the FFT's input to the real parts of `points`, and the second half to
/// their imaginary parts.
#[inline(always)]
fn load_block(
    plan: LagPlan,
    kind: SpectrumKind,
    padded_series: &[Vec<f32>; LANES],
    block: usize,
    points: &mut [ComplexVector],
) {
    let bin_count = points.len();
    let mut start = block * plan.block_frames();
    if kind == SpectrumKind::Row {
        start += plan.max_lag;
    }
    transpose_series(padded_series, start, points, |point| &mut point.re);
    transpose_series(padded_series, start + bin_count, points, |point| {
        &mut point.im
    });
    if kind == SpectrumKind::Row {
        for point in points.iter_mut().skip(plan.block_frames()) {
            point.re = [0.0; LANES];
        }
        for point in &mut points[plan.block_frames().saturating_sub(bin_count)..] {
            point.im = [0.0; LANES];
        }
    }
}

/// Copies the samples from index `start` of each series to its lane of one component of `points`.
#[inline(always)]
fn transpose_series(
    all_series: &[Vec<f32>; LANES],
    start: usize,
    points: &mut [ComplexVector],
    select_component: impl Fn(&mut ComplexVector) -> &mut RealVector,
) {
    let sample_count = points.len();
    for (group, series) in all_series
        .as_chunks::<TRANSPOSE_SIDE>()
        .0
        .iter()
        .enumerate()
    {
        let [a, b, c, d] = from_fn(|index| series[index][start..][..sample_count].as_chunks().0);
        let squares = a.iter().zip(b).zip(c).zip(d);
        for ((((a, b), c), d), targets) in squares.zip(points.as_chunks_mut::<TRANSPOSE_SIDE>().0) {
            let rows = f32x4::transpose([*a, *b, *c, *d].map(f32x4::from_array));
            for (row, target) in rows.iter().zip(targets) {
                select_component(target).as_chunks_mut().0[group] = row.to_array();
            }
        }
    }
}
