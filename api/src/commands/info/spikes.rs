//! Formats the metadata of spike times.

use anyhow::Result;
use corral_common::format_thousands;
use corral_dataset::{DEFAULT_SPIKE_SAMPLE_RATE, Recording, Source};
use serde_json::{json, to_string_pretty};

use super::recording::{build_json, format_lines};

/// The properties of a signal that are replaced, or that spike times do not have.
const SIGNAL_PROPERTIES: [&str; 3] = ["samples", "rate", "dtype"];

/// Returns a signal's description, with the spike count and the observed span for its samples.
pub fn describe_spikes(source: &Source, recording: &Recording, as_json: bool) -> Result<String> {
    let spike_count = recording.dataset.shape().row_count;
    let rate = recording.sample_rate.unwrap_or(DEFAULT_SPIKE_SAMPLE_RATE);
    let segments = recording.info.segments.iter();
    let intervals: Vec<[f64; 2]> = segments
        .map(|segment| {
            [segment.frames.start, segment.frames.end].map(|frame| segment.seconds_at(frame, rate))
        })
        .collect();
    if as_json {
        let mut document = build_json(source, recording);
        document["spikes"] = json!(spike_count);
        document["observed_s"] = json!(intervals);
        return Ok(to_string_pretty(&document)?);
    }

    let times = intervals.iter().flatten().copied();
    let [start, end, duration] = [
        times.clone().fold(f64::INFINITY, f64::min),
        times.fold(f64::NEG_INFINITY, f64::max),
        recording.info.count_valid_frames() as f64 / rate,
    ]
    .map(|seconds| (seconds * 1e6).round() / 1e6);
    let mut spike_lines = vec![
        format!("spikes    {}", format_thousands(spike_count)),
        format!("observed  {duration} s, from {start} to {end} s"),
    ];
    if rate != DEFAULT_SPIKE_SAMPLE_RATE {
        spike_lines.push(format!("rate      {rate} Hz"));
    }
    let mut lines = Vec::new();
    for line in format_lines(source, recording) {
        if SIGNAL_PROPERTIES.iter().any(|name| line.starts_with(name)) {
            lines.append(&mut spike_lines);
        } else {
            lines.push(line);
        }
    }
    Ok(lines.join("\n"))
}
