//! Turns the blob of the activity stage into tables, columns of `channels.csv` and summary lines.

use std::io::Read;

use anyhow::{Context, Result, ensure};
use corral_activity::{Activity, Burst, BurstStatistics};
use corral_common::{format_count, format_thousands};
use corral_coordinator::CommittedOutputs;
use corral_dataset::Recording;
use corral_proto::PartitionId;
use corral_results::table::{CsvWriter, escape_label};
use corral_results::{ACTIVITY_FILE, BURSTS_FILE, CHANNEL_BURSTS_FILE};

use super::frame_clock::convert_to_seconds;
use crate::range_table::SEGMENT_HEADING;

/// The files that [`ActivityTables::write_tables`] writes.
pub const ACTIVITY_TABLE_FILES: [&str; 3] = [ACTIVITY_FILE, BURSTS_FILE, CHANNEL_BURSTS_FILE];
/// The columns that a run on spikes adds to `channels.csv`.
pub const CHANNEL_ACTIVITY_COLUMNS: [&str; 9] = [
    "spike_count",
    "firing_rate_hz",
    "active",
    "burst_count",
    "bursts_per_min",
    "burst_duration_mean_s",
    "burst_firing_rate_hz",
    "burst_spike_fraction",
    "burst_threshold_s",
];
/// The header of [`BURSTS_FILE`].
pub const BURST_COLUMNS: [&str; 6] = [
    "burst",
    "start_s",
    "end_s",
    "spike_count",
    "channel_count",
    SEGMENT_HEADING,
];
const CHANNEL_BURST_COLUMNS: [&str; 6] = [
    "channel",
    "label",
    "start_s",
    "end_s",
    "spike_count",
    SEGMENT_HEADING,
];
const ACTIVITY_COLUMNS: [&str; 23] = [
    "duration_s",
    "channel_count",
    "active_channel_count",
    "spike_count",
    "firing_rate_mean_hz",
    "firing_rate_sd_hz",
    "firing_rate_median_hz",
    "firing_rate_iqr_hz",
    "burst_count",
    "bursts_per_min",
    "burst_duration_mean_s",
    "burst_firing_rate_hz",
    "burst_spike_fraction",
    "burst_channel_count_mean",
    "inter_burst_interval_cv",
    "channel_burst_count",
    "channel_bursts_per_min",
    "channel_burst_duration_mean_s",
    "channel_burst_firing_rate_hz",
    "channel_burst_spike_fraction",
    "burst_n",
    "burst_threshold_s",
    "background_rate_hz",
];

/// A channel's values for [`CHANNEL_ACTIVITY_COLUMNS`].
pub type ChannelCells<'a> = (u64, f64, u8, &'a BurstStatistics, f64);

/// The activity of a recording, ready to be written.
pub struct ActivityTables<'a> {
    activity: Activity,
    recording: &'a Recording,
    sample_rate: f64,
}

impl<'a> ActivityTables<'a> {
    /// Reads the blob of the activity stage's partition `id`.
    pub fn read_blob(
        outputs: &CommittedOutputs,
        id: PartitionId,
        recording: &'a Recording,
        sample_rate: f64,
    ) -> Result<Self> {
        let mut bytes = Vec::new();
        outputs.open_blob(id).read_to_end(&mut bytes)?;
        let activity: Activity = postcard::from_bytes_exact(&bytes)
            .with_context(|| format!("cannot decode the activity in partition {id}"))?;
        ensure!(
            activity.channels.len() == recording.info.channels.len(),
            "partition {id} has the activity of {} channels, but the recording has {}",
            activity.channels.len(),
            recording.info.channels.len()
        );
        Ok(Self {
            activity,
            recording,
            sample_rate,
        })
    }

