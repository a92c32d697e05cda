//! The user's request.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// The largest value of `--states`.
pub const MAX_STATE_COUNT: u8 = corral_kmeans::MAX_CLUSTER_COUNT;
/// The largest value of `--restarts`.
pub const MAX_RESTART_COUNT: u32 = 10_000;

/// Everything that defines a `corral states` job. It is stored as `job` in `run.json`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StatesSettings {
    /// The output directory of `corral correlate`, which may be a study.
    pub path: PathBuf,
    /// The subdirectories that lead to the variant to read in each recording, from the outermost.
    pub source_variant: Vec<String>,
    /// The numbers of states, in ascending order. Each of several gives a variant.
    pub state_counts: Vec<u8>,
    /// The number of initialisations of k-means. By default it depends on the size of the matrices.
    pub restart_count: Option<u32>,
    /// The seed for the initialisations.
    pub seed: u64,
}
