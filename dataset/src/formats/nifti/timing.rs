//! The repetition time and the start time, from a header and a BIDS sidecar.

use std::cmp::Reverse;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::Value;

use crate::finding::FindingKind;
use crate::formats::candidate::Candidate;
use crate::stream::Stream;

/// The largest relative difference between two values for the same repetition time.
const TOLERANCE: f64 = 1e-3;
/// Of two repetition times that differ by a factor of 1,000, the one in this range is right.
const PLAUSIBLE_SECONDS: Range<f64> = 0.05..50.0;
const EXTENSIONS: [&str; 6] = [".gz", ".nii", ".hdr", ".img", ".dtseries", ".ptseries"];
/// A sidecar can be in the directory of the data type, the session, the subject or the dataset.
const MAX_INHERITANCE_LEVELS: usize = 4;

/// The distance between two volumes, as a header gives it.
#[derive(Clone, Copy)]
pub enum TimeStep {
    Missing,
    WithoutUnit(f64),
    Time {
        length: f64,
        units_per_second: f64,
    },
    /// The volumes are frequencies, or something else that is not a time.
    OtherUnit,
}

/// The time of the first volume, `toffset`. It has the unit of the [`TimeStep`].
pub struct TimeOffset {
    pub value: f64,
    /// `None` if the header states no unit of time.
    pub units_per_second: Option<f64>,
}

/// Call this after [`set_sample_rate`]: if the rate shows that the header's unit is wrong, or
/// supplies it, that applies to `offset` too.
pub fn set_start_time(file: &Candidate, stream: &mut Stream, step: TimeStep, offset: TimeOffset) {
    if offset.value == 0.0 || stream.table.layout().row_count == 1 {
        return;
    }
    let implied_unit = match (step, stream.sample_rate.or(file.options.sample_rate)) {
        (TimeStep::Time { length, .. } | TimeStep::WithoutUnit(length), Some(rate)) => {
            let is_match = |units: &f64| (length * rate / units - 1.0).abs() <= TOLERANCE;
            [1.0, 1e3, 1e6].into_iter().find(is_match)
        }
        _ => None,
    };
    match implied_unit.or(offset.units_per_second) {
        Some(units_per_second) => stream.start_seconds = offset.value / units_per_second,
        None => {
            let message = format!(
                "toffset is {} without a unit of time, so times count from the first volume",
                offset.value
            );
            stream.add_finding(FindingKind::Assumption, message);
        }
    }
}

/// Sets the rate. If the file does not settle it, there is none, and a finding says why. Whatever
/// needs a rate then fails, and asks for it.
pub fn set_sample_rate(file: &Candidate, stream: &mut Stream, step: TimeStep) -> Result<()> {
    if let TimeStep::Time {
        length,
        units_per_second,
    } = step
    {
        stream.sample_rate = Some(units_per_second / length);
    }
    // A single volume is a mask, an atlas or a part of a series.
    if stream.table.layout().row_count == 1 || file.options.sample_rate.is_some() {
        return Ok(());
    }
    for path in list_sidecars(file) {
        let name = path.file_name().unwrap_or_default().display();
        match parse_repetition_time(&file.read_text(&path)?) {
            Ok(None) => continue,
            Ok(Some(seconds)) => apply_sidecar(stream, step, seconds, &name.to_string()),
            Err(reason) => clear_sample_rate(stream, &format!("{name} {reason}")),
        }
        return Ok(());
    }
    match step {
        TimeStep::Time { .. } => {}
        TimeStep::Missing => clear_sample_rate(stream, "the header does not give it"),
        TimeStep::WithoutUnit(length) => {
            clear_sample_rate(stream, &format!("the header gives {length} without a unit"));
        }
        TimeStep::OtherUnit => clear_sample_rate(stream, "the header's unit is not a time"),
    }
    Ok(())
}

