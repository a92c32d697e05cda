//! Splits text into records and cells, and parses cells as numbers.
//!
//! A record is a line, or several if a quoted cell contains line breaks. A quote that does not
//! start a cell, or that is never closed, is an ordinary character.

use super::missing_value::{is_missing, starts_with_spreadsheet_error};

/// The longest quoted cell. This much text after a record determines where it ends.
pub const MAX_QUOTED_BYTES: usize = 16 << 10;
/// In order of precedence. A space stands for any run of spaces and tabs.
pub const SEPARATORS: [u8; 5] = *b"\t;,| ";

const UNICODE_MINUS: &[u8] = "−".as_bytes();
const MAX_NUMBER_BYTES: usize = 64;

/// How a table separates its cells and writes its numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Dialect {
    /// A space stands for any run of spaces and tabs.
    pub separator: u8,
    pub decimal_comma: bool,
}

/// Splits `text` at each LF, CR or CRLF that is not in a quoted cell.
pub fn split_records(text: &[u8]) -> Records<'_> {
    Records { remaining: text }
}

/// An iterator over records, without their line breaks.
#[derive(Clone)]
pub struct Records<'a> {
    remaining: &'a [u8],
}

impl<'a> Iterator for Records<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        let text = self.remaining;
        if text.is_empty() {
            return None;
        }
        let end = find_unquoted(text, *b"\n\r").next().unwrap_or(text.len());
        let (record, rest) = text.split_at(end);
        self.remaining = rest
            .strip_prefix(b"\r\n")
            .or(rest.get(1..))
            .unwrap_or_default();
        Some(record)
    }
}

/// Returns the offsets of the `needles` that are not in a quoted cell.
pub fn find_unquoted(text: &[u8], needles: [u8; 2]) -> impl Iterator<Item = usize> {
    let mut start = 0;
    std::iter::from_fn(move || {
        loop {
            let offset = start + memchr::memchr3(needles[0], needles[1], b'"', &text[start..])?;
            start = offset + 1;
            if text[offset] != b'"' {
                return Some(offset);
            }
            if text[..offset].last().is_none_or(is_cell_boundary) {
                start = offset + measure_quoted_cell(&text[offset..]).unwrap_or(1);
            }
        }
    })
}

fn is_cell_boundary(byte: &u8) -> bool {
    SEPARATORS.contains(byte) || matches!(byte, b'\n' | b'\r')
}

/// Returns the length, with its quotes, of the quoted cell that `text` starts with.
fn measure_quoted_cell(text: &[u8]) -> Option<usize> {
    if text.first() != Some(&b'"') {
        return None;
    }
    let searched = &text[..text.len().min(MAX_QUOTED_BYTES - 1)];
    let mut length = 1;
    loop {
        length += memchr::memchr(b'"', searched.get(length..)?)? + 1;
        match text.get(length) {
            Some(b'"') => length += 1,
            next => return next.is_none_or(is_cell_boundary).then_some(length),
        }
    }
}

/// Returns whether `line` is a comment, or has only empty cells.
pub fn is_blank(line: &[u8]) -> bool {
    match line
        .iter()
        .position(|byte| !b" \t,;|\"\x1a\0".contains(byte))
    {
        Some(start) => {
            matches!(line[start], b'#' | b'%') && !starts_with_spreadsheet_error(&line[start..])
        }
        None => true,
    }
}

impl Dialect {
    pub fn from_separator(separator: u8) -> Self {
        Self {
            separator,
            decimal_comma: false,
        }
    }

    pub fn split_cells(self, line: &[u8]) -> Cells<'_> {
        Cells {
            dialect: self,
            remaining: Some(line),
        }
    }

    /// Returns the cell in `column`. Faster than splitting the cells before it.
    pub fn find_cell(self, line: &[u8], column: usize) -> Option<&[u8]> {
        if column == 0 || self.separator == b' ' || memchr::memchr(b'"', line).is_some() {
            return self.split_cells(line).nth(column);
        }
        let separator_offset = memchr::memchr_iter(self.separator, line).nth(column - 1)?;
        self.split_cells(&line[separator_offset + 1..]).next()
    }

    /// Returns NaN for a missing value, and `None` for any other cell that is not a number.
    pub fn parse_number(self, cell: &[u8]) -> Option<f64> {
        let (decimal_mark, thousands_mark) = if self.decimal_comma {
            (b',', b'.')
        } else {
            (b'.', b',')
        };
        let cell = cell.strip_prefix(b"'").unwrap_or(cell);
        let mut normalized = [0; MAX_NUMBER_BYTES];
        let mut length = 0;
        let mut bytes = cell.iter().enumerate();
        while let Some((index, &byte)) = bytes.next() {
            let normalized_byte = match byte {
                _ if byte == decimal_mark => b'.',
                _ if byte == thousands_mark && is_thousands_separator(cell, index) => continue,
                _ if byte == thousands_mark => return None,
                0xe2 if cell[index..].starts_with(UNICODE_MINUS) => {
                    bytes.nth(UNICODE_MINUS.len() - 2);
                    b'-'
                }
                // Fortran's exponent.
                b'D' | b'd' if index > 0 => b'e',
                _ => byte,
            };
            *normalized.get_mut(length)? = normalized_byte;
            length += 1;
        }
        match fast_float2::parse(&normalized[..length]) {
            Ok(number) => Some(number),
            Err(_) => str::from_utf8(cell)
                .is_ok_and(is_missing)
                .then_some(f64::NAN),
        }
    }

    fn is_separator(self, byte: u8) -> bool {
        byte == self.separator || (self.separator == b' ' && byte == b'\t')
    }
}

