//! Opens a sampled multichannel signal.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use corral_common::{bail_usage, format_count, format_thousands};

use super::channel_setup::{
    MAX_CHANNELS, MAX_COLUMNS, SelectedChannels, check_channel_count, is_valid_sample_rate,
    set_up_channels,
};
use crate::channel::Channel;
use crate::dataset::Dataset;
use crate::event::sort_events;
use crate::file_opener::FileOpener;
use crate::finding::{Finding, FindingKind};
use crate::formats::open_stream;
use crate::neuropil::{Neuropil, StreamChoice};
use crate::read_options::ReadOptions;
use crate::recording::{Recording, RecordingInfo};
use crate::roi::{Roi, RoiMeans, read_rois};
use crate::segment::{Segment, exclude_frames, find_invalid_frames, split_at_gaps};
use crate::storage::{ColumnSelection, TableLayout};
use crate::stream::Stream;

pub fn open_signal(path: &Path, options: &ReadOptions, opener: FileOpener) -> Result<Recording> {
    if options.has_time_span() {
        bail_usage!(
            "--start and --duration select a part of a signal only in `corral correlate`\n  help: omit them"
        );
    }
    let opened = open_stream(&opener, path, options)?;
    let mut stream = opened.stream;
    let layout = stream.table.layout();
    check_options_match_header(path, options, layout)?;
    check_channel_count(path, layout.column_count, MAX_COLUMNS)?;

    let mut roi_findings = Vec::new();
    let rois = read_rois(&stream, options, &opener, &mut roi_findings)?;
    stream.findings.extend(roi_findings);
    let choice = StreamChoice {
        format_name: opened.format_name,
        name: opened.stream_name.as_deref(),
        available_streams: &opened.available_streams,
    };
    let neuropil = Neuropil::open(path, options, &opener, &choice, &mut stream)?;
    let all_channels = list_channels(path, &stream, rois.as_deref())?;
    let SelectedChannels {
        mut channels,
        reference_only_channels,
        excluded_channels,
        y_points_up,
        layout_finding,
    } = set_up_channels(path, options, &opener, all_channels)?;

    let selected_count = channels.len();
    channels.extend(reference_only_channels);

    // The limits describe stored samples, so they do not apply to computed or inverted ones.
    let has_atlas = options.atlas.is_some();
    let yields_stored_samples =
        !has_atlas && neuropil.is_none() && channels.iter().all(|channel| channel.gain > 0.0);
    let saturation_limits = if yields_stored_samples {
        stream.saturation_limits
    } else {
        None
    };
    let mut dataset: Arc<dyn Dataset> = match rois {
        Some(rois) if has_atlas => Arc::new(RoiMeans::new(&stream, &rois, &mut channels)),
        _ => Arc::new(ColumnSelection::from_channels(
            stream.table.clone(),
            &mut channels,
        )),
    };
    if let Some(neuropil) = neuropil {
        dataset = neuropil.subtract_from(dataset, &channels);
    }

    let sample_rate = options
        .sample_rate
        .or(stream.sample_rate)
        .filter(is_valid_sample_rate);
    stream.findings.extend(sort_events(&mut stream.events));
    stream.findings.extend(layout_finding);
    let segments = list_segments(&stream, options, sample_rate);
    ensure!(
        !segments.is_empty(),
        "{} marks all of its {} as invalid\n  help: --keep-invalid ignores its annotations",
        path.display(),
        format_count(layout.row_count, "sample")
    );
    let excluded_labels = excluded_channels
        .iter()
        .map(|channel| channel.label.clone());
    let mut info = RecordingInfo {
        frame_count: layout.row_count,
        segments,
        reference_only_channels: channels.split_off(selected_count),
        channels,
        excluded_channels: excluded_labels.chain(stream.excluded_channels).collect(),
        events: stream.events,
        findings: stream.findings,
    };
    info.findings
        .extend(describe_exclusions(&info, &excluded_channels));
    Ok(Recording {
        dataset,
        format: opened.format_name.to_owned(),
        encoding: layout.encoding,
        sample_rate,
        info,
        streams: opened.available_streams,
        stream: opened.stream_name,
        image: stream.image,
        channels_are_voxels: !has_atlas,
        saturation_limits,
        y_points_up: y_points_up.unwrap_or(stream.y_points_up),
        files: opener.into_opened_paths(),
        requires_full_decode: stream.requires_full_decode,
        survey: None,
    })
}

