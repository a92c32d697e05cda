//! The stage that turns the total sums into the section, by dividing by the live fold or the
//! illumination.

use std::io::{Read, Write};
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, ensure};
use bytemuck::{cast_slice, cast_slice_mut};
use corral_agent::TaskContext;
use corral_coordinator::{LocalityConstraint, OutputFile, OutputRanges, ResourceRequest};
use corral_store::TaskOutput;
use serde::{Deserialize, Serialize};

use super::plan::SeismicPlan;
use super::records::for_each_record;
use super::spec::{SeismicMethod, SeismicSpec};
use crate::pipeline::{InputHandle, Stage, StageHandle, StageKernel, Task, TaskInputs, TaskPlan};

/// This fraction of the highest illumination is added to every divisor, so that poorly illuminated
/// cells are not amplified without bound.
const ILLUMINATION_STABILIZER_FRACTION: f32 = 1e-3;

/// The intermediate file that holds the encoded [`Section`].
pub const SECTION_FILE: &str = "section";
/// The index of [`SECTION_FILE`] among the job's outputs.
const SECTION_OUTPUT: usize = 0;

/// Describes [`SECTION_FILE`].
pub fn describe_section_file(spec: &SeismicSpec) -> OutputFile {
    let value_count = 1 + spec.grid.node_count() * (1 + spec.samples_per_node);
    OutputFile {
        name: SECTION_FILE.to_owned(),
        size_bytes: (value_count * size_of::<f32>()) as u64,
        header: Vec::new(),
        is_intermediate: true,
        is_readable: false,
    }
}

/// Normalises the total sums. The output is an encoded [`Section`].
#[derive(Serialize, Deserialize)]
pub struct NormalizeTask {
    total_sums: InputHandle,
}

impl Task for NormalizeTask {
    const STAGE_NAME: &'static str = "normalize";
}

/// Plans the single [`NormalizeTask`].
pub struct NormalizeStage {
    pub plan: Arc<SeismicPlan>,
    /// The stage whose only blob holds the total sums.
    pub total_stage: StageHandle,
}

impl Stage for NormalizeStage {
    type Task = NormalizeTask;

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
        let size_bytes = describe_section_file(&self.plan.spec).size_bytes;
        OutputRanges(vec![(SECTION_OUTPUT, 0..size_bytes)])
    }

    fn plan_task(&self, _index: u64) -> TaskPlan<NormalizeTask> {
        let mut inputs = TaskInputs::default();
        let total_sums = inputs.add_dependencies(self.total_stage.partition_ids());
        TaskPlan::new(NormalizeTask { total_sums }, inputs)
    }

    fn list_locality_constraints(&self) -> Vec<(Range<u64>, LocalityConstraint)> {
        // The task moves many bytes and computes little.
        vec![(0..1, LocalityConstraint::AtCoordinator)]
    }

    fn is_summary(&self) -> bool {
        true
    }
}

/// Runs the [`NormalizeTask`].
pub struct NormalizeKernel<'a> {
    pub spec: &'a SeismicSpec,
}

impl StageKernel for NormalizeKernel<'_> {
    type Task = NormalizeTask;

    fn run_task(
        &mut self,
        task: NormalizeTask,
        context: &mut TaskContext,
        output: &mut TaskOutput,
    ) -> Result<()> {
        let node_count = self.spec.grid.node_count();
        let values_per_node = self.spec.values_per_node();
        let mut folds = vec![0_u32; node_count];
        let mut sums = vec![0.0_f32; node_count * values_per_node];
        let blob = task.total_sums.get_range(context)?;
        for_each_record(
            blob,
            values_per_node,
            context,
            |node_index, fold, values| {
                ensure!(
                    node_index < node_count,
                    "the sums have a record for node {node_index}, but the grid has {node_count} nodes"
                );
                folds[node_index] = fold as u32;
                sums[node_index * values_per_node..][..values_per_node].copy_from_slice(values);
                Ok(())
            },
        )?;

        let has_overflowed = sums.iter().any(|sum| !sum.is_finite());
        output.write_all(cast_slice(&[u32::from(has_overflowed)]))?;
        output.write_all(cast_slice(&folds))?;
        if !self.spec.has_divisors {
            return Ok(output.write_all(cast_slice(&sums))?);
        }
        let stabilizer = self.compute_stabilizer(&sums);
        for node_values in sums.chunks_exact_mut(values_per_node) {
            let (samples, divisors) = node_values.split_at_mut(self.spec.samples_per_node);
            divide_samples(samples, divisors, stabilizer);
            output.write_all(cast_slice(samples))?;
        }
        Ok(())
    }
}

impl NormalizeKernel<'_> {
    /// Returns the value to add to every divisor in `sums`.
    fn compute_stabilizer(&self, sums: &[f32]) -> f32 {
        match self.spec.method {
            SeismicMethod::Stack(_) => 0.0,
            SeismicMethod::Migrate(_) => {
                let nodes = sums.chunks_exact(self.spec.values_per_node());
                let illumination = nodes.flat_map(|values| &values[self.spec.samples_per_node..]);
                ILLUMINATION_STABILIZER_FRACTION * illumination.copied().fold(0.0, f32::max)
            }
        }
    }
}

/// Divides each sample by its divisor plus `stabilizer`, or sets it to 0 if that is not positive.
fn divide_samples(samples: &mut [f32], divisors: &[f32], stabilizer: f32) {
    for (sample, divisor) in samples.iter_mut().zip(divisors) {
        let divisor = divisor + stabilizer;
        *sample = if divisor > 0.0 {
            *sample / divisor
        } else {
            0.0
        };
    }
}

/// A finished stack or image. Its encoding holds the fields in order, with the flag as a `u32`.
pub struct Section {
    /// Whether any sum exceeded the range of float32.
    pub has_overflowed: bool,
    /// The number of traces at each node.
    pub folds: Vec<u32>,
    /// The samples, in node-major order.
    pub traces: Vec<f32>,
}

impl Section {
    /// Decodes the output of the [`NormalizeTask`].
    pub fn from_reader(spec: &SeismicSpec, mut reader: impl Read) -> Result<Self> {
        let mut overflow_flag = [0; 4];
        let mut folds = vec![0; spec.grid.node_count()];
        let mut traces = vec![0.0; spec.grid.node_count() * spec.samples_per_node];
        reader.read_exact(&mut overflow_flag)?;
        reader.read_exact(cast_slice_mut(&mut folds))?;
        reader.read_exact(cast_slice_mut(&mut traces))?;
        Ok(Self {
            has_overflowed: overflow_flag != [0; 4],
            folds,
            traces,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sample_without_live_traces_becomes_zero() {
        let mut samples = [6.0, 5.0];
        divide_samples(&mut samples, &[3.0, 0.0], 0.0);
        assert_eq!(samples, [2.0, 0.0]);
    }

    #[test]
    fn stabilizer_bounds_gain_of_unilluminated_sample() {
        let mut samples = [6.0, 5.0];
        divide_samples(&mut samples, &[2.5, 0.0], 0.5);
        assert_eq!(samples, [2.0, 10.0]);
    }
}
