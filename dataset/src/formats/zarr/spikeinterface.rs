//! A recording that SpikeInterface saved: one array of frames for each segment, and a group with
//! one array for each property of the channels.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use corral_common::bail_usage;
use serde::Deserialize;
use serde_json::Value;

use super::reader::ZarrReader;
use crate::channel::Channel;
use crate::finding::Finding;
use crate::formats::candidate::Candidate;
use crate::formats::electrode_table::ElectrodeTable;
use crate::formats::hierarchy::Hierarchy;
use crate::storage::{
    CachePolicy, ChunkedTable, ColumnRun, FrameBuffer, RowBands, Table, TableLayout,
};
use crate::stream::Stream;
use crate::timeline::SegmentStart;

const LOCATION_PATH: &str = "/properties/location";

/// Recognises sortings and analyzers too, whose arrays must not be read as a recording.
pub fn is_spikeinterface(reader: &ZarrReader) -> Result<bool> {
    let attributes = reader.read_attributes("")?;
    let has_attribute = |name| attributes.get(name).is_some();
    Ok(has_attribute("spikeinterface_info")
        || (has_attribute("sampling_frequency") && has_attribute("num_segments")))
}

pub fn read_stream(file: &Candidate, reader: &ZarrReader) -> Result<Stream> {
    ensure!(
        reader.contains("/channel_ids"),
        "it has no channel_ids, so it is a sorting or an analyzer, and not a recording\n  \
         help: to correlate sorted spikes, export them with export_to_phy"
    );
    if let Some(axis @ 1..) = file.options.time_axis {
        bail_usage!(
            "--time-axis is {axis}, but the first axis of a SpikeInterface recording is time\n  help: leave it out"
        );
    }
    let attributes = reader.read_attributes("")?;
    let segment_count = attributes["num_segments"].as_u64().unwrap_or(0) as usize;
    let hierarchy: &dyn Hierarchy = reader;
    let start_times = hierarchy.read_optional_numbers("/t_starts")?;
    let mut segments = Vec::new();
    for index in 0..segment_count {
        let path = format!("/traces_seg{index}");
        let mut segment = reader
            .open_samples(&path)
            .with_context(|| format!("cannot read {path}"))?;
        let start_seconds = start_times.as_ref().and_then(|times| times.get(index));
        segment.start_seconds = start_seconds.copied().unwrap_or(f64::NAN);
        let timestamps_path = format!("/times_seg{index}");
        if hierarchy.contains(&timestamps_path) {
            hierarchy.apply_timestamps(&timestamps_path, &mut segment)?;
        }
        if segment_count > 1 {
            for Finding { message, .. } in &mut segment.findings {
                *message = format!("segment {index}: {message}");
            }
        }
        segments.push(segment);
    }

    let mut stream = concatenate_segments(segments)?;
    stream.sample_rate = attributes["sampling_frequency"].as_f64();
    let channels = read_channels(reader, &attributes)?;
    let column_count = stream.table.layout().column_count;
    ensure!(
        channels.len() == column_count,
        "it has {} channel_ids, but its traces have {column_count} channels",
        channels.len()
    );
    stream.channels = Some(channels);
    stream.y_points_up = true;
    Ok(stream)
}

/// Joins `segments` with a gap between each two. A `start_seconds` of NaN is unknown.
fn concatenate_segments(segments: Vec<Stream>) -> Result<Stream> {
    let first = segments.first().context("its num_segments is 0")?;
    let mut layout = first.table.layout().with_row_count(0);
    let start_seconds = if first.start_seconds.is_nan() {
        0.0
    } else {
        first.start_seconds
    };
    let mut stream = Stream {
        start_seconds,
        ..Stream::new(first.table.clone())
    };
    let mut tables = Vec::new();
    let mut first_frames = Vec::new();
    for (index, segment) in segments.into_iter().enumerate() {
        let segment_layout = segment.table.layout();
        ensure!(
            segment_layout.with_row_count(layout.row_count) == layout,
            "segment {index} has {} channels of {}, but segment 0 has {} of {}",
            segment_layout.column_count,
            segment_layout.encoding,
            layout.column_count,
            layout.encoding
        );
        stream.findings.extend(segment.findings);
        stream.requires_full_decode |= segment.requires_full_decode;
        let first_frame = layout.row_count;
        layout.row_count = first_frame
            .checked_add(segment_layout.row_count)
            .context("its segments have over 2^64 samples")?;
        let own_start = SegmentStart {
            frame: 0,
            seconds: Some(0.0),
        };
        let starts = std::iter::once(own_start).chain(segment.segment_starts);
        for start in starts.take_while(|start| start.frame < segment_layout.row_count) {
            let seconds = start
                .seconds
                .map(|seconds| segment.start_seconds - start_seconds + seconds);
            stream.segment_starts.push(SegmentStart {
                frame: first_frame + start.frame,
                seconds: seconds.filter(|seconds| !seconds.is_nan()),
            });
        }
        let invalid_frames = segment.invalid_frames.iter();
        stream.invalid_frames.extend(
            invalid_frames.map(|frames| first_frame + frames.start..first_frame + frames.end),
        );
        tables.push(segment.table);
        first_frames.push(first_frame);
    }
    if tables.len() > 1 {
        stream.table = Arc::new(SegmentedTable {
            first_segment: tables[0].clone(),
            segments: ChunkedTable::new(
                layout,
                RowBands::Explicit(first_frames),
                CachePolicy::None,
                move |index, _| Ok(tables[index].clone()),
            ),
        });
    }
    Ok(stream)
}

