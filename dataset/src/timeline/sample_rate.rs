//! Estimates the sample rate from timestamps that may have gaps and jitter.

use std::ops::Range;

use anyhow::Result;

use super::SegmentStart;
use super::gap_search::{read_leading_timestamps, search_gaps};
use super::step_model::{ClockHints, StepModel};
use crate::storage::Table;

/// The number of timestamps that are averaged to cancel their jitter.
const AVERAGED_TIMESTAMP_COUNT: u64 = 16_384;
/// The longest wait for a batch of frames that a host timestamps on arrival.
const MAX_BATCH_SECONDS: f64 = 1.0;

/// Returns the sample rate and the gaps of a column with each frame's time in seconds.
pub fn infer_rate_and_gaps(
    timestamps: &(dyn Table + 'static),
) -> Result<(Option<f64>, Vec<SegmentStart>)> {
    let frame_count = timestamps.layout().row_count;
    let hints = ClockHints {
        max_batch_interval: Some(MAX_BATCH_SECONDS),
        ..ClockHints::default()
    };
    let Some(model) = StepModel::fit_times(&read_leading_timestamps(timestamps)?, &hints)? else {
        return Ok((None, Vec::new()));
    };
    let segment_starts = search_gaps(timestamps, model, model.step.recip())?;

    // The longest segment gives the most precise rate.
    let mut boundaries = vec![0];
    boundaries.extend(segment_starts.iter().map(|start| start.frame));
    boundaries.push(frame_count);
    let longest_segment = boundaries
        .array_windows()
        .map(|&[start, end]| start..end)
        .max_by_key(|frames| frames.end - frames.start)
        .unwrap_or_default();
    let sample_rate = measure_sample_rate(timestamps, longest_segment)?;
    Ok((Some(sample_rate), segment_starts))
}

/// Returns the rate of `frames`, which have no gap, rounded to the precision that the jitter allows.
fn measure_sample_rate(timestamps: &(dyn Table + 'static), frames: Range<u64>) -> Result<f64> {
    let frame_count = frames.end - frames.start;
    let pair_count = (frame_count / 2).min(AVERAGED_TIMESTAMP_COUNT);
    let head = timestamps.read_column_f64(frames.start..frames.start + pair_count, 0)?;
    let tail = timestamps.read_column_f64(frames.end - pair_count..frames.end, 0)?;
    let spans: Vec<f64> = head
        .iter()
        .zip(tail)
        .map(|(start, end)| end - start)
        .filter(|span| span.is_finite())
        .collect();
    let mean = spans.iter().sum::<f64>() / spans.len() as f64;
    let squared_error: f64 = spans.iter().map(|span| (span - mean).powi(2)).sum();
    let standard_error = squared_error.sqrt() / spans.len() as f64;
    let sample_rate = (frame_count - pair_count) as f64 / mean;
    Ok(round_sample_rate(sample_rate, 4.0 * standard_error / mean))
}

/// Rounds `sample_rate` to the fewest significant digits that are within `relative_tolerance`.
pub fn round_sample_rate(sample_rate: f64, relative_tolerance: f64) -> f64 {
    (0..9)
        .filter_map(|digits| format!("{sample_rate:.digits$e}").parse::<f64>().ok())
        .find(|rounded| (rounded / sample_rate - 1.0).abs() <= relative_tolerance.max(1e-8))
        .unwrap_or(sample_rate)
}
