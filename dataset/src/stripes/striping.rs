//! The mapping between offsets in a file and offsets in its stripes.

use std::ops::Range;

use anyhow::{Result, ensure};
use corral_common::format_thousands;
use serde::{Deserialize, Serialize};

/// The most stripes that a file can have.
pub const MAX_STRIPES: usize = 256;
const MAX_BLOCK_BYTES: u64 = 1 << 40;

/// Assigns consecutive blocks of a file to its stripes, round-robin.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Striping {
    #[serde(rename = "stripes")]
    stripe_count: usize,
    #[serde(rename = "turn")]
    block_bytes: u64,
}

impl Striping {
    /// The striping of a plain file: one stripe.
    pub const UNSTRIPED: Self = Self {
        stripe_count: 1,
        block_bytes: MAX_BLOCK_BYTES,
    };

    /// Creates a striping in which each stripe receives `blocks_per_unit * block_bytes` at a time.
    pub fn new(stripe_count: usize, blocks_per_unit: u64, block_bytes: u64) -> Result<Self> {
        ensure!(
            (1..=MAX_STRIPES).contains(&stripe_count),
            "there must be 1 to {MAX_STRIPES} stripes, not {stripe_count}"
        );
        let unit_bytes = blocks_per_unit.saturating_mul(block_bytes);
        ensure!(
            (1..=MAX_BLOCK_BYTES).contains(&unit_bytes),
            "a unit of blocks must hold 1 to {} bytes, not {blocks_per_unit} x {block_bytes}",
            format_thousands(MAX_BLOCK_BYTES)
        );
        Ok(Self {
            stripe_count,
            block_bytes: unit_bytes,
        })
    }

    /// Returns the number of stripes.
    pub fn stripe_count(self) -> usize {
        self.stripe_count
    }

    pub(super) fn block_bytes(self) -> u64 {
        self.block_bytes
    }

    /// Returns how many of the first `file_bytes` bytes of the file are in a stripe.
    pub fn stripe_bytes(self, stripe_index: usize, file_bytes: u64) -> u64 {
        let round_bytes = self.block_bytes * self.stripe_count as u64;
        let in_full_rounds = file_bytes / round_bytes * self.block_bytes;
        let in_last_round =
            (file_bytes % round_bytes).saturating_sub(stripe_index as u64 * self.block_bytes);
        in_full_rounds + in_last_round.min(self.block_bytes)
    }

    /// Returns the range of a stripe that holds its part of `file_range`.
    pub fn stripe_range(self, stripe_index: usize, file_range: &Range<u64>) -> Range<u64> {
        self.stripe_bytes(stripe_index, file_range.start)
            ..self.stripe_bytes(stripe_index, file_range.end)
    }

    /// Returns the parts of `file_range` that a stripe holds, relative to `file_range.start`.
    pub fn block_ranges(
        self,
        stripe_index: usize,
        file_range: &Range<u64>,
    ) -> impl Iterator<Item = Range<usize>> + use<> {
        let mut remaining = self.stripe_range(stripe_index, file_range);
        let origin = file_range.start;
        std::iter::from_fn(move || {
            if remaining.is_empty() {
                return None;
            }
            let round_index = remaining.start / self.block_bytes;
            let offset_in_block = remaining.start % self.block_bytes;
            let length = (self.block_bytes - offset_in_block).min(remaining.end - remaining.start);
            let block_index = round_index * self.stripe_count as u64 + stripe_index as u64;
            let start = block_index * self.block_bytes + offset_in_block - origin;
            remaining.start += length;
            Some(start as usize..(start + length) as usize)
        })
    }

    /// Copies `stripe_data`, a stripe's part of `file_range`, to its positions in `output`, which
    /// holds `file_range`.
    pub fn scatter_stripe(
        self,
        stripe_index: usize,
        file_range: &Range<u64>,
        mut stripe_data: &[u8],
        output: &mut [u8],
    ) {
        for block_range in self.block_ranges(stripe_index, file_range) {
            let (block, rest) = stripe_data.split_at(block_range.len());
            output[block_range].copy_from_slice(block);
            stripe_data = rest;
        }
    }
}
