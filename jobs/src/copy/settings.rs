//! The settings of `corral copy`, as stored in `run.json`.

use std::ops::Not;
use std::path::PathBuf;

use corral_dataset::Source;
use serde::{Deserialize, Serialize};

/// What to copy, where to, and in which layout.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CopySettings {
    /// The file to copy. Its read options apply only with `transpose`.
    #[serde(flatten)]
    pub source: Source,
    /// The file to create, or the manifest if the copy is striped.
    pub destination: PathBuf,
    /// How to stripe the copy. `None` writes a single file.
    pub stripes: Option<StripeOptions>,
    /// Whether to decode the source as a recording and write it in channel-major order.
    pub transpose: bool,
    /// Whether to copy the source without the other files of its recording.
    #[serde(rename = "no_companions", default, skip_serializing_if = "Not::not")]
    pub omits_companions: bool,
}

/// How to divide a copy between stripe files.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StripeOptions {
    /// The number of stripes.
    pub count: usize,
    /// The number of consecutive blocks that go to one stripe.
    #[serde(rename = "unit")]
    pub blocks_per_unit: u64,
    /// The size of a block.
    #[serde(rename = "block")]
    pub block_bytes: u64,
    /// The directories that receive the stripes, round-robin. If empty, the stripes go in the
    /// manifest's directory.
    #[serde(rename = "folders")]
    pub directories: Vec<PathBuf>,
}
