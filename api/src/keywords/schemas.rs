//! The clap definitions of the commands that Python can call.

use std::sync::LazyLock;

use clap::{Arg, Args, Command};
use corral_common::UsageError;

use crate::commands::info::InfoOptions;
use crate::commands::results::{ExportOptions, ReportOptions};
use crate::jobs::JOB_COMMANDS;

/// Cached, since building them takes longer than a small job does.
pub(super) static SCHEMAS: LazyLock<Vec<Command>> = LazyLock::new(|| {
    let jobs = JOB_COMMANDS.iter().map(|job| (job.build_command)());
    jobs.chain([
        InfoOptions::augment_args(Command::new("info")),
        ReportOptions::augment_args(Command::new("report")),
        ExportOptions::augment_args(Command::new("export")),
    ])
    .collect()
});

/// Returns the definition of the command `name`.
pub(crate) fn find_schema(name: &str) -> Result<&'static Command, UsageError> {
    let schema = SCHEMAS.iter().find(|schema| schema.get_name() == name);
    schema.ok_or_else(|| UsageError(format!("there is no command called {name}")))
}

/// Returns the keyword of `option`, or `None` for a positional argument.
pub(super) fn format_keyword(option: &Arg) -> Option<String> {
    option.get_long().map(|flag| flag.replace('-', "_"))
}
