//! The main stage: evaluates the measure on a batch of consecutive windows.
//!
//! An additive measure runs on the [`SlidingKernel`], and any other on the [`FullWindowKernel`].
//! The output has the format of [`WindowEncoder`].

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use corral_agent::TaskContext;
use corral_coordinator::{LocalityConstraint, OutputRanges, ResourceRequest};
use corral_measures::{ResolvedMeasure, SurrogateBatch, SurrogateTally};
use corral_proto::RowRange;
use corral_simd::Isa;
use corral_store::TaskOutput;
use serde::{Deserialize, Serialize};

use super::window_input::{add_window_input, count_batch_overlap_rows};
use crate::correlate::additive::{AdditiveEvaluator, create_additive_evaluator};
use crate::correlate::full_window::FullWindowEvaluator;
use crate::correlate::inputs::get_intermediate_input;
use crate::correlate::layout::JobLayout;
use crate::correlate::sample_reader::FrameInput;
use crate::correlate::span::WindowBatch;
use crate::correlate::spec::CorrelateSpec;
use crate::correlate::window_encoder::WindowEncoder;
use crate::correlate::window_loader::WindowInput;
use crate::pipeline::{InputHandle, Stage, StageHandle, StageKernel, Task, TaskInputs, TaskPlan};

/// Evaluates the windows of `batch`.
#[derive(Debug, Serialize, Deserialize)]
pub struct WindowsTask {
    /// The windows to evaluate.
    pub batch: WindowBatch,
    /// What they are loaded from.
    pub input: WindowInput,
    /// The blobs of the surrogates stage. `None` if this task computes the surrogates itself.
    pub surrogate_counts: Option<InputHandle>,
}

impl Task for WindowsTask {
    const STAGE_NAME: &'static str = "windows";
}

/// Plans one task for each batch of windows.
pub struct WindowsStage {
    layout: Arc<JobLayout>,
    /// The stage that detects the spikes, if the measure needs it.
    pub(super) detection: Option<StageHandle>,
    /// The stage that counts the surrogates, if they are split into batches.
    pub(super) surrogates: Option<StageHandle>,
    /// The stage that preprocesses the frames, if that is pushed down to a store.
    pub(super) pushdown: Option<StageHandle>,
}

impl WindowsStage {
    /// Creates the stage, with no dependencies.
    pub fn new(layout: Arc<JobLayout>) -> Self {
        Self {
            layout,
            detection: None,
            surrogates: None,
            pushdown: None,
        }
    }

    /// Plans task `index` to read the output of the same partition of the `pushdown` stage.
    fn plan_preprocessed_task(&self, index: u64, pushdown: StageHandle) -> TaskPlan<WindowsTask> {
        let layout = &self.layout;
        let batch = layout.get_batch(index);
        let span = batch.covered_span();
        let bytes = layout.locate_preprocessed_frames(index, &span);
        let new_bytes = layout.locate_preprocessed_frames(index, &batch.new_span());
        let mut inputs = TaskInputs::default();
        let input = WindowInput::Frames(FrameInput::Preprocessed {
            frames: inputs.add_ranges([RowRange::new(
                get_intermediate_input(&layout.spec),
                bytes.clone(),
            )]),
            channel_ranges: inputs.add_dependencies([pushdown.partition_id(index)]),
            first_frame: span.frames.start,
            window_step: batch.step,
        });
        let mut plan = TaskPlan::new(
            WindowsTask {
                batch,
                input,
                surrogate_counts: None,
            },
            inputs,
        );
        if layout.spec.measure.is_additive() {
            plan.overlap_rows = new_bytes.start - bytes.start;
        }
        plan
    }
}

impl Stage for WindowsStage {
    type Task = WindowsTask;

    fn count_partitions(&self) -> u64 {
        self.layout.plan.window_partition_count()
    }

    fn request_resources(&self) -> ResourceRequest {
        self.layout.request_resources()
    }

    fn max_blob_bytes(&self) -> u64 {
        self.layout.max_window_blob_bytes()
    }

