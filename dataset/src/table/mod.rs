//! Splits text tables into records and cells, as people, spreadsheets and instruments write them.
//!
//! Traces, spike times, ranges, layouts and manifests share one tokenizer. Traces use its byte
//! interface, and the other tables [`parse_rows`], [`parse_named_columns`] or `RowReader`.

mod dialect;
mod heading;
mod missing_value;
mod named_columns;
mod rows;
mod summary_label;
mod tokenizer;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};

pub(crate) use self::dialect::infer_dialect;
pub use self::heading::{heading_matches, split_words, unescape_cell};
pub(crate) use self::heading::{parse_heading_unit, split_bracketed_suffix};
pub use self::missing_value::is_missing;
pub(crate) use self::missing_value::starts_with_spreadsheet_error;
pub use self::named_columns::{TextRow, parse_named_columns};
pub(crate) use self::rows::RowReader;
pub use self::rows::parse_rows;
pub use self::summary_label::is_summary_label;
pub(crate) use self::tokenizer::{Dialect, MAX_QUOTED_BYTES, is_blank, split_records};

const MAX_TABLE_BYTES: u64 = 512 << 20;

/// Reads a local text file or pipe of at most 512 MiB.
pub fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_TABLE_BYTES + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(
        bytes.len() as u64 <= MAX_TABLE_BYTES,
        "{} is over 512 MiB",
        path.display()
    );
    Ok(decode_text(&bytes))
}

/// Decodes the encoding that a byte order mark specifies, or else UTF-8, or else Windows-1252.
pub(crate) fn decode_text(bytes: &[u8]) -> String {
    // A prefix of a UTF-8 file may end within a character.
    let encoding = match str::from_utf8(bytes) {
        Err(error) if error.error_len().is_some() || bytes[..error.valid_up_to()].is_ascii() => {
            encoding_rs::WINDOWS_1252
        }
        _ => encoding_rs::UTF_8,
    };
    encoding.decode(bytes).0.into_owned()
}

/// Parses a finite number. Accepts a decimal comma and the Unicode minus sign.
pub fn parse_number(cell: &str) -> Option<f64> {
    fast_float2::parse(cell)
        .or_else(|_| fast_float2::parse(cell.replace(',', ".").replace('−', "-")))
        .ok()
        .filter(|number: &f64| number.is_finite())
}

/// Returns whether `cell` has a comma that could separate thousands, as `1,200` has.
pub fn may_have_thousands_comma(cell: &str) -> bool {
    cell.find(',')
        .is_some_and(|index| tokenizer::is_thousands_separator(cell.as_bytes(), index))
}
