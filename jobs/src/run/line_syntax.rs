//! Detects the line ends and the quoting of a text file from its first bytes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::de::IgnoredAny;

use super::line_scanner::{BYTE_ORDER_MARK, Delimiters, LineScanner, LineSyntax};
use super::settings::Quoting;

/// The usual field delimiters. A space is tried only if none of these fits.
const COMMON_DELIMITERS: Delimiters = *b",\t;|";
/// The fraction of a table's rows that have the same number of fields. The others may be titles,
/// totals or comments.
const MIN_REGULAR_ROW_FRACTION: f64 = 0.7;
const MAX_SAMPLE_ROWS: u32 = 1000;

/// Whether the name of `path` ends in one of `extensions`, in any case.
pub fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    let actual = path.extension().unwrap_or_default();
    extensions
        .iter()
        .any(|expected| actual.eq_ignore_ascii_case(expected))
}

/// Returns the syntax of the file at `path`, which starts with `sample`.
///
/// Unless `quoting` decides it, quotes enclose fields only in a file that is named or shaped like a
/// table. In other text, such as logs, JSON or FASTQ, a quote need not be closed.
pub fn detect_line_syntax(
    sample: &[u8],
    path: &Path,
    header_line_count: u64,
    quoting: Option<Quoting>,
) -> LineSyntax {
    let sample = sample.strip_prefix(BYTE_ORDER_MARK).unwrap_or(sample);
    let is_declared_table = match quoting {
        Some(quoting) => quoting == Quoting::Csv,
        None => has_extension(path, &["tsv", "tab"]),
    };
    let mut delimiters = None;
    if is_declared_table {
        delimiters = detect_delimiters(sample, header_line_count).or(Some(COMMON_DELIMITERS));
    } else if quoting.is_none() && !is_json(sample) {
        delimiters = detect_delimiters(sample, header_line_count);
    }

    let mut syntax = LineSyntax {
        delimiters,
        ends_at_carriage_return: true,
    };
    let (carriage_return_count, line_feed_count) = count_line_ends(sample, syntax);
    // A CR among LFs is part of a line, as in a progress log or after `paste` of a CRLF file.
    syntax.ends_at_carriage_return =
        carriage_return_count > 0 && line_feed_count == 0 && !sample.ends_with(b"\n");
    if quoting.is_none() && has_literal_quotes(sample, syntax) {
        syntax.delimiters = None;
    }
    syntax
}

fn split_lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|byte| b"\r\n".contains(byte))
}

/// Whether the first line of `sample` is a JSON object or array, or the start of one.
fn is_json(sample: &[u8]) -> bool {
    let mut lines = split_lines(sample.trim_ascii_start());
    let first_line = lines.next().unwrap_or_default();
    let error = serde_json::from_slice::<IgnoredAny>(first_line).err();
    matches!(first_line.first(), Some(b'{' | b'[')) && error.is_none_or(|error| error.is_eof())
}

/// Whether quotes would join lines that are all complete rows, as in a table of tokens.
fn has_literal_quotes(sample: &[u8], syntax: LineSyntax) -> bool {
    let Some(delimiters) = syntax.delimiters else {
        return false;
    };
    let is_row = |line: &&[u8]| !line.trim_ascii().is_empty() && !line.starts_with(b"#");
    let mut single_lines = Vec::new();
    let mut joined_lines = Vec::new();
    let mut start = 0;
    // A malformed quote is reported when the file is indexed.
    _ = LineScanner::new(syntax).scan_block(sample, sample.len(), |end| {
        let record = &sample[start..end];
        start = end;
        if split_lines(record).filter(is_row).count() > 1 && record.contains(&b'"') {
            joined_lines.extend(split_lines(record).filter(is_row));
        } else {
            single_lines.push(record);
        }
    });
    delimiters.into_iter().any(|delimiter| {
        let is_delimiter = |byte: &u8| *byte == delimiter;
        let count_fields = |line: &&[u8]| line.split(is_delimiter).count();
        let has_lone_quote = |line: &&[u8]| line.split(is_delimiter).any(|field| field == b"\"");
        let field_counts: BTreeSet<_> = joined_lines.iter().map(count_fields).collect();
        // Quoted text often contains the other delimiters, so their number alone is no evidence.
        field_counts.len() == 1
            && !field_counts.contains(&1)
            && (delimiter == b'\t' || joined_lines.iter().any(has_lone_quote))
            && single_lines
                .iter()
                .any(|line| field_counts.contains(&count_fields(line)))
    })
}

/// Returns every delimiter that makes `sample` a table. There may be several, as with semicolons
/// and decimal commas.
fn detect_delimiters(sample: &[u8], header_line_count: u64) -> Option<Delimiters> {
    let mut delimiters = COMMON_DELIMITERS.to_vec();
    delimiters.retain(|&delimiter| is_table(sample, delimiter, header_line_count));
    if delimiters.is_empty() {
        return is_table(sample, b' ', header_line_count).then_some([b' '; 4]);
    }
    Some(std::array::from_fn(|index| {
        delimiters[index % delimiters.len()]
    }))
}

/// Whether `delimiter` divides most rows after the header into the same number of fields, and at
/// least two. Blank rows are skipped.
fn is_table(sample: &[u8], delimiter: u8, header_line_count: u64) -> bool {
    let mut reader = csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .from_reader(sample);
    let mut record = csv::ByteRecord::new();
    let mut row_count = 0;
    let mut rows_by_field_count = BTreeMap::<usize, u32>::new();
    while row_count < MAX_SAMPLE_ROWS && reader.read_byte_record(&mut record).unwrap_or(false) {
        let is_header = reader.position().record() <= header_line_count;
        if !is_header && !record.as_slice().trim_ascii().is_empty() {
            row_count += 1;
            *rows_by_field_count.entry(record.len()).or_default() += 1;
        }
    }
    let min_row_count = MIN_REGULAR_ROW_FRACTION * f64::from(row_count);
    rows_by_field_count
        .range(2..)
        .any(|(_, &count)| f64::from(count) >= min_row_count)
}

/// Counts the records of `sample` that end in a CR alone, and those that end in LF. The last byte
/// is not counted: the sample may end between CR and LF.
fn count_line_ends(sample: &[u8], syntax: LineSyntax) -> (usize, usize) {
    let mut carriage_return_count = 0;
    let mut line_feed_count = 0;
    let length = sample.len().saturating_sub(1);
    // A malformed quote is reported when the file is indexed.
    _ = LineScanner::new(syntax).scan_block(sample, length, |end| match sample[end - 1] {
        b'\r' => carriage_return_count += 1,
        _ => line_feed_count += 1,
    });
    (carriage_return_count, line_feed_count)
}
