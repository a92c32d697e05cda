//! Selects the channel pairs that become the edges of a network.

use bytemuck::{Pod, Zeroable};
use corral_common::{Sign, TileShape, count_pairs, pair_index};
use corral_simd::Isa;
use serde::{Deserialize, Serialize};

use crate::means::{compute_channel_means, compute_channel_sums, count_valid_nodes};
use crate::significance::{PValueCount, bound_p_value, count_p_values, find_fdr_threshold};
use crate::spill_list::reserve_up_to;

/// The approximate number of pairs that are sampled to estimate the threshold for a density.
const SAMPLED_PAIR_COUNT: usize = 4096;

/// How strong a pair must be to become an edge.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EdgeCriterion {
    /// The strength must exceed this value. It is an `f32` because correlations are stored as such.
    Threshold(f32),
    /// Keeps this fraction of the pairs of valid nodes, strongest first. The edge count is rounded
    /// half up, and of two equally strong pairs the one with the lower index is kept.
    Density(f64),
}

/// Decides which pairs are edges.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct EdgeRule {
    /// The threshold or density.
    #[serde(rename = "cut")]
    pub criterion: EdgeCriterion,
    /// Whether a pair's strength is r, -r or |r|.
    pub sign: Sign,
    /// A false discovery rate at which an edge's p-value must also be significant.
    pub fdr: Option<f64>,
    /// The largest p-value of an edge, if there is no correction for multiple comparisons.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub alpha: Option<f64>,
}

/// An undirected edge between two channels.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Edge {
    /// The channel indices, in ascending order.
    pub endpoints: [u32; 2],
    /// The pair's value in the matrix.
    pub r: f32,
}

impl Edge {
    /// Returns the edge's index in the upper triangle of a matrix of `channel_count` channels.
    pub fn pair_index(&self, channel_count: usize) -> usize {
        pair_index(
            channel_count,
            self.endpoints.map(|channel| channel as usize),
        )
    }

    /// Returns the bits of |r|, which have the same order as its values.
    pub(crate) fn strength_bits(&self) -> u32 {
        self.r.abs().to_bits()
    }
}

/// Accepts the edges above a strength, and a limited number with exactly that strength.
pub(crate) struct StrengthCutoff {
    pub strength_bits: u32,
    pub remaining_tie_count: usize,
}

impl StrengthCutoff {
    pub fn accept_edge(&mut self, edge: &Edge) -> bool {
        let is_kept_tie =
            edge.strength_bits() == self.strength_bits && self.remaining_tie_count > 0;
        self.remaining_tie_count -= usize::from(is_kept_tie);
        edge.strength_bits() > self.strength_bits || is_kept_tie
    }
}

/// The network of one window.
#[derive(Default)]
pub struct Network {
    /// Each channel's mean correlation with the others. It is NaN if all of them are, and such a
    /// channel is not a valid node.
    pub means: Vec<f32>,
    /// The edges, ordered by pair index.
    pub edges: Vec<Edge>,
}

impl Network {
    /// Removes all but the `max_edge_count` strongest edges, and preserves their order.
    fn keep_strongest_edges(&mut self, max_edge_count: usize) {
        if self.edges.len() <= max_edge_count {
            return;
        }
        let mut strengths: Vec<u32> = self.edges.iter().map(Edge::strength_bits).collect();
        let (kept, &mut strength_bits, _) =
            strengths.select_nth_unstable_by(max_edge_count, |a, b| b.cmp(a));
        let mut cutoff = StrengthCutoff {
            strength_bits,
            remaining_tie_count: kept.iter().filter(|&&bits| bits == strength_bits).count(),
        };
        self.edges.retain(|edge| cutoff.accept_edge(edge));
    }
}

impl EdgeRule {
    /// Describes the rule for a run's summary. `quantity` names the matrix values, such as `r`.
    pub fn format_description(&self, quantity: &str) -> String {
        let strength = match self.sign {
            Sign::Positive => quantity.to_owned(),
            Sign::Negative => format!("-{quantity}"),
            Sign::Both => format!("|{quantity}|"),
        };
        let test_clause = match (self.fdr, self.alpha) {
            (Some(rate), _) => format!(", that pass a false discovery rate of {rate}"),
            (None, Some(alpha)) => format!(", with an uncorrected p-value of at most {alpha}"),
            (None, None) => String::new(),
        };
        match self.criterion {
            EdgeCriterion::Threshold(threshold) => {
                format!("edges where {strength} > {threshold}{test_clause}")
            }
            EdgeCriterion::Density(density) => {
                let percent = (100.0 * density) as f32;
                format!("the {percent}% of pairs with the highest {strength}{test_clause}")
            }
        }
    }

    /// Returns the false discovery rate or the uncorrected level, if edges must be significant.
    pub fn significance_level(&self) -> Option<f64> {
        self.fdr.or(self.alpha)
    }

