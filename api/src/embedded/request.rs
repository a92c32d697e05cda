//! Resolves the arguments of a call, and dispatches on its command.

use std::collections::BTreeMap;

use anyhow::Result;
use clap::FromArgMatches;
use corral_common::{UsageError, bail_usage};
use corral_dataset::AmbiguousStreamError;
use corral_jobs::JobSettings;
use corral_jobs::study::create_correlate_job;

use super::execution::{CallContext, CommandResponse, JobCall, PipelineFactory};
use super::input::RecordingInput;
use crate::commands::info::describe_input;
use crate::commands::results::{export_results, write_report};
use crate::jobs::JOB_COMMANDS;
use crate::jobs::correlate::CorrelateOptions;
use crate::keywords::find_schema;
use crate::table::{OptionTable, OptionValue};
use crate::terminal::format::format_command_line;

/// A call of one of the Python package's functions.
pub struct CommandRequest {
    /// The name of a job, or `info`, `report` or `export`.
    pub command: String,
    /// A single recording, which replaces `arguments`.
    pub input: Option<RecordingInput>,
    /// The value of each positional argument, in order.
    pub arguments: Vec<OptionValue>,
    /// The other options, by keyword.
    pub keywords: BTreeMap<String, OptionValue>,
}

impl CommandRequest {
    /// Runs the command. A job fails unless it finishes, and so also if it is cancelled.
    pub fn execute(mut self, context: &CallContext) -> Result<CommandResponse> {
        let schema = find_schema(&self.command)?;
        if let Some(input) = &self.input {
            let path = input.get_path().display().to_string();
            self.arguments = vec![OptionValue::Scalar(path)];
        }
        let has_arguments = !self.arguments.is_empty();
        if has_arguments && self.keywords.contains_key("manifest") {
            bail_usage!("give either a recording or a manifest, not both");
        }
        let positional_ids = schema
            .get_positionals()
            .map(|option| option.get_id().to_string());
        self.keywords.extend(positional_ids.zip(self.arguments));
        let table = OptionTable::from_keywords(schema, self.keywords)?;

        match self.command.as_str() {
            "correlate" => execute_correlate(&table, self.input, context),
            "info" => {
                let borrowed_input = self.input.and_then(RecordingInput::into_borrowed);
                let options = parse_arguments(schema, &table)?;
                Ok(CommandResponse::Text(describe_input(
                    &options,
                    borrowed_input,
                )?))
            }
            "report" => write_report(&parse_arguments(schema, &table)?).map(CommandResponse::Path),
            "export" => export_results(parse_arguments(schema, &table)?).map(CommandResponse::Path),
            name => {
                let job = JOB_COMMANDS.iter().find(|job| job.name == name);
                let request =
                    (job.expect("the other schemas are of jobs").resolve_keywords)(&table)?;
                let call = JobCall::new(request.run_options, format_table_command(&table), context);
                call.execute(create_factory(request.settings))
            }
        }
    }
}

fn execute_correlate(
    table: &OptionTable,
    input: Option<RecordingInput>,
    context: &CallContext,
) -> Result<CommandResponse> {
    let mut options: CorrelateOptions = table.deserialize_options()?;
    let run_options = std::mem::take(&mut options.run);
    let mut call = JobCall::new(run_options, format_table_command(table), context);
    let Some(input) = input else {
        if options.input.is_empty() && options.manifest.is_none() {
            bail_usage!("give a recording, or a manifest of several");
        }
        return call.execute(create_factory(options.resolve_study()?));
    };
    call.is_live = options.follow;
    let needs_directory = call.needs_directory()?;
    let mut path = input.get_path();
    let borrowed_input = input.into_borrowed();
    if let Some(input) = &borrowed_input {
        if options.follow {
            bail_usage!("{} does not grow, so it cannot be followed", input.name());
        }
        if needs_directory {
            // The path is a stored setting, so only the same input resumes the run.
            let fingerprint = input.compute_fingerprint(context.cancellation)?;
            path = format!("{} {fingerprint}", input.name()).into();
        }
    }
    let is_borrowed = borrowed_input.is_some();
    let settings = options.resolve_recording(&path, borrowed_input)?;
    let study_factory = create_factory(JobSettings::Correlate(Box::new(settings.clone())));
    let recording_factory: PipelineFactory =
        Box::new(|_, _, planner| Ok(create_correlate_job(settings, planner)?.into()));
    if needs_directory {
        return call.execute(if is_borrowed {
            recording_factory
        } else {
            study_factory
        });
    }
    match call.prepare_run(recording_factory) {
        Ok(run) => call.execute_in_memory(run),
        // The path may hold a study, which needs a directory.
        Err(error) if !is_borrowed && (path.is_dir() || error.is::<AmbiguousStreamError>()) => {
            call.execute(study_factory)
        }
        Err(error) => Err(error),
    }
}

fn create_factory(settings: JobSettings) -> PipelineFactory {
    Box::new(|directory, start_mode, planner| {
        settings.create_pipeline(directory, start_mode, planner)
    })
}

fn format_table_command(table: &OptionTable) -> String {
    format_command_line(table.format_arguments())
}

/// Parses the options of a command that takes no config file, and so has no `Deserialize`.
fn parse_arguments<T: FromArgMatches>(schema: &clap::Command, table: &OptionTable) -> Result<T> {
    let matches = schema
        .clone()
        .try_get_matches_from(table.format_arguments());
    let options = matches.and_then(|matches| T::from_arg_matches(&matches));
    options.map_err(|error| {
        // The usage and the advice to try `--help` follow an empty line.
        let text = error.to_string();
        let message = text.split("\n\n").next().unwrap_or_default();
        UsageError(message.trim_start_matches("error: ").to_owned()).into()
    })
}
