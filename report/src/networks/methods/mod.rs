//! The methods paragraph, which states a run's settings in the terms of a journal article.

mod measure;
mod network;
mod preprocessing;

use corral_common::format_count;
use corral_dataset::DEFAULT_SPIKE_SAMPLE_RATE;
use serde_json::Value;

use super::origin::OriginRun;
use super::window_reader::WindowReader;

/// Describes the analysis. Without `origin`, only the windows and the networks are known.
pub fn write_methods(reader: &WindowReader, origin: Option<&OriginRun>) -> String {
    let writer = MethodsWriter {
        reader,
        settings: origin.map_or(&Value::Null, OriginRun::get_settings),
        summary: origin.map_or(&[], |origin| &origin.manifest.summary),
    };
    let sentences = [
        Some(writer.describe_input()),
        writer.describe_atlas(),
        writer.describe_baseline(),
        writer.describe_censoring(),
        writer.describe_detrending(),
        writer.describe_filters(),
        writer.describe_confounds(),
        writer.describe_reference(),
        writer.describe_spike_detection(),
        writer.describe_inactive_channels(),
        writer.describe_trials(),
        Some(writer.describe_measure()),
        writer.describe_spectra(),
        writer.describe_taper(),
        writer.describe_lags(),
        writer.describe_fisher_z(),
        writer.describe_surrogates(),
        Some(writer.describe_rule()),
        writer.describe_metrics(),
        writer.describe_waves(),
        writer.describe_burst_detection(),
    ];
    Vec::from_iter(sentences.into_iter().flatten()).join(" ")
}

/// Joins `items` as in "a, b and c".
fn format_list(items: &[String]) -> String {
    match items {
        [others @ .., last] if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => items.concat(),
    }
}

/// Formats `value` with at most 6 decimals.
fn format_decimal(value: f64) -> String {
    ((value * 1e6).round() / 1e6).to_string()
}

/// Formats a duration in seconds, or in milliseconds if it is below 1 s.
fn format_seconds(seconds: f64) -> String {
    if seconds.abs() < 1.0 {
        format!("{} ms", format_decimal(seconds * 1e3))
    } else {
        format!("{} s", format_decimal(seconds))
    }
}

struct MethodsWriter<'a> {
    reader: &'a WindowReader<'a>,
    /// The settings and the summary of `corral correlate`.
    settings: &'a Value,
    summary: &'a [String],
}

impl MethodsWriter<'_> {
    fn format_frames(&self, frame_count: u64) -> String {
        match self.reader.results.metadata.rate_hz {
            Some(rate) => format_seconds(frame_count as f64 / rate),
            None => format_count(frame_count, "sample"),
        }
    }

    /// Formats a stored length, which is a number of samples or has `seconds`.
    fn format_length(&self, length: &Value) -> Option<String> {
        match length.as_u64() {
            Some(frame_count) => Some(self.format_frames(frame_count)),
            None => length["seconds"].as_f64().map(format_seconds),
        }
    }

    /// Returns the rest of the summary's line that starts with `prefix`.
    fn find_summary_line(&self, prefix: &str) -> Option<&str> {
        self.summary
            .iter()
            .find_map(|line| line.strip_prefix(prefix))
    }

    fn describe_input(&self) -> String {
        let results = self.reader.results;
        let channels = format_count(results.channels.len() as u64, "channel");
        let sampling = match results.metadata.rate_hz {
            Some(rate) if rate != DEFAULT_SPIKE_SAMPLE_RATE => {
                format!(", sampled at {} Hz,", format_decimal(rate))
            }
            _ => String::new(),
        };
        let version = &results.manifest.corral_version;
        format!("Data from {channels}{sampling} were analysed with corral {version}.")
    }
}