fn check_options_match_header(
    path: &Path,
    options: &ReadOptions,
    layout: TableLayout,
) -> Result<()> {
    if options
        .dtype
        .is_some_and(|encoding| encoding != layout.encoding)
        || options
            .channel_count
            .is_some_and(|count| count != layout.column_count)
    {
        bail_usage!(
            "{} says that it holds {} channels of {}\n  help: leave out --dtype and --channels",
            path.display(),
            layout.column_count,
            layout.encoding
        );
    }
    Ok(())
}

/// Returns one channel per region, or else the file's channels, or else one per column.
fn list_channels(path: &Path, stream: &Stream, rois: Option<&[Roi]>) -> Result<Vec<Channel>> {
    let column_count = stream.table.layout().column_count;
    let channels: Vec<Channel> = if let Some(rois) = rois {
        check_channel_count(path, rois.len(), MAX_CHANNELS)?;
        rois.iter().map(|roi| roi.create_channel(stream)).collect()
    } else if let Some(channels) = &stream.channels {
        channels.clone()
    } else {
        check_channel_count(path, column_count, MAX_CHANNELS)?;
        (0..column_count)
            .map(|column| stream.create_default_channel(column))
            .collect()
    };
    if let Some(channel) = channels
        .iter()
        .find(|channel| channel.column >= column_count)
    {
        bail!(
            "{} describes channel {:?} in column {}, but it has only {column_count} columns",
            path.display(),
            channel.label,
            channel.column
        );
    }
    Ok(channels)
}

/// Splits the frames at each gap, and removes the invalid ones.
fn list_segments(stream: &Stream, options: &ReadOptions, sample_rate: Option<f64>) -> Vec<Segment> {
    let frame_count = stream.table.layout().row_count;
    let start_seconds = if stream.start_seconds.is_finite() {
        stream.start_seconds
    } else {
        0.0
    };
    let segments = split_at_gaps(frame_count, start_seconds, &stream.segment_starts);
    let mut invalid_frames = stream.invalid_frames.clone();
    // Events are timed with the file's own rate, even if `--rate` overrides it.
    let event_rate = stream
        .sample_rate
        .filter(is_valid_sample_rate)
        .or(sample_rate);
    if let Some(event_rate) = event_rate
        && !options.keep_invalid
    {
        invalid_frames.extend(find_invalid_frames(&segments, &stream.events, event_rate));
    }
    if frame_count == 0 {
        return segments;
    }
    exclude_frames(&segments, invalid_frames, sample_rate)
}

/// Reports the frames and channels that the file itself marks as unusable.
fn describe_exclusions(info: &RecordingInfo, excluded_channels: &[Channel]) -> Vec<Finding> {
    let mut findings = Vec::new();
    let invalid_frame_count = info.frame_count - info.count_valid_frames();
    if invalid_frame_count > 0 {
        let message = format!(
            "the file marks {} of its {} as invalid, and they are left out",
            format_thousands(invalid_frame_count),
            format_count(info.frame_count, "sample")
        );
        findings.push(Finding::new(FindingKind::InvalidTime, message));
    }
    let bad_channel_count = excluded_channels
        .iter()
        .filter(|channel| channel.is_bad)
        .count();
    if bad_channel_count > 0 {
        let message = format!(
            "left out because the file marks them as bad or unused: {}",
            format_count(bad_channel_count as u64, "channel")
        );
        findings.push(Finding::new(FindingKind::BadChannels, message));
    }
    findings
}
