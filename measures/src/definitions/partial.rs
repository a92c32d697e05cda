//! Partial correlation, from the inverse of the correlation matrix.
//!
//! The matrix is inverted with the sweep operator, which is one rank-1 update per pivot. The
//! updates are deferred and applied in batches, so most of the work is matrix multiplication.

use std::array::from_fn;

use anyhow::Result;
use corral_common::{bail_usage, format_count, row_start_index};
use corral_signal::Reference;
use corral_simd::{Isa, LANES};

use crate::measure::{MatrixStep, Measure, MeasureParameters, SingularMatrixError};

/// A pivot is the fraction of a channel's variance that the preceding channels do not explain.
/// Below this value, rounding errors dominate it.
const MIN_PIVOT: f64 = 1e-6;
const PIVOTS_PER_BATCH: usize = 32;
/// The rows of the block that a batch update keeps in registers. It is [`LANES`] columns wide.
const BLOCK_ROWS: usize = 4;

pub struct Partial;

impl Measure for Partial {
    fn name(&self) -> &'static str {
        "partial"
    }

    fn describe(&self, parameters: &MeasureParameters) -> String {
        format!("partial r, with a shrinkage of {}", parameters.shrinkage)
    }

    fn is_additive(&self) -> bool {
        true
    }

    fn matrix_step(&self) -> Option<MatrixStep> {
        Some(compute_partial_correlation)
    }

    fn check_reference(&self, reference: Reference, shrinkage: f64) -> Result<()> {
        if reference == Reference::Average && shrinkage == 0.0 {
            bail_usage!(
                "after an average reference the channels sum to zero, so their correlation \
                 matrix is singular and has no partial correlation\n  help: add --shrinkage 0.1"
            );
        }
        Ok(())
    }

    fn check_window(
        &self,
        frame_count: u64,
        channel_count: usize,
        parameters: &MeasureParameters,
    ) -> Result<()> {
        if parameters.shrinkage == 0.0 && frame_count <= channel_count as u64 {
            bail_usage!(
                "a window of {} is too short for the partial correlation of {channel_count} \
                 channels, since its matrix is singular\n  \
                 help: add --shrinkage 0.1, or give a longer --window",
                format_count(frame_count, "sample")
            );
        }
        Ok(())
    }
}

/// Replaces each pair's correlation with its partial correlation given all other channels.
///
/// The matrix is first shrunk toward the identity by the fraction `shrinkage`. NaN correlations
/// are treated as zero and remain NaN. On error, every correlation is NaN.
fn compute_partial_correlation(
    correlations: &mut [f64],
    channel_count: usize,
    shrinkage: f64,
    isa: Isa,
) -> Result<(), SingularMatrixError> {
    let row_stride = channel_count.next_multiple_of(LANES);
    let row_pairs =
        |row| row_start_index(channel_count, row)..row_start_index(channel_count, row + 1);
    let diagonal_index = |row: usize| row * row_stride + row;
    let mut matrix = vec![0.0; row_stride * row_stride];
    let mut result = Ok(());
    isa.dispatch_simd(
        #[inline(always)]
        || {
            for row in 0..channel_count {
                matrix[diagonal_index(row)] = 1.0;
                let elements = &mut matrix[diagonal_index(row) + 1..];
                for (element, &correlation) in
                    elements.iter_mut().zip(&correlations[row_pairs(row)])
                {
                    *element = if correlation.is_nan() {
                        0.0
                    } else {
                        correlation * (1.0 - shrinkage)
                    };
                }
            }
            result = sweep_matrix(&mut matrix, row_stride, channel_count);
            if result.is_err() {
                correlations.fill(f64::NAN);
                return;
            }
            let scales: Vec<f64> = (0..channel_count)
                .map(|row| (-matrix[diagonal_index(row)]).sqrt().recip())
                .collect();
            for row in 0..channel_count {
                let columns = matrix[diagonal_index(row) + 1..]
                    .iter()
                    .zip(&scales[row + 1..]);
                for (correlation, (element, column_scale)) in
                    correlations[row_pairs(row)].iter_mut().zip(columns)
                {
                    let partial = (element * scales[row] * column_scale).clamp(-1.0, 1.0);
                    *correlation = if correlation.is_nan() {
                        f64::NAN
                    } else {
                        partial
                    };
                }
            }
        },
    );
    result
}

