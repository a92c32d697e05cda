//! The sorted units of a file: their spike times, and the intervals in which they were observed.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Result, bail, ensure};

use super::electrodes::{WELL_COLUMNS, read_electrode_rows, read_wells};
use super::events::read_events;
use super::schema::{TYPE_ATTRIBUTE, read_ragged_index};
use crate::channel_selection::select_channels;
use crate::finding::{Finding, FindingKind};
use crate::formats::candidate::Candidate;
use crate::formats::electrode_table::ElectrodeTable;
use crate::formats::hierarchy::Hierarchy;
use crate::formats::stream_selection::find_stream_index;
use crate::segment::merge_ranges;
use crate::spike_file::{SpikeFile, SpikeTrain, find_extent};
use crate::stream::StreamInfo;
use crate::time::TimeUnit;

/// The file's main table of units. Others may be in its processing modules.
pub const UNITS_PATH: &str = "/units";

/// Sorted, disjoint intervals in seconds.
type Intervals = Vec<Range<f64>>;

/// The units of one table, or those of them that are in one well.
struct UnitSet<'a> {
    table: &'a str,
    rows: Vec<usize>,
}

/// Returns `None` if the file has no units.
pub fn read_units(file: &Candidate, hierarchy: &dyn Hierarchy) -> Result<Option<SpikeFile>> {
    let groups = hierarchy.list_groups()?;
    let streams = list_streams(hierarchy, &groups)?;
    if streams.is_empty() {
        return Ok(None);
    }
    let UnitSet { table, rows } = file.select_stream(streams)?;

    let mut trains = read_trains(hierarchy, table)?;
    let unit_intervals = read_observed_intervals(hierarchy, table, trains.len())?;
    // All wells were recorded together, so they share the span from the first spike to the last.
    let extent = find_extent(trains.iter().flat_map(|train| &train.times).copied());
    let trains = rows.iter().map(|&row| std::mem::take(&mut trains[row]));
    let mut spike_file = SpikeFile::new(trains.collect(), Some(TimeUnit::SECONDS));
    spike_file.trial_extents = vec![extent];
    spike_file.events = read_events(hierarchy, &groups, file.options, &mut spike_file.findings)?;

    let qualities = read_text_column(hierarchy, table, &["quality"])?;
    for (channel, &row) in spike_file.channels.iter_mut().zip(&rows) {
        let quality = qualities.get(row);
        channel.is_bad = quality.is_some_and(|quality| quality.eq_ignore_ascii_case("noise"));
    }
    let channels = &spike_file.channels;
    // A unit that is not selected does not shorten the others' time, nor does one without intervals.
    let observations: Vec<_> = select_channels(channels, file.options)?
        .into_iter()
        .filter_map(|index| {
            Some((
                channels[index].label.as_str(),
                unit_intervals.get(rows[index])?,
            ))
        })
        .filter(|(_, intervals)| !intervals.is_empty())
        .collect();
    spike_file.observed_intervals = find_common_intervals(&observations, &mut spike_file.findings)?;
    Ok(Some(spike_file))
}

/// Returns whether `name` is a value of `--stream` for a table of units, even an unreadable one.
pub fn is_units_stream(hierarchy: &dyn Hierarchy, groups: &[String], name: &str) -> bool {
    let tables = groups.iter().filter(|path| is_units_table(hierarchy, path));
    let tables: Vec<_> = tables.map(|path| StreamInfo::new(path, "", true)).collect();
    let wells = list_streams(hierarchy, groups).unwrap_or_default();
    let wells: Vec<_> = wells.into_iter().map(|(info, _)| info).collect();
    [tables, wells]
        .iter()
        .any(|streams| find_stream_index(streams, Some(name)).is_some())
}

fn is_units_table(hierarchy: &dyn Hierarchy, path: &str) -> bool {
    let data_type = hierarchy.read_string_attribute(path, TYPE_ATTRIBUTE);
    path == UNITS_PATH || data_type.is_ok_and(|name| name == "Units")
}

/// Lists the tables of units among `groups`. One that spans several wells has a stream for each.
fn list_streams<'a>(
    hierarchy: &dyn Hierarchy,
    groups: &'a [String],
) -> Result<Vec<(StreamInfo, UnitSet<'a>)>> {
    let mut streams = Vec::new();
    for table in groups {
        let is_main_table = table == UNITS_PATH;
        if !is_units_table(hierarchy, table) || !hierarchy.contains(&format!("{table}/spike_times"))
        {
            continue;
        }
        let unit_count = hierarchy.read_numbers(&format!("{table}/id"))?.len();
        let mut rows_by_well = BTreeMap::<String, Vec<usize>>::new();
        for (row, well) in (0..unit_count).zip(read_unit_wells(hierarchy, table, unit_count)?) {
            rows_by_well.entry(well).or_default().push(row);
        }
        if rows_by_well.len() <= 1 {
            let rows = (0..unit_count).collect();
            streams.push((
                StreamInfo::new(table, "Units", is_main_table),
                UnitSet { table, rows },
            ));
            continue;
        }
        for (well, rows) in rows_by_well {
            let mut info = StreamInfo::new_separate_recording(format!("{table}/{well}"), "Units");
            info.is_plausible = is_main_table;
            streams.push((info, UnitSet { table, rows }));
        }
    }
    Ok(streams)
}

