//! Computes a selection of graph metrics.

use std::collections::BTreeSet;
use std::mem::take;

use corral_common::count_pairs;
use corral_simd::Isa;
use serde::{Deserialize, Serialize};

use crate::edge_rule::Edge;
use crate::graph::Graph;
use crate::metric::{BASIC_COLUMNS, BASIC_NODE_VALUES, Metric, RICH_CLUB_NAME};
use crate::node_roles::{NodeRoles, compute_node_roles};
use crate::random_graphs::for_each_random_graph;
use crate::rich_club::compute_rich_club;
use crate::small_world::{GraphStatistics, compare_with_random_graphs};
use crate::spill_list::SpillList;
use crate::{communities, motifs, paths, triangles, weighted_paths};

/// Which metrics to compute, and how.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MetricOptions {
    /// The metrics to compute in addition to the basic ones.
    pub metrics: BTreeSet<Metric>,
    /// Whether an edge's weight is its absolute correlation rather than 1.
    pub weighted: bool,
    /// Whether an edge with a negative correlation separates communities rather than joins them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub signed_modularity: bool,
    /// The number of nodes in the motifs to count: 3 or 4.
    #[serde(rename = "motifs")]
    pub motif_size: Option<u8>,
    /// The number of rewired graphs behind small-worldness and each motif's z-score.
    #[serde(rename = "random_graphs")]
    pub random_graph_count: u32,
    /// Seeds the rewiring and the community detection.
    pub seed: u64,
}

/// The metrics of one network.
pub struct MetricValues {
    /// A value for each of [`MetricOptions::list_column_names`].
    pub columns: Vec<f64>,
    /// A row for each of [`MetricOptions::list_node_value_names`], with a value for each channel.
    /// A channel that is not a valid node has NaN.
    pub node_values: Vec<f32>,
    /// The coefficient of each degree below the channel count, or NaN. Empty unless it is selected.
    pub rich_club: Vec<f32>,
}

impl MetricOptions {
    /// Returns the names of the per-network values.
    pub fn list_column_names(&self) -> Vec<String> {
        let selected = self.metrics.iter().flat_map(|metric| metric.column_names());
        let mut names: Vec<String> = BASIC_COLUMNS
            .iter()
            .chain(selected)
            .map(|&name| name.to_owned())
            .collect();
        if let Some(motif_size) = self.motif_size {
            for name in motifs::list_motif_names(motif_size) {
                names.extend([format!("motif_{name}"), format!("motif_{name}_z")]);
            }
        }
        names
    }

