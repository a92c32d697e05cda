//! Merges the stored sums of a window's spans, and evaluates the measure on them.
//!
//! The output has the format of [`WindowEncoder`].

use std::sync::Arc;

use anyhow::Result;
use corral_agent::TaskContext;
use corral_coordinator::{OutputRanges, ResourceRequest};
use corral_proto::RowRange;
use corral_simd::Isa;
use corral_store::TaskOutput;
use serde::{Deserialize, Serialize};

use crate::correlate::additive::{AdditiveEvaluator, create_additive_evaluator};
use crate::correlate::inputs::get_intermediate_input;
use crate::correlate::layout::JobLayout;
use crate::correlate::partition_plan::SpanSumPlan;
use crate::correlate::span::find_overlapping_spans;
use crate::correlate::spec::CorrelateSpec;
use crate::correlate::window_encoder::WindowEncoder;
use crate::pipeline::{InputHandle, Stage, StageKernel, Task, TaskInputs, TaskPlan};

/// Evaluates one window from the sums of its spans.
#[derive(Debug, Serialize, Deserialize)]
pub struct SpanMergeTask {
    /// The bytes of the intermediate file that hold the sums.
    span_sums: InputHandle,
    /// The number of spans in each group. Each group is merged before it is added to the window.
    group_sizes: Vec<u64>,
}

impl Task for SpanMergeTask {
    const STAGE_NAME: &'static str = "span-merge";
}

/// Plans one task for each window.
pub struct SpanMergeStage {
    /// The job's spec, partition plan and file layout.
    pub layout: Arc<JobLayout>,
    /// The spans and their groups.
    pub plan: Arc<SpanSumPlan>,
}

impl Stage for SpanMergeStage {
    type Task = SpanMergeTask;

    fn count_partitions(&self) -> u64 {
        self.layout.window_count()
    }

    fn request_resources(&self) -> ResourceRequest {
        self.layout.request_resources()
    }

    fn max_blob_bytes(&self) -> u64 {
        self.layout.max_window_blob_bytes()
    }

    fn plan_task(&self, index: u64) -> TaskPlan<SpanMergeTask> {
        let layout = &self.layout;
        let window = layout.plan.windows.window_span(index);
        let spans = find_overlapping_spans(&self.plan.spans, &window.frames);
        let groups = self
            .plan
            .groups
            .iter()
            .filter(|group| spans.contains(&group.start));
        let group_sizes = groups.map(|group| group.end - group.start).collect();
        let mut inputs = TaskInputs::default();
        let span_sums = inputs.add_ranges([RowRange::new(
            get_intermediate_input(&layout.spec),
            layout.locate_span_sums(spans),
        )]);
        TaskPlan::new(
            SpanMergeTask {
                span_sums,
                group_sizes,
            },
            inputs,
        )
    }

    fn locate_output(&self, index: u64) -> OutputRanges {
        self.layout.locate_window_output(index)
    }
}

/// Runs [`SpanMergeTask`]s.
pub struct SpanMergeKernel<'a> {
    evaluator: Box<dyn AdditiveEvaluator + 'a>,
    encoder: WindowEncoder<'a>,
}

impl<'a> SpanMergeKernel<'a> {
    /// Creates one thread's kernel.
    pub fn new(spec: &'a CorrelateSpec, isa: Isa) -> Self {
        Self {
            evaluator: create_additive_evaluator(spec, isa),
            encoder: WindowEncoder::new(spec, isa),
        }
    }
}

impl StageKernel for SpanMergeKernel<'_> {
    type Task = SpanMergeTask;

    fn run_task(
        &mut self,
        task: SpanMergeTask,
        context: &mut TaskContext,
        output: &mut TaskOutput,
    ) -> Result<()> {
        let stored = task.span_sums.get_range(context)?;
        let result = self
            .evaluator
            .evaluate_span_sums(context, stored, &task.group_sizes)?;
        self.encoder.write_window(result, context, output)?;
        self.encoder.finish_task(output)
    }
}
