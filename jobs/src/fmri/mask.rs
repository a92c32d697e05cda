//! The stages of the automatic mask: sum each candidate's series, threshold the means and, at a
//! store, gather the masked series.

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use bytemuck::cast_slice;
use corral_agent::TaskContext;
use corral_coordinator::{LocalityConstraint, ResourceRequest};
use corral_fmri::compute_clip_level;
use corral_simd::Isa;
use corral_store::TaskOutput;
use serde::{Deserialize, Serialize};

use super::blobs::{INSIDE_MASK, NOT_FINITE, OUTSIDE_MASK};
use super::layout::FmriLayout;
use super::slab::SlabInput;
use super::spec::FmriSpec;
use crate::pipeline::{InputHandle, Stage, StageHandle, StageKernel, Task, TaskInputs, TaskPlan};

/// Sums each candidate of a slab over time. The output is one `f64` per candidate: sums compress
/// better than means.
#[derive(Serialize, Deserialize)]
pub struct VoxelSumTask {
    slab: SlabInput,
}

impl Task for VoxelSumTask {
    const STAGE_NAME: &'static str = "sum voxels";
}

/// Plans one [`VoxelSumTask`] per slab.
pub struct VoxelSumStage {
    pub layout: Arc<FmriLayout>,
}

impl Stage for VoxelSumStage {
    type Task = VoxelSumTask;

    fn count_partitions(&self) -> u64 {
        self.layout.spec.slab_count()
    }

    fn request_resources(&self) -> ResourceRequest {
        self.layout.request_resources()
    }

    fn max_blob_bytes(&self) -> u64 {
        self.layout.max_blob_bytes()
    }

    fn plan_task(&self, index: u64) -> TaskPlan<VoxelSumTask> {
        let mut inputs = TaskInputs::default();
        let slab = self.layout.add_slab_input(&mut inputs, index, None);
        TaskPlan::new(VoxelSumTask { slab }, inputs)
    }

    fn list_locality_constraints(&self) -> Vec<(Range<u64>, LocalityConstraint)> {
        self.layout.constrain_slab_stage(None)
    }
}

/// Runs [`VoxelSumTask`]s.
pub struct VoxelSumKernel<'a> {
    pub spec: &'a FmriSpec,
    pub isa: Isa,
}

impl StageKernel for VoxelSumKernel<'_> {
    type Task = VoxelSumTask;

    fn run_task(
        &mut self,
        task: VoxelSumTask,
        context: &mut TaskContext,
        output: &mut TaskOutput,
    ) -> Result<()> {
        let encoding = self.spec.series_encoding();
        let candidate_count = self.spec.locate_slab(task.slab.slab_index).len();
        let mut sums = vec![0.0; candidate_count];
        let mut values = vec![0.0; candidate_count];
        task.slab.for_each_volume(self.spec, context, |volume| {
            self.isa.dispatch_simd(
                #[inline(always)]
                || {
                    encoding.decode_samples(volume, &mut values);
                    for (sum, value) in sums.iter_mut().zip(&values) {
                        *sum += value;
                    }
                },
            );
        })?;
        Ok(output.write_all(cast_slice(&sums))?)
    }
}

/// Thresholds the candidates' means. The output is one state byte per candidate, and then the
/// threshold as an `f64`.
#[derive(Serialize, Deserialize)]
pub struct MaskTask {
    slab_sums: InputHandle,
}

impl Task for MaskTask {
    const STAGE_NAME: &'static str = "mask";
}

/// Plans the single [`MaskTask`].
pub struct MaskStage {
    pub layout: Arc<FmriLayout>,
    pub voxel_sum_stage: StageHandle,
}

impl Stage for MaskStage {
    type Task = MaskTask;

    fn count_partitions(&self) -> u64 {
        1
    }

    fn request_resources(&self) -> ResourceRequest {
        self.layout.request_resources()
    }

    fn max_blob_bytes(&self) -> u64 {
        self.layout.max_blob_bytes()
    }

