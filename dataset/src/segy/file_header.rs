//! The binary file header, and the textual records before and after the traces.

use anyhow::{Context, Result, ensure};

use super::byte_order::{ByteOrder, FieldReader};
use super::fields::{
    BYTE_ORDER_MARK, FILE_HEADER_BYTES, TEXT_HEADER_BYTES, TEXT_LINE_BYTES, file_field,
};
use super::sample_format::SampleFormat;
use crate::storage::ReadAt;

/// The size of the tape label, which a file that was copied from tape may start with.
const TAPE_LABEL_BYTES: u64 = 128;
const MEASUREMENT_SYSTEM_FEET: u16 = 2;
/// The count of extended textual headers which means that [`END_TEXT_STANZA`] ends them.
const VARIABLE_RECORD_COUNT: u16 = u16::MAX;
const END_TEXT_STANZA: &[u8] = b"((SEG:ENDTEXT))";
const MAX_TEXT_RECORDS: u64 = 1 << 16;

/// What the binary file header declares. A count or an interval of 0 is not declared.
pub struct FileHeader {
    pub byte_order: ByteOrder,
    pub sample_format: SampleFormat,
    /// Whether the file declares revision 0, in which trace header bytes 181 to 240 are unassigned.
    pub is_revision_0: bool,
    pub is_in_feet: bool,
    pub sample_count: u16,
    pub interval: u16,
    /// The offset that follows the binary header.
    pub end_offset: u64,
    extended_text_count: u16,
    pub extended: ExtendedFields,
}

/// The fields that revision 2 added. Older files have arbitrary bytes there, and get the defaults.
#[derive(Default)]
pub struct ExtendedFields {
    pub sample_count: u32,
    pub interval: f64,
    /// Whether the sample counts and intervals in the trace headers must be ignored.
    pub has_fixed_sampling: bool,
    /// The most additional headers that a trace has.
    pub additional_header_count: u16,
    pub trace_count: u64,
    pub first_trace_offset: u64,
    /// Negative if the count is unknown.
    pub trailer_record_count: i32,
}

impl FileHeader {
    pub fn read(file: &dyn ReadAt) -> Result<Self> {
        ensure!(
            file.size() >= FILE_HEADER_BYTES as u64,
            "it is truncated, or is no SEG-Y file: it has {} bytes, and the header alone needs {FILE_HEADER_BYTES}\n  \
             help: a virtual dataset needs the key `survey`, which names SEG-Y files",
            file.size()
        );
        let label = file.read_to_vec(0, TAPE_LABEL_BYTES)?;
        let has_tape_label = &label[4..6] == b"SY" && &label[9..15] == b"RECORD";
        let start_offset = if has_tape_label { TAPE_LABEL_BYTES } else { 0 };
        let header = &file.read_to_vec(start_offset, FILE_HEADER_BYTES as u64)?;

        let marked_order = [
            ByteOrder::BigEndian,
            ByteOrder::LittleEndian,
            ByteOrder::PairSwapped,
        ]
        .into_iter()
        .find(|&byte_order| {
            let fields = FieldReader { header, byte_order };
            fields.read_u32(file_field::BYTE_ORDER_MARK) == BYTE_ORDER_MARK
        });
        let (byte_order, sample_format) = detect_encoding(header, marked_order)?;
        let fields = FieldReader { header, byte_order };

        // Some writers treat the major and the minor revision as one integer, and so exchange them.
        let revision = &header[usize::from(file_field::REVISION) - 1..][..2];
        let is_revision_2_0 = matches!(revision, [2, 0] | [0, 2]);
        let is_revision_2 = is_revision_2_0 || revision == [2, 1] || marked_order.is_some();
        let extended = if is_revision_2 {
            ExtendedFields::parse(fields, is_revision_2_0)?
        } else {
            ExtendedFields::default()
        };
        Ok(Self {
            byte_order,
            sample_format,
            is_revision_0: !is_revision_2 && !matches!(revision, [1, 0] | [0, 1]),
            is_in_feet: fields.read_u16(file_field::MEASUREMENT_SYSTEM) == MEASUREMENT_SYSTEM_FEET,
            sample_count: fields.read_u16(file_field::SAMPLE_COUNT),
            interval: fields.read_u16(file_field::SAMPLE_INTERVAL),
            end_offset: start_offset + FILE_HEADER_BYTES as u64,
            extended_text_count: fields.read_u16(file_field::EXTENDED_HEADER_COUNT),
            extended,
        })
    }

    /// Returns the offsets at which the first trace may start, most likely first. Old files have
    /// arbitrary bytes where the extended textual headers are now counted.
    pub fn list_first_trace_offsets(&self, file: &dyn ReadAt) -> Result<Vec<u64>> {
        if self.extended.first_trace_offset >= self.end_offset {
            return Ok(vec![self.extended.first_trace_offset]);
        }
        let record_count = match self.extended_text_count {
            VARIABLE_RECORD_COUNT => self.count_text_records(file)?,
            count => count.into(),
        };
        let mut offsets = vec![self.locate_text_record(record_count), self.end_offset];
        offsets.dedup();
        Ok(offsets)
    }

