//! Multi Channel Systems' HDF5: recordings, each with channels-by-time streams.

use std::collections::{BTreeSet, HashSet};

use anyhow::{Result, bail, ensure};

use super::file::{Hdf5Reader, Subformat, parse_string_attribute};
use super::samples::open_samples;
use crate::channel::{Channel, ChannelKind};
use crate::electrode_grid::assign_grid_positions;
use crate::event::Event;
use crate::finding::FindingKind;
use crate::formats::header_text::format_shape;
use crate::stream::{Stream, StreamInfo};
use crate::timeline::{FrameTime, find_gaps_between_blocks};

const MICROSECONDS_PER_SECOND: f64 = 1e6;

pub const SUBFORMAT: Subformat = Subformat {
    name: "mcs-h5",
    detect: is_mcs_file,
    read: read_stream,
};

/// An analog stream, or one of its wells.
struct Selection {
    recording: String,
    path: String,
    has_electrodes: bool,
    /// The number of wells in the analog stream, which is 0 for a single array.
    well_count: usize,
    /// The `GroupID` of the well.
    well: Option<i64>,
}

/// A file without analog streams has only events and cutouts. They are read only if `--stream`
/// names one.
fn is_mcs_file(reader: &Hdf5Reader) -> bool {
    let has_streams = |recording: &String| !list_stream_paths(reader, recording).is_empty();
    list_recordings(reader).iter().any(has_streams)
        || (reader.candidate.options.stream.is_none()
            && reader.read_attribute("", "McsHdf5ProtocolType").is_ok())
}

fn list_recordings(reader: &Hdf5Reader) -> Vec<String> {
    reader.list_subgroups("/Data", "Recording_")
}

fn list_stream_paths(reader: &Hdf5Reader, recording: &str) -> Vec<String> {
    reader.list_subgroups(&format!("{recording}/AnalogStream"), "Stream_")
}

fn list_streams(reader: &Hdf5Reader) -> Vec<(StreamInfo, Selection)> {
    let recordings = list_recordings(reader);
    let mut streams = Vec::new();
    for recording in &recordings {
        let paths = list_stream_paths(reader, recording);
        let has_electrodes = |path: &str| match reader.open_object(path) {
            Ok(group) => {
                let subtype = parse_string_attribute(group.read_attribute("DataSubType"));
                matches!(subtype.as_str(), "Electrode" | "")
            }
            Err(_) => true,
        };
        // A raw and a filtered stream are two versions of one recording, so the user must choose.
        let is_only_version = paths.iter().filter(|path| has_electrodes(path)).count() == 1;
        for path in &paths {
            let has_electrodes = has_electrodes(path);
            let label = parse_string_attribute(reader.read_attribute(path, "Label"));
            let mut wells = BTreeSet::new();
            if has_electrodes {
                wells = list_wells(reader, path).unwrap_or_default();
            }
            let select = |well| Selection {
                recording: recording.clone(),
                path: path.clone(),
                has_electrodes,
                well_count: wells.len(),
                well,
            };
            let description = match reader.open_dataset(&format!("{path}/ChannelData")) {
                Ok(dataset) => format!("{label}; {}", format_shape(dataset.shape())),
                Err(_) => format!("{label}; cannot be opened"),
            };
            let mut info = StreamInfo::new(path, description, has_electrodes && wells.is_empty());
            info.is_separate_recording =
                info.is_plausible && is_only_version && recordings.len() > 1;
            streams.push((info, select(None)));
            for &well in &wells {
                let mut info = StreamInfo::new(format!("{path}/Well_{well}"), &label, true);
                info.is_separate_recording = is_only_version;
                streams.push((info, select(Some(well))));
            }
        }
    }
    streams
}

/// Returns the `GroupID` of each well. Groups are wells if the same labels recur in them.
fn list_wells(reader: &Hdf5Reader, path: &str) -> Result<BTreeSet<i64>> {
    let info_path = format!("{path}/InfoChannel");
    let labels = reader.read_string_field(&info_path, "Label")?;
    let groups = reader.read_number_field(&info_path, "GroupID")?;
    let mut wells: BTreeSet<i64> = groups.into_iter().map(|group| group as i64).collect();
    if wells.len() == 1 || labels.iter().collect::<HashSet<_>>().len() == labels.len() {
        wells.clear();
    }
    Ok(wells)
}

