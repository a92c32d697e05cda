"""The results of `states`."""

from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from ._labelled import PAIR_AXIS, LabelledArrays
from ._matrices import get_symmetry, unpack_matrices
from ._results import Panel, Results
from ._tables import restore_integers

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class States(Results):
    """Recurring connectivity states.

    `to_dataframe()` has each window's state, and `to_dataframe("occupancy")` each recording's time in each.
    """

    _DEFAULT_TABLE = "states"

    @cached_property
    def labels(self) -> list[str]:
        """The label of each channel."""
        return list(self.table("channels")["label"].tolist())

    def matrices(self) -> NDArray[np.float32]:
        """Return the centroid of each state, with shape (states, channels, channels)."""
        centroids = self.array("centroids")
        return unpack_matrices(centroids, len(self.labels), get_symmetry("centroids", self.record["facts"]))

    def plot_matrix(self, state: SupportsIndex = 0, *, ax: "Axes | None" = None, **options: Any) -> "Axes":
        """Draw one state's centroid, and return the axis. `options`, such as `cmap`, go to `Axes.imshow`."""
        from ._plots.axes import select_color_scale
        from ._plots.matrix import plot_mean_matrix

        centroids = self.array("centroids")
        index = range(len(centroids))[state]
        facts = self.record["facts"]
        if "norm" not in options:
            # All states share one scale, so that their plots can be compared.
            options = select_color_scale(centroids, facts) | options
        return plot_mean_matrix(
            centroids[[index]], self.labels, "centroids", facts, f"state {index}", ax, options
        )

    def _list_factor_headings(self, name: str) -> list[str]:
        if name != "occupancy":
            return []
        headings = self._list_headings(name)
        return headings[1 : headings.index("state")]

    def _label_arrays(self) -> LabelledArrays:
        arrays = LabelledArrays(facts=self.record["facts"])
        arrays.add_channels(self.table("channels"))
        arrays.add_variable("centroids", ("state", PAIR_AXIS), self.array("centroids"))
        for name in ("transitions", "transition_counts"):
            arrays.add_variable(name, ("recording", "state", "next_state"), self.array(name))
        state_count = len(self.array("centroids"))
        for axis in ("state", "next_state"):
            arrays.add_coordinate(axis, np.arange(state_count))

        factor_headings = self._list_factor_headings("occupancy")
        for heading, values in self._read_typed_table("occupancy").items():
            if heading == "recording" or heading in factor_headings:
                arrays.add_coordinate(heading, values[::state_count], "recording")
            elif heading != "state":
                arrays.add_variable(heading, ("recording", "state"), values.reshape(-1, state_count))
        for heading, values in self.table("scores").items():
            if heading not in ("state_count", "window_count"):
                arrays.add_variable(heading, (), values.reshape(()))

        sequences = self._build_sequences(arrays.coordinates["recording"][1])
        arrays.add_coordinate("window", np.arange(sequences.shape[1]))
        arrays.add_variable("window_state", ("recording", "window"), sequences)
        return arrays

    def _build_sequences(self, recordings: NDArray[Any]) -> NDArray[Any]:
        """Return each window's state, with shape (recordings, windows). NaN where there is none."""
        columns = self.table("states")
        row_indices = {name: index for index, name in enumerate(recordings)}
        sequences = np.full((len(recordings), columns["window"].max() + 1), np.nan)
        sequences[[row_indices[name] for name in columns["recording"]], columns["window"]] = columns["state"]
        return restore_integers("state", sequences)

    def _list_panels(self) -> list[Panel]:
        def draw_state(state: int, ax: "Axes") -> None:
            self.plot_matrix(state, ax=ax)

        return [partial(draw_state, state) for state in range(len(self.array("centroids")))]
