//! The data of `network_frames.js`. A frame is one window's network and matrix.

use anyhow::Result;
use corral_network::{Edge, EdgeCriterion};
use serde_json::{Value, json};

use super::frame_plan::{FrameDetail, FrameSizes, plan_frames};
use super::nodes::{encode_nodes, list_node_channels, truncate_label};
use super::timeline::{get_time_span, get_time_unit};
use super::window_reader::{NODE_MEAN_NAME, WindowReader, WindowStatistics};
use crate::encoding::{FixedPoint, ValueRange, count_embedded_bytes, encode_base64};
use crate::mean_matrix::MeanMatrix;

/// Encodes windows as frames, and keeps the ranges of their values for the page's scales.
pub struct FrameEncoder<'a> {
    reader: &'a WindowReader<'a>,
    fixed_point: FixedPoint,
    node_channels: Vec<usize>,
    /// The node of each channel, if it is drawn.
    channel_nodes: Vec<Option<u32>>,
    node_ranges: Vec<ValueRange>,
    magnitude_range: ValueRange,
    matrix_range: ValueRange,
}

impl<'a> FrameEncoder<'a> {
    pub fn new(reader: &'a WindowReader<'a>) -> Self {
        let channel_count = reader.results.channels.len();
        let node_channels = list_node_channels(channel_count);
        let mut channel_nodes = vec![None; channel_count];
        for (node, &channel) in (0..).zip(&node_channels) {
            channel_nodes[channel] = Some(node);
        }
        Self {
            reader,
            fixed_point: FixedPoint::for_quantity(&reader.results.metadata.quantity),
            node_channels,
            channel_nodes,
            node_ranges: Vec::new(),
            magnitude_range: ValueRange::default(),
            matrix_range: ValueRange::default(),
        }
    }

    /// Returns the detail and the windows with which [`Self::encode_windows`] fits in `max_bytes`.
    pub fn plan_windows(
        &self,
        statistics: &WindowStatistics,
        max_bytes: usize,
    ) -> (FrameDetail, Vec<usize>) {
        let results = self.reader.results;
        let lag_bytes = if results.has_lags() {
            size_of::<i32>()
        } else {
            0
        };
        let labels = (0..results.windows.len()).filter_map(|index| self.get_window_label(index));
        let label_sizes = labels.map(|label| count_embedded_bytes(&label.into()));
        let sizes = FrameSizes {
            node_count: self.node_channels.len(),
            node_array_count: self.reader.node_arrays.len().max(1),
            bytes_per_edge: size_of::<[i16; 3]>() + lag_bytes,
            label_bytes: label_sizes.max().unwrap_or(0),
        };
        let node_bytes = count_embedded_bytes(&encode_nodes(results));
        plan_frames(&sizes, statistics, max_bytes.saturating_sub(node_bytes))
    }

    /// Returns the data of `NetworkFrames`.
    pub fn encode_windows(mut self, windows: &[usize], detail: FrameDetail) -> Result<Value> {
        let WindowReader {
            results,
            rule,
            node_arrays,
        } = self.reader;
        let mut node_value_names = vec![NODE_MEAN_NAME];
        let other_arrays = node_arrays.iter().take(detail.max_node_arrays).skip(1);
        node_value_names.extend(other_arrays.map(|(name, _)| name));
        self.node_ranges = vec![ValueRange::default(); node_value_names.len()];
        let mut frames = Vec::new();
        for &window_index in windows {
            frames.push(self.encode_frame(window_index, detail)?);
        }
        let quantity = &results.metadata.quantity;
        Ok(json!({
            "nodes": encode_nodes(results),
            "quantity": quantity,
            "valueScale": self.fixed_point,
            "isAntisymmetric": results.metadata.is_antisymmetric,
            "isUnsigned": results.metadata.is_unsigned,
            "hasMatrices": results.matrices.is_some(),
            "hasAllChannels": self.node_channels.len() == results.channels.len(),
            "timeUnit": get_time_unit(results),
            "sampleRate": results.metadata.rate_hz,
            "rule": {
                "description": rule.format_description(quantity),
                "sign": rule.sign,
                "threshold": match rule.criterion {
                    // This is the shortest decimal form, which `f64::from` would extend.
                    EdgeCriterion::Threshold(threshold) => threshold.to_string().parse::<f64>().ok(),
                    EdgeCriterion::Density(_) => None,
                },
                "hasTest": rule.significance_level().is_some(),
            },
            "nodeValueNames": node_value_names,
            "nodeRanges": self.node_ranges,
            "magnitudeRange": self.magnitude_range,
            "matrixRange": self.matrix_range,
            "frames": frames,
        }))
    }

    fn get_window_label(&self, window_index: usize) -> Option<String> {
        let window = &self.reader.results.windows[window_index];
        let label = window.condition.as_ref().or(window.label.as_ref())?;
        Some(truncate_label(label))
    }

