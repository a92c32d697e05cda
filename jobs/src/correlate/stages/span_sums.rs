//! Sums the frames of one span, so that a few long windows can use many threads.
//!
//! The output goes to the intermediate file, where the `span_merge` stage reads it.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use corral_agent::TaskContext;
use corral_coordinator::{LocalityConstraint, OutputRanges, ResourceRequest};
use corral_simd::Isa;
use corral_store::TaskOutput;
use serde::{Deserialize, Serialize};

use super::window_input::add_recording_rows;
use crate::correlate::additive::{AdditiveEvaluator, create_additive_evaluator};
use crate::correlate::layout::JobLayout;
use crate::correlate::partition_plan::SpanSumPlan;
use crate::correlate::sample_reader::FrameInput;
use crate::correlate::span::Span;
use crate::correlate::spec::CorrelateSpec;
use crate::pipeline::{Stage, StageKernel, Task, TaskInputs, TaskPlan};

/// Sums `span` in parts of at most `max_part_frames`.
#[derive(Debug, Serialize, Deserialize)]
pub struct SpanSumsTask {
    span: Span,
    max_part_frames: u64,
    frames: FrameInput,
}

impl Task for SpanSumsTask {
    const STAGE_NAME: &'static str = "span-sums";
}

/// Plans one task for each span of `plan`.
pub struct SpanSumsStage {
    /// The job's spec, partition plan and file layout.
    pub layout: Arc<JobLayout>,
    /// The spans and their groups.
    pub plan: Arc<SpanSumPlan>,
}

impl Stage for SpanSumsStage {
    type Task = SpanSumsTask;

    fn count_partitions(&self) -> u64 {
        self.plan.spans.len() as u64
    }

    fn request_resources(&self) -> ResourceRequest {
        self.layout.request_resources()
    }

    fn max_blob_bytes(&self) -> u64 {
        0
    }

    fn plan_task(&self, index: u64) -> TaskPlan<SpanSumsTask> {
        let index = index as usize;
        let span = &self.plan.spans[index];
        let mut inputs = TaskInputs::default();
        let frames = FrameInput::Raw(add_recording_rows(&mut inputs, &self.layout, span));
        let task = SpanSumsTask {
            span: span.clone(),
            max_part_frames: self.plan.max_part_frames,
            frames,
        };
        let mut plan = TaskPlan::new(task, inputs);
        if index > 0 {
            plan.overlap_rows = self
                .layout
                .count_overlap_rows(&self.plan.spans[index - 1], span);
        }
        plan
    }

    fn locate_output(&self, index: u64) -> OutputRanges {
        self.layout
            .locate_intermediate_output(self.layout.locate_span_sums(index..index + 1))
    }

    fn warm_up_cost(&self) -> f64 {
        self.layout.compute_span_warm_up_cost(&self.plan.spans)
    }

    fn list_locality_constraints(&self) -> Vec<(Range<u64>, LocalityConstraint)> {
        self.layout.constrain_to_store(self.count_partitions())
    }
}

/// Runs [`SpanSumsTask`]s.
pub struct SpanSumsKernel<'a> {
    evaluator: Box<dyn AdditiveEvaluator + 'a>,
}

impl<'a> SpanSumsKernel<'a> {
    /// Creates one thread's kernel.
    pub fn new(spec: &'a CorrelateSpec, isa: Isa) -> Self {
        Self {
            evaluator: create_additive_evaluator(spec, isa),
        }
    }
}

impl StageKernel for SpanSumsKernel<'_> {
    type Task = SpanSumsTask;

    fn run_task(
        &mut self,
        task: SpanSumsTask,
        context: &mut TaskContext,
        output: &mut TaskOutput,
    ) -> Result<()> {
        self.evaluator.select_input(context, &task.frames)?;
        self.evaluator
            .export_span_sums(context, task.span, task.max_part_frames, output)
    }
}
