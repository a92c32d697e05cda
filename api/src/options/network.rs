//! Options that turn matrices into networks, and select their metrics.

use std::collections::BTreeSet;
use std::str::FromStr;

use anyhow::Result;
use clap::{ArgAction, Args};
use corral_common::{Sign, UsageError, bail_usage};
use corral_jobs::network::NetworkOptions;
use corral_network::{EdgeCriterion, EdgeRule, Metric, MetricOptions};
use serde::Deserialize;

use super::checks::{check_range, check_required_by};
use super::from_text::{deserialize_from_str, parse_option};
use super::significance::{SignificanceLevels, SignificanceOptions};
use super::values::Fraction;

const DEFAULT_RANDOM_GRAPH_COUNT: u32 = 100;

/// The rule that decides which pairs are edges.
#[derive(Args, Debug, Default, Deserialize)]
#[command(next_help_heading = "Networks")]
pub struct EdgeOptions {
    /// Make networks whose edges are the pairs with r above this value
    #[arg(long, value_name = "R", allow_negative_numbers = true)]
    pub threshold: Option<EdgeThreshold>,
    /// Make networks whose edges are this fraction of the pairs, the strongest: 0.1 or 10%. In `corral networks`, a list gives a subdirectory for each
    #[arg(long, value_name = "FRACTION", conflicts_with = "threshold", value_delimiter = ',', action = ArgAction::Set)]
    pub density: Vec<Fraction>,
    /// The sign of r that counts as strong, for edges, lag peaks and surrogate tests [default: positive; both for imaginary-coherence]
    #[arg(long, value_name = "positive|negative|both")]
    #[serde(deserialize_with = "parse_option")]
    pub sign: Option<Sign>,
}

impl EdgeOptions {
    /// Returns the values of `--density` in ascending order. The rule has the first.
    pub fn sort_densities(&self) -> Vec<f64> {
        let mut values: Vec<f64> = self.density.iter().map(|density| density.value).collect();
        values.sort_by(f64::total_cmp);
        values
    }

    /// Fails if `--density` has several values, which only `corral networks` accepts.
    pub fn check_single_density(&self) -> Result<()> {
        if self.density.len() > 1 {
            bail_usage!(
                "--density has {} values, and this command takes one\n  \
                 help: give the list to `corral networks`, which reads a run's matrices",
                self.density.len()
            );
        }
        Ok(())
    }

    /// Returns `None` if no option defines edges. With only one of the `levels`, every
    /// significant pair is an edge.
    pub fn resolve_rule(&self, levels: SignificanceLevels) -> Option<EdgeRule> {
        let SignificanceLevels { fdr, alpha } = levels;
        let criterion = if let Some(threshold) = self.threshold {
            EdgeCriterion::Threshold(threshold.magnitude)
        } else if let Some(&density) = self.sort_densities().first() {
            EdgeCriterion::Density(density)
        } else if fdr.or(alpha).is_some() {
            EdgeCriterion::Threshold(0.0)
        } else {
            return None;
        };
        Some(EdgeRule {
            criterion,
            sign: self.sign.unwrap_or_default(),
            fdr,
            alpha,
        })
    }
}

/// The edges of each network, and the metrics to compute from them.
#[derive(Args, Debug, Default, Deserialize)]
pub struct GraphOptions {
    /// The edge rule.
    #[command(flatten)]
    pub edges: EdgeOptions,
    /// Which p-values are significant.
    #[command(flatten)]
    pub significance: SignificanceOptions,
    /// Weight each edge by the magnitude of its r, instead of 1
    #[arg(long)]
    pub weighted: bool,
    /// all, none, or some of: components, clustering, transitivity, assortativity, path_length,
    /// global_efficiency, local_efficiency, modularity, betweenness, participation, within_module_z,
    /// rich_club, small_worldness [default: cheap, the first four; up to all for spikes without --window]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub metrics: Vec<MetricSet>,
    /// Count the connected subgraphs with this many nodes
    #[arg(long, value_name = "3|4")]
    pub motifs: Option<u8>,
    /// Number of degree-preserving random graphs for small-worldness and the motif z-scores; 0 makes those NaN [default: 100]
    #[arg(long, value_name = "N")]
    pub random_graphs: Option<u32>,
    /// Seed for all random numbers [default: 0]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
}

impl GraphOptions {
    /// Validates the options and applies their defaults. Returns `None` if they request no
    /// networks.
    pub fn resolve_network(&self, has_surrogates: bool) -> Result<Option<NetworkOptions>> {
        check_range("--motifs", self.motifs, 3..=4)?;
        check_range("--random-graphs", self.random_graphs, 0..=100_000)?;
        let mut metrics: BTreeSet<Metric> = self
            .metrics
            .iter()
            .flat_map(|set| &set.0)
            .copied()
            .collect();
        check_required_by(
            "--motifs or --metrics small_worldness",
            self.motifs.is_some() || metrics.contains(&Metric::SmallWorldness),
            &[("--random-graphs", self.random_graphs.is_some())],
        )?;

        let levels = self.significance.resolve_levels(has_surrogates)?;
        let Some(rule) = self.edges.resolve_rule(levels) else {
            if self.weighted || self.motifs.is_some() || !self.metrics.is_empty() {
                return Err(build_missing_rule_error().into());
            }
            return Ok(None);
        };
        if self.metrics.is_empty() {
            metrics.extend(Metric::CHEAP);
        }
        let analysis = MetricOptions {
            metrics: BTreeSet::new(),
            signed_modularity: false,
            weighted: self.weighted,
            motif_size: self.motifs,
            random_graph_count: self.random_graphs.unwrap_or(DEFAULT_RANDOM_GRAPH_COUNT),
            seed: self.seed.unwrap_or_default(),
        };
        let mut network = NetworkOptions {
            rule,
            analysis,
            may_extend_metrics: self.metrics.is_empty(),
            is_antisymmetric: false,
        };
        network.select_metrics(metrics);
        Ok(Some(network))
    }
}

/// Returns the error for a request that needs networks, but has no edge rule.
pub(crate) fn build_missing_rule_error() -> UsageError {
    UsageError(
        "networks need an edge rule\n  help: give --threshold 0.3 or --density 0.1".to_owned(),
    )
}

deserialize_from_str!(EdgeThreshold, MetricSet);

/// The magnitude of r above which a pair is an edge. `--sign` supplies the sign.
#[derive(Clone, Copy, Debug)]
pub struct EdgeThreshold {
    magnitude: f32,
}

impl FromStr for EdgeThreshold {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().parse::<f32>() {
            // The pattern also matches -0.0, which `abs` normalises.
            Ok(value @ 0.0..=f32::MAX) => Ok(Self {
                magnitude: value.abs(),
            }),
            Ok(..0.0) => Err("write it without the minus, and add --sign negative"),
            _ => Err("write a number, such as 0.3"),
        }
    }
}

/// The metrics that one name selects: a single metric, or a group such as `all`.
#[derive(Clone, Debug)]
pub struct MetricSet(Vec<Metric>);

impl FromStr for MetricSet {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(Self(Metric::parse_selection(text)?))
    }
}
