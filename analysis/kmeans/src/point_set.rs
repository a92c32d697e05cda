//! Points in memory, with few coordinates each.

use std::convert::Infallible;

use corral_simd::Isa;

use crate::arithmetic::sum_values;
use crate::clustering::{Clustering, evaluate_labels};
use crate::lloyd::run_restarts;
use crate::points::{Points, Restart, UNASSIGNED};

/// k-means has converged when the centres' squared movements sum to no more than this. Each
/// coordinate is assumed to have unit variance.
const CONVERGENCE_TOLERANCE: f64 = 1e-4;
/// The number of points whose distances are computed together, in registers.
const BLOCK_POINTS: usize = 64;

/// One value for each point of a block.
type BlockValues = [f32; BLOCK_POINTS];

/// Points to cluster, stored in blocks so that distances vectorise across points.
pub struct PointSet {
    point_count: usize,
    dimension_count: usize,
    /// Indexed by `block * dimension_count + dimension`.
    coordinates: Vec<BlockValues>,
}

impl PointSet {
    /// Scales one coordinate of all points to zero mean and unit variance. Returns false if it is
    /// constant, in which case `values` must be discarded.
    pub fn standardize_coordinate(values: &mut [f32]) -> bool {
        let count = values.len() as f64;
        let mean = sum_values(values) / count;
        let sum_of_squares: f64 = values
            .iter()
            .map(|&value| (f64::from(value) - mean).powi(2))
            .sum();
        let deviation = (sum_of_squares / count).sqrt();
        let varies = values.iter().any(|&value| value != values[0]) && deviation.is_normal();
        for value in values {
            *value = ((f64::from(*value) - mean) / deviation) as f32;
        }
        varies
    }

    /// Creates a set of `point_count` points, which must be at least 1. `values` holds the first
    /// coordinate of every point, then the second, and so on.
    pub fn new(point_count: usize, values: &[f32]) -> Self {
        let dimension_count = (values.len() / point_count).max(1);
        let block_count = point_count.div_ceil(BLOCK_POINTS);
        let mut coordinates = vec![[0.0; BLOCK_POINTS]; block_count * dimension_count];
        for (dimension, dimension_values) in values.chunks(point_count).enumerate() {
            for (block, chunk) in dimension_values.chunks(BLOCK_POINTS).enumerate() {
                coordinates[block * dimension_count + dimension][..chunk.len()]
                    .copy_from_slice(chunk);
            }
        }
        Self {
            point_count,
            dimension_count,
            coordinates,
        }
    }

    #[inline(always)]
    fn iter_coordinates(&self, point: usize) -> impl Iterator<Item = f32> {
        let block_start = point / BLOCK_POINTS * self.dimension_count;
        let block = &self.coordinates[block_start..][..self.dimension_count];
        block.iter().map(move |values| values[point % BLOCK_POINTS])
    }

    /// Runs Lloyd's algorithm from one initialisation. Returns the concatenated centres and their
    /// inertia.
    pub fn run_k_means(&self, cluster_count: usize, seed: u64, isa: Isa) -> (Vec<f32>, f64) {
        let mut points = VectorizedPoints { points: self, isa };
        let Ok(mut restarts) = run_restarts(
            &mut points,
            cluster_count,
            &[seed],
            CONVERGENCE_TOLERANCE,
            isa,
        );
        let mut restart = restarts.remove(0);
        let Ok(()) = points.assign_points(&mut [&mut restart]);
        (restart.centres, sum_values(&restart.distances))
    }

