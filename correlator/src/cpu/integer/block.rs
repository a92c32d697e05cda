//! Exact sums of products for one block of 16-bit samples.
//!
//! The micro-kernel multiplies raw samples into wrapping 32-bit lanes, which yields the low 32 bits
//! of each sum. `narrow.rs` computes the same bits faster, if most samples are near their means.
//!
//! Any estimate within 2^31 of the true sum supplies the high bits. For low-energy channels,
//! `mean(x) * sum(y)` is one: by Cauchy-Schwarz, its error is at most the geometric mean of the two
//! channels' *energies* (sums of squares about the mean). Otherwise `estimate.rs` computes one.
//!
//! Both choices are made per panel tile, so a high-energy channel slows only its own tiles.

use bytemuck::Zeroable;
use corral_simd::{Isa, LANES, SimdKernel, SimdOps};

use super::estimate::Estimator;
use super::narrow::NarrowPanels;
use super::samples::{MAX_BLOCK_FRAMES, PackedBlock, PairOperands};
use crate::cpu::microkernel::{
    FrameBlock, PanelTile, PanelTileSums, SimdVector, iterate_panel_tiles,
};
use crate::cpu::packed_triangle::PackedTriangle;

/// Below this block length, widening the sums costs more than a second multiplication.
const MIN_BLOCK_FRAMES: usize = 96;
/// The limit for the estimate from means: 2^31, minus up to 2^15 per frame for the rounded mean.
const MAX_LOW_ENERGY: f64 = ((1 << 31) - (MAX_BLOCK_FRAMES << 15)) as f64;

/// Uncentered sums over a set of frames.
pub(super) struct IntegerSums {
    pub frame_count: u64,
    /// Σx for each channel.
    pub channel_sums: Vec<i64>,
    /// Σxy for each pair, and Σx² on the diagonal.
    pub products: PackedTriangle<i64>,
}

/// Reusable buffers. Their contents never affect a result.
pub struct IntegerWorkspace {
    isa: Isa,
    block: PackedBlock,
    narrow_panels: NarrowPanels,
    estimator: Estimator,
    /// The block length that would have suited the previous block.
    next_block_frames: usize,
}

impl IntegerWorkspace {
    pub(super) fn new(channel_count: usize, isa: Isa) -> Self {
        Self {
            isa,
            block: PackedBlock::new(channel_count),
            narrow_panels: NarrowPanels::new(channel_count),
            estimator: Estimator::new(channel_count),
            next_block_frames: MAX_BLOCK_FRAMES,
        }
    }

    /// Returns the next block's length. `remaining_frames` are divided evenly, so that the last
    /// block is not a short remainder.
    pub(super) fn choose_block_length(&self, remaining_frames: u64) -> u64 {
        let block_count = remaining_frames.div_ceil(self.next_block_frames as u64);
        remaining_frames.div_ceil(block_count)
    }

    pub(super) fn accumulate_block(&mut self, frames: FrameBlock<i16>, sums: &mut IntegerSums) {
        self.isa.run_kernel(AccumulateBlock {
            workspace: self,
            frames,
            sums,
        });
    }

