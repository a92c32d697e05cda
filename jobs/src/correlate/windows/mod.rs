//! The positions of a recording's windows. No window crosses a gap between segments.

mod placement;

use std::ops::Range;

use corral_correlator::Windowing;
use corral_dataset::{Finding, Recording, Segment};

use super::events::TrialList;
use super::span::{Span, WindowBatch};
use crate::range_list::RangeList;

/// Evenly spaced windows of equal length within one segment.
#[derive(Clone)]
pub struct WindowSeries {
    /// The segment that contains the windows.
    pub segment: Segment,
    /// The first frame of the first window.
    pub start_frame: u64,
    /// The length, step and number of the windows.
    pub windowing: Windowing,
    /// The index of the first window among all windows of the job.
    pub first_window: u64,
    /// The label of the range that contains the windows, if the ranges have labels.
    pub label: Option<String>,
    /// The trial that contains the windows, if the job has conditions.
    pub trial: Option<TrialPosition>,
}

/// Where a series of windows is within a trial.
#[derive(Clone)]
pub struct TrialPosition {
    /// The index of the trial's event, or of its range.
    pub event: usize,
    /// The name of its condition.
    pub condition: String,
    /// The frames from the event to the start of the series.
    pub start_offset: i64,
    /// With `--across-trials`, the event and the frames of each trial that the series' only window
    /// pools. Otherwise empty.
    pub pooled_trials: Vec<(usize, Span)>,
}

impl TrialPosition {
    /// Describes a series that starts `start_offset` frames after `event`.
    fn new(event: usize, condition: &str, start_offset: i64) -> Self {
        Self {
            event,
            condition: condition.to_owned(),
            start_offset,
            pooled_trials: Vec::new(),
        }
    }

    /// Returns whether the series' window pools trials, of which `event` is the first.
    pub fn is_pooled(&self) -> bool {
        !self.pooled_trials.is_empty()
    }

    /// Returns the frames from the event to the frame at `series_offset` from the start of the series.
    pub fn compute_offset(&self, series_offset: u64) -> i64 {
        self.start_offset.saturating_add_unsigned(series_offset)
    }
}

/// The parts of a recording that the user selects.
pub enum TimeSelection {
    /// Every segment.
    All,
    /// `--ranges`.
    Ranges(RangeList),
    /// `--events`.
    Trials(TrialList),
}

impl WindowSeries {
    /// Returns the frames from the start of the first window to the end of the last.
    pub fn span(&self) -> Span {
        let last_window = self.windowing.span(self.windowing.window_count() - 1);
        Span {
            segment: self.segment.frames.clone(),
            frames: self.start_frame..self.start_frame + last_window.end,
        }
    }

    /// Returns the number of trials in each window, which is 1 unless the series pools them.
    pub fn count_trials(&self) -> usize {
        self.trial
            .as_ref()
            .map_or(1, |trial| trial.pooled_trials.len().max(1))
    }

    /// Returns the frames of each trial that the series pools, if it pools any.
    fn list_pooled_spans(&self) -> Option<Vec<Span>> {
        let trial = self.trial.as_ref().filter(|trial| trial.is_pooled())?;
        Some(
            trial
                .pooled_trials
                .iter()
                .map(|(_, span)| span.clone())
                .collect(),
        )
    }

    /// Returns the spans that the windows read: [`Self::span`], or those of the pooled trials.
    pub fn list_used_spans(&self) -> Vec<Span> {
        self.list_pooled_spans()
            .unwrap_or_else(|| vec![self.span()])
    }
}

/// All windows of a job, in result order. There is at least one.
#[derive(Clone, Default)]
pub struct Windows {
    series: Vec<WindowSeries>,
    /// The fewest frames that censoring leaves of a window, if there is censoring.
    min_retained_frames: Option<u64>,
    /// What was left out of the user's ranges or events, or assumed about them.
    pub findings: Vec<Finding>,
    /// The heading of the conditions in the table of `--events`, if there is one.
    pub condition_heading: Option<String>,
}

