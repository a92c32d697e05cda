//! Keeps prepared blocks, each of which is needed by a whole row and column of tiles.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use corral_correlator::PreparedBlock;
use parking_lot::Mutex;

/// The limit for the prepared blocks that the threads of an agent share.
pub const MAX_SHARED_CACHE_BYTES: usize = 256 << 20;
/// The limit for the windows of its current row block that one thread keeps.
pub const MAX_ROW_CACHE_BYTES: usize = 32 << 20;

/// Identifies one window of one block of channels. Keys are ordered by block first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BlockKey {
    pub block: usize,
    pub window: u64,
}

/// Prepared blocks, up to a total size.
///
/// Tiles are computed row by row, and each row visits the blocks from its own to the last. So when
/// the cache is full, it keeps the last blocks, which are needed most often and for longest.
pub struct BlockCache {
    blocks: BTreeMap<BlockKey, Arc<PreparedBlock>>,
    size_bytes: usize,
    max_bytes: usize,
}

impl BlockCache {
    /// Creates an empty cache.
    pub fn new(max_bytes: usize) -> Self {
        Self {
            blocks: BTreeMap::new(),
            size_bytes: 0,
            max_bytes,
        }
    }

    /// Returns the block of `key`, if it is cached.
    pub fn get_block(&self, key: BlockKey) -> Option<Arc<PreparedBlock>> {
        self.blocks.get(&key).cloned()
    }

    /// Adds `block`, and then removes the first blocks until the rest fit.
    pub fn insert_block(&mut self, key: BlockKey, block: Arc<PreparedBlock>) {
        self.size_bytes += block.size_bytes();
        if let Some(replaced) = self.blocks.insert(key, block) {
            self.size_bytes -= replaced.size_bytes();
        }
        while self.size_bytes > self.max_bytes
            && let Some((_, removed)) = self.blocks.pop_first()
        {
            self.size_bytes -= removed.size_bytes();
        }
    }
}

/// Gives the threads of an agent one [`BlockCache`], which exists only while a kernel uses it. A
/// study therefore does not keep the blocks of the recordings that are done.
#[derive(Default)]
pub struct SharedBlockCache(Mutex<Weak<Mutex<BlockCache>>>);

impl SharedBlockCache {
    /// Returns the cache that other threads are using, or else a new one.
    pub(super) fn acquire_cache(&self) -> Arc<Mutex<BlockCache>> {
        let mut current = self.0.lock();
        current.upgrade().unwrap_or_else(|| {
            let cache = Arc::new(Mutex::new(BlockCache::new(MAX_SHARED_CACHE_BYTES)));
            *current = Arc::downgrade(&cache);
            cache
        })
    }
}

#[cfg(test)]
mod tests {
    use corral_correlator::ScreenedSample;
    use corral_simd::Isa;

    use super::*;

    #[test]
    fn full_cache_keeps_the_last_blocks() {
        let isa = Isa::detect_fastest();
        let samples = i16::create_block(&[1, 2, 4, 3], 2, 0, isa);
        let prepared = Arc::new(PreparedBlock::new(&samples, isa));
        let create_key = |block| BlockKey { block, window: 0 };
        let mut cache = BlockCache::new(2 * prepared.size_bytes());
        for block in [2, 2, 0, 3, 1] {
            cache.insert_block(create_key(block), prepared.clone());
        }
        let is_cached = [0, 1, 2, 3].map(|block| cache.get_block(create_key(block)).is_some());
        assert_eq!(is_cached, [false, false, true, true]);
    }
}
