//! A summary of all trace headers in a file: its shots and their geometry.

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::geometry::{ElevationRange, Extent, compute_distance, is_swath};
use super::layout::SegyLayout;
use super::reading_version::ReadingVersion;
use super::trace_code::TraceKind;
use super::trace_header::TraceHeader;
use crate::storage::ReadAt;

/// The number of leading traces from which the trace spacing is estimated.
const SPACING_SAMPLE_TRACE_COUNT: u64 = 256;
/// The number of traces that are tested for a swath.
const SWATH_SAMPLE_TRACE_COUNT: u64 = 4096;

/// Consecutive traces with the same shot number and source position.
#[derive(Clone, Serialize, Deserialize)]
pub struct Shot {
    /// The field record number.
    pub number: i64,
    /// The trace indices in the file, from the first live trace to the last.
    pub traces: Range<u64>,
    /// The position of the source, in metres.
    pub source: [f64; 2],
    /// The bounding box of the receivers.
    pub receivers: Extent,
}

/// The geometry of the live traces of a file. Lengths are in metres.
#[derive(Clone, Serialize, Deserialize)]
pub struct Survey {
    /// The shots in file order. Unless `has_sources`, traces are grouped by shot number only.
    pub shots: Vec<Shot>,
    /// False if most traces have a source of their own, so that they are not sorted by shot.
    pub has_sources: bool,
    /// The number of live traces.
    #[serde(rename = "live")]
    pub live_trace_count: u64,
    /// The number of auxiliary traces. Those that are neither live nor auxiliary are dead.
    pub auxiliary_trace_count: u64,
    /// The identification codes of the live traces.
    pub trace_codes: BTreeSet<i16>,
    /// The elevations of the sources and the receivers.
    pub elevations: ElevationRange,
    /// The rules that the values of the traces depend on.
    pub reading_version: ReadingVersion,
    /// The bounding box of the sources.
    pub sources: Extent,
    /// The bounding box of the receivers.
    pub receivers: Extent,
    /// The bounding box of the midpoints that the headers record.
    pub midpoints: Extent,
    /// The bounding box of the points halfway between source and receiver.
    #[serde(rename = "halfways")]
    pub computed_midpoints: Extent,
    /// Whether the first shot's receivers, or else the first traces, satisfy [`is_swath`].
    pub is_swath: bool,
    /// The largest distance from a source to its receiver.
    #[serde(rename = "longest_offset")]
    pub max_offset: f64,
    /// The minimum and the maximum time of a trace's first sample, in seconds.
    #[serde(rename = "delays")]
    pub delay_range: [f64; 2],
    /// The median distance between consecutive receivers, if traces are sorted by shot or stacked.
    pub receiver_step: Option<f64>,
    /// The median distance between consecutive midpoints.
    pub midpoint_step: Option<f64>,
    /// For a receiver stack: the sources of all shots that were summed.
    #[serde(rename = "fired_together")]
    pub simultaneous_sources: Vec<[f64; 2]>,
}

impl Survey {
    /// Reads every trace header of `file`, in parallel.
    pub(crate) fn scan_file(layout: &SegyLayout, file: &dyn ReadAt) -> Result<Self> {
        let batches = layout.scan_trace_headers(file, |first_trace, headers| {
            let survey = (first_trace..)
                .zip(&headers)
                .filter(|(_, header)| header.is_live())
                .map(|(trace_index, header)| Self::from_trace(trace_index, header))
                .reduce(Self::merge);
            let auxiliary_count = headers.iter().filter(|header| is_auxiliary(header)).count();
            let reading_version = headers.iter().map(|header| header.reading_version).max();
            (survey, auxiliary_count as u64, reading_version)
        })?;
        let auxiliary_trace_count = batches.iter().map(|&(_, count, _)| count).sum();
        let reading_version = batches
            .iter()
            .filter_map(|&(.., version)| version)
            .fold(layout.reading_version, Ord::max);
        let mut survey = batches
            .into_iter()
            .filter_map(|(survey, ..)| survey)
            .reduce(Self::merge)
            .with_context(|| {
                format!(
                    "all of its traces are dead or auxiliary: it has {}\n  help: to use them, give their codes with --trace-codes",
                    layout.trace_count
                )
            })?;
        survey.auxiliary_trace_count = auxiliary_trace_count;
        survey.reading_version = reading_version;
        layout.check_survey_units(file, survey.shots[0].traces.start)?;

        if survey.live_trace_count > 1 && 2 * survey.shots.len() as u64 > survey.live_trace_count {
            survey.has_sources = false;
            for shot in std::mem::take(&mut survey.shots) {
                survey.add_shot(shot);
            }
        }

        survey.measure_steps(layout, file)?;
        survey.is_swath = survey.detect_swath(layout, file)?;
        survey.simultaneous_sources = layout.read_simultaneous_sources(file)?;
        Ok(survey)
    }

