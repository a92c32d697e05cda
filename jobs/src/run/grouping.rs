//! The arithmetic of regular splits, all of which group sliding windows into partitions.

use std::ops::Range;

use anyhow::{Result, bail};
use corral_common::{bail_usage, format_count};

/// Groups consecutive windows of records into partitions.
#[derive(Clone, Copy)]
pub struct WindowGrouping {
    /// The records in a window.
    pub window_length: u64,
    /// The records between the starts of consecutive windows.
    pub step: u64,
    pub rule: GroupingRule,
}

/// How many windows go in each group.
#[derive(Clone, Copy)]
pub enum GroupingRule {
    /// This many windows per group. The last group may have fewer.
    WindowsPerGroup(u64),
    /// This many groups of nearly equal size, or one per window if there are fewer windows.
    GroupCount(u64),
}

impl WindowGrouping {
    /// Groups individual records: each window is one record.
    pub fn from_records(rule: GroupingRule) -> Self {
        Self {
            window_length: 1,
            step: 1,
            rule,
        }
    }

    /// Returns the number of complete windows in `record_count` records.
    pub fn count_windows(self, record_count: u64) -> u64 {
        record_count
            .checked_sub(self.window_length)
            .map_or(0, |last_start| last_start / self.step + 1)
    }

    /// Returns the number of groups in `record_count` records.
    pub fn count_groups(self, record_count: u64) -> u64 {
        let window_count = self.count_windows(record_count);
        match self.rule {
            GroupingRule::WindowsPerGroup(group_size) => window_count.div_ceil(group_size),
            GroupingRule::GroupCount(group_count) => window_count.min(group_count),
        }
    }

    /// Returns the index of a group's first window, or the window count if there is no such group.
    pub fn find_first_window(self, group_index: u64, record_count: u64) -> u64 {
        let window_count = self.count_windows(record_count);
        match self.rule {
            GroupingRule::WindowsPerGroup(group_size) => {
                group_index.saturating_mul(group_size).min(window_count)
            }
            GroupingRule::GroupCount(_) => compute_even_boundary(
                window_count,
                group_index,
                self.count_groups(record_count).max(1),
            ),
        }
    }

    /// Returns the records that a non-empty range of windows covers.
    pub fn locate_records(self, windows: Range<u64>) -> Range<u64> {
        let first_start = windows.start.saturating_mul(self.step);
        let last_start = (windows.end - 1).saturating_mul(self.step);
        first_start..last_start.saturating_add(self.window_length)
    }

    /// Returns the number of records after the last window. Fails if there is no complete window.
    pub fn count_unused_records(self, record_count: u64) -> Result<u64> {
        match self.count_windows(record_count) {
            0 if record_count == 0 => bail!("the input holds no records"),
            0 => bail_usage!(
                "the window ({}) is longer than the input ({})",
                format_count(self.window_length, "record"),
                format_count(record_count, "record")
            ),
            window_count => Ok(record_count - self.locate_records(0..window_count).end),
        }
    }
}

/// Returns where part `part_index` starts when `total` is divided evenly into `part_count` parts.
pub fn compute_even_boundary(total: u64, part_index: u64, part_count: u64) -> u64 {
    (u128::from(total) * u128::from(part_index.min(part_count)) / u128::from(part_count)) as u64
}
