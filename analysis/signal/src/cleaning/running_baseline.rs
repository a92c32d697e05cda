//! suite2p's "maximin" baseline: a Gaussian filter, a running minimum and a running maximum.

use corral_simd::{Isa, LANES};

use crate::cascade::Vector;

/// The standard deviation of the Gaussian filter.
const SMOOTHING_FRAMES: f64 = 10.0;
/// The filter ends at four standard deviations, as in SciPy.
const SMOOTHING_RADIUS: usize = 40;

/// Computes the baselines of one series after another.
pub(super) struct RunningBaseline {
    window_frames: usize,
    weights: Vec<f64>,
    baseline: Vec<Vector>,
    scratch: Vec<Vector>,
}

impl RunningBaseline {
    /// `window_frames` is the length of the running minimum and maximum.
    pub fn new(window_frames: usize) -> Self {
        let compute_weight = |index: usize| {
            let deviations = (index as f64 - SMOOTHING_RADIUS as f64) / SMOOTHING_FRAMES;
            libm::exp(-0.5 * deviations * deviations)
        };
        let weights = Vec::from_iter((0..=2 * SMOOTHING_RADIUS).map(compute_weight));
        let total: f64 = weights.iter().sum();
        Self {
            window_frames,
            weights: weights.iter().map(|weight| weight / total).collect(),
            baseline: Vec::new(),
            scratch: Vec::new(),
        }
    }

    /// Returns the number of frames on each side that affect a frame's baseline.
    pub fn count_margin_frames(window_frames: usize) -> usize {
        window_frames + SMOOTHING_RADIUS
    }

    /// Returns the baseline at each frame of `series`, whose samples are finite.
    pub fn compute_baseline(&mut self, series: &[Vector], isa: Isa) -> &[Vector] {
        isa.dispatch_simd(
            #[inline(always)]
            || {
                self.smooth_series(series);
                self.keep_extremes(|a, b| if b < a { b } else { a });
                self.keep_extremes(|a, b| if b > a { b } else { a });
            },
        );
        &self.baseline
    }

    #[inline(always)]
    fn smooth_series(&mut self, series: &[Vector]) {
        // The series is mirrored about its outer edges, repeatedly if it is short.
        let period = 2 * series.len();
        self.scratch.clear();
        for index in 0..series.len() + 2 * SMOOTHING_RADIUS {
            let phase = (index + (period - 1) * SMOOTHING_RADIUS) % period;
            self.scratch.push(series[phase.min(period - 1 - phase)]);
        }
        self.baseline.clear();
        for frames in self.scratch.windows(self.weights.len()) {
            let mut sums = [0.0; LANES];
            for (frame, &weight) in frames.iter().zip(&self.weights) {
                for lane in 0..LANES {
                    sums[lane] = frame[lane].mul_add(weight, sums[lane]);
                }
            }
            self.baseline.push(sums);
        }
    }

    /// Replaces each frame of the baseline with the extreme of the window around it. A window is
    /// the end of one block of its length, and the start of the next (van Herk, 1992).
    #[inline(always)]
    fn keep_extremes(&mut self, select: impl Fn(f64, f64) -> f64) {
        let length = self.window_frames;
        let last = self.baseline.len() - 1;
        let suffixes = &mut self.scratch;
        suffixes.clone_from(&self.baseline);
        for block in suffixes.chunks_mut(length) {
            for index in (1..block.len()).rev() {
                block[index - 1] = select_lanes(block[index - 1], block[index], &select);
            }
        }
        let prefixes = &mut self.baseline;
        for block in prefixes.chunks_mut(length) {
            for index in 1..block.len() {
                block[index] = select_lanes(block[index], block[index - 1], &select);
            }
        }
        // A frame's prefix is overwritten only once no later window ends at it.
        for frame in 0..=last {
            let start = frame.saturating_sub(length / 2);
            let end = last.min(frame + (length - 1) / 2);
            prefixes[frame] = if start.is_multiple_of(length) {
                prefixes[end]
            } else if start / length == end / length {
                suffixes[start]
            } else {
                select_lanes(suffixes[start], prefixes[end], &select)
            };
        }
    }
}

#[inline(always)]
fn select_lanes(mut left: Vector, right: Vector, select: &impl Fn(f64, f64) -> f64) -> Vector {
    for lane in 0..LANES {
        left[lane] = select(left[lane], right[lane]);
    }
    left
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn running_minimum_equals_that_of_each_window() {
        let samples = Vec::from_iter((0..23_u32).map(|index| f64::from(index * index * 7 % 31)));
        for length in [1, 2, 5, 8, 23, 24, 60] {
            let mut running = RunningBaseline::new(length);
            running.baseline = samples.iter().map(|&sample| [sample; LANES]).collect();
            running.keep_extremes(f64::min);
            for (frame, actual) in running.baseline.iter().enumerate() {
                let end = samples.len().min(frame + length - length / 2);
                let window = &samples[frame.saturating_sub(length / 2)..end];
                let expected = window.iter().copied().fold(f64::INFINITY, f64::min);
                assert_eq!(actual[0], expected, "length {length}, frame {frame}");
            }
        }
    }
}
