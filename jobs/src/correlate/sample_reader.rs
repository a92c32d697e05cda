//! Reads the samples of a span, preprocessed if the job requests it, and checks their quality.

use std::ops::Range;

use anyhow::{Context, Result, bail};
use bytemuck::cast_slice_mut;
use corral_agent::TaskContext;
use corral_correlator::{BackendSample, FrameReader};
use corral_measures::{Epoch, QualityFlags, TaperedWindow};
use corral_proto::RowRange;
use corral_signal::ChannelRange;
use corral_simd::{Isa, Real};
use corral_spikes::SpikeDetector;
use serde::{Deserialize, Serialize};

use super::frame_buffer::FrameBuffer;
use super::preprocessor::Preprocessor;
use super::sample::Sample;
use super::span::Span;
use super::spec::CorrelateSpec;
use super::stored_reference::StoredReference;
use super::tiling::{Tile, Tiling};
use crate::pipeline::InputHandle;

/// Raw frames are passed on in blocks of this length: a multiple of [`ChannelRange::GROUP_FRAMES`].
const RAW_BLOCK_FRAMES: u64 = 256;

/// Where a task's frames come from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FrameInput {
    /// Rows of the recording, which the task preprocesses itself.
    Raw(InputHandle),
    /// The output of the preprocessing stage.
    Preprocessed {
        /// The bytes of the preprocessed frames of the task's windows.
        frames: InputHandle,
        /// The blob with the [`ChannelRange`] of each window's raw samples.
        channel_ranges: InputHandle,
        /// The first frame of the task's first window.
        first_frame: u64,
        /// The distance between the task's windows, in frames.
        window_step: u64,
    },
    /// Like [`Self::Raw`], for a tiled job that has a common reference.
    Referenced(InputHandle, StoredReference),
}

/// A [`FrameInput::Preprocessed`] whose handles are resolved.
struct StoredFrames {
    frames: RowRange,
    channel_ranges: RowRange,
    first_frame: u64,
    window_step: u64,
}

/// Consumes interleaved frames of raw or preprocessed samples.
pub trait FrameSink {
    /// Appends whole frames.
    fn consume_frames<S: Copy + Into<f64>>(&mut self, frames: &[S], isa: Isa) -> Result<()>;
}

impl<V: Real> FrameSink for Epoch<V> {
    fn consume_frames<S: Copy + Into<f64>>(&mut self, frames: &[S], isa: Isa) -> Result<()> {
        self.push_frames(frames, isa);
        Ok(())
    }
}

impl<V: Real + BackendSample> FrameSink for TaperedWindow<'_, V> {
    fn consume_frames<S: Copy + Into<f64>>(&mut self, frames: &[S], _: Isa) -> Result<()> {
        self.push_frames(frames)
    }
}

impl FrameSink for SpikeDetector {
    fn consume_frames<S: Copy + Into<f64>>(&mut self, frames: &[S], isa: Isa) -> Result<()> {
        self.push_frames(frames, isa);
        Ok(())
    }
}

/// One thread's reader of a recording whose raw samples have type `T`.
pub struct SampleReader<'a, T> {
    spec: &'a CorrelateSpec,
    isa: Isa,
    buffer: FrameBuffer<T>,
    preprocessor: Option<Preprocessor<'a>>,
    /// Set if the current task reads the output of the preprocessing stage.
    stored: Option<StoredFrames>,
    /// The selected channels, in ascending order. Empty if all are read.
    channels: Vec<usize>,
}

impl<'a, T: Sample> SampleReader<'a, T> {
    /// Creates a reader of all channels.
    pub fn new(spec: &'a CorrelateSpec, isa: Isa) -> Self {
        let preprocessor = spec
            .preprocess
            .as_ref()
            .map(|plan| Preprocessor::new(plan, isa));
        Self {
            spec,
            isa,
            buffer: FrameBuffer::new(spec),
            preprocessor,
            stored: None,
            channels: Vec::new(),
        }
    }

    /// Returns the number of samples in a frame.
    pub fn channel_count(&self) -> usize {
        self.buffer.channel_count()
    }

    /// Makes later reads use `input`. Call it at the start of each task.
    pub fn select_input(&mut self, context: &TaskContext, input: &FrameInput) -> Result<()> {
        self.select_input_range(context, input, 0)
    }

    /// Makes later reads return only `block` of [`CorrelateSpec::list_channel_blocks`], whose
    /// channels are `channels`. `input` must have a range of rows for each block.
    pub fn select_block(
        &mut self,
        context: &TaskContext,
        input: &FrameInput,
        block: usize,
        channels: Range<usize>,
    ) -> Result<()> {
        if self.spec.tiling.is_some() {
            self.buffer.select_block(channels.len());
            self.select_channels(channels.collect());
        }
        self.select_input_range(context, input, block)
    }

