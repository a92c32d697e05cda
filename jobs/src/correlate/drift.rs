//! Detects a linear trend within windows, such as photobleaching, from a few frames.

use std::ops::Range;

use anyhow::Result;
use corral_common::format_count;
use corral_dataset::{Dataset, Finding, FindingKind, Recording};
use corral_signal::compute_trend_fraction;
use rayon::prelude::*;

use super::windows::Windows;

const MAX_SAMPLED_WINDOWS: u64 = 4;
/// Each sampled window contributes this many evenly spaced frames, if it has them.
const FRAMES_PER_WINDOW: u64 = 32;
/// In fewer frames, noise too often looks like a trend.
const MIN_WINDOW_FRAMES: u64 = 16;
/// Reading may decode one frame of the recording in this many, or else this many bytes.
const FRAMES_PER_DECODED_FRAME: u64 = 16;
const ALLOWED_DECODED_BYTES: u64 = 4 << 20;
/// Reading a whole window of this size is cheaper than reading the sampled frames one by one.
const MAX_SINGLE_READ_BYTES: u64 = 128 << 10;
/// If two channels both have this fraction, the trend alone gives them an |r| of the same value.
const MIN_TREND_FRACTION: f64 = 0.25;
/// At least one channel in this many must drift, and at least two.
const CHANNELS_PER_DRIFTING_CHANNEL: usize = 10;

/// Returns a finding if enough channels drift within the sampled windows to raise |r|.
pub fn detect_drift(recording: &Recording, windows: &Windows) -> Result<Option<Finding>> {
    let channel_count = recording.info.channels.len();
    let column_count = recording.dataset.shape().column_count;
    let sampled_windows = choose_windows(&*recording.dataset, windows);
    // The job waits for this, and a read may decode a whole chunk.
    let dataset = &*recording.dataset;
    let window_values: Vec<Result<Vec<f64>>> = sampled_windows
        .par_iter()
        .map(|frames| read_spaced_frames(dataset, frames))
        .collect();
    let mut fraction_sums = vec![0.0; channel_count];
    for values in window_values {
        let values = values?;
        for (channel, sum) in fraction_sums.iter_mut().enumerate() {
            let column = values[channel..].iter().step_by(column_count);
            let samples: Vec<f64> = column.copied().collect();
            *sum += compute_trend_fraction(&samples).unwrap_or(0.0);
        }
    }
    let min_sum = MIN_TREND_FRACTION * sampled_windows.len() as f64;
    let drifting_count = fraction_sums.iter().filter(|&&sum| sum > min_sum).count();
    if drifting_count < (channel_count / CHANNELS_PER_DRIFTING_CHANNEL).max(2) {
        return Ok(None);
    }
    let message = format!(
        "drift: a linear trend is over a quarter of the variance of {}, in the {} checked: \
         that raises |r|; add --highpass or --detrend",
        format_count(drifting_count as u64, "channel"),
        format_count(sampled_windows.len() as u64, "window")
    );
    Ok(Some(Finding::new(FindingKind::Drift, message)))
}

/// Returns the frames of evenly spaced windows: as many as are cheap to sample, which may be none.
fn choose_windows(dataset: &dyn Dataset, windows: &Windows) -> Vec<Range<u64>> {
    let shape = dataset.shape();
    let allowed_frames = (shape.row_count / FRAMES_PER_DECODED_FRAME)
        .max(ALLOWED_DECODED_BYTES / shape.row_bytes() as u64)
        .max(FRAMES_PER_WINDOW);
    let count_touched_frames = |frames_per_read: u64| {
        let window_frames = windows.longest_windowing().length();
        frames_per_read
            .saturating_mul(FRAMES_PER_WINDOW)
            .min(window_frames.saturating_add(frames_per_read))
            .min(shape.row_count)
    };
    if count_touched_frames(dataset.chunk_rows()) > allowed_frames {
        return Vec::new();
    }
    let frames_per_read = dataset.chunk_rows().max(dataset.efficient_row_count());
    let window_count = windows.window_count();
    let sampled_count = (allowed_frames / count_touched_frames(frames_per_read))
        .clamp(1, MAX_SAMPLED_WINDOWS)
        .min(window_count);
    (0..sampled_count)
        .map(|index| (2 * index + 1) * window_count / (2 * sampled_count))
        .map(|window| windows.window_span(window).frames)
        .filter(|frames| frames.end - frames.start >= MIN_WINDOW_FRAMES)
        .collect()
}

/// Reads up to [`FRAMES_PER_WINDOW`] evenly spaced frames of `window`, row-major.
fn read_spaced_frames(dataset: &dyn Dataset, window: &Range<u64>) -> Result<Vec<f64>> {
    let window_frames = window.end - window.start;
    let frame_count = window_frames.min(FRAMES_PER_WINDOW);
    let shape = dataset.shape();
    let row_bytes = shape.row_bytes();
    let offsets = (0..frame_count).map(|index| (2 * index + 1) * window_frames / (2 * frame_count));
    let mut bytes = vec![0; frame_count as usize * row_bytes];
    let rows = bytes.chunks_exact_mut(row_bytes);
    if window_frames * row_bytes as u64 <= MAX_SINGLE_READ_BYTES {
        let mut window_bytes = vec![0; window_frames as usize * row_bytes];
        dataset.read_rows(window.clone(), &mut window_bytes)?;
        for (row, offset) in rows.zip(offsets) {
            row.copy_from_slice(&window_bytes[offset as usize * row_bytes..][..row_bytes]);
        }
    } else {
        for (row, offset) in rows.zip(offsets) {
            let frame = window.start + offset;
            dataset.read_rows(frame..frame + 1, row)?;
        }
    }
    let mut values = vec![0.0; frame_count as usize * shape.column_count];
    shape.dtype.convert_to_f64(&bytes, &mut values);
    Ok(values)
}
