//! Options that decide which p-values are significant.

use std::str::FromStr;

use anyhow::Result;
use clap::Args;
use corral_common::bail_usage;
use serde::Deserialize;

use super::checks::check_required_by;
use super::from_text::parse_option;
use super::values::Fraction;

/// The default of both `--fdr` and `--alpha`.
const DEFAULT_LEVEL: f64 = 0.05;

/// The correction for multiple comparisons, and its level.
#[derive(Args, Debug, Default, Deserialize)]
pub struct SignificanceOptions {
    /// The correction for testing many pairs. `none` is MEA-NAP's rule [default: fdr with --surrogates]
    #[arg(long, value_name = "fdr|none")]
    #[serde(deserialize_with = "parse_option")]
    pub correction: Option<Correction>,
    /// Keep only the edges that are significant at this false discovery rate [default: 0.05 with --surrogates]
    #[arg(long, value_name = "FRACTION")]
    pub fdr: Option<Fraction>,
    /// With --correction none: keep only the edges whose p-value is at most this [default: 0.05]
    #[arg(long, value_name = "FRACTION")]
    pub alpha: Option<Fraction>,
}

/// The levels of an edge rule, of which at most one is set.
#[derive(Clone, Copy, Debug, Default)]
pub struct SignificanceLevels {
    /// The false discovery rate.
    pub fdr: Option<f64>,
    /// The largest uncorrected p-value.
    pub alpha: Option<f64>,
}

impl SignificanceOptions {
    /// Validates the options and applies their defaults.
    pub fn resolve_levels(&self, has_surrogates: bool) -> Result<SignificanceLevels> {
        let is_uncorrected = self.correction == Some(Correction::None);
        check_required_by(
            "--correction none",
            is_uncorrected,
            &[("--alpha", self.alpha.is_some())],
        )?;
        let resolve_level =
            |level: Option<Fraction>| Some(level.map_or(DEFAULT_LEVEL, |level| level.value));
        let mut levels = SignificanceLevels::default();
        if is_uncorrected {
            if self.fdr.is_some() {
                bail_usage!(
                    "--fdr cannot be used with --correction none\n  help: --alpha sets the uncorrected level"
                );
            }
            levels.alpha = resolve_level(self.alpha);
        } else if has_surrogates || self.correction.is_some() || self.fdr.is_some() {
            levels.fdr = resolve_level(self.fdr);
        }
        Ok(levels)
    }
}

/// The value of `--correction`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Correction {
    /// The Benjamini-Hochberg procedure within each window.
    Fdr,
    /// Each pair is tested alone.
    None,
}

impl FromStr for Correction {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_lowercase().as_str() {
            "fdr" => Ok(Self::Fdr),
            "none" => Ok(Self::None),
            _ => Err("expected fdr or none"),
        }
    }
}
