//! Medians of several series at once. A sorting network has no data-dependent branches, so it
//! sorts every SIMD lane with the same instructions.

use std::array::from_fn;

use crate::lanes::{LANES, LaneVector, max, min};

/// Sorts each lane of `series`, and returns the lanes' medians and median absolute deviations.
#[inline(always)]
pub fn compute_median_and_mad(series: &mut [LaneVector]) -> (LaneVector, LaneVector) {
    sort_lanes(series);
    let middle_ranks = [(series.len() - 1) / 2, series.len() / 2];
    let medians: LaneVector =
        from_fn(|lane| (series[middle_ranks[0]][lane] + series[middle_ranks[1]][lane]) / 2.0);
    // The `rank + 1` samples nearest to the median are contiguous in sorted order. The deviation of
    // that rank is therefore the smallest radius of any run of `rank + 1` samples.
    let mut deviations = [[f64::INFINITY; LANES]; 2];
    for (min_radius, rank) in deviations.iter_mut().zip(middle_ranks) {
        for (low, high) in series.iter().zip(&series[rank..]) {
            for lane in 0..LANES {
                let radius = max(medians[lane] - low[lane], high[lane] - medians[lane]);
                min_radius[lane] = min(min_radius[lane], radius);
            }
        }
    }
    let mads = from_fn(|lane| (deviations[0][lane] + deviations[1][lane]) / 2.0);
    (medians, mads)
}

/// Sorts each lane by Batcher's merge exchange, which works for any length.
#[inline(always)]
fn sort_lanes(series: &mut [LaneVector]) {
    let top_bit = series.len().next_power_of_two() / 2;
    let mut bit = top_bit;
    while bit > 0 {
        let mut merge_span = top_bit;
        let mut first_index = 0;
        let mut distance = bit;
        while distance > 0 {
            let end = series.len().saturating_sub(distance);
            for start in (first_index..end).step_by(2 * bit) {
                for index in start..end.min(start + bit) {
                    let a = series[index];
                    let b = series[index + distance];
                    series[index] = from_fn(|lane| min(a[lane], b[lane]));
                    series[index + distance] = from_fn(|lane| max(b[lane], a[lane]));
                }
            }
            distance = merge_span - bit;
            merge_span /= 2;
            first_index = bit;
        }
        bit /= 2;
    }
}
