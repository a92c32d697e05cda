//! The digital inputs and comments in the `.nev` file that accompanies an NSx file.

use anyhow::{Context, Result, ensure};
use corral_common::format_thousands;

use crate::dtype::{Dtype, Encoding};
use crate::event::Event;
use crate::finding::FindingKind;
use crate::formats::candidate::Candidate;
use crate::formats::event_list::EventList;
use crate::formats::header_text::decode_padded_text;
use crate::storage::ReadAt;
use crate::stream::Stream;

const UINT32: Encoding = Encoding::little_endian(Dtype::Uint32);
const DIGITAL_PACKET_ID: u16 = 0;
const COMMENT_PACKET_ID: u16 = 0xFFFF;
const DIGITAL_CHANGE_FLAG: u8 = 1;
const SERIAL_PORT_FLAG: u8 = 0x80;
const UTF16_CHARSET: u8 = 1;
const BATCH_BYTES: u64 = 256 << 10;
/// The events are scattered among spike waveforms, so finding them reads the whole `.nev` file.
/// Above this size, that is done only if it is less than half the size of the NSx file.
const ALWAYS_READ_BYTES: u64 = 64 << 20;

/// Adds the events of the sibling `.nev` file, if there is one, with times from `origin_seconds`.
pub fn read_events(file: &Candidate, stream: &mut Stream, origin_seconds: f64) -> Result<()> {
    let Some(path) = file.find_sibling("nev") else {
        return Ok(());
    };
    let source = file.open_file(&path)?;
    // The samples are valid without the events.
    match parse_events(&*source, file.source.size(), origin_seconds) {
        Ok(events) => events.add_to_stream(stream),
        Err(error) => stream.add_finding(
            FindingKind::ExcludedData,
            format!("the events of the .nev file are left out, because {error:#}"),
        ),
    }
    Ok(())
}

fn parse_events(source: &dyn ReadAt, nsx_bytes: u64, origin_seconds: f64) -> Result<EventList> {
    ensure!(
        source.size() <= ALWAYS_READ_BYTES.max(nsx_bytes / 2),
        "searching its {} bytes would take longer than reading the samples",
        format_thousands(source.size())
    );
    let header = source.read_to_vec(0, 24)?;
    let timestamp_bytes = match &header[..8] {
        b"NEURALEV" => Some(4),
        b"BREVENTS" => Some(8),
        _ => None,
    };
    let timestamp_bytes: usize = timestamp_bytes.context("it does not start as a NEV file does")?;
    let first_offset = UINT32.decode_field(&header, 12)? as u64;
    let packet_bytes = UINT32.decode_field(&header, 16)? as usize;
    let timestamp_rate = UINT32.decode_field(&header, 20)?;
    ensure!(
        (timestamp_bytes + 8..=BATCH_BYTES as usize).contains(&packet_bytes),
        "its packets have {packet_bytes} bytes"
    );

    let mut events = EventList::default();
    let batch_bytes = BATCH_BYTES - BATCH_BYTES % packet_bytes as u64;
    let mut buffer = Vec::new();
    for offset in (first_offset..source.size()).step_by(batch_bytes as usize) {
        let batch =
            source.view_range(offset..source.size().min(offset + batch_bytes), &mut buffer)?;
        for packet in batch.chunks_exact(packet_bytes) {
            let (timestamp, body) = packet.split_at(timestamp_bytes);
            if let Some(label) = parse_label(body) {
                let mut ticks = [0; 8];
                ticks[..timestamp_bytes].copy_from_slice(timestamp);
                let seconds = u64::from_le_bytes(ticks) as f64 / timestamp_rate;
                events.push(Event::new(seconds - origin_seconds, 0.0, &label))?;
            }
        }
    }
    Ok(events)
}

/// Returns `None` for a spike or another packet that is not an event. `body` has 8 bytes or more.
fn parse_label(body: &[u8]) -> Option<String> {
    let get_word = |offset: usize| u16::from_le_bytes([body[offset], body[offset + 1]]);
    let flags = body[2];
    match get_word(0) {
        DIGITAL_PACKET_ID if flags & SERIAL_PORT_FLAG != 0 => {
            Some(format!("serial/{}", get_word(4)))
        }
        DIGITAL_PACKET_ID if flags & DIGITAL_CHANGE_FLAG != 0 => {
            Some(format!("digital/{}", get_word(4)))
        }
        COMMENT_PACKET_ID if flags == UTF16_CHARSET => {
            let (text, ..) = encoding_rs::UTF_16LE.decode(&body[8..]);
            text.split('\0')
                .next()
                .map(|text| format!("comment/{text}"))
        }
        COMMENT_PACKET_ID => Some(format!("comment/{}", decode_padded_text(&body[8..]))),
        _ => None,
    }
}
