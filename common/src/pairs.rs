//! Indexing of channel pairs, in row-major order of the matrix's strict upper triangle.

/// Returns the number of distinct pairs among `channel_count` channels.
#[inline(always)]
pub fn count_pairs(channel_count: usize) -> usize {
    channel_count * channel_count.saturating_sub(1) / 2
}

/// Returns the index of the pair `[row, row + 1]`, which is the first pair of `row`.
#[inline(always)]
pub fn row_start_index(channel_count: usize, row: usize) -> usize {
    count_pairs(channel_count) - count_pairs(channel_count - row)
}

/// Returns the index of the pair `[i, j]`. Requires `i < j`.
#[inline(always)]
pub fn pair_index(channel_count: usize, [i, j]: [usize; 2]) -> usize {
    row_start_index(channel_count, i) + j - i - 1
}

/// Iterates over every pair `[i, j]` with `i < j`, in index order.
pub fn iterate_pairs(channel_count: usize) -> impl Iterator<Item = [usize; 2]> {
    (0..channel_count).flat_map(move |i| (i + 1..channel_count).map(move |j| [i, j]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pair_index_equals_position_in_iteration_order() {
        for channel_count in 0..20 {
            let indices: Vec<usize> = iterate_pairs(channel_count)
                .map(|pair| pair_index(channel_count, pair))
                .collect();
            assert_eq!(indices, Vec::from_iter(0..count_pairs(channel_count)));
        }
    }
}
