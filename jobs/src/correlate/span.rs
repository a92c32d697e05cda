//! Frame ranges within a segment, and batches of windows. Tasks are described with these.

use std::ops::Range;

use anyhow::Result;
use corral_correlator::Windowing;
use serde::{Deserialize, Serialize};

/// A frame range within a segment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Span {
    /// The gap-free frame range that contains `frames`. Filters never read outside it.
    pub segment: Range<u64>,
    /// Frame indices, counted from the start of the recording.
    pub frames: Range<u64>,
}

impl Span {
    /// Returns the span that covers all of `segment`.
    pub fn from_segment(segment: Range<u64>) -> Self {
        Self {
            frames: segment.clone(),
            segment,
        }
    }

    /// Returns the span of other `frames` of the same segment.
    pub fn with_frames(&self, frames: Range<u64>) -> Self {
        Self {
            segment: self.segment.clone(),
            frames,
        }
    }

    /// Returns the frames at `offsets` from the start of this span.
    pub fn subspan(&self, offsets: Range<u64>) -> Self {
        self.with_frames(self.frames.start + offsets.start..self.frames.start + offsets.end)
    }

    /// Returns the number of frames.
    pub fn frame_count(&self) -> u64 {
        self.frames.end - self.frames.start
    }

    /// Counts the frames that remain after decimation, which keeps the segment's first frame and
    /// every `decimation`th frame after it.
    pub fn count_decimated_frames(&self, decimation: u64) -> u64 {
        let count_before = |frame: u64| (frame - self.segment.start).div_ceil(decimation);
        count_before(self.frames.end) - count_before(self.frames.start)
    }

    /// Extends both ends by `margin` frames, clipped to the segment.
    pub fn with_margin(&self, margin: u64) -> Self {
        let start = self
            .frames
            .start
            .saturating_sub(margin)
            .max(self.segment.start);
        let end = self.segment.end.min(self.frames.end + margin);
        self.with_frames(start..end)
    }

    /// Yields the consecutive epochs of `epoch_frames` that fit in the span, from its start.
    pub fn iterate_epochs(&self, epoch_frames: u64) -> impl Iterator<Item = Self> {
        (0..self.frame_count() / epoch_frames)
            .map(move |epoch| self.subspan(epoch * epoch_frames..(epoch + 1) * epoch_frames))
    }

    /// Splits the span into the fewest parts of at most `max_frames`. Their lengths differ by at
    /// most one frame.
    pub fn split_evenly(self, max_frames: u64) -> impl Iterator<Item = Self> {
        let frame_count = u128::from(self.frame_count());
        let part_count = self.frame_count().div_ceil(max_frames);
        let boundary =
            move |part: u64| (frame_count * u128::from(part) / u128::from(part_count)) as u64;
        (0..part_count).map(move |part| self.subspan(boundary(part)..boundary(part + 1)))
    }
}

/// Returns the indices of the `spans` that overlap `frames`. The spans must be disjoint and sorted.
pub fn find_overlapping_spans(spans: &[Span], frames: &Range<u64>) -> Range<u64> {
    let first = spans.partition_point(|span| span.frames.end <= frames.start);
    let end = spans.partition_point(|span| span.frames.start < frames.end);
    first as u64..end as u64
}

/// Consecutive windows of one series of evenly spaced windows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WindowBatch {
    /// The frames from the start of the series' first window to the end of its last.
    pub series: Span,
    /// The length of a window, in frames.
    pub length: u64,
    /// The distance between the starts of consecutive windows, in frames.
    pub step: u64,
    /// The windows of the batch, as indices within the series. Never empty.
    pub windows: Range<u64>,
}

impl WindowBatch {
    /// Returns the windowing of the whole series.
    pub fn windowing(&self) -> Result<Windowing> {
        Ok(Windowing::new(
            self.length,
            self.step,
            self.series.frame_count(),
        )?)
    }

    /// Returns whether `other` is a batch of the same window series.
    pub fn has_same_series(&self, other: &Self) -> bool {
        self.series == other.series && self.length == other.length && self.step == other.step
    }

    /// Returns the span of the series' window `index`.
    pub fn window_span(&self, index: u64) -> Span {
        let start = index * self.step;
        self.series.subspan(start..start + self.length)
    }

    /// Returns the frames from the start of the batch's first window to the end of its last.
    pub fn covered_span(&self) -> Span {
        let start = self.window_span(self.windows.start).frames.start;
        let end = self.window_span(self.windows.end - 1).frames.end;
        self.series.with_frames(start..end)
    }

    /// Returns the part of [`Self::covered_span`] that no earlier window of the series covers.
    pub fn new_span(&self) -> Span {
        let mut span = self.covered_span();
        if let Some(previous) = self.windows.start.checked_sub(1) {
            span.frames.start = span.frames.start.max(self.window_span(previous).frames.end);
        }
        span
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_span(frames: Range<u64>) -> Span {
        Span {
            segment: 100..1000,
            frames,
        }
    }

    #[test]
    fn even_split_covers_the_span_with_nearly_equal_parts() {
        let parts: Vec<_> = create_span(100..110)
            .split_evenly(4)
            .map(|part| part.frames)
            .collect();
        assert_eq!(parts, [100..103, 103..106, 106..110]);
    }

    #[test]
    fn margin_is_clipped_to_the_segment() {
        assert_eq!(create_span(110..900).with_margin(50).frames, 100..950);
        assert_eq!(create_span(200..990).with_margin(50).frames, 150..1000);
    }

    #[test]
    fn decimation_grid_starts_at_the_segment() {
        // Frames 100, 107 and 114 are kept.
        assert_eq!(create_span(100..115).count_decimated_frames(7), 3);
        assert_eq!(create_span(101..114).count_decimated_frames(7), 1);
    }

    #[test]
    fn spans_that_only_touch_a_range_do_not_overlap_it() {
        let spans = [100..200, 200..300, 300..400, 400..500].map(create_span);
        assert_eq!(find_overlapping_spans(&spans, &(200..400)), 1..3);
        assert_eq!(find_overlapping_spans(&spans, &(199..401)), 0..4);
    }

    #[test]
    fn new_span_excludes_the_overlap_with_the_previous_window() {
        let batch = WindowBatch {
            series: create_span(100..1000),
            length: 100,
            step: 40,
            windows: 2..4,
        };
        assert_eq!(batch.covered_span().frames, 180..320);
        assert_eq!(batch.new_span().frames, 240..320);
    }
}
