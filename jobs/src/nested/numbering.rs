//! Maps the members' stages and partitions to those of the enclosing job.

use std::ops::Range;

use corral_proto::PartitionId;

/// What the numbering must know about one stage of one member.
#[derive(Clone, Copy, PartialEq)]
pub struct StageShape {
    pub partition_count: u64,
    pub is_summary: bool,
    /// Whether the first member's stage at the same index stands for that of every member.
    pub is_shared: bool,
}

/// One stage of one member, as part of a stage of the enclosing job.
#[derive(Clone, Debug, PartialEq)]
pub struct MemberStage {
    pub member_index: usize,
    /// The stage's index in the member's job.
    pub stage_index: usize,
    /// The indices of its partitions within the enclosing job's stage.
    pub indices: Range<u64>,
}

/// The layout of an enclosing job's partitions.
pub struct PartitionNumbering {
    /// The parts of each stage of the enclosing job, in order. There is at least one stage.
    pub stages: Vec<Vec<MemberStage>>,
    /// For each member and each of its stages, the partition ids in the enclosing job.
    pub member_ids: Vec<Vec<Range<PartitionId>>>,
}

impl PartitionNumbering {
    /// Puts stage `i` of every member in stage `i` of the enclosing job. Summary stages, which end a job,
    /// are aligned likewise after all the others.
    pub fn new(members: &[Vec<StageShape>]) -> Self {
        let count_main_stages =
            |stages: &Vec<StageShape>| stages.iter().filter(|stage| !stage.is_summary).count();
        let main_stage_count = members.iter().map(count_main_stages).max().unwrap_or(1);

        let mut stages: Vec<Vec<MemberStage>> = vec![Vec::new(); main_stage_count];
        for (member_index, shapes) in members.iter().enumerate() {
            let summary_offset = main_stage_count - count_main_stages(shapes);
            for (stage_index, shape) in shapes.iter().enumerate() {
                let enclosing_index =
                    stage_index + if shape.is_summary { summary_offset } else { 0 };
                if enclosing_index == stages.len() {
                    stages.push(Vec::new());
                }
                if shape.is_shared && member_index > 0 {
                    continue;
                }
                let parts = &mut stages[enclosing_index];
                let start = count_partitions(parts);
                parts.push(MemberStage {
                    member_index,
                    stage_index,
                    indices: start..start + shape.partition_count,
                });
            }
        }

        let mut member_ids: Vec<_> = members
            .iter()
            .map(|shapes| vec![0..0; shapes.len()])
            .collect();
        let mut first_id = 0;
        for parts in &stages {
            for part in parts {
                let ids = first_id + part.indices.start..first_id + part.indices.end;
                if members[part.member_index][part.stage_index].is_shared {
                    for stage_ids in &mut member_ids {
                        stage_ids[part.stage_index] = ids.clone();
                    }
                } else {
                    member_ids[part.member_index][part.stage_index] = ids;
                }
            }
            first_id += count_partitions(parts);
        }
        Self { stages, member_ids }
    }
}

/// Returns the number of partitions in a stage of the enclosing job.
pub fn count_partitions(parts: &[MemberStage]) -> u64 {
    parts.last().map_or(0, |part| part.indices.end)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_shapes(main_counts: &[u64], summary_counts: &[u64]) -> Vec<StageShape> {
        let counts = main_counts.iter().chain(summary_counts).enumerate();
        counts
            .map(|(index, &partition_count)| StageShape {
                partition_count,
                is_summary: index >= main_counts.len(),
                is_shared: false,
            })
            .collect()
    }

    #[test]
    fn summary_stages_follow_the_main_stages_of_every_member() {
        let members = [create_shapes(&[3], &[1, 2]), create_shapes(&[4, 2], &[1])];
        let numbering = PartitionNumbering::new(&members);
        assert_eq!(numbering.member_ids[0], [0..3, 9..10, 11..13]);
        assert_eq!(numbering.member_ids[1], [3..7, 7..9, 10..11]);
    }

    #[test]
    fn shared_stage_has_the_same_partitions_in_every_member() {
        let mut shapes = create_shapes(&[3, 2], &[1, 1]);
        shapes[0].is_shared = true;
        shapes[2].is_shared = true;
        let numbering = PartitionNumbering::new(&[shapes.clone(), shapes]);
        assert_eq!(numbering.member_ids[0], [0..3, 3..5, 7..8, 8..9]);
        assert_eq!(numbering.member_ids[1], [0..3, 5..7, 7..8, 9..10]);
    }

    #[test]
    fn job_without_members_has_one_empty_stage() {
        assert_eq!(PartitionNumbering::new(&[]).stages, [Vec::new()]);
    }
}
