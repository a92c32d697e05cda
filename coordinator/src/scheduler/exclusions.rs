//! The partitions that an agent may not run, because they must run at another site.

use std::ops::Range;

use corral_proto::PartitionId;
use rangemap::RangeSet;

/// The partitions that one agent may not run. Built by collecting ranges, which may overlap.
#[derive(Clone, Default)]
pub struct ExcludedPartitions(RangeSet<PartitionId>);

impl FromIterator<Range<PartitionId>> for ExcludedPartitions {
    fn from_iter<I: IntoIterator<Item = Range<PartitionId>>>(ranges: I) -> Self {
        Self(
            ranges
                .into_iter()
                .filter(|range| !range.is_empty())
                .collect(),
        )
    }
}

impl ExcludedPartitions {
    /// Whether the agent may run `partition`.
    pub fn allows(&self, partition: PartitionId) -> bool {
        !self.0.contains(&partition)
    }

    /// Iterates over the parts of `range` that the agent may run, in ascending order.
    pub fn list_allowed(
        &self,
        mut range: Range<PartitionId>,
    ) -> impl Iterator<Item = Range<PartitionId>> {
        // `RangeSet::gaps` borrows its range, so its iterator cannot be returned.
        std::iter::from_fn(move || {
            let gap = self.0.gaps(&range).next()?;
            range.start = gap.end;
            Some(gap)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn allowed_ranges_are_the_gaps_between_merged_exclusions() {
        let excluded: ExcludedPartitions = [8..12, 2..4, 3..5, 6..6].into_iter().collect();
        assert_eq!(
            Vec::from_iter(excluded.list_allowed(0..20)),
            [0..2, 5..8, 12..20]
        );
        assert_eq!(Vec::from_iter(excluded.list_allowed(4..13)), [5..8, 12..13]);
        assert_eq!(excluded.list_allowed(9..11).next(), None);
        assert_eq!(excluded.list_allowed(6..6).next(), None);
        assert_eq!(
            [4, 5].map(|partition| excluded.allows(partition)),
            [false, true]
        );
    }
}
