//! Moves up to [`LANES`] channels between time-major frames and the vectors that a cascade filters.

use std::ops::Range;

use bytemuck::Pod;
use corral_simd::{LANES, prefetch};

use crate::cascade::Vector;
use crate::raw_sample::RawSample;
use crate::row_prefetcher::RowPrefetcher;

/// The channels that share a vector.
#[derive(Clone, Copy)]
pub(crate) struct ChannelGroup {
    /// The group's position among all groups.
    index: usize,
    first_channel: usize,
    /// The number of samples in a frame.
    channel_count: usize,
}

impl ChannelGroup {
    /// Divides the channels. The last group overlaps the preceding one to fill its lanes, if possible.
    pub fn iterate_all(channel_count: usize) -> impl Iterator<Item = Self> {
        (0..channel_count.div_ceil(LANES)).map(move |index| Self {
            index,
            first_channel: (index * LANES).min(channel_count.saturating_sub(LANES)),
            channel_count,
        })
    }

    pub fn channels(self) -> Range<usize> {
        self.first_channel..self.channel_count.min(self.first_channel + LANES)
    }

    /// Returns a prefetcher of the group's channels in each of `frames`.
    pub fn create_prefetcher<T: Pod>(self, frames: &[T]) -> RowPrefetcher<'_> {
        let samples = frames.get(self.first_channel..).unwrap_or_default();
        RowPrefetcher::new(samples, self.channels().len(), self.channel_count)
    }

    /// Returns this group's share of the `frame_count` frames that follow as many of `samples`. If
    /// each group prefetches its share, those frames are fetched in address order.
    pub fn select_upcoming_share<T>(self, samples: &[T], frame_count: usize) -> &[T] {
        let start = frame_count * (self.channel_count + self.index * LANES);
        samples.get(start..).unwrap_or_default()
    }

    /// Returns each channel's first finite sample in `frames`, or 0 if it has none.
    pub fn find_first_finite<T: RawSample>(self, frames: &[T]) -> Vector {
        let mut vector = [0.0; LANES];
        for (target, channel) in vector.iter_mut().zip(self.channels()) {
            *target = frames[channel..]
                .iter()
                .step_by(self.channel_count)
                .find(|sample| sample.is_finite())
                .map_or(0.0, |&sample| sample.into());
        }
        vector
    }

    /// Copies the group's channels of the first frames in `samples` to `vectors`. A non-finite sample
    /// is replaced with its channel's `last_finite`, and each finite sample updates that.
    ///
    /// Meanwhile it prefetches [`LANES`] of the `upcoming` samples for each frame.
    #[inline(always)]
    pub fn load_frames<T: RawSample>(
        self,
        samples: &[T],
        upcoming: &[T],
        last_finite: &mut Vector,
        vectors: &mut [Vector],
    ) {
        let channel_count = self.channel_count;
        let mut latest = *last_finite;
        for (index, (frame, vector)) in samples.chunks_exact(channel_count).zip(vectors).enumerate()
        {
            if let Some(lanes) = upcoming.get(index * LANES..) {
                prefetch(lanes);
            }
            let samples: [T; LANES] = match frame[self.first_channel..].first_chunk() {
                Some(samples) => *samples,
                None => {
                    let mut samples = [frame[0]; LANES];
                    samples[..channel_count].copy_from_slice(frame);
                    samples
                }
            };
            for lane in 0..LANES {
                latest[lane] = if samples[lane].is_finite() {
                    samples[lane].into()
                } else {
                    latest[lane]
                };
            }
            *vector = latest;
        }
        *last_finite = latest;
    }

    /// Writes `vector * factors + offsets` to the group's channels of each of `frames`.
    #[inline(always)]
    pub fn store_frames<'a>(
        self,
        vectors: impl Iterator<Item = &'a Vector>,
        factors: Vector,
        offsets: Vector,
        frames: &mut [f32],
    ) {
        let channel_count = self.channel_count;
        let starts = (self.first_channel..).step_by(channel_count);
        let scale = |vector: &Vector, lane: usize| {
            vector[lane].mul_add(factors[lane], offsets[lane]) as f32
        };
        if channel_count < LANES {
            for (vector, frame) in vectors.zip(frames.chunks_exact_mut(channel_count)) {
                for (lane, target) in frame.iter_mut().enumerate() {
                    *target = scale(vector, lane);
                }
            }
            return;
        }
        for (vector, start) in vectors.zip(starts) {
            let mut scaled = [0.0; LANES];
            for (lane, target) in scaled.iter_mut().enumerate() {
                *target = scale(vector, lane);
            }
            frames[start..start + LANES].copy_from_slice(&scaled);
        }
    }
}
