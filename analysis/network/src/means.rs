//! Each channel's mean correlation with the others.
//!
//! The sums are in fixed point, so their order does not matter: they can be vectorised, and added
//! across tiles.

use corral_common::TileShape;
use corral_simd::Isa;

/// The fixed-point representation of 1.
const FIXED_POINT_SCALE: f64 = (1 << 26) as f64;
/// The spacing of `f64` values near this is `1 / FIXED_POINT_SCALE`. Adding it to a value therefore
/// leaves that value's fixed-point representation in the low mantissa bits.
const ROUNDING_BIAS: f64 = (3 << 25) as f64;

/// Returns `[fixed-point sum, count]` of each channel's correlations in a tile, ignoring NaN.
pub fn compute_channel_sums(correlations: &[f32], shape: TileShape, isa: Isa) -> Vec<[i64; 2]> {
    let mut sums = vec![0_i64; shape.channel_count()];
    let mut counts = vec![0_u32; shape.channel_count()];
    isa.dispatch_simd(
        #[inline(always)]
        || {
            for (channel, columns, row_start) in shape.rows() {
                let mut row_sum = sums[channel];
                let mut row_count = counts[channel];
                let row = correlations[row_start..].iter();
                for ((&r, column_sum), column_count) in row
                    .zip(&mut sums[columns.clone()])
                    .zip(&mut counts[columns])
                {
                    let value = to_fixed_point(if r.is_nan() { 0.0 } else { r });
                    row_sum = row_sum.wrapping_add(value);
                    *column_sum = column_sum.wrapping_add(value);
                    row_count += u32::from(!r.is_nan());
                    *column_count += u32::from(!r.is_nan());
                }
                sums[channel] = row_sum;
                counts[channel] = row_count;
            }
        },
    );
    sums.into_iter()
        .zip(counts)
        .map(|(sum, count)| [sum, count.into()])
        .collect()
}

#[inline(always)]
fn to_fixed_point(value: f32) -> i64 {
    let biased = f64::from(value) + ROUNDING_BIAS;
    biased.to_bits().wrapping_sub(ROUNDING_BIAS.to_bits()) as i64
}

/// Returns the entry of [`compute_channel_sums`] for `count` correlations that add up to `sum`.
pub fn encode_channel_sum(sum: f64, count: u64) -> [i64; 2] {
    [(sum * FIXED_POINT_SCALE).round() as i64, count as i64]
}

/// Converts [`compute_channel_sums`] to means. A channel whose count is 0 gets NaN.
pub fn compute_channel_means(channel_sums: &[[i64; 2]]) -> Vec<f32> {
    channel_sums
        .iter()
        .map(|&[sum, count]| {
            if count == 0 {
                f32::NAN
            } else {
                (sum as f64 / FIXED_POINT_SCALE / count as f64) as f32
            }
        })
        .collect()
}

/// Counts the channels whose mean is not NaN.
pub(crate) fn count_valid_nodes(means: &[f32]) -> usize {
    means.iter().filter(|mean| !mean.is_nan()).count()
}
