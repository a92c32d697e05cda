"""Draws the networks' metrics against time."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from .._run_layout import WINDOW_KEYS, build_window_table
from .axes import check_column, escape_text, resolve_axes

if TYPE_CHECKING:
    from .._run import Run

DEFAULT_METRICS = ("density", "clustering")
MAX_MARKED_WINDOW_COUNT = 60


def plot_metrics(run: "Run", metrics: str | Sequence[str] | None, ax: Axes | None) -> Axes:
    """Implement `Run.plot_metrics`."""
    leaves = run._list_leaves()
    tables = [build_window_table(leaf) for _, leaf in leaves]
    if metrics is None:
        metrics = [name for name in DEFAULT_METRICS if name in leaves[0][1].metrics]
    names = [metrics] if isinstance(metrics, str) else list(metrics)
    for name in names:
        check_column("metrics", name, [key for key in tables[0] if key not in (*WINDOW_KEYS, "start", "end")])

    ax = resolve_axes(ax)
    has_times = not np.isnan(tables[0]["start_s"]).all()
    for (parameters, _), columns in zip(leaves, tables, strict=True):
        centres = (
            columns["start_s"] + columns["end_s"] if has_times else columns["start"] + columns["end"]
        ) / 2
        order = np.argsort(centres, kind="stable")
        marker = "." if len(centres) <= MAX_MARKED_WINDOW_COUNT else None
        for name in names:
            label = ", ".join([name, *(f"{heading} {value}" for heading, value in parameters.items())])
            ax.plot(centres[order], columns[name][order], marker=marker, label=escape_text(label))
    ax.set_xlabel("time (s)" if has_times else "sample")
    if len(names) == 1:
        ax.set_ylabel(names[0])
    if len(names) * len(leaves) > 1:
        ax.legend(fontsize="small")
    return ax
