//! Bursts, and Bakkum's ISI_N criterion.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::spike_list::split_by_segment;

/// The spikes from one frame to another, within one segment.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Burst {
    /// The index of the segment that contains the burst.
    pub segment_index: usize,
    /// The frame of the first spike.
    pub first_frame: u64,
    /// The frame of the last spike.
    pub last_frame: u64,
}

impl Burst {
    /// Returns the number of frames from the first spike to the last.
    pub fn duration_frames(&self) -> u64 {
        self.last_frame - self.first_frame
    }

    /// Returns the indices of the sorted `frames` that are in the burst.
    pub(crate) fn find_spike_indices(&self, frames: &[u64]) -> Range<usize> {
        let start = frames.partition_point(|&frame| frame < self.first_frame);
        let end = frames.partition_point(|&frame| frame <= self.last_frame);
        start..end
    }
}

/// Finds each run of `spike_count` consecutive `frames` in one segment that spans at most
/// `threshold` frames. Runs that overlap form one burst.
pub(crate) fn find_isi_n_bursts(
    frames: &[u64],
    segments: &[Range<u64>],
    spike_count: usize,
    threshold: u64,
) -> Vec<Burst> {
    let mut bursts = Vec::new();
    for (segment_index, frames) in split_by_segment(frames, segments) {
        let last_frames = frames.get(spike_count - 1..).unwrap_or_default();
        for (&first_frame, &last_frame) in frames.iter().zip(last_frames) {
            if last_frame - first_frame <= threshold {
                let run = Burst {
                    segment_index,
                    first_frame,
                    last_frame,
                };
                append_or_merge(&mut bursts, run, 0);
            }
        }
    }
    bursts
}

/// Appends `burst`, or extends the last of `bursts` to its end if they are in one segment and at
/// most `max_interval` frames apart.
pub(crate) fn append_or_merge(bursts: &mut Vec<Burst>, burst: Burst, max_interval: u64) {
    match bursts.last_mut() {
        Some(previous)
            if previous.segment_index == burst.segment_index
                && burst.first_frame.saturating_sub(previous.last_frame) <= max_interval =>
        {
            previous.last_frame = burst.last_frame;
        }
        _ => bursts.push(burst),
    }
}

/// Returns the sorted `frames` without repetitions. They are stored in `scratch`.
pub(crate) fn list_unique_frames<'a>(frames: &[u64], scratch: &'a mut [u64]) -> &'a [u64] {
    let mut count = 0;
    for equal_frames in frames.chunk_by(u64::eq) {
        scratch[count] = equal_frames[0];
        count += 1;
    }
    &scratch[..count]
}
