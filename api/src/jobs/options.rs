//! The trait that every job's options implement.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use corral_jobs::JobSettings;
use serde::de::DeserializeOwned;

use crate::options::run::RunOptions;

/// The options of one job. The struct's doc comment is the subcommand's description.
pub trait JobOptions: Args + DeserializeOwned {
    /// The subcommand's name.
    const COMMAND_NAME: &str;

    /// Validates the options and applies their defaults.
    fn resolve_settings(&self) -> Result<JobSettings>;

    /// Returns the options that every job has.
    fn into_run_options(self) -> RunOptions;

    /// Returns the output directory to use without `--out`. By default, `--out` is required.
    fn default_output_directory(&self) -> Option<PathBuf> {
        None
    }
}
