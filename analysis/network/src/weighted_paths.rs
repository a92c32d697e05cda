//! Shortest paths in a weighted graph, where an edge's length is the reciprocal of its weight.
//!
//! This is Dijkstra's algorithm without a heap. Edge lengths are similar, so many frontier nodes
//! can be settled in each round.

use crate::adjacency_list::AdjacencyList;
use crate::graph::Graph;
use crate::paths::DistanceSums;
use crate::spill_list::SpillList;

/// Two paths are equally short if their lengths differ by less than this fraction.
const TIE_TOLERANCE: f64 = 1e-10;

/// Returns the distance sums, and each node's betweenness over unordered pairs. The betweenness is
/// zero unless `needs_betweenness` is set.
pub fn compute_path_metrics(graph: &Graph, needs_betweenness: bool) -> (DistanceSums, Vec<f64>) {
    let mut search = DijkstraSearch::new(graph);
    let mut sums = DistanceSums::default();
    let mut betweenness = vec![0.0; graph.node_count()];
    for source in graph.until_cancelled(0..graph.node_count()) {
        search.search_from(source);
        for &node in &search.order[1..] {
            sums.add_pairs(1.0, search.distances[node]);
        }
        if needs_betweenness {
            search.accumulate_betweenness(&mut betweenness);
        }
    }
    (sums, betweenness)
}

/// Buffers that are reused by searches from many sources.
struct DijkstraSearch<'a> {
    lengths: AdjacencyList<'a>,
    /// The length of each node's shortest edge.
    min_lengths: Vec<f64>,
    /// Each node's distance from the source.
    distances: Vec<f64>,
    /// The reached nodes. Each comes after every node that lies on its shortest paths.
    order: Vec<usize>,
}

impl<'a> DijkstraSearch<'a> {
    fn new(graph: &Graph<'a>) -> Self {
        let lengths = graph.build_adjacency_list(f64::recip);
        let find_min_length = |node| {
            lengths
                .read_neighbours(node)
                .iter()
                .map(|(_, length)| length)
                .fold(f64::INFINITY, f64::min)
        };
        Self {
            min_lengths: (0..graph.node_count()).map(find_min_length).collect(),
            lengths,
            distances: vec![0.0; graph.node_count()],
            order: Vec::new(),
        }
    }

    fn search_from(&mut self, source: usize) {
        let Self {
            lengths,
            min_lengths,
            distances,
            order,
        } = self;
        order.clear();
        distances.fill(f64::INFINITY);
        distances[source] = 0.0;
        let mut frontier = vec![source];
        while !frontier.is_empty() {
            let frontier_distances = frontier.iter().map(|&node| distances[node]);
            let nearest = frontier_distances.clone().fold(f64::INFINITY, f64::min);
            let settled_count = order.len();
            // Once every node is discovered, a path longer than the farthest improves nothing.
            let bound = if settled_count + frontier.len() == distances.len() {
                frontier_distances.fold(0.0, f64::max)
            } else {
                f64::INFINITY
            };
            // Any other path to a node passes the frontier, no closer than `nearest`, and ends with
            // one of the node's edges.
            let is_settled = |&mut node: &mut usize| {
                let min_alternative = (nearest + min_lengths[node]) * (1.0 - 2.0 * TIE_TOLERANCE);
                distances[node] <= nearest.max(min_alternative)
            };
            order.extend(frontier.extract_if(.., is_settled));
            for &node in &order[settled_count..] {
                let distance = distances[node];
                if distance + min_lengths[node] >= bound {
                    continue;
                }
                for (neighbour, length) in lengths.read_neighbours(node).iter() {
                    let best = distances[neighbour];
                    if best == f64::INFINITY {
                        frontier.push(neighbour);
                    }
                    let candidate = distance + length;
                    distances[neighbour] = if candidate < best { candidate } else { best };
                }
            }
        }
    }

    /// Adds the last search's contribution to `betweenness`, by Brandes's algorithm.
    fn accumulate_betweenness(&self, betweenness: &mut [f64]) {
        let Self {
            lengths,
            min_lengths,
            distances,
            order,
        } = self;
        let farthest = order
            .iter()
            .map(|&node| distances[node])
            .fold(0.0, f64::max);
        let mut path_counts = vec![0.0; distances.len()];
        path_counts[order[0]] = 1.0;
        // The directed edges that lie on a shortest path, in topological order.
        let mut path_edges = SpillList::new(lengths.workspace());
        let mut node_edges = Vec::new();
        for &node in order {
            let distance = distances[node];
            if distance + min_lengths[node] > farthest * (1.0 + TIE_TOLERANCE) {
                continue;
            }
            for (neighbour, length) in lengths.read_neighbours(node).iter() {
                let is_shortest = distance + length <= distances[neighbour] * (1.0 + TIE_TOLERANCE);
                if is_shortest && distance < distances[neighbour] {
                    path_counts[neighbour] += path_counts[node];
                    node_edges.push([node as u32, neighbour as u32]);
                }
            }
            path_edges.append_items(&node_edges);
            node_edges.clear();
        }
        // Brandes's dependency of the source on each node, divided by the node's path count.
        let mut coefficients = vec![0.0; distances.len()];
        for chunk in path_edges.iter_chunks().rev() {
            for edge in chunk.iter().rev() {
                let [node, successor] = edge.map(|node| node as usize);
                coefficients[node] += 1.0 / path_counts[successor] + coefficients[successor];
            }
        }
        for &node in &order[1..] {
            betweenness[node] += path_counts[node] * coefficients[node] / 2.0;
        }
    }
}
