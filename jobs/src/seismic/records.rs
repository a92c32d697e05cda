//! The format of partial sums.
//!
//! A blob has one record per node that received a trace, in ascending order: the node's index as a
//! `u32`, its fold (trace count) as an `f32`, and its values as `f32`.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::Result;
use bytemuck::cast_slice;
use corral_agent::TaskContext;
use corral_proto::RowRange;

use super::spec::READ_BATCH_BYTES;

/// Returns the size of one record.
pub fn count_record_bytes(values_per_node: usize) -> u64 {
    4 * (2 + values_per_node as u64)
}

/// Writes one record.
pub fn write_record(
    output: &mut impl Write,
    node_index: usize,
    fold: f32,
    values: impl Iterator<Item = f32>,
) -> Result<()> {
    let mut words = vec![node_index as u32, fold.to_bits()];
    words.extend(values.map(f32::to_bits));
    Ok(output.write_all(cast_slice(&words))?)
}

/// Calls `visit` with the node index, the fold and the values of each record in `blob`.
pub fn for_each_record(
    blob: &RowRange,
    values_per_node: usize,
    context: &mut TaskContext,
    mut visit: impl FnMut(usize, f32, &[f32]) -> Result<()>,
) -> Result<()> {
    let batch_bytes =
        (READ_BATCH_BYTES as u64).next_multiple_of(count_record_bytes(values_per_node));
    context.for_each_batch(blob, 1, batch_bytes, |_, words: &[f32]| {
        for record in words.chunks_exact(2 + values_per_node) {
            visit(record[0].to_bits() as usize, record[1], &record[2..])?;
        }
        Ok(())
    })
}

/// The sums of one node, in float64.
pub struct NodeSums {
    pub fold: f64,
    pub values: Vec<f64>,
}

/// Accumulates sums for the nodes that a task touches.
pub struct PartialSums {
    values_per_node: usize,
    nodes: BTreeMap<usize, NodeSums>,
}

impl PartialSums {
    pub fn new(values_per_node: usize) -> Self {
        Self {
            values_per_node,
            nodes: BTreeMap::new(),
        }
    }

    /// Returns the sums of a node, which start at 0.
    pub fn get_or_insert(&mut self, node_index: usize) -> &mut NodeSums {
        self.nodes.entry(node_index).or_insert_with(|| NodeSums {
            fold: 0.0,
            values: vec![0.0; self.values_per_node],
        })
    }

    /// Writes one record per node.
    pub fn write_records(self, output: &mut impl Write) -> Result<()> {
        for (node_index, sums) in self.nodes {
            write_record(
                output,
                node_index,
                sums.fold as f32,
                sums.values.into_iter().map(|sum| sum as f32),
            )?;
        }
        Ok(())
    }
}
