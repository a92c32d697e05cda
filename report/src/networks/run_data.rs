//! Collects everything that the report shows about one run without variants.

use anyhow::Result;
use corral_common::{count_pairs, format_count, format_thousands};
use corral_network::EdgeRule;
use corral_results::RunResults;
use serde_json::{Value, json};

use super::conditions::collect_conditions;
use super::frame_plan::FrameDetail;
use super::frames::FrameEncoder;
use super::methods::write_methods;
use super::nodes::MAX_NODES;
use super::origin::OriginRun;
use super::quality::{
    describe_unfinished_run, list_flagged_channels, list_flagged_windows, truncate_flagged_rows,
};
use super::spectra::collect_spectra;
use super::summary::list_summary_lines;
use super::timeline::{Column, count_timeline_bytes, encode_timeline};
use super::waves::{collect_distances, collect_waves};
use super::window_reader::{NODE_MEAN_NAME, WindowReader, WindowStatistics};
use crate::encoding::{FixedPoint, ValueRange, count_embedded_bytes};
use crate::mean_matrix::{MeanMatrix, choose_row_limit};

/// The divisors of a run's budget that limit its parts. The frames get what is left.
const MEAN_MATRIX_DIVISOR: usize = 10;
const MATRIX_SERIES_DIVISOR: usize = 6;
const TIMELINE_DIVISOR: usize = 3;

/// Returns the `RunData` of `run_view.js`, in about `max_bytes`.
pub fn collect_run_data(
    results: &RunResults,
    requested_rule: Option<EdgeRule>,
    max_bytes: usize,
) -> Result<Value> {
    let reader = WindowReader::new(results, requested_rule)?;
    let origin = OriginRun::find(results);
    let (statistics, mean_matrix) = scan_run(&reader, max_bytes / MEAN_MATRIX_DIVISOR)?;
    let mut notes = Vec::new();
    let mut flagged_channels = list_flagged_channels(results, &statistics.nan_window_counts);
    notes.extend(truncate_flagged_rows(&mut flagged_channels, "channel"));
    let mut flagged_windows = list_flagged_windows(results);
    notes.extend(truncate_flagged_rows(&mut flagged_windows, "window"));
    let mut findings = describe_unfinished_run(results, &statistics.nan_window_counts);
    findings.extend(
        results
            .read_findings()?
            .into_iter()
            .map(|finding| finding.message),
    );
    let mut data = json!({
        "summary": list_summary_lines(&reader, &statistics.edge_counts),
        "findings": findings,
        "methods": write_methods(&reader, origin.as_ref()),
        "meanMatrix": mean_matrix,
        "richClub": compute_mean_rich_club(&reader)?,
        "flaggedChannels": flagged_channels,
        "flaggedWindows": flagged_windows,
    });

    let mut columns = list_columns(&reader, &statistics)?;
    data["metricNames"] = columns.iter().map(|(name, _)| name.as_str()).collect();
    data["conditions"] = collect_conditions(
        results,
        &columns,
        max_bytes / MATRIX_SERIES_DIVISOR,
        &mut notes,
    )?;
    data["spectra"] = collect_spectra(results, max_bytes / MATRIX_SERIES_DIVISOR, &mut notes)?;
    data["waves"] = collect_waves(&reader, &mut columns)?;
    data["distances"] = collect_distances(results)?;
    let window_count = results.windows.len();
    let timeline_bytes =
        count_timeline_bytes(window_count, &columns).min(max_bytes / TIMELINE_DIVISOR);
    let frame_bytes = max_bytes.saturating_sub(count_embedded_bytes(&data) + timeline_bytes);
    let encoder = FrameEncoder::new(&reader);
    let (detail, frame_windows) = encoder.plan_windows(&statistics, frame_bytes);
    data["network"] = encoder.encode_windows(&frame_windows, detail)?;
    let step_frames = origin.as_ref().and_then(OriginRun::get_step_frames);
    data["timeline"] = encode_timeline(
        &results.windows,
        step_frames,
        &columns,
        &frame_windows,
        timeline_bytes,
    );

    let row_count = data["timeline"]["rowCount"].as_u64().unwrap_or(0) as usize;
    notes.extend(describe_omissions(
        results,
        &statistics,
        detail,
        frame_windows.len(),
        row_count,
    ));
    data["notes"] = notes.into();
    Ok(data)
}

