//! Parses a table with one column for each channel.

use std::mem::take;

use anyhow::{Result, bail, ensure};
use corral_common::format_count;

use super::grouping::{ListedTrain, TrainKey};
use super::skipped_rows::{SkippedRows, is_formula_error};
use super::time_parser::{TimeParser, is_absent_time};
use crate::finding::{Finding, FindingKind};
use crate::table::{RowReader, parse_number, unescape_cell};

/// The headings of a column that numbers the rows.
const INDEX_HEADINGS: [&str; 3] = ["", "index", "unnamed: 0"];
/// The headings of a column that may have text in every row.
const REMARK_HEADINGS: [&str; 3] = ["remark", "comment", "note"];

#[derive(Default)]
struct Column {
    label: String,
    times: Vec<f64>,
    text_cell_count: usize,
    /// The error for its first cell of text.
    first_error: Option<anyhow::Error>,
    /// The cells without a time that are not padding.
    untimed_cells: SkippedRows,
    /// The cells without a time since the last that has one. They are padding unless one follows.
    trailing_cells: SkippedRows,
}

impl Column {
    fn add_untimed_cell(&mut self, line_number: usize, cell: &str) {
        if is_formula_error(cell) {
            self.untimed_cells.add_line(line_number);
        } else {
            self.trailing_cells.add_line(line_number);
        }
    }

    fn add_time(&mut self, time: f64) {
        self.times.push(time);
        self.untimed_cells.merge(take(&mut self.trailing_cells));
    }

    /// Other text in most rows may be the labels of a table with one row for each spike.
    fn holds_remarks(&self, row_count: usize) -> bool {
        let heading = self.label.to_lowercase();
        self.times.is_empty()
            && (2 * self.text_cell_count <= row_count
                || REMARK_HEADINGS.contains(&heading.trim_end_matches('s')))
    }
}

/// Returns the trains in the order of `header`, with their times in the order of the rows. Skips
/// columns of remarks, and rows of text after the last time. Cells without a time are counted in
/// `findings`, unless they pad the end of a column.
pub fn parse_wide_table(
    header: &[&str],
    mut rows: RowReader,
    findings: &mut Vec<Finding>,
) -> Result<Vec<ListedTrain>> {
    let column_count = header.len();
    let mut columns: Vec<Column> = header
        .iter()
        .map(|heading| Column {
            label: unescape_cell(heading.trim_start_matches(['#', ' '])),
            ..Column::default()
        })
        .collect();
    let mut parser = TimeParser::default();
    let is_whitespace_separated = rows.is_whitespace_separated();
    let mut row_count = 0;
    let mut first_note = None;
    while let Some((line_number, cells)) = rows.next_row() {
        let padded_cells = cells.iter().copied().chain(std::iter::repeat(""));
        if cells.iter().all(|cell| parse_number(cell).is_none()) {
            if let Some(&text) = cells.iter().find(|cell| !is_absent_time(cell)) {
                first_note.get_or_insert((line_number, text));
                continue;
            }
            for (column, cell) in columns.iter_mut().zip(padded_cells) {
                column.add_untimed_cell(line_number, cell);
            }
            continue;
        }
        if let Some((note_line_number, note)) = first_note {
            bail!("line {note_line_number} has {note:?} between two rows of times");
        }
        ensure!(
            cells.iter().skip(column_count).all(|cell| cell.is_empty()),
            "line {line_number} has more cells than the header: {} instead of {column_count}",
            cells.len()
        );
        ensure!(
            !is_whitespace_separated || cells.len() == column_count,
            "line {line_number} has {} of {column_count} cells, and spaces do not show which cells are empty\n  help: save it as CSV",
            cells.len()
        );
        row_count += 1;
        for (column, cell) in columns.iter_mut().zip(padded_cells) {
            match parser.parse_time(line_number, cell) {
                Ok(Some(time)) => column.add_time(time),
                Ok(None) => column.add_untimed_cell(line_number, cell),
                Err(error) => {
                    column.text_cell_count += 1;
                    column.first_error.get_or_insert(error);
                }
            }
        }
    }
    parser.check_commas()?;

    let mut trains = Vec::new();
    let mut untimed_cells = SkippedRows::default();
    for (column_number, column) in (1..).zip(columns) {
        let holds_remarks = column.holds_remarks(row_count);
        let Column { label, times, .. } = column;
        match column.first_error {
            Some(_) if holds_remarks => {
                let message =
                    format!("left out: the column {label:?}, which has text and no times");
                findings.push(Finding::new(FindingKind::ExcludedData, message));
            }
            Some(error) => return Err(error),
            None if INDEX_HEADINGS.contains(&label.to_lowercase().as_str()) => {
                let may_be_index = (column_number == 1 || !label.is_empty())
                    && times.iter().all(|time| time.fract() == 0.0);
                if !may_be_index && !times.is_empty() {
                    let message = format!(
                        "left out: the {} in column {column_number}, whose heading {label:?} names no channel",
                        format_count(times.len() as u64, "number")
                    );
                    findings.push(Finding::new(FindingKind::ExcludedData, message));
                }
            }
            None => {
                untimed_cells.merge(column.untimed_cells);
                let key = TrainKey {
                    label,
                    ..TrainKey::default()
                };
                trains.push(ListedTrain { key, times });
            }
        }
    }
    findings.extend(untimed_cells.create_finding("cell", "without a finite time"));
    Ok(trains)
}
