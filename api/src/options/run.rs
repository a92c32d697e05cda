//! Options that every job has.

use std::path::PathBuf;

use clap::Args;
use serde::Deserialize;

use super::workers::WorkerOptions;

/// Where a job's results go, and where it executes.
#[derive(Args, Debug, Default, Deserialize)]
#[command(next_help_heading = "Output")]
pub struct RunOptions {
    /// The output directory. Repeating the command resumes an unfinished run
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Start over in a directory that is not empty. Removes only corral's own files
    #[arg(long)]
    pub force: bool,
    /// Print the plan and exit
    #[arg(long)]
    pub dry_run: bool,
    /// The config files.
    #[command(flatten)]
    pub config_files: ConfigOptions,
    /// The threads, agents and stores.
    #[command(flatten)]
    pub workers: WorkerOptions,
}

/// The files that [`crate::table::apply_config_files`] reads.
#[derive(Args, Debug, Default, Deserialize)]
pub struct ConfigOptions {
    /// Read options from a TOML file. Repeatable: later files override earlier ones, and flags override all
    #[arg(long, value_name = "FILE")]
    pub config: Vec<PathBuf>,
}
