//! MaxWell's `.raw.h5`: a channels-by-time dataset, and a mapping from channels to electrodes.

use std::collections::{BTreeSet, HashMap};
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use anyhow::{Result, ensure};
use corral_common::format_thousands;

use super::file::{Hdf5Reader, Subformat};
use super::samples::{open_samples, open_table};
use crate::channel::{Channel, ChannelKind};
use crate::dtype::{Dtype, Encoding};
use crate::event::Event;
use crate::finding::FindingKind;
use crate::formats::header_text::format_shape;
use crate::storage::{ColumnRun, FrameBuffer, Table, TableLayout};
use crate::stream::{Stream, StreamInfo};
use crate::timeline::find_gaps_in_timestamps;

/// The first version of the format has one recording, and does not store its rate.
const LEGACY_SAMPLES_PATH: &str = "/sig";
const LEGACY_SAMPLE_RATE: f64 = 20_000.0;
const LEGACY_MAX_CHANNELS: usize = 1024;
/// The rows of `/sig` that hold the low and the high 16 bits of the frame number.
const LEGACY_COUNTER_COLUMNS: Range<usize> = 1026..1028;
/// The group of channels that MaxLab records unless a script defines its own.
const DEFAULT_CHANNEL_GROUP: &str = "routed";
const ADC_LEVEL_COUNT: f64 = 1024.0;
const ADC_RANGE_VOLTS: f64 = 3.3;

pub const SUBFORMAT: Subformat = Subformat {
    name: "maxwell",
    detect: is_maxwell_file,
    read: read_stream,
};

#[derive(Default)]
struct RecordingPaths {
    /// Empty for the first version, whose recording is in the root group.
    recording: String,
    /// The group of `raw`, `channels` and `frame_nos`.
    channel_group: String,
    samples: String,
}

/// A file with only detected spikes is read as plain HDF5 only if `--stream` names a dataset.
fn is_maxwell_file(reader: &Hdf5Reader) -> bool {
    reader.has_dataset("/version")
        && (!list_streams(reader).is_empty()
            || (reader.has_member("/data_store") && reader.candidate.options.stream.is_none()))
}

fn list_streams(reader: &Hdf5Reader) -> Vec<(StreamInfo, RecordingPaths)> {
    let wells = reader.list_subgroups("/wells", "well");
    let mut recordings: Vec<String> = wells
        .iter()
        .flat_map(|well| reader.list_subgroups(well, "rec"))
        .collect();
    if recordings.is_empty() {
        recordings = reader.list_subgroups("/data_store", "data");
    }
    let describe = |samples: &str| match reader.open_dataset(samples) {
        Ok(dataset) => format_shape(dataset.shape()),
        Err(_) => "cannot be opened".to_owned(),
    };
    let mut streams = Vec::new();
    for recording in &recordings {
        let mut groups = reader.list_subgroups(&format!("{recording}/groups"), "");
        groups.retain(|group| reader.has_member(&format!("{group}/raw")));
        let default_group = match &groups[..] {
            [only_group] => only_group.clone(),
            _ => format!("{recording}/groups/{DEFAULT_CHANNEL_GROUP}"),
        };
        for group in &groups {
            let samples = format!("{group}/raw");
            let mut info;
            if *group == default_group {
                info = StreamInfo::new(recording, describe(&samples), true);
                info.is_separate_recording = recordings.len() > 1;
            } else {
                let is_plausible = !groups.contains(&default_group);
                info = StreamInfo::new(group, describe(&samples), is_plausible);
            }
            let paths = RecordingPaths {
                recording: recording.clone(),
                channel_group: group.clone(),
                samples,
            };
            streams.push((info, paths));
        }
    }
    if reader.has_member(LEGACY_SAMPLES_PATH) {
        let info = StreamInfo::new(LEGACY_SAMPLES_PATH, describe(LEGACY_SAMPLES_PATH), true);
        let paths = RecordingPaths {
            samples: LEGACY_SAMPLES_PATH.to_owned(),
            ..RecordingPaths::default()
        };
        streams.push((info, paths));
    }
    streams
}

