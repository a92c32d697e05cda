//! Finds a study's recordings: under its paths, in its manifest, or in the study that it reads.

use std::path::Path;

use anyhow::Result;
use corral_common::bail_usage;
use corral_dataset::Source;
use rayon::prelude::*;

use super::contents::{FinishedRecording, StudyContents};
use super::design::{StudyDesign, discover_design_recordings};
use super::discovery::{DiscoveredRecording, discover_recordings, open_recording};
use super::history::{list_unrecorded_paths, read_study_manifest};
use super::settings::{RESERVED_FILE_NAMES, StudySettings, StudyTemplate};
use crate::pipeline::JobContext;

/// The recordings that a command names.
pub struct StudySources {
    pub recordings: Vec<DiscoveredRecording>,
    /// Set if a manifest or another study defines the recordings, even if it has no factors.
    pub factor_names: Option<Vec<String>>,
}

impl StudySources {
    /// Opens each recording, and plans its job.
    pub fn discover(settings: &StudySettings, context: &JobContext) -> Result<Self> {
        let output_directory = context.directory.path();
        let template = &settings.template;
        match (template, &settings.design_path, &settings.paths[..]) {
            (StudyTemplate::Networks(_), _, [path]) => Self::read_study(path, template, context),
            (StudyTemplate::Correlate(shared_settings), Some(path), _) => {
                check_not_own_table(path, output_directory)?;
                let design = StudyDesign::read(path)?;
                let recordings = discover_design_recordings(
                    &design,
                    shared_settings,
                    output_directory,
                    context.planner,
                )?;
                Ok(Self {
                    recordings,
                    factor_names: Some(design.factor_names),
                })
            }
            (_, _, paths) => {
                check_has_no_design(template, context)?;
                let unrecorded_paths = list_unrecorded_paths(context.directory, template);
                let paths = [paths, &unrecorded_paths].concat();
                Ok(Self {
                    recordings: discover_recordings(
                        &paths,
                        template,
                        output_directory,
                        context.planner,
                    ),
                    factor_names: None,
                })
            }
        }
    }

    /// The recordings of the study in `directory` keep their names and factors.
    fn read_study(
        directory: &Path,
        template: &StudyTemplate,
        context: &JobContext,
    ) -> Result<Self> {
        let Some(contents) = StudyContents::read_finished(directory)? else {
            bail_usage!("{} no longer holds a study", directory.display());
        };
        let open_run = |(name, recording): (String, FinishedRecording)| {
            let source = Source::new(&recording.directory, template.get_read_options())?;
            Ok(DiscoveredRecording {
                name: Some(name),
                factors: recording.factors,
                ..open_recording(source, template, context.planner)
            })
        };
        let recordings = contents.recordings.into_par_iter().map(open_run);
        Ok(Self {
            recordings: recordings.collect::<Result<_>>()?,
            factor_names: Some(contents.factor_names),
        })
    }
}

/// Fails if the study would overwrite its manifest at `path`.
fn check_not_own_table(path: &Path, output_directory: &Path) -> Result<()> {
    let is_manifest = |name| same_file::is_same_file(path, output_directory.join(name));
    if RESERVED_FILE_NAMES
        .iter()
        .any(|name| is_manifest(name).unwrap_or(false))
    {
        bail_usage!(
            "the study would overwrite its manifest, {}\n  help: copy that file, and name the copy",
            path.display()
        );
    }
    Ok(())
}

/// Fails if the output directory holds a study of `template` with a manifest. A command that names
/// paths instead would lose its factors and its rows' settings.
fn check_has_no_design(template: &StudyTemplate, context: &JobContext) -> Result<()> {
    if let Some(manifest) = read_study_manifest(context.directory, &template.encode_json())
        && let Some(path) = manifest.parse_settings::<StudySettings>()?.design_path
    {
        bail_usage!(
            "the recordings of the study in {} are those in {1}\n  \
             help: edit that file, and give --manifest {1} instead of the recordings",
            context.directory.path().display(),
            path.display()
        );
    }
    Ok(())
}
