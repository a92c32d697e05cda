//! The series of a file, which are found by their `neurodata_type`. Their first axis is time.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use corral_common::bail_usage;

use super::electrodes::{Conversion, read_channels, read_electrode_rows, read_wells};
use super::events::read_events;
use super::schema::TYPE_ATTRIBUTE;
use super::units::{UNITS_PATH, is_units_stream};
use crate::channel::Channel;
use crate::formats::candidate::Candidate;
use crate::formats::header_text::format_shape;
use crate::formats::hierarchy::Hierarchy;
use crate::formats::spike_data_error::SpikeDataError;
use crate::stream::{Stream, StreamInfo};
use crate::time::TimeUnit;

const NEURAL_TYPES: [&str; 4] = [
    "ElectricalSeries",
    "RoiResponseSeries",
    "TwoPhotonSeries",
    "OnePhotonSeries",
];
/// These hold the recording only in a file that has no neural series and no units.
const GENERIC_TYPES: [&str; 2] = ["ImageSeries", "TimeSeries"];

/// A series, or the part of it that is in one well.
struct Series {
    path: String,
    well: Option<String>,
}

pub fn read_stream(file: &Candidate, hierarchy: &dyn Hierarchy) -> Result<Stream> {
    let groups = hierarchy.list_groups()?;
    let wells = read_wells(hierarchy)?;
    let streams = list_streams(hierarchy, &groups, &wells)?;
    if file.options.stream.is_none() && !streams.iter().any(|(info, _)| info.is_plausible) {
        ensure!(!hierarchy.contains(UNITS_PATH), SpikeDataError);
        if let [(info, _)] = &streams[..] {
            bail_usage!(
                "{} holds no series of several neural channels, only {info}\n  \
                 help: to read that, give --stream {}",
                file.path.display(),
                info.name
            );
        }
    }
    let selection = file.select_stream(streams);
    if let (Err(_), Some(name)) = (&selection, &file.options.stream) {
        ensure!(!is_units_stream(hierarchy, &groups, name), SpikeDataError);
    }
    let Series { path, well } = selection?;
    if let Some(axis @ 1..) = file.options.time_axis {
        bail_usage!(
            "--time-axis is {axis}, but the first axis of an NWB series is time\n  \
             help: if it was saved transposed, give --stream {path}/data"
        );
    }

    let data_path = format!("{path}/data");
    let mut stream = hierarchy
        .open_samples(&data_path)
        .with_context(|| format!("cannot read {data_path}"))?;
    stream.y_points_up = stream.image.is_none();
    read_clock(hierarchy, &path, &mut stream)?;
    stream.events = read_events(hierarchy, &groups, file.options, &mut stream.findings)?;

    let read_attribute = |name| hierarchy.read_number_attribute(&data_path, name);
    let conversion = Conversion {
        gain: read_attribute("conversion")?.unwrap_or(1.0),
        offset: read_attribute("offset")?.unwrap_or(0.0),
        unit: hierarchy.read_string_attribute(&data_path, "unit")?,
    };
    stream.channel_template =
        Channel::new(0, "").with_calibration(conversion.gain, conversion.offset, &conversion.unit);
    if stream.image.is_none()
        && let Some(rows) = read_electrode_rows(hierarchy, &path)?
    {
        ensure!(
            rows.len() == stream.table.layout().column_count,
            "{path} is {}, which does not fit its {} electrodes\n  \
             help: if it was saved transposed, give --stream {data_path} --time-axis 1",
            format_shape(&hierarchy.read_shape(&data_path)?),
            rows.len()
        );
        let mut channels = read_channels(hierarchy, &path, &rows, &conversion)?;
        if well.is_some() {
            channels.retain(|channel| wells.get(rows[channel.column]) == well.as_ref());
        }
        stream.channels = Some(channels);
    }
    Ok(stream)
}

