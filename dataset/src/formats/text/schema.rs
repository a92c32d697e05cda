//! Infers the header, the units and the first data row of a text table from its first lines.

use std::collections::HashSet;
use std::hash::Hash;
use std::path::Path;

use anyhow::{Context, Result};
use corral_common::bail_usage;

use super::headings::{is_label_heading, is_marker_heading, is_time_or_index_heading};
use super::integer_header::{FirstRowRole, classify_first_row, is_label_sequence};
use super::preamble::{
    INSCOPIX_TIME_HEADING, LABCHART_TITLE_NAME, LABCHART_UNITS_NAME, is_unit_placeholder,
    parse_cell_statuses,
};
use super::rows::format_excerpt;
use super::typical_rows::TypicalRows;
use super::units::{is_units_row, parse_stated_rate};
use crate::finding::{Finding, FindingKind};
use crate::table::{Dialect, decode_text, is_blank, unescape_cell};

/// This many lines above the first data row may be the header.
const HEADER_SEARCH_LINES: usize = 3;

pub struct TextSchema<'a> {
    pub dialect: Dialect,
    /// The first data rows.
    pub rows: Vec<&'a [u8]>,
    /// One flag per column.
    pub is_numeric: Vec<bool>,
    /// One heading per column, if there is a header.
    pub headings: Option<Vec<String>>,
    /// The cells of the row of units. Empty if there is none.
    pub units: Vec<String>,
    /// Whether the file marks each column as a rejected cell. Empty if it marks none.
    is_rejected: Vec<bool>,
    /// The sample rate in Hz that a line above the table states.
    pub stated_rate: Option<f64>,
    /// Reports a header that could also be a sample.
    pub finding: Option<Finding>,
}

impl<'a> TextSchema<'a> {
    /// `lines` are the first non-empty lines of the file. `header_line_count` is the number of them
    /// that `--header-lines` skips.
    pub fn from_lines(
        path: &Path,
        lines: &[&'a [u8]],
        typical: &TypicalRows,
        header_line_count: Option<usize>,
    ) -> Result<Self> {
        let (first_row, finding) = match header_line_count {
            Some(count) => (count.min(lines.len()), None),
            None => find_first_row(path, lines, typical)?,
        };
        let (preamble, rows) = lines.split_at(first_row);
        let rows: Vec<&[u8]> = rows.iter().copied().filter(|row| !is_blank(row)).collect();
        let is_rejected = preamble
            .last()
            .and_then(|line| parse_cell_statuses(line, typical.dialect));
        let header_lines = &preamble[..first_row - usize::from(is_rejected.is_some())];
        let (mut headings, units) = find_header(header_lines, &rows, typical);
        if let (Some(headings), Some(_)) = (&mut headings, &is_rejected) {
            headings[0] = INSCOPIX_TIME_HEADING.to_owned();
        }

        // The columns that only the header and a few rows have hold text.
        let column_count = headings.as_ref().map_or(typical.column_count(), Vec::len);
        let is_numeric = (0..column_count).map(|column| {
            let has_heading = headings
                .as_ref()
                .is_some_and(|headings| !headings[column].is_empty());
            let has_number = |row: &&[u8]| {
                let cell = typical.dialect.find_cell(row, column);
                cell.is_some_and(|cell| typical.parse_finite(cell).is_some())
            };
            typical.is_numeric.get(column) == Some(&true)
                && (has_heading || !typical.is_empty[column] || rows.iter().any(has_number))
        });
        Ok(Self {
            dialect: typical.dialect,
            is_numeric: is_numeric.collect(),
            rows,
            headings,
            units,
            is_rejected: is_rejected.unwrap_or_default(),
            stated_rate: preamble
                .iter()
                .find_map(|line| parse_stated_rate(&decode_text(line))),
            finding,
        })
    }

    /// Creates the schema of a table whose headings and column types are known.
    pub fn from_columns(
        dialect: Dialect,
        rows: Vec<&'a [u8]>,
        headings: Vec<String>,
        is_numeric: Vec<bool>,
    ) -> Self {
        Self {
            dialect,
            rows,
            is_numeric,
            headings: Some(headings),
            units: Vec::new(),
            is_rejected: Vec::new(),
            stated_rate: None,
            finding: None,
        }
    }

    pub fn column_count(&self) -> usize {
        self.is_numeric.len()
    }

    pub fn get_heading(&self, column: usize) -> Option<&str> {
        Some(&self.headings.as_ref()?[column])
    }

    /// Returns the cell of the row of units in `column`, or an empty string.
    pub fn get_unit_cell(&self, column: usize) -> &str {
        match self.units.get(column) {
            Some(cell) if !is_unit_placeholder(cell) => cell,
            _ => "",
        }
    }

    pub fn is_rejected_cell(&self, column: usize) -> bool {
        self.is_rejected.get(column) == Some(&true)
    }
}

pub fn decode_cell(cell: &[u8]) -> String {
    unescape_cell(&decode_text(cell))
}

/// Returns the index of the first data row, and a finding if another reading is possible.
fn find_first_row(
    path: &Path,
    lines: &[&[u8]],
    typical: &TypicalRows,
) -> Result<(usize, Option<Finding>)> {
    let mut index = lines
        .iter()
        .position(|line| typical.is_data_row(line))
        .context("it has no rows of numbers")?;
    if has_corner_heading(lines[index], typical) && index + 1 < lines.len() {
        return Ok((index + 1, None));
    }
    let has_header_above = |index: usize| {
        list_header_candidates(&lines[..index], typical).any(|line| is_text_header(line, typical))
    };
    let first_sparse_row = (0..index)
        .rev()
        .filter(|&index| !is_blank(lines[index]))
        .take_while(|&index| is_sparse_row(lines[index], typical))
        .last();
    if let Some(first_sparse_row) = first_sparse_row
        && has_header_above(first_sparse_row)
    {
        return Ok((first_sparse_row, None));
    }
    let has_invalid_row_above = |index: usize| {
        index > 0 && is_invalid_row(lines[index - 1], typical, has_header_above(index - 1))
    };
    if has_invalid_row_above(index) {
        while has_invalid_row_above(index) {
            index -= 1;
        }
        return Ok((index, None));
    }

    let excerpt = format_excerpt(lines[index]);
    match classify_first_row(&lines[index..], typical, has_header_above(index)) {
        FirstRowRole::Sample => Ok((index, None)),
        FirstRowRole::Header => Ok((index + 1, None)),
        FirstRowRole::ProbableHeader => {
            let message = format!(
                "the row {excerpt} is read as a header; to read it as a sample, give --header-lines"
            );
            let finding = Finding::new(FindingKind::Assumption, message);
            Ok((index + 1, Some(finding)))
        }
        FirstRowRole::Ambiguous => bail_usage!(
            "the row {excerpt} of {} may be a header or the first sample\n  \
             help: give the number of lines before the first sample with --header-lines",
            path.display()
        ),
    }
}

/// Returns the last lines of `preamble` that could hold headings or units, in reverse order.
fn list_header_candidates<'line>(
    preamble: &[&'line [u8]],
    typical: &TypicalRows,
) -> impl Iterator<Item = &'line [u8]> {
    let dialect = typical.dialect;
    let lines = preamble.iter().rev().copied();
    lines
        .filter(move |line| dialect.split_cells(line).any(|cell| !cell.is_empty()))
        .filter(|line| !typical.is_numeric_setting(line))
        .take(HEADER_SEARCH_LINES)
}

