//! The conventions that all parts of an NWB file share.

use std::ops::Range;

use anyhow::{Result, ensure};

use crate::formats::hierarchy::Hierarchy;

/// The attribute that names the class of a group.
pub const TYPE_ATTRIBUTE: &str = "neurodata_type";

pub fn is_nwb(hierarchy: &dyn Hierarchy) -> bool {
    hierarchy
        .read_string_attribute("", "nwb_version")
        .is_ok_and(|version| !version.is_empty())
}

/// Returns the elements that each of a table's `row_count` rows has in the ragged column at `path`,
/// which has `element_count` elements.
pub fn read_ragged_index(
    hierarchy: &dyn Hierarchy,
    path: &str,
    row_count: usize,
    element_count: u64,
) -> Result<Vec<Range<usize>>> {
    let mut bounds = hierarchy.read_numbers(&format!("{path}_index"))?;
    bounds.insert(0, 0.0);
    ensure!(
        bounds.len() == row_count + 1
            && bounds.is_sorted()
            && bounds[row_count] <= element_count as f64,
        "{path}_index is corrupt: it must have {row_count} ascending entries, up to {element_count}"
    );
    let ranges = bounds
        .array_windows()
        .map(|&[start, end]| start as usize..end as usize);
    Ok(ranges.collect())
}
