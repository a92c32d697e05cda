//! The ranges of records or frames that a user's file lists.

use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::Result;
use corral_common::{UsageError, bail_usage, format_count};
use corral_dataset::{Finding, FindingKind, table};
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64_with_seed};

use crate::range_table::RangeTable;

/// A finding names at most this many ranges.
const MAX_LISTED_RANGES: usize = 20;

/// The ranges that a file lists, in file order. Never empty.
pub struct RangeList {
    path: PathBuf,
    /// What the numbers of the entries count, such as `line`.
    entry_name: &'static str,
    /// Each range with the one-based number of its entry.
    ranges: Vec<(usize, Range<u64>)>,
    /// One label for each range, or none if the file has no labels.
    pub labels: Vec<String>,
    /// For each range, the zero-based index of its entry and its condition. Empty if the file has no
    /// conditions.
    pub conditions: Vec<(usize, String)>,
    /// What was left out or assumed.
    pub findings: Vec<Finding>,
}

/// One line or trial of a file of ranges.
pub struct RangeEntry {
    /// One-based.
    pub number: usize,
    /// The name of the range, if the file names them.
    pub label: Option<String>,
    /// The range's condition, if the file has conditions.
    pub condition: Option<String>,
    /// `None` if the entry is left out. The error describes an invalid entry.
    pub range: Result<Option<Range<u64>>, String>,
}

/// Reads a text file of ranges of records.
pub fn read_record_ranges(path: &Path) -> Result<RangeList> {
    let text = table::read_text(path)?;
    let range_table = RangeTable::parse(&text);
    RangeList::from_table(path, &range_table, |[start, end], _| {
        let start = parse_record_index(start)?;
        let origin = if range_table.has_lengths { start } else { 0 };
        Ok(Some(start..origin.saturating_add(parse_record_index(end)?)))
    })
}

/// Parses a non-negative integer, also in the notations of NumPy and spreadsheets: `1000.0`, `1e3`.
pub fn parse_record_index(text: &str) -> Result<u64, String> {
    if let Ok(index) = text.parse() {
        return Ok(index);
    }
    // In many locales, "1.000" means one thousand.
    let may_have_thousands_separator = text.split_once('.').is_some_and(|(integer, fraction)| {
        (1..=3).contains(&integer.len()) && integer != "0" && fraction.len() == 3
    });
    match text.parse::<f64>() {
        Ok(_) if may_have_thousands_separator && !text.contains(['e', 'E']) => Err(format!(
            "{text} may or may not mean thousands; write it without the point"
        )),
        Ok(value) if value >= 0.0 && value.fract() == 0.0 && value < 2f64.powi(53) => {
            Ok(value as u64)
        }
        _ => Err(format!(
            "{text:?} is not a record number; write integers from 0, with no thousands separator"
        )),
    }
}

/// Formats the first of `numbers` for a finding.
pub fn format_number_list(numbers: &[usize]) -> String {
    let mut listed: Vec<String> = numbers
        .iter()
        .take(MAX_LISTED_RANGES)
        .map(usize::to_string)
        .collect();
    if numbers.len() > MAX_LISTED_RANGES {
        listed.push("...".to_owned());
    }
    listed.join(", ")
}

impl RangeList {
    /// Converts each line of `range_table` with `parse_range`, which is given its bounds and all
    /// its cells.
    pub fn from_table(
        path: &Path,
        range_table: &RangeTable,
        parse_range: impl Fn([&str; 2], &[&str]) -> Result<Option<Range<u64>>, String>,
    ) -> Result<Self> {
        let entries = range_table.lines.iter().map(|(line_number, cells)| {
            let label = range_table.select_label(cells);
            let range = range_table.select_bounds(cells).and_then(|bounds| {
                match parse_range(bounds, cells)? {
                    Some(range) if range.start > range.end => Err(format!(
                        "the range {} to {} is reversed",
                        bounds[0], bounds[1]
                    )),
                    range => Ok(range),
                }
            });
            RangeEntry {
                number: *line_number,
                label,
                condition: range_table.select_condition(cells),
                range,
            }
        });
        let mut list = Self::from_entries(path, "line", entries)?;
        if let Some(line_number) = range_table.footer_line_number {
            let message = format!("the footer of --ranges is left out, from line {line_number}");
            list.findings
                .push(Finding::new(FindingKind::ExcludedData, message));
        }
        Ok(list)
    }

