//! Restricts a signal to the time that `--start` and `--duration` select. The reader of spike times
//! applies those flags itself, since they may be all that defines the observed span.

use anyhow::Result;
use corral_common::bail_usage;
use corral_dataset::{Recording, SPIKE_FORMAT_NAME, Segment, Source};

use super::frame_clock::{FrameClock, compute_frame, round_to_nanoseconds};
use super::length::SampleRate;

/// Clips the segments of `recording`, so that no stage uses a frame outside the span of `source`.
/// Frames keep their indices and times.
pub fn clip_to_time_span(recording: &mut Recording, source: &Source) -> Result<()> {
    if !selects_signal_span(recording, source) {
        return Ok(());
    }
    let path = source.path.display();
    let Some(rate) = recording.sample_rate else {
        bail_usage!(
            "--start and --duration need the sampling rate of {path}, which is not known\n  \
             help: give --rate in Hz"
        );
    };
    let options = &source.options;
    let start_seconds = options
        .start_seconds
        .unwrap_or_else(|| FrameClock::new(recording).get_start_seconds());
    let frame_count = (options.duration_seconds.unwrap_or(f64::INFINITY) * rate).round();
    let clip_segment = |segment: &Segment| {
        let first_frame = compute_frame(segment, start_seconds, rate);
        // The casts saturate, so a negative frame becomes 0.
        let start = segment.frames.start.max(first_frame as u64);
        let end = segment.frames.end.min((first_frame + frame_count) as u64);
        (start < end).then(|| Segment {
            frames: start..end,
            start_seconds: segment
                .start_seconds
                .map(|_| segment.seconds_at(start, rate)),
        })
    };
    let segments = Vec::from_iter(recording.info.segments.iter().filter_map(clip_segment));
    if segments.is_empty() {
        bail_usage!(
            "{path} has no valid sample in the span that starts at {start_seconds} s: its samples are {}\n  \
             help: check --start, which is on the file's clock, and --duration",
            format_time_bounds(&recording.info.segments, rate)
        );
    }
    recording.info.segments = segments;
    Ok(())
}

/// Returns the summary's line on the result of [`clip_to_time_span`], if that applies.
pub fn describe_time_span(recording: &Recording, source: &Source) -> Option<String> {
    if !selects_signal_span(recording, source) {
        return None;
    }
    Some(format!(
        "selected: {}, {}",
        SampleRate(recording.sample_rate).format_frames(recording.info.count_valid_frames()),
        format_time_bounds(&recording.info.segments, recording.sample_rate?)
    ))
}

fn selects_signal_span(recording: &Recording, source: &Source) -> bool {
    source.options.has_time_span() && recording.format != SPIKE_FORMAT_NAME
}

/// Formats the earliest and the latest time of `segments`, whose clock may restart.
fn format_time_bounds(segments: &[Segment], sample_rate: f64) -> String {
    let times = segments.iter().flat_map(|segment| {
        [segment.frames.start, segment.frames.end]
            .map(|frame| round_to_nanoseconds(segment.seconds_at(frame, sample_rate)))
    });
    let start = times.clone().fold(f64::INFINITY, f64::min);
    let end = times.fold(f64::NEG_INFINITY, f64::max);
    format!("from {start} s to {end} s")
}
