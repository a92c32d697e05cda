//! Reads points that are stored as rows, a block at a time.

use std::ops::Range;

use anyhow::Result;

/// A block has about this many values, so that it stays in the cache while all restarts use it.
const BLOCK_VALUES: usize = 32 << 10;
/// Reading this many values that are not needed costs less than another read.
const MAX_SKIPPED_VALUES: usize = 1 << 10;

/// Fills a buffer with a range of rows. A value is finite, or NaN if it is missing.
pub type RowReader<'a> = dyn FnMut(Range<usize>, &mut [f32]) -> Result<()> + 'a;

/// The size of a table that has a row for each point.
#[derive(Clone, Copy, Debug)]
pub struct RowShape {
    /// The number of rows, which is at least 1.
    pub point_count: usize,
    /// The number of columns, which is at least 1.
    pub dimension_count: usize,
}

impl RowShape {
    pub(crate) fn count_block_rows(self) -> usize {
        (BLOCK_VALUES / self.dimension_count).max(1)
    }

    /// Yields the rows of each block.
    pub(crate) fn iterate_blocks(self) -> impl Iterator<Item = Range<usize>> {
        let block_rows = self.count_block_rows();
        (0..self.point_count)
            .step_by(block_rows)
            .map(move |start| start..self.point_count.min(start + block_rows))
    }
}

/// A reader, with a buffer for one block.
pub struct BlockReader<'a> {
    read_rows: &'a mut RowReader<'a>,
    dimension_count: usize,
    buffer: Vec<f32>,
}

impl<'a> BlockReader<'a> {
    pub fn new(read_rows: &'a mut RowReader<'a>, shape: RowShape) -> Self {
        Self {
            read_rows,
            dimension_count: shape.dimension_count,
            buffer: vec![0.0; shape.count_block_rows() * shape.dimension_count],
        }
    }

    /// Returns `rows`, which must fit in a block.
    pub fn read_block(&mut self, rows: Range<usize>) -> Result<&[f32]> {
        let block = &mut self.buffer[..rows.len() * self.dimension_count];
        (self.read_rows)(rows, block)?;
        Ok(block)
    }

    /// Returns the block that starts at `first_row`. Only the rows at the ascending `offsets` are
    /// valid in it.
    pub fn read_selected_rows(&mut self, first_row: usize, offsets: &[usize]) -> Result<&[f32]> {
        let width = self.dimension_count;
        let is_near = |a: &usize, b: &usize| (b - a - 1) * width <= MAX_SKIPPED_VALUES;
        for group in offsets.chunk_by(is_near) {
            let start = group[0];
            let end = group[group.len() - 1] + 1;
            let values = &mut self.buffer[start * width..end * width];
            (self.read_rows)(first_row + start..first_row + end, values)?;
        }
        Ok(&self.buffer)
    }
}
