//! The `.raw` export of Multi Channel Systems' MC_DataTool: a text header, then 16-bit frames.

use anyhow::{Context, Result, ensure};
use corral_common::bail_usage;

use super::candidate::{Candidate, Format};
use super::channel_kinds::{assign_kinds, classify_label};
use super::frame_size::warn_if_incomplete;
use super::header_text::{decode_windows_1252, find_setting, parse_setting};
use super::raw::open_frames;
use crate::channel::Channel;
use crate::dtype::{Dtype, Encoding};
use crate::electrode_grid::assign_grid_positions;
use crate::finding::FindingKind;
use crate::stream::Stream;

const END_OF_HEADER: &[u8] = b"EOH\r\n";
const ELECTRODE_PREFIX: &str = "El_";
/// The samples' type is inferred from this many parts of the file.
const INSPECTED_PART_COUNT: u64 = 8;
const INSPECTED_PART_BYTES: u64 = 64 << 10;

pub const FORMAT: Format = Format {
    name: "mcs-raw",
    detect: |file| file.head.starts_with(b"MC_DataTool binary conversion"),
    read: read_stream,
};

fn read_stream(file: &Candidate) -> Result<Stream> {
    let header_end =
        memchr::memmem::find(&file.head, END_OF_HEADER).context("its header has no EOH line")?;
    let header = decode_windows_1252(&file.head[..header_end]);
    let names: Vec<&str> = find_setting(&header, "Streams")
        .context("its header has no \"Streams\"")?
        .split(';')
        .map(str::trim)
        .filter(|name| !name.is_empty())
        .collect();
    ensure!(!names.is_empty(), "it has no channels");
    let is_electrode = |column: usize| names[column].starts_with(ELECTRODE_PREFIX);
    let data_offset = (header_end + END_OF_HEADER.len()) as u64;

    let declared_zero_level: f64 = parse_setting(&header, "ADC zero")?;
    let requested_dtype = file.options.dtype.map(|encoding| encoding.dtype);
    let dtype = match requested_dtype {
        _ if declared_zero_level == 0.0 => Dtype::Int16,
        Some(dtype @ (Dtype::Int16 | Dtype::Uint16)) => dtype,
        _ => infer_dtype(file, data_offset, names.len(), is_electrode)?,
    };
    let zero_level = if dtype == Dtype::Int16 {
        0.0
    } else {
        declared_zero_level
    };
    let encoding = Encoding::little_endian(dtype);
    let table = open_frames(file.source.clone(), data_offset, names.len(), encoding)?;

    // One line has the gain of each channel type: `An = 12.5µV/AD;El = 0.1µV/AD`.
    let gain_settings = header.replace(';', "\n");
    let mut channels = Vec::new();
    for (column, name) in names.iter().enumerate() {
        let channel_type = name.split('_').next().unwrap_or_default();
        let (gain, unit) =
            parse_gain(find_setting(&gain_settings, channel_type).unwrap_or_default());
        let label = name.strip_prefix(ELECTRODE_PREFIX).unwrap_or(name);
        channels.push(Channel::new(column, label).with_calibration(gain, -zero_level * gain, unit));
    }
    let mut stream = Stream::new(table);
    stream.sample_rate = parse_setting(&header, "Sample rate").ok();
    // The other columns are analogue and digital inputs.
    stream.set_channels(channels, |channel| is_electrode(channel.column));
    if let Some(channels) = &mut stream.channels {
        let electrode_count = channels.partition_point(Channel::is_good_neural);
        assign_grid_positions(&mut channels[..electrode_count]);
        assign_kinds(channels, |channel| classify_label(&channel.label));
    }

    if zero_level != declared_zero_level && requested_dtype.is_none() {
        let message = format!(
            "the header has ADC zero = {declared_zero_level}, but the samples are signed, and are read as int16"
        );
        stream.add_finding(FindingKind::Inconsistent, message);
    }
    let trailing_bytes = (file.source.size() - data_offset) % (2 * names.len() as u64);
    warn_if_incomplete(&mut stream, file, trailing_bytes, "frame");
    Ok(stream)
}

/// Tells a signed export from an unsigned one, which can have the same header. Read as the wrong
/// type, a signal overflows whenever it crosses zero volts.
fn infer_dtype(
    file: &Candidate,
    data_offset: u64,
    column_count: usize,
    is_electrode: impl Fn(usize) -> bool,
) -> Result<Dtype> {
    let frame_bytes = 2 * column_count as u64;
    let frame_count = (file.source.size() - data_offset) / frame_bytes;
    let part_frames = (INSPECTED_PART_BYTES / frame_bytes).max(2);
    // The type of a growing file must not depend on its current size.
    let part_stride = if file.options.is_growing {
        part_frames
    } else {
        part_frames.max(frame_count / INSPECTED_PART_COUNT)
    };
    let mut unsigned_overflows = 0;
    let mut signed_overflows = 0;
    let first_frames = (0..frame_count).step_by(part_stride as usize);
    for first_frame in first_frames.take(INSPECTED_PART_COUNT as usize) {
        let bytes = file.source.read_to_vec(
            data_offset + first_frame * frame_bytes,
            part_frames.min(frame_count - first_frame) * frame_bytes,
        )?;
        let (samples, _) = bytes.as_chunks();
        for column in (0..column_count).filter(|&column| is_electrode(column)) {
            let series = samples[column..].iter().step_by(column_count);
            let series = series.map(|&sample| u16::from_le_bytes(sample));
            for (previous, next) in series.clone().zip(series.skip(1)) {
                // A saturated amplifier can swing from one limit to the other.
                unsigned_overflows +=
                    u32::from((0x8000..0xFFFF).contains(&previous.abs_diff(next)));
                signed_overflows += u32::from((previous as i16).abs_diff(next as i16) >= 0x8000);
            }
        }
    }
    if unsigned_overflows <= 2 * signed_overflows {
        return Ok(Dtype::Uint16);
    }
    if unsigned_overflows <= 8 * signed_overflows {
        bail_usage!(
            "{} may hold signed or unsigned samples: they overflow {signed_overflows} times as int16, and {unsigned_overflows} times as uint16\n  \
             help: give --dtype int16 if it was exported with \"Signed 16bit\", and --dtype uint16 otherwise",
            file.path.display()
        );
    }
    Ok(Dtype::Int16)
}

/// Splits a value such as `0.1µV/AD` into the gain, which is 0 if it is invalid, and the unit.
fn parse_gain(setting: &str) -> (f64, &str) {
    let quantity = setting.split('/').next().unwrap_or_default();
    let number = quantity.trim_end_matches(char::is_alphabetic);
    let gain = number.replace(',', ".").trim().parse().unwrap_or(0.0);
    (gain, &quantity[number.len()..])
}
