//! The set of channel pairs in a tile.

use std::ops::Range;

use crate::pairs::{count_pairs, row_start_index};

/// The pairs of a tile, in row-major order: either all pairs among its channels (a triangle), or
/// the pairs between two consecutive blocks of channels (a rectangle).
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TileShape {
    channel_count: usize,
    /// The channels in a rectangle's first block, or 0 for a triangle.
    row_block_len: usize,
}

/// Creates the triangle of all pairs among `channel_count` channels.
impl From<usize> for TileShape {
    fn from(channel_count: usize) -> Self {
        Self {
            channel_count,
            row_block_len: 0,
        }
    }
}

impl TileShape {
    /// A rectangle's row count must be a multiple of this, which is the number of SIMD lanes.
    pub const CHANNEL_ALIGNMENT: usize = 16;

    /// Creates the rectangle between the first `row_count` channels and the next `column_count`.
    ///
    /// # Panics
    ///
    /// Panics unless `row_count` is a positive multiple of [`Self::CHANNEL_ALIGNMENT`].
    pub fn between(row_count: usize, column_count: usize) -> Self {
        assert!(
            row_count > 0 && row_count.is_multiple_of(Self::CHANNEL_ALIGNMENT),
            "row_count is {row_count}, which is not a positive multiple of {}",
            Self::CHANNEL_ALIGNMENT
        );
        Self {
            channel_count: row_count + column_count,
            row_block_len: row_count,
        }
    }

    /// The number of channels, including both blocks of a rectangle.
    #[inline(always)]
    pub fn channel_count(self) -> usize {
        self.channel_count
    }

    /// The number of channels in a rectangle's first block, or `None` for a triangle.
    #[inline(always)]
    pub fn row_block_len(self) -> Option<usize> {
        (self.row_block_len > 0).then_some(self.row_block_len)
    }

    /// The number of pairs.
    pub fn pair_count(self) -> usize {
        match self.row_block_len() {
            None => count_pairs(self.channel_count),
            Some(row_count) => row_count * (self.channel_count - row_count),
        }
    }

    /// Returns the channels that channel `row` is paired with, and its first pair's index. In a
    /// rectangle, `row` must be in the first block.
    #[inline(always)]
    pub fn get_row(self, row: usize) -> (Range<usize>, usize) {
        let channel_count = self.channel_count;
        match self.row_block_len() {
            None => (row + 1..channel_count, row_start_index(channel_count, row)),
            Some(row_count) => (row_count..channel_count, row * (channel_count - row_count)),
        }
    }

    /// Yields each row's channel, the channels that it is paired with, and its first pair's index.
    #[inline(always)]
    pub fn rows(self) -> impl Iterator<Item = (usize, Range<usize>, usize)> {
        (0..self.row_block_len().unwrap_or(self.channel_count)).map(move |row| {
            let (columns, first_pair) = self.get_row(row);
            (row, columns, first_pair)
        })
    }

    /// Sets every pair that includes `channel` to NaN.
    pub fn fill_nan<V: Copy + From<f32>>(self, values: &mut [V], channel: usize) {
        let nan = V::from(f32::NAN);
        for (row, columns, first_pair) in self.rows().take(channel + 1) {
            if row == channel {
                values[first_pair..first_pair + columns.len()].fill(nan);
            } else if columns.contains(&channel) {
                values[first_pair + channel - columns.start] = nan;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find_nan_pairs(shape: TileShape, channel: usize) -> Vec<usize> {
        let mut values = vec![0.0_f32; shape.pair_count()];
        shape.fill_nan(&mut values, channel);
        (0..values.len())
            .filter(|&pair| values[pair].is_nan())
            .collect()
    }

    #[test]
    fn fill_nan_sets_exactly_the_pairs_of_one_channel() {
        assert_eq!(find_nan_pairs(TileShape::from(4), 2), [1, 3, 5]);
        assert_eq!(find_nan_pairs(TileShape::between(16, 2), 1), [2, 3]);
        let odd_pairs: Vec<usize> = (1..32).step_by(2).collect();
        assert_eq!(find_nan_pairs(TileShape::between(16, 2), 17), odd_pairs);
    }
}
