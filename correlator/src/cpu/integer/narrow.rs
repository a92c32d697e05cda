//! Exact products of *narrow* panels, whose samples mostly fit in a byte about their channel's mean.
//!
//! A step (two frames) in which any channel of a panel exceeds the limits for bytes is an *outlier
//! step*, and its bytes are zero. The byte product of two panels therefore omits exactly the steps
//! that are outliers in either. Those are gathered, and multiplied as 16-bit samples.

use std::hint::black_box;

use bytemuck::{Zeroable, cast, zeroed_vec};
use corral_simd::{ByteOps, LANES, SimdOps, prefetch};

use super::bytes::{ByteConverter, ByteOperands, BytePanels, MAX_PAIR_SQUARES, MAX_RUN_SQUARES};
use super::samples::{
    MAX_BLOCK_FRAMES, PackedBlock, PairOperands, PanelStats, SamplePairs, sum_pair_squares,
};
use crate::cpu::microkernel::{MAX_PANELS, PackedPanels, PanelTile, PanelTileSums, count_panels};

/// With fewer panels or frames, packing the bytes costs more than it saves.
const MIN_PANEL_COUNT: usize = 3;
const MIN_FRAME_COUNT: usize = 128;
/// Up to this energy, a sample minus its rounded mean fits in 16 bits.
const MAX_ENERGY: f64 = 32766.0 * 32766.0;
/// A panel is not narrow if more than one in this many steps is an outlier, plus a burst.
const MIN_STEPS_PER_OUTLIER: usize = 6;
const MAX_BURST_STEPS: usize = 12;
/// Above this many outliers per 100 steps in all of a tile's panels, 16-bit samples are faster.
const MAX_TILE_OUTLIER_PERCENT: usize = 40;
const MAX_BLOCK_STEPS: usize = MAX_BLOCK_FRAMES / 2;

/// A set of the steps of a block, which can be both tested and listed quickly.
#[derive(Clone, Copy, Zeroable)]
struct StepSet {
    bits: [u64; MAX_BLOCK_STEPS / 64],
    steps: [u16; MAX_BLOCK_STEPS],
    len: usize,
}

impl StepSet {
    #[inline(always)]
    fn clear(&mut self) {
        self.bits.fill(0);
        self.len = 0;
    }

    #[inline(always)]
    fn contains(&self, step: usize) -> bool {
        self.bits[step / 64] >> (step % 64) & 1 == 1
    }

    #[inline(always)]
    fn insert(&mut self, step: usize) {
        if !self.contains(step) {
            self.bits[step / 64] |= 1 << (step % 64);
            self.steps[self.len] = step as u16;
            self.len += 1;
        }
    }

    #[inline(always)]
    fn iter(&self) -> impl Iterator<Item = usize> {
        self.steps[..self.len].iter().copied().map(usize::from)
    }
}

/// The narrow panels of one block.
pub(super) struct NarrowPanels {
    /// Each sample minus its channel's mean.
    bytes: BytePanels,
    panels: Vec<NarrowPanel>,
    /// The steps that are outliers in any panel of the current tile.
    tile_steps: StepSet,
    /// The centered samples of `tile_steps`: the tile's row panel, and then each column panel.
    gathered: PackedPanels<i32>,
}

#[derive(Clone, Copy, Zeroable)]
struct NarrowPanel {
    /// If false, the other fields and the panel's bytes are invalid.
    is_narrow: bool,
    means: SamplePairs,
    outlier_steps: StepSet,
}

impl NarrowPanels {
    pub fn new(channel_count: usize) -> Self {
        Self {
            bytes: BytePanels::new(channel_count),
            panels: zeroed_vec(count_panels(channel_count)),
            tile_steps: Zeroable::zeroed(),
            gathered: PackedPanels::new((1 + MAX_PANELS) * LANES),
        }
    }

    /// Finds the narrow panels of `block`, and packs their bytes.
    #[inline(always)]
    pub fn pack_block<S: SimdOps<i32>, B: ByteOps>(
        &mut self,
        simd: S,
        byte_ops: B,
        block: &PackedBlock,
    ) {
        let is_large = self.panels.len() >= MIN_PANEL_COUNT && block.frame_count >= MIN_FRAME_COUNT;
        for (index, (panel, stats)) in self.panels.iter_mut().zip(&block.panel_stats).enumerate() {
            panel.is_narrow = false;
            if !is_large || stats.max_energy > MAX_ENERGY {
                continue;
            }
            panel.means = cast(stats.means.map(|mean| [mean as i16; 2]));
            panel.outlier_steps.clear();
            let mut converter = OutlierRemover {
                simd,
                has_run_limit: B::HAS_16_BIT_SUMS,
                means: panel.means,
                remaining_squares: Zeroable::zeroed(),
                outlier_steps: &mut panel.outlier_steps,
            };
            let samples = block.samples.panel(index);
            panel.is_narrow = self
                .bytes
                .pack_panel(byte_ops, index, samples, &mut converter);
        }
    }

    /// Returns whether all panels of `tile` are narrow, and bytes are faster despite the outliers.
    #[inline(always)]
    pub fn is_narrow(&self, tile: &PanelTile, block: &PackedBlock) -> bool {
        let mut outlier_count = 0;
        for panel in tile.iterate_operand_panels() {
            if !self.panels[panel].is_narrow {
                return false;
            }
            outlier_count += self.panels[panel].outlier_steps.len;
        }
        outlier_count * 100 <= MAX_TILE_OUTLIER_PERCENT * block.step_count()
    }

