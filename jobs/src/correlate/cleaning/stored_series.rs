//! The intermediate file that holds the cleaned series, and a dataset that reads it.
//!
//! The file has each segment's blocks of channels in turn. A block is `f32` frames, without the
//! censored ones.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use corral_coordinator::PlannedFile;
use corral_dataset::{Dataset, Dtype, Shape};

const SAMPLE_BYTES: usize = size_of::<f32>();
/// A read of one block is worth its system call at this size.
const EFFICIENT_READ_BYTES: usize = 64 << 10;
/// Limits the buffer of a read, and a reader's read-ahead.
const MAX_READ_BYTES: usize = 1 << 20;

/// Where each sample is in the file.
pub struct SeriesLayout {
    /// Each segment's rows of the dataset, and the number of stored frames before it.
    segments: Vec<(Range<u64>, u64)>,
    shape: Shape,
    block_channels: usize,
}

impl SeriesLayout {
    /// `segment_rows` are ascending. The dataset's other rows are not stored, and read as zeros.
    pub fn new(
        segment_rows: impl Iterator<Item = Range<u64>>,
        shape: Shape,
        block_channels: usize,
    ) -> Self {
        let mut segments = Vec::new();
        let mut frame_count = 0;
        for rows in segment_rows {
            segments.push((rows.clone(), frame_count));
            frame_count += rows.end - rows.start;
        }
        Self {
            segments,
            shape: Shape {
                dtype: Dtype::Float32,
                ..shape
            },
            block_channels,
        }
    }

    /// Returns the size of the file.
    pub fn size_bytes(&self) -> u64 {
        let last = self.segments.last();
        let frame_count = last.map_or(0, |(rows, earlier)| earlier + rows.end - rows.start);
        frame_count * self.shape.row_bytes() as u64
    }

    /// Returns the bytes of the block of `columns` in the segment at `segment_index`.
    pub fn locate_block(&self, segment_index: usize, columns: Range<usize>) -> Range<u64> {
        let (rows, earlier_frame_count) = &self.segments[segment_index];
        let locate = |column: usize| {
            earlier_frame_count * self.shape.row_bytes() as u64
                + (rows.end - rows.start) * (column * SAMPLE_BYTES) as u64
        };
        locate(columns.start)..locate(columns.end)
    }
}

/// Consecutive columns of the cleaned series.
pub struct StoredSeries {
    layout: Arc<SeriesLayout>,
    file: Arc<PlannedFile>,
    columns: Range<usize>,
}

impl StoredSeries {
    /// Creates the dataset of all columns.
    pub fn new(layout: Arc<SeriesLayout>, file: Arc<PlannedFile>) -> Self {
        Self {
            columns: 0..layout.shape.column_count,
            layout,
            file,
        }
    }

    /// Fills `output` with the frames of one segment, from its frame at `first_offset`.
    fn read_segment(
        &self,
        segment_index: usize,
        first_offset: u64,
        output: &mut [u8],
    ) -> Result<()> {
        let layout = &self.layout;
        let row_bytes = self.shape().row_bytes();
        let first_column = self.columns.start - self.columns.start % layout.block_channels;
        let mut buffer = Vec::new();
        for start in (first_column..self.columns.end).step_by(layout.block_channels) {
            let block = start..layout.shape.column_count.min(start + layout.block_channels);
            let block_row_bytes = block.len() * SAMPLE_BYTES;
            let mut offset = layout.locate_block(segment_index, block.clone()).start
                + first_offset * block_row_bytes as u64;
            if block == self.columns {
                return self.file.read_at(offset, output);
            }
            let shared = block.start.max(self.columns.start)..block.end.min(self.columns.end);
            let source_start = (shared.start - block.start) * SAMPLE_BYTES;
            let target_start = (shared.start - self.columns.start) * SAMPLE_BYTES;
            let shared_bytes = shared.len() * SAMPLE_BYTES;
            for batch in output.chunks_mut(MAX_READ_BYTES.div_ceil(block_row_bytes) * row_bytes) {
                buffer.resize(batch.len() / row_bytes * block_row_bytes, 0);
                self.file.read_at(offset, &mut buffer)?;
                offset += buffer.len() as u64;
                let sources = buffer.chunks_exact(block_row_bytes);
                for (target, source) in batch.chunks_exact_mut(row_bytes).zip(sources) {
                    target[target_start..][..shared_bytes]
                        .copy_from_slice(&source[source_start..][..shared_bytes]);
                }
            }
        }
        Ok(())
    }
}

impl Dataset for StoredSeries {
    fn shape(&self) -> Shape {
        Shape {
            column_count: self.columns.len(),
            ..self.layout.shape
        }
    }

    fn read_rows(&self, rows: Range<u64>, output: &mut [u8]) -> Result<()> {
        let row_bytes = self.shape().row_bytes();
        let locate = |row: u64| (row.clamp(rows.start, rows.end) - rows.start) as usize * row_bytes;
        let segments = &self.layout.segments;
        let first_index = segments.partition_point(|(stored, _)| stored.end <= rows.start);
        let end_index = segments.partition_point(|(stored, _)| stored.start < rows.end);
        let mut filled_bytes = 0;
        for (index, (stored, _)) in segments
            .iter()
            .enumerate()
            .take(end_index)
            .skip(first_index)
        {
            output[filled_bytes..locate(stored.start)].fill(0);
            filled_bytes = locate(stored.end);
            let target = &mut output[locate(stored.start)..filled_bytes];
            self.read_segment(index, rows.start.saturating_sub(stored.start), target)?;
        }
        output[filled_bytes..].fill(0);
        Ok(())
    }

    fn efficient_row_count(&self) -> u64 {
        let row_count = EFFICIENT_READ_BYTES / (self.layout.block_channels * SAMPLE_BYTES);
        row_count
            .min(MAX_READ_BYTES / self.shape().row_bytes())
            .max(1) as u64
    }

    fn select_columns(&self, columns: Range<usize>) -> Option<Arc<dyn Dataset>> {
        Some(Arc::new(Self {
            layout: self.layout.clone(),
            file: self.file.clone(),
            columns: self.columns.start + columns.start..self.columns.start + columns.end,
        }))
    }
}
