//! Small graphs with closed-form metrics, and random graphs against brute force.

use std::collections::BTreeMap;

use corral_common::{Sign, count_pairs, iterate_pairs};
use corral_network::{
    Edge, EdgeCriterion, EdgeRule, Metric, MetricOptions, Network, SpillList, Workspace,
};
use corral_simd::Isa;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn build_network(
    r: &[f32],
    node_count: usize,
    criterion: EdgeCriterion,
    sign: Sign,
    isa: Isa,
) -> Network {
    let mut network = Network::default();
    EdgeRule {
        criterion,
        sign,
        fdr: None,
        alpha: None,
    }
    .build_network(r, &[], node_count, &mut network, isa);
    network
}

/// Computes every metric with edges where |r| > 0.3. A column maps to one value, `node_NAME` to a
/// value for each node, and `rich_club` to one for each degree.
fn measure_matrix(
    r: &[f32],
    node_count: usize,
    weighted: bool,
    motif_size: u8,
    isa: Isa,
) -> BTreeMap<String, Vec<f64>> {
    let metrics = Metric::parse_selection("all")
        .unwrap()
        .into_iter()
        .collect();
    let options = MetricOptions {
        metrics,
        weighted,
        signed_modularity: true,
        motif_size: Some(motif_size),
        random_graph_count: if node_count <= 20 { 20 } else { 2 },
        seed: 1,
    };
    let network = build_network(
        r,
        node_count,
        EdgeCriterion::Threshold(0.3),
        Sign::Both,
        isa,
    );
    let workspace = Workspace::new(&tempfile::tempfile, &|| false);
    let edges = SpillList::from_items(&network.edges, &workspace);
    let metric_values = options.compute_metrics(&network.means, &edges, isa);
    let name_node_row = |(name, values): (&str, &[f32])| {
        (
            format!("node_{name}"),
            values.iter().map(|&value| value.into()).collect(),
        )
    };
    let columns = options
        .list_column_names()
        .into_iter()
        .zip(metric_values.columns.iter().map(|&value| vec![value]));
    let rich_club = metric_values.rich_club.iter().map(|&value| value.into());
    columns
        .chain([("rich_club".to_owned(), rich_club.collect())])
        .chain(
            options
                .list_node_value_names()
                .into_iter()
                .zip(metric_values.node_values.chunks(node_count))
                .map(name_node_row),
        )
        .collect()
}

/// Computes every metric of a graph in which each edge has a correlation of 0.5.
fn measure_graph(
    node_count: usize,
    edges: &[[usize; 2]],
    weighted: bool,
) -> BTreeMap<String, Vec<f64>> {
    let r: Vec<f32> = iterate_pairs(node_count)
        .map(|pair| if edges.contains(&pair) { 0.5 } else { 0.0 })
        .collect();
    measure_matrix(&r, node_count, weighted, 4, Isa::detect_fastest())
}

#[track_caller]
fn assert_metric(actual: &BTreeMap<String, Vec<f64>>, name: &str, expected: &[f64]) {
    let is_close =
        |(a, b): (&f64, &f64)| (a - b).abs() <= 1e-6 * b.abs().max(1.0) || a.is_nan() && b.is_nan();
    assert!(
        actual[name].len() == expected.len() && actual[name].iter().zip(expected).all(is_close),
        "{name} is {:?}, expected {expected:?}",
        actual[name]
    );
}

#[test]
fn node_with_one_neighbour_has_clustering_zero() {
    let actual = measure_graph(4, &[[0, 1], [0, 2], [1, 2], [2, 3]], false);
    assert_metric(&actual, "clustering", &[7.0 / 12.0]);
    assert_metric(&actual, "transitivity", &[0.6]);
    assert_metric(&actual, "motif_tailed_triangle", &[1.0]);
}

#[test]
fn weighted_clustering_is_not_rescaled() {
    let actual = measure_graph(3, &[[0, 1], [0, 2], [1, 2]], true);
    assert_metric(&actual, "clustering", &[0.5]);
    assert_metric(&actual, "path_length", &[2.0]);
}

