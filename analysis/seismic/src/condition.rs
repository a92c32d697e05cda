//! Trace conditioning: band-pass, deghosting, wavelet deconvolution, resampling and gain.
//!
//! The filters are combined into one frequency response. Resampling is an inverse FFT of another
//! length.

use std::f64::consts::TAU;
use std::sync::Arc;

use corral_simd::FftPlanner;
use realfft::num_complex::Complex64;
use realfft::{ComplexToReal, RealToComplex};
use serde::{Deserialize, Serialize};

/// In metres per second.
const WATER_VELOCITY: f64 = 1500.0;
/// Keeps the inverse of a filter finite at its notches.
const REGULARISATION: f64 = 0.01;
/// The fraction of the output's Nyquist frequency at which the anti-alias filter starts to fall.
const ANTI_ALIAS_FRACTION: f64 = 0.8;

/// The most input or output samples in the shortest time that spans a whole number of both.
const MAX_RESAMPLING_PERIOD: u32 = 1 << 16;
/// A number of samples counts as whole if it is this close to an integer.
const WHOLE_SAMPLE_TOLERANCE: f64 = 1e-6;

/// The filters to apply to each trace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TraceFilters {
    /// The four corner frequencies of a trapezoidal band-pass filter, in Hz.
    pub band: Option<[f64; 4]>,
    /// Each sample is multiplied by its time to this power.
    pub gain: Option<f64>,
    /// The receivers' depth below the sea surface, for removing the receiver ghost.
    pub ghost_depth: Option<f64>,
    /// A wavelet to deconvolve. It starts at time 0, and has the input's sample interval.
    pub wavelet: Option<Vec<f64>>,
}

/// Applies [`TraceFilters`] to traces of one length, and resamples them.
pub struct TraceConditioner {
    /// `None` if there is nothing to do in the frequency domain.
    filter: Option<FrequencyFilter>,
    gain_exponent: Option<f64>,
    /// The length of a conditioned trace.
    pub output_sample_count: usize,
    output_interval_seconds: f64,
}

impl TraceConditioner {
    /// Creates a conditioner for traces of `sample_count` samples. The input and output sample
    /// intervals are in microseconds. Returns `None` if their ratio is not a simple fraction, which
    /// that of two whole intervals of up to 65,536 µs always is.
    pub fn new(
        filters: &TraceFilters,
        sample_count: usize,
        [input_interval, output_interval]: [f64; 2],
    ) -> Option<Self> {
        let period = find_resampling_period(input_interval / output_interval)?;
        let needs_fft = input_interval != output_interval
            || filters.band.is_some()
            || filters.ghost_depth.is_some()
            || filters.wavelet.is_some();
        Some(Self {
            filter: needs_fft.then(|| {
                FrequencyFilter::new(
                    filters,
                    sample_count,
                    period,
                    input_interval,
                    output_interval,
                )
            }),
            gain_exponent: filters.gain,
            output_sample_count: Self::count_output_samples(
                sample_count,
                [input_interval, output_interval],
            ),
            output_interval_seconds: output_interval * 1e-6,
        })
    }

    /// Returns the length of a trace of `sample_count` samples after resampling.
    pub fn count_output_samples(
        sample_count: usize,
        [input_interval, output_interval]: [f64; 2],
    ) -> usize {
        let last_index = (sample_count - 1) as f64 * input_interval / output_interval;
        (last_index + 1.0 + WHOLE_SAMPLE_TOLERANCE) as usize
    }

    /// Conditions a `trace` whose first sample is at `start_seconds`.
    pub fn condition_trace(&self, mut trace: Vec<f64>, start_seconds: f64) -> Vec<f64> {
        if let Some(filter) = &self.filter {
            trace = filter.filter_trace(trace);
        }
        trace.resize(self.output_sample_count, 0.0);
        if let Some(exponent) = self.gain_exponent {
            for (index, sample) in (0..).zip(&mut trace) {
                let time = start_seconds + f64::from(index) * self.output_interval_seconds;
                *sample *= time.max(0.0).powf(exponent);
            }
        }
        trace
    }
}

/// Returns the fewest input samples that span a whole number of output samples.
fn find_resampling_period(outputs_per_input: f64) -> Option<usize> {
    let period = (1..=MAX_RESAMPLING_PERIOD).find(|&count| {
        let output_count = f64::from(count) * outputs_per_input;
        let nearest_count = output_count
            .round()
            .clamp(1.0, MAX_RESAMPLING_PERIOD.into());
        (output_count - nearest_count).abs() < WHOLE_SAMPLE_TOLERANCE
    })?;
    Some(period as usize)
}

