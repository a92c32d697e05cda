//! EDF and BDF: a text header, followed by records in which each signal has its own sample count.
//!
//! The first header fields identify the patient. They are never read.

mod annotations;
mod records;
mod status;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use corral_common::format_count;

use self::annotations::read_annotations;
use self::records::{RecordLayout, SignalField};
use self::status::read_status;
use super::candidate::{Candidate, Format};
use super::channel_kinds::{assign_kinds_by_label_and_unit, classify_label};
use super::event_list::EventList;
use super::frame_size::{warn_if_incomplete, warn_if_length_differs};
use super::header_text::decode_padded_text;
use crate::channel::{Channel, ChannelKind};
use crate::dtype::{Dtype, Encoding};
use crate::finding::FindingKind;
use crate::storage::{ChunkedTable, SampleOrder, StoredArray, TableLayout};
use crate::stream::{Stream, StreamInfo};
use crate::table;
use crate::timeline::{FrameTime, SegmentStart, find_gaps_between_blocks};

const EDF_SIGNATURE: &[u8] = b"0       ";
const BDF_SIGNATURE: &[u8] = b"\xffBIOSEMI";
/// The size of the fixed header, and of each signal's header fields together.
const HEADER_BYTES: usize = 256;
const MAX_SIGNALS: usize = 9999;
const ANNOTATION_LABELS: [&str; 2] = ["edf annotations", "bdf annotations"];
const TRIGGER_LABELS: [&str; 4] = ["status", "trigger", "marker", "event marker"];
/// `µV` in UTF-8, Shift JIS and code page 437, which writers use although EDF allows only ASCII.
const MICROVOLT_ENCODINGS: [&[u8]; 4] = [b"\xc2\xb5V", b"\xce\xbcV", b"\x83\xcaV", b"\xe6V"];

// Fields of the fixed header.
const START_DATE_AND_TIME: Range<usize> = 168..184;
const SUBFORMAT: Range<usize> = 192..197;
const RECORD_COUNT: Range<usize> = 236..244;
const RECORD_SECONDS: Range<usize> = 244..252;
const SIGNAL_COUNT: Range<usize> = 252..256;

// Fields of a signal, as they would be in a file with one signal. With more, each field is
// repeated for all signals before the next field starts.
const LABEL: Range<usize> = 0..16;
const UNIT: Range<usize> = 96..104;
const PHYSICAL_MIN: Range<usize> = 104..112;
const PHYSICAL_MAX: Range<usize> = 112..120;
const DIGITAL_MIN: Range<usize> = 120..128;
const DIGITAL_MAX: Range<usize> = 128..136;
const SAMPLES_PER_RECORD: Range<usize> = 216..224;

pub const FORMAT: Format = Format {
    name: "edf",
    detect: |file| {
        let has_date = file
            .head
            .get(START_DATE_AND_TIME)
            .is_some_and(|date| date[2] == b'.');
        (file.head.starts_with(EDF_SIGNATURE) && has_date)
            || file.head.starts_with(BDF_SIGNATURE)
            || file.has_extension(&["edf", "bdf"])
    },
    read: read_stream,
};

struct Signal {
    channel: Channel,
    /// Whether the physical and digital limits define a gain.
    is_calibrated: bool,
    field: SignalField,
}

impl Signal {
    fn has_label(&self, labels: &[&str]) -> bool {
        labels.contains(&self.channel.label.to_lowercase().as_str())
    }

    fn is_measurement(&self) -> bool {
        self.field.sample_count > 0
            && !self.has_label(&ANNOTATION_LABELS)
            && !self.has_label(&TRIGGER_LABELS)
    }

    /// Other programs scale their trigger codes to the digital range, so the bits mean nothing.
    fn is_biosemi_status(&self) -> bool {
        let Channel {
            gain, offset, unit, ..
        } = &self.channel;
        self.has_label(&["status"]) && ((*gain == 1.0 && *offset == 0.0) || unit == "Boolean")
    }
}

