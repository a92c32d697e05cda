"""What all plots share: their axis, tick labels and colour scale."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from numpy.typing import NDArray

MAX_TICK_COUNT = 20
MAX_LABEL_LENGTH = 16


def resolve_axes(ax: Axes | None) -> Axes:
    """Return `ax`, or else the axis of a new figure."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def escape_text(text: object) -> str:
    """Prevent matplotlib from parsing a label with dollar signs as a formula."""
    return str(text).replace("$", r"\$")


def format_label(label: str) -> str:
    """Escape a channel's label, and shorten it so that it leaves room for the plot."""
    return escape_text(label if len(label) <= MAX_LABEL_LENGTH else f"{label[: MAX_LABEL_LENGTH - 1]}…")


def label_channels(axis: Axis, labels: Sequence[str], rotation: float = 0) -> None:
    """Label the integer positions on `axis`, or evenly spaced ones if there are many."""
    step = -(-len(labels) // MAX_TICK_COUNT)
    texts = [format_label(label) for label in labels[::step]]
    axis.set_ticks(range(0, len(labels), step), texts, fontsize="small", rotation=rotation)


def select_color_scale(values: NDArray[Any], facts: dict[str, Any]) -> dict[str, Any]:
    """Return a colour map and its limits, which are symmetric about 0 if a negative value is meaningful."""
    finite_values = values[np.isfinite(values)]
    limit = float(np.abs(finite_values).max(initial=0)) or 1.0
    if (finite_values < 0).any() and not facts.get("is_unsigned"):
        return {"cmap": "RdBu_r", "vmin": -limit, "vmax": limit}
    return {"cmap": "viridis", "vmin": 0, "vmax": limit}


def add_color_bar(ax: Axes, mappable: ScalarMappable, label: str) -> Colorbar:
    return ax.figure.colorbar(mappable, ax=ax, label=label, shrink=0.8)


def check_column(keyword: str, heading: str, headings: Sequence[str]) -> None:
    """Raise `ValueError` unless `heading`, the value of `keyword`, is one of `headings`."""
    if heading not in headings:
        raise ValueError(f"`{keyword}` must be one of {', '.join(headings)}, not {heading!r}")