    fn plan_task(&self, index: u64) -> TaskPlan<WindowsTask> {
        if let Some(pushdown) = self.pushdown {
            return self.plan_preprocessed_task(index, pushdown);
        }
        let layout = &self.layout;
        let batch = layout.get_batch(index);
        let mut inputs = TaskInputs::default();
        let windows = layout.plan.get_partition_windows(index);
        let input = add_window_input(&mut inputs, layout, windows, self.detection);
        // Surrogates are split only if windows are few, and then each partition has one window.
        let surrogate_counts = self.surrogates.map(|surrogates| {
            let batch_count = layout.spec.surrogate_batch_count;
            let indices = index * batch_count..(index + 1) * batch_count;
            inputs.add_dependencies(indices.map(|index| surrogates.partition_id(index)))
        });
        let mut plan = TaskPlan::new(
            WindowsTask {
                batch,
                input,
                surrogate_counts,
            },
            inputs,
        );
        plan.overlap_rows = count_batch_overlap_rows(layout, index);
        plan
    }

    fn locate_output(&self, index: u64) -> OutputRanges {
        self.layout.locate_window_output(index)
    }

    fn warm_up_cost(&self) -> f64 {
        self.layout.compute_window_warm_up_cost()
    }

    fn list_locality_constraints(&self) -> Vec<(Range<u64>, LocalityConstraint)> {
        if self.pushdown.is_some() {
            self.layout.exclude_store(self.count_partitions())
        } else if self.detection.is_some() || self.layout.epochs.is_some() {
            Vec::new()
        } else {
            self.layout.constrain_to_store(self.count_partitions())
        }
    }
}

/// Evaluates an additive measure. Overlapping windows share their sums, also between tasks.
pub struct SlidingKernel<'a> {
    evaluator: Box<dyn AdditiveEvaluator + 'a>,
    encoder: WindowEncoder<'a>,
}

impl<'a> SlidingKernel<'a> {
    /// Creates one thread's kernel.
    pub fn new(spec: &'a CorrelateSpec, isa: Isa) -> Self {
        Self {
            evaluator: create_additive_evaluator(spec, isa),
            encoder: WindowEncoder::new(spec, isa),
        }
    }
}

impl StageKernel for SlidingKernel<'_> {
    type Task = WindowsTask;

    fn run_task(
        &mut self,
        task: WindowsTask,
        context: &mut TaskContext,
        output: &mut TaskOutput,
    ) -> Result<()> {
        self.evaluator
            .select_input(context, task.input.get_frames()?)?;
        for window in task.batch.windows.clone() {
            let result = self
                .evaluator
                .evaluate_window(context, &task.batch, window)?;
            self.encoder.write_window(result, context, output)?;
        }
        self.encoder.finish_task(output)
    }
}

/// Evaluates a measure that needs each window in memory, and tests it against surrogates.
pub struct FullWindowKernel<'a> {
    measure: &'a ResolvedMeasure,
    evaluator: FullWindowEvaluator<'a>,
    encoder: WindowEncoder<'a>,
}

impl<'a> FullWindowKernel<'a> {
    /// Creates one thread's kernel.
    pub fn new(spec: &'a CorrelateSpec, isa: Isa) -> Self {
        Self {
            measure: &spec.measure,
            evaluator: FullWindowEvaluator::new(spec, isa),
            encoder: WindowEncoder::new(spec, isa),
        }
    }

    /// Adds up the tallies in these blobs of the surrogates stage.
    fn sum_tallies(
        &self,
        context: &mut TaskContext,
        blobs: &InputHandle,
    ) -> Result<SurrogateTally> {
        let pair_count = self.evaluator.result().values.len();
        let mut tally = SurrogateTally::new(pair_count, self.measure.count_tail_values());
        for blob in blobs.get_available_ranges(context) {
            tally.add_encoded(&context.read_blob(blob)?)?;
        }
        Ok(tally)
    }
}

impl StageKernel for FullWindowKernel<'_> {
    type Task = WindowsTask;

    fn run_task(
        &mut self,
        task: WindowsTask,
        context: &mut TaskContext,
        output: &mut TaskOutput,
    ) -> Result<()> {
        self.evaluator.select_input(context, &task.input)?;
        for index in task.batch.windows.clone() {
            let window = task.batch.window_span(index);
            self.evaluator.evaluate_window(context, &window)?;
            if self.measure.surrogate_count > 0 {
                let tally = match &task.surrogate_counts {
                    Some(blobs) => self.sum_tallies(context, blobs)?,
                    None => {
                        self.evaluator
                            .tally_surrogates(context, &window, SurrogateBatch::WHOLE)?
                    }
                };
                let pairs = self.evaluator.rank_pairs(tally);
                self.evaluator.set_p_values(&pairs, &pairs.pool);
            }
            self.encoder
                .write_window(self.evaluator.result(), context, output)?;
        }
        self.encoder.finish_task(output)
    }
}
