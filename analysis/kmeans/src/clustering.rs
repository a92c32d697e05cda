//! Numbers the clusters by size, and scores them.

use std::cmp::Reverse;

use crate::arithmetic::{compute_squared_distance, sum_values};
use crate::points::UNASSIGNED;

/// The label of a point whose coordinates are all NaN.
pub const NO_CLUSTER: u8 = u8::MAX;
/// The most clusters that labels can distinguish.
pub const MAX_CLUSTER_COUNT: u8 = NO_CLUSTER;

/// An assignment of points to clusters, and its quality.
pub struct Clustering {
    /// Each point's cluster. Non-empty clusters are numbered from 0 in order of decreasing size.
    pub labels: Vec<u8>,
    /// The sum of the points' squared distances to their centres.
    pub inertia: f64,
    /// The Davies-Bouldin index, which is NaN for a single cluster.
    pub davies_bouldin: f64,
}

/// Scores `labels`, given each point's squared distance from its centre. Also returns the original
/// label of each non-empty cluster, in the new order.
pub fn evaluate_labels(
    labels: &[u32],
    squared_distances: &[f32],
    centres: &[f32],
    dimension_count: usize,
) -> (Clustering, Vec<usize>) {
    let cluster_count = centres.len() / dimension_count;
    let mut sizes = vec![0_usize; cluster_count];
    let mut distance_sums = vec![0.0; cluster_count];
    for (&label, squared_distance) in labels.iter().zip(squared_distances) {
        if label != UNASSIGNED {
            sizes[label as usize] += 1;
            distance_sums[label as usize] += f64::from(squared_distance.sqrt());
        }
    }
    let mut labels_by_size: Vec<usize> = (0..cluster_count)
        .filter(|&label| sizes[label] > 0)
        .collect();
    labels_by_size.sort_by_key(|&label| Reverse(sizes[label]));
    let mut ranks = vec![0; cluster_count];
    for (rank, &label) in labels_by_size.iter().enumerate() {
        ranks[label] = rank as u8;
    }

    let centre = |label| &centres[label * dimension_count..][..dimension_count];
    let scatter = |label: usize| distance_sums[label] / sizes[label] as f64;
    let similarity =
        |a, b| (scatter(a) + scatter(b)) / compute_squared_distance(centre(a), centre(b)).sqrt();
    let max_similarities = labels_by_size.iter().map(|&label| {
        let others = labels_by_size.iter().filter(|&&other| other != label);
        others
            .map(|&other| similarity(label, other))
            .fold(f64::NAN, f64::max)
    });
    let find_rank = |&label: &u32| ranks.get(label as usize).copied().unwrap_or(NO_CLUSTER);
    let clustering = Clustering {
        labels: labels.iter().map(find_rank).collect(),
        inertia: sum_values(squared_distances),
        davies_bouldin: max_similarities.sum::<f64>() / labels_by_size.len() as f64,
    };
    (clustering, labels_by_size)
}
