//! Triangle counts, clustering coefficients and transitivity.

use crate::bitset;
use crate::graph::Graph;

/// Returns twice the number of triangles at each node. If `is_weighted`, a triangle counts as the
/// geometric mean of its weights.
#[inline(always)]
pub fn sum_triangles(graph: &Graph, is_weighted: bool) -> Vec<f64> {
    if is_weighted {
        sum_weighted_triangles(graph, libm::cbrt)
    } else {
        count_triangles(graph)
    }
}

#[inline(always)]
fn count_triangles(graph: &Graph) -> Vec<f64> {
    if !graph.has_matrix() {
        return sum_weighted_triangles(graph, |_| 1.0);
    }
    let mut doubled_counts = vec![0; graph.node_count()];
    for chunk in graph.iter_edge_chunks() {
        for edge in chunk.iter() {
            let [a, b] = graph.get_nodes(edge);
            let common_count = bitset::count_common(graph.row(a as usize), graph.row(b as usize));
            doubled_counts[a as usize] += common_count;
            doubled_counts[b as usize] += common_count;
        }
    }
    doubled_counts
        .into_iter()
        .map(|count| count as f64)
        .collect()
}

/// Like [`count_triangles`], but a triangle counts as the product of its transformed edge weights.
fn sum_weighted_triangles(graph: &Graph, transform_weight: fn(f64) -> f64) -> Vec<f64> {
    let adjacency = graph.build_adjacency_list(transform_weight);
    let mut doubled_sums = vec![0.0; graph.node_count()];
    // The current node's row of the weight matrix.
    let mut row = vec![0.0; graph.node_count()];
    for node in graph.until_cancelled(0..graph.node_count()) {
        let neighbours = adjacency.read_neighbours(node);
        for (neighbour, weight) in neighbours.iter() {
            row[neighbour] = weight;
        }
        for (neighbour, weight) in neighbours.iter() {
            if neighbour > node {
                let two_step_sum: f64 = adjacency
                    .read_neighbours(neighbour)
                    .iter()
                    .map(|(third, third_weight)| third_weight * row[third])
                    .sum();
                doubled_sums[node] += weight * two_step_sum;
                doubled_sums[neighbour] += weight * two_step_sum;
            }
        }
        for (neighbour, _) in neighbours.iter() {
            row[neighbour] = 0.0;
        }
    }
    doubled_sums
}

/// Returns each node's clustering coefficient, and the graph's transitivity.
///
/// `doubled_triangles` comes from [`sum_triangles`].
pub fn compute_clustering(graph: &Graph, doubled_triangles: &[f64]) -> (Vec<f64>, f64) {
    let neighbour_pair_counts = graph
        .degrees
        .iter()
        .map(|&degree| f64::from(degree) * f64::from(degree.saturating_sub(1)));
    let clustering = doubled_triangles
        .iter()
        .zip(neighbour_pair_counts.clone())
        .map(|(triangles, pair_count)| triangles / pair_count.max(1.0))
        .collect();
    let transitivity = doubled_triangles.iter().sum::<f64>() / neighbour_pair_counts.sum::<f64>();
    (clustering, transitivity)
}
