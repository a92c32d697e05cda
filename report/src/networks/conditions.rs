//! The data of `conditions.js`: the mean matrix and the mean metrics of each condition and time.

use std::collections::HashMap;

use anyhow::Result;
use corral_common::format_thousands;
use corral_results::{ConditionResults, RunResults};
use serde_json::{Value, json};

use super::nodes::truncate_label;
use super::timeline::{Column, compute_defined_mean};
use crate::encoding::{FixedPoint, ValueRange};
use crate::mean_matrix::{MeanMatrix, choose_row_limit, count_fitting_matrices};

/// Upper bounds on the JSON of a row's keys and name, and on that of one mean.
const ROW_OVERHEAD_BYTES: usize = 200;
const MEAN_BYTES: usize = 24;

/// Returns null if the run has no conditions. `columns` are the metrics of each window.
pub fn collect_conditions(
    results: &RunResults,
    columns: &[Column],
    max_bytes: usize,
    notes: &mut Vec<String>,
) -> Result<Value> {
    let Some(ConditionResults { mut rows, means }) = ConditionResults::open(results)? else {
        return Ok(Value::Null);
    };
    let extra_bytes = ROW_OVERHEAD_BYTES + MEAN_BYTES * columns.len();
    let max_row_count = count_fitting_matrices(max_bytes, extra_bytes);
    if rows.len() > max_row_count {
        let [kept, total] = [max_row_count, rows.len()].map(|count| format_thousands(count as u64));
        notes.push(format!(
            "The page has the first {kept} of the {total} rows of conditions.csv."
        ));
        rows.truncate(max_row_count);
    }
    let mut row_windows: HashMap<_, Vec<usize>> = HashMap::new();
    for (index, window) in results.windows.iter().enumerate() {
        let key = (
            window.condition.as_ref(),
            window.event_time_seconds.map(f64::to_bits),
        );
        row_windows.entry(key).or_default().push(index);
    }

    let channel_count = results.channels.len();
    let row_limit = choose_row_limit(
        channel_count,
        (max_bytes / rows.len()).saturating_sub(extra_bytes),
    );
    let fixed_point = FixedPoint::for_quantity(&results.metadata.quantity);
    let mut range = ValueRange::default();
    let mut encoded_rows = Vec::new();
    for (index, row) in rows.iter().enumerate() {
        let key = (
            Some(&row.condition),
            row.event_time_seconds.map(f64::to_bits),
        );
        let windows = row_windows.get(&key).map_or(&[][..], Vec::as_slice);
        let metric_means = columns
            .iter()
            .map(|(_, values)| compute_defined_mean(windows.iter().map(|&window| values[window])));
        let mut encoded = json!({
            "condition": truncate_label(&row.condition),
            "time": row.event_time_seconds,
            "trialCount": row.window_count,
            "metrics": Value::from_iter(metric_means),
        });
        if let Some(means) = &means {
            let mut matrix = MeanMatrix::new(channel_count, row_limit);
            matrix.add_correlations(&means.read_row(index)?);
            encoded["matrix"] = matrix.encode_means(fixed_point, &mut range);
        }
        encoded_rows.push(encoded);
    }
    Ok(json!({ "rows": encoded_rows, "range": range }))
}
