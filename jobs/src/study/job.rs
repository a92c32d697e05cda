//! The coordinator's side of a study.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use corral_common::{bail_usage, format_count, format_thousands};
use corral_coordinator::{CommittedOutputs, Plan, RunDirectory, StartMode, Summary};
use corral_dataset::{AmbiguousStreamError, SitePath};
use corral_proto::{Failure, PartitionId};
use serde_json::Value;

use super::factors::{FACTORS_KEY, PREVIOUS_FACTORS_KEY, StudyFactors, list_published_factors};
use super::layout::StudyLayout;
use super::member::{Member, MemberDetails, RecordingState, StudyRecording};
use super::membership::Membership;
use super::results::ResultWriter;
use super::settings::{
    FAILURES_FILE, MANIFEST_FILE, RECORDINGS_FILE, STUDY_COMMAND, StudySettings, StudyTemplate,
    TO_DO_KEY,
};
use super::sources::StudySources;
use super::start_mode::select_start_mode;
use crate::nested::{NestedJobs, Sharing};
use crate::pipeline::{Job, JobContext, StageList, encode_settings};
use crate::placement::Planner;

/// The maximum number of members in one command. Finished recordings do not count.
const MAX_MEMBERS: usize = 3000;
/// `--dry-run` draws the placement of at most this many members.
const MAX_PLACEMENT_DIAGRAMS: usize = 5;

pub(crate) struct StudyJob {
    settings: StudySettings,
    planner: Planner,
    directory: RunDirectory,
    recordings: Vec<StudyRecording>,
    factors: Option<StudyFactors>,
    /// The names of the factors in the tables that this command replaces.
    previous_factor_names: Vec<String>,
    nested: NestedJobs<MemberDetails>,
}

impl StudyJob {
    /// `single_recording_error` is why the only path could not be opened as one recording. It is
    /// reported if the path holds no readable recording either.
    pub fn new(
        mut settings: StudySettings,
        context: &JobContext,
        single_recording_error: Option<anyhow::Error>,
    ) -> Result<Self> {
        if let StudyTemplate::Correlate(template) = &settings.template
            && template.follow.is_some()
        {
            bail_usage!(
                "--follow takes one file, and {} were given",
                settings.paths.len()
            );
        }
        for path in &mut settings.paths {
            *path = make_absolute(path)?;
        }
        if let Some(path) = &mut settings.design_path {
            *path = std::path::absolute(&path)?;
        }
        settings.template = settings.template.remove_path();

        let StudySources {
            recordings: discovered,
            factor_names,
        } = StudySources::discover(&settings, context)?;
        if discovered.iter().all(|recording| recording.job.is_err()) {
            let first_error = discovered
                .into_iter()
                .find_map(|recording| recording.job.err());
            return Err(single_recording_error
                .filter(|error| !error.is::<AmbiguousStreamError>())
                .or(first_error)
                .unwrap_or_else(|| {
                    let path = settings.design_path.iter().chain(&settings.paths).next();
                    anyhow!(
                        "there are no files in {}",
                        path.map_or_default(|path| path.to_string_lossy())
                    )
                }));
        }
        let Membership {
            recordings,
            members,
            ..
        } = Membership::select(
            discovered,
            &settings.template,
            factor_names.is_some(),
            context,
        )?;
        if members.len() > MAX_MEMBERS {
            bail_usage!(
                "one command takes up to {} new recordings, and this one has {}\n  \
                 help: give them in several commands, with the same --out",
                format_thousands(MAX_MEMBERS as u64),
                format_thousands(members.len() as u64)
            );
        }

        Ok(Self {
            settings,
            planner: context.planner.clone(),
            directory: context.directory.clone(),
            factors: factor_names.map(|names| collect_factors(names, &recordings)),
            previous_factor_names: context
                .directory
                .read_manifest()
                .map_or_default(|manifest| list_published_factors(&manifest)),
            recordings,
            nested: NestedJobs::new(members, Sharing::Nothing)?,
        })
    }

    /// Returns the `job` object of `run.json`, where `to_do` lists the unfinished recordings.
    fn encode_study_settings(&self) -> Result<Value> {
        let mut settings = encode_settings(STUDY_COMMAND, &self.settings)?;
        settings[TO_DO_KEY] = self
            .recordings
            .iter()
            .filter(|recording| {
                !matches!(
                    recording.state,
                    RecordingState::Done | RecordingState::Updated(_)
                )
            })
            .map(|recording| recording.directory_name.as_str())
            .collect();
        if let Some(factors) = &self.factors {
            settings[FACTORS_KEY] = serde_json::to_value(factors)?;
        }
        if !self.previous_factor_names.is_empty() {
            settings[PREVIOUS_FACTORS_KEY] = self.previous_factor_names.clone().into();
        }
        Ok(settings)
    }

