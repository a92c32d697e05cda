//! The grid of blocks on which the envelopes of a recording are computed.

use std::ops::Range;

use corral_signal::AnalyticPlan;
use corral_simd::LANES;
use serde::{Deserialize, Serialize};

use super::span::Span;

/// Blocks of envelopes. They start at each segment's first frame, so no result depends on where a
/// lease starts. All lengths are in frames before decimation.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct EnvelopeGrid {
    /// The transform of the decimated frames.
    pub transform: AnalyticPlan,
    decimation: u64,
    /// The number of blocks of envelopes that a thread keeps.
    pub cached_block_count: usize,
    /// Whether the analytic signals replace their envelopes. A frame then has, for each panel of
    /// channels, a panel of real parts and one of imaginary parts.
    pub keeps_phase: bool,
}

impl EnvelopeGrid {
    /// A span may start in the block before the latest one.
    const MIN_CACHED_BLOCK_COUNT: usize = 2;

    /// Creates the grid for `transform`, which applies to one frame in every `decimation`.
    pub fn new(transform: AnalyticPlan, decimation: u64) -> Self {
        Self {
            transform,
            decimation,
            cached_block_count: Self::MIN_CACHED_BLOCK_COUNT,
            keeps_phase: false,
        }
    }

    /// The length of a block, except at the end of a segment.
    pub fn block_frames(self) -> u64 {
        self.transform.block_frames() * self.decimation
    }

    /// The number of filtered frames on each side of a block that affect it.
    pub fn margin_frames(self) -> u64 {
        self.transform.margin_frames * self.decimation
    }

    /// Returns the block of `segment` that contains `frame`.
    pub fn find_block(self, frame: u64, segment: &Range<u64>) -> Range<u64> {
        let start = frame - (frame - segment.start) % self.block_frames();
        start..segment.end.min(start + self.block_frames())
    }

    /// Returns the filtered frames that the envelopes of `span` are computed from.
    pub fn find_input_span(self, span: &Span) -> Span {
        let first = self.find_block(span.frames.start, &span.segment);
        let last = self.find_block(span.frames.end - 1, &span.segment);
        span.with_frames(first.start..last.end)
            .with_margin(self.margin_frames())
    }

    /// Estimates one thread's memory for the filtered frames and the envelopes of a recording with
    /// `frame_count` frames.
    pub fn estimate_memory_bytes(self, channel_count: usize, frame_count: u64) -> u64 {
        let decimated_frames = frame_count.div_ceil(self.decimation);
        let block_frames = self.transform.block_frames();
        let input_frames = decimated_frames.min(block_frames + 2 * self.transform.margin_frames);
        let cached_frames = self.cached_block_count as u64 * block_frames.min(decimated_frames);
        let frame_bytes = (channel_count.next_multiple_of(LANES) * size_of::<f32>()) as u64;
        let part_count = 1 + u64::from(self.keeps_phase);
        (input_frames + part_count * cached_frames) * frame_bytes
            + self.transform.estimate_memory_bytes(input_frames)
    }
}
