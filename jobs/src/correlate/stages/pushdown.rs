//! Preprocesses frames at the recording's store, so that fewer bytes cross the network.
//!
//! Each partition serves the partition of the `windows` stage with the same index. It writes the
//! preprocessed frames that no earlier partition has to the intermediate file. The raw samples stay
//! at the store, so its blob has their [`ChannelRange`] in each window.

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use bytemuck::cast_slice;
use corral_agent::TaskContext;
use corral_coordinator::{LocalityConstraint, OutputRanges, ResourceRequest};
use corral_correlator::SpanAccumulator;
use corral_signal::ChannelRange;
use corral_simd::Isa;
use corral_store::TaskOutput;
use serde::{Deserialize, Serialize};

use super::window_input::{add_recording_rows, count_batch_overlap_rows};
use crate::correlate::additive::SeriesAggregator;
use crate::correlate::frame_buffer::FrameBuffer;
use crate::correlate::layout::JobLayout;
use crate::correlate::preprocess_plan::PreprocessPlan;
use crate::correlate::preprocessor::Preprocessor;
use crate::correlate::sample::Sample;
use crate::correlate::span::{Span, WindowBatch};
use crate::correlate::spec::CorrelateSpec;
use crate::pipeline::{InputHandle, Stage, StageKernel, Task, TaskInputs, TaskPlan};

/// Preprocesses the frames of `batch`.
#[derive(Debug, Serialize, Deserialize)]
pub struct PushdownTask {
    batch: WindowBatch,
    /// Rows of the recording.
    rows: InputHandle,
}

impl Task for PushdownTask {
    const STAGE_NAME: &'static str = "pushdown";
}

/// Plans one task for each batch of windows.
pub struct PushdownStage {
    /// The job's spec, partition plan and file layout.
    pub layout: Arc<JobLayout>,
}

impl Stage for PushdownStage {
    type Task = PushdownTask;

    fn count_partitions(&self) -> u64 {
        self.layout.plan.window_partition_count()
    }

    fn request_resources(&self) -> ResourceRequest {
        self.layout.request_resources()
    }

    fn max_blob_bytes(&self) -> u64 {
        let range_bytes = ChannelRange::<f64>::size_bytes(self.layout.spec.channel_count);
        self.layout.plan.windows_per_partition * range_bytes as u64
    }

    fn plan_task(&self, index: u64) -> TaskPlan<PushdownTask> {
        let batch = self.layout.get_batch(index);
        let mut inputs = TaskInputs::default();
        let rows = add_recording_rows(&mut inputs, &self.layout, &batch.covered_span());
        let mut plan = TaskPlan::new(PushdownTask { batch, rows }, inputs);
        plan.overlap_rows = count_batch_overlap_rows(&self.layout, index);
        plan
    }

    fn locate_output(&self, index: u64) -> OutputRanges {
        let span = self.layout.get_batch(index).new_span();
        self.layout
            .locate_intermediate_output(self.layout.locate_preprocessed_frames(index, &span))
    }

    fn warm_up_cost(&self) -> f64 {
        self.layout.compute_window_warm_up_cost()
    }

    fn list_locality_constraints(&self) -> Vec<(Range<u64>, LocalityConstraint)> {
        self.layout.constrain_to_store(self.count_partitions())
    }
}

/// Runs [`PushdownTask`]s on raw samples of type `T`.
pub struct PushdownKernel<'a, T> {
    is_additive: bool,
    /// The longest span in which any other measure reads a window.
    max_span_frames: u64,
    plan: &'a PreprocessPlan,
    isa: Isa,
    buffer: FrameBuffer<T>,
    preprocessor: Preprocessor<'a>,
    aggregator: SeriesAggregator<ChannelRange<T>>,
}

impl<'a, T: Sample> PushdownKernel<'a, T> {
    /// Creates one thread's kernel.
    pub fn new(spec: &'a CorrelateSpec, plan: &'a PreprocessPlan, isa: Isa) -> Self {
        Self {
            is_additive: spec.measure.is_additive(),
            max_span_frames: spec.lag_span_frames.unwrap_or(u64::MAX),
            plan,
            isa,
            buffer: FrameBuffer::new(spec),
            preprocessor: Preprocessor::new(plan, isa),
            aggregator: SeriesAggregator::new(
                ChannelRange::<T>::size_bytes(spec.channel_count) as u64
            ),
        }
    }
}

impl<T: Sample> StageKernel for PushdownKernel<'_, T> {
    type Task = PushdownTask;

    fn run_task(
        &mut self,
        task: PushdownTask,
        context: &mut TaskContext,
        output: &mut TaskOutput,
    ) -> Result<()> {
        let batch = &task.batch;
        self.buffer.select_input(*task.rows.get_range(context)?);
        self.preprocessor.visit_span(
            &mut self.buffer,
            context,
            &batch.new_span(),
            |_, preprocessed| Ok(output.write_all(cast_slice(preprocessed))?),
        )?;

        // Ranges depend on how frames are grouped, so each window is assembled from the same spans
        // as it would be without pushdown.
        let mut accumulator = RangeAccumulator {
            plan: self.plan,
            buffer: &mut self.buffer,
            context,
            series: &batch.series,
            isa: self.isa,
        };
        for window in batch.windows.clone() {
            let mut ranges = accumulator.create_sums()?;
            if self.is_additive {
                ranges.merge(
                    self.aggregator
                        .select_series(batch)?
                        .aggregate_window(window, &mut accumulator)?,
                );
            } else {
                let offsets = Span::from_segment(batch.windowing()?.span(window));
                for span in offsets.split_evenly(self.max_span_frames) {
                    accumulator.accumulate_span(span.frames, &mut ranges)?;
                }
            }
            ranges.write_to(output)?;
        }
        Ok(())
    }
}

/// Computes the ranges of raw samples, with frames counted from the start of `series`.
struct RangeAccumulator<'r, 'c, T> {
    plan: &'r PreprocessPlan,
    buffer: &'r mut FrameBuffer<T>,
    context: &'r mut TaskContext<'c>,
    series: &'r Span,
    isa: Isa,
}

impl<T: Sample> SpanAccumulator for RangeAccumulator<'_, '_, T> {
    type Sums = ChannelRange<T>;

    fn create_sums(&mut self) -> Result<Self::Sums> {
        Ok(ChannelRange::new(self.buffer.channel_count()))
    }

    fn clear_sums(&mut self, ranges: &mut Self::Sums) -> Result<()> {
        ranges.clear();
        Ok(())
    }

    fn accumulate_span(&mut self, offsets: Range<u64>, ranges: &mut Self::Sums) -> Result<()> {
        for part in self.plan.split_into_parts(&self.series.subspan(offsets)) {
            ranges.add_frames(self.buffer.read_frames(self.context, part)?, self.isa);
        }
        Ok(())
    }

    fn merge_sums(&mut self, source: &Self::Sums, target: &mut Self::Sums) -> Result<()> {
        target.merge(source);
        Ok(())
    }
}
