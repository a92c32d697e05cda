//! The frames that `--scrub` censors.
//!
//! Windows keep the recording's frame indices. The cleaned series lacks the censored frames, so a
//! reader converts a window's frames to the consecutive rows that remain of them.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// Ascending frame indices.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CensoredFrames(pub Vec<u64>);

impl CensoredFrames {
    fn count_before(&self, frame: u64) -> usize {
        self.0.partition_point(|&censored| censored < frame)
    }

    /// Returns whether `frame` is censored.
    pub fn contains(&self, frame: u64) -> bool {
        self.0.binary_search(&frame).is_ok()
    }

    /// Returns those of `frames` that are censored.
    pub fn select_within(&self, frames: &Range<u64>) -> &[u64] {
        &self.0[self.count_before(frames.start)..self.count_before(frames.end)]
    }

    /// Counts those of `frames` that are not censored.
    pub fn count_retained(&self, frames: &Range<u64>) -> u64 {
        frames.end - frames.start - self.select_within(frames).len() as u64
    }

    /// Returns the rows of the cleaned series that hold what is retained of `frames`.
    pub fn locate_rows(&self, frames: &Range<u64>) -> Range<u64> {
        let start = frames.start - self.count_before(frames.start) as u64;
        start..start + self.count_retained(frames)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_skip_the_censored_frames() {
        let censored = CensoredFrames(vec![0, 4, 5, 9]);
        assert_eq!(censored.locate_rows(&(0..10)), 0..6);
        assert_eq!(censored.locate_rows(&(3..7)), 2..4);
        assert_eq!(censored.locate_rows(&(4..6)), 3..3);
    }
}