    /// Reads only the first trace header of `file`.
    pub(crate) fn read_first_trace(layout: &SegyLayout, file: &dyn ReadAt) -> Result<Self> {
        let headers = layout.read_trace_headers(file, 0..1)?;
        let mut survey = Self::from_trace(0, &headers[0]);
        survey.reading_version = survey.reading_version.max(layout.reading_version);
        Ok(survey)
    }

    /// Estimates the spacing of the receivers and of the midpoints from the leading traces.
    fn measure_steps(&mut self, layout: &SegyLayout, file: &dyn ReadAt) -> Result<()> {
        let trace_count = layout.trace_count.min(SPACING_SAMPLE_TRACE_COUNT);
        let mut headers = layout.read_trace_headers(file, 0..trace_count)?;
        let v1_receiver_step = compute_median_step(&headers, |header| header.receiver);
        // A dead trace has a position in the spread, and an auxiliary trace has none.
        headers.retain(|header| !is_auxiliary(header));
        if self.has_sources || self.max_offset == 0.0 {
            self.receiver_step = compute_median_step(&headers, |header| header.receiver);
            if self.receiver_step != v1_receiver_step {
                self.reading_version = ReadingVersion::V2;
            }
        }
        self.midpoint_step = compute_median_step(&headers, |header| header.midpoint);
        Ok(())
    }

    fn from_trace(trace_index: u64, header: &TraceHeader) -> Self {
        let receivers = Extent::from_point(header.receiver);
        let shot = Shot {
            number: header.shot_number,
            traces: trace_index..trace_index + 1,
            source: header.source,
            receivers,
        };
        Self {
            shots: vec![shot],
            has_sources: true,
            live_trace_count: 1,
            auxiliary_trace_count: 0,
            trace_codes: BTreeSet::from([header.code.number()]),
            elevations: ElevationRange::from_elevations(header.elevations),
            reading_version: header.reading_version,
            sources: Extent::from_point(header.source),
            receivers,
            midpoints: Extent::from_point(header.midpoint),
            computed_midpoints: Extent::from_point(header.computed_midpoint()),
            is_swath: false,
            max_offset: header.offset(),
            delay_range: [header.delay_seconds; 2],
            receiver_step: None,
            midpoint_step: None,
            simultaneous_sources: Vec::new(),
        }
    }

    /// Appends `next`, the survey of the traces that follow. If those are in another file, the
    /// trace ranges of the resulting shots are meaningless.
    pub fn merge(mut self, next: Self) -> Self {
        for shot in next.shots {
            self.add_shot(shot);
        }
        self.live_trace_count += next.live_trace_count;
        self.auxiliary_trace_count += next.auxiliary_trace_count;
        self.trace_codes.extend(next.trace_codes);
        self.elevations = self.elevations.union(next.elevations);
        self.reading_version = self.reading_version.max(next.reading_version);
        self.sources = self.sources.union(next.sources);
        self.receivers = self.receivers.union(next.receivers);
        self.midpoints = self.midpoints.union(next.midpoints);
        self.computed_midpoints = self.computed_midpoints.union(next.computed_midpoints);
        self.is_swath |= next.is_swath;
        self.max_offset = self.max_offset.max(next.max_offset);
        self.delay_range[0] = self.delay_range[0].min(next.delay_range[0]);
        self.delay_range[1] = self.delay_range[1].max(next.delay_range[1]);
        self
    }

    /// Appends `shot`, or extends the last shot if `shot` continues it.
    fn add_shot(&mut self, shot: Shot) {
        match self.shots.last_mut() {
            Some(last)
                if last.number == shot.number
                    && (last.source == shot.source || !self.has_sources) =>
            {
                last.traces.end = shot.traces.end;
                last.receivers = last.receivers.union(shot.receivers);
            }
            _ => self.shots.push(shot),
        }
    }

    fn detect_swath(&self, layout: &SegyLayout, file: &dyn ReadAt) -> Result<bool> {
        let mut traces = if self.has_sources {
            self.shots[0].traces.clone()
        } else {
            0..layout.trace_count
        };
        traces.end = traces.end.min(traces.start + SWATH_SAMPLE_TRACE_COUNT);
        let mut headers = layout.read_trace_headers(file, traces)?;
        headers.retain(TraceHeader::is_live);
        Ok(is_swath(headers.iter().map(|header| header.receiver))
            || (!self.has_sources && is_swath(headers.iter().map(|header| header.midpoint))))
    }
}

fn is_auxiliary(header: &TraceHeader) -> bool {
    header.code.kind() == TraceKind::Auxiliary
}

/// Returns the median nonzero distance between consecutive traces, rounded to 0.1 mm.
fn compute_median_step(
    headers: &[TraceHeader],
    get_position: fn(&TraceHeader) -> [f64; 2],
) -> Option<f64> {
    let mut steps: Vec<f64> = headers
        .array_windows()
        .map(|[previous, next]| compute_distance(get_position(previous), get_position(next)))
        .filter(|&step| step > 0.0)
        .collect();
    steps.sort_by(f64::total_cmp);
    let median = steps.get(steps.len().saturating_sub(1) / 2)?;
    Some((median * 1e4).round() / 1e4)
}
