//! Blackrock NSx: 16-bit frames. Since version 2.2 they are grouped into timestamped packets.

mod events;
mod packets;

use anyhow::{Result, ensure};

use self::events::read_events;
use self::packets::PacketReader;
use super::candidate::{Candidate, Format};
use super::channel_kinds::mark_auxiliary;
use super::frame_size::warn_if_incomplete;
use super::header_text::decode_padded_text;
use super::raw::open_frames;
use crate::channel::Channel;
use crate::dtype::{Dtype, Encoding};
use crate::stream::Stream;

const VERSION_2_1_SIGNATURE: &[u8] = b"NEURALSG";
const VERSION_2_2_SIGNATURE: &[u8] = b"NEURALCD";
const VERSION_3_SIGNATURE: &[u8] = b"BRSMPGRP";
/// The header gives the sample period in ticks of this clock.
const SAMPLE_CLOCK_HZ: f64 = 30_000.0;
const INT16: Encoding = Encoding::little_endian(Dtype::Int16);
const UINT32: Encoding = Encoding::little_endian(Dtype::Uint32);
const BASIC_HEADER_BYTES: u64 = 314;
const CHANNEL_HEADER_BYTES: usize = 66;
/// In version 2.1, higher IDs are analog inputs.
const MAX_ELECTRODE_ID: f64 = 128.0;
/// Analog inputs have a range of volts, and electrodes of millivolts.
const MIN_ANALOG_INPUT_RANGE_MICROVOLTS: f64 = 1e6;
/// A later start is a calendar time, from a clock that the Precision Time Protocol sets.
const MAX_START_SECONDS: f64 = 1e8;

pub const FORMAT: Format = Format {
    name: "blackrock-nsx",
    detect: |file| {
        let signatures = [
            VERSION_2_1_SIGNATURE,
            VERSION_2_2_SIGNATURE,
            VERSION_3_SIGNATURE,
        ];
        signatures
            .iter()
            .any(|signature| file.head.starts_with(signature))
    },
    read: read_stream,
};

fn read_stream(file: &Candidate) -> Result<Stream> {
    let mut stream = if file.head.starts_with(VERSION_2_1_SIGNATURE) {
        read_version_2_1(file)?
    } else {
        read_packetized(file)?
    };
    let mut origin_seconds = 0.0;
    if stream.start_seconds > MAX_START_SECONDS {
        origin_seconds = std::mem::take(&mut stream.start_seconds);
    }
    // A growing file is opened again for each batch of frames, and no event affects its windows.
    if !file.options.is_growing {
        read_events(file, &mut stream, origin_seconds)?;
    }
    Ok(stream)
}

fn read_version_2_1(file: &Candidate) -> Result<Stream> {
    let sample_period = UINT32.decode_field(&file.head, 24)?;
    let channel_count = UINT32.decode_field(&file.head, 28)? as u16;
    let id_list_bytes = 4 * u64::from(channel_count);
    let electrode_ids = UINT32.decode_f64(&file.source.read_to_vec(32, id_list_bytes)?);
    let mut channels: Vec<Channel> = electrode_ids
        .iter()
        .enumerate()
        .map(|(column, id)| Channel::new(column, id.to_string()))
        .collect();
    mark_auxiliary(&mut channels, |channel| {
        electrode_ids[channel.column] > MAX_ELECTRODE_ID
    });
    let table = open_frames(
        file.source.clone(),
        32 + id_list_bytes,
        channel_count.into(),
        INT16,
    )?;
    let trailing_bytes = (file.source.size() - 32 - id_list_bytes) % table.layout().frame_bytes();
    let mut stream = Stream {
        sample_rate: Some(SAMPLE_CLOCK_HZ / sample_period),
        channels: Some(channels),
        ..Stream::new(table)
    };
    warn_if_incomplete(&mut stream, file, trailing_bytes, "frame");
    Ok(stream)
}

fn read_packetized(file: &Candidate) -> Result<Stream> {
    let timestamp_dtype = if file.head.starts_with(VERSION_3_SIGNATURE) {
        Dtype::Uint64
    } else {
        Dtype::Uint32
    };
    let packets = PacketReader {
        source: file.source.clone(),
        first_offset: UINT32.decode_field(&file.head, 10)? as u64,
        timestamp_encoding: Encoding::little_endian(timestamp_dtype),
        sample_rate: SAMPLE_CLOCK_HZ / UINT32.decode_field(&file.head, 286)?,
        timestamp_rate: UINT32.decode_field(&file.head, 290)?,
        channel_count: usize::from(UINT32.decode_field(&file.head, 310)? as u16),
    };
    ensure!(packets.channel_count > 0, "it has no channels");
    let channel_headers = file.source.read_to_vec(
        BASIC_HEADER_BYTES,
        (packets.channel_count * CHANNEL_HEADER_BYTES) as u64,
    )?;
    let (channel_headers, _) = channel_headers.as_chunks();
    let channels = channel_headers
        .iter()
        .enumerate()
        .map(|(column, header)| parse_channel(column, header))
        .collect();

    let mut stream = packets.open_stream(file)?;
    // Analog inputs are called `ainp` unless the user renames them.
    stream.set_channels(channels, |channel| !channel.label.starts_with("ainp"));
    if let Some(channels) = &mut stream.channels {
        mark_auxiliary(channels, |channel| {
            let range = channel.gain.abs() * f64::from(i16::MAX);
            channel.unit == "uV" && range >= MIN_ANALOG_INPUT_RANGE_MICROVOLTS
        });
    }
    Ok(stream)
}

fn parse_channel(column: usize, header: &[u8; CHANNEL_HEADER_BYTES]) -> Channel {
    let [digital_min, digital_max, analog_min, analog_max] = [22, 24, 26, 28]
        .map(|offset| f64::from(i16::from_le_bytes([header[offset], header[offset + 1]])));
    let gain = (analog_max - analog_min) / (digital_max - digital_min);
    let label = decode_padded_text(&header[4..20]);
    let unit = decode_padded_text(&header[30..46]);
    Channel::new(column, label).with_calibration(gain, analog_min - gain * digital_min, &unit)
}
