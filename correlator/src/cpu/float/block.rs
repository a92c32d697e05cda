//! Sums of products for one block of floating-point samples.
//!
//! Each channel is centered and scaled in the sample type, so that neither a DC offset nor the unit
//! of measurement costs precision. The block is then multiplied in `f32` or `f64`, and added to
//! the totals in `f64`.

use bytemuck::{Zeroable, cast, zeroed_vec};
use corral_simd::{Isa, LANES, Real, SimdKernel, SimdOps};

use super::product_type::ProductType;
use super::sums::{FloatSums, Mean};
use crate::cpu::microkernel::{
    FrameBlock, PackedPanels, PanelTileSums, RunOperands, count_panels, iterate_panel_tiles,
};

/// Frames per block. Changing it changes the rounding of results.
pub const FLOAT_BLOCK_FRAMES: usize = 512;
/// Products per partial sum. Changing it changes the rounding of results.
pub const PARTIAL_SUM_STEPS: usize = 32;
const F64_EXPONENT_BIAS: i32 = 1023;
const F64_MANTISSA_BITS: u32 = 52;

/// A sample type that the floating-point kernel is compiled for.
///
/// The implementations are not generic, so each kernel is compiled once, in this crate, instead of
/// in every crate that uses it.
pub trait FloatSample: Real {
    /// Adds one block of `frames` to `sums`.
    fn accumulate_block(
        workspace: &mut FloatWorkspace<Self>,
        frames: &[Self],
        sums: &mut FloatSums,
    );
}

impl FloatSample for f32 {
    fn accumulate_block(
        workspace: &mut FloatWorkspace<Self>,
        frames: &[Self],
        sums: &mut FloatSums,
    ) {
        workspace.accumulate_block(frames, sums);
    }
}

impl FloatSample for f64 {
    fn accumulate_block(
        workspace: &mut FloatWorkspace<Self>,
        frames: &[Self],
        sums: &mut FloatSums,
    ) {
        workspace.accumulate_block(frames, sums);
    }
}

/// Reusable buffers for samples of type `T`. Their contents never affect a result.
pub struct FloatWorkspace<T>(TypedBuffers<T>);

/// The buffers, by the type in which products are computed.
enum TypedBuffers<T> {
    F32(BlockBuffers<T, f32>),
    F64(BlockBuffers<T, f64>),
}

impl<T: Real> FloatWorkspace<T> {
    pub(super) fn new(channel_count: usize, uses_f64: bool, isa: Isa) -> Self {
        if uses_f64 {
            Self(TypedBuffers::F64(BlockBuffers::new(channel_count, isa)))
        } else {
            Self(TypedBuffers::F32(BlockBuffers::new(channel_count, isa)))
        }
    }

    fn accumulate_block(&mut self, frames: &[T], sums: &mut FloatSums) {
        let block = FrameBlock {
            frames,
            channel_count: sums.means.len(),
        };
        match &mut self.0 {
            TypedBuffers::F32(buffers) => buffers.isa.run_kernel(AccumulateBlock {
                buffers,
                block,
                sums,
            }),
            TypedBuffers::F64(buffers) => buffers.isa.run_kernel(AccumulateBlock {
                buffers,
                block,
                sums,
            }),
        }
    }
}

/// The state of one block of `T` samples that are multiplied as `P`. The per-channel vectors are
/// padded to a whole number of panels.
pub(super) struct BlockBuffers<T, P> {
    isa: Isa,
    /// Centered and scaled samples.
    pub samples: PackedPanels<P>,
    panel_stats: Vec<PanelStats<T, P>>,
    pub means: Vec<Mean>,
    /// The factor that converts a channel's packed samples back to its input unit.
    pub units: Vec<f64>,
    /// The sum of a channel's centered samples. It is nonzero because the center is rounded.
    pub residuals: Vec<f64>,
    /// The block's mean minus the mean of the preceding frames.
    pub mean_deltas: Vec<f64>,
}

