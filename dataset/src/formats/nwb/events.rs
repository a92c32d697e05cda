//! The tables of intervals and events. Their times are on the session's clock, as those of every
//! series are.

use anyhow::{Context, Result, bail, ensure};

use super::schema::read_ragged_index;
use crate::event::Event;
use crate::finding::{Finding, FindingKind};
use crate::formats::hierarchy::Hierarchy;
use crate::read_options::ReadOptions;

const TRIALS_PATH: &str = "/intervals/trials";
const EPOCHS_PATH: &str = "/intervals/epochs";
const INVALID_TIMES_PATH: &str = "/intervals/invalid_times";
/// Replaces an infinite bound. It is 300 years, and still has a resolution of 2 microseconds.
const MAX_SECONDS: f64 = 1e10;

/// Reads the trials, in the order of their table, with the labels in `label_column` if it is set.
pub fn read_trials(hierarchy: &dyn Hierarchy, label_column: Option<&str>) -> Result<Vec<Event>> {
    ensure!(
        hierarchy.contains(TRIALS_PATH),
        "it has no trials table, {TRIALS_PATH}"
    );
    let mut trials = read_intervals(hierarchy, TRIALS_PATH)?;
    if let Some(column) = label_column {
        let path = format!("{TRIALS_PATH}/{column}");
        ensure!(
            hierarchy.contains(&path),
            "its trials table has no column {column:?}"
        );
        let labels = hierarchy.read_labels(&path)?;
        ensure!(
            labels.len() == trials.len() && !hierarchy.contains(&format!("{path}_index")),
            "{path} does not have one value for each trial"
        );
        for (trial, label) in trials.iter_mut().zip(labels) {
            trial.label = label;
        }
    }
    Ok(trials)
}

/// Reads the events of all tables among `groups`. A table that cannot be read is added to
/// `findings`, unless it is that of the invalid times, on which the result depends.
pub fn read_events(
    hierarchy: &dyn Hierarchy,
    groups: &[String],
    options: &ReadOptions,
    findings: &mut Vec<Finding>,
) -> Result<Vec<Event>> {
    let mut events = Vec::new();
    for path in groups {
        let result = match path.rsplit_once('/') {
            _ if path == INVALID_TIMES_PATH => read_invalid_times(hierarchy),
            Some(("/intervals", _)) => read_intervals(hierarchy, path),
            Some(("/events", name)) => read_instants(hierarchy, path, name),
            _ => continue,
        };
        match result {
            Ok(table) => events.extend(table),
            Err(error) if path == INVALID_TIMES_PATH && !options.keep_invalid => {
                bail!("cannot read {path}: {error:#}\n  help: --keep-invalid ignores that table")
            }
            Err(error) => findings.push(Finding::new(
                FindingKind::ExcludedData,
                format!("the events in {path} are left out: {error:#}"),
            )),
        }
    }
    Ok(events)
}

fn read_invalid_times(hierarchy: &dyn Hierarchy) -> Result<Vec<Event>> {
    let mut events = read_intervals(hierarchy, INVALID_TIMES_PATH)?;
    for (row, event) in events.iter_mut().enumerate() {
        ensure!(
            event.has_valid_times(),
            "row {row} starts at {} s and lasts {} s",
            event.onset_seconds,
            event.duration_seconds
        );
        event.is_invalid = true;
    }
    Ok(events)
}

/// Reads a `TimeIntervals` table. An event's label is its tags, or else the table's name and the
/// row's id. The duration is NaN if the table has no stop time for it.
fn read_intervals(hierarchy: &dyn Hierarchy, path: &str) -> Result<Vec<Event>> {
    let starts = hierarchy.read_numbers(&format!("{path}/start_time"))?;
    if starts.is_empty() {
        return Ok(Vec::new());
    }
    let stops = hierarchy.read_numbers(&format!("{path}/stop_time"))?;
    let ids = hierarchy.read_numbers(&format!("{path}/id"))?;
    ensure!(
        stops.len() == starts.len() && ids.len() == starts.len(),
        "{path} has {} start times, {} stop times and {} ids",
        starts.len(),
        stops.len(),
        ids.len()
    );
    let name = match path {
        TRIALS_PATH => "trial",
        EPOCHS_PATH => "epoch",
        _ => path.rsplit('/').next().unwrap_or(path),
    };
    let mut labels: Vec<_> = ids.iter().map(|id| format!("{name} {id}")).collect();
    if path != TRIALS_PATH
        && let Ok(row_tags) = read_tags(hierarchy, path, ids.len())
    {
        for (label, tags) in labels.iter_mut().zip(row_tags) {
            if !tags.is_empty() {
                *label = tags;
            }
        }
    }
    let events = labels.iter().enumerate().map(|(row, label)| {
        let start = starts[row].clamp(-MAX_SECONDS, MAX_SECONDS);
        let stop = stops[row].clamp(-MAX_SECONDS, MAX_SECONDS);
        Event::new(start, stop - start, label)
    });
    Ok(events.collect())
}

/// Returns the tags of each row, joined by commas.
fn read_tags(hierarchy: &dyn Hierarchy, table: &str, row_count: usize) -> Result<Vec<String>> {
    let path = format!("{table}/tags");
    let tags = hierarchy.read_strings(&path)?;
    let ranges = read_ragged_index(hierarchy, &path, row_count, tags.len() as u64)?;
    let joined_tags = ranges.into_iter().map(|range| tags[range].join(", "));
    Ok(joined_tags.collect())
}

/// Reads an `EventsTable`. An event's label is its annotation, or else the table's `name`.
fn read_instants(hierarchy: &dyn Hierarchy, path: &str, name: &str) -> Result<Vec<Event>> {
    let onsets = hierarchy
        .read_optional_numbers(&format!("{path}/timestamp"))?
        .context("it has no timestamp column")?;
    let durations = hierarchy
        .read_optional_numbers(&format!("{path}/duration"))?
        .unwrap_or_default();
    let annotations = hierarchy
        .read_strings(&format!("{path}/annotation"))
        .unwrap_or_default();
    let events = onsets.iter().enumerate().map(|(row, &onset)| {
        let duration = durations.get(row).filter(|duration| !duration.is_nan());
        let annotation = annotations.get(row).filter(|text| !text.is_empty());
        let label = annotation.map_or(name, String::as_str);
        Event::new(onset, duration.copied().unwrap_or(0.0), label)
    });
    Ok(events.collect())
}
