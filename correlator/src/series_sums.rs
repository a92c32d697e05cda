//! Sums over one channel's samples in `f64`, in an order that is independent of the instruction set.

use corral_simd::{Isa, Real};

/// Independent partial sums. A fixed count lets a sum vectorize with one order on every CPU.
const PARTIAL_SUM_COUNT: usize = 16;

/// Sums `term` over `values`.
#[inline(always)]
pub fn sum_terms<V: Real>(values: &[V], term: impl Fn(f64) -> f64) -> f64 {
    let (chunks, remainder) = values.as_chunks::<PARTIAL_SUM_COUNT>();
    let mut partial_sums = [0.0; PARTIAL_SUM_COUNT];
    for chunk in chunks {
        for lane in 0..PARTIAL_SUM_COUNT {
            partial_sums[lane] += term(chunk[lane].into());
        }
    }
    let remainder_sum: f64 = remainder.iter().map(|&value| term(value.into())).sum();
    partial_sums.iter().sum::<f64>() + remainder_sum
}

/// Returns the dot product of `a` and `b`, which have the same length.
pub(crate) fn sum_products<V: Real>(a: &[V], b: &[V], isa: Isa) -> f64 {
    let (a_chunks, a_remainder) = a.as_chunks::<PARTIAL_SUM_COUNT>();
    let (b_chunks, b_remainder) = b.as_chunks::<PARTIAL_SUM_COUNT>();
    let mut total = 0.0;
    isa.dispatch_simd(
        #[inline(always)]
        || {
            let mut partial_sums = [0.0; PARTIAL_SUM_COUNT];
            for (a, b) in a_chunks.iter().zip(b_chunks) {
                for lane in 0..PARTIAL_SUM_COUNT {
                    partial_sums[lane] += a[lane].into() * b[lane].into();
                }
            }
            total = partial_sums.iter().sum();
        },
    );
    let remainder = a_remainder.iter().zip(b_remainder);
    total + remainder.map(|(&a, &b)| a.into() * b.into()).sum::<f64>()
}
