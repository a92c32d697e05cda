//! The interface between the algorithm and the storage of the points.

use crate::arithmetic::compute_squared_distance;
use crate::cluster_sums::ClusterSums;

/// The label of a point before its first assignment.
pub const UNASSIGNED: u32 = u32::MAX;

/// Points to cluster. Each method that visits all points serves several restarts in one pass.
pub trait Points {
    /// The error of reading a point.
    type Error;

    /// Returns the number of points, which is at least 1.
    fn point_count(&self) -> usize;

    /// Returns the coordinates of a centre that starts at `point`. None is NaN.
    fn read_centre(&mut self, point: usize) -> Result<Vec<f32>, Self::Error>;

    /// Returns, for each of `centres`, the squared distance of every point.
    fn compute_distances(&mut self, centres: &[Vec<f32>]) -> Result<Vec<Vec<f32>>, Self::Error>;

    /// Assigns each point to the nearest centre of each of `restarts`, and updates their sums.
    fn assign_points(&mut self, restarts: &mut [&mut Restart]) -> Result<(), Self::Error>;
}

/// The state of k-means from one initialisation.
pub struct Restart {
    /// The concatenated centres.
    pub centres: Vec<f32>,
    /// The distance by which each centre has moved since the last assignment.
    pub shifts: Vec<f32>,
    /// Each point's cluster, or [`UNASSIGNED`].
    pub labels: Vec<u32>,
    pub sums: ClusterSums,
    /// What [`Points::assign_points`] keeps from one call to the next. It is empty at first.
    pub distances: Vec<f32>,
}

impl Restart {
    /// Creates a restart in which no point is assigned.
    pub fn new(centres: Vec<f32>, cluster_count: usize, point_count: usize) -> Self {
        Self {
            shifts: vec![0.0; cluster_count],
            labels: vec![UNASSIGNED; point_count],
            sums: ClusterSums::new(cluster_count, centres.len() / cluster_count),
            distances: Vec::new(),
            centres,
        }
    }

    /// Moves each centre to its cluster's mean, and returns the sum of the squared movements. An
    /// empty cluster keeps its centre.
    pub fn update_centres(&mut self) -> f64 {
        let previous_centres = self.centres.clone();
        self.sums.write_means(&mut self.centres);
        let dimension_count = self.centres.len() / self.shifts.len();
        let previous = previous_centres.chunks_exact(dimension_count);
        let centre_pairs = previous.zip(self.centres.chunks_exact(dimension_count));
        for (shift, (previous, centre)) in self.shifts.iter_mut().zip(centre_pairs) {
            *shift = compute_squared_distance(previous, centre).sqrt() as f32;
        }
        compute_squared_distance(&previous_centres, &self.centres)
    }
}
