//! Estimates of the sums of products of high-energy tiles, within 2^31 of the true sums.
//!
//! The samples are divided by a *quantum* and rounded, and the tile is multiplied a second time.
//!
//! 1. *Coarse bytes* take half as long as the first multiplication. If x has the rounding error e
//!    and y has f, the estimate's error is Σ(xf + ey − ef). Cauchy-Schwarz bounds that by the norms
//!    of the samples and of the errors, so it requires a sufficiently short block.
//! 2. *Coarse pairs* keep 11 bits, which is accurate enough for any block.

use bytemuck::{Zeroable, cast, zeroed_vec};
use corral_simd::{ByteOps, LANES, SimdOps};

use super::bytes::{ByteConverter, ByteOperands, BytePanels, MAX_RUN_SQUARES, count_run_steps};
use super::samples::{PackedBlock, PairOperands, SamplePairs, add_lanes, sum_pair_squares};
use crate::cpu::microkernel::{PackedPanels, PanelTile, PanelTileSums, count_panels};

/// Low bits dropped from coarse pairs. Over the longest block, their products sum to at most 2^30,
/// and their error after rescaling is at most 2^30.
const COARSE_PAIR_SHIFT: u32 = 5;
const MAX_ESTIMATE_ERROR: f64 = i32::MAX as f64;

/// Returns the largest magnitude of a coarse byte. It is nearly a divisor of 2^15.
const fn get_byte_limit<B: ByteOps>() -> i32 {
    if B::HAS_16_BIT_SUMS {
        (MAX_RUN_SQUARES / (2 * count_run_steps::<B>() as i32)).isqrt()
    } else {
        111
    }
}

/// Returns the sample value that one unit of a coarse byte represents.
const fn get_byte_quantum<B: ByteOps>() -> i32 {
    (1 << 15) / get_byte_limit::<B>()
}

/// The coarse samples of one block. Panels are packed on demand.
pub(super) struct Estimator {
    bytes: BytePanels,
    pairs: PackedPanels<i32>,
    panels: Vec<CoarsePanel>,
    /// The longest block for which coarse bytes are expected to be accurate enough.
    max_byte_frames: Option<usize>,
}

#[derive(Clone, Copy, Zeroable)]
struct CoarsePanel {
    has_bytes: bool,
    has_pairs: bool,
    /// The largest norm of any channel's rounding errors, if `has_bytes`.
    max_error_norm: f64,
}

impl Estimator {
    pub fn new(channel_count: usize) -> Self {
        Self {
            bytes: BytePanels::new(channel_count),
            pairs: PackedPanels::new(channel_count),
            panels: zeroed_vec(count_panels(channel_count)),
            max_byte_frames: None,
        }
    }

    /// The block length that suits the amplitude of the current block. `None` if any length does.
    pub fn preferred_block_frames(&self) -> Option<usize> {
        self.max_byte_frames.map(|frames| frames * 7 / 8)
    }

    /// Discards the coarse samples of the previous block.
    #[inline(always)]
    pub fn start_block<B: ByteOps>(&mut self, byte_ops: Option<B>, block: &PackedBlock) {
        self.panels.fill(CoarsePanel::zeroed());
        let all_squares = block.panel_stats.iter().map(|stats| stats.max_squares);
        let max_rms = (all_squares.fold(0.0, f64::max) / block.frame_count as f64).sqrt();
        // Rounding errors are usually uniform.
        let error_rms = f64::from(get_byte_quantum::<B>()) / 12_f64.sqrt();
        let max_frames = MAX_ESTIMATE_ERROR / (2.0 * max_rms * error_rms);
        self.max_byte_frames = byte_ops.map(|_| max_frames as usize);
    }

