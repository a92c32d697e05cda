//! What a tile's edges need besides their values, if the network has lags or a significance
//! level.

use bytemuck::{Pod, Zeroable};
use corral_common::TileShape;

use crate::edge_rule::{Edge, EdgeCriterion, EdgeRule};
use crate::significance::{PValueCount, bound_p_value, count_p_values};

/// The lag and the p-value of one edge. Each is 0 if the measure has none.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct EdgeDetails {
    /// The lag, in frames.
    pub lag: i32,
    /// The p-value.
    pub p_value: f32,
}

/// The lags and p-values of one tile. The default is for a network that needs neither.
#[derive(Debug, Default, PartialEq)]
pub struct TileDetails {
    /// One entry for each of the tile's edges.
    pub edges: Vec<EdgeDetails>,
    /// The p-values of all of the tile's pairs. Empty without a false discovery rate.
    pub p_value_counts: Vec<PValueCount>,
}

impl EdgeRule {
    /// Returns the details of `edges`, which are the result of [`Self::collect_edges`] for a tile
    /// of this `shape`. First removes the edges whose p-values rule them out in any network.
    ///
    /// `lags` is empty if the measure has none. `p_values` may be empty without a
    /// [`Self::significance_level`].
    pub fn collect_details(
        &self,
        edges: &mut Vec<Edge>,
        shape: TileShape,
        lags: &[i32],
        p_values: &[f32],
    ) -> TileDetails {
        let get_details = |edge: &Edge| {
            let [row, column] = edge.endpoints.map(|channel| channel as usize);
            let (columns, first_pair) = shape.get_row(row);
            let pair = first_pair + column - columns.start;
            EdgeDetails {
                lag: lags.get(pair).copied().unwrap_or(0),
                p_value: p_values.get(pair).copied().unwrap_or(0.0),
            }
        };
        // With a density, an insignificant pair still displaces a weaker one.
        if let (Some(level), EdgeCriterion::Threshold(_)) =
            (self.significance_level(), self.criterion)
        {
            edges.retain(|edge| f64::from(get_details(edge).p_value) <= bound_p_value(level));
        }
        TileDetails {
            edges: edges.iter().map(get_details).collect(),
            p_value_counts: self
                .fdr
                .map_or_default(|rate| count_p_values(p_values, rate)),
        }
    }
}
