//! Multiplies two quantized blocks, and lists the pairs that may exceed a threshold.
//!
//! A micro-tile's sums are compared as soon as they are complete, so no matrix is stored.

use std::hint::black_box;
use std::ops::Range;

use bytemuck::{Zeroable, cast, cast_slice_mut};
use corral_common::Sign;
use corral_simd::{Isa, LANES, ProductComparison, QuantizedOps, SimdKernel};

use super::quantize::QuantizedBlock;
use crate::cpu::microkernel::{MAX_PANELS, MAX_ROWS, SimdVector};

/// The bytes of one vector.
type ByteVector = [i8; 4 * LANES];
/// One vector for each panel of a micro-tile.
type MicroTileRow = [SimdVector<i32>; MAX_PANELS];

/// Which pairs are candidates.
#[derive(Clone, Copy)]
pub(super) struct CandidateFilter {
    pub sign: Sign,
    /// A candidate's strength plus its error bound exceeds this.
    pub threshold: f32,
    /// The search gives up when it has found more candidates.
    pub max_count: usize,
}

/// Reusable buffers. Their contents never affect a result.
#[derive(Default)]
pub(super) struct CandidateSearch {
    /// The lanes of the row block, indexed by micro-tile, step and row. Each byte has
    /// [`QuantizedOps::BYTE_OFFSET`] added.
    row_lanes: Vec<i32>,
    /// The steps of each segment of the current columns, and the sums that cancel that offset.
    segments: Vec<(Range<usize>, MicroTileRow)>,
    candidates: Vec<[u32; 2]>,
}

impl CandidateSearch {
    /// Returns each candidate's index in `rows` and in `columns`, or `None` if there are too many.
    /// The candidates of one row are in ascending order.
    pub fn find_candidates(
        &mut self,
        rows: &QuantizedBlock,
        columns: &QuantizedBlock,
        filter: CandidateFilter,
        isa: Isa,
    ) -> Option<&[[u32; 2]]> {
        self.candidates.clear();
        isa.run_kernel(SearchTile {
            search: self,
            rows,
            columns,
            filter,
        });
        (self.candidates.len() <= filter.max_count).then_some(&self.candidates)
    }
}

/// The SIMD kernel that fills `search.candidates`.
struct SearchTile<'a> {
    search: &'a mut CandidateSearch,
    rows: &'a QuantizedBlock,
    columns: &'a QuantizedBlock,
    filter: CandidateFilter,
}

impl SimdKernel for SearchTile<'_> {
    #[inline(always)]
    fn run<S: QuantizedOps>(mut self, simd: S) {
        self.pack_rows::<S>();
        let mut products = [MicroTileRow::zeroed(); MAX_ROWS];
        // The columns of a micro-tile stay in L1 while all rows are multiplied with them.
        for first_panel in (0..self.columns.units.len()).step_by(S::QUANTIZED_PANELS) {
            self.compute_initial_sums(simd, first_panel);
            for first_row in (0..self.rows.units.len() * LANES).step_by(S::QUANTIZED_ROWS) {
                self.multiply_micro_tile(simd, first_row, first_panel, &mut products);
                self.collect_candidates(simd, first_row, first_panel, &products);
            }
            if self.search.candidates.len() > self.filter.max_count {
                return;
            }
        }
    }
}

