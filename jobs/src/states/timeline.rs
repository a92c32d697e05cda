//! The times of a recording's windows, and which windows follow a gap.

use anyhow::Result;
use corral_results::{RunResults, WindowRecord};
use serde::Deserialize;

use crate::correlate::{Length, SampleRate};

/// The time of one window.
pub struct WindowTime {
    pub start_seconds: Option<f64>,
    pub end_seconds: Option<f64>,
    /// The time for which the window counts in a dwell time: the step, or else its own length.
    pub dwell_seconds: Option<f64>,
    /// Whether it follows the previous window without a gap.
    pub is_continuation: bool,
}

/// The settings of `corral correlate` that position its windows.
#[derive(Deserialize)]
struct WindowSettings {
    window: Option<Length>,
    step: Option<Length>,
}

/// Returns the time of each window of `run`.
pub fn list_window_times(run: &RunResults) -> Result<Vec<WindowTime>> {
    let settings = WindowSettings::deserialize(&run.manifest.job.settings)?;
    let sample_rate = SampleRate(run.metadata.rate_hz);
    let step_frames = match (settings.step, settings.window) {
        (Some(step), _) => Some(sample_rate.to_frames(step, "--step")?),
        (None, Some(window)) => Some((sample_rate.to_frames(window, "--window")? / 2).max(1)),
        (None, None) => None,
    };
    let timeline = Timeline {
        step_frames,
        rate_hz: run.metadata.rate_hz,
        segment_boundaries: &run.metadata.segment_boundaries,
    };
    let mut times = Vec::new();
    for (index, window) in run.windows.iter().enumerate() {
        let frame_count = timeline.count_advanced_frames(window) as f64;
        times.push(WindowTime {
            start_seconds: window.start_seconds,
            end_seconds: window.end_seconds,
            dwell_seconds: timeline.rate_hz.map(|rate| frame_count / rate),
            is_continuation: index > 0 && timeline.is_continuation(&run.windows[index - 1], window),
        });
    }
    Ok(times)
}

struct Timeline<'a> {
    /// `None` if each segment or range is one window.
    step_frames: Option<u64>,
    rate_hz: Option<f64>,
    segment_boundaries: &'a [u64],
}

impl Timeline<'_> {
    /// Returns the distance from the start of `window` to the start of one that continues it.
    fn count_advanced_frames(&self, window: &WindowRecord) -> u64 {
        self.step_frames
            .unwrap_or(window.end.saturating_sub(window.start))
    }

    fn is_continuation(&self, previous: &WindowRecord, window: &WindowRecord) -> bool {
        let frame_count = self.count_advanced_frames(previous);
        let find_segment = |frame| {
            self.segment_boundaries
                .partition_point(|&start| start <= frame)
        };
        // The first release stored no boundaries, so its pauses show only in the times.
        let has_pause = match (previous.start_seconds, window.start_seconds, self.rate_hz) {
            (Some(previous), Some(start), Some(rate)) => {
                ((start - previous) * rate - frame_count as f64).abs() > 0.5
            }
            _ => false,
        };
        window.start.checked_sub(previous.start) == Some(frame_count)
            && find_segment(previous.start) == find_segment(window.start)
            && !has_pause
    }
}
