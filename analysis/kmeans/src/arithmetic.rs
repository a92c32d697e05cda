//! Sums whose order is fixed, and so gives the same result on every instruction set.

use std::array::from_fn;

/// The number of independent partial sums in [`compute_row_distance`].
const ROW_LANES: usize = 32;
/// A row's partial sums move from `f32` to `f64` after this many coordinates.
const CHUNK_COORDINATES: usize = 256 * ROW_LANES;

/// Returns the squared Euclidean distance between two centres.
pub fn compute_squared_distance(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(a, b)| f64::from(a - b).powi(2)).sum()
}

/// Returns the sum of `values`.
#[inline(always)]
pub fn sum_values(values: &[f32]) -> f64 {
    let (vectors, remainder) = values.as_chunks::<16>();
    let mut sums = [0.0; 16];
    for vector in vectors {
        sums = from_fn(|lane| sums[lane] + f64::from(vector[lane]));
    }
    sums.into_iter()
        .chain(remainder.iter().copied().map(f64::from))
        .sum()
}

/// Returns the squared distance of `row` from `centre`, over the coordinates that are not NaN.
#[inline(always)]
pub fn compute_row_distance(row: &[f32], centre: &[f32]) -> f32 {
    let mut total = 0.0;
    let centre_chunks = centre.chunks(CHUNK_COORDINATES);
    for (row, centre) in row.chunks(CHUNK_COORDINATES).zip(centre_chunks) {
        let mut wide_sums = [0.0; ROW_LANES];
        let [row, centre] = add_squared_differences(row, centre, &mut wide_sums);
        let mut sums: [f32; 8] = from_fn(|lane| {
            (wide_sums[lane] + wide_sums[lane + 8]) + (wide_sums[lane + 16] + wide_sums[lane + 24])
        });
        let [row, centre] = add_squared_differences(row, centre, &mut sums);
        let mut last_sum = [0.0];
        add_squared_differences(row, centre, &mut last_sum);
        let sums: [f32; 4] = from_fn(|lane| sums[lane] + sums[lane + 4]);
        total += f64::from((sums[0] + sums[2]) + (sums[1] + sums[3]) + last_sum[0]);
    }
    total as f32
}

/// Adds the squared differences of whole vectors to `sums`, and returns the remaining coordinates.
#[inline(always)]
fn add_squared_differences<'a, const LANES: usize>(
    row: &'a [f32],
    centre: &'a [f32],
    sums: &mut [f32; LANES],
) -> [&'a [f32]; 2] {
    let (row_vectors, row_remainder) = row.as_chunks::<LANES>();
    let (centre_vectors, centre_remainder) = centre.as_chunks::<LANES>();
    for (values, centre_values) in row_vectors.iter().zip(centre_vectors) {
        for lane in 0..LANES {
            let difference = values[lane] - centre_values[lane];
            let square = difference * difference;
            // This is one instruction, which replaces NaN with 0.
            sums[lane] += if square > 0.0 { square } else { 0.0 };
        }
    }
    [row_remainder, centre_remainder]
}
