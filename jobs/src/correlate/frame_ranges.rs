//! Converts the samples and times of `--ranges` to frame indices.

use std::ops::Range;
use std::path::Path;

use anyhow::Result;
use corral_common::{UsageError, bail_usage};
use corral_dataset::{
    Event, Finding, FindingKind, LocalFileSystem, Recording, SPIKE_FORMAT_NAME, TimeUnit,
    read_nwb_trials, table,
};

use super::activity_tables::BURST_COLUMNS;
use super::bound::{Bound, BoundSyntax};
use super::frame_clock::FrameClock;
use super::growing_input::is_pipe;
use super::length::SampleRate;
use crate::range_list::{RangeEntry, RangeList};
use crate::range_table::RangeTable;

/// Reads the `--ranges` file at `path`: a text table, or the trials of an NWB file.
/// `keep_invalid` keeps the events whose label marks them as bad.
pub fn read_frame_ranges(
    path: &Path,
    recording: &Recording,
    keep_invalid: bool,
) -> Result<RangeList> {
    let clock = FrameClock::new(recording);
    if !is_pipe(path)
        && let Some(trials) = read_nwb_trials(path, None, &LocalFileSystem)?
    {
        let entries = trials
            .into_iter()
            .zip(1..)
            .map(|(trial, number)| RangeEntry {
                number,
                range: convert_event(trial.onset_seconds, trial.duration_seconds, &clock),
                label: Some(trial.label),
                condition: None,
            });
        return RangeList::from_entries(path, "row", entries);
    }

    let text = table::read_text(path)?;
    if text.trim() == BURST_COLUMNS.join(",") {
        bail_usage!(
            "{} lists no bursts, because its run found no network burst\n  \
             help: omit --ranges, or repeat that run with a --burst-threshold, such as 100ms",
            path.display()
        );
    }
    let range_table = RangeTable::parse(&text);
    let parser = BoundParser::new(path, &range_table, recording)?;
    if !range_table.is_bids() {
        return RangeList::from_table(path, &range_table, |bounds, line| {
            match range_table.select_segment(line) {
                Some(segment) => parser.parse_range(bounds, &clock.select_segment(segment)?),
                None => parser.parse_range(bounds, &clock),
            }
        });
    }

    let origin_seconds = find_bids_origin(recording);
    let mut ranges = RangeList::from_table(path, &range_table, |cells, line| {
        let label = range_table.select_label(line).unwrap_or_default();
        let is_marked_bad = !keep_invalid && Event::new(0.0, 0.0, &label).is_invalid;
        if is_marked_bad || cells.into_iter().any(table::is_missing) {
            return Ok(None);
        }
        match parser.parse_bounds(cells)? {
            [Bound::Seconds(onset), Bound::Seconds(duration)] => {
                convert_event(origin_seconds + onset, duration, &clock)
            }
            _ => parser.parse_range(cells, &clock),
        }
    })?;
    if origin_seconds != 0.0 {
        let message = format!(
            "the onsets in --ranges count from the first sample, at {origin_seconds} s, as in BIDS; \
             for times on the file's clock, write the header start_s,duration_s"
        );
        ranges
            .findings
            .push(Finding::new(FindingKind::Assumption, message));
    }
    Ok(ranges)
}

/// Returns the time on the file's clock from which BIDS counts: that of the first sample. Spike times
/// already count from it, wherever their observed span starts.
pub fn find_bids_origin(recording: &Recording) -> f64 {
    if recording.format == SPIKE_FORMAT_NAME {
        0.0
    } else {
        FrameClock::new(recording).get_start_seconds()
    }
}

