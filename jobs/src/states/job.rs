//! The coordinator's side of `corral states` with one number of states.

use std::sync::Arc;

use anyhow::{Context, Result};
use corral_common::{bail_usage, format_count};
use corral_coordinator::scheduler::SchedulingPolicy;
use corral_coordinator::{CommittedOutputs, Plan, REPORT_FILE_NAME, Summary};
use corral_results::ResultMetadata;
use corral_results::states::{FACTORS_KEY, RecordingFactors, STATES_COMMAND, StatesMetadata};

use super::results::{RESULT_FILES, ResultWriter};
use super::settings::StatesSettings;
use super::source::StatesSource;
use super::stage::{FitScores, KMeansStage, StatesFit, StatesSpec};
use crate::pipeline::{Job, StageList, encode_settings};

/// k-means with one number of states.
pub struct StatesJob {
    settings: StatesSettings,
    source: Arc<StatesSource>,
    stage: KMeansStage,
    stages: StageList,
}

impl StatesJob {
    /// Creates the job for `state_count`, which replaces the counts in `settings`.
    pub fn new(
        settings: &StatesSettings,
        source: Arc<StatesSource>,
        state_count: u8,
    ) -> Result<Self> {
        if usize::from(state_count) > source.valid_window_count {
            bail_usage!(
                "--states {state_count} needs as many windows with values, and {} has {}\n  \
                 help: give fewer --states, or give `corral correlate` a --window that is shorter than the recording",
                settings.path.display(),
                source.valid_window_count
            );
        }
        let stage = KMeansStage::new(source.rows.clone(), settings, state_count);
        let mut stages = StageList::default();
        stages.add_stage(stage.clone());
        Ok(Self {
            settings: StatesSettings {
                state_counts: vec![state_count],
                ..settings.clone()
            },
            source,
            stage,
            stages,
        })
    }

    /// Reads the first of the fits with the least inertia.
    fn read_best_fit(&self, outputs: &CommittedOutputs) -> Result<StatesFit> {
        let mut inertias = Vec::new();
        for id in outputs.partition_ids() {
            inertias.push((
                id,
                FitScores::read_from(&mut outputs.open_blob(id))?.inertia,
            ));
        }
        let (id, _) = inertias
            .into_iter()
            .min_by(|(_, left), (_, right)| left.total_cmp(right))
            .context("the job has no k-means restart")?;
        StatesFit::read_from(&mut outputs.open_blob(id), &self.stage)
    }
}

impl Job for StatesJob {
    fn stages(&self) -> &StageList {
        &self.stages
    }

    fn build_plan(&self) -> Result<Plan> {
        let source = &self.source;
        let spec = StatesSpec(source.rows.clone());
        let mut plan = self
            .stages
            .create_plan(&spec, SchedulingPolicy::REPRODUCIBLE)?;
        plan.settings = encode_settings(STATES_COMMAND, &self.settings)?;
        // A finished run must not be taken for that of a study whose factors were edited since.
        let factors = source
            .recordings
            .iter()
            .map(|recording| recording.factors.clone());
        plan.settings[FACTORS_KEY] = serde_json::to_value(RecordingFactors {
            names: source.factor_names.clone(),
            values: factors.collect(),
        })?;
        let names = source
            .recordings
            .iter()
            .map(|recording| recording.name.clone());
        plan.metadata = serde_json::to_value(StatesMetadata {
            matrices: ResultMetadata {
                is_live: false,
                segment_boundaries: Vec::new(),
                ..source.metadata.clone()
            },
            recordings: names.collect(),
        })?;
        plan.inputs = source.inputs.clone();
        let names = RESULT_FILES.into_iter().chain([REPORT_FILE_NAME]);
        plan.result_names = names.map(str::to_owned).collect();
        Ok(plan)
    }

    fn finalize_results(&self, outputs: &CommittedOutputs) -> Result<Summary> {
        let mut summary = Summary::from(self.describe_plan()?);
        summary.add_findings(self.source.describe_missing_channels());
        let writer = ResultWriter {
            outputs,
            source: &self.source,
            fit: &self.read_best_fit(outputs)?,
            state_count: self.stage.state_count.into(),
        };
        writer.write_results(&mut summary)?;
        Ok(summary)
    }

    fn describe_plan(&self) -> Result<Vec<String>> {
        Ok(vec![
            format!(
                "{} of {} in {}, from {}",
                format_count(self.stage.shape.point_count as u64, "window"),
                format_count(self.source.channels.len() as u64, "channel"),
                format_count(self.source.recordings.len() as u64, "recording"),
                self.settings.path.display()
            ),
            format!(
                "k-means on the matrices of {}: the best of {}",
                self.source.metadata.quantity,
                format_count(self.stage.restart_count.into(), "restart")
            ),
        ])
    }
}
