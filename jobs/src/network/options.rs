//! The options for building networks, their validation, and estimates of their cost.

use std::collections::BTreeSet;

use anyhow::Result;
use corral_common::{Sign, TileShape, bail_usage, count_pairs, format_thousands};
use corral_dataset::{Finding, FindingKind};
use corral_measures::Polarity;
use corral_network::{Edge, EdgeCriterion, EdgeRule, Metric, MetricOptions, compute_channel_sums};
use corral_results::{
    EDGE_LAGS_FILE, EDGE_OFFSETS_FILE, EDGES_FILE, MEAN_FILE, METRICS_FILE, ResultMetadata,
};
use corral_simd::Isa;
use serde::{Deserialize, Serialize};

/// The number of edges that a threshold gives is unknown in advance. Estimates of time and
/// traffic assume this density, up to [`MAX_ASSUMED_EDGES`].
const ASSUMED_DENSITY: f64 = 0.1;
const MAX_ASSUMED_EDGES: f64 = 4e6;
/// A metric that is estimated to take longer for one window is rejected.
const MAX_SECONDS_PER_WINDOW: f64 = 12.0 * 3600.0;
/// The most channels for which one window of spikes gets every metric but small-worldness by
/// default, and small-worldness too. A complete network then takes a few seconds at most.
const MAX_CHANNELS_FOR_EXTENDED_METRICS: u64 = 1024;
const MAX_CHANNELS_FOR_SMALL_WORLDNESS: u64 = 256;
/// Pooling changes only the p-values up to this, and none of them crosses it.
const MAX_POOLED_P_VALUE: f64 = 0.05;
const SECONDS_PER_DAY: f64 = 86_400.0;

/// How a window's matrix becomes a network, and which metrics of it are computed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NetworkOptions {
    /// Which pairs are edges.
    pub rule: EdgeRule,
    /// The metrics to compute.
    #[serde(flatten)]
    pub analysis: MetricOptions,
    /// Whether the metrics are the default ones, to which the job may add. The job clears this.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_extend_metrics: bool,
    /// Whether a value's sign is a direction rather than an anticorrelation.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_antisymmetric: bool,
}

impl NetworkOptions {
    /// Selects `metrics`. Their communities are signed if the edges can have both signs.
    pub fn select_metrics(&mut self, metrics: BTreeSet<Metric>) {
        let has_communities = metrics.contains(&Metric::Modularity);
        self.analysis.signed_modularity =
            has_communities && self.rule.sign == Sign::Both && !self.is_antisymmetric;
        self.analysis.metrics = metrics;
    }

    /// Makes edges, communities and each node's mean depend only on the magnitudes of the values, and
    /// so not on the order of the channels.
    pub fn ignore_direction(&mut self) {
        self.is_antisymmetric = true;
        self.rule.sign = Sign::Both;
        self.analysis.signed_modularity = false;
    }

    /// Returns the sum and the count from which each channel's mean over a tile's `values` follows.
    pub(crate) fn sum_channel_values(
        &self,
        values: &[f32],
        shape: TileShape,
        isa: Isa,
    ) -> Vec<[i64; 2]> {
        if self.is_antisymmetric {
            let magnitudes = Vec::from_iter(values.iter().map(|value| value.abs()));
            compute_channel_sums(&magnitudes, shape, isa)
        } else {
            compute_channel_sums(values, shape, isa)
        }
    }

    /// Selects all metrics that are affordable for a run of this size, if `may_extend_metrics`.
    pub(crate) fn extend_default_metrics(&mut self, channel_count: usize, window_count: u64) {
        let size = window_count.saturating_mul((channel_count as u64).pow(2));
        let may_extend = std::mem::take(&mut self.may_extend_metrics);
        if may_extend && size <= MAX_CHANNELS_FOR_EXTENDED_METRICS.pow(2) {
            let mut metrics = BTreeSet::from(Metric::ALL);
            if size > MAX_CHANNELS_FOR_SMALL_WORLDNESS.pow(2) {
                metrics.remove(&Metric::SmallWorldness);
            }
            self.select_metrics(metrics);
        }
    }

    /// Lists every file that the networks may add to the results.
    pub(crate) fn list_result_names(&self) -> Vec<String> {
        let mut names = Vec::from(
            [METRICS_FILE, EDGES_FILE, EDGE_OFFSETS_FILE, EDGE_LAGS_FILE].map(str::to_owned),
        );
        names.extend(
            self.analysis
                .list_array_names()
                .into_iter()
                .map(|name| format!("{name}.npy")),
        );
        names.push(MEAN_FILE.to_owned());
        names
    }

    /// Returns the most memory that one thread needs for the network of a whole matrix.
    pub(crate) fn bound_memory_bytes(&self, channel_count: usize) -> u64 {
        let edge_count = self.count_max_edges(channel_count);
        self.rule
            .bound_memory_bytes(count_pairs(channel_count) as u64)
            + self.analysis.bound_memory_bytes(channel_count, edge_count)
    }

    /// Returns the most memory that one thread needs for the network of a tiled matrix, apart from
    /// that for one tile. `has_details` is true if edges carry lags or p-values.
    pub(crate) fn bound_tiled_memory_bytes(&self, channel_count: usize, has_details: bool) -> u64 {
        self.analysis.bound_tiled_memory_bytes(
            channel_count,
            self.count_max_edges(channel_count),
            has_details,
        )
    }

