//! CSV files, with labels escaped so that a spreadsheet does not evaluate them as formulas.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;

const WRITE_BUFFER_BYTES: usize = 64 << 10;

/// A buffered CSV writer whose errors name the file.
pub struct CsvWriter {
    writer: csv::Writer<File>,
    error_context: String,
}

impl CsvWriter {
    /// Creates or truncates the file at `path`, and writes the row of `column_names`.
    pub fn create(path: &Path, column_names: impl IntoIterator<Item: AsRef<[u8]>>) -> Result<Self> {
        let file_name = path.file_name().unwrap_or_default();
        let error_context = format!("cannot write {}", file_name.display());
        let mut writer = csv::WriterBuilder::new()
            .has_headers(false)
            .buffer_capacity(WRITE_BUFFER_BYTES)
            .from_path(path)
            .with_context(|| error_context.clone())?;
        writer
            .write_record(column_names)
            .with_context(|| error_context.clone())?;
        Ok(Self {
            writer,
            error_context,
        })
    }

    /// Appends a row. Nested tuples and sequences in `cells` are flattened.
    pub fn write_row(&mut self, cells: impl Serialize) -> Result<()> {
        self.writer
            .serialize(cells)
            .with_context(|| self.error_context.clone())
    }

    /// Writes the buffered rows to the file.
    pub fn flush(&mut self) -> Result<()> {
        self.writer
            .flush()
            .with_context(|| self.error_context.clone())
    }
}

/// Returns the name and values of each column. A cell that is not a number is NaN.
///
/// Reading stops at the first malformed row, such as a last row that is still being written.
pub fn read_columns(path: &Path) -> Result<Vec<(String, Vec<f64>)>> {
    let describe_error = || format!("cannot read {}", path.display());
    let mut reader = csv::Reader::from_path(path).with_context(describe_error)?;
    let names = reader.headers().with_context(describe_error)?;
    let mut columns: Vec<_> = names
        .iter()
        .map(|name| (name.to_owned(), Vec::new()))
        .collect();
    for row in reader.records().map_while(Result::ok) {
        for ((_, values), cell) in columns.iter_mut().zip(&row) {
            values.push(cell.parse().unwrap_or(f64::NAN));
        }
    }
    Ok(columns)
}

/// Leading apostrophes are ignored, so that escaping is reversible for every label.
fn needs_escaping(label: &str) -> bool {
    let text = label.trim_start_matches('\'');
    text.starts_with(['=', '+', '-', '@', '\t', '\r']) && text.parse::<f64>().is_err()
}

/// Prefixes `label` with an apostrophe if a spreadsheet would evaluate it as a formula.
pub fn escape_label(label: &str) -> String {
    if needs_escaping(label) {
        format!("'{label}")
    } else {
        label.to_owned()
    }
}

/// The inverse of [`escape_label`].
pub fn unescape_label(cell: &str) -> &str {
    match cell.strip_prefix('\'') {
        Some(label) if needs_escaping(label) => label,
        _ => cell,
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn only_formulas_are_escaped_and_escaping_is_reversible() {
        let cases = [
            ("=A1", "'=A1"),
            ("'=A1", "''=A1"),
            ("-1.5", "-1.5"),
            ("'a", "'a"),
            ("", ""),
        ];
        for (label, expected) in cases {
            assert_eq!(escape_label(label), expected);
            assert_eq!(unescape_label(expected), label);
        }
    }

    #[test]
    fn incomplete_last_row_is_skipped_and_empty_cell_is_nan() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("table.csv");
        fs::write(&path, "a,b\n1,\n2,0.5\n3").unwrap();
        let columns = read_columns(&path).unwrap();
        assert_eq!(
            format!("{columns:?}"),
            r#"[("a", [1.0, 2.0]), ("b", [NaN, 0.5])]"#
        );
    }
}
