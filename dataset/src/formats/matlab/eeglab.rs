//! An EEGLAB dataset: a struct, or the variables of a `.set` file. Its samples are an array of
//! channels x samples x epochs, or are in a `.fdt` file.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use corral_common::{format_count, format_thousands};

use super::trials::EpochFrames;
use super::value::{Array, Record, TimeAxis, Value};
use crate::channel::Channel;
use crate::dtype::{Dtype, Encoding};
use crate::event::Event;
use crate::finding::FindingKind;
use crate::formats::candidate::{Candidate, Format};
use crate::formats::channel_types::classify_channel;
use crate::formats::header_text::format_shape;
use crate::formats::raw::open_frames;
use crate::storage::Table;
use crate::stream::Stream;
use crate::timeline::SegmentStart;

const FORMAT_NAME: &str = "eeglab";
/// The event types that mark a discontinuity. ERPLAB uses the number.
const BOUNDARY_TYPES: [&str; 2] = ["boundary", "-99"];
/// EEGLAB saves these fields in every dataset. MNE's exporter, eeglabio, writes none of them.
const NATIVE_FIELDS: [&str; 3] = ["times", "urevent", "history"];
const MAX_EPOCHS: u64 = 1_000_000;
/// A latency within this many frames of a frame counts as that frame's.
const LATENCY_TOLERANCE_FRAMES: f64 = 1e-3;

/// A `.fdt` file stands for the `.set` file with the same stem.
pub const SAMPLE_FILE_FORMAT: Format = Format {
    name: FORMAT_NAME,
    detect: |file| file.has_extension(&["fdt"]) && !file.is_declared_raw(),
    read: |file| file.open_nested_stream(&file.require_sibling("set")?, file.options),
};

pub fn is_dataset(record: &Record) -> bool {
    record.get_value("data").is_some()
        && record.get_array("srate").is_some()
        && record.get_array("nbchan").is_some()
}

pub fn open_samples(file: &Candidate, dataset: &Record) -> Result<Stream> {
    let (mut stream, epoch_length) = match dataset.get_value("data") {
        Some(Value::Array(array)) => {
            let channel_count = read_count(dataset, "nbchan")?;
            ensure!(
                array.shape[0] == channel_count,
                "its data are {}, but nbchan is {channel_count}",
                format_shape(&array.shape)
            );
            open_array(array)?
        }
        Some(Value::Text(name)) => open_sample_file(file, dataset, name)?,
        _ => bail!("its field data is neither a real array nor the name of a .fdt file"),
    };
    set_timeline(file, &mut stream, dataset, epoch_length)?;
    set_channels(&mut stream, dataset)?;
    Ok(stream)
}

/// Opens `icaact`, which has the time axis of the samples.
pub fn open_components(file: &Candidate, dataset: &Record, array: &Array) -> Result<Stream> {
    let (mut stream, epoch_length) = open_array(array)?;
    set_timeline(file, &mut stream, dataset, epoch_length)?;
    Ok(stream)
}

fn read_count(dataset: &Record, name: &str) -> Result<u64> {
    let value = dataset
        .read_scalar(name)?
        .with_context(|| format!("it has no number {name}"))?;
    ensure!(
        value >= 1.0 && value.fract() == 0.0,
        "{name} is {value}, which is not a positive integer"
    );
    Ok(value as u64)
}

/// Returns the stream, and the number of frames in an epoch.
fn open_array(array: &Array) -> Result<(Stream, u64)> {
    let table = (array.open)(TimeAxis::Last)?;
    let table: Arc<dyn Table> = match array.shape[..] {
        [_, _] => table,
        [channel_count, _, _] => Arc::new(EpochFrames {
            epochs: table,
            channel_count: channel_count as usize,
        }),
        _ => bail!(
            "its data are {}, not channels x samples x epochs",
            format_shape(&array.shape)
        ),
    };
    let mut stream = Stream::new(table);
    stream.saturation_limits = None;
    stream.warn_if_truncated(
        array.shape[1..]
            .iter()
            .copied()
            .fold(1, u64::saturating_mul),
    );
    Ok((stream, array.shape[1]))
}

