//! One thread's part of a screened job's `tiles` stage.

use std::sync::Arc;

use anyhow::Result;
use corral_agent::TaskContext;
use corral_common::Sign;
use corral_correlator::{PairScreener, PreparedBlock, StandardizedSum};
use corral_measures::{QualityFlags, iterate_invalid_channels};
use corral_network::{Edge, encode_channel_sum};
use corral_simd::Isa;
use parking_lot::Mutex;

use super::block_cache::{BlockCache, BlockKey, MAX_ROW_CACHE_BYTES, SharedBlockCache};
use super::block_reader::{BlockReader, BlockWindow, create_block_reader};
use crate::correlate::spec::CorrelateSpec;
use crate::correlate::tiling::{Tile, Tiling};

/// While screening keeps failing, it is tried on one tile in this many.
const MAX_RETRY_INTERVAL: u32 = 32;

/// Screens rectangular tiles, and sums the correlations of the channels of diagonal ones.
pub struct TileScreener<'a> {
    isa: Isa,
    pair_screener: PairScreener,
    /// Two readers, so that each keeps the frames that consecutive windows share.
    row_reader: Box<dyn BlockReader + 'a>,
    column_reader: Box<dyn BlockReader + 'a>,
    shared_cache: Arc<Mutex<BlockCache>>,
    /// The windows of the latest row block, which the shared cache is the first to drop.
    row_cache: BlockCache,
    row_block: usize,
    backoff: Backoff,
}

impl<'a> TileScreener<'a> {
    /// Creates one thread's screener.
    pub fn new(
        spec: &'a CorrelateSpec,
        tiling: Tiling,
        cache: &SharedBlockCache,
        isa: Isa,
    ) -> Self {
        Self {
            isa,
            pair_screener: PairScreener::new(isa),
            row_reader: create_block_reader(spec, tiling, isa),
            column_reader: create_block_reader(spec, tiling, isa),
            shared_cache: cache.acquire_cache(),
            row_cache: BlockCache::new(MAX_ROW_CACHE_BYTES),
            row_block: 0,
            backoff: Backoff::default(),
        }
    }

    /// Returns what [`corral_network::EdgeRule::collect_edges`] would for `tile`, or `None` if the
    /// caller should compute all of its pairs instead.
    pub fn find_edges(
        &mut self,
        context: &mut TaskContext,
        tile: Tile,
        window: &BlockWindow,
        sign: Sign,
        threshold: f32,
    ) -> Result<Option<Vec<Edge>>> {
        // A diagonal tile also yields the quality flags. It has the most edges, too.
        if tile.is_diagonal() || self.backoff.skip_attempt() {
            return Ok(None);
        }
        let rows = self.load_row_block(context, tile.row_block, window)?;
        let reader = &mut *self.column_reader;
        let columns = load_block(
            &self.shared_cache,
            reader,
            context,
            tile.column_block,
            window,
            self.isa,
        )?;
        let pairs = self
            .pair_screener
            .select_pairs(&rows, &columns, sign, threshold);
        self.backoff.record_attempt(pairs.is_some());
        Ok(pairs.map(|pairs| {
            let edges = pairs.into_iter().map(|pair| Edge {
                endpoints: pair.channels,
                r: pair.value,
            });
            edges.collect()
        }))
    }

    /// Returns the sum and the count of all correlations of each channel of `block`, in the format
    /// of [`corral_network::compute_channel_sums`]. `total` is the sum of the window's channels, and
    /// `flags` are the block's quality flags.
    pub fn sum_correlations(
        &mut self,
        context: &mut TaskContext,
        block: usize,
        window: &BlockWindow,
        total: &StandardizedSum,
        flags: &QualityFlags,
    ) -> Result<Vec<[i64; 2]>> {
        let samples = self.row_reader.read_block(context, block, window)?;
        let pair_count = total.channel_count.saturating_sub(1);
        let mut sums: Vec<[i64; 2]> = total
            .sum_correlations(&samples, self.isa)
            .into_iter()
            .map(|sum| encode_channel_sum(sum, pair_count))
            .collect();
        for channel in iterate_invalid_channels(flags) {
            sums[channel] = [0, 0];
        }
        Ok(sums)
    }

    fn load_row_block(
        &mut self,
        context: &mut TaskContext,
        block: usize,
        window: &BlockWindow,
    ) -> Result<Arc<PreparedBlock>> {
        if block != self.row_block {
            self.row_block = block;
            self.row_cache = BlockCache::new(MAX_ROW_CACHE_BYTES);
        }
        let key = BlockKey {
            block,
            window: window.index,
        };
        if let Some(prepared) = self.row_cache.get_block(key) {
            return Ok(prepared);
        }
        let reader = &mut *self.row_reader;
        let prepared = load_block(&self.shared_cache, reader, context, block, window, self.isa)?;
        self.row_cache.insert_block(key, prepared.clone());
        Ok(prepared)
    }
}

/// Returns `window` of `block` from `cache`, or else reads it, prepares it and adds it to `cache`.
fn load_block(
    cache: &Mutex<BlockCache>,
    reader: &mut dyn BlockReader,
    context: &mut TaskContext,
    block: usize,
    window: &BlockWindow,
    isa: Isa,
) -> Result<Arc<PreparedBlock>> {
    let key = BlockKey {
        block,
        window: window.index,
    };
    if let Some(prepared) = cache.lock().get_block(key) {
        return Ok(prepared);
    }
    let samples = reader.read_block(context, block, window)?;
    let prepared = Arc::new(PreparedBlock::new(&samples, isa));
    cache.lock().insert_block(key, prepared.clone());
    Ok(prepared)
}

/// Spaces out attempts exponentially while they fail, so that a low threshold wastes little time.
#[derive(Default)]
struct Backoff {
    /// The distance from the latest attempt to the next. 0 after a success.
    interval: u32,
    skipped_count: u32,
}

impl Backoff {
    /// Returns true if this attempt should be skipped.
    fn skip_attempt(&mut self) -> bool {
        self.skipped_count += 1;
        self.skipped_count < self.interval
    }

    fn record_attempt(&mut self, has_succeeded: bool) {
        self.skipped_count = 0;
        self.interval = if has_succeeded {
            0
        } else {
            (2 * self.interval).clamp(1, MAX_RETRY_INTERVAL)
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn attempts_are_spaced_out_until_one_succeeds() {
        let mut backoff = Backoff::default();
        let mut attempts = Vec::new();
        for index in 0..98 {
            if !backoff.skip_attempt() {
                backoff.record_attempt(index > 70);
                attempts.push(index);
            }
        }
        assert_eq!(attempts, [0, 1, 3, 7, 15, 31, 63, 95, 96, 97]);
    }
}
