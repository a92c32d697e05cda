"""The axes of a run's arrays, and the tables that join those arrays with the windows and channels."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ._labelled import PAIR_AXIS, LabelledArrays, format_axis_names
from ._matrices import compute_pair_indices
from ._tables import Columns, restore_integers

if TYPE_CHECKING:
    from ._run import Run

NODE_ARRAYS = (
    "degree",
    "strength",
    "mean_r",
    "clustering",
    "community",
    "betweenness",
    "participation",
    "within_module_z",
)
ARRAY_AXES = {
    "correlations": ("window", PAIR_AXIS),
    "lags": ("window", PAIR_AXIS),
    "p_values": ("window", PAIR_AXIS),
    "mean": (PAIR_AXIS,),
    "spectra": ("window", "frequency_hz", PAIR_AXIS),
    "condition_means": ("condition_row", PAIR_AXIS),
    "rich_club": ("window", "rich_club_degree"),
    "series": ("sample", "channel"),
    "seed_series": ("sample",),
    "seed_map": ("window", "channel"),
}
# These are read through `read_edges`, or label an axis.
INDEX_ARRAYS = ("edges", "edge_offsets", "edge_lags", "series_samples")
# The column of an edge table that holds each array.
PAIR_COLUMNS = {"correlations": "r", "lags": "lag", "p_values": "p_value"}
# The columns of `windows.csv` that identify a window. Tables with several rows for a window repeat them.
WINDOW_KEYS = ("window", "start_s", "end_s", "label", "event", "condition", "event_time_s")


def list_pair_arrays() -> list[str]:
    """Return the names of the arrays whose last axis is the pairs."""
    return [name for name, axes in ARRAY_AXES.items() if PAIR_AXIS in axes]


def read_node_values(run: "Run") -> Columns:
    """Return the arrays of network values that have the shape (windows, channels)."""
    names = [name for name in NODE_ARRAYS if f"{name}.npy" in run.files]
    return {name: restore_integers(name, run._read_windows(name)) for name in names}


def read_edges(run: "Run", first_window: int, end_window: int) -> Columns:
    """Return the columns `window`, `i`, `j` and `r`, and the lags and p-values if the run has them."""
    if "edges.npy" not in run.files:
        pairs = read_pairs(run, first_window, end_window)
        is_edge = ~np.isnan(pairs["r"])
        return {heading: values[is_edge] for heading, values in pairs.items()}
    offsets = run.array("edge_offsets")[first_window : end_window + 1].astype(np.int64)
    edges = run.array("edges")[offsets[0] : offsets[-1]]
    windows = np.repeat(np.arange(first_window, end_window), np.diff(offsets))
    columns = {
        "window": windows,
        "i": edges["i"].astype(np.int64),
        "j": edges["j"].astype(np.int64),
        "r": edges["r"],
    }
    if "edge_lags.npy" in run.files:
        columns["lag"] = run.array("edge_lags")[offsets[0] : offsets[-1]]
    if "p_values.npy" in run.files:
        pair_indices = compute_pair_indices(edges["i"], edges["j"], len(run.labels))
        columns["p_value"] = run.array("p_values")[windows, pair_indices]
    return columns


def read_pairs(run: "Run", first_window: int, end_window: int) -> Columns:
    """Return the columns of `read_edges` for every pair."""
    columns = _list_pairs(run, "window", np.arange(first_window, end_window))
    for name, heading in PAIR_COLUMNS.items():
        if name == "correlations" or f"{name}.npy" in run.files:
            columns[heading] = run.array(name)[first_window:end_window].ravel()
    return columns


def build_window_table(run: "Run") -> Columns:
    """Return `windows.csv`, with the metrics and the waves."""
    columns = run.table("windows")
    if "metrics.csv" in run.files:
        columns |= run.metrics
    if "waves.csv" in run.files:
        waves = run.table("waves")
        columns |= {
            f"wave_{heading}": values for heading, values in waves.items() if heading not in WINDOW_KEYS
        }
    return columns


def build_node_table(run: "Run") -> Columns:
    """Return a row for each channel in each window."""
    channels = run.table("channels")
    windows, channel_indices = np.divmod(np.arange(len(run) * len(run.labels)), len(run.labels))
    columns = _repeat_window_keys(run, windows)
    columns |= {heading: channels[heading][channel_indices] for heading in ("channel", "label", "x", "y")}
    node_values = read_node_values(run)
    if "seed_map.npy" in run.files:
        node_values["seed_map"] = run.array("seed_map")
    return columns | {name: values.ravel() for name, values in node_values.items()}


def build_condition_table(run: "Run") -> Columns:
    """Return a row for each pair in each row of `conditions.csv`."""
    means = run.array("condition_means")
    pairs = _list_pairs(run, "row", np.arange(len(means)))
    rows = pairs.pop("row")
    conditions = {heading: values[rows] for heading, values in run.table("conditions").items()}
    return conditions | _add_labels(run, pairs | {"r": means.ravel()})


def _join_windows(run: "Run", edges: Columns) -> Columns:
    return _repeat_window_keys(run, edges.pop("window")) | _add_labels(run, edges)


TABLE_BUILDERS: dict[str, Callable[["Run"], Columns]] = {
    "window": build_window_table,
    "node": build_node_table,
    "edge": lambda run: _join_windows(run, read_edges(run, 0, len(run))),
    "pair": lambda run: _join_windows(run, read_pairs(run, 0, len(run))),
    "condition": build_condition_table,
}


def label_arrays(run: "Run") -> LabelledArrays:
    """Return every array of the run, and the columns that have a value for each window or channel."""
    arrays = LabelledArrays(facts=run.record["facts"])
    for name in run._list_array_names():
        if name not in INDEX_ARRAYS + NODE_ARRAYS:
            values = run._read_windows(name)
            arrays.add_variable(name, ARRAY_AXES.get(name) or format_axis_names(name, values.ndim), values)
    # A network's metric may have the name of a node value, as `clustering` does.
    for name, values in read_node_values(run).items():
        arrays.add_variable(f"node_{name}", ("window", "channel"), values)

    for heading, values in build_window_table(run).items():
        if heading in ("window", "start", "end", "start_s", "end_s"):
            arrays.add_coordinate(heading, values, "window")
        elif heading in WINDOW_KEYS:
            # `condition` and `event_time_s` are the axes of `condition_means`.
            arrays.add_coordinate(f"window_{heading}", values, "window")
        else:
            arrays.add_variable(heading, ["window"], values)
    channels = run.table("channels")
    arrays.add_channels(channels)
    for heading, values in channels.items():
        if heading not in ("channel", "number_in_file", "label", "x", "y", "unit"):
            arrays.add_variable(heading, ["channel"], values)

    arrays.add_coordinate("rich_club_degree", np.arange(len(run.labels)))
    if "spectra" in arrays.variables:
        arrays.add_coordinate("frequency_hz", run.table("frequencies")["frequency_hz"])
    if "series_samples.npy" in run.files:
        arrays.add_coordinate("sample", run.array("series_samples"))
    if "distance.csv" in run.files:
        _label_distances(arrays, run.table("distance"))
    if "condition_means" in arrays.variables:
        _label_conditions(arrays, run.table("conditions"))
    return arrays


def _label_distances(arrays: LabelledArrays, distances: Columns) -> None:
    arrays.add_coordinate("distance_bin", distances.pop("bin"))
    for heading, values in distances.items():
        if heading.endswith("_distance"):
            arrays.add_coordinate(heading, values, "distance_bin")
        else:
            arrays.add_variable(f"distance_{heading}", ["distance_bin"], values)


def _label_conditions(arrays: LabelledArrays, conditions: Columns) -> None:
    """Replace the rows of `condition_means` by an axis of conditions and an axis of times."""
    rows = arrays.variables["condition_means"][1]
    names = list(dict.fromkeys(conditions["condition"]))
    times, time_indices = np.unique(conditions["event_time_s"], return_inverse=True)
    indices = ([names.index(name) for name in conditions["condition"]], time_indices)
    means = np.full((len(names), len(times), rows.shape[1]), np.nan, rows.dtype)
    means[indices] = rows
    window_counts = np.zeros(means.shape[:2], np.int64)
    window_counts[indices] = conditions["window_count"]
    arrays.add_coordinate("condition", np.array(names, object))
    arrays.add_coordinate("event_time_s", times)
    arrays.add_variable("condition_means", ("condition", "event_time_s", PAIR_AXIS), means)
    arrays.add_variable("condition_window_count", ("condition", "event_time_s"), window_counts)


def _list_pairs(run: "Run", heading: str, keys: NDArray[Any]) -> Columns:
    """Return every pair of channels once for each of `keys`, which are in the column `heading`."""
    i, j = np.triu_indices(len(run.labels), 1)
    return {heading: np.repeat(keys, len(i)), "i": np.tile(i, len(keys)), "j": np.tile(j, len(keys))}


def _add_labels(run: "Run", pairs: Columns) -> Columns:
    labels = np.array(run.labels, object)
    return {
        "i": pairs["i"],
        "j": pairs["j"],
        "label_i": labels[pairs["i"]],
        "label_j": labels[pairs["j"]],
    } | pairs


def _repeat_window_keys(run: "Run", window_indices: NDArray[Any]) -> Columns:
    return {
        "window_label" if heading == "label" else heading: values[window_indices]
        for heading, values in run.table("windows").items()
        if heading in WINDOW_KEYS
    }
