"""Compares every graph metric with bctpy, igraph and networkx."""

import random
import warnings
from pathlib import Path

import bct
import igraph
import networkx as nx
import numpy as np
import pandas as pd

from common import assert_close, run_corral, unpack_triangle

warnings.simplefilter("ignore")
random.seed(0)  # igraph and networkx use this generator.
CHANNEL_COUNT = 75
# Each rule maps a correlation matrix to signed edge weights.
EDGE_RULES = {
    "--threshold 0.3": lambda r: r * (r > np.float32(0.3)),
    "--threshold 0.1 --sign negative": lambda r: -r * (-r > np.float32(0.1)),
    "--threshold 0.4 --sign both": lambda r: r * (abs(r) > np.float32(0.4)),
    "--density 0.1": lambda r: bct.threshold_proportional(r * (r > 0), 0.1),
}
# igraph's isomorphism class of each connected motif, by motif size.
MOTIF_CLASSES = {
    3: {"path": 2, "triangle": 3},
    4: {"star": 4, "path": 6, "tailed_triangle": 7, "cycle": 8, "diamond": 9, "clique": 10},
}


def generate_samples():
    """Returns six windows of 300 samples, from uncoupled to complete. Channel 11 is constant in two."""
    rng = np.random.default_rng(0)
    coupling = np.repeat([0, 0.3, 0.5, 0.8, 1.5, 9], 300)[:, None]
    mixing = rng.normal(0.4, 0.6, (5, CHANNEL_COUNT)) * (rng.random((5, CHANNEL_COUNT)) < 0.4)
    noise = rng.normal(size=(1800, CHANNEL_COUNT))
    sources = rng.normal(size=(1800, 5))
    samples = noise + coupling * (sources @ mixing)
    samples[1500:] += 99 * rng.normal(size=(300, 1))
    samples[600:1200, 11] = 3
    return samples


def compute_signed_modularity(weights, communities):
    """Also asserts that `communities` are nearly as good as bctpy's."""
    _, modularity = bct.modularity_und_sign(weights, communities, "sta")
    _, louvain_modularity = bct.community_louvain(weights, B="negative_asym", seed=0)
    assert modularity > louvain_modularity - 0.04, (modularity, louvain_modularity)
    return modularity


def compute_rich_club(weights, is_weighted):
    """Returns the coefficient of the nodes whose degree exceeds k, for each k below the channel count."""
    degrees = bct.degrees_und(weights)
    if is_weighted:
        coefficients = bct.rich_club_wu(weights, CHANNEL_COUNT)
        # bctpy gives NaN for a club of all nodes.
        coefficients[: int(degrees.min())] = 1
        return coefficients
    # bctpy starts at k = 1.
    adjacency = (weights > 0).astype(float)
    connected_count = np.count_nonzero(degrees)
    first = adjacency.sum() / (connected_count * (connected_count - 1))
    return [first, *bct.rich_club_bu(adjacency, CHANNEL_COUNT - 1)[0]]


def compute_expected_metrics(signed_weights, is_weighted, motif_size, communities):
    """Returns the graph metrics and the node metrics, for corral's `communities`."""
    weights = abs(signed_weights)
    node_count = len(weights)
    adjacency = (weights > 0).astype(float)
    has_edges = adjacency.any()
    effective_weights = weights if is_weighted else adjacency
    graph = igraph.Graph.Weighted_Adjacency(effective_weights, "undirected")
    networkx_graph = nx.from_numpy_array(effective_weights)
    edge_lengths = [1 / weight for weight in graph.es["weight"]] if has_edges else None
    clustering = bct.clustering_coef_wu(weights) if is_weighted else bct.clustering_coef_bu(adjacency)
    community_members = [np.flatnonzero(communities == label) for label in np.unique(communities)]
    graph_metrics = {
        "nodes": node_count,
        "edges": graph.ecount(),
        "density": bct.density_und(adjacency)[0],
        "components": nx.number_connected_components(networkx_graph),
        "clustering": clustering.mean(),
        "transitivity": bct.transitivity_wu(weights) if is_weighted else bct.transitivity_bu(adjacency),
        "path_length": graph.average_path_length(weights=edge_lengths),
        "reachable": (np.isfinite(graph.distances()).sum() - node_count) / (node_count * (node_count - 1)),
        "global_efficiency": bct.efficiency_wei(weights) if is_weighted else bct.efficiency_bin(adjacency),
        "local_efficiency": bct.efficiency_bin(adjacency, local=True).mean(),
        "assortativity": graph.assortativity_degree(),
        "modularity": nx.community.modularity(networkx_graph, community_members) if has_edges else np.nan,
    }
    motif_counts = graph.motifs_randesu(motif_size)
    for name, motif_class in MOTIF_CLASSES[motif_size].items():
        graph_metrics[f"motif_{name}"] = motif_counts[motif_class]
    if (signed_weights < 0).any():
        graph_metrics["modularity"] = compute_signed_modularity(
            np.sign(signed_weights) * effective_weights, communities
        )
    elif has_edges:
        # corral's communities must be nearly as good as igraph's.
        igraph_modularity = graph.community_multilevel(weights="weight").modularity
        assert graph_metrics["modularity"] > igraph_modularity - 0.04
    node_metrics = {
        "degree": bct.degrees_und(weights),
        "strength": bct.strengths_und(weights),
        "clustering": clustering,
        "betweenness": graph.betweenness(weights=edge_lengths),
        "participation": bct.participation_coef(effective_weights, communities),
        "within_module_z": bct.module_degree_zscore(effective_weights, communities),
    }
    graph_metrics["participation"] = node_metrics["participation"].mean()
    return graph_metrics, node_metrics


