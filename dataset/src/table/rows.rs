//! Reads decoded text as rows of string cells.

use super::dialect::infer_separator;
use super::missing_value::starts_with_spreadsheet_error;
use super::tokenizer::{Dialect, Records, SEPARATORS, find_unquoted, is_blank, split_records};

/// The number of records from which the separator is inferred.
const SAMPLED_RECORD_COUNT: usize = 1000;

/// Returns the one-based line number and the cells of each non-empty row of a table that may be
/// typed by hand: `#` starts a comment, and a row that lacks the table's separator may use another.
pub fn parse_rows(text: &str) -> impl Iterator<Item = (usize, Vec<&str>)> {
    let table_separator = infer_table_separator(text);
    let rows = NumberedRecords::new(text).map(move |(line_number, record)| {
        let comment_start = find_unquoted(record, *b"##")
            .find(|&offset| starts_comment(record, offset, table_separator));
        let record = &record[..comment_start.unwrap_or(record.len())];
        let dialect = [table_separator]
            .into_iter()
            .chain(SEPARATORS)
            .map(Dialect::from_separator)
            .find(|dialect| dialect.find_cell(record.trim_ascii(), 1).is_some())
            .unwrap_or(Dialect::from_separator(table_separator));
        let cells: Vec<&str> = dialect.split_cells(record).map(convert_cell).collect();
        (line_number, cells)
    });
    rows.filter(|(_, cells)| cells.iter().any(|cell| !cell.is_empty()))
}

/// Returns whether the `#` at `offset` starts a comment. In a table with a visible `separator`, it
/// may instead be part of a text cell, such as `Trial #`, `go #1` or `#ff0000`.
fn starts_comment(record: &[u8], offset: usize, separator: u8) -> bool {
    let (before, after) = record.split_at(offset);
    let cell_start = memchr::memrchr(separator, before).map_or(0, |index| index + 1);
    let follows_number = matches!(
        before[cell_start..].trim_ascii_start(),
        [b'0'..=b'9' | b'-' | b'.', ..]
    );
    !starts_with_spreadsheet_error(after)
        && (separator == b' '
            || before.trim_ascii().is_empty()
            || after.starts_with(b"# ")
            || follows_number)
}

/// Reads a long, machine-written table: all rows have the same separator, and empty cells are kept.
#[derive(Clone)]
pub struct RowReader<'a> {
    records: NumberedRecords<'a>,
    dialect: Dialect,
    cells: Vec<&'a str>,
}

impl<'a> RowReader<'a> {
    pub fn new(text: &'a str) -> Self {
        Self {
            records: NumberedRecords::new(text),
            dialect: Dialect::from_separator(infer_table_separator(text)),
            cells: Vec::new(),
        }
    }

    pub fn is_whitespace_separated(&self) -> bool {
        self.dialect.separator == b' '
    }

    /// Returns the one-based line number and the cells of the next non-empty row.
    pub fn next_row(&mut self) -> Option<(usize, &[&'a str])> {
        loop {
            let (line_number, mut record) = self.records.next()?;
            if self.is_whitespace_separated() {
                // NumPy writes the header as a comment.
                record = record.strip_prefix(b"# ").unwrap_or(record);
            }
            self.cells.clear();
            self.cells
                .extend(self.dialect.split_cells(record).map(convert_cell));
            if self.cells.iter().any(|cell| !cell.is_empty()) {
                return Some((line_number, &self.cells));
            }
        }
    }
}

fn infer_table_separator(text: &str) -> u8 {
    let records: Vec<&[u8]> = split_records(text.as_bytes())
        .filter(|record| !is_blank(record))
        .take(SAMPLED_RECORD_COUNT)
        .collect();
    infer_separator(&records)
}

/// Also trims Unicode spaces, and the comma of `5, 10` in a table that is separated by spaces.
fn convert_cell(cell: &[u8]) -> &str {
    str::from_utf8(cell)
        .expect("UTF-8 text is split only at ASCII characters")
        .trim_matches(|c: char| c.is_whitespace() || matches!(c, '\'' | ','))
}

/// An iterator over records, each with the one-based number of its first line.
#[derive(Clone)]
pub(super) struct NumberedRecords<'a> {
    records: Records<'a>,
    next_line_number: usize,
}

impl<'a> NumberedRecords<'a> {
    pub fn new(text: &'a str) -> Self {
        Self {
            records: split_records(text.as_bytes()),
            next_line_number: 1,
        }
    }
}

impl<'a> Iterator for NumberedRecords<'a> {
    type Item = (usize, &'a [u8]);

    fn next(&mut self) -> Option<Self::Item> {
        let record = self.records.next()?;
        let line_number = self.next_line_number;
        self.next_line_number += 1 + memchr::memchr_iter(b'\n', record).count();
        Some((line_number, record))
    }
}
