//! Facts about an input or a result that the user should know before trusting it.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What a [`Finding`] is about. Programs can rely on these names, but not on the messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FindingKind {
    /// The file holds less than its header or a companion file declares.
    Truncated,
    /// The file contradicts itself or a companion file. The message says which value is used.
    Inconsistent,
    /// The file does not state a value that the analysis needs. The message says what is assumed.
    Assumption,
    /// The file marks some of its time as invalid, and no window covers it.
    InvalidTime,
    /// The file marks channels as bad or unused, and they are excluded.
    BadChannels,
    /// Spikes, rows, traces or ranges are excluded.
    ExcludedData,
    /// Some channels are constant in some windows. Their values are NaN there.
    FlatChannels,
    /// Some channels have no spikes in some windows. Their values are NaN there.
    SilentChannels,
    /// Some channels fire at less than the minimum rate. Their values are NaN.
    InactiveChannels,
    /// Some channels have NaN or infinite samples in some windows. Their values are NaN there.
    NonFiniteChannels,
    /// Some channels reach the limits of the converter.
    ClippedChannels,
    /// The matrix of some windows cannot be inverted.
    SingularMatrix,
    /// Some channels have strong power-line noise.
    LineNoise,
    /// A linear trend dominates some channels within the windows.
    Drift,
    /// A window is shorter than one cycle of the filter's lowest frequency.
    ShortWindow,
    /// Some peaks are at the largest lag that was searched.
    LagAtLimit,
    /// There are too few distinct surrogates for a single strong pair to be reliably significant.
    FewSurrogates,
    /// The nodes or the traces of a migration are too far apart for its highest frequency.
    SpatialAliasing,
}

/// One fact, for the terminal, `run.json`, Python's warnings and reports.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    /// The category.
    pub kind: FindingKind,
    /// One line that names the values. It does not name the recording.
    pub message: String,
    /// In a study's own `run.json`: the names of the recordings that it applies to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recordings: Vec<String>,
}

impl Finding {
    /// Creates a finding about one recording.
    pub fn new(kind: FindingKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            recordings: Vec::new(),
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.message.replace(char::is_control, " "))
    }
}