def check_edges_and_metrics(rule_flags, is_weighted, motif_size):
    flags = f"{rule_flags} --metrics all --motifs {motif_size} --random-graphs 0"
    if is_weighted:
        flags += " --weighted"
    run_corral(f"correlate in.npy --window 300 --step 300 {flags} --out out --force")
    metrics = pd.read_csv("out/metrics.csv")
    edges = np.load("out/edges.npy", mmap_mode="r")
    edge_offsets = np.load("out/edge_offsets.npy")
    triangles = np.load("out/correlations.npy")
    assert_close(np.load("out/mean.npy"), np.nanmean(triangles, axis=0))

    for window, triangle in enumerate(triangles):
        matrix = unpack_triangle(triangle)
        is_valid = np.isfinite(matrix).sum(axis=0) > 1
        valid_matrix = matrix[is_valid][:, is_valid]
        signed_weights = EDGE_RULES[rule_flags](valid_matrix).astype(float)
        expected_weights = abs(signed_weights)
        window_edges = edges[edge_offsets[window] : edge_offsets[window + 1]]
        actual_weights = np.zeros_like(matrix)
        actual_weights[window_edges["i"], window_edges["j"]] = abs(window_edges["r"])
        assert np.array_equal(actual_weights[is_valid][:, is_valid], np.triu(expected_weights))
        assert len(window_edges) == np.triu(expected_weights > 0).sum()

        communities = np.load("out/community.npy")[window][is_valid]
        graph_metrics, node_metrics = compute_expected_metrics(
            signed_weights, is_weighted, motif_size, communities
        )
        node_metrics["mean_r"] = valid_matrix.sum(axis=0) / (is_valid.sum() - 1)
        for name, expected in graph_metrics.items():
            assert_close(
                metrics[name][window], expected, f"{flags}: {name} in window {window}", tolerance=1e-9
            )
        for name, expected in node_metrics.items():
            actual = np.load(f"out/{name}.npy")[window]
            assert_close(actual[is_valid], expected, f"{flags}: {name} in window {window}")
            assert np.isnan(actual[~is_valid]).all()
        expected = compute_rich_club(expected_weights, is_weighted)
        assert_close(np.load("out/rich_club.npy")[window], expected, f"{flags}: rich club in window {window}")


def check_motif_z_scores_match_igraph_rewiring():
    """Both sides are estimates from 20,000 random graphs, with a sampling error of about 0.7%."""
    run_corral("correlate in.npy --density 0.06 --motifs 4 --random-graphs 20000 --out out --force")
    metrics = pd.read_csv("out/metrics.csv")
    edges = np.load("out/edges.npy")
    graph = igraph.Graph(CHANNEL_COUNT, list(zip(edges["i"], edges["j"], strict=True)))
    random_counts = []
    for _ in range(20000):
        graph.rewire(10 * len(edges))
        random_counts.append(graph.motifs_randesu(4))
    for name, motif_class in MOTIF_CLASSES[4].items():
        counts = np.array(random_counts)[:, motif_class]
        expected = (metrics[f"motif_{name}"][0] - counts.mean()) / counts.std(ddof=1)
        assert_close(metrics[f"motif_{name}_z"][0], expected, name, tolerance=0.2)


def measure_small_world_terms(weights):
    """Returns the clustering, the path length and the efficiency."""
    distances = np.array(igraph.Graph.Weighted_Adjacency(bct.invert(weights)).distances(weights="weight"))
    path_length, *_ = bct.charpath(distances, include_infinite=False)
    return bct.clustering_coef_wu(weights).mean(), path_length, bct.charpath(distances)[1]


def check_small_worldness_matches_bctpy_rewiring():
    """bctpy's means of 40 random graphs must be within four standard errors. The graph is disconnected."""
    random_graph_count = 40
    flags = "--pick 0-39 --density 0.12 --metrics small_worldness,reachable --random-graphs 1000"
    for weight_flag in ("", "--weighted"):
        run_corral(f"correlate in.npy --ranges ranges.csv {flags} {weight_flag} --out out --force")
        metrics = pd.read_csv("out/metrics.csv").iloc[0]
        assert metrics.reachable < 1
        edges = np.load("out/edges.npy")
        weights = np.zeros((40, 40))
        weights[edges["i"], edges["j"]] = edges["r"] if weight_flag else 1
        weights += weights.T
        random_terms = [
            measure_small_world_terms(bct.randmio_und(weights, 5, seed)[0])
            for seed in range(random_graph_count)
        ]
        ratios = metrics[["clustering_ratio", "path_length_ratio", "efficiency_ratio"]].to_numpy()
        errors = measure_small_world_terms(weights) / ratios - np.mean(random_terms, axis=0)
        standard_errors = np.std(random_terms, axis=0) / np.sqrt(random_graph_count)
        assert (abs(errors) < 4 * standard_errors).all(), (errors, standard_errors)
        assert_close(metrics.small_worldness, ratios[0] / ratios[1])


def main():
    np.save("in.npy", generate_samples())
    for rule_flags in EDGE_RULES:
        check_edges_and_metrics(rule_flags, is_weighted=False, motif_size=4)
        check_edges_and_metrics(rule_flags, is_weighted=True, motif_size=3)
    check_motif_z_scores_match_igraph_rewiring()
    Path("ranges.csv").write_text("1200,1500")
    check_small_worldness_matches_bctpy_rewiring()


main()
