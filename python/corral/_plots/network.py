"""Draws the network of one window."""

from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize
from numpy.typing import NDArray

from .._run_layout import NODE_ARRAYS, read_edges
from .axes import add_color_bar, check_column, format_label, resolve_axes, select_color_scale
from .matrix import describe_window

if TYPE_CHECKING:
    from .._run import Run

MAX_EDGE_COUNT = 5000
MAX_LABELLED_NODE_COUNT = 64
# The fraction of the pairs that is drawn for a run without networks.
DEFAULT_DENSITY = 0.1


def plot_network(run: "Run", window: SupportsIndex | None, color: str | None, ax: Axes | None) -> Axes:
    """Implement `Run.plot_network`."""
    run._check_no_variants("a network")
    has_networks = "edges.npy" in run.files
    if window is None:
        window = np.diff(run.array("edge_offsets")[: len(run) + 1]).argmax() if has_networks else 0
    window_index = range(len(run))[window]
    node_values = None if color is None else _read_node_values(run, color, window_index)
    edges = read_edges(run, window_index, window_index + 1)
    edge_count = len(edges["r"])
    shown_count = min(
        edge_count if has_networks else int(np.ceil(DEFAULT_DENSITY * edge_count)), MAX_EDGE_COUNT
    )
    # The strongest edges are drawn last, on top of the others.
    shown = np.argsort(np.abs(edges["r"]), kind="stable")[edge_count - shown_count :]
    endpoints = np.stack([edges["i"], edges["j"]], axis=1)
    degrees = np.bincount(
        (endpoints if has_networks else endpoints[shown]).ravel(), minlength=len(run.labels)
    )

    ax = resolve_axes(ax)
    positions = _compute_positions(run)
    _draw_edges(ax, positions[endpoints[shown]], edges["r"][shown], run.record["facts"])
    _draw_nodes(ax, positions, degrees, color, node_values)
    if len(run.labels) <= MAX_LABELLED_NODE_COUNT:
        for label, position in zip(run.labels, positions.tolist(), strict=True):
            ax.annotate(
                format_label(label),
                position,
                (4, 4),
                textcoords="offset points",
                fontsize="x-small",
                zorder=4,
            )
    ax.set_aspect("equal", adjustable="datalim")
    ax.margins(0.08)
    ax.yaxis.set_inverted(not run.record["facts"]["y_points_up"])
    ax.set_axis_off()
    count_text = f"{edge_count:,} {'edges' if has_networks else 'pairs'}"
    if shown_count < edge_count:
        count_text = f"the strongest {shown_count:,} of {count_text}"
    ax.set_title(f"{describe_window(run, window_index)}\n{count_text}")
    return ax


def _compute_positions(run: "Run") -> NDArray[np.float64]:
    """Return the channels' positions. Those without one are on a circle around the others."""
    positions = run.positions.copy()
    is_missing = np.isnan(positions).any(axis=1)
    known = positions[~is_missing]
    centre = known.mean(axis=0) if len(known) else np.zeros(2)
    radius = 1.2 * np.linalg.norm(known - centre, axis=1).max(initial=0) or 1.0
    angles = np.linspace(0, 2 * np.pi, is_missing.sum(), endpoint=False)
    positions[is_missing] = centre + radius * np.stack([np.sin(angles), -np.cos(angles)], axis=1)
    return positions


def _read_node_values(run: "Run", name: str, window_index: int) -> NDArray[Any]:
    channels = run.table("channels")
    array_names = [array_name for array_name in NODE_ARRAYS if f"{array_name}.npy" in run.files]
    check_column(
        "color", name, array_names + [key for key, values in channels.items() if values.dtype != object]
    )
    return run.array(name)[window_index] if name in array_names else channels[name]


def _draw_edges(ax: Axes, segments: NDArray[Any], values: NDArray[Any], facts: dict[str, Any]) -> None:
    scale = select_color_scale(values, facts)
    # Strong edges must be dark, since the background is white.
    color_map = "viridis_r" if scale["vmin"] == 0 else scale["cmap"]
    widths = 0.3 + 1.5 * np.minimum(np.abs(values) / scale["vmax"], 1)
    norm = Normalize(scale["vmin"], scale["vmax"])
    lines = LineCollection(
        list(segments), linewidths=widths, array=values, cmap=color_map, norm=norm, alpha=0.7
    )
    ax.add_collection(lines)
    if len(values):
        add_color_bar(ax, lines, facts["quantity"])


def _draw_nodes(
    ax: Axes, positions: NDArray[Any], degrees: NDArray[Any], name: str | None, values: NDArray[Any] | None
) -> None:
    max_area = min(70, 6000 / len(positions))
    areas = max_area * (0.3 + 0.7 * degrees / max(degrees.max(), 1))
    style: dict[str, Any] = {"edgecolors": "0.25", "linewidths": 0.5, "zorder": 3}
    if values is None:
        style["c"] = "0.25"
    elif name == "community":
        style |= {"c": values % 10, "cmap": "tab10", "vmin": -0.5, "vmax": 9.5}
    else:
        style |= {"c": values, "cmap": "plasma"}
    points = ax.scatter(positions[:, 0], positions[:, 1], areas, **style)
    if name not in (None, "community"):
        add_color_bar(ax, points, str(name))
