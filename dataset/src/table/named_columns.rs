//! Reads a table of free text. Its header determines the separator, since it may have no numbers.

use super::heading::unescape_cell;
use super::rows::NumberedRecords;
use super::tokenizer::{Dialect, SEPARATORS};

/// The one-based line number of a row, and its cells.
pub type TextRow = (usize, Vec<String>);

/// Returns the header, which is the first row with the cell `required_heading` in any letter case,
/// and then the non-empty rows below it. Returns no rows if there is no such header.
pub fn parse_named_columns(text: &str, required_heading: &str) -> Vec<TextRow> {
    let [visible_separators @ .., space] = SEPARATORS;
    // Spaces also split a title that mentions the heading, so they are tried last.
    let header = find_header(text, required_heading, &visible_separators)
        .or_else(|| find_header(text, required_heading, &[space]));
    let Some((header_line_number, separator)) = header else {
        return Vec::new();
    };
    NumberedRecords::new(text)
        .skip_while(|&(line_number, _)| line_number < header_line_number)
        .map(|(line_number, record)| (line_number, split_cells(record, separator)))
        .filter(|(_, cells)| cells.iter().any(|cell| !cell.is_empty()))
        .collect()
}

/// Returns the header's line number and separator.
fn find_header(text: &str, required_heading: &str, separators: &[u8]) -> Option<(usize, u8)> {
    NumberedRecords::new(text).find_map(|(line_number, record)| {
        let separator = separators.iter().find(|&&separator| {
            let cells = split_cells(record, separator);
            cells
                .iter()
                .any(|cell| cell.eq_ignore_ascii_case(required_heading))
        })?;
        Some((line_number, *separator))
    })
}

fn split_cells(record: &[u8], separator: u8) -> Vec<String> {
    let cells = Dialect::from_separator(separator).split_cells(record);
    cells
        .map(|cell| unescape_cell(String::from_utf8_lossy(cell).trim_matches(['\x1a', '\0'])))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn header_determines_the_separator() {
        for (text, expected_cells) in [
            ("path;dose, mg\nday 1.raw;1,5", &["day 1.raw", "1,5"][..]),
            ("The path list\n\nPATH,a\n1 2 3,4", &["1 2 3", "4"]),
            ("path\nday 1, left.raw", &["day 1, left.raw"]),
            ("path  age\na.raw 14", &["a.raw", "14"]),
        ] {
            let rows = parse_named_columns(text, "path");
            assert_eq!(rows.len(), 2, "{text}");
            assert_eq!(rows[1].1, expected_cells, "{text}");
        }
        assert_eq!(parse_named_columns("file,age\na.raw,14", "path"), []);
    }
}