#[test]
fn path_length_averages_over_connected_pairs() {
    let actual = measure_graph(4, &[[0, 1], [1, 2]], false);
    assert_metric(&actual, "path_length", &[4.0 / 3.0]);
    assert_metric(&actual, "reachable", &[0.5]);
    assert_metric(&actual, "global_efficiency", &[5.0 / 12.0]);
    assert_metric(&actual, "components", &[2.0]);
    assert_metric(&actual, "node_betweenness", &[0.0, 1.0, 0.0, 0.0]);
}

#[test]
fn empty_and_complete_graphs_match_closed_forms() {
    let empty = measure_graph(5, &[], false);
    let complete = measure_graph(5, &iterate_pairs(5).collect::<Vec<_>>(), false);
    for (name, empty_value, complete_value) in [
        ("density", 0.0, 1.0),
        ("components", 5.0, 1.0),
        ("clustering", 0.0, 1.0),
        ("transitivity", f64::NAN, 1.0),
        ("path_length", f64::NAN, 1.0),
        ("global_efficiency", 0.0, 1.0),
        ("local_efficiency", 0.0, 1.0),
        ("assortativity", f64::NAN, f64::NAN),
        ("modularity", f64::NAN, 0.0),
        ("participation", 0.0, 0.0),
        ("small_worldness", f64::NAN, 1.0),
        ("efficiency_ratio", f64::NAN, 1.0),
        ("motif_clique", 0.0, 5.0),
        ("motif_clique_z", f64::NAN, f64::NAN),
    ] {
        assert_metric(&empty, name, &[empty_value]);
        assert_metric(&complete, name, &[complete_value]);
    }
}

#[test]
fn channel_with_only_nan_is_not_a_node() {
    let actual = measure_matrix(
        &[f32::NAN, 0.9, f32::NAN],
        3,
        false,
        3,
        Isa::detect_fastest(),
    );
    assert_metric(&actual, "nodes", &[2.0]);
    assert_metric(&actual, "density", &[1.0]);
    assert_metric(&actual, "node_degree", &[1.0, f64::NAN, 1.0]);
    assert_metric(&actual, "node_mean_r", &[0.9, f64::NAN, 0.9]);
    assert_metric(
        &measure_matrix(&[f32::NAN], 2, true, 4, Isa::detect_fastest()),
        "components",
        &[0.0],
    );
}

#[test]
fn joined_cliques_are_communities_and_have_more_triangles_than_chance() {
    let edges: Vec<_> = iterate_pairs(18)
        .filter(|&[i, j]| i / 6 == j / 6 || j == i + 1)
        .collect();
    let actual = measure_graph(18, &edges, false);
    assert_metric(
        &actual,
        "node_community",
        &(0..18).map(|node| f64::from(node / 6)).collect::<Vec<_>>(),
    );
    assert_metric(
        &actual,
        "modularity",
        &[45.0 / 47.0 - (31.0 * 31.0 * 2.0 + 32.0 * 32.0) / (94.0 * 94.0)],
    );
    assert!(
        actual["motif_clique_z"][0] > 10.0 && actual["motif_path_z"][0] < -5.0,
        "{actual:?}"
    );
}

#[test]
fn nodes_of_a_bridge_have_participation_and_hubs_have_a_high_z_score() {
    // A clique of four, whose node 3 is joined to the centre of a star with three leaves.
    let mut edges: Vec<_> = iterate_pairs(4).collect();
    edges.extend([[3, 4], [4, 5], [4, 6], [4, 7]]);
    let hub_z = 3_f64.sqrt();
    let leaf_z = -1.0 / hub_z;
    for weighted in [false, true] {
        let actual = measure_graph(9, &edges, weighted);
        let participation = [0.0, 0.0, 0.0, 0.375, 0.375, 0.0, 0.0, 0.0, 0.0];
        assert_metric(&actual, "node_participation", &participation);
        assert_metric(&actual, "participation", &[0.75 / 9.0]);
        let z_scores = [0.0, 0.0, 0.0, 0.0, hub_z, leaf_z, leaf_z, leaf_z, 0.0];
        assert_metric(&actual, "node_within_module_z", &z_scores);
    }
}

