//! The result files and the findings of cleaning.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufWriter, Read, Write};

use anyhow::{Context, Result};
use bytemuck::{cast_slice, cast_slice_mut};
use corral_common::format_count;
use corral_coordinator::CommittedOutputs;
use corral_dataset::{Channel, Finding, FindingKind};
use corral_proto::PartitionId;
use corral_results::npy;
use corral_results::series::{SERIES_FILE, SERIES_SAMPLES_FILE};
use serde::de::DeserializeOwned;

use super::block_cleaner::BlockQuality;
use super::cleaned_recording::CleanedRecording;
use super::plan::CleaningPlan;
use crate::pipeline::StageHandle;

const SAMPLES_PER_READ: usize = 1 << 18;
/// A finding names at most this many channels.
const MAX_NAMED_CHANNELS: usize = 10;

/// Decodes the blob of partition `id`.
pub fn decode_blob<T: DeserializeOwned>(outputs: &CommittedOutputs, id: PartitionId) -> Result<T> {
    let mut bytes = Vec::new();
    outputs.open_blob(id).read_to_end(&mut bytes)?;
    postcard::from_bytes_exact(&bytes)
        .with_context(|| format!("cannot decode the blob of partition {id}"))
}

/// Writes the result `name`: an array of `dtype`, whose elements `write_values` writes.
pub fn write_array(
    outputs: &CommittedOutputs,
    name: &str,
    dtype: &str,
    shape: &[u64],
    write_values: &dyn Fn(&mut dyn Write) -> Result<()>,
) -> Result<()> {
    let write_file = || -> Result<()> {
        let mut file = BufWriter::new(File::create(outputs.result_path(name))?);
        file.write_all(&npy::encode_header(dtype, shape))?;
        write_values(&mut file)?;
        Ok(file.flush()?)
    };
    write_file().with_context(|| format!("cannot write {name}"))
}

/// Writes the index of each retained frame, and returns their number.
pub fn write_sample_indices(outputs: &CommittedOutputs, plan: &CleaningPlan) -> Result<u64> {
    let censored = &plan.spec.censored;
    let segments = plan.segments.iter().map(|segment| &segment.frames);
    let frame_count = segments
        .clone()
        .map(|frames| censored.count_retained(frames))
        .sum();
    write_array(
        outputs,
        SERIES_SAMPLES_FILE,
        "<i8",
        &[frame_count],
        &|file| {
            let frames = segments.clone().cloned().flatten();
            for frame in frames.filter(|&frame| !censored.contains(frame)) {
                file.write_all(&frame.to_le_bytes())?;
            }
            Ok(())
        },
    )?;
    Ok(frame_count)
}

/// Copies the selected channels from the intermediate file to the results.
pub fn write_series(outputs: &CommittedOutputs, cleaned: &CleanedRecording) -> Result<()> {
    let plan = &cleaned.plan;
    let channel_count = cleaned.recording.info.channels.len();
    let column_count = plan.subtracted_levels.len();
    let rows_per_read = SAMPLES_PER_READ.div_ceil(column_count);
    let shape = [write_sample_indices(outputs, plan)?, channel_count as u64];
    write_array(outputs, SERIES_FILE, "<f4", &shape, &|file| {
        let mut samples = Vec::<f32>::new();
        for segment in &plan.segments {
            let rows = plan.spec.censored.locate_rows(&segment.frames);
            for start in rows.clone().step_by(rows_per_read) {
                let end = rows.end.min(start + rows_per_read as u64);
                samples.resize((end - start) as usize * column_count, 0.0);
                cleaned
                    .input
                    .dataset
                    .read_rows(start..end, cast_slice_mut(&mut samples))?;
                for frame in samples.chunks_exact_mut(column_count) {
                    for (sample, level) in frame.iter_mut().zip(&plan.subtracted_levels) {
                        *sample = (f64::from(*sample) + level) as f32;
                    }
                    file.write_all(cast_slice(&frame[..channel_count]))?;
                }
            }
        }
        Ok(())
    })
}

/// Returns the findings of the cleaning `stage`.
pub fn read_findings(
    outputs: &CommittedOutputs,
    stage: StageHandle,
    cleaned: &CleanedRecording,
) -> Result<Vec<Finding>> {
    let blobs = stage.partition_ids().map(|id| decode_blob(outputs, id));
    let blocks = blobs.collect::<Result<Vec<BlockQuality>>>()?;
    Ok(describe_quality(
        &blocks,
        &cleaned.plan,
        &cleaned.recording.info.channels,
    ))
}

/// Returns the findings of `blocks`, which are those of each segment in turn.
pub fn describe_quality(
    blocks: &[BlockQuality],
    plan: &CleaningPlan,
    channels: &[Channel],
) -> Vec<Finding> {
    let format_channels = |get_columns: fn(&BlockQuality) -> &[usize]| {
        let mut indices = BTreeSet::new();
        for (index, block) in blocks.iter().enumerate() {
            let first_column = plan.get_block_columns(index % plan.block_count()).start;
            let columns = get_columns(block).iter();
            indices.extend(columns.map(|column| first_column.saturating_add(*column)));
        }
        let selected = indices.into_iter().filter_map(|index| channels.get(index));
        let mut labels = Vec::from_iter(selected.map(|channel| channel.label.as_str()));
        let count = format_count(labels.len() as u64, "channel");
        if labels.len() > MAX_NAMED_CHANNELS {
            labels.truncate(MAX_NAMED_CHANNELS);
            labels.push("...");
        }
        (!labels.is_empty()).then(|| format!("{count} ({})", labels.join("; ")))
    };
    let mut findings = Vec::new();
    if let Some(list) = format_channels(|block| &block.clipped_channels) {
        let message = format!("clipped before cleaning: {list}");
        findings.push(Finding::new(FindingKind::ClippedChannels, message));
    }
    if let Some(list) = format_channels(|block| &block.invalid_baseline_channels) {
        let message = format!(
            "dF/F is NaN where the baseline is not positive, in {list}: --dff needs raw fluorescence, or a lower --neuropil"
        );
        findings.push(Finding::new(FindingKind::NonFiniteChannels, message));
    }
    findings
}
