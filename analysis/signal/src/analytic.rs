//! The analytic signal of a continuous recording, by overlap-save convolution of one panel of
//! channels at a time. Every instruction set gives the same bytes.

use std::array::from_fn;
use std::ops::Range;

use bytemuck::{Zeroable, zeroed_vec};
use corral_simd::batched_fft::{ComplexVector, Fft, RealVector};
use corral_simd::{Isa, LANES};

use crate::analytic_plan::AnalyticPlan;

const F32_EXPONENT_MASK: u32 = 0x7f80_0000;

/// One thread's buffers for computing analytic signals. They never affect a result.
pub struct AnalyticTransform {
    plan: AnalyticPlan,
    isa: Isa,
    /// For the latest FFT size.
    response: Option<FrequencyResponse>,
    /// Like `quadrature`, it has the first half of the frames in its real parts, and the second half
    /// in its imaginary parts.
    in_phase: Vec<ComplexVector>,
    quadrature: Vec<ComplexVector>,
}

/// The analytic signal of one panel.
pub struct AnalyticSignal<'a> {
    in_phase: &'a [ComplexVector],
    quadrature: &'a [ComplexVector],
    isa: Isa,
    /// The power of two that converts each lane to the unit of the input.
    pub units: RealVector,
}

/// The gains of the plan's two filters at each bin of an FFT, divided by the number of bins.
struct FrequencyResponse {
    fft: Fft,
    /// The in-phase filter's real gain, and the Hilbert transformer's imaginary gain.
    gains: Vec<[f32; 2]>,
}

impl AnalyticTransform {
    /// Allocates nothing until the first panel is transformed.
    pub fn new(plan: AnalyticPlan, isa: Isa) -> Self {
        Self {
            plan,
            isa,
            response: None,
            in_phase: Vec::new(),
            quadrature: Vec::new(),
        }
    }

    /// Transforms `samples`, which are a block of at most [`AnalyticPlan::block_frames`] and its
    /// margins. The result is valid only within the block.
    ///
    /// A margin is shorter only where the recording ends. The signal continues there with zeros or,
    /// if it has no high-pass filter, with the mean of `samples`.
    pub fn transform_panel(&mut self, samples: &[RealVector]) -> AnalyticSignal<'_> {
        let Self {
            plan,
            isa,
            response,
            in_phase,
            quadrature,
        } = self;
        let bin_count = plan.choose_fft_size(samples.len() as u64) as usize / 2;
        response.take_if(|response| response.gains.len() != bin_count);
        let FrequencyResponse { fft, gains } =
            response.get_or_insert_with(|| FrequencyResponse::new(*plan, bin_count, *isa));
        in_phase.resize(bin_count, ComplexVector::zeroed());
        quadrature.resize(bin_count, ComplexVector::zeroed());

        let mut units = [1.0; LANES];
        isa.dispatch_simd(
            #[inline(always)]
            || units = load_normalized_samples(samples, plan.removes_offset, quadrature),
        );
        if !plan.removes_offset {
            in_phase.copy_from_slice(quadrature);
        }
        fft.run_forward(quadrature, *isa);
        isa.dispatch_simd(
            #[inline(always)]
            || apply_gains(gains, plan.removes_offset, in_phase, quadrature),
        );
        fft.run_inverse(quadrature, *isa);
        if plan.removes_offset {
            fft.run_inverse(in_phase, *isa);
        }
        AnalyticSignal {
            in_phase,
            quadrature,
            isa: *isa,
            units,
        }
    }
}

impl AnalyticSignal<'_> {
    /// Returns the real and the imaginary part, in [`Self::units`], at `frame` of the transformed
    /// samples.
    #[inline(always)]
    pub fn get_value(&self, frame: usize) -> [&RealVector; 2] {
        match frame.checked_sub(self.in_phase.len()) {
            None => [&self.in_phase[frame].re, &self.quadrature[frame].re],
            Some(index) => [&self.in_phase[index].im, &self.quadrature[index].im],
        }
    }

    /// Writes the real `part`, which is 0, or the imaginary one at each of `frames` to `output`, in the
    /// unit of the input.
    pub fn write_part(&self, part: usize, frames: Range<usize>, output: &mut [RealVector]) {
        for (frame, target) in frames.zip(output) {
            let value = self.get_value(frame)[part];
            *target = from_fn(|lane| value[lane] * self.units[lane]);
        }
    }

    /// Writes the magnitude at each of `frames` to `envelopes`, in the unit of the input.
    pub fn write_envelopes(&self, frames: Range<usize>, envelopes: &mut [RealVector]) {
        let units = self.units;
        self.isa.dispatch_simd(
            #[inline(always)]
            || {
                for (frame, envelope) in frames.zip(envelopes) {
                    let [&(mut re), im] = self.get_value(frame);
                    for lane in 0..LANES {
                        re[lane] = (re[lane] * re[lane] + im[lane] * im[lane]).sqrt() * units[lane];
                    }
                    *envelope = re;
                }
            },
        );
    }
}