    fn count_max_edges(&self, channel_count: usize) -> u64 {
        self.rule.max_edge_count(count_pairs(channel_count)) as u64
    }

    /// Estimates the size of one window's edges.
    pub(crate) fn estimate_edge_bytes(&self, channel_count: usize) -> f64 {
        size_of::<Edge>() as f64 * self.estimate_edge_count(channel_count)
    }

    /// Estimates the time for one window's metrics, as that of the slowest.
    pub(crate) fn estimate_metric_seconds(&self, channel_count: usize) -> f64 {
        let slowest = self
            .analysis
            .estimate_slowest_metric(channel_count, self.estimate_density());
        slowest.map_or(0.0, |(_, seconds)| seconds)
    }

    fn estimate_density(&self) -> f64 {
        self.rule.density().unwrap_or(ASSUMED_DENSITY)
    }

    fn estimate_edge_count(&self, channel_count: usize) -> f64 {
        let pair_count = count_pairs(channel_count) as f64;
        match self.rule.density() {
            Some(density) => density * pair_count,
            None => (ASSUMED_DENSITY * pair_count).min(MAX_ASSUMED_EDGES),
        }
    }

    /// Formats the summary's line on the networks. `quantity` names the matrices' values.
    pub(crate) fn format_description(&self, quantity: &str) -> String {
        let kind = if self.analysis.weighted {
            "weighted"
        } else {
            "binary"
        };
        format!(
            "{kind} networks: {}",
            self.rule.format_description(quantity)
        )
    }

    /// Rejects a rule that no pair could meet, and metrics that would take too long.
    pub(crate) fn validate(&self, metadata: &ResultMetadata, channel_count: usize) -> Result<()> {
        let density = self.estimate_density();
        if let Some((name, seconds)) = self
            .analysis
            .estimate_slowest_metric(channel_count, density)
            && seconds > MAX_SECONDS_PER_WINDOW
        {
            bail_usage!(
                "for {} channels at a density of {density}, {name} would take about {:.1} days a window\n  \
                 help: request fewer --metrics or --random-graphs, or give a lower --density",
                format_thousands(channel_count as u64),
                seconds / SECONDS_PER_DAY
            );
        }
        let quantity = &metadata.quantity;
        let polarity = match (metadata.is_antisymmetric, metadata.is_unsigned) {
            (true, _) => Polarity::Antisymmetric,
            (_, true) => Polarity::Unsigned,
            _ => Polarity::Signed,
        };
        polarity.check_sign(self.rule.sign, quantity)?;
        if let EdgeCriterion::Threshold(threshold) = self.rule.criterion
            && threshold > 1.0
            && quantity != "z"
        {
            bail_usage!("{quantity} is never above 1, so --threshold {threshold} gives no edges");
        }
        match self.rule.significance_level() {
            Some(level) => self.validate_level(level, metadata),
            None => Ok(()),
        }
    }

    /// Warns if the false discovery rate is applied to p-values that are not pooled, and that are
    /// too coarse for a single pair to pass it.
    pub(crate) fn describe_unpooled_test(
        &self,
        surrogate_count: u32,
        channel_count: usize,
    ) -> Option<Finding> {
        let fdr = self.rule.fdr?;
        let value_count = surrogate_count + 1;
        if f64::from(value_count) * fdr >= count_pairs(channel_count) as f64 {
            return None;
        }
        let message = format!(
            "the surrogates were not pooled, so no p-value is below 1/{value_count}, and strong pairs pass \
             --fdr {fdr} only if they are many: repeat `corral correlate` with --correction fdr"
        );
        Some(Finding::new(FindingKind::FewSurrogates, message))
    }

    fn validate_level(&self, level: f64, metadata: &ResultMetadata) -> Result<()> {
        let surrogate_count = metadata.surrogate_count;
        let (flag, test_flag) = match self.rule.fdr {
            Some(_) => ("--fdr", "--fdr"),
            None => ("--alpha", "--correction none"),
        };
        if level == 0.0 {
            bail_usage!("{flag} must be above 0");
        }
        if surrogate_count == 0 {
            bail_usage!(
                "{test_flag} needs p-values\n  help: give `corral correlate` --surrogates 200"
            );
        }
        if self.rule.alpha.is_some() && metadata.pools_surrogates && level < MAX_POOLED_P_VALUE {
            bail_usage!(
                "--alpha {level} needs each pair's own p-value, but those below {MAX_POOLED_P_VALUE} were pooled\n  \
                 help: give `corral correlate` --correction none"
            );
        }
        if metadata.sign != self.rule.sign {
            bail_usage!(
                "the p-values were computed with --sign {}, but the networks use --sign {}",
                format_sign(metadata.sign),
                format_sign(self.rule.sign)
            );
        }
        if f64::from(surrogate_count + 1) * level < 1.0 - 1e-9 {
            bail_usage!(
                "with {surrogate_count} surrogates no pair can pass {flag} {level}\n  \
                 help: give at least --surrogates {}",
                (1.0 / level - 1e-9).ceil() - 1.0
            );
        }
        Ok(())
    }
}

/// Formats `sign` as the value of `--sign`.
pub(super) fn format_sign(sign: Sign) -> String {
    format!("{sign:?}").to_lowercase()
}
