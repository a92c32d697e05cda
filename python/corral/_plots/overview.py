"""Selects the plots that a notebook shows for each kind of results."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from .._results import Panel
from .axes import add_color_bar, escape_text, select_color_scale
from .groups import list_parameter_headings

if TYPE_CHECKING:
    from .._maps import Maps
    from .._run import Run
    from .._section import Section
    from .._study import Study

# Showing results must be quick, so above these sizes a panel reads less or is left out.
MAX_AVERAGED_VALUE_COUNT = 50_000_000
MAX_AVERAGED_WINDOW_COUNT = 20_000
MAX_SORTED_EDGE_COUNT = 2_000_000

# The first of these that a study has are shown.
STUDY_METRICS = ("density", "firing_rate_mean_hz", "clustering")
MAX_SHOWN_RECORDING_COUNT = 3
MAX_HUE_COUNT = 10


def list_run_panels(run: "Run") -> list[Panel]:
    """Return the mean matrix, the network with the most edges, and the metrics, or else the seed map."""
    if "seed_map.nii.gz" in run.files:
        return [partial(_draw_seed_map, run)]
    panels: list[Panel] = []
    if "correlations.npy" in run.files:
        is_small = run.correlations.size <= MAX_AVERAGED_VALUE_COUNT and len(run) <= MAX_AVERAGED_WINDOW_COUNT
        window = None if is_small or "mean.npy" in run.files else 0
        panels.append(lambda ax: run.plot_matrix(window, ax=ax))
    if "edges.npy" in run.files:
        if np.diff(run.array("edge_offsets")).max() <= MAX_SORTED_EDGE_COUNT:
            panels.append(lambda ax: run.plot_network(ax=ax))
        if len(run) > 1:
            panels.append(lambda ax: run.plot_metrics(ax=ax))
    return panels


def _draw_seed_map(run: "Run", ax: Axes) -> None:
    """Draw the first window's map, in the slice that has its maximum."""
    voxels = run.image("seed_map").dataobj
    volume = np.atleast_3d(voxels[..., 0] if voxels.ndim == 4 else voxels)
    slice_index = np.nan_to_num(volume).max(axis=(0, 1)).argmax()
    values = volume[:, :, slice_index]
    scale = select_color_scale(values, run.record["facts"])
    image = ax.imshow(values.T, origin="lower", interpolation="nearest", **scale)
    add_color_bar(ax, image, run.record["facts"]["quantity"])
    ax.set_title(f"seed map, window 0, slice {slice_index}")


def list_study_panels(study: "Study") -> list[Panel]:
    """Return metrics by the first two factors, or else the first panel of the first recordings."""
    if not study.recordings:
        return []
    summary = study._read_typed_table("summary") if "summary.csv" in study.files else {}
    metrics = [metric for metric in STUDY_METRICS if metric in summary]
    if not metrics:
        return [
            partial(_draw_recording, panel, name)
            for name in study.recordings[:MAX_SHOWN_RECORDING_COUNT]
            for panel in study[name]._list_leaves()[0][1]._list_panels()[:1]
        ]
    x, *other_factors = study._list_factor_headings("summary") or ["recording"]
    candidates = other_factors + list_parameter_headings(study)
    hue = next((name for name in candidates if 1 < len(np.unique(summary[name])) <= MAX_HUE_COUNT), None)
    where = {name: summary[name].tolist()[0] for name in list_parameter_headings(study) if name != hue}

    def draw_metric(metric: str, ax: Axes) -> None:
        study.plot_groups(metric, x, hue, where=where, ax=ax)
        ax.set_title(escape_text(", ".join([metric, *(f"{name} {value}" for name, value in where.items())])))

    return [partial(draw_metric, metric) for metric in metrics]


def _draw_recording(panel: Panel, name: str, ax: Axes) -> None:
    panel(ax)
    ax.set_title(f"{escape_text(name)}\n{ax.get_title()}")


def list_map_panels(maps: "Maps") -> list[Panel]:
    """Return the middle slice of the mean, the variance and the clusters."""

    def draw_slice(name: str, color_map: str, ax: Axes) -> None:
        volume = np.atleast_3d(maps.image(name).dataobj)
        slice_index = volume.shape[2] // 2
        is_outside = np.atleast_3d(maps.image("mask").dataobj)[:, :, slice_index] == 0
        values = np.where(is_outside, np.nan, volume[:, :, slice_index])
        image = ax.imshow(values.T, color_map, origin="lower", interpolation="nearest")
        color_bar = add_color_bar(ax, image, name)
        if name == "clusters":
            image.set_clim(0.5, np.nanmax(volume) + 0.5)
            color_bar.locator = MaxNLocator(integer=True, min_n_ticks=1)
        ax.set_title(f"{name}, slice {slice_index}")

    color_maps = {"mean": "gray", "variance": "viridis", "clusters": "turbo"}
    return [partial(draw_slice, *item) for item in color_maps.items() if f"{item[0]}.nii.gz" in maps.files]


def list_section_panels(section: "Section") -> list[Panel]:
    """Return the section, or the middle line of a volume."""

    def draw_section(ax: Axes) -> None:
        name = section._get_section_name()
        arrays = section._label_arrays()
        axes, values = arrays.variables[name]
        line = values[:, values.shape[1] // 2] if values.ndim == 3 else values
        limit = float(np.percentile(np.abs(line), 99.5)) or 1.0
        x, vertical = arrays.coordinates["x_m"][1], arrays.coordinates[axes[0]][1]
        ax.pcolormesh(x, vertical, line, cmap="gray", vmin=-limit, vmax=limit, shading="nearest")
        ax.invert_yaxis()
        ax.set(title=name, xlabel="x (m)", ylabel="time (s)" if name == "stack" else "depth (m)")

    return [draw_section]
