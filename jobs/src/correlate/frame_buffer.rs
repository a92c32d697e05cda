//! Reads a task's raw frames and converts them to the kernel's sample type.

use std::ops::Range;

use anyhow::Result;
use bytemuck::cast_slice_mut;
use corral_agent::TaskContext;
use corral_dataset::Shape;
use corral_proto::RowRange;

use super::inputs::get_block_input;
use super::sample::Sample;
use super::spec::CorrelateSpec;
use super::tiling::{Tile, Tiling};

/// All frames of a tile's row block are cached for the following tiles if they fit in this size.
pub const MAX_CACHED_BLOCK_BYTES: u64 = 128 << 20;

/// Holds the most recently read frames of the recording.
pub struct FrameBuffer<T> {
    /// The shape of the recording, with only the current tile's columns.
    shape: Shape,
    /// The number of leading columns that are selected channels. Only a reference uses the others.
    channel_count: usize,
    /// The selected channels of the last frames that were read, if there are other columns.
    selected_samples: Vec<T>,
    /// The rows that the current task may read.
    input: RowRange,
    /// The frames that `samples` holds.
    buffered: Range<u64>,
    samples: Vec<T>,
    /// Stored bytes before conversion to `T`.
    unconverted: Vec<u8>,
    reader: RowReader,
}

impl<T: Sample> FrameBuffer<T> {
    /// Creates an empty buffer for the recording of `spec`.
    pub fn new(spec: &CorrelateSpec) -> Self {
        Self {
            shape: spec.shape,
            channel_count: spec.channel_count,
            selected_samples: Vec::new(),
            input: RowRange::default(),
            buffered: 0..0,
            samples: Vec::new(),
            unconverted: Vec::new(),
            reader: RowReader::default(),
        }
    }

    /// Returns the number of samples in a frame.
    pub fn channel_count(&self) -> usize {
        self.channel_count
    }

    /// Sets the rows that later reads may access. Buffered frames stay valid.
    pub fn select_input(&mut self, input: RowRange) {
        self.input = input;
    }

    /// Makes later reads expect an input that is one block of `column_count` columns.
    pub fn select_block(&mut self, column_count: usize) {
        self.shape.column_count = column_count;
        self.channel_count = column_count;
        self.buffered = 0..0;
        self.reader.row_block = None;
    }

    /// Makes later reads return the channels of `tile`. The selected input must be its column
    /// block.
    pub fn select_tile(&mut self, tiling: Tiling, tile: Tile) {
        self.select_block(tiling.tile_shape(tile).channel_count());
        self.reader.row_block = (!tile.is_diagonal()).then_some(RowBlock {
            input_index: get_block_input(tile.row_block),
            row_bytes: tiling.block_channels * self.shape.dtype.size_bytes(),
            row_count: self.shape.row_count,
        });
    }

    /// Returns the interleaved samples of `frames`, which must be in the selected input.
    pub fn read_frames(&mut self, context: &mut TaskContext, frames: Range<u64>) -> Result<&[T]> {
        let indices = self.buffer_frames(context, frames)?;
        if self.channel_count == self.shape.column_count {
            return Ok(&self.samples[indices]);
        }
        self.selected_samples.clear();
        for frame in self.samples[indices].chunks_exact(self.shape.column_count) {
            self.selected_samples
                .extend_from_slice(&frame[..self.channel_count]);
        }
        Ok(&self.selected_samples)
    }

    /// Like [`Self::read_frames`], but includes the columns that only a reference uses.
    pub fn read_all_columns(
        &mut self,
        context: &mut TaskContext,
        frames: Range<u64>,
    ) -> Result<&[T]> {
        let indices = self.buffer_frames(context, frames)?;
        Ok(&self.samples[indices])
    }

    /// Reads `frames` unless they are buffered, and returns the indices of their samples.
    fn buffer_frames(
        &mut self,
        context: &mut TaskContext,
        frames: Range<u64>,
    ) -> Result<Range<usize>> {
        if frames.start < self.buffered.start || frames.end > self.buffered.end {
            let efficient_row_count = context.efficient_row_count(self.input.input_index);
            let read_ahead_end = if frames.end - frames.start < efficient_row_count {
                frames.end.next_multiple_of(efficient_row_count)
            } else {
                frames.end
            };
            self.load_frames(context, frames.start..read_ahead_end.min(self.input.end))?;
        }
        let sample_index =
            |frame: u64| (frame - self.buffered.start) as usize * self.shape.column_count;
        Ok(sample_index(frames.start)..sample_index(frames.end))
    }