/// Returns the stream, and the number of frames in an epoch.
fn open_sample_file(file: &Candidate, dataset: &Record, name: &str) -> Result<(Stream, u64)> {
    let channel_count = read_count(dataset, "nbchan")?;
    let epoch_length = read_count(dataset, "pnts")?;
    let epoch_count = match dataset.get_array("trials") {
        Some(_) => read_count(dataset, "trials")?,
        None => 1,
    };
    let frame_count = epoch_length.saturating_mul(epoch_count);

    let path = find_sample_file(file, name)?;
    let source = file.open_file(&path)?;
    let declared_bytes = frame_count
        .saturating_mul(channel_count)
        .saturating_mul(size_of::<f32>() as u64);
    ensure!(
        source.size() <= declared_bytes,
        "{} has {} bytes, but {channel_count} channels x {frame_count} samples of float32 have {}\n  \
         help: check that the two files belong together",
        path.display(),
        format_thousands(source.size()),
        format_thousands(declared_bytes)
    );
    let encoding = Encoding::little_endian(Dtype::Float32);
    let mut stream = Stream::new(open_frames(source, 0, channel_count as usize, encoding)?);
    stream.warn_if_truncated(frame_count);
    Ok((stream, epoch_length))
}

/// Prefers the `.fdt` file with the stem of the `.set` file, because renaming the two does not
/// update `declared_path`.
fn find_sample_file(file: &Candidate, declared_path: &str) -> Result<PathBuf> {
    let name = declared_path.rsplit(['/', '\\']).next().unwrap_or_default();
    ensure!(
        name.to_lowercase().ends_with(".fdt"),
        "its samples are in {name:?}, which is not a .fdt file\n  help: save it again with EEGLAB"
    );
    let named_path = file.path.with_file_name(name);
    let sibling = file
        .find_sibling("fdt")
        .filter(|_| file.has_extension(&["set"]));
    match sibling {
        Some(path) => Ok(path),
        None if named_path.is_file() => Ok(named_path),
        None => bail!(
            "its samples are in {}, which is missing",
            named_path.display()
        ),
    }
}

/// Sets the rate, the events and the segments. EEGLAB's clock counts the stored frames: it skips
/// removed data, and runs on from one epoch to the next.
fn set_timeline(
    file: &Candidate,
    stream: &mut Stream,
    dataset: &Record,
    epoch_length: u64,
) -> Result<()> {
    file.set_subformat_name(Some(FORMAT_NAME));
    file.check_time_axis(&[1])?;
    let sample_rate = dataset
        .read_scalar("srate")?
        .filter(|&rate| rate > 0.0)
        .or(file.options.sample_rate)
        .context("its srate is not a positive number\n  help: give --rate in Hz")?;
    stream.sample_rate = Some(sample_rate);

    let epoch_count = stream.table.layout().row_count.div_ceil(epoch_length);
    ensure!(
        epoch_count <= MAX_EPOCHS,
        "it has {epoch_count} epochs, over the limit of 1,000,000"
    );
    let mut first_frames: Vec<u64> = (1..epoch_count).map(|epoch| epoch * epoch_length).collect();
    let mut misplaced_count = 0;
    let locking_frame = find_mne_locking_frame(dataset, sample_rate, epoch_length)?;
    for record in dataset.get_records("event") {
        let Some(latency) = record.read_scalar("latency")? else {
            stream.events.push(Event::without_time());
            continue;
        };
        // Latencies count from 1. That of a boundary is halfway between two frames.
        let onset_frames = latency - 1.0;
        let epoch_offset = onset_frames.rem_euclid(epoch_length as f64);
        let mut duration_frames = record.read_scalar("duration")?.unwrap_or(0.0).max(0.0);
        let mut event = Event::new(onset_frames / sample_rate, 0.0, &read_type(record)?);
        let is_boundary = BOUNDARY_TYPES.contains(&&*event.label.to_lowercase());
        event.is_invalid |= is_boundary;
        if let Some(frame) = locking_frame
            && (epoch_offset != frame || duration_frames > 0.0 || event.is_invalid)
        {
            misplaced_count += 1;
            continue;
        }
        if is_boundary {
            // The duration of a boundary is that of the removed data, so it covers no frame.
            first_frames.push((onset_frames - LATENCY_TOLERANCE_FRAMES).ceil() as u64);
            duration_frames = 0.0;
        } else if epoch_count > 1 {
            // The next epoch does not continue this one.
            duration_frames = duration_frames.min(epoch_length as f64 - epoch_offset);
        }
        event.duration_seconds = duration_frames / sample_rate;
        stream.events.push(event);
    }
    if misplaced_count > 0 {
        let message = format!(
            "ignored: {}, because MNE exports those of epochs with their times in the continuous recording",
            format_count(misplaced_count, "annotation")
        );
        stream.add_finding(FindingKind::ExcludedData, message);
    }
    first_frames.sort_unstable();
    stream.segment_starts = first_frames
        .into_iter()
        .map(|frame| SegmentStart {
            frame,
            seconds: Some(frame as f64 / sample_rate),
        })
        .collect();
    Ok(())
}

