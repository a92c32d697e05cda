//! The part of a run's manifest, `run.json`, that readers of its results need.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::UsageError;

/// The name of the manifest in a run directory.
pub const MANIFEST_FILE_NAME: &str = "run.json";

/// The name of an export in a run directory, before `.EXTENSION`, or `-EXTENSION` for a directory.
pub const EXPORT_FILE_STEM: &str = "export";

/// The version of the manifest and of the run directory's layout.
pub const MANIFEST_FORMAT: u32 = 1;

/// Whether a run is in progress, or how it ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RunState {
    /// The coordinator is running, or was killed before it could record another state.
    #[default]
    Running,
    /// All results are published.
    Done,
    /// The run stopped with an error.
    Failed,
    /// The user cancelled the run, which also shut down its agents.
    Cancelled,
    /// The coordinator was stopped. Its agents wait for the run to resume.
    Interrupted,
}

/// The keys of a manifest that describe its results. Other keys are ignored.
///
/// `Settings` and `Metadata` depend on the job. A reader chooses types with the keys that it needs.
#[derive(Clone, Debug, Deserialize)]
pub struct ManifestHeader<Settings = Value, Metadata = Value> {
    /// The version of corral that last ran the job.
    #[serde(rename = "corral")]
    pub corral_version: String,
    /// The job's command and settings.
    pub job: JobRecord<Settings>,
    /// The job's description of its input and results.
    #[serde(rename = "facts")]
    pub metadata: Metadata,
    /// The names of the result files and directories, relative to the run directory.
    pub results: Vec<String>,
    /// The lines that were printed when the run finished.
    pub summary: Vec<String>,
    /// Whether the run is in progress, or how it ended.
    pub state: RunState,
}

/// The `job` object of a manifest.
#[derive(Clone, Debug, Deserialize)]
pub struct JobRecord<Settings = Value> {
    /// The subcommand that defines the job, such as `correlate`.
    pub command: String,
    /// The other keys of the object.
    #[serde(flatten)]
    pub settings: Settings,
}

/// Reads the manifest in `run_directory` as a `T`, such as a [`ManifestHeader`].
///
/// Fails with a [`UsageError`] if there is no manifest, and with another error if it is damaged or
/// its format is not [`MANIFEST_FORMAT`].
pub fn read_manifest<T: DeserializeOwned>(run_directory: &Path) -> Result<T> {
    #[derive(Deserialize)]
    struct Version {
        format: u32,
    }

    let path = run_directory.join(MANIFEST_FILE_NAME);
    if !path.exists() {
        return Err(UsageError(format!(
            "{} holds no run: it has no {MANIFEST_FILE_NAME}\n  \
             help: name the directory that was given as --out",
            run_directory.display()
        ))
        .into());
    }
    let json = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
    let describe_error = || {
        format!(
            "{} is damaged, or was not written by corral",
            path.display()
        )
    };
    let Version { format } = serde_json::from_slice(&json).with_context(describe_error)?;
    ensure!(
        format == MANIFEST_FORMAT,
        "{} has format {format}, and this corral reads format {MANIFEST_FORMAT}",
        path.display()
    );
    serde_json::from_slice(&json).with_context(describe_error)
}
