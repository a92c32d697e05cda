//! The sentences on the measure and the windows.

use std::collections::BTreeSet;

use corral_common::{Sign, format_count, format_thousands};
use serde_json::Value;

use super::{MethodsWriter, format_seconds};

impl MethodsWriter<'_> {
    pub(super) fn describe_measure(&self) -> String {
        let measure = &self.settings["measure"];
        let format_width = |default_seconds| {
            self.format_length(&measure["width"])
                .unwrap_or_else(|| format_seconds(default_seconds))
        };
        let name = match measure["kind"].as_str() {
            Some("pearson") => "Pearson's correlation coefficient".to_owned(),
            Some("spearman") => "Spearman's rank correlation coefficient".to_owned(),
            Some("envelope") => {
                "Pearson's correlation of the Hilbert amplitude envelopes".to_owned()
            }
            Some("partial") => match measure["shrinkage"].as_f64() {
                Some(shrinkage) if shrinkage > 0.0 => format!(
                    "partial correlation (shrinkage of {shrinkage} towards the identity matrix)"
                ),
                _ => "partial correlation".to_owned(),
            },
            Some("sttc") => format!(
                "the spike time tiling coefficient (STTC; Cutts and Eglen, 2014) with Δt = {}",
                format_width(0.005)
            ),
            Some("binned") => {
                format!(
                    "Pearson's correlation of spike counts in bins of {}",
                    format_width(0.01)
                )
            }
            Some("coherence") => "the magnitude of coherency".to_owned(),
            Some("imaginary-coherence") => "the imaginary part of coherency".to_owned(),
            Some("plv") => "the phase-locking value (PLV)".to_owned(),
            Some("pli") => "the phase lag index (PLI)".to_owned(),
            Some("wpli") => "the weighted phase lag index (wPLI)".to_owned(),
            Some("debiased-wpli") => "the debiased squared weighted phase lag index".to_owned(),
            Some("orthogonal-envelope") => {
                "the correlation of pairwise orthogonalised amplitude envelopes".to_owned()
            }
            _ => self.reader.results.metadata.quantity.clone(),
        };
        format!(
            "Functional connectivity between each pair of channels was measured as {name}, in {}.",
            self.describe_windows()
        )
    }

    fn describe_windows(&self) -> String {
        let windows = &self.reader.results.windows;
        let lengths = windows.iter().map(|window| window.end - window.start);
        let [shortest, longest] =
            [lengths.clone().min(), lengths.max()].map(Option::unwrap_or_default);
        let mut text = match windows.len() {
            1 => "one window of ".to_owned(),
            count => format!("{} windows of ", format_thousands(count as u64)),
        };
        if shortest < longest {
            text += &format!("{} to ", self.format_frames(shortest));
        }
        text += &self.format_frames(longest);
        if let (2.., Some(step)) = (windows.len(), self.format_length(&self.settings["step"])) {
            text += &format!(" with a step of {step}");
        }
        if !self.settings["ranges"].is_null() {
            text += ", within predefined intervals";
        }
        text
    }

    pub(super) fn describe_taper(&self) -> Option<String> {
        let taper = match self.settings["measure"].get("taper")? {
            Value::Null => return None,
            taper if taper == "hann" => "a Hann taper",
            taper if taper == "hamming" => "a Hamming taper",
            taper if taper == "gaussian" => "a Gaussian taper (SD of one sixth of the window)",
            _ => "a custom taper",
        };
        Some(format!("Samples were weighted by {taper}."))
    }

    pub(super) fn describe_lags(&self) -> Option<String> {
        let max_lag = self.format_length(&self.settings["measure"]["max_lag"])?;
        let peak = match self.reader.results.metadata.sign {
            Sign::Positive => "maximum",
            Sign::Negative => "minimum",
            Sign::Both => "value of largest magnitude",
        };
        Some(format!(
            "The {peak} over lags within ±{max_lag} was taken for each pair."
        ))
    }

    pub(super) fn describe_fisher_z(&self) -> Option<String> {
        let is_transformed = self.settings["measure"]["fisher_z"] == true;
        is_transformed.then(|| "Values were Fisher z-transformed.".to_owned())
    }

    pub(super) fn describe_trials(&self) -> Option<String> {
        let windows = &self.reader.results.windows;
        let conditions = BTreeSet::from_iter(
            windows
                .iter()
                .filter_map(|window| window.condition.as_ref()),
        );
        let events = self
            .settings
            .get("events")
            .filter(|events| !events.is_null())?;
        let span = match [0, 1].map(|bound| events["span_s"][bound].as_f64()) {
            [Some(start), Some(end)] => {
                format!(
                    "from {} to {} relative to each event",
                    format_seconds(start),
                    format_seconds(end)
                )
            }
            _ => "for the duration of each event".to_owned(),
        };
        Some(format!(
            "Trials of {} were extracted {span}.",
            format_count(conditions.len() as u64, "condition")
        ))
    }

    pub(super) fn describe_spectra(&self) -> Option<String> {
        let measure = &self.settings["measure"];
        let spectral = &measure["spectral"];
        let epoch = self.format_length(&spectral["epoch"]);
        // The band of an envelope is that of the filter.
        if measure["kind"].as_str()?.contains("envelope") {
            return Some(format!(
                "Values were averaged over consecutive epochs of {}.",
                epoch?
            ));
        }
        let [low, high] = ["low_hz", "high_hz"].map(|key| spectral["band"][key].as_f64());
        let taper = match spectral["multitaper_hz"].as_f64() {
            Some(bandwidth) => format!("Slepian tapers of {bandwidth} Hz full bandwidth"),
            None => "a Hann taper".to_owned(),
        };
        let source = if self.settings["across_trials"] == true {
            "across the trials of each condition, from"
        } else {
            "from each window's consecutive"
        };
        Some(format!(
            "Cross-spectra were estimated {source} epochs of {}, with {taper}, \
             and the measure was averaged over the frequencies from {} to {} Hz.",
            epoch?, low?, high?
        ))
    }
}
