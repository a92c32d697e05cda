//! Models the pooled spikes between network bursts.
//!
//! The channels are taken to be independent, and each keeps its own distribution of counts in a
//! time bin. So a channel that bursts alone is part of the background.

use std::ops::Range;

use crate::poisson::PoissonProcess;
use crate::spike_list::{SpikeList, split_by_segment};

/// Each iteration excludes the bins that the previous model does not explain.
const MAX_ITERATIONS: usize = 8;
/// An iteration is abandoned if it would leave less than this fraction of the bins.
const MIN_BACKGROUND_FRACTION: f64 = 0.1;
/// The background's rate may drift, so it is also measured in blocks of this many bins.
const BLOCK_BINS: u64 = 300;
/// Chernoff's bound is minimised over a geometric series of exponents, from 0.002 to 9.
const MIN_EXPONENT: f64 = 0.002;
const EXPONENT_RATIO: f64 = 1.15;
const EXPONENT_COUNT: usize = 61;

/// A time bin that has spikes.
struct Bin {
    /// The index among the bins of all segments, including the empty ones.
    index: u64,
    spike_indices: Range<usize>,
}

/// The distribution of the pooled spike count in a bin without a network burst.
pub struct Background {
    /// The mean rate, in spikes per frame.
    pub mean_rate: f64,
    /// The Poisson process with the highest rate that the background sustains.
    pub process: PoissonProcess,
    bin_frames: u64,
    /// The number of bins in the whole recording.
    bin_count: u64,
    min_rate_ratio: f64,
    /// Exponents, each with the value of the count's cumulant generating function.
    cumulants: Vec<(f64, f64)>,
}

impl Background {
    /// Fits the model to all bins of `bin_frames`, and then repeatedly to those that are not in or
    /// next to a burst. A burst's rate is at least `min_rate_ratio` times the background's.
    pub fn estimate(spikes: &SpikeList, bin_frames: u64, min_rate_ratio: f64) -> Self {
        let (mut bins, bin_count) = list_bins(spikes, bin_frames);
        let mut background = Self {
            mean_rate: 0.0,
            process: PoissonProcess {
                rate: 0.0,
                frame_count: spikes.count_observed_frames(),
            },
            bin_frames,
            bin_count,
            min_rate_ratio,
            cumulants: Vec::new(),
        };
        background.fit_bins(spikes, &bins, bin_count);
        let mut excluded_indices = Vec::new();
        for _ in 0..MAX_ITERATIONS {
            let min_spike_count = background.find_unexplained_spike_count(&bins);
            let mut indices = excluded_indices.clone();
            for bin in &bins {
                if bin.spike_indices.len() >= min_spike_count {
                    indices.extend(bin.index.saturating_sub(1)..bin_count.min(bin.index + 2));
                }
            }
            indices.sort();
            indices.dedup();
            let remaining_count = bin_count - indices.len() as u64;
            if indices.len() == excluded_indices.len()
                || (remaining_count as f64) < MIN_BACKGROUND_FRACTION * bin_count as f64
            {
                break;
            }
            excluded_indices = indices;
            bins.retain(|bin| excluded_indices.binary_search(&bin.index).is_err());
            background.fit_bins(spikes, &bins, remaining_count);
        }
        background.allow_for_drift(&bins, &excluded_indices);
        background
    }

    /// Raises the process's rate to that of the most active block. `bins` are the background's, and
    /// a block counts if at least half of it is neither in `excluded_indices` nor past the end.
    fn allow_for_drift(&mut self, bins: &[Bin], excluded_indices: &[u64]) {
        let mean_bin_frames = self.process.frame_count as f64 / self.bin_count as f64;
        let count_excluded_before =
            |end| excluded_indices.partition_point(|&index| index < end) as u64;
        for block in bins.chunk_by(|a, b| a.index / BLOCK_BINS == b.index / BLOCK_BINS) {
            let start = block[0].index / BLOCK_BINS * BLOCK_BINS;
            let end = self.bin_count.min(start + BLOCK_BINS);
            let excluded_count = count_excluded_before(end) - count_excluded_before(start);
            let bin_count = end - start - excluded_count;
            if 2 * bin_count >= BLOCK_BINS {
                let rate = count_spikes(block) as f64 / (bin_count as f64 * mean_bin_frames);
                self.process.rate = self.process.rate.max(rate);
            }
        }
    }

    /// Returns the smallest N, from `min_spike_count`, for which the background is expected to
    /// have at most `false_count` runs of N spikes within the length of a bin.
    pub fn choose_spike_count(&self, false_count: f64, min_spike_count: usize) -> usize {
        let mut spike_count = self.bound_bin_spike_count(false_count).max(min_spike_count);
        // The bins have no count that is too rare to be observed, and a run may start anywhere.
        while self.process.bound_run_count(spike_count, self.bin_frames) > false_count {
            spike_count += 1;
        }
        spike_count
    }