/// An iterator over the trimmed, unquoted cells of a line.
pub struct Cells<'a> {
    dialect: Dialect,
    /// `None` after the last cell.
    remaining: Option<&'a [u8]>,
}

impl<'a> Cells<'a> {
    /// Parses the next cell as a number, or returns its text as the error. Plain numbers, which
    /// most cells are, are parsed without first searching for the end of the cell.
    #[inline]
    pub fn next_number(&mut self) -> Option<Result<f64, &'a [u8]>> {
        let text = self.peek_unpadded()?;
        if !self.dialect.decimal_comma
            && let Ok((number, length)) = fast_float2::parse_partial(text)
            && text
                .get(length)
                .is_none_or(|&byte| self.dialect.is_separator(byte))
        {
            self.remaining = text.get(length + 1..);
            return Some(Ok(number));
        }
        let cell = self.next()?;
        Some(self.dialect.parse_number(cell).ok_or(cell))
    }

    /// Returns the rest of the line without leading padding, or `None` if it has no more cells.
    fn peek_unpadded(&self) -> Option<&'a [u8]> {
        let text = self.remaining?;
        if self.dialect.separator == b' ' {
            let text = text.trim_ascii_start();
            (!text.is_empty()).then_some(text)
        } else {
            let padding_length = text.iter().take_while(|&&byte| byte == b' ').count();
            Some(&text[padding_length..])
        }
    }
}

impl<'a> Iterator for Cells<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        let text = self.peek_unpadded()?;
        let quoted_length = measure_quoted_cell(text).unwrap_or(0);
        let end = text[quoted_length..]
            .iter()
            .position(|&byte| self.dialect.is_separator(byte))
            .map(|offset| quoted_length + offset);
        self.remaining = end.map(|end| &text[end + 1..]);
        match text[..end.unwrap_or(text.len())].trim_ascii() {
            [b'"', inner @ .., b'"'] | [b'\'', inner @ .., b'\''] => Some(inner.trim_ascii()),
            cell => Some(cell),
        }
    }
}

/// Returns whether the mark at `index` could separate thousands: it has one to three digits before
/// it, and three after. The first group cannot start with a zero.
pub fn is_thousands_separator(cell: &[u8], index: usize) -> bool {
    let digits_before = cell[..index]
        .iter()
        .rev()
        .take_while(|byte| byte.is_ascii_digit())
        .count();
    let digits_after = cell[index + 1..]
        .iter()
        .take_while(|byte| byte.is_ascii_digit())
        .count();
    if !(1..=3).contains(&digits_before) || digits_after != 3 {
        return false;
    }
    let group_start = index - digits_before;
    cell[group_start] != b'0' || cell[..group_start].ends_with(&[cell[index]])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn stray_quote_does_not_join_records() {
        let records: Vec<&[u8]> = split_records(b"5\" disk,1\n\"open,2\r\n\"b\",3").collect();
        assert_eq!(records, [&b"5\" disk,1"[..], b"\"open,2", b"\"b\",3"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(18), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn quoted_cells_survive_any_separator_and_line_break(
            rows in prop::collection::vec(prop::collection::vec("x[a,;\t \"\n\r#]{0,5}x", 1..4), 1..4),
            separator in prop::sample::select(&SEPARATORS[..]),
            line_break in prop::sample::select(&["\n", "\r", "\r\n"][..]),
        ) {
            let escape_row = |row: &Vec<String>| row.iter().map(|cell| cell.replace('"', "\"\"")).collect();
            let expected: Vec<Vec<String>> = rows.iter().map(escape_row).collect();
            let between_cells = format!("\"{}\"", separator as char);
            let text: String =
                expected.iter().map(|row| format!("\"{}\"{line_break}", row.join(&between_cells))).collect();

            let dialect = Dialect::from_separator(separator);
            let actual: Vec<Vec<String>> = split_records(text.as_bytes())
                .map(|record| dialect.split_cells(record).map(|cell| String::from_utf8_lossy(cell).into()).collect())
                .collect();
            prop_assert_eq!(actual, expected);
        }
    }
}
