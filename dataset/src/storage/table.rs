//! The [`Table`] trait: stored samples, addressed by frame and column.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::read_at::ReadAt;
use crate::dtype::Encoding;

/// Stored samples. A row is always a frame, whatever the order of the samples in the file.
pub trait Table: Send + Sync {
    /// Returns the dimensions and the sample encoding.
    fn layout(&self) -> TableLayout;

    /// Copies the columns that `runs` select from `rows` into `output`, in their stored byte order.
    fn read_rows(&self, rows: Range<u64>, runs: &[ColumnRun], output: FrameBuffer) -> Result<()>;

    /// Returns the row count below which a read is dominated by its fixed overhead.
    fn efficient_row_count(&self) -> u64;

    /// Returns how many rows must be decoded to read any one row.
    fn chunk_rows(&self) -> u64 {
        1
    }
}

impl dyn Table {
    /// Reads `rows` of one column and converts the samples to `f64`.
    pub fn read_column_f64(&self, rows: Range<u64>, column: usize) -> Result<Vec<f64>> {
        let layout = self.layout();
        ensure!(
            rows.start <= rows.end && rows.end <= layout.row_count && column < layout.column_count,
            "rows {rows:?} of column {column} are outside a table of {} rows and {} columns",
            layout.row_count,
            layout.column_count
        );
        let mut bytes = vec![0; (rows.end - rows.start) as usize * layout.sample_bytes()];
        let output = FrameBuffer {
            bytes: &mut bytes,
            row_bytes: layout.sample_bytes(),
        };
        self.read_rows(rows, &[ColumnRun::single(column)], output)?;
        Ok(layout.encoding.decode_f64(&bytes))
    }
}

/// The dimensions and the sample encoding of a [`Table`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TableLayout {
    pub row_count: u64,
    pub column_count: usize,
    pub encoding: Encoding,
}

impl TableLayout {
    pub fn sample_bytes(&self) -> usize {
        self.encoding.dtype.size_bytes()
    }

    /// Saturates, because `column_count` may come from a corrupt header.
    pub fn frame_bytes(&self) -> u64 {
        (self.column_count as u64).saturating_mul(self.sample_bytes() as u64)
    }

    pub fn with_row_count(self, row_count: u64) -> Self {
        Self { row_count, ..self }
    }
}

/// Consecutive columns of a table that are copied to consecutive columns of the output.
#[derive(Clone, Copy, Debug)]
pub struct ColumnRun {
    /// The first column in the table.
    pub source_column: usize,
    /// The first column in the output.
    pub target_column: usize,
    pub column_count: usize,
}

impl ColumnRun {
    /// Creates the run that copies `source_column` to the first output column.
    pub fn single(source_column: usize) -> Self {
        Self {
            source_column,
            target_column: 0,
            column_count: 1,
        }
    }

    pub fn source_columns(&self) -> Range<usize> {
        self.source_column..self.source_column + self.column_count
    }

    pub fn target_columns(&self) -> Range<usize> {
        self.target_column..self.target_column + self.column_count
    }
}

/// The destination of a read: a whole number of frames of `row_bytes` each.
pub struct FrameBuffer<'a> {
    pub bytes: &'a mut [u8],
    pub row_bytes: usize,
}

impl FrameBuffer<'_> {
    pub fn row_count(&self) -> usize {
        self.bytes.len() / self.row_bytes
    }

    /// Borrows `rows` of the buffer.
    pub fn slice_rows(&mut self, rows: Range<usize>) -> FrameBuffer<'_> {
        FrameBuffer {
            bytes: &mut self.bytes[rows.start * self.row_bytes..rows.end * self.row_bytes],
            row_bytes: self.row_bytes,
        }
    }

    /// Borrows the whole buffer, so that it can be passed by value and used again.
    pub fn reborrow(&mut self) -> FrameBuffer<'_> {
        FrameBuffer {
            bytes: self.bytes,
            row_bytes: self.row_bytes,
        }
    }
}

/// Exposes a one-column table as a byte source. Reads must be aligned to its samples.
pub struct TableBytes(pub Arc<dyn Table>);

impl ReadAt for TableBytes {
    fn size(&self) -> u64 {
        let layout = self.0.layout();
        layout
            .row_count
            .saturating_mul(layout.sample_bytes() as u64)
    }

    fn read_at(&self, offset: u64, output: &mut [u8]) -> Result<()> {
        let sample_bytes = self.0.layout().sample_bytes();
        let first_row = offset / sample_bytes as u64;
        let end_row = (offset + output.len() as u64) / sample_bytes as u64;
        let output = FrameBuffer {
            bytes: output,
            row_bytes: sample_bytes,
        };
        self.0
            .read_rows(first_row..end_row, &[ColumnRun::single(0)], output)
    }
}
