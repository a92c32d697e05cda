//! The per-channel statistics of `corral info --stats`.

use anyhow::Result;
use corral_dataset::{Channel, Recording};

/// The number of samples to read at once, unless the format's chunks are larger.
const SAMPLES_PER_READ: usize = 1 << 16;

/// One channel's statistics, in its physical unit.
pub struct ChannelStatistics {
    pub mean: f64,
    pub standard_deviation: f64,
}

/// Reads every sample, and computes each channel's statistics by Welford's method.
pub fn compute_statistics(recording: &Recording) -> Result<Vec<ChannelStatistics>> {
    let dataset = &recording.dataset;
    let frame_count = dataset.shape().row_count;
    let channel_count = dataset.shape().column_count;
    let frames_per_read =
        (SAMPLES_PER_READ / channel_count).max(dataset.efficient_row_count() as usize);
    let mut means = vec![0.0; channel_count];
    let mut squared_deviation_sums = vec![0.0; channel_count];
    for first_frame in (0..frame_count).step_by(frames_per_read) {
        let end_frame = frame_count.min(first_frame + frames_per_read as u64);
        let samples = dataset.read_f64(first_frame..end_frame)?;
        for (frame_index, frame) in (first_frame..).zip(samples.chunks_exact(channel_count)) {
            let weight = 1.0 / (frame_index + 1) as f64;
            for ((mean, sum), sample) in
                means.iter_mut().zip(&mut squared_deviation_sums).zip(frame)
            {
                let deviation = sample - *mean;
                *mean += deviation * weight;
                *sum += deviation * (sample - *mean);
            }
        }
    }
    let statistics = recording
        .info
        .channels
        .iter()
        .enumerate()
        .map(|(index, channel)| {
            let variance = squared_deviation_sums[index] / frame_count as f64;
            ChannelStatistics {
                mean: means[index] * channel.gain + channel.offset,
                standard_deviation: variance.sqrt() * channel.gain,
            }
        });
    Ok(statistics.collect())
}

/// Returns a header, and one row for each channel.
pub fn format_table(channels: &[Channel], statistics: &[ChannelStatistics]) -> Vec<String> {
    let mut lines = vec![format!(
        "\n{:20} {:>14} {:>14}",
        "label", "mean", "deviation"
    )];
    for (channel, statistics) in channels.iter().zip(statistics) {
        lines.push(format!(
            "{:20} {:>14.6e} {:>14.6e} {}",
            channel.label.escape_debug().to_string(),
            statistics.mean,
            statistics.standard_deviation,
            channel.unit.escape_debug()
        ));
    }
    lines
}
