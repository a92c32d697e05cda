//! Identifies which decoding rules a file depends on. A journal without a plan hash was written
//! under [`ReadingVersion::V1`], so it is reused only if every input has that version.

use serde::{Deserialize, Serialize};

/// The oldest version of corral's SEG-Y reader that gives an input the same values as this one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ReadingVersion {
    /// Applies coordinate scalars and whole delays, and excludes the trace codes 2 to 10.
    #[default]
    V1,
    /// Also applies weighting factors, time scalars, all trace codes, the fields of revision 2, and
    /// a velocity model's sample interval.
    V2,
}

impl ReadingVersion {
    /// Returns [`Self::V2`] if `condition` holds, and otherwise [`Self::V1`].
    pub fn require_v2_if(condition: bool) -> Self {
        if condition { Self::V2 } else { Self::V1 }
    }
}
