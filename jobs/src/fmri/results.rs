//! Formats the stages' blobs as NIfTI maps, CSV tables and summary lines.

use std::io::Read;

use anyhow::{Result, anyhow};
use bytemuck::{Pod, cast_slice, pod_collect_to_vec};
use corral_common::{format_count, format_thousands};
use corral_coordinator::{CommittedOutputs, REPORT_FILE_NAME};
use corral_dataset::{Dtype, ImageGrid};
use corral_fmri::{Feature, Motion, compute_framewise_displacements};
use corral_results::fmri::{
    CLUSTER_MAP_FILE, CLUSTER_SERIES_FILE, CLUSTERS_FILE, DISPLACEMENT_COLUMN, MASK_FILE,
    MOTION_COLUMNS, MOTION_FILE, OUTLIERS_FILE, SCORES_FILE, format_map_file_name,
};
use corral_results::table::CsvWriter;
use rayon::prelude::*;
use serde::Serialize;

use super::blobs::{INSIDE_MASK, NOT_FINITE};
use super::cluster_means::ClusterMeans;
use super::clustering::{ClusterScore, ClusterSelection};
use super::features::VoxelFeatures;
use super::mask::decode_threshold;
use super::preprocess::VOLUMES_FILE;
use super::spec::FmriSpec;
use crate::pipeline::StageHandle;

/// The stages whose blobs become results. Each is `None` if the job does not have it.
pub struct ResultStages {
    /// The preprocessing stage, if it aligns.
    pub alignment: Option<StageHandle>,
    pub mask: Option<StageHandle>,
    pub features: StageHandle,
    pub clusters: Option<ClusterResultStages>,
}

/// The clustering stages whose blobs become results.
pub struct ClusterResultStages {
    pub selection: StageHandle,
    pub means: StageHandle,
}

/// Returns the name of every file that an fMRI job may write.
pub fn list_result_names() -> Vec<String> {
    let feature_maps = Feature::ALL.map(|(_, name)| format_map_file_name(name));
    let other_files = [
        MASK_FILE,
        OUTLIERS_FILE,
        MOTION_FILE,
        VOLUMES_FILE,
        CLUSTER_MAP_FILE,
        CLUSTERS_FILE,
        CLUSTER_SERIES_FILE,
        SCORES_FILE,
        REPORT_FILE_NAME,
    ];
    feature_maps
        .into_iter()
        .chain(other_files.map(str::to_owned))
        .collect()
}

/// Writes the result files of a finished fMRI job.
pub struct ResultWriter<'a> {
    pub spec: &'a FmriSpec,
    pub image: &'a ImageGrid,
    pub outputs: &'a CommittedOutputs<'a>,
}

