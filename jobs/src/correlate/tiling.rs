//! Splits a matrix that is too large for one task into tiles.
//!
//! The channels are divided into blocks of equal size. A tile holds the pairs between two blocks,
//! or the pairs within one block.

use std::ops::Range;

use corral_common::{TileShape, count_pairs, pair_index};
use serde::{Deserialize, Serialize};

/// A matrix of more channels is tiled whatever its memory, unless `--tile` says otherwise.
pub const MAX_UNTILED_CHANNELS: usize = 3072;
/// The block size for short windows, at which a tile's sums stay in the cache.
const SHORT_WINDOW_BLOCK_CHANNELS: usize = 1008;
/// The block size for long windows, at which each sample is read fewer times.
const LONG_WINDOW_BLOCK_CHANNELS: usize = 2064;
const LONG_WINDOW_FRAMES: u64 = 4096;
const MAX_BLOCKS: usize = 200;
/// Block sizes are multiples of the widest micro-tile.
const BLOCK_ALIGNMENT: usize = 3 * TileShape::CHANNEL_ALIGNMENT;

/// The division of a matrix into at least two blocks of channels.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tiling {
    channel_count: usize,
    /// The number of channels in every block but the last.
    pub block_channels: usize,
}

/// The pairs between two blocks of channels.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tile {
    /// The block of each pair's first channel.
    pub row_block: usize,
    /// The block of each pair's second channel. Not less than `row_block`.
    pub column_block: usize,
}

impl Tile {
    /// Returns whether the tile holds the pairs within one block.
    pub fn is_diagonal(self) -> bool {
        self.row_block == self.column_block
    }
}

impl Tiling {
    /// Returns `None` if one tile would hold the whole matrix. `requested_block_channels` is
    /// `--tile`.
    pub fn new(
        channel_count: usize,
        window_frames: u64,
        requested_block_channels: Option<usize>,
    ) -> Option<Self> {
        let block_channels = match requested_block_channels {
            Some(requested) => requested.min(channel_count),
            None if channel_count <= MAX_UNTILED_CHANNELS => channel_count,
            None => {
                let target = if window_frames < LONG_WINDOW_FRAMES {
                    SHORT_WINDOW_BLOCK_CHANNELS
                } else {
                    LONG_WINDOW_BLOCK_CHANNELS
                };
                channel_count.div_ceil(channel_count.div_ceil(target))
            }
        };
        Self::with_block_channels(channel_count, block_channels)
    }

    /// Yields the tilings of `channel_count` channels into `min_block_count` or more blocks, from
    /// the largest blocks to the smallest.
    pub fn iterate_all(channel_count: usize, min_block_count: usize) -> impl Iterator<Item = Self> {
        (min_block_count..=MAX_BLOCKS).filter_map(move |block_count| {
            Self::with_block_channels(channel_count, channel_count.div_ceil(block_count))
        })
    }

    /// Rounds `block_channels` up to a valid size. Returns `None` if one block has every channel.
    fn with_block_channels(channel_count: usize, block_channels: usize) -> Option<Self> {
        let block_channels = block_channels
            .max(channel_count.div_ceil(MAX_BLOCKS))
            .next_multiple_of(BLOCK_ALIGNMENT);
        (block_channels < channel_count).then_some(Self {
            channel_count,
            block_channels,
        })
    }

    /// Returns the number of channel blocks.
    pub fn block_count(self) -> usize {
        self.channel_count.div_ceil(self.block_channels)
    }

    /// Returns the channels of block `index`.
    pub fn block_range(self, index: usize) -> Range<usize> {
        index * self.block_channels..self.channel_count.min((index + 1) * self.block_channels)
    }

    /// Returns the number of tiles, including the diagonal ones.
    pub fn tile_count(self) -> u64 {
        count_pairs(self.block_count() + 1) as u64
    }

    /// Returns tile `index`. Tiles are numbered row by row, so consecutive tiles share their row
    /// block.
    pub fn tile_at(self, index: u64) -> Tile {
        let index = index as usize;
        let block_count = self.block_count();
        let row_start =
            |row: usize| count_pairs(block_count + 1) - count_pairs(block_count + 1 - row);
        let row_block = (0..block_count)
            .rfind(|&row| row_start(row) <= index)
            .unwrap_or(0);
        Tile {
            row_block,
            column_block: row_block + index - row_start(row_block),
        }
    }

    /// Lists the channels of `tile`: its row block, then its column block if that differs.
    pub fn list_channels(self, tile: Tile) -> Vec<usize> {
        let mut channels: Vec<usize> = self.block_range(tile.row_block).collect();
        if !tile.is_diagonal() {
            channels.extend(self.block_range(tile.column_block));
        }
        channels
    }

    /// Returns the index of `channel` in [`Self::list_channels`], if it belongs to `tile`.
    pub fn find_channel_index(self, tile: Tile, channel: usize) -> Option<usize> {
        let rows = self.block_range(tile.row_block);
        let columns = self.block_range(tile.column_block);
        if rows.contains(&channel) {
            Some(channel - rows.start)
        } else if columns.contains(&channel) {
            Some(rows.len() + channel - columns.start)
        } else {
            None
        }
    }

    /// Returns which pairs of [`Self::list_channels`] belong to `tile`.
    pub fn tile_shape(self, tile: Tile) -> TileShape {
        let column_count = self.block_range(tile.column_block).len();
        if tile.is_diagonal() {
            column_count.into()
        } else {
            TileShape::between(self.block_channels, column_count)
        }
    }

    /// Returns a shape that has at least as many channels and pairs as any tile.
    pub fn largest_shape(self) -> TileShape {
        TileShape::between(self.block_channels, self.block_channels)
    }

    /// Yields, for each row of `tile`, the indices of its pairs in the whole matrix.
    pub fn iterate_pair_ranges(self, tile: Tile) -> impl Iterator<Item = Range<u64>> {
        let channels = self.list_channels(tile);
        self.tile_shape(tile)
            .rows()
            .filter(|(_, columns, _)| !columns.is_empty())
            .map(move |(row, columns, _)| {
                let first =
                    pair_index(self.channel_count, [channels[row], channels[columns.start]]);
                first as u64..(first + columns.len()) as u64
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_wide_matrices_are_tiled_by_default() {
        assert!(Tiling::new(MAX_UNTILED_CHANNELS, 100, None).is_none());
        assert_eq!(Tiling::new(4096, 100, None).unwrap().block_count(), 5);
        assert_eq!(
            Tiling::new(4096, LONG_WINDOW_FRAMES, None)
                .unwrap()
                .block_count(),
            2
        );
    }

    #[test]
    fn tiles_cover_every_pair_exactly_once() {
        let tiling = Tiling::new(130, 100, Some(48)).unwrap();
        assert_eq!(tiling.tile_count(), 6);
        let mut pairs: Vec<u64> = (0..6)
            .flat_map(|index| tiling.iterate_pair_ranges(tiling.tile_at(index)))
            .flatten()
            .collect();
        pairs.sort_unstable();
        assert_eq!(pairs, Vec::from_iter(0..count_pairs(130) as u64));
    }
}
