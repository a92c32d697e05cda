//! Decides which frames of an array were written, from the chunks that are stored.
//!
//! A chunk that is not stored has the array's fill value. That may be true, since writers omit such
//! chunks, or the writer may have been interrupted. Only the kind of data tells the two apart.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// What a chunk that is not stored means.
#[derive(Clone, Copy, PartialEq)]
pub enum MissingChunks {
    /// The data is noisy, so a chunk of equal values is no measurement. Channels that have no chunk
    /// at all are flat.
    AreUnwritten,
    /// The data may be sparse, so such a chunk has the fill value. The array ends with the last
    /// chunk that is stored.
    AreFill,
}

/// The bands of an array that hold measurements. A band is a row of the chunk grid.
#[derive(Debug, PartialEq)]
pub struct Coverage {
    /// The bands after these were not written.
    pub band_count: u64,
    /// The earlier bands that were not written.
    pub unwritten_bands: Vec<Range<u64>>,
    /// The number of chunks that are stored in the other bands.
    pub used_chunk_count: u64,
}

impl Coverage {
    /// Takes the grid positions of the stored chunks.
    pub fn new(positions: Vec<Vec<u64>>, time_axis: usize, meaning: MissingChunks) -> Self {
        let mut chunk_counts = BTreeMap::<u64, usize>::new();
        let mut column_groups = BTreeSet::new();
        for mut position in positions {
            *chunk_counts.entry(position.remove(time_axis)).or_default() += 1;
            column_groups.insert(position);
        }
        let mut unwritten_bands = Vec::new();
        if meaning == MissingChunks::AreUnwritten {
            chunk_counts.retain(|_, count| *count == column_groups.len());
            let mut next_band = 0;
            for &band in chunk_counts.keys() {
                if band > next_band {
                    unwritten_bands.push(next_band..band);
                }
                next_band = band + 1;
            }
        }
        Self {
            band_count: chunk_counts.keys().last().map_or(0, |band| band + 1),
            unwritten_bands,
            used_chunk_count: chunk_counts.values().sum::<usize>() as u64,
        }
    }

    /// Returns the frames of the written bands, each of which has `band_rows`, up to `frame_count`.
    pub fn list_stored_frames(&self, band_rows: u64, frame_count: u64) -> Vec<Range<u64>> {
        let mut ranges = Vec::new();
        let mut start = 0;
        for bands in &self.unwritten_bands {
            ranges.push(start..bands.start * band_rows);
            start = bands.end * band_rows;
        }
        ranges.push(start..frame_count);
        ranges.retain(|frames| !frames.is_empty());
        ranges
    }

    pub fn count_written_bands(&self) -> u64 {
        let lengths = self
            .unwritten_bands
            .iter()
            .map(|bands| bands.end - bands.start);
        self.band_count - lengths.sum::<u64>()
    }
}
