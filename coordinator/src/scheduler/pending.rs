//! The partitions that have not been leased yet.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Range;

use corral_proto::PartitionId;
use rangemap::RangeSet;

/// A set of partitions, stored as maximal ranges and also indexed by their length.
#[derive(Default)]
pub struct PendingPartitions {
    ranges: RangeSet<PartitionId>,
    /// The length and start of each element of `ranges`, longest first.
    length_index: BTreeSet<(Reverse<u64>, PartitionId)>,
    partition_count: u64,
}

impl PendingPartitions {
    /// The number of partitions in the set.
    pub fn len(&self) -> u64 {
        self.partition_count
    }

    pub fn is_empty(&self) -> bool {
        self.partition_count == 0
    }

    /// Adds `range`. None of its partitions may be in the set.
    pub fn insert(&mut self, range: Range<PartitionId>) {
        if range.is_empty() {
            return;
        }
        let mut merged = range.clone();
        if let Some(left) = range
            .start
            .checked_sub(1)
            .and_then(|id| self.find_range(id))
        {
            merged.start = left.start;
            self.remove_from_index(left);
        }
        if let Some(right) = self.find_range(range.end) {
            merged.end = right.end;
            self.remove_from_index(right);
        }
        self.add_to_index(merged);
        self.ranges.insert(range);
    }

    /// Removes the non-empty `range`. Either all of its partitions must be in the set, or none.
    pub fn remove(&mut self, range: Range<PartitionId>) {
        let Some(enclosing) = self.find_range(range.start) else {
            return;
        };
        self.remove_from_index(enclosing.clone());
        self.add_to_index(enclosing.start..range.start);
        self.add_to_index(range.end..enclosing.end);
        self.ranges.remove(range);
    }

    /// Returns the maximal range that contains `partition`.
    pub fn find_range(&self, partition: PartitionId) -> Option<Range<PartitionId>> {
        self.ranges.get(&partition).cloned()
    }

    /// Iterates over the maximal ranges in ascending order.
    pub fn iter(&self) -> impl Iterator<Item = Range<PartitionId>> {
        self.ranges.iter().cloned()
    }

    /// Iterates over the maximal ranges in descending order of length.
    pub fn iter_longest_first(&self) -> impl Iterator<Item = Range<PartitionId>> {
        self.length_index
            .iter()
            .map(|&(Reverse(length), start)| start..start + length)
    }

    fn add_to_index(&mut self, range: Range<PartitionId>) {
        if !range.is_empty() {
            let length = range.end - range.start;
            self.length_index.insert((Reverse(length), range.start));
            self.partition_count += length;
        }
    }

    fn remove_from_index(&mut self, range: Range<PartitionId>) {
        let length = range.end - range.start;
        self.length_index.remove(&(Reverse(length), range.start));
        self.partition_count -= length;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn length_index_follows_splits_and_merges() {
        let mut pending = PendingPartitions::default();
        pending.insert(0..10);
        pending.remove(2..3);
        pending.remove(6..9);
        pending.remove(20..21);
        assert_eq!(Vec::from_iter(pending.iter()), [0..2, 3..6, 9..10]);
        assert_eq!(
            Vec::from_iter(pending.iter_longest_first()),
            [3..6, 0..2, 9..10]
        );
        assert_eq!(pending.len(), 6);

        pending.insert(6..9);
        assert_eq!(Vec::from_iter(pending.iter_longest_first()), [3..10, 0..2]);
        assert_eq!(pending.len(), 9);
    }
}
