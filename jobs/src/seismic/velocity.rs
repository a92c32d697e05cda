//! The stage that resamples a migration's velocity model onto the image's grid, for `velocity.npy`.

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use bytemuck::cast_slice;
use corral_agent::TaskContext;
use corral_coordinator::{LocalityConstraint, OutputFile, OutputRanges, ResourceRequest};
use corral_results::seismic::VELOCITY_FILE;
use corral_store::TaskOutput;
use serde::{Deserialize, Serialize};

use super::plan::SeismicPlan;
use super::results::encode_array_header;
use super::spec::{MigrationSpec, SeismicSpec};
use crate::pipeline::{Stage, StageKernel, Task, TaskInputs, TaskPlan};

/// The index of `velocity.npy` among the job's outputs.
const VELOCITY_OUTPUT: usize = 1;

/// Describes `velocity.npy`.
pub fn describe_velocity_file(spec: &SeismicSpec) -> OutputFile {
    let header = encode_array_header(spec, "<f4", Some(spec.samples_per_node));
    let value_count = spec.grid.node_count() * spec.samples_per_node;
    OutputFile {
        name: VELOCITY_FILE.to_owned(),
        size_bytes: (header.len() + value_count * size_of::<f32>()) as u64,
        header,
        is_intermediate: false,
        is_readable: false,
    }
}

/// Resamples the model. The output is the velocity in m/s, as float32 shaped (z, y, x).
#[derive(Serialize, Deserialize)]
pub struct VelocityTask;

impl Task for VelocityTask {
    const STAGE_NAME: &'static str = "resample velocity";
}

/// Plans the single [`VelocityTask`].
pub struct VelocityStage {
    pub plan: Arc<SeismicPlan>,
}

impl Stage for VelocityStage {
    type Task = VelocityTask;

    fn count_partitions(&self) -> u64 {
        1
    }

    fn request_resources(&self) -> ResourceRequest {
        self.plan.request_resources()
    }

    fn max_blob_bytes(&self) -> u64 {
        0
    }

    fn locate_output(&self, _index: u64) -> OutputRanges {
        let file = describe_velocity_file(&self.plan.spec);
        let values = file.header.len() as u64..file.size_bytes;
        OutputRanges(vec![(VELOCITY_OUTPUT, values)])
    }

    fn plan_task(&self, _index: u64) -> TaskPlan<VelocityTask> {
        // The model is a shared input, so the task needs no input range.
        TaskPlan::new(VelocityTask, TaskInputs::default())
    }

    fn list_locality_constraints(&self) -> Vec<(Range<u64>, LocalityConstraint)> {
        // The task moves many bytes and computes little.
        vec![(0..1, LocalityConstraint::AtCoordinator)]
    }

    fn is_summary(&self) -> bool {
        true
    }
}

/// Runs the [`VelocityTask`].
pub struct VelocityKernel<'a> {
    pub spec: &'a SeismicSpec,
    pub migration: &'a MigrationSpec,
}

impl StageKernel for VelocityKernel<'_> {
    type Task = VelocityTask;

    fn run_task(
        &mut self,
        _task: VelocityTask,
        context: &mut TaskContext,
        output: &mut TaskOutput,
    ) -> Result<()> {
        let MigrationSpec {
            image_grid,
            model_grid,
            ..
        } = self.migration;
        let model_slowness = self.spec.read_model_slowness(self.migration, context)?;
        let slowness = model_grid.interpolate_slowness(&model_slowness, image_grid, 0.0);
        let velocities: Vec<f32> = slowness.into_iter().map(f32::recip).collect();
        Ok(output.write_all(cast_slice(&velocities))?)
    }
}