impl SearchTile<'_> {
    #[inline(always)]
    fn pack_rows<S: QuantizedOps>(&mut self) {
        let row_lanes = &mut self.search.row_lanes;
        let step_count = self.rows.step_count;
        row_lanes.resize(self.rows.units.len() * LANES * step_count, 0);
        let micro_tiles = row_lanes.chunks_exact_mut(S::QUANTIZED_ROWS * step_count);
        for (micro_tile, lanes) in micro_tiles.enumerate() {
            for row in 0..S::QUANTIZED_ROWS {
                let channel = micro_tile * S::QUANTIZED_ROWS + row;
                let vectors = self.rows.samples.panel(channel / LANES);
                for (step, vector) in lanes.chunks_exact_mut(S::QUANTIZED_ROWS).zip(vectors) {
                    step[row] = vector.0[channel % LANES];
                }
            }
        }
        for byte in cast_slice_mut::<i32, i8>(row_lanes) {
            *byte = byte.wrapping_add(S::BYTE_OFFSET);
        }
    }

    /// Computes −offset · Σy for each segment of the panels from `first_panel`.
    #[inline(always)]
    fn compute_initial_sums<S: QuantizedOps>(&mut self, simd: S, first_panel: usize) {
        let offsets = cast([S::BYTE_OFFSET; 4 * LANES]);
        self.search.segments.clear();
        for steps in self.columns.iterate_segments() {
            let mut initial_sums = MicroTileRow::zeroed();
            for (panel, target) in (first_panel..).zip(&mut initial_sums[..S::QUANTIZED_PANELS]) {
                let mut sums = S::Bytes::zeroed();
                for vector in &self.columns.samples.panel(panel)[steps.clone()] {
                    let mut bytes: ByteVector = cast(vector.0);
                    for byte in &mut bytes {
                        *byte = byte.wrapping_neg();
                    }
                    sums = simd.add_byte_products(sums, offsets, cast(bytes));
                }
                target.0 = cast(sums);
            }
            self.search.segments.push((steps, initial_sums));
        }
    }

    /// Computes the dot products of the rows from `first_row` with the panels from `first_panel`.
    #[expect(
        clippy::needless_range_loop,
        reason = "index loops with constant bounds unroll into registers"
    )]
    #[inline(always)]
    fn multiply_micro_tile<S: QuantizedOps>(
        &self,
        simd: S,
        first_row: usize,
        first_panel: usize,
        products: &mut [MicroTileRow; MAX_ROWS],
    ) {
        let row_lanes = &self.search.row_lanes[first_row * self.rows.step_count..];
        for (steps, initial_sums) in &self.search.segments {
            let lanes = steps.start * S::QUANTIZED_ROWS..steps.end * S::QUANTIZED_ROWS;
            let row_steps = row_lanes[lanes].chunks_exact(S::QUANTIZED_ROWS);
            let step_count = row_steps.len();
            let mut column_vectors: [&[SimdVector<i32>]; MAX_PANELS] = Default::default();
            let mut sums = [[S::Bytes::zeroed(); MAX_PANELS]; MAX_ROWS];
            for panel in 0..S::QUANTIZED_PANELS {
                let vectors = self.columns.samples.panel(first_panel + panel);
                column_vectors[panel] = &vectors[steps.start..][..step_count];
                for row in 0..S::QUANTIZED_ROWS {
                    sums[row][panel] = cast(initial_sums[panel].0);
                }
            }

            for (step, lanes) in (0..step_count).zip(row_steps) {
                let mut columns = [S::Bytes::zeroed(); MAX_PANELS];
                for panel in 0..S::QUANTIZED_PANELS {
                    columns[panel] = cast(column_vectors[panel][step].0);
                }
                for row in 0..S::QUANTIZED_ROWS {
                    let broadcast = cast([lanes[row]; LANES]);
                    for panel in 0..S::QUANTIZED_PANELS {
                        sums[row][panel] =
                            simd.add_byte_products(sums[row][panel], broadcast, columns[panel]);
                    }
                }
            }

            // Without `black_box`, the compiler also keeps `products` in registers and spills `sums`.
            let products = black_box(&mut *products);
            for row in 0..S::QUANTIZED_ROWS {
                for panel in 0..S::QUANTIZED_PANELS {
                    let mut total: [i32; LANES] = cast(simd.widen_sums(sums[row][panel]));
                    if steps.start > 0 {
                        for lane in 0..LANES {
                            total[lane] += products[row][panel].0[lane];
                        }
                    }
                    products[row][panel].0 = total;
                }
            }
        }
    }

    /// Adds the candidates of the micro-tile whose dot products are `products`.
    #[inline(always)]
    fn collect_candidates<S: QuantizedOps>(
        &mut self,
        simd: S,
        first_row: usize,
        first_panel: usize,
        products: &[MicroTileRow; MAX_ROWS],
    ) {
        let CandidateFilter {
            sign, threshold, ..
        } = self.filter;
        let row_units = &self.rows.units.as_flattened()[first_row..][..S::QUANTIZED_ROWS];
        let row_margins = &self.rows.margins.as_flattened()[first_row..][..S::QUANTIZED_ROWS];
        let direction = if sign == Sign::Negative { -1.0 } else { 1.0 };
        for (index, panel) in (first_panel..first_panel + S::QUANTIZED_PANELS).enumerate() {
            let units = &self.columns.units[panel];
            let margins = &self.columns.margins[panel];
            let first_column = panel * LANES;
            for row in 0..S::QUANTIZED_ROWS {
                let comparison = ProductComparison {
                    scale: direction * row_units[row],
                    is_absolute: sign == Sign::Both,
                    limit: threshold - row_margins[row],
                };
                let mut mask =
                    simd.compare_products(&products[row][index].0, units, margins, comparison);
                while mask != 0 {
                    let column = first_column as u32 + mask.trailing_zeros();
                    self.search
                        .candidates
                        .push([(first_row + row) as u32, column]);
                    mask &= mask - 1;
                }
            }
        }
    }
}