    /// Estimates the sums of products of `tile`. Returns the factor that scales `estimates` to
    /// the true sums.
    #[inline(always)]
    pub fn estimate_products<S: SimdOps<i32>, B: ByteOps>(
        &mut self,
        simd: S,
        byte_ops: Option<B>,
        tile: &PanelTile,
        block: &PackedBlock,
        estimates: &mut PanelTileSums<i32>,
    ) -> i32 {
        tile.clear_sums(estimates);
        if let Some(byte_ops) = byte_ops
            && Some(block.frame_count) <= self.max_byte_frames
        {
            for panel in tile.iterate_operand_panels() {
                self.pack_bytes(simd, byte_ops, block, panel);
            }
            if self.are_bytes_accurate(tile, block) {
                let bytes = &self.bytes;
                tile.add_products(ByteOperands { byte_ops, bytes }, estimates);
                return get_byte_quantum::<B>().pow(2);
            }
        }
        for panel in tile.iterate_operand_panels() {
            self.pack_pairs(block, panel);
        }
        let samples = &self.pairs;
        tile.add_products(PairOperands { simd, samples }, estimates);
        1 << (2 * COARSE_PAIR_SHIFT)
    }

    /// Returns whether the estimate from coarse bytes is within 2^31 for every pair of `tile`.
    #[inline(always)]
    fn are_bytes_accurate(&self, tile: &PanelTile, block: &PackedBlock) -> bool {
        let row_norm = block.panel_stats[tile.row_panel()].max_squares.sqrt();
        let row_error = self.panels[tile.row_panel()].max_error_norm;
        tile.panels.clone().all(|panel| {
            let column_norm = block.panel_stats[panel].max_squares.sqrt();
            let column_error = self.panels[panel].max_error_norm;
            row_norm * column_error + row_error * (column_norm + column_error) < MAX_ESTIMATE_ERROR
        })
    }

    /// Packs the coarse bytes of `panel`, unless it has them.
    #[inline(always)]
    fn pack_bytes<S: SimdOps<i32>, B: ByteOps>(
        &mut self,
        simd: S,
        byte_ops: B,
        block: &PackedBlock,
        panel: usize,
    ) {
        if self.panels[panel].has_bytes {
            return;
        }
        let mut quantizer = Quantizer {
            simd,
            limit: get_byte_limit::<B>(),
            quantum: get_byte_quantum::<B>() as i16,
            error_squares: [0; LANES],
        };
        let samples = block.samples.panel(panel);
        self.bytes
            .pack_panel(byte_ops, panel, samples, &mut quantizer);
        let max_error_squares = quantizer.error_squares.into_iter().fold(0, i32::max);
        self.panels[panel].max_error_norm = f64::from(max_error_squares).sqrt();
        self.panels[panel].has_bytes = true;
    }

    /// Packs the coarse pairs of `panel`, unless it has them.
    #[inline(always)]
    fn pack_pairs(&mut self, block: &PackedBlock, panel: usize) {
        if self.panels[panel].has_pairs {
            return;
        }
        self.pairs.resize(block.step_count());
        let vectors = block.samples.panel(panel);
        for (coarse, vector) in self.pairs.panel_mut(panel).iter_mut().zip(vectors) {
            let mut samples: SamplePairs = cast(vector.0);
            for sample in &mut samples {
                *sample = ((*sample >> (COARSE_PAIR_SHIFT - 1)) + 1) >> 1;
            }
            coarse.0 = cast(samples);
        }
        self.panels[panel].has_pairs = true;
    }
}

/// Rounds the samples of one panel to multiples of `quantum`, and measures the error.
struct Quantizer<S> {
    simd: S,
    /// The magnitude to which 2^15 is scaled.
    limit: i32,
    quantum: i16,
    error_squares: [i32; LANES],
}

impl<S: SimdOps<i32>> ByteConverter for Quantizer<S> {
    #[inline(always)]
    fn start_run(&mut self, _: usize) -> bool {
        true
    }

    #[inline(always)]
    fn convert_pairs(&mut self, _: usize, _: usize, pairs: SamplePairs) -> SamplePairs {
        let mut coarse = pairs;
        let mut errors = pairs;
        for index in 0..2 * LANES {
            // The high half of a 16-bit product is one instruction.
            let doubled = ((i32::from(pairs[index]) * 4 * self.limit) >> 16) as i16;
            coarse[index] = (doubled + 1) >> 1;
            errors[index] = pairs[index] - coarse[index] * self.quantum;
        }
        add_lanes(&mut self.error_squares, sum_pair_squares(self.simd, errors));
        coarse
    }
}