#[test]
fn rich_club_is_the_density_or_the_weight_fraction_above_each_degree() {
    // A triangle with one pendant node, whose edge is the strongest.
    let r = [0.5, 0.5, 0.0, 0.5, 0.0, 1.0];
    let measure = |weighted| measure_matrix(&r, 4, weighted, 3, Isa::detect_fastest());
    assert_metric(
        &measure(false),
        "rich_club",
        &[4.0 / 6.0, 1.0, f64::NAN, f64::NAN],
    );
    assert_metric(
        &measure(true),
        "rich_club",
        &[1.0, 0.75, f64::NAN, f64::NAN],
    );
}

#[test]
fn anticorrelated_modules_are_separate_communities() {
    // The second matrix has no positive edge, so no node has an edge to its own community.
    for (internal_r, expected_modularity) in [(0.5, 0.5 + 0.5 * 16.0 / 28.0), (0.0, 0.5)] {
        let r: Vec<f32> = iterate_pairs(8)
            .map(|[i, j]| if i / 4 == j / 4 { internal_r } else { -0.5 })
            .collect();
        for weighted in [false, true] {
            let actual = measure_matrix(&r, 8, weighted, 3, Isa::detect_fastest());
            assert_metric(&actual, "node_community", &[[0.0; 4], [1.0; 4]].concat());
            assert_metric(&actual, "modularity", &[expected_modularity]);
        }
    }
}

#[test]
fn small_worldness_of_separate_triangles_matches_the_enumerated_null_model() {
    // Of the 70 graphs in which six nodes have degree 2, 10 are two triangles and 60 are a cycle.
    let edges = [[0, 1], [0, 2], [1, 2], [3, 4], [3, 5], [4, 5]]
        .map(|endpoints| Edge { endpoints, r: 0.5 });
    let path_length_ratio = 7.0 / (1.0 + 6.0 * 1.8);
    let expected = [
        7.0 / path_length_ratio,
        7.0,
        path_length_ratio,
        7.0 * 6.0 / (6.0 + 6.0 * 10.0),
    ];
    for weighted in [false, true] {
        let options = MetricOptions {
            metrics: [Metric::SmallWorldness].into(),
            weighted,
            signed_modularity: false,
            motif_size: None,
            random_graph_count: 10_000,
            seed: 1,
        };
        let workspace = Workspace::new(&tempfile::tempfile, &|| false);
        let edges = SpillList::from_items(&edges[..], &workspace);
        // The seventh node is isolated, which changes no ratio.
        let actual = options.compute_metrics(&[0.0; 7], &edges, Isa::detect_fastest());
        assert_eq!(actual.columns[3..].len(), expected.len());
        for (actual, expected) in actual.columns[3..].iter().zip(expected) {
            // The relative standard error of the clustering ratio is 2.5%.
            assert!(
                (actual / expected - 1.0).abs() < 0.075,
                "{actual}, expected {expected}"
            );
        }
    }
}

#[test]
fn threshold_is_exclusive_and_edge_count_rounds_half_up() {
    let count_edges = |r: &[f32], node_count, criterion| {
        build_network(
            r,
            node_count,
            criterion,
            Sign::Positive,
            Isa::detect_fastest(),
        )
        .edges
        .len()
    };
    assert_eq!(count_edges(&[0.3], 2, EdgeCriterion::Threshold(0.3)), 0);
    assert_eq!(
        [0.25, 0.35, 0.0, 1.0].map(|density| count_edges(
            &[0.5; 10],
            5,
            EdgeCriterion::Density(density)
        )),
        [3, 4, 0, 10]
    );
}

#[test]
fn false_discovery_rate_steps_up() {
    let rule = EdgeRule {
        criterion: EdgeCriterion::Threshold(0.0),
        sign: Sign::Positive,
        fdr: Some(0.05),
        alpha: None,
    };
    let mut network = Network::default();
    // With five tests, the limits are 0.01 to 0.05. The third smallest p-value passes its limit, so
    // the two smaller ones are accepted too.
    rule.build_network(
        &[0.5; 6],
        &[0.9, 0.03, f32::NAN, 0.025, 0.045, 0.02],
        4,
        &mut network,
        Isa::detect_fastest(),
    );
    assert_eq!(
        network
            .edges
            .iter()
            .map(|edge| edge.endpoints)
            .collect::<Vec<_>>(),
        [[0, 2], [1, 2], [2, 3]]
    );
}

