//! The trait that every job implements.

use anyhow::Result;
use corral_coordinator::{CommittedOutputs, Plan, RunDirectory, StartMode, Summary};
use corral_proto::{Failure, PartitionId, RegisterRequest};
use serde::Serialize;
use serde_json::{Map, Value};

use super::stage_list::StageList;
use crate::kernels::get_verified_isa;
use crate::placement::Planner;

/// The circumstances in which a job is created.
pub struct JobContext<'a> {
    /// The output directory, which may hold an earlier run.
    pub directory: &'a RunDirectory,
    /// How the user asked to treat an earlier run.
    pub start_mode: &'a StartMode,
    /// Opens inputs, and decides at which site work runs.
    pub planner: &'a Planner,
}

/// A requested computation: its stages, and what concerns the run as a whole.
pub trait Job: Send + Sync + 'static {
    /// Returns the stages, in execution order. There is at least one.
    fn stages(&self) -> &StageList;

    /// Builds the plan, starting from [`StageList::create_plan`].
    fn build_plan(&self) -> Result<Plan>;

    /// Writes the results that are only a rearrangement of the blobs, such as tables, and returns
    /// the run's summary. It runs on the coordinator and is not journalled, so
    /// computation belongs in a stage.
    fn finalize_results(&self, outputs: &CommittedOutputs) -> Result<Summary>;

    /// Returns the lines that `--dry-run` prints.
    fn describe_plan(&self) -> Result<Vec<String>>;

    /// Returns a diagram of where the work would run, if the input is at a store.
    fn describe_placement(&self) -> Vec<String> {
        Vec::new()
    }

    /// Returns whether `--dry-run` may run a few partitions to time them.
    fn supports_calibration(&self) -> bool {
        true
    }

    /// Fails if this machine cannot run the job's kernels.
    fn check_local_machine(&self) -> Result<()> {
        get_verified_isa()?;
        Ok(())
    }

    /// Fails, with the reason, if an agent cannot run the job whatever its memory.
    fn check_agent(&self, _agent: &RegisterRequest) -> Result<(), String> {
        Ok(())
    }

    /// Decides how to treat an earlier run in `directory`, given the mode that the user requested.
    fn select_start_mode(
        &self,
        requested: StartMode,
        _directory: &RunDirectory,
    ) -> Result<StartMode> {
        Ok(requested)
    }

    /// For a live job: receives the next partitions, in order, as soon as they are committed.
    fn process_committed(&self, _outputs: &CommittedOutputs) -> Result<()> {
        Ok(())
    }

    /// Called before a rerun during the run. Reads the user's program again, for the tasks that are
    /// planned from now on. If it has changed, returns the new `job` object of `run.json`.
    fn reload_files(&self) -> Result<Option<Value>> {
        Ok(None)
    }

    /// Called when partition `id` has failed permanently. If the job can continue without it,
    /// returns the partitions that now do nothing, including `id`.
    fn skip_failed(&self, _id: PartitionId, _failure: &Failure) -> Option<Vec<PartitionId>> {
        None
    }
}

/// Returns the `job` object of `run.json`: the key `command`, followed by those of `settings`.
pub fn encode_settings(command: &str, settings: &impl Serialize) -> Result<Value> {
    let mut object = Map::new();
    object.insert("command".to_owned(), command.into());
    if let Value::Object(fields) = serde_json::to_value(settings)? {
        object.extend(fields);
    }
    Ok(Value::Object(object))
}
