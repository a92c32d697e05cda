//! The tree of stages that adds partial sums.
//!
//! The plan fixes which blobs each task adds, and in which order. No sum is therefore added twice,
//! and the rounding does not depend on the schedule.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use corral_agent::TaskContext;
use corral_coordinator::{LocalityConstraint, ResourceRequest};
use corral_store::TaskOutput;
use serde::{Deserialize, Serialize};

use super::plan::SeismicPlan;
use super::records::{PartialSums, for_each_record};
use super::spec::SeismicSpec;
use crate::pipeline::{
    InputHandle, Stage, StageHandle, StageKernel, StageList, Task, TaskInputs, TaskPlan,
};

/// The number of blobs that one task adds.
const REDUCE_FAN_IN: usize = 16;

/// Appends stages that reduce the blobs of `first_stage` to one, and returns the stage that has it.
pub fn add_reduce_stages(
    stages: &mut StageList,
    plan: &Arc<SeismicPlan>,
    first_stage: StageHandle,
) -> StageHandle {
    let mut previous_stage = first_stage;
    while previous_stage.partition_ids().count() > 1 {
        previous_stage = stages.add_stage(ReduceStage {
            plan: plan.clone(),
            previous_stage,
        });
    }
    previous_stage
}

/// Adds several blobs of partial sums. The output has the same format.
#[derive(Serialize, Deserialize)]
pub struct ReduceTask {
    partial_sums: InputHandle,
}

impl Task for ReduceTask {
    const STAGE_NAME: &'static str = "reduce";
}

/// One level of the tree.
struct ReduceStage {
    plan: Arc<SeismicPlan>,
    previous_stage: StageHandle,
}

impl Stage for ReduceStage {
    type Task = ReduceTask;

    fn count_partitions(&self) -> u64 {
        self.previous_stage
            .partition_ids()
            .count()
            .div_ceil(REDUCE_FAN_IN) as u64
    }

    fn request_resources(&self) -> ResourceRequest {
        self.plan.request_resources()
    }

    fn max_blob_bytes(&self) -> u64 {
        self.plan.max_blob_bytes()
    }

    fn plan_task(&self, index: u64) -> TaskPlan<ReduceTask> {
        let dependencies = self
            .previous_stage
            .partition_ids()
            .skip(index as usize * REDUCE_FAN_IN)
            .take(REDUCE_FAN_IN);
        let mut inputs = TaskInputs::default();
        let partial_sums = inputs.add_dependencies(dependencies);
        TaskPlan::new(ReduceTask { partial_sums }, inputs)
    }

    fn list_locality_constraints(&self) -> Vec<(Range<u64>, LocalityConstraint)> {
        self.plan.constrain_non_store_stage(self.count_partitions())
    }
}

/// Runs [`ReduceTask`]s.
pub struct ReduceKernel<'a> {
    pub spec: &'a SeismicSpec,
}

impl StageKernel for ReduceKernel<'_> {
    type Task = ReduceTask;

    fn run_task(
        &mut self,
        task: ReduceTask,
        context: &mut TaskContext,
        output: &mut TaskOutput,
    ) -> Result<()> {
        let values_per_node = self.spec.values_per_node();
        let mut totals = PartialSums::new(values_per_node);
        for blob in task.partial_sums.get_ranges(context)? {
            for_each_record(
                blob,
                values_per_node,
                context,
                |node_index, fold, values| {
                    let node = totals.get_or_insert(node_index);
                    node.fold += f64::from(fold);
                    for (total, &value) in node.values.iter_mut().zip(values) {
                        *total += f64::from(value);
                    }
                    Ok(())
                },
            )?;
        }
        totals.write_records(output)
    }
}
