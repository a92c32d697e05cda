//! The cache of a table's decoded chunks.
//!
//! A study reads thousands of tables one after another, so starting to fill a cache empties those
//! that are no longer in use.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock, Weak};
use std::time::{Duration, Instant};

use corral_system::measure_memory_headroom;
use parking_lot::Mutex;

use super::table::Table;

const MAX_CACHE_BYTES: u64 = 256 << 20;
/// A cache takes at most one in this many bytes of what the process's memory limit leaves.
const HEADROOM_DIVISOR: u64 = 16;
const MAX_CACHED_BANDS: u64 = 256;
const INITIAL_IDLE_TIMEOUT: Duration = Duration::from_millis(100);
/// A cache's timeout grows by this factor if it turns out to have been emptied while in use.
const IDLE_TIMEOUT_FACTOR: u32 = 8;

/// The evicting caches that hold bands. Never locked while a cache is locked.
static NONEMPTY_CACHES: Mutex<Vec<Weak<Mutex<CacheState>>>> = Mutex::new(Vec::new());

/// Returns the size of a table's cache. Two bands for each core are cached even if they are larger.
pub fn get_chunk_cache_bytes() -> u64 {
    static CACHE_BYTES: LazyLock<u64> = LazyLock::new(|| {
        let headroom_bytes = measure_memory_headroom().unwrap_or(u64::MAX);
        MAX_CACHE_BYTES.min(headroom_bytes / HEADROOM_DIVISOR)
    });
    *CACHE_BYTES
}

/// Locked while its chunk is loaded, so that concurrent readers load it only once.
pub type CacheEntry = Arc<Mutex<Option<Arc<dyn Table>>>>;

pub struct BandCache {
    /// `None` if no band is ever evicted.
    max_band_count: Option<usize>,
    state: Arc<Mutex<CacheState>>,
}

struct CacheState {
    /// The most recently used band is last.
    bands: Vec<CachedBand>,
    last_use: Instant,
    idle_timeout: Duration,
    /// The most recently used band, if the cache has been emptied and not used since.
    evicted_band_index: Option<usize>,
    is_registered: bool,
}

struct CachedBand {
    band_index: usize,
    entries_by_group: BTreeMap<usize, CacheEntry>,
}

impl BandCache {
    /// Creates a cache that keeps every band.
    pub fn new_unbounded() -> Self {
        let state = CacheState {
            bands: Vec::new(),
            last_use: Instant::now(),
            idle_timeout: INITIAL_IDLE_TIMEOUT,
            evicted_band_index: None,
            is_registered: false,
        };
        Self {
            max_band_count: None,
            state: Arc::new(Mutex::new(state)),
        }
    }

    /// Creates a cache that keeps the recently used bands, which have about `band_bytes` each.
    pub fn new_evicting(band_bytes: u64) -> Self {
        let band_count = (get_chunk_cache_bytes() / band_bytes.max(1)).min(MAX_CACHED_BANDS);
        let core_count = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            max_band_count: Some((band_count as usize).max(2 * core_count)),
            ..Self::new_unbounded()
        }
    }

    /// Returns a chunk's entry, and marks its band as the most recently used.
    pub fn get_entry(&self, band_index: usize, group_index: usize) -> CacheEntry {
        let mut state = self.state.lock();
        state.last_use = Instant::now();
        if state.evicted_band_index.take() == Some(band_index) {
            state.idle_timeout = state.idle_timeout.saturating_mul(IDLE_TIMEOUT_FACTOR);
        }
        let bands = &mut state.bands;
        let mut band = match bands.iter().rposition(|band| band.band_index == band_index) {
            Some(position) => bands.remove(position),
            None => CachedBand {
                band_index,
                entries_by_group: BTreeMap::new(),
            },
        };
        let entry = band
            .entries_by_group
            .entry(group_index)
            .or_default()
            .clone();
        bands.push(band);
        let Some(max_band_count) = self.max_band_count else {
            return entry;
        };
        if bands.len() > max_band_count {
            bands.remove(0);
        }
        if !state.is_registered {
            state.is_registered = true;
            drop(state);
            let mut caches = NONEMPTY_CACHES.lock();
            caches.retain(|cache| {
                cache
                    .upgrade()
                    .is_some_and(|cache| !cache.lock().clear_if_idle())
            });
            caches.push(Arc::downgrade(&self.state));
        }
        entry
    }

    pub fn remove_band(&self, band_index: usize) {
        self.state
            .lock()
            .bands
            .retain(|band| band.band_index != band_index);
    }
}

impl CacheState {
    /// Returns whether the cache was idle, and is now empty.
    fn clear_if_idle(&mut self) -> bool {
        if self.last_use.elapsed() < self.idle_timeout {
            return false;
        }
        self.evicted_band_index = self.bands.last().map(|band| band.band_index);
        self.bands.clear();
        self.is_registered = false;
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn using_a_new_cache_empties_idle_ones_and_a_reloaded_band_lengthens_the_timeout() {
        let evicting = BandCache::new_evicting(1);
        let unbounded = BandCache::new_unbounded();
        let entries = [&evicting, &unbounded].map(|cache| Arc::downgrade(&cache.get_entry(3, 0)));
        std::thread::sleep(INITIAL_IDLE_TIMEOUT);
        BandCache::new_evicting(1).get_entry(0, 0);
        assert_eq!(entries.map(|entry| entry.strong_count()), [0, 1]);

        evicting.get_entry(3, 0);
        assert!(evicting.state.lock().idle_timeout > INITIAL_IDLE_TIMEOUT);
    }
}