impl Windows {
    /// Removes the windows of whose frames `count_retained` counts fewer than `min_frames`. None may
    /// be left.
    pub fn censor_frames(&mut self, min_frames: u64, count_retained: impl Fn(&Range<u64>) -> u64) {
        for series in std::mem::take(&mut self.series) {
            let windowing = series.windowing;
            let locate_window = |index: u64| series.span().subspan(windowing.span(index)).frames;
            let indices = 0..windowing.window_count();
            let counts = Vec::from_iter(indices.map(|index| count_retained(&locate_window(index))));
            let mut next_index = 0;
            for run in counts.chunk_by(|left, right| (*left < min_frames) == (*right < min_frames))
            {
                let start_frame = locate_window(next_index).start;
                next_index += run.len() as u64;
                if run[0] < min_frames {
                    continue;
                }
                let frame_count = locate_window(next_index - 1).end - start_frame;
                let all_counts = run.iter().copied().chain(self.min_retained_frames);
                self.min_retained_frames = all_counts.min();
                let mut trial = series.trial.clone();
                if let Some(trial) = &mut trial {
                    trial.start_offset = trial.compute_offset(start_frame - series.start_frame);
                }
                self.series.push(WindowSeries {
                    start_frame,
                    trial,
                    windowing: Windowing::new(windowing.length(), windowing.step(), frame_count)
                        .expect("the frames hold whole windows"),
                    first_window: self.window_count(),
                    ..series.clone()
                });
            }
        }
    }

    /// Returns whether each series has a label. Otherwise none has.
    pub fn has_labels(&self) -> bool {
        self.series
            .first()
            .is_some_and(|series| series.label.is_some())
    }

    /// Returns whether each series is part of a trial. Otherwise none is.
    pub fn has_conditions(&self) -> bool {
        self.series[0].trial.is_some()
    }

    /// Replaces the windows with those of `series`, which must number them consecutively.
    pub fn replace_series(&mut self, series: Vec<WindowSeries>) {
        self.series = series;
    }

    /// Returns every series, in window order.
    pub fn series(&self) -> &[WindowSeries] {
        &self.series
    }

    /// Returns the number of windows in all series.
    pub fn window_count(&self) -> u64 {
        self.series.last().map_or(0, |series| {
            series.first_window + series.windowing.window_count()
        })
    }

    /// Returns the index of the series that contains `window`.
    pub fn find_series_index(&self, window: u64) -> usize {
        self.series
            .partition_point(|series| series.first_window <= window)
            - 1
    }

    /// Returns the series that contains `window`.
    pub fn find_series(&self, window: u64) -> &WindowSeries {
        &self.series[self.find_series_index(window)]
    }

    /// Returns the frames of `window`.
    pub fn window_span(&self, window: u64) -> Span {
        self.select_batch(window..window + 1).covered_span()
    }

    /// Returns the spans that a spectral measure cuts into the epochs of `window`.
    pub fn list_window_spans(&self, window: u64) -> Vec<Span> {
        let pooled_spans = self.find_series(window).list_pooled_spans();
        pooled_spans.unwrap_or_else(|| vec![self.window_span(window)])
    }

    /// Describes `windows`, which must belong to one series, for a task.
    pub fn select_batch(&self, windows: Range<u64>) -> WindowBatch {
        let series = self.find_series(windows.start);
        WindowBatch {
            series: series.span(),
            length: series.windowing.length(),
            step: series.windowing.step(),
            windows: windows.start - series.first_window..windows.end - series.first_window,
        }
    }

    /// Returns the windowing of the series with the longest windows.
    pub fn longest_windowing(&self) -> Windowing {
        self.series
            .iter()
            .map(|series| series.windowing)
            .max_by_key(Windowing::length)
            .expect("there is at least one series")
    }

    /// Returns the length of the shortest window, in frames that are not censored.
    pub fn min_length(&self) -> u64 {
        self.series
            .iter()
            .map(|series| series.windowing.length())
            .chain(self.min_retained_frames)
            .min()
            .unwrap_or(0)
    }

    /// Sums the lengths of the series, each from its first window to its last, or of its pooled trials.
    pub fn count_covered_frames(&self) -> u64 {
        self.series
            .iter()
            .flat_map(WindowSeries::list_used_spans)
            .map(|span| span.frame_count())
            .fold(0, u64::saturating_add)
    }
}

/// Returns the last segment of `recording` that starts at or before `frame`, or else the first.
pub fn find_segment(recording: &Recording, frame: u64) -> &Segment {
    let segments = &recording.info.segments;
    let next_index = segments.partition_point(|segment| segment.frames.start <= frame);
    &segments[next_index.saturating_sub(1)]
}