impl FrequencyResponse {
    fn new(plan: AnalyticPlan, bin_count: usize, isa: Isa) -> Self {
        // Lane 0 has the in-phase filter, and lane 1 the Hilbert transformer. The FFT's convolution
        // is negacyclic, so the taps at negative lags wrap around with the opposite sign.
        let mut points: Vec<ComplexVector> = zeroed_vec(bin_count);
        for lag in 0..bin_count.min(plan.margin_frames as usize + 1) {
            let [even_tap, odd_tap] = plan.compute_taps(lag as u64).map(|tap| tap as f32);
            points[lag].re[..2].copy_from_slice(&[even_tap, odd_tap]);
            if lag > 0 {
                points[bin_count - lag].im[..2].copy_from_slice(&[-even_tap, odd_tap]);
            }
        }
        let fft = Fft::new(bin_count);
        fft.run_forward(&mut points, isa);
        let scale = (bin_count as f32).recip();
        let gains = points
            .iter()
            .map(|point| [point.re[0] * scale, point.im[1] * scale])
            .collect();
        Self { fft, gains }
    }
}

/// Fills `points` with `samples`, minus their mean if `removes_offset`, and then with zeros. Each lane
/// is divided by a power of two, so that its squares neither overflow nor underflow. Returns those.
#[inline(always)]
fn load_normalized_samples(
    samples: &[RealVector],
    removes_offset: bool,
    points: &mut [ComplexVector],
) -> RealVector {
    let mut sums = [0.0; LANES];
    let mut exponent_bits = [0; LANES];
    for vector in samples {
        for lane in 0..LANES {
            sums[lane] += f64::from(vector[lane]);
        }
        for lane in 0..LANES {
            exponent_bits[lane] =
                exponent_bits[lane].max(vector[lane].to_bits() & F32_EXPONENT_MASK);
        }
    }
    let units = exponent_bits
        .map(|bits| f32::from_bits(bits).clamp(f32::MIN_POSITIVE, f32::MIN_POSITIVE.recip()));
    let scales = units.map(f32::recip);
    let mut offsets = [0.0; LANES];
    if removes_offset {
        offsets = from_fn(|lane| (sums[lane] / samples.len() as f64) as f32 * scales[lane]);
    }

    let bin_count = points.len();
    for (index, point) in points.iter_mut().enumerate() {
        point.re = normalize_vector(samples.get(index), &scales, &offsets);
        point.im = normalize_vector(samples.get(index + bin_count), &scales, &offsets);
    }
    units
}

/// Returns `vector * scales - offsets`, or zeros if there is no vector.
#[inline(always)]
fn normalize_vector(
    vector: Option<&RealVector>,
    scales: &RealVector,
    offsets: &RealVector,
) -> RealVector {
    let mut normalized = [0.0; LANES];
    if let Some(vector) = vector {
        for lane in 0..LANES {
            normalized[lane] = vector[lane] * scales[lane] - offsets[lane];
        }
    }
    normalized
}

/// Multiplies the spectrum in `quadrature` by the Hilbert transformer's gains. If `removes_offset`,
/// it also writes the spectrum times the other filter's gains to `in_phase`.
#[inline(always)]
fn apply_gains(
    gains: &[[f32; 2]],
    removes_offset: bool,
    in_phase: &mut [ComplexVector],
    quadrature: &mut [ComplexVector],
) {
    let outputs = in_phase.iter_mut().zip(quadrature);
    for (&[real_gain, imaginary_gain], (in_phase, quadrature)) in gains.iter().zip(outputs) {
        let ComplexVector { re, im } = *quadrature;
        if removes_offset {
            in_phase.re = scale_vector(re, real_gain);
            in_phase.im = scale_vector(im, real_gain);
        }
        quadrature.re = scale_vector(im, -imaginary_gain);
        quadrature.im = scale_vector(re, imaginary_gain);
    }
}

