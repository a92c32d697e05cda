//! Writes each member's subdirectory, and the study's own tables.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use anyhow::Result;
use corral_common::format_count;
use corral_coordinator::{CommittedOutputs, Manifest, RunDirectory, Summary};
use corral_proto::write_json;
use corral_results::list_variant_directories;
use corral_results::table::{CsvWriter, escape_label};
use corral_system::files::FileMode;
use rayon::prelude::*;

use super::contents::{FinishedRecording, StudyContents, list_recording_directories};
use super::factors::StudyFactors;
use super::findings::{StudyFindings, format_names};
use super::member::{Member, RecordingState, StudyRecording};
use super::settings::{FAILURES_FILE, MANIFEST_FILE, PATH_KEY, RECORDINGS_FILE, StudyTemplate};
use super::tables::{StudyTables, TableSchema};
use super::user_columns::carry_user_columns;

/// The summary names at most this many moved recordings, and as many failed ones.
const MAX_LISTED_RECORDINGS: usize = 20;

/// A recording that has no results.
struct FailedRecording<'a> {
    recording: &'a StudyRecording,
    reason: String,
}

/// Writes the results of a study.
pub struct ResultWriter<'a> {
    pub template: &'a StudyTemplate,
    pub study_directory: &'a Path,
    pub factors: Option<&'a StudyFactors>,
    /// The names of the factors in the published tables.
    pub previous_factor_names: &'a [String],
    pub outputs: &'a CommittedOutputs<'a>,
}

impl ResultWriter<'_> {
    /// Writes every result of the study, and returns its summary.
    pub fn write_results(
        &self,
        recordings: &[StudyRecording],
        members: &[Member],
    ) -> Result<Summary> {
        let outcomes = finalize_members(members, self.outputs)?;
        let mut finished =
            list_recording_directories(self.study_directory, &self.template.encode_json());
        let mut new_count = 0;
        let mut move_lines = Vec::new();
        let mut failures = Vec::new();
        for recording in recordings {
            let name = &recording.directory_name;
            let directory = self.study_directory.join(name);
            match &recording.state {
                RecordingState::Done => _ = finished.insert(name.clone(), directory),
                RecordingState::Updated(manifest) => {
                    let previous = RunDirectory::new(&directory).read_manifest()?;
                    update_variant_inputs(&directory, &previous, manifest)?;
                    write_json(&directory.join(MANIFEST_FILE), manifest, FileMode::Default)?;
                    if previous.job[PATH_KEY] != manifest.job[PATH_KEY] {
                        let path = recording.source.path.display();
                        move_lines.push(format!("{name} has moved to {path}"));
                    }
                }
                RecordingState::Failed(reason) => failures.push(FailedRecording {
                    recording,
                    reason: reason.clone(),
                }),
                RecordingState::Pending(index) if let Err(error) = &outcomes[*index] => {
                    finished.remove(name);
                    let reason = format!("{error:#}");
                    failures.push(FailedRecording { recording, reason });
                }
                RecordingState::Pending(_) => {
                    finished.insert(name.clone(), self.outputs.result_path(name));
                    new_count += 1;
                }
            }
        }
        let mut omitted_names = Vec::from_iter(finished.keys().cloned());
        let contents = StudyContents::new(finished, self.factors);
        omitted_names.retain(|name| !contents.recordings.contains_key(name));

        let finished_count = contents.recordings.len();
        let mut summary = Summary::from(vec![format!(
            "{}, each in its own directory: {new_count} new, and {} done before",
            format_count(finished_count as u64, "recording"),
            finished_count - new_count
        )]);
        summary
            .lines
            .extend(move_lines.into_iter().take(MAX_LISTED_RECORDINGS));
        if !omitted_names.is_empty() {
            summary.lines.push(format!(
                "the tables leave out the earlier results of {}",
                format_names(&omitted_names)
            ));
        }
        summary
            .lines
            .extend(self.factors.iter().flat_map(|factors| factors.describe()));
        self.write_tables(&contents, &failures, &mut summary)?;
        summary.lines.extend(describe_failures(&failures));
        Ok(summary)
    }

    /// Also adds the renamed factors and the recordings' findings to `summary`.
    fn write_tables(
        &self,
        contents: &StudyContents,
        failures: &[FailedRecording],
        summary: &mut Summary,
    ) -> Result<()> {
        let tables = StudyTables::new(self.template, contents.list_runs()?);
        for (name, column) in contents.factor_names.iter().zip(tables.factor_columns()) {
            if escape_label(name) != *column {
                summary.lines.push(format!(
                    "the factor {name} is the column {column}, since a result has its name"
                ));
            }
        }
        let mut findings = StudyFindings::default();
        for schema in tables.list_schemas() {
            let path = self.outputs.result_path(schema.name);
            match schema.name {
                RECORDINGS_FILE => write_recordings_table(&path, &schema, contents, &mut findings)?,
                FAILURES_FILE => write_failures_table(&path, &schema, failures)?,
                _ => tables.write_joint_table(&schema, &path)?,
            }
            let published_path = self.study_directory.join(schema.name);
            carry_user_columns(&published_path, &path, &schema, self.previous_factor_names)?;
        }
        findings.append_to(summary);
        Ok(())
    }
}

