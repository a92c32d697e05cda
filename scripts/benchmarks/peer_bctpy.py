"""Graph metrics by bctpy, on one core: `peer_bctpy.py NAME RUN_DIRECTORY [--weighted]`."""

import sys
from collections.abc import Callable
from typing import Any

import bct
import numpy as np

DENSITY = 0.1
RANDOM_GRAPH_COUNT = 10
SWAPS_PER_EDGE = 10


def select_edges(triangle: Any, is_signed: bool, is_weighted: bool) -> Any:
    """Returns the weight matrix of the strongest pairs in `triangle`."""
    node_count = round((2 * len(triangle)) ** 0.5 + 0.5)
    matrix = np.zeros((node_count, node_count))
    matrix[np.triu_indices(node_count, 1)] = triangle if is_signed else np.maximum(triangle, 0)
    matrix += matrix.T
    magnitudes = bct.threshold_proportional(abs(matrix), DENSITY)
    return np.sign(matrix) * (magnitudes if is_weighted else magnitudes > 0)


def compute_node_roles(weights: Any, _is_weighted: bool) -> Any:
    communities, _ = bct.community_louvain(weights, seed=0)
    return bct.participation_coef(weights, communities), bct.module_degree_zscore(weights, communities)


def compute_rich_club(weights: Any, is_weighted: bool) -> Any:
    return bct.rich_club_wu(weights) if is_weighted else bct.rich_club_bu(weights)


def compute_signed_modularity(weights: Any, _is_weighted: bool) -> Any:
    return bct.community_louvain(weights, B="negative_asym", seed=0)


def compute_small_worldness(weights: Any, is_weighted: bool) -> Any:
    def measure_graph(graph: Any) -> tuple[float, float]:
        clustering = bct.clustering_coef_wu(graph) if is_weighted else bct.clustering_coef_bu(graph)
        distances = bct.distance_wei(bct.invert(graph))[0] if is_weighted else bct.distance_bin(graph)
        return clustering.mean(), bct.charpath(distances, include_infinite=False)[0]

    random_graphs = [bct.randmio_und(weights, SWAPS_PER_EDGE, seed)[0] for seed in range(RANDOM_GRAPH_COUNT)]
    random_means = np.mean([measure_graph(graph) for graph in random_graphs], axis=0)
    clustering_ratio, path_length_ratio = measure_graph(weights) / random_means
    return clustering_ratio / path_length_ratio


PEERS: dict[str, Callable[[Any, bool], Any]] = {
    "roles": compute_node_roles,
    "rich-club": compute_rich_club,
    "signed": compute_signed_modularity,
    "small-world": compute_small_worldness,
}


def main() -> None:
    name, run_directory, *flags = sys.argv[1:]
    is_weighted = "--weighted" in flags
    for triangle in np.load(f"{run_directory}/correlations.npy"):
        PEERS[name](select_edges(triangle, name == "signed", is_weighted), is_weighted)


if __name__ == "__main__":
    main()