/// Reads every window. Returns their statistics, and their mean matrix in at most `matrix_bytes`.
fn scan_run(reader: &WindowReader, matrix_bytes: usize) -> Result<(WindowStatistics, Value)> {
    let results = reader.results;
    let channel_count = results.channels.len();
    let mut matrix = MeanMatrix::new(channel_count, choose_row_limit(channel_count, matrix_bytes));
    let statistics = if let Some(mean) = results.read_mean_matrix()? {
        matrix.add_correlations(&mean);
        reader.scan_windows(&mut |_, _| Ok(()))?
    } else {
        reader
            .scan_windows(&mut |index, window| window.add_to_matrix(results, index, &mut matrix))?
    };
    let mut range = ValueRange::default();
    let mut data = matrix.encode_means(
        FixedPoint::for_quantity(&results.metadata.quantity),
        &mut range,
    );
    data["range"] = json!(range);
    data["isMeanOfEdges"] = matrix.is_mean_of_edges().into();
    Ok((statistics, data))
}

/// Returns the mean value of each window, followed by the stored metrics or by those that need only
/// the number of edges.
fn list_columns(reader: &WindowReader, statistics: &WindowStatistics) -> Result<Vec<Column>> {
    let mut columns = vec![(NODE_MEAN_NAME.to_owned(), statistics.means.clone())];
    if reader.reads_stored_networks() {
        columns.extend(reader.results.read_metrics()?);
        return Ok(columns);
    }
    let edge_counts = statistics.edge_counts.iter().map(|&count| count as f64);
    let pair_counts = statistics
        .node_counts
        .iter()
        .map(|&count| count_pairs(count) as f64);
    let densities = edge_counts
        .clone()
        .zip(pair_counts)
        .map(|(edges, pairs)| edges / pairs);
    columns.push(("edges".to_owned(), edge_counts.collect()));
    columns.push(("density".to_owned(), densities.collect()));
    Ok(columns)
}

/// Returns the rich-club coefficient of each degree, averaged over the windows in which it is defined.
fn compute_mean_rich_club(reader: &WindowReader) -> Result<Vec<f64>> {
    let results = reader.results;
    let (true, Some(array)) = (reader.reads_stored_networks(), results.open_rich_club()?) else {
        return Ok(Vec::new());
    };
    let mut totals = vec![(0.0, 0.0); results.channels.len()];
    for window_index in 0..results.windows.len() {
        for (value, (sum, count)) in array
            .read_row::<f32>(window_index)?
            .into_iter()
            .zip(&mut totals)
        {
            if !value.is_nan() {
                *sum += f64::from(value);
                *count += 1.0;
            }
        }
    }
    let defined = totals.into_iter().take_while(|&(_, count)| count > 0.0);
    Ok(defined.map(|(sum, count)| sum / count).collect())
}

/// Returns one sentence for each way in which the report shows less than the full results.
fn describe_omissions(
    results: &RunResults,
    statistics: &WindowStatistics,
    detail: FrameDetail,
    frame_count: usize,
    row_count: usize,
) -> Vec<String> {
    let format_subset = |subset_count: usize, total_count: usize, noun| {
        let total = format_count(total_count as u64, noun);
        format!("{} of the {total}", format_thousands(subset_count as u64))
    };
    let channel_count = results.channels.len();
    let window_count = results.windows.len();
    let mut notes = Vec::new();
    if frame_count < window_count {
        let windows = format_subset(frame_count, window_count, "window");
        notes.push(format!(
            "The slider has {windows}: in each interval, the one with the most edges."
        ));
    }
    if row_count < window_count {
        let windows = format_subset(row_count, window_count, "window");
        notes.push(format!(
            "The plots have {windows}, which include each interval's minimum and maximum."
        ));
    }
    if channel_count > MAX_NODES {
        let channels = format_subset(MAX_NODES, channel_count, "channel");
        notes.push(format!(
            "The network has {channels}, and the edges among them."
        ));
    }
    if statistics
        .edge_counts
        .iter()
        .any(|&count| count > detail.max_edge_count)
    {
        let edges = format_count(detail.max_edge_count as u64, "edge");
        notes.push(format!(
            "The page holds at most {edges} of a window: each channel's strongest, and the strongest others."
        ));
    }
    if channel_count > detail.max_matrix_rows {
        let size = channel_count.div_ceil(detail.max_matrix_rows);
        notes.push(format!(
            "Each cell of a window's matrix is the mean of up to {size} x {size} pairs."
        ));
    }
    notes
}
