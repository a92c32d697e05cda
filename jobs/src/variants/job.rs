//! Runs the jobs of several variants as one.

use anyhow::Result;
use corral_common::{MANIFEST_FILE_NAME, bail_usage};
use corral_coordinator::{CommittedOutputs, Plan, Summary, Variant};
use rayon::prelude::*;
use serde_json::Value;

use crate::nested::{Member, NestedJobs, Sharing};
use crate::pipeline::{Job, StageList};

/// A job whose only results are the subdirectories of its variants.
pub struct VariantsJob {
    /// Has at least one member.
    nested: NestedJobs<Variant>,
    /// A key of the settings in `run.json`, and its value. The others are the first variant's.
    setting: (&'static str, Value),
}

impl VariantsJob {
    /// Combines one or more `variants`. `setting` is the key in which the whole job's settings
    /// differ from those of the first variant, and its value.
    pub fn new(
        variants: Vec<(Variant, Box<dyn Job>)>,
        sharing: Sharing,
        setting: (&'static str, Value),
    ) -> Result<Self> {
        let mut members: Vec<Member<Variant>> = Vec::new();
        for (variant, job) in variants {
            if members
                .iter()
                .any(|other| other.details.value == variant.value)
            {
                bail_usage!(
                    "{} = {} is given more than once\n  help: give each value once",
                    variant.parameter,
                    variant.value
                );
            }
            let plan = job.build_plan()?;
            members.push(Member::new(variant.directory.clone(), job, plan, variant));
        }
        Ok(Self {
            nested: NestedJobs::new(members, sharing)?,
            setting,
        })
    }

    /// Merges the lines of each variant. Those that all have come first, and the others follow with
    /// the name of their subdirectory.
    fn merge_lines(&self, variant_lines: &[Vec<String>]) -> Vec<String> {
        let is_common = |line: &String| variant_lines.iter().all(|lines| lines.contains(line));
        let mut merged = variant_lines[0].clone();
        merged.retain(is_common);
        for (member, lines) in self.nested.members.iter().zip(variant_lines) {
            for line in lines.iter().filter(|line| !is_common(line)) {
                merged.push(format!("{}: {line}", member.directory_name));
            }
        }
        merged
    }
}

impl Job for VariantsJob {
    fn stages(&self) -> &StageList {
        &self.nested.stages
    }

    fn build_plan(&self) -> Result<Plan> {
        let first = &self.nested.members[0].plan;
        let mut plan = self.nested.create_plan()?;
        let (key, value) = &self.setting;
        plan.settings = first.settings.clone();
        plan.settings[key] = value.clone();
        plan.metadata = first.metadata.clone();
        plan.stores = first.stores.clone();
        plan.topology = first.topology.clone();
        for member in self.nested.members.iter() {
            plan.variants.push(member.details.clone());
            // The manifest comes first, because the first name is published last.
            plan.result_names
                .push(member.map_file_name(MANIFEST_FILE_NAME));
            for name in &member.plan.result_names {
                plan.result_names.push(member.map_file_name(name));
            }
        }
        Ok(plan)
    }

    fn finalize_results(&self, outputs: &CommittedOutputs) -> Result<Summary> {
        let members = self.nested.members.par_iter();
        let summaries: Vec<Summary> = members
            .map(|member| member.finalize_results(outputs))
            .collect::<Result<_>>()?;
        let mut variant_lines = Vec::new();
        let mut findings = Vec::new();
        for mut summary in summaries {
            summary
                .findings
                .retain(|finding| !findings.contains(finding));
            findings.extend(summary.findings);
            variant_lines.push(summary.lines);
        }
        Ok(Summary {
            lines: self.merge_lines(&variant_lines),
            findings,
        })
    }

    fn describe_plan(&self) -> Result<Vec<String>> {
        let members = self.nested.members.iter();
        let variant_lines: Vec<_> = members
            .map(|member| member.job.describe_plan())
            .collect::<Result<_>>()?;
        Ok(self.merge_lines(&variant_lines))
    }

    fn describe_placement(&self) -> Vec<String> {
        self.nested.members[0].job.describe_placement()
    }
}
