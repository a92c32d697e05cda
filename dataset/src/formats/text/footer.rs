//! Finds where the data rows end: before a footer, or before a row that was cut off.

use anyhow::Result;
use corral_common::format_count;

use super::rows::{MAX_LINE_BYTES, find_offset, format_excerpt};
use super::schema::decode_cell;
use super::typical_rows::TypicalRows;
use crate::finding::{Finding, FindingKind};
use crate::storage::ReadAt;
use crate::table::{is_blank, is_summary_label, split_records};

const MIN_TAIL_BYTES: u64 = 64 << 10;
const MIN_TAIL_LINES: usize = 3;
/// The number of rows whose last cells must have the same format for it to count as fixed.
const FIXED_FORMAT_ROW_COUNT: usize = 20;

pub struct DataEnd {
    /// The byte offset after the last data row.
    pub offset: u64,
    /// Describes what follows it.
    pub finding: Option<Finding>,
}

/// Examines the end of `source`, whose text starts at `text_offset`.
pub fn find_data_end(
    source: &dyn ReadAt,
    text_offset: u64,
    typical: &TypicalRows,
    is_time_major: bool,
) -> Result<DataEnd> {
    let tail = read_tail(source, text_offset)?;
    let lines: Vec<&[u8]> = split_records(&tail)
        .filter(|line| !is_blank(line))
        .collect();
    let end_after = |rows: &[&[u8]], finding| {
        let end = rows
            .last()
            .map_or(tail.len(), |row| find_offset(&tail, row) + row.len());
        DataEnd {
            offset: source.size() - (tail.len() - end) as u64,
            finding,
        }
    };

    if let [previous_rows @ .., last] = &lines[..]
        && find_offset(&tail, last) + last.len() == tail.len()
        && previous_rows
            .last()
            .is_some_and(|row| typical.is_data_row(row))
        && is_cut_off(last, previous_rows, typical)
    {
        let message = format!(
            "the file is truncated: its last row, {}, is incomplete and is left out",
            format_excerpt(last)
        );
        let finding = Finding::new(FindingKind::Truncated, message);
        return Ok(end_after(previous_rows, Some(finding)));
    }
    let last_row = lines
        .iter()
        .rposition(|line| !is_footer_line(line, typical, is_time_major));
    if let Some(last_row) = last_row
        && let footer @ [first_line, ..] = &lines[last_row + 1..]
    {
        let message = format!(
            "a footer of {} is left out, from {}",
            format_count(footer.len() as u64, "line"),
            format_excerpt(first_line)
        );
        let finding = Finding::new(FindingKind::ExcludedData, message);
        return Ok(end_after(&lines[..=last_row], Some(finding)));
    }
    Ok(end_after(&lines, None))
}

/// Reads the last whole lines.
fn read_tail(source: &dyn ReadAt, text_offset: u64) -> Result<Vec<u8>> {
    let mut length = MIN_TAIL_BYTES;
    loop {
        let offset = source.size().saturating_sub(length).max(text_offset);
        let mut text = source.read_to_vec(offset, source.size() - offset)?;
        if offset == text_offset {
            return Ok(text);
        }
        text.drain(..memchr::memchr2(b'\n', b'\r', &text).unwrap_or(text.len()));
        let line_count = split_records(&text).filter(|line| !is_blank(line)).count();
        if line_count >= MIN_TAIL_LINES || length >= MAX_LINE_BYTES {
            return Ok(text);
        }
        length *= 4;
    }
}

/// Returns whether `line`, which has no line break, is only the start of a row.
fn is_cut_off(line: &[u8], previous_rows: &[&[u8]], typical: &TypicalRows) -> bool {
    let cells = typical.split_cells(line);
    let Some(last_column) = typical.list_number_columns().last() else {
        return false;
    };
    let is_number_prefix = |cell: &[u8]| {
        cell.iter()
            .all(|byte| b"0123456789+-.,eE\"\0".contains(byte))
    };
    if typical.is_numeric[0] && !is_number_prefix(cells[0]) {
        return false;
    }
    let Some(&last_cell) = cells.get(last_column) else {
        return true;
    };
    if cells.len() > last_column + 1 || !is_number_prefix(last_cell) {
        return false;
    }
    let previous_cells: Vec<&[u8]> = previous_rows
        .iter()
        .rev()
        .take(FIXED_FORMAT_ROW_COUNT)
        .filter_map(|row| typical.dialect.find_cell(row, last_column))
        .collect();
    if typical.parse_finite(last_cell).is_none() {
        // It could be a missing value, if other rows have one.
        return !previous_cells.contains(&last_cell);
    }
    previous_cells.len() == FIXED_FORMAT_ROW_COUNT && has_lost_digits(last_cell, &previous_cells)
}

/// Returns whether `cell` has fewer digits than `other_cells`, which all have equally many. These
/// are the digits of the fraction or, for integers, all of them.
fn has_lost_digits(cell: &[u8], other_cells: &[&[u8]]) -> bool {
    let find_mark = |cell: &[u8]| cell.iter().position(|byte| b".,".contains(byte));
    let are_integers = find_mark(other_cells[0]).is_none();
    let count_digits = |cell: &[u8]| match find_mark(cell) {
        Some(index) if !are_integers => cell.len() - index - 1,
        None if !are_integers => 0,
        _ => cell.len(),
    };
    let expected_count = count_digits(other_cells[0]);
    // A valid number is shorter if it falls from 1000 to 999, or if a trailing zero is omitted.
    let is_decrease = are_integers && cell.starts_with(b"9") && other_cells[0].starts_with(b"1");
    let is_rounded = !are_integers && count_digits(cell) + 1 == expected_count;
    count_digits(cell) < expected_count
        && !is_decrease
        && !is_rounded
        && other_cells
            .iter()
            .all(|cell| count_digits(cell) == expected_count)
}

fn is_footer_line(line: &[u8], typical: &TypicalRows, is_time_major: bool) -> bool {
    let cells = typical.split_cells(line);
    let Some((first_column, first_cell)) =
        cells.iter().enumerate().find(|(_, cell)| !cell.is_empty())
    else {
        return true;
    };
    if typical.dialect.parse_number(first_cell).is_some() {
        return false;
    }
    let label = decode_cell(first_cell);
    let has_digit = label.contains(char::is_numeric);
    let is_summary =
        is_summary_label(&label) || (typical.is_numeric[0] && label.ends_with([':', '=']));
    if is_time_major && !has_digit && first_column == 0 && is_summary {
        return true;
    }
    // A row with a few invalid cells is not a footer, and causes an error when it is parsed.
    let number_count = typical
        .select_numeric_cells(&cells)
        .iter()
        .filter(|(_, cell)| typical.dialect.parse_number(cell).is_some())
        .count();
    let is_row_of_missing_values =
        !typical.is_numeric[0] && cells.len() == typical.column_count() && has_digit;
    let has_other_shape = typical.is_numeric[0] && cells.len() != typical.column_count();
    has_other_shape
        || (!is_row_of_missing_values && 2 * number_count < typical.list_number_columns().count())
}
