//! The data for the report of a study, which `study.js` draws.

mod tables;
mod text_table;

use std::path::Path;

use anyhow::Result;
use corral_common::{ManifestHeader, bail_usage, format_count, read_manifest};
use corral_results::fmri::MASK_FILE;
use corral_results::{FindingRecord, LeafRun, RunResults, RunSet};
use serde::Deserialize;
use serde_json::{Value, json};

use self::tables::{StudyColumns, read_failures};
use crate::encoding::{count_embedded_bytes, encode_floats};
use crate::fmri::Slices;
use crate::networks::{collect_network_frames, describe_methods};
use crate::page::MAX_DATA_BYTES;

/// A run's network gets an equal share of the remaining bytes, within these limits.
const MIN_NETWORK_BYTES: usize = 8_000;
const MAX_NETWORK_BYTES: usize = 1_000_000;

/// Returns the data for `study.js`. `runs` are those of the study in `directory`.
pub fn collect_report_data(directory: &Path, runs: &RunSet) -> Result<Value> {
    let StudyColumns { factors, metrics } = StudyColumns::read(directory, runs)?;
    let mut recordings = Vec::new();
    let mut variant_names = Vec::new();
    let mut run_keys = Vec::new();
    let mut first_run_indices = Vec::new();
    for recording_runs in runs.runs.chunk_by(|a, b| a.recording == b.recording) {
        first_run_indices.push(run_keys.len());
        for run in recording_runs {
            let name = run.format_variant_path();
            if !variant_names.contains(&name) {
                variant_names.push(name.clone());
            }
            let variant_index = variant_names.iter().position(|known| *known == name);
            run_keys.push([recordings.len(), variant_index.unwrap_or_default()]);
        }
        let name = recording_runs[0].recording.as_deref().unwrap_or_default();
        recordings.push(describe_recording(directory, name)?);
    }
    let factors = factors.iter().map(|factor| {
        let values = first_run_indices.iter().map(|&index| &factor.values[index]);
        json!({ "name": factor.name, "values": Vec::from_iter(values) })
    });
    let metrics = metrics
        .iter()
        .map(|metric| json!({ "name": metric.name, "values": encode_floats(&metric.values) }));
    let mut data = json!({
        "recordings": recordings,
        "variants": variant_names,
        "runs": run_keys,
        "factors": Value::from_iter(factors),
        "metrics": Value::from_iter(metrics),
        "failures": read_failures(directory)?,
        // The page groups the findings of the recordings.
        "findings": [],
        "directory": directory.to_string_lossy(),
    });

    // A run without a figure takes the bytes of `null,`.
    let table_bytes = count_embedded_bytes(&data) + 5 * runs.runs.len();
    let Some(figure_bytes) = MAX_DATA_BYTES.checked_sub(table_bytes) else {
        bail_usage!(
            "the tables of the {} in {} take {} MB, over the {} MB of one page\n  \
             help: plot summary.csv in another program, or name the directory of one recording",
            format_count(runs.runs.len() as u64, "run"),
            directory.display(),
            table_bytes.div_ceil(1_000_000),
            MAX_DATA_BYTES / 1_000_000
        );
    };
    // If not all fit, every recording gets its first variant before any gets its second.
    let mut run_order = Vec::from_iter(0..runs.runs.len());
    run_order.sort_by_key(|&index| run_keys[index][1]);
    data["figures"] = collect_figures(&runs.runs, &run_order, figure_bytes)?.into();
    Ok(data)
}

fn describe_recording(study_directory: &Path, name: &str) -> Result<Value> {
    #[derive(Deserialize)]
    struct Manifest {
        #[serde(flatten)]
        header: ManifestHeader,
        #[serde(default)]
        findings: Vec<FindingRecord>,
    }
    let Manifest { header, findings } = read_manifest(&study_directory.join(name))?;
    let messages = Vec::from_iter(findings.into_iter().map(|finding| finding.message));
    let summary = header
        .summary
        .iter()
        .filter(|line| !messages.contains(line));
    Ok(json!({
        "name": name,
        "path": header.job.settings["path"],
        "stream": header.job.settings["stream"],
        "summary": Vec::from_iter(summary),
        "findings": messages,
    }))
}

/// Returns each run's network and methods, or its clusters. Those of the runs that are last in `run_order` are null
/// if they do not fit in `max_bytes`.
fn collect_figures(runs: &[LeafRun], run_order: &[usize], max_bytes: usize) -> Result<Vec<Value>> {
    let mut figures = vec![Value::Null; runs.len()];
    let mut remaining_bytes = max_bytes;
    for (done_count, &index) in run_order.iter().enumerate() {
        let share_bytes = remaining_bytes / (runs.len() - done_count);
        let run = &runs[index];
        let figure = if run.has_result(MASK_FILE) {
            json!({ "slices": Slices::select(&run.directory)?.encode_background_and_clusters()? })
        } else {
            let results = RunResults::open(&run.directory)?;
            let mut figure = json!({ "methods": describe_methods(&results)? });
            let network_bytes = share_bytes
                .saturating_sub(count_embedded_bytes(&figure))
                .clamp(MIN_NETWORK_BYTES, MAX_NETWORK_BYTES);
            figure["network"] = collect_network_frames(&results, None, network_bytes)?;
            figure
        };
        let Some(bytes) = remaining_bytes.checked_sub(count_embedded_bytes(&figure)) else {
            break;
        };
        remaining_bytes = bytes;
        figures[index] = figure;
    }
    Ok(figures)
}
