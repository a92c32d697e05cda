//! The implicit finite-difference diffraction step along one axis.
//!
//! It solves [1 + (A − B)δ²]P′ = [1 + (A + B)δ²]P for the wavefield P′ one depth step below P,
//! where δ² is the second difference, A is real and B is imaginary. The coefficients are
//! accurate to 65°.

use crate::lanes::{ComplexLanes, RealLanes};

/// The coefficients of the 65° rational approximation of the square-root operator.
const NUMERATOR: f32 = 0.478_242;
const DENOMINATOR: f32 = 0.376_370;
/// The constant of the "one-sixth trick", which offsets some of the second difference's error.
const DISPERSION_CORRECTION: f32 = 0.1;

/// A row or column of a plane: the cells at `start`, `start + stride`, and so on.
#[derive(Clone, Copy)]
pub struct Line {
    pub start: usize,
    pub stride: usize,
}

/// The velocity-independent parts of A and B, for each frequency lane.
#[derive(Clone, Copy)]
pub struct Stencil {
    a_per_squared_velocity: RealLanes,
    b_per_velocity: RealLanes,
}

impl Stencil {
    /// `omegas` are angular frequencies, and `spacing` is the cell size along this axis.
    pub fn new(omegas: RealLanes, spacing: f32, depth_step: f32) -> Self {
        let scale = RealLanes::from_fn(|lane| (omegas.0[lane] * spacing).recip());
        Self {
            a_per_squared_velocity: scale * scale * DENOMINATOR,
            b_per_velocity: scale * (NUMERATOR * depth_step / (2.0 * spacing)),
        }
    }

    /// Returns A + B. Its conjugate is A − B.
    #[inline(always)]
    pub fn compute_coefficient(&self, velocity: f32) -> ComplexLanes {
        ComplexLanes {
            re: self.a_per_squared_velocity * (velocity * velocity) + DISPERSION_CORRECTION,
            im: self.b_per_velocity * velocity,
        }
    }

    /// Solves one `line` of `plane` in place for each wavefield, by the Thomas algorithm.
    ///
    /// The line has `ratios.len()` cells, and is zero beyond its ends. `ratios` is scratch space.
    /// `floor` is added to every cell, so that decaying values never become subnormal and slow.
    #[inline(always)]
    pub fn solve_line<const FIELDS: usize>(
        &self,
        plane: &mut [[ComplexLanes; FIELDS]],
        velocities: &[f32],
        line: Line,
        floor: [RealLanes; FIELDS],
        ratios: &mut [ComplexLanes],
    ) {
        let cell_count = ratios.len();
        let zeros = [ComplexLanes::default(); FIELDS];
        let one = ComplexLanes {
            re: RealLanes::default() + 1.0,
            im: RealLanes::default(),
        };

        // Forward elimination.
        let mut ratio = ComplexLanes::default();
        let mut previous = zeros;
        let mut solution = zeros;
        for (step, stored_ratio) in ratios.iter_mut().enumerate() {
            let index = line.start + step * line.stride;
            let right_coefficient = self.compute_coefficient(velocities[index]);
            let left_coefficient = right_coefficient.conj();
            let current = plane[index];
            let next = if step + 1 < cell_count {
                plane[index + line.stride]
            } else {
                zeros
            };
            let ratio_plus_two = ComplexLanes {
                re: ratio.re + 2.0,
                im: ratio.im,
            };
            let inverse_pivot = (one - left_coefficient * ratio_plus_two).recip();
            ratio = left_coefficient * inverse_pivot;
            for field in 0..FIELDS {
                let second_difference =
                    previous[field] - current[field] + (next[field] - current[field]);
                let mut right_side = current[field] + right_coefficient * second_difference;
                right_side.re = right_side.re + floor[field];
                solution[field] = right_side * inverse_pivot - ratio * solution[field];
            }
            *stored_ratio = ratio;
            previous = current;
            plane[index] = solution;
        }

        // Back substitution.
        for step in (0..cell_count - 1).rev() {
            let cell = &mut plane[line.start + step * line.stride];
            for field in 0..FIELDS {
                solution[field] = cell[field] - ratios[step] * solution[field];
            }
            *cell = solution;
        }
    }
}
