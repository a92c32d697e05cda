//! The spikes of a recording, and the time in which they were observed.

use std::borrow::Cow;
use std::ops::Range;

/// The spikes of all channels, in time order.
pub struct SpikeList<'a> {
    pub(crate) frames: Cow<'a, [u64]>,
    pub(crate) channels: Cow<'a, [u32]>,
    pub(crate) channel_count: usize,
    pub(crate) segments: Vec<Range<u64>>,
}

/// A spike that precedes the previous one, is in no segment or has an invalid channel.
#[derive(Debug, PartialEq)]
pub struct InvalidSpike {
    /// Its frame.
    pub frame: u64,
    /// Its channel.
    pub channel: u32,
}

impl<'a> SpikeList<'a> {
    /// Checks the `frames` and `channels` of the spikes. `segments` are the observed frame ranges: at
    /// least one, sorted, disjoint and not empty.
    pub fn new(
        frames: Cow<'a, [u64]>,
        channels: Cow<'a, [u32]>,
        channel_count: usize,
        segments: Vec<Range<u64>>,
    ) -> Result<Self, InvalidSpike> {
        let mut previous_frame = 0;
        for (&frame, &channel) in frames.iter().zip(channels.iter()) {
            let segment = segments.get(find_segment_index(&segments, frame));
            let is_valid = segment.is_some_and(|segment| segment.contains(&frame))
                && previous_frame <= frame
                && (channel as usize) < channel_count;
            if !is_valid {
                return Err(InvalidSpike { frame, channel });
            }
            previous_frame = frame;
        }
        Ok(Self {
            frames,
            channels,
            channel_count,
            segments,
        })
    }

    /// Returns the total length of the segments.
    pub(crate) fn count_observed_frames(&self) -> u64 {
        let lengths = self.segments.iter().map(|frames| frames.end - frames.start);
        lengths.sum()
    }

    /// Returns the sorted frames of each channel's spikes, which are stored in `scratch`.
    pub(crate) fn split_by_channel<'b>(&self, mut scratch: &'b mut [u64]) -> Vec<&'b mut [u64]> {
        let mut spike_counts = vec![0; self.channel_count];
        for &channel in self.channels.iter() {
            spike_counts[channel as usize] += 1;
        }
        let mut trains = Vec::new();
        for spike_count in spike_counts {
            let (train, rest) = scratch.split_at_mut(spike_count);
            trains.push(train);
            scratch = rest;
        }
        let mut next_indices = vec![0; self.channel_count];
        for (&frame, &channel) in self.frames.iter().zip(self.channels.iter()) {
            let index = &mut next_indices[channel as usize];
            trains[channel as usize][*index] = frame;
            *index += 1;
        }
        trains
    }
}

fn find_segment_index(segments: &[Range<u64>], frame: u64) -> usize {
    segments.partition_point(|segment| segment.end <= frame)
}

/// Yields the index of each segment that contains any of the sorted `frames`, and those frames.
pub(crate) fn split_by_segment<'a>(
    mut frames: &'a [u64],
    segments: &'a [Range<u64>],
) -> impl Iterator<Item = (usize, &'a [u64])> {
    std::iter::from_fn(move || {
        let segment_index = find_segment_index(segments, *frames.first()?);
        let count = frames.partition_point(|&frame| frame < segments[segment_index].end);
        Some((segment_index, frames.split_off(..count)?))
    })
}
