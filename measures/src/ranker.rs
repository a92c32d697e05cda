//! Ranks the samples of one channel. Tied values get their mean rank.

use std::ops::RangeInclusive;

use corral_simd::{Isa, Real, RealSliceMut};

/// Integers are ranked by counting if their range is at most this multiple of their count.
pub(crate) const MAX_RANGE_PER_VALUE: usize = 8;
/// Counting uses `i32`, which doubled ranks would overflow from this length.
const MAX_COUNTED_LEN: usize = 1 << 30;

/// Reusable buffers for ranking. Their contents never affect a result.
#[derive(Default)]
pub(crate) struct Ranker {
    histogram: Vec<u32>,
    integers: Vec<i32>,
    sort_keys: Vec<u64>,
}

impl Ranker {
    /// Replaces each of `values`, which must be finite, with `2 * (mean rank - middle rank)`.
    ///
    /// The results are integers. For up to 32,768 values they fit in 16 bits, so their correlation
    /// is computed exactly.
    pub fn replace_with_ranks<V: Real>(&mut self, values: &mut [V], isa: Isa) {
        self.rank_slice(V::wrap_slice(values), isa);
    }

    /// It is not generic, so that the loops are compiled only in this crate.
    fn rank_slice(&mut self, values: RealSliceMut, isa: Isa) {
        isa.dispatch_simd(
            #[inline(always)]
            || match values {
                RealSliceMut::F32(values) => self.rank_values(values),
                RealSliceMut::F64(values) => self.rank_values(values),
            },
        );
    }

    #[inline(always)]
    fn rank_values<V: Real>(&mut self, values: &mut [V]) {
        match self.convert_to_integers(values) {
            Some(range) => self.rank_by_counting(values, range),
            None => self.rank_by_sorting(values),
        }
    }

    /// Fills `integers`. Returns their range if `values` are integers that suit a counting sort.
    #[inline(always)]
    fn convert_to_integers<V: Real>(&mut self, values: &[V]) -> Option<RangeInclusive<i32>> {
        // Adding this moves an integer into the low mantissa bits. Unlike an `as` cast, the
        // addition vectorizes.
        const ROUNDING_BIAS: f64 = 1.5 / f64::EPSILON;
        let mut min = i32::MAX;
        let mut max = i32::MIN;
        let mut inexact_mask = 0;
        self.integers.resize(values.len(), 0);
        for (integer, &value) in self.integers.iter_mut().zip(values) {
            *integer = (value.into() + ROUNDING_BIAS).to_bits() as i32;
            min = min.min(*integer);
            max = max.max(*integer);
            inexact_mask |= u32::from(f64::from(*integer) != value.into());
        }
        let is_dense =
            f64::from(max) - f64::from(min) <= (MAX_RANGE_PER_VALUE * values.len()) as f64;
        (inexact_mask == 0 && is_dense && values.len() < MAX_COUNTED_LEN).then_some(min..=max)
    }

    #[inline(always)]
    fn rank_by_counting<V: Real>(&mut self, values: &mut [V], range: RangeInclusive<i32>) {
        let (min, max) = range.into_inner();
        self.histogram.clear();
        self.histogram.resize(max.abs_diff(min) as usize + 1, 0);
        let histogram = &mut self.histogram[..];
        let bin_index = |integer: i32| integer.wrapping_sub(min) as u32 as usize;
        for &integer in &self.integers {
            histogram[bin_index(integer)] += 1;
        }
        replace_counts_with_ranks(histogram, values.len(), |rank| rank as u32);
        // The conversion is a separate loop so that it vectorizes.
        for integer in &mut self.integers {
            *integer = histogram[bin_index(*integer)] as i32;
        }
        for (value, &rank) in values.iter_mut().zip(&self.integers) {
            *value = V::from_f64(rank.into());
        }
    }

    /// Sorts integer keys that consist of a value's high bits followed by its index. Only values
    /// with equal high bits need a full comparison.
    fn rank_by_sorting<V: Real>(&mut self, values: &mut [V]) {
        let index_mask = values.len().next_power_of_two() as u64 - 1;
        let value_index = |key: &u64| (key & index_mask) as usize;
        self.sort_keys.clear();
        self.sort_keys.extend(
            (0..)
                .zip(&*values)
                .map(|(index, &value)| to_ordered_bits(value) & !index_mask | index),
        );
        self.sort_keys.sort_unstable();

        let value_count = values.len() as f64;
        let mut lower_count = 0;
        for mut keys in self.sort_keys.chunk_by_mut(|a, b| a ^ b <= index_mask) {
            keys.sort_unstable_by_key(|key| to_ordered_bits(values[value_index(key)]));
            while let Some(first_key) = keys.first() {
                let value = values[value_index(first_key)];
                let tie_count = 1 + keys[1..]
                    .iter()
                    .take_while(|key| values[value_index(key)] == value)
                    .count();
                let rank = V::from_f64((2 * lower_count + tie_count) as f64 - value_count);
                let (tied_keys, remaining_keys) = keys.split_at_mut(tie_count);
                for key in tied_keys {
                    values[value_index(key)] = rank;
                }
                keys = remaining_keys;
                lower_count += tie_count;
            }
        }
    }
}

/// Replaces each count in `histogram`, which has `value_count` values, with the rank of its bin as
/// [`Ranker::replace_with_ranks`] defines it. `encode_rank` converts that to a bin's type.
#[inline(always)]
pub(crate) fn replace_counts_with_ranks(
    histogram: &mut [u32],
    value_count: usize,
    encode_rank: impl Fn(i64) -> u32,
) {
    let mut lower_count = 0;
    for bin in histogram {
        let tie_count = i64::from(*bin);
        *bin = encode_rank(2 * lower_count + tie_count - value_count as i64);
        lower_count += tie_count;
    }
}

/// Maps `value` to an integer with the same ordering. Both zeros map to the same integer.
fn to_ordered_bits<V: Real>(value: V) -> u64 {
    let bits = (value.into() + 0.0).to_bits();
    // Flip every bit of a negative value, and only the sign bit of a positive one.
    bits ^ ((bits as i64 >> 63) as u64 | 1 << 63)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 24,
            rng_seed: RngSeed::Fixed(8),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn rank_is_the_count_of_smaller_values_minus_the_count_of_larger_values(
            levels in prop::collection::vec(-40..40_i32, 1..300),
            // Dense integers, sparse integers, fractions, and values that differ in the last bits.
            (offset, scale) in prop::sample::select(&[
                (0.0, 1.0),
                (0.0, 1e9),
                (0.0, 1.0 / 7.0),
                (1.0, f64::EPSILON),
            ]),
        ) {
            let mut ranks: Vec<f64> =
                levels.iter().map(|&level| offset + scale * f64::from(level)).collect();
            Ranker::default().replace_with_ranks(&mut ranks, Isa::detect_fastest());
            for (level, rank) in levels.iter().zip(ranks) {
                let expected: i32 = levels.iter().map(|other| level.cmp(other) as i32).sum();
                prop_assert_eq!(rank, f64::from(expected));
            }
        }
    }
}