/// Lists the series among `groups`, including those that cannot be read, so that no other series
/// is taken for the recording. A series that spans several `wells` has a stream for each.
fn list_streams(
    hierarchy: &dyn Hierarchy,
    groups: &[String],
    wells: &[String],
) -> Result<Vec<(StreamInfo, Series)>> {
    let mut streams = Vec::new();
    let mut generic_indices = Vec::new();
    let mut has_neural_data = hierarchy.contains(UNITS_PATH);
    for path in groups {
        let create_series = |well| Series {
            path: path.clone(),
            well,
        };
        let is_acquired = path.starts_with("/acquisition/");
        let Ok(data_type) = hierarchy.read_string_attribute(path, TYPE_ATTRIBUTE) else {
            // A broken link within a series is reported with that series.
            let is_in_series = streams.iter().any(|(_, series): &(_, Series)| {
                path.strip_prefix(&series.path)
                    .is_some_and(|rest| rest.starts_with('/'))
            });
            if !is_in_series && (is_acquired || path.starts_with("/processing/")) {
                has_neural_data = true;
                let info = StreamInfo::new(path, "unreadable link", true);
                streams.push((info, create_series(None)));
            }
            continue;
        };
        if !data_type.ends_with("Series") || data_type == "SpikeEventSeries" {
            continue;
        }
        let is_neural = NEURAL_TYPES.contains(&data_type.as_str());
        has_neural_data |= is_neural;
        let shape = hierarchy.read_shape(&format!("{path}/data")).ok();
        // The data of a series is empty if its frames are in an `external_file`.
        if shape.as_ref().is_some_and(|shape| shape.contains(&0)) {
            continue;
        }
        let has_channels = shape.as_ref().is_none_or(|shape| shape.len() > 1);
        let shape_text = shape.map_or("unreadable".to_owned(), |shape| format_shape(&shape));
        let description = format!("{data_type}; {shape_text}");

        let series_wells = list_series_wells(hierarchy, path, wells)?;
        if series_wells.len() > 1 {
            for well in series_wells {
                let info =
                    StreamInfo::new_separate_recording(format!("{path}/{well}"), &description);
                streams.push((info, create_series(Some(well.clone()))));
            }
            continue;
        }
        if is_acquired && has_channels && GENERIC_TYPES.contains(&data_type.as_str()) {
            generic_indices.push(streams.len());
        }
        let info = StreamInfo::new(path, description, is_neural && has_channels);
        streams.push((info, create_series(None)));
    }
    for index in generic_indices {
        streams[index].0.is_plausible = !has_neural_data;
    }
    Ok(streams)
}

/// Returns the wells of the electrodes of `series`, given the well of each row of their table.
fn list_series_wells<'a>(
    hierarchy: &dyn Hierarchy,
    series: &str,
    wells: &'a [String],
) -> Result<BTreeSet<&'a String>> {
    if wells.is_empty() {
        return Ok(BTreeSet::new());
    }
    let rows = read_electrode_rows(hierarchy, series)?.unwrap_or_default();
    Ok(rows.iter().filter_map(|&row| wells.get(row)).collect())
}

/// Sets the start, the rate and the gaps of `stream`, on the session's clock.
fn read_clock(hierarchy: &dyn Hierarchy, series: &str, stream: &mut Stream) -> Result<()> {
    let timestamps_path = format!("{series}/timestamps");
    let has_timestamps = hierarchy.contains(&timestamps_path);
    let path = if has_timestamps {
        timestamps_path
    } else {
        format!("{series}/starting_time")
    };
    let unit = hierarchy.read_string_attribute(&path, "unit")?;
    ensure!(
        matches!(
            TimeUnit::parse_unit_cell(&unit),
            Ok(None | Some(TimeUnit::SECONDS))
        ),
        "{path} has the unit {unit:?}, but NWB's times are in seconds\n  \
         help: to read only the samples, give --stream {series}/data and --rate"
    );
    if has_timestamps {
        return hierarchy.apply_timestamps(&path, stream);
    }
    stream.sample_rate = hierarchy.read_number_attribute(&path, "rate")?;
    stream.start_seconds = hierarchy.read_numbers(&path)?.pop().unwrap_or(0.0);
    Ok(())
}
