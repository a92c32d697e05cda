//! Encodes each window's network as a record in a task's blob.
//!
//! A record holds the number of edges (`u64`), the network's metrics (`f64`), the node metrics and
//! the rich club (`f32`), the edges, and their lags (`i32`) if the measure has lags.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use bytemuck::cast_slice;
use corral_agent::TaskContext;
use corral_common::count_pairs;
use corral_network::{Edge, Network, SpillList, Workspace, compute_channel_means};
use corral_results::EdgeCodec;
use corral_simd::Isa;
use corral_store::TaskHandle;

use super::options::NetworkOptions;

const LAGS_PER_WRITE: usize = 4096;

/// Returns the size of a record before its edges.
pub fn compute_record_header_bytes(options: &NetworkOptions, channel_count: usize) -> u64 {
    let metric_bytes = options.analysis.list_column_names().len() * size_of::<f64>();
    let node_bytes = options.analysis.list_array_names().len() * channel_count * size_of::<f32>();
    (size_of::<u64>() + metric_bytes + node_bytes) as u64
}

/// Returns the size of the record of a complete network with lags.
pub fn compute_max_record_bytes(options: &NetworkOptions, channel_count: usize) -> u64 {
    let bytes_per_edge = EdgeCodec::new(channel_count).record_bytes() + size_of::<i32>();
    compute_record_header_bytes(options, channel_count)
        + (bytes_per_edge * count_pairs(channel_count)) as u64
}

/// One window's results, with one element for each pair.
pub struct PairValues<'a> {
    /// The values of the measure.
    pub values: &'a [f32],
    /// The lag of each value. Empty if the measure has no lags.
    pub lags: &'a [i32],
    /// The p-value of each value. May be empty unless the edge rule has a significance level.
    pub p_values: &'a [f32],
}

/// Calls `compute` with a workspace whose temporary files are in `scratch_directory`, and which
/// stops when `task` is cancelled. Fails if it has stopped, since the results are then incomplete.
pub fn run_in_workspace(
    task: &TaskHandle,
    scratch_directory: &Path,
    compute: impl FnOnce(&Workspace) -> Result<()>,
) -> Result<()> {
    let create_file = || tempfile::tempfile_in(scratch_directory);
    let is_cancelled = || task.check_cancelled().is_err();
    let workspace = Workspace::new(&create_file, &is_cancelled);
    compute(&workspace)?;
    task.check_cancelled()?;
    workspace.into_result().with_context(|| {
        format!(
            "cannot store the edges of a large network in {}",
            scratch_directory.display()
        )
    })
}

/// Builds networks, computes their metrics, and writes their records.
pub struct NetworkEncoder<'a> {
    options: &'a NetworkOptions,
    channel_count: usize,
    isa: Isa,
    /// The latest network of a whole matrix, whose memory is reused.
    network: Network,
}

impl<'a> NetworkEncoder<'a> {
    /// Creates an encoder for networks with one node for each channel.
    pub fn new(options: &'a NetworkOptions, channel_count: usize, isa: Isa) -> Self {
        Self {
            options,
            channel_count,
            isa,
            network: Network::default(),
        }
    }

    /// Builds the network of one window's matrix, and writes its record.
    pub fn encode_matrix(
        &mut self,
        pairs: PairValues,
        context: &TaskContext,
        scratch_directory: &Path,
        output: &mut dyn Write,
    ) -> Result<()> {
        self.options.rule.build_network(
            pairs.values,
            pairs.p_values,
            self.channel_count,
            &mut self.network,
            self.isa,
        );
        if self.options.is_antisymmetric {
            let shape = self.channel_count.into();
            let sums = self
                .options
                .sum_channel_values(pairs.values, shape, self.isa);
            self.network.means = compute_channel_means(&sums);
        }
        let Network { means, edges } = &self.network;
        run_in_workspace(context.task_handle(), scratch_directory, |workspace| {
            self.encode_network(means, &SpillList::from_items(edges, workspace), output)
        })?;
        if !pairs.lags.is_empty() {
            let get_lag = |edge: &Edge| pairs.lags[edge.pair_index(self.channel_count)];
            for chunk in edges.chunks(LAGS_PER_WRITE) {
                let lags: Vec<i32> = chunk.iter().map(get_lag).collect();
                output.write_all(cast_slice(&lags))?;
            }
        }
        Ok(())
    }

    /// Writes the record of the network with these `means` and `edges`, except for the lags.
    pub fn encode_network(
        &self,
        means: &[f32],
        edges: &SpillList<Edge>,
        output: &mut dyn Write,
    ) -> Result<()> {
        let metrics = self
            .options
            .analysis
            .compute_metrics(means, edges, self.isa);
        output.write_all(&(edges.len() as u64).to_le_bytes())?;
        output.write_all(cast_slice(&metrics.columns))?;
        output.write_all(cast_slice(&metrics.node_values))?;
        output.write_all(cast_slice(&metrics.rich_club))?;
        let mut bytes = Vec::new();
        for chunk in edges.iter_chunks() {
            bytes.clear();
            EdgeCodec::new(self.channel_count).encode_edges(&chunk, &mut bytes);
            output.write_all(&bytes)?;
        }
        Ok(())
    }
}
