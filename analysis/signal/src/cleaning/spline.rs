//! Interpolates censored frames, as `scipy.interpolate.CubicSpline` does with its not-a-knot ends.

use corral_simd::{Isa, LANES};

use crate::cascade::Vector;

/// The equation for the spline's slope at one knot, after forward elimination.
struct SlopeEquation {
    /// The first of the three consecutive knots whose values form the right-hand side.
    first_knot: usize,
    /// The weights of the two differences between those values.
    difference_weights: [f64; 2],
    /// The weight of the previous equation's right-hand side.
    previous_weight: f64,
    /// The weight of the next knot's slope in the back substitution.
    next_weight: f64,
}

/// A cubic spline through the frames at fixed indices.
pub(super) struct Spline {
    knots: Vec<usize>,
    equations: Vec<SlopeEquation>,
    slopes: Vec<Vector>,
}

impl Spline {
    /// The fewest knots. Three give a parabola.
    pub const MIN_KNOT_COUNT: usize = 3;

    /// Factorises the tridiagonal system for `knots`, which are ascending.
    pub fn new(knots: Vec<usize>) -> Self {
        let last = knots.len() - 1;
        let mut equations: Vec<SlopeEquation> = Vec::with_capacity(knots.len());
        for index in 0..=last {
            let first_knot = index.clamp(1, last - 1) - 1;
            let left = (knots[first_knot + 1] - knots[first_knot]) as f64;
            let right = (knots[first_knot + 2] - knots[first_knot + 1]) as f64;
            let width = left + right;
            let is_parabola = knots.len() == Self::MIN_KNOT_COUNT;
            // The weights are those of the two intervals' mean slopes.
            let ([lower, diagonal, upper], weights) = match index {
                0 if is_parabola => ([0.0, 1.0, 1.0], [2.0, 0.0]),
                2 if is_parabola => ([1.0, 1.0, 0.0], [0.0, 2.0]),
                0 => (
                    [0.0, right, width],
                    [(left + 2.0 * width) * right / width, left * left / width],
                ),
                _ if index == last => (
                    [width, left, 0.0],
                    [right * right / width, (right + 2.0 * width) * left / width],
                ),
                _ => ([right, 2.0 * width, left], [3.0 * right, 3.0 * left]),
            };
            let previous = equations.last();
            let pivot = diagonal + lower * previous.map_or(0.0, |equation| equation.next_weight);
            equations.push(SlopeEquation {
                first_knot,
                difference_weights: [weights[0] / left / pivot, weights[1] / right / pivot],
                previous_weight: -lower / pivot,
                next_weight: -upper / pivot,
            });
        }
        Self {
            slopes: vec![[0.0; LANES]; knots.len()],
            knots,
            equations,
        }
    }

    /// Replaces the frames of `series` that lie between knots.
    pub fn interpolate(&mut self, series: &mut [Vector], isa: Isa) {
        isa.dispatch_simd(
            #[inline(always)]
            || {
                self.solve_slopes(series);
                self.evaluate_gaps(series);
            },
        );
    }

    #[inline(always)]
    fn solve_slopes(&mut self, series: &[Vector]) {
        let mut slope: Vector = [0.0; LANES];
        for (equation, stored) in self.equations.iter().zip(&mut self.slopes) {
            let knots = &self.knots[equation.first_knot..];
            let first = series[knots[0]];
            let middle = series[knots[1]];
            let last = series[knots[2]];
            let [left_weight, right_weight] = equation.difference_weights;
            for lane in 0..LANES {
                let differences = (middle[lane] - first[lane]) * left_weight
                    + (last[lane] - middle[lane]) * right_weight;
                slope[lane] = slope[lane].mul_add(equation.previous_weight, differences);
            }
            *stored = slope;
        }
        for (equation, stored) in self.equations.iter().zip(&mut self.slopes).rev() {
            for lane in 0..LANES {
                slope[lane] = slope[lane].mul_add(equation.next_weight, stored[lane]);
            }
            *stored = slope;
        }
    }

    /// Evaluates the cubic Hermite polynomial between each two knots.
    #[inline(always)]
    fn evaluate_gaps(&self, series: &mut [Vector]) {
        let intervals = self.knots.array_windows().zip(self.slopes.array_windows());
        for (&[start, end], [start_slope, end_slope]) in intervals {
            for frame in start + 1..end {
                let offset = (frame - start) as f64;
                let fraction = offset / (end - start) as f64;
                let rest = 1.0 - fraction;
                let end_weight = fraction * fraction * (3.0 - 2.0 * fraction);
                let mut values = series[start];
                for lane in 0..LANES {
                    values[lane] += end_weight * (series[end][lane] - values[lane])
                        + offset * rest * (rest * start_slope[lane] - fraction * end_slope[lane]);
                }
                series[frame] = values;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spline_reproduces_a_cubic_and_three_knots_a_parabola() {
        for (knots, cubic_coefficient) in [
            (vec![0, 3, 4, 5, 9, 10, 12, 19], 0.3),
            (vec![0, 2, 9, 19], -0.1),
            (vec![0, 7, 19], 0.0),
        ] {
            let evaluate = |frame: usize| {
                let x = frame as f64;
                ((cubic_coefficient * x - 2.0) * x + 5.0) * x + 1.0
            };
            let mut series = vec![[f64::NAN; LANES]; 20];
            for &knot in &knots {
                series[knot] = [evaluate(knot); LANES];
            }
            Spline::new(knots).interpolate(&mut series, Isa::detect_fastest());
            for (frame, values) in series.iter().enumerate() {
                assert!((values[3] - evaluate(frame)).abs() < 1e-9, "frame {frame}");
            }
        }
    }
}
