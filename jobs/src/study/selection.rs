//! Decides whether a command's paths are one recording or a study.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use corral_coordinator::{RunDirectory, StartMode};

use super::discovery::holds_multiple_recordings;
use super::history::read_study_manifest;
use super::job::StudyJob;
use super::settings::{STUDY_COMMAND, StudySettings, StudyTemplate};
use crate::correlate::{CorrelateSettings, LiveCorrelateJob};
use crate::fmri::{
    FmriJob, FmriSettings, are_single_volumes, assign_volume_files, list_nifti_files,
};
use crate::network::NetworksSettings;
use crate::pipeline::{JobContext, Pipeline};
use crate::placement::Planner;
use crate::variants;

/// The arguments of `corral fmri`, before its files have been opened.
#[derive(Clone, Debug)]
pub struct FmriFiles {
    /// NIfTI files, and directories of them.
    pub paths: Vec<PathBuf>,
    /// The settings for each run. The path of its source is not used.
    pub template: FmriSettings,
}

/// Creates the correlate job of exactly one recording, for callers that cannot accept a study.
pub fn create_correlate_job(settings: CorrelateSettings, planner: &Planner) -> Result<Pipeline> {
    Ok(match settings.follow {
        Some(timeout_seconds) => {
            let idle_timeout = Duration::try_from_secs_f64(timeout_seconds)?;
            LiveCorrelateJob::new(settings, idle_timeout)?.into()
        }
        None => variants::create_correlate_job(settings, planner)?.into(),
    })
}

/// Creates a study if the path holds several recordings or wells, and otherwise one job.
pub(crate) fn create_correlate_job_or_study(
    settings: CorrelateSettings,
    context: &JobContext,
) -> Result<Pipeline> {
    let planner = context.planner;
    if settings.follow.is_some() {
        return create_correlate_job(settings, planner);
    }
    let path = settings.source.path.clone();
    let template = StudyTemplate::Correlate(settings.clone().into());
    let single_recording_error = match settings.open_recording(planner) {
        Ok(_) if extends_study(&template, context) => None,
        Ok(opened) => {
            return Ok(
                variants::create_correlate_job_for_recording(settings, opened, planner)?.into(),
            );
        }
        Err(error) if holds_multiple_recordings(&path, &error, &planner.stores) => Some(error),
        Err(error) => return Err(error),
    };
    let study = StudySettings::from_paths(template, vec![path]);
    Ok(StudyJob::new(study, context, single_recording_error)?.into())
}

/// Creates one job if the files are the volumes of one run, and otherwise a study of them.
pub(crate) fn create_fmri_job_or_study(files: FmriFiles, context: &JobContext) -> Result<Pipeline> {
    let paths = list_nifti_files(&files.paths, context.planner)?;
    let template = StudyTemplate::Fmri(files.template.clone().into());
    let may_be_study = paths.len() > 1 || extends_study(&template, context);
    if may_be_study && !are_single_volumes(&paths, context.planner) {
        let study = StudySettings::from_paths(template, paths);
        return Ok(StudyJob::new(study, context, None)?.into());
    }
    let settings = assign_volume_files(files.template, &paths)?;
    Ok(FmriJob::new(settings, context.planner)?.into())
}

/// Creates a study if the matrices are those of a study, and otherwise one job.
pub(crate) fn create_networks_job_or_study(
    settings: NetworksSettings,
    context: &JobContext,
) -> Result<Pipeline> {
    let source_manifest = RunDirectory::new(&settings.path).read_manifest();
    if !source_manifest.is_ok_and(|manifest| manifest.command() == STUDY_COMMAND) {
        return Ok(variants::create_networks_job(settings)?.into());
    }
    let paths = vec![settings.path.clone()];
    let study = StudySettings::from_paths(StudyTemplate::Networks(settings.into()), paths);
    Ok(StudyJob::new(study, context, None)?.into())
}

/// Returns whether the output directory holds a study, to which even a single recording is added.
/// `--force` replaces a study with other settings instead.
fn extends_study(template: &StudyTemplate, context: &JobContext) -> bool {
    if *context.start_mode == StartMode::Overwrite {
        return read_study_manifest(context.directory, &template.encode_json()).is_some();
    }
    let manifest = context.directory.read_manifest();
    manifest.is_ok_and(|manifest| manifest.command() == STUDY_COMMAND)
}