/// Replaces the upper triangle of a symmetric `matrix` with that of its negated inverse.
#[inline(always)]
fn sweep_matrix(
    matrix: &mut [f64],
    row_stride: usize,
    channel_count: usize,
) -> Result<(), SingularMatrixError> {
    // The columns of the batch's pivots, indexed by panel, by pivot and by lane.
    let mut pivot_columns = vec![[[0.0; LANES]; PIVOTS_PER_BATCH]; row_stride / LANES];
    let mut pivot_reciprocals = [0.0; PIVOTS_PER_BATCH];
    let mut column = vec![0.0; row_stride];
    for batch_start in (0..channel_count).step_by(PIVOTS_PER_BATCH) {
        let batch_len = PIVOTS_PER_BATCH.min(channel_count - batch_start);

        // Compute each pivot's column, including the deferred updates of the preceding pivots.
        for batch_index in 0..batch_len {
            let pivot = batch_start + batch_index;
            for (row, element) in column.iter_mut().enumerate() {
                *element = matrix[row.min(pivot) * row_stride + row.max(pivot)];
            }
            let factors: [[f64; 1]; PIVOTS_PER_BATCH] = from_fn(|index| {
                [-pivot_columns[pivot / LANES][index][pivot % LANES] * pivot_reciprocals[index]]
            });
            for (elements, panel) in column
                .as_chunks_mut::<LANES>()
                .0
                .iter_mut()
                .zip(&pivot_columns)
            {
                [*elements] = add_outer_products([*elements], &factors[..batch_index], panel);
            }
            if column[pivot] < MIN_PIVOT {
                return Err(SingularMatrixError);
            }
            pivot_reciprocals[batch_index] = column[pivot].recip();
            // With these two offsets, the rank-1 update also sweeps the pivot's own row and column.
            column[pivot] -= 1.0;
            matrix[pivot * row_stride + pivot] -= 2.0;
            for (panel, elements) in pivot_columns.iter_mut().zip(column.as_chunks().0) {
                panel[batch_index] = *elements;
            }
        }

        // Apply the batch's updates to the upper triangle.
        let row_blocks = matrix.chunks_exact_mut(BLOCK_ROWS * row_stride);
        for (first_row, rows) in (0..channel_count).step_by(BLOCK_ROWS).zip(row_blocks) {
            let diagonal_panel = first_row / LANES;
            let factors: [[f64; BLOCK_ROWS]; PIVOTS_PER_BATCH] = from_fn(|index| {
                from_fn(|row| {
                    -pivot_columns[diagonal_panel][index][first_row % LANES + row]
                        * pivot_reciprocals[index]
                })
            });
            let vectors = rows.as_chunks_mut::<LANES>().0;
            for (panel_index, panel) in pivot_columns.iter().enumerate().skip(diagonal_panel) {
                let vector_index = |row: usize| row * row_stride / LANES + panel_index;
                let block = [
                    vectors[vector_index(0)],
                    vectors[vector_index(1)],
                    vectors[vector_index(2)],
                    vectors[vector_index(3)],
                ];
                let block = add_outer_products(block, &factors[..batch_len], panel);
                for row in 0..BLOCK_ROWS {
                    vectors[vector_index(row)] = block[row];
                }
            }
        }
    }
    Ok(())
}

/// Adds the outer product of each of `factors` with the corresponding one of `vectors` to `sums`.
#[inline(always)]
fn add_outer_products<const ROW_COUNT: usize>(
    mut sums: [[f64; LANES]; ROW_COUNT],
    factors: &[[f64; ROW_COUNT]],
    vectors: &[[f64; LANES]],
) -> [[f64; LANES]; ROW_COUNT] {
    for (factors, vector) in factors.iter().zip(vectors) {
        for row in 0..ROW_COUNT {
            for lane in 0..LANES {
                sums[row][lane] = factors[row].mul_add(vector[lane], sums[row][lane]);
            }
        }
    }
    sums
}