    /// Returns the cells of the channel at `index`.
    pub fn get_channel_cells(&self, index: usize) -> ChannelCells<'_> {
        let channel = &self.activity.channels[index];
        (
            channel.spike_count,
            channel.firing_rate_hz,
            u8::from(channel.is_active),
            &channel.statistics,
            channel.threshold_frames as f64 / self.sample_rate,
        )
    }

    /// Writes [`ACTIVITY_TABLE_FILES`].
    pub fn write_tables(&self, outputs: &CommittedOutputs) -> Result<()> {
        self.write_activity(outputs)?;
        self.write_network_bursts(outputs)?;
        self.write_channel_bursts(outputs)
    }

    fn write_activity(&self, outputs: &CommittedOutputs) -> Result<()> {
        let activity = &self.activity;
        let network = &activity.network;
        let mut table = CsvWriter::create(&outputs.result_path(ACTIVITY_FILE), ACTIVITY_COLUMNS)?;
        table.write_row((
            activity.observed_seconds,
            activity.channels.len(),
            activity.active_channel_count,
            activity.spike_count,
            &activity.rates,
            &activity.network_statistics,
            activity.mean_burst_channel_count,
            activity.inter_burst_interval_cv,
            &activity.channel_statistics,
            network.run_spike_count,
            network.threshold_frames as f64 / self.sample_rate,
            network.background_rate.map(|rate| rate * self.sample_rate),
        ))?;
        table.flush()
    }

    fn write_network_bursts(&self, outputs: &CommittedOutputs) -> Result<()> {
        let mut table = CsvWriter::create(&outputs.result_path(BURSTS_FILE), BURST_COLUMNS)?;
        for (index, entry) in self.activity.network.bursts.iter().enumerate() {
            table.write_row((
                index,
                self.compute_bounds(&entry.burst)?,
                entry.spike_count,
                entry.channel_count,
                entry.burst.segment_index,
            ))?;
        }
        table.flush()
    }

    fn write_channel_bursts(&self, outputs: &CommittedOutputs) -> Result<()> {
        let path = outputs.result_path(CHANNEL_BURSTS_FILE);
        let mut table = CsvWriter::create(&path, CHANNEL_BURST_COLUMNS)?;
        for (index, channel) in self.activity.channels.iter().enumerate() {
            let label = escape_label(&self.recording.info.channels[index].label);
            for (burst, spike_count) in &channel.bursts {
                let bounds = self.compute_bounds(burst)?;
                table.write_row((index, &label, bounds, spike_count, burst.segment_index))?;
            }
        }
        table.flush()
    }

    /// Returns the time of the first spike of `burst`, and that of the frame after its last spike.
    fn compute_bounds(&self, burst: &Burst) -> Result<[f64; 2]> {
        let segment = self.recording.info.segments.get(burst.segment_index);
        let frames = [burst.first_frame, burst.last_frame];
        let segment = segment
            .filter(|segment| frames.iter().all(|frame| segment.frames.contains(frame)))
            .with_context(|| format!("an agent sent {burst:?}, which is outside its segment"))?;
        let range = burst.first_frame..burst.last_frame + 1;
        Ok(convert_to_seconds(segment, range, self.sample_rate))
    }

    /// Returns the summary's lines.
    pub fn summarize(&self) -> [String; 2] {
        let activity = &self.activity;
        let mut rate_line = format!(
            "{} of {} active",
            format_thousands(activity.active_channel_count as u64),
            format_count(activity.channels.len() as u64, "channel")
        );
        if let Some(mean_hz) = activity.rates.mean_hz {
            rate_line += &format!(
                ", at {mean_hz:.2} Hz on average, with {}",
                format_count(activity.channel_statistics.burst_count, "channel burst")
            );
        }
        let burst_line = format!(
            "{} with {} within {} s",
            format_count(activity.network_statistics.burst_count, "network burst"),
            format_count(activity.network.run_spike_count as u64, "spike"),
            activity.network.threshold_frames as f64 / self.sample_rate
        );
        [rate_line, burst_line]
    }
}
