//! Networks whose lists are in temporary files, against the same networks in memory.

use std::cell::Cell;
use std::io;

use corral_common::{Sign, count_pairs};
use corral_network::{
    Edge, EdgeCriterion, EdgeRule, Metric, MetricOptions, Network, SpillList, TileDetails,
    TileMerger, Workspace,
};
use corral_simd::Isa;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

const BLOCK_CHANNELS: u32 = 16;

/// A random matrix with many equal values, and a rule and metrics to apply to it.
struct RandomCase {
    node_count: usize,
    correlations: Vec<f32>,
    rule: EdgeRule,
    options: MetricOptions,
}

impl RandomCase {
    fn new(seed: u64) -> Self {
        let mut rng = SmallRng::seed_from_u64(seed);
        let node_count = rng.random_range(2..120);
        let level_count = [3, 50, 1_000_000][rng.random_range(0..3)];
        let correlations = (0..count_pairs(node_count))
            .map(|_| rng.random_range(-level_count..level_count) as f32 / level_count as f32)
            .collect();
        let criterion = if rng.random() {
            EdgeCriterion::Density(rng.random())
        } else {
            EdgeCriterion::Threshold(rng.random())
        };
        Self {
            node_count,
            correlations,
            rule: EdgeRule {
                criterion,
                sign: Sign::Both,
                fdr: None,
                alpha: None,
            },
            options: MetricOptions {
                metrics: Metric::parse_selection("all")
                    .unwrap()
                    .into_iter()
                    .collect(),
                weighted: rng.random(),
                signed_modularity: seed.is_multiple_of(2),
                motif_size: Some(3),
                random_graph_count: 2,
                seed,
            },
        }
    }

    fn build_network(&self, rule: EdgeRule) -> Network {
        let mut network = Network::default();
        rule.build_network(
            &self.correlations,
            &[],
            self.node_count,
            &mut network,
            select_isa(),
        );
        network
    }

    /// Divides the candidates for edges into tiles, and merges those.
    fn merge_tiles<'a>(&self, workspace: &'a Workspace<'a>) -> SpillList<'a, Edge> {
        let criterion = match self.rule.criterion {
            EdgeCriterion::Density(_) => EdgeCriterion::Threshold(0.0),
            threshold => threshold,
        };
        let candidates = self.build_network(EdgeRule {
            criterion,
            ..self.rule
        });
        let block_count = (self.node_count as u32).div_ceil(BLOCK_CHANNELS);
        let mut merger = TileMerger::new(workspace);
        for row in 0..block_count {
            for column in row..block_count {
                let mut edges = candidates.edges.clone();
                edges.retain(|edge| {
                    edge.endpoints.map(|channel| channel / BLOCK_CHANNELS) == [row, column]
                });
                merger.add_tile(&edges, &TileDetails::default(), row == column);
            }
        }
        merger.into_edges(&self.rule, &candidates.means).edges
    }

    fn compute_metric_bytes(&self, means: &[f32], edges: &SpillList<Edge>) -> Vec<u8> {
        let metrics = self.options.compute_metrics(means, edges, select_isa());
        [
            bytemuck::cast_slice(&metrics.columns),
            bytemuck::cast_slice(&metrics.node_values),
            bytemuck::cast_slice(&metrics.rich_club),
        ]
        .concat()
    }
}

fn select_isa() -> Isa {
    Isa::select_by_name(None).unwrap()
}

#[test]
fn spilled_tiles_give_the_same_edges_and_metrics_as_a_matrix_in_memory() {
    for seed in 0..40 {
        let case = RandomCase::new(seed);
        let Network { means, edges } = case.build_network(case.rule);
        let memory_workspace =
            Workspace::new(&|| panic!("a small network needs no file"), &|| false);
        let expected =
            case.compute_metric_bytes(&means, &SpillList::from_items(&edges, &memory_workspace));

        let mut workspace = Workspace::new(&tempfile::tempfile, &|| false);
        workspace.max_list_bytes = [0, 200, 5000][seed as usize % 3];
        let merged = case.merge_tiles(&workspace);
        assert_eq!(
            Vec::from_iter(merged.iter_chunks()).concat(),
            edges,
            "seed {seed}"
        );
        assert!(
            case.compute_metric_bytes(&means, &merged) == expected,
            "seed {seed}"
        );
        workspace.into_result().unwrap();
    }
}

#[test]
fn failure_of_any_temporary_file_is_reported() {
    let mut case = RandomCase::new(1);
    case.rule.criterion = EdgeCriterion::Density(0.5);
    let means = case.build_network(case.rule).means;
    for failing_index in 0..40 {
        case.options.weighted = failing_index % 2 == 0;
        let file_count = Cell::new(0);
        let create_file = || {
            if file_count.replace(file_count.get() + 1) == failing_index {
                return Err(io::ErrorKind::StorageFull.into());
            }
            tempfile::tempfile()
        };
        let mut workspace = Workspace::new(&create_file, &|| false);
        workspace.max_list_bytes = 200;
        case.compute_metric_bytes(&means, &case.merge_tiles(&workspace));
        assert_eq!(
            workspace.into_result().is_err(),
            file_count.get() > failing_index
        );
    }
}
