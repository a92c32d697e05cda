//! The weights by which an epoch is multiplied before its transform.

use std::f64::consts::TAU;

use serde::{Deserialize, Serialize};

use crate::slepian::SlepianSequences;

/// A Slepian taper is used if it has more than this fraction of its energy within the band.
const MIN_CONCENTRATION: f64 = 0.9;

/// One or more tapers, whose cross-spectra are added.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum EpochTaper {
    /// `numpy.hanning`.
    Hann,
    /// Periodic Slepian tapers, each weighted by the square root of its concentration, as in MNE.
    Slepian {
        /// Half of the bandwidth, in frequency bins.
        time_bandwidth: f64,
        /// The number of tapers.
        taper_count: usize,
    },
}

impl EpochTaper {
    /// Selects the well-concentrated Slepian tapers of `frame_count` frames, or else the best one.
    /// `time_bandwidth` must be at least 0.5, and less than half of `frame_count`.
    pub fn select_slepian(frame_count: usize, time_bandwidth: f64) -> Self {
        let sequences = SlepianSequences::new(frame_count + 1, time_bandwidth);
        let is_concentrated = |&order: &usize| {
            sequences.compute_concentration(&sequences.compute_sequence(order)) > MIN_CONCENTRATION
        };
        let last_order = (0..(2.0 * time_bandwidth) as usize).rfind(is_concentrated);
        Self::Slepian {
            time_bandwidth,
            taper_count: last_order.unwrap_or(0) + 1,
        }
    }

    /// Returns the number of tapers.
    pub fn count_tapers(self) -> usize {
        match self {
            Self::Hann => 1,
            Self::Slepian { taper_count, .. } => taper_count,
        }
    }

    /// Returns the weights of each taper.
    pub(crate) fn compute_weights(self, frame_count: usize) -> Vec<Vec<f64>> {
        let Self::Slepian {
            time_bandwidth,
            taper_count,
        } = self
        else {
            let angles =
                (0..frame_count).map(|frame| TAU * frame as f64 / (frame_count - 1) as f64);
            return vec![angles.map(|angle| 0.5 - 0.5 * libm::cos(angle)).collect()];
        };
        let sequences = SlepianSequences::new(frame_count + 1, time_bandwidth);
        let compute_taper = |order| {
            let sequence = sequences.compute_sequence(order);
            let scale = sequences.compute_concentration(&sequence).sqrt();
            let weights = sequence[..frame_count].iter();
            weights.map(|weight| scale * weight).collect()
        };
        (0..taper_count).map(compute_taper).collect()
    }
}
