//! The data for the report of `corral states`, which `states.js` draws.

use std::path::Path;

use anyhow::Result;
use corral_common::{ManifestHeader, bail_usage, format_count, read_manifest};
use corral_results::LeafRun;
use corral_results::states::{SCORES_FILE, StateOccupancy, StateWindow, StatesResults};
use corral_results::table::read_columns;
use serde_json::{Map, Value, json};

use crate::encoding::{FixedPoint, ValueRange, count_embedded_bytes, encode_base64, encode_floats};
use crate::mean_matrix::{MeanMatrix, choose_row_limit};
use crate::networks::{list_node_channels, truncate_label};
use crate::page::MAX_DATA_BYTES;

/// All variants together have this many bytes for their centroids, and as many for their ribbons.
const FIGURE_BYTES: usize = 7_000_000;
/// The size of a segment of a ribbon in the page: two float64 times and a state, as base64.
const SEGMENT_BYTES: usize = 23;

/// Returns the data for `states.js`: the run in `directory`, or each of its variants.
pub fn collect_report_data(directory: &Path) -> Result<Value> {
    let leaves = LeafRun::list(directory)?;
    let mut runs = Vec::new();
    for leaf in &leaves {
        let mut run = collect_run_data(&leaf.directory, FIGURE_BYTES / leaves.len())?;
        run["name"] = leaf.format_variant_path().into();
        runs.push(run);
    }
    let data = json!({ "runs": runs });
    if count_embedded_bytes(&data) > MAX_DATA_BYTES {
        bail_usage!(
            "the report of {} in {} would be over 20 MB\n  \
             help: name one number of states, or plot occupancy.csv in another program",
            format_count(leaves.len() as u64, "run"),
            directory.display()
        );
    }
    Ok(data)
}

fn collect_run_data(directory: &Path, figure_bytes: usize) -> Result<Value> {
    let results = StatesResults::open(directory)?;
    let matrices = &results.metadata.matrices;
    let fixed_point = FixedPoint::for_quantity(&matrices.quantity);
    let channel_count = results.channels.len();
    let row_limit = choose_row_limit(channel_count, figure_bytes / results.state_count);
    let mut matrix_range = ValueRange::default();
    let mut centroids = Vec::new();
    for state in 0..results.state_count {
        let mut matrix = MeanMatrix::new(channel_count, row_limit);
        matrix.add_correlations(&results.centroids.read_row(state)?);
        centroids.push(matrix.encode_means(fixed_point, &mut matrix_range));
    }

    let windows = results.read_windows()?;
    let has_times = windows
        .iter()
        .flatten()
        .all(|window| window.start_seconds.is_some());
    let (bin_length, ribbons) = build_ribbons(&windows, has_times, figure_bytes / SEGMENT_BYTES);
    let occupancy = results.read_occupancy()?;
    let encode_occupancy = |get_value: fn(&StateOccupancy) -> f64| {
        encode_floats(&Vec::from_iter(occupancy.iter().flatten().map(get_value)))
    };
    let mut transition_counts = vec![0; results.state_count.pow(2)];
    for (index, count) in results.read_transition_counts()?.into_iter().enumerate() {
        transition_counts[index % results.state_count.pow(2)] += count;
    }
    let scores = read_columns(&directory.join(SCORES_FILE))?.into_iter();
    let scores = scores.map(|(name, values)| (name, json!(values.first())));
    let node_channels = list_node_channels(channel_count);
    let nodes = node_channels.iter().map(|&index| &results.channels[index]);

    Ok(json!({
        "recordings": results.metadata.recordings,
        "factorNames": results.factors.names,
        "factorValues": results.factors.values,
        "quantity": matrices.quantity,
        "isAntisymmetric": matrices.is_antisymmetric,
        "nodes": {
            "labels": Value::from_iter(nodes.clone().map(|node| truncate_label(&node.label))),
            "x": Value::from_iter(nodes.clone().map(|node| node.x)),
            "y": Value::from_iter(nodes.map(|node| node.y)),
            "yPointsUp": matrices.y_points_up,
            "unit": matrices.position_unit,
        },
        "valueScale": fixed_point,
        "centroids": centroids,
        "matrixRange": matrix_range,
        "hasTimes": has_times,
        "binLength": bin_length,
        "ribbons": Value::from_iter(ribbons.iter().map(Ribbon::encode_segments)),
        "occupancy": encode_occupancy(|row| row.occupancy),
        "dwellTimes": if has_times {
            encode_occupancy(|row| row.mean_dwell_seconds)
        } else {
            encode_occupancy(|row| row.mean_dwell_windows)
        },
        "transitionCounts": transition_counts,
        "scores": Map::from_iter(scores),
        "methods": describe_methods(&results)?,
    }))
}

