//! A stage of an enclosing job: one stage of each member, concatenated.

use std::io::Read;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use corral_coordinator::{
    BlobReader, LocalityConstraint, OutputRanges, ResourceRequest, StoreAgentRequest,
};

use super::kernel::{NestedTask, SKIPPED_MARKER};
use super::member::Member;
use super::numbering::{MemberStage, count_partitions};
use crate::pipeline::{Stage, StageEntry, TaskInputs, TaskPlan};

pub struct NestedStage<D> {
    pub members: Arc<[Member<D>]>,
    pub parts: Vec<MemberStage>,
    /// The store agents that any member requests.
    pub store_agents: Vec<StoreAgentRequest>,
}

impl<D> NestedStage<D> {
    /// Returns the part that holds the partition at `index`, unless its member has failed.
    fn find_active_part(&self, index: u64) -> Option<&MemberStage> {
        let part = &self.parts[self.parts.partition_point(|part| part.indices.end <= index)];
        let has_failed = self.members[part.member_index].failure.get().is_some();
        if has_failed { None } else { Some(part) }
    }

    fn get_entry(&self, part: &MemberStage) -> &StageEntry {
        &self.members[part.member_index].job.stages().entries()[part.stage_index]
    }

    fn iterate_entries(&self) -> impl Iterator<Item = &StageEntry> {
        self.parts.iter().map(|part| self.get_entry(part))
    }
}

impl<D: Send + Sync + 'static> Stage for NestedStage<D> {
    type Task = NestedTask;

    fn count_partitions(&self) -> u64 {
        count_partitions(&self.parts)
    }

    fn request_resources(&self) -> ResourceRequest {
        let requests = self
            .iterate_entries()
            .map(|entry| entry.resources.memory_bytes);
        ResourceRequest {
            memory_bytes: requests.max().unwrap_or(0),
            max_threads: None,
        }
    }

    fn max_blob_bytes(&self) -> u64 {
        let sizes = self.iterate_entries().map(|entry| entry.max_blob_bytes);
        sizes.fold(SKIPPED_MARKER.len() as u64, u64::max)
    }

    fn plan_task(&self, index: u64) -> TaskPlan<NestedTask> {
        let Some(part) = self.find_active_part(index) else {
            return TaskPlan::new(NestedTask::Skip, TaskInputs::default());
        };
        let member = &self.members[part.member_index];
        let stage = &self.get_entry(part).stage;
        let mut plan = stage.plan_encoded_task(index - part.indices.start);
        for range in &mut plan.inputs.ranges {
            range.input_index = member.input_indices[range.input_index as usize];
        }
        for id in &mut plan.inputs.dependencies {
            *id = member.map_partition_id(*id);
        }
        plan.map_task(|encoded_task| NestedTask::Run {
            member_index: part.member_index,
            spec_range: member.spec_range.clone(),
            stage_index: part.stage_index as u32,
            encoded_task,
        })
    }

    fn locate_output(&self, index: u64) -> OutputRanges {
        let Some(part) = self.find_active_part(index) else {
            return OutputRanges::default();
        };
        let stage = &self.get_entry(part).stage;
        let mut ranges = stage.locate_task_output(index - part.indices.start);
        for (output_index, _) in &mut ranges.0 {
            *output_index = self.members[part.member_index].output_indices[*output_index];
        }
        ranges
    }

    /// A resumed study tries a failed member again, so its skipped partitions must be computed.
    fn is_intact(&self, _index: u64, mut blob: BlobReader) -> Result<bool> {
        let mut bytes = [0; SKIPPED_MARKER.len()];
        if blob.remaining_bytes() != bytes.len() as u64 {
            return Ok(true);
        }
        blob.read_exact(&mut bytes)?;
        Ok(bytes != *SKIPPED_MARKER)
    }

    fn warm_up_cost(&self) -> f64 {
        let first = self.iterate_entries().next();
        first.map_or(0.0, |entry| entry.warm_up_cost)
    }

    fn is_summary(&self) -> bool {
        self.iterate_entries().any(|entry| entry.is_summary)
    }

    /// Each member keeps its own constraints, and stays off the agents of other members' stores.
    fn list_locality_constraints(&self) -> Vec<(Range<u64>, LocalityConstraint)> {
        let mut constraints = Vec::new();
        for part in &self.parts {
            let offset = part.indices.start;
            for (indices, constraint) in &self.get_entry(part).locality_constraints {
                constraints.push((
                    offset + indices.start..offset + indices.end,
                    constraint.clone(),
                ));
            }
            let member_agents = &self.members[part.member_index].plan.store_agents;
            for agent in &self.store_agents {
                if !member_agents.contains(agent) {
                    let constraint = LocalityConstraint::NotAtSite(agent.site.clone());
                    constraints.push((part.indices.clone(), constraint));
                }
            }
        }
        constraints
    }
}
