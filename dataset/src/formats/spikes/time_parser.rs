//! Parses the time cells of a spike table.

use anyhow::{Result, ensure};

use crate::table::{is_missing, parse_number};

/// Returns whether `cell` is a missing value or an infinity.
pub fn is_absent_time(cell: &str) -> bool {
    is_missing(cell) || fast_float2::parse(cell).is_ok_and(|time: f64| !time.is_finite())
}

/// Parses times, and tracks whether their commas are certain to be decimal separators.
#[derive(Default)]
pub struct TimeParser {
    has_decimal_comma: bool,
    /// The first line with a time such as `1,200`.
    first_ambiguous_line: Option<usize>,
}

impl TimeParser {
    /// Returns `None` for a missing value.
    pub fn parse_time(&mut self, line_number: usize, cell: &str) -> Result<Option<f64>> {
        if let Ok(time) = fast_float2::parse::<f64, _>(cell) {
            return Ok(time.is_finite().then_some(time));
        }
        if let Some((before, after)) = cell.split_once(',') {
            if (1..=3).contains(&before.len()) && before != "0" && after.len() == 3 {
                self.first_ambiguous_line.get_or_insert(line_number);
            } else {
                self.has_decimal_comma = true;
            }
        }
        let time = parse_number(cell);
        ensure!(
            time.is_some() || is_missing(cell),
            "line {line_number} has {cell:?} where a time should be"
        );
        Ok(time)
    }

    pub fn check_commas(self) -> Result<()> {
        if let Some(line_number) = self.first_ambiguous_line {
            ensure!(
                self.has_decimal_comma,
                "the comma in line {line_number} may mark decimals or thousands\n  \
                 help: save it with decimal points and no thousands separators"
            );
        }
        Ok(())
    }
}
