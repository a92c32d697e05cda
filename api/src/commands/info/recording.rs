//! Formats a recording's metadata.

use std::collections::{BTreeMap, BTreeSet};

use corral_common::format_thousands;
use corral_dataset::{Channel, Recording, Source, count_labels, format_label_counts};
use serde_json::{Value, json};

use crate::terminal::format::format_duration;

/// The length at which a list of names is truncated. `--json` has them all.
const MAX_LISTED_NAMES: usize = 16;

/// Returns the object that `corral info --json` prints.
pub fn build_json(source: &Source, recording: &Recording) -> Value {
    let map_channels = |get_field: fn(&Channel) -> Value| -> Value {
        recording.info.channels.iter().map(get_field).collect()
    };
    let segments: Vec<[u64; 2]> = recording
        .info
        .segments
        .iter()
        .map(|segment| [segment.frames.start, segment.frames.end])
        .collect();
    json!({
        "path": source.path,
        "format": recording.format,
        "channels": recording.info.channels.len(),
        "samples": recording.frame_count(),
        "rate_hz": recording.sample_rate,
        "dtype": recording.encoding.dtype,
        "big_endian": recording.encoding.big_endian,
        "labels": map_channels(|channel| json!(channel.label)),
        "units": map_channels(|channel| json!(channel.unit)),
        "kinds": map_channels(|channel| json!(channel.kind)),
        "positions": map_channels(|channel| json!(channel.position)),
        "left_out": recording.info.excluded_channels,
        "segments": segments,
        "stream": recording.stream,
        "streams": recording.streams,
        "notes": list_notes(recording),
        "findings": recording.info.findings,
        "events": recording.info.events,
        "event_counts": BTreeMap::from_iter(count_event_labels(recording)),
        "start_s": recording.info.segments[0].start_seconds,
    })
}

/// Returns one line for each property that the recording has.
pub fn format_lines(source: &Source, recording: &Recording) -> Vec<String> {
    let channels = &recording.info.channels;
    let sample_rate = match recording.sample_rate {
        Some(rate) => format!(
            "{rate} Hz, so {}",
            format_duration(recording.frame_count() as f64 / rate)
        ),
        None => "not known; give --rate to use times".to_owned(),
    };
    let units: BTreeSet<&String> = channels
        .iter()
        .map(|channel| &channel.unit)
        .filter(|unit| !unit.is_empty())
        .collect();
    let position_count = channels
        .iter()
        .filter(|channel| channel.position.is_some())
        .count();
    let other_streams = recording
        .streams
        .iter()
        .map(|stream| &stream.name)
        .filter(|&name| Some(name) != recording.stream.as_ref());
    let properties = [
        ("file", source.path.display().to_string()),
        ("format", recording.format.to_owned()),
        ("stream", format_names(&recording.stream)),
        ("others", format_names(other_streams)),
        ("channels", format_thousands(channels.len() as u64)),
        ("samples", format_thousands(recording.frame_count())),
        ("gaps", format_nonzero(recording.info.segments.len() - 1)),
        ("rate", sample_rate),
        ("dtype", recording.encoding.to_string()),
        ("unit", format_names(units)),
        (
            "labels",
            format_names(channels.iter().map(|channel| &channel.label)),
        ),
        ("positions", format_nonzero(position_count)),
        (
            "events",
            format_label_counts(&count_event_labels(recording)),
        ),
        ("left out", format_names(&recording.info.excluded_channels)),
        ("note", list_notes(recording).join("; ")),
    ];
    properties
        .into_iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(name, value)| format!("{name:10}{value}"))
        .collect()
}

fn count_event_labels(recording: &Recording) -> Vec<(&str, u64)> {
    count_labels(recording.info.events.iter().map(|event| &*event.label))
}

fn list_notes(recording: &Recording) -> Vec<String> {
    recording
        .info
        .findings
        .iter()
        .map(ToString::to_string)
        .collect()
}

/// Joins the first names, with control characters escaped.
fn format_names<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    let mut names = names.into_iter();
    let mut listed_names: Vec<String> = names
        .by_ref()
        .take(MAX_LISTED_NAMES)
        .map(|name| name.escape_debug().to_string())
        .collect();
    if names.next().is_some() {
        listed_names.push("...".to_owned());
    }
    listed_names.join(", ")
}

fn format_nonzero(count: usize) -> String {
    if count > 0 {
        format_thousands(count as u64)
    } else {
        String::new()
    }
}
