//! CSV, TSV and whitespace-separated tables, with or without a header.

mod borrowed_table;
mod channel_major;
mod clock;
mod columns;
mod footer;
mod headings;
mod integer_header;
mod markers;
mod preamble;
mod rows;
mod schema;
mod time_major;
mod typical_rows;
mod units;

use std::sync::Arc;

use anyhow::{Result, ensure};
use corral_common::bail_usage;

pub use self::borrowed_table::{apply_time_coordinate, read_borrowed_table};
use self::footer::find_data_end;
use self::rows::{MAX_LINE_BYTES, TextRows, find_offset, is_empty_row};
use self::schema::TextSchema;
use self::typical_rows::TypicalRows;
use super::candidate::{Candidate, Format};
use crate::electrode_grid::assign_grid_positions;
use crate::storage::ReadAt;
use crate::stream::Stream;
use crate::table::{is_blank, split_records};

/// The schema is inferred from a prefix of at least this size, and at most this many lines.
const MIN_PREFIX_BYTES: u64 = 256 << 10;
const MAX_SAMPLED_LINES: usize = 1000;
const MIN_SAMPLED_LINES: usize = 8;

pub const FORMAT: Format = Format {
    name: "text",
    detect: is_text,
    read: read_stream,
};

pub fn is_text(file: &Candidate) -> bool {
    let is_ascii_lines = file.head.contains(&b'\n')
        && file
            .head
            .iter()
            .all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace());
    file.options.dtype.is_none()
        && (file.has_extension(&["csv", "tsv", "txt", "1d"]) || is_ascii_lines)
}

fn read_stream(file: &Candidate) -> Result<Stream> {
    let options = file.options;
    if let Some(axis @ 2..) = options.time_axis {
        bail_usage!(
            "--time-axis is {axis}, but {} has only axes 0 and 1",
            file.path.display()
        );
    }
    let is_time_major = options.time_axis != Some(1);
    let (source, text_offset) = open_as_utf8(file)?;
    let prefix = read_prefix(&*source, text_offset)?;
    let locate_line = |line: &[u8]| text_offset + find_offset(&prefix, line) as u64;
    let (mut lines, header_line_count) = sample_lines(&prefix, options.header_lines);

    let typical = TypicalRows::new(&lines, header_line_count.unwrap_or(0))?;
    let data_end = find_data_end(&*source, text_offset, &typical, is_time_major)?;
    lines.retain(|line| locate_line(line) < data_end.offset);
    let schema = TextSchema::from_lines(file.path, &lines, &typical, header_line_count)?;
    ensure!(!schema.rows.is_empty(), "it has no rows of numbers");

    let preamble = &prefix[..find_offset(&prefix, schema.rows[0])];
    let first_row = find_leading_empty_row(preamble, &schema, options.header_lines);
    let rows = TextRows {
        path: file.path.to_owned(),
        source,
        byte_range: locate_line(first_row.unwrap_or(schema.rows[0]))..data_end.offset,
        dialect: schema.dialect,
        empty_row_cell_count: None,
    };
    let mut stream = if is_time_major {
        time_major::read_frames(file, &schema, rows)?
    } else {
        channel_major::read_channels(file, &schema, rows)?
    };
    if let Some(channels) = &mut stream.channels {
        assign_grid_positions(channels);
    }
    stream.findings.extend(schema.finding);
    stream.findings.extend(data_end.finding);
    stream.requires_full_decode = true;
    Ok(stream)
}

/// Returns the first of the rows of missing samples that end `preamble`, the text before the first
/// value. Without `header_lines`, a single empty row is a spacer, and so are those below no header.
fn find_leading_empty_row<'a>(
    preamble: &'a [u8],
    schema: &TextSchema,
    header_lines: Option<usize>,
) -> Option<&'a [u8]> {
    let records: Vec<&[u8]> = split_records(preamble)
        .skip(header_lines.unwrap_or(0))
        .collect();
    let empty_rows = records
        .rsplit(|record| !is_empty_row(record, schema.dialect, schema.column_count()))
        .next()?;
    let are_samples = header_lines.is_some() || (schema.headings.is_some() && empty_rows.len() > 1);
    empty_rows.first().copied().filter(|_| are_samples)
}

/// Returns the contents, transcoded if they are UTF-16, and the offset after any byte order mark.
fn open_as_utf8(file: &Candidate) -> Result<(Arc<dyn ReadAt>, u64)> {
    match encoding_rs::Encoding::for_bom(&file.head) {
        None => Ok((file.source.clone(), 0)),
        Some((encoding, mark_bytes)) if encoding == encoding_rs::UTF_8 => {
            Ok((file.source.clone(), mark_bytes as u64))
        }
        Some(_) => Ok((Arc::new(file.source.read_text()?.into_bytes()), 0)),
    }
}

/// Reads enough whole lines from `offset` to infer the schema.
fn read_prefix(source: &dyn ReadAt, offset: u64) -> Result<Vec<u8>> {
    let mut length = MIN_PREFIX_BYTES;
    loop {
        let mut text = source.read_to_vec(offset, length.min(source.size() - offset))?;
        if (text.len() as u64) < length {
            return Ok(text);
        }
        text.truncate(memchr::memrchr2(b'\n', b'\r', &text).unwrap_or(0));
        let line_count = split_records(&text).filter(|line| !is_blank(line)).count();
        if line_count >= MIN_SAMPLED_LINES || length >= MAX_LINE_BYTES {
            return Ok(text);
        }
        length *= 4;
    }
}

/// Returns the first non-empty records, and how many of them `--header-lines` skips. That flag
/// counts lines as an editor does, including empty ones.
fn sample_lines(prefix: &[u8], header_lines: Option<usize>) -> (Vec<&[u8]>, Option<usize>) {
    let mut lines = Vec::new();
    let mut skipped_count = 0;
    let mut line_index = 0;
    for record in split_records(prefix) {
        if !record.trim_ascii().is_empty() {
            skipped_count += usize::from(line_index < header_lines.unwrap_or(0));
            lines.push(record);
        }
        if lines.len() == skipped_count + MAX_SAMPLED_LINES {
            break;
        }
        line_index += 1 + memchr::memchr_iter(b'\n', record).count();
    }
    (lines, header_lines.map(|_| skipped_count))
}