fn read_stream(reader: &Hdf5Reader) -> Result<Stream> {
    let selection = reader.candidate.select_stream(list_streams(reader))?;
    reader.reject_time_axis()?;
    let path = &selection.path;
    let dataset = reader.open_dataset(&format!("{path}/ChannelData"))?;
    let mut stream = open_samples(reader, &dataset, false)?;
    stream.channels = Some(read_channels(reader, &selection)?);
    if selection.well_count > 0 && selection.well.is_none() {
        let message = format!(
            "this stream joins {} wells, which are separate cultures; --stream Well_N reads one",
            selection.well_count
        );
        stream.add_finding(FindingKind::Assumption, message);
    }

    let mut intervals = reader.read_number_field(&format!("{path}/InfoChannel"), "Tick")?;
    intervals.dedup();
    let [interval_microseconds] = intervals[..] else {
        bail!("its channels do not share one rate: their intervals are {intervals:?} µs")
    };
    let sample_rate = MICROSECONDS_PER_SECOND / interval_microseconds;
    stream.sample_rate = Some(sample_rate);

    // Each block has its time in microseconds, its first frame and its last frame.
    let blocks = reader.read_optional_numbers(&format!("{path}/ChannelDataTimeStamps"))?;
    let (blocks, _) = blocks.as_chunks();
    let block_starts: Vec<_> = blocks
        .iter()
        .map(|&[microseconds, first_frame, _]| FrameTime {
            frame: first_frame as u64,
            time: microseconds / MICROSECONDS_PER_SECOND,
        })
        .collect();
    stream.start_seconds = block_starts.first().map_or(0.0, |start| start.time);
    stream.segment_starts = find_gaps_between_blocks(&block_starts, sample_rate);
    if let Some(&[_, _, last_frame]) = blocks.last()
        && stream.table.layout().row_count == dataset.shape()[1]
    {
        stream.warn_if_truncated((last_frame + 1.0) as u64);
    }

    let event_streams = format!("{}/EventStream", selection.recording);
    for path in reader.list_subgroups(&event_streams, "Stream_") {
        reader.add_events(&mut stream, &path, || read_events(reader, &path));
    }
    Ok(stream)
}

fn read_channels(reader: &Hdf5Reader, selection: &Selection) -> Result<Vec<Channel>> {
    let info_path = &format!("{}/InfoChannel", selection.path);
    let row_indices = reader.read_number_field(info_path, "RowIndex")?;
    let zero_levels = reader.read_number_field(info_path, "ADZero")?;
    let factors = reader.read_number_field(info_path, "ConversionFactor")?;
    let exponents = reader.read_number_field(info_path, "Exponent")?;
    let labels = reader.read_string_field(info_path, "Label")?;
    let units = reader.read_string_field(info_path, "Unit")?;
    let mut channels = Vec::with_capacity(row_indices.len());
    for (entry, row_index) in row_indices.into_iter().enumerate() {
        let gain = factors[entry] * 10f64.powf(exponents[entry]);
        let mut channel = Channel::new(row_index as usize, &labels[entry]).with_calibration(
            gain,
            -zero_levels[entry] * gain,
            &units[entry],
        );
        if !selection.has_electrodes {
            channel.kind = ChannelKind::Auxiliary;
        } else if channel.label.eq_ignore_ascii_case("ref") {
            channel.kind = ChannelKind::Reference;
        }
        channels.push(channel);
    }
    if let Some(well) = selection.well {
        let mut groups = reader.read_number_field(info_path, "GroupID")?.into_iter();
        channels.retain(|_| groups.next().is_some_and(|group| group as i64 == well));
    }
    channels.sort_by_key(|channel| channel.column);
    assign_grid_positions(&mut channels);
    Ok(channels)
}

/// Each entity of an event stream has a row of times and a row of durations, in microseconds.
fn read_events(reader: &Hdf5Reader, path: &str) -> Result<Vec<Event>> {
    let info_path = format!("{path}/InfoEvent");
    let ids = reader.read_number_field(&info_path, "EventID")?;
    let labels = reader.read_string_field(&info_path, "Label")?;
    let stream_label = parse_string_attribute(reader.read_attribute(path, "Label"));
    let mut events = Vec::new();
    for (id, mut label) in std::iter::zip(ids, labels) {
        // An entity that never occurred has no dataset.
        let entity_path = format!("{path}/EventEntity_{id}");
        if !reader.has_member(&entity_path) {
            continue;
        }
        if label.is_empty() {
            label = format!("{stream_label}/{id}");
        }
        let shape = reader.open_dataset(&entity_path)?.shape().to_vec();
        ensure!(
            matches!(shape[..], [(2..), _]),
            "{entity_path} is {}, and lacks a row of times or of durations",
            format_shape(&shape)
        );
        let values = reader.read_numbers(&entity_path)?;
        let (times, durations) = values.split_at(shape[1] as usize);
        events.extend(std::iter::zip(times, durations).map(|(time, duration)| {
            let [onset, duration] = [time, duration].map(|value| value / MICROSECONDS_PER_SECOND);
            Event::new(onset, duration, &label)
        }));
    }
    Ok(events)
}
