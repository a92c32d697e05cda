//! Multiplies the spectra of a band of rows with those of one column panel.
//!
//! At each frequency, the sum over blocks of `conj(a + ib) (c + id)` takes three real matrix
//! products instead of four: its real part is `Σac + Σbd`, and its imaginary part is
//! `Σ(a - b)(c + d) - Σac + Σbd`.

use std::iter::zip;
use std::ops::Range;

use bytemuck::Zeroable;
use corral_simd::batched_fft::{ComplexRegister, ComplexVector, RealVector, prefetch_vectors};
use corral_simd::{LANES, RegisterOps, SimdKernel};

use crate::cpu::microkernel::SimdVector;
use crate::lag_search::LagPlan;

/// The limit for the products in a partial sum. Changing it changes the rounding of results.
const MAX_PARTIAL_SUM_STEPS: usize = 32;
/// The largest number of rows whose sums stay in registers.
const MAX_GROUP_ROWS: usize = 8;
/// The largest [`RegisterOps::REGISTERS_PER_VECTOR`].
const MAX_PARTS: usize = 4;

/// The sums of a group of rows with one column panel, indexed by row and then by register.
type GroupSums<S> = [[<S as RegisterOps>::Register; MAX_PARTS]; MAX_GROUP_ROWS];

/// Returns the distance between the cross-spectra of consecutive rows. It is odd, so that they use
/// different cache sets.
#[inline(always)]
pub fn get_cross_spectrum_stride(plan: LagPlan) -> usize {
    plan.bin_count() + 1
}

/// Returns the rows in a group: enough for the 8 independent sums that saturate the multipliers.
const fn count_group_rows<S: RegisterOps>() -> usize {
    if S::REGISTERS_PER_VECTOR == 1 { 8 } else { 4 }
}

/// The SIMD kernel that computes the cross-spectra.
pub struct CrossSpectra<'a> {
    pub plan: LagPlan,
    pub row_count: usize,
    /// Indexed by panel, by frequency bin and by block.
    pub row_spectra: &'a [ComplexVector],
    /// Indexed by frequency bin, and then by block.
    pub column_spectra: &'a [ComplexVector],
    /// Indexed by row, and then by frequency bin.
    pub cross_spectra: &'a mut [ComplexVector],
}

impl SimdKernel for CrossSpectra<'_> {
    #[inline(always)]
    fn run<S: RegisterOps>(mut self, simd: S) {
        let block_count = self.plan.block_count();
        // Partial sums of equal length have the smallest rounding error.
        let step_count = block_count.div_ceil(block_count.div_ceil(MAX_PARTIAL_SUM_STEPS));
        let mut operands = CombinedOperands::zeroed();
        for bin in 0..self.plan.bin_count() {
            for first_block in (0..block_count).step_by(step_count) {
                let blocks = first_block..block_count.min(first_block + step_count);
                self.multiply_blocks(simd, bin, blocks, &mut operands);
            }
        }
    }
}

/// The operands of the third product, for each block of a partial sum.
#[derive(Zeroable)]
struct CombinedOperands {
    row_differences: [SimdVector<f32>; MAX_PARTIAL_SUM_STEPS],
    column_sums: [SimdVector<f32>; MAX_PARTIAL_SUM_STEPS],
}

