//! Evaluates an additive measure: one that follows from sums over a window's frames.
//!
//! Overlapping windows share those sums, and a long window can be summed in parts on several
//! agents.

use std::io::Write;
use std::ops::Range;

use anyhow::Result;
use corral_agent::TaskContext;
use corral_correlator::{SlidingAggregator, SpanAccumulator};
use corral_measures::{Evaluator, WindowResult};
use corral_proto::RowRange;
use corral_simd::Isa;

use super::sample::{Sample, with_sample_type};
use super::sample_reader::{ByteCursor, FrameInput};
use super::span::{Span, WindowBatch};
use super::spec::CorrelateSpec;
use super::sums_builder::{SpanSums, SumsBuilder, compute_sums_bytes};
use super::tiling::{Tile, Tiling};

/// One thread's evaluator of an additive measure, with its sample type and back end erased.
pub trait AdditiveEvaluator {
    /// Makes later calls read frames from `input`. Call it at the start of each task.
    fn select_input(&mut self, context: &TaskContext, input: &FrameInput) -> Result<()>;

    /// Makes later calls evaluate only the pairs of `tile`.
    fn select_tile(&mut self, tiling: Tiling, tile: Tile);

    /// Evaluates `window` of the batch's series. It is fastest just after the preceding window.
    fn evaluate_window(
        &mut self,
        context: &mut TaskContext,
        batch: &WindowBatch,
        window: u64,
    ) -> Result<&WindowResult>;

    /// Sums `span` in parts of at most `max_part_frames`, and writes the merged sums to `output`.
    fn export_span_sums(
        &mut self,
        context: &mut TaskContext,
        span: Span,
        max_part_frames: u64,
        output: &mut dyn Write,
    ) -> Result<()>;

    /// Evaluates the window whose exported span sums are in `stored`. Consecutive spans are merged
    /// in groups of `group_sizes`, and then the groups are merged.
    fn evaluate_span_sums(
        &mut self,
        context: &mut TaskContext,
        stored: &RowRange,
        group_sizes: &[u64],
    ) -> Result<&WindowResult>;
}

/// Creates the evaluator for the job's sample type.
pub fn create_additive_evaluator(
    spec: &CorrelateSpec,
    isa: Isa,
) -> Box<dyn AdditiveEvaluator + '_> {
    with_sample_type!(spec.shape.dtype, T => {
        if spec.preprocess.is_some() {
            let builder = SumsBuilder::<T, f32>::new_preprocessed(spec, isa);
            Box::new(TypedEvaluator::new(spec, builder, isa))
        } else {
            let builder = SumsBuilder::<T, T>::new_raw(spec, isa);
            Box::new(TypedEvaluator::new(spec, builder, isa))
        }
    })
}

/// Presents a [`SumsBuilder`] to the sliding aggregator, which counts frames from the start of
/// `series`.
struct RunAccumulator<'r, 'a, 'c, T, S> {
    builder: &'r mut SumsBuilder<'a, T, S>,
    context: &'r mut TaskContext<'c>,
    series: &'r Span,
}

impl<T: Sample, S> SpanAccumulator for RunAccumulator<'_, '_, '_, T, S> {
    type Sums = SpanSums<T>;

    fn create_sums(&mut self) -> Result<Self::Sums> {
        self.builder.create_sums()
    }

    fn clear_sums(&mut self, sums: &mut Self::Sums) -> Result<()> {
        sums.ranges.clear();
        self.builder.backend.clear_sums(&mut sums.products)
    }

    fn accumulate_span(&mut self, offsets: Range<u64>, sums: &mut Self::Sums) -> Result<()> {
        self.builder
            .accumulate_span(self.context, self.series.subspan(offsets), sums)
    }

    fn merge_sums(&mut self, source: &Self::Sums, target: &mut Self::Sums) -> Result<()> {
        self.builder.merge_sums(source, target)
    }
}

/// Keeps a sliding aggregator for as long as consecutive tasks work on the same window series.
pub struct SeriesAggregator<S> {
    /// The size of the sums of an untiled matrix, which determines the order of the additions.
    untiled_sums_bytes: u64,
    /// The previous task's batch, and the aggregator of its series.
    current: Option<(WindowBatch, SlidingAggregator<S>)>,
}

impl<S> SeriesAggregator<S> {
    /// Allocates no sums until the first window is aggregated.
    pub fn new(untiled_sums_bytes: u64) -> Self {
        Self {
            untiled_sums_bytes,
            current: None,
        }
    }

