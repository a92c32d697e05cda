//! A CSV file whose cells are read as text.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use corral_results::table::unescape_label;

/// The headings and cells of a table, without the apostrophes that escape formulas.
pub struct TextTable {
    path: PathBuf,
    pub headings: Vec<String>,
    /// Each row has a cell for each heading.
    pub rows: Vec<Vec<String>>,
}

impl TextTable {
    pub fn read(path: &Path) -> Result<Self> {
        let describe_error = || format!("cannot read {}", path.display());
        let decode_row = |record: &csv::ByteRecord| {
            let cells = record.iter().map(String::from_utf8_lossy);
            cells.map(|cell| unescape_label(&cell).to_owned()).collect()
        };
        let mut reader = csv::Reader::from_path(path).with_context(describe_error)?;
        let headings = decode_row(reader.byte_headers().with_context(describe_error)?);
        let mut rows = Vec::new();
        for record in reader.byte_records() {
            rows.push(decode_row(&record.with_context(describe_error)?));
        }
        Ok(Self {
            path: path.to_owned(),
            headings,
            rows,
        })
    }

    /// Returns the index of the column with `heading`, or an error that names the file.
    pub fn find_column(&self, heading: &str) -> Result<usize> {
        let index = self.headings.iter().position(|known| known == heading);
        index.with_context(|| {
            format!(
                "{} has no column {heading}\n  \
                 help: save it with commas between its columns, or repeat the run's command to restore it",
                self.path.display()
            )
        })
    }
}

/// Returns the number in `cell`, NaN if it marks a missing value, and otherwise `None`.
pub fn parse_number(cell: &str) -> Option<f64> {
    match cell.trim() {
        "" | "NA" => Some(f64::NAN),
        text => text.parse().ok(),
    }
}