    /// Makes later reads return `channels`, which are the columns of the input `rows`, minus
    /// `reference`. Buffered frames stay valid if the channels are the same as before.
    pub fn select_block_rows(
        &mut self,
        channels: Range<usize>,
        rows: RowRange,
        reference: Option<StoredReference>,
    ) {
        if !self.channels.iter().copied().eq(channels.clone()) {
            self.buffer.select_block(channels.len());
            self.select_channels(channels.collect());
        }
        self.buffer.select_input(rows);
        self.stored = None;
        self.select_stored_reference(reference);
    }

    /// Makes later reads use `input`, and its range of raw rows at `index`.
    fn select_input_range(
        &mut self,
        context: &TaskContext,
        input: &FrameInput,
        index: usize,
    ) -> Result<()> {
        self.stored = None;
        self.select_stored_reference(None);
        match input {
            FrameInput::Raw(rows) => self
                .buffer
                .select_input(*rows.get_range_at(context, index)?),
            FrameInput::Referenced(rows, reference) => {
                self.buffer
                    .select_input(*rows.get_range_at(context, index)?);
                self.select_stored_reference(Some(reference.clone()));
            }
            FrameInput::Preprocessed {
                frames,
                channel_ranges,
                first_frame,
                window_step,
            } => {
                self.stored = Some(StoredFrames {
                    frames: *frames.get_range(context)?,
                    channel_ranges: *channel_ranges.get_range(context)?,
                    first_frame: *first_frame,
                    window_step: *window_step,
                });
            }
        }
        Ok(())
    }

    /// Makes later reads return only the channels of `tile`.
    pub fn select_tile(&mut self, tiling: Tiling, tile: Tile) {
        self.buffer.select_tile(tiling, tile);
        self.select_channels(tiling.list_channels(tile));
    }

    fn select_channels(&mut self, channels: Vec<usize>) {
        if let Some(preprocessor) = &mut self.preprocessor {
            preprocessor.select_channels(&channels);
        }
        self.channels = channels;
    }

    fn select_stored_reference(&mut self, reference: Option<StoredReference>) {
        if let Some(preprocessor) = &mut self.preprocessor {
            preprocessor.select_stored_reference(reference);
        }
    }

    /// Returns the raw samples of `frames`.
    pub fn read_raw_frames(
        &mut self,
        context: &mut TaskContext,
        frames: Range<u64>,
    ) -> Result<&[T]> {
        self.buffer.read_frames(context, frames)
    }

    /// Returns a reader of the raw `frames`, which adds each of them to `ranges`.
    pub fn create_checked_reader<'r, 'c>(
        &'r mut self,
        context: &'r mut TaskContext<'c>,
        frames: Range<u64>,
        ranges: &'r mut ChannelRange<T>,
    ) -> QualityCheckedReader<'r, 'c, T> {
        QualityCheckedReader {
            buffer: &mut self.buffer,
            context,
            ranges,
            unchecked: frames,
            isa: self.isa,
        }
    }

    /// Calls `visit` with the preprocessed samples of `span`, once for each part.
    ///
    /// Adds the raw samples to `ranges`, unless they stayed at the store: then
    /// [`Self::read_stored_ranges`] provides their ranges.
    pub fn visit_preprocessed(
        &mut self,
        context: &mut TaskContext,
        span: &Span,
        ranges: &mut ChannelRange<T>,
        mut visit: impl FnMut(&[f32]) -> Result<()>,
    ) -> Result<()> {
        if let Some(stored) = &self.stored {
            return stored.visit_span(self.spec, context, span, &mut visit);
        }
        let Some(preprocessor) = &mut self.preprocessor else {
            bail!("the task needs preprocessing, but the job spec has none");
        };
        preprocessor.visit_span(&mut self.buffer, context, span, |raw, preprocessed| {
            ranges.add_frames(raw, self.isa);
            visit(preprocessed)
        })
    }

    /// Returns the ranges of the raw samples of `window`, if the preprocessing stage stored them.
    pub fn read_stored_ranges(
        &self,
        context: &mut TaskContext,
        window: &Span,
    ) -> Result<Option<ChannelRange<T>>> {
        let Some(stored) = &self.stored else {
            return Ok(None);
        };
        let channel_count = self.spec.channel_count;
        let window_index = (window.frames.start - stored.first_frame) / stored.window_step;
        let blob = stored.channel_ranges;
        let offset =
            blob.start + window_index * ChannelRange::<T>::size_bytes(channel_count) as u64;
        let mut ranges = ChannelRange::new(channel_count);
        let mut cursor = ByteCursor {
            input_index: blob.input_index,
            offset,
        };
        ranges.read_from(|buffer| cursor.read_exact(context, buffer))?;
        Ok(Some(ranges))
    }

    /// Returns the rows that hold the frames of `span` that are not censored.
    pub fn locate_retained_rows(&self, span: &Span) -> Span {
        self.spec.locate_retained_rows(span)
    }

