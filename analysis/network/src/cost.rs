//! Upper bounds for memory, and rough time estimates, so that a job can reject what it cannot finish.

use corral_common::count_pairs;

use crate::adjacency_list::ADJACENCY_BYTES_PER_EDGE;
use crate::communities::CommunityEdge;
use crate::edge_rule::{Edge, EdgeRule};
use crate::graph::{count_matrix_bytes, prefers_matrix};
use crate::metric::Metric;
use crate::metrics::MetricOptions;
use crate::spill_list::MAX_LIST_BYTES;
use crate::tile_details::EdgeDetails;

/// The rate of one core. A step processes one edge, or one vector of a bitset.
const STEPS_PER_SECOND: f64 = 1e9;
const NODES_PER_VECTOR: f64 = 256.0;
/// The cost of the swaps that randomise a graph for a null model.
const REWIRING_STEPS_PER_EDGE: f64 = 200.0;
/// Covers the arrays of all metrics that have an element for each node.
const BYTES_PER_NODE: u64 = 256;

/// Returns the most memory that a list of `size_bytes` uses, with its spare capacity.
fn bound_list_bytes(size_bytes: u64) -> u64 {
    (2 * size_bytes).min(MAX_LIST_BYTES as u64)
}

impl EdgeRule {
    /// Returns the most memory that [`Self::build_network`] needs for `pair_count` pairs.
    pub fn bound_memory_bytes(&self, pair_count: u64) -> u64 {
        // Even for a low density, every pair is a candidate if they are all equally strong.
        let candidate_bytes = size_of::<Edge>() as u64 * pair_count;
        let selection_bytes_per_pair = match (self.fdr, self.density()) {
            (Some(_), _) => 2 * size_of::<f32>(),
            (None, Some(_)) => size_of::<f32>(),
            (None, None) => 0,
        };
        candidate_bytes + selection_bytes_per_pair as u64 * pair_count
    }
}

impl MetricOptions {
    /// Returns the most memory that a [`TileMerger`](crate::TileMerger) needs for `node_count`
    /// nodes, and then [`Self::compute_metrics`] for the at most `edge_count` edges that it returns.
    /// `has_details` is true if the edges have [`EdgeDetails`].
    pub fn bound_tiled_memory_bytes(
        &self,
        node_count: usize,
        edge_count: u64,
        has_details: bool,
    ) -> u64 {
        let pair_count = count_pairs(node_count);
        let mut list_bytes = bound_list_bytes((size_of::<Edge>() * pair_count) as u64);
        if has_details {
            list_bytes += bound_list_bytes((size_of::<EdgeDetails>() * pair_count) as u64);
        }
        list_bytes + list_bytes.max(self.bound_memory_bytes(node_count, edge_count))
    }

    /// Returns the most memory that [`Self::compute_metrics`] needs for at most `edge_count` edges.
    pub fn bound_memory_bytes(&self, node_count: usize, edge_count: u64) -> u64 {
        let mut total_bytes = BYTES_PER_NODE * node_count as u64;
        // A network has fewer nodes if some channels are invalid, and may then prefer a matrix.
        let matrix_bytes = count_matrix_bytes(node_count);
        if self.needs_matrix() || prefers_matrix(node_count, edge_count) {
            total_bytes += matrix_bytes;
        } else {
            total_bytes += matrix_bytes.min(MAX_LIST_BYTES as u64);
        }

        let counts_triangles = self.selects_any(&[
            Metric::Clustering,
            Metric::Transitivity,
            Metric::SmallWorldness,
        ]);
        let builds_second_list = self.selects_any(&Metric::OF_COMMUNITIES)
            || self.metrics.contains(&Metric::Betweenness);
        if builds_second_list
            || (self.weighted && self.needs_shortest_paths())
            || (counts_triangles && (self.weighted || !prefers_matrix(node_count, 0)))
        {
            total_bytes += (ADJACENCY_BYTES_PER_EDGE * edge_count).min(MAX_LIST_BYTES as u64);
        }
        if builds_second_list {
            total_bytes += bound_list_bytes(size_of::<CommunityEdge>() as u64 * edge_count);
        }
        if self.needs_random_graphs() && self.random_graph_count > 0 {
            total_bytes += matrix_bytes + size_of::<Edge>() as u64 * edge_count;
        } else if self.weighted && self.metrics.contains(&Metric::RichClub) {
            // The sorted weights are freed before a graph is rewired.
            total_bytes += size_of::<f32>() as u64 * edge_count;
        }
        total_bytes
    }

    /// Returns the description of the slowest selected metric, and its estimated seconds for one
    /// network on one core. Returns `None` if every selected metric is cheap.
    pub fn estimate_slowest_metric(
        &self,
        node_count: usize,
        density: f64,
    ) -> Option<(&'static str, f64)> {
        let node_count = node_count as f64;
        let vectors_per_row = (node_count / NODES_PER_VECTOR).ceil();
        let degree = density * node_count;
        let edge_count = density * node_count * node_count / 2.0;
        let steps_per_search = if self.weighted {
            2.0 * edge_count
        } else {
            node_count * vectors_per_row
        };

        let graph_count = f64::from(self.random_graph_count + 1);

        let mut step_counts = Vec::new();
        for metric in &self.metrics {
            step_counts.push(match metric {
                Metric::Betweenness => ("betweenness", 2.0 * node_count * edge_count),
                Metric::PathLength | Metric::GlobalEfficiency => {
                    ("the path lengths", node_count * steps_per_search)
                }
                Metric::LocalEfficiency => (
                    "the local efficiency",
                    node_count * degree * degree * vectors_per_row,
                ),
                Metric::SmallWorldness => {
                    let triangle_steps = if self.weighted {
                        degree
                    } else {
                        vectors_per_row
                    };
                    let steps_per_graph = node_count * steps_per_search
                        + edge_count * (triangle_steps + REWIRING_STEPS_PER_EDGE);
                    ("the small-worldness", graph_count * steps_per_graph)
                }
                _ => continue,
            });
        }
        if let Some(motif_size) = self.motif_size {
            let rows_per_edge = if motif_size == 4 {
                1.0 + degree * density / 3.0
            } else {
                1.0
            };
            let steps_per_edge = rows_per_edge * vectors_per_row + REWIRING_STEPS_PER_EDGE;
            step_counts.push(("the motifs", graph_count * edge_count * steps_per_edge));
        }
        step_counts
            .into_iter()
            .map(|(description, step_count)| (description, step_count / STEPS_PER_SECOND))
            .max_by(|(_, a), (_, b)| a.total_cmp(b))
    }
}
