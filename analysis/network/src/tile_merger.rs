//! Assembles the edges of a network from those of its matrix's tiles.

use std::ops::Range;

use corral_common::count_pairs;

use crate::edge_rule::{Edge, EdgeRule, StrengthCutoff};
use crate::means::count_valid_nodes;
use crate::significance::PValueCount;
use crate::spill_list::{SpillList, Workspace};
use crate::tile_details::{EdgeDetails, TileDetails};

/// A strength's 32 bits are selected in two passes, this many in each.
const RADIX_BITS: u32 = 16;

/// The edges of a network, ordered by pair index.
pub struct MergedEdges<'a> {
    /// The edges.
    pub edges: SpillList<'a, Edge>,
    /// One entry for each edge. Empty if the tiles had no details.
    pub details: SpillList<'a, EdgeDetails>,
}

impl<'a> MergedEdges<'a> {
    fn new(workspace: &'a Workspace<'a>) -> Self {
        Self {
            edges: SpillList::new(workspace),
            details: SpillList::new(workspace),
        }
    }

    fn append_edges(&mut self, edges: &[Edge], details: &[EdgeDetails]) {
        self.edges.append_items(edges);
        self.details.append_items(details);
    }
}

/// Orders the edges of tiles by pair index.
pub struct TileMerger<'a> {
    /// The edges of the finished rows of tiles.
    sorted: MergedEdges<'a>,
    /// The edges of the current row of tiles, tile by tile.
    pending: MergedEdges<'a>,
    /// The ranges of `pending` in which the first endpoint is constant, with that endpoint.
    segments: Vec<(u32, Range<usize>)>,
    p_value_counts: Vec<PValueCount>,
}

impl<'a> TileMerger<'a> {
    /// Creates a merger with no edges.
    pub fn new(workspace: &'a Workspace<'a>) -> Self {
        Self {
            sorted: MergedEdges::new(workspace),
            pending: MergedEdges::new(workspace),
            segments: Vec::new(),
            p_value_counts: Vec::new(),
        }
    }

    /// Adds a tile's [`EdgeRule::collect_edges`], with the whole matrix's channel indices. Tiles must
    /// be added in row-major order, so each row of them starts with the one that `is_diagonal`.
    ///
    /// Either every tile's `details` are from [`EdgeRule::collect_details`], or all are the default.
    pub fn add_tile(&mut self, edges: &[Edge], details: &TileDetails, is_diagonal: bool) {
        if is_diagonal {
            self.finish_tile_row();
        }
        let mut start = self.pending.edges.len();
        for segment in edges.chunk_by(|a, b| a.endpoints[0] == b.endpoints[0]) {
            let end = start + segment.len();
            self.segments.push((segment[0].endpoints[0], start..end));
            start = end;
        }
        self.pending.append_edges(edges, &details.edges);
        self.p_value_counts.extend(&details.p_value_counts);
    }

    fn finish_tile_row(&mut self) {
        self.segments.sort_by_key(|&(channel, _)| channel);
        let MergedEdges { edges, details } = &self.pending;
        for (_, range) in self.segments.drain(..) {
            if !details.is_empty() {
                let segment_details = details.read_range(range.clone());
                self.sorted.details.append_items(&segment_details);
            }
            self.sorted.edges.append_items(&edges.read_range(range));
        }
        self.pending = MergedEdges::new(self.sorted.edges.workspace());
    }

    /// Returns the edges that `rule` keeps. `means` is as in [`Network`](crate::Network).
    pub fn into_edges(mut self, rule: &EdgeRule, means: &[f32]) -> MergedEdges<'a> {
        self.finish_tile_row();
        let candidates = self.sorted;
        let max_edge_count = rule.max_edge_count(count_pairs(count_valid_nodes(means)));
        let mut cutoff = (candidates.edges.len() > max_edge_count)
            .then(|| find_cutoff(&candidates.edges, max_edge_count));
        if cutoff.is_none() && rule.significance_level().is_none() {
            return candidates;
        }
        let max_p_value = rule
            .find_max_p_value(|_| self.p_value_counts)
            .unwrap_or(f64::INFINITY);

        let mut kept = MergedEdges::new(candidates.edges.workspace());
        let mut detail_chunks = candidates.details.iter_chunks();
        for edges in candidates.edges.iter_chunks() {
            let details = detail_chunks.next().unwrap_or_default();
            let mut kept_edges = Vec::new();
            let mut kept_details = Vec::new();
            for (index, edge) in edges.iter().enumerate() {
                let details = details.get(index);
                let is_strong = cutoff
                    .as_mut()
                    .is_none_or(|cutoff| cutoff.accept_edge(edge));
                if is_strong
                    && details.is_none_or(|details| f64::from(details.p_value) <= max_p_value)
                {
                    kept_edges.push(*edge);
                    kept_details.extend(details);
                }
            }
            kept.append_edges(&kept_edges, &kept_details);
        }
        kept
    }
}

/// Finds the cutoff that keeps the `edge_count` strongest `candidates`, by radix selection.
fn find_cutoff(candidates: &SpillList<Edge>, edge_count: usize) -> StrengthCutoff {
    let mut prefix = 0;
    let mut remaining_count = edge_count;
    for shift in [RADIX_BITS, 0] {
        let mut counts = vec![0; 1 << RADIX_BITS];
        for chunk in candidates.iter_chunks() {
            for edge in chunk.iter() {
                let bits = edge.strength_bits() >> shift;
                if bits >> RADIX_BITS == prefix {
                    counts[usize::from(bits as u16)] += 1;
                }
            }
        }
        let mut digit = counts.len() - 1;
        while digit > 0 && counts[digit] <= remaining_count {
            remaining_count -= counts[digit];
            digit -= 1;
        }
        prefix = prefix << RADIX_BITS | digit as u32;
    }
    StrengthCutoff {
        strength_bits: prefix,
        remaining_tie_count: remaining_count,
    }
}
