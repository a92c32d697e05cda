//! The grid of blocks, chunks and cells on which a recording is preprocessed.

use std::ops::Range;

use corral_correlator::Windowing;
use corral_signal::{ChannelScale, Filter};
use serde::{Deserialize, Serialize};

use super::preprocess_envelope_grid::EnvelopeGrid;
use super::reference::ReferencePlan;
use super::span::Span;

/// A block is four filter margins long, within these two limits.
const MIN_BLOCK_FRAMES: u64 = 2048;
const MAX_BLOCK_SAMPLES: u64 = 32 << 20;
/// The limits of [`PreprocessPlan::cell_frames`].
const MIN_CELL_FRAMES: u64 = 32;
const MAX_CELL_FRAMES: u64 = 1024;
/// The output frames in one chunk of a long block.
const DECIMATED_CHUNK_FRAMES: u64 = 4096;
/// A span may start in the chunk before the latest one, and so in the block before it.
const MIN_CACHED_CHUNK_COUNT: usize = 2;
pub const SETTLED_BLOCK_COUNT: usize = 2;
const MAX_CACHED_SAMPLES: u64 = 32 << 20;
/// The raw samples of a block of envelopes are read twice if there are more than this many.
pub const MAX_RETAINED_RAW_SAMPLES: u64 = 64 << 20;

/// The preprocessing of one recording.
///
/// Frames are preprocessed in blocks, on a grid that starts at each segment's first frame, so no
/// result depends on where a lease starts. A block with long margins is output in several chunks,
/// which fit in the CPU's cache.
#[derive(Clone, Serialize, Deserialize)]
pub struct PreprocessPlan {
    /// The zero-phase filter, including the anti-alias filter.
    pub filter: Filter,
    /// Whether a band-pass may be computed in `f32`. The samples must be read as `i16`, and not be
    /// decimated.
    pub allows_float_filter: bool,
    /// One frame in this many is kept, starting with each segment's first.
    pub decimation: u64,
    /// The common reference.
    pub reference: Option<ReferencePlan>,
    /// Set if the filtered and re-referenced frames are replaced with their envelopes.
    pub envelope: Option<EnvelopeGrid>,
    /// Each column's conversion to physical units.
    pub scales: Vec<ChannelScale>,
    /// The length of a block. A multiple of `cell_frames`.
    pub block_frames: u64,
    /// The length of each chunk of a block, except its last. A multiple of `cell_frames`.
    chunk_frames: u64,
    /// The number of preprocessed chunks that a thread keeps.
    pub cached_chunk_count: usize,
    /// The length of a cell. A channel is excluded from the reference in each cell where it is
    /// flat or not finite.
    pub cell_frames: u64,
}

/// The intersection of a span with one chunk.
pub struct ChunkPart {
    /// All frames of the chunk.
    pub chunk: Range<u64>,
    /// The span's frames within the chunk.
    pub frames: Range<u64>,
}

/// The frames in which one set of channels forms the reference.
pub struct Cell {
    /// The frames of the cell.
    pub frames: Range<u64>,
    /// The frames whose raw samples decide which channels are valid. A segment's last cell may be
    /// very short, so they extend back to a full cell.
    pub checked_frames: Range<u64>,
}

impl PreprocessPlan {
    /// Chooses the grid. `window_frames` is the length of the shortest window.
    pub fn new(
        filter: Filter,
        decimation: u64,
        reference: Option<ReferencePlan>,
        envelope: Option<EnvelopeGrid>,
        scales: Vec<ChannelScale>,
        window_frames: u64,
    ) -> Self {
        let margin_frames = filter.margin_frames;
        let cell_frames = window_frames.clamp(MIN_CELL_FRAMES, MAX_CELL_FRAMES);
        let block_frames = (4 * margin_frames)
            .max(MIN_BLOCK_FRAMES)
            .min(MAX_BLOCK_SAMPLES / scales.len() as u64)
            .max(margin_frames)
            .next_multiple_of(cell_frames);
        let chunk_frames = if filter.is_single_batch(block_frames + 2 * margin_frames) {
            block_frames
        } else {
            let frame_count = DECIMATED_CHUNK_FRAMES.saturating_mul(decimation);
            frame_count.min(block_frames).next_multiple_of(cell_frames)
        };
        Self {
            filter,
            allows_float_filter: false,
            decimation,
            reference,
            envelope,
            scales,
            block_frames,
            chunk_frames,
            cached_chunk_count: MIN_CACHED_CHUNK_COUNT,
            cell_frames,
        }
    }

    /// Keeps the overlap of consecutive windows, for a measure that reads each window in full. An
    /// overlap of over [`MAX_CACHED_SAMPLES`] is preprocessed again instead.
    pub fn cache_overlap(&mut self, windowing: Windowing) {
        let overlap_frames = windowing.length().saturating_sub(windowing.step());
        if overlap_frames / self.decimation > MAX_CACHED_SAMPLES / self.scales.len() as u64 {
            return;
        }
        if let Some(grid) = &mut self.envelope {
            grid.cached_block_count += overlap_frames.div_ceil(grid.block_frames()) as usize;
        } else {
            let chunks_per_block = self.block_frames.div_ceil(self.chunk_frames);
            let chunk_count = (overlap_frames * chunks_per_block).div_ceil(self.block_frames);
            self.cached_chunk_count += chunk_count as usize;
        }
    }

    /// Returns the block of `segment` that contains `frame`.
    pub fn find_block(&self, frame: u64, segment: &Range<u64>) -> Range<u64> {
        let start = frame - (frame - segment.start) % self.block_frames;
        start..segment.end.min(start + self.block_frames)
    }

