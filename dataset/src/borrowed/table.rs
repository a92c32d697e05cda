//! Named columns of numbers and text, such as a pandas data frame.

use std::io::Write;
use std::ops::Range;

use anyhow::{Context, Result};

use super::samples::BorrowedSamples;
use crate::storage::Table;
use crate::table::Dialect;

/// The number of rows of each column that are converted at once.
const BLOCK_ROW_COUNT: u64 = 1024;
/// From here on, a float is formatted with an exponent even if it is whole.
const MAX_PLAIN_INTEGER: f64 = 1e16;

/// A table whose columns have the same length.
#[derive(Debug)]
pub struct BorrowedTable {
    /// The length of every column.
    pub row_count: u64,
    /// In the order in which a CSV file would have them.
    pub columns: Vec<TableColumn>,
    /// The columns that may be channels, if there are any.
    pub samples: Option<BorrowedSamples>,
}

/// One column of a [`BorrowedTable`].
#[derive(Debug)]
pub struct TableColumn {
    /// Its name.
    pub heading: String,
    /// Its cells.
    pub values: ColumnValues,
}

/// The cells of a [`TableColumn`].
#[derive(Debug)]
pub enum ColumnValues {
    /// The column with this index in [`BorrowedTable::samples`].
    Samples(usize),
    /// Numbers that are never a channel, such as an index or times.
    Numbers(Vec<f64>),
    /// Categorical text.
    Text {
        /// For each row, an index into `categories`. Any other value is an empty cell.
        codes: Vec<i64>,
        /// The distinct values.
        categories: Vec<String>,
    },
}

impl BorrowedTable {
    /// The dialect of the formatted rows.
    pub(crate) const DIALECT: Dialect = Dialect {
        separator: b',',
        decimal_comma: false,
    };

    /// Formats the whole table as CSV, with one line of headings.
    pub(crate) fn format_csv(&self) -> Result<String> {
        let mut text = Vec::new();
        for (index, column) in self.columns.iter().enumerate() {
            text.extend((index > 0).then_some(Self::DIALECT.separator));
            write_text(&mut text, &column.heading);
        }
        text.push(b'\n');
        let columns = Vec::from_iter(0..self.columns.len());
        self.visit_rows(self.row_count, &columns, &mut |row, _| {
            text.extend(row);
            text.push(b'\n');
            Ok(())
        })?;
        Ok(String::from_utf8(text)?)
    }

    /// Passes the first `row_count` rows, as CSV, to `visit_row` with their indices. Only the cells
    /// of `columns`, which must be ascending, are filled.
    pub(crate) fn visit_rows(
        &self,
        row_count: u64,
        columns: &[usize],
        visit_row: &mut dyn FnMut(&[u8], u64) -> Result<()>,
    ) -> Result<()> {
        let samples = self.samples.as_ref().map(BorrowedSamples::create_table);
        let samples = samples.transpose()?;
        let mut lines = vec![Vec::new(); BLOCK_ROW_COUNT.min(row_count) as usize];
        for start in (0..row_count).step_by(BLOCK_ROW_COUNT as usize) {
            let rows = start..row_count.min(start + BLOCK_ROW_COUNT);
            let mut previous_column = 0;
            for &column in columns {
                for line in &mut lines {
                    line.resize(
                        line.len() + column - previous_column,
                        Self::DIALECT.separator,
                    );
                }
                let values = &self.columns[column].values;
                values.append_cells(samples.as_deref(), rows.clone(), &mut lines)?;
                previous_column = column;
            }
            for (row_index, line) in rows.zip(&mut lines) {
                visit_row(line, row_index)?;
                line.clear();
            }
        }
        Ok(())
    }
}

impl ColumnValues {
    /// Appends the cell of each of `rows` to its line.
    fn append_cells(
        &self,
        samples: Option<&(dyn Table + 'static)>,
        rows: Range<u64>,
        lines: &mut [Vec<u8>],
    ) -> Result<()> {
        let indices = rows.start as usize..rows.end as usize;
        match self {
            Self::Samples(column) => {
                let samples = samples.context("the table has no samples")?;
                append_numbers(&samples.read_column_f64(rows, *column)?, lines)
            }
            Self::Numbers(numbers) => append_numbers(&numbers[indices], lines),
            Self::Text { codes, categories } => {
                for (&code, line) in codes[indices].iter().zip(lines) {
                    if let Some(category) = categories.get(code as usize) {
                        write_text(line, category);
                    }
                }
                Ok(())
            }
        }
    }
}

/// NaN is an empty cell. Any other number is parsed back exactly.
fn append_numbers(numbers: &[f64], lines: &mut [Vec<u8>]) -> Result<()> {
    for (number, line) in numbers.iter().zip(lines) {
        if number.fract() == 0.0 && number.abs() < MAX_PLAIN_INTEGER {
            write!(line, "{number}")?;
        } else if !number.is_nan() {
            write!(line, "{number:?}")?;
        }
    }
    Ok(())
}

fn write_text(line: &mut Vec<u8>, text: &str) {
    line.push(b'"');
    line.extend(text.replace('"', "\"\"").bytes());
    line.push(b'"');
}
