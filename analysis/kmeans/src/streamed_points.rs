//! k-means on rows that are read again in each pass, so that they need not fit in memory.
//!
//! A NaN coordinate is missing: a distance is over a row's other coordinates, and a centre's
//! coordinate is the mean of the values that exist.

use anyhow::{Error, Result};
use corral_simd::Isa;

use crate::arithmetic::compute_row_distance;
use crate::clustering::{Clustering, evaluate_labels};
use crate::lloyd::{MAX_ITERATIONS, run_restarts};
use crate::points::{Points, Restart, UNASSIGNED};
use crate::row_statistics::RowStatistics;
use crate::rows::{BlockReader, RowReader, RowShape};
use crate::seeding::count_candidates;
use crate::streamed_assignment::{Assignment, MoveRule};

/// Restarts are compared once an iteration gains about this fraction of the total inertia.
const RELATIVE_TOLERANCE: f64 = 1e-5;

/// Points that are read through a callback.
pub struct StreamedPoints<'a> {
    reader: BlockReader<'a>,
    statistics: &'a RowStatistics,
    isa: Isa,
}

/// The result of k-means on [`StreamedPoints`].
pub struct StreamedFit {
    /// The labels and their scores.
    pub clustering: Clustering,
    /// The concatenated means of the clusters, by label. A coordinate without values is NaN.
    pub centroids: Vec<f32>,
}

impl<'a> StreamedPoints<'a> {
    /// `statistics` must be those of the rows that `read_rows` reads.
    pub fn new(read_rows: &'a mut RowReader<'a>, statistics: &'a RowStatistics, isa: Isa) -> Self {
        Self {
            reader: BlockReader::new(read_rows, statistics.shape),
            statistics,
            isa,
        }
    }

    /// Returns the most memory that [`Self::fit_clusters`] and its statistics need for `seed_count`
    /// seeds.
    pub fn bound_memory_bytes(shape: RowShape, cluster_count: usize, seed_count: usize) -> u64 {
        let candidate_count = count_candidates(cluster_count);
        // For each coordinate of a cluster, a restart has a centre, a sum and a count.
        let restart_bytes = (16 * cluster_count + 4 * candidate_count) * shape.dimension_count
            + 4 * (cluster_count.max(candidate_count) + 1) * shape.point_count;
        let shared_bytes = (8 * cluster_count + 4 * shape.count_block_rows() + 24)
            * shape.dimension_count
            + 6 * shape.point_count;
        (seed_count * restart_bytes + shared_bytes) as u64
    }

    /// Runs k-means from each of `seeds`, of which there must be at least one. Then continues the
    /// best restart until no single point can move to lower the inertia.
    pub fn fit_clusters(&mut self, cluster_count: u8, seeds: &[u64]) -> Result<StreamedFit> {
        let cluster_count = usize::from(cluster_count);
        let isa = self.isa;
        let mean_size = self.point_count() as f64 / cluster_count as f64;
        let tolerance = RELATIVE_TOLERANCE * self.statistics.total_inertia() / mean_size;
        let restarts = run_restarts(self, cluster_count, seeds, tolerance, isa)?;
        let (_, mut best) = restarts
            .into_iter()
            .map(|restart| (restart.sums.compute_explained_squares(), restart))
            .max_by(|(a, _), (b, _)| a.total_cmp(b))
            .expect("there is at least one seed");
        for _ in 0..MAX_ITERATIONS {
            let move_count = self.reassign_points(&mut [&mut best], MoveRule::Hartigan)?;
            best.update_centres();
            if move_count == 0 {
                break;
            }
        }
        self.evaluate_restart(&best)
    }

