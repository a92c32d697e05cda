//! Writes the result files of the best fit.

use std::fs::File;
use std::io::Write;

use anyhow::{Context, Result};
use bytemuck::cast_slice;
use corral_common::format_count;
use corral_coordinator::{CommittedOutputs, Summary};
use corral_dataset::{Finding, FindingKind};
use corral_kmeans::NO_CLUSTER;
use corral_results::states::{
    CENTROIDS_FILE, OCCUPANCY_COLUMNS, OCCUPANCY_FILE, SCORES_FILE, STATES_FILE,
    TRANSITION_COUNTS_FILE, TRANSITIONS_FILE,
};
use corral_results::table::{CsvWriter, escape_label};
use corral_results::{CHANNELS_FILE, RECORDING_COLUMN, RunSet, npy};

use super::dynamics::Dynamics;
use super::source::{SourceRecording, StatesSource};
use super::stage::{FitScores, StatesFit};
use crate::variants::round_value;

/// Every file that [`ResultWriter`] writes.
pub const RESULT_FILES: [&str; 7] = [
    CENTROIDS_FILE,
    STATES_FILE,
    OCCUPANCY_FILE,
    TRANSITIONS_FILE,
    TRANSITION_COUNTS_FILE,
    SCORES_FILE,
    CHANNELS_FILE,
];
const STATE_COLUMNS: [&str; 6] = [
    RECORDING_COLUMN,
    "window",
    "start_s",
    "end_s",
    "state",
    "visit",
];
const CHANNEL_COLUMNS: [&str; 5] = ["channel", "label", "x", "y", "recording_count"];
const SCORE_COLUMNS: [&str; 6] = [
    "state_count",
    "window_count",
    "inertia",
    "explained_variance",
    "calinski_harabasz",
    "davies_bouldin",
];

/// Writes the results of one fit.
pub struct ResultWriter<'a> {
    pub outputs: &'a CommittedOutputs<'a>,
    pub source: &'a StatesSource,
    pub fit: &'a StatesFit,
    pub state_count: usize,
}

