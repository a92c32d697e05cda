//! The k-means stages: standardise the features, run several restarts for each K, and select the
//! best clustering.

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result};
use bytemuck::{Pod, Zeroable, cast_slice, pod_collect_to_vec};
use corral_agent::TaskContext;
use corral_coordinator::{LocalityConstraint, ResourceRequest};
use corral_kmeans::{Clustering, PointSet};
use corral_proto::RowRange;
use corral_simd::Isa;
use corral_store::TaskOutput;
use serde::{Deserialize, Serialize};

use super::blobs::{INSIDE_MASK, count_masked_voxels, take_values};
use super::features::VoxelFeatures;
use super::layout::FmriLayout;
use super::settings::ClusterOptions;
use super::spec::FmriSpec;
use crate::pipeline::{InputHandle, Stage, StageHandle, StageKernel, Task, TaskInputs, TaskPlan};

/// The k-means runs for each K. A single run recovers planted clusters only about two times in three.
const RESTART_COUNT: u64 = 10;

/// Standardises the selected features over all masked voxels. The output is one state byte per
/// candidate, and then the `f32` coordinates, one feature after another.
#[derive(Serialize, Deserialize)]
pub struct StandardizeTask {
    slab_features: InputHandle,
}

impl Task for StandardizeTask {
    const STAGE_NAME: &'static str = "standardize";
}

/// Plans the single [`StandardizeTask`].
pub struct StandardizeStage {
    pub layout: Arc<FmriLayout>,
    pub feature_stage: StageHandle,
}

impl Stage for StandardizeStage {
    type Task = StandardizeTask;

    fn count_partitions(&self) -> u64 {
        1
    }

    fn request_resources(&self) -> ResourceRequest {
        self.layout.request_resources()
    }

    fn max_blob_bytes(&self) -> u64 {
        self.layout.max_blob_bytes()
    }

    fn plan_task(&self, _index: u64) -> TaskPlan<StandardizeTask> {
        let mut inputs = TaskInputs::default();
        let slab_features = inputs.add_dependencies(self.feature_stage.partition_ids());
        TaskPlan::new(StandardizeTask { slab_features }, inputs)
    }

    fn list_locality_constraints(&self) -> Vec<(Range<u64>, LocalityConstraint)> {
        self.layout
            .constrain_non_store_stage(self.count_partitions())
    }
}

/// Runs the [`StandardizeTask`].
pub struct StandardizeKernel<'a> {
    pub spec: &'a FmriSpec,
}

impl StageKernel for StandardizeKernel<'_> {
    type Task = StandardizeTask;

    fn run_task(
        &mut self,
        task: StandardizeTask,
        context: &mut TaskContext,
        output: &mut TaskOutput,
    ) -> Result<()> {
        let features = VoxelFeatures::read_dependencies(self.spec, &task.slab_features, context)?;
        output.write_all(&features.states)?;
        for feature in &self.spec.get_cluster_options()?.features {
            let mut coordinates: Vec<f32> = features
                .values
                .iter()
                .map(|values| feature.compute_coordinate(values))
                .collect();
            // A feature that is the same for every voxel is omitted.
            if PointSet::standardize_coordinate(&mut coordinates) {
                output.write_all(cast_slice(&coordinates))?;
            }
        }
        Ok(())
    }
}

/// The decoded output of the [`StandardizeTask`].
struct StandardizedVoxels {
    /// One state per candidate.
    states: Vec<u8>,
    /// One point per masked voxel. `None` if the mask is empty.
    points: Option<PointSet>,
}

impl StandardizedVoxels {
    fn read_blob(spec: &FmriSpec, blob: &InputHandle, context: &mut TaskContext) -> Result<Self> {
        let mut bytes = &context.read_blob::<u8>(blob.get_range(context)?)?[..];
        let states = take_values(&mut bytes, spec.candidate_count)?;
        let points = match count_masked_voxels(&states) {
            0 => None,
            point_count => Some(PointSet::new(point_count, &pod_collect_to_vec(bytes))),
        };
        Ok(Self { states, points })
    }
}

