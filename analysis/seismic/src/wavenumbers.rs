//! Filters in the horizontal wavenumber domain: Li's correction, and the source's angle limit.

use std::f32::consts::{PI, TAU};
use std::sync::Arc;

use corral_simd::Isa;
use rustfft::num_complex::Complex32;
use rustfft::{Fft, FftPlanner};

use crate::lanes::{ComplexLanes, LANES, RealLanes, compute_sin_cos};
use crate::stencil::Stencil;

/// The depth steps between two corrections. [`Axis::invert_diffraction`] hard-codes this power.
pub const STEPS_PER_CORRECTION: usize = 4;
/// The sine of 65°, beyond which the finite-difference operator is inaccurate.
const MAX_ANGLE_SINE: f32 = 0.906_307_8;
/// Extra elements after each lane's plane, which keep the planes in different cache sets.
const PLANE_PADDING: usize = 8;

/// The FFT plans and wavenumbers of one horizontal axis.
struct Axis {
    forward: Arc<dyn Fft<f32>>,
    inverse: Arc<dyn Fft<f32>>,
    /// The squared wavenumber of each bin.
    squared_wavenumbers: Vec<f32>,
    /// The eigenvalue of the second difference δ² for each bin.
    eigenvalues: Vec<f32>,
}

impl Axis {
    fn new(length: usize, spacing: f32, planner: &mut FftPlanner<f32>) -> Self {
        let cycles_per_cell = (0..length).map(|bin| bin.min(length - bin) as f32 / length as f32);
        Self {
            forward: planner.plan_fft_forward(length),
            inverse: planner.plan_fft_inverse(length),
            squared_wavenumbers: cycles_per_cell
                .clone()
                .map(|cycles| (TAU * cycles / spacing).powi(2))
                .collect(),
            eigenvalues: cycles_per_cell
                .map(|cycles| -4.0 * (PI * cycles).sin().powi(2))
                .collect(),
        }
    }

    #[inline(always)]
    fn len(&self) -> usize {
        self.eigenvalues.len()
    }

    /// Returns the factor for each bin that inverts [`STEPS_PER_CORRECTION`] diffraction steps
    /// whose A + B is `coefficient`.
    #[inline(always)]
    fn invert_diffraction(&self, coefficient: Complex32) -> Vec<Complex32> {
        let mut factors = vec![Complex32::ZERO; self.len()];
        for (factor, eigenvalue) in factors.iter_mut().zip(&self.eigenvalues) {
            let left_side = 1.0 + coefficient.conj() * eigenvalue;
            let one_step = left_side * left_side / left_side.norm_sqr();
            *factor = (one_step * one_step) * (one_step * one_step);
        }
        factors
    }
}

/// Multiplies wavefields by a factor for each frequency and horizontal wavenumber.
pub struct WavenumberFilter {
    /// The x and y axes.
    axes: [Axis; 2],
    /// One wavefield, with a contiguous plane for each frequency lane.
    lane_planes: Vec<Complex32>,
    transposed: Vec<Complex32>,
    fft_scratch: Vec<Complex32>,
    /// A plane of factors for each frequency lane, with y varying fastest.
    factors: Vec<Complex32>,
}

impl WavenumberFilter {
    pub fn new(size: [usize; 2], spacing: [f32; 2]) -> Self {
        let mut planner = FftPlanner::new();
        let cell_count = size[0] * size[1];
        let axes = [0, 1].map(|axis| Axis::new(size[axis], spacing[axis], &mut planner));
        let scratch_length = axes
            .iter()
            .flat_map(|axis| [&axis.forward, &axis.inverse])
            .map(|fft| fft.get_inplace_scratch_len())
            .max()
            .unwrap_or(0);
        Self {
            axes,
            lane_planes: vec![Complex32::ZERO; LANES * (cell_count + PLANE_PADDING)],
            transposed: vec![Complex32::ZERO; cell_count],
            fft_scratch: vec![Complex32::ZERO; scratch_length],
            factors: vec![Complex32::ZERO; LANES * cell_count],
        }
    }

