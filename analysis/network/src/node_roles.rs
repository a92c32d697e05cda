//! Guimerà and Amaral's measures of a node's role among the communities.

use crate::adjacency_list::AdjacencyList;

/// A standard deviation below this fraction of the mean is rounding error.
const MIN_RELATIVE_DEVIATION: f64 = 1e-12;

/// A value for each node.
#[derive(Default)]
pub struct NodeRoles {
    /// One minus the sum, over the communities, of the squared fraction of the node's strength that
    /// goes to the community. It is 0 for an isolated node.
    pub participation: Vec<f64>,
    /// The z-score of the node's strength within its community. It is 0 if all members' are equal.
    pub within_module_z: Vec<f64>,
}

/// `communities` has each node's community. The weights of `graph` must be positive.
pub fn compute_node_roles(graph: &AdjacencyList, communities: &[usize]) -> NodeRoles {
    let node_count = graph.node_count();
    let mut participation = vec![0.0; node_count];
    let mut internal_strengths = vec![0.0; node_count];
    // The weight from the current node to each community, and the communities where it is not 0.
    let mut link_weights = vec![0.0; node_count];
    let mut linked_communities = Vec::new();
    for node in (0..node_count).take_while(|_| graph.workspace().should_continue()) {
        for (neighbour, weight) in graph.read_neighbours(node).iter() {
            let community = communities[neighbour];
            if link_weights[community] == 0.0 {
                linked_communities.push(community);
            }
            link_weights[community] += weight;
        }
        internal_strengths[node] = link_weights[communities[node]];
        let mut strength = 0.0;
        let mut sum_of_squares = 0.0;
        for community in linked_communities.drain(..) {
            let weight = std::mem::take(&mut link_weights[community]);
            strength += weight;
            sum_of_squares += weight * weight;
        }
        if strength > 0.0 {
            participation[node] = 1.0 - sum_of_squares / (strength * strength);
        }
    }
    NodeRoles {
        participation,
        within_module_z: standardise_by_community(internal_strengths, communities),
    }
}

/// Returns the z-score of each of `values` in its community, by the population's standard deviation.
fn standardise_by_community(mut values: Vec<f64>, communities: &[usize]) -> Vec<f64> {
    let mut nodes = Vec::from_iter(0..values.len());
    nodes.sort_by_key(|&node| communities[node]);
    for members in nodes.chunk_by(|&a, &b| communities[a] == communities[b]) {
        let member_count = members.len() as f64;
        let member_values = members.iter().map(|&node| values[node]);
        let mean = member_values.clone().sum::<f64>() / member_count;
        let squares = member_values.map(|value| (value - mean) * (value - mean));
        let deviation = (squares.sum::<f64>() / member_count).sqrt();
        for &node in members {
            values[node] = if deviation > MIN_RELATIVE_DEVIATION * mean {
                (values[node] - mean) / deviation
            } else {
                0.0
            };
        }
    }
    values
}
