//! Transforms traces to the frequencies that are migrated.

use std::f64::consts::{FRAC_2_SQRT_PI, TAU};
use std::ops::Range;
use std::sync::Arc;

use corral_common::next_fast_len;
use realfft::num_complex::{Complex32, Complex64};
use realfft::{RealFftPlanner, RealToComplex};
use serde::{Deserialize, Serialize};

/// A range of the bins of an FFT.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FrequencyBand {
    /// The length of the FFT.
    length: usize,
    /// The sample interval in seconds.
    pub interval: f64,
    /// The bins in the band.
    pub bins: Range<usize>,
}

impl FrequencyBand {
    /// Selects the bins from `low_hz` to `high_hz` inclusive, except 0 Hz, for traces of
    /// `sample_count` samples that are padded to at least twice their length.
    pub fn new(sample_count: usize, interval: f64, [low_hz, high_hz]: [f64; 2]) -> Self {
        let length = 2 * next_fast_len(sample_count);
        let to_bin = |frequency_hz: f64| frequency_hz * length as f64 * interval;
        let first_bin = ((to_bin(low_hz) - 1e-9).ceil() as usize).max(1);
        let last_bin = ((to_bin(high_hz) + 1e-9) as usize).min(length / 2);
        Self {
            length,
            interval,
            bins: first_bin..(last_bin + 1).max(first_bin),
        }
    }

    /// Returns the frequency of `bin`.
    pub fn bin_frequency_hz(&self, bin: usize) -> f64 {
        bin as f64 / (self.length as f64 * self.interval)
    }
}

/// Returns the discrete Fourier transform at `frequency_hz` of a Ricker wavelet that is sampled
/// every `interval` seconds. The wavelet is (1 − 2u)e⁻ᵘ, with u = (π · `peak_hz` · t)².
pub fn compute_ricker_spectrum(peak_hz: f64, frequency_hz: f64, interval: f64) -> f64 {
    let squared_ratio = (frequency_hz / peak_hz).powi(2);
    FRAC_2_SQRT_PI * squared_ratio * (-squared_ratio).exp() / (peak_hz * interval)
}

/// Phase factors that refer a spectrum to time 0. Consecutive traces usually share them.
#[derive(Default)]
struct TimeShift {
    start_seconds: f64,
    bins: Range<usize>,
    factors: Vec<Complex32>,
}

impl TimeShift {
    fn new(band: &FrequencyBand, start_seconds: f64, bins: Range<usize>) -> Self {
        let compute_factor = |bin| {
            let factor = Complex64::cis(-TAU * band.bin_frequency_hz(bin) * start_seconds);
            Complex32::new(factor.re as f32, factor.im as f32)
        };
        Self {
            start_seconds,
            factors: bins.clone().map(compute_factor).collect(),
            bins,
        }
    }
}

/// An FFT plan and its buffers, for the traces of one [`FrequencyBand`].
pub struct TraceTransformer {
    band: FrequencyBand,
    fft: Arc<dyn RealToComplex<f32>>,
    padded: Vec<f32>,
    spectrum: Vec<Complex32>,
    scratch: Vec<Complex32>,
    /// That of the previous trace.
    time_shift: TimeShift,
}

impl TraceTransformer {
    /// Plans the FFT of `band`.
    pub fn new(band: &FrequencyBand) -> Self {
        let fft = RealFftPlanner::new().plan_fft_forward(band.length);
        Self {
            band: band.clone(),
            padded: fft.make_input_vec(),
            spectrum: fft.make_output_vec(),
            scratch: fft.make_scratch_vec(),
            time_shift: TimeShift::default(),
            fft,
        }
    }

    /// Adds `bins` of the spectrum of `trace`, whose first sample is at `start_seconds`, to `sums`.
    pub fn accumulate_spectrum(
        &mut self,
        trace: &[f32],
        start_seconds: f64,
        bins: Range<usize>,
        sums: &mut [Complex32],
    ) {
        if self.time_shift.start_seconds != start_seconds || self.time_shift.bins != bins {
            self.time_shift = TimeShift::new(&self.band, start_seconds, bins.clone());
        }
        self.padded[..trace.len()].copy_from_slice(trace);
        self.padded[trace.len()..].fill(0.0);
        self.fft
            .process_with_scratch(&mut self.padded, &mut self.spectrum, &mut self.scratch)
            .expect("the buffer lengths match the FFT plan");
        let shifted = self.spectrum[bins].iter().zip(&self.time_shift.factors);
        for (sum, (value, factor)) in sums.iter_mut().zip(shifted) {
            *sum += value * factor;
        }
    }
}