impl CrossSpectra<'_> {
    /// Adds the products of `blocks` to every row's cross-spectrum at `bin`. The first blocks
    /// overwrite it.
    #[inline(always)]
    fn multiply_blocks<S: RegisterOps>(
        &mut self,
        simd: S,
        bin: usize,
        blocks: Range<usize>,
        operands: &mut CombinedOperands,
    ) {
        let panel_len = self.column_spectra.len();
        let stride = get_cross_spectrum_stride(self.plan);
        let group_rows = count_group_rows::<S>();
        let start = bin * self.plan.block_count() + blocks.start;
        let step_count = blocks.len();
        let next_start = start + step_count;

        let columns = &self.column_spectra[start..next_start];
        combine_components(simd, columns, 1.0, &mut operands.column_sums);
        let group_count = self.row_count.div_ceil(group_rows);
        let mut next_columns =
            Prefetcher::new(self.column_spectra, next_start, step_count, group_count);

        for panel_start in (0..self.row_count).step_by(LANES) {
            let panel_end = self.row_count.min(panel_start + LANES);
            let row_start = panel_start / LANES * panel_len + start;
            let rows = &self.row_spectra[row_start..][..step_count];
            combine_components(simd, rows, -1.0, &mut operands.row_differences);
            let next_row_start = if panel_end < self.row_count {
                row_start + panel_len
            } else {
                next_start
            };
            let product_count = 3 * LANES / group_rows;
            let mut next_rows =
                Prefetcher::new(self.row_spectra, next_row_start, step_count, product_count);

            for first_row in (panel_start..panel_end).step_by(group_rows) {
                next_columns.prefetch_chunk();
                next_rows.prefetch_chunk();
                let steps = zip(rows, columns).map(|(row, column)| (&row.re, &column.re));
                let real = multiply_group(simd, first_row, steps);
                next_rows.prefetch_chunk();
                let steps = zip(rows, columns).map(|(row, column)| (&row.im, &column.im));
                let imaginary = multiply_group(simd, first_row, steps);
                next_rows.prefetch_chunk();
                let steps = zip(
                    &operands.row_differences[..step_count],
                    &operands.column_sums,
                );
                let combined = multiply_group(
                    simd,
                    first_row,
                    steps.map(|(row, column)| (&row.0, &column.0)),
                );

                for row in 0..group_rows {
                    let output = &mut self.cross_spectra[(first_row + row) * stride + bin];
                    for part in 0..S::REGISTERS_PER_VECTOR {
                        let re = simd.add(real[row][part], imaginary[row][part]);
                        let correction = simd.sub(imaginary[row][part], real[row][part]);
                        let im = simd.add(combined[row][part], correction);
                        let mut sum = ComplexRegister::new(simd, re, im);
                        if blocks.start > 0 {
                            sum = sum.add(output.load_part(simd, part));
                        }
                        output.store_part(part, sum);
                    }
                }
            }
        }
    }
}

/// Prefetches vectors a few at a time, because a burst would stall the multiplication.
struct Prefetcher<'a> {
    remaining: &'a [ComplexVector],
    chunk_len: usize,
}

impl<'a> Prefetcher<'a> {
    /// Divides the `len` vectors from `start` into `chunk_count` chunks.
    #[inline(always)]
    fn new(vectors: &'a [ComplexVector], start: usize, len: usize, chunk_count: usize) -> Self {
        Self {
            remaining: vectors.get(start..start + len).unwrap_or_default(),
            chunk_len: len.div_ceil(chunk_count.max(1)),
        }
    }

    #[inline(always)]
    fn prefetch_chunk(&mut self) {
        let (chunk, remaining) = self
            .remaining
            .split_at(self.chunk_len.min(self.remaining.len()));
        self.remaining = remaining;
        prefetch_vectors(chunk);
    }
}

/// Writes `re + sign * im` for each of `vectors`.
#[inline(always)]
fn combine_components<S: RegisterOps>(
    simd: S,
    vectors: &[ComplexVector],
    sign: f32,
    output: &mut [SimdVector<f32>],
) {
    for (vector, target) in vectors.iter().zip(output) {
        for part in 0..S::REGISTERS_PER_VECTOR {
            let value = vector.load_part(simd, part);
            let combined = simd.add_product(value.re, value.im, simd.splat(sign));
            simd.store_register(&mut target.0, part, combined);
        }
    }
}

/// Sums the products of the group of rows from `first_row` with every column. Each of `steps` has
/// the vector of the rows' panel and that of the columns.
#[expect(
    clippy::needless_range_loop,
    reason = "index loops with constant bounds unroll into registers"
)]
#[inline(always)]
fn multiply_group<'a, S: RegisterOps>(
    simd: S,
    first_row: usize,
    steps: impl Iterator<Item = (&'a RealVector, &'a RealVector)>,
) -> GroupSums<S> {
    let group_rows = count_group_rows::<S>();
    // `first_row` is already a multiple of the row count. Rounding lets the compiler prove it.
    let first_lane = first_row % LANES / group_rows * group_rows;
    let mut sums = GroupSums::<S>::zeroed();
    for (rows, columns) in steps {
        for row in 0..group_rows {
            let factor = simd.splat(rows[first_lane + row]);
            for part in 0..S::REGISTERS_PER_VECTOR {
                let column = simd.load_register(columns, part);
                sums[row][part] = simd.add_product(sums[row][part], factor, column);
            }
        }
    }
    sums
}
