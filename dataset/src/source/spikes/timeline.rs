//! Chooses the observed intervals of spike times, and numbers their frames.
//!
//! A frame's index is its tick, so that sample numbers in `--ranges` and `windows.csv` are the
//! file's. There are two exceptions. Frames count from the first observed tick if that is negative,
//! or if ticks are too large for an `f64`. Trials whose clock restarts follow one another.

use std::ops::Range;
use std::path::Path;

use anyhow::Result;
use corral_common::{bail_usage, format_count};

use super::clock::{MAX_TICK, SpikeClock};
use crate::finding::{Finding, FindingKind};
use crate::read_options::ReadOptions;
use crate::segment::{Segment, exclude_frames, find_invalid_frames, merge_ranges};
use crate::spike_file::SpikeFile;

/// The largest frame index that an `f64` represents exactly.
const MAX_FRAME: i64 = 1 << 53;

/// The segments of a recording of spike times, and the mapping from ticks to their frames.
#[derive(Default)]
pub struct SpikeTimeline {
    /// In order. There is at least one.
    pub segments: Vec<Segment>,
    pub findings: Vec<Finding>,
    trials: Vec<TrialFrames>,
}

#[derive(Clone)]
struct TrialFrames {
    /// A frame's index minus its tick.
    frame_offset: i64,
    /// The indices of the segments that may hold the trial's spikes.
    segment_indices: Range<usize>,
}

/// The bounds from `--start` and `--duration`, in ticks.
struct RequestedSpan {
    start: Option<i64>,
    end: Option<i64>,
}

impl RequestedSpan {
    /// `--duration` alone counts from 0.
    fn new(options: &ReadOptions, clock: &SpikeClock) -> Self {
        let to_tick = |seconds| clock.convert_seconds(seconds);
        let start = options.start_seconds.map(to_tick);
        match options.duration_seconds.map(to_tick) {
            Some(duration) => Self {
                start: Some(start.unwrap_or(0)),
                end: Some((start.unwrap_or(0) + duration).min(MAX_TICK)),
            },
            None => Self { start, end: None },
        }
    }

    /// Returns the part of `ticks` within the bounds, unless it is empty.
    fn clip_range(&self, ticks: Range<i64>) -> Option<Range<i64>> {
        let start = ticks.start.max(self.start.unwrap_or(i64::MIN));
        let end = ticks.end.min(self.end.unwrap_or(i64::MAX));
        (start < end).then_some(start..end)
    }

    /// Returns the bounds, of which `extent` supplies the missing ones, unless they are empty.
    fn complete_with(&self, extent: &Option<Range<i64>>) -> Option<Range<i64>> {
        let start = self.start.or(extent.as_ref().map(|ticks| ticks.start))?;
        let end = self.end.or(extent.as_ref().map(|ticks| ticks.end))?;
        (start < end).then_some(start..end)
    }

    fn clip_segment(&self, segment: &Segment, clock: &SpikeClock) -> Option<Segment> {
        let first_frame = segment.frames.start;
        let first_tick = clock.convert_seconds(segment.seconds_at(first_frame, clock.sample_rate));
        let end_tick = first_tick.saturating_add_unsigned(segment.frame_count());
        let ticks = self.clip_range(first_tick..end_tick)?;
        let [start, end] =
            [ticks.start, ticks.end].map(|tick| first_frame + tick.abs_diff(first_tick));
        Some(Segment {
            frames: start..end,
            start_seconds: segment
                .start_seconds
                .map(|_| segment.seconds_at(start, clock.sample_rate)),
        })
    }
}