    /// Returns the files in a member's subdirectory, including those that only an earlier run made,
    /// which must be deleted. The manifest comes first, because the first name is published last.
    fn list_member_results(&self, member: &Member) -> Vec<String> {
        let directory = RunDirectory::new(&self.directory.path().join(&member.directory_name));
        let mut stale_names = directory
            .read_manifest()
            .map_or_default(|manifest| manifest.results);
        stale_names.retain(|name| !member.plan.result_names.contains(name));
        let mut names = vec![MANIFEST_FILE.to_owned()];
        names.extend_from_slice(&member.plan.result_names);
        names.extend(stale_names);
        names
    }
}

/// Leaves out the recordings that cannot be opened, since their previous results may be outdated.
fn collect_factors(names: Vec<String>, recordings: &[StudyRecording]) -> StudyFactors {
    let recordings = recordings
        .iter()
        .filter(|recording| !matches!(recording.state, RecordingState::Failed(_)))
        .map(|recording| (recording.directory_name.clone(), recording.factors.clone()));
    StudyFactors {
        names,
        recordings: recordings.collect(),
    }
}

/// Leaves `SITE:path` unchanged, unless a local file has that name.
fn make_absolute(path: &Path) -> Result<PathBuf> {
    if SitePath::parse(path).is_some() && !path.exists() {
        return Ok(path.to_owned());
    }
    Ok(std::path::absolute(path)?)
}

impl Job for StudyJob {
    fn stages(&self) -> &StageList {
        &self.nested.stages
    }

    fn build_plan(&self) -> Result<Plan> {
        let mut plan = self.nested.create_plan()?;
        plan.settings = self.encode_study_settings()?;
        plan.metadata = serde_json::to_value(StudyLayout::new(&self.nested.members))?;
        plan.result_names = vec![RECORDINGS_FILE.to_owned(), FAILURES_FILE.to_owned()];
        for table in self.settings.template.list_joint_tables() {
            plan.result_names.push(table.file_name().to_owned());
        }
        plan.editable_results = plan.result_names.clone();
        for member in self.nested.members.iter() {
            for name in self.list_member_results(member) {
                plan.result_names.push(member.map_file_name(&name));
            }
        }
        self.planner.attach_topology(plan)
    }

    fn finalize_results(&self, outputs: &CommittedOutputs) -> Result<Summary> {
        let writer = ResultWriter {
            template: &self.settings.template,
            study_directory: self.directory.path(),
            factors: self.factors.as_ref(),
            previous_factor_names: &self.previous_factor_names,
            outputs,
        };
        writer.write_results(&self.recordings, &self.nested.members)
    }

    fn describe_plan(&self) -> Result<Vec<String>> {
        let mut lines = vec![format_count(self.recordings.len() as u64, "recording")];
        lines.extend(self.factors.iter().flat_map(StudyFactors::describe));
        for recording in &self.recordings {
            let description = match &recording.state {
                RecordingState::Done | RecordingState::Updated(_) => "done already".to_owned(),
                RecordingState::Pending(index) => {
                    let lines = self.nested.members[*index].job.describe_plan();
                    lines.unwrap_or_default().join("; ")
                }
                RecordingState::Failed(reason) => reason.clone(),
            };
            lines.push(format!("{}: {description}", recording.directory_name));
        }
        Ok(lines)
    }

    fn describe_placement(&self) -> Vec<String> {
        let diagrams = self
            .nested
            .members
            .iter()
            .map(|member| (&member.directory_name, member.job.describe_placement()))
            .filter(|(_, diagram)| !diagram.is_empty());
        let mut lines = Vec::new();
        for (name, diagram) in diagrams.take(MAX_PLACEMENT_DIAGRAMS) {
            lines.push(format!("\n{name}:"));
            lines.extend(diagram);
        }
        lines
    }

    fn supports_calibration(&self) -> bool {
        self.nested
            .members
            .iter()
            .all(|member| member.job.supports_calibration())
    }

    fn select_start_mode(
        &self,
        requested: StartMode,
        directory: &RunDirectory,
    ) -> Result<StartMode> {
        select_start_mode(
            requested,
            directory,
            &self.build_plan()?,
            &self.nested.members,
        )
    }

    /// A failure affects only its own member.
    fn skip_failed(&self, id: PartitionId, failure: &Failure) -> Option<Vec<PartitionId>> {
        let owns_partition =
            |member: &&Member| member.stage_ids.iter().any(|ids| ids.contains(&id));
        let member = self.nested.members.iter().find(owns_partition)?;
        member.failure.get_or_init(|| failure.reason.clone());
        Some(member.iterate_partition_ids().collect())
    }
}