/// If MNE exported these epochs, returns the frame of each epoch that has its time-locking event.
/// The latencies of all other events are then in the continuous recording, which is not stored.
fn find_mne_locking_frame(
    dataset: &Record,
    sample_rate: f64,
    epoch_length: u64,
) -> Result<Option<f64>> {
    let has_field = |record: &Record, name| record.get_value(name).is_some();
    let events = dataset.get_records("event");
    let is_epoched = events
        .first()
        .is_some_and(|event| has_field(event, "epoch"));
    if !is_epoched || NATIVE_FIELDS.iter().any(|name| has_field(dataset, name)) {
        return Ok(None);
    }
    let last_frame = epoch_length.saturating_sub(1) as f64;
    let start_seconds = dataset.read_scalar("xmin")?;
    let locking_frame = start_seconds.map(|seconds| (-seconds * sample_rate).round_ties_even());
    Ok(locking_frame.map(|frame| frame.clamp(0.0, last_frame)))
}

fn read_type(event: &Record) -> Result<String> {
    Ok(match event.get_text("type") {
        Some(text) => text.to_owned(),
        None => event
            .read_scalar("type")?
            .map_or_default(|code| code.to_string()),
    })
}

fn set_channels(stream: &mut Stream, dataset: &Record) -> Result<()> {
    // The file does not state a unit, but EEGLAB defines it.
    stream.channel_template = Channel::new(0, "").with_calibration(1.0, 0.0, "uV");
    let locations = dataset.get_records("chanlocs");
    let channel_count = stream.table.layout().column_count;
    if locations.len() != channel_count {
        if !locations.is_empty() {
            let message = format!(
                "chanlocs describes {} channels, but there are {channel_count}, so it is ignored",
                locations.len()
            );
            stream.add_finding(FindingKind::Inconsistent, message);
        }
        return Ok(());
    }
    let mut channels = Vec::new();
    for (column, location) in locations.iter().enumerate() {
        let mut channel = stream.create_default_channel(column);
        if let Some(label) = location.get_text("labels") {
            channel.label = label.trim().to_owned();
        }
        let channel_type = location.get_text("type").unwrap_or_default();
        channel.kind = classify_channel(&channel.label, channel_type);
        // X points to the nose, and Y to the left ear. This is the view from above.
        let coordinates = location.read_scalar("X")?.zip(location.read_scalar("Y")?);
        channel.position = coordinates.map(|(x, y)| [0.0 - y, x]);
        channels.push(channel);
    }
    stream.channels = Some(channels);
    stream.y_points_up = true;
    Ok(())
}
