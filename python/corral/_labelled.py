"""Arrays with named axes, and their conversion to xarray."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ._matrices import get_symmetry, unpack_matrices
from ._tables import Columns

if TYPE_CHECKING:
    import xarray

Variable: TypeAlias = tuple[tuple[str, ...], NDArray[Any]]

PAIR_AXIS = "pair"
MATRIX_AXES = ("channel_i", "channel_j")


@dataclass
class LabelledArrays:
    """The contents of an xarray Dataset, with the matrices still packed along `PAIR_AXIS`."""

    variables: dict[str, Variable] = field(default_factory=dict)
    coordinates: dict[str, Variable] = field(default_factory=dict)
    # The `facts` of `run.json`.
    facts: dict[str, Any] = field(default_factory=dict)

    def add_variable(self, name: str, axes: Sequence[str], values: NDArray[Any]) -> None:
        self.variables[name] = (tuple(axes), values)

    def add_coordinate(self, name: str, values: NDArray[Any], axis: str | None = None) -> None:
        """Add labels for `axis`, which by default is `name` itself."""
        self.coordinates[name] = ((axis or name,), values)

    def add_channels(self, channels: Columns) -> None:
        """Label the axis `channel`, from the columns of `channels.csv`."""
        self.add_coordinate("channel", channels["label"])
        if not np.isnan(channels["x"]).all():
            self.add_coordinate("x", channels["x"], "channel")
            self.add_coordinate("y", channels["y"], "channel")

    def build_dataset(self, selected_name: str | None, packed: bool) -> "xarray.Dataset":
        """Return a Dataset of every variable, or only of `selected_name`."""
        import xarray

        variables = {name: item for name, item in self.variables.items() if selected_name in (None, name)}
        coordinates = dict(self.coordinates)
        matrix_names = [name for name, (axes, _) in variables.items() if PAIR_AXIS in axes]
        if matrix_names:
            labels = coordinates["channel"][1]
            if packed:
                for axis, indices in zip(MATRIX_AXES, np.triu_indices(len(labels), 1), strict=True):
                    coordinates[axis] = ((PAIR_AXIS,), labels[indices])
            else:
                coordinates |= {axis: ((axis,), labels) for axis in MATRIX_AXES}
                for name in matrix_names:
                    axes, values = variables[name]
                    matrices = unpack_matrices(values, len(labels), get_symmetry(name, self.facts))
                    variables[name] = ((*axes[:-1], *MATRIX_AXES), matrices)
        used_axes = {axis for axes, _ in variables.values() for axis in axes}
        coordinates = {name: item for name, item in coordinates.items() if used_axes.issuperset(item[0])}
        # netCDF can store only numbers and text as attributes.
        attributes = {key: value for key, value in self.facts.items() if type(value) in (str, float)}
        return xarray.Dataset(variables, coordinates, attributes)


def format_axis_names(array_name: str, axis_count: int) -> list[str]:
    """Return names for the axes of an array whose layout is not known."""
    return [f"{array_name}_axis_{index}" for index in range(axis_count)]


def concatenate_datasets(
    datasets: "list[xarray.Dataset]", axis: str, labels: NDArray[Any]
) -> "xarray.Dataset":
    """Stack datasets along a new `axis`. Where one lacks a label that another has, its values are NaN."""
    import xarray

    return xarray.concat(
        datasets,
        xarray.Variable(axis, labels),
        data_vars="all",
        coords="different",
        compat="equals",
        join="outer",
        combine_attrs="drop_conflicts",
    )
