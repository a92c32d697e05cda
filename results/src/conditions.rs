//! Reads the conditions of a run whose windows follow events.

use anyhow::{Result, ensure};
use corral_common::count_pairs;
use serde::Deserialize;

use crate::file_names::{CONDITION_MEANS_FILE, CONDITIONS_FILE};
use crate::npy::NpyFile;
use crate::run_results::{RunResults, read_records};
use crate::table::unescape_label;

/// The last columns of `windows.csv` in a run with conditions.
pub const WINDOW_EVENT_COLUMNS: [&str; 3] = ["event", "condition", "event_time_s"];
/// The columns of `conditions.csv`.
pub const CONDITION_COLUMNS: [&str; 3] = ["condition", "event_time_s", "window_count"];

/// A row of `conditions.csv`.
#[derive(Clone, Deserialize)]
pub struct ConditionRecord {
    /// The name of the condition.
    pub condition: String,
    /// The time from the event to the start of the windows, if the sample rate is known.
    #[serde(rename = "event_time_s")]
    pub event_time_seconds: Option<f64>,
    /// The number of trials that have a window at that time.
    pub window_count: u64,
}

/// A run's results for each condition and time.
pub struct ConditionResults {
    /// The rows of `conditions.csv`: by condition, and then by time.
    pub rows: Vec<ConditionRecord>,
    /// `condition_means.npy`, with a row for each of `rows`, if the run kept its matrices.
    pub means: Option<NpyFile>,
}

impl ConditionResults {
    /// Returns `None` if the run has no conditions.
    pub fn open(results: &RunResults) -> Result<Option<Self>> {
        if !results.has_conditions() {
            return Ok(None);
        }
        let path = results.directory.join(CONDITIONS_FILE);
        // The table has no index column.
        let mut rows: Vec<ConditionRecord> = read_records(&path, "row", false)?;
        for row in &mut rows {
            row.condition = unescape_label(&row.condition).to_owned();
        }
        // The means are in this order, so a sorted table would mislabel them.
        ensure!(
            rows.iter()
                .is_sorted_by_key(|row| (&row.condition, row.event_time_seconds)),
            "{} was sorted or edited: its rows are not in the order of condition and event_time_s\n  \
             help: repeat the run's command to restore it",
            path.display()
        );
        let means = NpyFile::open(&results.directory.join(CONDITION_MEANS_FILE))?;
        let expected_shape = [rows.len(), count_pairs(results.channels.len())].map(|n| n as u64);
        if let Some(means) = &means {
            ensure!(
                means.shape == expected_shape,
                "{} has the shape {:?} instead of {expected_shape:?}",
                means.path.display(),
                means.shape
            );
        }
        Ok(Some(Self { rows, means }))
    }
}
