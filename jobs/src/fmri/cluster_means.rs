//! The stages that average over each cluster's voxels: sums per slab, and then the means.

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use bytemuck::cast_slice;
use corral_agent::TaskContext;
use corral_coordinator::{LocalityConstraint, ResourceRequest};
use corral_fmri::{Feature, FeatureValues};
use corral_store::TaskOutput;
use serde::{Deserialize, Serialize};

use super::blobs::take_values;
use super::clustering::ClusterSelection;
use super::features::VoxelFeatures;
use super::layout::FmriLayout;
use super::slab::SlabInput;
use super::spec::FmriSpec;
use crate::pipeline::{InputHandle, Stage, StageHandle, StageKernel, Task, TaskInputs, TaskPlan};

/// Sums a slab's time series by cluster. The output is one `f64` per cluster and volume, in
/// cluster-major order, up to the highest cluster in the slab.
#[derive(Serialize, Deserialize)]
pub struct ClusterSumTask {
    slab: SlabInput,
    selection: InputHandle,
}

impl Task for ClusterSumTask {
    const STAGE_NAME: &'static str = "sum clusters";
}

/// Plans one [`ClusterSumTask`] per slab.
pub struct ClusterSumStage {
    pub layout: Arc<FmriLayout>,
    pub gather_stage: Option<StageHandle>,
    pub selection_stage: StageHandle,
}

impl Stage for ClusterSumStage {
    type Task = ClusterSumTask;

    fn count_partitions(&self) -> u64 {
        self.layout.spec.slab_count()
    }

    fn request_resources(&self) -> ResourceRequest {
        self.layout.request_resources()
    }

    fn max_blob_bytes(&self) -> u64 {
        self.layout.max_blob_bytes()
    }

    fn plan_task(&self, index: u64) -> TaskPlan<ClusterSumTask> {
        let mut inputs = TaskInputs::default();
        let slab = self
            .layout
            .add_slab_input(&mut inputs, index, self.gather_stage);
        let selection = inputs.add_dependencies(self.selection_stage.partition_ids());
        TaskPlan::new(ClusterSumTask { slab, selection }, inputs)
    }

    fn list_locality_constraints(&self) -> Vec<(Range<u64>, LocalityConstraint)> {
        self.layout.constrain_slab_stage(self.gather_stage)
    }
}

/// Runs [`ClusterSumTask`]s.
pub struct ClusterSumKernel<'a> {
    pub spec: &'a FmriSpec,
}

impl StageKernel for ClusterSumKernel<'_> {
    type Task = ClusterSumTask;

    fn run_task(
        &mut self,
        task: ClusterSumTask,
        context: &mut TaskContext,
        output: &mut TaskOutput,
    ) -> Result<()> {
        let mut labels = task
            .slab
            .read_candidate_bytes(self.spec, &task.selection, context)?;
        let is_clustered = labels.iter().map(|&label| label > 0);
        let samples = task
            .slab
            .read_selected_series(self.spec, is_clustered, context)?;
        labels.retain(|&label| label > 0);
        if labels.is_empty() {
            return Ok(());
        }

        let volume_count = self.spec.volume_count();
        let encoding = self.spec.series_encoding();
        let label_runs: Vec<&[u8]> = labels.chunk_by(u8::eq).collect();
        let mut sums = vec![0.0_f64; count_clusters(&labels) * volume_count];
        let mut values = vec![0.0; labels.len()];
        for (volume_index, volume) in samples.chunks(samples.len() / volume_count).enumerate() {
            encoding.decode_samples(volume, &mut values);
            let mut remaining_values = values.iter();
            for run in &label_runs {
                let cluster_index = usize::from(run[0] - 1);
                let run_sum: f64 = remaining_values.by_ref().take(run.len()).sum();
                sums[cluster_index * volume_count + volume_index] += run_sum;
            }
        }
        Ok(output.write_all(cast_slice(&sums))?)
    }
}

/// Returns the highest of `labels`, which count from 1.
fn count_clusters(labels: &[u8]) -> usize {
    usize::from(labels.iter().copied().max().unwrap_or(0))
}

/// Computes each cluster's mean features and mean series. The output is an encoded [`ClusterMeans`].
#[derive(Serialize, Deserialize)]
pub struct ClusterMeanTask {
    selection: InputHandle,
    slab_features: InputHandle,
    slab_sums: InputHandle,
}

impl Task for ClusterMeanTask {
    const STAGE_NAME: &'static str = "cluster means";
}

/// Plans the single [`ClusterMeanTask`].
pub struct ClusterMeanStage {
    pub layout: Arc<FmriLayout>,
    pub selection_stage: StageHandle,
    pub feature_stage: StageHandle,
    pub cluster_sum_stage: StageHandle,
}

impl Stage for ClusterMeanStage {
    type Task = ClusterMeanTask;

    fn count_partitions(&self) -> u64 {
        1
    }

    fn request_resources(&self) -> ResourceRequest {
        self.layout.request_resources()
    }

    fn max_blob_bytes(&self) -> u64 {
        self.layout.max_blob_bytes()
    }

