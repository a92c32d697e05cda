//! The fraction of each channel's variance that is power-line noise.

use std::array::from_fn;
use std::f64::consts::TAU;

/// The power-line frequencies that are tested.
pub const LINE_FREQUENCIES_HZ: [f64; 2] = [50.0, 60.0];
/// The variance fraction above which line noise is reported. If two channels both have this
/// fraction, the noise alone can give them a correlation of the same value.
pub const LINE_NOISE_WARNING_FRACTION: f64 = 0.1;

/// A sine and a cosine for each line frequency.
const BASIS_COUNT: usize = 2 * LINE_FREQUENCIES_HZ.len();

/// Projects each channel onto the line frequencies, over one interval of time.
///
/// The interval should contain a whole number of cycles of both frequencies. Frames may be skipped:
/// that aliases the noise, but does not change its fraction of the variance.
pub struct LineNoiseEstimator {
    frame_count: f64,
    /// The sums below are of differences from this frame, which removes any large DC offset.
    first_frame: Vec<f64>,
    sums: Vec<f64>,
    squares: Vec<f64>,
    /// Dot products, indexed by basis function and then by channel.
    projections: [Vec<f64>; BASIS_COUNT],
    basis_sums: [f64; BASIS_COUNT],
}

impl LineNoiseEstimator {
    /// Creates an estimator that has seen no frames.
    pub fn new(channel_count: usize) -> Self {
        Self {
            frame_count: 0.0,
            first_frame: vec![0.0; channel_count],
            sums: vec![0.0; channel_count],
            squares: vec![0.0; channel_count],
            projections: from_fn(|_| vec![0.0; channel_count]),
            basis_sums: [0.0; BASIS_COUNT],
        }
    }

    /// Adds the frame sampled at `time_seconds`. Overwrites `frame`.
    pub fn add_frame(&mut self, time_seconds: f64, frame: &mut [f64]) {
        if self.frame_count == 0.0 {
            self.first_frame.copy_from_slice(frame);
        }
        self.frame_count += 1.0;
        for (sample, first) in frame.iter_mut().zip(&self.first_frame) {
            *sample -= first;
        }
        for ((sum, square), sample) in self.sums.iter_mut().zip(&mut self.squares).zip(&*frame) {
            *sum += sample;
            *square += sample * sample;
        }
        let basis = LINE_FREQUENCIES_HZ
            .map(|frequency| <[f64; 2]>::from((TAU * frequency * time_seconds).sin_cos()));
        for (index, &basis_value) in basis.as_flattened().iter().enumerate() {
            for (projection, sample) in self.projections[index].iter_mut().zip(&*frame) {
                *projection += sample * basis_value;
            }
            self.basis_sums[index] += basis_value;
        }
    }

    /// Returns the fraction of the channel's variance at each of [`LINE_FREQUENCIES_HZ`], or `None`
    /// if the channel is flat or not finite.
    pub fn compute_variance_fractions(&self, channel: usize) -> Option<[f64; 2]> {
        let sum = self.sums[channel];
        let energy = self.squares[channel] - sum * sum / self.frame_count;
        if !energy.is_finite() || energy <= 0.0 {
            return None;
        }
        let mean = sum / self.frame_count;
        let basis_power = |index: usize| {
            (self.projections[index][channel] - mean * self.basis_sums[index]).powi(2)
        };
        Some(from_fn(|frequency_index| {
            let power = basis_power(2 * frequency_index) + basis_power(2 * frequency_index + 1);
            (2.0 * power / self.frame_count / energy).min(1.0)
        }))
    }
}
