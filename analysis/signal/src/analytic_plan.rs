//! The FIR filters that give the analytic signal, and the blocks in which they are applied.
//!
//! The ideal Hilbert transformer's taps decay only as 1/n, so they are truncated by a Kaiser window.
//! The gain is then within about 1e-6 of 1, except within `2 / margin_frames` cycles per sample of
//! 0 Hz and of the Nyquist frequency, where it falls to 0.

use std::f64::consts::{FRAC_1_PI, FRAC_2_PI};

use corral_simd::batched_fft::ComplexVector;
use serde::{Deserialize, Serialize};

const KAISER_BETA: f64 = 12.0;
/// The margin, in cycles of the distance from a cutoff to 0 Hz or to the Nyquist frequency.
const STOPBAND_MARGIN_CYCLES: f64 = 10.0;
/// The margin of a signal that has only a low-pass filter, in cycles of its cutoff.
const LOWPASS_MARGIN_CYCLES: f64 = 100.0;
/// The shortest margin of a signal whose spectrum reaches 0 Hz or the Nyquist frequency.
const BROADBAND_MARGIN_FRAMES: f64 = 2048.0;
const MIN_FFT_SIZE: u64 = 2048;
/// Beyond this margin, a shorter FFT saves memory at the cost of more overlap.
const LONG_MARGIN_FRAMES: u64 = 1 << 15;

/// The dimensions of an [`AnalyticTransform`](crate::AnalyticTransform).
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct AnalyticPlan {
    /// The number of input frames on each side that affect an output frame.
    pub margin_frames: u64,
    /// The number of real samples in the FFT of a block and its margins. A power of two.
    fft_size: u64,
    /// Whether both filters cancel an offset and a linear trend, which are not amplitude.
    pub(crate) removes_offset: bool,
}

impl AnalyticPlan {
    /// Plans the transform of a signal that was filtered at these cutoffs, in cycles per sample.
    pub fn new(highpass: Option<f64>, lowpass: Option<f64>) -> Self {
        let low_edge_margin = match (highpass, lowpass) {
            (Some(cutoff), _) => STOPBAND_MARGIN_CYCLES / cutoff,
            (None, Some(cutoff)) => BROADBAND_MARGIN_FRAMES.max(LOWPASS_MARGIN_CYCLES / cutoff),
            (None, None) => BROADBAND_MARGIN_FRAMES,
        };
        let high_edge_margin = match lowpass {
            Some(cutoff) if cutoff < 0.5 => {
                BROADBAND_MARGIN_FRAMES.min(STOPBAND_MARGIN_CYCLES / (0.5 - cutoff))
            }
            _ => BROADBAND_MARGIN_FRAMES,
        };
        let margin_frames = low_edge_margin.max(high_edge_margin).round() as u64;
        let min_margins_per_fft = if margin_frames > LONG_MARGIN_FRAMES {
            3
        } else {
            5
        };
        Self {
            margin_frames,
            fft_size: MIN_FFT_SIZE.max((min_margins_per_fft * margin_frames).next_power_of_two()),
            removes_offset: highpass.is_none(),
        }
    }

    /// The largest number of frames that one transform outputs.
    pub fn block_frames(self) -> u64 {
        self.fft_size - 2 * self.margin_frames
    }

    /// Estimates the memory of a transform whose input has at most `frame_count` frames.
    pub fn estimate_memory_bytes(self, frame_count: u64) -> u64 {
        // Two spectra. The gains and the FFT's tables are smaller than half of a third.
        self.choose_fft_size(frame_count) / 2 * (5 * size_of::<ComplexVector>() as u64 / 2)
    }

    /// Returns the FFT size for an input of `frame_count` frames. A smaller FFT than the usual one
    /// has room for every tap that connects two of those frames.
    pub(crate) fn choose_fft_size(self, frame_count: u64) -> u64 {
        2 * frame_count.min(self.fft_size / 2).next_power_of_two()
    }

    /// Returns the taps at `lag`, which is at most the margin. The first is of the even filter that
    /// subtracts the moving average, and the second of the odd Hilbert transformer.
    pub(crate) fn compute_taps(self, lag: u64) -> [f64; 2] {
        let margin = self.margin_frames as f64;
        let position = lag as f64 / margin;
        let weight = compute_bessel_i0(KAISER_BETA * (1.0 - position * position).sqrt());
        // The integral of the weights, in closed form.
        let weight_sum = 2.0 * margin * libm::sinh(KAISER_BETA) / KAISER_BETA;
        let in_phase = f64::from(lag == 0) - weight / weight_sum;
        let mut ideal_tap = if lag % 2 == 1 {
            FRAC_2_PI / lag as f64
        } else {
            0.0
        };
        if self.removes_offset {
            // This cancels the response to a linear trend. The weights' variance has a closed form.
            let variance = (libm::tanh(KAISER_BETA).recip() - KAISER_BETA.recip()) / KAISER_BETA;
            ideal_tap -= FRAC_1_PI * position / (variance * margin);
        }
        [
            in_phase,
            ideal_tap * weight / compute_bessel_i0(KAISER_BETA),
        ]
    }
}

/// Returns the modified Bessel function I₀ of `x`, which is at most [`KAISER_BETA`].
fn compute_bessel_i0(x: f64) -> f64 {
    let mut term = 1.0;
    let mut sum = 1.0;
    for index in 1..28 {
        term *= x * x / f64::from(4 * index * index);
        sum += term;
    }
    sum
}