impl ResultWriter<'_> {
    /// Writes every file, and adds the quality of the fit to `summary`.
    pub fn write_results(&self, summary: &mut Summary) -> Result<()> {
        let pair_count = self.fit.centroids.len() / self.state_count;
        let centroids = cast_slice(&self.fit.centroids);
        self.write_array(
            CENTROIDS_FILE,
            "<f4",
            &[self.state_count, pair_count],
            centroids,
        )?;
        self.write_channels()?;
        self.write_dynamics()?;
        self.write_scores(summary)
    }

    fn write_array(&self, name: &str, dtype: &str, shape: &[usize], values: &[u8]) -> Result<()> {
        let shape: Vec<u64> = shape.iter().map(|&length| length as u64).collect();
        let write_file = || {
            let mut file = File::create(self.outputs.result_path(name))?;
            file.write_all(&npy::encode_header(dtype, &shape))?;
            file.write_all(values)
        };
        write_file().with_context(|| format!("cannot write {name}"))
    }

    fn write_channels(&self) -> Result<()> {
        let path = self.outputs.result_path(CHANNELS_FILE);
        let mut table = CsvWriter::create(&path, CHANNEL_COLUMNS)?;
        for (index, channel) in self.source.channels.iter().enumerate() {
            let record = &channel.record;
            let label = escape_label(&record.label);
            table.write_row((index, label, record.x, record.y, channel.recording_count))?;
        }
        table.flush()
    }

    /// Writes the states, the occupancy and the transitions of each recording.
    fn write_dynamics(&self) -> Result<()> {
        let mut states = CsvWriter::create(&self.outputs.result_path(STATES_FILE), STATE_COLUMNS)?;
        let mut occupancy = self.create_occupancy_table()?;
        let mut probabilities = Vec::new();
        let mut counts = Vec::new();
        let mut remaining_labels = &self.fit.labels[..];
        for recording in &self.source.recordings {
            let (labels, remainder) = remaining_labels.split_at(recording.windows.len());
            remaining_labels = remainder;
            let dynamics = Dynamics::compute(labels, &recording.windows, self.state_count);
            let name = escape_label(&recording.name);
            for (index, window) in recording.windows.iter().enumerate() {
                let visit = dynamics.visits[index];
                let state = visit.map(|_| labels[index]);
                let times = [window.start_seconds, window.end_seconds];
                states.write_row((&name, index, times, state, visit))?;
            }
            write_occupancy_rows(&mut occupancy, recording, &dynamics)?;
            probabilities.extend(dynamics.compute_transition_probabilities());
            counts.extend(dynamics.transition_counts);
        }
        states.flush()?;
        occupancy.flush()?;
        let shape = [
            self.source.recordings.len(),
            self.state_count,
            self.state_count,
        ];
        self.write_array(TRANSITIONS_FILE, "<f8", &shape, cast_slice(&probabilities))?;
        self.write_array(TRANSITION_COUNTS_FILE, "<i8", &shape, cast_slice(&counts))
    }

    fn create_occupancy_table(&self) -> Result<CsvWriter> {
        let runs = RunSet {
            factor_names: self.source.factor_names.clone(),
            runs: Vec::new(),
        };
        let mut columns = runs.list_leading_columns(&OCCUPANCY_COLUMNS);
        columns.extend(OCCUPANCY_COLUMNS.map(str::to_owned));
        CsvWriter::create(&self.outputs.result_path(OCCUPANCY_FILE), columns)
    }

    fn write_scores(&self, summary: &mut Summary) -> Result<()> {
        let FitScores {
            inertia,
            total_inertia,
            davies_bouldin,
        } = self.fit.scores;
        let states = || self.fit.labels.iter().filter(|&&label| label != NO_CLUSTER);
        let window_count = states().count();
        // The states that have windows come first.
        let used_count = states().max().map_or(0, |&label| usize::from(label) + 1);
        let explained_variance = (1.0 - inertia / total_inertia).clamp(0.0, 1.0);
        let calinski_harabasz = match used_count {
            0 | 1 => f64::NAN,
            _ => {
                let freedom_ratio = (window_count - used_count) as f64 / (used_count - 1) as f64;
                freedom_ratio * (total_inertia - inertia) / inertia
            }
        };
        let mut table = CsvWriter::create(&self.outputs.result_path(SCORES_FILE), SCORE_COLUMNS)?;
        let scores = [
            inertia,
            explained_variance,
            calinski_harabasz,
            davies_bouldin,
        ];
        table.write_row((self.state_count, window_count, scores))?;
        table.flush()?;

        summary.lines.push(format!(
            "{:.1}% of the variance is explained by {}; the Davies-Bouldin index is {davies_bouldin:.2}",
            100.0 * explained_variance,
            format_count(self.state_count as u64, "state")
        ));
        if used_count < self.state_count {
            summary.lines.push(format!(
                "the windows have too few distinct matrices, so the centroids are NaN from state {used_count}"
            ));
        }
        if window_count < self.fit.labels.len() {
            let count = format_count((self.fit.labels.len() - window_count) as u64, "window");
            let message = format!("no state in {count}, in which every pair is NaN");
            summary.add_findings([Finding::new(FindingKind::ExcludedData, message)]);
        }
        Ok(())
    }
}

fn write_occupancy_rows(
    table: &mut CsvWriter,
    recording: &SourceRecording,
    dynamics: &Dynamics,
) -> Result<()> {
    let labels = std::iter::once(&recording.name).chain(&recording.factors);
    let leading_cells: Vec<String> = labels.map(|label| escape_label(label)).collect();
    let window_count: u64 = dynamics
        .states
        .iter()
        .map(|totals| totals.window_count)
        .sum();
    for (state, totals) in dynamics.states.iter().enumerate() {
        let visit_count = totals.visit_count as f64;
        // The rounding removes the error of adding the steps.
        let dwell_seconds = round_value(totals.seconds.unwrap_or(f64::NAN) / visit_count);
        table.write_row((
            &leading_cells,
            state,
            totals.window_count,
            totals.window_count as f64 / window_count as f64,
            totals.visit_count,
            totals.window_count as f64 / visit_count,
            dwell_seconds,
        ))?;
    }
    Ok(())
}