    fn locate_text_record(&self, record_index: u64) -> u64 {
        self.end_offset + record_index * TEXT_HEADER_BYTES as u64
    }

    /// Counts the extended textual headers up to and including the one that ends them, if any does.
    fn count_text_records(&self, file: &dyn ReadAt) -> Result<u64> {
        let max_count = (file.size() - self.end_offset) / TEXT_HEADER_BYTES as u64;
        let mut line = [0; TEXT_LINE_BYTES];
        for record_index in 0..max_count.min(MAX_TEXT_RECORDS) {
            file.read_at(self.locate_text_record(record_index), &mut line)?;
            if normalize_stanza_name(&line).starts_with(END_TEXT_STANZA) {
                return Ok(record_index + 1);
            }
        }
        Ok(0)
    }
}

impl ExtendedFields {
    fn parse(fields: FieldReader, is_revision_2_0: bool) -> Result<Self> {
        let interval = fields.read_f64(file_field::EXTENDED_SAMPLE_INTERVAL);
        ensure!(
            interval == 0.0 || (1e-9..1e15).contains(&interval),
            "its extended sample interval (bytes 3273-3280) is invalid: {interval:e}"
        );
        // Revision 2.1 shortened this field from four bytes to two.
        let position = file_field::ADDITIONAL_HEADER_COUNT;
        let additional_header_count = match u16::try_from(fields.read_u32(position)) {
            Ok(count) if is_revision_2_0 => count,
            _ => fields.read_u16(position),
        };
        Ok(Self {
            sample_count: fields.read_u32(file_field::EXTENDED_SAMPLE_COUNT),
            interval,
            has_fixed_sampling: fields.read_u16(file_field::FIXED_LENGTH_FLAG) == 1,
            additional_header_count,
            trace_count: fields.read_u64(file_field::TRACE_COUNT),
            first_trace_offset: fields.read_u64(file_field::FIRST_TRACE_OFFSET),
            trailer_record_count: fields.read_i32(file_field::TRAILER_RECORD_COUNT),
        })
    }
}

/// Returns the first byte order in which the format code is valid, and the sample format.
fn detect_encoding(
    header: &[u8],
    marked_order: Option<ByteOrder>,
) -> Result<(ByteOrder, SampleFormat)> {
    let read_code =
        |byte_order| FieldReader { header, byte_order }.read_u16(file_field::FORMAT_CODE);
    let expected_order = marked_order.unwrap_or(ByteOrder::BigEndian);
    let (byte_order, format) = [
        expected_order,
        ByteOrder::BigEndian,
        ByteOrder::LittleEndian,
    ]
    .into_iter()
    .find_map(|order| Some((order, SampleFormat::from_code(read_code(order))?)))
    .with_context(|| {
        format!(
            "its samples have the format code {}, and SEG-Y defines 1 to 12, 15 and 16",
            read_code(expected_order)
        )
    })?;
    ensure!(
        byte_order != ByteOrder::PairSwapped || format.stored_bytes() != 3,
        "its bytes are swapped in pairs, which SEG-Y does not define for the 3-byte format code {}",
        read_code(byte_order)
    );
    Ok((byte_order, format))
}

/// Returns whether the bytes at `offset` are the start of a textual stanza, and so not of a trace.
pub fn is_stanza_start(file: &dyn ReadAt, offset: u64) -> Result<bool> {
    let length = (TEXT_LINE_BYTES as u64).min(file.size() - offset);
    let name = normalize_stanza_name(&file.read_to_vec(offset, length)?);
    Ok(matches!(name[..], [b'(', b'(', first, second, ..]
        if first.is_ascii_alphanumeric() && second.is_ascii_graphic()))
}

/// Converts the ASCII or EBCDIC name at the start of `line` to upper-case ASCII without spaces.
fn normalize_stanza_name(line: &[u8]) -> Vec<u8> {
    let is_ebcdic = line.first().copied().map(decode_ebcdic) == Some(b'(');
    line.iter()
        .map(|&byte| if is_ebcdic { decode_ebcdic(byte) } else { byte })
        .filter(|&byte| byte != b' ')
        .map(|byte| byte.to_ascii_uppercase())
        .collect()
}

/// Converts a character of a stanza's or a header's name to ASCII, and any other to 0.
pub fn decode_ebcdic(byte: u8) -> u8 {
    match byte {
        0x40 => b' ',
        0x4d => b'(',
        0x5d => b')',
        0x7a => b':',
        0x81..=0x89 | 0xc1..=0xc9 => b'A' + (byte & 0xf) - 1,
        0x91..=0x99 | 0xd1..=0xd9 => b'J' + (byte & 0xf) - 1,
        0xa2..=0xa9 | 0xe2..=0xe9 => b'S' + (byte & 0xf) - 2,
        0xf0..=0xf9 => b'0' + (byte & 0xf),
        _ => 0,
    }
}
