//! A packed block of 16-bit samples, and the statistics that select how it is multiplied.

use bytemuck::{Zeroable, cast, zeroed_vec};
use corral_simd::{LANES, SimdOps};

use crate::cpu::microkernel::{FrameBlock, PackedPanels, RunOperands, count_panels};

/// The longest block. The bounds on 32-bit sums in this module and its siblings depend on it.
pub(super) const MAX_BLOCK_FRAMES: usize = 1024;
/// Low bits dropped from a lane's squares, so that their sum over a block fits in 32 bits.
const SQUARE_SHIFT: u32 = 10;

/// One step of a panel: two consecutive samples of each channel.
pub(super) type SamplePairs = [i16; 2 * LANES];

/// Statistics of one panel over a block, with one lane per channel.
#[derive(Clone, Copy, Zeroable)]
pub(super) struct PanelStats {
    pub sums: [i32; LANES],
    /// Sums of squares, shifted right by [`SQUARE_SHIFT`].
    squares: [u32; LANES],
    /// Within 1 of each mean, and never `i16::MIN`, so that it can be negated in 16 bits.
    pub means: [i32; LANES],
    /// An upper bound on every channel's sum of squares.
    pub max_squares: f64,
    /// An upper bound on every channel's *energy*, which is its sum of squares about the mean.
    pub max_energy: f64,
}

/// The samples of one block.
pub(super) struct PackedBlock {
    /// Two consecutive frames per lane. An odd frame count is padded with a frame of zeros.
    pub samples: PackedPanels<i32>,
    pub panel_stats: Vec<PanelStats>,
    /// The frame count without padding.
    pub frame_count: usize,
}

impl PackedBlock {
    pub fn new(channel_count: usize) -> Self {
        Self {
            samples: PackedPanels::new(channel_count),
            panel_stats: zeroed_vec(count_panels(channel_count)),
            frame_count: 0,
        }
    }

    /// The vectors in each panel.
    #[inline(always)]
    pub fn step_count(&self) -> usize {
        self.frame_count.div_ceil(2)
    }

    /// Interleaves each pair of frames into one vector per panel, and computes each channel's sum
    /// and sum of squares in the same pass.
    #[inline(always)]
    pub fn pack_frames<S: SimdOps<i32>>(&mut self, simd: S, block: FrameBlock<i16>) {
        self.frame_count = block.frame_count();
        self.samples.resize(self.step_count());
        self.panel_stats.fill(PanelStats::zeroed());
        let ones = cast([1i16; 2 * LANES]);
        for (panel, frames) in block.iterate_packing_order() {
            let stats = &mut self.panel_stats[panel];
            let mut sums = cast(stats.sums);
            let mut squares = stats.squares;
            let packed = self.samples.panel_mut(panel);
            block.visit_vectors(
                panel,
                frames,
                #[inline(always)]
                |frame, [first, second]| {
                    let mut pairs = [0; LANES];
                    for lane in 0..LANES {
                        pairs[lane] = i32::from(first[lane] as u16) | i32::from(second[lane]) << 16;
                    }
                    packed[frame / 2].0 = pairs;
                    sums = simd.multiply_add(sums, cast(pairs), ones);
                    let pair_squares = sum_pair_squares(simd, cast(pairs));
                    for lane in 0..LANES {
                        squares[lane] += pair_squares[lane] as u32 >> SQUARE_SHIFT;
                    }
                },
            );
            stats.sums = cast(sums);
            stats.squares = squares;
        }
        self.complete_stats(block.channel_count);
    }

    /// Derives the remaining statistics from the sums and the sums of squares.
    #[inline(always)]
    fn complete_stats(&mut self, channel_count: usize) {
        let frame_count = self.frame_count as f64;
        for (panel, stats) in self.panel_stats.iter_mut().enumerate() {
            let mut squares = [0.0; LANES];
            let mut energies = [0.0; LANES];
            for lane in 0..LANES {
                let sum = f64::from(stats.sums[lane]);
                let mean = sum / frame_count;
                stats.means[lane] = (mean as i32).max(-i32::from(i16::MAX));
                // An upper bound: the shift dropped less than one unit per step.
                squares[lane] =
                    (f64::from(stats.squares[lane]) + frame_count) * f64::from(1 << SQUARE_SHIFT);
                energies[lane] = squares[lane] - sum * mean;
            }
            let lane_count = LANES.min(channel_count - panel * LANES);
            let find_max = |values: &[f64]| values.iter().copied().fold(0.0, f64::max);
            stats.max_squares = find_max(&squares[..lane_count]);
            stats.max_energy = find_max(&energies[..lane_count]);
        }
    }
}

/// Returns the sum of the two squares in each lane. It wraps if both samples are `i16::MIN`.
#[inline(always)]
pub(super) fn sum_pair_squares<S: SimdOps<i32>>(simd: S, pairs: SamplePairs) -> [i32; LANES] {
    cast(simd.multiply_add(Zeroable::zeroed(), cast(pairs), cast(pairs)))
}

/// Adds `sums` to `totals`, modulo 2^32.
#[inline(always)]
pub(super) fn add_lanes(totals: &mut [i32; LANES], mut sums: [i32; LANES]) {
    for lane in 0..LANES {
        sums[lane] = sums[lane].wrapping_add(totals[lane]);
    }
    *totals = sums;
}

/// Panels of sample pairs, multiplied modulo 2^32.
#[derive(Clone, Copy)]
pub(super) struct PairOperands<'a, S> {
    pub simd: S,
    pub samples: &'a PackedPanels<i32>,
}

impl<S: SimdOps<i32>> RunOperands<i32> for PairOperands<'_, S> {
    type Simd = S;
    const RUN_STEPS: usize = 128;

    #[inline(always)]
    fn simd(self) -> S {
        self.simd
    }

    #[inline(always)]
    fn row_panels(&self) -> &PackedPanels<i32> {
        self.samples
    }

    #[inline(always)]
    fn add_run(self, totals: &mut [i32; LANES], sums: S::Vector) {
        add_lanes(totals, cast(sums));
    }
}
