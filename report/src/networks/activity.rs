//! The data of `activity.js`: firing rates, bursts, the raster and the mean waveforms.

use std::path::Path;

use anyhow::{Context, Result};
use corral_common::{format_count, format_thousands};
use corral_results::table::{read_columns, unescape_label};
use corral_results::{ACTIVITY_FILE, BURSTS_FILE, CHANNEL_BURSTS_FILE, CHANNELS_FILE, RunResults};
use serde::Deserialize;
use serde_json::{Value, json};

use super::nodes::list_node_channels;
use super::origin::OriginRun;
use super::raster::collect_raster;
use super::timeline::get_column;
use crate::encoding::{encode_base64, encode_floats, sample_indices};

const MAX_BURSTS: usize = 30_000;
const MAX_WAVEFORM_SAMPLES: usize = 400_000;
/// The columns of `channels.csv` that the rate map shows.
const CHANNEL_COLUMNS: [&str; 4] = [
    "firing_rate_hz",
    "spike_count",
    "bursts_per_min",
    "burst_spike_fraction",
];

/// Returns null unless the run is on spikes.
pub fn collect_activity(results: &RunResults, origin: Option<&OriginRun>) -> Result<Value> {
    let path = results.directory.join(ACTIVITY_FILE);
    if !path.exists() {
        return Ok(Value::Null);
    }
    let statistics = read_columns(&path)?;
    let channels = read_columns(&results.directory.join(CHANNELS_FILE))?;
    let node_channels = list_node_channels(results.channels.len());
    let node_columns = CHANNEL_COLUMNS.map(|name| {
        let values = get_column(&channels, name);
        let node_values = node_channels
            .iter()
            .map(|&channel| values.get(channel).copied().unwrap_or(f64::NAN));
        json!({ "name": name, "values": encode_floats(&Vec::from_iter(node_values)) })
    });
    let mut data = json!({
        "statistics": Value::from_iter(statistics.iter().map(|(name, values)| json!([name, values.first()]))),
        "channelCount": results.channels.len(),
        "nodeColumns": node_columns,
    });
    let mut notes = Vec::new();
    if let Some(origin) = origin {
        match collect_raster(origin, get_column(&channels, "spike_count")) {
            Ok(raster) => data["raster"] = raster,
            Err(error) => notes.push(format!("There is no raster: {error:#}")),
        }
        let directory = &origin.directory;
        let burst_columns = ["start_s", "end_s", "spike_count", "channel_count"];
        data["bursts"] = encode_bursts(&directory.join(BURSTS_FILE), &burst_columns, &mut notes)?;
        let burst_columns = ["start_s", "end_s", "channel"];
        data["channelBursts"] = encode_bursts(
            &directory.join(CHANNEL_BURSTS_FILE),
            &burst_columns,
            &mut notes,
        )?;
        data["waveforms"] = encode_waveforms(directory, &node_channels, &mut notes)?;
    } else {
        notes.push(
            "There is no raster: the run that analysed the spikes was removed or replaced."
                .to_owned(),
        );
    }
    data["notes"] = notes.into();
    Ok(data)
}

/// Returns the columns `names` of a table of bursts, or null if it has too many rows.
fn encode_bursts(path: &Path, names: &[&str], notes: &mut Vec<String>) -> Result<Value> {
    let columns = read_columns(path)?;
    let burst_count = get_column(&columns, "start_s").len();
    if burst_count > MAX_BURSTS {
        notes.push(format!(
            "The raster does not mark the {} of {}.",
            format_count(burst_count as u64, "burst"),
            path.file_name().unwrap_or_default().display()
        ));
        return Ok(Value::Null);
    }
    Ok(names
        .iter()
        .map(|name| encode_base64(get_column(&columns, name)))
        .collect())
}

/// A row of `spike_waveforms.csv`.
#[derive(Deserialize)]
struct WaveformSample {
    channel: usize,
    sign: i8,
    time_s: f64,
    mean: f32,
    unit: String,
}

/// Returns null if the run has no waveforms.
fn encode_waveforms(
    directory: &Path,
    node_channels: &[usize],
    notes: &mut Vec<String>,
) -> Result<Value> {
    let path = directory.join("spike_waveforms.csv");
    if !path.exists() {
        return Ok(Value::Null);
    }
    let samples: Vec<WaveformSample> = csv::Reader::from_path(&path)
        .and_then(|reader| reader.into_deserialize().collect())
        .with_context(|| format!("cannot read {}", path.display()))?;
    let waveforms: Vec<(usize, &[WaveformSample])> = samples
        .chunk_by(|a, b| (a.channel, a.sign) == (b.channel, b.sign))
        .filter_map(|samples| {
            Some((
                node_channels.binary_search(&samples[0].channel).ok()?,
                samples,
            ))
        })
        .collect();
    let Some((_, first)) = waveforms.first() else {
        return Ok(Value::Null);
    };
    let indices = sample_indices(waveforms.len(), MAX_WAVEFORM_SAMPLES / first.len());
    if indices.len() < waveforms.len() {
        let [kept, total] =
            [indices.len(), waveforms.len()].map(|count| format_thousands(count as u64));
        notes.push(format!(
            "The page has {kept} of the {total} mean waveforms."
        ));
    }
    let encode_waveform = |&index: &usize| {
        let (node, samples) = waveforms[index];
        let means = Vec::from_iter(samples.iter().map(|sample| sample.mean));
        json!({ "node": node, "means": encode_base64(&means) })
    };
    Ok(json!({
        "unit": unescape_label(&first[0].unit),
        "times": Value::from_iter(first.iter().map(|sample| sample.time_s)),
        "series": Value::from_iter(indices.iter().map(encode_waveform)),
    }))
}
