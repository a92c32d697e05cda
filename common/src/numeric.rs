//! Numerical functions that the analyses share.

/// Returns the median, or NaN if `values` is empty. Reorders `values`.
pub fn median(values: &mut [f64]) -> f64 {
    let count = values.len();
    if count == 0 {
        return f64::NAN;
    }
    let (lower_half, &mut middle, _) = values.select_nth_unstable_by(count / 2, f64::total_cmp);
    if count % 2 == 1 {
        return middle;
    }
    let lower_middle = lower_half.iter().copied().fold(f64::MIN, f64::max);
    lower_middle.midpoint(middle)
}

/// Returns the smallest efficient FFT length that is at least `min_length`: one that has no prime
/// factor above 5.
pub fn next_fast_len(min_length: usize) -> usize {
    let mut length = min_length.max(1);
    while !is_5_smooth(length) {
        length += 1;
    }
    length
}

fn is_5_smooth(mut value: usize) -> bool {
    for prime in [2, 3, 5] {
        while value.is_multiple_of(prime) {
            value /= prime;
        }
    }
    value == 1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn median_is_the_middle_value_or_the_midpoint_of_two() {
        assert_eq!(median(&mut [9.0, 1.0, 4.0]), 4.0);
        assert_eq!(median(&mut [9.0, 1.0, 4.0, 2.0]), 3.0);
        assert!(median(&mut []).is_nan());
    }

    #[test]
    fn next_fast_len_has_no_prime_factor_above_5() {
        assert_eq!(
            [0, 7, 13, 1000, 1001].map(next_fast_len),
            [1, 8, 15, 1000, 1024]
        );
    }
}