    /// Stores each point's nearest centre in `labels`, and its distance in `squared_distances`.
    /// Calls `on_change(point, old_label, new_label)` for each label that changes.
    fn assign_points(
        &self,
        centres: &[f32],
        labels: &mut [u32],
        squared_distances: &mut [f32],
        isa: Isa,
        mut on_change: impl FnMut(usize, u32, u32),
    ) {
        isa.dispatch_simd(
            #[inline(always)]
            || {
                let outputs = labels
                    .chunks_mut(BLOCK_POINTS)
                    .zip(squared_distances.chunks_mut(BLOCK_POINTS));
                let blocks = self.coordinates.chunks_exact(self.dimension_count);
                for (block_index, (block, (labels, squared_distances))) in
                    blocks.zip(outputs).enumerate()
                {
                    let mut minima = [f32::INFINITY; BLOCK_POINTS];
                    let mut new_labels = [0; BLOCK_POINTS];
                    for (label, centre) in (0..).zip(centres.chunks_exact(self.dimension_count)) {
                        let distances = compute_block_distances(block, centre);
                        // Selecting, rather than branching, lets this loop vectorise.
                        for lane in 0..BLOCK_POINTS {
                            let is_nearer = distances[lane] < minima[lane];
                            minima[lane] = if is_nearer {
                                distances[lane]
                            } else {
                                minima[lane]
                            };
                            new_labels[lane] = if is_nearer { label } else { new_labels[lane] };
                        }
                    }
                    squared_distances.copy_from_slice(&minima[..squared_distances.len()]);
                    if *labels == new_labels[..labels.len()] {
                        continue;
                    }
                    for (lane, (label, new_label)) in labels.iter_mut().zip(new_labels).enumerate()
                    {
                        if *label != new_label {
                            on_change(block_index * BLOCK_POINTS + lane, *label, new_label);
                            *label = new_label;
                        }
                    }
                }
            },
        );
    }

    /// Assigns each point to the nearest of up to 255 concatenated `centres`, and scores the result.
    pub fn evaluate_clustering(&self, centres: &[f32], isa: Isa) -> Clustering {
        let mut labels = vec![0; self.point_count];
        let mut squared_distances = vec![0.0; self.point_count];
        self.assign_points(
            centres,
            &mut labels,
            &mut squared_distances,
            isa,
            |_, _, _| {},
        );
        evaluate_labels(&labels, &squared_distances, centres, self.dimension_count).0
    }
}

/// A point set, and the instruction set for its distances.
struct VectorizedPoints<'a> {
    points: &'a PointSet,
    isa: Isa,
}

impl Points for VectorizedPoints<'_> {
    type Error = Infallible;

    fn point_count(&self) -> usize {
        self.points.point_count
    }

    fn read_centre(&mut self, point: usize) -> Result<Vec<f32>, Infallible> {
        Ok(self.points.iter_coordinates(point).collect())
    }

    fn compute_distances(&mut self, centres: &[Vec<f32>]) -> Result<Vec<Vec<f32>>, Infallible> {
        let points = self.points;
        let capacity = points.point_count.next_multiple_of(BLOCK_POINTS);
        let mut all_distances = Vec::new();
        for centre in centres {
            let mut distances = Vec::with_capacity(capacity);
            self.isa.dispatch_simd(
                #[inline(always)]
                || {
                    for block in points.coordinates.chunks_exact(points.dimension_count) {
                        distances.extend_from_slice(&compute_block_distances(block, centre));
                    }
                },
            );
            distances.truncate(points.point_count);
            all_distances.push(distances);
        }
        Ok(all_distances)
    }

    /// Leaves each point's squared distance from its centre in [`Restart::distances`].
    fn assign_points(&mut self, restarts: &mut [&mut Restart]) -> Result<(), Infallible> {
        let points = self.points;
        for restart in restarts {
            restart.distances.resize(points.point_count, 0.0);
            let sums = &mut restart.sums;
            points.assign_points(
                &restart.centres,
                &mut restart.labels,
                &mut restart.distances,
                self.isa,
                #[inline(always)]
                |point, old_label, new_label| {
                    for (label, sign) in [(old_label, -1.0), (new_label, 1.0)] {
                        if label != UNASSIGNED {
                            sums.add_point(label as usize, sign, points.iter_coordinates(point));
                        }
                    }
                },
            );
        }
        Ok(())
    }
}

/// Returns the squared distance of each point of `block` from `centre`.
#[inline(always)]
fn compute_block_distances(block: &[BlockValues], centre: &[f32]) -> BlockValues {
    let mut sums = [0.0; BLOCK_POINTS];
    for (values, centre_value) in block.iter().zip(centre) {
        for lane in 0..BLOCK_POINTS {
            let difference = values[lane] - centre_value;
            sums[lane] += difference * difference;
        }
    }
    sums
}
