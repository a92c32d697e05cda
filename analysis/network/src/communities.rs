//! Community detection by the Louvain method.
//!
//! With negative edges, it maximises Rubinov and Sporns's Q* = Q+ - Q- * w- / (w+ + w-). Here Q+ and
//! Q- are the modularities of the positive and the negative edges, and w+ and w- their total weights.

use bytemuck::{Pod, Zeroable};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;

use crate::adjacency_list::AdjacencyList;
use crate::graph::Graph;
use crate::spill_list::SpillList;

/// A move must gain this fraction of the total weight, so that rounding errors cannot make a node
/// oscillate between communities.
const MIN_RELATIVE_GAIN: f64 = 1e-12;

/// A node with negative edges can gain from a community to which it has no edge. It tries this many
/// of those, so that a pass over a larger graph does not take quadratic time.
const MAX_UNLINKED_CANDIDATES: usize = 4096;

/// The total weight of the edges between two communities.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct CommunityEdge {
    endpoints: [u32; 2],
    weight: f64,
}

/// The total magnitudes of some positive and some negative weights.
#[derive(Clone, Copy, Default)]
struct Strength {
    positive: f64,
    negative: f64,
}

impl Strength {
    #[inline(always)]
    fn add_weight(&mut self, weight: f64) {
        self.positive += weight.max(0.0);
        self.negative -= weight.min(0.0);
    }

    /// `factor` is 1 or -1.
    fn add_multiple(&mut self, factor: f64, other: Self) {
        self.positive += factor * other.positive;
        self.negative += factor * other.negative;
    }

    /// A part of which `total` has none gives 0.
    fn divide_by(self, total: Self) -> Self {
        let divide = |part: f64, total: f64| if total > 0.0 { part / total } else { 0.0 };
        Self {
            positive: divide(self.positive, total.positive),
            negative: divide(self.negative, total.negative),
        }
    }

    /// Returns the weight that makes modularity a fraction, if this is the graph's total strength.
    fn get_normaliser(self) -> f64 {
        if self.positive > 0.0 {
            self.positive
        } else {
            self.negative
        }
    }
}

/// Returns each node's community and the modularity, which is NaN without edges. Communities are
/// numbered in order of their lowest node. Unless `is_signed`, every edge counts as positive.
pub fn find_communities(
    graph: &Graph,
    is_weighted: bool,
    is_signed: bool,
    seed: u64,
) -> (Vec<usize>, f64) {
    let get_weight = |r: f64| {
        let magnitude = if is_weighted { r.abs() } else { 1.0 };
        if is_signed {
            magnitude.copysign(r)
        } else {
            magnitude
        }
    };
    // With the negative weights scaled by this, both signs have the same normaliser.
    let mut negative_scale = 1.0;
    if is_signed {
        let mut total = Strength::default();
        for chunk in graph.iter_edge_chunks() {
            for edge in chunk.iter() {
                total.add_weight(get_weight(edge.r.into()));
            }
        }
        negative_scale = total.get_normaliser() / (total.positive + total.negative);
    }
    let adjacency = graph.build_signed_adjacency_list(|r| match get_weight(r) {
        weight @ ..0.0 => negative_scale * weight,
        weight => weight,
    });
    maximise_modularity(adjacency, seed)
}

fn maximise_modularity(mut graph: AdjacencyList, seed: u64) -> (Vec<usize>, f64) {
    let mut rng = SmallRng::seed_from_u64(seed);
    let mut strengths = vec![Strength::default(); graph.node_count()];
    let mut total_strength = Strength::default();
    for (node, strength) in strengths.iter_mut().enumerate() {
        for (_, weight) in graph.read_neighbours(node).iter() {
            strength.add_weight(weight);
        }
        total_strength.add_multiple(1.0, *strength);
    }
    let mut labels = Vec::from_iter(0..graph.node_count());
    loop {
        let mut communities = move_nodes(&graph, &strengths, total_strength, &mut rng);
        let community_count = renumber_labels(&mut communities);
        if community_count == graph.node_count() {
            return (
                labels,
                compute_modularity(&graph, &strengths, total_strength),
            );
        }
        for label in &mut labels {
            *label = communities[*label];
        }

        // Each community becomes one node. Its internal edges remain only in that node's strength.
        let mut community_strengths = vec![Strength::default(); community_count];
        for (node, &community) in communities.iter().enumerate() {
            community_strengths[community].add_multiple(1.0, strengths[node]);
        }
        graph = aggregate_graph(graph, &communities, community_count);
        strengths = community_strengths;
    }
}

