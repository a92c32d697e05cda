//! Opens spike times as a recording whose dataset lists every spike.

mod clock;
mod timeline;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use corral_common::{bail_usage, format_count};

pub use self::clock::DEFAULT_SPIKE_SAMPLE_RATE;
use self::clock::SpikeClock;
use self::timeline::SpikeTimeline;
use super::channel_setup::{SelectedChannels, is_valid_sample_rate, set_up_channels};
use crate::channel::Channel;
use crate::dtype::Dtype;
use crate::event::sort_events;
use crate::file_opener::FileOpener;
use crate::finding::{Finding, FindingKind};
use crate::formats::open_spike_trains;
use crate::read_options::ReadOptions;
use crate::recording::{Recording, RecordingInfo};
use crate::spike_file::SpikeFile;
use crate::storage::create_table_dataset;

/// The [`Recording::format`] of spike times.
pub const SPIKE_FORMAT_NAME: &str = "spike times";

pub fn open_spikes(path: &Path, options: &ReadOptions, opener: FileOpener) -> Result<Recording> {
    let (mut file, probe) = open_spike_trains(&opener, path, options)?;
    let states_span = file.observed_intervals.is_some()
        || file.trial_intervals.is_some()
        || file.signal_segments.is_some();
    let has_span = states_span || file.trial_extents.iter().any(Option::is_some);
    ensure!(
        has_span && !file.channels.is_empty(),
        "{} lists no spikes",
        path.display()
    );
    remove_non_finite_spikes(&mut file);
    remove_repeated_spikes(&mut file);
    file.findings.extend(sort_events(&mut file.events));

    let known_rate = options
        .sample_rate
        .or(file.sample_rate)
        .filter(is_valid_sample_rate);
    let clock = SpikeClock::new(path, file.time_unit, known_rate)?;
    let timeline = SpikeTimeline::new(path, &file, &clock, options)?;
    let SelectedChannels {
        channels,
        excluded_channels,
        y_points_up,
        layout_finding,
        ..
    } = set_up_channels(path, options, &opener, file.channels.clone())?;

    let (mut spikes, outside_count) = list_spikes(&file, &channels, &clock, &timeline);
    let span = timeline.describe_span(clock.sample_rate);
    if spikes.is_empty() && outside_count > 0 {
        bail_usage!(
            "{} has {}, and none is within the observed span, {span}\n  \
             help: check --start, --duration and --time-unit",
            path.display(),
            format_count(outside_count, "spike")
        );
    }
    let frame_count = timeline.frame_count();
    sort_spikes(&mut spikes, frame_count, channels.len());

    let mut findings = file.findings;
    findings.extend(timeline.findings);
    findings.extend(layout_finding);
    if outside_count > 0 {
        let message = format!(
            "left out: {} outside the observed span, {span}",
            format_count(outside_count, "spike")
        );
        findings.push(Finding::new(FindingKind::ExcludedData, message));
    }
    if !excluded_channels.is_empty() {
        let message = format!(
            "left out because the file marks them as noise: {}",
            format_count(excluded_channels.len() as u64, "channel")
        );
        findings.push(Finding::new(FindingKind::BadChannels, message));
    }

    let bytes: Vec<u8> = bytemuck::cast_slice(&spikes).to_vec();
    let dataset = create_table_dataset(Arc::new(bytes), 2, Dtype::Uint64);
    let excluded_labels = excluded_channels.into_iter().map(|channel| channel.label);
    Ok(Recording {
        sample_rate: Some(clock.sample_rate),
        info: RecordingInfo {
            segments: timeline.segments,
            channels,
            excluded_channels: excluded_labels.collect(),
            events: file.events,
            findings,
            ..RecordingInfo::from_frame_count(frame_count)
        },
        streams: probe.available_streams,
        stream: probe.stream_name,
        y_points_up: y_points_up.unwrap_or(file.y_points_up),
        requires_full_decode: true,
        ..Recording::from_dataset(dataset, SPIKE_FORMAT_NAME, opener.into_opened_paths())
    })
}

/// Removes the times that are NaN or infinite. A single NaN declares a train without spikes, so it
/// is not counted.
fn remove_non_finite_spikes(file: &mut SpikeFile) {
    let mut removed_count = 0;
    for group in &mut file.groups {
        let is_declaration = matches!(group.times[..], [time] if time.is_nan());
        let listed_count = group.times.len();
        group.times.retain(|time| time.is_finite());
        if !is_declaration {
            removed_count += listed_count - group.times.len();
        }
    }
    if removed_count > 0 {
        let spikes = format_count(removed_count as u64, "spike");
        let message = format!("left out: {spikes} without a finite time");
        file.add_finding(FindingKind::ExcludedData, message);
    }
}

/// Sorts each group's times, and keeps one of those that are equal.
fn remove_repeated_spikes(file: &mut SpikeFile) {
    let listed_count = file.count_spikes();
    for group in &mut file.groups {
        group.times.sort_unstable_by(f64::total_cmp);
        group.times.dedup();
    }
    let repeated_count = (listed_count - file.count_spikes()) as u64;
    if repeated_count > 0 {
        let spikes = format_count(repeated_count, "repeated spike");
        file.add_finding(
            FindingKind::ExcludedData,
            format!("counted only once: {spikes}"),
        );
    }
}

/// Returns the frame and the index in `channels` of each of their spikes that is in a segment, and
/// the number of their other spikes.
fn list_spikes(
    file: &SpikeFile,
    channels: &[Channel],
    clock: &SpikeClock,
    timeline: &SpikeTimeline,
) -> (Vec<[u64; 2]>, u64) {
    let mut index_by_column = vec![None; file.channels.len()];
    for (index, channel) in (0..).zip(channels) {
        index_by_column[channel.column] = Some(index);
    }
    let mut spikes = Vec::with_capacity(file.count_spikes());
    let mut outside_count = 0;
    for group in &file.groups {
        let Some(channel_index) = index_by_column[group.column] else {
            continue;
        };
        for &time in &group.times {
            match timeline.find_frame(group.trial, clock.convert_time(time)) {
                Some(frame) => spikes.push([frame, channel_index]),
                None => outside_count += 1,
            }
        }
    }
    (spikes, outside_count)
}

/// Sorts `[frame, channel]` pairs. If both fit into one `u64`, sorts those, which is twice as fast.
fn sort_spikes(spikes: &mut [[u64; 2]], frame_count: u64, channel_count: usize) {
    let channel_bits = channel_count.next_power_of_two().ilog2();
    if frame_count.leading_zeros() < channel_bits {
        spikes.sort_unstable();
        return;
    }
    let mut keys: Vec<u64> = spikes
        .iter()
        .map(|[frame, channel]| (frame << channel_bits) | channel)
        .collect();
    keys.sort_unstable();
    let channel_mask = (1 << channel_bits) - 1;
    for (spike, key) in spikes.iter_mut().zip(keys) {
        *spike = [key >> channel_bits, key & channel_mask];
    }
}
