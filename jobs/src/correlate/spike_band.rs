//! The filter of spike detection if the user gives no cutoff frequency.

use corral_dataset::{Finding, FindingKind, Recording};

use super::preprocess::PreprocessOptions;

const HIGHPASS_HZ: f64 = 300.0;
const LOWPASS_HZ: f64 = 3000.0;
/// The highest cutoff, in cycles per sample. Nearer to the Nyquist frequency, a filter rings for
/// thousands of samples.
const MAX_CUTOFF: f64 = 0.45;

impl PreprocessOptions {
    /// Replaces `uses_spike_band` with the cutoffs that suit `recording`. It stays set if the sample
    /// rate allows neither.
    pub(super) fn resolve_spike_band(&mut self, recording: &Recording) {
        if !self.uses_spike_band {
            return;
        }
        // The noise that a file of snippets records is that of its samples as they are stored.
        let channels = &recording.info.channels;
        if channels
            .iter()
            .all(|channel| channel.recorded_noise.is_some())
        {
            self.uses_spike_band = false;
            return;
        }
        let max_hertz = MAX_CUTOFF * recording.sample_rate.unwrap_or(0.0);
        self.highpass = (HIGHPASS_HZ <= max_hertz).then_some(HIGHPASS_HZ);
        self.lowpass = (LOWPASS_HZ <= max_hertz).then_some(LOWPASS_HZ);
        self.uses_spike_band = self.highpass.is_none();
    }

    /// Returns a finding if [`Self::resolve_spike_band`] could set no cutoff.
    pub(super) fn describe_missing_spike_band(&self, sample_rate: Option<f64>) -> Option<Finding> {
        if !self.uses_spike_band {
            return None;
        }
        let message = format!(
            "a rate of {} Hz is too low for the default band of {HIGHPASS_HZ} to {LOWPASS_HZ} Hz, \
             so slow waves may hide spikes; give --highpass, or --band none",
            sample_rate?
        );
        Some(Finding::new(FindingKind::Assumption, message))
    }
}
