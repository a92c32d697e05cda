//! The graph of a network's valid nodes, as an adjacency matrix and an adjacency list.

use std::borrow::Cow;
use std::cell::OnceCell;

use crate::adjacency_list::{ADJACENCY_BYTES_PER_EDGE, AdjacencyList};
use crate::bitset;
use crate::edge_rule::Edge;
use crate::spill_list::{MAX_LIST_BYTES, SpillList, Workspace};

/// A larger graph gets an adjacency matrix only if it is dense, or a selected metric requires one.
const MAX_MATRIX_NODES: usize = 8192;

/// Returns the size of the adjacency matrix of `node_count` nodes.
pub fn count_matrix_bytes(node_count: usize) -> u64 {
    (node_count * bitset::count_words(node_count) * size_of::<u64>()) as u64
}

/// Returns whether a graph gets an adjacency matrix even if no metric requires one.
pub fn prefers_matrix(node_count: usize, edge_count: u64) -> bool {
    let list_bytes = (ADJACENCY_BYTES_PER_EDGE * edge_count).min(MAX_LIST_BYTES as u64);
    node_count <= MAX_MATRIX_NODES || count_matrix_bytes(node_count) <= list_bytes
}

/// An undirected graph whose nodes are a network's valid channels, renumbered from 0.
pub struct Graph<'a> {
    /// The channel index of each node.
    pub channels: Vec<usize>,
    node_by_channel: Vec<u32>,
    /// The endpoints of these are channel indices.
    edges: &'a SpillList<'a, Edge>,
    pub degrees: Vec<u32>,
    /// The length of a row of the adjacency matrix, or 0 if there is no matrix.
    pub words_per_row: usize,
    /// The adjacency matrix: a bitset of neighbours for each node.
    matrix: Vec<u64>,
    /// Built on first use by `for_each_neighbour_in`.
    adjacency_list: OnceCell<AdjacencyList<'a>>,
}

impl<'a> Graph<'a> {
    /// `means` and `edges` are as in [`Network`](crate::Network).
    pub fn new(means: &[f32], edges: &'a SpillList<'a, Edge>, needs_matrix: bool) -> Self {
        let channels: Vec<usize> = (0..means.len())
            .filter(|&channel| !means[channel].is_nan())
            .collect();
        let mut node_by_channel = vec![0; means.len()];
        for (node, &channel) in (0..).zip(&channels) {
            node_by_channel[channel] = node;
        }
        let node_count = channels.len();
        let has_matrix = needs_matrix || prefers_matrix(node_count, edges.len() as u64);
        let words_per_row = if has_matrix {
            bitset::count_words(node_count)
        } else {
            0
        };
        let mut graph = Self {
            channels,
            node_by_channel,
            edges,
            degrees: vec![0; node_count],
            words_per_row,
            matrix: vec![0; node_count * words_per_row],
            adjacency_list: OnceCell::new(),
        };
        for chunk in edges.iter_chunks() {
            for edge in chunk.iter() {
                let [a, b] = graph.get_nodes(edge);
                graph.degrees[a as usize] += 1;
                graph.degrees[b as usize] += 1;
                if has_matrix {
                    graph.toggle_in_matrix([a, b]);
                }
            }
        }
        graph
    }

    pub fn workspace(&self) -> &'a Workspace<'a> {
        self.edges.workspace()
    }

    pub fn edge_count(&self) -> usize {
        self.edges.len()
    }

    /// Returns the nodes of `edge`, in ascending order.
    #[inline(always)]
    pub fn get_nodes(&self, edge: &Edge) -> [u32; 2] {
        let [a, b] = edge.endpoints;
        [
            self.node_by_channel[a as usize],
            self.node_by_channel[b as usize],
        ]
    }

    pub fn node_count(&self) -> usize {
        self.channels.len()
    }

    #[inline(always)]
    pub fn has_matrix(&self) -> bool {
        self.words_per_row > 0
    }

