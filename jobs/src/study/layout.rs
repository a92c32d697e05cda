//! The layout of a study's partitions, as stored in `run.json`.
//!
//! Adding a member renumbers the partitions of the others. The stored layout maps the journal of an
//! unfinished study to the new numbers.

use std::ops::Range;
use std::path::PathBuf;

use corral_coordinator::{Manifest, MovedPartitions, Plan};
use corral_proto::PartitionId;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3Default;

use super::member::Member;
use super::settings::{MANIFEST_FILE, PATH_KEY, REPEAT_KEY};
use crate::nested::PartitionNumbering;

/// The `facts` of a study's `run.json`.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct StudyLayout {
    /// In the order of the manifest's `inputs`.
    pub members: Vec<MemberLayout>,
}

/// One member's share of a study's inputs and partitions.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct MemberLayout {
    /// The name of its subdirectory.
    pub name: String,
    pub path: PathBuf,
    pub stream: Option<String>,
    /// The value of [`REPEAT_KEY`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repeat: Option<u64>,
    /// The number of its entries in the manifest's `inputs`.
    pub input_count: usize,
    /// See [`hash_job`].
    job_hash: String,
    /// The study's partition ids for each of its stages.
    pub stage_ids: Vec<Range<PartitionId>>,
}

impl StudyLayout {
    pub fn new(members: &[Member]) -> Self {
        let members = members
            .iter()
            .map(|member| MemberLayout::new(member, member.stage_ids.clone()));
        Self {
            members: members.collect(),
        }
    }

    /// Returns `None` for a manifest that stores no layout.
    pub fn read(manifest: &Manifest) -> Option<Self> {
        Self::deserialize(&manifest.metadata).ok()
    }

    /// Reconstructs the layout of a manifest from a version of corral that stored neither a layout
    /// nor a plan hash. Returns `None` unless `members` include all of its members, and read them
    /// as that version did.
    pub fn reconstruct(manifest: &Manifest, members: &[Member]) -> Option<Self> {
        let mut previous_members = Vec::new();
        for result_name in &manifest.results {
            if let Some((name, MANIFEST_FILE)) = result_name.split_once('/') {
                previous_members.push(
                    members
                        .iter()
                        .find(|member| member.directory_name == name)?,
                );
            }
        }
        let inputs: Vec<_> = previous_members
            .iter()
            .flat_map(|member| member.plan.list_fingerprints())
            .collect();
        let accepts_journal = previous_members
            .iter()
            .all(|member| member.plan.accepts_unhashed_journal);
        if manifest.plan_hash.is_some() || inputs != manifest.inputs || !accepts_journal {
            return None;
        }
        let shapes: Vec<_> = previous_members
            .iter()
            .map(|member| member.list_stage_shapes())
            .collect();
        let members = previous_members
            .into_iter()
            .zip(PartitionNumbering::new(&shapes).member_ids)
            .map(|(member, stage_ids)| MemberLayout::new(member, stage_ids));
        Some(Self {
            members: members.collect(),
        })
    }
}

impl MemberLayout {
    fn new(member: &Member, stage_ids: Vec<Range<PartitionId>>) -> Self {
        Self {
            name: member.directory_name.clone(),
            path: member.details.source.path.clone(),
            stream: member.details.source.options.stream.clone(),
            repeat: member.plan.settings[REPEAT_KEY].as_u64(),
            input_count: member.plan.list_fingerprints().len(),
            job_hash: hash_job(&member.plan),
            stage_ids,
        }
    }

    /// Maps these partitions to those of `member`. Returns `None` if it has another job.
    pub fn map_partitions(&self, member: &Member) -> Option<Vec<MovedPartitions>> {
        if self.job_hash != hash_job(&member.plan) {
            return None;
        }
        let stages = self.stage_ids.iter().zip(&member.stage_ids);
        let moves = stages.map(|(previous_ids, ids)| MovedPartitions {
            previous_ids: previous_ids.clone(),
            first_id: ids.start,
        });
        Some(moves.collect())
    }
}

/// Hashes a member's partitions and settings, except its path, which renaming changes.
fn hash_job(plan: &Plan) -> String {
    let mut hasher = Xxh3Default::new();
    hasher.update(plan.compute_hash().as_bytes());
    hasher.update(&plan.partition_count().to_le_bytes());
    for (key, value) in plan.settings.as_object().into_iter().flatten() {
        if key != PATH_KEY && !value.is_null() && !plan.adjustable_keys.contains(&key.as_str()) {
            hasher.update(format!("{key}={value}\n").as_bytes());
        }
    }
    format!("{:016x}", hasher.digest())
}
