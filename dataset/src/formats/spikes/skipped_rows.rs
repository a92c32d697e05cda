//! Counts the rows or cells of a spike table that are left out.

use corral_common::format_count;

use crate::finding::{Finding, FindingKind};
use crate::table::starts_with_spreadsheet_error;

/// A number of rows or cells, and the line of the first.
#[derive(Clone, Copy, Default)]
pub struct SkippedRows {
    pub count: u64,
    /// Meaningless while `count` is 0.
    first_line_number: usize,
}

impl SkippedRows {
    pub fn add_line(&mut self, line_number: usize) {
        self.merge(Self {
            count: 1,
            first_line_number: line_number,
        });
    }

    pub fn merge(&mut self, other: Self) {
        if self.count == 0 || (other.count > 0 && other.first_line_number < self.first_line_number)
        {
            self.first_line_number = other.first_line_number;
        }
        self.count += other.count;
    }

    /// Returns `None` if nothing is skipped. `noun` is what is counted, and `reason` follows it.
    pub fn create_finding(self, noun: &str, reason: &str) -> Option<Finding> {
        (self.count > 0).then(|| {
            let message = format!(
                "left out: {} of the table {reason}, the first in line {}",
                format_count(self.count, noun),
                self.first_line_number
            );
            Finding::new(FindingKind::ExcludedData, message)
        })
    }
}

/// Returns whether `cell` is the error of a formula, and so neither pads a column nor declares a
/// channel. Spreadsheets use `#N/A` for those.
pub fn is_formula_error(cell: &str) -> bool {
    cell != "#N/A" && starts_with_spreadsheet_error(cell.as_bytes())
}
