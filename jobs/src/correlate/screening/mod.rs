//! Finds the edges of a wide network without computing its matrix.
//!
//! A *screened* job bounds each pair's r in low precision, and computes only the pairs that may be
//! edges. Those have the same bytes as in a matrix. Each node's mean r, which depends on every pair,
//! comes from the sum of all channels instead. The `block_sums` stage computes that.

mod block_cache;
mod block_reader;
mod tile_screener;

use corral_correlator::{PreparedBlock, Windowing, count_sliding_sums};
use corral_dataset::Dtype;

pub use self::block_cache::SharedBlockCache;
use self::block_cache::{MAX_ROW_CACHE_BYTES, MAX_SHARED_CACHE_BYTES};
pub use self::block_reader::{BlockReader, BlockWindow, create_block_reader};
pub use self::tile_screener::TileScreener;
use super::spec::CorrelateSpec;
use super::sums_builder::compute_sums_bytes;
use super::tiling::{MAX_UNTILED_CHANNELS, Tiling};

/// A block's whole window must be in memory. Longer windows also gain less from screening.
const MAX_WINDOW_FRAMES: u64 = 2048;
/// The memory for a tile's two blocks and for preparing one, in units of a prepared block.
const WORKING_BLOCK_COUNT: usize = 8;

/// Returns whether the job is screened. `windowing` has its longest windows.
pub fn should_screen_pairs(spec: &CorrelateSpec, windowing: Windowing) -> bool {
    let is_wide = spec.tiling.is_some() && spec.channel_count > MAX_UNTILED_CHANNELS;
    let needs_only_edges = spec.network.is_some() && !spec.keeps_matrices;
    let is_plain_pearson = spec.measure.is_additive() && !spec.measure.needs_f64();
    // Screening would change the last bits of mean r, which must not happen for integer samples.
    let has_floats =
        spec.preprocess.is_some() || matches!(spec.shape.dtype, Dtype::Float32 | Dtype::Float64);
    if !(is_wide && needs_only_edges && is_plain_pearson && has_floats) {
        return false;
    }
    // Windows that share sums multiply each frame once, where screening would for each window.
    let sums_bytes = compute_sums_bytes(spec, spec.channel_count.into());
    let shares_sums = count_sliding_sums(windowing, sums_bytes) > 1;
    !shares_sums && windowing.length().div_ceil(spec.decimation()) <= MAX_WINDOW_FRAMES
}

/// Returns the memory that screening adds to a thread, as if no other thread shared its cache.
pub fn estimate_screening_bytes(spec: &CorrelateSpec, tiling: Tiling, windowing: Windowing) -> u64 {
    let frame_count = windowing.length().div_ceil(spec.decimation());
    let block_bytes =
        PreparedBlock::estimate_size_bytes(tiling.block_channels, frame_count as usize);
    let window_count = spec
        .shape
        .row_count
        .div_ceil(windowing.step().min(windowing.length()));
    let row_bytes = block_bytes.saturating_mul(window_count as usize);
    let all_bytes = row_bytes.saturating_mul(tiling.block_count());
    let cache_bytes = all_bytes.min(MAX_SHARED_CACHE_BYTES + row_bytes.min(MAX_ROW_CACHE_BYTES));
    (cache_bytes + WORKING_BLOCK_COUNT * block_bytes) as u64
}
