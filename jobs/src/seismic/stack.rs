//! The first stage of `corral stack`: sums groups of traces onto the grid.
//!
//! A node's values are its summed samples and, in a stack by midpoint, the live fold of each sample.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use corral_agent::TaskContext;
use corral_coordinator::{LocalityConstraint, ResourceRequest};
use corral_seismic::Moveout;
use corral_simd::Isa;
use corral_store::TaskOutput;
use serde::{Deserialize, Serialize};

use super::plan::SeismicPlan;
use super::records::PartialSums;
use super::spec::{SeismicSpec, StackSpec, TracePosition};
use crate::pipeline::{InputHandle, Stage, StageKernel, Task, TaskInputs, TaskPlan};

/// Stacks one group of traces. The output is one record per node that they fall on.
#[derive(Serialize, Deserialize)]
pub struct StackTask {
    traces: InputHandle,
}

impl Task for StackTask {
    const STAGE_NAME: &'static str = "stack";
}

/// Plans one [`StackTask`] per trace group.
pub struct StackStage {
    pub plan: Arc<SeismicPlan>,
}

impl Stage for StackStage {
    type Task = StackTask;

    fn count_partitions(&self) -> u64 {
        self.plan.groups.len() as u64
    }

    fn request_resources(&self) -> ResourceRequest {
        self.plan.request_resources()
    }

    fn max_blob_bytes(&self) -> u64 {
        self.plan.max_blob_bytes()
    }

    fn plan_task(&self, index: u64) -> TaskPlan<StackTask> {
        let mut inputs = TaskInputs::default();
        let traces = inputs.add_ranges(self.plan.groups[index as usize].traces.iter().copied());
        TaskPlan::new(StackTask { traces }, inputs)
    }

    fn list_locality_constraints(&self) -> Vec<(Range<u64>, LocalityConstraint)> {
        self.plan.constrain_trace_stage()
    }
}

/// Runs [`StackTask`]s.
pub struct StackKernel<'a> {
    pub spec: &'a SeismicSpec,
    pub stack: &'a StackSpec,
    pub isa: Isa,
}

impl StageKernel for StackKernel<'_> {
    type Task = StackTask;

    fn run_task(
        &mut self,
        task: StackTask,
        context: &mut TaskContext,
        output: &mut TaskOutput,
    ) -> Result<()> {
        let Self { spec, stack, isa } = *self;
        let sample_count = spec.samples_per_node;
        let mut moveout = Moveout::new(
            stack.velocity.as_ref(),
            stack.start_seconds,
            stack.interval_seconds,
            sample_count,
        );
        let mut partial_sums = PartialSums::new(spec.values_per_node());
        let mut discarded_folds = vec![0.0; sample_count];
        for range in task.traces.get_ranges(context)? {
            spec.for_each_trace(range, context, isa, |header, trace| {
                let Some(node_index) = spec.find_trace_node(&header) else {
                    return;
                };
                let node = partial_sums.get_or_insert(node_index);
                node.fold += 1.0;
                let (sums, live_folds) = node.values.split_at_mut(sample_count);
                let delay_seconds = header.delay_seconds;
                if spec.position != TracePosition::Receiver {
                    moveout.stack_trace(
                        trace,
                        delay_seconds,
                        header.offset(),
                        sums,
                        live_folds,
                        isa,
                    );
                } else if delay_seconds == stack.start_seconds {
                    add_samples(trace, sums, isa);
                } else {
                    // With zero offset, the moveout only shifts the trace to the stack's start time.
                    moveout.stack_trace(trace, delay_seconds, 0.0, sums, &mut discarded_folds, isa);
                }
            })?;
        }
        partial_sums.write_records(output)
    }
}

fn add_samples(trace: &[f32], sums: &mut [f64], isa: Isa) {
    isa.dispatch_simd(
        #[inline(always)]
        || {
            for (sum, &sample) in sums.iter_mut().zip(trace) {
                *sum += f64::from(sample);
            }
        },
    );
}
