//! Filtering, decimation and re-referencing: the user's options, and the filter that they describe.

use anyhow::Result;
use corral_common::{bail_usage, format_count, format_thousands};
use corral_dataset::{Channel, Recording};
use corral_signal::{AnalyticPlan, Band, ChannelScale, Filter, Reference};
use serde::{Deserialize, Serialize};

use super::preprocess_envelope_grid::EnvelopeGrid;
use super::preprocess_plan::PreprocessPlan;
use super::reference::ReferencePlan;
use super::sample::get_conversion_offset;

/// The order of the low-pass filter that precedes decimation.
const ANTI_ALIAS_ORDER: usize = 8;
/// Its cutoff, as a fraction of the Nyquist frequency after decimation.
const ANTI_ALIAS_CUTOFF: f64 = 0.8;
const MAX_MARGIN_FRAMES: u64 = 1 << 32;

/// The preprocessing that the user requested. The default does nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PreprocessOptions {
    /// The high-pass cutoff in Hz.
    pub highpass: Option<f64>,
    /// The low-pass cutoff in Hz.
    pub lowpass: Option<f64>,
    /// Whether the cutoffs are the default ones of spike detection, which depend on the recording.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub uses_spike_band: bool,
    /// The order of the Butterworth filter.
    pub order: usize,
    /// The notch frequencies in Hz: the fundamental first, then its harmonics.
    pub notches: Vec<f64>,
    /// The decimation factor.
    pub decimate: Option<u64>,
    /// The common reference that is subtracted from every channel.
    pub reference: Option<Reference>,
}

impl PreprocessOptions {
    /// Returns whether any step is requested.
    pub(super) fn is_enabled(&self) -> bool {
        self.highpass.is_some()
            || self.lowpass.is_some()
            || !self.notches.is_empty()
            || self.decimate.is_some()
            || self.reference.is_some()
    }

    /// Plans the preprocessing of `recording`, or returns `None` if it would change nothing.
    ///
    /// `window_frames` is the length of the shortest window. `baselines` holds each channel's
    /// typical stored value. With `uses_envelopes`, the last step computes the envelopes. If the
    /// recording `is_filtered` by the cleaning stage, only the other steps remain.
    pub(super) fn build_plan(
        &self,
        recording: &Recording,
        window_frames: u64,
        baselines: &[f64],
        uses_envelopes: bool,
        is_filtered: bool,
    ) -> Result<Option<PreprocessPlan>> {
        let decimation = self.decimate.unwrap_or(1);
        let filter = if is_filtered {
            Filter::default()
        } else {
            self.design_filter(recording.sample_rate)?
        };
        let changes_frames = filter.margin_frames > 0 || decimation > 1;
        if !changes_frames && self.reference.is_none() && !uses_envelopes {
            return Ok(None);
        }
        if window_frames / decimation < 2 {
            bail_usage!(
                "--decimate {decimation} leaves fewer than 2 samples of a window of {}",
                format_count(window_frames, "sample")
            );
        }
        let shape = recording.dataset.shape();
        let build_scale = |(channel, baseline): (&Channel, &f64)| ChannelScale {
            baseline: baseline - get_conversion_offset(shape.dtype),
            gain: channel.gain,
            physical_offset: if filter.passes_dc {
                baseline * channel.gain + channel.offset
            } else {
                0.0
            },
        };
        let info = &recording.info;
        let columns = info.channels.iter().chain(&info.reference_only_channels);
        let scales = columns.zip(baselines).map(build_scale).collect();
        let reference = match self.reference {
            Some(statistic) => Some(ReferencePlan::new(statistic, info)?),
            None => None,
        };
        let envelope =
            uses_envelopes.then(|| self.plan_envelopes(recording.sample_rate, decimation));
        Ok(Some(PreprocessPlan::new(
            filter,
            decimation,
            reference,
            envelope,
            scales,
            window_frames,
        )))
    }

    fn plan_envelopes(&self, sample_rate: Option<f64>, decimation: u64) -> EnvelopeGrid {
        // Converts Hz to cycles per decimated sample.
        let normalize = |hertz: Option<f64>| Some(hertz? * decimation as f64 / sample_rate?);
        let transform = AnalyticPlan::new(normalize(self.highpass), normalize(self.lowpass));
        EnvelopeGrid::new(transform, decimation)
    }