/// Returns the methods paragraph of the clustering.
fn describe_methods(results: &StatesResults) -> Result<String> {
    let manifest: ManifestHeader = read_manifest(&results.directory)?;
    // Only the summary records the default number of restarts.
    let restarts = manifest
        .summary
        .iter()
        .find_map(|line| Some(line.split_once(": the best of ")?.1));
    Ok(format!(
        "The connectivity matrices ({}) of the windows of {} were clustered into {} by k-means, \
         with corral {}. The distance was the squared Euclidean distance between upper triangles. \
         The solution with the lowest inertia was kept, from {} with k-means++ initialisation, \
         Lloyd's algorithm and refinement by Hartigan's method.",
        results.metadata.matrices.quantity,
        format_count(results.metadata.recordings.len() as u64, "recording"),
        format_count(results.state_count as u64, "state"),
        manifest.corral_version,
        restarts.unwrap_or("restarts")
    ))
}

/// The states of one recording, as segments of time.
#[derive(Default)]
struct Ribbon {
    spans: Vec<[f64; 2]>,
    states: Vec<u8>,
}

impl Ribbon {
    /// Gives each `bin_length` consecutive windows their most frequent state. A window lasts until
    /// it ends or the next one starts. Without times, each lasts 1.
    fn from_windows(windows: &[StateWindow], has_times: bool, bin_length: usize) -> Self {
        let get_span = |window: &StateWindow| match (window.start_seconds, window.end_seconds) {
            (Some(start), Some(end)) if has_times => [start, end],
            _ => [window.window as f64, window.window as f64 + 1.0],
        };
        let mut ribbon = Self::default();
        for (bin_index, bin) in windows.chunks(bin_length).enumerate() {
            let Some(state) = find_most_frequent_state(bin) else {
                continue;
            };
            let [start, _] = get_span(&bin[0]);
            let [_, mut end] = get_span(&bin[bin.len() - 1]);
            if let Some([next_start, _]) = windows.get((bin_index + 1) * bin_length).map(get_span)
                && next_start > start
            {
                end = end.min(next_start);
            }
            match ribbon.spans.last_mut() {
                Some([_, last_end])
                    if *last_end == start && ribbon.states.last() == Some(&state) =>
                {
                    *last_end = end;
                }
                _ => {
                    ribbon.spans.push([start, end]);
                    ribbon.states.push(state);
                }
            }
        }
        ribbon
    }

    fn encode_segments(&self) -> Value {
        json!({ "spans": encode_base64(&self.spans), "states": encode_base64(&self.states) })
    }
}

fn find_most_frequent_state(windows: &[StateWindow]) -> Option<u8> {
    let mut states = Vec::from_iter(windows.iter().filter_map(|window| window.state));
    states.sort_unstable();
    let most_frequent = states.chunk_by(u8::eq).max_by_key(|same| same.len())?;
    Some(most_frequent[0])
}

/// Returns the shortest bin, of a power of two windows, that gives at most `max_segment_count`
/// segments or one for each recording. Also returns each recording's ribbon.
fn build_ribbons(
    windows: &[Vec<StateWindow>],
    has_times: bool,
    max_segment_count: usize,
) -> (usize, Vec<Ribbon>) {
    let mut bin_length = 1;
    loop {
        let build_ribbon = |rows: &Vec<_>| Ribbon::from_windows(rows, has_times, bin_length);
        let ribbons = Vec::from_iter(windows.iter().map(build_ribbon));
        let segment_count: usize = ribbons.iter().map(|ribbon| ribbon.states.len()).sum();
        if segment_count <= max_segment_count.max(windows.len()) {
            return (bin_length, ribbons);
        }
        bin_length *= 2;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Creates windows of 2 s from their start times and states.
    fn create_windows(rows: &[(f64, Option<u8>)]) -> Vec<StateWindow> {
        let records = rows.iter().enumerate().map(|(index, (start, state))| {
            json!({ "recording": "", "window": index, "start_s": start, "end_s": start + 2.0, "state": state })
        });
        serde_json::from_value(records.collect()).unwrap()
    }

    #[test]
    fn ribbon_joins_overlapping_windows_and_keeps_gaps() {
        let rows = [
            (0.0, Some(1)),
            (1.0, Some(1)),
            (2.0, None),
            (3.0, Some(0)),
            (9.0, Some(0)),
        ];
        let ribbon = Ribbon::from_windows(&create_windows(&rows), true, 1);
        assert_eq!(ribbon.spans, [[0.0, 2.0], [3.0, 5.0], [9.0, 11.0]]);
        assert_eq!(ribbon.states, [1, 0, 0]);
    }

    #[test]
    fn ribbon_with_too_many_segments_shows_the_most_frequent_states() {
        let rows = [0, 1, 0, 0, 2, 1, 2, 2].map(|state| (0.0, Some(state)));
        let (bin_length, ribbons) = build_ribbons(&[create_windows(&rows)], false, 2);
        assert_eq!(bin_length, 4);
        assert_eq!(ribbons[0].spans, [[0.0, 4.0], [4.0, 8.0]]);
        assert_eq!(ribbons[0].states, [0, 2]);
    }
}