    fn plan_task(&self, _index: u64) -> TaskPlan<MaskTask> {
        let mut inputs = TaskInputs::default();
        let slab_sums = inputs.add_dependencies(self.voxel_sum_stage.partition_ids());
        TaskPlan::new(MaskTask { slab_sums }, inputs)
    }

    fn list_locality_constraints(&self) -> Vec<(Range<u64>, LocalityConstraint)> {
        self.layout
            .constrain_non_store_stage(self.count_partitions())
    }
}

/// Runs the [`MaskTask`].
pub struct MaskKernel<'a> {
    pub spec: &'a FmriSpec,
}

impl StageKernel for MaskKernel<'_> {
    type Task = MaskTask;

    fn run_task(
        &mut self,
        task: MaskTask,
        context: &mut TaskContext,
        output: &mut TaskOutput,
    ) -> Result<()> {
        let volume_count = self.spec.volume_count() as f64;
        let mut means = Vec::new();
        for blob in task.slab_sums.get_ranges(context)? {
            let sums = context.read_blob::<f64>(blob)?;
            means.extend(sums.iter().map(|sum| sum / volume_count));
        }
        let threshold = self
            .spec
            .mask_threshold
            .or_else(|| compute_clip_level(&means))
            .unwrap_or(f64::INFINITY);
        let states: Vec<u8> = means
            .iter()
            .map(|&mean| classify_voxel(mean, threshold))
            .collect();
        output.write_all(&states)?;
        Ok(output.write_all(&threshold.to_le_bytes())?)
    }
}

fn classify_voxel(mean: f64, threshold: f64) -> u8 {
    if !mean.is_finite() {
        NOT_FINITE
    } else if mean >= threshold {
        INSIDE_MASK
    } else {
        OUTSIDE_MASK
    }
}

/// Returns the threshold in the output of a [`MaskTask`].
pub fn decode_threshold(blob: &[u8]) -> Option<f64> {
    blob.last_chunk().copied().map(f64::from_le_bytes)
}

/// Extracts the series of a slab's masked voxels, so that only those leave the store.
#[derive(Serialize, Deserialize)]
pub struct GatherTask {
    slab: SlabInput,
    mask: InputHandle,
}

impl Task for GatherTask {
    const STAGE_NAME: &'static str = "gather masked series";
}

/// Plans one [`GatherTask`] per slab.
pub struct GatherStage {
    pub layout: Arc<FmriLayout>,
    pub mask_stage: StageHandle,
}

impl Stage for GatherStage {
    type Task = GatherTask;

    fn count_partitions(&self) -> u64 {
        self.layout.spec.slab_count()
    }

    fn request_resources(&self) -> ResourceRequest {
        self.layout.request_resources()
    }

    fn max_blob_bytes(&self) -> u64 {
        self.layout.max_blob_bytes()
    }

    fn plan_task(&self, index: u64) -> TaskPlan<GatherTask> {
        let mut inputs = TaskInputs::default();
        let slab = self.layout.add_slab_input(&mut inputs, index, None);
        let mask = inputs.add_dependencies(self.mask_stage.partition_ids());
        TaskPlan::new(GatherTask { slab, mask }, inputs)
    }

    fn list_locality_constraints(&self) -> Vec<(Range<u64>, LocalityConstraint)> {
        self.layout.constrain_slab_stage(None)
    }
}

/// Runs [`GatherTask`]s.
pub struct GatherKernel<'a> {
    pub spec: &'a FmriSpec,
}

impl StageKernel for GatherKernel<'_> {
    type Task = GatherTask;

    fn run_task(
        &mut self,
        task: GatherTask,
        context: &mut TaskContext,
        output: &mut TaskOutput,
    ) -> Result<()> {
        let states = task
            .slab
            .read_candidate_bytes(self.spec, &task.mask, context)?;
        let is_masked = states.iter().map(|&state| state == INSIDE_MASK);
        let samples = task
            .slab
            .read_selected_series(self.spec, is_masked, context)?;
        Ok(output.write_all(&samples)?)
    }
}
