//! Lines that are assumed to be data rows, against which headers and footers are compared.

use anyhow::{Result, ensure};

use super::preamble::assigns_numbers;
use crate::table::{Dialect, infer_dialect, is_blank};
use crate::timeline::find_extremes;

/// This many of the last sampled lines are taken as typical data rows.
const TYPICAL_ROW_COUNT: usize = 50;

pub struct TypicalRows<'a> {
    pub dialect: Dialect,
    pub rows: Vec<Vec<&'a [u8]>>,
    /// Whether at least half of each column's cells are numbers or missing.
    pub is_numeric: Vec<bool>,
    /// Whether all of each column's cells are empty.
    pub is_empty: Vec<bool>,
}

impl<'a> TypicalRows<'a> {
    /// `lines` are the first non-empty lines of a file. The first `skipped_count` are not data.
    pub fn new(lines: &[&'a [u8]], skipped_count: usize) -> Result<Self> {
        let mut lines = lines[skipped_count..].to_vec();
        lines.retain(|line| !is_blank(line));
        ensure!(!lines.is_empty(), "it has no rows of numbers");
        // A short file's footer is among the lines. It starts with words, after rows that do not.
        let starts_with_word = |line: &&[u8]| {
            let mut bytes = line.iter().skip_while(|byte| b" \t\"".contains(byte));
            bytes.next().is_some_and(u8::is_ascii_alphabetic)
        };
        if let Some(index) = lines
            .array_windows::<3>()
            .rposition(|lines| !lines.iter().any(starts_with_word))
            && lines.len() - index < TYPICAL_ROW_COUNT
        {
            lines.truncate(index + 3);
        }
        // In a short file only the second half is used, which is past any title.
        let start = lines.len().saturating_sub(TYPICAL_ROW_COUNT);
        let lines = &lines[start.max(lines.len() / 2)..];

        let dialect = infer_dialect(lines)?;
        let rows: Vec<Vec<&[u8]>> = lines
            .iter()
            .map(|line| dialect.split_cells(line).collect())
            .collect();
        let mut cell_counts: Vec<usize> = rows.iter().map(Vec::len).collect();
        cell_counts.sort_unstable();
        let columns = 0..cell_counts[cell_counts.len() / 2];
        let count_cells = |column: usize, predicate: &dyn Fn(&[u8]) -> bool| {
            let cells = rows.iter().filter_map(|cells| cells.get(column));
            cells.filter(|cell| predicate(cell)).count()
        };
        // `(1.5)` and `1.5-` count as numbers, so that they cause an error instead of hiding a channel.
        let is_text = |cell: &[u8]| match cell {
            [b'(', digits @ .., b')'] | [digits @ .., b'-'] | digits => {
                dialect.parse_number(digits).is_none()
            }
        };
        let is_numeric = |column| 2 * count_cells(column, &is_text) <= rows.len();
        let is_empty = |column| count_cells(column, &|cell| !cell.is_empty()) == 0;
        Ok(Self {
            dialect,
            is_numeric: columns.clone().map(is_numeric).collect(),
            is_empty: columns.map(is_empty).collect(),
            rows,
        })
    }

    pub fn column_count(&self) -> usize {
        self.is_numeric.len()
    }

    pub fn split_cells<'line>(&self, line: &'line [u8]) -> Vec<&'line [u8]> {
        self.dialect.split_cells(line).collect()
    }

    /// Returns the columns that hold numbers.
    pub fn list_number_columns(&self) -> impl Iterator<Item = usize> {
        (0..self.column_count()).filter(|&column| self.is_numeric[column] && !self.is_empty[column])
    }

    /// Returns the non-empty `cells` that are in columns of numbers, each with its column.
    pub fn select_numeric_cells<'line>(&self, cells: &[&'line [u8]]) -> Vec<(usize, &'line [u8])> {
        let numeric_cells = cells.iter().copied().enumerate().take(self.column_count());
        numeric_cells
            .filter(|&(column, cell)| self.is_numeric[column] && !cell.is_empty())
            .collect()
    }

    pub fn parse_finite(&self, cell: &[u8]) -> Option<f64> {
        self.dialect
            .parse_number(cell)
            .filter(|number| number.is_finite())
    }

    /// Returns the share of the cells in columns of numbers that are written with a decimal mark.
    pub fn compute_fraction_share(&self) -> f64 {
        let cells: Vec<(usize, &[u8])> = self
            .rows
            .iter()
            .flat_map(|cells| self.select_numeric_cells(cells))
            .collect();
        let fraction_count = cells
            .iter()
            .filter(|(_, cell)| cell.contains(&b'.') || cell.contains(&b','))
            .count();
        fraction_count as f64 / cells.len().max(1) as f64
    }

    /// Returns whether `number` is no further from the values in `column` than their range is wide.
    pub fn is_near_column(&self, column: usize, number: f64) -> bool {
        let values = self
            .rows
            .iter()
            .filter_map(|cells| self.parse_finite(cells.get(column)?));
        let [min, max] = find_extremes(values);
        (2.0 * min - max..=2.0 * max - min).contains(&number)
    }

    /// Returns whether `line` is a setting, and not a row with a label.
    pub fn is_numeric_setting(&self, line: &[u8]) -> bool {
        self.is_numeric[0] && assigns_numbers(line, self.dialect)
    }

    pub fn is_data_row(&self, line: &[u8]) -> bool {
        let cells = self.split_cells(line);
        let is_ruler = cells.iter().all(|cell| matches!(cell, [] | [b'-']));
        if is_blank(line) || is_ruler || self.is_numeric_setting(line) {
            return false;
        }
        let numeric_cells = self.select_numeric_cells(&cells);
        let numbers: Vec<f64> = numeric_cells
            .iter()
            .filter_map(|(_, cell)| self.dialect.parse_number(cell))
            .collect();
        let data_columns = self.list_number_columns().filter(|&column| column > 0);
        if numbers.len() < data_columns.count().clamp(1, 2) {
            return false;
        }
        // A row with a few invalid cells is still a row, and causes an error when it is parsed.
        // It needs a fraction to be told from a header, whose labels may be integers.
        let has_fraction = numbers.iter().any(|number| number.fract().abs() > 0.0);
        let is_mostly_valid = has_fraction
            && 2 * numbers.len() > numeric_cells.len()
            && cells.len() == self.column_count();
        numbers.len() == numeric_cells.len() || is_mostly_valid
    }
}
