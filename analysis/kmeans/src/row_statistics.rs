//! What one pass over the rows tells every restart: the mean, the variance, and which rows have NaN.

use anyhow::Result;
use corral_simd::Isa;

use crate::cluster_sums::ClusterSums;
use crate::rows::{BlockReader, RowReader, RowShape};

/// How many of a row's values are NaN.
#[derive(Clone, Copy, PartialEq)]
pub enum RowKind {
    /// None.
    Complete,
    /// Some.
    Incomplete,
    /// All.
    Empty,
}

/// Statistics of all rows.
pub struct RowStatistics {
    pub(crate) shape: RowShape,
    pub(crate) row_kinds: Vec<RowKind>,
    /// The mean of each coordinate, or 0 if it has no values.
    pub(crate) means: Vec<f32>,
    total_inertia: f64,
}

impl RowStatistics {
    /// Reads every row once.
    pub fn compute<'a>(
        read_rows: &'a mut RowReader<'a>,
        shape: RowShape,
        isa: Isa,
    ) -> Result<Self> {
        let mut reader = BlockReader::new(read_rows, shape);
        let mut sums = ClusterSums::new(1, shape.dimension_count);
        let mut squares = vec![0.0; shape.dimension_count];
        let mut row_kinds = Vec::with_capacity(shape.point_count);
        for rows in shape.iterate_blocks() {
            let block = reader.read_block(rows)?;
            isa.dispatch_simd(
                #[inline(always)]
                || {
                    for row in block.chunks_exact(shape.dimension_count) {
                        sums.add_incomplete_point(0, 1.0, row);
                        row_kinds.push(add_squares(row, &mut squares));
                    }
                },
            );
        }
        let mut means = vec![0.0; shape.dimension_count];
        sums.write_means(&mut means);
        let total_inertia = squares.iter().sum::<f64>() - sums.compute_explained_squares();
        Ok(Self {
            shape,
            row_kinds,
            means,
            total_inertia: total_inertia.max(0.0),
        })
    }

    /// Returns the inertia of a single cluster.
    pub fn total_inertia(&self) -> f64 {
        self.total_inertia
    }
}

/// Adds the square of each value that is not NaN to `squares`, and classifies the row.
#[inline(always)]
fn add_squares(row: &[f32], squares: &mut [f64]) -> RowKind {
    let mut nan_count = 0_usize;
    for (sum, &value) in squares.iter_mut().zip(row) {
        let square = f64::from(value) * f64::from(value);
        *sum += if square > 0.0 { square } else { 0.0 };
        nan_count = nan_count.wrapping_add(value.is_nan().into());
    }
    match nan_count {
        0 => RowKind::Complete,
        _ if nan_count == row.len() => RowKind::Empty,
        _ => RowKind::Incomplete,
    }
}