    /// Makes one pass, in which it reads only the rows that may move in some restart. Returns the
    /// number of moves.
    fn reassign_points(&mut self, restarts: &mut [&mut Restart], rule: MoveRule) -> Result<usize> {
        let shape = self.statistics.shape;
        let row_kinds = &self.statistics.row_kinds;
        let mut assignments: Vec<_> = restarts
            .iter_mut()
            .map(|restart| (Assignment::new(restart, rule), Vec::new()))
            .collect();
        let mut is_required = vec![false; shape.count_block_rows()];
        let mut required_offsets = Vec::new();
        for points in shape.iterate_blocks() {
            is_required.fill(false);
            for (assignment, offsets) in &mut assignments {
                assignment.select_points(points.clone(), row_kinds, offsets);
                for &offset in offsets.iter() {
                    is_required[offset] = true;
                }
            }
            required_offsets.clear();
            required_offsets.extend((0..points.len()).filter(|&offset| is_required[offset]));
            let block = self
                .reader
                .read_selected_rows(points.start, &required_offsets)?;
            self.isa.dispatch_simd(
                #[inline(always)]
                || {
                    for (assignment, offsets) in &mut assignments {
                        for &offset in offsets.iter() {
                            let point = points.start + offset;
                            let row = &block[offset * shape.dimension_count..];
                            let row = &row[..shape.dimension_count];
                            assignment.assign_point(point, row, row_kinds[point]);
                        }
                    }
                },
            );
        }
        let move_counts = assignments
            .iter()
            .map(|(assignment, _)| assignment.move_count);
        Ok(move_counts.sum())
    }

    fn evaluate_restart(&mut self, restart: &Restart) -> Result<StreamedFit> {
        let shape = self.statistics.shape;
        let width = shape.dimension_count;
        let mut squared_distances = vec![0.0; shape.point_count];
        for points in shape.iterate_blocks() {
            let block = self.reader.read_block(points.clone())?;
            self.isa.dispatch_simd(
                #[inline(always)]
                || {
                    for (point, row) in points.zip(block.chunks_exact(width)) {
                        let label = restart.labels[point];
                        if label != UNASSIGNED {
                            let centre = &restart.centres[label as usize * width..][..width];
                            squared_distances[point] = compute_row_distance(row, centre);
                        }
                    }
                },
            );
        }
        let (clustering, labels_by_size) =
            evaluate_labels(&restart.labels, &squared_distances, &restart.centres, width);
        let mut means = vec![f32::NAN; restart.centres.len()];
        restart.sums.write_means(&mut means);
        let mut centroids = vec![f32::NAN; means.len()];
        for (centroid, label) in centroids.chunks_exact_mut(width).zip(labels_by_size) {
            centroid.copy_from_slice(&means[label * width..][..width]);
        }
        Ok(StreamedFit {
            clustering,
            centroids,
        })
    }
}

impl Points for StreamedPoints<'_> {
    type Error = Error;

    fn point_count(&self) -> usize {
        self.statistics.shape.point_count
    }

    /// A missing coordinate is replaced by its mean over all points.
    fn read_centre(&mut self, point: usize) -> Result<Vec<f32>> {
        let row = self.reader.read_block(point..point + 1)?;
        let replace_nan = |(&value, &mean): (&f32, &f32)| if value.is_nan() { mean } else { value };
        Ok(row
            .iter()
            .zip(&self.statistics.means)
            .map(replace_nan)
            .collect())
    }

    fn compute_distances(&mut self, centres: &[Vec<f32>]) -> Result<Vec<Vec<f32>>> {
        let shape = self.statistics.shape;
        let mut all_distances = vec![vec![0.0; shape.point_count]; centres.len()];
        for points in shape.iterate_blocks() {
            let block = self.reader.read_block(points.clone())?;
            self.isa.dispatch_simd(
                #[inline(always)]
                || {
                    for (centre, distances) in centres.iter().zip(&mut all_distances) {
                        let rows = block.chunks_exact(shape.dimension_count);
                        for (distance, row) in distances[points.clone()].iter_mut().zip(rows) {
                            *distance = compute_row_distance(row, centre);
                        }
                    }
                },
            );
        }
        Ok(all_distances)
    }

    fn assign_points(&mut self, restarts: &mut [&mut Restart]) -> Result<()> {
        self.reassign_points(restarts, MoveRule::Lloyd)?;
        Ok(())
    }
}