/// The segments, one after another. It has the read sizes of the first, since they are chunked alike.
struct SegmentedTable {
    segments: ChunkedTable,
    first_segment: Arc<dyn Table>,
}

impl Table for SegmentedTable {
    fn layout(&self) -> TableLayout {
        self.segments.layout()
    }

    fn read_rows(&self, rows: Range<u64>, runs: &[ColumnRun], output: FrameBuffer) -> Result<()> {
        self.segments.read_rows(rows, runs, output)
    }

    fn efficient_row_count(&self) -> u64 {
        self.first_segment.efficient_row_count()
    }

    fn chunk_rows(&self) -> u64 {
        self.first_segment.chunk_rows()
    }
}

fn read_channels(hierarchy: &dyn Hierarchy, attributes: &Value) -> Result<Vec<Channel>> {
    let properties = ElectrodeTable {
        hierarchy,
        path: "/properties",
    };
    let read_column = |name| anyhow::Ok(properties.read_numbers(name)?.unwrap_or_default());
    let mut gains = read_column("gain_to_uV")?;
    let mut offsets = read_column("offset_to_uV")?;
    let mut units = vec!["uV".to_owned(); gains.len()];
    if gains.is_empty() {
        gains = read_column("gain_to_physical_unit")?;
        offsets = read_column("offset_to_physical_unit")?;
        units = properties.read_labels(&["physical_unit"])?;
    }
    let positions = read_positions(hierarchy, attributes)?;

    let mut channels = Vec::new();
    for (column, id) in hierarchy.read_labels("/channel_ids")?.iter().enumerate() {
        let mut channel = Channel::new(column, id).with_position(positions.get(column).copied());
        channel.position.take_if(|[x, y]| !(*x + *y).is_finite());
        if let Some(&gain) = gains.get(column) {
            let offset = offsets.get(column).copied().unwrap_or(0.0);
            let unit = units.get(column).map_or("", String::as_str);
            channel = channel.with_calibration(gain, offset, unit);
        }
        channels.push(channel);
    }
    properties.classify_channels(&mut channels)?;
    Ok(channels)
}

/// probeinterface's description of the contacts that were recorded.
#[derive(Deserialize)]
struct ProbeGroup {
    probes: Vec<Probe>,
    /// The contact of each channel, if they are not in the same order.
    global_contact_order: Option<Vec<usize>>,
}

#[derive(Deserialize)]
struct Probe {
    contact_positions: Vec<Vec<f64>>,
    device_channel_indices: Option<Vec<i64>>,
}

/// Returns the x and y of each channel: those of its contact, or else its `location` property.
fn read_positions(hierarchy: &dyn Hierarchy, attributes: &Value) -> Result<Vec<[f64; 2]>> {
    let take_x_and_y = |point: &[f64]| point.first_chunk().copied().unwrap_or([f64::NAN; 2]);
    let Some(key) = ["probegroup", "probe"]
        .into_iter()
        .find(|key| attributes[key].is_object())
    else {
        let Some(coordinates) = hierarchy.read_optional_numbers(LOCATION_PATH)? else {
            return Ok(Vec::new());
        };
        let axis_count = hierarchy.read_shape(LOCATION_PATH)?.pop().unwrap_or(1);
        let points = coordinates.chunks(axis_count.max(1) as usize);
        return Ok(points.map(take_x_and_y).collect());
    };
    let group = ProbeGroup::deserialize(&attributes[key])
        .with_context(|| format!("its attribute {key} is invalid"))?;
    let mut contacts = Vec::new();
    for probe in &group.probes {
        let wiring = probe.device_channel_indices.as_deref().unwrap_or_default();
        for (index, point) in probe.contact_positions.iter().enumerate() {
            contacts.push((wiring.get(index).copied(), take_x_and_y(point)));
        }
    }
    // Before version 0.105, the order of the channels was that of the wiring.
    if key == "probe" {
        contacts.sort_by_key(|&(channel, _)| channel);
    }
    let order = group
        .global_contact_order
        .filter(|_| key == "probegroup")
        .unwrap_or_else(|| (0..contacts.len()).collect());
    let positions = order.iter().map(|&index| Some(contacts.get(index)?.1));
    positions
        .collect::<Option<_>>()
        .with_context(|| format!("its {key} has fewer contacts than global_contact_order names"))
}
