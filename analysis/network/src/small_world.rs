//! Small-worldness: a graph's clustering and path length, relative to those of random graphs.

use corral_simd::Isa;

use crate::graph::Graph;
use crate::{paths, triangles, weighted_paths};

/// The names of the values of [`compare_with_random_graphs`].
pub const COLUMN_NAMES: [&str; 4] = [
    "small_worldness",
    "clustering_ratio",
    "path_length_ratio",
    "efficiency_ratio",
];

/// What is compared between graphs. They have the same nodes, so sums stand for means.
#[derive(Clone, Copy, Default)]
pub struct GraphStatistics {
    clustering_sum: f64,
    /// The mean over the pairs that have a path.
    path_length: f64,
    efficiency_sum: f64,
}

impl GraphStatistics {
    pub fn measure_graph(graph: &Graph, is_weighted: bool, isa: Isa) -> Self {
        let mut statistics = Self::default();
        isa.dispatch_simd(
            #[inline(always)]
            || {
                let doubled_triangles = triangles::sum_triangles(graph, is_weighted);
                let (clustering, _) = triangles::compute_clustering(graph, &doubled_triangles);
                let distances = if is_weighted {
                    weighted_paths::compute_path_metrics(graph, false).0
                } else {
                    paths::sum_distances(graph)
                };
                statistics = Self {
                    clustering_sum: clustering.iter().sum(),
                    path_length: distances.sum / distances.pair_count,
                    efficiency_sum: distances.sum_of_inverses,
                };
            },
        );
        statistics
    }
}

/// Returns the values that [`COLUMN_NAMES`] names. A ratio is NaN if its mean over `random` is 0.
pub fn compare_with_random_graphs(
    observed: GraphStatistics,
    random: &[GraphStatistics],
) -> [f64; 4] {
    let compute_ratio = |get_value: fn(&GraphStatistics) -> f64| {
        // Summing differences makes the ratio exactly 1 if no edge can be rewired.
        let value = get_value(&observed);
        let differences = random.iter().map(|graph| get_value(graph) - value);
        let mean = value + differences.sum::<f64>() / random.len() as f64;
        if random.iter().any(|graph| get_value(graph) > 0.0) {
            value / mean
        } else {
            f64::NAN
        }
    };
    let clustering_ratio = compute_ratio(|graph| graph.clustering_sum);
    let path_length_ratio = compute_ratio(|graph| graph.path_length);
    [
        clustering_ratio / path_length_ratio,
        clustering_ratio,
        path_length_ratio,
        compute_ratio(|graph| graph.efficiency_sum),
    ]
}