/// Returns whether `line` has the shape of a row, and only numbers, times and empty cells.
fn is_sparse_row(line: &[u8], typical: &TypicalRows) -> bool {
    let cells = typical.split_cells(line);
    cells.len() == typical.column_count()
        && line.iter().any(u8::is_ascii_digit)
        && typical
            .select_numeric_cells(&cells)
            .iter()
            .all(|(_, cell)| typical.dialect.parse_number(cell).is_some())
}

/// Returns whether `line` starts with a heading such as `time` or `channel`. Numbers after that
/// are headings too.
fn has_corner_heading(line: &[u8], typical: &TypicalRows) -> bool {
    let corner = decode_cell(typical.dialect.find_cell(line, 0).unwrap_or_default());
    let is_heading = is_time_or_index_heading(&corner) || is_label_heading(&corner);
    // A short name such as `t` or `MS` could also label a row.
    let is_heading = is_heading && (corner.len() > 2 || typical.is_numeric[0]);
    // A row label such as `ROI 1` or `t0` has a number.
    is_heading && !corner.is_empty() && !corner.contains(char::is_numeric)
}

/// Returns whether `line` is not a comment, and has a heading and no number for each column.
fn is_text_header(line: &[u8], typical: &TypicalRows) -> bool {
    !is_blank(line)
        && parse_header(line, &[], typical).is_some_and(|cells| {
            cells
                .iter()
                .all(|cell| typical.parse_finite(cell).is_none())
        })
}

/// Returns whether `line`, which is above the first valid row, is a row with invalid cells and not a
/// header with some numbers as labels.
fn is_invalid_row(line: &[u8], typical: &TypicalRows, has_header_above: bool) -> bool {
    let cells = typical.split_cells(line);
    let is_complete = typical
        .list_number_columns()
        .all(|column| cells.get(column).is_some_and(|cell| !cell.is_empty()));
    let (number_cells, numbers): (Vec<(usize, &[u8])>, Vec<f64>) = typical
        .select_numeric_cells(&cells)
        .into_iter()
        .filter_map(|(column, cell)| Some(((column, cell), typical.parse_finite(cell)?)))
        .unzip();
    if is_blank(line)
        || !is_complete
        || cells.len() > typical.column_count()
        || numbers.is_empty()
        || has_corner_heading(line, typical)
        || typical.is_numeric_setting(line)
        || is_units_row(&decode_cells(&cells))
        || parse_stated_rate(&decode_text(line)).is_some()
    {
        return false;
    }
    let labels: Vec<&[u8]> = number_cells.iter().map(|&(_, cell)| cell).collect();
    let are_labels = are_distinct(&labels) && labels.concat().iter().all(u8::is_ascii_digit);
    let resembles_data = typical.compute_fraction_share() <= 0.5
        && !is_label_sequence(&numbers)
        && std::iter::zip(&number_cells, &numbers)
            .all(|(&(column, _), &number)| typical.is_near_column(column, number));
    has_header_above || !are_labels || resembles_data
}

