//! Storage for a tile's pairs and diagonal, in the layout that the micro-kernel writes.

use std::ops::Range;

use bytemuck::Pod;
use corral_common::TileShape;
use corral_simd::{CACHE_LINE_BYTES, LANES, prefetch};

use super::microkernel::{PanelTile, SimdVector, count_panels};

/// The part of a symmetric matrix that a [`TileShape`] selects, in rows of aligned vectors.
///
/// In a triangular tile, each row starts at the panel that contains its diagonal element. A
/// rectangular tile stores each channel's diagonal panel first, and then the rectangle. Elements
/// left of the diagonal or past the last channel are padding.
pub(crate) struct PackedTriangle<T: Pod> {
    vectors: Vec<SimdVector<T>>,
    shape: TileShape,
}

/// The location of one panel of one row.
struct VectorPosition {
    index: usize,
    /// The distance to the same panel of the next row.
    row_stride: usize,
}

fn count_vectors(shape: TileShape) -> usize {
    let panel_count = count_panels(shape.channel_count());
    match shape.row_block_len() {
        None => LANES * panel_count * (panel_count + 1) / 2,
        Some(row_count) => LANES * panel_count + row_count * (panel_count - row_count / LANES),
    }
}

impl<T: Pod> PackedTriangle<T> {
    pub fn new(shape: TileShape) -> Self {
        Self {
            vectors: bytemuck::zeroed_vec(count_vectors(shape)),
            shape,
        }
    }

    pub fn size_bytes(shape: TileShape) -> usize {
        count_vectors(shape) * size_of::<SimdVector<T>>()
    }

    #[inline(always)]
    pub fn shape(&self) -> TileShape {
        self.shape
    }

    /// All elements, including padding.
    pub fn values(&self) -> &[T] {
        SimdVector::flatten(&self.vectors)
    }

    /// All elements, including padding.
    pub fn values_mut(&mut self) -> &mut [T] {
        SimdVector::flatten_mut(&mut self.vectors)
    }

    /// Yields the row and columns of everything except padding: the diagonal, then the pairs.
    #[inline(always)]
    pub fn iterate_stored_ranges(&self) -> impl Iterator<Item = (usize, Range<usize>)> + use<T> {
        let diagonal = (0..self.shape.channel_count()).map(|row| (row, row..row + 1));
        let pairs = self.shape.rows().map(|(row, columns, _)| (row, columns));
        diagonal.chain(pairs)
    }

    /// Zeroes the padding, so that equal matrices serialize to equal bytes.
    pub fn zero_padding(&mut self) {
        let mut stored_ranges: Vec<Range<usize>> = self
            .iterate_stored_ranges()
            .filter(|(_, columns)| !columns.is_empty())
            .map(|(row, columns)| self.locate_values(row, columns))
            .collect();
        stored_ranges.sort_unstable_by_key(|range| range.start);

        let values = self.values_mut();
        let mut padding_start = 0;
        for range in stored_ranges {
            values[padding_start..range.start].fill(T::zeroed());
            padding_start = range.end;
        }
        values[padding_start..].fill(T::zeroed());
    }

    /// Yields the vectors of each row of `tile`.
    #[inline(always)]
    pub fn panel_tile_mut(
        &mut self,
        tile: &PanelTile,
    ) -> impl Iterator<Item = &mut [SimdVector<T>]> {
        let position = self.locate_vector(tile.rows.start, tile.panels.start);
        let panel_count = tile.panels.len();
        self.vectors[position.index..]
            .chunks_mut(position.row_stride)
            .take(tile.rows.len())
            .map(move |row| &mut row[..panel_count])
    }

    /// Prefetches the elements of `tile`, so that they are cached when its products are ready.
    #[inline(always)]
    pub fn prefetch_panel_tile(&mut self, tile: &PanelTile) {
        for row in self.panel_tile_mut(tile) {
            for cache_line in SimdVector::flatten(row).chunks(CACHE_LINE_BYTES / size_of::<T>()) {
                prefetch(cache_line);
            }
        }
    }

    #[inline(always)]
    pub fn diagonal(&self, row: usize) -> T {
        self.row(row, row..row + 1)[0]
    }

    #[inline(always)]
    pub fn row(&self, row: usize, columns: Range<usize>) -> &[T] {
        &self.values()[self.locate_values(row, columns)]
    }

    #[inline(always)]
    pub fn row_mut(&mut self, row: usize, columns: Range<usize>) -> &mut [T] {
        let range = self.locate_values(row, columns);
        &mut self.values_mut()[range]
    }

    #[inline(always)]
    fn locate_vector(&self, row: usize, panel: usize) -> VectorPosition {
        let panel_count = count_panels(self.shape.channel_count());
        let diagonal_panel = row / LANES;
        match self.shape.row_block_len() {
            None => {
                let row_stride = panel_count - diagonal_panel;
                // The vectors of all rows in preceding panels, which form an arithmetic series.
                let panel_start =
                    LANES * diagonal_panel * (2 * panel_count + 1 - diagonal_panel) / 2;
                let index = panel_start + row % LANES * row_stride + panel - diagonal_panel;
                VectorPosition { index, row_stride }
            }
            Some(_) if panel == diagonal_panel => VectorPosition {
                index: row,
                row_stride: 1,
            },
            Some(row_count) => {
                let first_column_panel = row_count / LANES;
                let row_stride = panel_count - first_column_panel;
                let index = LANES * panel_count + row * row_stride + panel - first_column_panel;
                VectorPosition { index, row_stride }
            }
        }
    }

    /// Returns the range of [`Self::values`] that holds `columns` of `row`.
    #[inline(always)]
    fn locate_values(&self, row: usize, columns: Range<usize>) -> Range<usize> {
        if columns.is_empty() {
            return 0..0;
        }
        let position = self.locate_vector(row, columns.start / LANES);
        let start = position.index * LANES + columns.start % LANES;
        start..start + columns.len()
    }
}
