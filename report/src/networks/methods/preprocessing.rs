//! The sentences on what is done to the signals before they are compared.

use std::path::Path;

use serde_json::Value;

use super::{MethodsWriter, format_decimal, format_list};

impl MethodsWriter<'_> {
    pub(super) fn describe_filters(&self) -> Option<String> {
        let conditioning = &self.settings["conditioning"];
        let design = format!("(Butterworth, order {})", conditioning["order"]);
        let mut steps = Vec::from_iter(
            match ["highpass", "lowpass"].map(|key| conditioning[key].as_f64()) {
                [Some(low), Some(high)] => Some(format!(
                    "band-pass filtered from {low} to {high} Hz {design}"
                )),
                [Some(low), None] => Some(format!("high-pass filtered at {low} Hz {design}")),
                [None, Some(high)] => Some(format!("low-pass filtered at {high} Hz {design}")),
                [None, None] => None,
            },
        );
        let notches = conditioning["notches"]
            .as_array()?
            .iter()
            .filter_map(Value::as_f64);
        // The job leaves out the harmonics that the sample rate cannot represent.
        let nyquist = self
            .reader
            .results
            .metadata
            .rate_hz
            .unwrap_or(f64::INFINITY)
            / 2.0;
        let notches = Vec::from_iter(notches.filter(|&hertz| hertz < nyquist).map(format_decimal));
        if !notches.is_empty() {
            steps.push(format!(
                "notch filtered at {} Hz (Q = 30)",
                format_list(&notches)
            ));
        }
        if let Some(factor @ 2..) = conditioning["decimate"].as_u64() {
            steps.push(format!(
                "decimated by a factor of {factor} with anti-aliasing"
            ));
        }
        (!steps.is_empty()).then(|| {
            format!(
                "Signals were {}. Filters were applied forward and backward, for zero phase shift.",
                format_list(&steps)
            )
        })
    }

    pub(super) fn describe_reference(&self) -> Option<String> {
        let reference = self.settings["conditioning"]["reference"].as_str()?;
        Some(format!(
            "Signals were re-referenced to the common {reference}."
        ))
    }

    pub(super) fn describe_spike_detection(&self) -> Option<String> {
        let measure = &self.settings["measure"];
        let threshold = measure["spike_threshold"].as_f64()?;
        let peaks = match measure["spikes"]["peak_sign"].as_str() {
            Some("positive") => "positive peaks",
            Some("both") => "peaks of either sign",
            _ => "negative peaks",
        };
        Some(format!(
            "Spikes were detected as {peaks} of at least {threshold} times the noise level \
             (median absolute deviation / 0.6745), with a dead time of 1 ms."
        ))
    }

    pub(super) fn describe_inactive_channels(&self) -> Option<String> {
        let measure = &self.settings["measure"];
        let rate = measure["spikes"]["min_rate_hz"].as_f64()?;
        let uses_spikes = matches!(measure["kind"].as_str(), Some("sttc" | "binned"));
        (uses_spikes && rate > 0.0)
            .then(|| format!("Channels that fired at less than {rate} Hz were excluded."))
    }

    pub(super) fn describe_baseline(&self) -> Option<String> {
        let length = self.format_length(&self.settings["cleaning"]["dff_window"])?;
        Some(format!(
            "Fluorescence was converted to ΔF/F, with a running baseline over {length}."
        ))
    }

    pub(super) fn describe_atlas(&self) -> Option<String> {
        let name = Path::new(self.settings["atlas"].as_str()?).file_name()?;
        Some(format!(
            "Each channel was the mean signal of one region of the atlas {}.",
            name.display()
        ))
    }

    pub(super) fn describe_censoring(&self) -> Option<String> {
        let limit = self.settings["cleaning"]["scrub"].as_f64()?;
        let interpolation = if self.describe_filters().is_some() {
            " (and replaced by cubic-spline interpolation until after filtering)"
        } else {
            ""
        };
        Some(format!(
            "Samples with a framewise displacement above {limit} mm were censored{interpolation}."
        ))
    }

    pub(super) fn describe_detrending(&self) -> Option<String> {
        let is_detrended = self.settings["cleaning"]["detrend"] == true;
        is_detrended.then(|| "Linear trends were removed.".to_owned())
    }

    pub(super) fn describe_confounds(&self) -> Option<String> {
        // Only the summary names the columns that the patterns and the defaults selected.
        let (steps, names) = self
            .find_summary_line("cleaned: ")?
            .split_once(" regressed out ")?;
        let confounds = steps.rsplit("; ").next()?;
        Some(format!(
            "The least-squares fit of {confounds} {names} was subtracted."
        ))
    }
}
