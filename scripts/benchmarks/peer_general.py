"""What a scientist would write without corral, using every core: `peer_general.py NAME PATH`.

Import time is part of the measurement, so each function imports only the libraries that it uses.
"""

import os
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

WINDOW = 20_000
STEP = 10_000
SAMPLE_RATE = 25_000
CORE_COUNT = len(os.sched_getaffinity(0))


def read_table(path: str) -> None:
    import pandas as pd

    pd.read_csv(path, header=None)


def filter_and_correlate(path: str) -> None:
    from scipy import signal

    samples = np.load(path, mmap_mode="r")
    sample_count, channel_count = samples.shape
    sections = signal.butter(3, [300, 3000], "bandpass", fs=SAMPLE_RATE, output="sos")
    filtered = np.empty((channel_count, sample_count))

    def filter_four_channels(first_channel: int) -> None:
        channels = slice(first_channel, first_channel + 4)
        filtered[channels] = signal.sosfiltfilt(sections, samples[:, channels].T.astype("f8", order="C"))

    with ThreadPoolExecutor(CORE_COUNT) as executor:
        list(executor.map(filter_four_channels, range(0, channel_count, 4)))
    pairs = np.triu_indices(channel_count, 1)
    results = []
    for start in range(0, sample_count - WINDOW + 1, STEP):
        matrix = np.asarray(np.corrcoef(filtered[:, start : start + WINDOW]), "f4")
        results.append(matrix[pairs])
    np.save("out.npy", results)


def load_graphs(run_directory: str) -> Iterator[Any]:
    """Yields a graph of the strongest 10% of the pairs in each stored matrix."""
    import igraph

    matrices = np.load(f"{run_directory}/correlations.npy", mmap_mode="r")
    node_count = round((2 * matrices.shape[1]) ** 0.5 + 0.5)
    pairs = np.transpose(np.triu_indices(node_count, 1))
    for correlations in matrices:
        edge_count = len(correlations) // 10
        strongest = np.argpartition(-correlations, edge_count)[:edge_count]
        weights = correlations[strongest]
        attributes = {"r": weights.tolist(), "length": (1 / weights).tolist()}
        yield igraph.Graph(node_count, pairs[strongest], edge_attrs=attributes)


def compute_metrics(run_directory: str, is_weighted: bool) -> None:
    weight_attribute = "r" if is_weighted else None
    length_attribute = "length" if is_weighted else None
    for graph in load_graphs(run_directory):
        graph.transitivity_local_undirected(mode="zero", weights=weight_attribute)
        graph.harmonic_centrality(weights=length_attribute)
        graph.betweenness(weights=length_attribute)
        graph.community_multilevel(weights=weight_attribute)


def count_motifs(run_directory: str) -> None:
    for graph in load_graphs(run_directory):
        graph.motifs_randesu(4)


def standardise_columns(samples: Any) -> Any:
    """Returns a float32 copy whose columns have mean 0 and norm 1."""
    result = samples.astype("f4")
    result -= result.mean(axis=0)
    result /= np.sqrt(np.einsum("ij,ij->j", result, result))
    return result


def correlate_in_row_blocks(path: str) -> None:
    """Like `peers.py tuned` (float32 products, once per half window), but 1,024 matrix rows at a time."""
    samples = np.load(path, mmap_mode="r")
    channel_count = samples.shape[1]
    baseline = samples[:1000].mean(axis=0, dtype="f4")
    halves = [samples[start : start + STEP] - baseline for start in range(0, len(samples), STEP)]
    half_sums = np.array([half.sum(axis=0) for half in halves])
    half_squares = np.array([np.einsum("ij,ij->j", half, half) for half in halves])
    window_sums = half_sums[1:] + half_sums[:-1]
    window_scales = (half_squares[1:] + half_squares[:-1] - window_sums**2 / WINDOW) ** -0.5

    pair_count = channel_count * (channel_count - 1) // 2
    output = np.lib.format.open_memmap("out.npy", "w+", "f4", (len(window_sums), pair_count))
    first_pair = 0
    for first_channel in range(0, channel_count, 1024):
        rows = slice(first_channel, first_channel + 1024)
        columns = slice(first_channel, None)
        products = [half[:, rows].T @ half[:, columns] for half in halves]
        is_upper = ~np.tri(len(products[0]), channel_count - first_channel, dtype=bool)
        end_pair = first_pair + is_upper.sum()
        for window, (sums, scales) in enumerate(zip(window_sums, window_scales, strict=True)):
            scatter = products[window] + products[window + 1] - np.outer(sums[rows], sums[columns] / WINDOW)
            output[window, first_pair:end_pair] = (scatter * scales[rows, None] * scales[columns])[is_upper]
        first_pair = end_pair