/// Generates a node count and a matrix whose values are multiples of 0.1, so that many are tied.
fn generate_matrices(node_limit: usize) -> impl Strategy<Value = (usize, Vec<f32>)> {
    (2..node_limit, -10..4, 4..=10).prop_flat_map(|(node_count, low, high)| {
        (
            Just(node_count),
            proptest::collection::vec(
                (low..=high).prop_map(|tenths| tenths as f32 / 10.0),
                count_pairs(node_count),
            ),
        )
    })
}

/// Returns the distance and the number of shortest paths for each pair, by Floyd-Warshall.
fn find_shortest_paths(lengths: &[Vec<f64>]) -> Vec<Vec<(f64, f64)>> {
    let mut paths: Vec<Vec<_>> = lengths
        .iter()
        .map(|row| row.iter().map(|&length| (length, 1.0)).collect())
        .collect();
    for via in 0..paths.len() {
        for [i, j] in iterate_pairs(paths.len()).filter(|pair| !pair.contains(&via)) {
            let length = paths[i][via].0 + paths[via][j].0;
            let path_count = paths[i][via].1 * paths[via][j].1;
            if (length - paths[i][j].0).abs() < 1e-9 {
                paths[i][j].1 += path_count;
            } else if length < paths[i][j].0 {
                paths[i][j] = (length, path_count);
            }
            paths[j][i] = paths[i][j];
        }
    }
    paths
}