/// Statistics of one panel over the current block, with one lane per channel.
#[derive(Clone, Copy, Zeroable)]
struct PanelStats<T, P> {
    min: [T; LANES],
    max: [T; LANES],
    /// The sum of the differences from the block's first frame.
    difference_sums: [T; LANES],
    scales: [T; LANES],
    scaled_centers: [T; LANES],
    packed_sums: [P; LANES],
}

impl<T: Real, P: ProductType> BlockBuffers<T, P> {
    pub fn new(channel_count: usize, isa: Isa) -> Self {
        let panel_count = count_panels(channel_count);
        let padded_channel_count = panel_count * LANES;
        Self {
            isa,
            samples: PackedPanels::new(channel_count),
            panel_stats: zeroed_vec(panel_count),
            means: zeroed_vec(padded_channel_count),
            units: zeroed_vec(padded_channel_count),
            residuals: zeroed_vec(padded_channel_count),
            mean_deltas: zeroed_vec(padded_channel_count),
        }
    }

    /// Packs `block`, and adds its means to `sums`. Returns the weight of [`FloatSums::merge_means`].
    #[inline(always)]
    pub fn center_block(&mut self, block: FrameBlock<T>, sums: &mut FloatSums) -> f64 {
        self.compute_stats(block);
        self.choose_scales(block);
        self.pack_block(block);
        sums.merge_means(
            block.frame_count() as u64,
            &self.means,
            &mut self.mean_deltas,
        )
    }

    /// Computes each channel's minimum, maximum and sum of differences from the first frame.
    #[inline(always)]
    fn compute_stats(&mut self, block: FrameBlock<T>) {
        for (panel, stats) in self.panel_stats.iter_mut().enumerate() {
            let first = block.load_vector(0, panel);
            *stats = PanelStats {
                min: first,
                max: first,
                ..Zeroable::zeroed()
            };
        }
        for (panel, frames) in block.iterate_packing_order() {
            let first = block.load_vector(0, panel);
            let stats = &mut self.panel_stats[panel];
            let PanelStats {
                mut min,
                mut max,
                mut difference_sums,
                ..
            } = *stats;
            block.visit_vectors(
                panel,
                frames,
                #[inline(always)]
                |_, [samples]| {
                    for lane in 0..LANES {
                        let sample = samples[lane];
                        min[lane] = if sample < min[lane] {
                            sample
                        } else {
                            min[lane]
                        };
                        max[lane] = if sample > max[lane] {
                            sample
                        } else {
                            max[lane]
                        };
                        difference_sums[lane] = difference_sums[lane] + (sample - first[lane]);
                    }
                },
            );
            stats.min = min;
            stats.max = max;
            stats.difference_sums = difference_sums;
        }
    }

    /// Chooses a center near each channel's mean, and a power of two that scales its range to
    /// about 1. A constant channel equals its center, so its sum of squares is exactly zero.
    #[inline(always)]
    fn choose_scales(&mut self, block: FrameBlock<T>) {
        for (channel, &first) in block.frames[..block.channel_count].iter().enumerate() {
            let stats = &mut self.panel_stats[channel / LANES];
            let lane = channel % LANES;
            let min: f64 = stats.min[lane].into();
            let max: f64 = stats.max[lane].into();
            let mean =
                first.into() + stats.difference_sums[lane].into() / block.frame_count() as f64;
            let center = T::from_f64(mean.max(min).min(max));

            let exponent = if max > min {
                ((max - min).to_bits() >> F64_MANTISSA_BITS) as i32 - F64_EXPONENT_BIAS
            } else {
                0
            };
            let exponent = exponent.clamp(-T::MAX_EXPONENT, T::MAX_EXPONENT);
            let unit = f64::from_bits(((exponent + F64_EXPONENT_BIAS) as u64) << F64_MANTISSA_BITS);

            stats.scales[lane] = T::from_f64(unit.recip());
            stats.scaled_centers[lane] = center * stats.scales[lane];
            self.means[channel].anchor = center.into();
            self.units[channel] = unit;
        }
    }