fn read_stream(file: &Candidate) -> Result<Stream> {
    let header = file.head.get(..HEADER_BYTES).with_context(|| {
        format!(
            "it is too short to have a header: it has {} of {HEADER_BYTES} bytes",
            file.head.len()
        )
    })?;
    let is_bdf = header.starts_with(BDF_SIGNATURE);
    let sample_bytes = if is_bdf { 3 } else { 2 };
    let signals = read_signals(
        file,
        parse_number(&header[SIGNAL_COUNT])? as usize,
        sample_bytes,
    )?;
    let record_seconds = parse_number(&header[RECORD_SECONDS])?;
    // The count is -1 while the file is being recorded.
    let declared_record_count = parse_number(&header[RECORD_COUNT])?;

    let first_offset = (HEADER_BYTES * (1 + signals.len())) as u64;
    let record_bytes = signals
        .iter()
        .map(|signal| signal.field.sample_count * sample_bytes)
        .sum::<u64>()
        .max(1);
    // A recorder that crashed did not update the count, so the file's size counts.
    let data_bytes = file.source.size() - first_offset;
    let records = RecordLayout {
        source: file.source.clone(),
        first_offset,
        record_bytes,
        record_count: data_bytes / record_bytes,
        record_seconds,
        sample_bytes,
    };

    let samples_per_record = file.select_stream(group_signals_by_rate(&signals, record_seconds))?;
    let mut stream = open_signals(&signals, &records, samples_per_record);
    let is_discontinuous = matches!(&header[SUBFORMAT], b"EDF+D" | b"BDF+D");
    read_timing(
        &mut stream,
        &signals,
        &records,
        samples_per_record,
        is_discontinuous,
    )?;

    let declared_frame_count = (declared_record_count as u64).saturating_mul(samples_per_record);
    let is_reported = declared_frame_count > 0
        && warn_if_length_differs(&mut stream, file, declared_frame_count, "its record count");
    if !is_reported {
        warn_if_incomplete(&mut stream, file, data_bytes % record_bytes, "record");
    }
    Ok(stream)
}

/// Opens the signals that have `samples_per_record`.
fn open_signals(signals: &[Signal], records: &RecordLayout, samples_per_record: u64) -> Stream {
    let (selected, excluded): (Vec<&Signal>, Vec<&Signal>) = signals.iter().partition(|signal| {
        signal.field.sample_count == samples_per_record && !signal.has_label(&ANNOTATION_LABELS)
    });
    let dtype = if records.sample_bytes == 3 {
        Dtype::Int32
    } else {
        Dtype::Int16
    };
    let layout = TableLayout {
        row_count: samples_per_record,
        column_count: selected.len(),
        encoding: Encoding::little_endian(dtype),
    };
    let order = SampleOrder::Scattered {
        channel_offsets: selected.iter().map(|signal| signal.field.offset).collect(),
        stored_sample_bytes: records.sample_bytes as usize,
    };
    let first_record =
        StoredArray::new(records.source.clone(), records.first_offset, layout, order);
    let table =
        ChunkedTable::from_records(first_record, records.record_count, records.record_bytes);

    let mut stream = Stream {
        sample_rate: Some(samples_per_record as f64 / records.record_seconds),
        excluded_channels: excluded
            .iter()
            .map(|signal| signal.channel.label.clone())
            .collect(),
        // Writers often scale each signal to the full range, so the limits do not imply saturation.
        saturation_limits: None,
        ..Stream::new(Arc::new(table))
    };
    let channels = selected.iter().enumerate().map(|(column, signal)| Channel {
        column,
        ..signal.channel.clone()
    });
    stream.set_channels(channels.collect(), |channel| {
        selected[channel.column].is_measurement()
    });
    if let Some(channels) = &mut stream.channels {
        assign_kinds_by_label_and_unit(channels);
    }

    let uncalibrated_labels: Vec<&str> = selected
        .iter()
        .filter(|signal| signal.is_measurement() && !signal.is_calibrated)
        .map(|signal| signal.channel.label.as_str())
        .collect();
    if let Some(label) = uncalibrated_labels.first() {
        let message = format!(
            "a gain of 1 is assumed for {} without a valid physical and digital range, such as {label}",
            format_count(uncalibrated_labels.len() as u64, "channel")
        );
        stream.add_finding(FindingKind::Assumption, message);
    }
    stream
}