    /// Splits `span` at the chunk boundaries.
    pub fn split_at_chunks(&self, span: &Span) -> impl Iterator<Item = ChunkPart> {
        let Span {
            segment,
            frames: mut remaining,
        } = span.clone();
        std::iter::from_fn(move || {
            if remaining.is_empty() {
                return None;
            }
            let block = self.find_block(remaining.start, &segment);
            let start = remaining.start - (remaining.start - block.start) % self.chunk_frames;
            let chunk = start..block.end.min(start + self.chunk_frames);
            let frames = remaining.start..remaining.end.min(chunk.end);
            remaining.start = frames.end;
            Some(ChunkPart { chunk, frames })
        })
    }

    /// Splits `span` into the parts in which its preprocessed frames are summed: at the boundaries
    /// of chunks, and of blocks of envelopes.
    pub fn split_into_parts(&self, span: &Span) -> impl Iterator<Item = Range<u64>> {
        let mut remaining = span.clone();
        std::iter::from_fn(move || {
            let mut frames = self.split_at_chunks(&remaining).next()?.frames;
            if let Some(grid) = self.envelope {
                let block = grid.find_block(frames.start, &remaining.segment);
                frames.end = frames.end.min(block.end);
            }
            remaining.frames.start = frames.end;
            Some(frames)
        })
    }

    /// Splits `span`, which consists of whole chunks, into cells.
    pub fn split_at_cells(&self, span: &Span) -> impl Iterator<Item = Cell> {
        span.frames
            .clone()
            .step_by(self.cell_frames as usize)
            .map(|start| {
                let end = span.frames.end.min(start + self.cell_frames);
                Cell {
                    frames: start..end,
                    checked_frames: end.saturating_sub(self.cell_frames).max(span.segment.start)
                        ..end,
                }
            })
    }

    /// Returns the raw frames that `block` is computed from. They include a whole cell if the
    /// segment is long enough.
    pub fn pad_block(&self, block: Range<u64>, segment: &Range<u64>) -> Range<u64> {
        let margin = self.filter.margin_frames;
        let start = block
            .start
            .saturating_sub(margin)
            .min(block.end.saturating_sub(self.cell_frames));
        start.max(segment.start)..segment.end.min(block.end + margin)
    }

    /// Returns the frames that are filtered and re-referenced to preprocess `span`.
    pub fn find_filtered_span(&self, span: &Span) -> Span {
        match self.envelope {
            Some(grid) => grid.find_input_span(span),
            None => span.clone(),
        }
    }

    /// Returns the extra frames that a thread preprocesses when it starts in the middle of a
    /// segment. They are a multiple of the block length.
    pub fn count_lead_in_frames(&self) -> u64 {
        let frame_count = self.envelope.map_or(1, EnvelopeGrid::block_frames);
        frame_count.next_multiple_of(self.block_frames)
    }

    /// Returns the largest distance from a frame to the last raw frame that it needs.
    pub fn count_look_ahead_frames(&self) -> u64 {
        let envelope_frames = self
            .envelope
            .map_or(0, |grid| grid.block_frames() + grid.margin_frames());
        envelope_frames + self.block_frames + self.filter.margin_frames
    }

    /// Returns the raw frames that are needed to preprocess `span`.
    pub fn find_required_frames(&self, span: &Span) -> Range<u64> {
        let span = self.find_filtered_span(span);
        let pad_block_at =
            |frame| self.pad_block(self.find_block(frame, &span.segment), &span.segment);
        let first = pad_block_at(span.frames.start);
        let last = pad_block_at(span.frames.end - 1);
        first.start.min(last.start)..last.end
    }

    /// Estimates the memory of one thread, for a recording with `frame_count` frames and raw samples
    /// of `sample_bytes`.
    pub fn estimate_memory_bytes(
        &self,
        channel_count: usize,
        sample_bytes: usize,
        frame_count: u64,
    ) -> u64 {
        let raw_frames =
            (self.block_frames + 2 * self.filter.margin_frames + self.cell_frames).min(frame_count);
        let estimate_state_bytes = |frames| self.filter.estimate_state_bytes(frames, channel_count);
        let mut buffered_samples = raw_frames * channel_count as u64;
        let mut envelope_bytes = 0;
        if let Some(grid) = self.envelope {
            let required_frames =
                raw_frames + self.block_frames + grid.block_frames() + 2 * grid.margin_frames();
            let retained_samples = required_frames.min(frame_count) * channel_count as u64;
            buffered_samples = buffered_samples.max(retained_samples.min(MAX_RETAINED_RAW_SAMPLES));
            envelope_bytes = grid.estimate_memory_bytes(channel_count, frame_count)
                + self.estimate_chunk_bytes(channel_count, frame_count);
        }
        // The block that is being settled has summaries and states in its margins too.
        2 * estimate_state_bytes(raw_frames)
            + (SETTLED_BLOCK_COUNT as u64 - 1)
                * estimate_state_bytes(self.block_frames.min(frame_count))
            + buffered_samples * sample_bytes as u64
            + envelope_bytes
            + self.cached_chunk_count as u64 * self.estimate_chunk_bytes(channel_count, frame_count)
    }

    /// Returns the maximum size of a preprocessed chunk of a recording with `frame_count` frames.
    pub fn estimate_chunk_bytes(&self, channel_count: usize, frame_count: u64) -> u64 {
        let decimated_frames = self.chunk_frames.min(frame_count).div_ceil(self.decimation);
        decimated_frames * (channel_count * size_of::<f32>()) as u64
    }
}
