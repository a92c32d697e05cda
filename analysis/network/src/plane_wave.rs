//! Fits a plane wave to the lags of a network's edges.
//!
//! The model is `lag = slowness · (position_j - position_i)` for the edge `(i, j)`.

use serde::{Deserialize, Serialize};

/// Two edges determine the slowness exactly, and leave nothing by which to judge the fit.
const MIN_EDGE_COUNT: u64 = 3;
/// Displacements are parallel if their spread across the main axis is below about 1% of that along it.
const MAX_PARALLEL_DETERMINANT: f64 = 1e-4;

/// The position of a channel, if it is known.
pub type Position = Option<[f64; 2]>;

/// The least-squares plane wave of one network.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct PlaneWave {
    /// The lag per unit of distance along x and y. It is NaN if the edges do not determine a wave.
    pub slowness: [f64; 2],
    /// The fraction of the lags' sum of squares that the wave explains.
    pub r_squared: f64,
    /// The number of edges that entered the fit.
    pub edge_count: u64,
}

/// The sums of products of displacements.
#[derive(Clone, Copy, Default)]
struct DisplacementSums {
    xx: f64,
    xy: f64,
    yy: f64,
}

impl DisplacementSums {
    fn add_displacement(&mut self, [x, y]: [f64; 2]) {
        self.xx += x * x;
        self.xy += x * y;
        self.yy += y * y;
    }

    fn compute_determinant(self) -> f64 {
        self.xx * self.yy - self.xy * self.xy
    }

    fn are_parallel(self) -> bool {
        let trace = self.xx + self.yy;
        self.compute_determinant() <= MAX_PARALLEL_DETERMINANT * trace * trace
    }
}

/// Accumulates the normal equations of one network. Clone it for each further network.
#[derive(Clone)]
pub struct PlaneWaveFitter<'a> {
    positions: &'a [Position],
    lag_limit: u32,
    /// Whether all positions are on one line, as on a laminar probe.
    is_linear_array: bool,
    displacements: DisplacementSums,
    /// The sums of each displacement times its lag.
    lag_products: [f64; 2],
    lag_squares: f64,
    edge_count: u64,
}

impl<'a> PlaneWaveFitter<'a> {
    /// Creates a fitter without edges. `lag_limit` is the largest magnitude that was searched.
    pub fn new(positions: &'a [Position], lag_limit: u32) -> Self {
        let mut array_sums = DisplacementSums::default();
        if let Some([first_x, first_y]) = positions.iter().flatten().next() {
            for [x, y] in positions.iter().flatten() {
                array_sums.add_displacement([x - first_x, y - first_y]);
            }
        }
        Self {
            positions,
            lag_limit,
            is_linear_array: array_sums.are_parallel(),
            displacements: DisplacementSums::default(),
            lag_products: [0.0; 2],
            lag_squares: 0.0,
            edge_count: 0,
        }
    }

    /// Adds an edge, unless its `endpoints` lack distinct positions, or its `lag` is at the limit.
    /// The true lag may then be any larger one.
    pub fn add_edge(&mut self, endpoints: [u32; 2], lag: i32) {
        let get_position = |channel: u32| *self.positions.get(channel as usize)?;
        let [Some(from), Some(to)] = endpoints.map(get_position) else {
            return;
        };
        if from == to || lag.unsigned_abs() >= self.lag_limit {
            return;
        }
        let displacement = [to[0] - from[0], to[1] - from[1]];
        let lag = f64::from(lag);
        self.displacements.add_displacement(displacement);
        self.lag_products[0] += displacement[0] * lag;
        self.lag_products[1] += displacement[1] * lag;
        self.lag_squares += lag * lag;
        self.edge_count += 1;
    }

    /// Solves for the wave. On a linear array, it is the wave along the array.
    pub fn fit_wave(&self) -> PlaneWave {
        let DisplacementSums { xx, xy, yy } = self.displacements;
        let [x_product, y_product] = self.lag_products;
        let slowness = if self.edge_count < MIN_EDGE_COUNT || self.lag_squares == 0.0 {
            [f64::NAN; 2]
        } else if self.is_linear_array {
            self.lag_products.map(|product| product / (xx + yy))
        } else if self.displacements.are_parallel() {
            [f64::NAN; 2]
        } else {
            let determinant = self.displacements.compute_determinant();
            [
                (yy * x_product - xy * y_product) / determinant,
                (xx * y_product - xy * x_product) / determinant,
            ]
        };
        let explained_squares = slowness[0] * x_product + slowness[1] * y_product;
        PlaneWave {
            slowness,
            r_squared: (explained_squares / self.lag_squares).clamp(0.0, 1.0),
            edge_count: self.edge_count,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SQUARE: [Position; 4] = [
        Some([0.0, 0.0]),
        Some([1.0, 0.0]),
        Some([0.0, 1.0]),
        Some([1.0, 1.0]),
    ];

    fn fit_edges(positions: &[Position], edges: &[(u32, u32, i32)]) -> PlaneWave {
        let mut fitter = PlaneWaveFitter::new(positions, 10);
        for &(i, j, lag) in edges {
            fitter.add_edge([i, j], lag);
        }
        fitter.fit_wave()
    }

    #[test]
    fn slowness_is_the_least_squares_solution() {
        // The lags along x are 2 and 4, and those along y are both -1.
        let wave = fit_edges(&SQUARE, &[(0, 1, 2), (2, 3, 4), (0, 2, -1), (1, 3, -1)]);
        assert_eq!(wave.slowness, [3.0, -1.0]);
        assert_eq!(wave.r_squared, 20.0 / 22.0);
    }

    #[test]
    fn edges_at_the_limit_or_without_a_displacement_are_left_out() {
        let positions = [&SQUARE[..], &[None, SQUARE[0]]].concat();
        let edges = [
            (0, 1, 8),
            (0, 2, 6),
            (1, 2, -2),
            (0, 3, 10),
            (0, 4, 1),
            (0, 5, 3),
        ];
        let wave = fit_edges(&positions, &edges);
        assert_eq!(
            (wave.slowness, wave.r_squared, wave.edge_count),
            ([8.0, 6.0], 1.0, 3)
        );
    }

    #[test]
    fn parallel_edges_give_a_wave_only_on_a_linear_array() {
        let mut positions = vec![Some([0.0, 0.0]), Some([3.0, 4.0]), Some([6.0, 8.0])];
        let edges = [(0, 1, 4), (1, 2, 4), (0, 2, 8)];
        assert_eq!(fit_edges(&positions, &edges).slowness, [0.48, 0.64]);
        positions.push(Some([5.0, 0.0]));
        assert!(fit_edges(&positions, &edges).slowness[0].is_nan());
    }

    #[test]
    fn two_edges_or_simultaneous_activity_give_no_wave() {
        for edges in [
            &[(0, 1, 1), (0, 2, 1)][..],
            &[(0, 1, 0), (0, 2, 0), (0, 3, 0)],
        ] {
            let wave = fit_edges(&SQUARE, edges);
            assert!(wave.slowness[0].is_nan() && wave.r_squared.is_nan());
        }
    }
}
