//! Reads a run's plane waves, and its r against distance.

use anyhow::{Result, ensure};
use corral_common::RunState;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::file_names::{DISTANCE_FILE, WAVES_FILE};
use crate::run_results::{RunResults, read_records};

/// A row of `waves.csv`. Its values are NaN if the window's edges determine no wave.
#[derive(Deserialize)]
pub struct WaveRecord {
    /// The speed, in the unit that [`speed_unit`](crate::ResultMetadata::speed_unit) names.
    pub speed: f64,
    /// The direction of travel, from the x axis towards the y axis.
    #[serde(rename = "direction_deg")]
    pub direction_degrees: f64,
    /// The fraction of the lags' sum of squares that the wave explains.
    pub r_squared: f64,
    /// The number of edges that entered the fit.
    pub edge_count: u64,
}

/// A row of `distance.csv`.
#[derive(Deserialize)]
pub struct DistanceRecord {
    /// The start of the bin.
    pub min_distance: f64,
    /// The end of the bin, which is excluded.
    pub max_distance: f64,
    /// The mean distance of its pairs.
    pub mean_distance: f64,
    /// The number of its pairs.
    pub pair_count: u64,
    /// The mean of those pairs' means over the windows.
    pub mean_r: f64,
    /// The standard deviation of those means.
    pub sd_r: f64,
}

impl RunResults {
    /// Reads each window's wave, if the run fitted waves.
    pub fn read_waves(&self) -> Result<Option<Vec<WaveRecord>>> {
        let Some(waves) = self.read_final_table(WAVES_FILE)? else {
            return Ok(None);
        };
        ensure!(
            waves.len() == self.windows.len(),
            "{} has {} rows, but the run has {} windows",
            self.directory.join(WAVES_FILE).display(),
            waves.len(),
            self.windows.len()
        );
        Ok(Some(waves))
    }

    /// Reads the bins of r against distance, if the run has them.
    pub fn read_distance_bins(&self) -> Result<Option<Vec<DistanceRecord>>> {
        self.read_final_table(DISTANCE_FILE)
    }

    /// Reads a table that a live run writes only when it ends.
    fn read_final_table<T: DeserializeOwned>(&self, name: &str) -> Result<Option<Vec<T>>> {
        let is_result = self.manifest.results.iter().any(|result| result == name);
        if self.manifest.state != RunState::Done || !is_result {
            return Ok(None);
        }
        read_records(&self.directory.join(name), "window", false).map(Some)
    }
}
