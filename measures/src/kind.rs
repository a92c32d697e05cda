//! Selection of a registered measure by name.

use std::fmt;
use std::ops::Deref;
use std::str::FromStr;

use corral_common::UsageError;
use corral_spectral::Estimator;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::definitions::MEASURES;
use crate::measure::{Measure, Product};

/// A reference to a registered [`Measure`]. It is parsed from, and serialized as, the measure's
/// name.
#[derive(Clone, Copy)]
pub struct MeasureKind(&'static dyn Measure);

impl MeasureKind {
    /// Yields every registered measure.
    pub fn iterate_all() -> impl Iterator<Item = Self> {
        MEASURES.iter().copied().map(Self)
    }

    /// Returns `requested`, or the default if it is `None`. With `detects_spikes`, the default is a
    /// measure of spikes. `width_flag` is the width flag that the user gave, such as `--bin`, and
    /// must belong to the measure.
    pub fn select(
        requested: Option<Self>,
        detects_spikes: bool,
        width_flag: Option<&str>,
    ) -> Result<Self, UsageError> {
        let accepts_width = |kind: Self| {
            width_flag.is_none_or(|flag| {
                kind.width_option()
                    .is_some_and(|option| option.flag == flag)
            })
        };
        let kind = match requested {
            Some(kind) => kind,
            None if detects_spikes => Self::iterate_all()
                .find(|&kind| kind.uses_spikes() && accepts_width(kind))
                .unwrap_or_default(),
            None => Self::default(),
        };
        if let Some(flag) = width_flag
            && !accepts_width(kind)
        {
            let names = Self::list_names(accepts_width);
            return Err(UsageError(format!(
                "{flag} needs --measure {names}, but the measure is {kind}"
            )));
        }
        Ok(kind)
    }

    /// Whether the measure compares spike trains rather than signals.
    pub fn uses_spikes(self) -> bool {
        matches!(self.product(), Product::BinnedGram | Product::Coincidence)
    }

    /// Whether the measure depends on the signals' phases within a band.
    pub fn is_spectral(self) -> bool {
        matches!(
            self.product(),
            Product::CrossSpectrum(_) | Product::Orthogonal
        )
    }

    /// Returns the estimator, if the measure compares the spectra of epochs.
    pub fn get_estimator(self) -> Option<Estimator> {
        match self.product() {
            Product::CrossSpectrum(estimator) => Some(estimator),
            _ => None,
        }
    }

    /// Whether the measure can be computed over a range of lags.
    pub fn supports_lags(self) -> bool {
        matches!(self.product(), Product::Gram | Product::BinnedGram)
            && self.matrix_step().is_none()
    }

    /// Returns the names of the measures that satisfy `predicate`, in the form "a, b or c".
    pub(crate) fn list_names(predicate: impl Fn(Self) -> bool) -> String {
        let names: Vec<&str> = Self::iterate_all()
            .filter(|&kind| predicate(kind))
            .map(|kind| kind.name())
            .collect();
        match names.as_slice() {
            [leading @ .., last] if !leading.is_empty() => {
                format!("{} or {last}", leading.join(", "))
            }
            _ => names.concat(),
        }
    }
}

impl Default for MeasureKind {
    fn default() -> Self {
        Self(MEASURES[0])
    }
}

impl Deref for MeasureKind {
    type Target = dyn Measure;

    fn deref(&self) -> &Self::Target {
        self.0
    }
}

impl PartialEq for MeasureKind {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl fmt::Display for MeasureKind {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

impl fmt::Debug for MeasureKind {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

impl FromStr for MeasureKind {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Self::iterate_all()
            .find(|kind| kind.name().eq_ignore_ascii_case(name))
            .ok_or_else(|| {
                format!(
                    "unknown measure {name:?}: expected {}",
                    Self::list_names(|_| true)
                )
            })
    }
}

impl Serialize for MeasureKind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl<'de> Deserialize<'de> for MeasureKind {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?
            .parse()
            .map_err(de::Error::custom)
    }
}