    /// Passes the retained frames of `span` to `sink`, and returns the quality flags of their raw
    /// samples.
    pub fn read_span(
        &mut self,
        context: &mut TaskContext,
        span: &Span,
        sink: &mut impl FrameSink,
    ) -> Result<QualityFlags> {
        let ranges = self.read_span_ranges(context, &self.locate_retained_rows(span), sink)?;
        self.detect_quality_flags(context, span, ranges)
    }

    /// Passes the frames of `span` to `sink`, and returns the ranges of the raw samples that it read.
    pub fn read_span_ranges(
        &mut self,
        context: &mut TaskContext,
        span: &Span,
        sink: &mut impl FrameSink,
    ) -> Result<ChannelRange<T>> {
        let isa = self.isa;
        let mut ranges = ChannelRange::<T>::new(self.channel_count());
        if self.preprocessor.is_some() {
            self.visit_preprocessed(context, span, &mut ranges, |frames| {
                sink.consume_frames(frames, isa)
            })?;
        } else {
            for start in span.frames.clone().step_by(RAW_BLOCK_FRAMES as usize) {
                let frames = self.buffer.read_frames(
                    context,
                    start..span.frames.end.min(start + RAW_BLOCK_FRAMES),
                )?;
                ranges.add_frames(frames, isa);
                sink.consume_frames(frames, isa)?;
            }
        }
        Ok(ranges)
    }

    /// Returns the quality flags of `window`, from its stored ranges or else from `ranges`.
    pub fn detect_quality_flags(
        &self,
        context: &mut TaskContext,
        window: &Span,
        ranges: ChannelRange<T>,
    ) -> Result<QualityFlags> {
        let ranges = self.read_stored_ranges(context, window)?.unwrap_or(ranges);
        Ok(ranges
            .detect_quality_flags(self.spec.saturation_limits)
            .collect())
    }
}

impl StoredFrames {
    /// Calls `visit` with the stored samples of `span`, in the same parts as a [`Preprocessor`]
    /// would, so that sums round in the same way.
    fn visit_span(
        &self,
        spec: &CorrelateSpec,
        context: &mut TaskContext,
        span: &Span,
        visit: &mut dyn FnMut(&[f32]) -> Result<()>,
    ) -> Result<()> {
        let plan = spec
            .preprocess
            .as_ref()
            .context("the task reads preprocessed frames, but the job spec has no preprocessing")?;
        let locate = |frame| {
            let preceding = span.with_frames(self.first_frame..frame);
            self.frames.start
                + spec.preprocessed_bytes(preceding.count_decimated_frames(plan.decimation))
        };
        let mut samples = Vec::<f32>::new();
        for part in plan.split_into_parts(span) {
            let bytes = locate(part.start)..locate(part.end);
            samples.resize((bytes.end - bytes.start) as usize / size_of::<f32>(), 0.0);
            context.read_rows(self.frames.input_index, bytes, cast_slice_mut(&mut samples))?;
            visit(&samples)?;
        }
        Ok(())
    }
}

/// Supplies raw frames to a back end, and checks their quality while they are in the cache.
pub struct QualityCheckedReader<'r, 'c, T> {
    buffer: &'r mut FrameBuffer<T>,
    context: &'r mut TaskContext<'c>,
    ranges: &'r mut ChannelRange<T>,
    /// The frames that have not been added to `ranges` yet.
    unchecked: Range<u64>,
    isa: Isa,
}

impl<T: Sample> FrameReader<T> for QualityCheckedReader<'_, '_, T> {
    fn read_frames(&mut self, frames: Range<u64>) -> Result<&[T]> {
        let start = frames.start.min(self.unchecked.start);
        let channel_count = self.buffer.channel_count();
        let samples = self.buffer.read_frames(self.context, start..frames.end)?;
        let sample_index = |frame: u64| (frame - start) as usize * channel_count;
        if let Some(new_frame_count) = frames.end.checked_sub(self.unchecked.start) {
            // Only the end of the span may be checked in an incomplete group.
            let mut end = frames.end;
            if end != self.unchecked.end {
                end -= new_frame_count % ChannelRange::<T>::GROUP_FRAMES;
            }
            self.ranges.add_frames(
                &samples[sample_index(self.unchecked.start)..sample_index(end)],
                self.isa,
            );
            self.unchecked.start = end;
        }
        Ok(&samples[sample_index(frames.start)..])
    }
}

/// Reads consecutive bytes of an input whose rows are single bytes.
pub struct ByteCursor {
    /// The input.
    pub input_index: u32,
    /// The next byte to read.
    pub offset: u64,
}

impl ByteCursor {
    /// Fills `buffer`, and advances past those bytes.
    pub fn read_exact(&mut self, context: &mut TaskContext, buffer: &mut [u8]) -> Result<()> {
        let start = self.offset;
        self.offset += buffer.len() as u64;
        context.read_rows(self.input_index, start..self.offset, buffer)
    }
}
