//! The stage that extracts the features of each masked voxel's time series.

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use bytemuck::cast_slice;
use corral_agent::TaskContext;
use corral_coordinator::{LocalityConstraint, ResourceRequest};
use corral_fmri::{Feature, FeatureExtractor, FeatureValues, LANES};
use corral_simd::Isa;
use corral_store::TaskOutput;
use serde::{Deserialize, Serialize};

use super::blobs::{INSIDE_MASK, NOT_FINITE, count_masked_voxels, take_values};
use super::layout::FmriLayout;
use super::slab::SlabInput;
use super::spec::FmriSpec;
use crate::pipeline::{InputHandle, Stage, StageHandle, StageKernel, Task, TaskInputs, TaskPlan};

/// Extracts the features of one slab. The output is an encoded [`VoxelFeatures`].
#[derive(Serialize, Deserialize)]
pub struct FeatureTask {
    slab: SlabInput,
    /// The automatic mask. `None` if the user's mask has already selected the candidates.
    mask: Option<InputHandle>,
}

impl Task for FeatureTask {
    const STAGE_NAME: &'static str = "features";
}

/// Plans one [`FeatureTask`] per slab.
pub struct FeatureStage {
    pub layout: Arc<FmriLayout>,
    pub mask_stage: Option<StageHandle>,
    pub gather_stage: Option<StageHandle>,
}

impl Stage for FeatureStage {
    type Task = FeatureTask;

    fn count_partitions(&self) -> u64 {
        self.layout.spec.slab_count()
    }

    fn request_resources(&self) -> ResourceRequest {
        self.layout.request_resources()
    }

    fn max_blob_bytes(&self) -> u64 {
        self.layout.max_blob_bytes()
    }

    fn plan_task(&self, index: u64) -> TaskPlan<FeatureTask> {
        let mut inputs = TaskInputs::default();
        let slab = self
            .layout
            .add_slab_input(&mut inputs, index, self.gather_stage);
        let mask = self
            .mask_stage
            .map(|stage| inputs.add_dependencies(stage.partition_ids()));
        TaskPlan::new(FeatureTask { slab, mask }, inputs)
    }

    fn list_locality_constraints(&self) -> Vec<(Range<u64>, LocalityConstraint)> {
        self.layout.constrain_slab_stage(self.gather_stage)
    }
}

/// Runs [`FeatureTask`]s.
pub struct FeatureKernel<'a> {
    pub spec: &'a FmriSpec,
    pub isa: Isa,
}

impl StageKernel for FeatureKernel<'_> {
    type Task = FeatureTask;

    fn run_task(
        &mut self,
        task: FeatureTask,
        context: &mut TaskContext,
        output: &mut TaskOutput,
    ) -> Result<()> {
        let spec = self.spec;
        let mut states = match &task.mask {
            Some(mask) => task.slab.read_candidate_bytes(spec, mask, context)?,
            None => vec![INSIDE_MASK; spec.locate_slab(task.slab.slab_index).len()],
        };
        let is_masked = states.iter().map(|&state| state == INSIDE_MASK);
        let samples = task.slab.read_selected_series(spec, is_masked, context)?;
        let voxel_count =
            samples.len() / spec.volume_count() / spec.series_encoding().dtype.size_bytes();

        // The extractor processes `LANES` voxels at a time, one per SIMD lane.
        let mut extractor = FeatureExtractor::new(
            spec.volume_count(),
            spec.repetition_seconds,
            spec.crossing_level,
        );
        let mut series = vec![[0.0; LANES]; spec.volume_count()];
        let mut masked_states = states.iter_mut().filter(|state| **state == INSIDE_MASK);
        let mut values = Vec::new();
        for first_voxel in (0..voxel_count).step_by(LANES) {
            context.check_cancelled()?;
            let voxels = first_voxel..voxel_count.min(first_voxel + LANES);
            self.decode_lanes(&samples, voxels.clone(), &mut series);
            let lane_features = extractor.extract_features(&series, self.isa);
            for (features, state) in lane_features
                .into_iter()
                .take(voxels.len())
                .zip(&mut masked_states)
            {
                match features {
                    Some(features) => values.push(features),
                    None => *state = NOT_FINITE,
                }
            }
        }
        let features = VoxelFeatures {
            states,
            outlier_counts: extractor.outlier_counts,
            values,
        };
        features.write_blob(output)
    }
}

