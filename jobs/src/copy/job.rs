//! Plans a copy, and verifies and publishes its files.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use corral_common::{bail_usage, format_count, format_thousands};
use corral_coordinator::scheduler::SchedulingPolicy;
use corral_coordinator::{
    CommittedOutputs, MovedPartitions, Plan, Renumbering, RunDirectory, RunState, StartMode,
    Summary,
};
use corral_store::StagedPublication;

use super::file::FileCopy;
use super::route::CopyRoute;
use super::selection::select_files;
use super::settings::CopySettings;
use super::spec::{CopySpec, FileSpec};
use super::stage::{CopyStage, read_partial_crcs};
use crate::pipeline::{Job, StageList, encode_settings};
use crate::placement::Planner;

/// A speculative attempt shares the original's link, so it helps only if the original has stalled.
const SPECULATION_DELAY: Duration = Duration::from_secs(2);

const COPY_COMMAND: &str = "copy";
/// The key in `run.json` that lists the destinations of a copy, unless DST is the only one.
const DESTINATIONS_KEY: &str = "destinations";
/// The summary of a copy of more files gives only their totals.
const MAX_LISTED_FILES: usize = 20;

/// The job of `corral copy`.
pub(crate) struct CopyJob {
    settings: CopySettings,
    planner: Planner,
    /// In the order of [`CopySpec::files`].
    files: Vec<FileCopy>,
    /// The destinations that need no copying.
    existing_paths: Vec<PathBuf>,
    route: CopyRoute,
    spec: CopySpec,
    stages: StageList,
}

impl CopyJob {
    /// Opens the sources and chooses a route. Creates no file.
    pub fn new(
        settings: CopySettings,
        run_directory: &RunDirectory,
        planner: &Planner,
    ) -> Result<Self> {
        let selection = select_files(&settings, &planner.stores)?;

        let mut files = Vec::new();
        let mut spec = CopySpec::default();
        let mut staged_files = Vec::new();
        let mut input_count = 0;
        for file_settings in selection.pending_files {
            let file = FileCopy::open(file_settings, run_directory, planner)?;
            spec.files.push(FileSpec {
                source_layout: file.source.layout.clone(),
                target_striping: file.destination.striping,
                first_input_index: input_count,
                first_target_index: staged_files.len() as u32,
                first_partition_id: spec.count_partitions(),
            });
            input_count += file.source.inputs.len() as u32;
            staged_files.extend_from_slice(&file.destination.staged_files);
            files.push(file);
        }
        let route = CopyRoute::discover(&files, planner)?;
        let mut stages = StageList::default();
        stages.add_stage(CopyStage {
            spec: spec.clone(),
            staged_files,
            locality_constraint: route.get_locality_constraint(),
        });
        Ok(Self {
            settings,
            planner: planner.clone(),
            files,
            existing_paths: selection.existing_paths,
            route,
            spec,
            stages,
        })
    }

    /// Returns the lines that `--dry-run` and the summary share.
    fn describe_copy(&self) -> Vec<String> {
        let mut lines = Vec::new();
        if self.files.len() + self.existing_paths.len() > MAX_LISTED_FILES {
            lines.push(self.describe_totals());
        } else {
            lines.extend(self.files.iter().flat_map(FileCopy::describe_copy));
            for path in &self.existing_paths {
                let path = path.display();
                lines.push(format!("{path} exists already, with the same contents"));
            }
        }
        lines.extend(self.route.describe_relay());
        lines
    }

    fn describe_totals(&self) -> String {
        let sizes = self
            .files
            .iter()
            .map(|file| file.source.layout.output_bytes());
        let mut line = format!(
            "{} bytes in {} from {} to {}",
            format_thousands(sizes.sum()),
            format_count(self.files.len() as u64, "file"),
            self.settings.source.path.display(),
            self.settings.destination.display()
        );
        if !self.existing_paths.is_empty() {
            let count = format_count(self.existing_paths.len() as u64, "file");
            line += &format!("; already there with the same contents: {count}");
        }
        line
    }

    /// Fails if a destination exists already, or does not fit on its disk.
    fn check_destinations(&self) -> Result<()> {
        let mut paths = HashSet::new();
        for file in &self.files {
            file.destination.check_available()?;
            for staged_file in &file.destination.staged_files {
                if !paths.insert(&staged_file.spec.path) {
                    bail_usage!(
                        "two files of the recording would have the stripe {}\n  \
                         help: omit --stripe-dir, or copy each file with --no-companions",
                        staged_file.spec.path.display()
                    );
                }
            }
        }
        Ok(())
    }

