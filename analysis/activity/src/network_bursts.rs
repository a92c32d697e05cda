//! Detects bursts in the pooled spikes of all channels.

use serde::{Deserialize, Serialize};

use crate::background::Background;
use crate::bounds::BoundsFit;
use crate::burst::{Burst, append_or_merge, find_isi_n_bursts, list_unique_frames};
use crate::poisson::iterate_thresholds;
use crate::settings::BurstSettings;
use crate::spike_list::SpikeList;

/// N with an explicit threshold. An automatic burst needs as many distinct spike times, so that an
/// artefact on all channels is not one.
const DEFAULT_SPIKE_COUNT: usize = 10;
/// The lower limit of the automatic N.
const MIN_AUTOMATIC_SPIKE_COUNT: usize = 5;
/// However many bursts there are, the background is expected to cause at most this many.
const MAX_FALSE_BURSTS: f64 = 1.0;

/// A burst of the pooled spikes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct NetworkBurst {
    /// Its position.
    pub burst: Burst,
    /// The number of spikes, of all channels, from its first frame to its last.
    pub spike_count: u64,
    /// The number of channels that have any of those spikes.
    pub channel_count: u32,
}

/// The network bursts of a recording, and the criterion that found them.
#[derive(Debug, Serialize, Deserialize)]
pub struct NetworkBursts {
    /// In time order.
    pub bursts: Vec<NetworkBurst>,
    /// The N of ISI_N.
    pub run_spike_count: usize,
    /// The threshold of ISI_N.
    pub threshold_frames: u64,
    /// The pooled rate between bursts, in spikes per frame, if the threshold is automatic.
    pub background_rate: Option<f64>,
}

/// Detects the network bursts with the threshold in `settings`, or else with an automatic one.
pub(crate) fn detect_network_bursts(
    spikes: &SpikeList,
    settings: &BurstSettings<u64>,
    scratch: &mut [u64],
) -> NetworkBursts {
    let Some(threshold) = settings.threshold else {
        return detect_automatically(spikes, settings);
    };
    let spike_count = settings
        .spike_count
        .map_or(DEFAULT_SPIKE_COUNT, |count| count as usize);
    let frames = list_unique_frames(&spikes.frames, scratch);
    let bursts = find_isi_n_bursts(frames, &spikes.segments, spike_count, threshold);
    NetworkBursts {
        bursts: merge_and_count(spikes, bursts, settings),
        run_spike_count: spike_count,
        threshold_frames: threshold,
        background_rate: None,
    }
}

/// Tightens the criterion until the background causes few enough of the bursts that it finds.
fn detect_automatically(spikes: &SpikeList, settings: &BurstSettings<u64>) -> NetworkBursts {
    let background = Background::estimate(spikes, settings.max_threshold, settings.min_rate_ratio);
    let mut false_count = MAX_FALSE_BURSTS;
    let mut criterion = choose_criterion(&background, false_count, settings);
    loop {
        let (spike_count, span_frames) = criterion;
        let bursts = find_fitted_bursts(spikes, &background, criterion, settings);
        false_count = false_count.min(settings.compute_false_burst_limit(bursts.len()));
        criterion = choose_criterion(&background, false_count, settings);
        if criterion == (spike_count, span_frames) {
            return NetworkBursts {
                bursts,
                run_spike_count: spike_count,
                threshold_frames: span_frames,
                background_rate: Some(background.mean_rate),
            };
        }
    }
}

/// Returns N and the threshold at which the background causes at most `false_count` bursts. N
/// adapts unless it is given. Then the threshold does, and is 0 if no value is short enough.
fn choose_criterion(
    background: &Background,
    false_count: f64,
    settings: &BurstSettings<u64>,
) -> (usize, u64) {
    let Some(spike_count) = settings.spike_count else {
        let spike_count = background.choose_spike_count(false_count, MIN_AUTOMATIC_SPIKE_COUNT);
        return (spike_count, settings.max_threshold);
    };
    let process = background.process;
    let is_short_enough = |&frames: &u64| {
        process.bound_run_count(spike_count as usize, frames) <= false_count
            && settings.min_rate_ratio * process.rate * frames as f64 <= f64::from(spike_count)
    };
    let threshold = iterate_thresholds(settings.max_threshold).find(is_short_enough);
    (spike_count as usize, threshold.unwrap_or(0))
}

/// Finds the bursts that have `spike_count` spikes in less than `span_frames`, and fits their bounds.
///
/// Simultaneous spikes count separately: a large array has a spike in nearly every frame, even
/// between bursts.
fn find_fitted_bursts(
    spikes: &SpikeList,
    background: &Background,
    (spike_count, span_frames): (usize, u64),
    settings: &BurstSettings<u64>,
) -> Vec<NetworkBurst> {
    let Some(threshold) = span_frames.checked_sub(1) else {
        return Vec::new();
    };
    let frames = &spikes.frames;
    let isi_n_bursts = find_isi_n_bursts(frames, &spikes.segments, spike_count, threshold);
    if isi_n_bursts.is_empty() {
        return Vec::new();
    }
    let rate = background.process.rate;
    let fit = BoundsFit::new(rate, spike_count, span_frames, settings.max_threshold);
    let mut bursts = fit.fit_bursts(frames, &spikes.segments, &isi_n_bursts);
    let min_time_count = match settings.spike_count {
        Some(_) => spike_count.min(DEFAULT_SPIKE_COUNT),
        None => DEFAULT_SPIKE_COUNT,
    };
    bursts.retain(|burst| {
        let mut times = frames[burst.find_spike_indices(frames)].chunk_by(u64::eq);
        times.nth(min_time_count - 1).is_some()
    });
    merge_and_count(spikes, bursts, settings)
}

/// Merges the `bursts` that are close, and keeps those in which enough channels fire.
fn merge_and_count(
    spikes: &SpikeList,
    bursts: Vec<Burst>,
    settings: &BurstSettings<u64>,
) -> Vec<NetworkBurst> {
    let mut merged = Vec::new();
    for burst in bursts {
        append_or_merge(&mut merged, burst, settings.merge_interval);
    }
    // For each channel, the index of the last burst in which it fired.
    let mut last_burst_indices = vec![usize::MAX; spikes.channel_count];
    let mut network_bursts = Vec::new();
    for (burst_index, burst) in merged.into_iter().enumerate() {
        let channels = &spikes.channels[burst.find_spike_indices(&spikes.frames)];
        let mut channel_count = 0;
        for &channel in channels {
            let last_index = &mut last_burst_indices[channel as usize];
            channel_count += u32::from(*last_index != burst_index);
            *last_index = burst_index;
        }
        if channel_count >= settings.min_channel_count {
            network_bursts.push(NetworkBurst {
                burst,
                spike_count: channels.len() as u64,
                channel_count,
            });
        }
    }
    network_bursts
}
