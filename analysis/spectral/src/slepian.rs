//! Discrete prolate spheroidal sequences, as the eigenvectors of a tridiagonal matrix (Percival and
//! Walden, 1993).

use std::f64::consts::{PI, TAU};

/// Replaces a pivot of exactly 0.
const MIN_PIVOT: f64 = 1e-100;

/// The sequences of one length and bandwidth.
pub(crate) struct SlepianSequences {
    /// In cycles per sample.
    half_bandwidth: f64,
    diagonal: Vec<f64>,
    /// Entry `i` connects rows `i - 1` and `i`. The first and the last are 0.
    off_diagonal: Vec<f64>,
}

impl SlepianSequences {
    /// `time_bandwidth` is the half-bandwidth in cycles per `length` samples.
    pub fn new(length: usize, time_bandwidth: f64) -> Self {
        let size = length as f64;
        let half_bandwidth = time_bandwidth / size;
        let cosine = libm::cos(TAU * half_bandwidth);
        let offsets = (0..length).map(|index| (size - 1.0) / 2.0 - index as f64);
        Self {
            half_bandwidth,
            diagonal: offsets.map(|offset| offset * offset * cosine).collect(),
            off_diagonal: (0..=length)
                .map(|index| index as f64 * (size - index as f64) / 2.0)
                .collect(),
        }
    }

    /// Returns the sequence of `order`, with unit norm and either sign. Order 0 is the most
    /// concentrated.
    ///
    /// It solves the twisted factorization at the eigenvalue, from the row where that is stable.
    pub fn compute_sequence(&self, order: usize) -> Vec<f64> {
        let eigenvalue = self.find_eigenvalue(order);
        let length = self.diagonal.len();
        let forward: Vec<f64> = self.iterate_pivots(eigenvalue).collect();
        // The matrix is symmetric about both diagonals, so the backward pivots are these in reverse.
        let get_backward = |row: usize| forward[length - 1 - row];
        let compute_residual = |row: usize| {
            (forward[row] + get_backward(row) - (self.diagonal[row] - eigenvalue)).abs()
        };
        let twist_row = (0..length)
            .min_by(|&a, &b| compute_residual(a).total_cmp(&compute_residual(b)))
            .unwrap_or(0);

        let mut sequence = vec![1.0; length];
        for row in (0..twist_row).rev() {
            sequence[row] = -self.off_diagonal[row + 1] * sequence[row + 1] / forward[row];
        }
        for row in twist_row + 1..length {
            sequence[row] = -self.off_diagonal[row] * sequence[row - 1] / get_backward(row);
        }
        let square_sum: f64 = sequence.iter().map(|value| value * value).sum();
        for value in &mut sequence {
            *value /= square_sum.sqrt();
        }
        sequence
    }

    /// Returns the fraction of the energy of `sequence` that is within the band. That is its
    /// eigenvalue for the sinc kernel, so one row of the kernel gives it.
    pub fn compute_concentration(&self, sequence: &[f64]) -> f64 {
        let peak_index = (0..sequence.len())
            .max_by(|&a, &b| sequence[a].abs().total_cmp(&sequence[b].abs()))
            .unwrap_or(0);
        let terms = sequence.iter().enumerate().map(|(index, value)| {
            let lag = index.abs_diff(peak_index) as f64;
            if lag == 0.0 {
                value * 2.0 * self.half_bandwidth
            } else {
                value * libm::sin(TAU * self.half_bandwidth * lag) / (PI * lag)
            }
        });
        terms.sum::<f64>() / sequence[peak_index]
    }

    /// Returns the eigenvalue that `order` others exceed, by bisection.
    fn find_eigenvalue(&self, order: usize) -> f64 {
        let mut high = (self.diagonal.len() as f64).powi(2);
        let mut low = -high;
        let tolerance = high * f64::EPSILON / 8.0;
        loop {
            let middle = low.midpoint(high);
            if high - low <= tolerance || middle == low || middle == high {
                return middle;
            }
            let pivots = self.iterate_pivots(middle);
            if pivots.filter(|&pivot| pivot > 0.0).count() > order {
                low = middle;
            } else {
                high = middle;
            }
        }
    }

    /// Yields the pivots of the matrix minus `shift`. As many are positive as eigenvalues exceed it.
    fn iterate_pivots(&self, shift: f64) -> impl Iterator<Item = f64> {
        let rows = self.diagonal.iter().zip(&self.off_diagonal);
        rows.scan(1.0, move |pivot, (diagonal, off_diagonal)| {
            *pivot = diagonal - shift - off_diagonal * off_diagonal / *pivot;
            if *pivot == 0.0 {
                *pivot = MIN_PIVOT;
            }
            Some(*pivot)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sequences_are_orthonormal_eigenvectors_of_the_sinc_kernel() {
        for (length, time_bandwidth) in [(5, 1.0), (64, 2.5), (101, 4.0), (33, 15.5)] {
            let sequences = SlepianSequences::new(length, time_bandwidth);
            let bandwidth = 2.0 * time_bandwidth / length as f64;
            let mut previous: Vec<Vec<f64>> = Vec::new();
            let mut concentration_sum = 0.0;
            for order in 0..length {
                let sequence = sequences.compute_sequence(order);
                let concentration = sequences.compute_concentration(&sequence);
                concentration_sum += concentration;
                for (row, value) in sequence.iter().enumerate() {
                    let terms = sequence.iter().enumerate().map(|(column, value)| {
                        let angle = PI * bandwidth * (row as f64 - column as f64);
                        let sinc = if row == column {
                            1.0
                        } else {
                            angle.sin() / angle
                        };
                        bandwidth * sinc * value
                    });
                    assert!((terms.sum::<f64>() - concentration * value).abs() < 1e-11);
                }
                for other in &previous {
                    let product: f64 = other.iter().zip(&sequence).map(|(a, b)| a * b).sum();
                    assert!(product.abs() < 1e-11, "order {order} of {length}");
                }
                previous.push(sequence);
            }
            // The trace of the kernel.
            assert!((concentration_sum - 2.0 * time_bandwidth).abs() < 1e-10);
        }
    }
}
