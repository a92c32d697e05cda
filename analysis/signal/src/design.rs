//! Design of Butterworth and notch filters as cascades of biquads (second-order sections).
//!
//! Frequencies are in cycles per sample, and must be strictly between 0 and 1/2.

use std::f64::consts::{PI, TAU};

use num_complex::Complex64;
use serde::{Deserialize, Serialize};

/// The relative amplitude to which a transient decays within a filter's margin.
const SETTLING_TOLERANCE: f64 = 1e-8;
/// A notch's center frequency divided by its bandwidth.
const NOTCH_QUALITY_FACTOR: f64 = 30.0;

/// The passband of a Butterworth filter, in cycles per sample.
#[derive(Clone, Copy, Debug)]
pub enum Band {
    /// Passes frequencies below the cutoff.
    LowPass(f64),
    /// Passes frequencies above the cutoff.
    HighPass(f64),
    /// Passes frequencies between the lower and the upper cutoff.
    BandPass(f64, f64),
}

/// The transfer function `(1 + b[0]/z + b[1]/z²) / (1 + a[0]/z + a[1]/z²)`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Biquad {
    pub b: [f64; 2],
    pub a: [f64; 2],
}

/// An IIR filter that is applied forward and backward, so that it has zero phase.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Filter {
    pub(crate) sections: Vec<Biquad>,
    /// The factor by which one pass through `sections` must be multiplied.
    pub(crate) gain: f64,
    order: usize,
    /// Whether the gain at 0 Hz is 1. Otherwise it is 0.
    pub passes_dc: bool,
    /// The number of input frames on each side that affect an output frame.
    pub margin_frames: u64,
}

/// The identity filter.
impl Default for Filter {
    fn default() -> Self {
        Self {
            sections: Vec::new(),
            gain: 1.0,
            order: 0,
            passes_dc: true,
            margin_frames: 0,
        }
    }
}

impl Filter {
    /// Appends a Butterworth filter, as designed by `scipy.signal.butter`.
    pub fn add_butterworth(&mut self, band: Band, order: usize) {
        let first_section = self.sections.len();
        // The analog prototype's poles: one of each conjugate pair, then the real pole of an odd
        // order.
        for pole_index in 0..order.div_ceil(2) {
            let pole =
                Complex64::cis(PI * (order + 2 * pole_index + 1) as f64 / (2 * order) as f64);
            let is_real = 2 * pole_index + 1 == order;
            match band {
                Band::LowPass(cutoff) => {
                    self.add_single_cutoff_section(pole, is_real, cutoff, -1.0)
                }
                Band::HighPass(cutoff) => {
                    self.add_single_cutoff_section(pole, is_real, cutoff, 1.0)
                }
                Band::BandPass(low, high) => self.add_band_pass_sections(pole, is_real, low, high),
            }
        }
        let unit_gain_frequency = match band {
            Band::LowPass(_) => 0.0,
            Band::HighPass(_) => 0.5,
            Band::BandPass(low, high) => (prewarp(low) * prewarp(high)).sqrt().atan() / PI,
        };
        self.gain /= compute_cascade_gain(&self.sections[first_section..], unit_gain_frequency);
        self.passes_dc &= matches!(band, Band::LowPass(_));
    }

    /// Appends a notch, as designed by `scipy.signal.iirnotch` with a quality factor of 30.
    pub fn add_notch(&mut self, frequency: f64) {
        let gain = 1.0 / (1.0 + (PI * frequency / NOTCH_QUALITY_FACTOR).tan());
        let cosine = (TAU * frequency).cos();
        let pole_center = gain * cosine;
        let pole_offset = Complex64::from(pole_center.powi(2) - (2.0 * gain - 1.0)).sqrt();
        self.add_section(
            [-2.0 * cosine, 1.0],
            [pole_center + pole_offset, pole_center - pole_offset],
            2,
        );
        self.gain *= gain;
    }

    /// The number of biquads.
    pub fn section_count(&self) -> usize {
        self.sections.len()
    }

    /// Returns the amplitude gain at `frequency` of the forward and backward passes together.
    pub fn compute_amplitude_response(&self, frequency: f64) -> f64 {
        (self.gain * compute_cascade_gain(&self.sections, frequency)).powi(2)
    }

    /// The number of frames by which `scipy.signal.sosfiltfilt` extends each end of a signal.
    pub(crate) fn padding_frames(&self) -> usize {
        3 * (self.order + 1)
    }

    /// Appends the section for one prototype pole. `zero` is -1 for low-pass and 1 for high-pass.
    fn add_single_cutoff_section(
        &mut self,
        prototype_pole: Complex64,
        is_real: bool,
        cutoff: f64,
        zero: f64,
    ) {
        let pole = apply_bilinear_transform(prototype_pole * prewarp(cutoff));
        if is_real {
            self.add_section([-zero, 0.0], [pole, Complex64::ZERO], 1);
        } else {
            self.add_section([-2.0 * zero, 1.0], [pole, pole.conj()], 2);
        }
    }

    /// Appends the sections for one prototype pole, which maps to two band-pass poles.
    fn add_band_pass_sections(
        &mut self,
        prototype_pole: Complex64,
        is_real: bool,
        low: f64,
        high: f64,
    ) {
        // One zero at z = 1 and one at z = -1.
        const NUMERATOR: [f64; 2] = [0.0, -1.0];
        let scaled_pole = prototype_pole * (prewarp(high) - prewarp(low)) / 2.0;
        let center_squared = prewarp(low) * prewarp(high);
        let root = (scaled_pole * scaled_pole - center_squared).sqrt();
        let poles = [1.0, -1.0].map(|sign| apply_bilinear_transform(scaled_pole + sign * root));
        if is_real {
            self.add_section(NUMERATOR, poles, 2);
        } else {
            for pole in poles {
                self.add_section(NUMERATOR, [pole, pole.conj()], 2);
            }
        }
    }

    /// Appends a biquad, and extends the margin to cover the decay of its slowest pole.
    fn add_section(&mut self, numerator: [f64; 2], poles: [Complex64; 2], order: usize) {
        let [first, second] = poles;
        self.sections.push(Biquad {
            b: numerator,
            a: [-(first + second).re, (first * second).re],
        });
        self.order += order;
        let pole_radius = first.norm().max(second.norm()).min(1.0 - f64::EPSILON);
        let decay_frames = (SETTLING_TOLERANCE.ln() / pole_radius.ln()) as u64;
        self.margin_frames = self
            .margin_frames
            .max(decay_frames)
            .max(self.padding_frames() as u64)
            + order as u64;
    }
}

/// Returns the analog frequency that the bilinear transform maps to `frequency`.
fn prewarp(frequency: f64) -> f64 {
    (PI * frequency).tan()
}

/// Maps a pole from the s-plane to the z-plane.
fn apply_bilinear_transform(pole: Complex64) -> Complex64 {
    (1.0 + pole) / (1.0 - pole)
}

/// Returns the magnitude of the frequency response of `sections`.
fn compute_cascade_gain(sections: &[Biquad], frequency: f64) -> f64 {
    let unit_delay = Complex64::cis(-TAU * frequency);
    let magnitude =
        |[first, second]: [f64; 2]| (1.0 + (first + second * unit_delay) * unit_delay).norm();
    sections
        .iter()
        .map(|section| magnitude(section.b) / magnitude(section.a))
        .product()
}
