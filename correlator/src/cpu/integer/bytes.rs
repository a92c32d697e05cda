//! Exact sums of products of signed bytes, at twice the rate of 16-bit samples.
//!
//! The CPU multiplies signed bytes with unsigned ones. So the columns are a second copy with
//! [`COLUMN_OFFSET`] added, and the sums of each run start at `-COLUMN_OFFSET * sum(row)`.
//!
//! No byte's magnitude may exceed that offset. A lane holds two pairs of bytes. If each pair has its
//! own 16-bit sum, each channel must also stay within [`MAX_PAIR_SQUARES`] and [`MAX_RUN_SQUARES`].
//! By Cauchy-Schwarz, those limits on squares then bound the products of any two channels.

use bytemuck::{Zeroable, cast};
use corral_simd::{ByteOps, LANES};

use super::samples::{SamplePairs, add_lanes};
use crate::cpu::microkernel::{PackedPanels, RunOperands, SimdVector};

const COLUMN_OFFSET: u8 = 116;
/// The limit on the sum of a pair's two squares. Two products with offset columns then sum to at
/// most 116² (1 + √2) = 32,486, which does not saturate.
pub(super) const MAX_PAIR_SQUARES: i32 = (COLUMN_OFFSET as i32).pow(2);
/// The limit on the squares that contribute to one 16-bit sum in one run.
pub(super) const MAX_RUN_SQUARES: i32 = i16::MAX as i32;

/// Returns the steps in a run. A step is four frames.
pub(super) const fn count_run_steps<B: ByteOps>() -> usize {
    if B::HAS_16_BIT_SUMS { 8 } else { 128 }
}

/// A block of bytes, with four consecutive frames in each lane.
pub(super) struct BytePanels {
    rows: PackedPanels<i32>,
    columns: PackedPanels<i32>,
    /// One vector for each run.
    initial_sums: PackedPanels<i32>,
}

impl BytePanels {
    pub fn new(channel_count: usize) -> Self {
        Self {
            rows: PackedPanels::new(channel_count),
            columns: PackedPanels::new(channel_count),
            initial_sums: PackedPanels::new(channel_count),
        }
    }

    /// Converts `samples` to bytes, and packs them as `panel`. Returns false if `converter` stopped
    /// before the end, which leaves the panel invalid.
    #[inline(always)]
    pub fn pack_panel<B: ByteOps>(
        &mut self,
        byte_ops: B,
        panel: usize,
        samples: &[SimdVector<i32>],
        converter: &mut impl ByteConverter,
    ) -> bool {
        let run_steps = count_run_steps::<B>();
        let step_count = samples.len().div_ceil(2);
        self.rows.resize(step_count);
        self.columns.resize(step_count);
        self.initial_sums.resize(step_count.div_ceil(run_steps));
        let rows = self.rows.panel_mut(panel);
        let columns = self.columns.panel_mut(panel);
        let offsets = cast([COLUMN_OFFSET; 4 * LANES]);
        for (run, initial_sums) in self.initial_sums.panel_mut(panel).iter_mut().enumerate() {
            if !converter.start_run(2 * run * run_steps) {
                return false;
            }
            let mut sums = Zeroable::zeroed();
            for step in run * run_steps..step_count.min((run + 1) * run_steps) {
                let first = converter.convert_pairs(2 * step, 0, cast(samples[2 * step].0));
                let second = match samples.get(2 * step + 1) {
                    Some(vector) => converter.convert_pairs(2 * step + 1, 1, cast(vector.0)),
                    None => Zeroable::zeroed(),
                };
                let bytes = interleave_low_bytes(first, second);
                let mut offset_bytes = bytes;
                let mut negated_bytes = bytes;
                for index in 0..4 * LANES {
                    offset_bytes[index] = bytes[index].wrapping_add(COLUMN_OFFSET);
                    negated_bytes[index] = bytes[index].wrapping_neg();
                }
                rows[step].0 = cast(bytes);
                columns[step].0 = cast(offset_bytes);
                sums = byte_ops.multiply_add(sums, cast(negated_bytes), offsets);
            }
            initial_sums.0 = cast(sums);
        }
        true
    }
}

/// Converts the 16-bit samples of one panel to values that are within the limits for bytes.
pub(super) trait ByteConverter {
    /// Called before the run that starts at vector `index`. Returns false to stop packing.
    fn start_run(&mut self, index: usize) -> bool;

    /// Converts vector `index`, which becomes the first or the second `half` of each lane.
    fn convert_pairs(&mut self, index: usize, half: usize, pairs: SamplePairs) -> SamplePairs;
}

/// Returns lanes that hold the low bytes of a pair of `first`, and then those of `second`.
#[inline(always)]
fn interleave_low_bytes(first: SamplePairs, second: SamplePairs) -> [u8; 4 * LANES] {
    let mut bytes = [0; 4 * LANES];
    for lane in 0..LANES {
        bytes[4 * lane] = first[2 * lane] as u8;
        bytes[4 * lane + 1] = first[2 * lane + 1] as u8;
        bytes[4 * lane + 2] = second[2 * lane] as u8;
        bytes[4 * lane + 3] = second[2 * lane + 1] as u8;
    }
    bytes
}

/// Panels of bytes, multiplied into 32-bit totals.
#[derive(Clone, Copy)]
pub(super) struct ByteOperands<'a, B> {
    pub byte_ops: B,
    pub bytes: &'a BytePanels,
}

impl<B: ByteOps> RunOperands<i32> for ByteOperands<'_, B> {
    type Simd = B;
    const RUN_STEPS: usize = count_run_steps::<B>();

    #[inline(always)]
    fn simd(self) -> B {
        self.byte_ops
    }

    #[inline(always)]
    fn row_panels(&self) -> &PackedPanels<i32> {
        &self.bytes.rows
    }

    #[inline(always)]
    fn column_panels(&self) -> &PackedPanels<i32> {
        &self.bytes.columns
    }

    #[inline(always)]
    fn get_initial_sums(&self, row_panel: usize, run: usize) -> Option<&[i32; LANES]> {
        Some(&self.bytes.initial_sums.panel(row_panel)[run].0)
    }

    #[inline(always)]
    fn add_run(self, totals: &mut [i32; LANES], sums: B::Vector) {
        add_lanes(totals, cast(self.byte_ops.widen_sums(sums)));
    }
}