impl SpikeTimeline {
    /// The span is the file's intervals within `--start` and `--duration`, or else those flags,
    /// or else from the first spike to the last.
    pub fn new(
        path: &Path,
        file: &SpikeFile,
        clock: &SpikeClock,
        options: &ReadOptions,
    ) -> Result<Self> {
        let requested = RequestedSpan::new(options, clock);
        let mut timeline = Self::default();
        let mut is_inferred = false;
        if let Some(segments) = &file.signal_segments {
            let segments = segments.iter();
            timeline.push_trial(
                0,
                segments.filter_map(|segment| requested.clip_segment(segment, clock)),
            );
        } else if let Some(intervals) = &file.observed_intervals {
            let intervals = intervals
                .iter()
                .map(|times| clock.convert_time(times.start)..clock.convert_time(times.end))
                .filter_map(|ticks| requested.clip_range(ticks));
            timeline.push_intervals(path, &merge_ranges(intervals.collect()), clock)?;
        } else if let Some(intervals) = &file.trial_intervals {
            for times in intervals {
                let ticks = clock.convert_time(times.start)..clock.convert_time(times.end);
                timeline.push_intervals(path, requested.clip_range(ticks).as_slice(), clock)?;
            }
        } else {
            is_inferred = timeline.push_extents(path, file, &requested, clock)?;
        }
        if timeline.segments.is_empty() {
            let stated_span = describe_stated_span(file, clock);
            bail_usage!(
                "{} has no observed time to analyse{stated_span}\n  \
                 help: check --start and --duration; --duration alone counts from 0",
                path.display()
            );
        }
        if is_inferred {
            let bounds = match (file.trial_extents.len(), requested.start) {
                (1, None) => "from the first spike to the last",
                (1, Some(_)) => "from --start to the last spike",
                _ => "within each trial from its first spike, or --start, to its last spike",
            };
            let message = format!(
                "the observed span is taken to run {bounds}, {}; --start and --duration give the true span",
                timeline.describe_span(clock.sample_rate)
            );
            let finding = Finding::new(FindingKind::Assumption, message);
            timeline.findings.push(finding);
        }
        if !options.keep_invalid {
            timeline.exclude_invalid_time(path, file, clock.sample_rate)?;
        }
        Ok(timeline)
    }

    /// Adds the segments of a file that states no intervals. Returns whether a bound is a spike.
    fn push_extents(
        &mut self,
        path: &Path,
        file: &SpikeFile,
        requested: &RequestedSpan,
        clock: &SpikeClock,
    ) -> Result<bool> {
        let mut extents = Vec::new();
        for extent in &file.trial_extents {
            extents.push(extent.as_ref().map(|times| {
                clock.convert_time(*times.start())..clock.convert_time(*times.end()) + 1
            }));
        }
        let mut sorted_extents: Vec<Range<i64>> = extents.iter().flatten().cloned().collect();
        sorted_extents.sort_by_key(|ticks| ticks.start);
        let share_clock = sorted_extents.len() > 1
            && sorted_extents
                .array_windows()
                .all(|[previous, next]| previous.end <= next.start);
        if share_clock {
            let intervals: Vec<_> = sorted_extents
                .into_iter()
                .filter_map(|ticks| requested.clip_range(ticks))
                .collect();
            self.push_intervals(path, &intervals, clock)?;
            self.trials = vec![self.trials[0].clone(); extents.len()];
            let message = "the trials follow one another on one clock, so each is taken to run from its first spike to its last";
            self.findings
                .push(Finding::new(FindingKind::Assumption, message));
            return Ok(false);
        }
        for extent in &extents {
            self.push_intervals(path, requested.complete_with(extent).as_slice(), clock)?;
        }
        Ok(requested.end.is_none())
    }

    /// Adds a trial that was observed in `intervals`, which are sorted and disjoint ticks.
    fn push_intervals(
        &mut self,
        path: &Path,
        intervals: &[Range<i64>],
        clock: &SpikeClock,
    ) -> Result<()> {
        let start = intervals.first().map_or(0, |ticks| ticks.start);
        let end = intervals.last().map_or(0, |ticks| ticks.end);
        let frames_are_ticks = self.segments.is_empty() && start >= 0 && end <= MAX_FRAME;
        let frame_offset = if frames_are_ticks {
            0
        } else {
            self.frame_count() as i64 - start
        };
        if start <= -MAX_TICK || end >= MAX_TICK || end + frame_offset > MAX_FRAME {
            bail_usage!(
                "the times in {} run from {:e} to {:e} s, which exceeds the limit of 2^53 samples at {} Hz\n  \
                 help: check --time-unit, or give --start and --duration, or a lower --rate",
                path.display(),
                start as f64 / clock.sample_rate,
                end as f64 / clock.sample_rate,
                clock.sample_rate
            );
        }
        let segments = intervals.iter().map(|ticks| Segment {
            frames: (ticks.start + frame_offset) as u64..(ticks.end + frame_offset) as u64,
            start_seconds: Some(ticks.start as f64 / clock.sample_rate),
        });
        self.push_trial(frame_offset, segments);
        Ok(())
    }

