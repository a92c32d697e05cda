//! Computes the envelopes of filtered and re-referenced frames, one block at a time.

use std::ops::Range;

use anyhow::Result;
use corral_agent::TaskContext;
use corral_signal::AnalyticTransform;
use corral_simd::{Isa, PanelBuffer};
use corral_spectral::count_analytic_columns;

use super::frame_buffer::FrameBuffer;
use super::preprocess_envelope_grid::EnvelopeGrid;
use super::preprocess_filter::{ChunkFilter, VisitSamples};
use super::preprocess_plan::{MAX_RETAINED_RAW_SAMPLES, PreprocessPlan};
use super::sample::Sample;
use super::span::Span;

/// One thread's source of envelopes.
pub struct EnvelopeReader<'a> {
    plan: &'a PreprocessPlan,
    grid: EnvelopeGrid,
    isa: Isa,
    transform: AnalyticTransform,
    /// The filtered frames of the latest block and its margins.
    input: Option<PanelBlock>,
    /// Blocks of envelopes, from the least to the most recently used.
    cache: Vec<PanelBlock>,
    /// The latest envelopes in time-major order.
    output: Vec<f32>,
}

/// The decimated samples of a range of frames.
struct PanelBlock {
    /// The frame indices before decimation.
    frames: Range<u64>,
    samples: PanelBuffer<f32>,
}

impl<'a> EnvelopeReader<'a> {
    /// Allocates nothing until the first span is visited.
    pub fn new(plan: &'a PreprocessPlan, grid: EnvelopeGrid, isa: Isa) -> Self {
        Self {
            plan,
            grid,
            isa,
            transform: AnalyticTransform::new(grid.transform, isa),
            input: None,
            cache: Vec::new(),
            output: Vec::new(),
        }
    }

    /// Discards all frames, because other channels are selected.
    pub fn clear(&mut self) {
        self.input = None;
        self.cache.clear();
    }

    /// Calls `visit` with the raw samples and the envelopes of each part of `span`.
    pub fn visit_span<T: Sample>(
        &mut self,
        filter: &mut ChunkFilter,
        buffer: &mut FrameBuffer<T>,
        context: &mut TaskContext,
        span: &Span,
        visit: VisitSamples<T>,
    ) -> Result<()> {
        for frames in self.plan.split_into_parts(span) {
            let block = span.with_frames(self.grid.find_block(frames.start, &span.segment));
            let mut cached_blocks = self.cache.iter();
            let cached = match cached_blocks.position(|cached| cached.frames == block.frames) {
                Some(index) => self.cache.remove(index),
                None => {
                    let input = self.read_input(filter, buffer, context, &block)?;
                    self.compute_block(input, &block)
                }
            };
            let indices = self.locate_frames(&block, &frames);
            let envelopes = cached
                .samples
                .copy_frames(indices, &mut self.output, self.isa);
            self.cache.push(cached);
            visit(buffer.read_frames(context, frames)?, envelopes)?;
        }
        Ok(())
    }

    /// Returns the indices of `frames` among the decimated frames of `span`.
    fn locate_frames(&self, span: &Span, frames: &Range<u64>) -> Range<usize> {
        let count_before = |frame| {
            let preceding = span.with_frames(span.frames.start..frame);
            preceding.count_decimated_frames(self.plan.decimation) as usize
        };
        count_before(frames.start)..count_before(frames.end)
    }

    /// Returns the filtered frames of `block` and its margins. Those that the previous block also
    /// needed are not filtered again.
    fn read_input<T: Sample>(
        &mut self,
        filter: &mut ChunkFilter,
        buffer: &mut FrameBuffer<T>,
        context: &mut TaskContext,
        block: &Span,
    ) -> Result<PanelBlock> {
        // The raw frames are needed again for their quality checks.
        let raw_frames = self.plan.find_required_frames(block);
        let raw_sample_count = (raw_frames.end - raw_frames.start) * filter.column_count() as u64;
        if raw_sample_count <= MAX_RETAINED_RAW_SAMPLES {
            buffer.read_all_columns(context, raw_frames)?;
        }

        let padded = self.grid.find_input_span(block);
        let mut missing_frames = padded.frames.clone();
        let mut samples = match self.input.take() {
            Some(PanelBlock { frames, samples }) => {
                if frames.contains(&padded.frames.start) && frames.end <= padded.frames.end {
                    missing_frames.start = frames.end;
                }
                samples
            }
            None => PanelBuffer::new(buffer.channel_count()),
        };
        let missing_indices = self.locate_frames(&padded, &missing_frames);
        samples.keep_last_frames(missing_indices.start, missing_indices.end);
        let missing = padded.with_frames(missing_frames);
        filter.visit_span(buffer, context, &missing, &mut |_, filtered| {
            samples.push_frames(filtered, self.isa);
            Ok(())
        })?;
        Ok(PanelBlock {
            frames: padded.frames,
            samples,
        })
    }

    /// Computes the envelopes of `block`, and keeps its `input`. If the cache is full, its oldest
    /// block is evicted and its memory reused.
    fn compute_block(&mut self, mut input: PanelBlock, block: &Span) -> PanelBlock {
        let indices = self.locate_frames(&block.with_frames(input.frames.clone()), &block.frames);
        let mut samples = if self.cache.len() == self.grid.cached_block_count {
            self.cache.remove(0).samples
        } else if self.grid.keeps_phase {
            PanelBuffer::new(count_analytic_columns(input.samples.channel_count()))
        } else {
            PanelBuffer::new(input.samples.channel_count())
        };
        samples.resize(indices.len());
        let mut outputs = samples.iterate_panels();
        for filtered in input.samples.iterate_panels() {
            let signal = self.transform.transform_panel(filtered);
            if self.grid.keeps_phase {
                for (part, output) in outputs.by_ref().take(2).enumerate() {
                    signal.write_part(part, indices.clone(), output);
                }
            } else if let Some(envelopes) = outputs.next() {
                signal.write_envelopes(indices.clone(), envelopes);
            }
        }
        drop(outputs);
        self.input = Some(input);
        PanelBlock {
            frames: block.frames.clone(),
            samples,
        }
    }
}
