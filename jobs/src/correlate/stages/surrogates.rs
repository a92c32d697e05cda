//! Tests a window against one batch of its surrogates, so that a job with few windows can use
//! many threads.
//!
//! The blob is an encoded [`SurrogateTally`]. See [`SurrogateBatch`] for what a batch has.

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use bytemuck::cast_slice;
use corral_agent::TaskContext;
use corral_coordinator::{LocalityConstraint, ResourceRequest};
use corral_measures::{SurrogateBatch, SurrogateTally};
use corral_proto::RowRange;
use corral_simd::Isa;
use corral_store::TaskOutput;
use serde::{Deserialize, Serialize};

use super::window_input::add_window_input;
use crate::correlate::full_window::FullWindowEvaluator;
use crate::correlate::layout::JobLayout;
use crate::correlate::span::Span;
use crate::correlate::spec::CorrelateSpec;
use crate::correlate::window_loader::WindowInput;
use crate::pipeline::{Stage, StageHandle, StageKernel, Task, TaskInputs, TaskPlan};

/// Loading a window and evaluating it costs about as much as this many separate surrogates.
const WARM_UP_SURROGATES: f64 = 2.0;
/// If surrogates are estimated, loading and transforming a channel costs about as much as all
/// surrogates of this many pairs.
const WARM_UP_PAIRS_PER_CHANNEL: f64 = 20.0;

/// Tallies the surrogates of `window` in `batch`.
#[derive(Debug, Serialize, Deserialize)]
pub struct SurrogatesTask {
    window: Span,
    input: WindowInput,
    batch: SurrogateBatch,
}

impl Task for SurrogatesTask {
    const STAGE_NAME: &'static str = "surrogates";
}

/// Plans one task for each batch of each window, window by window.
pub struct SurrogatesStage {
    /// The job's spec, partition plan and file layout.
    pub layout: Arc<JobLayout>,
    /// The stage that detects the spikes, if the measure needs it.
    pub detection: Option<StageHandle>,
}

impl Stage for SurrogatesStage {
    type Task = SurrogatesTask;

    fn count_partitions(&self) -> u64 {
        self.layout.window_count() * self.layout.spec.surrogate_batch_count
    }

    fn request_resources(&self) -> ResourceRequest {
        self.layout.request_resources()
    }

    fn max_blob_bytes(&self) -> u64 {
        let spec = &self.layout.spec;
        spec.pair_count() * SurrogateTally::count_pair_bytes(spec.measure.count_tail_values())
    }

    fn plan_task(&self, index: u64) -> TaskPlan<SurrogatesTask> {
        let spec = &self.layout.spec;
        let batch_count = spec.surrogate_batch_count;
        let window_index = index / batch_count;
        let window = self.layout.plan.windows.window_span(window_index);
        let batch = SurrogateBatch {
            index: index % batch_count,
            count: batch_count,
        };
        let mut inputs = TaskInputs::default();
        let windows = window_index..window_index + 1;
        let input = add_window_input(&mut inputs, &self.layout, windows, self.detection);
        let rows = inputs.ranges.first().map_or(0..0, RowRange::rows);
        let mut plan = TaskPlan::new(
            SurrogatesTask {
                window,
                input,
                batch,
            },
            inputs,
        );
        if batch.index > 0 && self.detection.is_none() {
            plan.overlap_rows = rows.end - rows.start;
        }
        plan
    }

    fn warm_up_cost(&self) -> f64 {
        let spec = &self.layout.spec;
        let window_frames = self.layout.plan.windows.longest_windowing().length();
        let fraction_of_test = match spec.choose_circular_plan(window_frames) {
            Some(_) => {
                WARM_UP_PAIRS_PER_CHANNEL * spec.channel_count as f64 / spec.pair_count() as f64
            }
            None => WARM_UP_SURROGATES / f64::from(spec.measure.surrogate_count),
        };
        fraction_of_test * spec.surrogate_batch_count as f64
    }

    fn list_locality_constraints(&self) -> Vec<(Range<u64>, LocalityConstraint)> {
        if self.detection.is_some() || self.layout.epochs.is_some() {
            Vec::new()
        } else {
            self.layout.constrain_to_store(self.count_partitions())
        }
    }
}

/// Runs [`SurrogatesTask`]s.
pub struct SurrogatesKernel<'a> {
    evaluator: FullWindowEvaluator<'a>,
    /// The window that `evaluator` holds, which consecutive batches share, and its first input
    /// range. Windows that pool trials may differ only in that.
    loaded_window: Option<(Span, Option<RowRange>)>,
}

impl<'a> SurrogatesKernel<'a> {
    /// Creates one thread's kernel.
    pub fn new(spec: &'a CorrelateSpec, isa: Isa) -> Self {
        Self {
            evaluator: FullWindowEvaluator::new(spec, isa),
            loaded_window: None,
        }
    }
}

impl StageKernel for SurrogatesKernel<'_> {
    type Task = SurrogatesTask;

    fn run_task(
        &mut self,
        task: SurrogatesTask,
        context: &mut TaskContext,
        output: &mut TaskOutput,
    ) -> Result<()> {
        let key = (
            task.window.clone(),
            context.partition().input_ranges.first().copied(),
        );
        if self.loaded_window.as_ref() != Some(&key) {
            self.loaded_window = None;
            self.evaluator.select_input(context, &task.input)?;
            self.evaluator.evaluate_window(context, &task.window)?;
            self.loaded_window = Some(key);
        }
        let tally = self
            .evaluator
            .tally_surrogates(context, &task.window, task.batch)?;
        Ok(output.write_all(cast_slice(&tally.encode()))?)
    }
}