    fn plan_task(&self, _index: u64) -> TaskPlan<ClusterMeanTask> {
        let mut inputs = TaskInputs::default();
        let task = ClusterMeanTask {
            selection: inputs.add_dependencies(self.selection_stage.partition_ids()),
            slab_features: inputs.add_dependencies(self.feature_stage.partition_ids()),
            slab_sums: inputs.add_dependencies(self.cluster_sum_stage.partition_ids()),
        };
        TaskPlan::new(task, inputs)
    }

    fn list_locality_constraints(&self) -> Vec<(Range<u64>, LocalityConstraint)> {
        // The task moves many bytes and computes little.
        vec![(0..1, LocalityConstraint::AtCoordinator)]
    }

    fn is_summary(&self) -> bool {
        true
    }
}

/// Runs the [`ClusterMeanTask`].
pub struct ClusterMeanKernel<'a> {
    pub spec: &'a FmriSpec,
}

impl StageKernel for ClusterMeanKernel<'_> {
    type Task = ClusterMeanTask;

    fn run_task(
        &mut self,
        task: ClusterMeanTask,
        context: &mut TaskContext,
        output: &mut TaskOutput,
    ) -> Result<()> {
        let selection_blob = context.read_blob(task.selection.get_range(context)?)?;
        let labels = ClusterSelection::from_blob(self.spec, &selection_blob)?.masked_labels;
        let features = VoxelFeatures::read_dependencies(self.spec, &task.slab_features, context)?;

        // The slabs are added in order, so the rounding does not depend on the schedule.
        let mut series_sums = vec![0.0; count_clusters(&labels) * self.spec.volume_count()];
        for blob in task.slab_sums.get_ranges(context)? {
            for (total, sum) in series_sums.iter_mut().zip(context.read_blob::<f64>(blob)?) {
                *total += sum;
            }
        }
        ClusterMeans::from_sums(
            &labels,
            &features.values,
            &series_sums,
            self.spec.volume_count(),
        )
        .write_blob(output)
    }
}

/// The size and the means of each cluster.
#[derive(Debug, PartialEq)]
pub struct ClusterMeans {
    pub voxel_counts: Vec<u32>,
    pub features: Vec<FeatureValues>,
    /// One value per cluster and volume, in cluster-major order.
    pub series: Vec<f32>,
}

impl ClusterMeans {
    /// Averages `voxel_features` by their `labels`, and divides `series_sums` by the cluster sizes.
    fn from_sums(
        labels: &[u8],
        voxel_features: &[FeatureValues],
        series_sums: &[f64],
        volume_count: usize,
    ) -> Self {
        let cluster_count = count_clusters(labels);
        let mut voxel_counts = vec![0_u32; cluster_count];
        let mut feature_sums = vec![[0.0; Feature::ALL.len()]; cluster_count];
        for (&label, values) in labels.iter().zip(voxel_features) {
            let cluster_index = usize::from(label - 1);
            voxel_counts[cluster_index] += 1;
            for (sum, &value) in feature_sums[cluster_index].iter_mut().zip(values) {
                *sum += f64::from(value);
            }
        }

        let mut features = Vec::new();
        let mut series = Vec::new();
        for (cluster_index, cluster_series) in series_sums.chunks(volume_count).enumerate() {
            let compute_mean = |sum: f64| (sum / f64::from(voxel_counts[cluster_index])) as f32;
            features.push(feature_sums[cluster_index].map(compute_mean));
            series.extend(cluster_series.iter().copied().map(compute_mean));
        }
        Self {
            voxel_counts,
            features,
            series,
        }
    }

    /// Writes the number of clusters as a `u32`, and then the fields in order.
    fn write_blob(&self, output: &mut impl Write) -> Result<()> {
        output.write_all(cast_slice(&[self.voxel_counts.len() as u32]))?;
        output.write_all(cast_slice(&self.voxel_counts))?;
        output.write_all(cast_slice(self.features.as_flattened()))?;
        Ok(output.write_all(cast_slice(&self.series))?)
    }

    /// Decodes the output of the [`ClusterMeanTask`].
    pub fn from_blob(mut blob: &[u8], volume_count: usize) -> Result<Self> {
        let cluster_count = take_values::<u32>(&mut blob, 1)?[0] as usize;
        Ok(Self {
            voxel_counts: take_values(&mut blob, cluster_count)?,
            features: take_values(&mut blob, cluster_count)?,
            series: take_values(&mut blob, cluster_count * volume_count)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn means_are_divided_by_cluster_size_and_survive_encoding() {
        let fill_features = |value| [value; Feature::ALL.len()];
        let voxel_features = [1.0, 10.0, 2.0].map(fill_features);
        let means = ClusterMeans::from_sums(&[1, 2, 1], &voxel_features, &[4.0, 6.0, 5.0, 7.0], 2);
        let expected = ClusterMeans {
            voxel_counts: vec![2, 1],
            features: vec![fill_features(1.5), fill_features(10.0)],
            series: vec![2.0, 3.0, 5.0, 7.0],
        };
        assert_eq!(means, expected);

        let mut blob = Vec::new();
        means.write_blob(&mut blob).unwrap();
        assert_eq!(ClusterMeans::from_blob(&blob, 2).unwrap(), expected);
    }
}