/// Sets the gaps and the events of `stream`, from the annotations and from BioSemi's status signal.
fn read_timing(
    stream: &mut Stream,
    signals: &[Signal],
    records: &RecordLayout,
    samples_per_record: u64,
    is_discontinuous: bool,
) -> Result<()> {
    let annotation_fields: Vec<SignalField> = signals
        .iter()
        .filter(|signal| signal.has_label(&ANNOTATION_LABELS))
        .map(|signal| signal.field)
        .collect();
    ensure!(
        !is_discontinuous || !annotation_fields.is_empty(),
        "it has gaps, but no annotations that say where"
    );
    let mut events = EventList::default();
    let record_onsets =
        read_annotations(records, &annotation_fields, is_discontinuous, &mut events)?;
    let block_starts: Vec<FrameTime> = (0..)
        .zip(&record_onsets)
        .map(|(record_index, &time)| FrameTime {
            frame: record_index * samples_per_record,
            time,
        })
        .collect();
    let sample_rate = samples_per_record as f64 / records.record_seconds;
    stream.segment_starts = find_gaps_between_blocks(&block_starts, sample_rate);

    if records.sample_bytes == 3
        && let Some(status) = signals.iter().find(|signal| signal.is_biosemi_status())
    {
        let epoch_starts = read_status(records, status.field, &record_onsets, &mut events)?;
        // The status signal does not say how long a pause was, but the onsets of records do.
        if !is_discontinuous {
            let frames_per_sample = samples_per_record as f64 / status.field.sample_count as f64;
            let starts = epoch_starts.iter().map(|start| SegmentStart {
                frame: (start.frame as f64 * frames_per_sample).round() as u64,
                seconds: None,
            });
            stream.segment_starts = starts.collect();
        }
    }
    events.add_to_stream(stream);
    Ok(())
}

fn read_signals(file: &Candidate, signal_count: usize, sample_bytes: u64) -> Result<Vec<Signal>> {
    ensure!(
        (1..=MAX_SIGNALS).contains(&signal_count),
        "its header says that it has {signal_count} signals"
    );
    let header = file
        .source
        .read_to_vec(HEADER_BYTES as u64, (HEADER_BYTES * signal_count) as u64)?;
    let mut signals = Vec::with_capacity(signal_count);
    let mut offset_in_record = 0;
    for index in 0..signal_count {
        let get_field = |field: Range<usize>| {
            &header[field.start * signal_count + index * field.len()..][..field.len()]
        };
        let [physical_min, physical_max, digital_min, digital_max] =
            [PHYSICAL_MIN, PHYSICAL_MAX, DIGITAL_MIN, DIGITAL_MAX]
                .map(|field| parse_number(get_field(field)).unwrap_or(f64::NAN));
        // The gain is negative if the physical limits are reversed.
        let gain = (physical_max - physical_min) / (digital_max - digital_min);
        let unit = decode_unit(get_field(UNIT));
        let channel = Channel::new(index, decode_padded_text(get_field(LABEL))).with_calibration(
            gain,
            physical_min - gain * digital_min,
            &unit,
        );
        let samples_per_record = u64::from(parse_number(get_field(SAMPLES_PER_RECORD))? as u32);
        signals.push(Signal {
            channel,
            is_calibrated: gain.is_normal(),
            field: SignalField {
                offset: offset_in_record,
                sample_count: samples_per_record,
            },
        });
        offset_in_record += samples_per_record * sample_bytes;
    }
    Ok(signals)
}

fn decode_unit(field: &[u8]) -> String {
    if MICROVOLT_ENCODINGS.contains(&field.trim_ascii()) {
        return "uV".to_owned();
    }
    decode_padded_text(field)
}

/// Returns one stream per sample rate, from the highest, with its number of samples per record.
fn group_signals_by_rate(signals: &[Signal], record_seconds: f64) -> Vec<(StreamInfo, u64)> {
    let mut groups = BTreeMap::<u64, Vec<&Signal>>::new();
    for signal in signals.iter().filter(|signal| signal.is_measurement()) {
        groups
            .entry(signal.field.sample_count)
            .or_default()
            .push(signal);
    }
    // Beside EEG, a group of slow sensors is not a candidate for the recording.
    let is_electrode = |signal: &Signal| {
        signal.channel.unit == "uV" && classify_label(&signal.channel.label) == ChannelKind::Neural
    };
    let has_electrodes = groups.values().flatten().any(|signal| is_electrode(signal));
    let streams = groups.into_iter().rev().map(|(samples_per_record, group)| {
        let name = format!("{}Hz", samples_per_record as f64 / record_seconds);
        let description = format!(
            "{}, such as {}",
            format_count(group.len() as u64, "channel"),
            group[0].channel.label
        );
        let candidate_count = group
            .iter()
            .filter(|signal| !has_electrodes || is_electrode(signal))
            .count();
        (
            StreamInfo::new(name, description, candidate_count > 1),
            samples_per_record,
        )
    });
    streams.collect()
}

fn parse_number(field: &[u8]) -> Result<f64> {
    let text = decode_padded_text(field);
    table::parse_number(&text).with_context(|| format!("it has {text:?} where a number should be"))
}
