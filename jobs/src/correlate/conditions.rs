//! Groups the windows by their condition and their time from the event, for `conditions.csv`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use corral_common::format_count;
use corral_coordinator::CommittedOutputs;
use corral_dataset::{count_labels, format_label_counts};
use corral_results::table::{CsvWriter, escape_label};
use corral_results::{CONDITION_COLUMNS, CONDITIONS_FILE};

use super::frame_clock::round_to_nanoseconds;
use super::windows::Windows;

/// A row of `conditions.csv`.
pub struct ConditionRow {
    /// The name of the condition.
    pub condition: String,
    /// The frames from the event to the start of each of `windows`.
    pub offset: i64,
    /// One window of each trial that has one at that time, in order, or the window that pools them.
    pub windows: Vec<u64>,
}

/// Returns the rows by condition and then by time, or none if the windows have no conditions.
pub fn list_condition_rows(windows: &Windows) -> Vec<ConditionRow> {
    let mut groups = BTreeMap::<(&str, i64), Vec<u64>>::new();
    for series in windows.series() {
        let Some(trial) = &series.trial else {
            return Vec::new();
        };
        for index in 0..series.windowing.window_count() {
            let offset = trial.compute_offset(series.windowing.span(index).start);
            let group = groups.entry((&trial.condition, offset)).or_default();
            group.push(series.first_window + index);
        }
    }
    let rows = groups
        .into_iter()
        .map(|((condition, offset), windows)| ConditionRow {
            condition: condition.to_owned(),
            offset,
            windows,
        });
    rows.collect()
}

/// Converts frames from an event to the value of `event_time_s`.
pub fn convert_offset(offset: i64, sample_rate: Option<f64>) -> Option<f64> {
    sample_rate.map(|rate| round_to_nanoseconds(offset as f64 / rate))
}

/// Writes `conditions.csv`, if the windows have conditions.
pub fn write_conditions(
    outputs: &CommittedOutputs,
    windows: &Windows,
    sample_rate: Option<f64>,
) -> Result<()> {
    if !windows.has_conditions() {
        return Ok(());
    }
    let mut table = CsvWriter::create(&outputs.result_path(CONDITIONS_FILE), CONDITION_COLUMNS)?;
    for row in list_condition_rows(windows) {
        let seconds = convert_offset(row.offset, sample_rate);
        let trial_count = row.windows.len() * windows.find_series(row.windows[0]).count_trials();
        table.write_row((escape_label(&row.condition), seconds, trial_count))?;
    }
    table.flush()
}

/// Returns the summary's line on the number of trials in each condition, if there are conditions.
pub fn describe_conditions(windows: &Windows) -> Option<String> {
    let mut trials = BTreeSet::new();
    for series in windows.series() {
        let trial = series.trial.as_ref()?;
        let pooled_events = trial.pooled_trials.iter().map(|&(event, _)| event);
        trials.extend(
            pooled_events
                .chain([trial.event])
                .map(|event| (&*trial.condition, event)),
        );
    }
    let counts = count_labels(trials.iter().map(|&(condition, _)| condition));
    let heading = windows.condition_heading.as_ref();
    Some(format!(
        "{}{}: {}",
        format_count(trials.len() as u64, "trial"),
        heading.map_or_default(|heading| format!(", by {}", heading.escape_debug())),
        format_label_counts(&counts)
    ))
}
