//! Expands the stored upper triangles to square matrices.

use corral_common::iterate_pairs;

use super::variable::AxisOrder;
use crate::ResultMetadata;

/// Expands a row of the measure that `metadata` describes to a square matrix.
pub fn expand_matrix(
    triangle: &[f32],
    channel_count: usize,
    metadata: &ResultMetadata,
    axis_order: AxisOrder,
) -> Vec<f32> {
    let diagonal_value = metadata.get_diagonal_value();
    let is_antisymmetric = metadata.is_antisymmetric;
    let mirror = |value: f32| if is_antisymmetric { -value } else { value };
    let mut matrix = expand_triangle(triangle, channel_count, f32::NAN, mirror);
    if axis_order == AxisOrder::ColumnMajor {
        // Mirroring every value transposes the matrix.
        for value in &mut matrix {
            *value = mirror(*value);
        }
    }
    // The diagonal stays NaN for a channel whose correlations are all NaN.
    for (channel, row) in matrix.chunks_exact_mut(channel_count).enumerate() {
        if row.iter().any(|r| !r.is_nan()) {
            row[channel] = diagonal_value;
        }
    }
    matrix
}

/// Expands a strict upper triangle to a square matrix. `mirror` maps the value at `[i, j]` to the
/// value at `[j, i]`.
pub fn expand_triangle<T: Copy>(
    triangle: &[T],
    channel_count: usize,
    diagonal_value: T,
    mirror: impl Fn(T) -> T,
) -> Vec<T> {
    let mut matrix = vec![diagonal_value; channel_count * channel_count];
    for ([i, j], &value) in iterate_pairs(channel_count).zip(triangle) {
        matrix[i * channel_count + j] = value;
        matrix[j * channel_count + i] = mirror(value);
    }
    matrix
}
