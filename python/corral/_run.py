"""The results of `correlate` and `networks` on one recording."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _run_layout
from ._files import Contents
from ._labelled import LabelledArrays
from ._matrices import get_symmetry, unpack_matrices
from ._results import Panel, Results
from ._tables import build_frame

if TYPE_CHECKING:
    from collections.abc import Sequence

    import networkx
    import pandas
    from matplotlib.axes import Axes

NETWORK_HINT = "networks need a `threshold`, a `density` or `surrogates`"
# What a call needs to write each result.
RESULT_HINTS = {
    "condition_means": 'give `events`, or `ranges` with a column "condition"',
    "correlations": "leave out `no_matrices`, or use the results of `correlate`",
    "distance": "give the channels' positions, as `layout`",
    "lags": "give `max_lag`",
    "p_values": "give `surrogates`",
    "series": "give `keep_series=True`",
    "spectra": "give `keep_spectra=True`",
    "spikes": "give `spike_threshold` to detect spikes in a signal",
    "waves": "waves need `max_lag`, a network and the channels' positions",
}
NETWORK_RESULTS = {"degree", "edge_offsets", "edges", "mean", "mean_r", "metrics", "strength"}
OPTIONAL_NETWORK_RESULTS = {*_run_layout.NODE_ARRAYS, "rich_club"} - NETWORK_RESULTS


class Run(Results):
    """The matrices and networks of one recording. `len(run)` is the window count."""

    _DEFAULT_TABLE = "window"

    # The native form of an input of spike times that was not a file. `plot_raster` reads it again.
    _spike_input: object = None
    # The results that `networks` was given, if they have spikes. `plot_raster` draws those.
    _spike_source: "Run | None" = None

    @property
    def correlations(self) -> NDArray[np.float32]:
        """Shape (windows, pairs), with the pairs in the order of `numpy.triu_indices(channels, 1)`."""
        return self._read_windows("correlations")

    def matrix(self, window: SupportsIndex = 0, name: str = "correlations") -> NDArray[Any]:
        """Return one window's matrix, with shape (channels, channels). `name` may be `lags` or `p_values`."""
        return self._unpack_matrices(name, self._read_windows(name)[window])

    def matrices(self, name: str = "correlations") -> NDArray[Any]:
        """Return all matrices, with shape (windows, channels, channels).

        `name` may be any array whose last axis is the pairs, such as `lags`, `spectra` or `mean`.
        """
        return self._unpack_matrices(name, self._read_windows(name))

    @cached_property
    def labels(self) -> list[str]:
        """The label of each channel."""
        return list(self.table("channels")["label"].tolist())

    @cached_property
    def positions(self) -> NDArray[np.float64]:
        """Shape (channels, 2): each channel's x and y. NaN if its position is unknown."""
        return self._stack_columns("channels", "x", "y")

    @cached_property
    def spans(self) -> NDArray[np.int64]:
        """Shape (windows, 2): each window's start and exclusive end, in samples."""
        return self._stack_columns("windows", "start", "end")

    @cached_property
    def times(self) -> NDArray[np.float64]:
        """Shape (windows, 2): each window's start and end, in seconds. NaN if the sample rate is unknown."""
        return self._stack_columns("windows", "start_s", "end_s")

    @cached_property
    def metrics(self) -> dict[str, NDArray[Any]]:
        """Each network metric, with one value per window."""
        columns = self.table("metrics")
        return {
            name: values[: len(self)] for name, values in columns.items() if name not in ("window", "start_s")
        }

    def edges(self, window: SupportsIndex = 0) -> NDArray[np.void]:
        """Return the edges of one window, as records with the fields `i`, `j` and `r`."""
        # Indexing a range checks the bounds and resolves a negative index.
        window_index = range(len(self))[window]
        offsets = self.array("edge_offsets")
        return self.array("edges")[offsets[window_index] : offsets[window_index + 1]]

    def to_dataframe(self, name: str | None = None) -> "pandas.DataFrame":
        """Return a DataFrame with a row for each item of the kind `name`.

        - "window" (the default): its times, its quality, and the network's metrics.
        - "node": each channel in each window, with its position and values such as `degree`.
        - "edge": each edge in each window. Without networks, every pair that is not NaN is an edge.
        - "pair": each pair in each window.
        - "condition": each pair's mean for each condition and time from the event.
        - "findings", or the name of any `.csv` result, such as "channels", "spikes" or "bursts".

        With variants it has the rows of all, and starts with a column for their parameter.
        """
        return super().to_dataframe(name)

    def to_networkx(self, window: SupportsIndex = 0) -> "networkx.Graph[int]":
        """Return the network of one window. If the run built no networks, every pair is an edge.

        Nodes are channel indices. Each has a `label`, and `x` and `y` if its position is known.
        `networkx.draw(graph, run.positions)` draws them there.
        """
        import networkx

        graph: networkx.Graph[int] = networkx.Graph()
        for index, (label, (x, y)) in enumerate(zip(self.labels, self.positions.tolist(), strict=True)):
            graph.add_node(index, label=label, **({} if np.isnan(x + y) else {"x": x, "y": y}))
        window_index = range(len(self))[window]
        edges = _run_layout.read_edges(self, window_index, window_index + 1)
        graph.add_weighted_edges_from(zip(*(edges[name].tolist() for name in "ijr"), strict=True))
        return graph

    def plot_matrix(
        self,
        window: SupportsIndex | None = None,
        *,
        name: str = "correlations",
        ax: "Axes | None" = None,
        **options: Any,
    ) -> "Axes":
        """Draw one window's matrix, or by default the mean of all, and return the axis.

        `name` may be `lags` or `p_values`. `options`, such as `cmap` and `vmax`, go to `Axes.imshow`.
        """
        from ._plots.matrix import plot_run_matrix

        return plot_run_matrix(self, window, name, ax, options)

    def plot_network(
        self, window: SupportsIndex | None = None, *, color: str | None = None, ax: "Axes | None" = None
    ) -> "Axes":
        """Draw one window's network, by default that with the most edges, and return the axis.

        Nodes are at the channels' positions, or else on a circle. Their size shows the degree. `color`
        names a node value or a column of `channels.csv`, such as `community` or `firing_rate_hz`.
        """
        from ._plots.network import plot_network

        return plot_network(self, window, color, ax)

    def plot_metrics(
        self, metrics: "str | Sequence[str] | None" = None, *, ax: "Axes | None" = None
    ) -> "Axes":
        """Draw columns of `to_dataframe("window")` against time, and return the axis.

        The default is the density and the clustering. Each variant has its own lines.
        """
        from ._plots.metrics import plot_metrics

        return plot_metrics(self, metrics, ax)

    def plot_raster(
        self, start: float | None = None, end: float | None = None, *, ax: "Axes | None" = None
    ) -> "Axes":
        """Draw each channel's spikes from `start` to `end` seconds, shade the bursts, and return the axis."""
        from ._plots.raster import plot_raster

        return plot_raster(self, start, end, ax)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.correlations, dtype, copy=copy)

    def __len__(self) -> int:
        return len(self.spans)

    def __repr__(self) -> str:
        return super().__repr__() or f"a live run, of {len(self)} windows so far"

    def _create_variant(self, name: str, record_json: str, files: dict[str, Contents]) -> Self:
        variant = super()._create_variant(name, record_json, files)
        variant._spike_input = self._spike_input
        variant._spike_source = self._spike_source
        return variant

    def _has_file(self, file_name: str) -> bool:
        """Return whether the run or any of its variants has `file_name`."""
        return any(path.rpartition("/")[2] == file_name for path in self._files)

    def _has_spike_input(self) -> bool:
        """Return whether the run is on spike times, of which it stores no copy."""
        return self._has_file("activity.csv") and not self._has_file("spikes.csv")

    def _read_windows(self, name: str) -> NDArray[Any]:
        """Return an array, without the rows that a live run has not yet listed as windows."""
        values = self.array(name)
        return values[: len(self)] if self.record["facts"]["is_live"] and values.ndim > 1 else values

    def _unpack_matrices(self, name: str, pair_values: NDArray[Any]) -> NDArray[Any]:
        if name not in _run_layout.list_pair_arrays():
            raise ValueError(
                f"`name` must be one of {', '.join(_run_layout.list_pair_arrays())}, not {name!r}"
            )
        symmetry = get_symmetry(name, self.record["facts"])
        return unpack_matrices(pair_values, len(self.labels), symmetry)

    def _stack_columns(self, name: str, *headings: str) -> NDArray[Any]:
        columns = self.table(name)
        return np.stack([columns[heading] for heading in headings], axis=1)

    def _get_missing_file_hint(self, file_name: str) -> str | None:
        name = file_name.partition(".")[0].removeprefix("node_")
        if name == "correlations" and "seed_map.npy" in self._files:
            return 'with `seed_sphere`, the correlations are in array("seed_map") and image("seed_map")'
        if name in NETWORK_RESULTS | OPTIONAL_NETWORK_RESULTS and "edges.npy" not in self._files:
            return NETWORK_HINT
        if name in OPTIONAL_NETWORK_RESULTS and f"{name}.npy" not in self._files:
            return f'add "{"modularity" if name == "community" else name}" to `metrics`'
        if file_name.endswith(".csv") and name not in RESULT_HINTS:
            return f"`to_dataframe` also takes {', '.join(map(repr, _run_layout.TABLE_BUILDERS))}"
        return RESULT_HINTS.get(name)

    def _build_frame(self, name: str) -> "pandas.DataFrame":
        build_table = _run_layout.TABLE_BUILDERS.get(name)
        return build_frame(build_table(self)) if build_table else super()._build_frame(name)

    def _label_arrays(self) -> LabelledArrays:
        return _run_layout.label_arrays(self)

    def _list_panels(self) -> list[Panel]:
        from ._plots.overview import list_run_panels

        return list_run_panels(self)