    /// Yields `items` until the computation is cancelled.
    #[inline(always)]
    pub fn until_cancelled<I: IntoIterator>(
        &self,
        items: I,
    ) -> impl Iterator<Item = I::Item> + use<'a, I> {
        let workspace = self.workspace();
        items
            .into_iter()
            .take_while(move |_| workspace.should_continue())
    }

    /// Yields the edges in chunks, until the computation is cancelled.
    #[inline(always)]
    pub fn iter_edge_chunks(&self) -> impl Iterator<Item = Cow<'a, [Edge]>> + use<'a> {
        let edges = self.edges;
        self.until_cancelled(edges.iter_chunks())
    }

    /// Returns the bitset of the neighbours of `node`.
    #[inline(always)]
    pub fn row(&self, node: usize) -> &[u64] {
        &self.matrix[node * self.words_per_row..][..self.words_per_row]
    }

    /// Builds an adjacency list whose weights are `transform_weight` of the absolute correlations.
    pub fn build_adjacency_list(&self, transform_weight: fn(f64) -> f64) -> AdjacencyList<'a> {
        self.build_signed_adjacency_list(|r| transform_weight(r.abs()))
    }

    /// Builds an adjacency list whose weights are `get_weight` of the signed correlations.
    pub fn build_signed_adjacency_list(
        &self,
        get_weight: impl Fn(f64) -> f64,
    ) -> AdjacencyList<'a> {
        AdjacencyList::new(
            &self.degrees,
            self.edges,
            |edge| self.get_nodes(edge),
            |edge| get_weight(edge.r.into()),
        )
    }

    #[inline(always)]
    fn toggle_in_matrix(&mut self, [a, b]: [u32; 2]) {
        bitset::toggle(
            &mut self.matrix[a as usize * self.words_per_row..],
            b as usize,
        );
        bitset::toggle(
            &mut self.matrix[b as usize * self.words_per_row..],
            a as usize,
        );
    }

    /// Calls `visit` for each neighbour of `node` that is in `set`, in ascending order. Scans the
    /// node's matrix row or its adjacency list, whichever is shorter.
    #[inline(always)]
    pub fn for_each_neighbour_in(&self, node: usize, set: &[u64], mut visit: impl FnMut(usize)) {
        if self.degrees[node] as usize >= self.words_per_row {
            bitset::for_each_common(self.row(node), set, visit);
            return;
        }
        let adjacency = self
            .adjacency_list
            .get_or_init(|| self.build_adjacency_list(|_| 1.0));
        for (neighbour, _) in adjacency.read_neighbours(node).iter() {
            if bitset::contains(set, neighbour) {
                visit(neighbour);
            }
        }
    }

    /// Counts connected components, including isolated nodes, with a union-find structure.
    pub fn count_components(&self) -> usize {
        let mut parents = Vec::from_iter(0..self.node_count() as u32);
        let mut component_count = self.node_count();
        for chunk in self.iter_edge_chunks() {
            for edge in chunk.iter() {
                let [a, b] = self
                    .get_nodes(edge)
                    .map(|node| find_root(&mut parents, node));
                parents[a.max(b) as usize] = a.min(b);
                component_count -= usize::from(a != b);
                if component_count == 1 {
                    return 1;
                }
            }
        }
        component_count
    }

    /// Returns each node's sum of edge weights.
    pub fn compute_strengths(&self) -> Vec<f64> {
        let mut strengths = vec![0.0; self.node_count()];
        for chunk in self.iter_edge_chunks() {
            for edge in chunk.iter() {
                for node in self.get_nodes(edge) {
                    strengths[node as usize] += f64::from(edge.r.abs());
                }
            }
        }
        strengths
    }

    /// Returns Pearson's r between the degrees at the two endpoints of the edges.
    pub fn compute_assortativity(&self) -> f64 {
        // A node of degree k is k endpoints, so each sum over endpoints gains a power of k.
        let sum_degree_powers = |exponent: u32| -> i128 {
            self.degrees
                .iter()
                .map(|&degree| i128::from(degree).pow(exponent))
                .sum()
        };
        let endpoint_count = sum_degree_powers(1);
        let sum = sum_degree_powers(2);
        let sum_of_squares = sum_degree_powers(3);
        let multiply_degrees = |edge: &Edge| {
            let [a, b] = self.get_nodes(edge);
            i128::from(u64::from(self.degrees[a as usize]) * u64::from(self.degrees[b as usize]))
        };
        let mut sum_of_products = 0;
        for chunk in self.iter_edge_chunks() {
            sum_of_products += 2 * chunk.iter().map(multiply_degrees).sum::<i128>();
        }
        let covariance = endpoint_count * sum_of_products - sum * sum;
        let variance = endpoint_count * sum_of_squares - sum * sum;
        covariance as f64 / variance as f64
    }
}

/// Returns the root of `node` in a union-find forest, and halves the path to it.
#[inline(always)]
fn find_root(parents: &mut [u32], mut node: u32) -> u32 {
    while parents[node as usize] != node {
        let grandparent = parents[parents[node as usize] as usize];
        parents[node as usize] = grandparent;
        node = grandparent;
    }
    node
}
