//! Detects the bursts of one channel.

use std::ops::Range;

use crate::burst::{Burst, find_isi_n_bursts, list_unique_frames};
use crate::poisson::{PoissonProcess, iterate_thresholds};
use crate::settings::BurstSettings;
use crate::spike_list::split_by_segment;

/// The median of a Poisson process's intervals, weighted by their length, over their mean. It is
/// the median of the gamma distribution with shape 2.
const WEIGHTED_MEDIAN_OVER_MEAN: f64 = 1.678_346_990_016_661;
/// The time before a segment's first spike, or after its last, counts as an interval of at most this
/// multiple of the maximum threshold. So a unit that is recorded for only a few minutes keeps its rate.
const MAX_EDGE_THRESHOLDS: u64 = 20;

/// Returns the threshold in frames and the bursts of the sorted `train`. `observed_frames` is the
/// total length of the `segments`.
///
/// The automatic threshold is the longest one at which the channel's background causes few of the
/// bursts, or 0 if there is none.
pub fn detect_channel_bursts(
    train: &[u64],
    segments: &[Range<u64>],
    observed_frames: u64,
    settings: &BurstSettings<u64>,
) -> (u64, Vec<Burst>) {
    let mut scratch = vec![0; train.len()];
    let frames = list_unique_frames(train, &mut scratch);
    let spike_count = settings.channel_spike_count as usize;
    let find_bursts = |threshold| find_isi_n_bursts(frames, segments, spike_count, threshold);
    if let Some(threshold) = settings.channel_threshold {
        return (threshold, find_bursts(threshold));
    }
    let max_edge_frames = settings.max_threshold.saturating_mul(MAX_EDGE_THRESHOLDS);
    let background = PoissonProcess {
        rate: estimate_background_rate(frames, segments, max_edge_frames),
        frame_count: observed_frames,
    };
    let max_limit = settings.compute_false_burst_limit(frames.len() / spike_count);
    for threshold in iterate_thresholds(settings.max_threshold) {
        let false_count = background.bound_run_count(spike_count, threshold.saturating_add(1));
        if false_count > max_limit {
            continue;
        }
        let bursts = find_bursts(threshold);
        if false_count <= settings.compute_false_burst_limit(bursts.len()) {
            return (threshold, bursts);
        }
    }
    (0, Vec::new())
}

/// Estimates the rate between bursts, from the interval that is typical of the observed time.
/// Bursts have many intervals but little of the time, so they hardly affect it.
fn estimate_background_rate(frames: &[u64], segments: &[Range<u64>], max_edge_frames: u64) -> f64 {
    let mut intervals = Vec::with_capacity(frames.len() + 1);
    for (segment_index, frames) in split_by_segment(frames, segments) {
        let segment = &segments[segment_index];
        intervals.push(max_edge_frames.min(frames[0] - segment.start));
        intervals.push(max_edge_frames.min(segment.end - frames[frames.len() - 1]));
        intervals.extend(frames.array_windows().map(|[first, next]| next - first));
    }
    find_weighted_median(&mut intervals)
        .map_or(0.0, |interval| WEIGHTED_MEDIAN_OVER_MEAN / interval as f64)
}

/// Returns the smallest of the `values` that, with the smaller ones, gives half of their sum.
fn find_weighted_median(mut values: &mut [u64]) -> Option<u64> {
    let mut remaining_sum = values.iter().sum::<u64>().div_ceil(2);
    while !values.is_empty() {
        let (smaller, &mut pivot, larger) = values.select_nth_unstable(values.len() / 2);
        let smaller_sum: u64 = smaller.iter().sum();
        if remaining_sum <= smaller_sum {
            values = smaller;
        } else if remaining_sum <= smaller_sum + pivot {
            return Some(pivot);
        } else {
            remaining_sum -= smaller_sum + pivot;
            values = larger;
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn weighted_median_divides_the_sum_in_half() {
        assert_eq!(find_weighted_median(&mut [1, 9, 1, 1, 2]), Some(9));
        assert_eq!(find_weighted_median(&mut [4, 3, 5, 2, 1]), Some(4));
        assert_eq!(find_weighted_median(&mut []), None);
    }
}