/// Returns the outcome of each member, or fails if the study cannot continue.
fn finalize_members(members: &[Member], outputs: &CommittedOutputs) -> Result<Vec<Result<()>>> {
    members
        .par_iter()
        .map(|member| match member.finalize_results(outputs) {
            Ok(_) => Ok(Ok(())),
            // The recording is not at fault, and its partitions are kept for a resumed run.
            Err(error) if is_storage_full(&error) => Err(error),
            Err(error) => {
                _ = fs::remove_dir_all(outputs.result_path(&member.directory_name));
                Ok(Err(error))
            }
        })
        .collect()
}

/// Gives the paths and stamps in a recording's `updated` manifest to those of its variants that have
/// the inputs of its `previous` one.
fn update_variant_inputs(directory: &Path, previous: &Manifest, updated: &Manifest) -> Result<()> {
    for name in list_variant_directories(directory)? {
        let variant_directory = directory.join(name);
        let mut manifest = RunDirectory::new(&variant_directory).read_manifest()?;
        if manifest.inputs == previous.inputs {
            manifest.job[PATH_KEY] = updated.job[PATH_KEY].clone();
            manifest.inputs = updated.inputs.clone();
            manifest.input_stamps = updated.input_stamps.clone();
            write_json(
                &variant_directory.join(MANIFEST_FILE),
                &manifest,
                FileMode::Default,
            )?;
        }
    }
    Ok(())
}

fn is_storage_full(error: &anyhow::Error) -> bool {
    let io_error = match error.downcast_ref().map(csv::Error::kind) {
        Some(csv::ErrorKind::Io(error)) => Some(error),
        _ => error.downcast_ref::<io::Error>(),
    };
    io_error.is_some_and(|error| {
        matches!(
            error.kind(),
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded
        )
    })
}

fn describe_failures(failures: &[FailedRecording]) -> Vec<String> {
    if failures.is_empty() {
        return Vec::new();
    }
    let count = format_count(failures.len() as u64, "other");
    let mut lines = vec![format!("{count} failed:")];
    for FailedRecording { recording, reason } in failures.iter().take(MAX_LISTED_RECORDINGS) {
        let path = recording.source.path.display();
        lines.push(format!("  {path}: {}", reason.replace('\n', "\n  ")));
    }
    lines
}

/// Also collects each recording's `findings`, so that its manifest is read only once.
fn write_recordings_table(
    path: &Path,
    schema: &TableSchema,
    contents: &StudyContents,
    findings: &mut StudyFindings,
) -> Result<()> {
    let mut table = CsvWriter::create(path, &schema.columns)?;
    let read_row = |(name, recording): (&String, &FinishedRecording)| {
        let manifest = RunDirectory::new(&recording.directory).read_manifest()?;
        let get_setting = |key: &str| manifest.job[key].as_str().unwrap_or_default();
        let summary = manifest.summary.join("; ");
        let mut cells = vec![escape_label(name)];
        cells.extend(escape_factors(&recording.factors));
        cells.extend([get_setting(PATH_KEY), get_setting("stream"), &summary].map(escape_label));
        anyhow::Ok((cells, manifest.findings))
    };
    let rows: Vec<_> = contents.recordings.par_iter().map(read_row).collect();
    for (name, row) in contents.recordings.keys().zip(rows) {
        let (cells, recording_findings) = row?;
        table.write_row(cells)?;
        findings.add_recording(name, recording_findings);
    }
    table.flush()
}

/// Creates no file if there are no failures.
fn write_failures_table(
    path: &Path,
    schema: &TableSchema,
    failures: &[FailedRecording],
) -> Result<()> {
    if failures.is_empty() {
        return Ok(());
    }
    let mut table = CsvWriter::create(path, &schema.columns)?;
    for FailedRecording { recording, reason } in failures {
        let source = &recording.source;
        table.write_row((
            escape_label(&source.path.to_string_lossy()),
            source.options.stream.as_deref().map(escape_label),
            escape_factors(&recording.factors),
            escape_label(reason),
        ))?;
    }
    table.flush()
}

fn escape_factors(values: &[String]) -> Vec<String> {
    values.iter().map(|value| escape_label(value)).collect()
}
