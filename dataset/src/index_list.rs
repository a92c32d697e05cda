//! Lists of channel or window indices on the command line.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use anyhow::Result;
use corral_common::bail_usage;
use serde::{Deserialize, Serialize};

/// Comma-separated, zero-based indices and inclusive ranges, such as `0-3,7`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct IndexList(Vec<RangeInclusive<usize>>);

impl IndexList {
    /// Returns the indices in the order given, without duplicates. Fails if any is `item_count` or
    /// more; `flag` and `noun` are for that error message.
    pub fn resolve_distinct(
        &self,
        flag: &str,
        noun: &str,
        item_count: usize,
    ) -> Result<Vec<usize>> {
        let mut is_listed = vec![false; item_count];
        let mut indices = Vec::new();
        for index in self.resolve_indices(flag, noun, item_count)? {
            if !is_listed[index] {
                is_listed[index] = true;
                indices.push(index);
            }
        }
        Ok(indices)
    }

    /// Like [`resolve_distinct`](Self::resolve_distinct), but keeps duplicates.
    pub(crate) fn resolve_indices(
        &self,
        flag: &str,
        noun: &str,
        item_count: usize,
    ) -> Result<impl Iterator<Item = usize>> {
        if let Some(range) = self.0.iter().find(|range| *range.end() >= item_count) {
            bail_usage!(
                "{flag} names {noun} {}, but the recording has {noun}s 0 to {}\n  help: {noun}s count from 0",
                range.end(),
                item_count - 1
            );
        }
        Ok(self.0.iter().cloned().flatten())
    }
}

fn parse_range(text: &str) -> Result<RangeInclusive<usize>, String> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        (Ok(first), Ok(last)) => Err(format!("{text} runs backwards; write {last}-{first}")),
        _ => Err(format!(
            "{text:?} is not a number or a range; write a list such as 0-3,7"
        )),
    }
}

fn format_range(range: &RangeInclusive<usize>) -> String {
    if range.start() == range.end() {
        range.start().to_string()
    } else {
        format!("{}-{}", range.start(), range.end())
    }
}

impl FromStr for IndexList {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let items = text.trim_end_matches(',').split(',');
        items.map(parse_range).collect::<Result<_, _>>().map(Self)
    }
}

impl fmt::Display for IndexList {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let items: Vec<String> = self.0.iter().map(format_range).collect();
        formatter.write_str(&items.join(","))
    }
}

impl TryFrom<String> for IndexList {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<IndexList> for String {
    fn from(list: IndexList) -> Self {
        list.to_string()
    }
}
