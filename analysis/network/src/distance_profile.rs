//! Averages the pairs' values in bins of the distance between their channels.

use std::ops::Range;

use corral_common::{median, row_start_index};
use serde::{Deserialize, Serialize};

use crate::plane_wave::Position;

/// The bins are widened until the array's diagonal has at most this many.
const MAX_BIN_COUNT: f64 = 200.0;
/// The spacing of the array is estimated from at most this many channels.
const MAX_SAMPLED_CHANNELS: usize = 256;

/// The sums over the pairs in one bin.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct DistanceBin {
    /// The number of pairs.
    pub pair_count: u64,
    distance_sum: f64,
    value_sum: f64,
    square_sum: f64,
}

impl DistanceBin {
    /// Returns the pairs' mean distance.
    pub fn compute_mean_distance(&self) -> f64 {
        self.distance_sum / self.pair_count as f64
    }

    /// Returns the pairs' mean value.
    pub fn compute_mean(&self) -> f64 {
        self.value_sum / self.pair_count as f64
    }

    /// Returns the standard deviation of the values with ddof 1, which is NaN for one pair.
    pub fn compute_deviation(&self) -> f64 {
        if self.pair_count < 2 {
            return f64::NAN;
        }
        let squares = self.square_sum - self.value_sum * self.compute_mean();
        (squares.max(0.0) / (self.pair_count - 1) as f64).sqrt()
    }

    fn add_bin(&mut self, other: &Self) {
        self.pair_count += other.pair_count;
        self.distance_sum += other.distance_sum;
        self.value_sum += other.value_sum;
        self.square_sum += other.square_sum;
    }
}

/// Bins of equal width. Bin `k` is centred on `k` times that width.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DistanceProfile {
    /// The width of a bin.
    pub bin_width: f64,
    /// The bins, some of which may be empty.
    pub bins: Vec<DistanceBin>,
}

impl DistanceProfile {
    /// Creates empty bins, whose width is half the median distance from a channel to its nearest
    /// neighbour. On a square grid, that separates adjacent from diagonal neighbours.
    ///
    /// Returns `None` unless two `positions` differ by a finite distance.
    pub fn new(positions: &[Position]) -> Option<Self> {
        let points: Vec<[f64; 2]> = positions.iter().flatten().copied().collect();
        let step = points.len().div_ceil(MAX_SAMPLED_CHANNELS).max(1);
        let mut spacings = Vec::new();
        for &point in points.iter().step_by(step) {
            let distances = points.iter().map(|&other| compute_distance(point, other));
            spacings.extend(
                distances
                    .filter(|&distance| distance > 0.0)
                    .reduce(f64::min),
            );
        }
        let find_corner = |select: fn(f64, f64) -> f64| {
            [0, 1].map(|axis| {
                points
                    .iter()
                    .map(|point| point[axis])
                    .fold(f64::NAN, select)
            })
        };
        let diagonal = compute_distance(find_corner(f64::min), find_corner(f64::max));
        let min_width = median(&mut spacings) / 2.0;
        let bin_width = min_width * (diagonal / min_width / MAX_BIN_COUNT).ceil();
        bin_width.is_normal().then(|| Self {
            bin_width,
            bins: vec![DistanceBin::default(); (diagonal / bin_width).round() as usize + 1],
        })
    }

    /// Returns the distances of the bin at `index`.
    pub fn get_bin_range(&self, index: usize) -> Range<f64> {
        let centre = index as f64;
        (centre - 0.5).max(0.0) * self.bin_width..(centre + 0.5) * self.bin_width
    }

    /// Adds the `values` of consecutive pairs, from `first_pair`. `positions` must be those that the
    /// profile was created from. A NaN value, or a pair without positions, is left out.
    pub fn add_pairs(&mut self, positions: &[Position], first_pair: usize, values: &[f32]) {
        let channel_count = positions.len();
        let first_row = (0..channel_count)
            .take_while(|&row| row_start_index(channel_count, row) <= first_pair)
            .last()
            .unwrap_or(0);
        let pairs = (first_row..channel_count)
            .flat_map(|i| (i + 1..channel_count).map(move |j| [i, j]))
            .skip(first_pair - row_start_index(channel_count, first_row));
        for (pair, &value) in pairs.zip(values) {
            if let [Some(from), Some(to)] = pair.map(|channel| positions[channel])
                && !value.is_nan()
            {
                let distance = compute_distance(from, to);
                let value = f64::from(value);
                let index = (distance / self.bin_width + 0.5) as usize;
                let last_index = self.bins.len() - 1;
                self.bins[index.min(last_index)].add_bin(&DistanceBin {
                    pair_count: 1,
                    distance_sum: distance,
                    value_sum: value,
                    square_sum: value * value,
                });
            }
        }
    }

    /// Adds the pairs of `other`, which has the same bins.
    pub fn add_profile(&mut self, other: &Self) {
        for (bin, other_bin) in self.bins.iter_mut().zip(&other.bins) {
            bin.add_bin(other_bin);
        }
    }
}

fn compute_distance(from: [f64; 2], to: [f64; 2]) -> f64 {
    let x = to[0] - from[0];
    let y = to[1] - from[1];
    (x * x + y * y).sqrt()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn square_has_a_bin_for_its_sides_and_one_for_its_diagonals_however_it_is_split() {
        let mut positions = [[0.0, 0.0], [2.0, 0.0], [0.0, 2.0], [2.0, 2.0]]
            .map(Some)
            .to_vec();
        positions.push(None);
        let values = [0.25, 0.5, -1.0, 9.0, 0.0, 0.75, 9.0, f32::NAN, 9.0, 9.0];
        for split in 0..values.len() {
            let mut profile = DistanceProfile::new(&positions).unwrap();
            let mut other = profile.clone();
            profile.add_pairs(&positions, 0, &values[..split]);
            other.add_pairs(&positions, split, &values[split..]);
            profile.add_profile(&other);

            let counts = Vec::from_iter(profile.bins.iter().map(|bin| bin.pair_count));
            assert_eq!(counts, [0, 0, 3, 2]);
            assert_eq!(profile.get_bin_range(2), 1.5..2.5);
            let sides = profile.bins[2];
            assert_eq!(
                (sides.compute_mean(), sides.compute_deviation()),
                (0.5, 0.25)
            );
            assert_eq!(profile.bins[3].compute_mean_distance(), 8.0_f64.sqrt());
        }
    }

    #[test]
    fn bin_count_is_limited_and_needs_two_distinct_positions() {
        let positions = [0.0, 1.0, 2.0, 1e9].map(|x| Some([x, 0.0]));
        assert!(DistanceProfile::new(&positions).unwrap().bins.len() <= 201);
        assert!(DistanceProfile::new(&[positions[0], positions[0], None]).is_none());
        assert!(DistanceProfile::new(&[None, None]).is_none());
    }
}
