//! What a spike format reader returns.

use std::ops::{Range, RangeInclusive};

use crate::channel::Channel;
use crate::event::Event;
use crate::finding::{Finding, FindingKind};
use crate::segment::Segment;
use crate::time::TimeUnit;

/// The spike times of one unit or electrode.
#[derive(Default)]
pub struct SpikeTrain {
    pub label: String,
    /// In the file's unit, and in any order.
    pub times: Vec<f64>,
}

/// The spike times of one channel in one trial.
pub struct SpikeGroup {
    /// The [`Channel::column`] of the channel.
    pub column: usize,
    /// An index into [`SpikeFile::trial_extents`].
    pub trial: usize,
    /// In the file's unit, and in any order.
    pub times: Vec<f64>,
}

/// The times of the first and the last spike, or `None` if there is no spike.
pub type SpikeExtent = Option<RangeInclusive<f64>>;

/// The contents of a file of spike times, or of one of its wells.
pub struct SpikeFile {
    /// In the order of their indices.
    pub channels: Vec<Channel>,
    pub groups: Vec<SpikeGroup>,
    /// The extent of each trial, over all wells that were recorded together. A file without trials
    /// has one.
    pub trial_extents: Vec<SpikeExtent>,
    /// `None` if it is not known.
    pub time_unit: Option<TimeUnit>,
    /// In Hz.
    pub sample_rate: Option<f64>,
    /// The intervals in which all trains were observed, in the unit of the times, if the file
    /// states them.
    pub observed_intervals: Option<Vec<Range<f64>>>,
    /// The interval in which each trial was observed, in the unit of the times, if that is stated.
    pub trial_intervals: Option<Vec<Range<f64>>>,
    /// If the times are frame indices of a signal: its segments.
    pub signal_segments: Option<Vec<Segment>>,
    /// Trials, markers and invalid intervals, in any order.
    pub events: Vec<Event>,
    /// Whether the y axis of the channel positions points up.
    pub y_points_up: bool,
    pub findings: Vec<Finding>,
}

impl SpikeFile {
    /// Creates a file without trials, with one channel for each train.
    pub fn new(trains: Vec<SpikeTrain>, time_unit: Option<TimeUnit>) -> Self {
        let extent = find_extent(trains.iter().flat_map(|train| &train.times).copied());
        let mut channels = Vec::new();
        let mut groups = Vec::new();
        for (column, SpikeTrain { label, times }) in trains.into_iter().enumerate() {
            channels.push(Channel::new(column, label));
            groups.push(SpikeGroup {
                column,
                trial: 0,
                times,
            });
        }
        Self {
            channels,
            groups,
            trial_extents: vec![extent],
            time_unit,
            sample_rate: None,
            observed_intervals: None,
            trial_intervals: None,
            signal_segments: None,
            events: Vec::new(),
            y_points_up: false,
            findings: Vec::new(),
        }
    }

    pub fn count_spikes(&self) -> usize {
        self.groups.iter().map(|group| group.times.len()).sum()
    }

    pub fn add_finding(&mut self, kind: FindingKind, message: impl Into<String>) {
        self.findings.push(Finding::new(kind, message));
    }
}

/// Returns the extent of the finite `times`.
pub fn find_extent(times: impl IntoIterator<Item = f64>) -> SpikeExtent {
    let mut first = f64::INFINITY;
    let mut last = f64::NEG_INFINITY;
    for time in times.into_iter().filter(|time| time.is_finite()) {
        first = first.min(time);
        last = last.max(time);
    }
    (first <= last).then_some(first..=last)
}