    /// Replaces the last [`STEPS_PER_CORRECTION`] finite-difference steps by the exact phase shift,
    /// as both would be in a medium of constant `slowness`.
    pub fn apply_li_correction<const FIELDS: usize>(
        &mut self,
        plane: &mut [[ComplexLanes; FIELDS]],
        omegas: RealLanes,
        stencils: &[Stencil; 2],
        slowness: f32,
        depth_step: f32,
        isa: Isa,
    ) {
        let coefficients = stencils.map(|stencil| stencil.compute_coefficient(slowness.recip()));
        let thickness = depth_step * STEPS_PER_CORRECTION as f32;
        let fft_scale = (plane.len() as f32).recip();
        let Self { axes, factors, .. } = self;
        // A 2-D line is one long row along x. A plane has a row along y for each x wavenumber.
        let [inner, outer] = if axes[1].len() == 1 { [0, 1] } else { [1, 0] };
        isa.dispatch_simd(
            #[inline(always)]
            || {
                for (lane, lane_factors) in factors.chunks_exact_mut(plane.len()).enumerate() {
                    let k = omegas.0[lane] * slowness;
                    let inner_inverses =
                        axes[inner].invert_diffraction(coefficients[inner].lane(lane));
                    let outer_inverses =
                        axes[outer].invert_diffraction(coefficients[outer].lane(lane));
                    let rows = lane_factors.chunks_exact_mut(inner_inverses.len());
                    let outer_bins = axes[outer].squared_wavenumbers.iter().zip(outer_inverses);
                    for (row, (outer_k_squared, outer_inverse)) in rows.zip(outer_bins) {
                        let inner_bins =
                            axes[inner].squared_wavenumbers.iter().zip(&inner_inverses);
                        for (factor, (inner_k_squared, inner_inverse)) in
                            row.iter_mut().zip(inner_bins)
                        {
                            // The wave propagates if this is positive, and is evanescent otherwise.
                            let kz_squared = k * k - outer_k_squared - inner_k_squared;
                            let magnitude = kz_squared.abs().sqrt();
                            let kz = if kz_squared > 0.0 { magnitude } else { 0.0 };
                            let decay_rate = if kz_squared > 0.0 { 0.0 } else { magnitude };
                            let (sine, cosine) = compute_sin_cos((kz - k) * (thickness / TAU));
                            *factor = Complex32::new(cosine, sine)
                                * (outer_inverse * fft_scale)
                                * inner_inverse
                                * approximate_decay(decay_rate * thickness);
                        }
                    }
                }
            },
        );
        for field in 0..FIELDS {
            self.apply_factors(plane, field);
        }
    }

    /// Removes the plane waves of `field` that travel at more than 65° from the vertical.
    pub fn limit_angles<const FIELDS: usize>(
        &mut self,
        plane: &mut [[ComplexLanes; FIELDS]],
        field: usize,
        omegas: RealLanes,
        slowness: f32,
    ) {
        let [x_axis, y_axis] = &self.axes;
        let fft_scale = (plane.len() as f32).recip();
        for (lane_factors, omega) in self.factors.chunks_exact_mut(plane.len()).zip(omegas.0) {
            let max_k_squared = (MAX_ANGLE_SINE * omega * slowness).powi(2);
            let rows = lane_factors.chunks_exact_mut(y_axis.len());
            for (row, kx_squared) in rows.zip(&x_axis.squared_wavenumbers) {
                for (factor, ky_squared) in row.iter_mut().zip(&y_axis.squared_wavenumbers) {
                    let is_kept = kx_squared + ky_squared < max_k_squared;
                    *factor = Complex32::from(if is_kept { fft_scale } else { 0.0 });
                }
            }
        }
        self.apply_factors(plane, field);
    }

    /// Transforms `field` to wavenumbers, multiplies it by `self.factors`, and transforms it back.
    fn apply_factors<const FIELDS: usize>(
        &mut self,
        plane: &mut [[ComplexLanes; FIELDS]],
        field: usize,
    ) {
        let Self {
            axes: [x_axis, y_axis],
            lane_planes,
            transposed,
            fft_scratch,
            factors,
        } = self;
        let width = x_axis.len();
        let height = y_axis.len();
        let lane_stride = lane_planes.len() / LANES;

        // Separates the lanes, in square blocks for cache locality.
        for (start, cells) in (0..).step_by(LANES).zip(plane.chunks(LANES)) {
            for lane in 0..LANES {
                for (value, cell) in lane_planes[lane * lane_stride + start..]
                    .iter_mut()
                    .zip(cells)
                {
                    *value = cell[field].lane(lane);
                }
            }
        }
        for (values, lane_factors) in lane_planes
            .chunks_exact_mut(lane_stride)
            .zip(factors.chunks_exact(plane.len()))
        {
            let values = &mut values[..plane.len()];
            x_axis.forward.process_with_scratch(values, fft_scratch);
            if height > 1 {
                transpose::transpose(values, transposed, width, height);
                y_axis.forward.process_with_scratch(transposed, fft_scratch);
                multiply_elementwise(transposed, lane_factors);
                y_axis.inverse.process_with_scratch(transposed, fft_scratch);
                transpose::transpose(transposed, values, height, width);
            } else {
                multiply_elementwise(values, lane_factors);
            }
            x_axis.inverse.process_with_scratch(values, fft_scratch);
        }
        for (start, cells) in (0..).step_by(LANES).zip(plane.chunks_mut(LANES)) {
            for lane in 0..LANES {
                for (cell, value) in cells
                    .iter_mut()
                    .zip(&lane_planes[lane * lane_stride + start..])
                {
                    cell[field].re.0[lane] = value.re;
                    cell[field].im.0[lane] = value.im;
                }
            }
        }
    }
}

fn multiply_elementwise(values: &mut [Complex32], factors: &[Complex32]) {
    for (value, factor) in values.iter_mut().zip(factors) {
        *value *= factor;
    }
}

/// Approximates e⁻ˣ for x ≥ 0 without a call. It is inaccurate only where it is negligible.
#[inline(always)]
fn approximate_decay(x: f32) -> f32 {
    let y = x.min(30.0) / 16.0;
    let exp_y = (((y / 24.0 + 1.0 / 6.0) * y + 0.5) * y + 1.0) * y + 1.0;
    exp_y.powi(16).recip()
}