    /// Returns the largest significant p-value. `count_p_values` is called only with a false
    /// discovery rate, which is its argument.
    pub(crate) fn find_max_p_value(
        &self,
        count_p_values: impl FnOnce(f64) -> Vec<PValueCount>,
    ) -> Option<f64> {
        match self.fdr {
            Some(rate) => Some(find_fdr_threshold(count_p_values(rate), rate).into()),
            None => self.alpha.map(bound_p_value),
        }
    }

    /// Returns the density, or `None` if the criterion is a threshold.
    pub fn density(&self) -> Option<f64> {
        match self.criterion {
            EdgeCriterion::Density(density) => Some(density),
            EdgeCriterion::Threshold(_) => None,
        }
    }

    /// Overwrites `network` with the network of one matrix.
    ///
    /// `correlations` and `p_values` are upper triangles in row-major order. `p_values` may be
    /// empty without a [`Self::significance_level`].
    pub fn build_network(
        &self,
        correlations: &[f32],
        p_values: &[f32],
        channel_count: usize,
        network: &mut Network,
        isa: Isa,
    ) {
        let shape = TileShape::from(channel_count);
        network.means = compute_channel_means(&compute_channel_sums(correlations, shape, isa));
        match self.criterion {
            EdgeCriterion::Threshold(threshold) => {
                self.collect_edges(correlations, shape, threshold, &mut network.edges, isa);
            }
            EdgeCriterion::Density(_) => {
                let edge_count =
                    self.max_edge_count(count_pairs(count_valid_nodes(&network.means)));
                let threshold = self.estimate_threshold(correlations, edge_count);
                self.collect_edges(correlations, shape, threshold, &mut network.edges, isa);
                let was_too_high = network.edges.len() < edge_count && threshold > 0.0;
                if was_too_high {
                    self.collect_edges(correlations, shape, 0.0, &mut network.edges, isa);
                }
                network.keep_strongest_edges(edge_count);
            }
        }
        if let Some(max_p_value) = self.find_max_p_value(|rate| count_p_values(p_values, rate)) {
            network
                .edges
                .retain(|edge| f64::from(p_values[edge.pair_index(channel_count)]) <= max_p_value);
        }
    }

    /// Returns how many of `pair_count` pairs the rule can keep.
    pub fn max_edge_count(&self, pair_count: usize) -> usize {
        match self.density() {
            // Without the small factor, 35% of 10 would be 3.4999... and round down.
            Some(density) => (density * pair_count as f64 * (1.0 + 1e-15) + 0.5) as usize,
            None => pair_count,
        }
    }

    /// Estimates, from a sample, a strength that slightly more than `edge_count` pairs exceed.
    fn estimate_threshold(&self, correlations: &[f32], edge_count: usize) -> f32 {
        let stride = (correlations.len() / SAMPLED_PAIR_COUNT).max(8) | 1;
        let mut sampled_bits: Vec<u32> = correlations
            .iter()
            .step_by(stride)
            .map(|&r| self.sign.strength(r).max(0.0).abs().to_bits())
            .collect();
        // A margin of four standard deviations makes too high an estimate very unlikely.
        let expected_rank = (edge_count / stride) as f64;
        let rank = (expected_rank + 4.0 * expected_rank.sqrt() + 4.0) as usize;
        if rank >= sampled_bits.len() {
            return 0.0;
        }
        let (_, &mut bits, _) = sampled_bits.select_nth_unstable_by(rank, |a, b| b.cmp(a));
        f32::from_bits(bits)
    }

    /// Overwrites `edges` with the pairs of a tile whose strength exceeds `threshold`.
    pub fn collect_edges(
        &self,
        correlations: &[f32],
        shape: TileShape,
        threshold: f32,
        edges: &mut Vec<Edge>,
        isa: Isa,
    ) {
        edges.clear();
        isa.dispatch_simd(
            #[inline(always)]
            || {
                for (channel, columns, row_start) in shape.rows() {
                    let row = &correlations[row_start..row_start + columns.len()];
                    reserve_up_to(edges, row.len(), correlations.len());
                    for (first_column, chunk) in columns.step_by(64).zip(row.chunks(64)) {
                        let mut mask = self.compute_edge_mask(chunk, threshold);
                        while mask != 0 {
                            let offset = mask.trailing_zeros() as usize;
                            edges.push(Edge {
                                endpoints: [channel as u32, (first_column + offset) as u32],
                                r: chunk[offset],
                            });
                            mask &= mask - 1;
                        }
                    }
                }
            },
        );
    }

    /// Returns a bit for each of up to 64 `correlations`, set if its strength exceeds `threshold`.
    #[inline(always)]
    fn compute_edge_mask(&self, correlations: &[f32], threshold: f32) -> u64 {
        let mut flags = [0; 64];
        for (flag, &r) in flags.iter_mut().zip(correlations) {
            *flag = u8::from(self.sign.strength(r) > threshold);
        }
        let mut mask = 0;
        for &eight_flags in flags.as_chunks::<8>().0.iter().rev() {
            // The product gathers the low bit of each of the eight bytes in its top byte.
            let bits = u64::from_le_bytes(eight_flags).wrapping_mul(0x0102_0408_1020_4080) >> 56;
            mask = mask << 8 | bits;
        }
        mask
    }
}
