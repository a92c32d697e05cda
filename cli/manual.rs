//! Generates shell completions and man pages from the definition of the command line.

use std::path::Path;

use anyhow::{Context, Result};
use clap::Command;
use clap_complete::Shell;

use crate::command::build_cli;
use crate::output::print_line;

/// Prints the completion script for `shell`.
pub fn print_completions(shell: Shell) {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut build_cli(), "corral", &mut script);
    print_line(&String::from_utf8_lossy(&script));
}

/// Writes one man page per command to `directory`.
pub fn write_man_pages(directory: &Path) -> Result<()> {
    let cli = append_example(build_cli())
        .mut_subcommands(append_example)
        .propagate_version(true);
    let describe_failure = || format!("cannot write to {}", directory.display());
    std::fs::create_dir_all(directory).with_context(describe_failure)?;
    clap_mangen::generate_to(cli, directory).with_context(describe_failure)
}

/// Appends the example to the description, since a man page omits the text before the help.
fn append_example(command: Command) -> Command {
    let description = command.get_about().cloned().unwrap_or_default();
    let example = command.get_before_help().cloned().unwrap_or_default();
    command.long_about(format!("{description}\n\n{example}"))
}
