//! Spike counts in half-open time bins.

use std::ops::Range;

use crate::spike::Spike;

/// Spike trains as frames of counts, with one frame per bin. Counts are computed on demand.
pub struct BinnedSpikes<'a> {
    spikes: &'a [Spike],
    channel_count: usize,
    bin_width: u64,
    counts: Vec<i32>,
}

impl<'a> BinnedSpikes<'a> {
    /// Bins `spikes` into intervals of `bin_width` frames. The first bin starts at time 0.
    pub fn new(spikes: &'a [Spike], channel_count: usize, bin_width: u64) -> Self {
        Self {
            spikes,
            channel_count,
            bin_width,
            counts: Vec::new(),
        }
    }

    /// Returns the number of spikes before the bin at `bin_index`.
    fn count_preceding_spikes(&self, bin_index: u64) -> usize {
        self.spikes
            .partition_point(|&[time, _]| time < bin_index * self.bin_width)
    }

    /// Returns each channel's spike count in each of `bins`, in time-major order.
    pub fn count_spikes(&mut self, bins: Range<u64>) -> &[i32] {
        self.counts.clear();
        self.counts
            .resize((bins.end - bins.start) as usize * self.channel_count, 0);
        let start = self.count_preceding_spikes(bins.start);
        let end = self.count_preceding_spikes(bins.end);
        for &[time, channel] in &self.spikes[start..end] {
            let row = (time / self.bin_width - bins.start) as usize;
            self.counts[row * self.channel_count + channel as usize] += 1;
        }
        &self.counts
    }
}
