//! Decides which recordings a command computes, and in which subdirectories.

use anyhow::{Error, Result};
use corral_common::UsageError;
use corral_coordinator::{
    InputChange, InputStamps, Run, RunDirectory, StartMode, UnverifiedInputPolicy,
};
use corral_dataset::Source;
use serde_json::Value;

use super::discovery::{DiscoveredRecording, PlannedJob, is_separate_stream, open_recording};
use super::history::{KnownRecording, list_known_recordings, match_recordings};
use super::member::{Member, MemberDetails, RecordingState, StudyRecording};
use super::naming::DirectoryNamer;
use super::settings::{PATH_KEY, STUDY_COMMAND, StudyTemplate, TEMPLATE_KEY};
use crate::pipeline::JobContext;

/// The recordings of one command.
#[derive(Default)]
pub struct Membership {
    /// Those that it names, and then those that the interrupted command did not finish.
    pub recordings: Vec<StudyRecording>,
    /// Those of `recordings` that are computed.
    pub members: Vec<Member>,
    /// Whether a manifest or another study defines the recordings, so that there are no others.
    is_closed: bool,
    /// Whether the inputs are the results of another study, which may have recomputed them.
    is_derived: bool,
}

impl Membership {
    /// Names each recording's subdirectory, and makes a member of each that is not finished yet.
    pub fn select(
        discovered: Vec<DiscoveredRecording>,
        template: &StudyTemplate,
        is_closed: bool,
        context: &JobContext,
    ) -> Result<Self> {
        let known = list_known_recordings(context.directory, &template.encode_json());
        let known_names = known.iter().map(|recording| recording.name.as_str());
        let mut namer = DirectoryNamer::new(context.directory.path(), known_names);
        let (matches, unmatched) = match_recordings(&discovered, known, &context.planner.stores);

        // A study with other settings is rejected as a whole when the run starts, unless it is forced.
        let has_other_study = context.directory.read_manifest().is_ok_and(|manifest| {
            manifest.command() == STUDY_COMMAND
                && manifest.job[TEMPLATE_KEY] != template.encode_json()
        });
        let is_forced = has_other_study || *context.start_mode == StartMode::Overwrite;
        let mut membership = Self {
            is_closed,
            is_derived: matches!(template, StudyTemplate::Networks(_)),
            ..Self::default()
        };
        for (recording, mut known) in discovered.into_iter().zip(matches) {
            let name = match (&recording.name, &known) {
                (Some(name), _) => name.clone(),
                (None, Some(known)) => known.name.clone(),
                (None, None) => namer.assign_name(
                    &recording.source,
                    is_separate_stream(&recording.source, template),
                    recording.repeat_index,
                ),
            };
            known.take_if(|known| known.name != name);
            membership.add_recording(recording, name, known, is_forced, context)?;
        }
        if is_closed {
            return Ok(membership);
        }
        for known in unmatched.into_iter().filter(|known| !known.is_finished) {
            tracing::info!("{} is unfinished, so it is computed too", known.name);
            let mut source = Source {
                path: known.path.clone(),
                options: template.get_read_options(),
            };
            source.options.stream = known.stream.clone();
            let recording = open_recording(source, template, context.planner);
            membership.add_recording(recording, known.name.clone(), Some(known), false, context)?;
        }
        Ok(membership)
    }