    /// Collects `entries`, each of which is called `entry_name` in messages. Fails at the first
    /// invalid one, or if none has a range.
    pub fn from_entries(
        path: &Path,
        entry_name: &'static str,
        entries: impl Iterator<Item = RangeEntry>,
    ) -> Result<Self> {
        let mut list = Self {
            path: path.to_owned(),
            entry_name,
            ranges: Vec::new(),
            labels: Vec::new(),
            conditions: Vec::new(),
            findings: Vec::new(),
        };
        let mut excluded_numbers = Vec::new();
        for (index, entry) in entries.enumerate() {
            let number = entry.number;
            match entry
                .range
                .map_err(|message| list.create_entry_error(number, &message))?
            {
                Some(range) => {
                    list.ranges.push((number, range));
                    list.labels.extend(entry.label);
                    list.conditions
                        .extend(entry.condition.map(|name| (index, name)));
                }
                None => excluded_numbers.push(number),
            }
        }
        let reason = "no onset or duration, a BAD label or a time outside the recording";
        match (&list.ranges[..], &excluded_numbers[..]) {
            ([], []) => bail_usage!(
                "{} lists no ranges\n  help: write a start and an end on each line, such as 0,1000",
                path.display()
            ),
            ([], _) => bail_usage!(
                "{} lists no ranges: each {entry_name} has {reason}\n  \
                 help: give each event a duration, and check that the file belongs to this recording",
                path.display()
            ),
            (_, []) => {}
            (_, numbers) => {
                let message = format!(
                    "{} of --ranges left out for having {reason}: {}",
                    format_count(numbers.len() as u64, entry_name),
                    format_number_list(numbers)
                );
                list.findings
                    .push(Finding::new(FindingKind::ExcludedData, message));
            }
        }
        Ok(list)
    }

    fn create_entry_error(&self, number: usize, message: &str) -> UsageError {
        UsageError(format!(
            "{}, {} {number}: {message}",
            self.path.display(),
            self.entry_name
        ))
    }

    /// Iterates over the ranges in file order.
    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.ranges.iter().map(|(_, range)| range.clone())
    }

    /// Hashes the ranges, so that a resumed run can detect an edited file. Labels are not hashed,
    /// because no partition depends on them.
    pub fn compute_hash(&self) -> u64 {
        let mut hasher = Xxh3Default::new();
        for range in self.ranges() {
            hasher.update(bytemuck::bytes_of(&[range.start, range.end]));
        }
        hasher.digest()
    }

    /// Like [`Self::compute_hash`], but includes any conditions.
    pub fn compute_hash_with_conditions(&self) -> u64 {
        let mut hash = self.compute_hash();
        for (_, condition) in &self.conditions {
            hash = xxh3_64_with_seed(condition.as_bytes(), hash);
        }
        hash
    }

    /// Calls `visit` with each range, and prefixes its first error with the path and the entry.
    pub fn try_for_each(
        &self,
        mut visit: impl FnMut(Range<u64>) -> Result<(), String>,
    ) -> Result<()> {
        for (number, range) in &self.ranges {
            visit(range.clone()).map_err(|message| self.create_entry_error(*number, &message))?;
        }
        Ok(())
    }

    /// Fails if a range ends after `record_count`.
    pub fn check_within(&self, record_count: u64) -> Result<()> {
        self.try_for_each(|Range { start, end }| {
            if end > record_count {
                return Err(format!(
                    "the range {start} to {end} goes past the end of the input, which has {}",
                    format_count(record_count, "record")
                ));
            }
            Ok(())
        })
    }
}
