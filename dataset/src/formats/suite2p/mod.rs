//! The output of suite2p: a directory for each plane, with arrays of ROIs x frames.

mod pickle;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use corral_common::bail_usage;

use self::pickle::Pickle;
use super::candidate::{Candidate, Format};
use super::npy::NpyArray;
use crate::channel::Channel;
use crate::file_system::natural_sort_key;
use crate::finding::FindingKind;
use crate::stream::{Stream, StreamInfo};
use crate::timeline::SegmentStart;

/// The fluorescence of the ROIs, which is the default, and the other arrays of its shape.
pub const TRACE_NAMES: [&str; 5] = ["F", "Fneu", DECONVOLVED_NAME, "F_chan2", "Fneu_chan2"];
/// The setting with the number of frames in each of the sessions that were concatenated.
pub const SESSION_LENGTHS_KEY: &str = "frames_per_folder";
const DECONVOLVED_NAME: &str = "spks";
const FLUORESCENCE_FILE: &str = "F.npy";
const NEUROPIL_FILE: &str = "Fneu.npy";
const CLASSIFICATION_FILE: &str = "iscell.npy";
const STATISTICS_FILE: &str = "stat.npy";
/// Version 1 divides the settings of `ops.npy` between the other two.
const SETTINGS_FILES: [&str; 3] = ["settings.npy", "db.npy", "ops.npy"];
/// The directory with the ROIs of all planes.
const COMBINED_DIRECTORY: &str = "combined";
/// How many trailing frames are searched for padding. Planes differ by at most one for each session.
const MAX_PADDING_FRAMES: u64 = 256;

pub const FORMAT: Format = Format {
    name: "suite2p",
    detect: is_suite2p,
    read: read_stream,
};

fn is_suite2p(file: &Candidate) -> bool {
    if file.is_directory {
        return is_plane_directory(file.path) || !list_planes(file).is_empty();
    }
    let is_ambiguous = file.path.ends_with(FLUORESCENCE_FILE) && file.options.time_axis.is_none();
    is_ambiguous || (is_trace_file(file.path) && file.path.parent().is_some_and(is_plane_directory))
}

pub fn is_trace_file(path: &Path) -> bool {
    TRACE_NAMES
        .iter()
        .any(|name| path.ends_with(format!("{name}.npy")))
}

/// Returns whether a file in a plane's directory describes its traces.
pub fn is_metadata_file(name: &str) -> bool {
    [CLASSIFICATION_FILE, STATISTICS_FILE].contains(&name) || SETTINGS_FILES.contains(&name)
}

fn is_plane_directory(directory: &Path) -> bool {
    let has_file = |name| directory.join(name).is_file();
    has_file(CLASSIFICATION_FILE) || (has_file(FLUORESCENCE_FILE) && has_file(NEUROPIL_FILE))
}

/// Returns the names of the planes in `directory`, in order.
fn list_planes(directory: &Candidate) -> Vec<String> {
    let mut names = directory.list_names().unwrap_or_default();
    names
        .retain(|name| name.starts_with("plane") && is_plane_directory(&directory.path.join(name)));
    names.sort_by_cached_key(|name| natural_sort_key(name));
    names
}

fn read_stream(file: &Candidate) -> Result<Stream> {
    let path = if file.is_directory {
        file.select_stream(list_streams(file))?
    } else {
        file.path.to_owned()
    };
    let directory = path.parent().context("it is in no directory")?;
    if !is_plane_directory(directory) {
        bail_usage!(
            "{} has the name of suite2p's traces, but there is no {CLASSIFICATION_FILE} beside it\n  \
             help: give --time-axis 1 if each row is a cell, or --time-axis 0 if each row is a sample",
            path.display()
        );
    }
    file.check_time_axis(&[1])?;
    let mut stream = open_matrix(file, &path, false)?;
    read_settings(file, directory, &mut stream);

    let classification_path = directory.join(CLASSIFICATION_FILE);
    let cell_flags = if classification_path.is_file() {
        let table = open_matrix(file, &classification_path, true)?.table;
        table.read_column_f64(0..table.layout().row_count, 0)?
    } else {
        let message = format!("there is no {CLASSIFICATION_FILE}, so every ROI counts as a cell");
        stream.add_finding(FindingKind::Assumption, message);
        vec![1.0; stream.table.layout().column_count]
    };
    let positions = read_pickle(file, &directory.join(STATISTICS_FILE), &mut stream)
        .map_or_default(|statistics| list_positions(&statistics));
    set_roi_channels(&mut stream, &cell_flags, &positions)?;
    exclude_padding(
        &mut stream,
        &path.file_stem().unwrap_or_default().to_string_lossy(),
    )?;
    Ok(stream)
}

