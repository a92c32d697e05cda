//! The parts of blob formats that several fMRI stages share.

use anyhow::{Context, Result};
use bytemuck::{Pod, pod_collect_to_vec};

// Several blobs start with one state byte per candidate.
/// The state of a candidate that is not in the mask.
pub const OUTSIDE_MASK: u8 = 0;
/// The state of a candidate that is in the mask.
pub const INSIDE_MASK: u8 = 1;
/// The state of a candidate that is excluded because one of its samples is NaN or infinite.
pub const NOT_FINITE: u8 = 2;

/// Returns the number of `states` that are [`INSIDE_MASK`].
pub fn count_masked_voxels(states: &[u8]) -> usize {
    states.iter().filter(|&&state| state == INSIDE_MASK).count()
}

/// Removes `count` values from the front of `bytes`, and returns them.
pub fn take_values<T: Pod>(bytes: &mut &[u8], count: usize) -> Result<Vec<T>> {
    let expected_bytes = count * size_of::<T>();
    let value_bytes = bytes.split_off(..expected_bytes).with_context(|| {
        format!(
            "a task output is truncated: expected {expected_bytes} more bytes, and found {}",
            bytes.len()
        )
    })?;
    Ok(pod_collect_to_vec(value_bytes))
}
