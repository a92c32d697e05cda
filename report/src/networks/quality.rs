//! The tables of channels and windows that have quality problems.

use corral_common::{RunState, format_count};
use corral_results::RunResults;
use corral_signal::LINE_NOISE_WARNING_FRACTION;
use serde_json::{Value, json};

use super::nodes::truncate_label;
use super::timeline::get_time_span;

const MAX_FLAGGED_ROWS: usize = 200;

/// Returns a row for each flagged channel. An unfinished run has not counted the causes yet, so only
/// `nan_window_counts` shows its dead channels.
pub fn list_flagged_channels(results: &RunResults, nan_window_counts: &[usize]) -> Vec<Value> {
    let mut rows = Vec::new();
    for (channel, &nan_window_count) in results.channels.iter().zip(nan_window_counts) {
        let cause_counts = [
            channel.constant_window_count,
            channel.non_finite_window_count,
            channel.clipped_window_count,
        ];
        let has_line_noise = channel
            .line_noise
            .is_some_and(|fraction| fraction > LINE_NOISE_WARNING_FRACTION);
        if nan_window_count > 0 || cause_counts != [0; 3] || has_line_noise {
            let [constant, non_finite, clipped] =
                cause_counts.map(|count| is_finished(results).then_some(count));
            let label = truncate_label(&channel.label);
            rows.push(json!([
                label,
                nan_window_count,
                constant,
                non_finite,
                clipped,
                channel.line_noise
            ]));
        }
    }
    rows
}

/// Returns a row for each flagged window.
pub fn list_flagged_windows(results: &RunResults) -> Vec<Value> {
    let mut rows = Vec::new();
    for (index, window) in results.windows.iter().enumerate() {
        if window.nan_channel_count > 0 || window.clipped_channel_count > 0 {
            let [start_time, _] = get_time_span(window);
            rows.push(json!([
                index,
                start_time,
                window.nan_channel_count,
                window.clipped_channel_count
            ]));
        }
    }
    rows
}

/// Keeps the first [`MAX_FLAGGED_ROWS`] rows. If there were more, returns a note that says so.
pub fn truncate_flagged_rows(rows: &mut Vec<Value>, noun: &str) -> Option<String> {
    if rows.len() <= MAX_FLAGGED_ROWS {
        return None;
    }
    let omitted_count = (rows.len() - MAX_FLAGGED_ROWS) as u64;
    rows.truncate(MAX_FLAGGED_ROWS);
    let omitted = format_count(omitted_count, &format!("more flagged {noun}"));
    Some(format!(
        "The table of flagged {noun}s leaves out {omitted}."
    ))
}

fn is_finished(results: &RunResults) -> bool {
    results.manifest.state == RunState::Done
}

/// Returns the findings of an unfinished run, which has stored none.
pub fn describe_unfinished_run(results: &RunResults, nan_window_counts: &[usize]) -> Vec<String> {
    let reason = match results.manifest.state {
        RunState::Done => return Vec::new(),
        RunState::Running => "is still running, or was killed",
        RunState::Failed => "failed",
        RunState::Cancelled => "was cancelled",
        RunState::Interrupted => "was interrupted",
    };
    let windows = format_count(results.windows.len() as u64, "window");
    let mut findings = vec![format!(
        "unfinished: the run {reason}; this page shows its first {windows}"
    )];
    let nan_channel_count = nan_window_counts.iter().filter(|&&count| count > 0).count();
    if nan_channel_count > 0 {
        let channels = format_count(nan_channel_count as u64, "channel");
        findings.push(format!(
            "NaN in some windows: {channels}, listed under Flagged channels"
        ));
    }
    findings
}
