//! The options of the measures that depend on frequency.

use std::fmt;

use anyhow::Result;
use corral_common::bail_usage;
use serde::{Deserialize, Serialize};

use crate::kind::MeasureKind;

/// A range of frequencies that includes both ends.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FrequencyBand {
    /// The name that the user gave it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The lowest frequency, which is above 0.
    pub low_hz: f64,
    /// The highest frequency.
    pub high_hz: f64,
}

impl FrequencyBand {
    /// Returns the band's name, or else its range, such as `8-13Hz`.
    pub fn format_label(&self) -> String {
        match &self.name {
            Some(name) => name.clone(),
            None => format!("{}-{}Hz", self.low_hz, self.high_hz),
        }
    }
}

/// Writes the band as in `--frequencies`.
impl fmt::Display for FrequencyBand {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        if let Some(name) = &self.name {
            write!(formatter, "{name}=")?;
        }
        write!(formatter, "{}-{}", self.low_hz, self.high_hz)
    }
}

/// The band and the epochs of a measure. `L` is the type of a length of time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SpectralOptions<L> {
    /// The frequencies that are averaged, or those that the filter passes before an envelope.
    pub band: Option<FrequencyBand>,
    /// The length of the consecutive epochs into which a window is cut.
    pub epoch: Option<L>,
    /// If set, Slepian tapers of this full bandwidth replace the Hann taper.
    pub multitaper_hz: Option<f64>,
    /// Whether the value at each frequency is stored too.
    pub keeps_spectra: bool,
}

impl<L> Default for SpectralOptions<L> {
    fn default() -> Self {
        Self {
            band: None,
            epoch: None,
            multitaper_hz: None,
            keeps_spectra: false,
        }
    }
}

impl<L> SpectralOptions<L> {
    pub(crate) fn is_default(&self) -> bool {
        self.band.is_none()
            && self.epoch.is_none()
            && self.multitaper_hz.is_none()
            && !self.keeps_spectra
    }

    /// Returns a usage error if an option does not apply to `kind`, or if it needs one that is absent.
    pub(crate) fn check_measure(&self, kind: MeasureKind) -> Result<()> {
        let uses_spectra = |kind: MeasureKind| kind.get_estimator().is_some();
        let rules: [(_, _, &dyn Fn(MeasureKind) -> bool); _] = [
            ("--frequencies", self.band.is_some(), &|kind| {
                kind.is_spectral() || kind.uses_envelopes()
            }),
            ("--epoch", self.epoch.is_some(), &MeasureKind::is_spectral),
            ("--multitaper", self.multitaper_hz.is_some(), &uses_spectra),
            ("--keep-spectra", self.keeps_spectra, &uses_spectra),
        ];
        for (flag, is_set, applies_to) in rules {
            if is_set && !applies_to(kind) {
                let names = MeasureKind::list_names(applies_to);
                bail_usage!("{flag} needs --measure {names}, but the measure is {kind}");
            }
        }
        if uses_spectra(kind) && self.band.is_none() {
            bail_usage!(
                "--measure {kind} needs --frequencies\n  \
                 help: give a band in Hz, such as --frequencies 8-13, or several, such as theta=4-8,alpha=8-13"
            );
        }
        Ok(())
    }
}