    /// Designs the cascade of all filters, including the one that precedes decimation.
    pub(super) fn design_filter(&self, sample_rate: Option<f64>) -> Result<Filter> {
        let decimation = self.decimate.unwrap_or(1);
        // Converts Hz to cycles per sample.
        let normalize = |hertz: f64| match sample_rate {
            Some(rate) if hertz < rate / 2.0 => anyhow::Ok(hertz / rate),
            Some(rate) => bail_usage!(
                "a filter at {hertz} Hz needs a rate above {} Hz, and the recording's is {rate} Hz",
                2.0 * hertz
            ),
            None => bail_usage!(
                "a filter at {hertz} Hz needs the sampling rate, which is not known\n  help: give --rate in Hz"
            ),
        };
        let highpass = self.highpass.map(normalize).transpose()?;
        let lowpass = self.lowpass.map(normalize).transpose()?;
        let nyquist = 0.5 / decimation as f64;
        let highpass_hz = self.highpass.unwrap_or_default();
        let lowpass_hz = self.lowpass.unwrap_or_default();
        let mut filter = Filter::default();
        match (highpass, lowpass) {
            (Some(low), Some(high)) if low >= high => {
                bail_usage!(
                    "the band's lower edge ({highpass_hz} Hz) must be below its upper edge ({lowpass_hz} Hz)"
                )
            }
            (Some(low), _) if low >= nyquist => bail_usage!(
                "--decimate {decimation} leaves nothing of the band above {highpass_hz} Hz\n  help: give a smaller factor"
            ),
            (Some(low), Some(high)) => {
                filter.add_butterworth(Band::BandPass(low, high), self.order)
            }
            (Some(low), None) => filter.add_butterworth(Band::HighPass(low), self.order),
            (None, Some(high)) => filter.add_butterworth(Band::LowPass(high), self.order),
            (None, None) => {}
        }
        for (index, &hertz) in self.notches.iter().enumerate() {
            match normalize(hertz) {
                Ok(frequency) => filter.add_notch(frequency),
                Err(error) if index == 0 => return Err(error),
                // Harmonics above the Nyquist frequency are skipped.
                Err(_) => {}
            }
        }
        if decimation > 1 && lowpass.is_none_or(|cutoff| cutoff > nyquist) {
            filter.add_butterworth(Band::LowPass(ANTI_ALIAS_CUTOFF * nyquist), ANTI_ALIAS_ORDER);
        }
        if filter.margin_frames > MAX_MARGIN_FRAMES {
            bail_usage!(
                "the filter would take {} samples to settle, over the limit of {}\n  help: give a higher frequency",
                format_thousands(filter.margin_frames),
                format_thousands(MAX_MARGIN_FRAMES)
            );
        }
        Ok(filter)
    }

    /// Formats the line of the summary that lists the steps, if there are any.
    pub(super) fn format_description(&self, sample_rate: Option<f64>) -> Option<String> {
        let mut steps = Vec::new();
        let order = self.order;
        match (self.highpass, self.lowpass) {
            (Some(low), Some(high)) => steps.push(format!("{low} to {high} Hz (order {order})")),
            (Some(low), None) => steps.push(format!("above {low} Hz (order {order})")),
            (None, Some(high)) => steps.push(format!("below {high} Hz (order {order})")),
            (None, None) => {}
        }
        let is_below_nyquist = |hertz: &&f64| sample_rate.is_some_and(|rate| 2.0 * **hertz < rate);
        let notches: Vec<String> = self
            .notches
            .iter()
            .filter(is_below_nyquist)
            .map(f64::to_string)
            .collect();
        if !notches.is_empty() {
            steps.push(format!("notches at {} Hz", notches.join(", ")));
        }
        if let Some(factor) = self.decimate {
            steps.push(format!("decimated by {factor}"));
        }
        if let Some(reference) = self.reference {
            steps.push(format!("{reference:?} reference").to_lowercase());
        }
        (!steps.is_empty()).then(|| format!("conditioned: {}", steps.join("; ")))
    }
}