impl ResultWriter<'_> {
    /// Writes all results, and returns their summary lines. Fails if the mask is empty.
    pub fn write_results(&self, stages: &ResultStages) -> Result<Vec<String>> {
        let features = VoxelFeatures::from_blobs(self.spec, self.read_blobs(stages.features))?;
        let threshold = match stages.mask {
            Some(stage) => decode_threshold(&self.read_stage_bytes(stage)?),
            None => None,
        };
        let mut lines = self.describe_mask(&features, threshold)?;
        self.write_features(&features)?;
        if let Some(stage) = stages.alignment {
            lines.push(self.write_motion(stage)?);
        }
        if let Some(cluster_stages) = &stages.clusters {
            lines.extend(self.write_clusters(cluster_stages, &features.states)?);
        }
        Ok(lines)
    }

    fn read_blobs(&self, stage: StageHandle) -> impl Iterator<Item = Result<Vec<u8>>> {
        stage.partition_ids().map(|partition_id| {
            let mut blob = Vec::new();
            self.outputs
                .open_blob(partition_id)
                .read_to_end(&mut blob)?;
            Ok(blob)
        })
    }

    /// Returns the concatenated blobs of `stage`.
    fn read_stage_bytes(&self, stage: StageHandle) -> Result<Vec<u8>> {
        Ok(self.read_blobs(stage).collect::<Result<Vec<_>>>()?.concat())
    }

    /// Returns the summary lines about the mask, or an error if it is empty.
    fn describe_mask(
        &self,
        features: &VoxelFeatures,
        threshold: Option<f64>,
    ) -> Result<Vec<String>> {
        let non_finite_count = features
            .states
            .iter()
            .filter(|&&state| state == NOT_FINITE)
            .count();
        if features.values.is_empty() {
            let reason = match threshold {
                _ if non_finite_count == features.states.len() => {
                    "every voxel has a sample that is not finite".to_owned()
                }
                Some(threshold @ ..f64::INFINITY) => format!(
                    "no voxel's mean reaches {threshold}\n  help: lower --mask-threshold or leave it out, and add --force"
                ),
                _ => "no voxel's mean is above 0\n  help: give --mask or --mask-threshold, and add --force".to_owned(),
            };
            return Err(anyhow!("the mask is empty: {reason}"));
        }

        let mut size_line = format!(
            "mask: {} of {}",
            format_thousands(features.values.len() as u64),
            format_count(self.image.voxel_count() as u64, "voxel")
        );
        if let Some(threshold) = threshold {
            size_line += &format!(", whose mean is at least {}", threshold as f32);
        }
        let mut lines = vec![size_line];
        if non_finite_count > 0 {
            lines.push(format!(
                "left out of it: {} with a sample that is not finite",
                format_count(non_finite_count as u64, "voxel")
            ));
        }
        Ok(lines)
    }

    /// Writes one map per feature, the mask, and the table of outliers.
    fn write_features(&self, features: &VoxelFeatures) -> Result<()> {
        Feature::ALL
            .into_par_iter()
            .try_for_each(|(feature, name)| {
                let values = features
                    .values
                    .iter()
                    .map(|values| values[feature as usize]);
                self.write_map(
                    &format_map_file_name(name),
                    Dtype::Float32,
                    &features.states,
                    values,
                )
            })?;
        self.write_map(
            MASK_FILE,
            Dtype::Uint8,
            &features.states,
            std::iter::repeat(1_u8),
        )?;
        self.write_volume_table(OUTLIERS_FILE, &["outliers", "fraction"], |volume_index| {
            let outlier_count = features.outlier_counts[volume_index];
            (
                outlier_count,
                outlier_count as f32 / features.values.len() as f32,
            )
        })
    }

    /// Writes the table of motion estimates, and returns its summary line.
    fn write_motion(&self, alignment_stage: StageHandle) -> Result<String> {
        let motions: Vec<Motion> = pod_collect_to_vec(&self.read_stage_bytes(alignment_stage)?);
        let displacements = compute_framewise_displacements(&motions);
        let headings = [&MOTION_COLUMNS[..], &[DISPLACEMENT_COLUMN]].concat();
        self.write_volume_table(MOTION_FILE, &headings, |volume_index| {
            let parameters = motions[volume_index].map(|value| value as f32);
            (parameters, displacements[volume_index] as f32)
        })?;

        let [max_translation, max_rotation] = [0..3, 3..6].map(|components| {
            let values = motions
                .iter()
                .flat_map(|motion| &motion[components.clone()]);
            values.fold(0.0, |max, value| value.abs().max(max))
        });
        Ok(format!(
            "motion: at most {max_translation:.2} mm and {max_rotation:.2} degrees along any axis"
        ))
    }

    /// Writes the cluster map and the three cluster tables, and returns their summary lines.
    fn write_clusters(&self, stages: &ClusterResultStages, states: &[u8]) -> Result<Vec<String>> {
        let volume_count = self.spec.volume_count();
        let selection =
            ClusterSelection::from_blob(self.spec, &self.read_stage_bytes(stages.selection)?)?;
        let means = ClusterMeans::from_blob(&self.read_stage_bytes(stages.means)?, volume_count)?;
        let cluster_count = means.voxel_counts.len();

        let labels = selection
            .masked_labels
            .iter()
            .map(|&label| i16::from(label));
        self.write_map(CLUSTER_MAP_FILE, Dtype::Int16, states, labels)?;

        let headings = ["cluster", "voxels"]
            .into_iter()
            .chain(Feature::ALL.map(|(_, name)| name));
        let mut table = CsvWriter::create(&self.outputs.result_path(CLUSTERS_FILE), headings)?;
        for index in 0..cluster_count {
            table.write_row((index + 1, means.voxel_counts[index], means.features[index]))?;
        }
        table.flush()?;

        let headings: Vec<String> = (1..=cluster_count)
            .map(|label| format!("cluster_{label}"))
            .collect();
        self.write_volume_table(CLUSTER_SERIES_FILE, &headings, |volume_index| {
            means
                .series
                .chunks(volume_count)
                .map(|series| series[volume_index])
                .collect::<Vec<_>>()
        })?;

        let headings = ["k", "inertia", "davies_bouldin", "chosen"];
        let mut table = CsvWriter::create(&self.outputs.result_path(SCORES_FILE), headings)?;
        for score in &selection.scores {
            table.write_row((
                score.cluster_count,
                score.inertia,
                score.davies_bouldin,
                score.is_selected,
            ))?;
        }
        table.flush()?;

        let sizes: Vec<String> = means
            .voxel_counts
            .iter()
            .map(|&count| format_thousands(count.into()))
            .collect();
        Ok(vec![
            format!(
                "{}, with voxels: {}",
                format_count(cluster_count as u64, "cluster"),
                sizes.join("; ")
            ),
            describe_scores(&selection.scores),
        ])
    }

    /// Writes a 3-D map with `values` at the masked voxels, and 0 elsewhere.
    fn write_map<T: Pod>(
        &self,
        file_name: &str,
        dtype: Dtype,
        states: &[u8],
        values: impl Iterator<Item = T>,
    ) -> Result<()> {
        let mut map = vec![T::zeroed(); self.image.voxel_count()];
        let candidates = self.image.masked_voxels().zip(states);
        let masked_voxels = candidates.filter(|(_, state)| **state == INSIDE_MASK);
        for ((voxel_index, _), value) in masked_voxels.zip(values) {
            map[voxel_index] = value;
        }
        let path = self.outputs.result_path(file_name);
        self.image.write_nifti(
            &path,
            dtype,
            1,
            |file| Ok(file.write_all(cast_slice(&map))?),
        )
    }

    /// Writes a table with one row per volume: its index, its time, and the cells from `get_cells`.
    fn write_volume_table<R: Serialize>(
        &self,
        file_name: &str,
        headings: &[impl AsRef<str>],
        get_cells: impl Fn(usize) -> R,
    ) -> Result<()> {
        let headings = ["volume", "time_s"]
            .into_iter()
            .chain(headings.iter().map(AsRef::as_ref));
        let mut table = CsvWriter::create(&self.outputs.result_path(file_name), headings)?;
        for volume_index in 0..self.spec.volume_count() {
            let seconds = (volume_index as f64 * self.spec.repetition_seconds * 1e9).round() / 1e9;
            table.write_row((volume_index, seconds, get_cells(volume_index)))?;
        }
        table.flush()
    }
}

/// Returns the summary line that compares the values of K.
fn describe_scores(scores: &[ClusterScore]) -> String {
    let mut entries = Vec::new();
    for score in scores.iter().filter(|score| !score.davies_bouldin.is_nan()) {
        let suffix = if score.is_selected > 0 && scores.len() > 1 {
            " (chosen)"
        } else {
            ""
        };
        entries.push(format!(
            "{}: {:.3}{suffix}",
            score.cluster_count, score.davies_bouldin
        ));
    }
    if entries.is_empty() {
        return "the voxels are all alike, so they cannot be told apart".to_owned();
    }
    format!(
        "Davies-Bouldin index for each K, where lower is better: {}",
        entries.join(", ")
    )
}
