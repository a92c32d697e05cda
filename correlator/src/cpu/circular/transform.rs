//! A long transform whose inverse is evaluated at only a few lags.
//!
//! A series is a polynomial in `z`. Modulo `z^M + 1`, where `M` is at least twice the window length
//! `N`, the coefficient of `z^lag` in `x(1/z) y(z) (1 + z^N)` is the circular cross-correlation of
//! `x` and `y`. The last factor is the *wrapping factor*.
//!
//! With `P` as the FFT size, `z^M + 1` is the product of `z^P - c` over the `M / P` roots `c` of -1.
//! The roots come in conjugate pairs, so real series need only half of them. Each SIMD lane of each
//! *slice* has one root. A spectrum is computed in three steps:
//!
//! 1. The remainder modulo `z^P - c` is the sum of the series' segments of `P` samples, weighted
//!    with the *powers* of `c`.
//! 2. The *twist* multiplies coefficient `p` by `t^p`, where `i t^P = c`. That changes the modulus
//!    to `z^P - i`.
//! 3. The FFT evaluates the result.
//!
//! The inverse undoes step 3 for all coefficients, but steps 2 and 1 only for the requested lags.

use std::f64::consts::{FRAC_PI_2, PI};

use bytemuck::{Zeroable, zeroed_vec};
use corral_simd::batched_fft::{ComplexVector, Fft, RealVector, compute_phasor};
use corral_simd::{LANES, RegisterOps, SimdKernel};
use wide::f32x4;

use super::plan::CircularPlan;

/// The real parts and the imaginary parts of a [`ComplexVector`], in `f64`.
#[derive(Zeroable)]
#[repr(C, align(64))]
struct PreciseVector([[f64; LANES]; 2]);

/// The tables of the transform.
pub struct Transform {
    plan: CircularPlan,
    fft: Fft,
    /// Indexed by slice, and then by coefficient.
    twists: Vec<ComplexVector>,
    /// Indexed by slice, and then by segment.
    powers: Vec<ComplexVector>,
    /// The same in `f64`, so that the error of step 1 does not grow with the number of segments.
    precise_powers: Vec<PreciseVector>,
}

impl Transform {
    pub fn new(plan: CircularPlan) -> Self {
        let root_count = (2 * LANES * plan.slice_count) as f64;
        let mut twists = Vec::with_capacity(plan.spectrum_len());
        let mut precise_powers = Vec::with_capacity(plan.slice_count * plan.segment_count());
        for slice in 0..plan.slice_count {
            let root_angles: [f64; LANES] = std::array::from_fn(|lane| {
                PI * (2 * (slice * LANES + lane) + 1) as f64 / root_count
            });
            let twist_angles = root_angles.map(|angle| (angle - FRAC_PI_2) / plan.fft_size as f64);
            for exponent in 0..plan.fft_size {
                twists.push(round_vector(&compute_powers(twist_angles, exponent)));
            }
            for exponent in 0..plan.segment_count() {
                precise_powers.push(compute_powers(root_angles, exponent));
            }
        }
        Self {
            plan,
            fft: Fft::new(plan.fft_size),
            twists,
            powers: precise_powers.iter().map(round_vector).collect(),
            precise_powers,
        }
    }
}

/// Raises the phasor of each of `angles` to `exponent`.
fn compute_powers(angles: [f64; LANES], exponent: usize) -> PreciseVector {
    let phasors = angles.map(|angle| compute_phasor(angle * exponent as f64));
    PreciseVector([phasors.map(|[re, _]| re), phasors.map(|[_, im]| im)])
}

#[inline(always)]
fn round_vector(PreciseVector([re, im]): &PreciseVector) -> ComplexVector {
    let mut rounded = ComplexVector::zeroed();
    for lane in 0..LANES {
        rounded.re[lane] = re[lane] as f32;
        rounded.im[lane] = im[lane] as f32;
    }
    rounded
}

/// The SIMD kernel that computes the spectrum of one series.
pub struct ForwardTransform<'a> {
    pub transform: &'a Transform,
    /// At most `frame_count + 1` samples.
    pub series: &'a [f32],
    pub spectrum: &'a mut [ComplexVector],
}

impl SimdKernel for ForwardTransform<'_> {
    #[inline(always)]
    fn run<S: RegisterOps>(self, simd: S) {
        let transform = self.transform;
        let fft_size = transform.plan.fft_size;
        let segment_count = transform.plan.segment_count();
        // Indexed by coefficient, and then by segment.
        let mut transposed = vec![0.0; fft_size * segment_count];
        for (segment, samples) in self.series.chunks(fft_size).enumerate() {
            for (coefficient, &sample) in samples.iter().enumerate() {
                transposed[coefficient * segment_count + segment] = f64::from(sample);
            }
        }
        for (slice, points) in self.spectrum.chunks_exact_mut(fft_size).enumerate() {
            let powers = &transform.precise_powers[slice * segment_count..][..segment_count];
            for (coefficient, samples) in transposed.chunks_exact(segment_count).enumerate() {
                let remainder = round_vector(&sum_weighted_samples(samples, powers));
                let twist = &transform.twists[slice * fft_size + coefficient];
                for part in 0..S::REGISTERS_PER_VECTOR {
                    let twisted = remainder
                        .load_part(simd, part)
                        .mul(twist.load_part(simd, part));
                    points[coefficient].store_part(part, twisted);
                }
            }
            transform.fft.compute_forward(simd, points);
        }
    }
}

