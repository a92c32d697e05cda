"""Compares groups of a study's recordings."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from .._tables import Columns
from .axes import check_column, escape_text, resolve_axes

if TYPE_CHECKING:
    from .._study import Study

# The width that all hues of one group take, where groups are 1 apart.
GROUP_WIDTH = 0.7
MAX_HORIZONTAL_LABEL_CHARACTERS = 40


def list_parameter_headings(study: "Study") -> list[str]:
    """Return the columns of `summary.csv` that distinguish the variants of a recording."""
    headings = study._list_headings("summary")
    return headings[1 + len(study._list_factor_headings("summary")) : headings.index("channel_count")]


def plot_groups(
    study: "Study", metric: str, x: str | None, hue: str | None, where: Mapping[str, object], ax: Axes | None
) -> Axes:
    """Implement `Study.plot_groups`."""
    columns = study._read_typed_table("summary")
    x = x or next((name for name in study._list_factor_headings("summary") if name != hue), "recording")
    check_column("metric", metric, [heading for heading, values in columns.items() if values.dtype != object])
    for keyword, heading in [("x", x), ("hue", hue or x), *(("where", heading) for heading in where)]:
        check_column(keyword, heading, list(columns))
    columns = _select_rows(columns, where)
    for heading in list_parameter_headings(study):
        levels = list(_group_rows(columns[heading]))
        if heading not in (x, hue) and len(levels) > 1:
            raise ValueError(
                f"each recording has a {metric} for each {heading} of {', '.join(levels)}\n"
                f'  help: give hue="{heading}", or where={{"{heading}": {columns[heading].tolist()[0]!r}}}'
            )

    ax = resolve_axes(ax)
    x_groups = _group_rows(columns[x])
    hue_groups = _group_rows(columns[hue]) if hue else {"": np.ones(len(columns[x]), bool)}
    hue_width = GROUP_WIDTH / len(hue_groups)
    is_valid = np.isfinite(columns[metric])
    for hue_index, (hue_level, has_hue) in enumerate(hue_groups.items()):
        centres = np.arange(len(x_groups)) + (hue_index + 0.5) * hue_width - GROUP_WIDTH / 2
        samples = [columns[metric][has_x & has_hue & is_valid] for has_x in x_groups.values()]
        _draw_samples(ax, centres, samples, hue_width / 2, f"C{hue_index}", escape_text(hue_level))
    rotation = 90 if sum(map(len, x_groups)) > MAX_HORIZONTAL_LABEL_CHARACTERS else 0
    ax.set_xticks(range(len(x_groups)), [escape_text(level) for level in x_groups], rotation=rotation)
    ax.set(xlim=(-0.5, len(x_groups) - 0.5), xlabel=escape_text(x), ylabel=escape_text(metric))
    if hue:
        ax.legend(title=escape_text(hue), fontsize="small")
    return ax


def _select_rows(columns: Columns, where: Mapping[str, object]) -> Columns:
    for heading, value in where.items():
        is_selected = np.array([cell == value for cell in columns[heading].tolist()])
        if not is_selected.any():
            levels = ", ".join(map(repr, dict.fromkeys(columns[heading].tolist())))
            raise ValueError(f"`where` selects no recording: {heading} is {levels}, not {value!r}")
        columns = {name: values[is_selected] for name, values in columns.items()}
    return columns


def _group_rows(values: NDArray[Any]) -> dict[str, NDArray[np.bool_]]:
    """Return which rows have each distinct value, by that value as text, in ascending order."""
    levels, indices = np.unique(values, return_inverse=True)
    texts = ["" if isinstance(level, float) and np.isnan(level) else str(level) for level in levels.tolist()]
    return {text or "(missing)": indices == index for index, text in enumerate(texts)}


def _draw_samples(
    ax: Axes, centres: NDArray[Any], samples: list[NDArray[Any]], width: float, color: str, label: str
) -> None:
    """Draw each sample's values side by side within `width`, under its mean and standard error."""
    offsets = [width * ((np.arange(len(sample)) + 0.5) / max(len(sample), 1) - 0.5) for sample in samples]
    positions = np.concatenate([centre + offset for centre, offset in zip(centres, offsets, strict=True)])
    ax.scatter(positions, np.concatenate(samples), 22, color=color, alpha=0.6, linewidths=0, label=label)
    means = [sample.mean() if len(sample) else np.nan for sample in samples]
    errors = [sample.std(ddof=1) / np.sqrt(len(sample)) if len(sample) > 1 else 0 for sample in samples]
    ax.errorbar(centres, means, errors, fmt="_", color=color, markersize=16, markeredgewidth=2)