def correlate_on_dask(path: str) -> None:
    """The float32 products of `peers.py tuned`, as a Dask task graph with one worker process per core."""
    from distributed import Client, as_completed

    def compute_moments(start: int) -> Any:
        samples = np.load(path, mmap_mode="r")
        half = samples[start : start + STEP] - samples[:1000].mean(axis=0, dtype="f4")
        return half.T @ half, half.sum(axis=0)

    def correlate_window(window: int, first_half: Any, second_half: Any) -> Any:
        first_products, first_sums = first_half
        second_products, second_sums = second_half
        sums = first_sums + second_sums
        scatter = first_products + second_products - np.outer(sums, sums / WINDOW)
        scales = np.diag(scatter) ** -0.5
        return window, (scatter * scales * scales[:, None])[~np.tri(len(scatter), dtype=bool)]

    sample_count, channel_count = np.load(path, mmap_mode="r").shape
    window_count = sample_count // STEP - 1
    pair_count = channel_count * (channel_count - 1) // 2
    output = np.lib.format.open_memmap("out.npy", "w+", "f4", (window_count, pair_count))
    loopback_options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
    }
    with Client(n_workers=CORE_COUNT, threads_per_worker=1, **loopback_options) as client:
        halves = client.map(compute_moments, range(0, sample_count - STEP + 1, STEP))
        # No variable holds the futures, so that Dask can free each result once it has been copied.
        completed = as_completed(
            client.map(correlate_window, range(window_count), halves, halves[1:]), with_results=True
        )
        for _, (window, correlations) in completed:
            output[window] = correlations


def threshold_voxel_pairs(path: str) -> None:
    """Saves the row, the column and r of every pair with r > 0.4."""
    from threadpoolctl import threadpool_limits

    series = np.ascontiguousarray(standardise_columns(np.load(path)).T)
    tile_size = 1000

    def find_edges(first_row: int) -> Any:
        edges = []
        tile = np.empty((tile_size, tile_size), "f4")
        row_series = series[first_row : first_row + tile_size]
        for first_column in range(first_row, len(series), tile_size):
            np.matmul(row_series, series[first_column : first_column + tile_size].T, out=tile)
            flat_indices = np.flatnonzero(tile > 0.4)
            rows, columns = np.divmod(flat_indices, tile_size)
            rows += first_row
            columns += first_column
            edges.append(np.array([rows, columns, tile.ravel()[flat_indices]])[:, rows < columns])
        return np.hstack(edges)

    with threadpool_limits(1), ThreadPoolExecutor(CORE_COUNT) as executor:
        np.save("out.npy", np.hstack(list(executor.map(find_edges, range(0, len(series), tile_size)))))


def correlate_regions(path: str) -> None:
    """Correlates every window of 60 samples, with a step of 1."""
    from threadpoolctl import threadpool_limits

    samples = np.load(path)
    window_length = 60
    upper_indices = np.flatnonzero(~np.tri(samples.shape[1], dtype=bool))
    output = np.empty((len(samples) - window_length + 1, len(upper_indices)), "f4")

    def correlate_windows(window_starts: Any) -> None:
        for start in window_starts:
            window = standardise_columns(samples[start : start + window_length])
            (window.T @ window).take(upper_indices, out=output[start], mode="clip")

    with threadpool_limits(1), ThreadPoolExecutor(CORE_COUNT) as executor:
        list(executor.map(correlate_windows, np.array_split(np.arange(len(output)), CORE_COUNT)))
    np.save("out.npy", output)


def time_elephant_sttc(path: str) -> None:
    """Times four pairs, since all would take hours, and writes the time per pair if every core were used."""
    import neo
    import pandas as pd
    from elephant.spike_train_correlation import spike_time_tiling_coefficient

    table = pd.read_csv(path)
    first_train, *other_trains = [
        neo.SpikeTrain(table["sample"][table.channel == channel] / SAMPLE_RATE, 600, "s")
        for channel in range(5)
    ]
    start_time = time.perf_counter()
    for train in other_trains:
        spike_time_tiling_coefficient(first_train, train)
    seconds_per_pair = (time.perf_counter() - start_time) / len(other_trains) / CORE_COUNT
    Path("seconds-per-pair").write_text(str(seconds_per_pair))


PEERS: dict[str, Callable[[str], None]] = {
    "read": read_table,
    "filter": filter_and_correlate,
    "blocked": correlate_in_row_blocks,
    "dask": correlate_on_dask,
    "voxels": threshold_voxel_pairs,
    "regions": correlate_regions,
    "elephant": time_elephant_sttc,
    "metrics": partial(compute_metrics, is_weighted=False),
    "weighted": partial(compute_metrics, is_weighted=True),
    "motifs": count_motifs,
}
if __name__ == "__main__":
    PEERS[sys.argv[1]](sys.argv[2])