/// Returns the well of each unit: the table's own, or else that of the unit's first electrode.
/// Returns nothing if the file names no wells.
fn read_unit_wells(
    hierarchy: &dyn Hierarchy,
    table: &str,
    unit_count: usize,
) -> Result<Vec<String>> {
    let unit_wells = read_text_column(hierarchy, table, &WELL_COLUMNS)?;
    let electrode_wells = read_wells(hierarchy)?;
    if !unit_wells.is_empty() || electrode_wells.is_empty() {
        return Ok(unit_wells);
    }
    let Some(electrodes) = read_electrode_rows(hierarchy, table)? else {
        return Ok(Vec::new());
    };
    let path = format!("{table}/electrodes");
    let ranges = if hierarchy.contains(&format!("{path}_index")) {
        read_ragged_index(hierarchy, &path, unit_count, electrodes.len() as u64)?
    } else {
        (0..electrodes.len()).map(|row| row..row + 1).collect()
    };
    let find_well = |range: Range<usize>| electrode_wells.get(*electrodes[range].first()?).cloned();
    let wells = ranges.into_iter().map(find_well);
    Ok(wells
        .map(|well| well.unwrap_or_else(|| "unknown".to_owned()))
        .collect())
}

/// Reads the first of `columns` that the table at `path` has. Returns no row if it has none.
fn read_text_column(
    hierarchy: &dyn Hierarchy,
    path: &str,
    columns: &[&str],
) -> Result<Vec<String>> {
    ElectrodeTable { hierarchy, path }.read_labels(columns)
}

fn read_trains(hierarchy: &dyn Hierarchy, table: &str) -> Result<Vec<SpikeTrain>> {
    let path = format!("{table}/spike_times");
    let spike_times = hierarchy.open_samples(&path)?;
    if let Some(unwritten) = spike_times.invalid_frames.first() {
        bail!("elements {unwritten:?} of {path} were not written");
    }
    let spike_times = spike_times.table;
    let ids = hierarchy.read_numbers(&format!("{table}/id"))?;
    let ranges = read_ragged_index(hierarchy, &path, ids.len(), spike_times.layout().row_count)?;
    let mut trains = Vec::with_capacity(ids.len());
    for (id, range) in ids.into_iter().zip(ranges) {
        trains.push(SpikeTrain {
            label: id.to_string(),
            times: spike_times.read_column_f64(range.start as u64..range.end as u64, 0)?,
        });
    }
    Ok(trains)
}

/// Returns the `obs_intervals` of each unit, or nothing if the table has no such column.
fn read_observed_intervals(
    hierarchy: &dyn Hierarchy,
    table: &str,
    unit_count: usize,
) -> Result<Vec<Intervals>> {
    let path = format!("{table}/obs_intervals");
    let Some(bounds) = hierarchy.read_optional_numbers(&path)? else {
        return Ok(Vec::new());
    };
    let intervals: Intervals = bounds
        .as_chunks()
        .0
        .iter()
        .map(|&[start, end]| start..end)
        .collect();
    let mut unit_intervals = Vec::with_capacity(unit_count);
    for range in read_ragged_index(hierarchy, &path, unit_count, intervals.len() as u64)? {
        let mut intervals = intervals[range].to_vec();
        // Writers fill the row of a unit whose intervals are unknown with NaN.
        intervals.retain(|interval| !(interval.start.is_nan() && interval.end.is_nan()));
        for Range { start, end } in &intervals {
            ensure!(
                start <= end && (end - start).is_finite(),
                "{path} has an interval from {start} s to {end} s"
            );
        }
        unit_intervals.push(merge_ranges(intervals));
    }
    Ok(unit_intervals)
}

/// Returns the time in which all of the labelled `units` were observed, or `None` if there are none.
fn find_common_intervals(
    units: &[(&str, &Intervals)],
    findings: &mut Vec<Finding>,
) -> Result<Option<Intervals>> {
    let mut durations: Vec<_> = units
        .iter()
        .map(|(label, intervals)| (sum_durations(intervals), label))
        .collect();
    durations.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (Some((min_seconds, shortest_label)), Some((max_seconds, _))) =
        (durations.first(), durations.last())
    else {
        return Ok(None);
    };
    let common = units
        .iter()
        .fold(units[0].1.clone(), |common, (_, intervals)| {
            intersect_intervals(&common, intervals)
        });
    let common_seconds = sum_durations(&common);
    let comparison = format!(
        "unit {shortest_label} was observed for {min_seconds:.3} s, and the longest for {max_seconds:.3} s"
    );
    if common.is_empty() {
        bail!(
            "the obs_intervals of its {} units have no time in common: {comparison}\n  \
             help: choose units that were observed together, with --pick or --drop",
            units.len()
        );
    }
    if common_seconds < *max_seconds {
        let message = format!(
            "only the {common_seconds:.3} s in which all selected units were observed are used: {comparison}"
        );
        findings.push(Finding::new(FindingKind::ExcludedData, message));
    }
    Ok(Some(common))
}

fn sum_durations(intervals: &Intervals) -> f64 {
    intervals.iter().map(|range| range.end - range.start).sum()
}

fn intersect_intervals(left: &Intervals, right: &Intervals) -> Intervals {
    let mut intersection = Vec::new();
    for interval in left {
        let first_index = right.partition_point(|other| other.end <= interval.start);
        let overlaps = right[first_index..]
            .iter()
            .take_while(|other| other.start < interval.end)
            .map(|other| other.start.max(interval.start)..other.end.min(interval.end));
        intersection.extend(overlaps.filter(|overlap| !overlap.is_empty()));
    }
    intersection
}
