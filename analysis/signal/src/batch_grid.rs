//! The division of a block and its margins into batches.

use std::ops::Range;

/// Up to this many whole batches, filtering every frame is faster than summarizing the batches.
const MAX_MERGED_BATCH_COUNT: u64 = 16;

/// Batches that start at multiples of one length, so that overlapping grids share them. The first and
/// the last batch are extended to the ends of the frames.
pub(crate) struct BatchGrid {
    frames: Range<u64>,
    batch_frames: u64,
    /// The start of the first batch before it is extended.
    aligned_start: u64,
    pub batch_count: usize,
}

impl BatchGrid {
    /// Divides `frames` into batches of at least `batch_frames`, or leaves them whole if they are few.
    pub fn new(frames: Range<u64>, batch_frames: u64) -> Self {
        let aligned_start = frames.start.next_multiple_of(batch_frames);
        let batch_count = if frames.end - frames.start > MAX_MERGED_BATCH_COUNT * batch_frames {
            (frames.end - aligned_start) / batch_frames
        } else {
            1
        };
        Self {
            frames,
            batch_frames,
            aligned_start,
            batch_count: batch_count as usize,
        }
    }

    /// Returns the frames of batch `index`.
    pub fn locate_batch(&self, index: usize) -> Range<u64> {
        self.find_boundary(index)..self.find_boundary(index + 1)
    }

    /// Returns the indices of the batches that contain `frames`, which must not be empty.
    pub fn find_batches(&self, frames: &Range<u64>) -> Range<usize> {
        let find_batch = |frame: u64| {
            let index = frame.saturating_sub(self.aligned_start) / self.batch_frames;
            (index as usize).min(self.batch_count - 1)
        };
        find_batch(frames.start)..find_batch(frames.end - 1) + 1
    }

    /// Returns the start of batch `index`, or the end of the frames if it is the batch count.
    pub fn find_boundary(&self, index: usize) -> u64 {
        if index == 0 {
            self.frames.start
        } else if index == self.batch_count {
            self.frames.end
        } else {
            self.aligned_start + index as u64 * self.batch_frames
        }
    }
}
