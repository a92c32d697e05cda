//! The epochs and the frequency bins of a job, as agents receive them.

use std::ops::Range;

use corral_spectral::{EpochTaper, SpectraShape};
use serde::{Deserialize, Serialize};

/// How each epoch is transformed.
#[derive(Clone, Serialize, Deserialize)]
pub struct SpectralPlan {
    /// The length of an epoch before decimation. It is a multiple of the decimation.
    pub epoch_frames: u64,
    /// Its length after decimation.
    pub transform_frames: usize,
    /// The sample rate before decimation.
    pub sample_rate: f64,
    /// The tapers.
    pub taper: EpochTaper,
    /// The bins of every band that shares the transform, in cycles per epoch.
    pub bands: Vec<Range<usize>>,
    /// The index in `bands` of this job's band.
    pub band_index: usize,
    /// The fewest and the most epochs of any window.
    pub epoch_counts: [u64; 2],
}

impl SpectralPlan {
    /// Returns the bins of this job's band.
    pub fn get_bins(&self) -> Range<usize> {
        self.bands[self.band_index].clone()
    }

    /// Returns the bins of all bands, in ascending order and each once.
    pub fn list_transformed_bins(&self) -> Vec<usize> {
        let mut bins: Vec<usize> = self.bands.iter().cloned().flatten().collect();
        bins.sort_unstable();
        bins.dedup();
        bins
    }

    /// Returns the number of bins of the widest band. Whatever the bands must agree on uses it.
    pub fn count_max_bins(&self) -> usize {
        self.bands.iter().map(Range::len).max().unwrap_or(0)
    }

    /// Returns the frequency of `bin` in Hz.
    pub fn compute_frequency(&self, bin: usize) -> f64 {
        bin as f64 * self.sample_rate / self.epoch_frames as f64
    }

    /// Returns whether the tapers pass power at `hertz` into this job's band.
    pub fn is_sensitive_to(&self, hertz: f64) -> bool {
        const HANN_HALF_WIDTH_BINS: f64 = 2.0;
        let half_width = match self.taper {
            EpochTaper::Hann => HANN_HALF_WIDTH_BINS,
            EpochTaper::Slepian { time_bandwidth, .. } => time_bandwidth + 1.0,
        };
        let position = hertz / self.compute_frequency(1);
        // The first side lobes count too.
        (self.get_bins()).any(|bin| (bin as f64 - position).abs() < 2.0 * half_width)
    }

    /// Returns the dimensions of the coefficients of `epoch_count` epochs at `bin_count` bins.
    pub fn describe_spectra(
        &self,
        channel_count: usize,
        bin_count: usize,
        epoch_count: usize,
    ) -> SpectraShape {
        SpectraShape {
            channel_count,
            bin_count,
            epoch_count,
            taper_count: self.taper.count_tapers(),
        }
    }
}