    /// Returns the aggregator for the series of `batch`.
    pub fn select_series(&mut self, batch: &WindowBatch) -> Result<&mut SlidingAggregator<S>> {
        let windowing = batch.windowing()?;
        self.current
            .take_if(|(previous, _)| !previous.has_same_series(batch));
        let create = || {
            (
                batch.clone(),
                SlidingAggregator::new(windowing, self.untiled_sums_bytes),
            )
        };
        Ok(&mut self.current.get_or_insert_with(create).1)
    }
}

/// The [`AdditiveEvaluator`] for raw samples of type `T` and a back end for type `S`.
struct TypedEvaluator<'a, T, S> {
    spec: &'a CorrelateSpec,
    builder: SumsBuilder<'a, T, S>,
    aggregator: SeriesAggregator<SpanSums<T>>,
    evaluator: Evaluator<'a>,
}

impl<'a, T, S> TypedEvaluator<'a, T, S> {
    fn new(spec: &'a CorrelateSpec, builder: SumsBuilder<'a, T, S>, isa: Isa) -> Self {
        Self {
            spec,
            aggregator: SeriesAggregator::new(compute_sums_bytes(spec, builder.shape)),
            builder,
            evaluator: Evaluator::new(&spec.measure, isa),
        }
    }
}

impl<T: Sample, S> AdditiveEvaluator for TypedEvaluator<'_, T, S> {
    fn select_input(&mut self, context: &TaskContext, input: &FrameInput) -> Result<()> {
        self.builder.reader.select_input(context, input)
    }

    fn select_tile(&mut self, tiling: Tiling, tile: Tile) {
        if self
            .builder
            .tile
            .is_some_and(|(_, selected)| selected == tile)
        {
            return;
        }
        self.builder.tile = Some((tiling, tile));
        self.builder.reader.select_tile(tiling, tile);
        let shape = tiling.tile_shape(tile);
        if shape != self.builder.shape {
            self.builder.shape = shape;
            self.aggregator.current = None;
        } else if let Some((_, aggregator)) = &mut self.aggregator.current {
            // The allocated sums can be reused, but they hold another tile's samples.
            aggregator.reset();
        }
    }

    fn evaluate_window(
        &mut self,
        context: &mut TaskContext,
        batch: &WindowBatch,
        window: u64,
    ) -> Result<&WindowResult> {
        let builder = &mut self.builder;
        let mut accumulator = RunAccumulator {
            builder,
            context,
            series: &batch.series,
        };
        let sums = self
            .aggregator
            .select_series(batch)?
            .aggregate_window(window, &mut accumulator)?;
        let stored_ranges = builder
            .reader
            .read_stored_ranges(context, &batch.window_span(window))?;
        let ranges = stored_ranges.as_ref().unwrap_or(&sums.ranges);
        let flags = ranges
            .detect_quality_flags(self.spec.saturation_limits)
            .collect();
        self.evaluator.evaluate_sums(
            &mut *builder.backend,
            &mut sums.products,
            builder.shape,
            flags,
        )?;
        Ok(self.evaluator.result())
    }

    fn export_span_sums(
        &mut self,
        context: &mut TaskContext,
        span: Span,
        max_part_frames: u64,
        output: &mut dyn Write,
    ) -> Result<()> {
        let builder = &mut self.builder;
        let mut total = builder.create_sums()?;
        for (index, part) in span.split_evenly(max_part_frames).enumerate() {
            if index == 0 {
                builder.accumulate_span(context, part, &mut total)?;
            } else {
                let mut sums = builder.create_sums()?;
                builder.accumulate_span(context, part, &mut sums)?;
                builder.merge_sums(&sums, &mut total)?;
            }
        }
        builder.export_sums(&mut total, output)
    }

    fn evaluate_span_sums(
        &mut self,
        context: &mut TaskContext,
        stored: &RowRange,
        group_sizes: &[u64],
    ) -> Result<&WindowResult> {
        let builder = &mut self.builder;
        let mut total = builder.create_sums()?;
        let mut group = builder.create_sums()?;
        let mut sums = builder.create_sums()?;
        let mut cursor = ByteCursor {
            input_index: stored.input_index,
            offset: stored.start,
        };
        let mut read_exact = |buffer: &mut [u8]| cursor.read_exact(context, buffer);
        for &group_size in group_sizes {
            builder.import_sums(&mut read_exact, &mut group)?;
            for _ in 1..group_size {
                builder.import_sums(&mut read_exact, &mut sums)?;
                builder.merge_sums(&sums, &mut group)?;
            }
            builder.merge_sums(&group, &mut total)?;
        }
        let flags = total
            .ranges
            .detect_quality_flags(self.spec.saturation_limits)
            .collect();
        self.evaluator.evaluate_sums(
            &mut *builder.backend,
            &mut total.products,
            builder.shape,
            flags,
        )?;
        Ok(self.evaluator.result())
    }
}