    fn push_trial(&mut self, frame_offset: i64, segments: impl IntoIterator<Item = Segment>) {
        let first_index = self.segments.len();
        self.segments.extend(segments);
        self.trials.push(TrialFrames {
            frame_offset,
            segment_indices: first_index..self.segments.len(),
        });
    }

    /// Removes the frames that the file's invalid events cover.
    fn exclude_invalid_time(
        &mut self,
        path: &Path,
        file: &SpikeFile,
        sample_rate: f64,
    ) -> Result<()> {
        let invalid_frames = find_invalid_frames(&self.segments, &file.events, sample_rate);
        if invalid_frames.is_empty() {
            return Ok(());
        }
        let invalid_frame_count: u64 = invalid_frames
            .iter()
            .map(|frames| frames.end - frames.start)
            .sum();
        let segments = std::mem::take(&mut self.segments);
        for trial in std::mem::take(&mut self.trials) {
            let segments = &segments[trial.segment_indices];
            let valid = exclude_frames(segments, invalid_frames.clone(), Some(sample_rate));
            self.push_trial(trial.frame_offset, valid);
        }
        if self.segments.is_empty() {
            bail_usage!(
                "{} marks all of its observed time as invalid\n  help: --keep-invalid ignores its annotations",
                path.display()
            );
        }
        let message = format!(
            "the file marks {} s as invalid, and that time is left out",
            round_seconds(invalid_frame_count as f64 / sample_rate)
        );
        self.findings
            .push(Finding::new(FindingKind::InvalidTime, message));
        Ok(())
    }

    /// Returns the end of the last segment.
    pub fn frame_count(&self) -> u64 {
        self.segments.last().map_or(0, |segment| segment.frames.end)
    }

    /// Returns `None` for a spike outside the observed time of its `trial`. A spike exactly at the
    /// end of a segment is assigned to its last frame.
    pub fn find_frame(&self, trial: usize, tick: i64) -> Option<u64> {
        let trial = &self.trials[trial];
        let frame = u64::try_from(tick + trial.frame_offset).ok()?;
        let segments = &self.segments[trial.segment_indices.clone()];
        let preceding_count = segments.partition_point(|segment| segment.frames.start <= frame);
        let end = segments[..preceding_count].last()?.frames.end;
        (frame <= end).then(|| frame.min(end - 1))
    }

    pub fn describe_span(&self, sample_rate: f64) -> String {
        describe_segments(&self.segments, sample_rate)
    }
}

/// Returns a clause with the bounds of the intervals that `file` states, or an empty string.
fn describe_stated_span(file: &SpikeFile, clock: &SpikeClock) -> String {
    let to_seconds = |time| clock.convert_time(time) as f64 / clock.sample_rate;
    let intervals = file
        .observed_intervals
        .as_ref()
        .or(file.trial_intervals.as_ref());
    let span = match (&file.signal_segments, intervals) {
        (Some(segments), _) => describe_segments(segments, clock.sample_rate),
        (_, Some(intervals)) if !intervals.is_empty() => describe_bounds(
            intervals
                .iter()
                .map(|times| to_seconds(times.start)..to_seconds(times.end)),
        ),
        _ => return String::new(),
    };
    format!(": its observed span is {span}")
}

fn describe_segments(segments: &[Segment], sample_rate: f64) -> String {
    describe_bounds(segments.iter().map(|segment| {
        let Range { start, end } = segment.frames;
        segment.seconds_at(start, sample_rate)..segment.seconds_at(end, sample_rate)
    }))
}

/// Formats the earliest and the latest time of `intervals`, which are in seconds.
fn describe_bounds(intervals: impl ExactSizeIterator<Item = Range<f64>>) -> String {
    let interval_count = intervals.len() as u64;
    let mut start = f64::INFINITY;
    let mut end = f64::NEG_INFINITY;
    for interval in intervals {
        start = start.min(interval.start);
        end = end.max(interval.end);
    }
    let bounds = format!("{} to {} s", round_seconds(start), round_seconds(end));
    if interval_count > 1 {
        format!("{bounds} in {}", format_count(interval_count, "segment"))
    } else {
        bounds
    }
}

fn round_seconds(seconds: f64) -> f64 {
    (seconds * 1e6).round() / 1e6
}