/// Returns the square matrix of `value(weight)`, where a pair that is not an edge has weight 0.
fn build_square_matrix(r: &[f32], node_count: usize, value: impl Fn(f64) -> f64) -> Vec<Vec<f64>> {
    let mut matrix = vec![vec![value(0.0); node_count]; node_count];
    for ([i, j], &r) in iterate_pairs(node_count)
        .zip(r)
        .filter(|&(_, &r)| r.abs() > 0.3)
    {
        matrix[i][j] = value(r.abs().into());
        matrix[j][i] = matrix[i][j];
    }
    matrix
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn density_keeps_strongest_pairs_and_breaks_ties_by_index(
        (node_count, r) in generate_matrices(300),
        percent in 0..=100_usize,
        sign_index in 0..3_usize,
    ) {
        let strength = |pair: usize| [r[pair], -r[pair], r[pair].abs()][sign_index];
        let mut expected: Vec<usize> = (0..r.len()).filter(|&pair| strength(pair) > 0.0).collect();
        expected.sort_by(|&a, &b| strength(b).total_cmp(&strength(a)));
        expected.truncate((percent * r.len() + 50) / 100);
        expected.sort_unstable();

        let sign = [Sign::Positive, Sign::Negative, Sign::Both][sign_index];
        let criterion = EdgeCriterion::Density(percent as f64 / 100.0);
        let edges = build_network(&r, node_count, criterion, sign, Isa::detect_fastest()).edges;
        assert_eq!(edges.len(), expected.len());
        for (edge, pair) in edges.iter().zip(expected) {
            assert_eq!(edge.pair_index(node_count), pair);
            assert_eq!(edge.r, r[pair]);
        }
    }

    #[test]
    fn path_metrics_match_floyd_warshall((node_count, r) in generate_matrices(80), weighted: bool) {
        let actual = measure_matrix(&r, node_count, weighted, 3, Isa::detect_fastest());
        let edge_length = |weight: f64| 1.0 / if weighted { weight } else { weight.ceil() };
        let paths = find_shortest_paths(&build_square_matrix(&r, node_count, edge_length));
        let distance = |i: usize, j: usize| paths[i][j].0;
        let path_count = |i: usize, j: usize| paths[i][j].1;

        let finite_distances: Vec<f64> = iterate_pairs(node_count)
            .map(|[i, j]| distance(i, j))
            .filter(|distance| distance.is_finite())
            .collect();
        let mean_distance = finite_distances.iter().sum::<f64>() / finite_distances.len() as f64;
        assert_metric(&actual, "path_length", &[mean_distance]);
        let sum_of_inverses: f64 = finite_distances.iter().map(|distance| 1.0 / distance).sum();
        assert_metric(&actual, "global_efficiency", &[sum_of_inverses / r.len() as f64]);

        let mut betweenness = vec![0.0; node_count];
        for (via, total) in betweenness.iter_mut().enumerate() {
            for [i, j] in iterate_pairs(node_count).filter(|pair| !pair.contains(&via)) {
                if (distance(i, via) + distance(via, j) - distance(i, j)).abs() < 1e-9 {
                    *total += path_count(i, via) * path_count(via, j) / path_count(i, j);
                }
            }
        }
        assert_metric(&actual, "node_betweenness", &betweenness);
    }

    #[test]
    fn modularity_is_that_of_the_communities_by_the_signed_definition(
        (node_count, r) in generate_matrices(40),
        weighted: bool,
    ) {
        let actual = measure_matrix(&r, node_count, weighted, 3, Isa::detect_fastest());
        let communities = &actual["node_community"];
        // For each sign, the total weight and the unnormalised modularity.
        let [positive, negative] = [1.0, -1.0].map(|sign: f32| {
            let r: Vec<f32> = r.iter().map(|&r| (sign * r).max(0.0)).collect();
            let get_weight = |weight: f64| if weighted { weight } else { weight.ceil() };
            let weights = build_square_matrix(&r, node_count, get_weight);
            let strengths: Vec<f64> = weights.iter().map(|row| row.iter().sum()).collect();
            let total = strengths.iter().sum::<f64>().max(f64::MIN_POSITIVE);
            let mut excess = 0.0;
            for i in 0..node_count {
                for j in (0..node_count).filter(|&j| communities[i] == communities[j]) {
                    excess += weights[i][j] - strengths[i] * strengths[j] / total;
                }
            }
            (total, excess)
        });
        prop_assume!(actual["edges"][0] > 0.0);
        let expected = positive.1 / positive.0 - negative.1 / (positive.0 + negative.0);
        assert_metric(&actual, "modularity", &[expected]);
    }

    #[test]
    fn motif_counts_match_exhaustive_enumeration((node_count, r) in generate_matrices(72)) {
        let actual = measure_matrix(&r, node_count, false, 4, Isa::detect_fastest());
        let adjacency = build_square_matrix(&r, node_count, f64::ceil);
        // The sorted degrees identify a connected graph of four nodes.
        let mut counts = BTreeMap::new();
        for [a, b] in iterate_pairs(node_count) {
            for [c, d] in iterate_pairs(node_count - b - 1) {
                let subgraph = [a, b, b + 1 + c, b + 1 + d];
                let mut degrees = subgraph.map(|node| {
                    subgraph.iter().map(|&other| adjacency[node][other] as u8).sum::<u8>()
                });
                degrees.sort_unstable();
                *counts.entry(degrees).or_insert(0.0) += 1.0;
            }
        }
        for (name, degrees) in [
            ("star", [1, 1, 1, 3]),
            ("path", [1, 1, 2, 2]),
            ("tailed_triangle", [1, 2, 2, 3]),
            ("cycle", [2, 2, 2, 2]),
            ("diamond", [2, 2, 3, 3]),
            ("clique", [3, 3, 3, 3]),
        ] {
            let expected = counts.get(&degrees).copied().unwrap_or(0.0);
            assert_metric(&actual, &format!("motif_{name}"), &[expected]);
        }
    }

    #[test]
    fn every_instruction_set_gives_same_bits(
        (node_count, r) in generate_matrices(70),
        weighted: bool,
    ) {
        let compute_bits = |isa| -> Vec<u64> {
            let metrics = measure_matrix(&r, node_count, weighted, 3, isa);
            metrics.into_values().flatten().map(f64::to_bits).collect()
        };
        let expected = compute_bits(Isa::detect_fastest());
        for isa in Isa::list_available() {
            assert_eq!(compute_bits(isa), expected);
        }
    }
}
