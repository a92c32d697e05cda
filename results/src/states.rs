//! The result files of `corral states`, and their reader.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use corral_common::count_pairs;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::file_names::CHANNELS_FILE;
use crate::npy::NpyFile;
use crate::run_results::{ResultMetadata, read_records, read_results_manifest};
use crate::table::unescape_label;

/// The `command` in the `run.json` of such a run.
pub const STATES_COMMAND: &str = "states";
/// The key of the [`RecordingFactors`] in its `job`.
pub const FACTORS_KEY: &str = "factors";

/// The mean matrix of each state: float32, `(states, pairs)`.
pub const CENTROIDS_FILE: &str = "centroids.npy";
/// One row for each window of each recording.
pub const STATES_FILE: &str = "states.csv";
/// One row for each recording and state.
pub const OCCUPANCY_FILE: &str = "occupancy.csv";
/// The probability of each next state: float64, `(recordings, states, states)`.
pub const TRANSITIONS_FILE: &str = "transitions.npy";
/// The counts from which [`TRANSITIONS_FILE`] follows: int64, with the same shape.
pub const TRANSITION_COUNTS_FILE: &str = "transition_counts.npy";
/// One row with the quality of the fit.
pub const SCORES_FILE: &str = "scores.csv";
/// The row of [`SCORES_FILE`] for each of several state counts.
pub const COMPARISON_FILE: &str = "comparison.csv";

/// The columns of [`OCCUPANCY_FILE`] after the recording and its factors.
pub const OCCUPANCY_COLUMNS: [&str; 6] = [
    "state",
    "window_count",
    "occupancy",
    "visit_count",
    "mean_dwell_windows",
    "mean_dwell_s",
];

/// Describes the values in the result files. It is stored as `facts` in `run.json`.
#[derive(Clone, Deserialize, Serialize)]
pub struct StatesMetadata {
    /// Describes the matrices that were clustered.
    #[serde(flatten)]
    pub matrices: ResultMetadata,
    /// The names of the recordings, in the order of the tables and of [`TRANSITIONS_FILE`].
    pub recordings: Vec<String>,
}

/// The factors of the study that was clustered.
#[derive(Deserialize, Serialize)]
pub struct RecordingFactors {
    /// The names of the factors.
    #[serde(rename = "factor_names")]
    pub names: Vec<String>,
    /// For each recording, a value for each of `names`.
    #[serde(rename = "factor_values")]
    pub values: Vec<Vec<String>>,
}

/// A row of `channels.csv`.
#[derive(Deserialize)]
pub struct StateChannel {
    /// The channel's label.
    pub label: String,
    /// Its x coordinate, if it is known.
    pub x: Option<f64>,
    /// Its y coordinate, if it is known.
    pub y: Option<f64>,
}

/// A row of [`STATES_FILE`].
#[derive(Deserialize)]
pub struct StateWindow {
    recording: String,
    /// The window's index in its recording.
    pub window: u64,
    /// The start time, if the sample rate is known.
    #[serde(rename = "start_s")]
    pub start_seconds: Option<f64>,
    /// The end time, if the sample rate is known.
    #[serde(rename = "end_s")]
    pub end_seconds: Option<f64>,
    /// The state, unless every pair is NaN.
    pub state: Option<u8>,
    /// The index of the recording's visit that contains the window, if it has a state.
    pub visit: Option<u64>,
}

/// A row of [`OCCUPANCY_FILE`].
#[derive(Deserialize)]
pub struct StateOccupancy {
    recording: String,
    state: u64,
    /// The fraction of the recording's windows that are in the state.
    pub occupancy: f64,
    /// The number of runs of consecutive windows in the state.
    pub visit_count: u64,
    /// The mean number of windows in a visit.
    pub mean_dwell_windows: f64,
    /// The mean duration of a visit.
    #[serde(rename = "mean_dwell_s")]
    pub mean_dwell_seconds: f64,
}

/// The results of a finished `corral states` with one number of states.
pub struct StatesResults {
    /// The run directory.
    pub directory: PathBuf,
    /// The manifest's metadata.
    pub metadata: StatesMetadata,
    /// The recordings' factors.
    pub factors: RecordingFactors,
    /// The rows of `channels.csv`.
    pub channels: Vec<StateChannel>,
    /// The number of states.
    pub state_count: usize,
    /// [`CENTROIDS_FILE`].
    pub centroids: NpyFile,
}

