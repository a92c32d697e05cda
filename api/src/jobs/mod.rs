//! The options of each job. To add a job, write a module that implements [`JobOptions`], and add
//! it to [`JOB_COMMANDS`].

pub mod copy;
pub mod correlate;
pub mod fmri;
pub mod migrate;
pub mod networks;
mod options;
pub mod program;
pub mod stack;
pub mod states;
#[cfg(test)]
mod tests;

use anyhow::Result;
use clap::{ArgMatches, Command};
use corral_jobs::JobSettings;

pub use self::options::JobOptions;
use crate::options::checks::build_missing_error;
use crate::options::run::RunOptions;
use crate::table::{OptionTable, apply_config_files};

/// Every job, in the order of `corral --help`.
pub const JOB_COMMANDS: &[JobCommand] = &[
    JobCommand::new::<correlate::CorrelateOptions>(),
    JobCommand::new::<networks::NetworksOptions>(),
    JobCommand::new::<states::StatesOptions>(),
    JobCommand::new::<program::ProgramOptions>(),
    JobCommand::new::<fmri::FmriOptions>(),
    JobCommand::new::<stack::StackOptions>(),
    JobCommand::new::<migrate::MigrateOptions>(),
    JobCommand::new::<copy::CopyOptions>(),
];

/// A job's subcommand, with its options type erased.
pub struct JobCommand {
    /// The subcommand's name.
    pub name: &'static str,
    /// Returns the subcommand's clap definition.
    pub build_command: fn() -> Command,
    /// Resolves the subcommand's flags, and the config files that they name.
    pub resolve_request: fn(&ArgMatches) -> Result<JobRequest>,
    /// Resolves the keywords of a Python call. The request may have no output directory.
    pub resolve_keywords: fn(&OptionTable) -> Result<JobRequest>,
}

impl JobCommand {
    const fn new<T: JobOptions>() -> Self {
        Self {
            name: T::COMMAND_NAME,
            build_command: build_command::<T>,
            resolve_request: resolve_request::<T>,
            resolve_keywords: |table| resolve_options(table.deserialize_options::<T>()?),
        }
    }
}

/// A validated request for a job.
pub struct JobRequest {
    /// What to compute.
    pub settings: JobSettings,
    /// Where to compute it, and where to store the results.
    pub run_options: RunOptions,
}

/// Returns the clap definition of a job's subcommand, which is also the schema of its options.
pub fn build_command<T: JobOptions>() -> Command {
    T::augment_args(Command::new(T::COMMAND_NAME))
}

fn resolve_request<T: JobOptions>(matches: &ArgMatches) -> Result<JobRequest> {
    let options = apply_config_files(T::from_arg_matches(matches)?, T::COMMAND_NAME, matches)?;
    let request = resolve_options(options)?;
    if request.run_options.out.is_none() && !request.run_options.dry_run {
        return Err(build_missing_error("--out <DIR>", "a directory for the results").into());
    }
    Ok(request)
}

fn resolve_options<T: JobOptions>(options: T) -> Result<JobRequest> {
    let settings = options.resolve_settings()?;
    let default_directory = options.default_output_directory();
    let mut run_options = options.into_run_options();
    run_options.out = run_options.out.or(default_directory);
    Ok(JobRequest {
        settings,
        run_options,
    })
}
