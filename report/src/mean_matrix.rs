//! Reduces one or more matrices to a mean matrix of a bounded size.

use corral_common::{count_pairs, iterate_pairs};
use corral_network::Edge;
use serde_json::{Value, json};

use crate::encoding::{FixedPoint, ValueRange, count_decoded_bytes};

/// The most rows that a matrix in a page has.
pub const MAX_MATRIX_ROWS: usize = 1024;
const MIN_MATRIX_ROWS: usize = 16;

/// Returns the largest power of two that limits a matrix of `channel_count` channels to `max_bytes`
/// of a page.
pub fn choose_row_limit(channel_count: usize, max_bytes: usize) -> usize {
    let mut row_limit = MAX_MATRIX_ROWS;
    while row_limit > MIN_MATRIX_ROWS
        && count_matrix_bytes(channel_count.min(row_limit)) > count_decoded_bytes(max_bytes)
    {
        row_limit /= 2;
    }
    row_limit
}

/// Returns how many of the smallest matrices fit in `max_bytes` of a page, if each has `extra_bytes`
/// of other data. It is at least 1.
pub fn count_fitting_matrices(max_bytes: usize, extra_bytes: usize) -> usize {
    let matrix_bytes = count_matrix_bytes(MIN_MATRIX_ROWS) + extra_bytes;
    (count_decoded_bytes(max_bytes) / matrix_bytes).max(1)
}

/// Returns the size of a matrix's values before they are encoded as base64.
pub fn count_matrix_bytes(row_count: usize) -> usize {
    size_of::<i16>() * (count_pairs(row_count) + row_count)
}

/// Returns the block of `channel`, if consecutive channels form `block_count` blocks.
pub fn find_block(channel: usize, channel_count: usize, block_count: usize) -> usize {
    channel * block_count / channel_count
}

/// Returns the first channel of each block.
pub fn list_first_channels(channel_count: usize, block_count: usize) -> Vec<usize> {
    (0..block_count)
        .map(|block| (block * channel_count).div_ceil(block_count))
        .collect()
}

/// Averages correlations over windows. If there are more channels than rows, it also averages over
/// blocks of consecutive channels.
pub struct MeanMatrix {
    channel_count: usize,
    block_count: usize,
    /// The first channel of each block, followed by the channel count.
    block_bounds: Vec<usize>,
    /// A square matrix in row-major order, of which only the upper triangle is used.
    cells: Vec<CellSum>,
    /// The number of windows that were added as edges.
    edge_window_count: usize,
}

#[derive(Clone, Copy, Default)]
struct CellSum {
    sum: f64,
    /// The number of values from [`MeanMatrix::add_correlations`].
    value_count: f64,
}

impl MeanMatrix {
    /// Creates an empty matrix with at most `max_block_count` rows and columns.
    pub fn new(channel_count: usize, max_block_count: usize) -> Self {
        let block_count = channel_count.min(max_block_count);
        let mut block_bounds = list_first_channels(channel_count, block_count);
        block_bounds.push(channel_count);
        Self {
            channel_count,
            block_count,
            block_bounds,
            cells: vec![CellSum::default(); block_count * block_count],
            edge_window_count: 0,
        }
    }

    /// Returns true if any window was added by [`Self::add_edges`].
    pub fn is_mean_of_edges(&self) -> bool {
        self.edge_window_count > 0
    }

    /// Adds one correlation for each pair. NaN values are ignored.
    pub fn add_correlations(&mut self, correlations: &[f32]) {
        let mut remainder = correlations;
        for channel in 0..self.channel_count {
            let row = find_block(channel, self.channel_count, self.block_count);
            for column in row..self.block_count {
                let first_channel = self.block_bounds[column].max(channel + 1);
                let values;
                (values, remainder) =
                    remainder.split_at(self.block_bounds[column + 1] - first_channel);
                let cell = &mut self.cells[row * self.block_count + column];
                for &r in values {
                    if !r.is_nan() {
                        cell.sum += f64::from(r);
                        cell.value_count += 1.0;
                    }
                }
            }
        }
    }

    /// Adds one window's edges. Every other pair counts as 0.
    pub fn add_edges(&mut self, edges: &[Edge]) {
        for edge in edges {
            let [row, column] = edge
                .endpoints
                .map(|channel| find_block(channel as usize, self.channel_count, self.block_count));
            self.cells[row * self.block_count + column].sum += f64::from(edge.r);
        }
        self.edge_window_count += 1;
    }

    /// Returns the `triangle` above the diagonal, and the `diagonal` if the rows are blocks. Their
    /// values are added to `range`.
    pub fn encode_means(&self, fixed_point: FixedPoint, range: &mut ValueRange) -> Value {
        let mut encode_cells = |means: Vec<f32>| {
            range.add_values(means.iter().copied());
            fixed_point.encode_values(means)
        };
        let triangle = iterate_pairs(self.block_count).map(|cell| self.compute_mean(cell));
        let mut data = json!({ "triangle": encode_cells(triangle.collect()) });
        if self.block_count < self.channel_count {
            let diagonal = (0..self.block_count).map(|block| self.compute_mean([block, block]));
            data["diagonal"] = encode_cells(diagonal.collect()).into();
        }
        data
    }

    fn compute_mean(&self, [row, column]: [usize; 2]) -> f32 {
        let count_channels = |block: usize| self.block_bounds[block + 1] - self.block_bounds[block];
        let pair_count = if row == column {
            count_pairs(count_channels(row))
        } else {
            count_channels(row) * count_channels(column)
        };
        let cell = self.cells[row * self.block_count + column];
        (cell.sum / (cell.value_count + (pair_count * self.edge_window_count) as f64)) as f32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mean_over_windows_ignores_nan() {
        let mut matrix = MeanMatrix::new(3, 512);
        matrix.add_correlations(&[0.5, 0.25, f32::NAN]);
        matrix.add_correlations(&[0.0, f32::NAN, f32::NAN]);
        assert_eq!(matrix.compute_mean([0, 1]), 0.25);
        assert_eq!(matrix.compute_mean([0, 2]), 0.25);
        assert!(matrix.compute_mean([1, 2]).is_nan());
    }

    #[test]
    fn unequal_blocks_average_their_own_pairs() {
        // The blocks are channels 0 to 2, and 3 to 4.
        let mut matrix = MeanMatrix::new(5, 2);
        let values = iterate_pairs(5).map(|[i, j]| (10 * i + j) as f32);
        matrix.add_correlations(&Vec::from_iter(values));
        let means = [[0, 0], [0, 1], [1, 1]].map(|cell| matrix.compute_mean(cell));
        assert_eq!(means, [5.0, 13.5, 34.0]);
    }

    #[test]
    fn block_mean_of_edges_counts_other_pairs_as_zero() {
        let mut matrix = MeanMatrix::new(4, 2);
        let edges = [([0, 1], 0.5), ([1, 2], 1.0)];
        matrix.add_edges(&edges.map(|(endpoints, r)| Edge { endpoints, r }));
        matrix.add_edges(&[]);
        let means = [[0, 0], [0, 1], [1, 1]].map(|cell| matrix.compute_mean(cell));
        assert_eq!(means, [0.25, 0.125, 0.0]);
    }
}