/// Returns the frames of an event, or `None` if it has fewer than two or is not wholly recorded.
fn convert_event(
    onset_seconds: f64,
    duration_seconds: f64,
    clock: &FrameClock,
) -> Result<Option<Range<u64>>, String> {
    if duration_seconds < 0.0 {
        return Err(format!("the duration {duration_seconds} s is negative"));
    }
    let end_seconds = onset_seconds + duration_seconds;
    if duration_seconds == 0.0 || end_seconds.is_nan() {
        return Ok(None);
    }
    let frames = clock.find_recorded_frames(onset_seconds, end_seconds)?;
    Ok(frames.filter(|frames| !matches!(frames.end.checked_sub(frames.start), Some(0 | 1))))
}

/// Parses the cells of a table of ranges.
struct BoundParser {
    /// The units that the header states for the start and for the end or length.
    units: [Option<TimeUnit>; 2],
    has_lengths: bool,
    syntax: BoundSyntax,
}

impl BoundParser {
    fn new(path: &Path, range_table: &RangeTable, recording: &Recording) -> Result<Self> {
        let parse_unit = |index: usize| {
            let unit = match TimeUnit::parse_unit_cell(range_table.unit_cells[index]) {
                Ok(None) => TimeUnit::parse_heading(range_table.headings[index]),
                unit => unit,
            };
            unit.map_err(|error| {
                UsageError(format!(
                    "in {}, {error}\n  help: write a header such as start_s,end_s",
                    path.display()
                ))
            })
        };
        let start_unit = parse_unit(0)?;
        let end_unit = parse_unit(1)?;
        let default_unit = start_unit
            .or(end_unit)
            .or(range_table.is_bids().then_some(TimeUnit::PerSecond(1.0)));
        let is_synthetic = SampleRate(recording.sample_rate).is_synthetic();
        if is_synthetic && [start_unit, end_unit].contains(&Some(TimeUnit::Samples)) {
            bail_usage!(
                "{} is in samples, but the spike times have no sample rate\n  help: give --rate in Hz",
                path.display()
            );
        }
        let has_time_heading = range_table
            .headings
            .iter()
            .any(|heading| heading.to_lowercase().contains("time"));
        let accepts_plain_samples = !is_synthetic && !has_time_heading && !range_table.has_lengths;
        let cells = range_table
            .lines
            .iter()
            .flat_map(|(_, cells)| range_table.select_bounds(cells).unwrap_or_default());
        Ok(Self {
            units: [start_unit.or(default_unit), end_unit.or(default_unit)],
            has_lengths: range_table.has_lengths,
            syntax: BoundSyntax::new(cells, accepts_plain_samples),
        })
    }

    fn parse_bounds(&self, [start_text, end_text]: [&str; 2]) -> Result<[Bound; 2], String> {
        Ok([
            self.syntax.parse_bound(start_text, self.units[0])?,
            self.syntax.parse_bound(end_text, self.units[1])?,
        ])
    }

    /// Returns `None` if the range has a length of zero.
    fn parse_range(
        &self,
        cells: [&str; 2],
        clock: &FrameClock,
    ) -> Result<Option<Range<u64>>, String> {
        let [start_text, end_text] = cells;
        let [start, end_or_length] = self.parse_bounds(cells)?;
        let end = match (start, end_or_length) {
            (_, end) if !self.has_lengths => end,
            (_, Bound::Frames(0) | Bound::Seconds(0.0)) => return Ok(None),
            (Bound::Seconds(start), Bound::Seconds(length)) => Bound::Seconds(start + length),
            (start, Bound::Frames(length)) => {
                Bound::Frames(convert_bound(start, false, clock)?.saturating_add(length))
            }
            (Bound::Frames(_), Bound::Seconds(_)) => {
                return Err(format!(
                    "the start {start_text} is in samples, but the length {end_text} is a time"
                ));
            }
        };
        Ok(Some(
            convert_bound(start, false, clock)?..convert_bound(end, true, clock)?,
        ))
    }
}

fn convert_bound(bound: Bound, is_end: bool, clock: &FrameClock) -> Result<u64, String> {
    match bound {
        Bound::Frames(frame) => Ok(frame),
        Bound::Seconds(seconds) => clock.find_frame(seconds, is_end),
    }
}
