//! The options of `corral fmri`.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use corral_dataset::{ReadOptions, Source};
use corral_fmri::Feature;
use corral_jobs::JobSettings;
use corral_jobs::fmri::{ClusterOptions, FmriSettings, MAX_CLUSTERS};
use corral_jobs::study::FmriFiles;
use serde::Deserialize;

use super::options::JobOptions;
use crate::options::checks::{build_missing_error, check_positive, check_range, check_required_by};
use crate::options::from_text::parse_list;
use crate::options::run::RunOptions;
use crate::options::values::{FiniteNumber, Millimetres, TimeSpan};

/// The peak frequency is excluded: in a voxel with no signal, it is pure noise.
const DEFAULT_FEATURES: [Feature; 9] = [
    Feature::Variance,
    Feature::Skewness,
    Feature::Kurtosis,
    Feature::Crossings,
    Feature::Trend,
    Feature::Outliers,
    Feature::PeakFraction,
    Feature::Centroid,
    Feature::Entropy,
];
const DEFAULT_CLUSTER_COUNTS: RangeInclusive<u8> = 2..=10;

/// Compute statistics for each voxel of an fMRI run, and cluster similar voxels
#[derive(Args, Debug, Default, Deserialize)]
#[command(
    before_help = "Example: corral fmri bold.nii.gz --align --smooth 6 --out results",
    override_usage = "corral fmri [OPTIONS] --out <DIR> <INPUT>..."
)]
pub struct FmriOptions {
    /// A 4-D NIfTI file, 3-D files in order, or a directory of either. Several 4-D files form a study
    pub input: Vec<PathBuf>,
    /// Repetition time, such as 2s or 720ms [default: from the header or the BIDS sidecar]
    #[arg(long, value_name = "TIME")]
    pub tr: Option<TimeSpan>,
    /// Correct head motion
    #[arg(long)]
    pub align: bool,
    /// Index of the reference volume for --align, from 0 [default: the first that resembles the next]
    #[arg(long, value_name = "N")]
    pub align_to: Option<u64>,
    /// Smooth each volume to this full width at half maximum: 6 is common
    #[arg(long, value_name = "MM")]
    pub smooth: Option<Millimetres>,
    /// Save the aligned or smoothed volumes as volumes.nii
    #[arg(long)]
    pub save_volumes: bool,
    /// Use only the voxels where this image is not 0 [default: estimated from the mean volume]
    #[arg(long, value_name = "FILE")]
    pub mask: Option<PathBuf>,
    /// Use only the voxels whose mean is at least this value
    #[arg(
        long,
        value_name = "VALUE",
        allow_negative_numbers = true,
        conflicts_with = "mask"
    )]
    pub mask_threshold: Option<FiniteNumber>,
    /// Count the crossings of this level [default: each voxel's mean]
    #[arg(long, value_name = "VALUE", allow_negative_numbers = true)]
    pub level: Option<FiniteNumber>,
    /// Number of clusters [default: the best of 2 to 10]
    #[arg(long, value_name = "K")]
    pub clusters: Option<u8>,
    /// Compute only the mask and the features
    #[arg(long, conflicts_with_all = ["clusters", "features"])]
    pub no_clusters: bool,
    /// The features to cluster by; mean, peak_frequency and falff are also available
    /// [default: variance, skewness, kurtosis, crossings, trend, outliers, peak_fraction, centroid, entropy]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    #[serde(deserialize_with = "parse_list")]
    pub features: Vec<Feature>,
    /// Seed for the initial centroids of k-means [default: 0]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// Voxels per partition. Does not affect the maps [default: from the size of the run]
    #[arg(long, value_name = "N")]
    pub part_voxels: Option<usize>,
    /// The options that every job has.
    #[command(flatten)]
    pub run: RunOptions,
}

impl FmriOptions {
    fn validate(&self) -> Result<()> {
        if self.input.is_empty() {
            return Err(build_missing_error("<INPUT>", "the path of a NIfTI file").into());
        }
        check_range("--clusters", self.clusters, 1..=MAX_CLUSTERS)?;
        check_positive("--part-voxels", self.part_voxels)?;
        check_required_by(
            "--align",
            self.align,
            &[("--align-to", self.align_to.is_some())],
        )?;
        check_required_by(
            "--align or --smooth",
            self.align || self.smooth.is_some(),
            &[("--save-volumes", self.save_volumes)],
        )?;
        Ok(())
    }

    fn resolve_clustering(&self) -> Option<ClusterOptions> {
        if self.no_clusters {
            return None;
        }
        let features = if self.features.is_empty() {
            DEFAULT_FEATURES.to_vec()
        } else {
            self.features.clone()
        };
        Some(ClusterOptions {
            counts: self
                .clusters
                .map_or(DEFAULT_CLUSTER_COUNTS, |count| count..=count),
            features,
            seed: self.seed.unwrap_or_default(),
        })
    }
}

impl JobOptions for FmriOptions {
    const COMMAND_NAME: &str = "fmri";

    fn resolve_settings(&self) -> Result<JobSettings> {
        self.validate()?;
        let read_options = ReadOptions {
            mask: self.mask.clone(),
            ..ReadOptions::default()
        };
        let template = FmriSettings {
            // A placeholder: the job sets the path once it has inspected the inputs.
            source: Source::new(Path::new("."), read_options)?,
            tr: self.tr.map(TimeSpan::seconds),
            align: self.align,
            align_to: self.align_to,
            smooth: self.smooth.map(|width| width.value),
            save_volumes: self.save_volumes,
            mask_threshold: self.mask_threshold.map(|threshold| threshold.value),
            level: self.level.map(|level| level.value),
            clusters: self.resolve_clustering(),
            part_voxels: self.part_voxels,
        };
        Ok(JobSettings::FmriFiles(Box::new(FmriFiles {
            paths: self.input.clone(),
            template,
        })))
    }

    fn into_run_options(self) -> RunOptions {
        self.run
    }
}