    /// Verifies one file against the task outputs, and returns the CRC of each target stripe.
    fn verify_file(
        &self,
        file: &FileCopy,
        spec: &FileSpec,
        outputs: &CommittedOutputs,
    ) -> Result<Vec<u32>> {
        // A file's CRC is the XOR of the partial CRCs of its parts.
        let mut crcs = vec![0; spec.count_crcs()];
        for partition_id in spec.partition_ids() {
            let partial_crcs = read_partial_crcs(spec, outputs.open_blob(partition_id))?;
            for (crc, partial_crc) in crcs.iter_mut().zip(partial_crcs) {
                *crc ^= partial_crc;
            }
        }
        let source_crcs = crcs.split_off(spec.target_striping.stripe_count());
        if let Err(error) = file.source.verify_crcs(&source_crcs) {
            for file in &self.files {
                file.destination.discard_files();
            }
            return Err(error);
        }
        file.destination.verify_crcs(&crcs)?;
        Ok(crcs)
    }

    /// Adds the companion files to an unfinished copy of the source alone, which a version of corral
    /// without a plan hash began. Returns `None` if `directory` holds no such copy.
    fn extend_previous_copy(&self, directory: &RunDirectory) -> Result<Option<Renumbering>> {
        let (Ok(previous), [file, _, ..]) = (directory.read_manifest(), &self.files[..]) else {
            return Ok(None);
        };
        let mut plan = self.build_plan()?;
        plan.inputs = file.source.inputs.clone();
        if let Some(settings) = plan.settings.as_object_mut() {
            settings.remove(DESTINATIONS_KEY);
        }
        let is_same_copy = previous.plan_hash.is_none()
            && previous.job == plan.settings
            && previous.inputs == plan.list_fingerprints();
        Ok(is_same_copy.then(|| Renumbering {
            previous_hash: previous.hash_numbering(),
            moves: vec![MovedPartitions {
                previous_ids: self.spec.files[0].partition_ids(),
                first_id: 0,
            }],
        }))
    }

    /// Lists the files in reverse order, so that DST appears last.
    fn plan_publication(&self, stripe_crcs: &[Vec<u32>]) -> Result<StagedPublication> {
        self.check_destinations()?;
        let mut publication = StagedPublication::default();
        for (file, crcs) in self.files.iter().zip(stripe_crcs).rev() {
            file.destination.add_to_publication(crcs, &mut publication);
        }
        Ok(publication)
    }
}

impl Job for CopyJob {
    fn stages(&self) -> &StageList {
        &self.stages
    }

    fn build_plan(&self) -> Result<Plan> {
        let policy = SchedulingPolicy {
            speculation_delay: Some(SPECULATION_DELAY),
            ..SchedulingPolicy::REPRODUCIBLE
        };
        let mut plan = self.stages.create_plan(&self.spec, policy)?;
        plan.settings = encode_settings(COPY_COMMAND, &self.settings)?;
        let first_layout = self.spec.files.first().map(|file| &file.source_layout);
        plan.settings["source_layout"] = serde_json::to_value(first_layout)?;
        let mut destinations = Vec::new();
        for file in &self.files {
            destinations.push(&file.settings.destination);
            plan.inputs.extend_from_slice(&file.source.inputs);
            for staged_file in &file.destination.staged_files {
                plan.targets
                    .push((staged_file.clone(), file.source.delta_layout));
            }
        }
        if destinations != [&self.settings.destination] {
            plan.settings[DESTINATIONS_KEY] = serde_json::to_value(destinations)?;
        }
        plan.store_agents = self.route.store_agents.clone();
        self.planner.attach_topology(plan)
    }

    fn finalize_results(&self, outputs: &CommittedOutputs) -> Result<Summary> {
        let mut stripe_crcs = Vec::new();
        for (file, spec) in self.files.iter().zip(&self.spec.files) {
            stripe_crcs.push(self.verify_file(file, spec, outputs)?);
        }
        outputs.schedule_publication(&self.plan_publication(&stripe_crcs)?)?;

        let mut lines = self.describe_copy();
        lines.push("every byte was read back and verified".to_owned());
        Ok(lines.into())
    }

    fn describe_plan(&self) -> Result<Vec<String>> {
        self.check_destinations()?;
        let mut lines = self.describe_copy();
        if !self.files.is_empty() {
            lines.extend(self.route.format_diagram(&self.files, &self.settings)?);
        }
        Ok(lines)
    }

    fn supports_calibration(&self) -> bool {
        false
    }

    fn check_local_machine(&self) -> Result<()> {
        Ok(())
    }

    /// Overwrites the run directory of a finished copy, which holds no results.
    fn select_start_mode(
        &self,
        requested: StartMode,
        directory: &RunDirectory,
    ) -> Result<StartMode> {
        self.check_destinations()?;
        if self.route.is_relayed()
            && let Some(line) = self.route.describe_relay()
        {
            tracing::info!("{line}");
        }
        let holds_finished_copy = directory.read_manifest().is_ok_and(|manifest| {
            manifest.status.state == RunState::Done && manifest.command() == COPY_COMMAND
        });
        if holds_finished_copy {
            return Ok(StartMode::Overwrite);
        }
        if requested == StartMode::Resume
            && let Some(renumbering) = self.extend_previous_copy(directory)?
        {
            return Ok(StartMode::Renumber(renumbering));
        }
        Ok(requested)
    }
}
