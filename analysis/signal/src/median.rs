//! The median by bisection. Its loops vectorize, unlike those of quickselect.

use std::hint::select_unpredictable;

/// Stands for a value that is not part of the set.
pub(crate) const IGNORED_KEY: i32 = i32::MAX;

/// Returns an integer that has the same order as `value`.
#[inline(always)]
pub(crate) fn encode_key(value: f32) -> i32 {
    flip_negative_bits(value.to_bits() as i32)
}

#[inline(always)]
fn decode_key(key: i32) -> f64 {
    f32::from_bits(flip_negative_bits(key) as u32).into()
}

/// Inverts all bits of a negative number except its sign. It is its own inverse.
#[inline(always)]
fn flip_negative_bits(bits: i32) -> i32 {
    bits ^ (bits >> 31 & i32::MAX)
}

/// Returns the median of `value_count` values, which must be at least one. `keys` holds their keys
/// and any number of [`IGNORED_KEY`].
#[inline(always)]
pub(crate) fn compute_median(keys: &[i32], value_count: usize) -> f64 {
    // Searches, from the most significant bit, for the largest pivot that has at most
    // `middle_index` keys below it. Any pivot that has exactly so many serves as well.
    let middle_index = (value_count / 2) as u32;
    let mut pivot = i32::MIN;
    let mut smaller_count = 0;
    for bit in (0..i32::BITS).rev() {
        let candidate = pivot.wrapping_add(1 << bit);
        let count: u32 = keys.iter().map(|&key| u32::from(key < candidate)).sum();
        let is_accepted = count <= middle_index;
        pivot = select_unpredictable(is_accepted, candidate, pivot);
        smaller_count = select_unpredictable(is_accepted, count, smaller_count);
        if count == middle_index {
            break;
        }
    }

    let mut lower = i32::MIN;
    let mut upper = i32::MAX;
    for &key in keys {
        lower = lower.max(if key < pivot { key } else { i32::MIN });
        upper = upper.min(if key < pivot { i32::MAX } else { key });
    }
    if value_count.is_multiple_of(2) && smaller_count == middle_index {
        decode_key(lower).midpoint(decode_key(upper))
    } else {
        decode_key(upper)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 500,
            rng_seed: RngSeed::Fixed(19),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn median_is_the_middle_of_the_sorted_values(
            levels in prop::collection::vec(-9..9_i8, 1..40),
            scale in prop::sample::select(&[1.0, 1e-42, 0.1, 3e37_f32]),
        ) {
            let mut values: Vec<f32> = levels.iter().map(|&level| f32::from(level) * scale).collect();
            let keys: Vec<i32> =
                values.iter().flat_map(|&value| [encode_key(value), IGNORED_KEY]).collect();
            values.sort_by(f32::total_cmp);
            let lower = f64::from(values[(values.len() - 1) / 2]);
            let upper = f64::from(values[values.len() / 2]);
            prop_assert_eq!(compute_median(&keys, values.len()), (lower + upper) / 2.0);
        }
    }
}
