//! The names of the result files of `corral fmri`.

/// The voxels that were analysed.
pub const MASK_FILE: &str = "mask.nii.gz";
/// The cluster label of each voxel.
pub const CLUSTER_MAP_FILE: &str = "clusters.nii.gz";
/// One row for each cluster.
pub const CLUSTERS_FILE: &str = "clusters.csv";
/// The mean time series of each cluster.
pub const CLUSTER_SERIES_FILE: &str = "cluster_series.csv";
/// The score of each cluster count that was tried.
pub const SCORES_FILE: &str = "scores.csv";
/// The motion parameters of each volume.
pub const MOTION_FILE: &str = "motion.csv";
/// The columns of [`MOTION_FILE`] with those parameters.
pub const MOTION_COLUMNS: [&str; 6] = ["tx_mm", "ty_mm", "tz_mm", "rx_deg", "ry_deg", "rz_deg"];
/// Its column with the framewise displacement in millimetres, named as in fMRIPrep's table.
pub const DISPLACEMENT_COLUMN: &str = "framewise_displacement";
/// The number of outlying voxels in each volume.
pub const OUTLIERS_FILE: &str = "outliers.csv";

/// Returns the name of the image that holds the value of `feature` at each voxel.
pub fn format_map_file_name(feature: &str) -> String {
    format!("{feature}.nii.gz")
}