    fn encode_frame(&mut self, window_index: usize, detail: FrameDetail) -> Result<Value> {
        let results = self.reader.results;
        let window = self.reader.read_window(window_index)?;
        let edges = &window.network.edges;
        let mut frame = json!({
            "window": window_index,
            "span": get_time_span(&results.windows[window_index]),
            "label": self.get_window_label(window_index),
            "edgeCount": edges.len(),
            "nodeValues": self.encode_node_values(window_index, &window.network.means)?,
            "edges": self.encode_edges(window_index, edges, detail.max_edge_count)?,
        });
        if detail.max_matrix_rows > 0 {
            let mut matrix = MeanMatrix::new(results.channels.len(), detail.max_matrix_rows);
            window.add_to_matrix(results, window_index, &mut matrix)?;
            frame["matrix"] = matrix.encode_means(self.fixed_point, &mut self.matrix_range);
        }
        Ok(frame)
    }

    /// Encodes the means of all nodes, followed by each of their other values.
    fn encode_node_values(&mut self, window_index: usize, means: &[f32]) -> Result<String> {
        let mut node_values = Vec::new();
        for (array_index, range) in self.node_ranges.iter_mut().enumerate() {
            let row = match array_index {
                0 => means,
                _ => &self.reader.node_arrays[array_index]
                    .1
                    .read_row(window_index)?,
            };
            let values = self.node_channels.iter().map(|&channel| row[channel]);
            range.add_values(values.clone());
            node_values.extend(values);
        }
        Ok(encode_base64(&node_values))
    }

    fn encode_edges(
        &mut self,
        window_index: usize,
        edges: &[Edge],
        max_count: usize,
    ) -> Result<Value> {
        let results = self.reader.results;
        let lags = results.read_edge_lags(window_index, edges)?;
        let indices = select_edges(edges, &self.channel_nodes, max_count);
        let channels = indices.iter().flat_map(|&index| edges[index].endpoints);
        let nodes = channels.filter_map(|channel| self.channel_nodes[channel as usize]);
        let values = indices.iter().map(|&index| edges[index].r);
        self.magnitude_range
            .add_values(values.clone().map(f32::abs));
        let mut data = json!({
            "nodes": encode_base64(&Vec::from_iter(nodes.map(|node| node as i16))),
            "values": self.fixed_point.encode_values(values),
        });
        if results.has_lags() {
            let selected_lags = Vec::from_iter(indices.iter().map(|&index| lags[index]));
            data["lags"] = encode_base64(&selected_lags).into();
        }
        Ok(data)
    }
}

/// Returns the indices of at most `max_count` of the edges among the drawn channels: each channel's
/// strongest, so that none looks isolated, and then the strongest others.
fn select_edges(edges: &[Edge], channel_nodes: &[Option<u32>], max_count: usize) -> Vec<usize> {
    let list_channels = |index: usize| edges[index].endpoints.map(|channel| channel as usize);
    let is_drawn = |index| {
        list_channels(index)
            .iter()
            .all(|&channel| channel_nodes[channel].is_some())
    };
    let mut indices: Vec<usize> = (0..edges.len()).filter(|&index| is_drawn(index)).collect();
    if indices.len() <= max_count {
        return indices;
    }
    let get_strength = |index: usize| edges[index].r.abs().to_bits();
    let mut strongest_edges = vec![None; channel_nodes.len()];
    for &index in &indices {
        for channel in list_channels(index) {
            if strongest_edges[channel]
                .is_none_or(|other| get_strength(index) > get_strength(other))
            {
                strongest_edges[channel] = Some(index);
            }
        }
    }
    indices.select_nth_unstable_by_key(max_count, |&index| {
        let is_required = list_channels(index)
            .iter()
            .any(|&channel| strongest_edges[channel] == Some(index));
        std::cmp::Reverse((is_required, get_strength(index)))
    });
    indices.truncate(max_count);
    indices.sort_unstable();
    indices
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selection_keeps_the_strongest_edge_of_each_drawn_channel() {
        let edges = [
            ([0, 1], 1.0),
            ([0, 2], -0.75),
            ([0, 3], 0.5),
            ([2, 3], 0.875),
            ([3, 4], 0.125),
        ];
        let edges = edges.map(|(endpoints, r)| Edge { endpoints, r });
        let channel_nodes = [Some(0), None, Some(1), Some(2), Some(3)];
        assert_eq!(select_edges(&edges, &channel_nodes, 9), [1, 2, 3, 4]);
        assert_eq!(select_edges(&edges, &channel_nodes, 3), [1, 3, 4]);
        assert_eq!(select_edges(&edges, &channel_nodes, 1), [3]);
    }
}