/// Runs k-means once. The output is the inertia as an `f64`, and then the centres as `f32`. It is
/// empty if the mask is empty.
#[derive(Serialize, Deserialize)]
pub struct KMeansTask {
    cluster_count: usize,
    seed: u64,
    points: InputHandle,
}

impl Task for KMeansTask {
    const STAGE_NAME: &'static str = "k-means";
}

/// Plans [`RESTART_COUNT`] consecutive [`KMeansTask`]s for each K.
pub struct KMeansStage {
    pub layout: Arc<FmriLayout>,
    pub options: ClusterOptions,
    pub standardize_stage: StageHandle,
}

impl Stage for KMeansStage {
    type Task = KMeansTask;

    fn count_partitions(&self) -> u64 {
        self.options.counts.len() as u64 * RESTART_COUNT
    }

    fn request_resources(&self) -> ResourceRequest {
        self.layout.request_resources()
    }

    fn max_blob_bytes(&self) -> u64 {
        self.layout.max_blob_bytes()
    }

    fn plan_task(&self, index: u64) -> TaskPlan<KMeansTask> {
        let mut inputs = TaskInputs::default();
        let task = KMeansTask {
            cluster_count: usize::from(*self.options.counts.start())
                + (index / RESTART_COUNT) as usize,
            seed: self
                .options
                .seed
                .wrapping_mul(RESTART_COUNT)
                .wrapping_add(index % RESTART_COUNT),
            points: inputs.add_dependencies(self.standardize_stage.partition_ids()),
        };
        TaskPlan {
            // A kernel keeps all the points from one task to the next.
            overlap_rows: if index > 0 { u64::MAX } else { 0 },
            ..TaskPlan::new(task, inputs)
        }
    }

    fn list_locality_constraints(&self) -> Vec<(Range<u64>, LocalityConstraint)> {
        self.layout
            .constrain_non_store_stage(self.count_partitions())
    }
}

/// Runs [`KMeansTask`]s.
pub struct KMeansKernel<'a> {
    spec: &'a FmriSpec,
    isa: Isa,
    /// Read by the first task.
    voxels: Option<StandardizedVoxels>,
}

impl<'a> KMeansKernel<'a> {
    pub fn new(spec: &'a FmriSpec, isa: Isa) -> Self {
        Self {
            spec,
            isa,
            voxels: None,
        }
    }
}

impl StageKernel for KMeansKernel<'_> {
    type Task = KMeansTask;

    fn run_task(
        &mut self,
        task: KMeansTask,
        context: &mut TaskContext,
        output: &mut TaskOutput,
    ) -> Result<()> {
        let voxels = match &mut self.voxels {
            Some(voxels) => voxels,
            None => self.voxels.insert(StandardizedVoxels::read_blob(
                self.spec,
                &task.points,
                context,
            )?),
        };
        if let Some(points) = &voxels.points {
            let (centres, inertia) = points.run_k_means(task.cluster_count, task.seed, self.isa);
            output.write_all(&inertia.to_le_bytes())?;
            output.write_all(cast_slice(&centres))?;
        }
        Ok(())
    }
}

/// Selects the restart with the lowest inertia for each K, and then the K with the lowest
/// Davies-Bouldin index. The output is an encoded [`ClusterSelection`].
#[derive(Serialize, Deserialize)]
pub struct SelectionTask {
    points: InputHandle,
    /// The outputs of all [`KMeansTask`]s.
    restarts: InputHandle,
}

impl Task for SelectionTask {
    const STAGE_NAME: &'static str = "select clustering";
}

/// Plans the single [`SelectionTask`].
pub struct SelectionStage {
    pub layout: Arc<FmriLayout>,
    pub standardize_stage: StageHandle,
    pub k_means_stage: StageHandle,
}

impl Stage for SelectionStage {
    type Task = SelectionTask;

    fn count_partitions(&self) -> u64 {
        1
    }

    fn request_resources(&self) -> ResourceRequest {
        self.layout.request_resources()
    }

    fn max_blob_bytes(&self) -> u64 {
        self.layout.max_blob_bytes()
    }