fn read_stream(reader: &Hdf5Reader) -> Result<Stream> {
    let paths = reader.candidate.select_stream(list_streams(reader))?;
    reader.reject_time_axis()?;
    let recording = &paths.recording;
    let mut stream = open_samples(reader, &reader.open_dataset(&paths.samples)?, false)?;
    stream.saturation_limits = Some([0.0, ADC_LEVEL_COUNT - 1.0]);
    let column_count = stream.table.layout().column_count;

    let read_setting = |name| reader.read_scalar(&format!("{recording}/settings/{name}"));
    let volts_per_step = read_setting("lsb")
        .or_else(|_| read_setting("gain").map(|gain| ADC_RANGE_VOLTS / (ADC_LEVEL_COUNT * gain)))
        .unwrap_or(0.0);
    let mut channels;
    let sample_rate;
    let mut frame_numbers = None;
    if recording.is_empty() {
        sample_rate = LEGACY_SAMPLE_RATE;
        let numbers = (0..column_count.min(LEGACY_MAX_CHANNELS)).map(|number| number as f64);
        channels = read_channels(reader, "/mapping", numbers.collect(), volts_per_step)?;
        if column_count == LEGACY_COUNTER_COLUMNS.end {
            channels.extend((LEGACY_MAX_CHANNELS..column_count).map(create_legacy_extra_channel));
            frame_numbers = Some(LegacyFrameNumbers::open(stream.table.clone())?);
        }
    } else {
        sample_rate = read_setting("sampling")?;
        let group = &paths.channel_group;
        let numbers = reader.read_numbers(&format!("{group}/channels"))?;
        ensure!(
            numbers.len() == column_count,
            "{group} has samples of {column_count} channels, but lists {}",
            numbers.len()
        );
        let mapping_path = format!("{recording}/settings/mapping");
        channels = read_channels(reader, &mapping_path, numbers, volts_per_step)?;
        let path = format!("{group}/frame_nos");
        if reader.has_member(&path) {
            frame_numbers = Some(open_table(reader, &reader.open_dataset(&path)?, true)?);
        }
    }
    stream.sample_rate = Some(sample_rate);
    stream.set_channels(channels, |channel| channel.position.is_some());
    if let Some(frame_numbers) = frame_numbers {
        apply_frame_numbers(reader, recording, &*frame_numbers, sample_rate, &mut stream)?;
    }
    Ok(stream)
}

