//! One restart's part of a pass over streamed rows.
//!
//! [`Restart::distances`] holds Elkan's bounds, one for each point and cluster: an upper bound on
//! the distance from the point's own centre, and a lower bound on that from each other centre. They
//! hold for a row with NaN too, since a centre moves no farther in some coordinates than in all.

use std::ops::Range;

use crate::arithmetic::compute_row_distance;
use crate::points::{Restart, UNASSIGNED};
use crate::row_statistics::RowKind;

/// A move by [`MoveRule::Hartigan`] must gain this fraction of the point's cost, which rounding
/// errors cannot.
const MIN_RELATIVE_GAIN: f64 = 1e-9;

/// When a point changes cluster.
#[derive(Clone, Copy, PartialEq)]
pub enum MoveRule {
    /// If another centre is nearer.
    Lloyd,
    /// If that lowers the inertia, once both means have moved. This includes Lloyd's moves, and
    /// leaves many of the local minima in which those end.
    Hartigan,
}

/// Reassigns the points of one restart.
pub struct Assignment<'a> {
    restart: &'a mut Restart,
    rule: MoveRule,
    /// For each cluster, the factor of a member's distance that gives the root of its cost.
    leaving_factors: Vec<f32>,
    /// The same for a point that joins the cluster.
    joining_factors: Vec<f32>,
    /// The number of points that have changed cluster.
    pub move_count: usize,
}

impl<'a> Assignment<'a> {
    pub fn new(restart: &'a mut Restart, rule: MoveRule) -> Self {
        let bound_count = restart.labels.len() * restart.shifts.len();
        restart.distances.resize(bound_count, 0.0);
        let list_factors = |size_change: f64| {
            let compute_factor = |&size: &f64| match rule {
                MoveRule::Lloyd => 1.0,
                MoveRule::Hartigan if size + size_change <= 0.0 => 0.0,
                MoveRule::Hartigan => (size / (size + size_change)).sqrt() as f32,
            };
            restart.sums.sizes().iter().map(compute_factor).collect()
        };
        Self {
            leaving_factors: list_factors(-1.0),
            joining_factors: list_factors(1.0),
            restart,
            rule,
            move_count: 0,
        }
    }

    /// Widens the bounds of `points` by the centres' shifts. Replaces `offsets` with the offsets in
    /// `points` of those that may change cluster.
    pub fn select_points(
        &mut self,
        points: Range<usize>,
        row_kinds: &[RowKind],
        offsets: &mut Vec<usize>,
    ) {
        offsets.clear();
        let shifts = &self.restart.shifts;
        for (offset, point) in points.enumerate() {
            let label = self.restart.labels[point];
            if label == UNASSIGNED {
                if row_kinds[point] != RowKind::Empty {
                    offsets.push(offset);
                }
                continue;
            }
            let label = label as usize;
            let bounds = &mut self.restart.distances[point * shifts.len()..][..shifts.len()];
            let upper_bound = bounds[label] + shifts[label];
            let own_cost = upper_bound * self.leaving_factors[label];
            bounds[label] = f32::INFINITY;
            let mut may_move = false;
            for ((bound, shift), factor) in bounds.iter_mut().zip(shifts).zip(&self.joining_factors)
            {
                *bound -= shift;
                may_move |= *bound * factor < own_cost;
            }
            bounds[label] = upper_bound;
            if may_move {
                offsets.push(offset);
            }
        }
    }

    /// Moves `point`, whose coordinates are `row`, if the rule requires it.
    #[inline(always)]
    pub fn assign_point(&mut self, point: usize, row: &[f32], kind: RowKind) {
        let label = self.restart.labels[point];
        let previous = (label != UNASSIGNED).then_some(label as usize);
        let best = self.find_best_cluster(point, row, previous.unwrap_or(0));
        let sums = &mut self.restart.sums;
        if previous == Some(best) {
            return;
        }
        if let (MoveRule::Hartigan, Some(previous)) = (self.rule, previous) {
            // The centres are the means at the start of the pass, but the sums are current.
            let gain = -sums.compute_inertia_change(previous, -1.0, row);
            if sums.compute_inertia_change(best, 1.0, row) >= gain * (1.0 - MIN_RELATIVE_GAIN) {
                return;
            }
        }
        for (cluster, sign) in [(previous, -1.0), (Some(best), 1.0)] {
            match cluster {
                None => {}
                Some(cluster) if kind == RowKind::Complete => {
                    sums.add_point(cluster, sign, row.iter().copied());
                }
                Some(cluster) => sums.add_incomplete_point(cluster, sign, row),
            }
        }
        self.restart.labels[point] = best as u32;
        self.move_count += 1;
    }

    /// Returns the cluster in which `point` costs least, which is `own_cluster` in a tie. Stores each
    /// distance that it computes as a bound.
    #[inline(always)]
    fn find_best_cluster(&mut self, point: usize, row: &[f32], own_cluster: usize) -> usize {
        let cluster_count = self.restart.shifts.len();
        let bounds = &mut self.restart.distances[point * cluster_count..][..cluster_count];
        let centres = &self.restart.centres;
        bounds[own_cluster] =
            compute_row_distance(row, &centres[own_cluster * row.len()..][..row.len()]).sqrt();
        let mut best_cluster = own_cluster;
        let mut best_cost = bounds[own_cluster] * self.leaving_factors[own_cluster];
        for (cluster, centre) in centres.chunks_exact(row.len()).enumerate() {
            let factor = self.joining_factors[cluster];
            if cluster == own_cluster || bounds[cluster] * factor >= best_cost {
                continue;
            }
            bounds[cluster] = compute_row_distance(row, centre).sqrt();
            if bounds[cluster] * factor < best_cost {
                best_cluster = cluster;
                best_cost = bounds[cluster] * factor;
            }
        }
        best_cluster
    }
}
