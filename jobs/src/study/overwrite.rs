//! What `--force` deletes when it replaces a study by a run with other settings.

use std::path::Path;

use anyhow::Result;
use corral_common::format_count;
use corral_coordinator::RunDirectory;

use super::contents::{StudyContents, list_recording_directories};
use super::factors::list_published_factors;
use super::settings::{STUDY_COMMAND, StudySettings, StudyTemplate, TEMPLATE_KEY};
use super::tables::StudyTables;
use super::user_columns::save_user_columns;

/// A description names at most this many recordings.
const MAX_LISTED_RECORDINGS: usize = 10;

/// The study in an output directory, which a new run would replace.
pub(crate) struct ExistingStudy<'a> {
    directory: &'a Path,
    template: StudyTemplate,
    /// Every finished recording, even if the tables leave it out. It has no factors.
    contents: StudyContents,
    /// The factors in the published tables.
    factor_names: Vec<String>,
}

impl<'a> ExistingStudy<'a> {
    /// Returns `None` unless `directory` holds a study with finished recordings.
    pub fn find(directory: &'a RunDirectory) -> Option<Self> {
        let manifest = directory.read_manifest().ok()?;
        if manifest.command() != STUDY_COMMAND {
            return None;
        }
        let recordings = list_recording_directories(directory.path(), &manifest.job[TEMPLATE_KEY]);
        let settings: StudySettings = manifest.parse_settings().ok()?;
        (!recordings.is_empty()).then_some(Self {
            directory: directory.path(),
            template: settings.template,
            contents: StudyContents::new(recordings, None),
            factor_names: list_published_factors(&manifest),
        })
    }

    /// Returns a phrase such as "the results of 2 recordings in out (day1, day2)".
    pub fn describe_results(&self) -> String {
        let recordings = &self.contents.recordings;
        let listed = recordings.keys().take(MAX_LISTED_RECORDINGS);
        let mut names: Vec<_> = listed.map(String::as_str).collect();
        if names.len() < recordings.len() {
            names.push("...");
        }
        format!(
            "the results of {} in {} ({})",
            format_count(recordings.len() as u64, "recording"),
            self.directory.display(),
            names.join(", ")
        )
    }

    /// Saves a copy of each table to which the user has added columns.
    pub fn save_edited_tables(&self) -> Result<()> {
        // If a run is unreadable, no columns are known to be corral's, so every table is saved.
        let runs = self.contents.list_runs().unwrap_or_default();
        for schema in StudyTables::new(&self.template, runs).list_schemas() {
            save_user_columns(
                &self.directory.join(schema.name),
                &schema,
                &self.factor_names,
            )?;
        }
        Ok(())
    }
}
