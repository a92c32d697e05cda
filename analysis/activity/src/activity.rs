//! The whole analysis of a recording.

use serde::{Deserialize, Serialize};

use crate::burst::Burst;
use crate::channel_bursts::detect_channel_bursts;
use crate::network_bursts::{NetworkBurst, NetworkBursts, detect_network_bursts};
use crate::settings::ActivitySettings;
use crate::spike_list::SpikeList;
use crate::statistics::{
    BurstStatistics, RateStatistics, compute_coefficient_of_variation, compute_mean,
};

/// The firing rates and the bursts of a recording.
#[derive(Debug, Serialize, Deserialize)]
pub struct Activity {
    /// The total length of the segments.
    pub observed_seconds: f64,
    /// The number of spikes of all channels.
    pub spike_count: u64,
    /// The number of channels that are active.
    pub active_channel_count: usize,
    /// The firing rates of the active channels.
    pub rates: RateStatistics,
    /// The network bursts.
    pub network: NetworkBursts,
    /// Their statistics.
    pub network_statistics: BurstStatistics,
    /// The mean number of channels in a network burst.
    pub mean_burst_channel_count: Option<f64>,
    /// The coefficient of variation of the time from the end of a network burst to the start of
    /// the next one in its segment.
    pub inter_burst_interval_cv: Option<f64>,
    /// The statistics of the bursts of all active channels. Their rate is that of one channel.
    pub channel_statistics: BurstStatistics,
    /// One entry for each channel.
    pub channels: Vec<ChannelActivity>,
}

/// The firing rate and the bursts of one channel.
#[derive(Debug, Serialize, Deserialize)]
pub struct ChannelActivity {
    /// The number of its spikes.
    pub spike_count: u64,
    /// That number over the observed time.
    pub firing_rate_hz: f64,
    /// Whether it has [`ActivitySettings::min_spike_count`] spikes.
    pub is_active: bool,
    /// The threshold that found its bursts.
    pub threshold_frames: u64,
    /// Its bursts in time order, each with its number of spikes.
    pub bursts: Vec<(Burst, u64)>,
    /// Their statistics.
    pub statistics: BurstStatistics,
}

/// Computes the firing rates, the network bursts and each channel's bursts. `scratch` must have an
/// element for each spike. No other buffer has one.
pub fn analyze_activity(
    spikes: &SpikeList,
    settings: &ActivitySettings,
    scratch: &mut [u64],
) -> Activity {
    let observed_seconds = spikes.count_observed_frames() as f64 / settings.sample_rate;
    let spike_count = spikes.frames.len() as u64;
    let network = detect_network_bursts(spikes, &settings.bursts, scratch);
    let channel_counts: Vec<f64> = network
        .bursts
        .iter()
        .map(|burst| f64::from(burst.channel_count))
        .collect();
    let channels = analyze_channels(spikes, settings, scratch);
    let active_channels = Vec::from_iter(channels.iter().filter(|channel| channel.is_active));
    let rates_hz = active_channels.iter().map(|channel| channel.firing_rate_hz);
    let channel_bursts = active_channels.iter().flat_map(|channel| &channel.bursts);
    let active_spike_counts = active_channels.iter().map(|channel| channel.spike_count);
    let network_bursts = network.bursts.iter();
    Activity {
        observed_seconds,
        spike_count,
        active_channel_count: active_channels.len(),
        rates: RateStatistics::from_rates(rates_hz.collect()),
        network_statistics: BurstStatistics::from_bursts(
            network_bursts.map(|entry| (entry.burst, entry.spike_count)),
            spike_count,
            observed_seconds,
            settings.sample_rate,
        ),
        mean_burst_channel_count: compute_mean(&channel_counts),
        inter_burst_interval_cv: compute_coefficient_of_variation(&list_intervals(&network.bursts)),
        channel_statistics: BurstStatistics::from_bursts(
            channel_bursts.copied(),
            active_spike_counts.sum(),
            observed_seconds * active_channels.len() as f64,
            settings.sample_rate,
        ),
        network,
        channels,
    }
}

fn analyze_channels(
    spikes: &SpikeList,
    settings: &ActivitySettings,
    scratch: &mut [u64],
) -> Vec<ChannelActivity> {
    let observed_frames = spikes.count_observed_frames();
    let observed_seconds = observed_frames as f64 / settings.sample_rate;
    let analyze_train = |train: &mut [u64]| {
        let (threshold_frames, bursts) =
            detect_channel_bursts(train, &spikes.segments, observed_frames, &settings.bursts);
        let bursts: Vec<(Burst, u64)> = bursts
            .into_iter()
            .map(|burst| (burst, burst.find_spike_indices(train).len() as u64))
            .collect();
        let spike_count = train.len() as u64;
        ChannelActivity {
            spike_count,
            firing_rate_hz: spike_count as f64 / observed_seconds,
            is_active: spike_count >= settings.min_spike_count,
            threshold_frames,
            statistics: BurstStatistics::from_bursts(
                bursts.iter().copied(),
                spike_count,
                observed_seconds,
                settings.sample_rate,
            ),
            bursts,
        }
    };
    let trains = spikes.split_by_channel(scratch);
    trains.into_iter().map(analyze_train).collect()
}

/// Lists the number of frames between consecutive `bursts` of one segment.
fn list_intervals(bursts: &[NetworkBurst]) -> Vec<f64> {
    let mut intervals = Vec::new();
    for [previous, next] in bursts.array_windows() {
        if previous.burst.segment_index == next.burst.segment_index {
            intervals.push((next.burst.first_frame - previous.burst.last_frame) as f64);
        }
    }
    intervals
}