/// Lists the trace files of a plane's directory, or of all planes in the output directory.
fn list_streams(directory: &Candidate) -> Vec<(StreamInfo, PathBuf)> {
    let mut planes = list_planes(directory);
    if planes.is_empty() {
        planes.push(String::new());
    } else {
        planes.push(COMBINED_DIRECTORY.to_owned());
    }
    let mut streams = Vec::new();
    for plane in &planes {
        for name in TRACE_NAMES {
            let file_name = format!("{name}.npy");
            let path = directory.path.join(plane).join(&file_name);
            let is_default = file_name == FLUORESCENCE_FILE;
            let stream = match &**plane {
                "" => StreamInfo::new(name, file_name, is_default),
                _ if !is_default => StreamInfo::new(format!("{plane}/{name}"), file_name, false),
                COMBINED_DIRECTORY => StreamInfo::new(plane, "the ROIs of all planes", false),
                _ => StreamInfo::new_separate_recording(plane, file_name),
            };
            // A missing default is an error, so that another array never takes its place.
            if stream.is_plausible || path.is_file() {
                streams.push((stream, path));
            }
        }
    }
    streams
}

fn open_matrix(file: &Candidate, path: &Path, is_time_first: bool) -> Result<Stream> {
    let open_stream = || {
        let array = NpyArray::open(file.open_file(path)?)?;
        ensure!(array.shape.len() == 2, "it has the shape {:?}", array.shape);
        array.open_stream(is_time_first)
    };
    open_stream().with_context(|| format!("cannot read {}", path.display()))
}

/// Returns `None` if the file is missing or unreadable. The latter is a finding.
fn read_pickle(file: &Candidate, path: &Path, stream: &mut Stream) -> Option<Pickle> {
    if !path.is_file() {
        return None;
    }
    let result = file.open_file(path).and_then(Pickle::from_npy);
    if let Err(error) = &result {
        let name = path.file_name().unwrap_or_default().display();
        let message = format!("{name} is ignored, because {error}");
        stream.add_finding(FindingKind::Inconsistent, message);
    }
    result.ok()
}

/// Sets the rate and the segments.
fn read_settings(file: &Candidate, directory: &Path, stream: &mut Stream) {
    let mut session_lengths = None;
    for name in SETTINGS_FILES {
        if let Some(pickle) = read_pickle(file, &directory.join(name), stream)
            && let [settings] = *pickle.list_elements()
        {
            let rates = pickle.find_numbers(settings, "fs").unwrap_or_default();
            stream.sample_rate = stream.sample_rate.or(rates.first().copied());
            session_lengths =
                session_lengths.or(pickle.find_numbers(settings, SESSION_LENGTHS_KEY));
        }
    }
    split_sessions(stream, &session_lengths.unwrap_or_default());
}

/// Returns the median pixel of each ROI, which suite2p stores as y and x.
fn list_positions(statistics: &Pickle) -> Vec<Option<[f64; 2]>> {
    let find_position = |&roi| match statistics.find_numbers(roi, "med")?[..] {
        [y, x] if (x + y).is_finite() => Some([x, y]),
        _ => None,
    };
    statistics
        .list_elements()
        .iter()
        .map(find_position)
        .collect()
}

/// Starts a segment at each session. The time between sessions is not recorded.
pub fn split_sessions(stream: &mut Stream, session_lengths: &[f64]) {
    let mut frame: u64 = 0;
    for &length in session_lengths {
        if frame > 0 {
            stream.segment_starts.push(SegmentStart {
                frame,
                seconds: None,
            });
        }
        frame = frame.saturating_add(length as u64);
    }
}

/// Creates a channel for each ROI. One whose flag in `cell_flags` is 0 is excluded by default.
pub fn set_roi_channels(
    stream: &mut Stream,
    cell_flags: &[f64],
    positions: &[Option<[f64; 2]>],
) -> Result<()> {
    let roi_count = stream.table.layout().column_count;
    ensure!(
        cell_flags.len() == roi_count,
        "iscell classifies {} ROIs, but there are traces for {roi_count}",
        cell_flags.len()
    );
    let has_positions = positions.len() == roi_count;
    let channels = cell_flags.iter().enumerate().map(|(roi, &flag)| Channel {
        is_bad: flag == 0.0,
        position: if has_positions { positions[roi] } else { None },
        ..stream.create_default_channel(roi)
    });
    stream.channels = Some(channels.collect());
    Ok(())
}

/// Excludes the zeros with which suite2p pads the shorter planes in its combined traces. The
/// fluorescence of an ROI is otherwise never exactly zero, but its deconvolved activity often is.
pub fn exclude_padding(stream: &mut Stream, trace_name: &str) -> Result<()> {
    if trace_name == DECONVOLVED_NAME {
        return Ok(());
    }
    let layout = stream.table.layout();
    let frames = layout.row_count.saturating_sub(MAX_PADDING_FRAMES)..layout.row_count;
    let mut padding_start = frames.end;
    for roi in 0..layout.column_count {
        let samples = stream.table.read_column_f64(frames.clone(), roi)?;
        if let Some(index @ 1..) = samples.iter().position(|&sample| sample == 0.0)
            && samples[index..].iter().all(|&sample| sample == 0.0)
        {
            padding_start = padding_start.min(frames.start + index as u64);
        }
    }
    if padding_start < frames.end {
        stream.invalid_frames.push(padding_start..frames.end);
    }
    Ok(())
}