    /// Makes the buffer hold `frames`, reusing those that it holds already.
    fn load_frames(&mut self, context: &mut TaskContext, frames: Range<u64>) -> Result<()> {
        let count_samples = |frame_count: u64| frame_count as usize * self.shape.column_count;
        let mut reused_frame_count = 0;
        if self.buffered.contains(&frames.start) {
            reused_frame_count = self.buffered.end - frames.start;
            let source = count_samples(frames.start - self.buffered.start);
            self.samples
                .copy_within(source..source + count_samples(reused_frame_count), 0);
        }
        let sample_count = count_samples(frames.end - frames.start);
        if self.samples.len() < sample_count {
            self.samples.resize(sample_count, T::zeroed());
        }
        let missing_frames = frames.start + reused_frame_count..frames.end;
        let target = &mut self.samples[count_samples(reused_frame_count)..sample_count];
        let input_index = self.input.input_index;
        if self.shape.dtype == T::DTYPE {
            self.reader
                .read_rows(context, input_index, missing_frames, cast_slice_mut(target))?;
        } else {
            self.unconverted
                .resize(target.len() * self.shape.dtype.size_bytes(), 0);
            self.reader
                .read_rows(context, input_index, missing_frames, &mut self.unconverted)?;
            T::convert_from(self.shape.dtype, &self.unconverted, target);
        }
        self.buffered = frames;
        Ok(())
    }
}

/// The input that holds the row block of an off-diagonal tile.
#[derive(Clone, Copy)]
struct RowBlock {
    input_index: u32,
    row_bytes: usize,
    row_count: u64,
}

/// Reads stored rows. For an off-diagonal tile the input holds only the column
/// block, and the row block's samples are put in front of each row.
#[derive(Default)]
struct RowReader {
    row_block: Option<RowBlock>,
    /// The input index and the rows that `cached_bytes` holds.
    cached: Option<(u32, Range<u64>)>,
    cached_bytes: Vec<u8>,
    column_bytes: Vec<u8>,
}

impl RowReader {
    fn read_rows(
        &mut self,
        context: &mut TaskContext,
        input_index: u32,
        rows: Range<u64>,
        target: &mut [u8],
    ) -> Result<()> {
        let block = match self.row_block {
            Some(block) if !target.is_empty() => block,
            _ => return context.read_rows(input_index, rows, target),
        };
        let first_cached_row = self.cache_row_block(context, block, &rows)?;
        let row_count = (rows.end - rows.start) as usize;
        let frame_bytes = target.len() / row_count;
        let column_row_bytes = frame_bytes - block.row_bytes;
        self.column_bytes.resize(row_count * column_row_bytes, 0);
        context.read_rows(input_index, rows.clone(), &mut self.column_bytes)?;

        let cache_offset = (rows.start - first_cached_row) as usize * block.row_bytes;
        let row_parts = self.cached_bytes[cache_offset..].chunks_exact(block.row_bytes);
        let column_parts = self.column_bytes.chunks_exact(column_row_bytes);
        for (frame, (row_part, column_part)) in target
            .chunks_exact_mut(frame_bytes)
            .zip(row_parts.zip(column_parts))
        {
            frame[..block.row_bytes].copy_from_slice(row_part);
            frame[block.row_bytes..].copy_from_slice(column_part);
        }
        Ok(())
    }

    /// Makes the cache hold at least `rows` of `block`, and returns the first row that it holds.
    fn cache_row_block(
        &mut self,
        context: &mut TaskContext,
        block: RowBlock,
        rows: &Range<u64>,
    ) -> Result<u64> {
        if let Some((input_index, cached_rows)) = &self.cached
            && *input_index == block.input_index
            && cached_rows.start <= rows.start
            && rows.end <= cached_rows.end
        {
            return Ok(cached_rows.start);
        }
        let fits_cache =
            block.row_count.saturating_mul(block.row_bytes as u64) <= MAX_CACHED_BLOCK_BYTES;
        let rows = if fits_cache {
            0..block.row_count
        } else {
            rows.clone()
        };
        self.cached_bytes
            .resize((rows.end - rows.start) as usize * block.row_bytes, 0);
        context.read_rows(block.input_index, rows.clone(), &mut self.cached_bytes)?;
        self.cached = Some((block.input_index, rows.clone()));
        Ok(rows.start)
    }
}