    fn plan_task(&self, _index: u64) -> TaskPlan<SelectionTask> {
        let mut inputs = TaskInputs::default();
        let points = inputs.add_dependencies(self.standardize_stage.partition_ids());
        let restarts = inputs.add_dependencies(self.k_means_stage.partition_ids());
        TaskPlan::new(SelectionTask { points, restarts }, inputs)
    }

    fn list_locality_constraints(&self) -> Vec<(Range<u64>, LocalityConstraint)> {
        self.layout
            .constrain_non_store_stage(self.count_partitions())
    }
}

/// Runs the [`SelectionTask`].
pub struct SelectionKernel<'a> {
    pub spec: &'a FmriSpec,
    pub isa: Isa,
}

impl StageKernel for SelectionKernel<'_> {
    type Task = SelectionTask;

    fn run_task(
        &mut self,
        task: SelectionTask,
        context: &mut TaskContext,
        output: &mut TaskOutput,
    ) -> Result<()> {
        let voxels = StandardizedVoxels::read_blob(self.spec, &task.points, context)?;
        let mut labels = vec![0; voxels.states.len()];
        let Some(points) = &voxels.points else {
            return Ok(output.write_all(&labels)?);
        };

        let cluster_counts = self.spec.get_cluster_options()?.counts.clone();
        let restarts_by_k = task
            .restarts
            .get_ranges(context)?
            .chunks(RESTART_COUNT as usize);
        let mut scores = Vec::new();
        let mut best: Option<(usize, Clustering)> = None;
        for (cluster_count, restarts) in cluster_counts.clone().zip(restarts_by_k) {
            let clustering =
                points.evaluate_clustering(&read_best_centres(restarts, context)?, self.isa);
            scores.push(ClusterScore {
                cluster_count: cluster_count.into(),
                is_selected: 0,
                inertia: clustering.inertia,
                davies_bouldin: clustering.davies_bouldin,
            });
            if best
                .as_ref()
                .is_none_or(|(_, best)| clustering.davies_bouldin < best.davies_bouldin)
            {
                best = Some((scores.len() - 1, clustering));
            }
        }
        let (score_index, clustering) = best
            .with_context(|| format!("there is no k-means result for K in {cluster_counts:?}"))?;
        scores[score_index].is_selected = 1;

        let masked_labels = labels
            .iter_mut()
            .zip(&voxels.states)
            .filter(|(_, state)| **state == INSIDE_MASK);
        for ((label, _), cluster_index) in masked_labels.zip(clustering.labels) {
            *label = cluster_index + 1;
        }
        output.write_all(&labels)?;
        Ok(output.write_all(cast_slice(&scores))?)
    }
}

/// Returns the centres of the first of `restarts` that has the lowest inertia.
fn read_best_centres(restarts: &[RowRange], context: &mut TaskContext) -> Result<Vec<f32>> {
    let mut results = Vec::new();
    for blob in restarts {
        let mut bytes = &context.read_blob::<u8>(blob)?[..];
        let inertia = take_values::<f64>(&mut bytes, 1)?[0];
        results.push((inertia, pod_collect_to_vec(bytes)));
    }
    let (_, centres) = results
        .into_iter()
        .min_by(|(left, _), (right, _)| left.total_cmp(right))
        .context("the selection task names no k-means restart")?;
    Ok(centres)
}

/// The quality of the best restart for one K.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ClusterScore {
    pub cluster_count: u32,
    /// 1 for the selected K, and otherwise 0.
    pub is_selected: u32,
    pub inertia: f64,
    /// NaN if all voxels have the same coordinates.
    pub davies_bouldin: f64,
}

/// The output of the [`SelectionTask`]. Its blob has one label byte per candidate, 0 outside the
/// mask, and then the scores.
pub struct ClusterSelection {
    /// The cluster of each masked voxel, from 1.
    pub masked_labels: Vec<u8>,
    /// One per K, in ascending order.
    pub scores: Vec<ClusterScore>,
}

impl ClusterSelection {
    pub fn from_blob(spec: &FmriSpec, mut blob: &[u8]) -> Result<Self> {
        let mut masked_labels = take_values::<u8>(&mut blob, spec.candidate_count)?;
        masked_labels.retain(|&label| label > 0);
        Ok(Self {
            masked_labels,
            scores: pod_collect_to_vec(blob),
        })
    }
}
