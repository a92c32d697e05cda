//! Assembles the stages of `corral stack` and `corral migrate`.

use std::sync::Arc;

use anyhow::Result;
use corral_coordinator::scheduler::SchedulingPolicy;
use corral_coordinator::{CommittedOutputs, Plan, Summary};
use corral_dataset::segy::ReadingVersion;
use serde_json::Value;

use super::migration::MigrationStage;
use super::migration_plan::plan_migration;
use super::normalize::{NormalizeStage, describe_section_file};
use super::plan::SeismicPlan;
use super::reduce::add_reduce_stages;
use super::results::{ResultWriter, describe_axes, list_result_names};
use super::settings::{MigrationOptions, SeismicSettings, StackOptions};
use super::spec::SeismicMethod;
use super::stack::StackStage;
use super::stack_plan::plan_stack;
use super::survey::SurveyFiles;
use super::velocity::{VelocityStage, describe_velocity_file};
use crate::kernels::get_verified_isa;
use crate::local_memory::check_local_memory;
use crate::pipeline::{Job, StageList, encode_settings};
use crate::placement::{OperatorChain, Planner};

/// The job of `corral stack` or `corral migrate`.
pub(crate) struct SeismicJob {
    /// The `job` object of `run.json`.
    encoded_settings: Value,
    planner: Planner,
    survey: SurveyFiles,
    plan: Arc<SeismicPlan>,
    stages: StageList,
}

impl SeismicJob {
    /// Opens the survey, and plans a stack.
    pub fn new_stack(
        mut settings: SeismicSettings<StackOptions>,
        planner: &Planner,
    ) -> Result<Self> {
        let survey = SurveyFiles::open(&mut settings, planner)?;
        let plan = plan_stack(&settings, &survey)?;
        Self::from_plan(encode_settings("stack", &settings)?, survey, plan, planner)
    }

    /// Opens the survey and the velocity model, and plans a migration.
    pub fn new_migration(
        mut settings: SeismicSettings<MigrationOptions>,
        planner: &Planner,
    ) -> Result<Self> {
        let survey = SurveyFiles::open(&mut settings, planner)?;
        let plan = plan_migration(&mut settings, &survey, planner)?;
        Self::from_plan(
            encode_settings("migrate", &settings)?,
            survey,
            plan,
            planner,
        )
    }

    fn from_plan(
        encoded_settings: Value,
        survey: SurveyFiles,
        mut plan: SeismicPlan,
        planner: &Planner,
    ) -> Result<Self> {
        for site in survey.list_sites().into_iter().flatten() {
            plan.place_operators(site, planner)?;
        }
        let plan = Arc::new(plan);
        let is_migration = matches!(plan.spec.method, SeismicMethod::Migrate(_));

        let mut stages = StageList::default();
        let trace_stage = if is_migration {
            stages.add_stage(MigrationStage { plan: plan.clone() })
        } else {
            stages.add_stage(StackStage { plan: plan.clone() })
        };
        let total_stage = add_reduce_stages(&mut stages, &plan, trace_stage);
        stages.add_stage(NormalizeStage {
            plan: plan.clone(),
            total_stage,
        });
        if is_migration {
            stages.add_stage(VelocityStage { plan: plan.clone() });
        }
        Ok(Self {
            encoded_settings,
            planner: planner.clone(),
            survey,
            plan,
            stages,
        })
    }

    /// Describes the survey and the plan, then the result if there is one, and then the findings.
    fn build_summary(&self, result_line: Option<String>) -> Summary {
        let mut summary = Summary::from(vec![self.survey.describe_survey()]);
        summary.lines.extend_from_slice(&self.plan.description);
        summary.lines.extend(result_line);
        summary.add_findings(self.plan.findings.clone());
        summary
    }
}

impl Job for SeismicJob {
    fn stages(&self) -> &StageList {
        &self.stages
    }

    fn build_plan(&self) -> Result<Plan> {
        // Migration and trace conditioning use an FFT, whose rounding depends on the CPU.
        let spec = &self.plan.spec;
        let policy = SchedulingPolicy {
            is_reproducible: matches!(spec.method, SeismicMethod::Stack(_))
                && self.survey.is_unconditioned,
            ..SchedulingPolicy::REPRODUCIBLE
        };
        let mut plan = self.stages.create_plan(spec, policy)?;
        plan.settings = self.encoded_settings.clone();
        plan.accepts_unhashed_journal = self.plan.reading_version == ReadingVersion::V1;
        plan.metadata = serde_json::to_value(describe_axes(spec))?;
        plan.result_names = list_result_names(&self.plan);
        plan.outputs.push(describe_section_file(spec));
        if let SeismicMethod::Migrate(_) = spec.method {
            plan.outputs.push(describe_velocity_file(spec));
        }
        for file in &self.survey.files {
            plan.inputs.push(file.input.clone());
            plan.store_agents
                .extend(self.planner.request_store_agents(&file.input)?);
        }
        plan.store_agents.dedup();
        plan.inputs.extend(self.plan.model_input.clone());
        self.planner.attach_topology(plan)
    }

    /// Even with `--local 0`, this machine normalises the section and writes it in two orders.
    fn check_local_machine(&self) -> Result<()> {
        get_verified_isa()?;
        check_local_memory(
            "writing the section",
            self.plan.count_section_memory_bytes(),
        )
    }

    fn finalize_results(&self, outputs: &CommittedOutputs) -> Result<Summary> {
        let writer = ResultWriter {
            plan: &self.plan,
            survey: &self.survey,
            outputs,
        };
        Ok(self.build_summary(Some(writer.write_section()?)))
    }

    fn describe_plan(&self) -> Result<Vec<String>> {
        Ok(self.build_summary(None).lines)
    }

    fn describe_placement(&self) -> Vec<String> {
        self.plan
            .chains
            .iter()
            .flat_map(OperatorChain::format_diagram)
            .collect()
    }
}