impl FeatureKernel<'_> {
    /// Decodes the series of up to `LANES` `voxels` from volume-major `samples`. Unused lanes are 0.
    fn decode_lanes(&self, samples: &[u8], voxels: Range<usize>, series: &mut [[f64; LANES]]) {
        let encoding = self.spec.series_encoding();
        let sample_bytes = encoding.dtype.size_bytes();
        let volumes = samples.chunks_exact(samples.len() / series.len());
        let offset = voxels.start * sample_bytes;
        self.isa.dispatch_simd(
            #[inline(always)]
            || {
                for (lanes, volume) in series.iter_mut().zip(volumes) {
                    // A constant length lets the compiler vectorise the common case.
                    if voxels.len() == LANES {
                        encoding.decode_samples(&volume[offset..][..LANES * sample_bytes], lanes);
                    } else {
                        lanes.fill(0.0);
                        encoding.decode_samples(&volume[offset..], &mut lanes[..voxels.len()]);
                    }
                }
            },
        );
    }
}

/// The features of one slab, or of all slabs together.
pub struct VoxelFeatures {
    /// One state per candidate.
    pub states: Vec<u8>,
    /// For each volume, the number of voxels whose sample is an outlier.
    pub outlier_counts: Vec<u32>,
    /// One entry per candidate whose state is [`INSIDE_MASK`].
    pub values: Vec<FeatureValues>,
}

impl VoxelFeatures {
    /// Writes the fields in order. The values are in feature-major order, which compresses better.
    fn write_blob(&self, output: &mut impl Write) -> Result<()> {
        let feature_major_values: Vec<f32> = (0..Feature::ALL.len())
            .flat_map(|feature_index| self.values.iter().map(move |values| values[feature_index]))
            .collect();
        output.write_all(&self.states)?;
        output.write_all(cast_slice(&self.outlier_counts))?;
        Ok(output.write_all(cast_slice(&feature_major_values))?)
    }

    /// Decodes and merges the outputs of all [`FeatureTask`]s, given in slab order.
    pub fn from_blobs(
        spec: &FmriSpec,
        blobs: impl Iterator<Item = Result<Vec<u8>>>,
    ) -> Result<Self> {
        let mut merged = Self {
            states: Vec::new(),
            outlier_counts: vec![0; spec.volume_count()],
            values: Vec::new(),
        };
        for (slab_index, blob) in (0..).zip(blobs) {
            let mut bytes = &blob?[..];
            let states = take_values::<u8>(&mut bytes, spec.locate_slab(slab_index).len())?;
            let voxel_count = count_masked_voxels(&states);
            let outlier_counts = take_values::<u32>(&mut bytes, spec.volume_count())?;
            let values = take_values::<f32>(&mut bytes, voxel_count * Feature::ALL.len())?;

            merged.states.extend(states);
            for (total, count) in merged.outlier_counts.iter_mut().zip(outlier_counts) {
                *total += count;
            }
            for voxel_index in 0..voxel_count {
                merged.values.push(std::array::from_fn(|feature_index| {
                    values[feature_index * voxel_count + voxel_index]
                }));
            }
        }
        Ok(merged)
    }

    /// Reads and merges `slab_blobs`, for a task that depends on the whole feature stage.
    pub fn read_dependencies(
        spec: &FmriSpec,
        slab_blobs: &InputHandle,
        context: &mut TaskContext,
    ) -> Result<Self> {
        let blobs = slab_blobs.get_ranges(context)?;
        Self::from_blobs(spec, blobs.iter().map(|blob| context.read_blob(blob)))
    }
}