    /// Returns the spike count from which `bins` are taken to be in a burst: one that the model
    /// expects once, or a lower one that occurs at least twice as often as the model allows.
    fn find_unexplained_spike_count(&self, bins: &[Bin]) -> usize {
        let mut unexplained_count = self.bound_bin_spike_count(1.0);
        for allowed_bin_count in (1..bins.len().max(1).ilog2()).map(|power| 1_usize << power) {
            let spike_count = self.bound_bin_spike_count(allowed_bin_count as f64);
            let reaches_count = |bin: &&Bin| bin.spike_indices.len() >= spike_count;
            if bins.iter().filter(reaches_count).count() >= 2 * allowed_bin_count {
                unexplained_count = spike_count;
            }
        }
        unexplained_count
    }

    /// Returns a spike count that at most `bin_count` bins are expected to reach, by Chernoff's
    /// bound, and that satisfies the minimum rate ratio.
    fn bound_bin_spike_count(&self, bin_count: f64) -> usize {
        let log_probability = libm::log(bin_count / self.bin_count as f64);
        let bound = self
            .cumulants
            .iter()
            .map(|(exponent, cumulant)| (cumulant - log_probability) / exponent)
            .fold(f64::INFINITY, f64::min);
        let mean = self.process.rate * self.bin_frames as f64;
        // The cumulants of counts above 350,000 overflow at every exponent.
        let finite_bound = if bound.is_finite() { bound } else { 0.0 };
        finite_bound.max(self.min_rate_ratio * mean).ceil() as usize
    }

    /// Fits the model to `bin_count` bins, of which `bins` have spikes.
    fn fit_bins(&mut self, spikes: &SpikeList, bins: &[Bin], bin_count: u64) {
        let time_fraction = bin_count as f64 / self.bin_count as f64;
        self.mean_rate =
            count_spikes(bins) as f64 / (time_fraction * self.process.frame_count as f64);
        self.process.rate = self.mean_rate;

        let histograms = compute_count_histograms(spikes, bins, bin_count);
        let exponents =
            std::iter::successors(Some(MIN_EXPONENT), |value| Some(value * EXPONENT_RATIO));
        self.cumulants.clear();
        for exponent in exponents.take(EXPONENT_COUNT) {
            let base = libm::exp(exponent);
            let mut cumulant = 0.0;
            for histogram in &histograms {
                let moment_sum = histogram
                    .iter()
                    .rfold(0.0, |sum, &count| sum * base + count as f64);
                cumulant += libm::log(moment_sum / bin_count as f64);
            }
            self.cumulants.push((exponent, cumulant));
        }
    }
}

fn count_spikes(bins: &[Bin]) -> usize {
    bins.iter().map(|bin| bin.spike_indices.len()).sum()
}

/// Divides each segment into bins from its start. Returns those with spikes, and the number of all.
fn list_bins(spikes: &SpikeList, bin_frames: u64) -> (Vec<Bin>, u64) {
    let mut first_indices = Vec::new();
    let mut bin_count = 0;
    for segment in &spikes.segments {
        first_indices.push(bin_count);
        bin_count += (segment.end - segment.start).div_ceil(bin_frames);
    }
    let mut bins = Vec::new();
    let mut spike_index = 0;
    for (segment_index, mut frames) in split_by_segment(&spikes.frames, &spikes.segments) {
        let start_frame = spikes.segments[segment_index].start;
        while let Some(first_frame) = frames.first() {
            let offset = (first_frame - start_frame) / bin_frames;
            let end_frame = (start_frame + offset * bin_frames).saturating_add(bin_frames);
            let spike_count = frames.partition_point(|&frame| frame < end_frame);
            bins.push(Bin {
                index: first_indices[segment_index] + offset,
                spike_indices: spike_index..spike_index + spike_count,
            });
            spike_index += spike_count;
            frames = &frames[spike_count..];
        }
    }
    (bins, bin_count)
}

/// Returns, for each channel, how many of `bin_count` bins have 0, 1, 2 or more of its spikes.
fn compute_count_histograms(spikes: &SpikeList, bins: &[Bin], bin_count: u64) -> Vec<Vec<u64>> {
    let mut histograms = vec![vec![bin_count]; spikes.channel_count];
    let mut spike_counts = vec![0; spikes.channel_count];
    for bin in bins {
        let channels = &spikes.channels[bin.spike_indices.clone()];
        for &channel in channels {
            spike_counts[channel as usize] += 1;
        }
        for &channel in channels {
            let spike_count: usize = std::mem::take(&mut spike_counts[channel as usize]);
            let histogram = &mut histograms[channel as usize];
            if histogram.len() <= spike_count {
                histogram.resize(spike_count + 1, 0);
            }
            // A channel's later spikes in the bin find a count of 0, and change nothing.
            histogram[spike_count] += 1;
            histogram[0] -= 1;
        }
    }
    histograms
}