#[inline(always)]
fn scale_vector(mut vector: RealVector, factor: f32) -> RealVector {
    for value in &mut vector {
        *value *= factor;
    }
    vector
}

#[cfg(test)]
mod tests {
    use std::f64::consts::TAU;

    use super::*;

    /// Returns the frequency of each lane, from 0.04 to 0.19 cycles per sample.
    fn get_frequency(lane: usize) -> f64 {
        0.04 + 0.01 * lane as f64
    }

    /// Returns the largest distance of the analytic signal of `amplitude * (cos(ωt) + trend(t))` from
    /// `exp(iωt)`, over one block. Asserts that it is the same on every instruction set.
    fn measure_max_error(plan: AnalyticPlan, amplitude: f64, trend: fn(f64) -> f64) -> f64 {
        let margin = plan.margin_frames as usize;
        let block = margin..margin + plan.block_frames() as usize;
        let compute_phase = |frame: usize, lane| TAU * get_frequency(lane) * frame as f64;
        let compute_sample = |frame: usize, lane| {
            (amplitude * (compute_phase(frame, lane).cos() + trend(frame as f64))) as f32
        };
        let samples: Vec<RealVector> = (0..block.end + margin)
            .map(|frame| from_fn(|lane| compute_sample(frame, lane)))
            .collect();
        let mut max_error = 0.0_f64;
        let mut all_envelopes = Vec::new();
        for isa in Isa::list_available() {
            let mut transform = AnalyticTransform::new(plan, isa);
            let signal = transform.transform_panel(&samples);
            let mut envelopes = vec![[0.0; LANES]; block.len()];
            signal.write_envelopes(block.clone(), &mut envelopes);
            for (frame, envelope) in block.clone().zip(&envelopes) {
                let [re, im] = signal.get_value(frame);
                for (lane, &magnitude) in envelope.iter().enumerate() {
                    let scale = f64::from(signal.units[lane]) / amplitude;
                    let (sin, cos) = compute_phase(frame, lane).sin_cos();
                    let re_error = f64::from(re[lane]) * scale - cos;
                    let im_error = f64::from(im[lane]) * scale - sin;
                    max_error = max_error.max(re_error.hypot(im_error));
                    max_error = max_error.max((f64::from(magnitude) / amplitude - 1.0).abs());
                }
            }
            all_envelopes.push(envelopes);
        }
        assert!(all_envelopes.iter().all(|other| *other == all_envelopes[0]));
        max_error
    }

    #[test]
    fn cosine_becomes_a_complex_exponential_in_any_unit() {
        let plan = AnalyticPlan::new(Some(get_frequency(0)), Some(get_frequency(LANES)));
        for amplitude in [1e-30, 1.0, 1e30] {
            let error = measure_max_error(plan, amplitude, |_| 0.0);
            assert!(error < 3e-6, "error {error} at amplitude {amplitude}");
        }
    }

    #[test]
    fn offset_and_linear_trend_are_not_amplitude() {
        let error = measure_max_error(AnalyticPlan::new(None, None), 1.0, |time| 5.0 + time / 1e4);
        assert!(error < 1e-5, "error {error}");
    }

    #[test]
    fn impulse_in_a_short_recording_gives_the_ideal_taps_without_wrapping() {
        let mut transform =
            AnalyticTransform::new(AnalyticPlan::new(Some(1e-5), None), Isa::detect_fastest());
        for frame_count in [1, 2, 7, 64, 65] {
            let mut samples = vec![[0.0; LANES]; frame_count];
            samples[0][0] = 1.0;
            samples[frame_count - 1][1] = 1.0;
            let signal = transform.transform_panel(&samples);
            for lag in 0..frame_count {
                let expected = (lag % 2) as f32 * std::f32::consts::FRAC_2_PI / lag.max(1) as f32;
                let after_impulse = signal.get_value(lag)[1][0];
                let before_impulse = signal.get_value(frame_count - 1 - lag)[1][1];
                assert!((after_impulse - expected).abs() < 1e-6, "lag {lag}");
                assert!((before_impulse + expected).abs() < 1e-6, "lag -{lag}");
            }
        }
    }
}