    /// Like [`Self::accumulate_block`], but with the multiply-add of `simd`.
    #[inline(always)]
    pub(super) fn accumulate_with<S: SimdOps<i32>>(
        &mut self,
        simd: S,
        frames: FrameBlock<i16>,
        sums: &mut IntegerSums,
    ) {
        let Self {
            block,
            narrow_panels,
            estimator,
            ..
        } = self;
        let byte_ops = simd.byte_ops();
        block.pack_frames(simd, frames);
        estimator.start_block(byte_ops, block);
        if let Some(byte_ops) = byte_ops {
            narrow_panels.pack_block(simd, byte_ops, block);
        }

        sums.frame_count += block.frame_count as u64;
        for (channel, sum) in sums.channel_sums.iter_mut().enumerate() {
            *sum += i64::from(block.panel_stats[channel / LANES].sums[channel % LANES]);
        }

        let mut low_bits = PanelTileSums::zeroed();
        let mut estimates = PanelTileSums::zeroed();
        for tile in iterate_panel_tiles(simd, sums.products.shape()) {
            sums.products.prefetch_panel_tile(&tile);
            if let Some(byte_ops) = byte_ops
                && narrow_panels.is_narrow(&tile, block)
            {
                narrow_panels.multiply_tile(simd, byte_ops, &tile, block, &mut low_bits);
            } else {
                let samples = &block.samples;
                tile.clear_sums(&mut low_bits);
                tile.add_products(PairOperands { simd, samples }, &mut low_bits);
            }
            let estimate_scale = if is_low_energy(&tile, block) {
                None
            } else {
                Some(estimator.estimate_products(simd, byte_ops, &tile, block, &mut estimates))
            };

            let row_means = &block.panel_stats[tile.row_panel()].means;
            let column_stats = &block.panel_stats[tile.panels.clone()];
            for (row, totals) in sums.products.panel_tile_mut(&tile).enumerate() {
                for (column, (totals, stats)) in totals.iter_mut().zip(column_stats).enumerate() {
                    let (scale, estimates) = match estimate_scale {
                        Some(scale) => (scale, &estimates[column][row].0),
                        None => (row_means[row], &stats.sums),
                    };
                    add_widened(totals, low_bits[column][row].0, scale, *estimates);
                }
            }
        }
        self.adapt_block_length();
    }

    /// Selects the block length at which most panels of the current block would have had low
    /// energy or, if that is too short, the length that suits the estimator.
    fn adapt_block_length(&mut self) {
        let all_stats = &self.block.panel_stats;
        let mut energies: Vec<f64> = all_stats.iter().map(|stats| stats.max_energy).collect();
        let quartile_index = energies.len() * 3 / 4;
        let (_, &mut upper_quartile, _) =
            energies.select_nth_unstable_by(quartile_index, f64::total_cmp);
        let frame_count = self.block.frame_count as f64;
        let low_energy_frames = (0.93 * frame_count * MAX_LOW_ENERGY / upper_quartile) as usize;
        let block_frames = if low_energy_frames < MIN_BLOCK_FRAMES {
            self.estimator
                .preferred_block_frames()
                .unwrap_or(MAX_BLOCK_FRAMES)
        } else {
            low_energy_frames
        };
        self.next_block_frames = block_frames.min(MAX_BLOCK_FRAMES);
    }
}

/// The SIMD kernel that adds `frames` to `sums`.
struct AccumulateBlock<'a> {
    workspace: &'a mut IntegerWorkspace,
    frames: FrameBlock<'a, i16>,
    sums: &'a mut IntegerSums,
}

impl SimdKernel for AccumulateBlock<'_> {
    #[inline(always)]
    fn run<S: SimdOps<i32>>(self, simd: S) {
        self.workspace.accumulate_with(simd, self.frames, self.sums);
    }
}

/// Returns whether the estimate from means is accurate enough for every pair of `tile`.
#[inline(always)]
fn is_low_energy(tile: &PanelTile, block: &PackedBlock) -> bool {
    let row_energy = block.panel_stats[tile.row_panel()].max_energy;
    block.panel_stats[tile.panels.clone()]
        .iter()
        .all(|column| row_energy * column.max_energy < MAX_LOW_ENERGY * MAX_LOW_ENERGY)
}

/// Adds to each total the integer nearest to `scale * estimate` whose low 32 bits are `low_bits`.
#[inline(always)]
fn add_widened(
    totals: &mut SimdVector<i64>,
    low_bits: [i32; LANES],
    scale: i32,
    estimates: [i32; LANES],
) {
    for lane in 0..LANES {
        let estimate = i64::from(scale) * i64::from(estimates[lane]);
        let exact = estimate + i64::from(low_bits[lane].wrapping_sub(estimate as i32));
        totals.0[lane] = totals.0[lane].wrapping_add(exact);
    }
}
