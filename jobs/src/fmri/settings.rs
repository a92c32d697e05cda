//! The settings of `corral fmri`, as stored in `run.json`.

use std::ops::RangeInclusive;

use corral_dataset::Source;
use corral_fmri::Feature;
use serde::{Deserialize, Serialize};

/// The largest K that k-means accepts.
pub const MAX_CLUSTERS: u8 = 200;

/// The analysis of one fMRI run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FmriSettings {
    /// The series of volumes, and the mask if the user gives one.
    #[serde(flatten)]
    pub source: Source,
    /// The repetition time in seconds. `None` takes it from the file.
    pub tr: Option<f64>,
    /// Whether to correct motion by aligning each volume to a reference.
    pub align: bool,
    /// The index of the reference volume. `None` selects the first valid volume.
    pub align_to: Option<u64>,
    /// The full width at half maximum of the smoothing kernel, in millimetres.
    pub smooth: Option<f64>,
    /// Whether to save the aligned or smoothed volumes as `volumes.nii`.
    pub save_volumes: bool,
    /// The minimum mean of a voxel in the automatic mask. `None` derives it from the data.
    pub mask_threshold: Option<f64>,
    /// The signal level whose crossings are counted.
    pub level: Option<f64>,
    /// How to cluster the voxels. `None` skips clustering.
    pub clusters: Option<ClusterOptions>,
    /// The number of voxels per slab. `None` derives it from the input's size.
    pub part_voxels: Option<usize>,
}

/// The parameters of k-means clustering.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClusterOptions {
    /// The values of K to try. The one with the lowest Davies-Bouldin index is selected.
    pub counts: RangeInclusive<u8>,
    /// The features that form each voxel's coordinates.
    pub features: Vec<Feature>,
    /// The seed for the initial centres.
    pub seed: u64,
}
