"""Draws a matrix as a heat map."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from .._matrices import compute_pair_indices, get_symmetry, unpack_matrices
from .._run_layout import PAIR_COLUMNS
from .axes import add_color_bar, check_column, label_channels, resolve_axes, select_color_scale

if TYPE_CHECKING:
    from .._run import Run

# A figure has fewer pixels than this along a side, so wider matrices show evenly spaced channels.
MAX_CHANNEL_COUNT = 1024
VALUE_LABELS = {"lags": "lag (samples)", "p_values": "p-value"}


def plot_run_matrix(
    run: "Run", window: SupportsIndex | None, name: str, ax: Axes | None, options: dict[str, Any]
) -> Axes:
    """Implement `Run.plot_matrix`."""
    check_column("name", name, list(PAIR_COLUMNS))
    if window is not None or len(run) == 1:
        window_index = range(len(run))[window or 0]
        rows = run._read_windows(name)[window_index : window_index + 1]
        title = describe_window(run, window_index)
    else:
        has_mean = name == "correlations" and "mean.npy" in run.files
        rows = run.array("mean")[None] if has_mean else run._read_windows(name)
        title = f"mean of {len(run):,} windows"
    return plot_mean_matrix(rows, run.labels, name, run.record["facts"], title, ax, options)


def describe_window(run: "Run", window_index: int) -> str:
    start_s, end_s = run.times[window_index]
    return f"window {window_index}" + ("" if np.isnan(start_s) else f" ({start_s:g} to {end_s:g} s)")


def plot_mean_matrix(
    rows: NDArray[Any],
    labels: Sequence[str],
    name: str,
    facts: dict[str, Any],
    title: str,
    ax: Axes | None,
    options: dict[str, Any],
) -> Axes:
    """Draw each pair's mean over the `rows` of the array `name` in which it is not NaN."""
    step = -(-len(labels) // MAX_CHANNEL_COUNT)
    shown_labels = labels[::step]
    i, j = np.triu_indices(len(shown_labels), 1)
    pair_indices = compute_pair_indices(i * step, j * step, len(labels))
    sums = np.zeros(len(pair_indices))
    counts = np.zeros(len(pair_indices))
    for row in rows:
        values = row[pair_indices]
        is_valid = ~np.isnan(values)
        np.add(sums, values, out=sums, where=is_valid)
        counts += is_valid
    means = np.divide(sums, counts, out=np.full_like(sums, np.nan), where=counts > 0)
    # The diagonal is left blank, since it would set the colour scale.
    symmetry = get_symmetry(name, facts)._replace(diagonal_value=np.nan)
    matrix = unpack_matrices(means, len(shown_labels), symmetry)

    ax = resolve_axes(ax)
    scale = {} if "norm" in options else select_color_scale(matrix, facts)
    style: dict[str, Any] = {"interpolation": "nearest", **scale, **options}
    image = ax.imshow(matrix, **style)
    ax.set_facecolor("0.85")
    label_channels(ax.xaxis, shown_labels, rotation=90)
    label_channels(ax.yaxis, shown_labels)
    ax.set_title(title if step == 1 else f"{title}, 1 channel in {step}")
    add_color_bar(ax, image, VALUE_LABELS.get(name, facts["quantity"]))
    return ax
