//! Writes the tables of the detected spikes, their segments, and each channel's threshold and
//! mean waveform.

use std::io::Read;

use anyhow::{Context, Result, ensure};
use bytemuck::{Pod, cast_slice_mut, zeroed_vec};
use corral_common::{Sign, format_count};
use corral_coordinator::{CommittedOutputs, Summary};
use corral_dataset::{
    Finding, FindingKind, Recording, SPIKE_COLUMNS, SPIKE_SEGMENTS_FILE, SPIKES_FILE,
};
use corral_proto::PartitionId;
use corral_results::table::{CsvWriter, escape_label};
use corral_spikes::Spike;

use super::spec::CorrelateSpec;
use super::spike_detection::{NoiseLevel, combine_noise_levels, decode_quality_marker};
use super::spike_waveforms::{SPIKE_WAVEFORMS_FILE, WaveformLayout};
use super::stages::StageHandles;
use super::windows::find_segment;
use crate::pipeline::StageHandle;

/// One row for each channel.
const SPIKE_THRESHOLDS_FILE: &str = "spike_thresholds.csv";

/// Returns the files that [`write_spike_tables`] writes, or none if the job detects no spikes.
pub fn list_spike_table_files(spec: &CorrelateSpec) -> Vec<String> {
    let mut names = Vec::new();
    if spec.measure.spike_threshold.is_some() {
        names.extend([SPIKES_FILE, SPIKE_THRESHOLDS_FILE, SPIKE_SEGMENTS_FILE].map(str::to_owned));
    }
    if spec.measure.spikes.keeps_waveforms {
        names.push(SPIKE_WAVEFORMS_FILE.to_owned());
    }
    names
}

/// Writes the tables, and describes them in `summary`. `threshold` is in standard deviations
/// of the noise.
pub fn write_spike_tables(
    outputs: &CommittedOutputs,
    stages: &StageHandles,
    recording: &Recording,
    spec: &CorrelateSpec,
    threshold: f64,
    summary: &mut Summary,
) -> Result<()> {
    let spike_counts = write_spikes(outputs, stages.detection, recording)?;
    write_segments(outputs, recording)?;
    let mut span_levels = Vec::new();
    for id in stages.noise.partition_ids() {
        let levels = read_entries::<NoiseLevel>(outputs, id)?;
        ensure!(
            levels.len() == spec.channel_count,
            "partition {id} has the noise of {} channels, but the recording has {}",
            levels.len(),
            spec.channel_count
        );
        span_levels.push(levels);
    }
    let levels = combine_noise_levels(&span_levels, spec.channel_count);

    let gains: Vec<f64> = match spec.preprocess {
        // Preprocessed samples are already in the channel's unit.
        Some(_) => vec![1.0; spec.channel_count],
        None => Vec::from_iter(recording.info.channels.iter().map(|channel| channel.gain)),
    };
    if let Some(layout) = WaveformLayout::new(spec) {
        let records = read_entries(outputs, stages.waveforms.partition_id(0))?;
        layout.write_table(outputs, recording, &gains, &records)?;
    }

    let (direction, comparison) = match spec.measure.spikes.peak_sign {
        Sign::Negative => (-1.0, "deeper"),
        Sign::Positive => (1.0, "higher"),
        Sign::Both => (1.0, "deeper or higher"),
    };
    let columns = ["channel", "label", "noise", "threshold", "unit", "spikes"];
    let mut table = CsvWriter::create(&outputs.result_path(SPIKE_THRESHOLDS_FILE), columns)?;
    for (index, channel) in recording.info.channels.iter().enumerate() {
        let noise = levels[index].deviation * gains[index].abs();
        let height = spec
            .compute_spike_height(index, threshold, noise)
            .unwrap_or(noise);
        table.write_row((
            index,
            escape_label(&channel.label),
            noise,
            direction * height,
            escape_label(&channel.unit),
            spike_counts[index],
        ))?;
    }
    table.flush()?;

    let noise_origin = match spec.recorded_noise {
        Some(_) => "the file records".to_owned(),
        None => format!(
            "was measured in {} stretches of half a second",
            span_levels.len()
        ),
    };
    summary.lines.push(format!(
        "{} {comparison} than {threshold} times the noise, which {noise_origin}",
        format_count(spike_counts.iter().sum(), "spike")
    ));
    let noiseless_count = levels.iter().filter(|level| level.deviation == 0.0).count() as u64;
    if noiseless_count > 0 {
        let message = format!(
            "no noise, and so no threshold, in {}: over half of the samples are equal",
            format_count(noiseless_count, "channel")
        );
        summary.add_findings([Finding::new(FindingKind::FlatChannels, message)]);
    }
    Ok(())
}

/// Writes [`SPIKES_FILE`], and returns each channel's number of spikes.
fn write_spikes(
    outputs: &CommittedOutputs,
    detection: StageHandle,
    recording: &Recording,
) -> Result<Vec<u64>> {
    let labels: Vec<String> = recording
        .info
        .channels
        .iter()
        .map(|channel| escape_label(&channel.label))
        .collect();
    let mut spike_counts = vec![0; labels.len()];
    let mut table = CsvWriter::create(&outputs.result_path(SPIKES_FILE), SPIKE_COLUMNS)?;
    for id in detection.partition_ids() {
        for entry @ [frame, channel] in read_entries::<Spike>(outputs, id)? {
            if decode_quality_marker(entry).is_some() {
                continue;
            }
            let label = labels.get(channel as usize).with_context(|| {
                format!("partition {id} has a spike in channel {channel}, but the recording has {} channels", labels.len())
            })?;
            spike_counts[channel as usize] += 1;
            let seconds = recording
                .sample_rate
                .map(|rate| find_segment(recording, frame).seconds_at(frame, rate));
            table.write_row((channel, label, frame, seconds))?;
        }
    }
    table.flush()?;
    Ok(spike_counts)
}

/// Writes [`SPIKE_SEGMENTS_FILE`], from which a later run takes the observed span of the spikes.
fn write_segments(outputs: &CommittedOutputs, recording: &Recording) -> Result<()> {
    let columns = ["segment", "start", "end", "start_s", "end_s", "rate_hz"];
    let mut table = CsvWriter::create(&outputs.result_path(SPIKE_SEGMENTS_FILE), columns)?;
    for (index, segment) in recording.info.segments.iter().enumerate() {
        let bounds = [segment.frames.start, segment.frames.end];
        let known_rate = segment.start_seconds.and(recording.sample_rate);
        let seconds = bounds.map(|frame| known_rate.map(|rate| segment.seconds_at(frame, rate)));
        table.write_row((index, bounds, seconds, recording.sample_rate))?;
    }
    table.flush()
}

/// Reads a blob that is an array of `T`.
fn read_entries<T: Pod>(outputs: &CommittedOutputs, id: PartitionId) -> Result<Vec<T>> {
    let mut blob = outputs.open_blob(id);
    let mut entries: Vec<T> = zeroed_vec(blob.remaining_bytes() as usize / size_of::<T>());
    blob.read_exact(cast_slice_mut(&mut entries))
        .with_context(|| format!("cannot read the blob of partition {id}"))?;
    Ok(entries)
}