    /// Computes the sums of products of the raw samples of a narrow `tile`, modulo 2^32.
    #[inline(always)]
    pub fn multiply_tile<S: SimdOps<i32>>(
        &mut self,
        simd: S,
        byte_ops: impl ByteOps,
        tile: &PanelTile,
        block: &PackedBlock,
        totals: &mut PanelTileSums<i32>,
    ) {
        let row_stats = &block.panel_stats[tile.row_panel()];
        for (column_stats, totals) in block.panel_stats[tile.panels.clone()]
            .iter()
            .zip(&mut *totals)
        {
            for (row, totals) in totals[..tile.rows.len()].iter_mut().enumerate() {
                // Without `black_box`, the compiler vectorizes across rows instead of lanes.
                totals.0 =
                    compute_mean_terms(row_stats, black_box(row), column_stats, block.step_count());
            }
        }

        self.collect_outliers(tile, block);
        let bytes = &self.bytes;
        tile.add_products(ByteOperands { byte_ops, bytes }, totals);
        let gathered_tile = self.gather_outliers(tile, block);
        let samples = &self.gathered;
        gathered_tile.add_products(PairOperands { simd, samples }, totals);
    }

    /// Fills `self.tile_steps`, and prefetches their samples in the first two panels.
    #[inline(always)]
    fn collect_outliers(&mut self, tile: &PanelTile, block: &PackedBlock) {
        self.tile_steps.clear();
        let row_samples = block.samples.panel(tile.row_panel());
        let column_samples = block.samples.panel(tile.panels.start);
        for panel in tile.iterate_operand_panels() {
            for step in self.panels[panel].outlier_steps.iter() {
                self.tile_steps.insert(step);
                prefetch(&row_samples[step].0);
                prefetch(&column_samples[step].0);
            }
        }
    }

    /// Fills `self.gathered` with the steps that the byte product omits, and returns its tile.
    #[inline(always)]
    fn gather_outliers(&mut self, tile: &PanelTile, block: &PackedBlock) -> PanelTile {
        self.gathered.resize(self.tile_steps.len);
        let row_outliers = &self.panels[tile.row_panel()].outlier_steps;
        for (index, panel) in tile.iterate_operand_panels().enumerate() {
            let samples = block.samples.panel(panel);
            let NarrowPanel {
                means,
                ref outlier_steps,
                ..
            } = self.panels[panel];
            // If a tile has several column panels, the byte product of one includes the steps that
            // are outliers only in the others.
            let needs_all_steps = index == 0 || tile.panels.len() == 1;
            for (vector, step) in self
                .gathered
                .panel_mut(index)
                .iter_mut()
                .zip(self.tile_steps.iter())
            {
                if needs_all_steps || row_outliers.contains(step) | outlier_steps.contains(step) {
                    vector.0 = cast(subtract_means(cast(samples[step].0), means));
                } else {
                    vector.0 = [0; LANES];
                }
            }
        }
        PanelTile {
            rows: 0..tile.rows.len(),
            panels: 1..1 + tile.panels.len(),
        }
    }
}

/// Returns Σxy − Σ(x − a)(y − b) = aΣy + bΣ(x − a) modulo 2^32, where a and b are the rounded means.
/// x is channel `row` of `row_stats`, and y is each channel of `column_stats`.
#[inline(always)]
fn compute_mean_terms(
    row_stats: &PanelStats,
    row: usize,
    column_stats: &PanelStats,
    step_count: usize,
) -> [i32; LANES] {
    let row_mean = row_stats.means[row];
    // The padding frame is centered and multiplied like any other.
    let centered_row_sum = row_stats.sums[row] - 2 * step_count as i32 * row_mean;
    let mut terms = [0; LANES];
    for (lane, term) in terms.iter_mut().enumerate() {
        *term = row_mean
            .wrapping_mul(column_stats.sums[lane])
            .wrapping_add(centered_row_sum.wrapping_mul(column_stats.means[lane]));
    }
    terms
}

#[inline(always)]
fn subtract_means(mut pairs: SamplePairs, means: SamplePairs) -> SamplePairs {
    for index in 0..2 * LANES {
        pairs[index] = pairs[index].wrapping_sub(means[index]);
    }
    pairs
}

/// Centers the samples of one panel, and replaces its outlier steps with zeros.
struct OutlierRemover<'a, S> {
    simd: S,
    has_run_limit: bool,
    means: SamplePairs,
    /// What remains of [`MAX_RUN_SQUARES`] in this run, for each half of each lane.
    remaining_squares: [[i32; LANES]; 2],
    outlier_steps: &'a mut StepSet,
}

impl<S: SimdOps<i32>> ByteConverter for OutlierRemover<'_, S> {
    #[inline(always)]
    fn start_run(&mut self, index: usize) -> bool {
        self.remaining_squares = [[MAX_RUN_SQUARES; LANES]; 2];
        self.outlier_steps.len <= MAX_BURST_STEPS + index / MIN_STEPS_PER_OUTLIER
    }

    #[inline(always)]
    fn convert_pairs(&mut self, index: usize, half: usize, pairs: SamplePairs) -> SamplePairs {
        let centered = subtract_means(pairs, self.means);
        let squares = sum_pair_squares(self.simd, centered);
        let mut remaining = self.remaining_squares[half];
        let mut is_outlier = false;
        for lane in 0..LANES {
            if self.has_run_limit {
                remaining[lane] = remaining[lane].wrapping_sub(squares[lane]);
            }
            is_outlier |= (remaining[lane] < 0) | (squares[lane] > MAX_PAIR_SQUARES);
        }
        if is_outlier {
            self.outlier_steps.insert(index);
            return Zeroable::zeroed();
        }
        self.remaining_squares[half] = remaining;
        centered
    }
}
