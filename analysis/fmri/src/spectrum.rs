//! Features of a time series' periodogram.

use std::ops::RangeInclusive;
use std::sync::Arc;

use corral_simd::FftPlanner;
use realfft::RealToComplex;
use realfft::num_complex::Complex;

/// Keeps a frequency at the edge of the fALFF band inside it, despite rounding.
const BAND_TOLERANCE_HZ: f64 = 1e-9;
const FALFF_BAND_HZ: RangeInclusive<f64> = (0.01 - BAND_TOLERANCE_HZ)..=(0.08 + BAND_TOLERANCE_HZ);

/// The spectral features of one series. `Feature` defines them.
#[derive(Default)]
pub struct SpectralFeatures {
    pub peak_frequency_hz: f64,
    pub peak_fraction: f64,
    pub centroid_hz: f64,
    pub entropy: f64,
    pub falff: f64,
}

/// An FFT plan and its buffers, for series of one length.
pub struct Periodogram {
    fft: Arc<dyn RealToComplex<f64>>,
    bins: Vec<Complex<f64>>,
    scratch: Vec<Complex<f64>>,
    /// The power in each bin above 0 Hz.
    powers: Vec<f64>,
    bin_width_hz: f64,
}

impl Periodogram {
    pub fn new(sample_count: usize, interval_seconds: f64) -> Self {
        let fft = FftPlanner::default().plan_fft_forward(sample_count);
        Self {
            bins: fft.make_output_vec(),
            scratch: fft.make_scratch_vec(),
            powers: Vec::new(),
            bin_width_hz: 1.0 / (sample_count as f64 * interval_seconds),
            fft,
        }
    }

    /// Returns the features of `series`, which the FFT overwrites.
    #[inline(always)]
    pub fn compute_features(&mut self, series: &mut [f64]) -> SpectralFeatures {
        self.fft
            .process_with_scratch(series, &mut self.bins, &mut self.scratch)
            .expect("the buffer lengths match the FFT plan");
        self.powers.clear();
        self.powers
            .extend(self.bins[1..].iter().map(Complex::norm_sqr));
        // The Nyquist bin is the only one that does not also represent a negative frequency.
        if series.len().is_multiple_of(2)
            && let Some(nyquist_power) = self.powers.last_mut()
        {
            *nyquist_power /= 2.0;
        }

        let inverse_total_power = self.powers.iter().sum::<f64>().recip();
        let mut features = SpectralFeatures::default();
        let mut band_amplitude = 0.0;
        let mut total_amplitude = 0.0;
        for (bin, power) in (1..).zip(&self.powers) {
            let frequency_hz = f64::from(bin) * self.bin_width_hz;
            let fraction = power * inverse_total_power;
            if fraction > features.peak_fraction {
                features.peak_frequency_hz = frequency_hz;
                features.peak_fraction = fraction;
            }
            features.centroid_hz += frequency_hz * fraction;
            // Single precision is enough for the logarithm and the root, and is faster.
            let fraction_f32 = (fraction as f32).max(f32::MIN_POSITIVE);
            features.entropy -= fraction * f64::from(fraction_f32.ln());
            let amplitude = f64::from(fraction_f32.sqrt());
            total_amplitude += amplitude;
            if FALFF_BAND_HZ.contains(&frequency_hz) {
                band_amplitude += amplitude;
            }
        }
        features.entropy /= (self.powers.len() as f64).ln();
        features.falff = band_amplitude / total_amplitude;
        features
    }
}
