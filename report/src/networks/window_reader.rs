//! Reads each window's network: the stored one, or one that a rule builds from the matrix.

use anyhow::{Context, Result};
use corral_common::{Sign, bail_usage};
use corral_network::{
    EdgeCriterion, EdgeRule, Network, compute_channel_means, compute_channel_sums,
};
use corral_results::RunResults;
use corral_results::npy::NpyFile;
use corral_simd::Isa;
use serde::Deserialize;

use crate::mean_matrix::MeanMatrix;

/// The threshold of the paper that corral reimplements. It is used if the run built no networks.
const DEFAULT_THRESHOLD: f32 = 0.3;
/// The name of each channel's mean value with the others.
pub const NODE_MEAN_NAME: &str = "mean_r";

/// The networks of one run, under the rule that a page shows.
pub struct WindowReader<'a> {
    pub results: &'a RunResults,
    pub rule: EdgeRule,
    /// The stored values of the nodes, with their means first. It is empty if the networks are built.
    pub node_arrays: Vec<(&'static str, NpyFile)>,
}

/// One window's network.
pub struct WindowNetwork {
    pub network: Network,
    /// The matrix, if the network was built from it.
    pub correlations: Option<Vec<f32>>,
}

impl WindowNetwork {
    /// Adds the window's matrix to `matrix`, or its edges if the run kept no matrices.
    pub fn add_to_matrix(
        &self,
        results: &RunResults,
        window_index: usize,
        matrix: &mut MeanMatrix,
    ) -> Result<()> {
        match (&self.correlations, &results.matrices) {
            (Some(correlations), _) => matrix.add_correlations(correlations),
            (None, Some(matrices)) => matrix.add_correlations(&matrices.read_row(window_index)?),
            (None, None) => matrix.add_edges(&self.network.edges),
        }
        Ok(())
    }
}

/// What is known about all windows after one pass over them.
pub struct WindowStatistics {
    /// Each window's mean value over all channels.
    pub means: Vec<f64>,
    pub edge_counts: Vec<usize>,
    /// The number of channels that have a value in each window.
    pub node_counts: Vec<usize>,
    /// For each channel, the number of windows in which it has no value.
    pub nan_window_counts: Vec<usize>,
}

impl<'a> WindowReader<'a> {
    /// Reads the stored networks, unless there are none or `requested_rule` is given.
    pub fn new(results: &'a RunResults, requested_rule: Option<EdgeRule>) -> Result<Self> {
        let directory = results.directory.display();
        if requested_rule.is_some() && results.matrices.is_none() {
            bail_usage!(
                "{directory} holds no matrices, so only its stored networks can be drawn\n  \
                 help: omit --threshold and --density"
            );
        }
        if requested_rule.is_some() || !results.has_edges() {
            let mut rule = requested_rule.unwrap_or(EdgeRule {
                criterion: EdgeCriterion::Threshold(DEFAULT_THRESHOLD),
                sign: results.metadata.sign,
                fdr: None,
                alpha: None,
            });
            // The sign of such a value depends only on the order of the channels.
            if results.metadata.is_antisymmetric {
                rule.sign = Sign::Both;
            }
            let node_arrays = Vec::new();
            return Ok(Self {
                results,
                rule,
                node_arrays,
            });
        }
        let rule = EdgeRule::deserialize(&results.manifest.job.settings["network"]["rule"])
            .with_context(|| format!("{directory}/run.json has no valid edge rule"))?;
        let mut node_arrays = results.open_node_metrics()?;
        let mean_index = node_arrays
            .iter()
            .position(|(name, _)| *name == NODE_MEAN_NAME)
            .with_context(|| format!("{directory}/{NODE_MEAN_NAME}.npy is missing or damaged"))?;
        node_arrays[..=mean_index].rotate_right(1);
        Ok(Self {
            results,
            rule,
            node_arrays,
        })
    }

    /// Returns true if the networks and their metrics are those that the run stored.
    pub fn reads_stored_networks(&self) -> bool {
        !self.node_arrays.is_empty()
    }

    pub fn read_window(&self, window_index: usize) -> Result<WindowNetwork> {
        if let Some((_, means)) = self.node_arrays.first() {
            let network = Network {
                means: means.read_row(window_index)?,
                edges: self.results.read_edges_or_pairs(window_index)?,
            };
            return Ok(WindowNetwork {
                network,
                correlations: None,
            });
        }
        let correlations = self.results.read_matrix(window_index)?.unwrap_or_default();
        let mut network = Network::default();
        let channel_count = self.results.channels.len();
        let isa = Isa::detect_fastest();
        self.rule
            .build_network(&correlations, &[], channel_count, &mut network, isa);
        if self.results.metadata.is_antisymmetric {
            let magnitudes = Vec::from_iter(correlations.iter().map(|value| value.abs()));
            let sums = compute_channel_sums(&magnitudes, channel_count.into(), isa);
            network.means = compute_channel_means(&sums);
        }
        Ok(WindowNetwork {
            network,
            correlations: Some(correlations),
        })
    }

    /// Reads every window, and passes it to `visit_window` with its index.
    pub fn scan_windows(
        &self,
        visit_window: &mut dyn FnMut(usize, &WindowNetwork) -> Result<()>,
    ) -> Result<WindowStatistics> {
        let mut statistics = WindowStatistics {
            means: Vec::new(),
            edge_counts: Vec::new(),
            node_counts: Vec::new(),
            nan_window_counts: vec![0; self.results.channels.len()],
        };
        for window_index in 0..self.results.windows.len() {
            let window = self.read_window(window_index)?;
            visit_window(window_index, &window)?;
            let mut sum = 0.0;
            let mut node_count = 0;
            for (channel, &mean) in window.network.means.iter().enumerate() {
                if mean.is_nan() {
                    statistics.nan_window_counts[channel] += 1;
                } else {
                    sum += f64::from(mean);
                    node_count += 1;
                }
            }
            statistics.means.push(sum / node_count as f64);
            statistics.node_counts.push(node_count);
            statistics.edge_counts.push(window.network.edges.len());
        }
        Ok(statistics)
    }
}