/// A forward FFT at the input's interval, a response, and an inverse FFT at the output's interval.
struct FrequencyFilter {
    forward: Arc<dyn RealToComplex<f64>>,
    inverse: Arc<dyn ComplexToReal<f64>>,
    /// A factor for each bin of `inverse`.
    response: Vec<Complex64>,
}

impl FrequencyFilter {
    /// The intervals are in microseconds.
    fn new(
        filters: &TraceFilters,
        sample_count: usize,
        period: usize,
        input_interval: f64,
        output_interval: f64,
    ) -> Self {
        // Both transforms must span the same time, so the forward length is a multiple of `period`.
        let min_length = sample_count.max(filters.wavelet.as_ref().map_or(0, Vec::len));
        let length = 2 * period * min_length.div_ceil(period).next_power_of_two();
        let mut planner = FftPlanner::default();
        let forward = planner.plan_fft_forward(length);
        let outputs_per_period =
            (period as f64 * input_interval / output_interval).round() as usize;
        let inverse = planner.plan_fft_inverse(length / period * outputs_per_period);

        let wavelet_spectrum = filters
            .wavelet
            .clone()
            .map_or_default(|wavelet| compute_spectrum(&*forward, wavelet));
        let wavelet_peak = wavelet_spectrum
            .iter()
            .map(|bin| bin.norm())
            .fold(f64::MIN_POSITIVE, f64::max);
        let nyquist_hz = 0.5e6 / output_interval;
        let anti_alias_band = [0.0, 0.0, ANTI_ALIAS_FRACTION * nyquist_hz, nyquist_hz];

        let compute_response = |bin: usize| {
            let frequency_hz = bin as f64 * 1e6 / (length as f64 * input_interval);
            let mut deconvolution = Complex64::ONE;
            if let Some(depth) = filters.ghost_depth {
                let phase = -2.0 * TAU * frequency_hz * depth / WATER_VELOCITY;
                deconvolution *= invert_response(1.0 - Complex64::cis(phase));
            }
            if let Some(wavelet_bin) = wavelet_spectrum.get(bin) {
                deconvolution *= invert_response(wavelet_bin / wavelet_peak);
            }
            let mut band_gain = 1.0;
            if let Some(band) = filters.band {
                band_gain *= evaluate_trapezoid(band, frequency_hz);
            }
            if output_interval > input_interval {
                band_gain *= evaluate_trapezoid(anti_alias_band, frequency_hz);
            }
            // Upsampling splits the input's Nyquist bin into a positive and a negative frequency.
            let is_split = output_interval < input_interval && 2 * bin == length;
            let scale = if is_split { 0.5 } else { 1.0 } / length as f64;
            deconvolution * band_gain * scale
        };
        Self {
            response: (0..inverse.complex_len()).map(compute_response).collect(),
            forward,
            inverse,
        }
    }

    /// Returns the filtered and resampled trace, followed by padding.
    fn filter_trace(&self, trace: Vec<f64>) -> Vec<f64> {
        let mut spectrum = compute_spectrum(&*self.forward, trace);
        spectrum.resize(self.response.len(), Complex64::ZERO);
        for (bin, factor) in spectrum.iter_mut().zip(&self.response) {
            *bin *= factor;
        }
        // The inverse length is even, so its first and last bins must be real.
        spectrum[0].im = 0.0;
        spectrum[self.response.len() - 1].im = 0.0;
        let mut output = self.inverse.make_output_vec();
        self.inverse
            .process(&mut spectrum, &mut output)
            .expect("the buffer lengths match the FFT plan");
        output
    }
}

/// Pads `samples` with zeros to the length of `fft`, and transforms them.
fn compute_spectrum(fft: &dyn RealToComplex<f64>, mut samples: Vec<f64>) -> Vec<Complex64> {
    let mut spectrum = fft.make_output_vec();
    samples.resize(fft.len(), 0.0);
    fft.process(&mut samples, &mut spectrum)
        .expect("the buffer lengths match the FFT plan");
    spectrum
}

/// Returns the gain of a trapezoidal band-pass filter at `frequency`.
fn evaluate_trapezoid([low_stop, low_pass, high_pass, high_stop]: [f64; 4], frequency: f64) -> f64 {
    if frequency < low_stop || frequency > high_stop {
        0.0
    } else if frequency < low_pass {
        (frequency - low_stop) / (low_pass - low_stop)
    } else if frequency > high_pass {
        (high_stop - frequency) / (high_stop - high_pass)
    } else {
        1.0
    }
}

/// Returns the regularised reciprocal of `response`.
fn invert_response(response: Complex64) -> Complex64 {
    response.conj() / (response.norm_sqr() + REGULARISATION)
}
