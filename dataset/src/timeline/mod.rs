//! Finds the gaps and the sample rate of a recording from its timestamps.
//!
//! A `StepModel` says which steps are regular, and a [`GapFinder`] decides whether another step is
//! a gap. A text table passes it every row, and a binary one the rows that bisection selects.

mod gap_finder;
mod gap_search;
mod rounded_clock;
mod sample_rate;
mod statistics;
mod step_model;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use jiff::civil::{DateTime, Time};

pub use self::gap_finder::{GapFinder, Timing};
pub use self::gap_search::{find_gaps_in_timestamps, find_start_time};
pub use self::sample_rate::{infer_rate_and_gaps, round_sample_rate};
pub use self::statistics::{estimate_step, find_extremes};
pub use self::step_model::{AmbiguousBurstsError, ClockHints};

const MAX_SEGMENTS: usize = 1_000_000;
/// Without jitter, a timestamp that deviates by more than this many frames indicates a gap.
const GAP_TOLERANCE_FRAMES: f64 = 0.5;
const UNIX_EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);

/// The first frame after a gap.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SegmentStart {
    pub frame: u64,
    /// The time since the first frame of the recording, if the file records it.
    pub seconds: Option<f64>,
}

/// A frame index and its time.
#[derive(Clone, Copy)]
pub struct FrameTime {
    pub frame: u64,
    pub time: f64,
}

/// Finds the gaps between a file's blocks, given the first frame of each and its time in seconds.
pub fn find_gaps_between_blocks(block_starts: &[FrameTime], sample_rate: f64) -> Vec<SegmentStart> {
    let mut segment_starts = Vec::new();
    for [previous, next] in block_starts.array_windows() {
        let stored_frames = next.frame as f64 - previous.frame as f64;
        let elapsed_frames = (next.time - previous.time) * sample_rate;
        let is_contiguous = (elapsed_frames - stored_frames).abs() <= GAP_TOLERANCE_FRAMES;
        if !is_contiguous {
            segment_starts.push(SegmentStart {
                frame: next.frame,
                seconds: Some(next.time - block_starts[0].time),
            });
        }
    }
    segment_starts
}

/// Appends `start`, and fails if there are implausibly many gaps.
pub fn push_segment_start(
    segment_starts: &mut Vec<SegmentStart>,
    start: SegmentStart,
) -> Result<()> {
    ensure!(
        segment_starts.len() + 1 < MAX_SEGMENTS,
        "its timestamps have a million gaps by frame {}, so they are not evenly spaced",
        start.frame
    );
    segment_starts.push(start);
    Ok(())
}

/// Parses an ISO 8601 time, with an optional date and offset, into seconds since a fixed origin.
pub fn parse_iso_seconds(text: &str) -> Option<f64> {
    let text = text.trim();
    if !text.contains(':') {
        return None;
    }
    let elapsed = if let Ok(timestamp) = text.parse::<Timestamp>() {
        timestamp.as_duration()
    } else if let Ok(date_time) = text.parse::<DateTime>() {
        date_time.duration_since(UNIX_EPOCH)
    } else {
        text.parse::<Time>().ok()?.duration_since(Time::MIN)
    };
    Some(elapsed.as_secs_f64())
}

#[cfg(test)]
mod tests;
