//! The data for the report of `corral correlate` or `corral networks`, which `networks.js` draws.

mod activity;
mod conditions;
mod frame_plan;
mod frames;
mod methods;
mod nodes;
mod origin;
mod quality;
mod raster;
mod run_data;
mod spectra;
mod summary;
mod timeline;
mod waves;
mod window_reader;

use std::path::Path;

use anyhow::Result;
use corral_common::{bail_usage, format_count};
use corral_network::{EdgeCriterion, EdgeRule};
use corral_results::{LeafRun, RunResults};
use serde_json::{Value, json};

use self::activity::collect_activity;
use self::frame_plan::FrameDetail;
use self::frames::FrameEncoder;
use self::methods::write_methods;
pub use self::nodes::{list_node_channels, truncate_label};
use self::origin::OriginRun;
use self::run_data::collect_run_data;
use self::window_reader::WindowReader;
use crate::encoding::count_embedded_bytes;
use crate::page::MAX_DATA_BYTES;

/// The size that a report's data aims at.
const TARGET_DATA_BYTES: usize = 18_000_000;
const MAX_LIVE_EDGES: usize = 5000;

/// Returns the data for `networks.js`: the run in `directory`, or each of its variants. If
/// `requested_rule` is given, it builds the networks.
pub fn collect_report_data(directory: &Path, requested_rule: Option<EdgeRule>) -> Result<Value> {
    let leaves = LeafRun::list(directory)?;
    let mut activity = Value::Null;
    let mut runs = Vec::new();
    let mut used_bytes = 0;
    for (index, leaf) in leaves.iter().enumerate() {
        let results = RunResults::open(&leaf.directory)?;
        results.check_has_pairs("a report")?;
        // Variants share their spikes.
        if index == 0 {
            activity = collect_activity(&results, OriginRun::find(&results).as_ref())?;
            used_bytes = count_embedded_bytes(&activity);
        }
        let max_bytes = TARGET_DATA_BYTES.saturating_sub(used_bytes) / (leaves.len() - index);
        let mut run = collect_run_data(&results, requested_rule, max_bytes)?;
        run["name"] = leaf.format_variant_path().into();
        used_bytes += count_embedded_bytes(&run);
        runs.push(run);
    }
    if used_bytes > MAX_DATA_BYTES {
        bail_usage!(
            "the report of {} in {} would be over 20 MB\n  help: name one run, such as {}",
            format_count(leaves.len() as u64, "run"),
            directory.display(),
            leaves[0].directory.display()
        );
    }
    Ok(json!({
        "runs": runs,
        "activity": activity,
        "reportFlags": requested_rule.map(format_rule_flags),
    }))
}

/// Returns the flags of `corral report` that request `rule`.
fn format_rule_flags(rule: EdgeRule) -> String {
    let criterion = match rule.criterion {
        EdgeCriterion::Threshold(threshold) => format!("--threshold {threshold}"),
        EdgeCriterion::Density(density) => format!("--density {density}"),
    };
    let sign = json!(rule.sign);
    format!("{criterion} --sign {}", sign.as_str().unwrap_or_default())
}

/// Returns the methods paragraph of a run, with its own rule.
pub fn describe_methods(results: &RunResults) -> Result<String> {
    let reader = WindowReader::new(results, None)?;
    Ok(write_methods(&reader, OriginRun::find(results).as_ref()))
}

/// Returns the data for `network_frames.js`, with as many windows as fit in about `max_bytes`.
pub fn collect_network_frames(
    results: &RunResults,
    requested_rule: Option<EdgeRule>,
    max_bytes: usize,
) -> Result<Value> {
    let reader = WindowReader::new(results, requested_rule)?;
    let statistics = reader.scan_windows(&mut |_, _| Ok(()))?;
    let encoder = FrameEncoder::new(&reader);
    let (detail, windows) = encoder.plan_windows(&statistics, max_bytes);
    encoder.encode_windows(&windows, detail)
}

/// Returns the data for `network_frames.js`, with the last window's network as its only frame.
pub fn collect_latest_network(results: &RunResults) -> Result<Value> {
    let detail = FrameDetail {
        max_matrix_rows: 0,
        max_edge_count: MAX_LIVE_EDGES,
        max_node_arrays: 1,
    };
    let reader = WindowReader::new(results, None)?;
    FrameEncoder::new(&reader).encode_windows(&[results.windows.len() - 1], detail)
}