    /// Returns the names of the per-node values.
    pub fn list_node_value_names(&self) -> Vec<&'static str> {
        let selected = self
            .metrics
            .iter()
            .filter_map(|metric| metric.node_value_name());
        BASIC_NODE_VALUES.into_iter().chain(selected).collect()
    }

    /// Returns the names of the results that have as many values as there are channels: the per-node
    /// values, and then the rich club.
    pub fn list_array_names(&self) -> Vec<&'static str> {
        let mut names = self.list_node_value_names();
        if self.metrics.contains(&Metric::RichClub) {
            names.push(RICH_CLUB_NAME);
        }
        names
    }

    /// Yields the names of the per-node values of every metric, selected or not.
    pub fn list_all_node_value_names() -> impl Iterator<Item = &'static str> {
        let optional = Metric::ALL.into_iter().filter_map(Metric::node_value_name);
        BASIC_NODE_VALUES.into_iter().chain(optional)
    }

    /// Computes the selected metrics of a network. `means` and `edges` are as in
    /// [`Network`](crate::Network). The result is valid unless the workspace of `edges` stops.
    pub fn compute_metrics(
        &self,
        means: &[f32],
        edges: &SpillList<Edge>,
        isa: Isa,
    ) -> MetricValues {
        let graph = Graph::new(means, edges, self.needs_matrix());
        let edge_count = graph.edge_count() as f64;
        let density = edge_count / count_pairs(graph.node_count()) as f64;
        let mut columns = vec![graph.node_count() as f64, edge_count, density];
        let mut node_rows = vec![
            graph.degrees.iter().copied().map(f64::from).collect(),
            graph.compute_strengths(),
            graph
                .channels
                .iter()
                .map(|&channel| means[channel].into())
                .collect(),
        ];
        isa.dispatch_simd(
            #[inline(always)]
            || self.append_selected_metrics(&graph, &mut columns, &mut node_rows),
        );
        let channels = graph.channels.clone();
        let mut rich_club = Vec::new();
        if self.metrics.contains(&Metric::RichClub) {
            let coefficients = compute_rich_club(&graph, self.weighted);
            rich_club.extend(coefficients.into_iter().map(|value| value as f32));
            rich_club.resize(means.len(), f32::NAN);
        }
        if self.needs_random_graphs() {
            self.append_null_model_columns(graph, isa, &mut columns);
        }

        // The bits must be the same on every CPU. Adding 0.0 turns -0.0 into 0.0, and a computed
        // NaN is replaced by the canonical one.
        for value in &mut columns {
            *value = if value.is_nan() {
                f64::NAN
            } else {
                *value + 0.0
            };
        }
        let channel_count = means.len();
        let mut node_values = vec![f32::NAN; node_rows.len() * channel_count];
        for (node_row, channel_row) in node_rows
            .iter()
            .zip(node_values.chunks_exact_mut(channel_count))
        {
            for (&value, &channel) in node_row.iter().zip(&channels) {
                channel_row[channel] = value as f32 + 0.0;
            }
        }
        MetricValues {
            columns,
            node_values,
            rich_club,
        }
    }

    /// Returns whether a selected metric compares the graph with random ones.
    pub(crate) fn needs_random_graphs(&self) -> bool {
        self.motif_size.is_some() || self.metrics.contains(&Metric::SmallWorldness)
    }

    /// Appends the small-worldness and then the motifs, which share their random graphs.
    fn append_null_model_columns(&self, graph: Graph, isa: Isa, columns: &mut Vec<f64>) {
        // Each has a value for `graph`, and then for each random graph, if its metric is selected.
        let mut statistics = Vec::new();
        let mut motif_counts = Vec::new();
        let mut measure_graph = |graph: &Graph| {
            if self.metrics.contains(&Metric::SmallWorldness) {
                statistics.push(GraphStatistics::measure_graph(graph, self.weighted, isa));
            }
            if let Some(motif_size) = self.motif_size {
                motif_counts.push(motifs::count_motifs(graph, motif_size, isa));
            }
        };
        measure_graph(&graph);
        for_each_random_graph(graph, self.random_graph_count, self.seed, measure_graph);
        if let [observed, random @ ..] = &statistics[..] {
            columns.extend(compare_with_random_graphs(*observed, random));
        }
        if let [observed, random @ ..] = &motif_counts[..] {
            columns.extend(motifs::score_motifs(observed, random).as_flattened());
        }
    }

    /// Returns whether a selected metric needs the adjacency matrix, however large the graph is.
    pub(crate) fn needs_matrix(&self) -> bool {
        self.motif_size.is_some()
            || self.metrics.contains(&Metric::LocalEfficiency)
            || (!self.weighted && self.needs_shortest_paths())
            || (!self.weighted && self.metrics.contains(&Metric::SmallWorldness))
    }

    pub(crate) fn needs_shortest_paths(&self) -> bool {
        self.selects_any(&[
            Metric::PathLength,
            Metric::GlobalEfficiency,
            Metric::Betweenness,
        ])
    }

    pub(crate) fn selects_any(&self, metrics: &[Metric]) -> bool {
        metrics.iter().any(|metric| self.metrics.contains(metric))
    }

    #[inline(always)]
    fn append_selected_metrics(
        &self,
        graph: &Graph,
        columns: &mut Vec<f64>,
        node_rows: &mut Vec<Vec<f64>>,
    ) {
        // These results are shared between metrics. They stay empty unless one of those is selected.
        let (mut clustering, transitivity) =
            if self.selects_any(&[Metric::Clustering, Metric::Transitivity]) {
                let doubled_triangles = triangles::sum_triangles(graph, self.weighted);
                triangles::compute_clustering(graph, &doubled_triangles)
            } else {
                Default::default()
            };
        let (distances, mut weighted_betweenness) = if self.weighted && self.needs_shortest_paths()
        {
            let needs_betweenness = self.metrics.contains(&Metric::Betweenness);
            weighted_paths::compute_path_metrics(graph, needs_betweenness)
        } else if self.selects_any(&[Metric::PathLength, Metric::GlobalEfficiency]) {
            (paths::sum_distances(graph), Vec::new())
        } else {
            Default::default()
        };
        let (communities, modularity) = if self.selects_any(&Metric::OF_COMMUNITIES) {
            communities::find_communities(graph, self.weighted, self.signed_modularity, self.seed)
        } else {
            Default::default()
        };
        let mut roles = NodeRoles::default();
        if self.selects_any(&[Metric::Participation, Metric::WithinModuleZ]) {
            let adjacency = if self.weighted {
                graph.build_adjacency_list(|weight| weight)
            } else {
                graph.build_adjacency_list(|_| 1.0)
            };
            roles = compute_node_roles(&adjacency, &communities);
        }

        let ordered_pair_count = 2.0 * count_pairs(graph.node_count()) as f64;
        for metric in &self.metrics {
            match metric {
                Metric::Components => columns.push(graph.count_components() as f64),
                Metric::Clustering => {
                    columns.push(clustering.iter().sum::<f64>() / graph.node_count() as f64);
                    node_rows.push(take(&mut clustering));
                }
                Metric::Transitivity => columns.push(transitivity),
                Metric::PathLength => {
                    columns.push(distances.sum / distances.pair_count);
                    columns.push(distances.pair_count / ordered_pair_count);
                }
                Metric::GlobalEfficiency => {
                    columns.push(distances.sum_of_inverses / ordered_pair_count)
                }
                Metric::LocalEfficiency => columns.push(paths::compute_local_efficiency(graph)),
                Metric::Assortativity => columns.push(graph.compute_assortativity()),
                Metric::Modularity => {
                    columns.push(modularity);
                    node_rows.push(communities.iter().map(|&label| label as f64).collect());
                }
                Metric::Betweenness if self.weighted => {
                    node_rows.push(take(&mut weighted_betweenness))
                }
                Metric::Betweenness => node_rows.push(paths::compute_betweenness(graph)),
                Metric::Participation => {
                    let sum: f64 = roles.participation.iter().sum();
                    columns.push(sum / graph.node_count() as f64);
                    node_rows.push(take(&mut roles.participation));
                }
                Metric::WithinModuleZ => node_rows.push(take(&mut roles.within_module_z)),
                // The caller appends these.
                Metric::RichClub | Metric::SmallWorldness => {}
            }
        }
    }
}
