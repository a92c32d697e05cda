//! Finds the pairs between two blocks of channels whose correlation exceeds a threshold, without
//! computing the others in full precision.
//!
//! 1. `standardize` gives each channel zero mean and unit norm, so that r is a dot product.
//! 2. `quantize` rounds those samples to bytes, and measures each channel's rounding error.
//! 3. `candidates` multiplies the bytes, and keeps the pairs that are above the threshold or within
//!    their error bound of it.
//! 4. `exact` computes the candidates one by one, with the same result as a
//!    [`Backend`](crate::Backend).

mod candidates;
mod channel_block;
mod exact;
mod quantize;
mod standardize;

use corral_common::Sign;
use corral_simd::Isa;

use self::candidates::{CandidateFilter, CandidateSearch};
pub use self::channel_block::{ChannelBlock, ScreenedSample};
use self::exact::ExactSeries;
use self::quantize::QuantizedBlock;
pub use self::standardize::StandardizedSum;
use crate::selection::SelectedPair;

/// One window of a block of channels, in the forms that [`PairScreener`] multiplies. It can be
/// reused for every tile of that block.
pub struct PreparedBlock {
    quantized: QuantizedBlock,
    exact: ExactSeries,
}

impl PreparedBlock {
    /// Quantizes `block`, and arranges its samples for single pairs.
    pub fn new(block: &ChannelBlock, isa: Isa) -> Self {
        let exact = ExactSeries::new(block, isa);
        let mut quantized = QuantizedBlock::new(block, isa);
        for channel in exact
            .iterate_defective_channels()
            .chain(block.invalid_channels.iter().copied())
        {
            quantized.exclude_channel(channel);
        }
        Self { quantized, exact }
    }

    /// Returns an upper bound on [`Self::size_bytes`] for a block of these dimensions.
    pub fn estimate_size_bytes(channel_count: usize, frame_count: usize) -> usize {
        // Five bytes for each sample, and an allowance for padding and statistics.
        channel_count.next_multiple_of(quantize::CHANNEL_ALIGNMENT) * (6 * frame_count + 512)
    }

    /// Returns the size in memory.
    pub fn size_bytes(&self) -> usize {
        self.quantized.size_bytes() + self.exact.size_bytes()
    }
}

/// Selects the strong pairs of rectangular tiles.
pub struct PairScreener {
    isa: Isa,
    search: CandidateSearch,
}

impl PairScreener {
    /// Creates one thread's screener.
    pub fn new(isa: Isa) -> Self {
        Self {
            isa,
            search: CandidateSearch::default(),
        }
    }

    /// Returns the pairs between `rows` and `columns` whose strength exceeds `threshold`, in
    /// row-major order. Both blocks must hold the same window.
    ///
    /// The values are those of a back end that multiplies in `f32`, and that sums the window's spans
    /// in order. Returns `None` if the caller should use that back end instead: when many pairs are
    /// near or above the threshold, or when only one of the blocks holds integers.
    pub fn select_pairs(
        &mut self,
        rows: &PreparedBlock,
        columns: &PreparedBlock,
        sign: Sign,
        threshold: f32,
    ) -> Option<Vec<SelectedPair>> {
        let row_count = rows.exact.channel_count();
        let pair_count = row_count * columns.exact.channel_count();
        // With more candidates, computing all pairs is faster. Wider registers speed that up more
        // than they do single pairs.
        let max_count = pair_count / self.isa.register_bytes();
        let filter = CandidateFilter {
            sign,
            threshold,
            max_count,
        };
        let candidates =
            self.search
                .find_candidates(&rows.quantized, &columns.quantized, filter, self.isa)?;
        if candidates.is_empty() {
            return Some(Vec::new());
        }
        let values = rows
            .exact
            .correlate_pairs(&columns.exact, candidates, self.isa)?;
        let mut pairs: Vec<SelectedPair> = candidates
            .iter()
            .zip(values)
            .filter(|&(_, value)| sign.strength(value) > threshold)
            .map(|(&[row, column], value)| SelectedPair {
                channels: [row, row_count as u32 + column],
                value,
            })
            .collect();
        // Each row's columns are in order already.
        pairs.sort_by_key(|pair| pair.channels[0]);
        Some(pairs)
    }
}
