//! Finds the ends of the records in consecutive blocks of text.

use std::fmt;

use corral_common::format_thousands;
use memchr::{memchr, memchr_iter, memrchr};

pub const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
/// The number of bytes after a block that decide whether its last CR ends a record.
pub const LOOKAHEAD_BYTES: u64 = 2;

/// A set of up to four field delimiters. A smaller set repeats its elements.
pub type Delimiters = [u8; 4];

/// What ends a record of a text file.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct LineSyntax {
    /// The bytes after which a quote opens a quoted field. `None` if quotes have no meaning.
    pub delimiters: Option<Delimiters>,
    /// Whether a CR that is not part of CRLF ends a record. LF always does.
    pub ends_at_carriage_return: bool,
}

/// A quoted field contains a line break, and does not end with a quote and then a delimiter. The
/// extent of its record is then ambiguous.
#[derive(Debug)]
pub struct MalformedQuoteError {
    record_index: u64,
    quote_offset: u64,
}

impl fmt::Display for MalformedQuoteError {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(
            formatter,
            "row {} has a quote, at byte {}, that is not closed at the end of a field\n  \
             help: correct the row, or give --quoting none to make every line a record",
            format_thousands(self.record_index + 1),
            format_thousands(self.quote_offset)
        )
    }
}

impl std::error::Error for MalformedQuoteError {}

#[derive(Clone, Copy, PartialEq)]
enum FieldState {
    /// At the start of a field, or after spaces there.
    Start,
    Unquoted,
    Quoted,
    /// After a quote that either closes the field or is the first of two.
    AfterQuote,
}

/// The state of a scan. A copy continues from the same offset.
#[derive(Clone, Copy)]
pub struct LineScanner {
    syntax: LineSyntax,
    state: FieldState,
    /// The offset of the next block.
    offset: u64,
    record_count: u64,
    /// The offset of the quote that opened the last quoted field, and whether it has a line break.
    quote_offset: u64,
    is_multiline_field: bool,
    has_multiline_record: bool,
}

impl LineScanner {
    /// Creates a scanner at the start of a file.
    pub fn new(syntax: LineSyntax) -> Self {
        Self {
            syntax,
            state: FieldState::Start,
            offset: 0,
            record_count: 0,
            quote_offset: 0,
            is_multiline_field: false,
            has_multiline_record: false,
        }
    }

    pub fn syntax(&self) -> LineSyntax {
        self.syntax
    }

    /// Returns the number of records that have ended.
    pub fn record_count(&self) -> u64 {
        self.record_count
    }

    /// Whether a line break has been found inside a quoted field.
    pub fn has_multiline_record(&self) -> bool {
        self.has_multiline_record
    }

    /// Scans the next `length` bytes of the file, and calls `on_record_end` with the index that
    /// follows each record. `text` starts with those bytes, and continues for [`LOOKAHEAD_BYTES`].
    /// If it has no more than `length` bytes, the file ends there, and so does its last record.
    pub fn scan_block(
        &mut self,
        text: &[u8],
        length: usize,
        mut on_record_end: impl FnMut(usize),
    ) -> Result<(), MalformedQuoteError> {
        let mut start = 0;
        if self.offset == 0 && text[..length].starts_with(BYTE_ORDER_MARK) {
            start = BYTE_ORDER_MARK.len();
        }
        let mut last_end = 0;
        let mut end_record = |end| {
            last_end = end;
            on_record_end(end);
        };
        if self.can_skip_fields(&text[..length])
            && let Some(last_line_feed) = memrchr(b'\n', &text[..length])
        {
            for index in memchr_iter(b'\n', &text[..length]) {
                self.record_count += 1;
                end_record(index + 1);
            }
            self.state = FieldState::Start;
            start = last_line_feed + 1;
        }
        if self.syntax != LineSyntax::default() {
            for index in start..length {
                if self.consume_byte(text, index)? {
                    self.record_count += 1;
                    end_record(index + 1);
                }
            }
        }
        self.offset += length as u64;

        if text.len() == length && last_end < length {
            if self.state == FieldState::Quoted && self.is_multiline_field {
                return Err(self.create_error());
            }
            self.record_count += 1;
            on_record_end(length);
        }
        Ok(())
    }