impl StatesResults {
    /// Opens the results in `directory`, and checks that the centroids match the channels.
    pub fn open(directory: &Path) -> Result<Self> {
        let manifest = read_results_manifest(directory)?;
        let describe_error = || format!("{} holds no run of `corral states`", directory.display());
        let metadata =
            StatesMetadata::deserialize(&manifest.metadata).with_context(describe_error)?;
        let factors = RecordingFactors::deserialize(&manifest.job.settings[FACTORS_KEY])
            .with_context(describe_error)?;
        let mut channels: Vec<StateChannel> =
            read_records(&directory.join(CHANNELS_FILE), "channel", false)?;
        for channel in &mut channels {
            channel.label = unescape_label(&channel.label).to_owned();
        }
        let centroids = open_array(directory, CENTROIDS_FILE)?;
        ensure!(
            centroids.covers_shape([1, count_pairs(channels.len()) as u64]),
            "{} has the shape {:?}, but {CHANNELS_FILE} lists {} channels",
            centroids.path.display(),
            centroids.shape,
            channels.len()
        );
        Ok(Self {
            directory: directory.to_owned(),
            metadata,
            factors,
            channels,
            state_count: centroids.shape[0] as usize,
            centroids,
        })
    }

    /// Reads the windows of each recording, in order.
    pub fn read_windows(&self) -> Result<Vec<Vec<StateWindow>>> {
        self.read_grouped_rows(STATES_FILE, |row: &StateWindow| {
            (&row.recording, row.window)
        })
    }

    /// Reads each recording's row for each state.
    pub fn read_occupancy(&self) -> Result<Vec<Vec<StateOccupancy>>> {
        let groups = self.read_grouped_rows(OCCUPANCY_FILE, |row: &StateOccupancy| {
            (&row.recording, row.state)
        })?;
        ensure!(
            groups.iter().all(|rows| rows.len() == self.state_count),
            "{} was edited: it lacks a row for each of {} states in each recording",
            self.directory.join(OCCUPANCY_FILE).display(),
            self.state_count
        );
        Ok(groups)
    }

    /// Reads all of [`TRANSITIONS_FILE`].
    pub fn read_transitions(&self) -> Result<Vec<f64>> {
        open_array(&self.directory, TRANSITIONS_FILE)?.read_values(0..self.count_transitions())
    }

    /// Reads all of [`TRANSITION_COUNTS_FILE`].
    pub fn read_transition_counts(&self) -> Result<Vec<i64>> {
        open_array(&self.directory, TRANSITION_COUNTS_FILE)?
            .read_values(0..self.count_transitions())
    }

    fn count_transitions(&self) -> u64 {
        (self.metadata.recordings.len() * self.state_count.pow(2)) as u64
    }

    /// Groups the rows of a table, which the user may have sorted, by recording. `get_key` returns a
    /// row's recording, and its index in the group.
    fn read_grouped_rows<T: DeserializeOwned>(
        &self,
        file_name: &str,
        get_key: fn(&T) -> (&str, u64),
    ) -> Result<Vec<Vec<T>>> {
        let path = self.directory.join(file_name);
        let names = self.metadata.recordings.iter().map(String::as_str);
        let indices: HashMap<&str, usize> = names.zip(0..).collect();
        let mut groups = Vec::from_iter(self.metadata.recordings.iter().map(|_| Vec::new()));
        let describe_error = || format!("cannot read {}", path.display());
        for row in csv::Reader::from_path(&path)
            .with_context(describe_error)?
            .into_deserialize()
        {
            let row: T = row.with_context(describe_error)?;
            let name = unescape_label(get_key(&row).0);
            let Some(&index) = indices.get(name) else {
                bail!(
                    "{} was edited: the run has no recording {name:?}",
                    path.display()
                );
            };
            groups[index].push(row);
        }
        for rows in &mut groups {
            rows.sort_by_key(|row| get_key(row).1);
        }
        Ok(groups)
    }
}

fn open_array(directory: &Path, file_name: &str) -> Result<NpyFile> {
    let path = directory.join(file_name);
    NpyFile::open(&path)?.with_context(|| format!("{} is missing", path.display()))
}
