//! The channels that a page draws as nodes.

use corral_results::RunResults;
use serde_json::{Value, json};

use crate::mean_matrix::list_first_channels;

/// It is a power of two, so every block of a matrix starts at a node.
pub const MAX_NODES: usize = 4096;
const MAX_LABEL_CHARS: usize = 80;

/// Returns the channel of each node, in ascending order.
pub fn list_node_channels(channel_count: usize) -> Vec<usize> {
    list_first_channels(channel_count, channel_count.min(MAX_NODES))
}

/// Returns a label of the user's, shortened to a length that a page can show.
pub fn truncate_label(label: &str) -> String {
    label.chars().take(MAX_LABEL_CHARS).collect()
}

/// Returns the `Nodes` of `network_layout.js`.
pub fn encode_nodes(results: &RunResults) -> Value {
    let node_channels = list_node_channels(results.channels.len());
    let channels = node_channels.iter().map(|&index| &results.channels[index]);
    json!({
        "labels": Value::from_iter(channels.clone().map(|channel| truncate_label(&channel.label))),
        "x": Value::from_iter(channels.clone().map(|channel| channel.x)),
        "y": Value::from_iter(channels.map(|channel| channel.y)),
        "yPointsUp": results.metadata.y_points_up,
        "unit": results.metadata.position_unit,
    })
}