    /// Whether the records in `block` end at exactly its LFs.
    fn can_skip_fields(&self, block: &[u8]) -> bool {
        let is_in_quotes = matches!(self.state, FieldState::Quoted | FieldState::AfterQuote);
        let has_quotes =
            self.syntax.delimiters.is_some() && (is_in_quotes || memchr(b'"', block).is_some());
        !has_quotes && !self.syntax.ends_at_carriage_return
    }

    /// Advances past `text[index]`, and returns whether it is the last byte of a record.
    #[inline(always)]
    fn consume_byte(&mut self, text: &[u8], index: usize) -> Result<bool, MalformedQuoteError> {
        let byte = text[index];
        let is_line_end = match byte {
            b'\n' => true,
            // A file that was converted to CRLF twice ends its lines with CR, CR and LF.
            b'\r' if self.syntax.ends_at_carriage_return => {
                !matches!(text[index + 1..], [b'\n', ..] | [b'\r', b'\n', ..])
            }
            _ => false,
        };
        let Some(delimiters) = self.syntax.delimiters else {
            return Ok(is_line_end);
        };
        let ends_field = || is_line_end || delimiters.contains(&byte);
        self.state = match (self.state, byte) {
            (FieldState::Quoted, b'"') => FieldState::AfterQuote,
            (FieldState::Quoted, _) => {
                self.is_multiline_field |= is_line_end;
                self.has_multiline_record |= is_line_end;
                return Ok(false);
            }
            (FieldState::AfterQuote, b'"') => FieldState::Quoted,
            (FieldState::Start, b'"') => {
                self.quote_offset = self.offset + index as u64;
                self.is_multiline_field = false;
                FieldState::Quoted
            }
            _ if ends_field() => FieldState::Start,
            (FieldState::Start, b' ') => FieldState::Start,
            (FieldState::AfterQuote, _) if self.is_multiline_field && !b" \r".contains(&byte) => {
                return Err(self.create_error());
            }
            _ => FieldState::Unquoted,
        };
        Ok(is_line_end)
    }

    fn create_error(&self) -> MalformedQuoteError {
        MalformedQuoteError {
            record_index: self.record_count,
            quote_offset: self.quote_offset,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::with_cases(500)
        })]

        #[test]
        fn records_of_a_csv_writer_are_found_with_any_block_size(
            rows in prop::collection::vec(
                prop::collection::vec(
                    prop::collection::vec(prop::sample::select(&b"aab ,\"\r\n"[..]), 0..6),
                    2,
                ),
                1..20,
            ),
            line_end in prop::sample::select(&["\n", "\r\n", "\r"][..]),
            has_last_line_end: bool,
            block_bytes in 1..40usize,
        ) {
            let mut text = Vec::new();
            let mut expected_ends = Vec::new();
            for (row_index, row) in rows.iter().enumerate() {
                let mut writer = csv::WriterBuilder::new()
                    .terminator(csv::Terminator::CRLF)
                    .from_writer(Vec::new());
                writer.write_record(row).unwrap();
                text.extend(writer.into_inner().unwrap().strip_suffix(b"\r\n").unwrap());
                if has_last_line_end || row_index + 1 < rows.len() {
                    text.extend(line_end.bytes());
                }
                expected_ends.push(text.len());
            }

            let mut scanner = LineScanner::new(LineSyntax {
                delimiters: Some([b','; 4]),
                ends_at_carriage_return: line_end == "\r",
            });
            let mut actual_ends = Vec::new();
            for start in (0..text.len()).step_by(block_bytes) {
                let length = block_bytes.min(text.len() - start);
                let end = text.len().min(start + length + LOOKAHEAD_BYTES as usize);
                scanner
                    .scan_block(&text[start..end], length, |end| actual_ends.push(start + end))
                    .unwrap();
            }
            prop_assert_eq!(scanner.record_count(), rows.len() as u64);
            prop_assert_eq!(actual_ends, expected_ends);
        }
    }
}
