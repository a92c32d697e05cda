//! The options that decide which spikes and channels a measure of spike trains compares.

use corral_common::Sign;
use serde::{Deserialize, Serialize};

/// The options of a run on spikes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SpikeOptions {
    /// Which peaks are detected as spikes.
    pub peak_sign: Sign,
    /// A channel whose firing rate over the observed time is below this has no values.
    pub min_rate_hz: f64,
    /// Whether detection stores each channel's mean waveform.
    pub keeps_waveforms: bool,
}

/// The options of a `run.json` that stores none. They are not the defaults of the command.
impl Default for SpikeOptions {
    fn default() -> Self {
        Self {
            peak_sign: Sign::Negative,
            min_rate_hz: 0.0,
            keeps_waveforms: false,
        }
    }
}

impl SpikeOptions {
    /// Returns whether `run.json` omits these options.
    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }

    /// Returns the fewest spikes in `observed_seconds` with which a channel is active.
    pub fn count_required_spikes(&self, observed_seconds: f64) -> u64 {
        // 0.07 Hz times 100 s rounds to a little over 7.
        let spike_count = self.min_rate_hz * observed_seconds * (1.0 - 1e-12);
        (spike_count.ceil() as u64).max(1)
    }
}