    /// Packs the centered and scaled samples into panels, and completes each channel's mean.
    #[inline(always)]
    fn pack_block(&mut self, block: FrameBlock<T>) {
        self.samples.resize(block.frame_count());
        for (panel, frames) in block.iterate_packing_order() {
            let stats = &mut self.panel_stats[panel];
            let PanelStats {
                scales,
                scaled_centers,
                mut packed_sums,
                ..
            } = *stats;
            let packed = self.samples.panel_mut(panel);
            block.visit_vectors(
                panel,
                frames,
                #[inline(always)]
                |frame, [samples]| {
                    let mut centered = [P::zeroed(); LANES];
                    for lane in 0..LANES {
                        centered[lane] =
                            P::center_sample(samples[lane], scales[lane], scaled_centers[lane]);
                        packed_sums[lane] += centered[lane];
                    }
                    packed[frame].0 = centered;
                },
            );
            stats.packed_sums = packed_sums;
        }
        for channel in 0..block.channel_count {
            let packed_sum = self.panel_stats[channel / LANES].packed_sums[channel % LANES];
            self.residuals[channel] = packed_sum.into() * self.units[channel];
            self.means[channel].shift = self.residuals[channel] / block.frame_count() as f64;
        }
    }
}

/// Packed samples, multiplied in partial sums that limit the rounding error.
#[derive(Clone, Copy)]
struct FloatOperands<'a, S, P> {
    simd: S,
    samples: &'a PackedPanels<P>,
}

impl<S: SimdOps<P>, P: ProductType> RunOperands<P> for FloatOperands<'_, S, P> {
    type Simd = S;
    const RUN_STEPS: usize = PARTIAL_SUM_STEPS;

    #[inline(always)]
    fn simd(self) -> S {
        self.simd
    }

    #[inline(always)]
    fn row_panels(&self) -> &PackedPanels<P> {
        self.samples
    }

    #[inline(always)]
    fn add_run(self, totals: &mut [P; LANES], sums: S::Vector) {
        let mut sums: [P; LANES] = cast(sums);
        for lane in 0..LANES {
            sums[lane] += totals[lane];
        }
        *totals = sums;
    }
}

/// The SIMD kernel that adds `block` to `sums`.
struct AccumulateBlock<'a, T, P> {
    buffers: &'a mut BlockBuffers<T, P>,
    block: FrameBlock<'a, T>,
    sums: &'a mut FloatSums,
}

impl<T: Real, P: ProductType> SimdKernel for AccumulateBlock<'_, T, P> {
    #[inline(always)]
    fn run<S: SimdOps<f32>>(self, f32_ops: S) {
        let Self {
            buffers,
            block,
            sums,
        } = self;
        let simd = P::select_simd_ops(f32_ops);
        let weight = buffers.center_block(block, sums);

        let BlockBuffers {
            samples,
            means,
            units,
            residuals,
            mean_deltas,
            ..
        } = &*buffers;
        let mut products = PanelTileSums::zeroed();
        for tile in iterate_panel_tiles(simd, sums.products.shape()) {
            sums.products.prefetch_panel_tile(&tile);
            tile.clear_sums(&mut products);
            tile.add_products(FloatOperands { simd, samples }, &mut products);
            for (row, totals) in sums.products.panel_tile_mut(&tile).enumerate() {
                let channel = tile.rows.start + row;
                let row_unit = units[channel];
                let row_shift = means[channel].shift;
                let row_delta = weight * mean_deltas[channel];
                for (column, panel) in tile.panels.clone().enumerate() {
                    let load_panel = |values: &[f64]| values.as_chunks::<LANES>().0[panel];
                    let units = load_panel(units);
                    let residuals = load_panel(residuals);
                    let deltas = load_panel(mean_deltas);
                    let mut total = totals[column].0;
                    for lane in 0..LANES {
                        let about_centers =
                            products[column][row].0[lane].into() * row_unit * units[lane];
                        let about_means = about_centers - row_shift * residuals[lane];
                        total[lane] += about_means + row_delta * deltas[lane];
                    }
                    totals[column].0 = total;
                }
            }
        }
    }
}
