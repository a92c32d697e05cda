//! Operations on a single correlation coefficient.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Selects which correlations count as strong.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Sign {
    /// The strength is r.
    #[default]
    Positive,
    /// The strength is -r.
    Negative,
    /// The strength is |r|.
    Both,
}

impl Sign {
    /// Returns r, -r or |r|. It has no data-dependent branch, so loops over it vectorise.
    #[inline(always)]
    pub fn strength(self, r: f32) -> f32 {
        let (flip_mask, keep_mask) = match self {
            Self::Positive => (0, u32::MAX),
            Self::Negative => (1 << 31, u32::MAX),
            Self::Both => (0, u32::MAX >> 1),
        };
        f32::from_bits((r.to_bits() ^ flip_mask) & keep_mask)
    }
}

impl FromStr for Sign {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_lowercase().as_str() {
            "positive" => Ok(Self::Positive),
            "negative" => Ok(Self::Negative),
            "both" => Ok(Self::Both),
            _ => Err("expected positive, negative or both"),
        }
    }
}

/// Returns Fisher's z, atanh(r). `r` is clamped first, so the result is never infinite.
pub fn compute_fisher_z(r: f64) -> f64 {
    const MAX_MAGNITUDE: f64 = 1.0 - 1e-7;
    libm::atanh(r.clamp(-MAX_MAGNITUDE, MAX_MAGNITUDE))
}