#[inline(always)]
fn sum_weighted_samples(samples: &[f64], weights: &[PreciseVector]) -> PreciseVector {
    let mut sums = PreciseVector::zeroed();
    for (sample, weight) in samples.iter().zip(weights) {
        for (sum, weight) in sums
            .0
            .as_flattened_mut()
            .iter_mut()
            .zip(weight.0.as_flattened())
        {
            *sum += sample * weight;
        }
    }
    sums
}

/// The SIMD kernel that multiplies a conjugated spectrum by the wrapping factor.
pub struct RowFactor<'a> {
    pub spectrum: &'a [ComplexVector],
    pub wrapping_factor: &'a [ComplexVector],
    pub row_factor: &'a mut [ComplexVector],
}

impl SimdKernel for RowFactor<'_> {
    #[inline(always)]
    fn run<S: RegisterOps>(self, simd: S) {
        let operands = self.wrapping_factor.iter().zip(self.spectrum);
        for (product, (factor, value)) in self.row_factor.iter_mut().zip(operands) {
            for part in 0..S::REGISTERS_PER_VECTOR {
                let value = value.load_part(simd, part);
                product.store_part(part, factor.load_part(simd, part).mul_conjugate(value));
            }
        }
    }
}

/// The buffers of [`InverseTransform`].
pub struct InverseBuffers {
    points: Vec<ComplexVector>,
    /// For each lag, each lane's sum over the slices.
    lane_sums: Vec<RealVector>,
}

impl InverseBuffers {
    pub fn new(plan: CircularPlan, lag_count: usize) -> Self {
        Self {
            points: zeroed_vec(plan.fft_size),
            lane_sums: zeroed_vec(lag_count),
        }
    }
}

/// The SIMD kernel that estimates one pair's circular cross-correlation at each of `lags`.
pub struct InverseTransform<'a> {
    pub transform: &'a Transform,
    pub row_factor: &'a [ComplexVector],
    pub column_spectrum: &'a [ComplexVector],
    pub lags: &'a [u32],
    pub buffers: &'a mut InverseBuffers,
    pub estimates: &'a mut [f32],
}

impl SimdKernel for InverseTransform<'_> {
    #[inline(always)]
    fn run<S: RegisterOps>(self, simd: S) {
        let transform = self.transform;
        let plan = transform.plan;
        let fft_size = plan.fft_size;
        let fft_exponent = fft_size.ilog2();
        let points = &mut self.buffers.points[..fft_size];
        let lane_sums = &mut self.buffers.lane_sums[..];
        lane_sums.fill([0.0; LANES]);
        for (slice, powers) in transform.powers.chunks(plan.segment_count()).enumerate() {
            let start = slice * fft_size;
            let operands = self.row_factor[start..]
                .iter()
                .zip(&self.column_spectrum[start..]);
            for (point, (row, column)) in points.iter_mut().zip(operands) {
                for part in 0..S::REGISTERS_PER_VECTOR {
                    let product = row.load_part(simd, part).mul(column.load_part(simd, part));
                    point.store_part(part, product);
                }
            }
            transform.fft.compute_inverse(simd, points);

            let twists = &transform.twists[start..][..fft_size];
            for (&lag, sums) in self.lags.iter().zip(lane_sums.iter_mut()) {
                let coefficient = lag as usize & (fft_size - 1);
                let power = &powers[lag as usize >> fft_exponent];
                for part in 0..S::REGISTERS_PER_VECTOR {
                    let twist = twists[coefficient].load_part(simd, part);
                    let weight = twist.mul(power.load_part(simd, part));
                    let value = points[coefficient].load_part(simd, part);
                    // The real part of `value` times the conjugate of `weight`.
                    let mut sum = simd.load_register(sums, part);
                    sum = simd.add_product(sum, value.re, weight.re);
                    sum = simd.add_product(sum, value.im, weight.im);
                    simd.store_register(sums, part, sum);
                }
            }
        }
        let scale = ((LANES * plan.spectrum_len()) as f64).recip() as f32;
        for (estimate, sums) in self.estimates.iter_mut().zip(lane_sums) {
            *estimate = scale * sum_lanes(*sums);
        }
    }
}

/// Adds the lanes as a binary tree.
#[inline(always)]
fn sum_lanes(vector: RealVector) -> f32 {
    let [a, b, c, d]: [f32x4; 4] = bytemuck::cast(vector);
    let [w, x, y, z] = ((a + c) + (b + d)).to_array();
    (w + y) + (x + z)
}
