//! Frames stored in *panels* of [`LANES`] channels, so that one panel can be processed contiguously.

use std::ops::Range;

use bytemuck::Pod;

use crate::isa::Isa;
use crate::ops::LANES;
use crate::prefetch::{CACHE_LINE_BYTES, prefetch};

/// Frames that are copied for one panel before the next: few enough that they stay in L1.
const CHUNK_FRAMES: usize = 32;

/// Consecutive frames of all channels. Lanes past the last channel hold arbitrary samples.
pub struct PanelBuffer<T> {
    channel_count: usize,
    /// Indexed by panel, and then by frame.
    panels: Vec<Vec<[T; LANES]>>,
}

impl<T: Pod> PanelBuffer<T> {
    /// Creates a buffer of zero frames.
    pub fn new(channel_count: usize) -> Self {
        Self {
            channel_count,
            panels: vec![Vec::new(); channel_count.div_ceil(LANES)],
        }
    }

    /// The number of samples in a frame.
    pub fn channel_count(&self) -> usize {
        self.channel_count
    }

    /// The number of vectors in each panel.
    pub fn frame_count(&self) -> usize {
        self.panels[0].len()
    }

    /// Yields each panel, with one vector for each frame.
    pub fn iterate_panels(&mut self) -> impl Iterator<Item = &mut [[T; LANES]]> {
        self.panels.iter_mut().map(Vec::as_mut_slice)
    }

    /// Keeps the last `kept_count` frames, and reserves capacity for `frame_capacity` in all.
    pub fn keep_last_frames(&mut self, kept_count: usize, frame_capacity: usize) {
        for panel in &mut self.panels {
            panel.drain(..panel.len() - kept_count);
            panel.reserve_exact(frame_capacity - kept_count);
        }
    }

    /// Truncates the buffer to `frame_count` frames, or extends it with zeros.
    pub fn resize(&mut self, frame_count: usize) {
        for panel in &mut self.panels {
            panel.reserve_exact(frame_count.saturating_sub(panel.len()));
            panel.resize(frame_count, [T::zeroed(); LANES]);
        }
    }

    /// Appends `frames`, which are in time-major order.
    pub fn push_frames(&mut self, frames: &[T], isa: Isa) {
        let channel_count = self.channel_count;
        isa.dispatch_simd(
            #[inline(always)]
            || {
                let mut remaining = frames;
                while !remaining.is_empty() {
                    let frame_count = CHUNK_FRAMES.min(remaining.len() / channel_count);
                    for (index, panel) in self.panels.iter_mut().enumerate() {
                        prefetch_next_chunk(panel.spare_capacity_mut());
                        panel.extend((0..frame_count).map(
                            #[inline(always)]
                            |frame| {
                                load_vector(&remaining[frame * channel_count + index * LANES..])
                            },
                        ));
                    }
                    remaining = &remaining[frame_count * channel_count..];
                }
            },
        );
    }

    /// Returns `frames` in time-major order. They are stored in `buffer`.
    pub fn copy_frames<'a>(
        &self,
        frames: Range<usize>,
        buffer: &'a mut Vec<T>,
        isa: Isa,
    ) -> &'a [T] {
        let channel_count = self.channel_count;
        let sample_count = frames.len() * channel_count;
        if buffer.len() < sample_count + LANES {
            buffer.resize(sample_count + LANES, T::zeroed());
        }
        let samples = buffer.as_mut_slice();
        isa.dispatch_simd(
            #[inline(always)]
            || {
                for start in frames.clone().step_by(CHUNK_FRAMES) {
                    let chunk = start..frames.end.min(start + CHUNK_FRAMES);
                    // Lanes past the last channel overwrite the next frame, so go in reverse.
                    for (index, panel) in self.panels.iter().enumerate().rev() {
                        prefetch_next_chunk(&panel[start..]);
                        let mut offset = (start - frames.start) * channel_count + index * LANES;
                        for vector in &panel[chunk.clone()] {
                            samples[offset..offset + LANES].copy_from_slice(vector);
                            offset += channel_count;
                        }
                    }
                }
            },
        );
        &buffer[..sample_count]
    }
}

/// Prefetches the second chunk of `vectors`. The CPU does not follow so many panels at once.
#[inline(always)]
fn prefetch_next_chunk<V>(vectors: &[V]) {
    if let Some(chunk) = vectors.get(CHUNK_FRAMES..2 * CHUNK_FRAMES) {
        let vectors_per_line = CACHE_LINE_BYTES.div_ceil(size_of::<V>());
        chunk.chunks(vectors_per_line).for_each(prefetch);
    }
}

/// Returns the first [`LANES`] of `samples`, padded with zeros if there are fewer.
#[inline(always)]
fn load_vector<T: Pod>(samples: &[T]) -> [T; LANES] {
    match samples.first_chunk() {
        Some(vector) => *vector,
        None => pad_vector(samples),
    }
}

#[cold]
#[inline(never)]
fn pad_vector<T: Pod>(samples: &[T]) -> [T; LANES] {
    let mut vector = [T::zeroed(); LANES];
    vector[..samples.len()].copy_from_slice(samples);
    vector
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copied_frames_equal_the_pushed_frames_for_any_channel_count() {
        for isa in Isa::list_available() {
            for channel_count in [1, 3, 16, 17, 45] {
                let samples = Vec::from_iter(0..100 * channel_count);
                let mut panels = PanelBuffer::new(channel_count);
                panels.push_frames(&samples[..40 * channel_count], isa);
                panels.keep_last_frames(30, 90);
                panels.push_frames(&samples[40 * channel_count..], isa);
                assert_eq!(
                    panels.copy_frames(5..88, &mut Vec::new(), isa),
                    &samples[15 * channel_count..98 * channel_count]
                );
            }
        }
    }
}
