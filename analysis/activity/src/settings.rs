//! The parameters of the analysis.

use serde::{Deserialize, Serialize};

/// With one burst or none, the expected number of false ones may be this multiple of the FDR.
const MIN_BURST_WEIGHT: f64 = 0.05;

/// The parameters of [`analyze_activity`](crate::analyze_activity).
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ActivitySettings {
    /// The number of frames per second.
    pub sample_rate: f64,
    /// A channel is active if it has at least this many spikes.
    pub min_spike_count: u64,
    /// The burst parameters, with lengths in frames.
    pub bursts: BurstSettings<u64>,
}

/// The parameters of burst detection, with lengths of type `L`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BurstSettings<L> {
    /// N for network bursts, at least 2. By default 10 with a `threshold`, and otherwise automatic.
    pub spike_count: Option<u32>,
    /// The maximum span of N pooled spikes in a network burst. By default automatic.
    pub threshold: Option<L>,
    /// Network bursts that are at most this far apart are merged.
    pub merge_interval: L,
    /// The minimum number of channels that fire in a network burst.
    pub min_channel_count: u32,
    /// N for channel bursts, at least 2.
    pub channel_spike_count: u32,
    /// The maximum span of N spikes in a channel burst. By default automatic for each channel.
    pub channel_threshold: Option<L>,
    /// The upper limit of the automatic thresholds.
    pub max_threshold: L,
    /// The minimum ratio of the automatic network criterion's rate to the background rate.
    pub min_rate_ratio: f64,
    /// The expected fraction of the automatically detected bursts that the background may cause.
    pub fdr: f64,
}

impl BurstSettings<u64> {
    /// Returns how many bursts the background may be expected to cause if `burst_count` are
    /// detected. The first burst is not counted, since it would justify itself.
    pub(crate) fn compute_false_burst_limit(&self, burst_count: usize) -> f64 {
        self.fdr * (burst_count as f64 - 1.0).max(MIN_BURST_WEIGHT)
    }
}
