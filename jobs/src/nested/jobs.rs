//! Combines the members' files and stages into those of one job.

use std::sync::Arc;

use anyhow::{Result, ensure};
use corral_coordinator::scheduler::SchedulingPolicy;
use corral_coordinator::{OutputFile, OutputView, Plan, StoreAgentRequest};
use corral_dataset::create_memory_dataset;
use corral_store::Input;
use xxhash_rust::xxh3::xxh3_64;

use super::kernel::{MEMBER_SPECS_INPUT, MemberSpec, NestedSpec};
use super::member::{Member, Sharing};
use super::numbering::PartitionNumbering;
use super::stage::NestedStage;
use crate::pipeline::StageList;

/// The members of an enclosing job, with that job's stages and files.
pub struct NestedJobs<D> {
    pub members: Arc<[Member<D>]>,
    pub stages: StageList,
    inputs: Vec<Input>,
    outputs: Vec<OutputFile>,
    store_agents: Vec<StoreAgentRequest>,
}

impl<D: Send + Sync + 'static> NestedJobs<D> {
    /// Numbers the inputs, outputs and partitions of `members`.
    pub fn new(mut members: Vec<Member<D>>, sharing: Sharing) -> Result<Self> {
        for member in &mut members {
            member.sharing = sharing;
        }
        for [previous, member] in members.array_windows() {
            ensure!(
                !member.shares_files() || has_same_inputs_and_stages(previous, member),
                "{} and {} need different inputs or stages, so one run cannot compute both\n  \
                 help: give each value in its own command",
                previous.directory_name,
                member.directory_name
            );
        }
        let outputs = number_outputs(&mut members);
        let inputs = number_inputs(&mut members, &outputs)?;
        let store_agents = list_store_agents(&members);
        let shapes: Vec<_> = members.iter().map(Member::list_stage_shapes).collect();
        let numbering = PartitionNumbering::new(&shapes);
        for (member, stage_ids) in members.iter_mut().zip(numbering.member_ids) {
            member.stage_ids = stage_ids;
        }
        let members: Arc<[Member<D>]> = members.into();
        let mut stages = StageList::default();
        for parts in numbering.stages {
            stages.add_stage(NestedStage {
                members: members.clone(),
                parts,
                store_agents: store_agents.clone(),
            });
        }
        Ok(Self {
            members,
            stages,
            inputs,
            outputs,
            store_agents,
        })
    }

    /// Creates a plan with all that the members determine. The enclosing job adds its settings,
    /// metadata, result names and topology.
    pub fn create_plan(&self) -> Result<Plan> {
        let member_plans = || self.members.iter().map(|member| &member.plan);
        let spec = NestedSpec {
            member_count: self.members.len(),
        };
        let policy = SchedulingPolicy {
            is_reproducible: member_plans().all(|plan| plan.policy.is_reproducible),
            ..SchedulingPolicy::REPRODUCIBLE
        };
        let mut plan = self.stages.create_plan(&spec, policy)?;
        // The enclosing job's tasks hold offsets in the member specs, which do not define a partition.
        let member_hashes: String = member_plans().map(Plan::compute_hash).collect();
        plan.task_hash = xxh3_64(member_hashes.as_bytes());
        plan.accepts_unhashed_journal = member_plans().all(|plan| plan.accepts_unhashed_journal);
        plan.store_agents = self.store_agents.clone();
        plan.inputs = self.inputs.clone();
        plan.outputs = self.outputs.clone();
        for member in self.members.iter() {
            for view in &member.plan.output_views {
                let first_input = member.input_indices[view.input_indices.start as usize];
                plan.output_views.push(OutputView {
                    output_index: member.output_indices[view.output_index],
                    input_indices: first_input..first_input + view.input_indices.len() as u32,
                    file: view.file.clone(),
                });
            }
        }
        Ok(plan)
    }
}

/// Returns whether two members have equal inputs, and their shared stages at the same indices.
fn has_same_inputs_and_stages<D>(left: &Member<D>, right: &Member<D>) -> bool {
    let list_shared_stages = |member: &Member<D>| -> Vec<_> {
        let shapes = member.list_stage_shapes().into_iter().enumerate();
        shapes.filter(|(_, shape)| shape.is_shared).collect()
    };
    let left_inputs = left.plan.inputs.iter().map(|input| &input.spec);
    let right_inputs = right.plan.inputs.iter().map(|input| &input.spec);
    left_inputs.eq(right_inputs) && list_shared_stages(left) == list_shared_stages(right)
}

/// Numbers the members' outputs, and returns the enclosing job's.
fn number_outputs<D>(members: &mut [Member<D>]) -> Vec<OutputFile> {
    let mut outputs: Vec<OutputFile> = Vec::new();
    for member in members {
        for mut output in member.plan.outputs.clone() {
            let mut shared_index = None;
            if output.is_intermediate && member.shares_files() {
                shared_index = outputs.iter().position(|other| other.name == output.name);
            } else {
                output.name = member.map_file_name(&output.name);
            }
            member
                .output_indices
                .push(shared_index.unwrap_or(outputs.len()));
            if shared_index.is_none() {
                outputs.push(output);
            }
        }
    }
    outputs
}

/// Numbers the members' inputs, and returns the enclosing job's: the member specs, and then the
/// members' inputs. The coordinator appends the readable `outputs` and the pack file.
fn number_inputs<D>(members: &mut [Member<D>], outputs: &[OutputFile]) -> Result<Vec<Input>> {
    let mut member_inputs = Vec::new();
    let mut first_index = MEMBER_SPECS_INPUT + 1;
    let mut next_index = first_index;
    for (member_index, member) in members.iter_mut().enumerate() {
        if member_index == 0 || !member.shares_files() {
            first_index = next_index;
            next_index += member.plan.inputs.len() as u32;
            member_inputs.extend_from_slice(&member.plan.inputs);
        }
        member.input_indices.extend(first_index..next_index);
    }
    // For each output, its index as an input if it is readable.
    let mut readable_indices = Vec::new();
    for output in outputs {
        readable_indices.push(output.is_readable.then_some(next_index));
        next_index += u32::from(output.is_readable);
    }
    let pack_index = next_index;

    let mut specs = Vec::new();
    for member in members {
        for &output_index in &member.output_indices {
            member.input_indices.extend(readable_indices[output_index]);
        }
        member.input_indices.push(pack_index);
        let spec = MemberSpec {
            job_spec: member.plan.job_spec.clone(),
            input_indices: member.input_indices.clone(),
        };
        let spec_start = specs.len() as u64;
        serde_json::to_writer(&mut specs, &spec)?;
        member.spec_range = spec_start..specs.len() as u64;
    }
    let specs_input = Input {
        is_shared: true,
        ..Input::from_dataset(create_memory_dataset(specs))
    };
    Ok([vec![specs_input], member_inputs].concat())
}

fn list_store_agents<D>(members: &[Member<D>]) -> Vec<StoreAgentRequest> {
    let mut agents = Vec::new();
    for agent in members.iter().flat_map(|member| &member.plan.store_agents) {
        if !agents.contains(agent) {
            agents.push(agent.clone());
        }
    }
    agents
}
