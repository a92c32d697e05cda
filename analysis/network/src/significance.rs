//! Multiple-comparison control for the p-values of edges.

use bytemuck::{Pod, Zeroable};

/// The number of pairs that have one p-value.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct PValueCount {
    /// Infinity stands for all p-values that are too large to be discoveries.
    pub p_value: f64,
    /// The number of pairs.
    pub count: u64,
}

/// Returns the largest p-value that can be significant at `level`.
pub(crate) fn bound_p_value(level: f64) -> f64 {
    // A p-value that equals its limit may have been rounded up to `f32`.
    level * (1.0 + 1e-7)
}

/// Counts the pairs that have each p-value. NaN does not count as a test.
pub(crate) fn count_p_values(p_values: &[f32], false_discovery_rate: f64) -> Vec<PValueCount> {
    let max_p_value = bound_p_value(false_discovery_rate);
    let test_count = p_values.iter().filter(|p| !p.is_nan()).count();
    let mut candidates: Vec<f32> = p_values
        .iter()
        .copied()
        .filter(|&p| f64::from(p) <= max_p_value)
        .collect();
    candidates.sort_unstable_by(f32::total_cmp);
    let count_ties = |ties: &[f32]| PValueCount {
        p_value: ties[0].into(),
        count: ties.len() as u64,
    };
    let mut counts: Vec<_> = candidates.chunk_by(f32::eq).map(count_ties).collect();
    counts.push(PValueCount {
        p_value: f64::INFINITY,
        count: (test_count - candidates.len()) as u64,
    });
    counts
}

/// Returns the largest p-value that the Benjamini-Hochberg procedure accepts as a discovery, or 0
/// if there is none. `counts` may have several entries for a p-value, in any order.
pub(crate) fn find_fdr_threshold(mut counts: Vec<PValueCount>, false_discovery_rate: f64) -> f32 {
    let max_p_value = bound_p_value(false_discovery_rate);
    counts.sort_unstable_by(|a, b| b.p_value.total_cmp(&a.p_value));
    let test_count: u64 = counts.iter().map(|entry| entry.count).sum();
    let mut rank = test_count;
    for PValueCount { p_value, count } in counts {
        if p_value <= max_p_value * rank as f64 / test_count as f64 {
            return p_value as f32;
        }
        rank -= count;
    }
    0.0
}