/// Sets the gaps and the events. Their clock starts at the first frame.
fn apply_frame_numbers(
    reader: &Hdf5Reader,
    recording: &str,
    frame_numbers: &(dyn Table + 'static),
    sample_rate: f64,
    stream: &mut Stream,
) -> Result<()> {
    stream.segment_starts = find_gaps_in_timestamps(frame_numbers, 1.0, sample_rate)?;
    let frame_count = stream.table.layout().row_count;
    let numbered_count = frame_numbers.layout().row_count.min(frame_count);
    if numbered_count < frame_count {
        let message = format!(
            "only {} of the {} samples have a frame number, and the rest are assumed to have no gap",
            format_thousands(numbered_count),
            format_thousands(frame_count)
        );
        stream.add_finding(FindingKind::Inconsistent, message);
    }
    if numbered_count == 0 {
        return Ok(());
    }
    let first = frame_numbers.read_column_f64(0..1, 0)?[0];
    let last = frame_numbers.read_column_f64(numbered_count - 1..numbered_count, 0)?[0];
    let create_event = |frame_number: f64, label: &str| {
        Event::new((frame_number - first) / sample_rate, 0.0, label)
    };

    let path = format!("{recording}/events");
    reader.add_events(stream, &path, || {
        let numbers = reader.read_number_field(&path, "frameno")?;
        let messages = reader.read_string_field(&path, "eventmessage")?;
        let events = std::iter::zip(numbers, messages);
        Ok(events
            .map(|(number, message)| create_event(number, &message))
            .collect())
    });
    reader.add_events(stream, "/bits", || {
        let changes = read_digital_inputs(reader, first..=last)?.into_iter();
        Ok(changes
            .map(|(number, bits)| create_event(number as f64, &format!("bits {bits}")))
            .collect())
    });
    Ok(())
}

/// Returns the frame number and the new value of each change of the digital inputs. `/bits` is a
/// table in the first version, and later a group of tables on the clock that all wells share.
fn read_digital_inputs(
    reader: &Hdf5Reader,
    frame_numbers: RangeInclusive<f64>,
) -> Result<BTreeSet<(u64, u64)>> {
    let mut paths = reader.list_members("/bits", "");
    if reader.has_dataset("/bits") {
        paths.push("/bits".to_owned());
    }
    let mut changes = BTreeSet::new();
    for path in paths {
        let numbers = reader.read_number_field(&path, "frameno")?;
        for (number, bits) in std::iter::zip(numbers, reader.read_number_field(&path, "bits")?) {
            if frame_numbers.contains(&number) {
                changes.insert((number as u64, bits as u64));
            }
        }
    }
    Ok(changes)
}

/// Looks up `channel_numbers` in the mapping, which may have more entries and another order.
/// A channel that is not routed to an electrode has no position.
fn read_channels(
    reader: &Hdf5Reader,
    mapping_path: &str,
    channel_numbers: Vec<f64>,
    volts_per_step: f64,
) -> Result<Vec<Channel>> {
    let mut entries_by_number = HashMap::new();
    for (entry, number) in reader
        .read_number_field(mapping_path, "channel")?
        .into_iter()
        .enumerate()
    {
        entries_by_number.entry(number as i64).or_insert(entry);
    }
    let electrodes = reader.read_number_field(mapping_path, "electrode")?;
    let x = reader.read_number_field(mapping_path, "x")?;
    let y = reader.read_number_field(mapping_path, "y")?;
    let channels = channel_numbers
        .into_iter()
        .enumerate()
        .map(|(column, number)| {
            let entry = entries_by_number.get(&(number as i64)).copied();
            let label = match entry {
                Some(entry) => electrodes[entry].to_string(),
                None => format!("unrouted {number}"),
            };
            let mut channel = Channel::new(column, label)
                .with_position(entry.map(|entry| [x[entry], y[entry]]))
                .with_calibration(volts_per_step, 0.0, "V");
            channel.is_bad = entry.is_none_or(|entry| electrodes[entry] < 0.0);
            channel
        });
    Ok(channels.collect())
}

/// Describes one of the rows of `/sig` that follow the amplifiers.
fn create_legacy_extra_channel(column: usize) -> Channel {
    let (label, kind) = match column.checked_sub(LEGACY_COUNTER_COLUMNS.start) {
        None => (format!("row {column}"), ChannelKind::Auxiliary),
        Some(0) => ("frame number low".to_owned(), ChannelKind::Counter),
        Some(_) => ("frame number high".to_owned(), ChannelKind::Counter),
    };
    Channel {
        kind,
        ..Channel::new(column, label)
    }
}

/// The 32-bit frame counter of the first version, as one column that does not wrap around.
struct LegacyFrameNumbers {
    samples: Arc<dyn Table>,
    first_number: u32,
}

impl LegacyFrameNumbers {
    fn open(samples: Arc<dyn Table>) -> Result<Arc<dyn Table>> {
        let mut table = Self {
            samples,
            first_number: 0,
        };
        let row_count = table.samples.layout().row_count.min(1);
        table.first_number = table.read_counter(0..row_count)?.next().unwrap_or(0);
        Ok(Arc::new(table))
    }

    fn read_counter(&self, rows: Range<u64>) -> Result<impl Iterator<Item = u32> + use<>> {
        let column = LEGACY_COUNTER_COLUMNS.start;
        let low_words = self.samples.read_column_f64(rows.clone(), column)?;
        let high_words = self.samples.read_column_f64(rows, column + 1)?;
        let words = std::iter::zip(low_words, high_words);
        Ok(words.map(|(low, high)| (high as u32) << 16 | low as u32))
    }
}

impl Table for LegacyFrameNumbers {
    fn layout(&self) -> TableLayout {
        TableLayout {
            row_count: self.samples.layout().row_count,
            column_count: 1,
            encoding: Encoding::little_endian(Dtype::Uint64),
        }
    }

    fn read_rows(&self, rows: Range<u64>, _: &[ColumnRun], output: FrameBuffer) -> Result<()> {
        for (counter, value) in self.read_counter(rows)?.zip(output.bytes.as_chunks_mut().0) {
            let elapsed_frames = counter.wrapping_sub(self.first_number);
            *value = (u64::from(self.first_number) + u64::from(elapsed_frames)).to_le_bytes();
        }
        Ok(())
    }

    fn efficient_row_count(&self) -> u64 {
        self.samples.efficient_row_count()
    }
}
