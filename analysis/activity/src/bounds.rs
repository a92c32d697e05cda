//! Fits the bounds of network bursts to the changes in the pooled rate.
//!
//! The runs of ISI_N reach up to a threshold's length into the background, and break a slowly
//! decaying burst into fragments. The most likely bounds instead maximise the *score*: the number
//! of spikes, minus the number that a rate between the background's and the burst's would give.

use std::ops::Range;

use crate::burst::Burst;
use crate::spike_list::split_by_segment;

/// The background's rate is taken to be at least this fraction of the criterion's, so that the
/// score falls in a silent recording too.
const MIN_BACKGROUND_FRACTION: f64 = 0.01;

/// The parameters of the fit.
pub struct BoundsFit {
    /// The rate at which the score is constant.
    neutral_rate: f64,
    /// The score of a run that only just satisfies the ISI_N criterion.
    min_score: f64,
    /// A burst has ended at the maximum of its score once more than this many frames have passed,
    /// and the score has fallen by `min_score`.
    lookahead_frames: u64,
}

impl BoundsFit {
    /// Creates the fit for the criterion of `spike_count` spikes within `span_frames`, whose rate
    /// must exceed `background_rate`.
    pub fn new(
        background_rate: f64,
        spike_count: usize,
        span_frames: u64,
        lookahead_frames: u64,
    ) -> Self {
        let burst_rate = spike_count as f64 / span_frames as f64;
        let background_rate = background_rate.max(MIN_BACKGROUND_FRACTION * burst_rate);
        // At their logarithmic mean, the two Poisson rates are equally likely.
        let neutral_rate = (burst_rate - background_rate) / libm::log(burst_rate / background_rate);
        Self {
            neutral_rate,
            min_score: spike_count as f64 - neutral_rate * span_frames as f64,
            lookahead_frames,
        }
    }

    /// Returns the intervals of the sorted `frames` with a maximal and sufficient score that overlap
    /// any of `isi_n_bursts`.
    pub fn fit_bursts(
        &self,
        frames: &[u64],
        segments: &[Range<u64>],
        isi_n_bursts: &[Burst],
    ) -> Vec<Burst> {
        let mut bursts = Vec::new();
        for (segment_index, mut frames) in split_by_segment(frames, segments) {
            while !frames.is_empty() {
                let (last_index, next_index) = self.scan_interval(frames);
                let burst = Burst {
                    segment_index,
                    first_frame: frames[0],
                    last_frame: frames[last_index],
                };
                if self.compute_score(frames, last_index) >= self.min_score
                    && overlaps_any(&burst, isi_n_bursts)
                {
                    bursts.push(burst);
                }
                frames = &frames[next_index..];
            }
        }
        bursts
    }

    /// Returns the score of `frames[..=last_index]`.
    fn compute_score(&self, frames: &[u64], last_index: usize) -> f64 {
        (last_index + 1) as f64 - self.neutral_rate * (frames[last_index] - frames[0]) as f64
    }

    /// Follows the score from the first of `frames`. Returns the index of its maximum, and that of
    /// the minimum after it, where the next interval starts.
    fn scan_interval(&self, frames: &[u64]) -> (usize, usize) {
        let mut max_index = 0;
        let mut max_score = 1.0;
        let mut min_index = 1;
        let mut min_score = f64::INFINITY;
        for index in 1..frames.len() {
            let score = self.compute_score(frames, index);
            if score < min_score {
                min_index = index;
                min_score = score;
            }
            let has_ended = frames[index] - frames[max_index] > self.lookahead_frames
                && max_score - score >= self.min_score;
            // With a score below 1, an interval that starts at this spike is better.
            if has_ended || score < 1.0 {
                break;
            }
            if score > max_score {
                max_index = index;
                max_score = score;
                min_index = index + 1;
                min_score = f64::INFINITY;
            }
        }
        (max_index, min_index)
    }
}

/// Returns whether `burst` shares a frame with any of `others`, which are sorted and disjoint.
fn overlaps_any(burst: &Burst, others: &[Burst]) -> bool {
    let index = others.partition_point(|other| other.last_frame < burst.first_frame);
    others
        .get(index)
        .is_some_and(|other| other.first_frame <= burst.last_frame)
}