/// Returns the headings, and the cells of a row of units.
fn find_header(
    preamble: &[&[u8]],
    rows: &[&[u8]],
    typical: &TypicalRows,
) -> (Option<Vec<String>>, Vec<String>) {
    let mut units = Vec::new();
    let mut repetitive_header = None;
    for line in list_header_candidates(preamble, typical) {
        let header =
            parse_header(line, rows, typical).map(|cells| decode_headings(&cells, typical));
        let cells = header
            .clone()
            .unwrap_or_else(|| decode_cells(&typical.split_cells(strip_comment_mark(line))));
        let has_every_column = cells.len() >= typical.column_count();
        if units.is_empty()
            && has_every_column
            && (line.starts_with(LABCHART_UNITS_NAME.as_bytes()) || is_units_row(&cells))
        {
            units = cells;
        } else if header.as_deref().is_some_and(are_distinct) {
            return (header, units);
        }
        // A row of channel types or ranges may be below the header, so distinct cells are preferred.
        let has_only_units = repetitive_header
            .as_ref()
            .is_none_or(|cells| *cells == units);
        if header.is_some() && has_only_units {
            repetitive_header = header;
        }
    }
    (repetitive_header, units)
}

fn decode_cells(cells: &[&[u8]]) -> Vec<String> {
    cells.iter().map(|cell| decode_cell(cell)).collect()
}

/// Integer labels are shortened if they are written as floats, such as `3.0`.
fn decode_headings(cells: &[&[u8]], typical: &TypicalRows) -> Vec<String> {
    let numbers: Vec<Option<f64>> = cells
        .iter()
        .map(|cell| typical.parse_finite(cell))
        .collect();
    let are_integers = numbers.iter().flatten().all(|number| number.fract() == 0.0);
    let headings = cells
        .iter()
        .zip(numbers)
        .map(|(cell, number)| match number {
            Some(number) if are_integers && cell.iter().any(|byte| b".,".contains(byte)) => {
                number.to_string()
            }
            _ => decode_cell(cell),
        });
    headings.collect()
}

fn strip_comment_mark(line: &[u8]) -> &[u8] {
    line.strip_prefix(b"#")
        .or(line.strip_prefix(b"%"))
        .unwrap_or(line)
}

/// Returns one heading per column, if `line` has them. A header may be written as a comment, may
/// omit the heading of the row labels, and may name last columns that most of the `rows` omit.
fn parse_header<'line>(
    line: &'line [u8],
    rows: &[&[u8]],
    typical: &TypicalRows,
) -> Option<Vec<&'line [u8]>> {
    let column_count = typical.column_count();
    let mut cells = typical.split_cells(strip_comment_mark(line));
    // LabChart may be set to omit the times, above which it names each line.
    let is_labchart_name = |cell: &[u8]| {
        [LABCHART_TITLE_NAME, LABCHART_UNITS_NAME]
            .map(str::as_bytes)
            .contains(&cell)
    };
    if cells.len() == column_count + 1 && is_labchart_name(cells[0]) {
        cells.remove(0);
    }
    if cells.len() + 1 == column_count {
        let omitted_column = if typical.is_empty[column_count - 1] {
            cells.len()
        } else {
            0
        };
        cells.insert(omitted_column, b"");
    }
    while cells.len() > column_count && cells.pop_if(|cell| cell.is_empty()).is_some() {}
    let (headings, surplus) = cells.split_at_checked(column_count)?;
    let is_complete =
        (1..column_count).all(|column| typical.is_empty[column] || !headings[column].is_empty());
    let is_surplus_used = surplus
        .iter()
        .all(|cell| is_marker_heading(&decode_cell(cell)))
        || rows.iter().any(|row| {
            let last_cell = typical.dialect.find_cell(row, cells.len() - 1);
            last_cell.is_some_and(|cell| {
                typical.dialect.parse_number(cell).is_none() && !cell.starts_with(b"#")
            })
        });
    (is_complete && is_surplus_used).then_some(cells)
}

/// Ignores empty cells.
fn are_distinct<T: AsRef<[u8]> + Eq + Hash>(cells: &[T]) -> bool {
    let mut seen = HashSet::new();
    cells
        .iter()
        .filter(|cell| !cell.as_ref().is_empty())
        .all(|cell| seen.insert(cell))
}