    fn add_recording(
        &mut self,
        DiscoveredRecording {
            source,
            job,
            factors,
            ..
        }: DiscoveredRecording,
        directory_name: String,
        known: Option<KnownRecording>,
        is_forced: bool,
        context: &JobContext,
    ) -> Result<()> {
        let state = match job {
            Err(error) => RecordingState::Failed(format!("{error:#}")),
            Ok(job) => {
                let directory = RunDirectory::new(&context.directory.path().join(&directory_name));
                let inputs = job.plan.list_fingerprints();
                let stamps = known
                    .as_ref()
                    .and_then(|known| known.map_input_stamps(&inputs));
                let policy = context.planner.input_policy;
                let mut finished_state = None;
                let mut must_restart = is_forced;
                match (known, stamps) {
                    _ if is_forced => {}
                    (Some(known), None) if !known.is_finished => must_restart = true,
                    (Some(known), Some(stamps)) if !known.is_finished => {
                        match stamps.find_change(&job.plan)? {
                            Some(InputChange::Possible(path)) => {
                                policy.check_possible_change(path)?
                            }
                            Some(InputChange::Certain(_)) => must_restart = true,
                            None => {}
                        }
                    }
                    (Some(_), None) if self.is_derived => {}
                    (Some(_), _) if self.is_closed && has_other_settings(&job, &directory) => {}
                    (known, stamps) => {
                        let has_moved = known.is_some_and(|known| known.path != source.path);
                        let moved_stamps = if has_moved { stamps } else { None };
                        finished_state = find_finished_state(
                            &job,
                            &directory,
                            moved_stamps,
                            policy,
                            self.is_closed,
                        )?;
                    }
                }
                finished_state.unwrap_or_else(|| {
                    let details = MemberDetails {
                        source: source.clone(),
                        must_restart,
                    };
                    let member = Member::new(directory_name.clone(), job.job, job.plan, details);
                    self.members.push(member);
                    RecordingState::Pending(self.members.len() - 1)
                })
            }
        };
        self.recordings.push(StudyRecording {
            directory_name,
            source,
            factors,
            state,
        });
        Ok(())
    }
}

/// Returns whether the run in `directory`, which has the study's template, differs from `job` in
/// more than its path. Its row of the manifest has then been edited.
fn has_other_settings(job: &PlannedJob, directory: &RunDirectory) -> bool {
    let Ok(manifest) = directory.read_manifest() else {
        return false;
    };
    let stored = &manifest.job;
    let requested = &job.plan.settings;
    let objects = [stored, requested].into_iter().filter_map(Value::as_object);
    objects
        .flat_map(|object| object.keys())
        .any(|key| key != PATH_KEY && stored[key] != requested[key])
}

/// Returns `None` unless `directory` holds the finished results of `job`. Fails if it holds another
/// run. If the run's inputs have moved, `moved_stamps` are their stamps under the paths in `job`.
fn find_finished_state(
    job: &PlannedJob,
    directory: &RunDirectory,
    moved_stamps: Option<InputStamps>,
    policy: UnverifiedInputPolicy,
    is_closed_study: bool,
) -> Result<Option<RecordingState>> {
    let Ok(mut manifest) = directory.read_manifest() else {
        return Ok(None);
    };
    if let Some(stamps) = &moved_stamps {
        manifest.input_stamps = stamps.clone();
        manifest.job[PATH_KEY] = job.plan.settings[PATH_KEY].clone();
        manifest.inputs = job.plan.list_fingerprints();
    }
    // `replace_help` below would drop the help for this error.
    if manifest.inputs == job.plan.list_fingerprints()
        && let Some(path) = manifest.input_stamps.find_possible_change(&job.plan)
    {
        policy.check_possible_change(path)?;
    }
    let is_finished = Run::is_finished(&manifest, &job.job.build_plan()?, directory, policy)
        .map_err(|error| {
            let path = directory.path().display();
            let mut help = format!("to compute that recording again, delete {path}");
            if !is_closed_study {
                help += ", or name only it and add --force";
            }
            replace_help(&error, &help)
        })?;
    if !is_finished {
        return Ok(None);
    }
    if moved_stamps.is_none() && policy != UnverifiedInputPolicy::Accept {
        return Ok(Some(RecordingState::Done));
    }
    manifest.input_stamps.update_change_times(&job.plan);
    Ok(Some(RecordingState::Updated(Box::new(manifest))))
}

/// Returns the first line of `error` as a usage error with another help line.
pub fn replace_help(error: &Error, help: &str) -> Error {
    let message = error.to_string();
    let cause = message.lines().next().unwrap_or_default();
    UsageError(format!("{cause}\n  help: {help}")).into()
}
