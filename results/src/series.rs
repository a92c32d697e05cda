//! The cleaned series of `corral correlate --keep-series`, and the maps of `--seed-sphere`.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::npy::NpyFile;

/// Each channel's cleaned series, without censored samples: float32, `(samples, channels)`.
pub const SERIES_FILE: &str = "series.npy";
/// The index in the recording of each of those samples: int64, `(samples,)`.
pub const SERIES_SAMPLES_FILE: &str = "series_samples.npy";
/// The seed's cleaned series: float32, `(samples,)`.
pub const SEED_SERIES_FILE: &str = "seed_series.npy";
/// Each voxel's correlation with the seed: float32, `(windows, channels)`.
pub const SEED_MAP_FILE: &str = "seed_map.npy";
/// The same values on the input's grid, with a volume for each window.
pub const SEED_IMAGE_FILE: &str = "seed_map.nii.gz";

/// The arrays of these kinds that a run has.
pub struct SeriesResults {
    /// [`SERIES_FILE`].
    pub series: Option<NpyFile>,
    /// [`SERIES_SAMPLES_FILE`].
    pub samples: Option<NpyFile>,
    /// [`SEED_SERIES_FILE`].
    pub seed_series: Option<NpyFile>,
    /// [`SEED_MAP_FILE`].
    pub seed_map: Option<NpyFile>,
}

impl SeriesResults {
    /// Opens those of the arrays in `directory` that are among the run's `result_names`. A file of
    /// the user's may have the same name as any other.
    pub(crate) fn open(
        directory: &Path,
        result_names: &[String],
        [window_count, channel_count]: [u64; 2],
    ) -> Result<Self> {
        let open_array = |name: &str, shape: &[Option<u64>]| {
            if !result_names.iter().any(|result| result == name) {
                return Ok(None);
            }
            let Some(array) = NpyFile::open(&directory.join(name))? else {
                return Ok(None);
            };
            let mut axes = array.shape.iter().zip(shape);
            ensure!(
                array.shape.len() == shape.len()
                    && axes.all(|(&length, expected)| expected.unwrap_or(length) == length),
                "{} has the shape {:?}, but the run has {window_count} windows and {channel_count} channels",
                array.path.display(),
                array.shape
            );
            Ok(Some(array))
        };
        Ok(Self {
            series: open_array(SERIES_FILE, &[None, Some(channel_count)])?,
            samples: open_array(SERIES_SAMPLES_FILE, &[None])?,
            seed_series: open_array(SEED_SERIES_FILE, &[None])?,
            seed_map: open_array(SEED_MAP_FILE, &[Some(window_count), Some(channel_count)])?,
        })
    }
}
