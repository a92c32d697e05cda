//! Window functions that weight the frames of a window.

use std::f64::consts::TAU;
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// A window function. The named ones are symmetric, like NumPy's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Taper {
    /// `numpy.hanning`.
    Hann,
    /// `numpy.hamming`.
    Hamming,
    /// A Gaussian whose standard deviation is one sixth of the window.
    Gaussian,
    /// One non-negative weight per frame.
    Weights(Vec<f64>),
}

impl Taper {
    /// Returns the weights of only those frames, of a window of `frame_count`, that `is_retained`.
    pub fn select_frames(&self, frame_count: usize, is_retained: impl Fn(usize) -> bool) -> Self {
        let weights = self.compute_weights(0..frame_count, frame_count);
        let frames = (0..frame_count).filter(|&frame| is_retained(frame));
        Self::Weights(frames.map(|frame| weights[frame]).collect())
    }

    /// Returns the weights of some `frames` of a window of `frame_count` frames. None is above 1.
    pub(crate) fn compute_weights(&self, frames: Range<usize>, frame_count: usize) -> Vec<f64> {
        let positions = frames
            .clone()
            .map(|frame| frame as f64 / (frame_count - 1) as f64);
        match self {
            Self::Hann => positions
                .map(|position| 0.5 - 0.5 * libm::cos(TAU * position))
                .collect(),
            Self::Hamming => positions
                .map(|position| 0.54 - 0.46 * libm::cos(TAU * position))
                .collect(),
            Self::Gaussian => positions
                .map(|position| libm::exp(-18.0 * (position - 0.5) * (position - 0.5)))
                .collect(),
            Self::Weights(weights) => {
                let max_weight = weights.iter().copied().fold(0.0, f64::max);
                let weights = weights[frames].iter();
                weights.map(|weight| weight / max_weight).collect()
            }
        }
    }
}
