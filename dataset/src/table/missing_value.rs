//! The spellings of a missing value.

const MISSING_VALUES: [&str; 7] = ["", "na", "n/a", "nan", "null", "none", "-"];
const SPREADSHEET_ERRORS: [&str; 7] = [
    "#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!",
];

/// Returns whether `cell` denotes a missing value, such as an empty cell, `NA` or `#N/A`.
pub fn is_missing(cell: &str) -> bool {
    MISSING_VALUES
        .iter()
        .any(|value| cell.eq_ignore_ascii_case(value))
        || starts_with_spreadsheet_error(cell.as_bytes())
}

/// Spreadsheet errors start with `#`, but are cells and not comments.
pub fn starts_with_spreadsheet_error(text: &[u8]) -> bool {
    SPREADSHEET_ERRORS
        .iter()
        .any(|error| text.starts_with(error.as_bytes()))
}
