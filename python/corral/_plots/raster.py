"""Draws the spikes of each channel."""

import json
from typing import Any, cast

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from .. import _native
from .._open import open as open_results
from .._results import MissingResultError
from .._run import RESULT_HINTS, Run
from .axes import label_channels, resolve_axes

# The sum of the heights of all channels' marks, which fits an axis of the default size.
TOTAL_MARK_POINTS = 160
MAX_MARK_POINTS = 10


def plot_raster(run: Run, start: float | None, end: float | None, ax: Axes | None) -> Axes:
    """Implement `Run.plot_raster`."""
    run = _find_spike_source(run)
    spike_input = run._spike_input
    # All variants have the same spikes.
    _, run = run._list_leaves()[0]
    times, channels = _read_spikes(run, spike_input)
    first_time = min(times.min(initial=np.inf), run.times.min()) if start is None else start
    last_time = max(times.max(initial=-np.inf), run.times.max()) if end is None else end
    if not first_time < last_time:
        raise ValueError(f"`start` ({first_time} s) must be before `end` ({last_time} s)")

    ax = resolve_axes(ax)
    is_shown = (first_time <= times) & (times <= last_time)
    size = min(max(TOTAL_MARK_POINTS / len(run.labels), 0.5), MAX_MARK_POINTS)
    ax.plot(times[is_shown], channels[is_shown], "|", color="0.1", markersize=size, markeredgewidth=0.6)
    if "bursts.csv" in run.files:
        bursts = run.table("bursts")
        if spans := list(zip(bursts["start_s"], bursts["end_s"] - bursts["start_s"], strict=True)):
            ax.broken_barh(
                spans, (-0.5, len(run.labels)), color="tab:orange", alpha=0.35, label="network burst"
            )
            ax.legend(
                loc="lower right", bbox_to_anchor=(1, 1), fontsize="small", frameon=False, borderaxespad=0
            )
    ax.set(
        xlim=(first_time, last_time), ylim=(len(run.labels) - 0.5, -0.5), xlabel="time (s)", ylabel="channel"
    )
    label_channels(ax.yaxis, run.labels)
    return ax


def _find_spike_source(run: Run) -> Run:
    """Return `run`, or for the results of `networks` the run that they were built from."""
    if run.record["job"]["command"] != "networks":
        return run
    if run._spike_source is not None:
        return run._spike_source
    leaf = run._list_leaves()[0][1]
    channels = leaf.table("channels")
    if "spike_count" not in channels:
        raise MissingResultError(f"the run has no spikes\n  help: {RESULT_HINTS['spikes']}")
    path = leaf.record["job"]["path"]
    problem = f"the spikes of these networks are in the run in {path}, which"
    help_text = "help: call `plot_raster` on the results of `correlate`"
    try:
        source = open_results(path)
    except (OSError, ValueError) as error:
        raise MissingResultError(f"{problem} cannot be opened\n  {help_text}") from error
    source_channels = source._list_leaves()[0][1].table("channels") if isinstance(source, Run) else {}
    if not np.array_equal(source_channels.get("spike_count", ()), channels["spike_count"]):
        raise MissingResultError(f"{problem} has changed\n  {help_text}")
    return cast(Run, source)


def _read_spikes(run: Run, spike_input: object) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the time and the channel of each spike, from the results or else from the run's input."""
    if not run._has_spike_input():
        spikes = run.table("spikes")
        return spikes["time_s"], spikes["channel"]
    settings = run.record["job"]
    problem = f"the run stores no copy of its spike times, and {settings['path']}"
    try:
        times, channels = (
            np.frombuffer(_native.read_spike_times(json.dumps(settings), spike_input)).reshape(-1, 2).T
        )
    except OSError as error:
        raise MissingResultError(
            f"{problem} cannot be read\n  help: repeat the call that made the run; with the same `out`, "
            "it returns the stored results"
        ) from error
    counts = np.bincount(channels.astype(np.int64), minlength=len(run.labels))
    if not np.array_equal(counts, run.table("channels")["spike_count"]):
        raise MissingResultError(f"{problem} has changed\n  help: repeat the call that made the run")
    return times, channels
