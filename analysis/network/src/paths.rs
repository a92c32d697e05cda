//! Shortest paths in an unweighted graph, by breadth-first search over bitsets.

use crate::bitset;
use crate::graph::Graph;

/// A search checks whether it has reached every node after expanding this many.
const NODES_PER_CHECK: usize = 16;

/// Sums of shortest-path distances over the ordered node pairs that are connected.
#[derive(Clone, Copy, Default)]
pub struct DistanceSums {
    pub pair_count: f64,
    pub sum: f64,
    pub sum_of_inverses: f64,
}

impl DistanceSums {
    /// Adds `pair_count` pairs that are `distance` apart.
    pub fn add_pairs(&mut self, pair_count: f64, distance: f64) {
        self.pair_count += pair_count;
        self.sum += pair_count * distance;
        self.sum_of_inverses += pair_count / distance;
    }
}

/// Buffers that are reused by searches from many sources.
struct BreadthFirstSearch<'g, 'a> {
    graph: &'g Graph<'a>,
    unvisited: Vec<u64>,
    /// The neighbours of the level that is being expanded.
    neighbours: Vec<u64>,
    /// The visited nodes, in order of distance from the source.
    order: Vec<usize>,
    /// The nodes at distance `d` are `order[level_starts[d]..level_starts[d + 1]]`.
    level_starts: Vec<usize>,
}

impl<'g, 'a> BreadthFirstSearch<'g, 'a> {
    fn new(graph: &'g Graph<'a>) -> Self {
        Self {
            graph,
            unvisited: vec![0; graph.words_per_row],
            neighbours: vec![0; graph.words_per_row],
            order: Vec::new(),
            level_starts: Vec::new(),
        }
    }

    /// Searches from `source` through the subgraph of `node_set`, which must contain `source`.
    #[inline(always)]
    fn search_from(&mut self, source: usize, node_set: &[u64]) {
        let Self {
            graph,
            unvisited,
            neighbours,
            order,
            level_starts,
        } = self;
        unvisited.copy_from_slice(node_set);
        bitset::toggle(unvisited, source);
        order.clear();
        order.push(source);
        level_starts.clear();
        level_starts.extend([0, 1]);
        while let [.., start, end] = level_starts[..]
            && start < end
            && unvisited.iter().any(|&word| word != 0)
        {
            neighbours.fill(0);
            for nodes in order[start..end].chunks(NODES_PER_CHECK) {
                for &node in nodes {
                    bitset::union_with(neighbours, graph.row(node));
                }
                if bitset::is_subset(unvisited, neighbours) {
                    break;
                }
            }
            bitset::for_each_common(neighbours, unvisited, |node| order.push(node));
            bitset::difference_with(unvisited, neighbours);
            level_starts.push(order.len());
        }
    }

    /// Sums the distances between all nodes of the subgraph of `node_set`.
    #[inline(always)]
    fn sum_subgraph_distances(&mut self, node_set: &[u64]) -> DistanceSums {
        let mut sums = DistanceSums::default();
        for source in self.graph.until_cancelled(bitset::list_nodes(node_set)) {
            self.search_from(source, node_set);
            for (distance, [start, end]) in (1..).zip(self.level_starts[1..].array_windows()) {
                sums.add_pairs((end - start) as f64, distance.into());
            }
        }
        sums
    }
}

fn build_full_set(graph: &Graph) -> Vec<u64> {
    let mut set = vec![0; graph.words_per_row];
    for node in 0..graph.node_count() {
        bitset::toggle(&mut set, node);
    }
    set
}

/// Sums the distances between all nodes.
#[inline(always)]
pub fn sum_distances(graph: &Graph) -> DistanceSums {
    BreadthFirstSearch::new(graph).sum_subgraph_distances(&build_full_set(graph))
}

/// Returns the mean, over all nodes, of the efficiency of the subgraph of a node's neighbours.
#[inline(always)]
pub fn compute_local_efficiency(graph: &Graph) -> f64 {
    let mut search = BreadthFirstSearch::new(graph);
    let mut total = 0.0;
    for (node, &degree) in graph.degrees.iter().enumerate() {
        if degree > 1 {
            let sums = search.sum_subgraph_distances(graph.row(node));
            total += sums.sum_of_inverses / (f64::from(degree) * f64::from(degree - 1));
        }
    }
    total / graph.node_count() as f64
}

/// Returns each node's betweenness over unordered pairs, by Brandes's algorithm.
#[inline(always)]
pub fn compute_betweenness(graph: &Graph) -> Vec<f64> {
    let node_count = graph.node_count();
    let word_count = graph.words_per_row;
    let all_nodes = build_full_set(graph);
    let mut search = BreadthFirstSearch::new(graph);
    let mut betweenness = vec![0.0; node_count];
    // The number of shortest paths from the source to each node.
    let mut path_counts = vec![0.0; node_count];
    // Brandes's (1 + dependency) / path count, for each node.
    let mut coefficients = vec![0.0; node_count];
    // One bitset for each level.
    let mut level_sets = Vec::new();
    for source in graph.until_cancelled(0..node_count) {
        search.search_from(source, &all_nodes);
        let levels: Vec<&[usize]> = search
            .level_starts
            .array_windows()
            .map(|&[start, end]| &search.order[start..end])
            .collect();
        level_sets.clear();
        level_sets.resize((levels.len() + 1) * word_count, 0);
        for (level, set) in levels.iter().zip(level_sets.chunks_exact_mut(word_count)) {
            for &node in *level {
                bitset::toggle(set, node);
            }
        }
        let level_set = |distance: usize| &level_sets[distance * word_count..][..word_count];

        // Both passes iterate over the nearer level of each two, since it is the smaller one except
        // at the last few distances.
        for &node in &search.order {
            path_counts[node] = 0.0;
        }
        path_counts[source] = 1.0;
        for (distance, level) in levels.iter().enumerate().take(levels.len() - 1) {
            for &node in *level {
                let path_count = path_counts[node];
                graph.for_each_neighbour_in(node, level_set(distance + 1), |successor| {
                    path_counts[successor] += path_count;
                });
            }
        }
        for (distance, level) in levels.iter().enumerate().skip(1).rev() {
            for &node in *level {
                let mut successor_sum = 0.0;
                if distance + 1 < levels.len() {
                    graph.for_each_neighbour_in(node, level_set(distance + 1), |successor| {
                        successor_sum += coefficients[successor];
                    });
                }
                // Each unordered pair is visited from both of its nodes.
                betweenness[node] += path_counts[node] * successor_sum / 2.0;
                coefficients[node] = 1.0 / path_counts[node] + successor_sum;
            }
        }
    }
    betweenness
}
