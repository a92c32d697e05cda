//! Computes the CRC-32 of a file from its parts, in any order.
//!
//! A *partial CRC* is the contribution of one byte range. The XOR of the partial CRCs of ranges
//! that cover the file exactly once is the CRC-32 of the file.

use std::ops::Range;

use anyhow::{Result, bail};
use crc32fast::Hasher;
use rayon::prelude::*;

use crate::storage::ReadAt;

const READ_BYTES: u64 = 256 << 10;
/// The work of one thread at a time: large enough that a disk reads sequentially.
const TASK_BYTES: u64 = 16 << 20;

/// Returns the partial CRC of `bytes`, which start at `offset` in a file of `file_bytes`.
pub fn compute_partial_crc(bytes: &[u8], offset: u64, file_bytes: u64) -> u32 {
    let trailing_bytes = file_bytes - offset - bytes.len() as u64;
    let mut hasher = Hasher::new_with_initial(crc32fast::hash(bytes));
    hasher.combine(&Hasher::new_with_initial_len(0, trailing_bytes));
    hasher.finalize()
}

/// Reads `ranges` of `file` in parallel, and returns the XOR of their partial CRCs.
pub fn compute_ranges_crc(file: &dyn ReadAt, ranges: &[Range<u64>]) -> Result<u32> {
    if let Some(range) = ranges.iter().find(|range| range.end > file.size()) {
        bail!(
            "it is truncated: bytes {range:?} are needed, but it has {}",
            file.size()
        );
    }
    let compute_task_crc = |buffer: &mut Vec<u8>, task: Range<u64>| {
        let mut crc = 0;
        for block in split_range(task, READ_BYTES) {
            let bytes = file.view_range(block.clone(), buffer)?;
            crc ^= compute_partial_crc(bytes, block.start, file.size());
        }
        Ok(crc)
    };
    let tasks: Vec<_> = ranges
        .iter()
        .flat_map(|range| split_range(range.clone(), TASK_BYTES))
        .collect();
    tasks
        .into_par_iter()
        .map_init(Vec::new, compute_task_crc)
        .try_reduce(|| 0, |left, right| Ok(left ^ right))
}

fn split_range(range: Range<u64>, max_length: u64) -> impl Iterator<Item = Range<u64>> {
    let end = range.end;
    range
        .step_by(max_length as usize)
        .map(move |start| start..end.min(start + max_length))
}