fn clear_sample_rate(stream: &mut Stream, reason: &str) {
    stream.sample_rate = None;
    let message = format!("the repetition time is not known: {reason}");
    stream.add_finding(FindingKind::Inconsistent, message);
}

fn apply_sidecar(stream: &mut Stream, step: TimeStep, seconds: f64, name: &str) {
    let is_equal = |length: f64| (length / seconds - 1.0).abs() <= TOLERANCE;
    match step {
        TimeStep::Time {
            length,
            units_per_second,
        } => {
            let header_seconds = length / units_per_second;
            let values = format!("the header gives {header_seconds} s, and {name} {seconds} s");
            if is_equal(header_seconds) {
                return;
            }
            let has_wrong_unit = (is_equal(header_seconds * 1e3) || is_equal(header_seconds / 1e3))
                && PLAUSIBLE_SECONDS.contains(&seconds);
            if !has_wrong_unit {
                return clear_sample_rate(stream, &values);
            }
            let message = format!("the repetition time is taken as {seconds} s: {values}");
            stream.add_finding(FindingKind::Inconsistent, message);
        }
        TimeStep::WithoutUnit(length) if !is_equal(length) && !is_equal(length / 1e3) => {
            let values =
                format!("the header gives {length} without a unit, and {name} {seconds} s");
            return clear_sample_rate(stream, &values);
        }
        TimeStep::WithoutUnit(_) | TimeStep::Missing | TimeStep::OtherUnit => {}
    }
    stream.sample_rate = Some(seconds.recip());
}

/// Returns the time in seconds, if the sidecar has one, or else what is wrong with the sidecar.
fn parse_repetition_time(text: &str) -> Result<Option<f64>, String> {
    let sidecar: Value =
        serde_json::from_str(text).map_err(|error| format!("is not valid JSON ({error})"))?;
    match &sidecar["RepetitionTime"] {
        Value::Null if sidecar["VolumeTiming"].is_null() => Ok(None),
        Value::Null => Err("has VolumeTiming instead, for unevenly spaced volumes".to_owned()),
        value => match value.as_f64().or_else(|| value.as_str()?.parse().ok()) {
            Some(seconds) if seconds.is_normal() && seconds > 0.0 => Ok(Some(seconds)),
            _ => Err(format!("has the RepetitionTime {value}")),
        },
    }
}

/// Returns the path of the sidecar that has the name of the image at `path`.
pub fn get_sidecar_path(path: &Path) -> PathBuf {
    let mut stem = path
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned();
    for extension in EXTENSIONS {
        if stem.to_ascii_lowercase().ends_with(extension) {
            stem.truncate(stem.len() - extension.len());
        }
    }
    path.with_file_name(stem + ".json")
}

/// Lists the sidecars that apply, the most specific first. In a BIDS dataset these include those
/// up to its root that have the image's suffix and some of its entities, as `task-rest_bold.json`.
fn list_sidecars(file: &Candidate) -> Vec<PathBuf> {
    let own_path = get_sidecar_path(file.path);
    let own_name = own_path.file_name().unwrap_or_default().to_string_lossy();
    // The last part is the suffix, and no other part has its extension.
    let own_parts: Vec<&str> = own_name.split('_').collect();
    let mut paths = vec![own_path.clone()];
    let directories = || file.path.ancestors().skip(1).take(MAX_INHERITANCE_LEVELS);
    if own_name.starts_with("sub-")
        && let Some(subject_level) = directories().position(|path| path.ends_with(own_parts[0]))
    {
        for directory in directories().take(subject_level + 2) {
            let mut names = file.list_directory(directory).unwrap_or_default();
            names.retain(|name| {
                name.ends_with(".json") && name.split('_').all(|part| own_parts.contains(&part))
            });
            names.sort_by_key(|name| (Reverse(name.split('_').count()), name.clone()));
            paths.extend(names.iter().map(|name| directory.join(name)));
        }
    }
    paths.retain(|path| path.is_file());
    paths
}
