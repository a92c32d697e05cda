//! The null model of motifs and small-worldness: random graphs with the same degrees.

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::bitset;
use crate::edge_rule::Edge;
use crate::graph::Graph;
use crate::spill_list::SpillList;

/// The swaps that are attempted for each edge between one random graph and the next.
const SWAPS_PER_EDGE: usize = 10;

/// Calls `visit` with `graph_count` random graphs. Each is derived from the previous one by Maslov
/// and Sneppen's swaps, in which an edge keeps its weight.
pub fn for_each_random_graph(
    graph: Graph,
    graph_count: u32,
    seed: u64,
    mut visit: impl FnMut(&Graph),
) {
    if graph_count == 0 {
        return;
    }
    let workspace = graph.workspace();
    let has_matrix = graph.has_matrix();
    // Every node is valid.
    let means = vec![0.0; graph.node_count()];
    let mut rewired = RewiredGraph::new(graph);
    let mut rng = SmallRng::seed_from_u64(seed);
    for _ in (0..graph_count).take_while(|_| workspace.should_continue()) {
        rewired.swap_random_edges(&mut rng);
        let edges = SpillList::from_items(&rewired.edges, workspace);
        visit(&Graph::new(&means, &edges, has_matrix));
    }
}

/// A graph whose edges are accessed at random, and so are in memory.
struct RewiredGraph {
    /// The endpoints of these are node indices.
    edges: Vec<Edge>,
    /// A bitset for each node, of its neighbours that have a greater index.
    matrix: Vec<u64>,
    bits_per_row: usize,
}

impl RewiredGraph {
    fn new(graph: Graph) -> Self {
        let words_per_row = graph.node_count().div_ceil(64);
        let mut rewired = Self {
            edges: Vec::with_capacity(graph.edge_count()),
            matrix: vec![0; graph.node_count() * words_per_row],
            bits_per_row: 64 * words_per_row,
        };
        for chunk in graph.iter_edge_chunks() {
            for edge in chunk.iter() {
                let endpoints = graph.get_nodes(edge);
                let bit_index = rewired.get_bit_index(endpoints);
                bitset::toggle(&mut rewired.matrix, bit_index);
                rewired.edges.push(Edge { endpoints, ..*edge });
            }
        }
        rewired
    }

    /// The endpoints must be in ascending order.
    #[inline(always)]
    fn get_bit_index(&self, [a, b]: [u32; 2]) -> usize {
        a as usize * self.bits_per_row + b as usize
    }

    fn swap_random_edges(&mut self, rng: &mut SmallRng) {
        let edge_count = self.edges.len() as u64;
        for _ in 0..SWAPS_PER_EDGE * self.edges.len() {
            let first_edge = rng.random_range(0..edge_count) as usize;
            // The low bit is the second edge's direction.
            let directed_edge = rng.random_range(0..2 * edge_count) as usize;
            self.swap_endpoints(first_edge, directed_edge / 2, directed_edge % 2);
        }
    }

    /// Rewires the edges `[a, b]` and `[c, d]` to `[a, d]` and `[c, b]`, unless a self-loop or a
    /// duplicate edge would result. `c` is the second edge's endpoint at `endpoint_index`.
    #[inline(always)]
    fn swap_endpoints(&mut self, first_edge: usize, second_edge: usize, endpoint_index: usize) {
        let old_edges = [first_edge, second_edge].map(|index| self.edges[index].endpoints);
        let [a, b] = old_edges[0];
        let c = old_edges[1][endpoint_index];
        let d = old_edges[1][1 - endpoint_index];
        let new_edges = [[a.min(d), a.max(d)], [c.min(b), c.max(b)]];
        let exists = |endpoints| bitset::contains(&self.matrix, self.get_bit_index(endpoints));
        // One branch is mispredicted less often than four.
        if (a == d) | (c == b) | exists(new_edges[0]) | exists(new_edges[1]) {
            return;
        }
        for endpoints in [old_edges[0], old_edges[1], new_edges[0], new_edges[1]] {
            let bit_index = self.get_bit_index(endpoints);
            bitset::toggle(&mut self.matrix, bit_index);
        }
        self.edges[first_edge].endpoints = new_edges[0];
        self.edges[second_edge].endpoints = new_edges[1];
    }
}