/// Returns the graph that has a node for each of the `communities` of `graph`.
fn aggregate_graph<'a>(
    graph: AdjacencyList<'a>,
    communities: &[usize],
    community_count: usize,
) -> AdjacencyList<'a> {
    let mut nodes = Vec::from_iter(0..graph.node_count());
    nodes.sort_by_key(|&node| communities[node]);
    let mut edges = SpillList::new(graph.workspace());
    let mut degrees = vec![0; community_count];
    // The weight from the current community to each later one, and those where it is not `None`.
    let mut link_weights = vec![None; community_count];
    let mut linked_communities = Vec::new();
    for members in nodes.chunk_by(|&a, &b| communities[a] == communities[b]) {
        let community = communities[members[0]];
        for &node in members {
            for (neighbour, weight) in graph.read_neighbours(node).iter() {
                let other = communities[neighbour];
                if community < other {
                    if link_weights[other].is_none() {
                        linked_communities.push(other);
                    }
                    *link_weights[other].get_or_insert(0.0) += weight;
                }
            }
        }
        linked_communities.sort_unstable();
        let mut community_edges = Vec::with_capacity(linked_communities.len());
        for other in linked_communities.drain(..) {
            degrees[community] += 1;
            degrees[other] += 1;
            community_edges.push(CommunityEdge {
                endpoints: [community as u32, other as u32],
                weight: link_weights[other].take().unwrap_or_default(),
            });
        }
        edges.append_items(&community_edges);
    }
    drop(graph);
    AdjacencyList::new(&degrees, &edges, |edge| edge.endpoints, |edge| edge.weight)
}

/// Returns the modularity of an aggregated `graph`, in which each node is a community.
fn compute_modularity(
    graph: &AdjacencyList,
    strengths: &[Strength],
    total_strength: Strength,
) -> f64 {
    let mut external_weight = 0.0;
    for node in 0..graph.node_count() {
        for (_, weight) in graph.read_neighbours(node).iter() {
            external_weight += weight;
        }
    }
    // The fractions of the weights that are internal in a random graph.
    let mut expected = Strength::default();
    for strength in strengths {
        let fraction = strength.divide_by(total_strength);
        expected.positive += fraction.positive * fraction.positive;
        expected.negative += fraction.negative * fraction.negative;
    }
    let normaliser = total_strength.get_normaliser();
    let positive_fraction = total_strength.positive / normaliser;
    let negative_fraction = total_strength.negative / normaliser;
    let internal_fraction = positive_fraction - negative_fraction - external_weight / normaliser;
    internal_fraction - positive_fraction * expected.positive
        + negative_fraction * expected.negative
}

/// Moves each node to the community with the largest gain in modularity, until no move gains.
/// Returns each node's community.
fn move_nodes(
    graph: &AdjacencyList,
    strengths: &[Strength],
    total_strength: Strength,
    rng: &mut SmallRng,
) -> Vec<usize> {
    let node_count = graph.node_count();
    let mut communities = Vec::from_iter(0..node_count);
    let mut community_strengths = strengths.to_vec();
    // The weight from the current node to each community, and the communities where it may not be 0.
    let mut link_weights = vec![0.0; node_count];
    let mut linked_communities = Vec::new();
    let mut node_order = communities.clone();
    node_order.shuffle(rng);

    let min_gain = MIN_RELATIVE_GAIN * total_strength.get_normaliser();
    let mut needs_pass = min_gain > 0.0;
    while needs_pass && graph.workspace().should_continue() {
        needs_pass = false;
        for &node in &node_order {
            for (neighbour, weight) in graph.read_neighbours(node).iter() {
                let community = communities[neighbour];
                if link_weights[community] == 0.0 {
                    linked_communities.push(community);
                }
                link_weights[community] += weight;
            }
            let previous = communities[node];
            let fraction = strengths[node].divide_by(total_strength);
            community_strengths[previous].add_multiple(-1.0, strengths[node]);
            let compute_gain = |community: usize| {
                let strength = community_strengths[community];
                link_weights[community] - fraction.positive * strength.positive
                    + fraction.negative * strength.negative
            };
            let mut best_gain = compute_gain(previous) + min_gain;
            let mut try_community = |community: usize| {
                let gain = compute_gain(community);
                if gain > best_gain {
                    best_gain = gain;
                    communities[node] = community;
                }
            };
            linked_communities
                .iter()
                .copied()
                .for_each(&mut try_community);
            if fraction.negative > 0.0 {
                let start = node - node % MAX_UNLINKED_CANDIDATES;
                (start..node_count.min(start + MAX_UNLINKED_CANDIDATES)).for_each(try_community);
            }
            for community in linked_communities.drain(..) {
                link_weights[community] = 0.0;
            }
            community_strengths[communities[node]].add_multiple(1.0, strengths[node]);
            needs_pass |= communities[node] != previous;
        }
    }
    communities
}

/// Renumbers `labels` from 0 in order of first occurrence, and returns how many are distinct.
fn renumber_labels(labels: &mut [usize]) -> usize {
    let mut new_labels = vec![None; labels.len()];
    let mut label_count = 0;
    for label in labels {
        *label = *new_labels[*label].get_or_insert(label_count);
        label_count = label_count.max(*label + 1);
    }
    label_count
}
