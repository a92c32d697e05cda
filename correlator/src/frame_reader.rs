//! The input of a back end.

use std::ops::Range;

use anyhow::Result;

/// A source of frames. A frame is one sample of every channel.
pub trait FrameReader<T> {
    /// Returns the frames in `span`, in time-major order. An error cancels the computation.
    fn read_frames(&mut self, span: Range<u64>) -> Result<&[T]>;
}

/// Frames that are already in memory.
pub struct MemoryReader<'a, T> {
    /// The samples in time-major order, starting at frame 0.
    pub frames: &'a [T],
    /// The number of samples in a frame.
    pub channel_count: usize,
}

impl<T> FrameReader<T> for MemoryReader<'_, T> {
    fn read_frames(&mut self, span: Range<u64>) -> Result<&[T]> {
        let start = span.start as usize * self.channel_count;
        let end = span.end as usize * self.channel_count;
        Ok(&self.frames[start..end])
    }
}

/// Splits `span` into consecutive blocks of at most `block_frames` frames.
pub fn split_into_blocks(
    span: Range<u64>,
    block_frames: usize,
) -> impl Iterator<Item = Range<u64>> {
    let end = span.end;
    span.step_by(block_frames)
        .map(move |start| start..end.min(start + block_frames as u64))
}
