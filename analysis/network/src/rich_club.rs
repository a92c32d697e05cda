//! The rich-club coefficient. The *club* of degree k is the subgraph of the nodes whose degree
//! exceeds k.

use corral_common::count_pairs;

use crate::graph::Graph;

/// Returns the coefficient of each degree from 0, for as long as its club has two nodes.
///
/// It is the club's density. If `is_weighted`, it is the club's weight, divided by that of as many
/// of the graph's strongest edges, and ends with the last club that has an edge.
pub fn compute_rich_club(graph: &Graph, is_weighted: bool) -> Vec<f64> {
    // A node or an edge is first added to the smallest club that contains it.
    let mut clubs = vec![Club::default(); graph.node_count()];
    for &degree in graph.degrees.iter().filter(|&&degree| degree > 0) {
        clubs[degree as usize - 1].node_count += 1;
    }
    let mut weight_bits = Vec::with_capacity(if is_weighted { graph.edge_count() } else { 0 });
    for chunk in graph.iter_edge_chunks() {
        for edge in chunk.iter() {
            let [a, b] = graph.get_nodes(edge);
            let min_degree = graph.degrees[a as usize].min(graph.degrees[b as usize]);
            let club = &mut clubs[min_degree as usize - 1];
            club.edge_count += 1;
            if is_weighted {
                club.weight += f64::from(edge.r.abs());
                weight_bits.push(edge.strength_bits());
            }
        }
    }
    weight_bits.sort_unstable();

    let mut strongest_weights = weight_bits.into_iter().rev().map(f32::from_bits);
    let mut max_weight = 0.0;
    let mut club = Club::default();
    let mut coefficients = Vec::new();
    for added in clubs.into_iter().rev() {
        club.node_count += added.node_count;
        club.edge_count += added.edge_count;
        club.weight += added.weight;
        for weight in strongest_weights.by_ref().take(added.edge_count) {
            max_weight += f64::from(weight);
        }
        if is_weighted && club.edge_count > 0 {
            coefficients.push(club.weight / max_weight);
        } else if !is_weighted && club.node_count > 1 {
            coefficients.push(club.edge_count as f64 / count_pairs(club.node_count) as f64);
        }
    }
    coefficients.reverse();
    coefficients
}

#[derive(Clone, Copy, Default)]
struct Club {
    node_count: usize,
    edge_count: usize,
    weight: f64,
}
